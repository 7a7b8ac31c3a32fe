/* Recognises the layers of dlp/layer.h by their magic numbers, and runs their decoders. */
#include "dlp/view/stages.h"

#define OUTPUT_ROOM STEP_BYTES

/* A false start is a magic number that occurs by chance. Its decoder may consume this much before it fails: a
 * zstd block of 128 KiB, or a zip's name and extra field of 64 KiB each, with their headers. */
#define REWIND_BYTES (132 * KIB)

#define WORK_PER_OPENING 500
#define WORK_PER_GUESS 20
#define WORK_PER_CALL 100
#define WORK_PER_OUTPUT_BYTE 3
#define WORK_PER_READ_BYTE 4

void unpacking_close(struct unpacking *unpacking)
{
    if (unpacking->layer)
        unpacking->kind->close(unpacking->layer);
    unpacking->layer = NULL;
}

result unpacking_open(struct view *view, struct unpacking *unpacking, const struct layer_kind *kind,
                      uint64_t start)
{
    *unpacking =
        (struct unpacking){ .kind = kind, .start = start, .cursor = start, .child = unpacking->child };
    TRY(search_charge(view->search, WORK_PER_OPENING));
    return kind->open(&view->search->resources, &unpacking->layer);
}

result unpacking_step(struct view *view, struct unpacking *unpacking, struct layer_step *step)
{
    step->in = slice_at(view_at(view, unpacking->cursor), view_end(view) - unpacking->cursor);
    step->ended = view->has_ended;
    step->may_wait = !view->has_ended && !view->must_flush;
    /* A layer directly inside its own kind is not flushed, or false starts in a row would nest. */
    step->is_flushing = view->must_flush && view->layer != unpacking->kind->name;
    step->problem = view->search->cause;
    TRY(unpacking->kind->step(unpacking->layer, step));
    unpacking->cursor = view_end(view) - step->in.len;
    if (step->status == LAYER_WANTS_INPUT && step->ended)
        step->status = LAYER_BROKEN;
    return search_charge(view->search, WORK_PER_CALL);
}

static result open_member(struct view *view)
{
    struct unpacking *packed = &view->packed;
    TRY(view_open(view, VIEW_PACKED, packed->kind->name, packed->start, &packed->child));
    struct view *child = packed->child;
    child->codings_left = view->codings_left - (view->codings_left > 0);
    child->is_body = view->codings_left == 1;
    TRY(view_mark(child, (struct mark){ 0, packed->start + packed->layer->settled }));
    return buf_put(&child->member, slice_of(packed->layer->member));
}

static result end_declared(struct view *view, enum layer_status status)
{
    struct unpacking *packed = &view->packed;
    if (status == LAYER_BROKEN || packed->cursor == packed->start)
        return problem_set(
            view->search->cause, ERR_UNSCANNABLE,
            "its Content-Encoding says %s, but the data is damaged, cut short or something else",
            packed->kind->codings[0]);
    unpacking_close(packed);
    return OK;
}

/* Where the search for magics would go on if the open layer broke now. */
static uint64_t rewind_point(const struct view *view)
{
    return offset_before(view->packed.cursor, REWIND_BYTES, view->packed.start);
}

/* Ends a layer that no header declared. After a false start its input is searched again, since that may hold
 * a real layer. An archive that broke after some members counts as real. */
static result end_recognised(struct view *view, enum layer_status status)
{
    struct unpacking *packed = &view->packed;
    bool was_real = packed->was_real = status == LAYER_DONE || packed->members > 1;
    if (was_real && view->depth >= SCAN_MAX_LAYERS && packed->produced > 0)
        return search_refuse_depth(view->search);
    uint64_t next = was_real ? packed->cursor : rewind_point(view);
    view->magic_cursor = size_max(view->magic_cursor, next);
    unpacking_close(packed);
    TRY(search_charge(view->search, packed->cursor - next));
    return view_end_child(&packed->child);
}

