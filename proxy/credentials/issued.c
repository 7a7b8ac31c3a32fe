#include "proxy/credentials/issued.h"

#include "base/jwt.h"
#include "proxy/credentials/foreign.h"
#include "proxy/credentials/placeholder.h"
#include "proxy/credentials/values.h"
#include "proxy/task/login.h"
#include "proxy/task/task_secrets.h"
#include "proxy/wire/override_fields.h"
#include "rules/path.h"
#include "rules/policy.h"

#define ISSUED_SUFFIX " (issued)" /* after the credential's name */

enum {
    TOKEN_MIN = 16,
    RENEWALS_MAX = 8,
};

/* However the task has spelt its path. Deep in a GET's path, "token" is more likely a file. */
static bool may_ask_for_token(const struct http_head *request)
{
    struct path_readings readings;
    path_readings_start(&readings, request->url.path);
    bool is_read = slice_equal(request->method, S("GET")) && request_payload(request) == PAYLOAD_NONE;
    while (path_readings_next(&readings)) {
        slice path = readings.path;
        while (slice_ends(path, S("/")))
            path.len--;
        path.len -= !is_read && slice_ends(path, S(".json")) ? S(".json").len : 0;
        if (path_is_token_endpoint(path) && (!is_read || path_depth(path) <= TOKEN_GET_DEPTH))
            return true;
    }
    return readings.is_ambiguous;
}

static bool is_plain_read(const struct http_head *request)
{
    struct method_overrides overrides = method_overrides_of(request);
    slice method;
    return method_is_read(request->method) && !method_overrides_next(&overrides, &method);
}

/* An API's own way to make a token, such as Kubernetes' .../NAME/token, Google's NAME:generateAccessToken or
 * Vault's token/create, which takes PUT too. */
static bool may_create_token(const struct http_head *request)
{
    if (is_plain_read(request))
        return false;
    struct path_readings readings;
    path_readings_start(&readings, request->url.path);
    while (path_readings_next(&readings))
        for (slice rest = readings.path; rest.len > 0;)
            if (name_ends_with(slice_split(&rest, '/'), NAMES("token", "tokens")))
                return true;
    return false;
}

/* Not a GET, whose bare answer is more likely a file or a form's token. */
static bool may_get_bare_token(const struct http_head *request)
{
    return !is_plain_read(request) &&
           (may_ask_for_token(request) || name_ends_with(request->url.path, NAMES("token")));
}

/* Kubernetes answers in whichever of its formats is asked for, and a token is found only in its JSON. */
result issued_ask_for_json(const struct broker_state *broker, struct http_head *request)
{
    slice accepted;
    TRY(http_head_join(request, S("accept"), &accepted));
    bool changes = broker->swapped[0] &&
                   name_contains(accepted, NAMES("yaml", "cbor", "kubernetes.protobuf")) &&
                   may_create_token(request);
    return changes ? http_head_set(request, S("Accept"), S("application/json")) : OK;
}

/* A token for another host, which the credential need not be bound to, stays as it is. */
bool issued_are_expected(const struct broker_state *broker, const struct http_head *request,
                         const struct http_head *response)
{
    bool is_file = slice_equal(request->method, S("GET")) && http_head_find(response, S("last-modified")) &&
                   http_head_find(response, S("etag"));
    slice type = http_head_media_type(response);
    return broker->swapped[0] && response->status / 100 == 2 && !is_file &&
           !path_gives_storage_token(request->url.path) &&
           (broker->may_issue || issued_renew_login(broker) || may_ask_for_token(request) ||
            (name_ends_with(type, NAMES("json", "jwt")) && may_create_token(request)) ||
            (slice_equal_folded(type, S("text/plain")) && may_get_bare_token(request)));
}

bool issued_renew_login(const struct broker_state *broker)
{
    return http_list_has(slice_of(broker->swapped), S(LOGIN_REFRESH_NAME)) && task_login(broker->task);
}

