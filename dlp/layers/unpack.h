/* Runs a codec for a layer, and keeps the layer's checkpoint. */
#pragma once
#include "dlp/codecs/codec.h"
#include "dlp/layer.h"

struct unpacker {
    struct codec *codec;
    uint64_t likely_len; /* of the stream, or 0; see unpack_offer() */
    uint64_t consumed;   /* of the layer's input */
    uint64_t fruitful;   /* `consumed` before the last step that gave output */
};

/* Readies `codec` for a step, and returns its input: what it has read ahead, and a piece more. A codec starts
 * more cheaply on a short piece, so give the stream's `likely_len` if known, or else 0. Only speed depends on
 * it. */
slice unpack_offer(struct codec *codec, const struct layer_step *step, uint64_t likely_len);

/* Sets the step's status: LAYER_DONE at the stream's end, LAYER_BROKEN for damage. */
MUST_USE result unpack_step(struct unpacker *unpacker, struct layer *layer, struct layer_step *step);

/* A name is never cut: the scan could not mask a secret of which only a part was left. */
static inline void layer_name_member(struct layer *layer, slice name)
{
    if (name.len >= sizeof layer->member)
        name = S("a file with a very long name");
    if (name.len > 0)
        memcpy(layer->member, name.ptr, name.len);
    layer->member[name.len] = '\0';
}

/* Takes up to `*left` bytes from `*in`, and lowers `*left` by as many. */
static inline slice take_counted(slice *in, uint64_t *left)
{
    slice part = slice_take(*in, *left);
    *in = slice_skip(*in, part.len);
    *left -= part.len;
    return part;
}
