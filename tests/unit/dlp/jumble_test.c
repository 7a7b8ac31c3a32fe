/* Jumbles of pieces of every layer, which reach the states that well-formed bodies do not. */
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

#define ROUNDS 40

static wrapper *const wraps[] = {
    wrap_json,   wrap_json_unicode, wrap_form,      wrap_base64,     wrap_base64_lines, wrap_base64_indented,
    wrap_base32, wrap_hex,          wrap_percent,   wrap_zero_width, wrap_gzip,         wrap_zlib,
    wrap_tar,    wrap_zip_stored,   wrap_multipart,
};

static void put_jumble(int depth, struct buf *out)
{
    const slice bits[] = { S("\\"),         S("\\u00"),    S("\\n"),    S("%%;"),          S("%4"),
                           S("\0"),         S("\xe2\x80"), S("\n  "),   S("AKIA."),        S("ghp_."),
                           S("-----BEGIN"), S("x^2"),      S("a\0"),    S("\x1f\x8b\x08"), S("\r\n"),
                           S(" "),          S("8Q~!"),     S("\u200b"), S("ustar") };
    for (uint64_t count = 1 + check_random(8); count > 0; count--) {
        uint64_t pick = check_random(6);
        CLEANUP(buf_free) struct buf part = { 0 };
        slice bit = bits[check_random(COUNT_OF(bits))];
        if (pick == 0 && depth > 0) {
            put_jumble(depth - 1, &part);
            rewrap(wraps[check_random(COUNT_OF(wraps))], &part);
            buf_truncate(&part, part.len - check_random(2) * check_random(part.len + 1));
        } else if (pick == 1) {
            put_prose(check_random(2 << check_random(14)), &part);
        } else if (pick == 2) {
            bit = check_random(2) ? S("3") : S("A");
            CHECK_OK(buf_put(&part, S(" "))); /* after a row of cut escapes, 333... is truly nested */
        }
        for (uint64_t times = check_random(1 << check_random(pick == 2 ? 11 : 5)); times > 0; times--)
            CHECK_OK(buf_put(&part, bit));
        CHECK_OK(buf_put(out, buf_slice(&part)));
    }
}

TEST(a_jumble_passes_unchanged_and_hides_no_secret_in_its_middle)
{
    for (int round = 0; round < ROUNDS; round++) {
        check_case("round %d", round);
        CLEANUP(buf_free) struct buf body = { 0 }, leak = { 0 };
        struct scan_options options = { .mode = round % 2 ? SCAN_REDACT : SCAN_DENY };
        put_jumble(3, &body);
        size_t most = (size_t)4 << check_random(14);
        CLEANUP(trial_free) struct trial passed = trial_run(options, buf_slice(&body), most);
        if (strstr(passed.cause.text, "stray escape")) /* it fell just where a gzip stream was cut off */
            continue;
        CHECK_TEXT(slice_of(passed.cause.text), "");
        CHECK_SLICE(buf_slice(&passed.released), buf_slice(&body));

        sample_make("github-token", &leak);
        for (uint64_t depth = check_random(3); depth > 0; depth--)
            rewrap(wraps[check_random(10)], &leak);
        CHECK_OK(buf_put(&body, S(" \"")));
        size_t start = body.len;
        CHECK_OK(buf_put(&body, buf_slice(&leak)));
        CHECK_OK(buf_put(&body, S("\" ")));
        put_jumble(2, &body);
        CLEANUP(trial_free) struct trial found = trial_run(options, buf_slice(&body), most);
        CLEANUP(trial_free) struct trial cut =
            trial_cut(options, buf_slice(&body), check_random(body.len + 1), true);
        CHECK(found.finding_count > 0 && cut.finding_count > 0);
        CHECK(options.mode == SCAN_REDACT || found.released.len <= start + 16);
        struct finding left;
        slice released = buf_slice(&found.released);
        CHECK(scanner_check(trial_scanner(), patterns_builtin(), released, NULL, &left, NULL).code !=
              ERR_SECRET);
    }
}
