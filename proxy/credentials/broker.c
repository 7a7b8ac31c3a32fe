#include "base/encoding.h"
#include "dlp/coding.h"
#include "proxy/credentials/broker_private.h"
#include "proxy/credentials/foreign.h"
#include "proxy/credentials/given.h"
#include "proxy/credentials/issued.h"
#include "proxy/credentials/placeholder.h"
#include "proxy/credentials/values.h"
#include "proxy/task/task_tokens.h"
#include "proxy/wire/override_fields.h"
#include "rules/verdict.h"

enum {
    SCHEME_MAX = 24,
    USER_MAX = 128,
    SCHEME_RANDOM_RUN = 20, /* a scheme with such a run may be a key */
    NAME_LETTERS_MAX = 64,
    KEY_MIN = 16,
    SHAPED_KEY_MIN = 8,
};

static bool is_listed(slice word, const slice *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (slice_equal_folded(word, list[i]))
            return true;
    return false;
}

/* A name's separators are ignored, since some servers treat "-" and "_" alike. */
static slice letters_of(slice name, uint8_t letters[NAME_LETTERS_MAX])
{
    size_t len = 0;
    for (size_t i = 0; i < name.len && len < NAME_LETTERS_MAX; i++)
        if (ascii_is_alnum(name.ptr[i]))
            letters[len++] = ascii_lower(name.ptr[i]);
    return slice_at(letters, len);
}

bool broker_is_auth_field(slice name)
{
    static const slice whole[] = { S("xtoken"),        S("xauth"),       S("xkey"),         S("xauthkey"),
                                   S("jobtoken"),      S("circletoken"), S("xvaulttoken"),  S("xconsultoken"),
                                   S("xnomadtoken"),   S("xfigmatoken"), S("xgithubtoken"), S("xjfrogartapi"),
                                   S("xfunctionskey"), S("fastlykey") };
    static const slice endings[] = { S("authorization"),   S("authentication"),    S("apikey"),
                                     S("apitoken"),        S("apisecret"),         S("authtoken"),
                                     S("accesstoken"),     S("accesskey"),         S("privatetoken"),
                                     S("deploytoken"),     S("servertoken"),       S("securitytoken"),
                                     S("subscriptionkey"), S("subscriptiontoken"), S("applicationkey"),
                                     S("secretkey"),       S("clientsecret"),      S("amzcredential"),
                                     S("googcredential"),  S("accesskeyid"),       S("googleaccessid") };
    uint8_t letters[NAME_LETTERS_MAX];
    name = letters_of(name, letters);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (slice_ends(name, endings[i]))
            return true;
    return is_listed(name, whole, COUNT_OF(whole));
}

bool may_be_auth_field(slice name)
{
    static const slice names[] = { S("key"),      S("token"),        S("auth"),       S("secret"),
                                   S("jwt"),      S("bearer"),       S("appid"),      S("appkey"),
                                   S("apptoken"), S("authkey"),      S("usertoken"),  S("userkey"),
                                   S("bottoken"), S("sessiontoken"), S("bearertoken") };
    uint8_t letters[NAME_LETTERS_MAX];
    return is_listed(letters_of(name, letters), names, COUNT_OF(names));
}

/* A long word, or anything with a random run. Under "key", which names records too, the word needs a digit.
 */
static bool looks_like_key(slice name, slice value)
{
    bool has_digit = false, is_word = true;
    for (size_t i = 0; i < value.len; i++) {
        has_digit |= ascii_is_digit(value.ptr[i]);
        is_word &= ascii_is_alnum(value.ptr[i]) || value.ptr[i] == '-' || value.ptr[i] == '_';
    }
    is_word &= has_digit || !slice_equal_folded(name, S("key"));
    return value.len >= KEY_MIN && (is_word || has_random_run(value, KEY_MIN));
}

/* A stranger's key to a service has the length and alphabet of the task's own, however short that is. */
static bool is_shaped_like(slice value, const struct credential *own)
{
    if (value.len != own->value.len || value.len < SHAPED_KEY_MIN)
        return false;
    for (size_t i = 0; i < value.len; i++)
        if (!ascii_is_alnum(value.ptr[i]) && slice_find_byte(S("+/=-_"), value.ptr[i]) == NOT_FOUND &&
            slice_find_byte(own->placeholder, value.ptr[i]) == NOT_FOUND)
            return false;
    return true;
}

