/* Each limit of the scan, just under and just over. A refusal comes within a cap on memory and on turns. */
#include "dlp/codecs/codec.h"
#include "dlp/layers/git_objects.h"
#include "dlp/long_texts.h"
#include "dlp/match/shape.h"
#include "dlp/view/hold.h"
#include "dlp/view/view.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define BYTES CLEANUP(buf_free) struct buf
#define MOST_TURNS 400

static void check_verdict(struct scan_options options, const struct buf *body, const char *cause)
{
    CLEANUP(trial_free) struct trial trial = trial_even(options, buf_slice(body), 64 * KIB);
    if (!cause) {
        CHECK_TEXT(slice_of(trial.cause.text), "");
        CHECK_SLICE(buf_slice(&trial.released), buf_slice(body));
        return;
    }
    CHECK_NUMBER(trial.code, ERR_UNSCANNABLE);
    CHECK(strstr(trial.cause.text, cause));
    CHECK(trial.calls < MOST_TURNS && trial.most_memory < 4 * MIB);
}

TEST(decoded_bytes)
{
    wrapper *const wraps[] = { wrap_gzip, wrap_zstd, wrap_xz, wrap_bzip2, wrap_zip, wrap_git_pack };
    for (size_t i = 0; i < COUNT_OF(wraps); i++) {
        check_case("row %zu", i);
        BYTES body = { 0 };
        put_copies(S(" "), 40000, &body);
        rewrap(wraps[i], &body);
        check_verdict((struct scan_options){ .decoded_limit = 40000 }, &body, NULL);
        check_verdict((struct scan_options){ .decoded_limit = 39999 }, &body, "limits.decoded_bytes");
    }
}

TEST(decoded_bytes_of_a_short_text)
{
    for (size_t over = 0; over <= 1; over++) {
        BYTES text = { 0 };
        struct finding found;
        put_copies(S(" "), MIB + over, &text);
        rewrap(wrap_zstd, &text);
        CHECK_FAILS(scanner_check(trial_scanner(), patterns_builtin(), buf_slice(&text), NULL, &found, NULL),
                    over ? ERR_UNSCANNABLE : ERR_NONE);
    }
}

TEST(a_scanner_for_long_texts_has_a_limit_too)
{
    struct scanner *scanner = NULL;
    BYTES text = { 0 };
    struct finding found;
    struct problem cause;
    CHECK_OK(scanner_new_for_long_texts(&scanner));
    BYTES frame = { 0 };
    put_copies(S(" "), MIB, &frame);
    rewrap(wrap_zstd, &frame);
    put_copies(buf_slice(&frame), 65, &text);
    CHECK_FAILS(scanner_check(scanner, patterns_builtin(), buf_slice(&text), NULL, &found, &cause),
                ERR_UNSCANNABLE);
    CHECK(strstr(cause.text, "67108864"));
    scanner_free(scanner);
}

TEST(a_longer_text_may_unpack_to_16_times_its_size)
{
    for (size_t over = 0; over <= 1; over++) {
        BYTES text = { 0 };
        struct finding found;
        put_copies(S(" "), 2 * MIB + over, &text);
        rewrap(wrap_zstd, &text);
        put_copies(S(" "), 2 * MIB / 16 - text.len, &text);
        CHECK_FAILS(scanner_check(trial_scanner(), patterns_builtin(), buf_slice(&text), NULL, &found, NULL),
                    over ? ERR_UNSCANNABLE : ERR_NONE);
    }
}

TEST(declared_codings)
{
    BYTES body = { 0 }, header = { 0 };
    put_prose(100, &body);
    for (int count = 1; count <= SCAN_MAX_LAYERS + 1; count++) {
        rewrap(wrap_brotli, &body);
        CHECK_OK(buf_put(&header, S("br,")));
        check_verdict((struct scan_options){ .content_encoding = buf_slice(&header) }, &body,
                      count > SCAN_MAX_LAYERS ? "nested" : NULL);
    }
}

TEST(a_zstd_window)
{
    for (uint8_t over = 0; over <= 1; over++) {
        BYTES body = { 0 };
        CHECK_OK(buf_put(&body, S(CODEC_ZSTD_MAGIC "\0")));
        CHECK_OK(buf_put_byte(&body, (__builtin_ctzll(CODEC_MAX_WINDOW) - 10) * 8 + over));
        put_copies(S("\2\0\x10 "), 8, &body); /* blocks of 128 KiB of one byte */
        check_verdict(PLAIN, &body, NULL);
        CHECK_OK(buf_put(&body, S("\x0b\0\0 ")));
        check_verdict(PLAIN, &body, over ? "window" : NULL);
    }
}

