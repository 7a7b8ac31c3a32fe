/* A table of fixed size from digests to values that expire. One thread at a time. */
#pragma once
#include "base/hash.h"

#define CACHE_SETS 256
#define CACHE_WAYS 4

/* Seconds since the epoch, both included. Outside it a value is not found, even if the clock went back. */
struct validity {
    int64_t from, until;
};

struct cache_entry {
    struct digest key;
    void *value;
    struct validity validity;
    uint64_t used;
};

struct cache {
    void (*release)(void *value); /* never called with NULL */
    uint64_t uses;
    struct cache_entry entries[CACHE_SETS][CACHE_WAYS];
};

/* The value lasts until the next change to the cache. NULL if there is none. */
void *cache_get(struct cache *cache, const struct digest *key, int64_t now);

/* Takes `value` over, in place of the key's old one or of the one that its set used longest ago. */
void cache_put(struct cache *cache, const struct digest *key, void *value, struct validity validity);

void cache_remove(struct cache *cache, const struct digest *key);
void cache_clear(struct cache *cache);
