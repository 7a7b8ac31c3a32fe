#include "certs/cache.h"

static struct cache_entry *set_of(struct cache *cache, const struct digest *key)
{
    _Static_assert(CACHE_SETS == 256, "one byte of the key picks the set");
    return cache->entries[key->bytes[0]];
}

static struct cache_entry *find(struct cache *cache, const struct digest *key)
{
    struct cache_entry *set = set_of(cache, key);
    for (size_t way = 0; way < CACHE_WAYS; way++)
        if (set[way].value && slice_equal(digest_slice(&set[way].key), digest_slice(key)))
            return &set[way];
    return NULL;
}

static void evict(struct cache *cache, struct cache_entry *entry)
{
    if (!entry || !entry->value)
        return;
    cache->release(entry->value);
    *entry = (struct cache_entry){ 0 };
}

void *cache_get(struct cache *cache, const struct digest *key, int64_t now)
{
    struct cache_entry *entry = find(cache, key);
    if (!entry || now < entry->validity.from || now > entry->validity.until)
        return NULL;
    entry->used = ++cache->uses;
    return entry->value;
}

void cache_put(struct cache *cache, const struct digest *key, void *value, struct validity validity)
{
    cache_remove(cache, key);
    struct cache_entry *set = set_of(cache, key), *oldest = set;
    for (size_t way = 1; way < CACHE_WAYS; way++)
        if (set[way].used < oldest->used)
            oldest = &set[way];
    evict(cache, oldest);
    *oldest = (struct cache_entry){ *key, value, validity, ++cache->uses };
}

void cache_remove(struct cache *cache, const struct digest *key)
{
    evict(cache, find(cache, key));
}

void cache_clear(struct cache *cache)
{
    for (size_t set = 0; set < CACHE_SETS; set++)
        for (size_t way = 0; way < CACHE_WAYS; way++)
            evict(cache, &cache->entries[set][way]);
}