static result decode_some(struct view *view, struct layer_step *step)
{
    struct search *search = view->search;
    struct unpacking *packed = &view->packed;
    if (!packed->child)
        TRY(open_member(view));
    struct view *child = packed->child;
    TRY(view_reserve(child, step->room, &step->out));
    uint64_t cursor = packed->cursor;
    TRY(unpacking_step(view, packed, step));
    if (child->is_body && search->mask_target)
        TRY(buf_put(&search->mask_target->recent, slice_at(step->out, step->produced)));
    view_commit(child, step->produced);
    packed->produced += step->produced;
    TRY(search_count_decoded(search, step->produced + step->unseen));
    if (step->is_revision)
        search->decoded -= step->produced - step->produced / LAYER_REVISION_SHARE;
    TRY(search_charge(search, (step->produced + step->unseen) * WORK_PER_OUTPUT_BYTE));
    /* Reading input or a spool takes time but may give no output. That shortens the turn, and does not count
     * toward the limit on work. */
    bool is_silent = step->status == LAYER_HAS_MORE && step->produced + step->unseen == 0;
    uint64_t work = (packed->cursor - cursor) * WORK_PER_READ_BYTE + (is_silent ? step->room : 0);
    search->turn_end -= size_min(search->turn_end, work + step->extra_ns);
    return view_mark(child, (struct mark){ view_end(child), packed->start + packed->layer->settled });
}

/* Runs the open decoder until it ends, needs input or must pause. */
static result decode(struct view *view)
{
    struct unpacking *packed = &view->packed;
    while (packed->layer && !view->is_busy) {
        struct layer_step step = { .room = OUTPUT_ROOM };
        TRY(decode_some(view, &step));
        if (step.status == LAYER_BROKEN &&
            view->codings_left > 0) /* report a secret rather than the damage */
            TRY(view_advance_child(packed->child));
        packed->members += step.status == LAYER_MEMBER;
        if (step.status == LAYER_MEMBER && view->codings_left == 0)
            TRY(view_end_child(&packed->child));
        else if (step.status >= LAYER_DONE)
            TRY(view->codings_left > 0 ? end_declared(view, step.status) : end_recognised(view, step.status));
        if (packed->child)
            TRY(view_advance_child(packed->child));
        if (step.status == LAYER_WANTS_INPUT)
            break;
        view->is_busy |= search_must_pause(view->search);
    }
    return OK;
}

static result decode_declared(struct view *view)
{
    struct unpacking *packed = &view->packed;
    do {
        if (!packed->layer && packed->cursor < view_end(view))
            TRY(unpacking_open(view, packed, view->search->codings[view->codings_left - 1], packed->cursor));
        TRY(decode(view));
    } while (!packed->layer && packed->cursor < view_end(view) && !view->is_busy);
    view->magic_cursor = packed->cursor;
    return view->has_ended && !view->is_busy ? view_end_child(&packed->child) : OK;
}

enum guess {
    GUESS_NO,
    GUESS_YES,
    GUESS_LATER, /* more bytes are needed to tell */
};

static enum guess guess(struct view *view, const struct layer_kind *kind, const struct layer_magic *magic,
                        uint64_t offset)
{
    slice rest = slice_at(view_at(view, offset), view_end(view) - offset);
    if (offset < view->base + magic->offset || !slice_starts(rest, slice_take(magic->bytes, rest.len)))
        return GUESS_NO;
    uint64_t start = offset - magic->offset;
    const struct unpacking *container = kind->is_in_place ? containers_latest(view, kind) : NULL;
    if (container && start < container->cursor)
        return GUESS_NO;
    if (container && container->layer) /* the open container may yet claim these bytes */
        return GUESS_LATER;
    slice head = slice_take(slice_at(view_at(view, start), view_end(view) - start), kind->head_len);
    bool is_short = !view->has_ended && (head.len < kind->head_len || rest.len < magic->bytes.len);
    if (is_short && !view->must_flush)
        return GUESS_LATER;
    if (rest.len >= magic->bytes.len && (!kind->recognise || kind->recognise(head)))
        return GUESS_YES;
    return is_short ? GUESS_LATER : GUESS_NO;
}

