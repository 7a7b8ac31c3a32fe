/* The deflate codecs must give exactly what zlib alone gives, for sound, cut and damaged streams. */
#include "dlp/codecs/codec.h"
#include "tests/unit/check.h"

#define ZLIB_CONST
#include <zlib.h>

enum {
    ROOM = 3 * 1024 * 1024,
    SHORT_TEXT = 6000,
};

static const struct wrapping {
    const struct codec_kind *kind;
    int window;
} wrappings[] = { { &codec_gzip, MAX_WBITS + 16 },
                  { &codec_zlib, MAX_WBITS },
                  { &codec_deflate, -MAX_WBITS } };

static uint8_t text[ROOM], packed[ROOM], wanted[ROOM], got[ROOM];
static size_t waits; /* for the rest of a block, which show that ISA-L was at work */

struct outcome {
    size_t consumed, produced;
    bool has_ended;
};

static slice make_text(size_t len, size_t letters)
{
    for (size_t i = 0, back = 0; i < len; i++) {
        if (check_random(8) == 0)
            back = check_random(2) ? check_random(size_min(i + 1, 40000)) : 0;
        text[i] = back ? text[i - back] : (uint8_t)('0' + check_random(1 + check_random(letters)));
    }
    return slice_at(text, len);
}

/* Ends a block after each `part` bytes, with some of other types between. Returns the length, with some bytes
 * that follow the stream. */
static size_t pack(const struct wrapping *wrapping, slice plain, size_t part)
{
    z_stream stream = { .next_in = plain.ptr, .next_out = packed, .avail_out = ROOM };
    CHECK(deflateInit2(&stream, 1, Z_DEFLATED, wrapping->window, 9, Z_DEFAULT_STRATEGY) == Z_OK);
    uint8_t field[] = "a field";
    gz_header header = { .extra = field, .extra_len = 5, .name = field, .comment = field, .hcrc = 1 };
    if (wrapping->kind == &codec_gzip && check_random(2))
        CHECK(deflateSetHeader(&stream, &header) == Z_OK);
    while (plain.len - stream.total_in > part) {
        stream.avail_in = (uInt)(check_random(8) ? part : size_min(part, 9));
        CHECK(deflate(&stream, check_random(4) ? Z_BLOCK : Z_SYNC_FLUSH) == Z_OK);
    }
    stream.avail_in = (uInt)(plain.len - stream.total_in);
    CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
    size_t len = stream.total_out;
    deflateEnd(&stream);
    for (size_t after = check_random(20); after > 0; after--)
        packed[len++] = (uint8_t)check_random(256);
    return len;
}

static struct outcome unpack_with_zlib(const struct wrapping *wrapping, size_t len)
{
    z_stream stream = { .next_in = packed, .avail_in = (uInt)len, .next_out = wanted, .avail_out = ROOM };
    CHECK(inflateInit2(&stream, wrapping->window) == Z_OK);
    bool has_ended = inflate(&stream, Z_NO_FLUSH) == Z_STREAM_END;
    struct outcome outcome = { stream.total_in, stream.total_out, has_ended };
    inflateEnd(&stream);
    return outcome;
}

/* Now and then a message ends where a piece does. */
static struct outcome unpack_in_pieces(const struct wrapping *wrapping, size_t len, struct quota *quota)
{
    struct codec *codec = NULL;
    CHECK_OK(codec_new(wrapping->kind, quota, &codec));
    struct outcome outcome = { 0 };
    size_t piece = (size_t)256 << check_random(10), room = (size_t)16 << check_random(11), arrived = 0;
    for (bool goes_on = true; goes_on;) {
        arrived = size_min(len, arrived + 1 + check_random(piece));
        slice in = slice_skip(slice_at(packed, arrived), outcome.consumed);
        struct codec_output out = { got + outcome.produced, size_min(room, ROOM - outcome.produced) };
        codec->may_wait = arrived < len && check_random(16);
        goes_on = !failed(codec_step(codec, &in, &out)) && !codec->has_ended;
        CHECK(!goes_on || in.len == codec->read_ahead || out.room == 0);
        CHECK(codec->may_wait || codec->read_ahead == 0 || out.room == 0);
        waits += codec->read_ahead > 0;
        outcome = (struct outcome){ arrived - in.len, (size_t)(out.ptr - got), codec->has_ended };
        goes_on &= (arrived < len || out.room == 0) && outcome.produced < ROOM;
    }
    codec_free(codec);
    return outcome;
}

/* Returns whether the stream ended. */
static bool compare(const struct wrapping *wrapping, size_t len, struct quota *quota)
{
    struct outcome theirs = unpack_with_zlib(wrapping, len), ours = unpack_in_pieces(wrapping, len, quota);
    CHECK_SLICE(slice_at(got, ours.produced), slice_at(wanted, theirs.produced));
    CHECK(ours.has_ended == theirs.has_ended);
    CHECK(!ours.has_ended || ours.consumed == theirs.consumed);
    return ours.has_ended;
}

TEST(a_sound_stream_inflates_as_with_zlib)
{
    waits = 0;
    for (int round = 0; round < 60; round++) {
        check_case("round %d", round);
        const struct wrapping *wrapping = &wrappings[round % 3];
        slice plain = make_text(check_random(round % 4 ? 20000 : 300000), 2 + check_random(200));
        CHECK(compare(wrapping, pack(wrapping, plain, (size_t)500 << check_random(10)), NULL));
    }
    CHECK(waits > 10);
}

TEST(a_stream_cut_at_any_byte_inflates_as_with_zlib)
{
    for (const struct wrapping *wrapping = wrappings; wrapping < wrappings + 3; wrapping++) {
        for (size_t len = pack(wrapping, make_text(SHORT_TEXT, 60), 2400); len > 0; len--) {
            check_case("%s, cut at %zu", wrapping->kind->name, len);
            compare(wrapping, len, NULL);
        }
    }
}

TEST(a_stream_damaged_at_any_byte_inflates_as_with_zlib)
{
    for (const struct wrapping *wrapping = wrappings; wrapping < wrappings + 3; wrapping++) {
        size_t len = pack(wrapping, make_text(SHORT_TEXT, 60), 2400);
        for (size_t at = 0; at < len; at++) {
            check_case("%s, damaged at %zu", wrapping->kind->name, at);
            uint8_t flip = (uint8_t)(1 + check_random(255));
            packed[at] ^= flip;
            compare(wrapping, len, NULL);
            packed[at] ^= flip;
        }
    }
}

TEST(a_block_of_megabytes_inflates_as_with_zlib)
{
    make_text(2000, 30);
    for (size_t i = 2000; i < 2 * MIB; i++)
        text[i] = text[i - 2000];
    CHECK(compare(wrappings, pack(wrappings, slice_at(text, 2 * MIB), ROOM), NULL));
}

TEST(with_little_memory_left_zlib_works_alone)
{
    struct quota process = { .limit = 2 * MIB }, task = { .parent = &process, .limit = 100 * MIB };
    waits = 0;
    for (int round = 0; round < 10; round++)
        CHECK(compare(wrappings, pack(wrappings, make_text(20000, 30), 9000), &task));
    CHECK_NUMBER(waits, 0);
    CHECK_NUMBER(process.used, 0);
}