bool broker_names_host(const struct broker_state *broker, const struct credential *credential)
{
    return rule_list_match(&credential->rule->hosts, &(struct facts){ broker->host, broker->port }) != NULL;
}

static bool is_shaped_like_own(const struct broker_state *broker, slice value)
{
    for (size_t i = 0; i < broker->compiled->credential_count; i++) {
        const struct credential *credential = &broker->compiled->credentials[i];
        if (is_shaped_like(value, credential) && broker_names_host(broker, credential))
            return true;
    }
    return false;
}

static bool holds_credential(const struct pass *pass, slice name, slice value)
{
    return broker_is_auth_field(name) ||
           (may_be_auth_field(name) &&
            (looks_like_key(name, value) || is_shaped_like_own(pass->broker, value)));
}

static void note_swap(struct pass *pass, const char *name)
{
    char *names = pass->broker->swapped;
    size_t len = strlen(names), room = sizeof pass->broker->swapped - len;
    if (!http_list_has(slice_of(names), slice_of(name)) && strlen(name) + 1 < room)
        stpcpy(stpcpy(names + len, len ? "," : ""), name);
    pass->has_swapped = true;
}

/* A TRACE would be sent back with the value in it. */
static bool may_go_as(const struct pass *pass, const struct credential *credential, slice method,
                      enum payload payload)
{
    struct facts facts = { pass->broker->host, pass->broker->port, method, pass->request->url.path,
                           .payload = payload };
    return !slice_equal_folded(method, S("TRACE")) && rule_list_match(&credential->rule->hosts, &facts);
}

/* Its `hosts` must admit each method that the origin could take the request for. */
static bool may_go(const struct pass *pass, const struct credential *credential)
{
    const struct http_head *head = pass->request;
    struct method_overrides overrides = method_overrides_of(head);
    for (slice method; method_overrides_next(&overrides, &method);)
        if (!may_go_as(pass, credential, method, PAYLOAD_NONE))
            return false;
    return may_go_as(pass, credential, head->method, request_payload(head));
}

bool broker_may_send(const struct broker_state *broker, const struct http_head *request,
                     const struct credential *credential)
{
    return broker->verified && may_go(&(struct pass){ (struct broker_state *)broker, request }, credential);
}

/* A minted credential has no value until the exchange has waited for its token. */
bool pass_swap(struct pass *pass, const struct credential *credential, slice *token)
{
    struct broker_state *broker = pass->broker;
    bool is_minted = credential->rule->mint != NULL;
    if (credential->rule->aws || !broker->verified)
        return false;
    if (!pass->may_swap) {
        if (is_minted && may_go(pass, credential))
            broker_want_token(broker, pass->request, credential);
        return false;
    }
    const struct minted_token *minted = broker_token(broker, credential);
    if (is_minted ? !minted : !may_go(pass, credential))
        return false;
    note_swap(pass, credential->rule->name);
    *token = minted ? minted->parts[0] : issued_latest_value(broker->compiled, credential);
    return true;
}

bool pass_swap_issued(struct pass *pass, const struct credential *credential, slice *token)
{
    slice value = issued_value(pass->broker->compiled, credential, *token);
    if (value.len > 0 && pass->may_swap && pass->broker->verified && may_go(pass, credential)) {
        note_swap(pass, credential->rule->name);
        *token = value;
    }
    return value.len > 0;
}

bool pass_is_brokered(struct pass *pass, slice *token)
{
    const struct compiled_policy *compiled = pass->broker->compiled;
    bool is_known = false;
    for (size_t i = 0; i < compiled->credential_count; i++) {
        const struct credential *credential = &compiled->credentials[i];
        bool is_placeholder = slice_equal(*token, credential->placeholder) ||
                              (token->len > 0 && slice_equal(*token, credential->derived));
        if (is_placeholder ? pass_swap(pass, credential, token) : pass_swap_issued(pass, credential, token))
            return true;
        is_known |= is_placeholder || (token->len > 0 && secret_equal(*token, credential->value));
    }
    return is_known;
}

bool pass_is_own(struct pass *pass, slice *token)
{
    return pass_is_brokered(pass, token) || given_has(pass->broker->task, GIVEN_LOGIN, NULL, *token) ||
           jwt_is_public(*token, pass->broker->host);
}

result put_replaced(slice whole, slice part, slice with, struct buf *out)
{
    size_t start = (size_t)(part.ptr - whole.ptr);
    TRY(buf_put(out, slice_take(whole, start)));
    TRY(buf_put(out, with));
    return buf_put(out, slice_skip(whole, start + part.len));
}

