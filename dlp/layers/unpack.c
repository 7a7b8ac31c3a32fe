#include "dlp/layers/unpack.h"

enum {
    BIT_BUFFER_BYTES = 32,  /* a decoder may keep this much input in its bit buffer */
    SLOW_STEP_BYTES = 2048, /* of input, that a slow decoder gets at once */
    LEAST_STEP_BYTES = 256,
};

slice unpack_offer(struct codec *codec, const struct layer_step *step, uint64_t likely_len)
{
    size_t most = codec->kind->ns_per_byte_in ? SLOW_STEP_BYTES : step->room;
    if (likely_len > 0)
        most = size_min(most, size_max(likely_len, LEAST_STEP_BYTES));
    slice in = slice_take(step->in, codec->read_ahead + most);
    codec->may_wait = step->may_wait || in.len < step->in.len;
    return in;
}

result unpack_step(struct unpacker *unpacker, struct layer *layer, struct layer_step *step)
{
    const struct codec_kind *kind = unpacker->codec->kind;
    slice in = unpack_offer(unpacker->codec, step, unpacker->likely_len);
    size_t offered = in.len;
    struct codec_output out = { step->out, step->room };
    result outcome = codec_step(unpacker->codec, &in, &out);
    step->produced = step->room - out.room;
    step->in = slice_skip(step->in, offered - in.len);
    step->extra_ns = (offered - in.len) * kind->ns_per_byte_in + step->produced * kind->ns_per_byte_out;

    /* zstd and bzip2 read a whole block before they write any of it, so consumed input is not yet settled.
     * Input from before a step that gave output is. */
    if (step->produced > 0)
        unpacker->fruitful = unpacker->consumed;
    unpacker->consumed += offered - in.len;
    if (out.room > 0 && unpacker->fruitful > BIT_BUFFER_BYTES)
        layer->settled = unpacker->fruitful - BIT_BUFFER_BYTES;

    if (outcome.code == ERR_UNSCANNABLE)
        return problem_set(step->problem, ERR_UNSCANNABLE,
                           "%s data needs a window over %zu MiB, or an unknown filter", kind->name,
                           CODEC_MAX_WINDOW / MIB);
    if (outcome.code == ERR_INVALID) {
        step->status = LAYER_BROKEN;
        return OK;
    }
    TRY(outcome);
    if (unpacker->codec->has_ended) {
        layer->settled = unpacker->consumed;
        step->status = LAYER_DONE;
    } else {
        bool has_input = step->in.len > unpacker->codec->read_ahead;
        step->status = out.room == 0 || has_input ? LAYER_HAS_MORE : LAYER_WANTS_INPUT;
    }
    return OK;
}
