/* Finds runs of base64, base32 and hex, wrapped or not, and decodes each at every alignment. */
#include "dlp/match/sparse.h"
#include "dlp/view/stages.h"
#include "dlp/view/unescape.h"

/* A run continues past blanks only after a line that is too long for a word. */
#define INDENTED_LINE_DIGITS 20 /* before a line break and an indent */
#define JOINED_LINE_DIGITS 60   /* before a blank alone: the narrowest that encoders wrap at */

#define MAX_LINE_DIGITS 512 /* how far runs_find_line() looks each way, which bounds its cost */
#define SHORT_RUN_WORDS 2   /* a run that decodes to two 64-byte words is tried on the stack, with no view */

/* Of a long row of one digit, this many are decoded. Hex of hex doubles a row in each layer, so a secret's
 * first byte can be 2^SCAN_MAX_LAYERS of them. */
#define REPEAT_DIGITS 256

#define STRETCH_COST_WORDS 16 /* of a whole step, that take as long to map as one stretch alone */
#define WORK_PER_SHORT_RUN 30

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

/* Whether the blank at `next` stands between two lines of one run: as an indent, or for the line break. */
static bool ends_long_line(const struct view *view, enum run_kind kind, const uint8_t *next)
{
    size_t room = (size_t)(next - view->bytes.ptr);
    size_t breaks = 0;
    while (breaks < size_min(room, 2) && alphabets.line_break.has[*(next - breaks - 1)])
        breaks++;
    size_t width = breaks > 0 ? INDENTED_LINE_DIGITS : JOINED_LINE_DIGITS;
    if (room < breaks + width)
        return false;
    for (size_t back = breaks + width; back > breaks; back--)
        if (!is_digit_of(kind, *(next - back)))
            return false;
    return true;
}

/* Copies digits without the line breaks, and returns the end of the copy. It may overwrite 128 bytes past
 * that. */
