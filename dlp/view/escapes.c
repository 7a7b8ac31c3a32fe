/* Opens a window around each escape that could hide something, and decodes the window into a child view. Text
 * far from any such escape reads the same with and without the layer, so it is searched once. */
#include "dlp/match/lanes.h"
#include "dlp/match/sparse.h"
#include "dlp/view/pieces.h"
#include "dlp/view/stages.h"
#include "dlp/view/unescape.h"

#define WRAPPED_LINE_DIGITS 16 /* so many before an escaped line break are more likely base64 than a word */
#define DUMP_MARGIN 256        /* three lines of a hex dump, since one is recognised only some way in */
#define KERNING_REACH 2048     /* a PDF's line of text, which is recognised by the operator at its end */
#define NEAR_STEP_END 8        /* holds an escape such as \u000a, just before a keyword in the next step */
#define WORK_PER_ESCAPE 9

/* `bitmap` starts as the NULs. */
__attribute__((always_inline)) static inline void mark_units(const uint64_t *text, size_t words,
                                                             uint64_t *bitmap)
{
    for (size_t word = 0; word < words; word += LANES) {
        lanes letters = LANES_AT(text + word), more = LANES_AT(text + word + 1);
        lanes nuls = LANES_AT(bitmap + word) &
                     (LANES_AHEAD(LANES_AT(text + word - 1), letters, 63) | LANES_AHEAD(letters, more, 1));
        lanes more_nuls = LANES_AT(bitmap + word + 1) & (LANES_AHEAD(letters, more, 63) | more >> 1);
        /* Every other unit may be a zero-width one. */
        lanes near = LANES_AHEAD(nuls, more_nuls, 2) | LANES_AHEAD(nuls, more_nuls, 4);
        lanes more_near = more_nuls >> 2 | more_nuls >> 4;
        LANES_AT(bitmap + word) =
            nuls & near & LANES_AHEAD(near, more_near, 4) & LANES_AHEAD(near, more_near, 8);
    }
}

LANES_FUNCTION(mark_utf16, mark_units, (const uint64_t *text, size_t words, uint64_t *bitmap),
               (text, words, bitmap))

/* Marks where four NULs stand beside letters, two or four bytes apart: ASCII in UTF-16 or UTF-32. */
static void find_utf16(const struct view *view, const struct step *step, uint64_t *bitmap)
{
    uint64_t text[1 + STEP_WORDS + 1];
    text[0] = step->from > view->base && alphabets.text.has[step->bytes[-1]] ? UINT64_MAX : 0;
    memcpy(text + 1, step->text, (step->words + 1) * sizeof *text);
    alphabets.kernels.classify(&alphabets.nul, step->bytes, step->words + 1, bitmap);
    for (size_t word = step->words + 1; word % LANES != 1; word++)
        text[1 + word] = bitmap[word] = 0;
    mark_utf16(text + 1, step->words, bitmap);
}

/* Whether the digit at `at` ends a line of base64 that goes on after an escaped line break. */
static bool ends_wrapped_line(const struct view *view, const uint8_t *at)
{
    /* Most lines of source code end in a short word, and the next one is indented. */
    bool goes_on = is_digit_of(RUN_BASE64, at[3]) | (at[3] == '\\');
    bool may_be_long = at - view->bytes.ptr >= WRAPPED_LINE_DIGITS &&
                       alphabets.digits[RUN_BASE64].has[at[-4]] & alphabets.digits[RUN_BASE64].has[at[-8]] &
                           alphabets.digits[RUN_BASE64].has[at[-12]];
    if (!(goes_on | may_be_long))
        return false;
    size_t before = 0;
    size_t room = size_min((size_t)(at - view->bytes.ptr) + 1, WRAPPED_LINE_DIGITS);
    while (before < room && is_digit_of(RUN_BASE64, *(at - before)))
        before++;
    size_t digits = before;
    size_t wanted = view->search->patterns->shortest * 4 / 3;
    for (size_t i = 1; before > 0 && before < WRAPPED_LINE_DIGITS && digits < wanted && i < STEP_LOOKAHEAD;
         i++) {
        if (at[i] == '\\')
            i += at[i + 1] == 'n' || at[i + 1] == 'r';
        else if (at[i - 1] != '\\' && is_digit_of(RUN_BASE64, at[i]))
            digits++;
        else
            return false;
    }
    return before > 0;
}