TEST(a_short_zstd_stream_is_read_whatever_its_window)
{
    const slice headers[] = { S("\0\xf8"), S("\xa1\0\0\0\0\x40") }; /* the second gives a size of 1 GiB */
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        BYTES text = { 0 }, packed = { 0 }, body = { 0 };
        put_prose(2000, &text);
        sample_make("github-token", &text);
        wrap_zstd(buf_slice(&text), &packed);
        CHECK_OK(buf_put(&body, S(CODEC_ZSTD_MAGIC)));
        CHECK_OK(buf_put(&body, headers[i]));
        CHECK_OK(buf_put(&body, slice_skip(buf_slice(&packed), codec_zstd_header_len(buf_slice(&packed)))));
        CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(&body), 5);
        CHECK_NUMBER(trial.code, ERR_SECRET);
    }
}

TEST(an_lzma_window)
{
    for (uint8_t over = 0; over <= 1; over++) {
        BYTES body = { 0 };
        CHECK_OK(buf_put(&body, S("\x5d\0\0\0\x08\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0")));
        body.ptr[4] += 4 * over; /* the next size that encoders write */
        check_verdict(PLAIN, &body, over ? "window" : NULL);
    }
}

TEST(objects_in_a_pack)
{
    for (uint32_t count = GIT_MAX_OBJECTS; count <= GIT_MAX_OBJECTS + 1; count++) {
        BYTES body = { 0 };
        wrap_git_pack(S("the first of many"), &body);
        memcpy(body.ptr + 9, (uint8_t[]){ count >> 16, count >> 8, count }, 3);
        check_verdict(PLAIN, &body, count > GIT_MAX_OBJECTS ? "objects" : NULL);
    }
}

TEST(a_pack_whose_deltas_add_up_to_too_much_is_refused_before_any_is_built)
{
    BYTES base = { 0 }, delta = { 0 }, body = { 0 };
    put_copies(S(" "), 64 * KIB, &base);
    CHECK_OK(buf_put(&delta, S("\x80\x80\4\x80\x80\x80\x60"))); /* from 64 KiB to 192 MiB */
    put_copies(S("\x80"), 3 * KIB, &delta);
    wrap_pack_header(4, &body);
    size_t start = body.len;
    wrap_pack_entry(GIT_BLOB, S(""), buf_slice(&base), &body);
    for (int i = 0; i < 3; i++) {
        size_t distance = body.len - start;
        uint8_t number[] = { 0x80 | (distance / 128 - 1), distance % 128 };
        wrap_pack_entry(GIT_OFFSET_DELTA, slice_skip(slice_at(number, 2), distance < 128), buf_slice(&delta),
                        &body);
    }
    put_copies(S("."), 60, &body);
    check_verdict(PLAIN, &body, "limits.decoded_bytes");
}

/* The costliest lines of logs, tables and fixtures that were found. */
TEST(work_on_what_people_send)
{
    const char *const lines[] = {
        "postgres://user:password@localhost:5432/db\n",
        "mysql://root:********@db/{digit:5}\n",
        "{digit:4},eyJhbGciOiJI...\n",
        "-----BEGIN CERTIFICATE-----\n{base64:64}\n-----END CERTIFICATE-----\n",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        check_case("%s", lines[i]);
        BYTES line = { 0 }, body = { 0 };
        sample_fill(lines[i], &line);
        put_copies(buf_slice(&line), (i == 1 ? 4 * MIB : 512 * KIB) / line.len, &body);
        check_verdict(PLAIN, &body, NULL);
        if (i == 0) {
            put_copies(buf_slice(&line), 512 * KIB / line.len, &body);
            rewrap(wrap_gzip, &body);
            check_verdict(PLAIN, &body, NULL);
        }
    }
}

/* Each keyword is read to the end of its token, so the cost of a byte grows with the token's length. */
TEST(work)
{
    for (size_t count = 60; count <= 90; count += 30) {
        BYTES line = { 0 }, body = { 0 };
        put_copies(S("eyJhbGci"), count, &line);
        CHECK_OK(buf_put(&line, S(" ")));
        put_copies(buf_slice(&line), 2 * MIB / line.len, &body);
        check_case("%zu keywords in a token", count);
        CLEANUP(trial_free) struct trial trial = trial_even(PLAIN, buf_slice(&body), 64 * KIB);
        CHECK_NUMBER(trial_ran_out_of_work(&trial), count == 90);
        CHECK(trial.most_memory < 4 * MIB && trial.calls < 1200);
    }
}

