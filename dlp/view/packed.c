/* Recognises the layers of dlp/layer.h by their magics, and runs their decoders. */
#include "base/memory.h"
#include "dlp/view/stages.h"

#define OUTPUT_ROOM (16 * KIB)
#define PROBATION_BYTES (66 * KIB) /* a false start may swallow one stored deflate block before it breaks */
#define WORK_PER_OPENING 500
#define WORK_PER_CALL 100
#define WORK_PER_OUTPUT_BYTE 3
#define WORK_PER_READ_BYTE 4

/* From `offset` on, the bytes belong to this member, or to none. */
struct label {
    uint64_t offset;
    char name[LAYER_MEMBER_SIZE];
};

/* One in-place kind in a view. It serves each layer of that kind in turn. */
struct container {
    struct unpacking unpacking;
    struct buf labels;
    size_t labels_sought; /* how many were tried as the start of a leading layer */
    struct container *next;
};

static size_t labels_of(const struct container *container, const struct label **labels)
{
    *labels = (const void *)container->labels.ptr;
    return container->labels.len / sizeof **labels;
}

static void close_layer(struct unpacking *unpacking)
{
    if (unpacking->layer)
        unpacking->kind->close(unpacking->layer);
    unpacking->layer = NULL;
}

static result open_layer(struct view *view, struct unpacking *unpacking, const struct layer_kind *kind,
                         uint64_t start)
{
    *unpacking =
        (struct unpacking){ .kind = kind, .start = start, .cursor = start, .child = unpacking->child };
    TRY(search_charge(view->search, WORK_PER_OPENING));
    return kind->open(&view->search->means, &unpacking->layer);
}

static result call_decoder(struct view *view, struct unpacking *unpacking, struct layer_step *step)
{
    step->in = slice_at(view_at(view, unpacking->cursor), view_end(view) - unpacking->cursor);
    step->ended = view->has_ended;
    step->problem = view->search->cause;
    TRY(unpacking->kind->step(unpacking->layer, step));
    unpacking->cursor = view_end(view) - step->in.len;
    if (step->status == LAYER_WANTS_INPUT && step->ended)
        step->status = LAYER_BROKEN;
    return search_charge(view->search, WORK_PER_CALL);
}

static result read_container(struct view *view, struct container *container)
{
    struct unpacking *unpacking = &container->unpacking;
    while (unpacking->layer) {
        struct layer_step step = { .room = OUTPUT_ROOM };
        TRY(call_decoder(view, unpacking, &step));
        if (step.status == LAYER_WANTS_INPUT)
            break;
        if (step.status == LAYER_HAS_MORE)
            continue;
        struct label label = { unpacking->cursor };
        if (step.status == LAYER_MEMBER)
            memcpy(label.name, unpacking->layer->member, sizeof label.name);
        else
            close_layer(unpacking);
        TRY(buf_put(&container->labels, slice_at(&label, sizeof label)));
    }
    return OK;
}

static struct container **container_link(struct view *view, const struct layer_kind *kind)
{
    struct container **link = &view->containers;
    while (*link && (*link)->unpacking.kind != kind)
        link = &(*link)->next;
    return link;
}

static result open_container(struct view *view, const struct layer_kind *kind, uint64_t start)
{
    struct container **link = container_link(view, kind);
    if (!*link)
        *link = NEW(struct container);
    if (!*link)
        return FAIL(ERR_MEMORY);
    TRY(open_layer(view, &(*link)->unpacking, kind, start));
    return read_container(view, *link);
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
    close_layer(packed);
    return OK;
}

