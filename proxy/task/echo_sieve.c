/* An echo starts with an escape, or with some of a form's characters as they are. If there are many of those,
 * four of them lie at a sampled position. If there are few, they end at a break: an escape, a gap or a
 * layout. So only samples and breaks are looked up, in a Bloom filter of pieces of the forms' starts. */
#include "proxy/task/echo_sieve.h"

#include "base/memory.h"
#include "dlp/match/kernels.h"
#include "dlp/match/lanes.h"
#include "dlp/view/unescape.h"

#include <endian.h>
#include <pthread.h>

enum {
    GRAM_BYTES = 4,
    STRIDE_MAX = 8,
    FILTER_BITS_PER_FORM = 2048,
    FILTER_BITS_MAX = 1 << 18, /* to stay in the first-level cache */
};

/* The bits of `triples`: one for each opening escape, two for a first character and a break, and the rest
 * for the forms in turn. */
enum {
    BEFORE_GAP = 1 << 8,
    BEFORE_ESCAPE = 1 << 9,
    FIRST_FORM_BIT = 10,
};

#define HEX_DIGITS "0-9A-Fa-f"

/* NULL is any byte. The backslash has the lowest bit. */
static const char *const escapes[][3] = {
    { "\\", NULL, NULL },
    { "%", HEX_DIGITS, HEX_DIGITS },
    { "=", HEX_DIGITS, HEX_DIGITS },
    { "=", "\r\n", NULL },
    { "&", "#aqlg", NULL },
    { "\x1b", "[", NULL },
    { "\xc2\xcd", "\x8f\xad", NULL },
    { "\xe1\xe2\xef\xf3", "\x80\x81\xa0\xb8\xbb", "\x80-\xbf" },
};

/* Those that an echo may start with. */
static const char *const opening_escapes[][3] = {
    { "%", HEX_DIGITS, HEX_DIGITS }, { "=", HEX_DIGITS, HEX_DIGITS }, { "\\", "ux", HEX_DIGITS },
    { "\\", "0-3", "0-7" },          { "\\", "\\", "0-9A-Fa-fux\\" }, { "\\", "/", NULL },
    { "&", "#", "0-9Xx" },           { "&", "aqlg", "mptu" },
};

static struct {
    struct sieve escapes, opening_escapes;
    struct byte_class alphanumeric, hex, gaps;
    uint32_t triples[3][256]; /* before any form is added */
} common;

static void prepare_common(void)
{
    for (unsigned bucket = 0; bucket < 8; bucket++) {
        for (size_t place = 0; place < 3; place++) {
            sieve_add(&common.escapes, bucket, place, escapes[bucket][place]);
            sieve_add(&common.opening_escapes, bucket, place, opening_escapes[bucket][place]);
        }
    }
    byte_class_add(&common.alphanumeric, "0-9A-Za-z");
    byte_class_add(&common.hex, HEX_DIGITS);
    byte_class_add(&common.gaps, "\r\n");
    byte_class_add_byte(&common.gaps, 0);
    for (size_t i = 0; i < 256; i++) {
        for (size_t place = 0; place < 3; place++)
            common.triples[place][i] = common.opening_escapes.buckets[place][i];
        common.triples[1][i] |= common.gaps.has[i] || i == '\\' ? BEFORE_GAP
                                : escape_kind_by_lead[i]        ? BEFORE_ESCAPE
                                                                : 0;
        common.triples[2][i] |= BEFORE_GAP | (common.escapes.buckets[1][i] > 1 ? BEFORE_ESCAPE : 0);
    }
}

/* ---- The filter ---- */

static inline uint32_t gram_at(const uint8_t *bytes)
{
    uint32_t gram;
    memcpy(&gram, bytes, sizeof gram);
    return le32toh(gram) | ECHO_ANY_CASE;
}

/* A gram has its first byte lowest, and a prefix its last. */
static inline uint32_t reversed(uint32_t key)
{
    return __builtin_bswap32(key);
}

/* The bytes that may stand for `*character`, apart from its other case. */
static slice variants_of(const uint8_t *character)
{
    return *character == '+' ? S("+ -") : *character == '/' ? S("/_") : slice_at(character, 1);
}

