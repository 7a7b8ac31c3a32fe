#include "base/encoding.h"
#include "base/memory.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

static void wrap_nothing(slice in, struct buf *out)
{
    CHECK_OK(buf_put(out, in));
}

static const struct {
    const char *name;
    wrapper *wrap;
    bool takes_binary, gives_binary;
} layers[] = {
    { "plain", wrap_nothing },
    { "json", wrap_json },
    { "json", wrap_json_unicode },
    { "percent", wrap_percent, true },
    { "base64", wrap_base64, true },
    { "base64", wrap_base64_url, true },
    { "base64", wrap_base64_lines, true },
    { "base64", wrap_base64_indented, true },
    { "base64", wrap_base64_joined, true },
    { "base32", wrap_base32, true },
    { "base32", wrap_base32_lower, true },
    { "hex", wrap_hex, true },
    { "zero-width", wrap_zero_width },
    { "utf-16", wrap_utf16le, false, true },
    { "utf-16", wrap_utf16be, false, true },
    { "gzip", wrap_gzip, true, true },
};

/* Prose, a secret on a line of its own, and prose. Returns where the secret starts. */
static size_t put_leak(const char *kind, size_t before, size_t after, struct buf *out)
{
    put_prose(before, out);
    size_t start = out->len;
    sample_make(kind, out);
    CHECK_OK(buf_put(out, S("\n")));
    put_prose(after, out);
    return start;
}

TEST(a_secret_is_held_back_wherever_the_stream_is_cut)
{
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        CLEANUP(buf_free) struct buf body = { 0 }, leak = { 0 };
        size_t at = put_leak("aws-access-key-id", 1, 1, &leak);
        put_prose(400, &body);
        CHECK_OK(buf_put(&body, S(" ")));
        size_t start = body.len;
        layers[i].wrap(buf_slice(&leak), &body);
        size_t end = body.len;
        CHECK_OK(buf_put(&body, S(" ")));
        put_prose(400, &body);
        for (size_t cut = start - 8; cut <= end + 8; cut++) {
            check_case("%s (row %zu) cut at %zu", layers[i].name, i, cut);
            CLEANUP(trial_free) struct trial trial = trial_cut(PLAIN, buf_slice(&body), cut, false);
            CHECK_NUMBER(trial.code, ERR_SECRET);
            CHECK(trial.released.len <= start && (cut > start || trial.released.len > 0));
            CHECK_TEXT(slice_of(trial.finding.pattern), "aws-access-key-id");
            if (!slice_contains(buf_slice(&body), slice_take(slice_skip(buf_slice(&leak), at), 20)))
                CHECK_TEXT(slice_of(trial.finding.layers[0]), layers[i].name);
        }
    }
}

TEST(the_message_that_completes_a_split_secret_is_refused)
{
    for (size_t i = 0; i < COUNT_OF(layers); i++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        put_leak("github-token", 1, 0, &body);
        rewrap(layers[i].wrap, &body);
        for (size_t cut = 0; cut <= body.len; cut++) {
            check_case("%s (row %zu) cut at %zu", layers[i].name, i, cut);
            CLEANUP(trial_free) struct trial trial = trial_cut(PLAIN, buf_slice(&body), cut, true);
            CHECK_NUMBER(trial.code, ERR_SECRET);
            struct finding found;
            CHECK_OK(scanner_check(trial_scanner(), patterns_builtin(), buf_slice(&trial.released), NULL,
                                   &found, NULL));
        }
    }
}