static bool passes_in_pieces(slice body, size_t size)
{
    CLEANUP(trial_free) struct trial trial = trial_in_blocks(PLAIN, body, size);
    CHECK(trial.code == ERR_NONE || trial_ran_out_of_work(&trial));
    return trial.code == ERR_NONE;
}

TEST(the_limit_on_work_falls_at_the_same_byte_wherever_the_body_is_cut)
{
    BYTES line = { 0 }, body = { 0 };
    put_copies(S("eyJhbGci"), 200, &line);
    CHECK_OK(buf_put(&line, S(" %41\\u0041 ")));
    put_copies(buf_slice(&line), 64, &body);
    size_t under = 0, over = body.len;
    while (over - under > 1) {
        size_t middle = (under + over) / 2;
        *(passes_in_pieces(slice_take(buf_slice(&body), middle), SIZE_MAX) ? &under : &over) = middle;
    }
    CHECK(under > SCAN_BLOCK_BYTES);
    const size_t sizes[] = { 7, 370, SCAN_BLOCK_BYTES + 1, SIZE_MAX };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        check_case("%zu bytes in pieces of %zu", under, sizes[i]);
        CHECK(passes_in_pieces(slice_take(buf_slice(&body), under), sizes[i]));
        CHECK(!passes_in_pieces(slice_take(buf_slice(&body), over), sizes[i]));
    }
}

static struct patterns *with_regex(const char *regex, enum error code)
{
    struct patterns *patterns = NULL;
    CHECK_OK(patterns_new(&patterns));
    CHECK_FAILS(patterns_add(patterns, &(struct team_pattern){ "team", regex }, NULL), code);
    CHECK_OK(patterns_seal(patterns));
    return patterns;
}

/* PCRE2's own count, which depends on its version and on its JIT. */
static bool passes_steps(const char *regex, slice text, uint32_t steps)
{
    int error = 0;
    size_t offset = 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)regex, PCRE2_ZERO_TERMINATED,
                                     PCRE2_ANCHORED | PCRE2_NO_START_OPTIMIZE, &error, &offset, NULL);
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    pcre2_set_match_limit(context, steps);
    int groups = pcre2_match(code, text.ptr, text.len, 0, 0, data, context);
    pcre2_match_context_free(context);
    pcre2_match_data_free(data);
    pcre2_code_free(code);
    return groups == PCRE2_ERROR_MATCHLIMIT;
}

/* The steps grow with the square of the length, so near the limit one more a adds under 1% to them. */
TEST(backtracking)
{
    const char *regex = "key_a{0,900}a{0,900}a(?:b|c)";
    struct patterns *patterns = with_regex(regex, ERR_NONE);
    BYTES body = { 0 };
    CHECK_OK(buf_put(&body, S("key_")));
    while (!passes_steps(regex, buf_slice(&body), 100000)) {
        CHECK(body.len < 900);
        CHECK_OK(buf_put_byte(&body, 'a'));
    }
    check_verdict((struct scan_options){ patterns }, &body, "backtracks");
    buf_truncate(&body, body.len - 1);
    CHECK(passes_steps(regex, buf_slice(&body), 99000));
    check_verdict((struct scan_options){ patterns }, &body, NULL);
    patterns_free(patterns);
}

/* A scan begins with its search. Each block of input earns a little beside its bytes. */
TEST(work_to_the_step)
{
    BYTES body = { 0 }, cleared = { 0 };
    struct scan *scan = NULL;
    CHECK_OK(scan_new(trial_scanner(), &(struct scan_options){ patterns_builtin() }, &scan));
    struct search *search = (struct search *)scan;
    CHECK_NUMBER(search->work_limit, 20000000);
    put_copies(S(" "), 65 * KIB, &body);
    CHECK_OK(scan_feed(scan, buf_slice(&body), &cleared));
    while (scan_is_pending(scan))
        CHECK_OK(scan_resume(scan, &cleared));
    CHECK_NUMBER((search->work_limit - 20000000) / body.len, 80);
    CHECK_NUMBER(search->decoded_as_input, 32 * MIB + 16 * body.len);
    CHECK_OK(search_charge(search, search->work_limit - search->work));
    CHECK_FAILS(search_charge(search, 1), ERR_UNSCANNABLE);
    scan_free(scan);
}