/* What a false start swallowed may hold a real layer. An archive that broke after some members was real. */
static result end_recognised(struct view *view, enum layer_status status)
{
    struct unpacking *packed = &view->packed;
    bool was_real = packed->was_real = status == LAYER_DONE || packed->members > 1;
    if (was_real && view->depth >= SCAN_MAX_LAYERS && packed->produced > 0)
        return search_refuse_depth(view->search);
    view->sought = size_max(view->sought, was_real ? packed->cursor : view->base);
    close_layer(packed);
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
    TRY(call_decoder(view, packed, step));
    if (child->is_body && search->canvas)
        TRY(buf_put(&search->canvas->recent, slice_at(step->out, step->produced)));
    view_commit(child, step->produced);
    packed->produced += step->produced;
    TRY(search_count_decoded(search, step->produced + step->unseen));
    TRY(search_charge(search, (step->produced + step->unseen) * WORK_PER_OUTPUT_BYTE));
    /* Reading input and passing over a spool take time but may show no output. They shorten the turn alone.
     */
    bool is_silent = step->status == LAYER_HAS_MORE && step->produced + step->unseen == 0;
    uint64_t work = (packed->cursor - cursor) * WORK_PER_READ_BYTE + (is_silent ? step->room : 0);
    search->turn_end -= size_min(search->turn_end, work);
    return view_mark(child, (struct mark){ view_end(child), packed->start + packed->layer->settled });
}

/* Runs the open decoder until it ends, starves or must pause. */
static result decode(struct view *view)
{
    struct unpacking *packed = &view->packed;
    while (packed->layer && !view->is_busy) {
        struct layer_step step = { .room = OUTPUT_ROOM };
        TRY(decode_some(view, &step));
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
            TRY(open_layer(view, packed, view->search->codings[view->codings_left - 1], packed->cursor));
        TRY(decode(view));
    } while (!packed->layer && packed->cursor < view_end(view) && !view->is_busy);
    view->sought = packed->cursor;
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
    const struct container *container = kind->is_in_place ? *container_link(view, kind) : NULL;
    if (container && (container->unpacking.layer || start < container->unpacking.cursor))
        return GUESS_NO;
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
    for (const struct layer_kind *const *next = layer_kinds; *next; next++) {
        const struct layer_kind *kind = *next;
        const struct layer_magic *magic = kind->magics;
        for (; magic < kind->magics + COUNT_OF(kind->magics) && magic->bytes.len > 0; magic++) {
            if (magic->bytes.ptr[0] != first || (kind->is_leading && !is_leading))
                continue;
            *best = guess(view, kind, magic, offset);
            if (*best == GUESS_NO)
                continue;
            if (*best == GUESS_LATER)
                return OK;
            if (view->depth > SCAN_MAX_LAYERS) /* so it was a real layer that this view came from */
                return search_refuse_depth(view->search);
            return kind->is_in_place ? open_container(view, kind, offset - magic->offset)
                                     : open_layer(view, &view->packed, kind, offset - magic->offset);
        }
    }
    return search_charge(view->search, 20);
}

/* The next place where a leading layer may start. */
static uint64_t next_leading(struct view *view)
{
    uint64_t next = view->sought == 0 ? 0 : UINT64_MAX;
    for (struct container *container = view->containers; container; container = container->next) {
        const struct label *labels = NULL;
        size_t count = labels_of(container, &labels);
        size_t *at = &container->labels_sought;
        while (*at < count && (labels[*at].offset < view->sought || !*labels[*at].name))
            ++*at;
        if (*at < count)
            next = size_min(next, labels[*at].offset);
    }
    return next;
}

/* Looks for magics until a decoder opens or the bytes run out. */
static result seek(struct view *view)
{
    uint64_t limit = offset_before(view_end(view), view->has_ended ? 0 : 2, 0); /* the sieve reads three */
    while (!view->packed.layer && view->sought < limit) {
        uint64_t leading = next_leading(view);
        view->sought += alphabets.kernels.seek(&alphabets.magics, view_at(view, view->sought),
                                               size_min(limit, leading) - view->sought);
        if (view->sought == limit)
            break;
        enum guess best = GUESS_NO;
        const uint8_t *at = view_at(view, view->sought);
        if (sieve_passes(&alphabets.magics, at) || sieve_passes(&alphabets.leading_magics, at))
            TRY(try_kinds(view, view->sought, view->sought == leading, &best));
        if (best == GUESS_LATER)
            break;
        view->sought++;
    }
    return OK;
}

