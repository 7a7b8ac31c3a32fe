#include "proxy/credentials/values.h"

#include "base/encoding.h"
#include "dlp/view/unescape.h"

bool text_is_one_word(slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] <= ' ')
            return false;
    return true;
}

bool name_contains(slice name, const char *const *words)
{
    for (; name.len > 0; name = slice_skip(name, 1))
        for (const char *const *word = words; *word; word++)
            if (ascii_lower(name.ptr[0]) == (uint8_t)**word && slice_starts_folded(name, slice_of(*word)))
                return true;
    return false;
}

bool name_ends_with(slice name, const char *const *words)
{
    for (; *words; words++) {
        slice word = slice_of(*words);
        if (name.len >= word.len && slice_equal_folded(slice_skip(name, name.len - word.len), word))
            return true;
    }
    return false;
}

result values_feed_json(struct json_values *json, slice piece, value_visitor *visit, void *context)
{
    struct json_tokens *tokens = &json->tokens;
    while (piece.len > 0) {
        enum token token = TOKEN_NONE;
        TRY(json_tokens_next(tokens, &piece, &token));
        if (tokens->depth < json->array_depth)
            json->array_depth = 0;
        if (token == TOKEN_ARRAY && json->array_depth == 0)
            json->array_depth = tokens->depth;
        if (token == TOKEN_KEY && (json->name_len = size_min(tokens->text.len, sizeof json->name)) > 0)
            memcpy(json->name, tokens->text.ptr, json->name_len);
        bool is_item = json->array_depth > 0;
        if (token == TOKEN_STRING)
            TRY(visit(&(struct named_value){ slice_at(json->name, json->name_len), tokens->text,
                                             tokens->start, tokens->end, tokens->depth == 1 && !is_item,
                                             is_item },
                      context));
    }
    return OK;
}

static result read_json(slice document, value_visitor *visit, void *context)
{
    CLEANUP(buf_free) struct buf room = { 0 };
    TRY(buf_reserve(&room, document.len));
    return values_feed_json(&(struct json_values){ { JSON_TOLERANT, room.ptr, document.len } }, document,
                            visit, context);
}

result values_read_form(slice form, value_visitor *visit, void *context)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    for (slice rest = form; rest.len > 0;) {
        size_t end = form.len - rest.len;
        slice field = slice_split(&rest, '&');
        end += field.len;
        slice name = slice_split(&field, '=');
        buf_truncate(&text, 0);
        TRY(percent_decode(slice_trim(field), &text));
        TRY(visit(&(struct named_value){ name, buf_slice(&text), end - field.len, end, .is_top = true },
                  context));
    }
    return OK;
}

/* Undoes entities, and the escapes of a script's strings. */
static result unescape_markup(slice text, struct buf *out)
{
    buf_truncate(out, 0);
    TRY(buf_reserve(out, text.len));
    while (text.len > 0) {
        struct escape next = { 1, 1, { text.ptr[0] } };
        if (text.ptr[0] == '&' || text.ptr[0] == '\\')
            next = escape_read_nested(text, 1).escape;
        TRY(buf_put(out, slice_at(next.out, next.out_len)));
        text = slice_skip(text, size_max(next.len, 1));
    }
    return OK;
}

static bool is_name_byte(uint8_t byte)
{
    return ascii_is_alnum(byte) || byte == '_' || byte == '-';
}

/* The "href" of `<a href=`, or the "token" of `var token = `. */
static slice last_word(slice text)
{
    size_t end = text.len;
    while (end > 0 && !is_name_byte(text.ptr[end - 1]))
        end--;
    size_t start = end;
    while (start > 0 && is_name_byte(text.ptr[start - 1]))
        start--;
    return slice_skip(slice_take(text, end), start);
}

static bool ends_piece(uint8_t byte)
{
    return byte == '<' || byte == '>' || byte == '"' || byte == '\'';
}

/* Each piece between quotes and angle brackets is a value, named by the word before it. That covers
 * elements, attributes and scripts without pairing anything. <input> and <meta> have an attribute for the
 * name. */
static result read_markup(slice document, value_visitor *visit, void *context)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    slice name = S(""), tag_name = S("");
    for (size_t start = 0, end = 0; start < document.len; start = ++end) {
        while (end < document.len && !ends_piece(document.ptr[end]))
            end++;
        slice piece = slice_trim(slice_at(document.ptr + start, end - start));
        if (slice_starts(piece, S("![CDATA[")) && slice_ends(piece, S("]]")))
            piece = slice_skip(slice_take(piece, piece.len - 2), S("![CDATA[").len);
        else if (start > 0 && document.ptr[start - 1] == '<')
            tag_name = S("");
        if (slice_equal_folded(name, S("name")))
            tag_name = piece;
        bool is_tags = slice_equal_folded(name, S("value")) || slice_equal_folded(name, S("content"));
        bool is_escaped =
            slice_find_byte(piece, '&') != NOT_FOUND || slice_find_byte(piece, '\\') != NOT_FOUND;
        if (is_escaped)
            TRY(unescape_markup(piece, &text));
        if (piece.len > 0)
            TRY(visit(&(struct named_value){ slice_take(is_tags ? tag_name : name, VALUE_NAME_BYTES),
                                             is_escaped ? buf_slice(&text) : piece, start, end },
                      context));
        slice word = last_word(piece);
        name = word.len > 0 ? word : name;
    }
    return OK;
}

static bool is_form(slice text)
{
    size_t equals = slice_find_byte(slice_take(text, VALUE_NAME_BYTES), '=');
    return equals != NOT_FOUND && equals + 2 < text.len && text_is_one_word(text) &&
           slice_find_byte(slice_take(text, equals), '?') == NOT_FOUND;
}

result values_read(slice document, value_visitor *visit, void *context)
{
    slice text = slice_trim(slice_skip(document, slice_bom_len(document)));
    if (text.len == 0)
        return OK;
    if (slice_find_byte(S("{[\""), text.ptr[0]) != NOT_FOUND || slice_starts(text, S(")]}'")))
        return read_json(document, visit, context);
    if (text.ptr[0] == '<')
        return read_markup(document, visit, context);
    if (is_form(text))
        return values_read_form(document, visit, context);
    return visit(&(struct named_value){ S(""), text, (size_t)(text.ptr - document.ptr),
                                        (size_t)(text.ptr - document.ptr) + text.len },
                 context);
}