/* Some services take a key from the user name. At a token endpoint that is a client's id, of any shape. */
static bool may_be_key(const struct pass *pass, slice user)
{
    if (user.len > USER_MAX)
        return true;
    return has_random_run(user, KEY_MIN) && !path_is_token_endpoint(pass->request->url.path) &&
           (placeholder_prefix_length(user) > 0 || is_shaped_like_own(pass->broker, user));
}

/* The half that is not the task's must not look like a key. */
static result pass_basic(struct pass *pass, slice encoded, struct buf *out)
{
    static const slice fillers[] = { S(""), S("x"), S("x-oauth-basic"), S("api_token"), S("token") };
    CLEANUP(buf_wipe) struct buf given = { 0 };
    CLEANUP(buf_wipe) struct buf pair = { 0 };
    result decoded = base64_decode(encoded, &given);
    if (failed(decoded))
        return decoded.code == ERR_MEMORY ? decoded : FAIL(ERR_DENIED);
    slice password = buf_slice(&given);
    if (pass_is_brokered(pass, &password)) { /* a credential that is "user:password" */
        TRY(buf_put(out, S("Basic ")));
        return base64_encode(password, out);
    }
    slice user = slice_split(&password, ':');
    bool owns_user = pass_is_own(pass, &user), owns_password = pass_is_own(pass, &password);
    if (owns_password ? !owns_user && may_be_key(pass, user)
                      : !(owns_user || user.len == 0) || !is_listed(password, fillers, COUNT_OF(fillers)))
        return FAIL(ERR_DENIED);
    TRY(buf_put(&pair, user));
    TRY(buf_put_byte(&pair, ':'));
    TRY(buf_put(&pair, password));
    TRY(buf_put(out, S("Basic ")));
    return base64_encode(buf_slice(&pair), out);
}

/* What follows a leading word and `separator`; all of `text` if it does not start so. */
static slice after_word(slice text, uint8_t separator)
{
    size_t len = 0;
    while (len < size_min(text.len, SCHEME_MAX) &&
           (ascii_is_alnum(text.ptr[len]) || text.ptr[len] == '-' || text.ptr[len] == '_'))
        len++;
    bool is_led = len > 0 && len < text.len && text.ptr[len] == separator &&
                  !has_random_run(slice_take(text, len), SCHEME_RANDOM_RUN);
    return is_led ? slice_trim(slice_skip(text, len + 1)) : text;
}

/* TOKEN, "Scheme TOKEN" or "Scheme name=TOKEN", with nothing else that could carry a second credential. */
static result pass_authentication(struct pass *pass, slice value, struct buf *out)
{
    if (value.len == 0 || slice_equal_folded(value, S("Bearer")))
        return OK;
    slice parameters = after_word(value, ' ');
    const slice candidates[] = { parameters, value, unquoted(after_word(parameters, '=')) };
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        slice token = candidates[i];
        if (pass_is_own(pass, &token))
            return put_replaced(value, candidates[i], token, out);
    }
    return slice_starts_folded(value, S("Basic ")) ? pass_basic(pass, parameters, out) : FAIL(ERR_DENIED);
}

static result pass_cookies(struct pass *pass, slice cookies, struct buf *out)
{
    while (cookies.len > 0) {
        slice cookie = slice_split(&cookies, ';'), rest = cookie;
        slice name = slice_trim(slice_split(&rest, '='));
        slice value = unquoted(rest), sent = value;
        if (value.len > 0 && !pass_is_brokered(pass, &sent) && cookie_may_authenticate(name, value) &&
            !given_has_cookie(pass->broker->task, name, value))
            return FAIL(ERR_DENIED);
        TRY(value.len > 0 ? put_replaced(cookie, value, sent, out) : buf_put(out, cookie));
        TRY(buf_put(out, cookies.len > 0 ? S(";") : S("")));
    }
    return OK;
}

static result pass_field(struct pass *pass, const struct http_field *field, struct buf *out)
{
    pass->has_swapped = false;
    if (slice_equal_folded(field->name, S("cookie")))
        return pass_cookies(pass, field->value, out);
    if (pass->broker->signing_key_id.len > 0 && slice_equal_folded(field->name, S("authorization")))
        return OK;
    if (broker_has_place(pass->broker, IN_HEADER, field->name) && !broker_is_auth_field(field->name))
        return pass_named(pass, IN_HEADER, field->name, field->value, out);
    result outcome =
        holds_credential(pass, field->name, field->value) ? pass_authentication(pass, field->value, out) : OK;
    bool is_named = outcome.code == ERR_DENIED && broker_has_place(pass->broker, IN_HEADER, field->name);
    return is_named ? pass_named(pass, IN_HEADER, field->name, field->value, out) : outcome;
}

