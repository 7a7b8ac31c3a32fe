/* Deflate in its three wrappings (RFC 1950 to 1952).
 *
 * zlib starts every block, and then waits while whole_block.h tries it. If that succeeds, zlib is moved past
 * the block. If the block is cut short, damaged or too large, ISA-L's work is dropped, and zlib goes on from
 * where it waited. So the output is zlib's, whatever the input. */
#include "dlp/codecs/whole_block.h"

#define ZLIB_CONST
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <zlib.h>

/* In zlib's `data_type`. */
#define SPARE_BIT_COUNT 7
#define IN_FINAL_BLOCK 64
#define BETWEEN_BLOCKS 128

#define DYNAMIC_CODES 2        /* a block's type */
#define BLOCK_START_BYTES 288  /* holds the longest header: 17 bits, 19 times 3, and 316 times 7 */
#define SMALL_BLOCK_BYTES 640  /* less does not repay ISA-L's start */
#define PAUSE_BYTES (32 * KIB) /* of input that zlib reads alone, after a small block or a failure */

enum stage {
    IN_HEADER,
    AT_BLOCK,
    IN_ZLIB_BLOCK,
    IN_BLOCK_START,
    IN_WHOLE_BLOCK,
    GIVING_BLOCK,
    IN_TRAILER,
};

struct inflater {
    z_stream zlib;
    struct whole_block *block; /* or NULL */
    struct progress {
        enum stage stage;
        uint8_t last_byte; /* that zlib has read */
        struct spare_bits spare;
        bool is_final;
        size_t zlib_read, zlib_gave; /* of the whole block */
        size_t pause;
        uint32_t checksum, size;
        size_t trailer_read;
    } at;
};

static struct inflater *inflater_of(struct codec *codec)
{
    return (struct inflater *)(void *)codec->state;
}

bool codec_is_zlib_header(slice head)
{
    return head.len >= 2 && (head.ptr[0] & 0x8f) == Z_DEFLATED && (head.ptr[0] << 8 | head.ptr[1]) % 31 == 0;
}

static void *allocate(void *codec, uInt count, uInt size)
{
    return codec_allocate(codec, (size_t)count * size);
}

static void drop_block(struct codec *codec)
{
    codec_release(codec, inflater_of(codec)->block);
    inflater_of(codec)->block = NULL;
    codec->read_ahead = 0;
}

static result inflater_reset(struct codec *codec)
{
    struct inflater *self = inflater_of(codec);
    drop_block(codec);
    self->at = (struct progress){ .stage = codec->kind == &codec_deflate ? AT_BLOCK : IN_HEADER,
                                  .checksum = codec->kind == &codec_zlib };
    int window = codec->kind == &codec_gzip   ? MAX_WBITS + 16
                 : codec->kind == &codec_zlib ? MAX_WBITS
                                              : -MAX_WBITS;
    return inflateReset2(&self->zlib, window) == Z_OK ? OK : FAIL(ERR_SYSTEM);
}

static result inflater_open(struct codec *codec)
{
    z_stream *zlib = &inflater_of(codec)->zlib;
    *zlib = (z_stream){ .zalloc = allocate, .zfree = codec_release, .opaque = codec };
    return inflateInit(zlib) == Z_OK ? inflater_reset(codec) : FAIL(ERR_MEMORY);
}

/* Stops at the end of the header or of a block. */
static result run_zlib(struct inflater *self, slice *in, struct codec_output *out)
{
    z_stream *zlib = &self->zlib;
    zlib->next_in = in->ptr;
    zlib->avail_in = (uInt)in->len;
    zlib->next_out = out->ptr;
    zlib->avail_out = (uInt)out->room;
    int status = inflate(zlib, Z_BLOCK);
    if (zlib->avail_in < in->len)
        self->at.last_byte = zlib->next_in[-1];
    self->at.is_final = zlib->data_type & IN_FINAL_BLOCK;
    self->at.pause -= size_min(self->at.pause, in->len - zlib->avail_in);
    codec_advance(in, zlib->avail_in, out, zlib->avail_out);
    return status == Z_OK || status == Z_BUF_ERROR ? OK : FAIL(ERR_INVALID);
}

