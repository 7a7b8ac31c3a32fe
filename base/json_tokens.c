#include "base/json_tokens.h"

#include "base/encoding.h"

#include <endian.h>

#define UNEXPECTED "an unexpected character"

enum {
    EXPECTS_ROOT,
    EXPECTS_KEY, /* or the object's end */
    EXPECTS_COLON,
    EXPECTS_VALUE, /* or an array's end */
    EXPECTS_COMMA, /* or the container's end */
    EXPECTS_NOTHING,
};

enum {
    WITHIN_NOTHING,
    WITHIN_LITERAL,
    WITHIN_STRING,
    WITHIN_ESCAPE,
    WITHIN_CODE,
};

static result require(struct json_tokens *tokens, bool condition, const char *fault)
{
    if (condition || tokens->mode == JSON_TOLERANT)
        return OK;
    tokens->fault = fault;
    return FAIL(ERR_INVALID);
}

/* Adds to the token's text. One that lies whole in the input is not copied. */
static inline void keep(struct json_tokens *tokens, slice bytes, bool is_last)
{
    size_t at = size_min(tokens->len, tokens->room_size);
    slice kept = slice_take(bytes, tokens->room_size - at);
    if (is_last && tokens->len == 0) {
        tokens->text = kept;
    } else {
        memcpy(tokens->room + at, kept.ptr, kept.len);
        tokens->text = slice_at(tokens->room, at + kept.len);
    }
    tokens->len += bytes.len;
}

static enum token end_value(struct json_tokens *tokens, enum token token)
{
    tokens->within = WITHIN_NOTHING;
    tokens->expects = token == TOKEN_KEY ? EXPECTS_COLON : tokens->depth ? EXPECTS_COMMA : EXPECTS_NOTHING;
    return token;
}

static enum token end_string(struct json_tokens *tokens)
{
    return end_value(tokens, tokens->expects == EXPECTS_KEY ? TOKEN_KEY : TOKEN_STRING);
}

static bool is_skipping(const struct json_tokens *tokens)
{
    return tokens->mode == JSON_CHECKED &&
           (tokens->len > tokens->room_size || (tokens->skips_strings && tokens->expects != EXPECTS_KEY));
}

typedef uint8_t byte_vector __attribute__((vector_size(16), aligned(1), may_alias));

/* The index of the first byte that is set, or the vector's size. */
static inline size_t first_set(byte_vector found)
{
    uint64_t halves[2];
    memcpy(halves, &found, sizeof halves);
    if (!(halves[0] | halves[1]))
        return sizeof found;
    return (size_t)__builtin_ctzll(le64toh(halves[!halves[0]])) / 8 + (halves[0] ? 0 : 8);
}

/* `text` follows an escaped quote, so more are likely. Returns where to look for the next quote that has no
 * lone backslash before it. */
static size_t pass_escaped_quotes(slice text)
{
    size_t len = 0;
    for (; text.len - len >= sizeof(byte_vector); len += sizeof(byte_vector)) {
        const uint8_t *at = text.ptr + len;
        size_t stop = first_set(
            (byte_vector)((*(const byte_vector *)at == '"') & ((*(const byte_vector *)(at - 1) != '\\') |
                                                               (*(const byte_vector *)(at - 2) == '\\'))));
        if (stop < sizeof(byte_vector))
            return len + stop;
    }
    return len;
}

/* Nearly all of a large body goes through here. A quote ends the string unless an odd number of backslashes
 * precede it. */
static enum token skip_string(struct json_tokens *tokens, slice *in)
{
    for (size_t from = 0;; from = pass_escaped_quotes(*in)) {
        const uint8_t *quote = memchr(in->ptr + from, '"', in->len - from);
        size_t stop = quote ? (size_t)(quote - in->ptr) : in->len, slashes = 0;
        while (slashes < stop && in->ptr[stop - 1 - slashes] == '\\')
            slashes++;
        tokens->len += stop;
        *in = slice_skip(*in, stop + 1);
        if (!quote) {
            tokens->within = slashes % 2 ? WITHIN_ESCAPE : WITHIN_STRING;
            return TOKEN_NONE;
        }
        if (slashes % 2 == 0)
            return end_string(tokens);
    }
}

/* The length before the first quote or backslash, found 16 bytes at a time. */
static size_t plain_len(slice text)
{
    size_t len = 0;
    for (; text.len - len >= sizeof(byte_vector); len += sizeof(byte_vector)) {
        byte_vector bytes = *(const byte_vector *)(text.ptr + len);
        size_t stop = first_set((byte_vector)((bytes == '"') | (bytes == '\\')));
        if (stop < sizeof bytes)
            return len + stop;
    }
    while (len < text.len && text.ptr[len] != '"' && text.ptr[len] != '\\')
        len++;
    return len;
}

