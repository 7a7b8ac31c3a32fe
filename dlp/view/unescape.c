#include "dlp/view/unescape.h"

#include "base/encoding.h"
#include "dlp/view/joints.h"
#include "dlp/view/layout.h"

#include <endian.h>

#define GLYPH_TO_ASCII 29
#define ESC 0x1b
#define MAX_COLOUR_BYTES 28 /* holds ESC[1;38;2;255;255;255m, and fits ESCAPE_LOOKAHEAD */
#define MAX_ENTITY_BYTES 10 /* &#x10FFFF; */

/* A plus this near to percent-encoded binary data is taken for a space in it. See decode_percent(). */
#define BINARY_BEFORE 96 /* 32 bytes, all escaped: random data has a binary one among them */
#define BINARY_AFTER (ESCAPE_LOOKAHEAD - 6) /* find_binary() reads two escapes past it */

#define NONE ((struct escape){ 0 })

static int read_hex(const uint8_t *at, size_t digits)
{
    int value = 0;
    bool is_valid = true;
#pragma GCC unroll 4
    for (size_t i = 0; i < digits; i++) {
        is_valid &= is_digit_of(RUN_HEX, at[i]);
        value = value << 4 | ((at[i] & 15) + 9 * (at[i] >> 6));
    }
    return is_valid ? value : -1;
}

static struct escape one_byte(uint8_t len, int value)
{
    return value < 0 ? NONE : (struct escape){ len, 1, { (uint8_t)value } };
}

static struct escape read_percent(const uint8_t *at)
{
    return at[0] == '%' ? one_byte(3, read_hex(at + 1, 2)) : NONE;
}

static inline struct escape as_utf8(uint8_t len, int code)
{
    if (code < 0x80)
        return one_byte(len, code);
    struct escape escape = { len };
    escape.out_len = (uint16_t)utf8_write((uint32_t)code, escape.out);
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

static struct escape read_octal(const uint8_t *at)
{
    if ((at[2] & 0xf8) != '0' || (at[3] & 0xf8) != '0')
        return at[1] == '0' ? one_byte(2, 0) : NONE;
    return one_byte(4, (at[1] & 3) << 6 | (at[2] & 7) << 3 | (at[3] & 7));
}

/* JSON's escapes, and the \x, octal and \' that most programming languages add to them. */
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
    if (at[1] >= '0' && at[1] <= '3')
        return read_octal(at);
    return at[1] == 'u' ? read_unicode(at) : NONE;
}

/* Text that was escaped repeatedly, as in scraped pages and long mail threads, repeats the escape's tail:
 * &amp;amp;amp;. That counts as one escape. */
static struct escape with_repeats(const uint8_t *at, slice tail)
{
    uint8_t len = 1;
    while (len + tail.len <= ESCAPE_LOOKAHEAD && memcmp(at + len, tail.ptr, tail.len) == 0)
        len += (uint8_t)tail.len;
    return one_byte(len, at[0]);
}

/* XML's character references and its five entities. */
static struct escape read_entity(const uint8_t *at)
{
    static const char names[][8] = { "<&lt;", ">&gt;", "\"&quot;", "'&apos;" };
    if (at[0] != '&')
        return NONE;
    if (memcmp(at, "&amp;", 5) == 0)
        return with_repeats(at, S("amp;"));
    for (size_t i = 0; at[1] != '#' && i < COUNT_OF(names); i++)
        if (slice_starts(slice_at(at, MAX_ENTITY_BYTES), slice_of(names[i] + 1)))
            return one_byte((uint8_t)strlen(names[i] + 1), names[i][0]);
    int base = (at[2] | 0x20) == 'x' ? 16 : 10;
    size_t first = base == 16 ? 3 : 2;
    size_t len = first;
    int code = 0;
    for (; len < MAX_ENTITY_BYTES - 1 && (unsigned)ascii_hex_value(at[len]) < (unsigned)base; len++)
        code = code * base + ascii_hex_value(at[len]);
    bool is_valid = at[1] == '#' && len > first && at[len] == ';' && code <= 0x10ffff;
    return is_valid ? as_utf8((uint8_t)(len + 1), code) : NONE;
}

/* Quoted-printable (RFC 2045, 6.7). */
static struct escape read_quoted(const uint8_t *at)
{
    if (at[0] != '=')
        return NONE;
    if (at[1] == '\n' || (at[1] == '\r' && at[2] == '\n'))
        return (struct escape){ at[1] == '\n' ? 2 : 3 };
    if (at[1] == '3' && at[2] == 'D')
        return with_repeats(at, S("3D"));
    return at[1] < 'a' && at[2] < 'a' ? one_byte(3, read_hex(at + 1, 2)) : NONE;
}

