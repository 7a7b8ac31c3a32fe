#include "proxy/pep/mcp/envelope.h"

#include "base/json_tokens.h"
#include "proxy/pep/json/value.h"

#define EXACT_DIGITS 15 /* that a double holds */

enum member {
    MEMBER_ID,
    MEMBER_METHOD,
    MEMBER_RESULT,
    MEMBER_ERROR,
    MEMBER_OTHER,
};

static enum member member_named(slice key)
{
    static const slice names[] = { S("id"), S("method"), S("result"), S("error") };
    enum member member = 0;
    while (member < MEMBER_OTHER && !slice_equal(key, names[member]))
        member++;
    return member;
}

static slice last_token(const struct json_tokens *tokens, slice text)
{
    return slice_take(slice_skip(text, tokens->start), tokens->end - tokens->start);
}

/* A line end within a string is not JSON, and envelope_write() would turn it into a space. */
static result next_token(struct json_tokens *tokens, slice *rest, enum token *token)
{
    TRY(json_tokens_next(tokens, rest, token));
    if (*token != TOKEN_KEY && *token != TOKEN_STRING)
        return OK;
    size_t len = tokens->end - tokens->start;
    slice text = slice_at(rest->ptr - len, len);
    bool has_line_end = slice_find_byte(text, '\n') != NOT_FOUND || slice_find_byte(text, '\r') != NOT_FOUND;
    return has_line_end ? FAIL(ERR_INVALID) : OK;
}

/* A request has its token in params._meta, and a notification in params itself. */
static result read_tie(struct json_tokens *tokens, slice *rest, struct envelope *out)
{
    slice *tie = slice_equal(tokens->text, S("progressToken")) ? &out->progress_token
                 : slice_equal(tokens->text, S("io.modelcontextprotocol/subscriptionId"))
                     ? &out->subscription_id
                     : NULL;
    enum token token = TOKEN_NONE;
    TRY(tie ? next_token(tokens, rest, &token) : OK);
    if (tie && (token == TOKEN_STRING || token == TOKEN_LITERAL))
        *tie = last_token(tokens, out->text);
    return OK;
}

static result read_value(struct json_tokens *tokens, slice *rest, enum member member, struct envelope *out)
{
    enum token token = TOKEN_NONE;
    TRY(next_token(tokens, rest, &token));
    if (member == MEMBER_ID) {
        out->id = last_token(tokens, out->text);
        return token == TOKEN_STRING || token == TOKEN_LITERAL ? OK : FAIL(ERR_INVALID);
    }
    if (member == MEMBER_METHOD && token != TOKEN_STRING)
        return FAIL(ERR_INVALID);
    if (member == MEMBER_METHOD && tokens->text.len > 0 && tokens->text.len < sizeof out->method)
        memcpy(out->method, tokens->text.ptr, tokens->text.len);
    return OK;
}

static result classify(const bool has[MEMBER_OTHER], struct envelope *out)
{
    if (has[MEMBER_METHOD])
        out->kind = has[MEMBER_ID] ? ENVELOPE_REQUEST : ENVELOPE_NOTIFICATION;
    else if (has[MEMBER_RESULT] && has[MEMBER_ID])
        out->kind = ENVELOPE_RESULT;
    else if (has[MEMBER_ERROR])
        out->kind = ENVELOPE_ERROR;
    else
        return FAIL(ERR_INVALID);
    return OK;
}

result envelope_read(slice text, struct envelope *out)
{
    uint8_t room[ENVELOPE_METHOD_BYTES];
    struct json_tokens tokens = { JSON_STRICT, room, sizeof room };
    bool has[MEMBER_OTHER + 1] = { false }, is_in_params = false, is_in_meta = false;
    *out = (struct envelope){ .text = slice_trim(text) };
    slice rest = out->text;
    while (rest.len > 0) {
        enum token token = TOKEN_NONE;
        tokens.skips_strings = tokens.depth > 1;
        TRY(next_token(&tokens, &rest, &token));
        if (token != TOKEN_KEY)
            continue;
        if (tokens.depth == 2)
            is_in_meta = slice_equal(tokens.text, S("_meta"));
        if (tokens.depth > 1) {
            bool may_tie = is_in_params && (tokens.depth == 2 || (tokens.depth == 3 && is_in_meta));
            TRY(may_tie ? read_tie(&tokens, &rest, out) : OK);
            continue;
        }
        is_in_params = slice_equal(tokens.text, S("params"));
        is_in_meta = false;
        enum member member = member_named(tokens.text);
        if (has[member] && member != MEMBER_OTHER)
            return FAIL(ERR_INVALID);
        has[member] = true;
        TRY(read_value(&tokens, &rest, member, out));
    }
    return json_tokens_are_whole(&tokens) ? classify(has, out) : FAIL(ERR_INVALID);
}

bool envelope_is(const struct envelope *envelope, enum envelope_kind kind, const char *method)
{
    return envelope->kind == kind && strcmp(envelope->method, method) == 0;
}

bool envelope_has_number(const struct envelope *envelope, uint64_t *number)
{
    slice id = envelope->id;
    return id.len <= EXACT_DIGITS && (id.len == 1 || !slice_starts(id, S("0"))) &&
           !failed(slice_to_number(id, number));
}

result envelope_cancelled_id(const struct envelope *envelope, struct buf *out)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct value *message = NULL;
    struct problem problem;
    TRY(value_parse(envelope->text, &arena, &message, &problem));
    const struct value *id = value_get(value_get(message, S("params")), S("requestId"));
    return id ? value_write_unicode(id, out) : FAIL(ERR_MISSING);
}

static void blank(struct buf *out, size_t from, uint8_t byte)
{
    for (uint8_t *at = out->ptr + from; (at = memchr(at, byte, (size_t)(buf_end(out) - at)));)
        *at = ' ';
}

/* JSON has line ends only between its tokens. */
result envelope_write(const struct envelope *envelope, slice id, struct buf *out)
{
    size_t start = out->len;
    slice text = envelope->text;
    if (envelope->id.len > 0) {
        size_t before = (size_t)(envelope->id.ptr - text.ptr);
        TRY(buf_put(out, slice_take(text, before)));
        TRY(buf_put(out, id));
        text = slice_skip(text, before + envelope->id.len);
    }
    TRY(buf_put(out, text));
    blank(out, start, '\n');
    blank(out, start, '\r');
    return OK;
}

result envelope_write_error(slice id, int code, slice message, struct buf *out)
{
    TRY(buf_put(out, S("{\"jsonrpc\":\"2.0\",\"id\":")));
    TRY(buf_put(out, id)); /* a format would end it at a NUL */
    TRY(buf_format(out, ",\"error\":{\"code\":%d,\"message\":", code));
    TRY(value_write_string(message, out));
    return buf_put(out, S("}}"));
}