TEST(so_is_one_that_follows_or_is_a_long_message)
{
    for (size_t i = 0; i < 3 * COUNT_OF(layers); i++) {
        CLEANUP(buf_free) struct buf leak = { 0 }, body = { 0 };
        put_leak("github-token", 1, 0, &leak);
        rewrap(layers[i / 3].wrap, &leak);
        put_prose(3 * SCAN_BLOCK_BYTES, &body);
        buf_truncate(&body, 3 * SCAN_BLOCK_BYTES - check_random(leak.len) - 1);
        CHECK_OK(buf_put(&body, S("\n")));
        size_t cut = body.len + check_random(leak.len + 1);
        CHECK_OK(buf_put(&body, buf_slice(&leak)));
        CHECK_OK(buf_put(&body, S("\n")));
        put_prose(40 * KIB, &body);
        check_case("%s (row %zu) cut at %zu", layers[i / 3].name, i / 3, cut);
        const slice messages[] = { S("hello"), slice_take(buf_slice(&body), cut),
                                   slice_skip(buf_slice(&body), cut) };
        CLEANUP(trial_free) struct trial trial = trial_messages(PLAIN, messages, 3);
        CHECK_NUMBER(trial.code, ERR_SECRET);
        struct finding found;
        CHECK_OK(scanner_check(trial_scanner(), patterns_builtin(), buf_slice(&trial.released), NULL, &found,
                               NULL));
    }
}

TEST(a_pack_that_a_long_message_cuts_short_is_opened_before_it_leaves)
{
    CLEANUP(buf_free) struct buf blob = { 0 }, body = { 0 };
    put_prose(300, &blob);
    put_token(&blob);
    put_prose(60 * KIB, &blob);
    put_noise(300 * KIB, &blob);
    put_prose(40 * KIB, &body);
    size_t start = body.len;
    wrap_git_pack(buf_slice(&blob), &body);
    const slice messages[] = { S("hello"), slice_take(buf_slice(&body), body.len - 1000) };
    for (size_t first = 0; first < 2; first++) {
        CLEANUP(trial_free) struct trial trial = trial_messages(PLAIN, messages + first, 2 - first);
        CHECK_NUMBER(trial.code, ERR_SECRET);
        CHECK(trial.released.len <= start + 5);
    }
}

TEST(so_is_the_part_of_a_pack_that_a_later_message_holds)
{
    for (int has_secret = 0; has_secret < 2; has_secret++) {
        CLEANUP(buf_free) struct buf blob = { 0 }, body = { 0 };
        put_noise(40 * KIB, &blob);
        put_prose(300, &blob);
        if (has_secret)
            put_token(&blob);
        put_prose(20 * KIB, &blob);
        put_noise(40 * KIB, &blob);
        wrap_git_pack(buf_slice(&blob), &body);
        slice pack = buf_slice(&body);
        const slice messages[] = { slice_take(pack, 1000), slice_at(pack.ptr + 1000, pack.len - 2000),
                                   slice_skip(pack, pack.len - 1000) };
        CLEANUP(trial_free) struct trial trial = trial_messages(PLAIN, messages, 3);
        CHECK_NUMBER(trial.code, has_secret ? ERR_SECRET : ERR_NONE);
        CHECK_NUMBER(trial.released.len, has_secret ? 1000 : pack.len);
    }
}

TEST(a_pack_that_spans_messages_passes_up_to_the_one_with_a_secret)
{
    enum {
        ENTRIES = 6,
        MESSAGES = 5
    };
    for (size_t round = 0; round < 20; round++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        size_t leaking = check_random(2 * ENTRIES), leak_end = 0;
        wrap_pack_header(ENTRIES + 1, &body); /* the last never comes */
        for (size_t i = 0; i < ENTRIES; i++) {
            CLEANUP(buf_free) struct buf blob = { 0 };
            put_prose(check_random(20 * KIB), &blob);
            if (i == leaking)
                put_token(&blob);
            put_prose(300, &blob);
            wrap_pack_entry(3, S(""), buf_slice(&blob), &body);
            leak_end = i == leaking ? body.len : leak_end;
        }
        slice messages[MESSAGES], rest = buf_slice(&body);
        for (size_t i = 0; i < MESSAGES; i++) {
            messages[i] = slice_take(rest, i + 1 < MESSAGES ? 20 + check_random(body.len / 4) : rest.len);
            rest = slice_skip(rest, messages[i].len);
        }
        check_case("round %zu", round);
        CLEANUP(trial_free) struct trial trial = trial_messages(PLAIN, messages, MESSAGES);
        CHECK_NUMBER(trial.code, leak_end ? ERR_SECRET : ERR_NONE);
        CHECK(leak_end ? trial.released.len < leak_end : trial.released.len == body.len);
    }
}