static bool is_plain_get(const struct http_head *request)
{
    struct method_overrides overrides = method_overrides_of(request);
    slice method;
    return slice_equal(request->method, S("GET")) && request_payload(request) == PAYLOAD_NONE &&
           !method_overrides_next(&overrides, &method);
}

static bool is_cursor(const struct pass *pass, slice value)
{
    return is_plain_get(pass->request) &&
           given_has(pass->broker->task, GIVEN_CURSOR, &pass->request->url, value);
}

/* A URL that an origin has signed carries that origin's own credential. */
static bool follows_link(const struct pass *pass)
{
    const struct http_head *request = pass->request;
    bool is_read = is_plain_get(request) || slice_equal(request->method, S("HEAD"));
    return given_has_redirect(pass->broker->task, &request->url, pass->broker->now) ||
           given_has(pass->broker->task, is_read ? GIVEN_LINK : GIVEN_UPLOAD_LINK, &request->url, S(""));
}

bool pass_admits_parameter(struct pass *pass, slice name, slice *value)
{
    if (value->len == 0 || (may_be_auth_field(name) && pass_is_brokered(pass, value)))
        return true;
    return !holds_credential(pass, name, *value) || pass_is_own(pass, value) ||
           (may_be_auth_field(name) && is_cursor(pass, *value));
}

static result refuse(const struct credential *bound, const char *place, struct problem *problem)
{
    return problem_set(problem, ERR_DENIED, "%s holds a credential that is not this task's %s", place,
                       bound->rule->name);
}

static const char *field_place(slice name)
{
    if (slice_equal_folded(name, S("cookie")))
        return "the Cookie header";
    return slice_equal_folded(name, S("authorization")) ? "the Authorization header"
                                                        : "an authentication header";
}

/* The first credential that names the host, or NULL. */
static const struct credential *bind_host(struct broker_state *broker)
{
    const struct compiled_policy *compiled = broker->compiled;
    for (size_t i = 0; i < compiled->credential_count; i++) {
        broker->bound = broker_names_host(broker, &compiled->credentials[i]);
        if (broker->bound)
            return &compiled->credentials[i];
    }
    return NULL;
}

result broker_judge(struct broker_state *broker, const struct http_head *request, slice query,
                    struct problem *problem)
{
    const struct credential *bound = bind_host(broker);
    if (!bound)
        return OK;
    struct pass pass = { broker, request };
    for (size_t i = 0; i < request->field_count; i++) {
        CLEANUP(buf_wipe) struct buf value = { 0 };
        result outcome = pass_field(&pass, &request->fields[i], &value);
        if (failed(outcome))
            return outcome.code == ERR_DENIED ? refuse(bound, field_place(request->fields[i].name), problem)
                                              : outcome;
    }
    want_tokens_for_fields(&pass);
    CLEANUP(buf_free) struct buf unsent = { 0 };
    TRY(broker_has_place(broker, IN_PATH, (slice){ 0 }) ? pass_path(&pass, request->url.path, &unsent) : OK);
    result outcome = pass_query(&pass, query, &unsent);
    if (outcome.code != ERR_DENIED)
        return outcome;
    return follows_link(&pass) ? OK : refuse(bound, "the query", problem);
}

/* Anyone can publish a file that reads {"token": ...} on a code host, so a token in a body is trusted only
 * from a token endpoint. */
static bool asks_for_token(const struct pass *pass)
{
    const struct url *url = &pass->request->url;
    bool is_get = slice_equal(pass->request->method, S("GET"));
    bool is_brokered_request = pass->broker->swapped[0] != '\0';
    if ((is_get || is_brokered_request) && given_has(pass->broker->task, GIVEN_TOKEN_SERVICE, url, S("")))
        return true;
    if (is_get && is_brokered_request && path_gives_storage_token(url->path))
        return true;
    return is_brokered_request && path_is_token_endpoint(url->path) &&
           (is_get ? path_depth(url->path) <= TOKEN_GET_DEPTH
                   : slice_equal(pass->request->method, S("POST")));
}

