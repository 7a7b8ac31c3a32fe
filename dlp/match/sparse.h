/* Finds the set bits of a bitmap that has few. bitmap_next() passes over empty words in a loop, whose end is
 * mispredicted at each bit; this looks up the next word that has one. */
#pragma once
#include "base/bytes.h"

#define SPARSE_MAX_WORDS 256

struct sparse {
    const uint64_t *bitmap;
    size_t len;
    uint16_t next[SPARSE_MAX_WORDS]; /* for each word, the next that is not empty, or SPARSE_MAX_WORDS */
};

/* Borrows the `len` bits of `bitmap`, which must not change. */
static inline void sparse_init(struct sparse *sparse, const uint64_t *bitmap, size_t len)
{
    INVARIANT(len <= 64 * SPARSE_MAX_WORDS);
    sparse->bitmap = bitmap;
    sparse->len = len;
    size_t next = sparse->next[0] = SPARSE_MAX_WORDS;
#pragma GCC unroll 4
    for (size_t word = (len + 63) / 64; word-- > 0;) {
        sparse->next[word] = (uint16_t)next;
        next = bitmap[word] ? word : next;
    }
}

/* The first set bit from `from` on, or `len`. */
static inline size_t sparse_next(const struct sparse *sparse, size_t from)
{
    if (from >= sparse->len)
        return sparse->len;
    uint64_t bits = sparse->bitmap[from / 64] >> from % 64;
    if (!bits) {
        size_t word = sparse->next[from / 64];
        if (word == SPARSE_MAX_WORDS)
            return sparse->len;
        from = word * 64;
        bits = sparse->bitmap[word];
    }
    return size_min(from + (size_t)__builtin_ctzll(bits), sparse->len);
}

/* Lists the words that are not empty, with no branch on them. Returns how many. */
static inline size_t sparse_list_words(const uint64_t *bitmap, size_t words, uint16_t *out)
{
    size_t count = 0;
#pragma GCC unroll 4
    for (size_t word = 0; word < words; word++) {
        out[count] = (uint16_t)word;
        count += bitmap[word] != 0;
    }
    return count;
}
