#include "dlp/match/keywords.h"

#include <endian.h>
#include <stdlib.h>

#define PAIR_MASK 0x1f5f /* folds letter case, and keeps the table within the first-level cache */
#define PLACES 4
#define CHAINS 1024
#define CASE_BITS 0x2020202020202020U

struct keyword {
    uint64_t head, head_mask; /* the first eight bytes, with the case bit set */
    uint8_t text[KEYWORD_MAX_BYTES];
    size_t len;
    const struct pattern *pattern;
    const struct keyword *next;
};

struct keywords {
    uint32_t misses[PAIR_MASK + 1]; /* a byte for each place, the last place lowest; a bit for each bucket */
    const struct keyword *chains[CHAINS];
};

static inline size_t pair_at(const uint8_t *bytes)
{
    uint16_t pair = 0;
    memcpy(&pair, bytes, sizeof pair);
    return le16toh(pair) & PAIR_MASK;
}

static inline size_t chain_at(const uint8_t *bytes)
{
    return (bytes[0] & 31U) | (bytes[1] & 31U) << 5;
}

static inline uint64_t head_at(const uint8_t *bytes)
{
    uint64_t head = 0;
    memcpy(&head, bytes, sizeof head);
    return head | CASE_BITS;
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
    for (size_t i = 0; i < keyword.len; i++)
        keyword.text[i] = text[i] == ' ' ? space : ascii_lower((uint8_t)text[i]);
    memset(&keyword.head_mask, 0xff, size_min(keyword.len, sizeof keyword.head_mask));
    keyword.head = head_at(keyword.text) & keyword.head_mask;
    return keyword;
}

/* A short keyword leaves places open for its whole bucket, so the short ones share the first buckets. */
static void fill(struct keywords *keywords, struct keyword *list, size_t count)
{
    uint32_t open_places = 0;
    size_t first_long = 0;
    while (first_long < count && places_of(&list[first_long]) < PLACES)
        first_long++;
    memset(keywords->misses, 0xff, sizeof keywords->misses);
    for (size_t i = 0; i < count; i++) {
        size_t places = places_of(&list[i]);
        size_t bucket = places < 3    ? 0
                        : places == 3 ? 1 + 2 * i / first_long
                                      : 3 + 5 * (i - first_long) / (count - first_long);
        for (size_t place = 0; place < PLACES; place++) {
            uint32_t bit = 1U << (8 * (PLACES - 1 - place) + bucket);
            if (place < places)
                keywords->misses[pair_at(list[i].text + place)] &= ~bit;
            else
                open_places |= bit;
        }
        const struct keyword **chain = &keywords->chains[chain_at(list[i].text)];
        list[i].next = *chain;
        *chain = &list[i];
    }
    for (size_t pair = 0; pair <= PAIR_MASK; pair++)
        keywords->misses[pair] &= ~open_places;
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
        for (const char *const *text = patterns[i].spec->keywords; *text; text++) {
            list[total++] = keyword_of(&patterns[i], *text, ' ');
            if (strchr(*text, ' '))
                list[total++] = keyword_of(&patterns[i], *text, '+');
        }
    }
    qsort(list, total, sizeof *list, compare);
    fill(keywords, list, total);
    *out = keywords;
    return OK;
}

static result compare_at(const struct keywords *keywords, const uint8_t *bytes, uint64_t offset,
                         struct buf *hits)
{
    uint64_t head = head_at(bytes);
    for (const struct keyword *keyword = keywords->chains[chain_at(bytes)]; keyword;
         keyword = keyword->next) {
        if ((head & keyword->head_mask) != keyword->head ||
            !slice_equal_folded(slice_at(bytes, keyword->len), slice_at(keyword->text, keyword->len)))
            continue;
        struct keyword_hit hit = { offset, keyword->pattern, keyword->len };
        TRY(buf_put(hits, slice_at(&hit, sizeof hit)));
    }
    return OK;
}

/* Byte n of the result is about the keyword whose last place is `bytes + n`. */
static inline uint64_t misses_at(const uint32_t *misses, const uint8_t *bytes)
{
    return misses[pair_at(bytes)] | (uint64_t)misses[pair_at(bytes + 1)] << 8 |
           (uint64_t)misses[pair_at(bytes + 2)] << 16 | (uint64_t)misses[pair_at(bytes + 3)] << 24;
}

result keywords_find(const struct keywords *keywords, slice bytes, uint64_t offset, struct buf *hits)
{
    const uint32_t *misses = keywords->misses;
    uint64_t carried = 0xffffff; /* nothing starts before the first byte */
    for (size_t at = 0; at < bytes.len + PLACES - 1; at += 8) {
        uint64_t low = misses_at(misses, bytes.ptr + at);
        uint64_t high = misses_at(misses, bytes.ptr + at + 4);
        uint64_t survivors = ~(carried | low | high << 32);
        carried = high >> 32;
        while (__builtin_expect(survivors != 0, 0)) {
            size_t lane = (size_t)__builtin_ctzll(survivors) / 8;
            size_t start = at + lane - (PLACES - 1);
            survivors &= ~((uint64_t)0xff << 8 * lane);
            if (start < bytes.len)
                TRY(compare_at(keywords, bytes.ptr + start, offset + start, hits));
        }
    }
    return OK;
}