/* Another range would break the signature. Such a request has no real value in it to be echoed. */
static bool has_signed_range(const struct pass *pass)
{
    return !pass->broker->swapped[0] && name_contains(pass->request->url.query, NAMES("range")) &&
           follows_link(pass);
}

/* If-Match compares strongly, so it needs the ETag as the origin gave it. */
static result restore_tag(const struct broker_state *broker, struct http_head *request)
{
    slice tag = http_head_get(request, S("if-match"));
    if (!slice_starts(tag, S("W/")) ||
        !given_has(broker->task, GIVEN_STRONG_TAG, &request->url, slice_skip(tag, 2)))
        return OK;
    return http_head_set(request, S("If-Match"), slice_skip(tag, 2));
}

/* An answer in a coding that cannot be read could not be masked, so the origin is offered none. */
static result offer_readable_codings(struct http_head *request)
{
    CLEANUP(buf_free) struct buf kept = { 0 };
    bool has_other = false;
    for (slice rest = http_head_get(request, S("accept-encoding")); rest.len > 0;) {
        slice offer = slice_trim(slice_split(&rest, ',')), weight = offer;
        slice name = slice_trim(slice_split(&weight, ';'));
        if (http_list_has(S(CODING_ACCEPTED ", identity, *"), name))
            TRY(buf_format(&kept, "%s%.*s", kept.len > 0 ? ", " : "", SLICE_ARGS(offer)));
        else
            has_other = true;
    }
    return has_other
               ? http_head_set(request, S("Accept-Encoding"), kept.len > 0 ? buf_slice(&kept) : S("identity"))
               : OK;
}

static result swap_target(struct pass *pass, struct http_head *request)
{
    struct broker_state *broker = pass->broker;
    CLEANUP(buf_wipe) struct buf path = { 0 }, query = { 0 };
    if (broker_has_place(broker, IN_PATH, (slice){ 0 })) {
        TRY(pass_path(pass, broker->path, &path));
        TRY(arena_copy(&request->arena, buf_slice(&path), &broker->path));
    }
    TRY(pass_query(pass, broker->query, &query));
    return slice_equal(buf_slice(&query), broker->query)
               ? OK
               : arena_copy(&request->arena, buf_slice(&query), &broker->query);
}

result broker_swap(struct broker_state *broker, struct http_head *request)
{
    broker->is_sent = true;
    broker->path = request->url.path;
    broker->query = request->url.query;
    if (!broker->bound && !bind_host(broker))
        return OK;
    struct pass pass = { broker, request, .may_swap = broker->verified };
    for (size_t i = 0; i < request->field_count; i++) {
        CLEANUP(buf_wipe) struct buf value = { 0 };
        result outcome = pass_field(&pass, &request->fields[i], &value);
        if (outcome.code == ERR_DENIED)
            continue; /* it passed the check, and its token has been evicted since */
        TRY(outcome);
        request->fields[i].is_secret |= pass.has_swapped;
        if (pass.has_swapped)
            TRY(http_head_keep(request, buf_slice(&value), &request->fields[i].value));
    }
    TRY(broker->verified ? swap_target(&pass, request) : OK);
    if (broker->signer)
        note_swap(&pass, broker->signer->rule->name);
    TRY(offer_readable_codings(request));
    TRY(issued_ask_for_json(broker, request));
    if (!has_signed_range(&pass))
        TRY(byte_range_widen(request, &broker->range));
    broker->may_issue = broker->verified && asks_for_token(&pass);
    broker->may_page = broker->verified && is_plain_get(request);
    TRY(restore_tag(broker, request));
    return OK;
}

static bool still_goes(const struct pass *pass, const struct compiled_policy *newer, const char *name)
{
    for (size_t i = 0; i < newer->credential_count; i++)
        if (strcmp(newer->credentials[i].rule->name, name) == 0)
            return may_go(pass, &newer->credentials[i]);
    return false;
}

const char *broker_withdrawn(struct broker_state *broker, const struct http_head *request,
                             const struct compiled_policy *newer)
{
    if (!broker->bound || !broker->verified || (broker->is_sent && !broker->swapped[0]))
        return NULL;
    struct pass pass = { broker, request };
    for (size_t i = 0; i < broker->compiled->credential_count; i++) {
        const struct credential *credential = &broker->compiled->credentials[i];
        if (may_go(&pass, credential) && !still_goes(&pass, newer, credential->rule->name))
            return credential->rule->name;
    }
    return NULL;
}
