#include "dlp/match/keywords.h"

#include "base/ascii.h"
#include "dlp/match/kernels.h"
#include "dlp/match/prefixes.h"

#include <endian.h>
#include <stdlib.h>

#define BATCH_WORDS 64
#define BATCH_BYTES ((size_t)64 * BATCH_WORDS)
#define PLACES 4
#define MAX_PREFIXES 1000 /* more would fill the Bloom filters */
#define CHAIN_BITS 11
#define CHAINS (1 << CHAIN_BITS)
#define FILTER_BITS 13
#define FILTER_LENGTHS 4 /* from PREFIX_MIN_BYTES on */
#define TOKEN_START_BYTES 16
#define CASE_BITS 0x2020202020202020U

struct keyword {
    uint64_t head, head_mask; /* the first eight bytes, with the case bit set */
    uint8_t text[KEYWORD_MAX_BYTES];
    uint8_t mask[KEYWORD_MAX_BYTES]; /* the bits of `text` that count, which a letter's case bit does not */
    size_t len;
    bool starts_token; /* a short prefix, such as re_, that is also part of many words */
    const struct pattern *pattern;
    const struct keyword *next;
};

struct keywords {
    /* For each pair, four zeros and then a byte for each place, the last place first, with a bit for each
     * bucket. The zeros let a load that starts early do the work of a shift. */
    uint8_t misses[PAIR_CODES + 1][8];
    const struct kernels *kernels;
    bool has_prefixes; /* which then stand in for `misses`, and are quicker */
    struct prefixes prefixes;
    /* By the hash of a keyword's first three to six bytes, a bit for how many those are: in the high half if
     * it `starts_token`. */
    uint8_t filter[1 << FILTER_BITS];
    const struct keyword *chains[2][CHAINS]; /* of those with three or four bytes, and of the longer ones */
    const struct keyword *pairs;             /* the keywords of two bytes */
};

static inline uint64_t head_at(const uint8_t *bytes)
{
    uint64_t head = 0;
    memcpy(&head, bytes, sizeof head);
    return head | CASE_BITS;
}

static inline size_t hash_of(uint64_t head, size_t len, unsigned bits)
{
    return (le64toh(head) << (64 - 8 * len)) * 0x9e3779b97f4a7c15U >> (64 - bits);
}

/* By a head's first three bytes, or its first five. */
static inline size_t chain_of(uint64_t head, bool is_long)
{
    return hash_of(head, is_long ? 5 : 3, CHAIN_BITS);
}

static size_t places_of(const struct keyword *keyword)
{
    return size_min(keyword->len - 1, PLACES);
}

static int compare(const void *left, const void *right)
{
    const struct keyword *a = left;
    const struct keyword *b = right;
    int order = (int)places_of(a) - (int)places_of(b);
    return order ? order : memcmp(a->text, b->text, sizeof a->text);
}

/* A form writes a space as a plus. */
static struct keyword keyword_of(const struct pattern *pattern, const char *text, uint8_t space)
{
    struct keyword keyword = { .len = strnlen(text, KEYWORD_MAX_BYTES), .pattern = pattern };
    for (size_t i = 0; i < keyword.len; i++) {
        keyword.text[i] = text[i] == ' ' ? space : ascii_lower((uint8_t)text[i]);
        keyword.mask[i] = ascii_is_lower(keyword.text[i]) ? 0xdf : 0xff;
    }
    memset(&keyword.head_mask, 0xff, size_min(keyword.len, sizeof keyword.head_mask));
    keyword.head = head_at(keyword.text) & keyword.head_mask;
    keyword.starts_token = keyword.len <= 4 && pattern->is_builtin && pattern->lead == 0 &&
                           pattern->shape.is_token && pattern->shape.shortest >= TOKEN_START_BYTES;
    return keyword;
}

static void add_to_filter(struct keywords *keywords, const struct keyword *keyword)
{
    if (keyword->len < PREFIX_MIN_BYTES) {
        memset(keywords->filter, 0xff, sizeof keywords->filter);
        return;
    }
    size_t extra = size_min(keyword->len - PREFIX_MIN_BYTES, FILTER_LENGTHS - 1);
    keywords->filter[hash_of(keyword->head, PREFIX_MIN_BYTES + extra, FILTER_BITS)] |=
        (uint8_t)(1U << (extra + (keyword->starts_token ? FILTER_LENGTHS : 0)));
}

/* A short keyword makes its whole bucket accept any pair in the later places, so the short ones share the
 * first buckets. */
