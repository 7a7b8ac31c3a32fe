/* Zip, read from the front as it streams. Each entry is a layer of its own, found by its local header, so the
 * central directory can neither hide an entry nor misstate its size. */
#include "base/memory.h"
#include "dlp/layers/kinds.h"
#include "dlp/layers/unpack.h"

enum {
    HEADER_BYTES = 30,
    HEAD_BYTES = HEADER_BYTES + 32,
    LZMA_HEADER_BYTES = 9,

    FLAG_ENCRYPTED = 1 << 0,
    FLAG_LZMA_MARKS_END = 1 << 1,
    FLAG_SIZES_FOLLOW = 1 << 3,
    FLAGS_UNUSED = 0xd780,

    METHOD_STORED = 0,
    METHOD_DEFLATE = 8,
    METHOD_BZIP2 = 12,
    METHOD_LZMA = 14,
    METHOD_LAST_LOW = 20,
    METHOD_ZSTD = 93,
    METHOD_XZ = 95,
    METHOD_LAST = 99,
};

struct header {
    uint64_t version, flags, method, packed_size, size, name_len, extra_len;
};

struct zip {
    struct layer layer;
    enum {
        AT_HEADER,
        IN_NAME,
        AT_LZMA_HEADER,
        IN_PACKED,
        IN_STORED
    } state;
    struct header header;
    uint64_t left;
    struct buf name; /* and the extra fields after it */
    struct unpacker unpacker;
    struct quota *quota;
};

static struct header header_read(slice head)
{
    return (struct header){
        .version = little_endian(head, 4, 1),
        .flags = little_endian(head, 6, 2),
        .method = little_endian(head, 8, 2),
        .packed_size = little_endian(head, 18, 4),
        .size = little_endian(head, 22, 4),
        .name_len = little_endian(head, 26, 2),
        .extra_len = little_endian(head, 28, 2),
    };
}

static const struct codec_kind *codec_for(uint64_t method)
{
    static const struct codec_kind *const codecs[] = {
        [METHOD_DEFLATE] = &codec_deflate, [METHOD_BZIP2] = &codec_bzip2, [METHOD_LZMA] = &codec_lzma,
        [METHOD_ZSTD] = &codec_zstd,       [METHOD_XZ] = &codec_xz,
    };
    return method < COUNT_OF(codecs) ? codecs[method] : NULL;
}

/* Programs that handle zip hold its signature as a constant. Only what a writer would produce is refused. */
static bool is_well_formed(slice head)
{
    struct header header = header_read(head);
    slice name = slice_take(slice_skip(head, HEADER_BYTES), header.name_len);
    for (size_t i = 0; i < name.len; i++)
        if (name.ptr[i] < ' ')
            return false;
    bool has_method =
        header.method <= METHOD_LAST_LOW || (header.method >= METHOD_ZSTD && header.method <= METHOD_LAST);
    return has_method && header.version >= 10 && header.version <= 63 && !(header.flags & FLAGS_UNUSED) &&
           name.len > 0 && header.name_len < 4 * KIB;
}

static bool is_stored(struct header header)
{
    return header.method == METHOD_STORED && !(header.flags & FLAG_ENCRYPTED);
}

static bool stored_recognise(slice head)
{
    struct header header = header_read(head);
    return is_stored(header) && header.size == header.packed_size && is_well_formed(head);
}

static bool packed_recognise(slice head)
{
    struct header header = header_read(head);
    if (head.len < HEADER_BYTES || is_stored(header))
        return false;
    return is_well_formed(head) || (codec_for(header.method) && !(header.flags & FLAG_ENCRYPTED));
}

static uint64_t zip64_size(slice extra, uint64_t size)
{
    enum {
        ZIP64_FIELD = 1
    };
    for (; size == UINT32_MAX && extra.len >= 4; extra = slice_skip(extra, 4 + little_endian(extra, 2, 2)))
        if (little_endian(extra, 0, 2) == ZIP64_FIELD)
            return little_endian(extra, 4, 8);
    return size;
}

static slice take_header_bytes(struct zip *self, struct layer_step *step, uint64_t count)
{
    slice part = take_counted(&step->in, &count);
    self->unpacker.consumed += part.len;
    return part;
}