/* zlib does not see all the output, so it cannot check the trailer, and reads the blocks as bare deflate. */
static result read_header(struct inflater *self, slice *in, struct codec_output *out)
{
    TRY(run_zlib(self, in, out));
    if (!(self->zlib.data_type & BETWEEN_BLOCKS))
        return OK;
    self->at.stage = AT_BLOCK;
    return inflateReset2(&self->zlib, -MAX_WBITS) == Z_OK ? OK : FAIL(ERR_SYSTEM);
}

static void add_to_checksum(struct codec *codec, const uint8_t *from, const uint8_t *to)
{
    struct progress *at = &inflater_of(codec)->at;
    size_t len = (size_t)(to - from);
    at->size += (uint32_t)len;
    if (len > 0 && codec->kind != &codec_deflate)
        at->checksum = (codec->kind == &codec_gzip ? crc32_gzip_refl : isal_adler32)(at->checksum, from, len);
}

static result read_zlib_block(struct codec *codec, slice *in, struct codec_output *out)
{
    struct inflater *self = inflater_of(codec);
    const uint8_t *start = out->ptr;
    TRY(run_zlib(self, in, out));
    add_to_checksum(codec, start, out->ptr);
    if (self->zlib.data_type & BETWEEN_BLOCKS) {
        self->at.spare = spare_bits_of(self->at.last_byte, self->zlib.data_type & SPARE_BIT_COUNT);
        self->at.stage = self->at.is_final ? IN_TRAILER : AT_BLOCK;
    }
    return OK;
}

static result start_block(struct codec *codec, slice in)
{
    struct inflater *self = inflater_of(codec);
    if (in.len == 0)
        return OK;
    unsigned type = ((unsigned)in.ptr[0] << self->at.spare.count | self->at.spare.value) >> 1 & 3;
    bool is_small_stream = self->at.size == 0 && in.len < SMALL_BLOCK_BYTES;
    if (type == DYNAMIC_CODES && !is_small_stream && self->at.pause == 0)
        self->block = whole_block_new(codec);
    self->at.stage = self->block ? IN_BLOCK_START : IN_ZLIB_BLOCK;
    if (!self->block)
        return OK;
    uInt window_len = 0;
    if (inflateGetDictionary(&self->zlib, self->block->window, &window_len) != Z_OK)
        return FAIL(ERR_SYSTEM);
    whole_block_start(self->block, window_len, self->at.spare, in.ptr[0]);
    self->at.zlib_read = self->at.zlib_gave = 0;
    return OK;
}

/* Consumes what zlib has read of the block, so that it can go on alone. */
static void leave_to_zlib(struct codec *codec, slice *in)
{
    struct progress *at = &inflater_of(codec)->at;
    drop_block(codec);
    *in = slice_skip(*in, at->zlib_read);
    at->pause = PAUSE_BYTES;
    if (at->stage == IN_BLOCK_START || at->stage == IN_WHOLE_BLOCK)
        at->stage = IN_ZLIB_BLOCK;
}

/* zlib checks the block's header, more strictly than ISA-L would. A tiny block ends within these bytes. */
static result read_block_start(struct codec *codec, slice *in, struct codec_output *out)
{
    struct progress *at = &inflater_of(codec)->at;
    slice start = slice_take(*in, BLOCK_START_BYTES), rest = slice_skip(start, at->zlib_read);
    size_t room = out->room;
    result outcome = read_zlib_block(codec, &rest, out);
    codec->read_ahead = at->zlib_read = start.len - rest.len;
    at->zlib_gave += room - out->room;
    if (failed(outcome) || at->stage != IN_BLOCK_START || (start.len < BLOCK_START_BYTES && !codec->may_wait))
        leave_to_zlib(codec, in);
    else if (at->zlib_read == BLOCK_START_BYTES)
        at->stage = IN_WHOLE_BLOCK;
    return outcome;
}

