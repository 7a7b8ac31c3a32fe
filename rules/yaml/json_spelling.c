#include "rules/yaml/json_spelling.h"

#include "base/encoding.h"

#include <jansson.h>

static unsigned escaped_unit(slice text)
{
    uint8_t unit[2];
    bool is_unit =
        slice_starts(text, S("\\u")) && !failed(hex_read(slice_take(slice_skip(text, 2), 4), unit, 2));
    return is_unit ? (unsigned)unit[0] << 8 | unit[1] : 0;
}

/* Consumes a byte or an escape and returns 0, or consumes a character that libyaml misreads and returns it.
 * Those are YAML 1.1's line ends, its unprintable characters, and escaped surrogate pairs. */
static unsigned take_misread(slice *rest)
{
    const uint8_t *at = rest->ptr;
    unsigned high = at[0] == '\\' ? escaped_unit(*rest) : 0;
    unsigned code = 0;
    size_t len = at[0] == '\\' ? 2 : 1;
    if (high >= 0xd800 && high < 0xdc00) {
        code = 0x10000 + ((high & 0x3ff) << 10 | (escaped_unit(slice_skip(*rest, 6)) & 0x3ff));
        len = 12;
    } else if (at[0] == 0x7f) {
        code = 0x7f;
    } else if (at[0] == 0xc2 && rest->len > 1 && at[1] < 0xa0) {
        code = at[1];
        len = 2;
    } else if ((at[0] & 0xf0) == 0xe0 && rest->len > 2) {
        code = (at[0] & 0x0fU) << 12 | (at[1] & 0x3fU) << 6 | (at[2] & 0x3fU);
        code = code == 0x2028 || code == 0x2029 || code >= 0xfffe ? code : 0;
        len = 3;
    }
    *rest = slice_skip(*rest, len);
    return code;
}

static bool needs_respelling(slice text)
{
    slice json = slice_skip(text, slice_bom_len(text));
    slice rest = slice_trim(json);
    if (!slice_starts(rest, S("{")) && !slice_starts(rest, S("[")))
        return false;
    while (rest.len > 0) {
        if (take_misread(&rest)) {
            json_auto_t *value = json_loadb((const char *)json.ptr, json.len, 0, NULL);
            return value != NULL;
        }
    }
    return false;
}

result json_respell_as_yaml(slice text, struct buf *out)
{
    if (!needs_respelling(text))
        return OK;
    out->limit = 6 * text.len + 1;
    while (text.len > 0) {
        slice before = text;
        unsigned code = take_misread(&text);
        TRY(code ? buf_format(out, code > 0xffff ? "\\U%08x" : "\\u%04x", code)
                 : buf_put(out, slice_take(before, before.len - text.len)));
    }
    return OK;
}
