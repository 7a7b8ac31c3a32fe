#include "proxy/task/echo_mask.h"

#include "base/memory.h"
#include "dlp/view/layout.h"
#include "dlp/view/unescape.h"
#include "proxy/task/compiled_policy.h"
#include "proxy/task/echo_sieve.h"

enum {
    FORMS = 11,      /* plain, decimal, hex, three alignments of base64 and five of base32 */
    ENOUGH_MIN = 12, /* bytes of a value; fewer could be guessed, and the mask would confirm the guess */
    WRAP_AFTER = 4,  /* with less matched, a line's end is not held back to see whether it wraps */
    LEVELS_MAX = 3,  /* of escapes around a value that holds an escape of its own */
    DUMP_LINE_MAX = 80,
    GAP_MAX = 16,     /* characters between two of a value's: the widest is the indent of a list of numbers */
    READINGS_MAX = 8, /* with more, or after so many steps, may_match() gives up */
    STEPS_MAX = 64,
};

enum spelling {
    PLAIN,
    DECIMAL,
    HEX,
    BASE64,
    BASE32,
    SPELLINGS,
};

static const struct {
    const char *digits;
    size_t bits;       /* of one digit */
    size_t alignments; /* bytes that make whole digits */
} radixes[SPELLINGS] = {
    [HEX] = { "0123456789abcdef", 4, 1 },
    [BASE64] = { "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", 6, 3 },
    [BASE32] = { "abcdefghijklmnopqrstuvwxyz234567", 5, 5 },
};

struct value_form {
    enum spelling spelling;
    bool has_escape; /* it holds what could be read as one, so each depth of unescaping is tried */
    slice text;
    size_t enough;                 /* this much of its start is masked, whatever follows */
    const struct value_form *next; /* with the same start_key() */
};

struct mask {
    struct echo_sieve *sieve;
    const struct value_form *by_start[256];
    bool has_escape, has_non_ascii; /* of any form */
    struct arena texts;
    size_t count;
    struct value_form forms[];
};

/* Either letter case but in base64, either alphabet of base64, and a form's '+' for a space. */
static uint8_t fold(enum spelling spelling, uint8_t byte)
{
    if (byte == ' ' || (spelling == BASE64 && byte == '-'))
        return '+';
    if (spelling == BASE64)
        return byte == '_' ? '/' : byte;
    return ascii_lower(byte);
}

/* Writes the digits that depend on `value` alone when `offset` other bytes come before it. Decimals are
 * written with nothing between them. */
static result spell(enum spelling spelling, slice value, size_t offset, struct buf *out)
{
    size_t bits = radixes[spelling].bits;
    if (bits == 0) {
        for (size_t i = 0; i < value.len; i++)
            TRY(spelling == PLAIN ? buf_put_byte(out, fold(PLAIN, value.ptr[i]))
                                  : buf_put_number(out, value.ptr[i]));
        return OK;
    }
    for (size_t bit = (bits - offset * 8 % bits) % bits; bit + bits <= value.len * 8; bit += bits) {
        unsigned pair = (unsigned)value.ptr[bit / 8] << 8 | value.ptr[(bit + bits - 1) / 8];
        TRY(buf_put_byte(
            out, (uint8_t)radixes[spelling].digits[pair >> (16 - bits - bit % 8) & ((1U << bits) - 1)]));
    }
    return OK;
}

/* What may lie between a value's characters: a wrapped line's end, the zeroes of UTF-16 and UTF-32, the
 * backslash that a shell or Markdown puts before a sign, what separates decimals, and a colour code or a
 * zero-width character, which may be escaped byte by byte. */
static bool is_gap(enum spelling spelling, const struct nested_escape *next)
{
    uint8_t byte = next->escape.out[0];
    return byte == '\r' || byte == '\n' || byte == 0 || byte == '\\' || (next->levels > 0 && byte >= 0x80) ||
           (spelling == DECIMAL && (byte == ',' || byte == ' ' || byte == '\t'));
}

/* A blank line ends a server-sent event, which must not wait for the next. */
static bool ends_event(slice text)
{
    return slice_ends(text, S("\n\n")) || slice_ends(text, S("\n\r\n"));
}

/* The same for all bytes that any spelling folds together, and for all that may lead an escape. */
static uint8_t start_key(uint8_t byte)
{
    return escape_kind_by_lead[byte] ? '\\' : fold(BASE64, ascii_lower(byte));
}