TEST(the_longest_match_and_look_behind)
{
    patterns_free(with_regex("key_[a-z]{16381}", ERR_INVALID));
    patterns_free(with_regex("(?<=[a-z]{65})key_", ERR_INVALID));
    struct patterns *patterns = with_regex("(?<=[a-z]{64})key_[a-z]{16380}", ERR_NONE);
    BYTES body = { 0 };
    put_prose(20000, &body);
    put_copies(S("q"), SHAPE_MAX_LOOKBEHIND, &body);
    size_t start = body.len;
    CHECK_OK(buf_put(&body, S("key_")));
    put_copies(S("q"), PATTERN_MAX_BYTES - 4, &body);
    CLEANUP(trial_free) struct trial trial =
        trial_run((struct scan_options){ patterns }, buf_slice(&body), 500);
    CHECK_NUMBER(trial.code, ERR_SECRET);
    CHECK(trial.released.len <= start);
    patterns_free(patterns);
}

TEST(the_largest_canary)
{
    BYTES value = { 0 };
    struct patterns *patterns = NULL;
    put_copies(S("q"), CANARY_MAX_BYTES + 1, &value);
    CHECK_OK(patterns_new(&patterns));
    CHECK_FAILS(patterns_add_canary(patterns, "big", buf_slice(&value), false, NULL), ERR_INVALID);
    CHECK_OK(patterns_add_canary(patterns, "big", slice_skip(buf_slice(&value), 1), false, NULL));
    patterns_free(patterns);
}

TEST(a_hold_stays_in_memory_under_512_kib)
{
    CLEANUP(hold_free) struct hold hold = { 0 };
    put_copies(S("."), 512 * KIB, &hold.recent);
    CHECK_OK(hold_spill(&hold, 512 * KIB - 1, trial_spooler()));
    CHECK(!hold.spool);
    CHECK_OK(hold_spill(&hold, 512 * KIB, trial_spooler()));
    CHECK(hold.spool && hold.spool->size == 512 * KIB && hold.recent.len == 0);
}

TEST(a_long_hold_moves_to_a_spool)
{
    BYTES body = { 0 };
    put_noise(3 * MIB, &body);
    rewrap(wrap_git_pack, &body);
    CLEANUP(trial_free) struct trial trial = trial_even(PLAIN, buf_slice(&body), 64 * KIB);
    CHECK_SLICE(buf_slice(&trial.released), buf_slice(&body));
    CHECK(trial.most_memory < 2 * MIB);
}

TEST(work_on_a_short_text)
{
    for (size_t count = 200; count <= 2000; count *= 10) {
        BYTES text = { 0 };
        struct finding found;
        put_copies(S("eyJhbGci"), count, &text);
        CHECK_FAILS(scanner_check(trial_scanner(), patterns_builtin(), buf_slice(&text), NULL, &found, NULL),
                    count == 200 ? ERR_NONE : ERR_UNSCANNABLE);
    }
}

TEST(only_the_first_decoded_bytes_earn_as_much_work_as_sent_ones)
{
    struct search search = { .resources.decoded_limit = MIB, .decoded_as_input = 100 };
    CHECK_OK(search_count_decoded(&search, 70));
    CHECK_OK(search_count_decoded(&search, 70));
    CHECK_NUMBER(search.work_limit, 100 * WORK_PER_INPUT_BYTE + 40 * WORK_PER_DECODED_BYTE);
}

TEST(backtracking_counts_as_work)
{
    struct patterns *patterns = with_regex("key_(?:a|a){1,30}b", ERR_NONE);
    BYTES body = { 0 };
    put_copies(S("key_aaaaaaaaaaaaa "), 1000, &body);
    check_verdict((struct scan_options){ patterns }, &body, "limit on work");
    patterns_free(patterns);
}

static struct patterns *with_label(const char *regex)
{
    static const char *const keywords[] = { "label", NULL };
    struct patterns *patterns = NULL;
    CHECK_OK(patterns_new(&patterns));
    CHECK_OK(patterns_add(patterns, &(struct team_pattern){ "team", regex, keywords, 1 }, NULL));
    CHECK_OK(patterns_seal(patterns));
    return patterns;
}

TEST(backtracking_counts_at_each_place_where_a_match_may_start)
{
    struct patterns *patterns = with_label("(?:q|q){1,13}z[a-z]{0,4000}");
    for (size_t count = 20; count <= 4000; count *= 200) {
        BYTES body = { 0 };
        put_copies(S("q"), count, &body);
        CHECK_OK(buf_put(&body, S(" z label")));
        check_verdict((struct scan_options){ patterns }, &body, count > 20 ? "limit on work" : NULL);
    }
    patterns_free(patterns);
}

TEST(a_match_is_found_at_any_distance_behind_long_backtracking)
{
    struct patterns *patterns = with_label("(?:q|q){1,9}z[0-9]{8}");
    for (size_t gap = 1; gap <= 100; gap++) {
        check_case("gap %zu", gap);
        BYTES body = { 0 };
        CHECK_OK(buf_put(&body, S("label qqqqqqqqqqqq")));
        put_copies(S(" "), gap, &body);
        CHECK_OK(buf_put(&body, S("qz73910482")));
        CLEANUP(trial_free) struct trial trial =
            trial_run((struct scan_options){ patterns }, buf_slice(&body), 9);
        CHECK_NUMBER(trial.code, ERR_SECRET);
    }
    patterns_free(patterns);
}