TEST(a_long_message_is_masked_as_a_body_is)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    while (body.len < 600 * KIB) {
        CLEANUP(buf_free) struct buf leak = { 0 };
        put_prose(check_random(20 * KIB), &body);
        put_token(&leak);
        if (check_random(2))
            rewrap(wrap_base64, &leak);
        CHECK_OK(buf_put(&body, buf_slice(&leak)));
        CHECK_OK(buf_put(&body, S("\n")));
    }
    const slice messages[] = { S("hello\n"), buf_slice(&body) };
    CLEANUP(trial_free) struct trial whole = trial_in_blocks(REDACT, messages[1], 64 * KIB);
    CLEANUP(trial_free) struct trial apart = trial_messages(REDACT, messages, 2);
    CHECK_NUMBER(apart.code, ERR_NONE);
    CHECK_SLICE(slice_skip(buf_slice(&apart.released), messages[0].len), buf_slice(&whole.released));
}

TEST(the_limit_on_decoded_bytes_holds_in_the_middle_of_a_long_message)
{
    for (size_t len = 900 * KIB; len < 1200 * KIB; len += 200 * KIB) {
        CLEANUP(buf_free) struct buf blanks = { 0 }, body = { 0 };
        put_copies(S(" "), len, &blanks);
        put_prose(60 * KIB, &body);
        wrap_gzip(buf_slice(&blanks), &body);
        put_prose(60 * KIB, &body);
        const slice messages[] = { S("hello"), buf_slice(&body) };
        CLEANUP(trial_free) struct trial trial =
            trial_messages((struct scan_options){ .decoded_limit = MIB }, messages, 2);
        CHECK_NUMBER(trial.code, len < MIB ? ERR_NONE : ERR_UNSCANNABLE);
    }
}

TEST(a_message_is_not_read_as_the_rest_of_the_last_word_before_it)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    CHECK_OK(buf_put(&body, S("HELLO")));
    sample_make("aws-access-key-id", &body);
    CLEANUP(trial_free) struct trial joined = trial_cut(PLAIN, buf_slice(&body), 5, false);
    CLEANUP(trial_free) struct trial apart = trial_cut(PLAIN, buf_slice(&body), 5, true);
    CHECK_NUMBER(joined.code, ERR_NONE);
    CHECK_NUMBER(apart.code, ERR_SECRET);
    CHECK_TEXT(buf_slice(&apart.released), "HELLO");
    CHECK_OK(buf_put(&body, S("\n")));
    put_prose(60 * KIB, &body);
    CLEANUP(trial_free) struct trial longer = trial_cut(PLAIN, buf_slice(&body), 5, true);
    CHECK_NUMBER(longer.code, ERR_SECRET);
}

TEST(a_secret_under_text_layers_in_any_order_is_found_and_clean_text_passes)
{
    static const char *const kinds[] = { "github-token", "aws-access-key-id", "private-key", "database-url" };
    for (int round = 0; round < 300; round++) {
        CLEANUP(buf_free) struct buf body = { 0 }, clean = { 0 }, stack = { 0 };
        const char *kind = kinds[check_random(COUNT_OF(kinds))];
        put_leak(kind, check_random(round % 50 ? 300 : 20000), check_random(100), &body);
        put_prose(1 + check_random(200), &clean);
        bool is_binary = false;
        for (uint64_t depth = 1 + check_random(4); depth > 0;) {
            size_t pick = 1 + check_random(COUNT_OF(layers) - 1);
            if (is_binary && !layers[pick].takes_binary)
                continue;
            is_binary = layers[pick].gives_binary;
            rewrap(layers[pick].wrap, &body);
            rewrap(layers[pick].wrap, &clean);
            CHECK_OK(buf_format(&stack, " %s(%zu)", layers[pick].name, pick));
            depth--;
        }
        size_t most = (size_t)8 << check_random(14);
        check_case("round %d: %s in%.*s, pieces up to %zu", round, kind, SLICE_ARGS(buf_slice(&stack)), most);
        CLEANUP(trial_free) struct trial refused = trial_run(PLAIN, buf_slice(&body), most);
        CHECK_TEXT(slice_of(refused.cause.text), "");
        CHECK_NUMBER(refused.code, ERR_SECRET);
        CHECK_TEXT(slice_of(refused.finding.pattern), kind);
        CHECK(refused.released.len <= refused.finding.offset || refused.finding.offset == 0 ||
              slice_contains(buf_slice(&stack), S("gzip")));
        CLEANUP(trial_free) struct trial passed = trial_run(PLAIN, buf_slice(&clean), most);
        CHECK_NUMBER(passed.code, ERR_NONE);
        CHECK_SLICE(buf_slice(&passed.released), buf_slice(&clean));
    }
}