static result add_forms(struct mask *mask, slice value)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    size_t enough = size_min(size_max(ENOUGH_MIN, value.len / 2), value.len);
    for (enum spelling spelling = 0; spelling < SPELLINGS; spelling++) {
        for (size_t offset = 0; offset < size_max(radixes[spelling].alignments, 1); offset++) {
            struct value_form *form = &mask->forms[mask->count++];
            form->spelling = spelling;
            buf_truncate(&text, 0);
            TRY(spell(spelling, slice_take(value, enough), offset, &text));
            form->enough = text.len;
            buf_truncate(&text, 0);
            TRY(spell(spelling, value, offset, &text));
            TRY(arena_copy(&mask->texts, buf_slice(&text), &form->text));
            for (size_t i = 0; i < form->text.len; i++) {
                form->has_escape |= escape_kind_by_lead[form->text.ptr[i]] != 0;
                mask->has_non_ascii |= form->text.ptr[i] >= 0x80;
            }
            mask->has_escape |= form->has_escape;
            form->next = mask->by_start[start_key(form->text.ptr[0])];
            mask->by_start[start_key(form->text.ptr[0])] = form;
        }
    }
    return OK;
}

/* The second half is known by itself, for an echo that has lost its start. */
static result add_value(struct mask *mask, slice value)
{
    if (value.len > 2)
        TRY(add_forms(mask, value));
    return value.len / 2 >= ENOUGH_MIN ? add_forms(mask, slice_skip(value, value.len / 2)) : OK;
}

static result add_sieve(struct mask *mask)
{
    size_t shortest = SIZE_MAX;
    for (size_t i = 0; i < mask->count; i++)
        shortest = size_min(shortest, mask->forms[i].enough);
    TRY(echo_sieve_new(mask->count, shortest, &mask->sieve));
    for (size_t i = 0; i < mask->count; i++)
        echo_sieve_add(mask->sieve, mask->forms[i].text, mask->forms[i].spelling != BASE64);
    return OK;
}

static result add_credentials(struct mask *mask, const struct credential *credentials, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        TRY(add_value(mask, credentials[i].value));
        for (size_t j = 0; j < credentials[i].hidden_count; j++)
            TRY(add_value(mask, credentials[i].hidden[j]));
    }
    return add_sieve(mask);
}

result mask_new(const struct credential *credentials, size_t count, struct mask **out)
{
    size_t values = count;
    for (size_t i = 0; i < count; i++)
        values += credentials[i].hidden_count;
    struct mask *mask = memory_zeroed(1, sizeof *mask + values * 2 * FORMS * sizeof(struct value_form));
    if (!mask)
        return FAIL(ERR_MEMORY);
    result outcome = add_credentials(mask, credentials, count);
    if (failed(outcome))
        mask_free(mask);
    else
        *out = mask;
    return outcome;
}

void mask_free(struct mask *mask)
{
    if (!mask)
        return;
    for (size_t i = 0; i < mask->count; i++)
        if (mask->forms[i].text.len > 0)
            explicit_bzero((void *)mask->forms[i].text.ptr, mask->forms[i].text.len);
    echo_sieve_free(mask->sieve);
    arena_free(&mask->texts);
    memory_free(mask);
}

struct match {
    size_t matched, span; /* of the form, and of the text */
    bool is_open;         /* more text could lengthen it */
    bool met_sign;        /* it met what could start a layout */
};

static inline struct nested_escape read_character(slice text, size_t levels)
{
    if (text.len > 0 && escape_kind_by_lead[text.ptr[0]])
        return escape_read_nested(text, levels);
    return (struct nested_escape){ { 1, 1, { text.len > 0 ? text.ptr[0] : 0 } }, .is_cut = text.len == 0 };
}

static uint8_t as_latin1(const struct escape *escape)
{
    return (uint8_t)(escape->out[0] << 6 | (escape->out[1] & 0x3f));
}

/* How many characters of the form, from `matched` on, the escape stands for. A server that takes the value
 * for Latin-1 escapes each byte as a character. */
static size_t match_escape(const struct value_form *form, size_t matched, const struct escape *escape)
{
    slice wanted = slice_skip(form->text, matched);
    if (escape->out_len <= 1)
        return escape->out_len == 1 && fold(form->spelling, escape->out[0]) == wanted.ptr[0];
    if (slice_starts(wanted, slice_at(escape->out, escape->out_len)))
        return escape->out_len;
    return escape->out[0] <= 0xc3 && as_latin1(escape) == wanted.ptr[0];
}