static void fill(struct keywords *keywords, struct keyword *list, size_t count)
{
    uint8_t unused[8] = { 0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff };
    size_t first_long = 0;
    while (first_long < count && places_of(&list[first_long]) < PLACES)
        first_long++;
    for (size_t pair = 0; pair < PAIR_CODES; pair++)
        memcpy(keywords->misses[pair], unused, sizeof unused);
    for (size_t i = 0; i < count; i++) {
        size_t places = places_of(&list[i]);
        size_t bucket = places < 3    ? 0
                        : places == 3 ? 1 + 2 * i / first_long
                                      : 3 + 5 * (i - first_long) / (count - first_long);
        for (size_t place = 0; place < PLACES; place++) {
            uint8_t *misses = place < places ? keywords->misses[pair_code(list[i].text + place)] : unused;
            misses[7 - place] &= (uint8_t)~(1U << bucket);
        }
        bool is_long = places == PLACES;
        const struct keyword **chain =
            list[i].len == 2 ? &keywords->pairs : &keywords->chains[is_long][chain_of(list[i].head, is_long)];
        list[i].next = *chain;
        *chain = &list[i];
        add_to_filter(keywords, &list[i]);
    }
    for (size_t pair = 0; pair < PAIR_CODES; pair++)
        for (size_t i = 0; i < sizeof unused; i++)
            keywords->misses[pair][i] &= unused[i];
}

result keywords_build(const struct pattern *patterns, size_t count, struct arena *arena,
                      const struct keywords **out)
{
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        for (const char *const *text = patterns[i].spec->keywords; *text; text++)
            total += strchr(*text, ' ') ? 2 : 1;
    struct keywords *keywords = ARENA_NEW(arena, struct keywords, 1);
    struct keyword *list = ARENA_NEW(arena, struct keyword, total + 1);
    if (!keywords || !list)
        return FAIL(ERR_MEMORY);
    total = 0;
    for (size_t i = 0; i < count; i++) {
        for (const char *const *text = patterns[i].spec->keywords; *text && patterns[i].action != DLP_OFF;
             text++) {
            list[total++] = keyword_of(&patterns[i], *text, ' ');
            if (strchr(*text, ' '))
                list[total++] = keyword_of(&patterns[i], *text, '+');
        }
    }
    qsort(list, total, sizeof *list, compare);
    fill(keywords, list, total);
    keywords->kernels = kernels_fastest();
    keywords->has_prefixes = prefixes_are_runnable() && !keywords->pairs && total <= MAX_PREFIXES;
    for (size_t i = 0; keywords->has_prefixes && i < total; i++)
        prefixes_add(&keywords->prefixes, slice_at(list[i].text, list[i].len));
    *out = keywords;
    return OK;
}

/* Whether code or prose goes on too soon for a token to start here. No escape holds these signs. After a
 * quote, the token may go on in JSON's next value. */
static inline bool is_too_short(const uint8_t *bytes)
{
    uint8_t these __attribute__((vector_size(TOKEN_START_BYTES)));
    memcpy(&these, bytes, sizeof these);
    typedef uint64_t halves __attribute__((vector_size(TOKEN_START_BYTES)));
    halves ends = (halves)((these == ' ') | (these == '(') | (these == ')') | (these == ','));
    halves quotes = (halves)(these == '"');
    return ((ends[0] | ends[1]) != 0) & ((quotes[0] | quotes[1]) == 0);
}

/* It has no branch, since about half of the candidates pass. */
static inline bool passes_filter(const struct keywords *keywords, const uint8_t *bytes)
{
    unsigned passed = 0;
    uint64_t head = head_at(bytes);
#pragma GCC unroll 4
    for (size_t extra = 0; extra < FILTER_LENGTHS; extra++)
        passed |= keywords->filter[hash_of(head, PREFIX_MIN_BYTES + extra, FILTER_BITS)] & 0x11U << extra;
    return passed & 0xffU >> FILTER_LENGTHS * is_too_short(bytes);
}

__attribute__((noinline)) static result compare_rest(const struct keyword *keyword, const uint8_t *bytes,
                                                     uint64_t offset, struct buf *hits)
{
    uint8_t differences = 0;
    for (size_t i = 0; i < KEYWORD_MAX_BYTES; i++)
        differences |= (bytes[i] ^ keyword->text[i]) & keyword->mask[i];
    if (differences | (keyword->starts_token & is_too_short(bytes)))
        return OK;
    struct keyword_hit hit = { offset, keyword->pattern, keyword->len };
    return buf_put(hits, slice_at(&hit, sizeof hit));
}

static inline result compare_at(const struct keyword *keyword, const uint8_t *bytes, uint64_t offset,
                                struct buf *hits)
{
    for (uint64_t head = head_at(bytes); keyword; keyword = keyword->next)
        if ((head & keyword->head_mask) == keyword->head)
            TRY(compare_rest(keyword, bytes, offset, hits));
    return OK;
}