static struct escape read_decimal(const uint8_t *at)
{
    uint8_t value = 0;
    size_t len = layout_decimal_len(at, &value);
    return len > 0 ? one_byte((uint8_t)len, value) : NONE;
}

static struct escape read_kerning(const uint8_t *at)
{
    bool is_space = false;
    size_t len = at[0] == ')' || at[0] == '>' ? joint_kerning_len(at, &is_space) : 0;
    return (struct escape){ (uint16_t)len, is_space, { ' ' } };
}

/* A browser writes a PDF's text as glyphs' numbers, and keeps spaces in its strings. The map that says what
 * they mean comes later in the file, but most TrueType fonts have ASCII in order from glyph 3 on. */
static struct escape read_glyph(const uint8_t *at)
{
    if (at[0] == '>') {
        bool is_space = false;
        size_t len = joint_kerning_len(at, &is_space);
        return len > 0 ? (struct escape){ (uint16_t)len } : (struct escape){ 1, 1, { '\n' } };
    }
    int byte = at[0] == '0' && at[1] == '0' ? read_hex(at + 2, 2) + GLYPH_TO_ASCII : 0;
    return byte >= ' ' && byte <= '~' ? (struct escape){ 4, 1, { (uint8_t)byte } } : NONE;
}

static struct escape read_split(const uint8_t *at)
{
    return (struct escape){ (uint16_t)joint_value_len(at) };
}

static struct escape read_margin(const uint8_t *at)
{
    return (struct escape){ (uint16_t)layout_margin_len(at) };
}

static struct escape read_separator(const uint8_t *at)
{
    return (struct escape){ (uint16_t)layout_separator_len(at) };
}

/* A terminal's code that sets a colour or clears the rest of a line. */
static struct escape read_colour(const uint8_t *at)
{
    uint16_t len = 2;
    while (len < MAX_COLOUR_BYTES - 1 && at[len] >= '0' && at[len] <= ';')
        len++;
    return at[1] == '[' && (at[len] == 'm' || at[len] == 'K') ? (struct escape){ len + 1 } : NONE;
}