TEST(base64_is_read_whatever_stands_next_to_it)
{
    for (int round = 0; round < 400; round++) {
        CLEANUP(buf_free) struct buf secret = { 0 }, target = { 0 };
        sample_make("aws-access-key-id", &secret);
        CHECK_OK(buf_put(&target, S("/")));
        for (uint64_t count = check_random(9); count > 0; count--)
            sample_fill("{alnum:1}", &target);
        wrap_base64_url(buf_slice(&secret), &target);
        sample_fill(round % 2 ? "/{alnum:5}" : "", &target);
        check_case("%.*s", SLICE_ARGS(buf_slice(&target)));
        CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(&target), KIB);
        CHECK_NUMBER(trial.code, ERR_SECRET);
    }
}

TEST(a_form_hides_no_key_by_writing_spaces_as_pluses)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    put_leak("private-key", 100, 100, &body);
    rewrap(wrap_form, &body);
    CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(&body), 50);
    CHECK_NUMBER(trial.code, ERR_SECRET);
}

TEST(a_form_hides_no_compressed_file_by_writing_spaces_as_pluses)
{
    wrapper *const wraps[] = {
        wrap_gzip, wrap_zlib, wrap_zstd, wrap_xz, wrap_bzip2, wrap_zip, wrap_git_pack
    };
    for (size_t round = 0; round < 5 * COUNT_OF(wraps); round++) {
        check_case("round %zu", round);
        CLEANUP(buf_free) struct buf body = { 0 };
        put_prose(round < COUNT_OF(wraps) ? 100 * KIB : 5 * KIB, &body);
        put_token(&body);
        rewrap(wraps[round % COUNT_OF(wraps)], &body);
        rewrap(wrap_form, &body);
        CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(&body), 1 + check_random(300));
        CHECK_NUMBER(trial.code, ERR_SECRET);
    }
}

TEST(a_plus_in_text_stays_a_plus_and_a_mask_leaves_it)
{
    CLEANUP(buf_free) struct buf body = { 0 }, text = { 0 };
    CHECK_OK(buf_put(&text, S(">>>")));
    put_token(&text);
    CHECK_OK(buf_put(&body, S("name=Ren%C3%A9&data=%50")));
    CHECK_OK(base64_encode(buf_slice(&text), &body));
    CLEANUP(trial_free) struct trial found = trial_run(PLAIN, buf_slice(&body), 10);
    CHECK_NUMBER(found.code, ERR_SECRET);

    buf_truncate(&body, 0);
    CHECK_OK(buf_put(&body, S("\1")));
    put_leak("private-key", 0, 0, &body);
    rewrap(wrap_form, &body);
    CLEANUP(trial_free) struct trial masked = trial_run(REDACT, buf_slice(&body), 10);
    CHECK(masked.finding_count > 0 && masked.released.len == body.len);
    CHECK(!slice_contains(buf_slice(&masked.released), S(" ")));
}

TEST(the_ends_of_a_stored_file_are_edges)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    sample_make("aws-access-key-id", &body);
    rewrap(wrap_zip_stored, &body);
    CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(&body), 10);
    CHECK_NUMBER(trial.code, ERR_SECRET);
    CHECK_TEXT(slice_of(trial.finding.member), WRAP_MEMBER);
}