/* \n, \" and the like are everywhere in JSON, and hide nothing unless they touch a match or break a run. */
static bool json_needs_window(const struct view *view, const uint8_t *at, bool is_near_match)
{
    bool is_due = view->undecoded_kinds & 1U << ESCAPE_JSON;
    if (at[0] == '=') /* a soft line break of quoted-printable */
        return at[1] == '\\' && (at[2] == 'n' || at[2] == 'r');
    if (at[0] != '\\')
        return at[1] == '\\' && (at[2] == 'n' || at[2] == 'r' || at[2] == '\\') &&
               ends_wrapped_line(view, at);
    if (!is_due && !is_near_match)
        return false;
    struct escape escape = escape_layers[ESCAPE_JSON].read(at);
    return escape.len > 2 || at[1] == '/' ? is_due && escape.len > 0 : is_near_match && escape.len > 0;
}

static bool needs_window(const struct view *view, enum escape_kind kind, const uint8_t *at,
                         bool is_near_match)
{
    if (kind == ESCAPE_JSON)
        return json_needs_window(view, at, is_near_match);
    return kind == ESCAPE_UTF16 || kind == ESCAPE_MARGIN || escape_layers[kind].read(at).len > 0;
}

static result decode_until(struct view *view, enum escape_kind kind, uint64_t until)
{
    struct window *window = &view->windows[kind];
    struct view *child = window->child;
    if (window->cursor >= until)
        return OK;
    uint8_t *start = NULL;
    TRY(view_reserve(child, until - window->cursor + ESCAPE_MAX_BYTES, &start));
    struct unescaping text = {
        .first = view->bytes.ptr,
        .at = view_at(view, window->cursor),
        .until = view_at(view, until),
        .cut = view->has_ended || kind == ESCAPE_SPLIT ? NULL : buf_end(&view->bytes),
        .is_flushing = view->must_flush,
        .out = start,
    };
    escape_layers[kind].decode(&text);
    window->cursor = view->base + (size_t)(text.at - text.first);
    child->undecoded_kinds |= text.exposed_kinds;
    view_commit(child, (size_t)(text.out - start));
    TRY(search_charge(view->search, WORK_PER_ESCAPE * text.escapes));
    return view_mark(child, (struct mark){ view_end(child), window->cursor });
}

/* A window goes on to the end of its last token. Returns that end, or `limit` if that comes first. */
static uint64_t find_end(const struct view *view, struct window *window, uint64_t limit)
{
    while (window->until < limit && alphabets.token.has[*view_at(view, window->until)])
        window->until++;
    return size_min(window->until, limit);
}

/* Closes the window if it ends before `limit`. */
static result close_before(struct view *view, enum escape_kind kind, uint64_t limit)
{
    struct window *window = &view->windows[kind];
    if (!window->child || find_end(view, window, limit) == limit)
        return OK;
    TRY(decode_until(view, kind, window->until));
    return view_end_child(&window->child);
}

static result open_window(struct view *view, enum escape_kind kind, uint64_t start)
{
    struct window *window = &view->windows[kind];
    window->cursor = start;
    TRY(view_open(view, VIEW_ESCAPES, escape_layers[kind].name, start, &window->child));
    window->child->kind = (uint8_t)kind;
    window->child->escape_depths[kind]++;
    /* A layer that drops bytes joins their neighbours, which may form an escape of any kind. The others leave
     * earlier kinds to the parent. */
    if (kind >= ESCAPE_JSON)
        window->child->undecoded_kinds = (uint16_t)(UINT16_MAX << kind);
    return OK;
}

static size_t margin_of(const struct view *view, enum escape_kind kind)
{
    return size_max(view->search->patterns->margin,
                    kind == ESCAPE_SEPARATOR || kind == ESCAPE_DECIMAL ? DUMP_MARGIN : 0);
}

/* Where the window of an escape at `offset` starts, before it is widened to a whole token. */
static uint64_t start_for(const struct view *view, enum escape_kind kind, uint64_t offset)
{
    size_t reach = kind == ESCAPE_KERNING || kind == ESCAPE_GLYPH ? KERNING_REACH : 0;
    return offset_before(offset, size_max(margin_of(view, kind), reach), view->base);
}

static result open_around(struct view *view, enum escape_kind kind, uint64_t offset)
{
    struct window *window = &view->windows[kind];
    uint64_t start = start_for(view, kind, offset);
    TRY(close_before(view, kind, start));
    window->until = size_max(window->until, escapes_covered_until(offset) + margin_of(view, kind));
    if (window->child)
        return OK;
    while (start > view->base && alphabets.token.has[*view_at(view, start - 1)])
        start--;
    return open_window(view, kind, start);
}