static inline enum token read_string(struct json_tokens *tokens, slice *in)
{
    if (is_skipping(tokens))
        return skip_string(tokens, in);
    size_t len = plain_len(*in);
    uint8_t stop = len < in->len ? in->ptr[len] : 0;
    keep(tokens, slice_at(in->ptr, len), stop == '"');
    len += stop != 0;
    *in = slice_at(in->ptr + len, in->len - len);
    if (stop == '"')
        return end_string(tokens);
    tokens->within = stop ? WITHIN_ESCAPE : WITHIN_STRING;
    return TOKEN_NONE;
}

static result read_escape(struct json_tokens *tokens, uint8_t byte)
{
    static const uint8_t meanings[256] = { ['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                           ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t' };
    tokens->within = WITHIN_STRING;
    if (is_skipping(tokens))
        return OK;
    if (byte == 'u') {
        tokens->within = WITHIN_CODE;
        tokens->code = tokens->code_digits = 0;
        return OK;
    }
    keep(tokens, slice_at(&meanings[byte], 1), false);
    return require(tokens, meanings[byte] != 0, "a bad escape");
}

static result read_code(struct json_tokens *tokens, uint8_t byte)
{
    int digit = ascii_hex_value(byte);
    TRY(require(tokens, digit >= 0, "a bad escape"));
    uint32_t code = tokens->code = (uint16_t)(tokens->code << 4 | (digit & 15));
    if (++tokens->code_digits < 4)
        return OK;
    if (code >> 10 == 0xdc00 >> 10 && tokens->high_surrogate_end == tokens->len && tokens->len > 0) {
        code = 0x10000 + ((tokens->high_surrogate & 0x3ffU) << 10 | (code & 0x3ff));
        tokens->len -= 3; /* the first half, which was kept by itself */
    }
    uint8_t bytes[4];
    keep(tokens, slice_at(bytes, utf8_write(code, bytes)), false);
    tokens->high_surrogate = tokens->code;
    tokens->high_surrogate_end = code >> 10 == 0xd800 >> 10 ? tokens->len : 0;
    tokens->within = WITHIN_STRING;
    return OK;
}

static bool is_literal_byte(uint8_t byte)
{
    return ascii_is_alnum(byte) || byte == '-' || byte == '+' || byte == '.';
}

static result read_literal(struct json_tokens *tokens, slice *in, enum token *token)
{
    size_t len = 0;
    while (len < in->len && is_literal_byte(in->ptr[len]))
        len++;
    bool is_last = len < in->len || tokens->mode == JSON_STRICT;
    keep(tokens, slice_at(in->ptr, len), is_last);
    *in = slice_skip(*in, len);
    if (!is_last)
        return OK;
    slice text = tokens->text;
    *token = end_value(tokens, TOKEN_LITERAL);
    return require(tokens,
                   ascii_is_digit(text.ptr[0]) || text.ptr[0] == '-' || slice_equal(text, S("true")) ||
                       slice_equal(text, S("false")) || slice_equal(text, S("null")),
                   "a word with no quotes");
}

static result open_container(struct json_tokens *tokens, bool is_object, enum token *token)
{
    TRY(require(tokens, tokens->depth < JSON_TOKENS_MAX_DEPTH, "too many levels of nesting"));
    if (tokens->depth < JSON_TOKENS_MAX_DEPTH) {
        uint8_t *bits = &tokens->was_in_object[tokens->depth / 8], bit = (uint8_t)(1U << tokens->depth % 8);
        *bits = tokens->is_in_object ? *bits | bit : *bits & (uint8_t)~bit;
    }
    tokens->depth++;
    tokens->is_in_object = is_object;
    tokens->expects = is_object ? EXPECTS_KEY : EXPECTS_VALUE;
    tokens->follows_comma = false;
    *token = is_object ? TOKEN_OBJECT : TOKEN_ARRAY;
    return OK;
}

static result close_container(struct json_tokens *tokens, bool is_object, enum token *token)
{
    bool is_at_item = tokens->expects == (is_object ? EXPECTS_KEY : EXPECTS_VALUE);
    bool may_end = tokens->expects == EXPECTS_COMMA ||
                   (is_at_item && !(tokens->follows_comma && tokens->mode == JSON_STRICT));
    TRY(require(tokens, may_end && is_object == tokens->is_in_object, UNEXPECTED));
    size_t depth = tokens->depth -= tokens->depth > 0;
    tokens->is_in_object = depth < JSON_TOKENS_MAX_DEPTH && tokens->was_in_object[depth / 8] >> depth % 8 & 1;
    *token = end_value(tokens, TOKEN_CLOSE);
    return OK;
}

static void start_text(struct json_tokens *tokens, uint8_t within)
{
    tokens->within = within;
    tokens->len = tokens->text.len = tokens->high_surrogate_end = 0;
}

static bool is_scalar_root(const struct json_tokens *tokens)
{
    return tokens->expects == EXPECTS_ROOT && tokens->mode == JSON_STRICT;
}

static bool is_byte_order_mark(const struct json_tokens *tokens, uint8_t byte)
{
    return tokens->expects == EXPECTS_ROOT && tokens->mode == JSON_CHECKED && tokens->start < 3 &&
           byte == (uint8_t)"\xEF\xBB\xBF"[tokens->start];
}

/* Reads between tokens, where `in` starts at `position`. */
static inline result read_between(struct json_tokens *tokens, slice *in, uint64_t position, enum token *token)
{
    uint8_t byte = in->ptr[0], expects = tokens->expects;
    *in = slice_at(in->ptr + 1, in->len - 1);
    tokens->start = position;
    switch (byte) {
    case '"':
        if (expects != EXPECTS_KEY && expects != EXPECTS_VALUE) {
            TRY(require(tokens, is_scalar_root(tokens), UNEXPECTED));
            tokens->expects = tokens->is_in_object ? EXPECTS_KEY : EXPECTS_VALUE; /* as if after a comma */
        }
        start_text(tokens, WITHIN_STRING);
        *token = read_string(tokens, in);
        return OK;
    case ':':
        tokens->expects = EXPECTS_VALUE;
        return require(tokens, expects == EXPECTS_COLON, UNEXPECTED);
    case ',':
        tokens->expects = tokens->is_in_object ? EXPECTS_KEY : EXPECTS_VALUE;
        tokens->follows_comma = true;
        return require(tokens, expects == EXPECTS_COMMA, UNEXPECTED);
    case '{':
    case '[':
        TRY(require(tokens, expects == EXPECTS_VALUE || expects == EXPECTS_ROOT, UNEXPECTED));
        return open_container(tokens, byte == '{', token);
    case '}':
    case ']':
        return close_container(tokens, byte == '}', token);
    case ' ':
    case '\n':
    case '\r':
    case '\t':
        return OK;
    default:
        if ((expects != EXPECTS_VALUE && !is_scalar_root(tokens)) || !is_literal_byte(byte))
            return require(tokens, is_byte_order_mark(tokens, byte), UNEXPECTED);
        *in = slice_at(in->ptr - 1, in->len + 1);
        start_text(tokens, WITHIN_LITERAL);
        return read_literal(tokens, in, token);
    }
}

static result read_within(struct json_tokens *tokens, slice *in, enum token *token)
{
    if (tokens->within == WITHIN_LITERAL)
        return read_literal(tokens, in, token);
    if (tokens->within == WITHIN_STRING) {
        *token = read_string(tokens, in);
        return OK;
    }
    uint8_t byte = in->ptr[0];
    *in = slice_skip(*in, 1);
    return tokens->within == WITHIN_ESCAPE ? read_escape(tokens, byte) : read_code(tokens, byte);
}

__attribute__((flatten)) result json_tokens_next(struct json_tokens *tokens, slice *in, enum token *token)
{
    slice rest = *in; /* in registers */
    enum token found = TOKEN_NONE;
    uint64_t end = tokens->end + rest.len;
    result outcome = OK;
    while (found == TOKEN_NONE && rest.len > 0 && !failed(outcome))
        outcome = tokens->within ? read_within(tokens, &rest, &found)
                                 : read_between(tokens, &rest, end - rest.len, &found);
    tokens->end = failed(outcome) ? tokens->start : end - rest.len;
    *in = rest;
    *token = found;
    return outcome;
}

uint16_t json_tokens_mark(const struct json_tokens *tokens)
{
    INVARIANT(tokens->expects == EXPECTS_COMMA && !tokens->within && tokens->depth <= JSON_MARK_MAX_DEPTH);
    unsigned outer = tokens->was_in_object[0] & ((1U << tokens->depth) - 1);
    return (uint16_t)(tokens->depth << 9 | (unsigned)tokens->is_in_object << 8 | outer);
}

void json_tokens_jump(struct json_tokens *tokens, size_t len, uint16_t mark)
{
    tokens->start = tokens->end += len;
    tokens->depth = mark >> 9;
    tokens->is_in_object = mark >> 8 & 1;
    tokens->was_in_object[0] = (uint8_t)mark;
    end_value(tokens, TOKEN_CLOSE);
}

bool json_tokens_are_whole(const struct json_tokens *tokens)
{
    return tokens->expects == EXPECTS_NOTHING;
}