static void add_piece(struct echo_sieve *sieve, slice piece, bool is_gram)
{
    size_t count = 1;
    for (size_t i = 0; i < piece.len; i++)
        count *= variants_of(piece.ptr + i).len;
    while (count-- > 0) {
        uint32_t key = 0;
        for (size_t i = 0, choices = count; i < piece.len; i++) {
            slice variants = variants_of(piece.ptr + i);
            key = key << 8 | variants.ptr[choices % variants.len] | (uint8_t)ECHO_ANY_CASE;
            choices /= variants.len;
        }
        uint32_t hash = echo_sieve_hash(is_gram ? reversed(key) : key);
        sieve->filter[hash >> 6 & sieve->last_word] |= (uint64_t)1 << hash % 64;
    }
}

static void add_member(struct echo_sieve *sieve, uint8_t byte, size_t at, uint32_t form_bit)
{
    if (at == 0)
        byte_class_add_byte(&sieve->firsts, byte);
    if (at < 3)
        sieve->triples[at][byte] |= form_bit | (at == 0 ? BEFORE_GAP | BEFORE_ESCAPE : 0);
    sieve->has_blocks &= byte < 0x80;
    byte_class_add_byte(&sieve->members, byte);
}

void echo_sieve_add(struct echo_sieve *sieve, slice form, bool ignores_case)
{
    slice start = slice_take(form, sieve->stride + GRAM_BYTES - 1);
    uint32_t bit = 1U << (FIRST_FORM_BIT + sieve->count++ % (32 - FIRST_FORM_BIT));
    for (size_t i = 0; i < 256; i++)
        sieve->triples[2][i] |= common.alphanumeric.has[i] ? 0 : bit;
    for (size_t at = 0; at < start.len; at++) {
        slice variants = variants_of(start.ptr + at);
        for (size_t i = 0; i < variants.len; i++)
            add_member(sieve, variants.ptr[i], at, bit);
        if (ignores_case && start.ptr[at] >= 'a' && start.ptr[at] <= 'z')
            add_member(sieve, start.ptr[at] ^ (uint8_t)ECHO_ANY_CASE, at, bit);
        if (at > 0 && at < ECHO_PREFIX_MAX)
            add_piece(sieve, slice_take(start, at + 1), false);
        if (at < sieve->stride)
            add_piece(sieve, slice_at(start.ptr + at, GRAM_BYTES), true);
    }
}

result echo_sieve_new(size_t count, size_t shortest, struct echo_sieve **out)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    alphabets_prepare();
    pthread_once(&once, prepare_common);
    size_t bits = FILTER_BITS_PER_FORM, stride = STRIDE_MAX;
    while (bits < count * FILTER_BITS_PER_FORM && bits < FILTER_BITS_MAX)
        bits *= 2;
    while (stride > 0 && stride + GRAM_BYTES - 1 > shortest)
        stride /= 2;
    *out = memory_zeroed(1, sizeof **out + bits / 8);
    if (!*out)
        return FAIL(ERR_MEMORY);
    size_t kinds = 0;
    (*out)->stride = stride;
    (*out)->has_blocks = stride > 0 && kernels_runnable(&kinds) != kernels_fastest();
    memcpy((*out)->triples, common.triples, sizeof common.triples);
    (*out)->last_word = (uint32_t)(bits / 64 - 1);
    return OK;
}

void echo_sieve_free(struct echo_sieve *sieve)
{
    if (sieve)
        explicit_bzero(sieve, sizeof *sieve + (sieve->last_word + (size_t)1) * sizeof *sieve->filter);
    memory_free(sieve);
}

/* ---- A block of a long text ---- */

/* Whole lanes, with a word before and after them. */
struct bitmap {
    uint64_t before, words[ECHO_BLOCK_WORDS + 1];
};

/* Its last word only looks ahead: a break or sample there may belong to an echo that starts before it. */
struct block {
    const uint8_t *bytes;
    size_t words;
    struct bitmap firsts, members, alphanumeric, hex, separators, gaps; /* of bytes in those classes */
    struct bitmap breaks, grams, starts;
};

static inline uint64_t busy_words(const uint64_t *bitmap, size_t words)
{
    uint64_t busy = 0;
    while (words-- > 0)
        busy = 2 * busy + (bitmap[words] != 0);
    return busy;
}