static bool is_issued_for(const struct runtime_secret *secret, const struct credential *credential)
{
    slice name = slice_of(secret->name), parent = slice_of(credential->rule->name);
    return slice_starts(name, parent) && slice_equal(slice_skip(name, parent.len), S(ISSUED_SUFFIX));
}

slice issued_value(const struct compiled_policy *compiled, const struct credential *credential,
                   slice placeholder)
{
    for (size_t i = 0; i < compiled->secret_count && placeholder.len > 0; i++)
        if (slice_equal(compiled->secrets[i].placeholder, placeholder) &&
            is_issued_for(&compiled->secrets[i], credential))
            return compiled->secrets[i].value;
    return S("");
}

/* A renewal lists the value that it replaces too. One that is not listed came later, from another program. */
slice issued_latest_value(const struct compiled_policy *compiled, const struct credential *credential)
{
    const struct runtime_secret *newest = NULL;
    for (size_t i = 0; i < compiled->secret_count; i++) {
        const struct runtime_secret *secret = &compiled->secrets[i];
        if (!slice_equal(secret->placeholder, credential->placeholder))
            continue;
        newest = newest ? newest : secret;
        if (secret_equal(secret->value, credential->value))
            return newest->value;
    }
    return credential->value;
}

const struct credential *issued_credential_named(const struct compiled_policy *compiled, slice name)
{
    for (size_t i = 0; i < compiled->credential_count; i++)
        if (slice_equal(slice_of(compiled->credentials[i].rule->name), name))
            return &compiled->credentials[i];
    return NULL;
}

static result renew(const struct broker_state *broker, slice name, slice token, struct buf *out)
{
    const struct credential *credential = issued_credential_named(broker->compiled, name);
    if (!credential)
        return FAIL(ERR_MISSING);
    struct runtime_secret secret = { credential->rule->name, credential->value, credential->placeholder };
    TRY(task_add_secret(broker->task, &secret, RENEWALS_MAX));
    secret.value = token;
    TRY(task_add_secret(broker->task, &secret, RENEWALS_MAX));
    return buf_put(out, credential->placeholder);
}

/* Clients read a JWT's claims, so only its signature is replaced. */
static result put_new_placeholder(slice token, struct buf *out)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct digest key;
    random_fill(&key, sizeof key);
    slice secret = token_secret_part(token), made;
    TRY(placeholder_for_file(&key, secret, 0, &arena, &made));
    TRY(buf_put(out, slice_take(token, (size_t)(secret.ptr - token.ptr))));
    return buf_put(out, made);
}

/* A host may answer with a token that it has issued before, or with the credential itself. */
static slice known_placeholder(const struct compiled_policy *compiled, slice token)
{
    for (size_t i = 0; i < compiled->credential_count; i++)
        if (secret_equal(token, compiled->credentials[i].value))
            return compiled->credentials[i].placeholder;
    for (size_t i = 0; i < compiled->secret_count; i++)
        if (secret_equal(token, compiled->secrets[i].value))
            return compiled->secrets[i].placeholder;
    return S("");
}

static result issue(const struct broker_state *broker, slice token, struct buf *out)
{
    size_t start = out->len;
    const struct compiled_policy *latest = task_pin(broker->task);
    result outcome = buf_put(out, known_placeholder(latest, token));
    compiled_policy_release(latest);
    if (failed(outcome) || out->len > start)
        return outcome;
    TRY(put_new_placeholder(token, out));
    CLEANUP(buf_free) struct buf name = { 0 };
    slice names = slice_of(broker->swapped);
    TRY(buf_format(&name, "%.*s" ISSUED_SUFFIX, SLICE_ARGS(slice_take(names, slice_find_byte(names, ',')))));
    TRY(buf_terminate(&name));
    struct runtime_secret secret = { (const char *)name.ptr, token, slice_skip(buf_slice(out), start) };
    return task_add_secret(broker->task, &secret, ISSUED_TOKENS_MAX);
}

