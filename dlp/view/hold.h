/* Bytes that wait for their verdict: the newest in memory, and older ones in a spool once there are many.
 * `{ 0 }` is empty. Offsets count from the first byte that was ever put. */
#pragma once
#include "base/buf.h"
#include "base/spool.h"

struct hold {
    uint64_t released;
    struct spool *spool; /* holds what lies between `spool_base` and `base` */
    uint64_t spool_base;
    struct buf recent; /* only these can still be masked */
    uint64_t base;
};

static inline uint64_t hold_end(const struct hold *hold)
{
    return hold->base + hold->recent.len;
}

/* If memory holds much, moves what lies before `offset` to a spool. `spooler` may be NULL. */
MUST_USE result hold_spill(struct hold *hold, uint64_t offset, struct spooler *spooler);

/* Appends the bytes before `offset` to `out`, up to `most` of them. */
MUST_USE result hold_release(struct hold *hold, uint64_t offset, size_t most, struct buf *out);

void hold_free(struct hold *hold); /* wipes what was not released */
