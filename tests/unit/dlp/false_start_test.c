/* Bytes that only start like a layer: they cause no refusal, hide nothing, and are judged alike at any cut.
 */
#include "dlp/codecs/codec.h"
#include "dlp/match/kernels.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

#include <zlib.h>

/* Each swallows the next 1,000 bytes or more, and puts out none of them. */
static const slice swallowers[] = {
    S("PK\3\4\24\0\0\0\10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\4\0\0"), /* a name of 1 KiB */
    S("\x1f\x8b\x08\x04\0\0\0\0\0\3\0\4"),                             /* an extra field */
    S("\x28\xb5\x2f\xfd\0\x58\x04\x20\0"),                             /* a compressed block */
    S("\x78\x01\0\0\4\xff\xfb"),                                       /* a stored block */
};

static void put_wrapped_token(wrapper *wrap, struct buf *out)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    put_prose(300, &text);
    put_token(&text);
    wrap(buf_slice(&text), out);
}

static void check_at_all_sizes(struct scan_options options, slice body, enum error code)
{
    for (size_t size = 1 + body.len / 2000; size < 8 * body.len; size *= 7) {
        CLEANUP(trial_free) struct trial trial = trial_even(options, body, size);
        CHECK_NUMBER(trial.code, code);
        CHECK_NUMBER(trial.finding_count, 1);
        CHECK(!slice_contains(buf_slice(&trial.released), S("ghp_")));
    }
}

TEST(a_secret_in_a_false_start_is_masked_and_one_in_an_archive_there_is_refused)
{
    wrapper *const archives[] = { wrap_tar, wrap_zip_stored, wrap_gzip };
    for (size_t i = 0; i < COUNT_OF(swallowers); i++) {
        for (size_t j = 0; j <= COUNT_OF(archives); j++) {
            check_case("start %zu, archive %zu", i, j);
            CLEANUP(buf_free) struct buf body = { 0 };
            CHECK_OK(buf_put(&body, swallowers[i]));
            if (j < COUNT_OF(archives))
                put_wrapped_token(archives[j], &body);
            else
                put_token(&body);
            put_copies(S("."), 1500, &body); /* as deflate, a block of the reserved type */
            check_at_all_sizes(REDACT, buf_slice(&body), j < COUNT_OF(archives) ? ERR_SECRET : ERR_NONE);
        }
    }
}

TEST(an_archive_that_is_written_with_escapes_is_masked_at_any_cut)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    put_wrapped_token(wrap_tar, &body);
    rewrap(wrap_json, &body);
    check_at_all_sizes(REDACT, buf_slice(&body), ERR_NONE);
}

TEST(a_mask_spoils_no_header_of_an_archive)
{
    CLEANUP(buf_free) struct buf body = { 0 }, name = { 0 };
    put_token(&name);
    wrap_tar(S("text"), &body);
    memcpy(body.ptr, name.ptr, name.len);
    wrap_tar_sum(body.ptr);
    check_at_all_sizes(REDACT, buf_slice(&body), ERR_SECRET);
}

TEST(an_archive_just_after_one_that_is_cut_short_is_recognised)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    wrap_tar(S("text"), &body);
    buf_truncate(&body, 600);
    put_wrapped_token(wrap_tar, &body);
    check_at_all_sizes(REDACT, buf_slice(&body), ERR_SECRET);
}

TEST(the_largest_zstd_block_swallows_no_layer)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    CHECK_OK(buf_put(&body, S("\x28\xb5\x2f\xfd\0\x58\xfc\xff\x0f")));
    put_wrapped_token(wrap_gzip, &body);
    put_copies(S("."), 140 * KIB, &body);
    check_at_all_sizes(PLAIN, buf_slice(&body), ERR_SECRET);
}

TEST(a_layer_behind_an_unfinished_start_is_opened_before_its_message_leaves)
{
    for (size_t i = 0; i < 2 * COUNT_OF(swallowers); i++) {
        check_case("start %zu in message %zu", i / 2, i % 2);
        CLEANUP(buf_free) struct buf body = { 0 };
        put_prose(20000, &body);
        size_t start = body.len;
        CHECK_OK(buf_put(&body, swallowers[i / 2]));
        put_wrapped_token(wrap_gzip, &body);
        CLEANUP(trial_free) struct trial trial =
            trial_cut(PLAIN, buf_slice(&body), i % 2 ? start : body.len, true);
        CHECK_NUMBER(trial.code, ERR_SECRET);
        CHECK(trial.released.len <= start);
    }
}

