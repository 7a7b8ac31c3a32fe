/* Splits JSON (RFC 8259) into tokens, from pieces of any size, and allocates nothing. Every reader of JSON
 * that jansson cannot serve is built on it. It leaves UTF-8 and the spelling of numbers unchecked. */
#pragma once
#include "base/bytes.h"

#define JSON_TOKENS_MAX_DEPTH 512

enum json_mode {
    /* A stream of one object or array. Like some origins, it takes a byte-order mark and a comma before a
     * closing bracket. */
    JSON_CHECKED,
    JSON_STRICT,   /* one value of any kind, given in one piece */
    JSON_TOLERANT, /* anything: it never fails, and passes over what does not fit */
};

enum token {
    TOKEN_NONE, /* the input ran out */
    TOKEN_OBJECT,
    TOKEN_ARRAY,
    TOKEN_CLOSE,
    TOKEN_KEY,
    TOKEN_STRING,
    TOKEN_LITERAL, /* a number, true, false or null */
};

/* The caller sets the first four fields, and zeroes the rest to start. */
struct json_tokens {
    enum json_mode mode;
    uint8_t *room; /* for a token that has escapes or spans pieces; it may be moved between tokens */
    size_t room_size;
    bool skips_strings; /* the next value's text is not wanted, so its escapes need not be checked */

    slice text;          /* of a key, string or literal, unescaped: in `room`, or in the input */
    size_t len;          /* of all of it, if `text` is cut to `room_size`; only JSON_TOLERANT counts it all */
    size_t depth;        /* of open objects and arrays */
    uint64_t start, end; /* of the last token; `end` is also how much has been read */
    const char *fault;   /* after ERR_INVALID */
    uint8_t within;      /* not 0 while a token is unfinished */

    uint8_t expects, code_digits;
    bool is_in_object, follows_comma;
    uint16_t code, high_surrogate;
    size_t high_surrogate_end;
    uint8_t was_in_object[JSON_TOKENS_MAX_DEPTH / 8];
};

/* Takes bytes from `*in` until a token ends or none are left. Half a surrogate pair becomes three bytes that
 * are not UTF-8. */
MUST_USE result json_tokens_next(struct json_tokens *tokens, slice *in, enum token *token);

/* A position just after a value, at a depth of 1 to JSON_MARK_MAX_DEPTH. A caller that
 * knows where the next `len` bytes lead may jump there and leave them unread. */
#define JSON_MARK_MAX_DEPTH 8
uint16_t json_tokens_mark(const struct json_tokens *tokens);
void json_tokens_jump(struct json_tokens *tokens, size_t len, uint16_t mark);

bool json_tokens_are_whole(const struct json_tokens *tokens); /* the outermost value has ended */

static inline bool json_token_is_cut(const struct json_tokens *tokens)
{
    return tokens->len > tokens->text.len;
}
