#include "dlp/codecs/whole_block.h"

#include <isa-l/igzip_lib.h>

#define MAX_OUTPUT_BYTES MIB /* gzip's blocks of source code hold about a quarter of this */
#define FINAL_BLOCK 1        /* the first bit of a block's header */

struct memory {
    struct whole_block block;
    struct inflate_state isal;
    uint8_t history[DEFLATE_WINDOW_BYTES + MAX_OUTPUT_BYTES];
};

/* Speed is never worth refusing another body for want of memory. */
static bool has_ample_room(const struct quota *quota)
{
    return !quota ||
           (quota->used + sizeof(struct memory) <= quota->limit / 4 && has_ample_room(quota->parent));
}

struct whole_block *whole_block_new(struct codec *codec)
{
    struct memory *memory = has_ample_room(codec->quota) ? codec_allocate(codec, sizeof *memory) : NULL;
    codec->allocation_error = ERR_NONE;
    if (!memory)
        return NULL;
    memory->block = (struct whole_block){ .window = memory->history, .isal = &memory->isal };
    return &memory->block;
}

/* ISA-L stops only after a stream's final block, so it is told that this is one. */
void whole_block_start(struct whole_block *block, size_t window_len, struct spare_bits spare,
                       uint8_t first_byte)
{
    struct inflate_state *isal = block->isal;
    isal_inflate_init(isal);
    INVARIANT(isal_inflate_set_dict(isal, block->window, (uint32_t)window_len) == COMP_OK);
    isal->read_in = (uint64_t)first_byte << spare.count | spare.value | FINAL_BLOCK;
    isal->read_in_length = (int32_t)spare.count + 8;
    isal->next_out = block->window + window_len;
    isal->avail_out = MAX_OUTPUT_BYTES;
    block->read = 1;
}

enum whole_block_status whole_block_read(struct whole_block *block, slice in)
{
    struct inflate_state *isal = block->isal;
    INVARIANT(block->read <= in.len);
    isal->next_in = (uint8_t *)in.ptr + block->read;
    isal->avail_in = (uint32_t)(in.len - block->read);
    if (isal_inflate(isal) != ISAL_DECOMP_OK || isal->avail_out == 0)
        return WHOLE_BLOCK_FAILED;
    block->read = in.len - isal->avail_in;
    if (isal->block_state != ISAL_BLOCK_FINISH)
        return block->read == in.len && in.len < CODEC_MAX_READ_AHEAD ? WHOLE_BLOCK_WANTS_INPUT
                                                                      : WHOLE_BLOCK_FAILED;
    unsigned unused_bits = (unsigned)isal->read_in_length;
    if (unused_bits / 8 >= block->read)
        return WHOLE_BLOCK_FAILED;
    block->read -= unused_bits / 8;
    block->spare = spare_bits_of(in.ptr[block->read - 1], unused_bits % 8);
    block->history = slice_at(block->window, (size_t)(isal->next_out - block->window));
    block->output = slice_skip(block->history, block->history.len - (MAX_OUTPUT_BYTES - isal->avail_out));
    return WHOLE_BLOCK_DONE;
}
