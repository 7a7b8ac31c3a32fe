/* Requests to Anthropic's, OpenAI's and Google's APIs. Each field that model_api.yaml lists is judged every
 * time that it occurs, so it does not matter which of two equal keys a provider takes. What confines a tool
 * counts only in the provider's exact spelling. */
#include "base/encoding.h"
#include "base/json_tokens.h"
#include "proxy/decision/services/model_fields.h"
#include "proxy/decision/services/reach.h"
#include "proxy/decision/services/service.h"

#include <stdio.h>

#define FETCH_DOMAINS "allowed_domains"
#define SEARCH_SWITCH "external_web_access"

enum {
    MODEL_URL_BYTES = 16 * KIB,
    MODEL_MAX_DOMAINS = 1024,
};

/* An open object or array. An array has the keys of the member whose value it is. */
struct level {
    uint8_t parent, key; /* of the current member */
    bool is_object, is_map;
    bool is_exact; /* the key is spelt as FETCH_DOMAINS or SEARCH_SWITCH */

    /* What the object's members so far say that it does. */
    bool fetches, searches;
    bool has_domains, lacks_domains, has_switch;
    uint32_t domains_start; /* in `domains`, at its opening */
};

enum form {
    FORM_UNKNOWN,
    FORM_JSON,
    FORM_LINES, /* a file or a form, some of whose lines may be JSON */
};

struct request {
    struct body_check base;
    const struct model_fields *fields;
    struct json_tokens tokens;
    uint8_t room[MODEL_URL_BYTES]; /* the tokenizer's */
    enum form form;
    uint64_t line_start;
    bool skips_line;
    size_t data_depth;  /* of the level whose current value is data, or 0 */
    struct buf domains; /* that the open objects have listed, each followed by a NUL */
    size_t domain_count;
    struct level levels[JSON_TOKENS_MAX_DEPTH + 1]; /* by depth */
};

static struct request *request_of(struct body_check *check)
{
    return CONTAINER_OF(check, struct request, base);
}

static bool is_listed(const struct node *list, slice text)
{
    for (size_t i = 0; i < list->count; i++)
        if (slice_equal(list->items[i].text, text))
            return true;
    return false;
}

static result refuse_unread(struct http_decision *http, const char *cause)
{
    return decision_refuse(
        &http->base, REASON_UNSCANNABLE, "send one JSON object, in UTF-8 and with double quotes",
        "what this asks %s to reach cannot be checked: %s", http->head->url.host.name, cause);
}

static const struct model_field *field_at(const struct request *request, const struct level *level,
                                          const slice *value)
{
    return model_field_find(request->fields, level->parent, level->key, value);
}

/* "files/abc" and the like. One word that starts with a letter is no host that a provider could reach. */
static bool names_resource(slice text)
{
    slice first = slice_split(&text, '/');
    for (size_t i = 0; i < first.len; i++)
        if (!ascii_is_alnum(first.ptr[i]) && first.ptr[i] != '_' && first.ptr[i] != '-')
            return false;
    return first.len > 0 && !ascii_is_digit(first.ptr[0]) && !slice_contains(text, S(":"));
}

static result judge_url(struct request *request, const struct model_field *field)
{
    slice text = slice_trim(request->tokens.text);
    if (slice_starts_folded(text, S("data:")))
        return OK;
    if (json_token_is_cut(&request->tokens))
        return refuse_unread(request->base.http, "a URL is too long");
    if (text.len == 0 || names_resource(text))
        return OK;
    return reach_url(request->base.http, field->name, text,
                     field->role == ROLE_READS ? REACH_READS : REACH_WRITES);
}

static result judge_domain(struct request *request, const char *what, slice text, enum reach reach)
{
    if (++request->domain_count > MODEL_MAX_DOMAINS)
        return refuse_unread(request->base.http, "it lists too many domains");
    return reach_domain(request->base.http, what, text, reach);
}

static result refuse_unconfined(struct request *request, const struct model_field *field)
{
    return reach_anywhere(
        request->base.http, field->name,
        "take that out, and use a tool that runs in the task, where the rules apply to its requests");
}

/* The tool's type may still be to come, and a search tool's list only narrows its results. */
static result note_domain(struct request *request, struct level *level)
{
    slice text = request->tokens.text;
    if (level->is_object || text.len == 0 || json_token_is_cut(&request->tokens) ||
        slice_find_byte(text, 0) != NOT_FOUND) {
        level->lacks_domains = true;
        return OK;
    }
    level->has_domains = true;
    request->domains.limit = MIB;
    TRY(buf_put(&request->domains, text));
    return buf_put_byte(&request->domains, 0);
}

static result turn_off(struct request *request, uint64_t start, uint64_t end, slice text)
{
    struct http_decision *http = request->base.http;
    if (gate_latest(http)->policy->audit)
        return reach_anywhere(http, SEARCH_SWITCH, "enforce mode sets it to false");
    TRY(gate_note_dropped(http, S(SEARCH_SWITCH)));
    return body_check_edit(&request->base, request->line_start + start, request->line_start + end, text);
}