TEST(findings_and_marks_that_are_kept)
{
    BYTES body = { 0 };
    for (int i = 0; i <= SCAN_MAX_FINDINGS; i++)
        put_token(&body);
    CLEANUP(trial_free) struct trial trial = trial_even(REDACT, buf_slice(&body), MIB);
    CHECK_NUMBER(trial.finding_count, SCAN_MAX_FINDINGS);
    CHECK(trial.released.len == body.len && !slice_contains(buf_slice(&trial.released), S("ghp_")));

    struct view view = { 0 };
    for (uint64_t i = 0; i < 5000; i++)
        CHECK_OK(view_mark(&view, (struct mark){ i, i }));
    CHECK(view.marks.len < 32 * KIB && view_mark_before(&view, 3000).in <= 3000);
    buf_free(&view.marks);
}

/* With no text at the bottom, and once with no layer's end, which would show it to be real. */
TEST(layers_round_binary_data)
{
    for (size_t cut_off = 0; cut_off <= 1; cut_off++) {
        BYTES body = { 0 };
        CHECK_OK(buf_put(&body, S("\x80\x81\x82\x83")));
        for (size_t depth = 1; depth <= SCAN_MAX_LAYERS + 1 + cut_off; depth++) {
            check_case("%zu layers, %zu cut off", depth, cut_off);
            rewrap(wrap_gzip, &body);
            buf_truncate(&body, body.len - cut_off);
            check_verdict(PLAIN, &body, depth > SCAN_MAX_LAYERS + cut_off ? "nested" : NULL);
        }
    }
}

/* Each level escapes the first byte of the one within it. */
TEST(escapes_of_all_kinds_together)
{
    BYTES text = { 0 }, outer = { 0 };
    CHECK_OK(buf_put(&text, S("A")));
    for (int depth = 1; depth <= 2 * SCAN_MAX_LAYERS + 1; depth++) {
        check_case("%d levels", depth);
        buf_truncate(&outer, 0);
        CHECK_OK(buf_format(&outer,
                            depth % 3 == 0   ? "\\x%02x"
                            : depth % 3 == 1 ? "&#%u;"
                                             : "%%%02X",
                            text.ptr[0]));
        CHECK_OK(buf_put(&outer, slice_skip(buf_slice(&text), 1)));
        buf_truncate(&text, 0);
        CHECK_OK(buf_put(&text, buf_slice(&outer)));
        check_verdict(PLAIN, &text, depth > 2 * SCAN_MAX_LAYERS ? "nested" : NULL);
    }
}

TEST(a_deltas_scattered_copies_count_as_decoded_bytes)
{
    for (int is_far = 0; is_far <= 1; is_far++) {
        BYTES base = { 0 }, delta = { 0 }, body = { 0 };
        put_copies(S(" "), 640 * KIB, &base);
        CHECK_OK(buf_put(&delta, S("\x80\x80\x28\x80\x10"))); /* from 640 KiB to 2 KiB */
        put_copies(is_far ? S("\x90\1\x92\x80\1") : S("\x90\1\x92\1\1"), KIB, &delta);
        wrap_pack_header(2, &body);
        size_t start = body.len;
        wrap_pack_entry(GIT_BLOB, S(""), buf_slice(&base), &body);
        uint8_t distance[] = { 0x80 | ((body.len - start) / 128 - 1), (body.len - start) % 128 };
        wrap_pack_entry(GIT_OFFSET_DELTA, slice_at(distance, 2), buf_slice(&delta), &body);
        put_copies(S("."), 60, &body);
        check_verdict((struct scan_options){ .decoded_limit = 832 * KIB }, &body,
                      is_far ? "decoded_bytes" : NULL);
    }
}

TEST(a_packs_table_draws_on_the_quota)
{
    struct quota quota = { .limit = 64 * KIB };
    struct git_objects *objects = NULL;
    CHECK_OK(git_objects_new(&(struct layer_resources){ &quota }, &objects));
    result outcome = OK;
    for (int i = 0; i < 2000 && !failed(outcome); i++)
        outcome = git_objects_add(objects, &(struct git_entry){ GIT_BLOB }, NULL);
    CHECK_NUMBER(outcome.code, ERR_LIMIT);
    git_objects_free(objects);
    CHECK_NUMBER(quota.used, 0);
}