/* The length of a hex dump's separator, or of a wrapped line's margin, at `at`. What follows decides it. */
static size_t layout_len(const struct value_form *form, slice text, size_t at, struct match *match)
{
    if (at == 0 || ascii_is_alnum(text.ptr[at]))
        return 0;
    uint8_t copy[1 + 2 * LAYOUT_MAX_BYTES] = { 0 };
    slice near = slice_take(slice_skip(text, at - 1), 1 + LAYOUT_MAX_BYTES);
    memcpy(copy, near.ptr, near.len);
    bool may_be_separator = form->spelling == HEX && match->matched % 2 == 0 &&
                            near.len <= strlen("7, 0x7") && alphabets.separator.has[text.ptr[at]] &&
                            !slice_ends(near, S("\n"));
    match->is_open |= near.len <= LAYOUT_MAX_BYTES && (match->matched >= WRAP_AFTER || may_be_separator);
    size_t len = form->spelling == HEX ? layout_separator_len(copy + 1) : 0;
    return len ? len : layout_margin_len(copy + 1);
}

/* The rest of a dump's last line shows the value's last bytes again, as text. */
static void cover_text_column(slice text, struct match *match)
{
    slice rest = slice_take(slice_skip(text, match->span), DUMP_LINE_MAX);
    match->span += size_min(slice_find_byte(rest, '\n'), rest.len);
    match->is_open |= match->span == text.len;
}

static struct match match_form(const struct value_form *form, slice text, size_t levels, bool reads_layout)
{
    struct match match = { 0 };
    bool has_text_column = false;
    for (size_t at = 0, gaps = 0; match.matched < form->text.len && gaps <= GAP_MAX;) {
        struct nested_escape next = read_character(slice_skip(text, at), levels);
        if (next.is_cut)
            match.is_open |=
                match.matched >= WRAP_AFTER || slice_ends(text, S(",\n")) || !slice_ends(text, S("\n"));
        if (at == text.len)
            break;
        size_t count = match_escape(form, match.matched, &next.escape);
        if (count > 0 || fold(form->spelling, text.ptr[at]) == form->text.ptr[match.matched]) {
            match.span = at += count > 0 ? next.escape.len : 1; /* or the value holds "%41" itself */
            match.matched += size_max(count, 1);
            gaps = 0;
            continue;
        }
        match.met_sign |= match.matched > 1 ? !ascii_is_alnum(text.ptr[at]) : text.ptr[at] < ' ';
        size_t skip = reads_layout ? layout_len(form, text, at, &match) : 0;
        if (match.matched == 0 || !(skip || is_gap(form->spelling, &next)))
            break;
        has_text_column |= form->spelling == HEX && skip > DUMP_COLUMNS;
        at += skip ? skip : next.escape.len;
        gaps++;
        if (ends_event(slice_take(text, at)))
            break;
    }
    if (has_text_column)
        cover_text_column(text, &match);
    return match;
}

static void keep_best(struct match *best, const struct value_form *form, struct match match)
{
    best->is_open |= match.is_open;
    best->span = size_max(best->span, match.matched >= form->enough ? match.span : 0);
}

static void match_forms(const struct value_form *form, slice text, struct match *best)
{
    for (; form; form = form->next) {
        struct match match = match_form(form, text, SIZE_MAX, false);
        keep_best(best, form, match);
        if (match.met_sign && form->spelling >= HEX)
            keep_best(best, form, match_form(form, text, SIZE_MAX, true));
        for (size_t levels = 0; form->has_escape && levels <= LEVELS_MAX; levels++)
            keep_best(best, form, match_form(form, text, levels, false));
    }
}

/* The span of the longest value at the start of `text`, and whether more text could change that. */
static struct match match_any(const struct mask *mask, slice text)
{
    struct nested_escape nested = read_character(text, SIZE_MAX);
    struct match best = { .is_open = nested.is_cut };
    const struct escape *first = &nested.escape;
    match_forms(mask->by_start[start_key(text.ptr[0])], text, &best);
    if (first->len > 1)
        match_forms(mask->by_start[start_key(first->out[0])], text, &best);
    if (first->out_len > 1)
        match_forms(mask->by_start[start_key(as_latin1(first))], text, &best);
    return best;
}

