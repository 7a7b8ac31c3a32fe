/* A tree -> its canonical text. */
#include "base/encoding.h"
#include "proxy/pep/json/unicode.h"
#include "proxy/pep/json/value.h"

static result put_code_unit(struct buf *out, int32_t unit)
{
    char text[7] = "\\u";
    hex_write(slice_at((uint8_t[]){ (uint8_t)(unit >> 8), (uint8_t)unit }, 2), text + 2);
    return buf_put(out, slice_at(text, 6));
}

static result put_escaped(struct buf *out, int32_t character)
{
    size_t which = character < 0x80 ? slice_find_byte(S("\"\\\b\f\n\r\t"), (uint8_t)character) : NOT_FOUND;
    if (which != NOT_FOUND)
        return buf_put(out, slice_at((char[]){ '\\', "\"\\bfnrt"[which] }, 2));
    if (character < 0x10000)
        return put_code_unit(out, character);
    TRY(put_code_unit(out, 0xD800 + ((character - 0x10000) >> 10)));
    return put_code_unit(out, 0xDC00 + (character & 0x3FF));
}

static result write_string(slice text, bool only_ascii, struct buf *out)
{
    TRY(buf_put_byte(out, '"'));
    TRY(buf_put(out, unicode_take_plain(&text)));
    while (text.len > 0) {
        int32_t character = unicode_next(&text);
        character = character == UNICODE_INVALID ? UNICODE_REPLACEMENT : character;
        bool is_plain =
            character >= ' ' && character != '"' && character != '\\' && (character <= '~' || !only_ascii);
        TRY(is_plain ? unicode_put(out, character) : put_escaped(out, character));
        TRY(buf_put(out, unicode_take_plain(&text)));
    }
    return buf_put_byte(out, '"');
}

static result write_value(const struct value *value, bool only_ascii, struct buf *out)
{
    if (value->kind == VALUE_STRING)
        return write_string(value->text, only_ascii, out);
    if (value->kind != VALUE_ARRAY && value->kind != VALUE_OBJECT)
        return buf_put(out, value->text);
    bool is_object = value->kind == VALUE_OBJECT;
    TRY(buf_put_byte(out, is_object ? '{' : '['));
    for (size_t i = 0; i < value->count; i++) {
        TRY(i > 0 ? buf_put_byte(out, ',') : OK);
        if (is_object) {
            TRY(write_string(value->items[i].key, only_ascii, out));
            TRY(buf_put_byte(out, ':'));
        }
        TRY(write_value(&value->items[i], only_ascii, out));
    }
    return buf_put_byte(out, is_object ? '}' : ']');
}

result value_write(const struct value *value, struct buf *out)
{
    return write_value(value, true, out);
}

result value_write_unicode(const struct value *value, struct buf *out)
{
    return write_value(value, false, out);
}

result value_write_string(slice text, struct buf *out)
{
    return write_string(text, true, out);
}
