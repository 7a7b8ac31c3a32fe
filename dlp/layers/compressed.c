/* The layers that are one compressed stream. */
#include "base/memory.h"
#include "dlp/layers/deflate.h"
#include "dlp/layers/kinds.h"
#include "dlp/layers/unpack.h"

#define GZIP_MAGIC "\x1f\x8b\x08"
#define GZIP_HEADER_BYTES 10 /* with none of its optional fields */
#define ZSTD_MAGIC "\x28\xb5\x2f\xfd"
#define XZ_MAGIC "\3757zXZ\0"
#define BZIP2_MAGIC "BZh"

struct compressed {
    struct layer layer;
    struct unpacker unpacker;
    struct quota *quota;
    slice sequel; /* what the next member starts with; empty if the format has none */
};

/* With no `kind`, the first bytes choose between zlib and bare deflate: senders mean either by "deflate". */
static result compressed_open(const struct codec_kind *kind, slice sequel, const struct layer_means *means,
                              struct layer **out)
{
    struct compressed *self = NEW(struct compressed);
    if (!self)
        return FAIL(ERR_MEMORY);
    self->quota = means->quota;
    self->sequel = sequel;
    result opened = kind ? codec_new(kind, self->quota, &self->unpacker.codec) : OK;
    if (failed(opened))
        memory_free(self);
    else
        *out = &self->layer;
    return opened;
}

/* Members that stand back to back are one stream to their reader, and a secret may span them. */
static result look_for_sequel(struct compressed *self, struct layer_step *step)
{
    step->status = LAYER_DONE;
    if (self->sequel.len > 0 && slice_starts(step->in, self->sequel)) {
        step->status = LAYER_HAS_MORE;
        return codec_reset(self->unpacker.codec);
    }
    if (self->sequel.len > 0 && !step->ended && slice_starts(self->sequel, step->in))
        step->status = LAYER_WANTS_INPUT;
    return OK;
}

static result compressed_step(struct layer *layer, struct layer_step *step)
{
    struct compressed *self = CONTAINER_OF(layer, struct compressed, layer);
    if (!self->unpacker.codec) {
        step->status = LAYER_WANTS_INPUT;
        if (step->in.len < 2)
            return OK;
        const struct codec_kind *kind = codec_is_zlib_header(step->in) ? &codec_zlib : &codec_deflate;
        TRY(codec_new(kind, self->quota, &self->unpacker.codec));
    }
    if (!self->unpacker.codec->has_ended)
        TRY(unpack_step(&self->unpacker, layer, step));
    return self->unpacker.codec->has_ended ? look_for_sequel(self, step) : OK;
}

static void compressed_close(struct layer *layer)
{
    struct compressed *self = CONTAINER_OF(layer, struct compressed, layer);
    codec_free(self->unpacker.codec);
    memory_free(self);
}

static bool gzip_recognise(slice head)
{
    if (head.len <= 3 || head.ptr[3] & 0xe0) /* the reserved flags */
        return false;
    return head.ptr[3] > 1 || deflate_may_start(slice_skip(head, GZIP_HEADER_BYTES));
}

/* Programs that handle zstd hold its signature as a constant, and what follows there may read as a window
 * too large to open. So that is believed only in a header as an encoder writes it (RFC 8878, 3.1.1). */
static bool zstd_recognise(slice head)
{
    enum {
        SINGLE_SEGMENT = 0x20,
        UNUSED_OR_DICTIONARY = 0x1b,
        RESERVED_TYPE = 3,
        MAX_BLOCK = 128 * 1024
    };
    static const uint8_t id_bytes[] = { 0, 1, 2, 4 }, size_bytes[] = { 0, 2, 4, 8 };
    uint64_t flags = little_endian(head, 4, 1), descriptor = little_endian(head, 5, 1);
    bool is_single = flags & SINGLE_SEGMENT;
    size_t size_at = (is_single ? 5 : 6) + id_bytes[flags & 3];
    size_t size_len = size_max(size_bytes[flags >> 6], is_single);
    uint64_t block = little_endian(head, size_at + size_len, 3);
    if (head.len < size_at + size_len + 3 || (block >> 1 & 3) == RESERVED_TYPE || block >> 3 > MAX_BLOCK)
        return false;
    uint64_t window = is_single ? little_endian(head, size_at, size_len)
                                : (8 + (descriptor & 7)) << (7 + (descriptor >> 3));
    bool is_usual =
        !(flags & UNUSED_OR_DICTIONARY) && window <= 2048 * MIB && (is_single || (descriptor & 7) == 0);
    return window <= CODEC_MAX_WINDOW || (is_usual && block >> 3 > 0);
}

static bool bzip2_recognise(slice head)
{
    return slice_starts(slice_skip(head, 4), S("1AY&SY")); /* the first block's signature */
}

#define OPENER(name, kind, sequel)                                                                           \
    static result name(const struct layer_means *means, struct layer **out)                                  \
    {                                                                                                        \
        return compressed_open(kind, S(sequel), means, out);                                                 \
    }

OPENER(gzip_open, &codec_gzip, GZIP_MAGIC)
OPENER(deflate_open, NULL, "")
OPENER(zstd_open, &codec_zstd, ZSTD_MAGIC)
OPENER(xz_open, &codec_xz, XZ_MAGIC)
OPENER(bzip2_open, &codec_bzip2, BZIP2_MAGIC)
OPENER(brotli_open, &codec_brotli, "")

const struct layer_kind layer_gzip = {
    .name = "gzip",
    .codings = { "gzip", "x-gzip" },
    .magics = { { MAGIC(GZIP_MAGIC) } },
    .head_len = GZIP_HEADER_BYTES + DEFLATE_HEAD_BYTES,
    .recognise = gzip_recognise,
    .open = gzip_open,
    .step = compressed_step,
    .close = compressed_close,
};

const struct layer_kind layer_deflate = {
    .name = "deflate",
    .codings = { "deflate" },
    .open = deflate_open,
    .step = compressed_step,
    .close = compressed_close,
};

const struct layer_kind layer_zstd = {
    .name = "zstd",
    .codings = { "zstd" },
    .magics = { { MAGIC(ZSTD_MAGIC) } },
    .head_len = 21,
    .recognise = zstd_recognise,
    .open = zstd_open,
    .step = compressed_step,
    .close = compressed_close,
};

const struct layer_kind layer_xz = {
    .name = "xz",
    .codings = { "xz" },
    .magics = { { MAGIC(XZ_MAGIC) } },
    .head_len = 6,
    .open = xz_open,
    .step = compressed_step,
    .close = compressed_close,
};

const struct layer_kind layer_bzip2 = {
    .name = "bzip2",
    .codings = { "bzip2", "x-bzip2" },
    .magics = { { MAGIC(BZIP2_MAGIC) } },
    .head_len = 10,
    .recognise = bzip2_recognise,
    .open = bzip2_open,
    .step = compressed_step,
    .close = compressed_close,
};

const struct layer_kind layer_brotli = {
    .name = "brotli",
    .codings = { "br" },
    .open = brotli_open,
    .step = compressed_step,
    .close = compressed_close,
};