static bool is_named(slice name, const char *const *kinds)
{
    if (!name_ends_with(name, NAMES("token")))
        return false;
    name.len -= S("token").len;
    name.len -= slice_ends(name, S("_")) || slice_ends(name, S("-"));
    return name_ends_with(name, kinds);
}

/* In a list, a plain "token" is more likely an id or a word. */
static bool is_token(const struct named_value *value)
{
    bool has_name = (slice_equal_folded(value->name, S("token")) && !value->is_item) ||
                    is_named(value->name, NAMES("access", "refresh", "auth", "client", "subject", "bearer"));
    return has_name && value->text.len >= TOKEN_MIN && text_is_one_word(value->text);
}

result issued_replace_in_head(const struct broker_state *broker, struct http_head *response)
{
    for (size_t i = 0; i < response->field_count; i++) {
        struct http_field *field = &response->fields[i];
        CLEANUP(buf_free) struct buf placeholder = { 0 };
        if (!is_token(&(struct named_value){ field->name, field->value }))
            continue;
        TRY(issue(broker, field->value, &placeholder));
        TRY(http_head_keep(response, buf_slice(&placeholder), &field->value));
    }
    return OK;
}

struct rewriting {
    const struct broker_state *broker;
    slice body;
    bool may_be_bare;
    size_t copied, count;
    struct buf *out;
};

/* The whole answer, as text or as a JSON string. */
static bool is_bare_token(const struct rewriting *rewriting, const struct named_value *value)
{
    slice body = rewriting->body;
    if (!rewriting->may_be_bare ||
        value->end - value->start < slice_trim(slice_skip(body, slice_bom_len(body))).len)
        return false;
    for (size_t i = 0; i < value->text.len; i++)
        if (!ascii_is_alnum(value->text.ptr[i]) &&
            slice_find_byte(S("-._~+/="), value->text.ptr[i]) == NOT_FOUND)
            return false;
    return has_random_run(value->text, TOKEN_MIN);
}

/* Each token that is kept recompiles the task's patterns, and no more than ISSUED_TOKENS_MAX would stay. */
static result put_stand_in(struct rewriting *rewriting, const struct named_value *value)
{
    const struct broker_state *broker = rewriting->broker;
    struct buf *out = rewriting->out;
    if (++rewriting->count > ISSUED_TOKENS_MAX)
        return put_new_placeholder(value->text, out);
    bool renews = issued_renew_login(broker) && !value->is_item;
    if (renews && slice_equal(value->name, S("access_token")))
        return renew(broker, S(LOGIN_ACCESS_NAME), value->text, out);
    if (renews && slice_equal(value->name, S("refresh_token")))
        return renew(broker, S(LOGIN_REFRESH_NAME), value->text, out);
    return is_token(value) || is_bare_token(rewriting, value) ? issue(broker, value->text, out)
                                                              : jwt_put_unsigned(value->text, out);
}

/* An OpenID client checks the signature of an ID token, so that stays, unless it is the user's own. */
static result replace_value(const struct named_value *value, void *context)
{
    struct rewriting *rewriting = context;
    bool is_users = issued_renew_login(rewriting->broker) &&
                    name_ends_with(value->name, NAMES("access_token", "refresh_token", "id_token"));
    if (value->text.len == 0 || !(is_users || is_token(value) || is_bare_token(rewriting, value)))
        return OK;
    size_t quotes = rewriting->body.ptr[value->start] == '"';
    TRY(buf_put(rewriting->out,
                slice_skip(slice_take(rewriting->body, value->start + quotes), rewriting->copied)));
    rewriting->copied = value->end - quotes;
    return put_stand_in(rewriting, value);
}

result issued_replace_in_body(const struct broker_state *broker, const struct http_head *request, slice body,
                              struct buf *out)
{
    struct rewriting rewriting = { broker, body, may_get_bare_token(request), .out = out };
    TRY(values_read(body, replace_value, &rewriting));
    return buf_put(out, slice_skip(body, rewriting.copied));
}
