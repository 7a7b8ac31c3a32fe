#include "proxy/task/digest_set.h"

#include "base/memory.h"

enum {
    WAYS = 16 /* the set's associativity: the entries that may hold a given digest */
};

struct digest_set_entry {
    uint8_t key[24];
    uint64_t stamp;
};

/* The entry that holds `key`, or else the one to evict for it. */
static struct digest_set_entry *entry_for(const struct digest_set *digest_set, const uint8_t *key,
                                          bool *found)
{
    struct digest_set_entry *set =
        digest_set->entries + ((size_t)key[0] << 8 | key[1]) % (digest_set->size / WAYS) * WAYS;
    struct digest_set_entry *oldest = set;
    for (struct digest_set_entry *entry = set; entry < set + WAYS; entry++) {
        *found = memcmp(entry->key, key, sizeof entry->key) == 0;
        if (*found)
            return entry;
        if (entry->stamp < oldest->stamp)
            oldest = entry;
    }
    return oldest;
}

static bool grow(struct digest_set *digest_set)
{
    struct digest_set grown = { .size = size_max(WAYS, 2 * digest_set->size) };
    if (grown.size > DIGEST_SET_ENTRIES ||
        !(grown.entries = memory_zeroed(grown.size, sizeof *grown.entries)))
        return false;
    bool found;
    for (size_t i = 0; digest_set->entries && i < digest_set->size; i++)
        if (digest_set->entries[i].stamp)
            *entry_for(&grown, digest_set->entries[i].key, &found) = digest_set->entries[i];
    memory_free(digest_set->entries);
    *digest_set = grown;
    return true;
}

static bool put(struct digest_set *digest_set, const struct digest *key, uint64_t stamp, bool may_evict)
{
    if (!digest_set->entries && !grow(digest_set))
        return false;
    bool found;
    struct digest_set_entry *entry = entry_for(digest_set, key->bytes, &found);
    while (!found && entry->stamp && grow(digest_set))
        entry = entry_for(digest_set, key->bytes, &found);
    if (!found && entry->stamp && !may_evict)
        return false;
    memcpy(entry->key, key->bytes, sizeof entry->key);
    entry->stamp = stamp;
    return true;
}

void digest_set_put(struct digest_set *digest_set, const struct digest *key, uint64_t stamp)
{
    put(digest_set, key, stamp, true);
}

bool digest_set_put_if_room(struct digest_set *digest_set, const struct digest *key, uint64_t stamp)
{
    return put(digest_set, key, stamp, false);
}

uint64_t digest_set_get(const struct digest_set *digest_set, const struct digest *key)
{
    bool found = false;
    const struct digest_set_entry *entry =
        digest_set->entries ? entry_for(digest_set, key->bytes, &found) : NULL;
    return found ? entry->stamp : 0;
}

bool digest_set_next(const struct digest_set *digest_set, size_t *at, struct digest *key, uint64_t *stamp)
{
    while (*at < digest_set->size) {
        const struct digest_set_entry *entry = &digest_set->entries[(*at)++];
        if (!entry->stamp)
            continue;
        *key = (struct digest){ 0 };
        memcpy(key->bytes, entry->key, sizeof entry->key);
        *stamp = entry->stamp;
        return true;
    }
    return false;
}

void digest_set_free(struct digest_set *digest_set)
{
    memory_free(digest_set->entries);
    *digest_set = (struct digest_set){ 0 };
}
