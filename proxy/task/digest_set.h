/* A set of digests, each with a stamp, that grows up to a cap. When it is full, an entry with a low stamp is
 * evicted.
 * `{ 0 }` is an empty one, and holds no memory. One thread at a time. */
#pragma once
#include "base/hash.h"

#define DIGEST_SET_ENTRIES 16384

struct digest_set {
    struct digest_set_entry *entries;
    size_t size;
};

/* `stamp` is not 0. Without memory the digest is dropped, so a missing digest must always mean "refuse". */
void digest_set_put(struct digest_set *digest_set, const struct digest *key, uint64_t stamp);
bool digest_set_put_if_room(struct digest_set *digest_set, const struct digest *key, uint64_t stamp);
uint64_t digest_set_get(const struct digest_set *digest_set, const struct digest *key); /* its stamp, or 0 */

/* Steps `*at`, which starts at 0, to the next entry. `*key` is as much of its digest as the set keeps. */
bool digest_set_next(const struct digest_set *digest_set, size_t *at, struct digest *key, uint64_t *stamp);
void digest_set_free(struct digest_set *digest_set); /* leaves it empty and usable */
