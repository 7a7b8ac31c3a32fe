#include "dlp/layers/object_spool.h"

#include "base/memory.h"

#define PAGE_BYTES (2 * KIB)
#define PAGE_COUNT 16
#define FREE_BYTES (16 * KIB)                                 /* need neither a spooler nor the quota */
#define TAIL_BYTES (256 * KIB)                                /* then the older half moves to the spool */
#define CHARGED_BYTES (2 * TAIL_BYTES + sizeof(struct pages)) /* a buffer grows by doubling */

/* The spool holds whole pages only, so a cached one never changes. */
struct pages {
    uint64_t numbers[PAGE_COUNT]; /* from 1, so that 0 is none */
    uint8_t bytes[PAGE_COUNT][PAGE_BYTES];
};

static result take_memory(struct object_spool *object_spool)
{
    if (!object_spool->resources->spooler)
        return FAIL(ERR_MISSING);
    TRY(quota_take(object_spool->resources->quota, CHARGED_BYTES));
    object_spool->pages = NEW(struct pages);
    if (object_spool->pages)
        return OK;
    quota_give(object_spool->resources->quota, CHARGED_BYTES);
    return FAIL(ERR_MEMORY);
}

result object_spool_append(struct object_spool *object_spool, slice bytes)
{
    TRY(buf_put(&object_spool->tail, bytes));
    object_spool->size += bytes.len;
    if (object_spool->tail.len >= FREE_BYTES && !object_spool->pages)
        TRY(take_memory(object_spool));
    if (object_spool->tail.len < TAIL_BYTES)
        return OK;
    struct spooler *spooler = object_spool->resources->spooler;
    if (!object_spool->spool)
        TRY(spooler->open(spooler, &object_spool->spool));
    size_t excess = object_spool->tail.len - TAIL_BYTES / 2;
    slice whole = slice_take(buf_slice(&object_spool->tail), excess / PAGE_BYTES * PAGE_BYTES);
    TRY(object_spool->spool->append(object_spool->spool, whole));
    buf_consume(&object_spool->tail, whole.len);
    return OK;
}

uint64_t object_spool_erase(struct object_spool *object_spool, uint64_t from, uint64_t to)
{
    INVARIANT(from <= to && to <= object_spool->size);
    struct buf *tail = &object_spool->tail;
    uint64_t tail_at = object_spool->size - tail->len;
    from = size_max(from, tail_at);
    if (from >= to)
        return to;
    memmove(tail->ptr + (from - tail_at), tail->ptr + (to - tail_at), object_spool->size - to);
    buf_truncate(tail, tail->len - (to - from));
    object_spool->size -= to - from;
    return from;
}

static result read_cached(struct object_spool *object_spool, uint64_t offset, uint8_t *out, size_t len)
{
    for (size_t count = 0; len > 0; offset += count, out += count, len -= count) {
        uint64_t page = offset / PAGE_BYTES;
        uint8_t *bytes = object_spool->pages->bytes[page % PAGE_COUNT];
        if (object_spool->pages->numbers[page % PAGE_COUNT] != page + 1) {
            TRY(object_spool->spool->read(object_spool->spool, page * PAGE_BYTES, bytes, PAGE_BYTES));
            object_spool->pages->numbers[page % PAGE_COUNT] = page + 1;
            object_spool->misses++;
        }
        count = size_min(len, PAGE_BYTES - offset % PAGE_BYTES);
        memcpy(out, bytes + offset % PAGE_BYTES, count);
    }
    return OK;
}

result object_spool_read(struct object_spool *object_spool, uint64_t offset, uint8_t *out, size_t len)
{
    INVARIANT(offset <= object_spool->size && len <= object_spool->size - offset);
    uint64_t tail_at = object_spool->size - object_spool->tail.len;
    size_t spooled = offset < tail_at ? size_min(len, tail_at - offset) : 0;
    if (len > spooled)
        memcpy(out + spooled, object_spool->tail.ptr + (offset + spooled - tail_at), len - spooled);
    return spooled > OBJECT_SPOOL_SHORT_READ
               ? object_spool->spool->read(object_spool->spool, offset, out, spooled)
               : read_cached(object_spool, offset, out, spooled);
}

void object_spool_free(struct object_spool *object_spool)
{
    if (object_spool->spool)
        object_spool->spool->close(object_spool->spool);
    if (object_spool->pages) {
        explicit_bzero(object_spool->pages, sizeof *object_spool->pages);
        quota_give(object_spool->resources->quota, CHARGED_BYTES);
    }
    memory_free(object_spool->pages);
    buf_wipe(&object_spool->tail);
}
