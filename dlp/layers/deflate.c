/* The figures are those of RFC 1951, 3.2.4 to 3.2.7. */
#include "dlp/layers/deflate.h"

#include "dlp/layers/unpack.h"
#include "dlp/patterns.h"

#include <endian.h>

enum {
    STORED,
    FIXED,
    DYNAMIC
};

struct bits {
    uint8_t bytes[DEFLATE_HEAD_BYTES + 16];
    size_t at;
};

static unsigned take(struct bits *bits, unsigned count)
{
    uint32_t word = 0;
    memcpy(&word, bits->bytes + bits->at / 8, sizeof word);
    word = le32toh(word) >> bits->at % 8;
    bits->at += count;
    return word & ((1U << count) - 1);
}

/* Huffman codes are packed with their first bit lowest. */
static unsigned take_code(struct bits *bits, unsigned count)
{
    static const uint8_t mirrored[16] = { 0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15 };
    unsigned code = take(bits, count);
    return (unsigned)(mirrored[code & 15] << 4 | mirrored[code >> 4]) >> (8 - count);
}

/* The code in which the other codes' lengths are written must be complete. */
static bool has_sound_codes(struct bits *bits)
{
    unsigned literals = take(bits, 5), distances = take(bits, 5), share = 0;
    unsigned count = take(bits, 4) + 4;
#pragma GCC unroll 19
    for (unsigned i = 0; i < 19; i++) /* a loop of `count` would be mispredicted */
        share += (i < count) * (128 >> take(bits, 3) & 127);
    return literals <= 29 && distances <= 29 && share == 128;
}

/* A length or a distance, less its least value. Each `group` of symbols has one more extra bit. */
static unsigned take_amount(struct bits *bits, unsigned symbol, unsigned group)
{
    unsigned extra = symbol < group ? 0 : symbol / group - 1;
    return symbol < group ? symbol : ((group + symbol % group) << extra) + take(bits, extra);
}

/* No copy may reach back past the start. */
static bool has_sound_copies(struct bits *bits, size_t head_len)
{
    for (unsigned out = 0; out < CANARY_RUN_BYTES;) {
        unsigned code = take_code(bits, 7);
        code = code < 24 ? code : code << 1 | take(bits, 1);
        if (code == 0)
            return true;
        if (code >= 24 && (code < 192 || code >= 200)) {
            bits->at += code >= 200;
            out++;
            continue;
        }
        unsigned symbol = code < 24 ? code - 1 : code - 192 + 23;
        unsigned length = symbol >= 28 ? 258 : 3 + take_amount(bits, symbol, 4);
        if (take_amount(bits, take_code(bits, 5), 2) >= out || symbol > 28)
            return bits->at > head_len * 8;
        out += length;
    }
    return true;
}

bool deflate_may_start(slice head)
{
    struct bits bits = { 0 };
    head = slice_take(head, DEFLATE_HEAD_BYTES);
    if (head.len == 0)
        return false;
    if (head.len == DEFLATE_HEAD_BYTES) /* a copy of a known size needs no call */
        memcpy(bits.bytes, head.ptr, DEFLATE_HEAD_BYTES);
    else
        memcpy(bits.bytes, head.ptr, head.len);
    unsigned type = take(&bits, 3) >> 1;
    if (type == STORED)
        return ((bits.bytes[1] ^ bits.bytes[3]) & (bits.bytes[2] ^ bits.bytes[4])) == 0xff;
    return type == FIXED ? has_sound_copies(&bits, head.len) : type == DYNAMIC && has_sound_codes(&bits);
}
