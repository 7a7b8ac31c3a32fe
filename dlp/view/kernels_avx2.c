#include "dlp/view/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2")))

AVX2 static inline __m256i load(const uint8_t *bytes)
{
    return _mm256_loadu_si256((const void *)bytes);
}

AVX2 static inline __m256i table(const void *entries)
{
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(entries));
}

AVX2 static inline __m256i keep(__m256i bytes, char bits)
{
    return _mm256_and_si256(bytes, _mm256_set1_epi8(bits));
}

AVX2 static inline __m256i high_nibbles(__m256i bytes)
{
    return keep(_mm256_srli_epi16(bytes, 4), 15);
}

AVX2 static inline uint64_t nonzero_bits(__m256i first, __m256i second)
{
    uint32_t low = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(first, _mm256_setzero_si256()));
    uint32_t high = (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(second, _mm256_setzero_si256()));
    return ~(low | (uint64_t)high << 32);
}

AVX2 static void classify(const struct byte_class *class, const uint8_t *bytes, size_t words,
                          uint64_t *bitmap)
{
    static const uint8_t powers[16] = { 1, 2, 4, 8, 16, 32, 64, 128 };
    __m256i rows = table(class->rows);
    __m256i columns = table(powers);
    for (size_t word = 0; word < words; word++, bytes += 64) {
        __m256i first = load(bytes);
        __m256i second = load(bytes + 32);
        bitmap[word] = nonzero_bits(_mm256_and_si256(_mm256_shuffle_epi8(rows, first),
                                                     _mm256_shuffle_epi8(columns, high_nibbles(first))),
                                    _mm256_and_si256(_mm256_shuffle_epi8(rows, second),
                                                     _mm256_shuffle_epi8(columns, high_nibbles(second))));
    }
}

AVX2 static inline __m256i buckets_of(const __m256i low[3], const __m256i high[3], const uint8_t *bytes)
{
    __m256i buckets = _mm256_set1_epi8(-1);
#pragma GCC unroll 3
    for (size_t place = 0; place < 3; place++) {
        __m256i these = load(bytes + place);
        buckets = _mm256_and_si256(buckets, _mm256_shuffle_epi8(low[place], keep(these, 15)));
        buckets = _mm256_and_si256(buckets, _mm256_shuffle_epi8(high[place], high_nibbles(these)));
    }
    return buckets;
}

AVX2 static void sift(const struct sieve *sieve, const uint8_t *bytes, size_t words, uint64_t *bitmap)
{
    const __m256i low[3] = { table(sieve->low[0]), table(sieve->low[1]), table(sieve->low[2]) };
    const __m256i high[3] = { table(sieve->high[0]), table(sieve->high[1]), table(sieve->high[2]) };
    for (size_t word = 0; word < words; word++, bytes += 64)
        bitmap[word] = nonzero_bits(buckets_of(low, high, bytes), buckets_of(low, high, bytes + 32));
}

/* Adds to each digit what `offsets` holds for its high nibble. */
AVX2 static inline __m256i shift_digits(__m256i digits, const int8_t offsets[16])
{
    return _mm256_add_epi8(digits, _mm256_shuffle_epi8(table(offsets), high_nibbles(digits)));
}

/* Joins each four values of `radix` bits into one 32-bit number. */
AVX2 static inline __m256i join_fours(__m256i values, enum radix radix)
{
    __m256i pairs = _mm256_maddubs_epi16(keep(values, (char)((1 << radix) - 1)),
                                         _mm256_set1_epi16((short)(0x100 | 1 << radix)));
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32(0x10000 | 1 << 2 * radix));
}

/* Each half of `joined` gives 2 * radix bytes, in the places that `order` lists. */
AVX2 static inline void store(__m256i joined, const int8_t order[16], enum radix radix, uint8_t *out)
{
    __m256i bytes = _mm256_shuffle_epi8(joined, table(order));
    _mm_storeu_si128((void *)out, _mm256_castsi256_si128(bytes));
    _mm_storeu_si128((void *)(out + 2 * (size_t)radix), _mm256_extracti128_si256(bytes, 1));
}

AVX2 static inline void decode_base64(__m256i digits, uint8_t *out)
{
    static const int8_t offsets[16] = { 0, 0, 0, 52 - '0', -'A', -'A', 26 - 'a', 26 - 'a' };
    static const int8_t signs[16] = { ['+' & 15] = 62, ['-' & 15] = 62, ['/' & 15] = 63 };
    static const int8_t order[16] = { 2, 1, 0, 6, 5, 4, 10, 9, 8, 14, 13, 12 };
    __m256i is_sign = _mm256_or_si256(_mm256_cmpgt_epi8(_mm256_set1_epi8('0'), digits),
                                      _mm256_cmpeq_epi8(_mm256_set1_epi8('_'), digits));
    __m256i values =
        _mm256_blendv_epi8(shift_digits(digits, offsets), _mm256_shuffle_epi8(table(signs), digits), is_sign);
    store(join_fours(values, RADIX_BASE64), order, RADIX_BASE64, out);
}

AVX2 static inline void decode_base32(__m256i digits, uint8_t *out)
{
    static const int8_t offsets[16] = { 0, 0, 0, 26 - '2', -'A', -'A', -'a', -'a' };
    static const int8_t order[16] = { 4, 3, 2, 1, 0, 12, 11, 10, 9, 8 };
    __m256i fours = join_fours(shift_digits(digits, offsets), RADIX_BASE32);
    store(_mm256_or_si256(_mm256_slli_epi64(fours, 20), _mm256_srli_epi64(fours, 32)), order, RADIX_BASE32,
          out);
}

AVX2 static inline void decode_hex(__m256i digits, uint8_t *out)
{
    static const int8_t offsets[16] = { 0, 0, 0, -'0', 10 - 'A', 0, 10 - 'a' };
    static const int8_t order[16] = { 1, 0, 5, 4, 9, 8, 13, 12 };
    store(join_fours(shift_digits(digits, offsets), RADIX_HEX), order, RADIX_HEX, out);
}

AVX2 static void decode(enum radix radix, const uint8_t *digits, size_t count, uint8_t *out)
{
    for (size_t at = 0; at < count; at += 32, out += 4 * (size_t)radix) {
        if (radix == RADIX_BASE64)
            decode_base64(load(digits + at), out);
        else if (radix == RADIX_BASE32)
            decode_base32(load(digits + at), out);
        else
            decode_hex(load(digits + at), out);
    }
}
#endif

const struct kernels *kernels_fastest(void)
{
#ifdef __x86_64__
    static const struct kernels avx2 = { classify, sift, decode };
    if (__builtin_cpu_supports("avx2"))
        return &avx2;
#endif
    return &kernels_portable;
}
