/* RFC 8259 -> a tree. */
#include "base/json_tokens.h"
#include "proxy/pep/json/number.h"
#include "proxy/pep/json/unicode.h"
#include "proxy/pep/json/value.h"

#include <stdlib.h>

#define QUOTED(text) #text
#define NUMBER_TEXT(number) QUOTED(number)

struct parser {
    struct json_tokens tokens;
    slice rest;
    struct arena *arena;
    struct buf open_items; /* the members so far of each container that is still open */
    size_t count, max_count;
};

static result fault(struct parser *parser, const char *what)
{
    parser->tokens.fault = what;
    return FAIL(ERR_INVALID);
}

static result next_token(struct parser *parser, enum token *token)
{
    TRY(json_tokens_next(&parser->tokens, &parser->rest, token));
    return *token == TOKEN_NONE ? fault(parser, "an early end") : OK;
}

static result read_string(struct parser *parser, slice *out)
{
    const struct json_tokens *tokens = &parser->tokens;
    slice raw = slice_at(parser->rest.ptr - (tokens->end - tokens->start), tokens->end - tokens->start);
    bool has_control = false;
    for (slice rest = tokens->text; unicode_take_plain(&rest), rest.len > 0;) {
        has_control |= rest.ptr[0] < ' ';
        if (unicode_next(&rest) == UNICODE_INVALID)
            return fault(parser, "half a surrogate pair, or bytes that are not UTF-8");
    }
    for (size_t i = 0; has_control && i < raw.len; i++)
        if (raw.ptr[i] < ' ')
            return fault(parser, "a control character in a string");
    return arena_copy(parser->arena, tokens->text, out);
}

static result read_literal(struct parser *parser, struct value *out)
{
    slice text = parser->tokens.text;
    if (text.ptr[0] > '9') {
        out->kind = text.ptr[0] == 'n' ? VALUE_NULL : VALUE_BOOLEAN;
        out->text = text.ptr[0] == 'n' ? S("null") : text.ptr[0] == 't' ? S("true") : S("false");
        return OK;
    }
    out->kind = VALUE_NUMBER;
    result outcome = number_read(&text, parser->arena, &out->text);
    return outcome.code == ERR_INVALID || text.len > 0 ? fault(parser, "a bad number, or one out of range")
                                                       : outcome;
}

/* UTF-8 sorts by code point, as Python does. */
static int compare_texts(slice a, slice b)
{
    if (a.len && b.len && a.ptr[0] != b.ptr[0]) /* as with most keys, which saves a call */
        return a.ptr[0] - b.ptr[0];
    int order = a.len && b.len ? memcmp(a.ptr, b.ptr, size_min(a.len, b.len)) : 0;
    return order ? order : (a.len > b.len) - (a.len < b.len);
}

static int compare_keys(const void *a, const void *b)
{
    return compare_texts(((const struct value *)a)->key, ((const struct value *)b)->key);
}

static result close_container(struct parser *parser, size_t start, struct value *out)
{
    out->count = (parser->open_items.len - start) / sizeof *out;
    struct value *items = ARENA_NEW(parser->arena, struct value, out->count);
    if (!items)
        return FAIL(ERR_MEMORY);
    memcpy(items, parser->open_items.ptr + start, out->count * sizeof *out);
    buf_truncate(&parser->open_items, start);
    out->items = items;
    if (out->kind == VALUE_ARRAY)
        return OK;
    qsort(items, out->count, sizeof *items, compare_keys);
    for (size_t i = 1; i < out->count; i++)
        if (slice_equal(items[i - 1].key, items[i].key))
            return fault(parser, "an object with a repeated key");
    return OK;
}

/* `token` is the value's first. */
static result read_value(struct parser *parser, enum token token, struct value *out)
{
    if (++parser->count > parser->max_count)
        return fault(parser, arena_format(parser->arena, "more than %zu values", parser->max_count));
    if (token == TOKEN_LITERAL)
        return read_literal(parser, out);
    out->kind = token == TOKEN_STRING ? VALUE_STRING : token == TOKEN_OBJECT ? VALUE_OBJECT : VALUE_ARRAY;
    if (token == TOKEN_STRING)
        return read_string(parser, &out->text);
    if (parser->tokens.depth > VALUE_MAX_DEPTH)
        return fault(parser, "more than " NUMBER_TEXT(VALUE_MAX_DEPTH) " levels of nesting");
    for (size_t start = parser->open_items.len;;) {
        struct value item = { 0 };
        TRY(next_token(parser, &token));
        if (token == TOKEN_CLOSE)
            return parser->open_items.len > start ? close_container(parser, start, out) : OK;
        if (token == TOKEN_KEY) {
            TRY(read_string(parser, &item.key));
            TRY(next_token(parser, &token));
        }
        TRY(read_value(parser, token, &item));
        TRY(buf_put(&parser->open_items, slice_at(&item, sizeof item)));
    }
}

static result read_root(struct parser *parser, struct value *root)
{
    CLEANUP(buf_wipe) struct buf room = { .limit = parser->rest.len + 1 };
    TRY(buf_reserve(&room, parser->rest.len));
    parser->tokens = (struct json_tokens){ JSON_STRICT, room.ptr, parser->rest.len };
    enum token token = TOKEN_NONE;
    TRY(next_token(parser, &token));
    TRY(read_value(parser, token, root));
    return json_tokens_next(&parser->tokens, &parser->rest, &token); /* fails if there is more */
}

result value_parse_large(slice text, size_t max_count, struct arena *arena, const struct value **out,
                         struct problem *problem)
{
    struct parser parser = { .rest = slice_skip(text, slice_bom_len(text)),
                             .arena = arena,
                             .open_items.limit = max_count * sizeof **out,
                             .max_count = max_count };
    struct value *root = ARENA_NEW(arena, struct value, 1);
    result outcome = root ? read_root(&parser, root) : FAIL(ERR_MEMORY);
    buf_free(&parser.open_items);
    if (failed(outcome))
        return problem_set(problem, outcome.code, "%s at byte %zu",
                           parser.tokens.fault ? parser.tokens.fault : error_text(outcome.code),
                           slice_bom_len(text) + (size_t)parser.tokens.end);
    *out = root;
    return OK;
}

result value_parse(slice text, struct arena *arena, const struct value **out, struct problem *problem)
{
    return value_parse_large(text, VALUE_MAX_COUNT, arena, out, problem);
}

const struct value *value_get(const struct value *object, slice key)
{
    if (!value_is(object, VALUE_OBJECT) || object->count == 0)
        return NULL;
    return bsearch(&(struct value){ .key = key }, object->items, object->count, sizeof *object, compare_keys);
}

void value_sort_members(struct value *object)
{
    qsort((struct value *)object->items, object->count, sizeof *object, compare_keys);
}

slice value_string(const struct value *value)
{
    return value_is(value, VALUE_STRING) ? value->text : S("");
}

int value_compare(const struct value *a, const struct value *b)
{
    if (a->kind != b->kind || a->count != b->count)
        return a->kind != b->kind ? (int)a->kind - (int)b->kind : a->count > b->count ? 1 : -1;
    int order = a->kind == VALUE_NUMBER ? number_compare(a->text, b->text) : compare_texts(a->text, b->text);
    for (size_t i = 0; order == 0 && i < a->count; i++) {
        order = compare_keys(&a->items[i], &b->items[i]);
        order = order ? order : value_compare(&a->items[i], &b->items[i]);
    }
    return order;
}
