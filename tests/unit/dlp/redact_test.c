#include "base/encoding.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

#include <jansson.h>

static void put_stars(size_t count, struct buf *out)
{
    while (count-- > 0)
        CHECK_OK(buf_put_byte(out, '*'));
}

/* The same text twice: with `count` tokens, and with stars for them. */
static void put_both(size_t count, size_t gap, struct buf *body, struct buf *masked)
{
    while (count-- > 0) {
        size_t start = body->len;
        put_prose(1 + check_random(gap), body);
        CHECK_OK(buf_put(masked, slice_skip(buf_slice(body), start)));
        sample_make("github-token", body);
        put_stars(body->len - masked->len, masked);
        CHECK_OK(buf_put(body, S("\n")));
        CHECK_OK(buf_put(masked, S("\n")));
    }
}

static void wrap_every_byte(slice in, struct buf *out)
{
    for (size_t i = 0; i < in.len; i++)
        CHECK_OK(buf_format(out, "%%%02X", in.ptr[i]));
}

TEST(a_mask_is_written_through_the_layers)
{
    wrapper *const wraps[] = { wrap_json,   wrap_every_byte, wrap_base64, wrap_base64_indented,
                               wrap_base32, wrap_hex,        wrap_utf16le };
    for (int round = 0; round < 80; round++) {
        CLEANUP(buf_free) struct buf body = { 0 }, masked = { 0 }, stack = { 0 };
        put_both(1 + check_random(20), round % 20 ? 100 : 3000, &body, &masked);
        for (uint64_t depth = check_random(3), pick = 0; depth > 0 && pick != 6; depth--) {
            pick = check_random(COUNT_OF(wraps));
            rewrap(wraps[pick], &body);
            rewrap(wraps[pick], &masked);
            CHECK_OK(buf_format(&stack, " %d", (int)pick));
        }
        check_case("round %d, layers%.*s", round, SLICE_ARGS(buf_slice(&stack)));
        CLEANUP(trial_free) struct trial trial = trial_run(REDACT, buf_slice(&body), 4 << check_random(14));
        CHECK_NUMBER(trial.code, ERR_NONE);
        CHECK_SLICE(buf_slice(&trial.released), buf_slice(&masked));
    }
}

TEST(masked_json_is_valid_and_holds_no_part_of_the_secret)
{
    static const char *const kinds[] = { "private-key", "database-url", "npm-token",
                                         "aws-secret-access-key" };
    for (int round = 0; round < 200; round++) {
        const char *kind = kinds[round % COUNT_OF(kinds)];
        check_case("round %d, %s", round, kind);
        CLEANUP(buf_free) struct buf text = { 0 }, body = { 0 };
        put_prose(100, &text);
        sample_make(kind, &text);
        CHECK_OK(buf_put(&text, S("\n")));
        (round % 8 < 4 ? wrap_json : wrap_json_unicode)(buf_slice(&text), &body);
        CLEANUP(trial_free) struct trial trial = trial_run(REDACT, buf_slice(&body), 1 + check_random(300));
        CHECK_NUMBER(trial.code, ERR_NONE);
        CHECK_NUMBER(trial.released.len, body.len);
        CHECK_TEXT(slice_of(trial.finding.pattern), kind);
        json_t *json = json_loadb((const char *)trial.released.ptr, trial.released.len, 0, NULL);
        CHECK(json);
        slice sent = slice_of(json_string_value(json_object_get(json, "text")));
        CHECK(slice_starts(sent, slice_take(buf_slice(&text), 100)));
        for (size_t at = 100, run = 0; at < text.len; at++) { /* the words of a format are all shorter */
            run = ascii_is_alnum(text.ptr[at]) ? run + 1 : 0;
            CHECK(run < 12 || !slice_contains(sent, slice_at(text.ptr + at - 11, 12)));
        }
        json_decref(json);
    }
}

TEST(a_declared_coding_goes_unchanged_if_clean_and_decoded_if_masked)
{
    for (size_t gap = 100; gap < MIB; gap *= 2000) {
        CLEANUP(buf_free) struct buf body = { 0 }, masked = { 0 }, clean = { 0 };
        put_both(8, gap, &body, &masked);
        rewrap(wrap_gzip, &body);
        wrap_gzip(buf_slice(&masked), &clean);
        struct scan_options options = { .mode = SCAN_REDACT, .content_encoding = S("gzip") };
        CLEANUP(trial_free) struct trial changed = trial_run(options, buf_slice(&body), 9000);
        CHECK(changed.is_recoded);
        CHECK_SLICE(buf_slice(&changed.released), buf_slice(&masked));
        CLEANUP(trial_free) struct trial same = trial_run(options, buf_slice(&clean), 9000);
        CHECK(!same.is_recoded);
        CHECK_SLICE(buf_slice(&same.released), buf_slice(&clean));
    }
}

