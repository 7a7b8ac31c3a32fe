/* Finds the places where an echo of a credential may start, at a cost that grows little with the number of
 * credentials. It passes every such place, and few others. */
#pragma once
#include "dlp/match/kernels.h"

enum {
    ECHO_PREFIX_MAX = 4,
    ECHO_BLOCK_WORDS = 64, /* of 64 bytes, that are sieved at a time */
};

#define ECHO_ANY_CASE 0x20202020U

/* Private. It is here so that the look-ups can be inlined. */
struct echo_sieve {
    size_t stride;                     /* between samples; 0 if a form is too short to sample */
    struct byte_class firsts, members; /* of the forms' starts */

    /* Not with a form that is short or outside ASCII, nor with portable kernels: `triples` is quicker. */
    bool has_blocks;

    /* Outside blocks, an echo may start at three bytes only if their entries share a bit. */
    uint32_t triples[3][256];
    size_t count;

    uint32_t last_word;
    uint64_t filter[];
};

static inline uint32_t echo_sieve_hash(uint32_t key)
{
    return (uint32_t)(key * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static inline bool echo_sieve_has(const struct echo_sieve *sieve, uint32_t key)
{
    uint32_t hash = echo_sieve_hash(key);
    return sieve->filter[hash >> 6 & sieve->last_word] >> hash % 64 & 1;
}

/* For `count` forms of values. An echo has at least `shortest` characters of one. The caller owns `*out`. */
MUST_USE result echo_sieve_new(size_t count, size_t shortest, struct echo_sieve **out);
void echo_sieve_free(struct echo_sieve *sieve); /* wipes it; accepts NULL */

/* In an echo, the form's '+' may be a space or '-', and its '/' may be '_'. */
void echo_sieve_add(struct echo_sieve *sieve, slice form, bool ignores_case);

/* Appends `byte` to `*prefix`, which starts as 0 and takes ECHO_PREFIX_MAX. False if no form starts so. */
static inline bool echo_sieve_extends(const struct echo_sieve *sieve, uint32_t *prefix, uint8_t byte)
{
    bool is_first = *prefix == 0;
    *prefix = *prefix << 8 | byte | (uint8_t)ECHO_ANY_CASE;
    return is_first ? sieve->firsts.has[byte] : sieve->stride == 0 || echo_sieve_has(sieve, *prefix);
}

/* One pass over one text. Set `end` to 0 to start. */
struct echo_search {
    size_t start, end, count, next;
    uint16_t offsets[64 * ECHO_BLOCK_WORDS + 1]; /* from `start`, of the places that pass before `end` */
};

/* The first place from `at` on that passes, or else is in the text's last two bytes, or else its length. */
size_t echo_sieve_next(const struct echo_sieve *sieve, slice text, size_t at, struct echo_search *search);