TEST(a_secret_that_compression_left_as_it_was_still_names_its_member)
{
    CLEANUP(buf_free) struct buf body = { 0 }, secret = { 0 };
    sample_make("github-token", &secret);
    for (int i = 0; i < 9000; i++)
        CHECK_OK(i == 100 ? buf_format(&body, " %.*s ", SLICE_ARGS(buf_slice(&secret)))
                          : buf_put_byte(&body, check_random(256)));
    rewrap(wrap_git_pack, &body);
    CHECK(slice_contains(buf_slice(&body), buf_slice(&secret)));
    CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(&body), 100);
    CHECK_NUMBER(trial.code, ERR_SECRET);
    CHECK(slice_starts(slice_of(trial.finding.member), S("blob ")));
    CHECK_NUMBER(trial.released.len, 0);
}

TEST(eight_layers_are_read_and_nine_are_refused)
{
    wrapper *const wraps[] = { wrap_gzip, wrap_base64, wrap_hex, wrap_percent };
    for (size_t i = 0; i < COUNT_OF(wraps); i++) {
        check_case("row %zu", i);
        CLEANUP(buf_free) struct buf clean = { 0 }, leak = { 0 };
        CHECK_OK(buf_put(&clean, S("a_long_name_that_passes_for_base64 = 1;\n")));
        put_leak("github-token", 1, 0, &leak);
        for (int depth = 0; depth < SCAN_MAX_LAYERS; depth++) {
            rewrap(wraps[i] == wrap_percent && depth > 0 ? wrap_form : wraps[i], &clean);
            rewrap(wraps[i] == wrap_percent && depth > 0 ? wrap_form : wraps[i], &leak);
        }
        CLEANUP(trial_free) struct trial passed = trial_run(PLAIN, buf_slice(&clean), KIB);
        CLEANUP(trial_free) struct trial found = trial_run(PLAIN, buf_slice(&leak), KIB);
        CHECK_NUMBER(passed.code, ERR_NONE);
        CHECK_NUMBER(found.code, ERR_SECRET);
        rewrap(wraps[i] == wrap_percent ? wrap_form : wraps[i], &clean);
        CLEANUP(trial_free) struct trial refused = trial_run(PLAIN, buf_slice(&clean), KIB);
        CHECK_TEXT(slice_of(refused.cause.text), "it is nested in more than 8 layers");
    }
}

TEST(declared_codings_are_undone_in_order_or_refused)
{
    const struct {
        const char *header;
        wrapper *inner, *outer;
        size_t cut_off;
        enum error clean, leak;
    } cases[] = {
        { "br", wrap_brotli, wrap_nothing, 0, ERR_NONE, ERR_SECRET },
        { "Deflate, identity,X-GZIP", wrap_deflate, wrap_gzip, 0, ERR_NONE, ERR_SECRET },
        { "gzip, br", wrap_brotli, wrap_gzip, 0, ERR_UNSCANNABLE, ERR_UNSCANNABLE },
        { "gzip", wrap_gzip, wrap_nothing, 3, ERR_UNSCANNABLE, ERR_SECRET },
        { "gzip", wrap_brotli, wrap_nothing, 0, ERR_UNSCANNABLE, ERR_UNSCANNABLE },
        { "compress", wrap_nothing, wrap_nothing, 0, ERR_UNSCANNABLE, ERR_UNSCANNABLE },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        check_case("row %zu, %s", i / 2, i % 2 ? "leak" : "clean");
        CLEANUP(buf_free) struct buf body = { 0 };
        if (i % 2)
            put_leak("github-token", 500, 0, &body);
        put_prose(2000, &body);
        rewrap(cases[i / 2].inner, &body);
        rewrap(cases[i / 2].outer, &body);
        buf_truncate(&body, body.len - cases[i / 2].cut_off);
        struct scan_options options = { .content_encoding = slice_of(cases[i / 2].header) };
        CLEANUP(trial_free) struct trial trial = trial_in_blocks(options, buf_slice(&body), 100);
        CHECK_NUMBER(trial.code, i % 2 ? cases[i / 2].leak : cases[i / 2].clean);
        CHECK(trial.code != ERR_NONE || slice_equal(buf_slice(&trial.released), buf_slice(&body)));
    }
}

