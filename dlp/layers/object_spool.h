/* A spool for many small pieces: the latest stay in memory and short reads are cached, since each call of a
 * spool is a system call. `{ .resources = ... }` is empty. */
#pragma once
#include "dlp/layer.h"

#define OBJECT_SPOOL_SHORT_READ 512 /* the longest that is cached */

struct object_spool {
    const struct layer_resources *resources;
    uint64_t size;
    uint64_t misses; /* how many short reads had to go to the spool */
    struct spool *spool;
    struct buf tail; /* what follows the spool's bytes */
    struct pages *pages;
};

/* ERR_MISSING if there is more than a little and no spooler. */
MUST_USE result object_spool_append(struct object_spool *object_spool, slice bytes);
MUST_USE result object_spool_read(struct object_spool *object_spool, uint64_t offset, uint8_t *out,
                                  size_t len);

/* Removes as much of a range as is still in memory. Returns the new offset of the bytes that followed it. */
uint64_t object_spool_erase(struct object_spool *object_spool, uint64_t from, uint64_t to);
void object_spool_free(struct object_spool *object_spool); /* wipes its memory */
