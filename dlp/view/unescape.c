#include "dlp/view/unescape.h"

#define NONE ((struct escape){ 0 })

static int read_hex(const uint8_t *at, size_t digits)
{
    int value = 0;
    for (size_t i = 0; i < digits; i++) {
        if (!is_digit_of(RUN_HEX, at[i]))
            return -1;
        value = value << 4 | ((at[i] & 15) + 9 * (at[i] >> 6));
    }
    return value;
}

static struct escape one_byte(uint8_t len, int value)
{
    return value < 0 ? NONE : (struct escape){ len, 1, { (uint8_t)value } };
}

static struct escape read_percent(const uint8_t *at)
{
    return at[0] == '%' ? one_byte(3, read_hex(at + 1, 2)) : NONE;
}

static struct escape as_utf8(uint8_t len, int code)
{
    if (code < 0x80)
        return one_byte(len, code);
    struct escape escape = { len, code < 0x800 ? 2 : code < 0x10000 ? 3 : 4 };
    for (size_t i = escape.out_len - 1U; i > 0; i--, code >>= 6)
        escape.out[i] = (uint8_t)(0x80 | (code & 0x3f));
    escape.out[0] = (uint8_t)(0xf00 >> escape.out_len | code);
    return escape;
}

static struct escape read_unicode(const uint8_t *at)
{
    int code = read_hex(at + 2, 4);
    int low = code >= 0xd800 && code < 0xdc00 && at[6] == '\\' && at[7] == 'u' ? read_hex(at + 8, 4) : -1;
    if (low >= 0xdc00 && low < 0xe000)
        return as_utf8(12, 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00));
    return as_utf8(6, code);
}

/* JSON's escapes, and the \x and \' that most programming languages add to them. */
static struct escape read_json(const uint8_t *at)
{
    static const uint8_t simple[256] = {
        ['"'] = '"',  ['\''] = '\'', ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
        ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r',  ['t'] = '\t',
    };
    if (at[0] != '\\')
        return NONE;
    if (simple[at[1]])
        return one_byte(2, simple[at[1]]);
    if (at[1] == 'x')
        return one_byte(4, read_hex(at + 2, 2));
    return at[1] == 'u' ? read_unicode(at) : NONE;
}

/* Joiners, direction marks, soft hyphens, variation selectors and tags, in UTF-8. */
static struct escape read_zero_width(const uint8_t *at)
{
    static const struct {
        uint8_t first, second, low, high, len;
    } ranges[] = {
        { 0xe2, 0x80, 0x8b, 0x8f, 3 }, { 0xe2, 0x80, 0xaa, 0xae, 3 }, { 0xe2, 0x81, 0xa0, 0xa9, 3 },
        { 0xef, 0xbb, 0xbf, 0xbf, 3 }, { 0xef, 0xb8, 0x80, 0x8f, 3 }, { 0xe1, 0xa0, 0x8b, 0x8e, 3 },
        { 0xc2, 0xad, 0x00, 0xff, 2 }, { 0xcd, 0x8f, 0x00, 0xff, 2 }, { 0xf3, 0xa0, 0x80, 0x87, 4 },
    };
    for (size_t i = 0; at[0] >= 0xc2 && i < COUNT_OF(ranges); i++)
        if (at[0] == ranges[i].first && at[1] == ranges[i].second && at[2] >= ranges[i].low &&
            at[2] <= ranges[i].high && (ranges[i].len < 4 || at[3] >= 0x80))
            return (struct escape){ ranges[i].len };
    return NONE;
}

static bool is_zero_width_unit(uint8_t high, uint8_t low)
{
    return (high == 0x20 && ((low >= 0x0b && low <= 0x0f) || low == 0x60)) || (high == 0xfe && low == 0xff);
}

/* Dropping the NUL beside each byte turns ASCII in either byte order into plain text, wherever it starts.
 * UTF-32 becomes UTF-16, which the next view decodes. */
static struct escape read_utf16(const uint8_t *at)
{
    if (at[0] == 0)
        return at[-1] != 0 || at[1] != 0 ? (struct escape){ 1 } : NONE;
    if (is_zero_width_unit(at[0], at[1]) || is_zero_width_unit(at[1], at[0]))
        return (struct escape){ 2 };
    return at[0] == 0xad && (at[-1] == 0 || at[1] == 0) ? (struct escape){ 1 } : NONE;
}

const struct escape_layer escape_layers[ESCAPE_KINDS] = {
    [ESCAPE_UTF16] = { "utf-16", 0, read_utf16 },
    [ESCAPE_ZERO_WIDTH] = { "zero-width", 0, read_zero_width },
    [ESCAPE_JSON] = { "json", '\\', read_json },
    [ESCAPE_PERCENT] = { "percent", '%', read_percent },
};

void escape_rewrite(enum escape_kind kind, uint8_t *text, size_t len, uint8_t byte)
{
    static const char hex[] = "0123456789ABCDEF";
    if (kind == ESCAPE_JSON && len == 2) {
        if (byte == '*')
            memset(text, byte, len);
        return;
    }
    for (size_t unit = size_min(len, 6); len > 0; text += unit, len -= unit) {
        if (unit == 6)
            memset(text + 2, '0', 2);
        text[unit - 2] = (uint8_t)hex[byte >> 4];
        text[unit - 1] = (uint8_t)hex[byte & 15];
    }
}
