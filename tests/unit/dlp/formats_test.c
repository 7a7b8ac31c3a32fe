/* The corners of the compressed and container formats. */
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

#include <zlib.h>

static void check_cause(const struct buf *body, const char *cause)
{
    CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(body), 100);
    CHECK_NUMBER(trial.code, ERR_UNSCANNABLE);
    CHECK(strstr(trial.cause.text, cause));
}

static struct finding finding_in(const struct buf *body, size_t size)
{
    CLEANUP(trial_free) struct trial trial = trial_even(PLAIN, buf_slice(body), size);
    CHECK_NUMBER(trial.code, ERR_SECRET);
    return trial.finding;
}

static void put_leak(struct buf *out)
{
    put_prose(500, out);
    put_token(out);
}

static void write_checksum(uint8_t *out, const uint8_t *bytes, size_t len)
{
    uLong sum = crc32(0, bytes, len);
    for (size_t i = 0; i < 4; i++)
        out[i] = sum >> 8 * i;
}

TEST(a_secret_across_two_members_of_a_stream_is_found)
{
    wrapper *const wraps[] = { wrap_gzip, wrap_zstd, wrap_xz, wrap_bzip2 };
    for (size_t i = 0; i < 2 * COUNT_OF(wraps); i++) {
        check_case("row %zu", i);
        CLEANUP(buf_free) struct buf text = { 0 }, body = { 0 };
        put_leak(&text);
        wraps[i / 2](slice_take(buf_slice(&text), text.len - 20), &body);
        wraps[i / 2](slice_skip(buf_slice(&text), text.len - 20), &body);
        CHECK_NUMBER(finding_in(&body, i % 2 ? 1 : MIB).layer_count, 1);
    }
}

TEST(an_xz_filter_that_is_not_known_is_refused)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    wrap_xz(S("text"), &body);
    uint8_t *block = body.ptr + 12;
    size_t len = block[0] * (size_t)4;
    block[slice_find(slice_at(block, len), S("\x21\1"))] = 0x7e;
    write_checksum(block + len, block, len);
    check_cause(&body, "unknown filter");
}

TEST(zip_entries_that_are_odd_are_opened_or_refused)
{
    CLEANUP(buf_free) struct buf stored = { 0 }, odd = { 0 }, lzma = { 0 };
    wrap_zip_stored(S("text"), &stored);
    stored.ptr[6] |= 1;
    stored.ptr[18] += 12; /* the cipher's header */
    check_cause(&stored, "encrypted");

    put_leak(&odd);
    rewrap(wrap_zip, &odd);
    odd.ptr[4] = 0; /* no such version */
    CHECK_TEXT(slice_of(finding_in(&odd, 9).member), WRAP_MEMBER);

    wrap_zip_stored(S("\x09\x14\5\0\x5d\0\0\0\x40\0\0\0\0\0"), &lzma);
    lzma.ptr[8] = 14;
    check_cause(&lzma, "window");
}

TEST(an_archive_that_is_not_opened_is_refused_behind_a_stub_and_as_a_member)
{
    CLEANUP(buf_free) struct buf seven = { 0 }, rar = { 0 }, tar = { 0 };
    CHECK_OK(buf_put(&seven, S("stub7z\xbc\xaf\x27\x1c\0\4sum.twenty bytes follow.")));
    write_checksum(seven.ptr + 12, seven.ptr + 16, 20);
    check_cause(&seven, "7z");
    CHECK_OK(buf_put(&rar, S("stubRar!\x1a\x07\x01\0sum.\x0aten bytes. and so on")));
    write_checksum(rar.ptr + 12, rar.ptr + 16, 11);
    check_cause(&rar, "rar");
    wrap_tar(S("\x04\x22\x4d\x18 and so on"), &tar);
    check_cause(&tar, "lz4");
}

TEST(an_object_that_is_cut_short_is_scanned_from_its_start)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    put_prose(100000, &body);
    put_token(&body);
    sample_fill("{base64:220000}", &body);
    rewrap(wrap_git_pack, &body);
    buf_truncate(&body, body.len - 100);
    CHECK_TEXT(slice_of(finding_in(&body, 64 * KIB).layers[0]), "git-pack");
}

TEST(a_long_name_is_left_out_whole)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    CHECK_OK(buf_put(&body, S("--b\r\nContent-Disposition: form-data; name=\"")));
    put_copies(S("."), FINDING_MEMBER_SIZE - 30, &body);
    sample_fill("ghp_{alnum:30}\"\r\n\r\n", &body);
    put_leak(&body);
    CHECK_TEXT(slice_of(finding_in(&body, MIB).member), "a file with a very long name");
}

TEST(a_boundary_of_200_bytes_is_read_and_a_longer_one_is_plain_text)
{
    for (size_t len = 200; len <= 201; len++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        put_copies(S("-"), 2 + len, &body);
        CHECK_OK(buf_put(&body, S("\r\nContent-Type: text/plain\r\n\r\n")));
        put_leak(&body);
        CHECK_NUMBER(finding_in(&body, MIB).layer_count, len == 200);
    }
}

TEST(an_endless_header_of_a_part_is_not_kept)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    CHECK_OK(buf_put(&body, S("--b\r\nContent-Type: ")));
    put_copies(S(" . . . ."), 64 * KIB, &body);
    CLEANUP(trial_free) struct trial trial = trial_even(PLAIN, buf_slice(&body), 4 * KIB);
    CHECK_NUMBER(trial.code, ERR_NONE);
    CHECK(trial.most_memory < 128 * KIB);
}

TEST(only_the_start_of_a_pax_header_is_kept)
{
    for (size_t filler = 8000; filler <= 9000; filler += 1000) {
        CLEANUP(buf_free) struct buf body = { 0 }, file = { 0 };
        put_copies(S("\n"), filler, &body);
        CHECK_OK(buf_put(&body, S("13 path=long\n")));
        rewrap(wrap_tar, &body);
        buf_truncate(&body, body.len - 1024);
        body.ptr[156] = 'x';
        wrap_tar_sum(body.ptr);
        put_leak(&file);
        wrap_tar(buf_slice(&file), &body);
        CHECK_TEXT(slice_of(finding_in(&body, MIB).member), filler == 8000 ? "long" : WRAP_MEMBER);
    }
}

/* The escape lies further in than any window reaches back. */
TEST(a_long_compressed_run_reads_through_an_escape_and_is_then_not_masked)
{
    CLEANUP(buf_free) struct buf text = { 0 }, body = { 0 }, broken = { 0 };
    put_noise(180 * KIB, &text);
    put_prose(2000, &text);
    size_t clean_len = text.len;
    put_token(&text);
    for (int is_inside = 0; is_inside <= 1; is_inside++) {
        buf_truncate(&body, 0);
        buf_truncate(&broken, 0);
        wrap_gzip(slice_take(buf_slice(&text), is_inside ? text.len : clean_len), &body);
        put_prose(is_inside ? 0 : 500, &body);
        CHECK_OK(buf_put(&body, slice_skip(buf_slice(&text), is_inside ? text.len : clean_len)));
        rewrap(wrap_base64, &body);
        size_t at = 230 * KIB + slice_find_byte(slice_skip(buf_slice(&body), 230 * KIB), '/');
        CHECK_OK(buf_format(&broken, "%.*s%%2F", (int)at, body.ptr));
        CHECK_OK(buf_put(&broken, slice_skip(buf_slice(&body), at + 1)));
        CLEANUP(trial_free) struct trial trial = trial_even(REDACT, buf_slice(&broken), 16 * KIB);
        CHECK_NUMBER(trial.code, ERR_SECRET);
    }
}
