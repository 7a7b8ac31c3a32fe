#include "dlp/coding.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

static const struct {
    const char *name;
    wrapper *wrap;
} codings[] = {
    { "gzip", wrap_gzip }, { "X-GZIP", wrap_gzip }, { "deflate", wrap_zlib }, { "deflate", wrap_deflate },
    { "zstd", wrap_zstd }, { "br", wrap_brotli },   { "xz", wrap_xz },        { "bzip2", wrap_bzip2 },
};

static result decode(const char *declared, slice body, size_t cut, struct quota *quota, struct buf *out)
{
    struct coding *coding = NULL;
    TRY(coding_new(slice_of(declared), quota, &coding));
    result outcome = OK;
    for (; body.len > 0 && !failed(outcome); body = slice_skip(body, cut)) {
        slice in = slice_take(body, cut);
        while (!failed(outcome) && (in.len > 0 || coding_has_more(coding))) {
            size_t before = out->len;
            outcome = coding_step(coding, &in, out);
            CHECK(out->len - before <= CODING_STEP_BYTES);
        }
    }
    if (!failed(outcome))
        outcome = coding_finish(coding);
    coding_free(coding);
    return outcome;
}

TEST(each_coding_gives_back_the_body_in_bounded_steps)
{
    CLEANUP(buf_free) struct buf plain = { 0 };
    sample_fill("{hex:3000}", &plain);
    while (plain.len < 300 * KIB)
        CHECK_OK(buf_format(&plain, "line %zu\n", plain.len % 1000));
    for (size_t i = 0; i < COUNT_OF(codings); i++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        codings[i].wrap(buf_slice(&plain), &body);
        for (size_t cut = 1; cut < MIB; cut *= 79) {
            check_case("%s in pieces of %zu", codings[i].name, cut);
            CLEANUP(buf_free) struct buf out = { 0 };
            struct quota quota = { .limit = 8 * MIB };
            CHECK_OK(decode(codings[i].name, buf_slice(&body), cut, &quota, &out));
            CHECK_SLICE(buf_slice(&out), buf_slice(&plain));
            CHECK_NUMBER(quota.used, 0);
        }
        CLEANUP(buf_free) struct buf out = { 0 };
        slice all = buf_slice(&body);
        CHECK_FAILS(decode(codings[i].name, slice_take(all, all.len - 1), MIB, NULL, &out), ERR_INVALID);
        CHECK_FAILS(decode(codings[i].name, all, MIB, &(struct quota){ .limit = KIB }, &out), ERR_LIMIT);
    }
}

TEST(lists_are_undone_last_to_first_and_every_member_is_read)
{
    CLEANUP(buf_free) struct buf inner = { 0 }, body = { 0 }, out = { 0 };
    wrap_gzip(S("one "), &inner);
    wrap_gzip(S("two"), &inner);
    wrap_zstd(buf_slice(&inner), &body);
    CHECK_OK(decode("gzip, identity ,zstd", buf_slice(&body), 3, NULL, &out));
    CHECK_TEXT(buf_slice(&out), "one two");
    CHECK_FAILS(decode("zstd, gzip", buf_slice(&body), 3, NULL, &out), ERR_INVALID);
    CHECK_FAILS(decode("snappy", buf_slice(&body), 3, NULL, &out), ERR_UNSCANNABLE);
    CHECK_OK(decode("gzip", S(""), 3, NULL, &out));
}

TEST(four_codings_are_undone_and_five_refused)
{
    CLEANUP(buf_free) struct buf body = { 0 }, out = { 0 };
    CHECK_OK(buf_put(&body, S("text")));
    for (int i = 0; i < 4; i++)
        rewrap(wrap_gzip, &body);
    CHECK_OK(decode("gzip,gzip,gzip,gzip", buf_slice(&body), 9, NULL, &out));
    CHECK_TEXT(buf_slice(&out), "text");
    rewrap(wrap_gzip, &body);
    CHECK_FAILS(decode("gzip,gzip,gzip,gzip,gzip", buf_slice(&body), 9, NULL, &out), ERR_UNSCANNABLE);
}

TEST(zstd_is_read_past_skippable_frames_and_not_in_its_old_formats)
{
    for (size_t cut = 1; cut < 100; cut *= 9) {
        CLEANUP(buf_free) struct buf body = { 0 }, out = { 0 };
        wrap_zstd(S("one "), &body);
        CHECK_OK(buf_put(&body, S("\x5a\x2a\x4d\x18\4\0\0\0skip")));
        wrap_zstd(S("two"), &body);
        CHECK_OK(decode("zstd", buf_slice(&body), cut, NULL, &out));
        CHECK_TEXT(buf_slice(&out), "one two");
        CHECK_FAILS(decode("zstd", S("\x27\xb5\x2f\xfd\0\0\x40\0\1x\xc0\0\0"), cut, NULL, &out), ERR_INVALID);
        CHECK_TEXT(buf_slice(&out), "one two");
    }
}