static uint8_t *copy_digits(const uint8_t *bytes, size_t len, uint8_t *out)
{
    uint64_t breaks[STEP_WORDS];
    alphabets.kernels.classify(&alphabets.line_break, bytes, (len + 63) / 64, breaks);
    for (size_t word = 0; word * 64 < len; word++, bytes += 64) {
        size_t count = size_min(len - word * 64, 64);
        memcpy(out, bytes, 64);
        for (uint64_t left = breaks[word] & UINT64_MAX >> (64 - count); left; left &= left - 1) {
            size_t at = (size_t)__builtin_ctzll(left);
            memcpy(out-- + at, bytes + at + 1, 64);
        }
        out += count;
    }
    return out;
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
        end = copy_digits(step->bytes + *at, stop - *at, end);
        *at = stop;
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

static bool has_text_run(const struct patterns *patterns, slice bytes)
{
    size_t words = (bytes.len + 63) / 64;
    if (patterns->shortest == KERNEL_RUN_BYTES)
        return alphabets.kernels.find_run(&alphabets.text_like, bytes.ptr, words) < words;
    size_t row = 0;
    size_t wanted = size_max(patterns->shortest, CANARY_MIN_BYTES);
    for (size_t i = 0; i < bytes.len && row < wanted; i++)
        row = (row + 1) * alphabets.text_like.has[bytes.ptr[i]];
    return row == wanted;
}

/* Whether decoded bytes, with padding after them, show any sign of a secret or of another layer. */
static bool may_hold_secret(const struct patterns *patterns, slice bytes)
{
    if (has_text_run(patterns, bytes) ||
        alphabets.kernels.seek(&alphabets.magics, bytes.ptr, bytes.len) < bytes.len)
        return true;
    if (!patterns->has_binary)
        return false;
    CLEANUP(buf_free) struct buf hits = { 0 };
    return failed(keywords_find(patterns->keywords, bytes, 0, &hits)) || hits.len > 0 ||
           (patterns->canaries && canaries_find(patterns->canaries, bytes, 0, 0, bytes.len).canary);
}

static result open_child(struct view *view, enum run_kind kind, size_t alignment, uint64_t start,
                         struct view **child)
{
    TRY(view_open(view, VIEW_RUN, layers[kind].name, start, child));
    (*child)->kind = (uint8_t)kind;
    (*child)->alignment = (uint8_t)alignment;
    return OK;
}

/* Whether any alignment of a short run may hold a secret. One search of all of them, side by side, is much
 * quicker than one of each. */
static bool may_any_hold_secret(const struct patterns *patterns, enum run_kind kind, slice digits)
{
    uint8_t bytes[MAX_ALIGNMENTS * SHORT_RUN_WORDS * 64 + KERNEL_PADDING];
    size_t used = 0;
    for (size_t alignment = 0; alignment < layers[kind].group; alignment++) {
        size_t len = decoded_len(kind, digits.len, alignment);
        if (len < patterns->shortest)
            break;
        alphabets.kernels.decode(layers[kind].radix, digits.ptr + alignment, digits.len - alignment,
                                 bytes + used);
        used += len;
        bytes[used++] = PADDING_BYTE;
    }
    memset(bytes + used, PADDING_BYTE, 96);
    return used > 0 && may_hold_secret(patterns, slice_at(bytes, used));
}

/* Long names in source code are runs too. Most decode to noise at every alignment, and get no view. */
static result decode_short(struct view *view, enum run_kind kind, uint64_t start, slice digits)
{
    TRY(search_charge(view->search, WORK_PER_SHORT_RUN));
    if (!may_any_hold_secret(view->search->patterns, kind, digits))
        return OK;
    struct view *children[MAX_ALIGNMENTS] = { 0 };
    for (size_t alignment = 0; alignment < layers[kind].group; alignment++) {
        uint8_t bytes[SHORT_RUN_WORDS * 64 + KERNEL_PADDING];
        size_t len = decoded_len(kind, digits.len, alignment);
        if (len < view->search->patterns->shortest)
            break;
        alphabets.kernels.decode(layers[kind].radix, digits.ptr + alignment, digits.len - alignment, bytes);
        memset(bytes + len, PADDING_BYTE, 96); /* the kernels read to the end of a word, and a vector more */
        TRY(search_charge(view->search, WORK_PER_SHORT_RUN));
        if (!may_hold_secret(view->search->patterns, slice_at(bytes, len)))
            continue;
        TRY(open_child(view, kind, alignment, start, &children[alignment]));
        TRY(view_append(children[alignment], slice_at(bytes, len)));
    }
    for (size_t alignment = 0; alignment < layers[kind].group; alignment++)
        TRY(view_end_child(&children[alignment]));
    return OK;
}

/* Decodes new digits at one alignment. A copy of `run->latest` precedes them, so a group that was cut is
 * decoded again whole. */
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

/* A window cannot reach back to the start of a long compressed stream, so a run that holds one undoes escapes
 * itself, once it is half of VIEW_HISTORY_BYTES long. Moves `*at` past one escape, and appends the digit that
 * it may stand for. */
static bool read_escape_in_run(struct view *view, const struct step *step, enum run_kind kind, size_t *at,
                               uint8_t *digits, size_t *count)
{
    struct run *run = &view->runs[kind];
    if (*at >= step->len || !run->children[0] ||
        step->from < run->children[0]->start + VIEW_HISTORY_BYTES / 2)
        return false;
    struct escape escape = escape_read_nested(slice_at(step->bytes + *at, STEP_LOOKAHEAD), SIZE_MAX).escape;
    if (escape.len == 1 || (escape.out_len > 0 && !alphabets.digits[kind].has[escape.out[0]]) ||
        !(run->has_read_escape || run_is_unpacking(run)))
        return false;
    for (size_t alignment = 0; alignment < layers[kind].group; alignment++)
        run->children[alignment]->is_untraceable = true;
    run->has_read_escape = true;
    run->is_in_indent = escape.out[0] == '\n';
    if (is_digit_of(kind, escape.out[0]))
        digits[(*count)++] = escape.out[0];
    *at += escape.len;
    return true;
}

static result decode_long(struct view *view, enum run_kind kind, uint64_t start, slice digits, bool has_ended)
{
    struct run *run = &view->runs[kind];
    size_t group = layers[kind].group;
    if (!run->children[0]) {
        run->digits = 0;
        run->has_read_escape = false;
        for (size_t alignment = 0; alignment < group; alignment++)
            TRY(open_child(view, kind, alignment, start, &run->children[alignment]));
    }
    memcpy((uint8_t *)digits.ptr - sizeof run->latest, run->latest, sizeof run->latest);
    for (size_t alignment = 0; alignment < group; alignment++)
        TRY(decode_more(view, kind, digits, alignment));
    memcpy(run->latest, digits.ptr + digits.len - sizeof run->latest, sizeof run->latest);
    run->digits += digits.len;
    for (size_t alignment = 0; alignment < group; alignment++)
        TRY(has_ended ? view_end_child(&run->children[alignment])
                      : view_advance_child(run->children[alignment]));
    return OK;
}

/* A long row of one digit hides nothing, and 333... would decode as hex to itself without end. Moves `*at`
 * past such a row, and returns how many of its last digits to decode. */
static size_t skip_repeated_digit(const struct view *view, const struct step *step, size_t *at)
{
    const uint8_t *start = step->bytes + *at;
    const uint8_t *end = start;
    while (end < step->bytes + step->len && memcmp(end, end + 1, STEP_LOOKAHEAD) == 0)
        end += size_min(STEP_LOOKAHEAD, (size_t)(step->bytes + step->len - end));
    *at = (size_t)(end - step->bytes);
    size_t kept = 0;
    while (*start > '\r' && kept < size_min(REPEAT_DIGITS, (size_t)(end - view->bytes.ptr)) &&
           *(end - kept - 1) == *start)
        kept++;
    return kept;
}

/* Decodes the run that starts or goes on at `*at`, and moves past it. */
static result follow_run(struct view *view, struct step *step, const struct map *map, size_t *at)
{
    struct run *run = &view->runs[map->kind];
    struct buf *scratch = &view->search->scanner->digits;
    TRY(buf_reserve(scratch, sizeof run->latest + REPEAT_DIGITS + STEP_BYTES + KERNEL_PADDING));
    uint8_t *first = scratch->ptr + sizeof run->latest;
    size_t repeats = run->children[0] ? 0 : skip_repeated_digit(view, step, at);
    if (!run->children[0] && *at == step->len)
        return OK;
    uint64_t start = step->from + *at - repeats;
    if (repeats > 0)
        memset(first, step->bytes[*at], repeats);
    slice digits = slice_at(first, repeats);
    do
        digits.len += gather(view, step, map, at, first + digits.len);
    while (read_escape_in_run(view, step, map->kind, at, first, &digits.len));
    alphabets.kernels.digit_values(layers[map->kind].radix, first, digits.len);
    bool has_ended = *at < step->len || (step->is_last && view->has_ended);
    run->cursor = step->from + *at;
    run->is_in_indent &= !has_ended;
    if (map->kind == RUN_BASE64 && *at < step->len &&
        (run->children[0] || digits.len >= MARGINED_LINE_DIGITS))
        rare_escapes_note_run_end(view, step, *at);
    if (has_ended && !run->children[0] && decoded_len(map->kind, digits.len, 0) <= SHORT_RUN_WORDS * 64 - 2)
        return decode_short(view, map->kind, start, digits);
    return decode_long(view, map->kind, start, digits, has_ended);
}

/* The length of the run at `at` if it is a name or a path in one letter case, as LONG_CONSTANT_NAME is; or 0.
 * Base64 of a secret mixes the cases, and next to never has two signs. */
static size_t name_len(const struct step *step, size_t at)
{
    size_t len = bitmap_next(step->base64, UINT64_MAX, at, size_min(at + 64, step->len)) - at;
    if (len == 64 || at + len == step->len)
        return 0;
    uint64_t digits = 0, letters = 0, lower = 0, graphic = 0, run = ((uint64_t)1 << len) - 1;
    alphabets.kernels.classify_ascii(step->bytes + at, 1,
                                     &(struct ascii_maps){ &digits, &letters, &lower, &graphic });
    uint64_t signs = run & graphic & ~letters & ~digits;
    bool is_one_case = !(run & lower) || !(run & letters & ~lower);
    return is_one_case && (signs & (signs - 1)) ? len : 0;
}

static result follow_runs(struct view *view, struct step *step, const struct map *map)
{
    struct run *run = &view->runs[map->kind];
    size_t at = size_max(run->cursor, step->from) - step->from;
    if (run->children[0] && at <= step->len)
        TRY(follow_run(view, step, map, &at));
    struct sparse starts;
    sparse_init(&starts, map->starts, step->len);
    while ((at = sparse_next(&starts, at)) < step->len) {
        size_t skipped = map->kind == RUN_BASE64 ? name_len(step, at) : 0;
        at += skipped;
        if (skipped == 0)
            TRY(follow_run(view, step, map, &at));
    }
    return OK;
}

/* Fills the map for the words from `first` to `last`, and says whether a run starts in them. */
static bool fill_map(const struct step *step, struct map *map, size_t first, size_t last)
{
    alphabets.kernels.classify(&alphabets.digits[map->kind], step->bytes + first * 64, last - first + 1,
                               map->digits + first);
    return alphabets.kernels.erode(map->digits + first, last - first, map->shortest, map->starts + first);
}

static void start_map(const struct view *view, const struct step *step, enum run_kind kind, struct map *map)
{
    map->kind = kind;
    size_t bytes =
        size_max(view->search->patterns->shortest, CANARY_MIN_BYTES); /* or every short word would be a run */
    map->shortest = (bytes * 8 + layers[kind].radix - 1) / layers[kind].radix;
    memset(map->starts, 0, (step->words + 1) * sizeof *map->starts);
}

/* The words in which runs of base64 start. */
struct stretches {
    size_t count;
    uint16_t edges[STEP_WORDS + 2]; /* for each, its first word and the one after its last */
};

static void find_stretches(const struct step *step, const struct map *map, struct stretches *stretches)
{
    size_t count = 0;
    bool is_inside = false;
    for (size_t word = 0; word <= step->words; word++) {
        stretches->edges[count] = (uint16_t)word;
        count += (map->starts[word] != 0) != is_inside;
        is_inside = map->starts[word] != 0;
    }
    stretches->count = count / 2;
}

/* The other alphabets are subsets of base64's, so their runs lie within its runs. */
static result follow_inner_runs(struct view *view, struct step *step, const struct stretches *stretches,
                                enum run_kind kind)
{
    struct map map;
    start_map(view, step, kind, &map);
    bool is_open = view->runs[kind].children[0] != NULL;
    bool maps_all = is_open || stretches->count * STRETCH_COST_WORDS > step->words;
    for (size_t i = 0; !maps_all && i < stretches->count; i++)
        maps_all = fill_map(step, &map, stretches->edges[2 * i], stretches->edges[2 * i + 1]);
    bool has_runs = maps_all && fill_map(step, &map, 0, step->words);
    return is_open || has_runs ? follow_runs(view, step, &map) : OK;
}

result runs_step(struct view *view, struct step *step)
{
    struct map map;
    bool is_open = false;
    for (enum run_kind kind = 0; kind < RUN_KINDS; kind++)
        is_open |= view->runs[kind].children[0] != NULL;
    start_map(view, step, RUN_BASE64, &map);
    memcpy(map.digits, step->base64, (step->words + 1) * sizeof *map.digits);
    if (!alphabets.kernels.erode(map.digits, step->words, map.shortest, map.starts) && !is_open)
        return OK;
    struct stretches stretches;
    find_stretches(step, &map, &stretches);
    if (view_only_joins(view) && view->kind == ESCAPE_SEPARATOR)
        return follow_inner_runs(view, step, &stretches, RUN_HEX);
    for (enum run_kind kind = RUN_BASE64 + 1; kind < RUN_KINDS; kind++)
        TRY(follow_inner_runs(view, step, &stretches, kind));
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

/* Moves `mark` on by whole words of the parent, to somewhere before the digit numbered `first`. */
static struct mark skip_digits(const struct view *view, struct mark mark, uint64_t first)
{
    uint64_t digits[STEP_WORDS], breaks[STEP_WORDS];
    for (size_t words; (words = size_min(size_min(first - mark.digits, view_end(view->parent) - mark.in) / 64,
                                         STEP_WORDS)) > 0;) {
        const uint8_t *bytes = view_at(view->parent, mark.in);
        alphabets.kernels.classify(&alphabets.digits[view->kind], bytes, words, digits);
        alphabets.kernels.classify(&alphabets.line_break, bytes, words, breaks);
        for (size_t word = 0; word < words; word++)
            mark.digits += (uint64_t)__builtin_popcountll(digits[word] & ~breaks[word]);
        mark.in += words * 64;
    }
    return mark;
}

result runs_trace(struct view *view, uint64_t offset, slice patch, uint64_t *source, struct buf *out)
{
    const struct view *parent = view->parent;
    enum radix radix = layers[view->kind].radix;
    uint64_t first = view->alignment + offset * 8 / radix;
    uint64_t last = view->alignment + ((offset + size_max(patch.len, 1)) * 8 - 1) / radix;
    struct mark mark = view_trace_start(view, offset);
    if (mark.in < parent->base || mark.digits > first || view->is_untraceable)
        return FAIL(ERR_MISSING);
    TRY(search_charge(view->search, (first - mark.digits) / 4));
    mark = skip_digits(view, mark, first);
    for (; mark.digits <= last && mark.in < view_end(parent); mark.in++) {
        uint8_t byte = *view_at(parent, mark.in);
        bool is_digit = is_digit_of(view->kind, byte);
        if (is_digit && mark.digits == first) {
            view->last_traced = (struct mark){ offset, mark.in, mark.digits };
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

/* Whether the line that ends at `end` has a neighbour of its own width. */
static bool is_wrapped(const struct view *view, const uint8_t *start, const uint8_t *end)
{
    size_t period = (size_t)(end - start) + (*end == '\r' ? 2 : 1);
    return period > JOINED_LINE_DIGITS &&
           (((size_t)(end - view->bytes.ptr) + period < view->bytes.len && end[period] == *end) ||
            ((size_t)(start - view->bytes.ptr) > period && *(start - period - 1) == '\n'));
}

result runs_find_line(struct view *view, uint64_t offset, uint64_t *from, uint64_t *to)
{
    const struct view *parent = view->parent;
    uint64_t source = UINT64_MAX;
    TRY(runs_trace(view, offset, S(""), &source, NULL));
    if (source == UINT64_MAX)
        return FAIL(ERR_MISSING);
    const uint8_t *at = view_at(parent, source);
    size_t room = size_min(source - parent->base, MAX_LINE_DIGITS);
    const uint8_t *line_break = memrchr(at - room, '\n', room);
    const uint8_t *start = line_break ? line_break + 1 : at - room;
    const uint8_t *end = memchr(at, '\n', size_min(view_end(parent) - source, MAX_LINE_DIGITS));
    if (end && end[-1] == '\r')
        end--;
    if ((!line_break && !end) || (end && is_wrapped(parent, start, end)))
        return FAIL(ERR_MISSING);
    while (is_blank(*start))
        start++;
    enum radix radix = layers[view->kind].radix;
    uint64_t digit = offset * 8 / radix;
    *from = offset_before(digit, (size_t)(at - start), 0) * radix / 8;
    *to = end ? (digit + (size_t)(end - at)) * radix / 8 : UINT64_MAX;
    return OK;
}