/* The places in one batch of the bytes at which a keyword may start. */
struct candidates {
    size_t count;
    uint16_t places[BATCH_BYTES];
};

static result compare_all(const struct keywords *keywords, slice bytes, struct candidates *candidates,
                          uint64_t offset, struct buf *hits)
{
    uint16_t *places = candidates->places;
    size_t kept = 0;
    for (size_t i = 0; i < candidates->count; i++) {
        size_t place = places[kept] = places[i];
        kept += passes_filter(keywords, bytes.ptr + place) & (place < bytes.len);
    }
    for (size_t i = 0; i < kept; i++) {
        const uint8_t *at = bytes.ptr + places[i];
        TRY(compare_at(keywords->chains[1][chain_of(head_at(at), true)], at, offset + places[i], hits));
        TRY(compare_at(keywords->chains[0][chain_of(head_at(at), false)], at, offset + places[i], hits));
        TRY(compare_at(keywords->pairs, at, offset + places[i], hits));
    }
    return OK;
}

static void find_by_prefixes(const struct keywords *keywords, const uint8_t *bytes, size_t words,
                             struct candidates *out)
{
    uint64_t bitmap[BATCH_WORDS];
    size_t count = 0;
    for (uint64_t marked = prefixes_find(&keywords->prefixes, bytes, words, bitmap); marked;
         marked &= marked - 1) {
        size_t word = (size_t)__builtin_ctzll(marked);
        for (uint64_t bits = bitmap[word]; bits; bits &= bits - 1)
            out->places[count++] = (uint16_t)(64 * word + (size_t)__builtin_ctzll(bits));
    }
    out->count = count;
}

static inline uint64_t shifted_misses(const struct keywords *keywords, size_t code, size_t shift)
{
    uint64_t misses = 0;
    memcpy(&misses, (const uint8_t *)keywords->misses + 8 * code + 4 - shift, sizeof misses);
    return le64toh(misses);
}

/* For four positions from the even one that `codes` points at. Byte n of the result is about the keyword
 * whose last place is at position n. */
static inline uint64_t misses_at(const struct keywords *keywords, const uint16_t *codes)
{
    return shifted_misses(keywords, codes[0], 0) | shifted_misses(keywords, codes[32], 1) |
           shifted_misses(keywords, codes[1], 2) | shifted_misses(keywords, codes[33], 3);
}

/* Survivors are listed with no branch, since one that they took would be mispredicted each time. A keyword
 * is known at its last place, so this reads one word more. */
static void find_by_pairs(const struct keywords *keywords, const uint8_t *bytes, size_t words,
                          struct candidates *out)
{
    uint16_t codes[BATCH_WORDS + 1][64], listed[BATCH_WORDS * 8 + 2];
    uint64_t misses[BATCH_WORDS * 8 + 1];
    uint64_t carried = 0xffffff; /* nothing starts before the first byte */
    size_t count = 0;
    keywords->kernels->code_pairs(bytes, words + 1, codes[0]);
    for (size_t word = 0; word < words; word++) {
#pragma GCC unroll 8
        for (size_t part = 0; part < 8; part++) {
            uint64_t low = misses_at(keywords, codes[word] + 4 * part);
            uint64_t high = misses_at(keywords, codes[word] + 4 * part + 2);
            uint64_t these = misses[8 * word + part] = carried | low | high << 32;
            carried = high >> 32;
            listed[count] = (uint16_t)(8 * word + part);
            count += these != UINT64_MAX;
        }
    }
    misses[8 * words] = carried | misses_at(keywords, codes[words]) | UINT64_MAX << 8 * (PLACES - 1);
    listed[count++] = (uint16_t)(8 * words);
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        for (uint64_t survivors = ~misses[listed[i]]; survivors;) {
            size_t lane = (size_t)__builtin_ctzll(survivors) / 8;
            survivors &= ~((uint64_t)0xff << 8 * lane);
            out->places[found++] = (uint16_t)(8 * (size_t)listed[i] + lane - (PLACES - 1));
        }
    }
    out->count = found;
}

result keywords_find(const struct keywords *keywords, slice bytes, uint64_t offset, struct buf *hits)
{
    for (; bytes.len > 0; bytes = slice_skip(bytes, BATCH_BYTES), offset += BATCH_BYTES) {
        struct candidates candidates;
        size_t words = size_min((bytes.len + 63) / 64, BATCH_WORDS);
        (keywords->has_prefixes ? find_by_prefixes : find_by_pairs)(keywords, bytes.ptr, words, &candidates);
        TRY(compare_all(keywords, bytes, &candidates, offset, hits));
    }
    return OK;
}
