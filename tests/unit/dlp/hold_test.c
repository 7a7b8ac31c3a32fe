/* What may not leave yet, in the cases where one rule alone holds it. */
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

/* How much leaves of a stream that stays open after an optional `message` and `rest`. */
static size_t released_while_open(struct scan_options options, slice message, slice rest)
{
    CLEANUP(buf_free) struct buf cleared = { 0 };
    struct scan *scan = NULL;
    options.patterns = patterns_builtin();
    options.reads_as_cut = true;
    CHECK_OK(scan_new(trial_scanner(), &options, &scan));
    if (message.len > 0) {
        CHECK_OK(scan_feed(scan, message, &cleared));
        CHECK_OK(scan_boundary(scan, &cleared));
    }
    for (; rest.len > 0; rest = slice_skip(rest, 4 * KIB)) {
        CHECK_OK(scan_feed(scan, slice_take(rest, 4 * KIB), &cleared));
        while (scan_is_pending(scan))
            CHECK_OK(scan_resume(scan, &cleared));
    }
    scan_free(scan);
    return cleared.len;
}

static void check_refused(struct scan_options options, const struct buf *body, size_t size, size_t may_leave)
{
    CLEANUP(trial_free) struct trial trial = trial_even(options, buf_slice(body), size);
    CHECK_NUMBER(trial.code, ERR_SECRET);
    CHECK(trial.released.len <= may_leave);
}

TEST(a_scan_that_has_failed_stays_so)
{
    CLEANUP(buf_free) struct buf cleared = { 0 };
    struct scan *scan = NULL;
    struct scan_options options = { patterns_builtin(), .content_encoding = S("unknown") };
    CHECK_OK(scan_new(trial_scanner(), &options, &scan));
    CHECK_FAILS(scan_resume(scan, &cleared), ERR_UNSCANNABLE);
    CHECK_FAILS(scan_feed(scan, S("text"), &cleared), ERR_UNSCANNABLE);
    CHECK_FAILS(scan_boundary(scan, &cleared), ERR_UNSCANNABLE);
    CHECK_FAILS(scan_finish(scan, &cleared), ERR_UNSCANNABLE);
    CHECK_NUMBER(cleared.len, 0);
    scan_free(scan);
}

TEST(a_layer_that_starts_a_message_is_held)
{
    CLEANUP(buf_free) struct buf lzma = { 0 };
    CHECK_OK(buf_put(&lzma, S("\x5d\0\0\1\0\xff\xff\xff\xff\xff\xff\xff\xff")));
    put_copies(S("\0"), 2000, &lzma);
    CHECK_NUMBER(released_while_open(PLAIN, S("hello"), buf_slice(&lzma)), 5);
}

TEST(compressed_data_is_held_while_it_may_be_a_false_start_or_need_a_mask)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    put_noise(120 * KIB, &body);
    rewrap(wrap_gzip, &body);
    slice part = slice_take(buf_slice(&body), 110 * KIB);
    struct scan_options declared = { .content_encoding = S("gzip") };
    CHECK(released_while_open(declared, S(""), part) > 64 * KIB);
    CHECK_NUMBER(released_while_open(PLAIN, S(""), part), 0);
    declared.mode = SCAN_REDACT;
    CHECK_NUMBER(released_while_open(declared, S(""), part), 0);
}

TEST(a_declared_block_is_held_until_it_is_put_out)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    put_token(&body);
    sample_fill("{base64:60000}", &body);
    rewrap(wrap_zstd, &body);
    check_refused((struct scan_options){ .content_encoding = S("zstd") }, &body, 1000, 0);
}

/* With no checksum, the objects are put out only at the stream's end, and that takes many turns. */
TEST(a_large_pack_is_held_until_its_last_object_is_clear)
{
    for (size_t checksum = 0; checksum <= 20; checksum += 20) {
        CLEANUP(buf_free) struct buf pack = { 0 }, blob = { 0 };
        wrap_pack_header(250, &pack);
        for (int i = 1; i <= 250; i++) {
            buf_truncate(&blob, 0);
            put_noise(i < 250 ? 1000 : 0, &blob);
            put_prose(500, &blob);
            if (i == 250)
                put_token(&blob);
            wrap_pack_entry(3, S(""), buf_slice(&blob), &pack);
        }
        put_copies(S("."), checksum, &pack);
        check_refused(PLAIN, &pack, 16 * KIB, 0);
    }
}