/* Lists the set bits in order. A branch on each word or bit would be mispredicted. */
static size_t list_bits(const uint64_t *bitmap, size_t words, uint16_t *offsets)
{
    size_t count = 0;
    for (uint64_t busy = busy_words(bitmap, words); busy;) {
        size_t word = (size_t)__builtin_ctzll(busy);
        uint64_t bits = bitmap[word];
        busy &= busy - 1;
        do {
#pragma GCC unroll 3
            for (size_t i = 0; i < 3; i++, bits &= bits - 1) {
                offsets[count] = (uint16_t)(64 * word + (size_t)__builtin_ctzll(bits | (uint64_t)1 << 63));
                count += bits != 0;
            }
        } while (bits);
    }
    return count;
}

#define BITS(bitmap, word) LANES_AT((uint64_t *)&(bitmap) + 1 + (word))
#define BITS_AHEAD(bitmap, word, distance) LANES_AHEAD(BITS(bitmap, word), BITS(bitmap, (word) + 1), distance)
#define BITS_BEHIND(bitmap, word, distance) BITS_AHEAD(bitmap, (word) - 1, 64 - (distance))

/* After a single character, a break is an escape or a gap, and marks a start. After more, it may also be
 * punctuation up to a line's end, or a separator between digits. */
__attribute__((always_inline)) static inline void combine_inline(struct block *block)
{
    for (ptrdiff_t word = 0; word < (ptrdiff_t)block->words; word += LANES) {
        lanes signs = ~BITS(block->alphanumeric, word), next_signs = ~BITS(block->alphanumeric, word + 1);
        lanes ends = BITS(block->gaps, word), next_ends = BITS(block->gaps, word + 1);
        lanes separators = BITS(block->separators, word) & BITS_BEHIND(block->hex, word, 1) &
                           BITS_BEHIND(block->hex, word, 2) &
                           (BITS_AHEAD(block->hex, word, 1) | LANES_AHEAD(signs, next_signs, 1));
        BITS(block->starts, word) |= BITS(block->firsts, word) &
                                     (BITS_AHEAD(block->breaks, word, 1) | LANES_AHEAD(ends, next_ends, 1));
#pragma GCC unroll 4
        for (unsigned distance = 1; distance < 16; distance *= 2) {
            ends |= LANES_AHEAD(ends, next_ends, distance) & signs;
            next_ends |= next_ends >> distance & next_signs;
            LANES_ERODE(signs, next_signs, distance);
        }
        BITS(block->breaks, word) = (BITS(block->breaks, word) | ends | separators) &
                                    BITS_BEHIND(block->members, word, 1) &
                                    BITS_BEHIND(block->members, word, 2);
        BITS(block->grams, word) = BITS(block->members, word) & BITS_AHEAD(block->members, word, 1) &
                                   BITS_AHEAD(block->members, word, 2) & BITS_AHEAD(block->members, word, 3);
    }
}

LANES_FUNCTION(combine, combine_inline, (struct block * block), (block))

static void map_block(const struct echo_sieve *sieve, struct block *block)
{
    const struct kernels *kernels = kernels_fastest();
    kernels->sieve_all(&common.opening_escapes, block->bytes, block->words, block->starts.words);
    kernels->sieve_all(&common.escapes, block->bytes, block->words, block->breaks.words);
    kernels->classify(&common.alphanumeric, block->bytes, block->words, block->alphanumeric.words);
    kernels->classify(&common.hex, block->bytes, block->words, block->hex.words);
    kernels->classify(&alphabets.separator, block->bytes, block->words, block->separators.words);
    kernels->classify(&common.gaps, block->bytes, block->words, block->gaps.words);
    kernels->classify(&sieve->firsts, block->bytes, block->words, block->firsts.words);
    kernels->classify(&sieve->members, block->bytes, block->words, block->members.words);
    combine(block);
}

static inline void mark_start(struct block *block, size_t at, bool may_start)
{
    block->starts.words[at / 64] |= (uint64_t)may_start << at % 64;
}

/* A gram of a form lies at `at`. */
static void mark_before_gram(const struct echo_sieve *sieve, struct block *block, size_t at)
{
    for (size_t start = at - size_min(at, sieve->stride - 1); start <= at; start++)
        mark_start(block, start, echo_sieve_has(sieve, reversed(gram_at(block->bytes + start))));
}