TEST(what_a_mask_would_corrupt_is_refused)
{
    wrapper *const wraps[] = { wrap_gzip, wrap_tar, wrap_zip, wrap_zip_stored, wrap_git_pack };
    for (size_t i = 0; i < COUNT_OF(wraps); i++) {
        check_case("row %zu", i);
        CLEANUP(buf_free) struct buf body = { 0 }, masked = { 0 };
        put_both(1, 100, &body, &masked);
        rewrap(wraps[i], &body);
        CLEANUP(trial_free) struct trial trial = trial_run(REDACT, buf_slice(&body), 100);
        CHECK_NUMBER(trial.code, ERR_SECRET);
    }
}

TEST(a_part_of_a_form_is_masked_where_it_stands)
{
    CLEANUP(buf_free) struct buf body = { 0 }, masked = { 0 };
    put_both(3, 100, &body, &masked);
    rewrap(wrap_multipart, &body);
    CLEANUP(trial_free) struct trial trial = trial_run(REDACT, buf_slice(&body), 100);
    CHECK_NUMBER(trial.released.len, body.len);
    CHECK(slice_contains(buf_slice(&trial.released), buf_slice(&masked)));
}

TEST(a_secret_is_masked_within_a_message_and_refused_across_two)
{
    CLEANUP(buf_free) struct buf body = { 0 }, masked = { 0 };
    put_both(2, 1, &body, &masked);
    for (size_t cut = 1; cut < body.len; cut++) {
        check_case("cut at %zu", cut);
        CLEANUP(trial_free) struct trial trial = trial_cut(REDACT, buf_slice(&body), cut, true);
        bool is_split = masked.ptr[cut - 1] == '*' && masked.ptr[cut] == '*';
        CHECK_NUMBER(trial.code, is_split ? ERR_SECRET : ERR_NONE);
        CHECK(is_split || slice_equal(buf_slice(&trial.released), buf_slice(&masked)));
    }
}

TEST(a_short_text_is_masked_in_place)
{
    CLEANUP(buf_free) struct buf text = { 0 }, masked = { 0 };
    put_both(2, 1, &text, &masked);
    rewrap(wrap_base64, &text);
    rewrap(wrap_base64, &masked);
    CHECK(scanner_mask(trial_scanner(), patterns_builtin(), text.ptr, text.len, NULL));
    CHECK_SLICE(buf_slice(&text), buf_slice(&masked));
    CHECK(!scanner_mask(trial_scanner(), patterns_builtin(), text.ptr, text.len, NULL));
}

TEST(a_short_text_that_cannot_be_masked_in_part_is_blanked)
{
    CLEANUP(buf_free) struct buf text = { 0 }, stars = { 0 };
    sample_make("github-token", &text);
    rewrap(wrap_gzip, &text);
    rewrap(wrap_hex, &text);
    put_stars(text.len, &stars);
    CHECK(scanner_mask(trial_scanner(), patterns_builtin(), text.ptr, text.len, NULL));
    CHECK_SLICE(buf_slice(&text), buf_slice(&stars));
}

TEST(a_secret_in_the_name_of_a_member_is_masked_in_the_finding)
{
    CLEANUP(buf_free) struct buf secret = { 0 }, body = { 0 };
    sample_make("github-token", &secret);
    CHECK_OK(buf_format(&body, "--b\r\nContent-Disposition: form-data; name=\"%.*s\"\r\n\r\n",
                        SLICE_ARGS(buf_slice(&secret))));
    wrap_gzip(buf_slice(&secret), &body);
    CLEANUP(trial_free) struct trial trial = trial_run((struct scan_options){ 0 }, buf_slice(&body), MIB);
    CHECK_NUMBER(strspn(trial.finding.member, "*"), secret.len);
}

TEST(a_long_coded_body_is_masked_where_it_moves_to_the_spool)
{
    CLEANUP(buf_free) struct buf body = { 0 }, masked = { 0 };
    CLEANUP(buf_free) struct buf line = { 0 }, masked_line = { 0 };
    put_both(1, 1, &line, &masked_line);
    put_copies(buf_slice(&line), 12000, &body);
    put_copies(buf_slice(&masked_line), 12000, &masked);
    rewrap(wrap_zstd, &body);
    struct scan_options options = { .mode = SCAN_REDACT, .content_encoding = S("zstd") };
    CLEANUP(trial_free) struct trial trial = trial_run(options, buf_slice(&body), 9000);
    CHECK_NUMBER(trial.code, ERR_NONE);
    CHECK_SLICE(buf_slice(&trial.released), buf_slice(&masked));
}

/* The windows of the two escapes overlap, and only together do they hold the key. */
TEST(windows_join_wherever_a_block_ends)
{
    CLEANUP(buf_free) struct buf key = { 0 }, body = { 0 };
    sample_make("private-key", &key);
    slice first_line = slice_take(buf_slice(&key), slice_find_byte(buf_slice(&key), '\n') + 65);
    CHECK_OK(buf_format(&body, "a\u200b %.*s%140s\u200b tail%600s", SLICE_ARGS(first_line), "more", "."));
    for (size_t cut = 0; cut <= body.len; cut += 7) {
        check_case("cut at %zu", cut);
        CLEANUP(trial_free) struct trial trial = trial_cut(REDACT, buf_slice(&body), cut, false);
        CHECK(trial.code == ERR_NONE && slice_contains(buf_slice(&trial.released), S("****\u200b **** ")));
    }
}