result escapes_decode_range(struct view *view, enum escape_kind kind, uint64_t from, uint64_t to)
{
    TRY(open_window(view, kind, from));
    TRY(decode_until(view, kind, to));
    return view_end_child(&view->windows[kind].child);
}

/* Depth is counted for each kind, since ordinary text may hold a few levels of each side by side. Twice the
 * limit bounds their sum. */
static bool is_too_deep(const struct view *view, enum escape_kind kind)
{
    size_t all = 0;
    for (enum escape_kind each = 0; each < ESCAPE_KINDS; each++)
        all += view->escape_depths[each];
    return view->escape_depths[kind] >= SCAN_MAX_LAYERS || all >= 2 * (size_t)SCAN_MAX_LAYERS;
}

/* Past SCAN_MAX_LAYERS, refuses an escape that hides a character, but not a row of backslashes. */
static result check_depth(struct view *view, enum escape_kind kind, const uint8_t *at)
{
    bool hides = kind >= ESCAPE_JSON && kind < ESCAPE_DECIMAL && escape_layers[kind].read(at).len > 2;
    return hides ? search_refuse_depth(view->search) : OK;
}

result escapes_open(struct view *view, enum escape_kind kind, uint64_t offset)
{
    return is_too_deep(view, kind) ? check_depth(view, kind, view_at(view, offset))
                                   : open_around(view, kind, offset);
}

static result follow(struct view *view, const struct step *step, enum escape_kind kind,
                     const uint64_t *bitmap)
{
    struct sparse candidates;
    sparse_init(&candidates, bitmap, step->len);
    for (size_t at = 0; (at = sparse_next(&candidates, at)) < step->len; at++) {
        if (!needs_window(view, kind, step->bytes + at,
                          step->is_near_match[at / 64] ||
                              (at + NEAR_STEP_END >= step->len && !step->is_last)))
            continue;
        if (is_too_deep(view, kind)) {
            TRY(check_depth(view, kind, step->bytes + at));
            continue;
        }
        TRY(open_around(view, kind, step->from + at));
        at = escapes_covered_until(step->from + at) - step->from - 1;
    }
    return OK;
}

/* A window stays open while that of a later escape could join it, or a block's edge would keep them apart. */
static result finish_step(struct view *view, const struct step *step, enum escape_kind kind)
{
    struct window *window = &view->windows[kind];
    uint64_t to = step->from + step->len;
    if (!step->is_last)
        TRY(close_before(view, kind, start_for(view, kind, to)));
    if (!window->child)
        return OK;
    TRY(decode_until(view, kind, find_end(view, window, to)));
    return step->is_last && view->has_ended ? view_end_child(&window->child)
                                            : view_advance_child(window->child);
}

/* Drops the candidates that are none of `signs`, unless they are digits among WRAPPED_LINE_DIGITS digits and
 * signs in a row. That is the least that ends_wrapped_line() asks for, and few lines of source code end so.
 */
__attribute__((always_inline)) static inline void
drop_line_ends(const uint64_t *digits, const uint64_t *signs, size_t words, uint64_t *bitmap)
{
    _Static_assert(WRAPPED_LINE_DIGITS == 16, "for LANES_ERODE_16");
    for (size_t word = 1; word + LANES <= words; word += LANES) {
        lanes before = LANES_AT(digits + word - 1) | LANES_AT(signs + word - 1);
        lanes these = LANES_AT(digits + word) | LANES_AT(signs + word);
        lanes after = LANES_AT(digits + word + 1) | LANES_AT(signs + word + 1);
        lanes rows = LANES_AHEAD(before, these, 64 - 15), more_rows = LANES_AHEAD(these, after, 64 - 15);
        LANES_ERODE_16(rows, more_rows); /* now the ends of rows */
        lanes far = ~rows, more_far = ~more_rows;
        LANES_ERODE_16(far, more_far);
        LANES_AT(bitmap + word) &= LANES_AT(signs + word) | (LANES_AT(digits + word) & ~far);
    }
}

LANES_FUNCTION(drop_short_line_ends, drop_line_ends,
               (const uint64_t *digits, const uint64_t *signs, size_t words, uint64_t *bitmap),
               (digits, signs, words, bitmap))

