/* Deflate, whose blocks zlib and ISA-L read in turns. An input is the wrapping, how finely to cut, how much
 * room each step has, and the stream. Sound, cut or damaged, it gives what zlib alone gives. */
#include "dlp/codecs/codec.h"
#include "tests/fuzz/fuzz.h"

#define ZLIB_CONST
#include <zlib.h>

#define MOST_OUTPUT (256 * KIB)

static const struct wrapping {
    const struct codec_kind *kind;
    int window;
} wrappings[] = { { &codec_deflate, -MAX_WBITS },
                  { &codec_zlib, MAX_WBITS },
                  { &codec_gzip, MAX_WBITS + 16 } };

static uint8_t wanted[MOST_OUTPUT], got[MOST_OUTPUT];

struct outcome {
    size_t consumed, produced;
    bool has_ended;
};

static struct outcome with_zlib(const struct wrapping *wrapping, slice in)
{
    z_stream stream = {
        .next_in = in.ptr, .avail_in = (uInt)in.len, .next_out = wanted, .avail_out = MOST_OUTPUT
    };
    CHECK(inflateInit2(&stream, wrapping->window) == Z_OK);
    bool has_ended = inflate(&stream, Z_NO_FLUSH) == Z_STREAM_END;
    struct outcome outcome = { stream.total_in, stream.total_out, has_ended };
    inflateEnd(&stream);
    return outcome;
}

static struct outcome with_codec(const struct wrapping *wrapping, slice packed, size_t piece_size,
                                 size_t room)
{
    struct codec *codec = NULL;
    struct outcome outcome = { 0 };
    CHECK_OK(codec_new(wrapping->kind, NULL, &codec));
    size_t arrived = 0;
    for (bool goes_on = true; goes_on;) {
        CLEANUP(arena_free) struct arena arena = { 0 };
        arrived = size_min(packed.len, arrived + piece_size);
        slice in = fenced(&arena, slice_skip(slice_take(packed, arrived), outcome.consumed));
        struct codec_output out = { got + outcome.produced, size_min(room, MOST_OUTPUT - outcome.produced) };
        codec->may_wait = arrived < packed.len;
        goes_on = !failed(codec_step(codec, &in, &out)) && !codec->has_ended;
        CHECK(!goes_on || in.len == codec->read_ahead || out.room == 0);
        outcome = (struct outcome){ arrived - in.len, (size_t)(out.ptr - got), codec->has_ended };
        goes_on &= (arrived < packed.len || out.room == 0) && outcome.produced < MOST_OUTPUT;
    }
    codec_free(codec);
    return outcome;
}

static void run(slice input)
{
    const struct wrapping *wrapping = &wrappings[take_byte(&input) % COUNT_OF(wrappings)];
    size_t piece_size = 63 + take_piece_size(&input), room = (size_t)128 << take_byte(&input) % 12;
    struct outcome theirs = with_zlib(wrapping, input), ours = with_codec(wrapping, input, piece_size, room);
    CHECK_SLICE(slice_at(got, ours.produced), slice_at(wanted, theirs.produced));
    CHECK(ours.has_ended == theirs.has_ended || theirs.produced == MOST_OUTPUT);
    CHECK(!ours.has_ended || !theirs.has_ended || ours.consumed == theirs.consumed);
}

/* Two blocks that are each large enough for ISA-L. */
static void sow(void)
{
    uint8_t text[3000], input[4 * KIB] = { 0, 200, 3 };
    for (size_t i = 0; i < sizeof text; i++)
        text[i] = i % 100 > 90 ? text[i - 90] : (uint8_t)('0' + check_random(1 + check_random(60)));
    for (; input[0] < COUNT_OF(wrappings); input[0]++) {
        z_stream stream = { .next_in = text, .next_out = input + 3, .avail_out = sizeof input - 3 };
        CHECK(deflateInit2(&stream, 1, Z_DEFLATED, wrappings[input[0]].window, 9, Z_DEFAULT_STRATEGY) ==
              Z_OK);
        stream.avail_in = sizeof text / 2;
        CHECK(deflate(&stream, input[0] == 1 ? Z_SYNC_FLUSH : Z_BLOCK) == Z_OK);
        stream.avail_in = sizeof text / 2;
        CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
        seed(slice_at(input, 3 + stream.total_out));
        deflateEnd(&stream);
    }
}

TARGET(inflate)