TEST(a_bomb_is_refused_in_many_short_turns_with_flat_memory)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    CHECK_OK(buf_reserve(&body, 12 * MIB));
    memset(body.ptr, ' ', 12 * MIB);
    buf_commit(&body, 12 * MIB);
    rewrap(wrap_zstd, &body);
    struct scan_options options = { .decoded_limit = 8 * MIB };
    CLEANUP(trial_free) struct trial trial = trial_run(options, buf_slice(&body), MIB);
    CHECK(strstr(trial.cause.text, "limits.decoded_bytes"));
    CHECK(trial.calls >= 16);
}

TEST(a_long_body_is_held_in_little_memory_and_within_the_quota)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    sample_fill("{base64:1500000}", &body);
    CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, buf_slice(&body), 64 * KIB);
    CHECK_SLICE(buf_slice(&trial.released), buf_slice(&body));
    CHECK(trial.most_memory < MIB);
    struct scan_options options = { .quota = &(struct quota){ .limit = 16 * KIB } };
    CLEANUP(trial_free) struct trial starved = trial_run(options, buf_slice(&body), 64 * KIB);
    CHECK_NUMBER(starved.code, ERR_LIMIT);
}

TEST(monotonous_text_is_not_taken_for_deep_nesting)
{
    for (const char *byte = "3A0\\%="; *byte; byte++) {
        check_case("%c", *byte);
        uint8_t body[200 * 1024];
        memset(body, *byte, sizeof body);
        CLEANUP(trial_free) struct trial trial = trial_run(PLAIN, slice_at(body, sizeof body), 64 * KIB);
        CHECK_NUMBER(trial.code, ERR_NONE);
    }
}

static void note_offset(const struct finding *finding, void *context)
{
    CHECK_OK(buf_format(context, "%d ", (int)finding->offset));
}

TEST(a_survey_reports_each_place_once)
{
    CLEANUP(buf_free) struct buf secret = { 0 }, body = { 0 }, expected = { 0 }, reported = { 0 };
    sample_make("github-token", &secret);
    for (int i = 0; i < 40; i++) {
        put_prose(check_random(900), &body);
        CHECK_OK(buf_put(&body, S("%20\\u0020 ")));
        CHECK_OK(buf_format(&expected, "%zu ", body.len));
        (i % 2 ? wrap_hex : wrap_nothing)(buf_slice(&secret), &body);
        CHECK_OK(buf_put(&body, S(" ")));
    }
    struct scan_options options = { .mode = SCAN_SURVEY, .report = note_offset, .context = &reported };
    CLEANUP(trial_free) struct trial trial = trial_run(options, buf_slice(&body), 64 * KIB);
    CHECK_NUMBER(trial.code, ERR_NONE);
    CHECK_NUMBER(reported.len, expected.len);
    for (slice rest = buf_slice(&expected); rest.len > 0;)
        CHECK(slice_contains(buf_slice(&reported), slice_split(&rest, ' ')));
}

TEST(no_failed_allocation_lets_a_secret_by)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    put_leak("github-token", 100, 100, &body);
    rewrap(wrap_tar, &body);
    rewrap(wrap_gzip, &body);
    rewrap(wrap_base64_lines, &body);
    rewrap(wrap_json, &body);
    CHECK(patterns_builtin() && trial_scanner());
    for (size_t count = 1, left = 0; left == 0; count++) {
        check_case("allocation %zu", count);
        memory_fail_after(count);
        CLEANUP(trial_free) struct trial trial = trial_cut(PLAIN, buf_slice(&body), body.len / 2, false);
        left = memory_fail_after(0);
        CHECK(trial.code != ERR_NONE);
        CHECK_NUMBER(trial.released.len, 0);
    }
}