static result take_switch(struct request *request, struct level *level, enum token token)
{
    const struct json_tokens *tokens = &request->tokens;
    if (!level->is_object || token == TOKEN_OBJECT || token == TOKEN_ARRAY)
        return refuse_unread(request->base.http, SEARCH_SWITCH " is not true or false");
    level->has_switch |= level->is_exact;
    bool is_off = token == TOKEN_LITERAL && slice_equal(tokens->text, S("false"));
    return is_off ? OK : turn_off(request, tokens->start, tokens->end, S("false"));
}

static result take_string(struct request *request, struct level *level, const struct model_field *field)
{
    switch (field->role) {
    case ROLE_READS:
    case ROLE_WRITES:
        return judge_url(request, field);
    case ROLE_DOMAINS:
        return judge_domain(request, field->name, request->tokens.text, REACH_WRITES);
    case ROLE_FETCH_DOMAINS:
        return note_domain(request, level);
    default:
        level->fetches |= field->role == ROLE_FETCH_TOOL;
        level->searches |= field->role == ROLE_SEARCH_TOOL;
        return OK;
    }
}

/* `level` holds the value, or the container that has just opened. */
static result take_value(struct request *request, struct level *level, enum token token)
{
    const slice *text = &request->tokens.text;
    uint8_t folded[64];
    slice value = slice_at(folded, token == TOKEN_STRING ? size_min(text->len, sizeof folded) : 0);
    for (size_t i = 0; i < value.len; i++)
        folded[i] = ascii_lower(text->ptr[i]);
    const struct model_field *field = field_at(request, level, token == TOKEN_STRING ? &value : NULL);
    if (!field)
        return OK;
    bool opens = token == TOKEN_OBJECT || token == TOKEN_ARRAY;
    if (field->role == ROLE_UNCONFINED)
        return token == TOKEN_LITERAL && slice_equal(*text, S("null")) ? OK
                                                                       : refuse_unconfined(request, field);
    if (field->role == ROLE_SEARCH_SWITCH)
        return take_switch(request, level, token);
    if (token == TOKEN_STRING)
        return take_string(request, level, field);
    if (opens && (field->role == ROLE_DATA ||
                  (field->role == ROLE_DATA_OBJECT && token == TOKEN_OBJECT && level->is_object)))
        request->data_depth = request->tokens.depth - 1;
    if (opens)
        level[1].is_map = field->role == ROLE_MAP;
    level->lacks_domains |= field->role == ROLE_FETCH_DOMAINS && token != TOKEN_ARRAY;
    return OK;
}

static result take_opening(struct request *request, enum token token)
{
    struct level *level = &request->levels[request->tokens.depth], *outer = level - 1;
    bool is_object = token == TOKEN_OBJECT;
    if (request->tokens.depth == 1) {
        *level = (struct level){ MODEL_KEY_TOP, .is_object = true };
        return is_object ? OK : refuse_unread(request->base.http, "it is a list");
    }
    *level = (struct level){
        .parent = is_object ? outer->key : outer->parent,
        .key = is_object ? MODEL_KEY_OTHER : outer->key,
        .is_object = is_object,
        .domains_start = (uint32_t)request->domains.len,
    };
    return take_value(request, outer, token);
}

static void take_key(struct request *request)
{
    struct level *level = &request->levels[request->tokens.depth];
    slice key = request->tokens.text;
    bool is_own = level->is_map || (request->form == FORM_LINES && request->tokens.depth == 1 &&
                                    !is_listed(request->fields->file_keys, key));
    level->key = is_own ? MODEL_KEY_OTHER : model_key_number(request->fields, key);
    level->is_exact = slice_equal(key, S(FETCH_DOMAINS)) || slice_equal(key, S(SEARCH_SWITCH));
    if (is_own && !level->is_map)
        request->data_depth = request->tokens.depth;
}

static result confine_fetch(struct request *request, const struct level *level)
{
    if (!level->has_domains || level->lacks_domains)
        return reach_anywhere(request->base.http, "its hosted fetch tool",
                              "give the tool " FETCH_DOMAINS " that the task's rules cover");
    slice rest = slice_skip(buf_slice(&request->domains), level->domains_start);
    while (rest.len > 0)
        TRY(judge_domain(request, "its hosted fetch tool", slice_split(&rest, 0), REACH_READS));
    return OK;
}

/* An empty list of domains may mean no limit. */
static void close_array(struct request *request, struct level *level)
{
    const struct model_field *field = field_at(request, level, NULL);
    struct level *outer = level - 1;
    if (!field || field->role != ROLE_FETCH_DOMAINS)
        return;
    outer->has_domains |= level->has_domains && outer->is_exact;
    outer->lacks_domains |= !level->has_domains || level->lacks_domains;
}

