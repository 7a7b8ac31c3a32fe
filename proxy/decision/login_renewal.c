#include "proxy/decision/login_renewal.h"

#include "proxy/credentials/issued.h"
#include "proxy/credentials/values.h"
#include "proxy/decision/services/service.h"
#include "proxy/pep/json/value.h"
#include "proxy/task/login.h"
#include "proxy/wire/form.h"

#define RENEWAL_BYTES (32 * KIB)

struct renewal {
    struct body_check base;
    struct buf text;
    slice placeholder;
    bool has_grant, has_token, has_other;
};

static struct renewal *renewal_of(struct body_check *check)
{
    return CONTAINER_OF(check, struct renewal, base);
}

static const struct credential *refresh_credential(const struct http_decision *http)
{
    return issued_credential_named(http->compiled, S(LOGIN_REFRESH_NAME));
}

/* Servers also take grantType, GRANT_TYPE or grant_type[] for the same field, and fold more than ASCII. */
static void see_field(struct renewal *renewal, slice name, slice value)
{
    bool is_grant = slice_equal(name, S("grant_type")) && slice_equal(value, S("refresh_token"));
    bool is_token = slice_equal(name, S("refresh_token")) && slice_equal(value, renewal->placeholder);
    renewal->has_grant |= is_grant;
    renewal->has_token |= is_token;
    bool is_alike = name_contains(name, NAMES("grant")) ||
                    (name_contains(name, NAMES("refresh")) && name_contains(name, NAMES("token")));
    renewal->has_other |= !http_is_token(name) || (is_alike && !is_grant && !is_token);
}

static result read_form(struct renewal *renewal)
{
    CLEANUP(form_reader_free) struct form_reader form = { 0 };
    for (slice rest = buf_slice(&renewal->text); rest.len > 0;) {
        bool has_pair = false;
        TRY(form_read(&form, &rest, &has_pair));
        TRY(has_pair ? OK : form_finish(&form));
        see_field(renewal, buf_slice(&form.name), buf_slice(&form.value));
    }
    renewal->has_other |= slice_contains(buf_slice(&renewal->text), S(";"));
    return OK;
}

static void read_json(struct renewal *renewal)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct value *body = NULL;
    if (failed(value_parse(buf_slice(&renewal->text), &arena, &body, NULL)) || body->kind != VALUE_OBJECT)
        return;
    for (size_t i = 0; i < body->count; i++)
        see_field(renewal, body->items[i].key, value_string(&body->items[i]));
}

static result feed(struct body_check *check, slice piece)
{
    return check->size <= RENEWAL_BYTES ? buf_put(&renewal_of(check)->text, piece) : OK;
}

static result finish(struct body_check *check)
{
    struct renewal *renewal = renewal_of(check);
    struct http_decision *http = check->http;
    bool is_form = slice_equal_folded(http_head_media_type(http->head), S(FORM_MEDIA_TYPE));
    renewal->placeholder = refresh_credential(http)->placeholder;
    if (is_form)
        TRY(read_form(renewal));
    else
        read_json(renewal);
    http->is_login_renewal = renewal->has_grant && renewal->has_token && !renewal->has_other &&
                             check->size <= RENEWAL_BYTES && http->head->url.query.len == 0 &&
                             http_head_find(http->head, S("content-type"));
    return http->is_login_renewal
               ? service_settle_type(http->head, is_form ? S(FORM_MEDIA_TYPE) : S("application/json"))
               : OK;
}

static void clear(struct body_check *check)
{
    buf_free(&renewal_of(check)->text);
}

const struct body_check_kind *login_renewal_check(const struct http_decision *http)
{
    static const struct body_check_kind kind = { sizeof(struct renewal), false, feed, finish, clear };
    const struct credential *credential = task_login(gate_task(http)) ? refresh_credential(http) : NULL;
    return credential && http->head->has_body && broker_may_send(&http->broker, http->head, credential)
               ? &kind
               : NULL;
}

result login_renewal_judge(struct http_decision *http)
{
    if (http->is_login_renewal || !issued_renew_login(&http->broker))
        return OK;
    return decision_refuse(&http->base, REASON_FOREIGN_CREDENTIAL,
                           "send grant_type=refresh_token and the placeholder in the body, with no query",
                           "the login's refresh token may only renew that login");
}