static result follow_json(struct view *view, struct step *step, uint64_t *bitmap)
{
    const struct patterns *patterns = view->search->patterns;
    uint64_t signs[STEP_WORDS + 1];
    alphabets.kernels.classify(&alphabets.json_signs, step->bytes, step->words + 1, signs);
    if (patterns->shortest * 4 / 3 >= WRAPPED_LINE_DIGITS)
        drop_short_line_ends(step->base64, signs, step->words, bitmap);
    if (patterns->has_escapable && view->undecoded_kinds & 1U << ESCAPE_JSON)
        memset(step->is_near_match, true, step->words);
    for (size_t word = 0; word < step->words; word++) {
        /* The step's last bytes may come just before a keyword that the next step finds. */
        bool is_near_end = !step->is_last & ((word + 1) * 64 + NEAR_STEP_END > step->len);
        bitmap[word] |= signs[word] & -(uint64_t)(step->is_near_match[word] | is_near_end);
    }
    return follow(view, step, ESCAPE_JSON, bitmap);
}

static result follow_percents(struct view *view, const struct step *step, const uint64_t *candidates)
{
    uint64_t bitmap[STEP_WORDS];
    alphabets.kernels.classify(&alphabets.percent, step->bytes, step->words, bitmap);
    for (size_t word = 0; word < step->words; word++)
        bitmap[word] &= candidates[word];
    return follow(view, step, ESCAPE_PERCENT, bitmap);
}

static result follow_all(struct view *view, struct step *step)
{
    uint64_t bitmap[STEP_WORDS + 1];
    if (!step->is_all_text && view->undecoded_kinds & 1U << ESCAPE_UTF16 &&
        memchr(step->bytes, 0, step->len)) {
        find_utf16(view, step, bitmap);
        TRY(follow(view, step, ESCAPE_UTF16, bitmap));
    }
    bool has_percent = !step->is_all_base64 && memchr(step->bytes, '%', step->len);
    bool has_backslash = memchr(step->bytes, '\\', step->len + 1);
    if (step->is_all_text && !has_percent && !has_backslash)
        return OK;
    alphabets.kernels.sieve_all(&alphabets.escapes, step->bytes, step->words, bitmap);
    if (!step->is_all_text && view->undecoded_kinds & 1U << ESCAPE_ZERO_WIDTH)
        TRY(follow(view, step, ESCAPE_ZERO_WIDTH, bitmap));
    for (size_t word = 0; !step->is_all_text && word < step->words; word++)
        bitmap[word] = step->has_text[word] ? bitmap[word] : 0;
    if (has_percent && view->undecoded_kinds & 1U << ESCAPE_PERCENT)
        TRY(follow_percents(view, step, bitmap));
    return has_backslash ? follow_json(view, step, bitmap) : OK;
}

result escapes_step(struct view *view, struct step *step)
{
    if (step->has_margins)
        TRY(follow(view, step, ESCAPE_MARGIN, step->margins));
    TRY(follow_all(view, step));
    for (enum escape_kind kind = 0; kind < ESCAPE_KINDS; kind++)
        if (view->windows[kind].child)
            TRY(finish_step(view, step, kind));
    return OK;
}

result escapes_trace(struct view *view, uint64_t offset, slice patch, uint64_t *source, struct buf *out)
{
    const struct view *parent = view->parent;
    struct mark mark = view_trace_start(view, offset);
    if (mark.in < parent->base || mark.out > offset)
        return FAIL(ERR_MISSING);
    TRY(search_charge(view->search, (offset - mark.out) * 2));
    while (mark.out < offset + size_max(patch.len, 1) && mark.in < view_end(parent)) {
        struct escape escape = escape_read(view->kind, parent->bytes.ptr, view_at(parent, mark.in));
        size_t len = escape.len ? escape.len : 1;
        size_t out_len = escape.len ? escape.out_len : 1;
        if (mark.out <= offset) {
            view->last_traced = mark;
            *source = mark.in;
            buf_truncate(out, 0);
        }
        if (mark.out + out_len > offset && patch.len > 0) {
            TRY(buf_put(out, slice_at(view_at(parent, mark.in), len)));
            size_t at = size_max(mark.out, offset) - offset;
            bool is_changed = out_len > 0 && patch.ptr[at] != *view_at(view, offset + at);
            if (is_changed && escape.len == 0)
                buf_end(out)[-1] = patch.ptr[at];
            else if (is_changed)
                escape_rewrite(view->kind, buf_end(out) - len, len, patch.ptr[at]);
        }
        mark.in += len;
        mark.out += out_len;
    }
    return OK;
}