static result start_entry(struct zip *self, struct layer_step *step)
{
    struct header *header = &self->header;
    layer_name_member(&self->layer, slice_take(buf_slice(&self->name), header->name_len));
    header->size = zip64_size(slice_skip(buf_slice(&self->name), header->name_len), header->size);
    buf_wipe(&self->name);
    step->status = LAYER_MEMBER;
    if (header->flags & FLAG_ENCRYPTED)
        return problem_set(step->problem, ERR_UNSCANNABLE, "a zip entry is encrypted");
    if (header->method == METHOD_STORED) {
        self->left = header->size;
        self->state = IN_STORED;
        return OK;
    }
    if (!codec_for(header->method))
        return problem_set(step->problem, ERR_UNSCANNABLE,
                           "a zip entry uses compression method %u, which is not opened",
                           (unsigned)header->method);
    self->unpacker.likely_len = header->packed_size;
    self->state = header->method == METHOD_LZMA ? AT_LZMA_HEADER : IN_PACKED;
    return codec_new(codec_for(header->method), self->quota, &self->unpacker.codec);
}

/* Rewrites zip's header of an LZMA stream as that of a .lzma file: five bytes of properties, and the size. */
static result read_lzma_header(struct zip *self, struct layer_step *step)
{
    uint8_t header[13];
    memcpy(header, take_header_bytes(self, step, LZMA_HEADER_BYTES).ptr + 4, 5);
    bool is_sized = !(self->header.flags & (FLAG_LZMA_MARKS_END | FLAG_SIZES_FOLLOW));
    for (size_t i = 0; i < 8; i++)
        header[5 + i] = is_sized ? (uint8_t)(self->header.size >> 8 * i) : 0xff;
    slice in = slice_at(header, sizeof header);
    result outcome = codec_step(self->unpacker.codec, &in, &(struct codec_output){ step->out, step->room });
    self->state = IN_PACKED;
    step->status = outcome.code == ERR_INVALID ? LAYER_BROKEN : LAYER_HAS_MORE;
    if (outcome.code == ERR_UNSCANNABLE)
        return problem_set(step->problem, ERR_UNSCANNABLE, "a zip entry needs too large a window");
    return outcome.code == ERR_INVALID ? OK : outcome;
}

/* A streaming writer gives no size, so the next signature is taken as the end. A mistake only mislabels a
 * finding's member. */
static void skip_to_signature(struct layer_step *step)
{
    for (;; step->in = slice_skip(step->in, 2)) {
        size_t at = slice_find(step->in, S("PK"));
        step->in = slice_skip(step->in, at == NOT_FOUND ? step->in.len - slice_ends(step->in, S("P")) : at);
        if (step->in.len < 4)
            return;
        if (slice_starts(step->in, S("PK\7\10")) || slice_starts(step->in, S("PK\1\2"))) {
            step->status = LAYER_DONE;
            return;
        }
    }
}

static result zip_step(struct layer *layer, struct layer_step *step)
{
    struct zip *self = CONTAINER_OF(layer, struct zip, layer);
    step->status = LAYER_WANTS_INPUT;
    if (self->state == AT_HEADER && step->in.len >= HEADER_BYTES) {
        self->header = header_read(take_header_bytes(self, step, HEADER_BYTES));
        self->state = IN_NAME;
    }
    switch (self->state) {
    case IN_NAME: {
        uint64_t whole = self->header.name_len + self->header.extra_len;
        TRY(buf_put(&self->name, take_header_bytes(self, step, whole - self->name.len)));
        return self->name.len == whole ? start_entry(self, step) : OK;
    }
    case AT_LZMA_HEADER:
        return step->in.len >= LZMA_HEADER_BYTES ? read_lzma_header(self, step) : OK;
    case IN_PACKED:
        return unpack_step(&self->unpacker, layer, step);
    case IN_STORED:
        take_counted(&step->in, &self->left);
        if (self->header.size == 0 && (self->header.flags & FLAG_SIZES_FOLLOW))
            skip_to_signature(step);
        else if (self->left == 0)
            step->status = LAYER_DONE;
        return OK;
    default:
        return OK;
    }
}

static result zip_open(const struct layer_resources *resources, struct layer **out)
{
    struct zip *self = NEW(struct zip);
    if (!self)
        return FAIL(ERR_MEMORY);
    self->quota = resources->quota;
    *out = &self->layer;
    return OK;
}

static void zip_close(struct layer *layer)
{
    struct zip *self = CONTAINER_OF(layer, struct zip, layer);
    codec_free(self->unpacker.codec);
    buf_wipe(&self->name);
    memory_free(self);
}

const struct layer_kind layer_zip_packed = {
    .name = "zip",
    .magics = { { MAGIC("PK\3\4") } },
    .head_len = HEAD_BYTES,
    .recognise = packed_recognise,
    .open = zip_open,
    .step = zip_step,
    .close = zip_close,
};

const struct layer_kind layer_zip_stored = {
    .name = "zip",
    .magics = { { MAGIC("PK\3\4") } },
    .head_len = HEAD_BYTES,
    .is_in_place = true,
    .is_archive = true,
    .recognise = stored_recognise,
    .open = zip_open,
    .step = zip_step,
    .close = zip_close,
};
