/* Finds runs of base64, base32 and hex, wrapped or not, and decodes each at every alignment. */
#include "dlp/view/stages.h"
#include "dlp/view/unescape.h"

#define INDENTED_LINE_DIGITS 20 /* a shorter line is not taken to go on after an indent */
#define SHORT_RUN_WORDS 2
#define FILL_DIGITS 1024 /* that are decoded of a step that holds one digit over and over */

static const struct {
    const char *name;
    enum radix radix;
    size_t group;       /* digits that make whole bytes, and so the number of alignments */
    const char *digits; /* for masks */
} layers[RUN_KINDS] = {
    [RUN_BASE64] = { "base64", RADIX_BASE64, 4,
                     "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/" },
    [RUN_HEX] = { "hex", RADIX_HEX, 2, "0123456789abcdef" },
    [RUN_BASE32_UPPER] = { "base32", RADIX_BASE32, 8, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567" },
    [RUN_BASE32_LOWER] = { "base32", RADIX_BASE32, 8, "abcdefghijklmnopqrstuvwxyz234567" },
};

/* Where one kind of run lies in a step. Line breaks count as digits. */
struct map {
    enum run_kind kind;
    size_t shortest; /* in digits */
    uint64_t digits[STEP_WORDS + 2];
    uint64_t starts[STEP_WORDS + 1]; /* of `shortest` digits in a row */
};

static bool is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

static bool ends_long_line(const struct view *view, enum run_kind kind, const uint8_t *next)
{
    if (next - view->bytes.ptr < INDENTED_LINE_DIGITS + 2 || next[-1] != '\n')
        return false;
    const uint8_t *last = next - (next[-2] == '\r' ? 3 : 2);
    for (size_t back = 0; back < INDENTED_LINE_DIGITS; back++)
        if (!is_digit_of(kind, *(last - back)))
            return false;
    return true;
}

/* Copies digits from `*at` on to `out`, until the run or the step ends. Returns how many. */
static size_t gather(struct view *view, const struct step *step, const struct map *map, size_t *at,
                     uint8_t *out)
{
    struct run *run = &view->runs[map->kind];
    uint8_t *end = out;
    while (*at < step->len) {
        if (run->is_in_indent && is_blank(step->bytes[*at])) {
            ++*at;
            continue;
        }
        size_t stop = bitmap_next(map->digits, UINT64_MAX, *at, step->len);
        while (*at < stop) {
            uint64_t breaks = 0;
            alphabets.kernels.classify(&alphabets.line_break, step->bytes + *at, 1, &breaks);
            size_t len = size_min(breaks ? (size_t)__builtin_ctzll(breaks) : 64, stop - *at);
            memcpy(end, step->bytes + *at, 64);
            end += len;
            for (*at += len; *at < stop && step->bytes[*at] <= '\r';)
                ++*at;
        }
        run->is_in_indent = stop < step->len && is_blank(step->bytes[stop]) &&
                            ends_long_line(view, map->kind, step->bytes + stop);
        if (!run->is_in_indent)
            break;
    }
    return (size_t)(end - out);
}

static size_t decoded_len(enum run_kind kind, uint64_t digits, size_t alignment)
{
    return digits > alignment ? (digits - alignment) * layers[kind].radix / 8 : 0;
}

/* Whether `len` decoded bytes show any sign of a secret or of another layer. */
static bool is_promising(const uint8_t *bytes, size_t len, size_t shortest)
{
    uint64_t text[SHORT_RUN_WORDS + 1];
    uint64_t signs[3][SHORT_RUN_WORDS + 1];
    size_t words = (len + 63) / 64;
    alphabets.kernels.classify(&alphabets.text, bytes, words + 1, text);
    alphabets.kernels.sift(&alphabets.escapes, bytes, words, signs[0]);
    alphabets.kernels.sift(&alphabets.magics, bytes, words, signs[1]);
    escapes_find_utf16(bytes, text, words, signs[2]);
    for (size_t word = 0; word < words; word++)
        signs[0][word] = (signs[0][word] & ~text[word]) | signs[1][word] | signs[2][word] |
                         bitmap_erode(text[word], text[word + 1], shortest * 3 / 4);
    return bitmap_next(signs[0], 0, 0, len) < len;
}

static result open_child(struct view *view, enum run_kind kind, size_t alignment, uint64_t start,
                         struct view **child)
{
    TRY(view_open(view, VIEW_RUN, layers[kind].name, start, child));
    (*child)->kind = (uint8_t)kind;
    (*child)->alignment = (uint8_t)alignment;
    return OK;
}

/* Long names in source code are runs too. Most decode to noise at every alignment, and get no view. */
static result decode_short(struct view *view, enum run_kind kind, uint64_t start, slice digits)
{
    struct view *children[MAX_ALIGNMENTS] = { 0 };
    for (size_t alignment = 0; alignment < layers[kind].group; alignment++) {
        uint8_t bytes[SHORT_RUN_WORDS * 64 + 96];
        size_t len = decoded_len(kind, digits.len, alignment);
        if (len < view->search->patterns->shortest)
            break;
        alphabets.kernels.decode(layers[kind].radix, digits.ptr + alignment, digits.len - alignment, bytes);
        memset(bytes + len, 1, 64);
        TRY(search_charge(view->search, 20));
        if (!view->search->patterns->has_binary &&
            !is_promising(bytes, len, view->search->patterns->shortest))
            continue;
        TRY(open_child(view, kind, alignment, start, &children[alignment]));
        TRY(view_append(children[alignment], slice_at(bytes, len)));
    }
    for (size_t alignment = 0; alignment < layers[kind].group; alignment++)
        TRY(view_end_child(&children[alignment]));
    return OK;
}

/* `digits` follow a copy of the run's latest ones, so a group that was cut is decoded again whole. */
static result decode_more(struct view *view, enum run_kind kind, slice digits, size_t alignment)
{
    struct run *run = &view->runs[kind];
    struct view *child = run->children[alignment];
    uint64_t total = run->digits + digits.len;
    size_t len = decoded_len(kind, total, alignment) - view_end(child);
    if (len == 0)
        return OK;
    uint64_t first =
        alignment + (size_max(run->digits, alignment) - alignment) / layers[kind].group * layers[kind].group;
    size_t again = view_end(child) - decoded_len(kind, first, alignment);
    uint8_t *out = NULL;
    TRY(view_reserve(child, len, &out));
    alphabets.kernels.decode(layers[kind].radix, digits.ptr + digits.len - (total - first), total - first,
                             out - again);
    view_commit(child, len);
    uint64_t bytes_touched = ((total - alignment) * layers[kind].radix + 7) / 8;
    return view_mark(child, (struct mark){ bytes_touched, run->cursor, total });
}

static bool run_is_unpacking(const struct run *run)
{
    for (size_t alignment = 0; alignment < MAX_ALIGNMENTS && run->children[alignment]; alignment++)
        if (packed_is_open_below(run->children[alignment]))
            return true;
    return false;
}

/* Fill is the same at every alignment, and 333... is even the hex of itself. Only a decoder needs it all. */
static slice squeeze(const struct run *run, slice digits)
{
    if (digits.len <= FILL_DIGITS || run->digits < FILL_DIGITS ||
        memcmp(digits.ptr - sizeof run->latest, digits.ptr - sizeof run->latest + 1, digits.len + 7) != 0 ||
        run_is_unpacking(run))
        return digits;
    return slice_take(digits, FILL_DIGITS + digits.len % MAX_ALIGNMENTS);
}

/* An escape has cut a compressed stream, so far from its start that no window reached back to there. */
static bool is_cut_by_escape(const struct view *view, enum run_kind run_kind)
{
    const struct run *run = &view->runs[run_kind];
    bool is_cut = false;
    for (enum escape_kind kind = ESCAPE_ZERO_WIDTH; kind < ESCAPE_KINDS; kind++) {
        struct escape escape = escape_layers[kind].read(view_at(view, run->cursor));
        is_cut |= escape.len > 0 && (escape.out_len == 0 || is_digit_of(run_kind, escape.out[0]));
    }
    return is_cut && run->cursor - run->children[0]->start > VIEW_HISTORY_BYTES && run_is_unpacking(run) &&
           view->escapes_reach > run->children[0]->start;
}

static result decode_long(struct view *view, enum run_kind kind, uint64_t start, slice digits, bool has_ended)
{
    struct run *run = &view->runs[kind];
    size_t group = layers[kind].group;
    if (!run->children[0]) {
        run->digits = 0;
        for (size_t alignment = 0; alignment < group; alignment++)
            TRY(open_child(view, kind, alignment, start, &run->children[alignment]));
    }
    memcpy((uint8_t *)digits.ptr - sizeof run->latest, run->latest, sizeof run->latest);
    digits = squeeze(run, digits);
    for (size_t alignment = 0; alignment < group; alignment++)
        TRY(decode_more(view, kind, digits, alignment));
    memcpy(run->latest, digits.ptr + digits.len - sizeof run->latest, sizeof run->latest);
    run->digits += digits.len;
    if (has_ended && is_cut_by_escape(view, kind))
        return problem_set(view->search->cause, ERR_UNSCANNABLE,
                           "compressed data in %s is broken up by a stray escape", layers[kind].name);
    for (size_t alignment = 0; alignment < group; alignment++)
        TRY(has_ended ? view_end_child(&run->children[alignment])
                      : view_advance_child(run->children[alignment]));
    return OK;
}

/* Decodes the run that starts or goes on at `*at`, and moves past it. */
static result follow_run(struct view *view, const struct step *step, const struct map *map, size_t *at)
{
    struct run *run = &view->runs[map->kind];
    struct buf *scratch = &view->search->scanner->digits;
    TRY(buf_reserve(scratch, sizeof run->latest + STEP_BYTES + KERNEL_PADDING));
    uint8_t *first = scratch->ptr + sizeof run->latest;
    uint64_t start = step->from + *at;
    slice digits = slice_at(first, gather(view, step, map, at, first));
    bool has_ended = *at < step->len || (step->is_last && view->has_ended);
    run->cursor = step->from + *at;
    run->is_in_indent &= !has_ended;
    if (has_ended && !run->children[0] && decoded_len(map->kind, digits.len, 0) <= SHORT_RUN_WORDS * 64 - 2)
        return decode_short(view, map->kind, start, digits);
    return decode_long(view, map->kind, start, digits, has_ended);
}

static result follow_runs(struct view *view, const struct step *step, const struct map *map)
{
    struct run *run = &view->runs[map->kind];
    size_t at = size_max(run->cursor, step->from) - step->from;
    if (run->children[0] && at <= step->len)
        TRY(follow_run(view, step, map, &at));
    while ((at = bitmap_next(map->starts, 0, at, step->len)) < step->len)
        TRY(follow_run(view, step, map, &at));
    return OK;
}

/* A row of 15 set bits covers a whole byte. */
static bool has_full_byte(uint64_t bits)
{
    return ((~bits - 0x0101010101010101U) & bits & 0x8080808080808080U) != 0;
}

/* Fills the map for the words from `first` to `last`, and says whether a run starts in them. */
static bool fill_map(const struct step *step, struct map *map, size_t first, size_t last)
{
    uint64_t any = 0;
    uint64_t *digits = map->digits;
    alphabets.kernels.classify(&alphabets.digits[map->kind], step->bytes + first * 64, last - first + 1,
                               digits + first);
    for (size_t word = first; word < last; word++) {
        bool may_start =
            map->shortest < 15 || has_full_byte(digits[word]) || (uint8_t)digits[word + 1] == 0xff;
        any |= map->starts[word] =
            may_start ? bitmap_erode(digits[word], digits[word + 1], map->shortest) : 0;
    }
    return any != 0;
}

static void start_map(const struct view *view, const struct step *step, enum run_kind kind, struct map *map)
{
    map->kind = kind;
    map->shortest = (view->search->patterns->shortest * 8 + layers[kind].radix - 1) / layers[kind].radix;
    memset(map->starts, 0, (step->words + 1) * sizeof *map->starts);
}

/* The other alphabets are parts of base64's, so their runs lie within its runs. */
static result follow_inner_runs(struct view *view, const struct step *step, const struct map *outer,
                                enum run_kind kind)
{
    struct map map;
    start_map(view, step, kind, &map);
    bool is_open = view->runs[kind].children[0] != NULL;
    bool has_runs = false;
    for (size_t first = 0, last = 0; !is_open && !has_runs && first < step->words; first = last + 1) {
        for (last = first; last < step->words && outer->starts[last];)
            last++;
        has_runs = last > first && fill_map(step, &map, first, last);
    }
    if (!is_open && !has_runs)
        return OK;
    fill_map(step, &map, 0, step->words);
    return follow_runs(view, step, &map);
}

result runs_step(struct view *view, const struct step *step)
{
    struct map map;
    bool is_open = false;
    for (enum run_kind kind = 0; kind < RUN_KINDS; kind++)
        is_open |= view->runs[kind].children[0] != NULL;
    start_map(view, step, RUN_BASE64, &map);
    if (!fill_map(step, &map, 0, step->words) && !is_open)
        return OK;
    for (enum run_kind kind = RUN_BASE64 + 1; kind < RUN_KINDS; kind++)
        TRY(follow_inner_runs(view, step, &map, kind));
    return follow_runs(view, step, &map);
}

/* The digit that holds the bits from `bit` on of a view's bytes, once `patch` is laid over them at `offset`.
 */
static uint8_t patched_digit(enum run_kind kind, uint8_t digit, uint64_t bit, uint64_t offset, slice patch)
{
    enum radix radix = layers[kind].radix;
    unsigned old = radix_value(radix, digit);
    unsigned value = 0;
    for (unsigned left = radix; left-- > 0; bit++) {
        bool is_patched = bit / 8 >= offset && bit / 8 - offset < patch.len;
        value = value << 1 |
                (1 & (is_patched ? (unsigned)patch.ptr[bit / 8 - offset] >> (7 - bit % 8) : old >> left));
    }
    return value == old ? digit : (uint8_t)layers[kind].digits[value];
}

result runs_trace(struct view *view, uint64_t offset, slice patch, uint64_t *source, struct buf *out)
{
    const struct view *parent = view->parent;
    enum radix radix = layers[view->kind].radix;
    uint64_t first = view->alignment + offset * 8 / radix;
    uint64_t last = view->alignment + ((offset + size_max(patch.len, 1)) * 8 - 1) / radix;
    struct mark mark = view_trace_start(view, offset);
    if (mark.in < parent->base || mark.digits > first)
        return FAIL(ERR_MISSING);
    TRY(search_charge(view->search, first - mark.digits));
    for (; mark.digits <= last && mark.in < view_end(parent); mark.in++) {
        uint8_t byte = *view_at(parent, mark.in);
        bool is_digit = is_digit_of(view->kind, byte);
        if (is_digit && mark.digits == first) {
            view->walked = (struct mark){ offset, mark.in, mark.digits };
            *source = mark.in;
        }
        if (is_digit && mark.digits >= first)
            byte = patched_digit(view->kind, byte, (mark.digits - view->alignment) * radix, offset, patch);
        mark.digits += is_digit;
        if (mark.digits > first && patch.len > 0)
            TRY(buf_put_byte(out, byte));
    }
    return OK;
}