TEST(the_plain_start_of_a_secret_is_held_for_an_escape_that_may_follow)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    put_prose(1000, &body);
    size_t start = body.len;
    sample_fill("ghp%5F{alnum:36} ", &body);
    put_prose(1000, &body);
    check_refused(PLAIN, &body, 1, start);
}

TEST(a_match_is_held_until_its_keyword_or_its_look_ahead_has_come)
{
    const char *const regexes[] = { "<q{9000}key_", "key_[<](?=q{9000})" };
    for (size_t i = 0; i < COUNT_OF(regexes); i++) {
        check_case("%s", regexes[i]);
        struct patterns *patterns = NULL;
        struct team_pattern team = { "team", regexes[i], (const char *const[]){ "key_" }, 1 };
        CHECK_OK(patterns_new(&patterns));
        CHECK_OK(patterns_add(patterns, &team, NULL));
        CHECK_OK(patterns_seal(patterns));
        CLEANUP(buf_free) struct buf body = { 0 };
        CHECK_OK(buf_put(&body, i == 0 ? S("text<") : S("key_<")));
        put_copies(S("q"), 9000, &body);
        CHECK_OK(buf_put(&body, S("key_")));
        check_refused((struct scan_options){ patterns }, &body, 100, i == 0 ? 4 : 0);
        patterns_free(patterns);
    }
}

TEST(the_longest_match_is_found_with_its_one_escape_at_either_end)
{
    struct patterns *patterns = NULL;
    struct team_pattern team = { "team", "key_<[q ]{16000}>", (const char *const[]){ "key_" }, 1 };
    CHECK_OK(patterns_new(&patterns));
    CHECK_OK(patterns_add(patterns, &team, NULL));
    CHECK_OK(patterns_seal(patterns));
    for (size_t i = 0; i < 4; i++) {
        check_case("row %zu", i);
        CLEANUP(buf_free) struct buf body = { 0 };
        put_prose(50000, &body);
        size_t start = body.len;
        CHECK_OK(buf_put(&body, i % 2 ? S("%6Bey_<") : S("key_<")));
        put_copies(S("qqq "), 4000, &body);
        CHECK_OK(buf_put(&body, i % 2 ? S(">") : S("%3E")));
        put_prose(50000, &body);
        if (i >= 2)
            rewrap(wrap_base64, &body);
        check_refused((struct scan_options){ patterns }, &body, 1000, i < 2 ? start : start * 4 / 3);
    }
    patterns_free(patterns);
}

TEST(a_secret_across_two_messages_is_refused_amid_an_escape_or_a_false_start)
{
    const slice starts[] = { S("ghp%5"), S("\x1f\x8b\x08\x08 a name with no end ghp%5") };
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        CHECK_OK(buf_put(&body, S("%20")));
        CHECK_OK(buf_put(&body, starts[i]));
        size_t cut = body.len;
        sample_fill("F{alnum:36} ", &body);
        CLEANUP(trial_free) struct trial trial = trial_cut(PLAIN, buf_slice(&body), cut, true);
        CHECK_NUMBER(trial.code, ERR_SECRET);
        CHECK_NUMBER(trial.released.len, cut);
        CHECK(i > 0 || trial.finding.layer_count == 1);
    }
}

TEST(a_refusal_waits_for_no_decoder_past_the_end_of_a_message)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    CHECK_OK(buf_put(&body, S("\x1f\x8b\x08\x08 a name with no end")));
    put_token(&body);
    CLEANUP(trial_free) struct trial trial = trial_cut(PLAIN, buf_slice(&body), body.len - 20, true);
    CHECK_NUMBER(trial.code, ERR_SECRET);
    CHECK_NUMBER(trial.released.len, body.len - 20);
}