/* Opens the layer whose magic is at `offset`, if there is one. */
static result try_kinds(struct view *view, uint64_t offset, bool is_leading, enum guess *best)
{
    uint8_t first = *view_at(view, offset);
    *best = GUESS_NO;
    /* Its bytes are the parent's, less a few. Such a view is also opened in case of need at a block's end, so
     * a layer that was read in it would be whole or damaged according to where the blocks end. */
    if (view_only_joins(view))
        return OK;
    for (uint32_t kinds = alphabets.kinds_by_magic[first]; kinds; kinds &= kinds - 1) {
        const struct layer_kind *kind = layer_kinds[__builtin_ctz(kinds)];
        const struct layer_magic *magic = kind->magics;
        for (; magic < kind->magics + COUNT_OF(kind->magics) && magic->bytes.len > 0; magic++) {
            if (magic->bytes.ptr[0] != first || (kind->is_leading && !is_leading))
                continue;
            *best = guess(view, kind, magic, offset);
            if (*best == GUESS_NO)
                continue;
            if (*best == GUESS_LATER)
                return OK;
            if (view->depth > SCAN_MAX_LAYERS) /* a layer inside shows that this view is not noise */
                return search_refuse_depth(view->search);
            return kind->is_in_place ? containers_open(view, kind, offset - magic->offset)
                                     : unpacking_open(view, &view->packed, kind, offset - magic->offset);
        }
    }
    return search_charge(view->search, WORK_PER_GUESS);
}

/* A window around an escape may start at any byte. */
static bool starts_like_a_file(const struct view *view)
{
    return view->source != VIEW_ESCAPES || (view->start == 0 && starts_like_a_file(view->parent));
}

/* Looks for magics until a decoder opens or the bytes run out. */
static result seek(struct view *view)
{
    uint64_t limit = offset_before(view_end(view), view->has_ended ? 0 : 2, 0); /* the sieve reads three */
    while (!view->packed.layer && view->magic_cursor < limit) {
        uint64_t leading =
            view->magic_cursor == 0 && starts_like_a_file(view) ? 0 : containers_next_member(view);
        view->magic_cursor += alphabets.kernels.seek(&alphabets.magics, view_at(view, view->magic_cursor),
                                                     size_min(limit, leading) - view->magic_cursor);
        if (view->magic_cursor == limit)
            break;
        enum guess best = GUESS_NO;
        const uint8_t *at = view_at(view, view->magic_cursor);
        if (kernels_is_zlib_header(at) || sieve_passes(&alphabets.magics, at) ||
            sieve_passes(&alphabets.leading_magics, at))
            TRY(try_kinds(view, view->magic_cursor, view->magic_cursor == leading, &best));
        if (best == GUESS_LATER)
            break;
        view->magic_cursor++;
    }
    return OK;
}

result packed_advance(struct view *view)
{
    if (view->codings_left > 0)
        return decode_declared(view);
    TRY(containers_read(view));
    for (;;) {
        TRY(decode(view));
        if (view->packed.layer || view->is_busy)
            return OK;
        TRY(seek(view));
        if (!view->packed.layer)
            return OK;
    }
}

/* The first offset at which a layer may yet be recognised. */
static uint64_t first_unrecognised(const struct view *view)
{
    return view->packed.layer && view->codings_left == 0 ? rewind_point(view) : view->magic_cursor;
}

uint64_t packed_hold(const struct view *view)
{
    const struct unpacking *packed = &view->packed;
    return size_min(first_unrecognised(view),
                    packed->layer ? packed->start + packed->layer->settled : UINT64_MAX);
}

uint64_t packed_first_needed(const struct view *view)
{
    return size_min(first_unrecognised(view), containers_first_needed(view));
}

/* Most false starts fail before any output, and within 1 KiB. */
bool packed_is_open_below(const struct view *view)
{
    bool is_open =
        view->packed.layer && (view->packed.produced > 0 || view_end(view) > view->packed.start + KIB);
    for (const struct view *child = view->children; child && !is_open; child = child->next)
        is_open = packed_is_open_below(child);
    return is_open;
}

bool packed_covers(const struct view *view, uint64_t offset)
{
    const struct unpacking *packed = &view->packed;
    return offset >= packed->start && (packed->layer || (packed->was_real && offset < packed->cursor));
}