static void look_up_samples(const struct echo_sieve *sieve, struct block *block)
{
    uint64_t sampled = UINT64_MAX / (((uint64_t)1 << sieve->stride) - 1);
    for (size_t word = 0; word < block->words; word++) {
        if (!(block->grams.words[word] & sampled))
            continue;
        for (size_t first = 64 * word; first < 64 * word + STRIDE_MAX; first += sieve->stride) {
#pragma GCC unroll 8
            for (size_t at = 0; at < 64; at += STRIDE_MAX)
                if (__builtin_expect(echo_sieve_has(sieve, gram_at(block->bytes + first + at)), false))
                    mark_before_gram(sieve, block, first + at);
        }
    }
}

static void look_up_breaks(const struct echo_sieve *sieve, struct block *block, uint16_t *offsets)
{
    size_t count = list_bits(block->breaks.words, block->words, offsets);
    for (size_t i = 0; i < count; i++) {
        size_t at = offsets[i]; /* at least 2 */
        uint32_t gram = gram_at(block->bytes + at - GRAM_BYTES), prefix = reversed(gram);
        if (__builtin_expect(echo_sieve_has(sieve, gram), false) && at >= GRAM_BYTES)
            mark_before_gram(sieve, block, at - GRAM_BYTES);
        if (__builtin_expect(echo_sieve_has(sieve, prefix & 0xffffff), false) && at >= 3)
            mark_start(block, at - 3, true);
        mark_start(block, at - 2, echo_sieve_has(sieve, prefix & 0xffff));
    }
}

/* False if too little text is left for the kernels. */
static bool sieve_block(const struct echo_sieve *sieve, slice text, size_t at, struct echo_search *search)
{
    if (text.len - at < 2 * 64 + KERNEL_PADDING || !sieve->has_blocks)
        return false;
    struct block block = { text.ptr + at, size_min((text.len - at - KERNEL_PADDING) / 64, ECHO_BLOCK_WORDS) };
    map_block(sieve, &block);
    look_up_samples(sieve, &block);
    look_up_breaks(sieve, &block, search->offsets);
    search->start = at;
    search->end = at + 64 * (block.words - 1);
    search->count = list_bits(block.starts.words, block.words - 1, search->offsets);
    search->next = 0;
    return true;
}

/* ---- Any text ---- */

/* The forms' bits in `triples` fill up, but the filter does not. */
static bool starts_form(const struct echo_sieve *sieve, const uint8_t *bytes)
{
    uint32_t prefix = (uint32_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]) | ECHO_ANY_CASE >> 8;
    return echo_sieve_has(sieve, common.alphanumeric.has[bytes[2]] ? prefix : prefix >> 8);
}

/* The first place from `at` on that passes with three bytes before `end`, or else `end` - 2. */
static size_t next_triple(const struct echo_sieve *sieve, const uint8_t *bytes, size_t at, size_t end)
{
    uint32_t after_one = 0, after_two = 0; /* the bits that the last byte, and the last two, have passed */
#pragma GCC unroll 4
    for (size_t i = at; i < end; i++) {
        uint32_t passed = after_two & sieve->triples[2][bytes[i]];
        if (passed && (passed % (1U << FIRST_FORM_BIT) || starts_form(sieve, bytes + i - 2)))
            return i - 2;
        after_two = after_one & sieve->triples[1][bytes[i]];
        after_one = sieve->triples[0][bytes[i]];
    }
    return end - 2;
}

size_t echo_sieve_next(const struct echo_sieve *sieve, slice text, size_t at, struct echo_search *search)
{
    if (at < GRAM_BYTES && text.len >= GRAM_BYTES + 2) { /* a block reads so far back */
        at = next_triple(sieve, text.ptr, at, GRAM_BYTES + 2);
        if (at < GRAM_BYTES)
            return at;
    }
    for (; at < search->end || sieve_block(sieve, text, at, search); at = search->end)
        for (; search->next < search->count; search->next++)
            if (search->start + search->offsets[search->next] >= at)
                return search->start + search->offsets[search->next];
    return text.len - at > 2 ? next_triple(sieve, text.ptr, at, text.len) : at;
}