static result move_zlib_past_block(struct inflater *self)
{
    slice history = self->block->history;
    history = slice_skip(history, history.len - size_min(history.len, DEFLATE_WINDOW_BYTES));
    struct spare_bits spare = self->at.spare = self->block->spare;
    bool is_moved = inflateReset(&self->zlib) == Z_OK &&
                    inflateSetDictionary(&self->zlib, history.ptr, (uInt)history.len) == Z_OK &&
                    inflatePrime(&self->zlib, (int)spare.count, (int)spare.value) == Z_OK;
    return is_moved ? OK : FAIL(ERR_SYSTEM);
}

static result read_whole_block(struct codec *codec, slice *in)
{
    struct inflater *self = inflater_of(codec);
    enum whole_block_status status = whole_block_read(self->block, *in);
    if (status == WHOLE_BLOCK_WANTS_INPUT && codec->may_wait) {
        codec->read_ahead = in->len;
        return OK;
    }
    if (status != WHOLE_BLOCK_DONE) {
        leave_to_zlib(codec, in);
        return OK;
    }
    codec->read_ahead = 0;
    *in = slice_skip(*in, self->block->read);
    self->at.pause = self->block->read < SMALL_BLOCK_BYTES ? PAUSE_BYTES : 0;
    self->block->output = slice_skip(self->block->output, self->at.zlib_gave);
    self->at.stage = GIVING_BLOCK;
    return self->at.is_final ? OK : move_zlib_past_block(self);
}

static void give_block(struct codec *codec, struct codec_output *out)
{
    struct inflater *self = inflater_of(codec);
    slice *rest = &self->block->output;
    size_t len = size_min(rest->len, out->room);
    memcpy(out->ptr, rest->ptr, len);
    add_to_checksum(codec, out->ptr, out->ptr + len);
    codec_advance(rest, rest->len - len, out, out->room - len);
    if (rest->len > 0)
        return;
    drop_block(codec);
    self->at.stage = self->at.is_final ? IN_TRAILER : AT_BLOCK;
}

/* gzip ends with its checksum and size, lowest byte first, and zlib with its checksum, highest byte first. */
static result read_trailer(struct codec *codec, slice *in)
{
    struct progress *at = &inflater_of(codec)->at;
    size_t len = codec->kind == &codec_gzip ? 8 : codec->kind == &codec_zlib ? 4 : 0;
    uint64_t wanted = codec->kind == &codec_gzip ? (uint64_t)at->size << 32 | at->checksum
                                                 : __builtin_bswap32(at->checksum);
    for (; at->trailer_read < len && in->len > 0; *in = slice_skip(*in, 1))
        if (in->ptr[0] != (uint8_t)(wanted >> 8 * at->trailer_read++))
            return FAIL(ERR_INVALID);
    codec->has_ended = at->trailer_read == len;
    return OK;
}

static result run_stage(struct codec *codec, slice *in, struct codec_output *out)
{
    switch (inflater_of(codec)->at.stage) {
    case IN_HEADER:
        return read_header(inflater_of(codec), in, out);
    case AT_BLOCK:
        return start_block(codec, *in);
    case IN_BLOCK_START:
        return read_block_start(codec, in, out);
    case IN_ZLIB_BLOCK:
        return read_zlib_block(codec, in, out);
    case IN_WHOLE_BLOCK:
        return read_whole_block(codec, in);
    case GIVING_BLOCK:
        give_block(codec, out);
        return OK;
    default:
        return read_trailer(codec, in);
    }
}

/* A stage that does not end needs more input or room. */
static result inflater_step(struct codec *codec, slice *in, struct codec_output *out)
{
    for (const struct progress *at = &inflater_of(codec)->at;;) {
        enum stage stage = at->stage;
        TRY(run_stage(codec, in, out));
        if (at->stage == stage)
            return OK;
    }
}

static void inflater_close(struct codec *codec)
{
    drop_block(codec);
    inflateEnd(&inflater_of(codec)->zlib);
}

#define KIND(name)                                                                                           \
    { name, sizeof(struct inflater), inflater_open, inflater_step, inflater_reset, inflater_close }

const struct codec_kind codec_gzip = KIND("gzip");
const struct codec_kind codec_zlib = KIND("zlib");
const struct codec_kind codec_deflate = KIND("deflate");
