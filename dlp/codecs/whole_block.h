/* Inflates one deflate block with ISA-L, which is about three times as fast as zlib.
 *
 * ISA-L withholds the last bytes of a cut stream and adds bytes to a damaged one, and either could hide a
 * secret. So its output is used only once it has reached the block's end with no error. */
#pragma once
#include "dlp/codecs/codec.h"

#define DEFLATE_WINDOW_BYTES (32 * KIB)

/* Blocks do not start on a byte. These are the bits, up to 7, that the block before left of its last byte. */
struct spare_bits {
    unsigned count, value;
};

static inline struct spare_bits spare_bits_of(uint8_t last_byte, unsigned count)
{
    return (struct spare_bits){ count, (unsigned)last_byte >> (8 - count) };
}

enum whole_block_status {
    WHOLE_BLOCK_WANTS_INPUT,
    WHOLE_BLOCK_DONE,
    WHOLE_BLOCK_FAILED, /* it is damaged, or too large */
};

struct whole_block {
    size_t read;             /* of the input; once done, up to the block's last byte */
    slice output;            /* once done */
    slice history;           /* once done: the old window, and then `output` */
    struct spare_bits spare; /* once done */
    uint8_t *window;         /* DEFLATE_WINDOW_BYTES, for the caller to fill */
    struct inflate_state *isal;
};

/* NULL if memory is short. Release it with codec_release(). */
struct whole_block *whole_block_new(struct codec *codec);

/* The block starts with `spare` and then `first_byte`, which is the first of the input. */
void whole_block_start(struct whole_block *block, size_t window_len, struct spare_bits spare,
                       uint8_t first_byte);

/* `in` starts at the same byte in each call, and never shrinks. */
enum whole_block_status whole_block_read(struct whole_block *block, slice in);
