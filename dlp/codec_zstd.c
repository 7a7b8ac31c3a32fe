/* Zstandard (RFC 8878). Its stable interface takes no allocator, so memory is charged as it is reported. */
#include "dlp/codec.h"

#include <zstd.h>
#include <zstd_errors.h>

enum {
    BLOCK_HEADER = 3
};

struct state {
    ZSTD_DCtx *context;
    size_t charged;
    size_t wanted; /* what is left of the block */
};

static struct state *state_of(struct codec *codec)
{
    return (struct state *)(void *)codec->state;
}

static result zstd_open(struct codec *codec)
{
    ZSTD_DCtx *context = state_of(codec)->context = ZSTD_createDCtx();
    state_of(codec)->wanted = 1;
    if (!context)
        return FAIL(ERR_MEMORY);
    size_t status = ZSTD_DCtx_setParameter(context, ZSTD_d_windowLogMax, __builtin_ctzll(CODEC_MAX_WINDOW));
    return ZSTD_isError(status) ? FAIL(ERR_SYSTEM) : OK;
}

static result zstd_failure(size_t status)
{
    ZSTD_ErrorCode code = ZSTD_getErrorCode(status);
    if (code == ZSTD_error_memory_allocation)
        return FAIL(ERR_MEMORY);
    return FAIL(code == ZSTD_error_frameParameter_windowTooLarge ? ERR_UNSCANNABLE : ERR_INVALID);
}

/* A call that fails does not say what it had decoded by then. So each is given one block at most, and none
 * that would take in the next block's header or the checksum along with output. */
static result zstd_step(struct codec *codec, slice *in, struct codec_output *out)
{
    struct state *state = state_of(codec);
    for (bool has_moved = true; has_moved && out->room > 0 && !codec->has_ended;) {
        ZSTD_inBuffer source = { in->ptr, size_min(in->len, state->wanted), 0 };
        ZSTD_outBuffer target = { out->ptr, out->room, 0 };
        size_t status = ZSTD_decompressStream(state->context, &target, &source);
        if (ZSTD_isError(status))
            return zstd_failure(status);
        codec_advance(in, in->len - source.pos, out, out->room - target.pos);
        codec->has_ended = status == 0;
        state->wanted = status > BLOCK_HEADER && target.pos < target.size ? status - BLOCK_HEADER : 1;
        has_moved = in->len > 0 && (source.pos > 0 || target.pos > 0);
    }
    size_t size = ZSTD_sizeof_DCtx(state->context);
    if (size > state->charged) {
        TRY(quota_take(codec->quota, size - state->charged));
        state->charged = size;
    }
    return OK;
}

static result zstd_reset(struct codec *codec)
{
    state_of(codec)->wanted = 1;
    return ZSTD_isError(ZSTD_DCtx_reset(state_of(codec)->context, ZSTD_reset_session_only)) ? FAIL(ERR_SYSTEM)
                                                                                            : OK;
}

static void zstd_close(struct codec *codec)
{
    ZSTD_freeDCtx(state_of(codec)->context);
    quota_give(codec->quota, state_of(codec)->charged);
}

const struct codec_kind codec_zstd = { "zstd",    sizeof(struct state), zstd_open,
                                       zstd_step, zstd_reset,           zstd_close };
