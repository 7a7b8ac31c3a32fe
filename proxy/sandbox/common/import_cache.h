/* Answers an import's repeated FUSE requests without a trip to the exporting sandbox. Unlike the kernel's
 * cache, this one can be emptied at once, so it can keep an answer far longer without holding up a call. */
#pragma once
#include "proxy/sandbox/common/fuse_stream.h"

#include <limits.h>

#define IMPORT_CACHE_MS 2000
#define IMPORT_PENDING_MAX 64

/* In memory that a launcher shares with its relays. */
struct import_clock {
    _Atomic int64_t answered_ms; /* when the kernel last got an answer */
    _Atomic uint64_t inputs;     /* a change empties the caches */
};

/* A request whose answer is worth keeping. */
struct import_pending {
    struct fuse_in_header head;
    uint64_t writes;
    char name[NAME_MAX + 1];
};

/* Ready once `clock` is set. */
struct import_cache {
    struct import_clock *clock;
    void *known, *debts; /* for tsearch() */
    uint32_t epoch;      /* how often it was emptied */
    uint64_t inputs, writes;
    int64_t emptied_ms;
    struct import_pending pending[IMPORT_PENDING_MAX];
};

/* Appends the answer and returns true, or else edits the kernel's request, which must then be sent. */
bool import_cache_ask(struct import_cache *cache, uint8_t *request, size_t len, struct buf *out);

/* Learns from a message of the export's, which is untrusted. */
void import_cache_note(struct import_cache *cache, slice message);

void import_cache_free(struct import_cache *cache);