result packed_advance(struct view *view)
{
    if (view->codings_left > 0)
        return decode_declared(view);
    for (struct container *container = view->containers; container; container = container->next)
        TRY(read_container(view, container));
    for (;;) {
        TRY(decode(view));
        if (view->packed.layer || view->is_busy)
            return OK;
        TRY(seek(view));
        if (!view->packed.layer)
            return OK;
    }
}

static bool is_on_probation(const struct view *view)
{
    const struct unpacking *packed = &view->packed;
    return view->codings_left == 0 && packed->cursor - packed->start < PROBATION_BYTES;
}

uint64_t packed_hold(const struct view *view)
{
    const struct unpacking *packed = &view->packed;
    if (!packed->layer)
        return view->sought;
    return packed->start + (is_on_probation(view) ? 0 : packed->layer->settled);
}

uint64_t packed_first_needed(const struct view *view)
{
    const struct unpacking *packed = &view->packed;
    uint64_t first = !packed->layer ? view->sought : is_on_probation(view) ? packed->start : packed->cursor;
    for (const struct container *container = view->containers; container; container = container->next)
        if (container->unpacking.layer)
            first = size_min(first, container->unpacking.cursor);
    return first;
}

void packed_forget(struct view *view)
{
    for (struct container *container = view->containers; container; container = container->next) {
        const struct label *labels = NULL;
        while (labels_of(container, &labels) > 1 && labels[1].offset <= view->base) {
            buf_consume(&container->labels, sizeof *labels);
            container->labels_sought -= container->labels_sought > 0;
        }
    }
}

void packed_close(struct view *view)
{
    close_layer(&view->packed);
    while (view->containers) {
        struct container *container = view->containers;
        view->containers = container->next;
        close_layer(&container->unpacking);
        buf_wipe(&container->labels);
        memory_free(container);
    }
}

bool packed_is_open_below(const struct view *view)
{
    bool is_open =
        view->packed.layer && (view->packed.produced > 0 || view->packed.cursor > view->packed.start + KIB);
    for (const struct view *child = view->children; child && !is_open; child = child->next)
        is_open = packed_is_open_below(child);
    return is_open;
}

bool packed_covers(const struct view *view, uint64_t offset)
{
    const struct unpacking *packed = &view->packed;
    return offset >= packed->start && (packed->layer || (packed->was_real && offset < packed->cursor));
}

/* How many of a container's labels start at or before `offset`. */
static size_t labels_until(const struct container *container, uint64_t offset, const struct label **labels)
{
    size_t low = 0;
    for (size_t high = labels_of(container, labels); low < high;) {
        size_t middle = (low + high) / 2;
        if ((*labels)[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void packed_clip(const struct view *view, uint64_t offset, uint64_t *from, uint64_t *to)
{
    for (const struct container *container = view->containers; container; container = container->next) {
        const struct label *labels = NULL;
        size_t count = labels_until(container, offset, &labels);
        if (count > 0)
            *from = size_max(*from, labels[count - 1].offset);
        if (count < labels_of(container, &labels))
            *to = size_min(*to, labels[count].offset);
    }
}

void packed_describe(const struct view *view, uint64_t offset, struct finding *finding, slice *member)
{
    for (const struct container *container = view->containers; container; container = container->next) {
        const struct label *labels = NULL;
        size_t count = labels_until(container, offset, &labels);
        if (count == 0 || !*labels[count - 1].name || finding->layer_count == FINDING_MAX_LAYERS)
            continue;
        finding->layers[finding->layer_count++] = container->unpacking.kind->name;
        *member = slice_of(labels[count - 1].name);
    }
}
