/* One way to call each decompression library. */
#pragma once
#include "base/bytes.h"
#include "base/quota.h"

/* The largest window that a stream may ask for. It is what zstd --long and xz -9 need. */
#define CODEC_MAX_WINDOW (128 * MIB)

/* About the most input that a codec leaves unconsumed while it waits for the end of a block. */
#define CODEC_MAX_READ_AHEAD (256 * KIB)

struct codec;

/* Room for output. A step advances `ptr` and lowers `room`. */
struct codec_output {
    uint8_t *ptr;
    size_t room;
};

struct codec_kind {
    const char *name;
    size_t size; /* of the library's state, which starts zeroed at `codec->state` */
    result (*open)(struct codec *codec);
    result (*step)(struct codec *codec, slice *in, struct codec_output *out);
    result (*reset)(struct codec *codec); /* optional: quicker than close and open */
    void (*close)(struct codec *codec);
    size_t ns_per_byte_in, ns_per_byte_out; /* roughly, for a format that is much slower than deflate */
};

extern const struct codec_kind codec_gzip, codec_zlib, codec_zstd, codec_xz, codec_bzip2, codec_brotli;
extern const struct codec_kind codec_deflate; /* with no header */
extern const struct codec_kind codec_lzma;    /* xz's forerunner, with its header of 13 bytes */

#define CODEC_ZSTD_MAGIC "\x28\xb5\x2f\xfd"
#define CODEC_ZSTD_MAX_HEADER 18

bool codec_is_zlib_header(slice head);
size_t codec_zstd_header_len(slice head); /* of a frame, as its fifth byte tells */

/* Bytes that are missing count as zeros. */
static inline uint64_t little_endian(slice bytes, size_t at, size_t len)
{
    slice field = slice_take(slice_skip(bytes, at), len);
    uint64_t number = 0;
    for (size_t i = field.len; i > 0; i--)
        number = number << 8 | field.ptr[i - 1];
    return number;
}

struct codec {
    const struct codec_kind *kind;
    struct quota *quota;
    /* A window is filled from its start, and its untouched pages cost nothing. So it is charged as it fills.
     */
    size_t window, window_charged;
    uint64_t produced;
    enum error allocation_error; /* why the library was last refused memory */
    bool has_ended;    /* the stream, or one member or frame of it, is whole, and all its output given */
    bool may_wait;     /* set by the caller if it will step again with more input, or without this */
    size_t read_ahead; /* of the input that is left, how much it has read and gives no output for yet */
    _Alignas(16) uint8_t state[];
};

/* The library's memory draws on `quota`, which may be NULL. */
MUST_USE result codec_new(const struct codec_kind *kind, struct quota *quota, struct codec **out);
void codec_free(struct codec *codec); /* accepts NULL */

/* Decodes from the front of `*in` until only `read_ahead` bytes are left, `out` is full or the stream has
 * ended. The next step's input must start with what is left. ERR_INVALID for broken data, ERR_UNSCANNABLE for
 * too large a window and ERR_LIMIT past the quota; `in` and `out` then tell how far it came. */
MUST_USE result codec_step(struct codec *codec, slice *in, struct codec_output *out);

/* Readies it for another stream. */
MUST_USE result codec_reset(struct codec *codec);

/* For the kinds: allocators to give a library, with the codec as their first argument. */
void *codec_allocate(void *codec, size_t size);
void *codec_allocate_window(void *codec, size_t size);
void codec_release(void *codec, void *memory);

/* For the kinds: notes where a library has left its input and output. */
static inline void codec_advance(slice *in, size_t in_left, struct codec_output *out, size_t room_left)
{
    *in = slice_skip(*in, in->len - in_left);
    out->ptr += out->room - room_left;
    out->room = room_left;
}