static result take_close(struct request *request)
{
    const struct json_tokens *tokens = &request->tokens;
    struct level *level = &request->levels[tokens->depth + 1];
    if (!level->is_object) {
        close_array(request, level);
        return OK;
    }
    if (level->fetches)
        TRY(confine_fetch(request, level));
    buf_truncate(&request->domains, level->domains_start);
    if (level->searches && !level->has_switch)
        return turn_off(request, tokens->start, tokens->start, S(",\"" SEARCH_SWITCH "\":false"));
    return OK;
}

static result take_token(struct request *request, enum token token)
{
    size_t depth = request->tokens.depth;
    if (request->data_depth > 0) {
        if (depth == request->data_depth && token != TOKEN_NONE) /* the value has ended */
            request->data_depth = 0;
        return OK;
    }
    switch (token) {
    case TOKEN_NONE:
        return OK;
    case TOKEN_OBJECT:
    case TOKEN_ARRAY:
        return take_opening(request, token);
    case TOKEN_CLOSE:
        return take_close(request);
    case TOKEN_KEY:
        take_key(request);
        return OK;
    default:
        return take_value(request, &request->levels[depth], token);
    }
}

/* ERR_INVALID if it is not JSON. */
static result read_json(struct request *request, slice piece)
{
    struct json_tokens *tokens = &request->tokens;
    tokens->room = request->room;
    tokens->room_size = sizeof request->room;
    while (piece.len > 0) {
        enum token token = TOKEN_NONE;
        bool is_wanted =
            request->data_depth == 0 && request->fields->by_key[request->levels[tokens->depth].key];
        tokens->skips_strings = !is_wanted;
        TRY(json_tokens_next(tokens, &piece, &token));
        if (token == TOKEN_ARRAY && tokens->depth == 1 && request->form == FORM_LINES)
            return FAIL(ERR_INVALID);
        TRY(take_token(request, token));
    }
    return OK;
}

static result read_lines(struct request *request, slice piece)
{
    while (piece.len > 0) {
        bool ends = slice_find_byte(piece, '\n') != NOT_FOUND;
        slice line = slice_split(&piece, '\n');
        result outcome = request->skips_line ? OK : read_json(request, line);
        if (outcome.code != ERR_INVALID)
            TRY(outcome);
        request->skips_line = !ends && (request->skips_line || failed(outcome));
        if (!ends)
            break;
        request->tokens = (struct json_tokens){ 0 };
        buf_truncate(&request->domains, 0);
        request->data_depth = request->domain_count = 0;
        request->line_start = request->base.size - piece.len;
    }
    return OK;
}

static result choose_form(struct request *request, uint8_t first)
{
    struct http_decision *http = request->base.http;
    slice path = http->head->url.path;
    TRY(model_fields_get(&request->fields));
    request->form = FORM_JSON;
    if (http->is_upgraded)
        return OK;
    if (!service_path_is_in(request->fields->files, path) &&
        (first != '-' || !service_path_is_in(request->fields->forms, path)))
        return service_settle_type(http->head, S("application/json"));
    request->form = FORM_LINES;
    return OK;
}

static result feed(struct body_check *check, slice piece)
{
    struct request *request = request_of(check);
    if (request->form == FORM_UNKNOWN)
        TRY(choose_form(request, piece.ptr[0]));
    if (request->form == FORM_LINES)
        return read_lines(request, piece);
    result outcome = read_json(request, piece);
    if (outcome.code != ERR_INVALID)
        return outcome;
    char cause[96];
    snprintf(cause, sizeof cause, "it is not JSON, for %s at byte %zu", request->tokens.fault,
             (size_t)request->tokens.end);
    return refuse_unread(check->http, cause);
}

static result finish(struct body_check *check)
{
    const struct request *request = request_of(check);
    bool is_cut = request->form == FORM_JSON && !json_tokens_are_whole(&request->tokens);
    return is_cut ? refuse_unread(check->http, "its JSON has no end") : OK;
}

static void clear(struct body_check *check)
{
    buf_free(&request_of(check)->domains);
}

/* Only the body may set a field. */
static result see_request(struct http_decision *http)
{
    CLEANUP(buf_free) struct buf decoded = { 0 };
    const struct model_fields *fields = NULL;
    TRY(model_fields_get(&fields));
    http->service_note = "what a body asks the provider to reach must meet the rules too";
    for (slice rest = slice_skip(http->head->url.query, 1); rest.len > 0;) {
        slice pair = slice_split(&rest, '&');
        buf_truncate(&decoded, 0);
        TRY(percent_decode(slice_split(&pair, '='), &decoded));
        slice name = buf_slice(&decoded);
        bool is_field = slice_starts(name, S("$")) || slice_find_byte(name, '.') < slice_find_byte(name, '[');
        if (is_field && !is_listed(fields->plain_parameters, name))
            return refuse_unread(http, "its query sets a field of the body");
    }
    return OK;
}

static const struct body_check_kind body = { sizeof(struct request), .feed = feed, .finish = finish,
                                             .clear = clear };
const struct service_kind model_api_service = { see_request, .body = &body };