/* One way to read the text from some place on. */
struct reading {
    size_t at;
    uint32_t prefix;
};

struct readings {
    struct reading open[READINGS_MAX + 5];
    size_t count;
};

static inline void read_as(struct readings *readings, const struct mask *mask, struct reading from,
                           size_t len, uint8_t character)
{
    bool extends = echo_sieve_extends(mask->sieve, &from.prefix, character);
    readings->open[readings->count] = (struct reading){ from.at + len, from.prefix };
    readings->count += extends;
}

static void pass_over(struct readings *readings, struct reading from, size_t len)
{
    readings->open[readings->count] = (struct reading){ from.at + len, from.prefix };
    readings->count += len > 0;
}

/* Adds each step that match_form() could take for any form. False if only that can tell. */
static bool read_on(struct readings *readings, const struct mask *mask, slice text, struct reading from)
{
    for (;; from.at++) {
        if (from.at == text.len || from.prefix >> 8 * (ECHO_PREFIX_MAX - 1))
            return false;
        if (!ascii_is_alnum(text.ptr[from.at]))
            break;
        if (!echo_sieve_extends(mask->sieve, &from.prefix, text.ptr[from.at]))
            return true;
    }
    const uint8_t *at = text.ptr + from.at;
    read_as(readings, mask, from, 1, *at);
    struct nested_escape next = read_character(slice_skip(text, from.at), SIZE_MAX);
    if (next.is_cut || (next.levels > 1 && mask->has_escape))
        return false;
    if (next.levels > 0 && next.escape.out_len > 0)
        read_as(readings, mask, from, next.escape.len, next.escape.out[0]);
    if (next.escape.out_len > 1 && mask->has_non_ascii)
        return false;
    if (from.prefix == 0)
        return true;
    if (is_gap(ascii_is_digit((uint8_t)from.prefix) ? DECIMAL : PLAIN, &next))
        pass_over(readings, from, next.escape.len);
    if (next.levels > 0 && *at == '\\' && mask->has_escape)
        pass_over(readings, from, 1);
    if (!is_digit_of(RUN_BASE64, at[-1]))
        return true;
    if (text.len - from.at < 2 * LAYOUT_MAX_BYTES)
        return false;
    bool starts_with_letter = ascii_is_alnum(text.ptr[0]) && !ascii_is_digit(text.ptr[0]);
    if (!starts_with_letter || mask->has_non_ascii) /* the hex of an ASCII value starts with a numeral */
        pass_over(readings, from, layout_separator_len(at));
    pass_over(readings, from, layout_margin_len(at));
    return true;
}

/* Tries all forms at once on their first few characters, which spares most calls of match_form(). */
static bool may_match(const struct mask *mask, slice text)
{
    struct readings readings;
    readings.open[0] = (struct reading){ 0 };
    readings.count = 1;
    for (size_t steps = 0; readings.count > 0; steps++)
        if (steps == STEPS_MAX || readings.count > READINGS_MAX ||
            !read_on(&readings, mask, text, readings.open[--readings.count]))
            return true;
    return false;
}

/* How much of a run of backslashes reads as a backslash, whatever follows the run. */
static size_t idle_backslashes(const struct mask *mask, slice text)
{
    size_t run = 0;
    while (!mask->sieve->firsts.has['\\'] && run < text.len && text.ptr[run] == '\\')
        run++;
    return run - size_min(run, ESCAPE_LOOKAHEAD);
}

size_t mask_apply(const struct mask *mask, uint8_t *bytes, size_t len, bool is_last)
{
    struct echo_search search;
    search.end = 0;
    for (size_t at = 0; (at = echo_sieve_next(mask->sieve, slice_at(bytes, len), at, &search)) < len;) {
        if (is_last && len - at <= 2) /* no value is that short */
            break;
        at += idle_backslashes(mask, slice_at(bytes + at, len - at));
        slice rest = slice_at(bytes + at, len - at);
        struct match match = may_match(mask, rest) ? match_any(mask, rest) : (struct match){ 0 };
        if (match.is_open && !is_last && !ends_event(slice_at(bytes, len)))
            return at;
        if (match.span > 0)
            memset(bytes + at, '*', match.span);
        at += match.span ? match.span : 1;
    }
    return len;
}
