/* A view's memory: its bytes, its marks, and the pool of spare views. */
#include "dlp/view/view.h"

#include "base/memory.h"

/* These bound memory, and no verdict depends on them. */
#define MAX_MARKS 1024              /* at one mark for each step, enough for 16 MiB */
#define MAX_SPARES 24               /* a few more than the 22 alignments of all kinds of run */
#define MAX_SPARE_BYTES (256 * KIB) /* a view that has grown past this is freed, not pooled */

static result take_spare(struct search *search, struct view **out)
{
    struct scanner *scanner = search->scanner;
    struct view *view = scanner->spare_views;
    if (view) {
        scanner->spare_views = view->next;
        scanner->spare_count--;
        memset(view, 0, offsetof(struct view, bytes));
    } else {
        view = NEW(struct view);
        if (!view)
            return FAIL(ERR_MEMORY);
    }
    view->search = search;
    view->undecoded_kinds = (1U << ESCAPE_KINDS) - 1;
    *out = view;
    return OK;
}

result view_open_input(struct search *search, uint64_t start, struct view **out)
{
    TRY(take_spare(search, out));
    (*out)->start = start;
    (*out)->codings_left = (uint8_t)search->coding_count;
    (*out)->is_body = search->coding_count == 0;
    return view_append(*out, S(""));
}

result view_open(struct view *parent, enum view_source source, const char *layer, uint64_t start,
                 struct view **out)
{
    TRY(take_spare(parent->search, out));
    struct view *view = *out;
    view->parent = parent;
    view->next = parent->children;
    parent->children = view;
    view->source = source;
    view->layer = layer;
    view->start = start;
    view->last_traced.in = start;
    view->depth = parent->depth + (source != VIEW_ESCAPES);
    memcpy(view->escape_depths, parent->escape_depths, sizeof view->escape_depths);
    view->has_noisy_edges =
        source == VIEW_RUN || source == VIEW_BASE85 || (source == VIEW_ESCAPES && parent->has_noisy_edges);
    TRY(view_mark(view, view->last_traced));
    return view_append(view, S(""));
}

bool view_is_flat(const struct view *view)
{
    return !view->children && !view->packed.layer && !view->containers;
}

result view_copy(const struct view *view, struct view **out)
{
    INVARIANT(view_is_flat(view) && !view->parent);
    TRY(take_spare(view->search, out));
    TRY(view_append(*out, buf_slice(&view->bytes)));
    memcpy(*out, view, offsetof(struct view, bytes));
    return buf_put(&(*out)->hits, buf_slice(&view->hits));
}

static size_t size_of(const struct buf *buf)
{
    return buf->consumed + buf->len + buf->room;
}

static void destroy(struct view *view)
{
    buf_wipe(&view->bytes);
    buf_wipe(&view->member);
    buf_free(&view->marks);
    buf_free(&view->hits);
    memory_free(view);
}

void view_recycle(struct view *view)
{
    struct scanner *scanner = view->search->scanner;
    if (scanner->spare_count == MAX_SPARES || view_memory(view) > MAX_SPARE_BYTES ||
        view->search->findings.len > 0) {
        destroy(view);
        return;
    }
    buf_consume(&view->bytes, view->bytes.len);
    buf_consume(&view->marks, view->marks.len);
    buf_consume(&view->hits, view->hits.len);
    buf_consume(&view->member, view->member.len);
    view->next = scanner->spare_views;
    scanner->spare_views = view;
    scanner->spare_count++;
}

void view_free_spares(struct scanner *scanner)
{
    while (scanner->spare_views) {
        struct view *view = scanner->spare_views;
        scanner->spare_views = view->next;
        destroy(view);
    }
    scanner->spare_count = 0;
}

void view_shrink(struct view *view)
{
    struct buf old = view->bytes;
    if (old.consumed + old.room < STEP_BYTES + old.len)
        return;
    view->bytes = (struct buf){ 0 };
    if (failed(view_append(view, buf_slice(&old)))) {
        view->bytes = old;
        return;
    }
    view->is_busy = false;
    buf_wipe(&old);
}

size_t view_memory(const struct view *view)
{
    size_t total = sizeof *view + size_of(&view->bytes) + size_of(&view->marks) + size_of(&view->hits);
    for (const struct view *child = view->children; child; child = child->next)
        total += view_memory(child);
    return total;
}

result view_reserve(struct view *view, size_t count, uint8_t **out)
{
    view->bytes.limit = SIZE_MAX / 2;
    TRY(buf_reserve(&view->bytes, count + KERNEL_PADDING));
    *out = buf_end(&view->bytes);
    return OK;
}

void view_commit(struct view *view, size_t count)
{
    buf_commit(&view->bytes, count);
    memset(buf_end(&view->bytes), PADDING_BYTE, KERNEL_PADDING);
    view->is_busy = true;
}

result view_append(struct view *view, slice bytes)
{
    uint8_t *end = NULL;
    TRY(view_reserve(view, bytes.len, &end));
    if (bytes.len > 0)
        memcpy(end, bytes.ptr, bytes.len);
    view_commit(view, bytes.len);
    return OK;
}

static size_t marks_of(const struct view *view, struct mark **marks)
{
    *marks = (void *)view->marks.ptr;
    return view->marks.len / sizeof **marks;
}

result view_mark(struct view *view, struct mark mark)
{
    struct mark *marks = NULL;
    size_t count = marks_of(view, &marks);
    if (count > 0 && mark.in <= marks[count - 1].in)
        return OK;
    if (count == MAX_MARKS) /* dropping a mark only holds more bytes back */
        buf_truncate(&view->marks, view->marks.len - sizeof mark);
    return buf_put(&view->marks, slice_at(&mark, sizeof mark));
}

static size_t mark_index(const struct view *view, uint64_t offset)
{
    struct mark *marks = NULL;
    size_t low = 0;
    for (size_t high = marks_of(view, &marks); high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(marks[middle].out <= offset ? &low : &high) = middle;
    }
    return low;
}

void view_drop_marks(struct view *view, uint64_t offset)
{
    buf_consume(&view->marks, mark_index(view, offset) * sizeof(struct mark));
}

struct mark view_mark_before(const struct view *view, uint64_t offset)
{
    struct mark *marks = NULL;
    marks_of(view, &marks);
    return marks[mark_index(view, offset)];
}

struct mark view_trace_start(const struct view *view, uint64_t offset)
{
    struct mark mark = view_mark_before(view, offset);
    return view->last_traced.out <= offset && view->last_traced.in > mark.in ? view->last_traced : mark;
}