/* Joiners, direction marks, soft hyphens, variation selectors and tags, in UTF-8; and colours. */
static struct escape read_zero_width(const uint8_t *at)
{
    static const struct {
        uint8_t first, second, low, high, len;
    } ranges[] = {
        { 0xe2, 0x80, 0x8b, 0x8f, 3 }, { 0xe2, 0x80, 0xaa, 0xae, 3 }, { 0xe2, 0x81, 0xa0, 0xa9, 3 },
        { 0xef, 0xbb, 0xbf, 0xbf, 3 }, { 0xef, 0xb8, 0x80, 0x8f, 3 }, { 0xe1, 0xa0, 0x8b, 0x8e, 3 },
        { 0xc2, 0xad, 0x00, 0xff, 2 }, { 0xcd, 0x8f, 0x00, 0xff, 2 }, { 0xf3, 0xa0, 0x80, 0x87, 4 },
    };
    if (at[0] == ESC)
        return read_colour(at);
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

static inline struct escape read_any(enum escape_kind kind, const uint8_t *first, const uint8_t *at)
{
    if (kind == ESCAPE_JSON)
        return read_json(at);
    if (kind == ESCAPE_PERCENT)
        return read_percent(at);
    if (kind == ESCAPE_ZERO_WIDTH)
        return read_zero_width(at);
    if (kind == ESCAPE_ENTITY)
        return read_entity(at);
    if (kind == ESCAPE_QUOTED)
        return read_quoted(at);
    if (kind == ESCAPE_DECIMAL)
        return at > first && ascii_is_alnum(at[-1]) ? NONE : read_decimal(at);
    if (kind == ESCAPE_KERNING || kind == ESCAPE_SPLIT)
        return kind == ESCAPE_KERNING ? read_kerning(at) : read_split(at);
    if (kind == ESCAPE_GLYPH)
        return read_glyph(at);
    if (kind >= ESCAPE_MARGIN)
        return at == first ? NONE : kind == ESCAPE_MARGIN ? read_margin(at) : read_separator(at);
    const uint8_t copy[3] = { ' ', first[0], first[1] };
    return read_utf16(at == first ? copy + 1 : at);
}

struct escape escape_read(enum escape_kind kind, const uint8_t *first, const uint8_t *at)
{
    return read_any(kind, first, at);
}

/* Whether the `left` last bytes so far may be the start of an escape. */
static bool is_cut_short(enum escape_kind kind, const uint8_t *at, size_t left)
{
    if (kind == ESCAPE_UTF16)
        return left == 1 && (!alphabets.token.has[at[0]] || at[0] == '\r' || at[0] == '`');
    if (kind == ESCAPE_ENTITY)
        return at[0] == '&' && left < MAX_ENTITY_BYTES && !memchr(at, ';', left);
    if (kind == ESCAPE_QUOTED)
        return at[0] == '=' && left < 3;
    if (kind == ESCAPE_ZERO_WIDTH && at[0] == ESC)
        return left < MAX_COLOUR_BYTES && at[left - 1] <= '[';
    if (kind == ESCAPE_ZERO_WIDTH)
        return left < 4 && at[0] >= 0xc2 && at[left - 1] >= 0x80;
    if (kind == ESCAPE_PERCENT)
        return at[0] == '%' && left < 3;
    return at[0] == '\\' && left < (at[1] == 'u' ? 6U : at[1] == 'x' || ascii_is_digit(at[1]) ? 4U : 2U);
}

const uint8_t escape_kind_by_lead[256] = {
    ['\\'] = ESCAPE_JSON,       ['%'] = ESCAPE_PERCENT,     ['&'] = ESCAPE_ENTITY,
    ['='] = ESCAPE_QUOTED,      [ESC] = ESCAPE_ZERO_WIDTH,  [0xc2] = ESCAPE_ZERO_WIDTH,
    [0xcd] = ESCAPE_ZERO_WIDTH, [0xe1] = ESCAPE_ZERO_WIDTH, [0xe2] = ESCAPE_ZERO_WIDTH,
    [0xef] = ESCAPE_ZERO_WIDTH, [0xf3] = ESCAPE_ZERO_WIDTH,
};

/* Whether more input could turn the `left` last bytes into an escape, or into a longer one. */
static bool may_become_escape(enum escape_kind kind, const uint8_t *at, size_t left)
{
    bool may = is_cut_short(kind, at, left);
    for (size_t i = 1; may && i < left; i++)
        may = ascii_is_alnum(at[i]) || at[i] >= 0x80 || slice_find_byte(S("#[;\r"), at[i]) != NOT_FOUND;
    return may;
}

struct nested_escape escape_read_nested(slice text, size_t levels)
{
    if (levels > 0 && text.len >= ESCAPE_MAX_BYTES &&
        escape_kind_by_lead[text.ptr[0]]) { /* most need no copy */
        struct escape outer = escape_layers[escape_kind_by_lead[text.ptr[0]]].read(text.ptr);
        if (outer.len > 0 && !(outer.out_len == 1 && escape_kind_by_lead[outer.out[0]]))
            return (struct nested_escape){ outer, 1 };
    }
    uint8_t copy[2 * ESCAPE_LOOKAHEAD] = { 0 };
    memcpy(copy, text.ptr, size_min(text.len, ESCAPE_LOOKAHEAD));
    struct nested_escape found = { { 1, 1, { copy[0] } } };
    /* Each level's byte overwrites the last byte of its escape, where it may start the next level's. */
    while (found.levels < levels && found.escape.out_len == 1 && escape_kind_by_lead[found.escape.out[0]]) {
        enum escape_kind kind = escape_kind_by_lead[found.escape.out[0]];
        size_t last = found.escape.len - 1U;
        copy[last] = found.escape.out[0];
        if (copy[last] == '\\' && copy[last + 1] == '\\') { /* each backslash of a run is one more level */
            size_t run = size_min(strspn((const char *)copy + last + 1, "\\"), levels - found.levels);
            found.escape.len += (uint16_t)run;
            found.levels += run;
            continue;
        }
        found.is_cut |= text.len < ESCAPE_LOOKAHEAD && may_become_escape(kind, copy + last, text.len - last);
        struct escape next = escape_layers[kind].read(copy + last);
        if (next.len == 0)
            break;
        found.escape = next;
        found.escape.len += (uint16_t)last;
        found.levels++;
    }
    return found;
}

/* Whether a layout at `at` cannot be decided until more bytes come. At a message's end, only trailing
 * punctuation may wait. */
static bool must_wait(const uint8_t *at, const uint8_t *cut, bool is_flushing)
{
    if (cut - at >= LAYOUT_MAX_BYTES)
        return false;
    while (is_flushing && at < cut)
        if (ascii_is_alnum(*at++))
            return false;
    return true;
}

/* Does read_utf16()'s work on some bytes with no branch on a NUL, which machine code would mispredict. It
 * leaves the first and last byte, and whatever may be a zero-width unit. */
static inline void drop_nuls(struct unescaping *text)
{
    static const bool in_unit[256] = {
        [0x0b] = true, [0x0c] = true, [0x0d] = true, [0x0e] = true, [0x0f] = true,
        [0x20] = true, [0x60] = true, [0xfe] = true, [0xff] = true
    };
    if (text->at == text->first || text->at >= text->until)
        return;
    const uint8_t *end = text->at + size_min((size_t)(text->until - text->at) - 1, 64);
    for (uint8_t before = text->at[-1]; text->at < end; text->at++) {
        uint8_t byte = text->at[0], next = text->at[1];
        if ((in_unit[byte] & in_unit[next] & (byte != next)) | (byte == 0xad))
            break;
        *text->out = byte;
        text->out += (byte != 0) | ((before | next) == 0);
        before = byte;
    }
}

/* Copies the bytes that cannot start an escape, eight at a time. */
static inline void copy_plain(enum escape_kind kind, struct unescaping *text)
{
    static const uint8_t first_bytes[ESCAPE_KINDS] = { 0, ESC, '\\', '%', '&', '=' };
    const uint64_t ones = 0x0101010101010101U;
    while (kind > ESCAPE_DECIMAL && kind != ESCAPE_GLYPH && text->at < text->until &&
           ascii_is_alnum(*text->at))
        *text->out++ = *text->at++;
    for (size_t len = 8; kind < ESCAPE_DECIMAL && len == 8 && text->at < text->until; text->at += len) {
        uint64_t bytes = 0;
        memcpy(&bytes, text->at, sizeof bytes);
        memcpy(text->out, &bytes, sizeof bytes);
        bytes = le64toh(bytes);
        if (kind == ESCAPE_UTF16) { /* four units of ASCII but NUL, low byte first */
            uint64_t lanes = 0x0001000100010001U;
            bool is_plain =
                (bytes & lanes * 0xff80) == 0 && ((bytes + lanes * 0x7f) & lanes * 0x80) == lanes * 0x80;
            len = is_plain && text->until - text->at >= 8 ? 8 : 0;
            for (size_t i = 0; i < len; i += 2)
                *text->out++ = (uint8_t)(bytes >> 8 * i);
            continue;
        }
        uint64_t others = bytes ^ ones * first_bytes[kind];
        uint64_t leads =
            ((kind == ESCAPE_ZERO_WIDTH ? bytes : 0) | ((others - ones) & ~others)) & ones * 0x80;
        len = size_min(leads ? (size_t)__builtin_ctzll(leads) / 8 : 8, (size_t)(text->until - text->at));
        text->out += len;
    }
    if (kind == ESCAPE_UTF16)
        drop_nuls(text);
}

__attribute__((always_inline)) static inline void decode(enum escape_kind kind, struct unescaping *state)
{
    struct unescaping text = *state; /* in registers, where stores through `out` cannot alias it */
    for (copy_plain(kind, &text); text.at < text.until; copy_plain(kind, &text)) {
        if (kind >= ESCAPE_DECIMAL && text.cut && must_wait(text.at, text.cut, text.is_flushing))
            break;
        struct escape escape = read_any(kind, text.first, text.at);
        if (escape.len == 0) {
            if (kind < ESCAPE_DECIMAL && text.cut &&
                is_cut_short(kind, text.at, (size_t)(text.cut - text.at)))
                break;
            escape = (struct escape){ 1, 1, { text.at[0] } };
        } else if (kind >= ESCAPE_JSON) {
            text.exposed_kinds |= escape.out_len > 0 ? alphabets.exposed_kinds[escape.out[0]] : UINT16_MAX;
        }
        memcpy(text.out, escape.out, sizeof escape.out);
        text.out += escape.out_len;
        text.at += escape.len;
        text.escapes++;
    }
    *state = text;
}

#define DECODER(name, kind)                                                                                  \
    __attribute__((flatten)) static void name(struct unescaping *text)                                       \
    {                                                                                                        \
        decode(kind, text);                                                                                  \
    }

DECODER(decode_utf16, ESCAPE_UTF16)
DECODER(decode_zero_width, ESCAPE_ZERO_WIDTH)
DECODER(decode_json, ESCAPE_JSON)
DECODER(decode_percents, ESCAPE_PERCENT)
DECODER(decode_entity, ESCAPE_ENTITY)
DECODER(decode_quoted, ESCAPE_QUOTED)
DECODER(decode_decimal, ESCAPE_DECIMAL)
DECODER(decode_kerning, ESCAPE_KERNING)
DECODER(decode_glyph, ESCAPE_GLYPH)
DECODER(decode_split, ESCAPE_SPLIT)
DECODER(decode_margin, ESCAPE_MARGIN)
DECODER(decode_separator, ESCAPE_SEPARATOR)

/* The first percent-escape before `end` that no text in UTF-8 would hold, or `end`. */
static const uint8_t *find_binary(const uint8_t *at, const uint8_t *end)
{
    for (; (at = memchr(at, '%', (size_t)(end - at))); at++) {
        int byte = read_hex(at + 1, 2);
        bool is_control = byte >= 0 && byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r';
        if (is_control || (byte >= 0xc0 && (at[3] != '%' || (read_hex(at + 4, 2) & ~0x3f) != 0x80)))
            return at;
    }
    return end;
}

/* A form writes a space as a plus. In text it stays, as it may be a digit of base64, and patterns are tried
 * both ways. Among binary data it must be put back, or a compressed layer would break there. */
static void decode_percent(struct unescaping *text)
{
    const uint8_t *until = text->until, *end = until + BINARY_AFTER;
    const uint8_t *binary =
        find_binary(text->at - size_min(BINARY_BEFORE, (size_t)(text->at - text->first)), end);
    for (;;) {
        const uint8_t *plus = binary < end ? memchr(text->at, '+', (size_t)(until - text->at)) : NULL;
        text->until = plus ? plus : until;
        decode_percents(text);
        if (text->at != plus)
            return;
        if (plus - binary > BINARY_BEFORE)
            binary = find_binary(plus - BINARY_BEFORE, end);
        *text->out++ = binary - plus <= BINARY_AFTER ? ' ' : '+';
        text->at++;
        text->escapes++;
    }
}

const struct escape_layer escape_layers[ESCAPE_KINDS] = {
    [ESCAPE_UTF16] = { "utf-16", read_utf16, decode_utf16 },
    [ESCAPE_ZERO_WIDTH] = { "zero-width", read_zero_width, decode_zero_width },
    [ESCAPE_JSON] = { "json", read_json, decode_json },
    [ESCAPE_PERCENT] = { "percent", read_percent, decode_percent },
    [ESCAPE_ENTITY] = { "entity", read_entity, decode_entity },
    [ESCAPE_QUOTED] = { "quoted-printable", read_quoted, decode_quoted },
    [ESCAPE_DECIMAL] = { "decimal", read_decimal, decode_decimal },
    [ESCAPE_KERNING] = { "pdf-text", read_kerning, decode_kerning },
    [ESCAPE_GLYPH] = { "pdf-glyphs", read_glyph, decode_glyph },
    [ESCAPE_SPLIT] = { "split", read_split, decode_split },
    [ESCAPE_MARGIN] = { "margins", read_margin, decode_margin },
    [ESCAPE_SEPARATOR] = { "hex-dump", read_separator, decode_separator },
};

/* Writes `byte` in all of `len` digits, if it fits. */
static void write_number(uint8_t *digits, size_t len, unsigned base, unsigned byte)
{
    unsigned excess = byte;
    for (size_t i = 0; i < len; i++)
        excess /= base;
    for (; excess == 0 && len > 0; byte /= base)
        digits[--len] = (uint8_t)"0123456789ABCDEF"[byte % base];
}

void escape_rewrite(enum escape_kind kind, uint8_t *text, size_t len, uint8_t byte)
{
    if (kind == ESCAPE_KERNING || (kind == ESCAPE_GLYPH && len != 4)) /* a gap between words stays one */
        return;
    if (kind == ESCAPE_GLYPH) {
        write_number(text, len, 16, (unsigned)byte - GLYPH_TO_ASCII);
    } else if (kind == ESCAPE_DECIMAL) {
        size_t digits = 1 + ascii_is_digit(text[1]) + (ascii_is_digit(text[1]) && ascii_is_digit(text[2]));
        write_number(text, digits, 10, byte);
        for (size_t i = 0; i + 1 < digits && text[i] == '0'; i++) /* which JSON does not allow */
            text[i] = ' ';
    } else if (kind == ESCAPE_ENTITY ? text[1] != '#' || len < 5 || (len == 5 && text[2] > '9') : len == 2) {
        if (byte == '*')
            memset(text, byte, len);
    } else if (kind == ESCAPE_ENTITY) {
        size_t first = text[2] > '9' ? 3 : 2;
        write_number(text + first, len - first - 1, first == 3 ? 16 : 10, byte);
    } else if (kind != ESCAPE_JSON || text[1] <= '3') {
        write_number(text + 1, len - 1, kind == ESCAPE_JSON ? 8 : 16, byte);
    } else {
        for (size_t unit = size_min(len, 6); len > 0; text += unit, len -= unit)
            write_number(text + 2, unit - 2, 16, byte);
    }
}