TEST(so_is_one_at_the_end_of_a_long_message)
{
    for (size_t i = 0; i < 4 * COUNT_OF(swallowers); i++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        put_prose(4 * SCAN_BLOCK_BYTES, &body);
        buf_truncate(&body, 4 * SCAN_BLOCK_BYTES - check_random(600)); /* it may span two blocks */
        CHECK_OK(buf_put(&body, swallowers[i / 4]));
        put_wrapped_token(wrap_gzip, &body);
        check_case("start %zu in %zu bytes", i / 4, body.len);
        const slice messages[] = { S("hello"), buf_slice(&body) };
        CLEANUP(trial_free) struct trial trial = trial_messages(PLAIN, messages, 2);
        CHECK_NUMBER(trial.code, ERR_SECRET);
        CHECK(trial.released.len < 4 * SCAN_BLOCK_BYTES);
    }
}

TEST(so_is_one_that_spans_two_messages_in_a_stored_block)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    CHECK_OK(buf_put(&body, swallowers[3]));
    put_wrapped_token(wrap_gzip, &body);
    CLEANUP(trial_free) struct trial trial = trial_cut(PLAIN, buf_slice(&body), 40, true);
    CHECK_NUMBER(trial.code, ERR_SECRET);
    CHECK_NUMBER(trial.released.len, 40);
}

TEST(stored_blocks_in_a_row_do_not_nest_at_the_end_of_a_message)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    for (int i = 0; i < 20; i++) {
        CHECK_OK(buf_put(&body, S("\x81\xbb\x78\x01\0\0\xfd\xff\x02\0")));
        put_prose(150, &body);
    }
    CLEANUP(trial_free) struct trial trial = trial_cut(PLAIN, buf_slice(&body), body.len - 100, true);
    CHECK_NUMBER(trial.code, ERR_NONE);
}

TEST(no_header_of_zstd_is_a_cause_to_refuse)
{
    for (unsigned flags = 0; flags < 256; flags++) {
        for (unsigned type = 0; type < 3; type++) {
            check_case("flags %#x, block type %u", flags, type);
            uint8_t body[64] = { 0x28, 0xb5, 0x2f, 0xfd, flags };
            size_t len = codec_zstd_header_len(slice_at(body, sizeof body));
            for (size_t i = 5; i < sizeof body; i++)
                body[i] = i < len ? 0xa8 : check_random(256);
            memcpy(body + len, (uint8_t[]){ 8 + 2 * type, 1, 0 }, 3);
            CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, slice_at(body, sizeof body), 64);
            CHECK_NUMBER(trial.code, ERR_NONE);
        }
    }
}

TEST(false_starts_that_each_read_far_pass_the_limit_on_work)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    while (body.len < 100 * KIB)
        CHECK_OK(buf_put(&body, S("\x1f\x8b\x08\x08 a name with no end ")));
    CLEANUP(trial_free) struct trial trial = trial_even(PLAIN, buf_slice(&body), 16 * KIB);
    CHECK(trial_ran_out_of_work(&trial));
}

TEST(zlib_is_opened_whatever_its_window_and_level)
{
    for (int i = 0; i < 8 * 4; i++) {
        check_case("window %d, level %d", i / 4, i % 4);
        CLEANUP(buf_free) struct buf body = { 0 };
        put_prose(check_random(200), &body);
        size_t at = body.len;
        put_wrapped_token(wrap_zlib, &body);
        unsigned header = (i / 4) << 12 | Z_DEFLATED << 8 | (i % 4) << 6;
        header += 31 - header % 31;
        memcpy(body.ptr + at, (uint8_t[]){ header >> 8, header }, 2);
        if (i % 3 == 0)
            rewrap(wrap_base64, &body);
        check_at_all_sizes(PLAIN, buf_slice(&body), ERR_SECRET);
    }
}

TEST(the_kernels_stop_at_each_zlib_header_and_no_other_pair)
{
    static const struct sieve none;
    size_t count = 0;
    for (unsigned pair = 0; pair <= UINT16_MAX; pair++) {
        uint8_t bytes[64 + KERNEL_PADDING] = { 0 };
        size_t at = pair % 63;
        memcpy(bytes + at, (uint8_t[]){ pair >> 8, pair }, 2);
        bool is_header = codec_is_zlib_header(slice_at(bytes + at, 2)) && !(pair & 0x20);
        CHECK_NUMBER(kernels_fastest()->seek(&none, bytes, at + 1), at + !is_header);
        CHECK_NUMBER(kernels_portable.seek(&none, bytes, at + 1), at + !is_header);
        count += is_header;
    }
    CHECK_NUMBER(count, 32);
}

/* A window opens some way before its escape, and one of these starts at the signature. */
TEST(a_signature_at_the_start_of_a_window_starts_no_file)
{
    for (int gap = 1; gap < 200; gap++) {
        check_case("gap %d", gap);
        CLEANUP(buf_free) struct buf body = { 0 };
        CHECK_OK(buf_format(&body, "some text \x1f\x9d\x90%*s\u200b", gap, ""));
        CLEANUP(trial_free) struct trial trial = trial_even(PLAIN, buf_slice(&body), SIZE_MAX);
        CHECK_NUMBER(trial.code, ERR_NONE);
    }
}
