#include "dlp/scan.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/sample.h"
#include "tests/unit/dlp/trial.h"

static struct trial judge(slice body, size_t most)
{
    return trial_run((struct scan_options){ .decoded_limit = 16 * MIB }, body, most);
}

static void check_passes(slice body, size_t most)
{
    CLEANUP(trial_free) struct trial verdict = judge(body, most);
    CHECK_TEXT(slice_of(verdict.cause.text), "");
    CHECK_NUMBER(verdict.code, ERR_NONE);
    CHECK_SLICE(buf_slice(&verdict.released), body);
}

static void check_unscannable(slice body, const char *cause)
{
    CLEANUP(trial_free) struct trial verdict = judge(body, 100);
    CHECK_NUMBER(verdict.code, ERR_UNSCANNABLE);
    CHECK(strstr(verdict.cause.text, cause));
}

static const struct {
    const char *name;
    wrapper *wrap;
    bool has_member;
} layers[] = {
    { "gzip", wrap_gzip },
    { "zlib", wrap_zlib },
    { "zstd", wrap_zstd },
    { "xz", wrap_xz },
    { "bzip2", wrap_bzip2 },
    { "git-pack", wrap_git_pack },
    { "tar", wrap_tar, true },
    { "zip", wrap_zip, true },
    { "zip", wrap_zip_stored, true },
    { "multipart", wrap_multipart, true },
    { "base64", wrap_base64 },
    { "base32", wrap_base32 },
    { "hex", wrap_hex },
    { "percent", wrap_percent },
    { "base64url", wrap_base64_url },
    { "base64 in lines", wrap_base64_lines },
};

static void put_leak(struct buf *out)
{
    put_prose(500, out);
    sample_make("github-token", out);
    CHECK_OK(buf_put(out, S("\n")));
}

TEST(a_finding_names_its_layer_and_its_member)
{
    for (size_t i = 0; layers[i].wrap != wrap_base64; i++) {
        for (size_t most = 1; most < MIB; most *= 200) {
            check_case("%s in pieces up to %zu", layers[i].name, most);
            CLEANUP(buf_free) struct buf body = { 0 };
            put_leak(&body);
            rewrap(layers[i].wrap, &body);
            CLEANUP(trial_free) struct trial verdict = judge(buf_slice(&body), most);
            CHECK_NUMBER(verdict.code, ERR_SECRET);
            CHECK_NUMBER(verdict.finding.layer_count, 1);
            CHECK_TEXT(slice_of(verdict.finding.layers[0]), layers[i].name);
            CHECK(!layers[i].has_member || strcmp(verdict.finding.member, WRAP_MEMBER) == 0);
        }
    }
}

/* The decoder waits for the rest of a large block, but not when the input or a message ends. */
TEST(a_secret_in_a_block_that_never_ends_is_found)
{
    for (size_t i = 0; layers[i].wrap != wrap_base64; i++) {
        wrapper *wrap = layers[i].wrap;
        if (wrap != wrap_gzip && wrap != wrap_zlib && wrap != wrap_zip && wrap != wrap_git_pack)
            continue;
        check_case("%s", layers[i].name);
        CLEANUP(buf_free) struct buf body = { 0 };
        put_prose(20000, &body);
        put_leak(&body);
        put_prose(20000, &body);
        rewrap(wrap, &body);
        slice cut = slice_take(buf_slice(&body), body.len * 3 / 4);
        CLEANUP(trial_free) struct trial at_end = judge(cut, 5000);
        CHECK_NUMBER(at_end.code, ERR_SECRET);
        if (wrap == wrap_git_pack) /* which is searched at its end */
            continue;
        CLEANUP(trial_free) struct trial at_boundary = trial_cut(PLAIN, buf_slice(&body), cut.len, true);
        CHECK_NUMBER(at_boundary.code, ERR_SECRET);
        CHECK_NUMBER(at_boundary.released.len, 0);
    }
}

/* What the libraries get out of a stream that was cut short is what an origin would. */
static void check_holds_no_start_of(slice released, slice secret)
{
    struct patterns *patterns = NULL;
    struct finding found = { 0 };
    CHECK_OK(patterns_new(&patterns));
    CHECK_OK(patterns_add_canary(patterns, "start", slice_take(secret, CANARY_MIN_BYTES), false, NULL));
    CHECK_OK(patterns_seal(patterns));
    CHECK(scanner_check(trial_scanner(), patterns, released, NULL, &found, NULL).code != ERR_SECRET);
    patterns_free(patterns);
}

TEST(a_secret_under_any_stack_of_layers_is_found_before_it_is_released)
{
    static const char *const kinds[] = { "github-token", "aws-access-key-id", "anthropic-api-key",
                                         "npm-token",    "stripe-secret-key", "gcp-api-key" };
    for (int round = 0; round < 200; round++) {
        CLEANUP(buf_free) struct buf secret = { 0 }, body = { 0 }, clean = { 0 }, stack = { 0 };
        const char *kind = kinds[check_random(COUNT_OF(kinds))];
        sample_make(kind, &secret);
        put_prose(check_random(round % 20 ? 2000 : 150000), &clean);
        CHECK_OK(buf_put(&body, buf_slice(&clean)));
        CHECK_OK(buf_format(&body, "%.*s\n", SLICE_ARGS(buf_slice(&secret))));
        put_prose(check_random(2000), &body);
        put_prose(1, &clean);
        if (check_random(3) == 0) { /* these take only text */
            wrapper *const disguises[] = { wrap_utf16le, wrap_utf16be, wrap_zero_width, wrap_json_unicode };
            size_t pick = check_random(COUNT_OF(disguises));
            rewrap(disguises[pick], &body);
            rewrap(disguises[pick], &clean);
            CHECK_OK(buf_format(&stack, " disguise %zu", pick));
        }
        for (uint64_t depth = 1 + check_random(5); depth > 0; depth--) {
            size_t pick = check_random(COUNT_OF(layers));
            rewrap(layers[pick].wrap, &body);
            rewrap(layers[pick].wrap, &clean);
            CHECK_OK(buf_format(&stack, " %s", layers[pick].name));
        }
        size_t most = (size_t)16 << check_random(12);
        check_case("round %d: %s in%.*s, pieces up to %zu", round, kind, SLICE_ARGS(buf_slice(&stack)), most);
        CLEANUP(trial_free) struct trial verdict = judge(buf_slice(&body), most);
        CHECK_TEXT(slice_of(verdict.cause.text), "");
        CHECK_NUMBER(verdict.code, ERR_SECRET);
        CHECK_TEXT(slice_of(verdict.finding.pattern), kind);
        CHECK(slice_starts(buf_slice(&body), buf_slice(&verdict.released)));
        check_holds_no_start_of(buf_slice(&verdict.released), buf_slice(&secret));
        check_passes(buf_slice(&clean), most);
    }
}

/* A decoder gives nothing of a block until it has all of it, but the bytes before then hold the secret. */
TEST(no_byte_of_a_block_with_a_secret_is_released)
{
    wrapper *const wraps[] = { wrap_zstd, wrap_bzip2, wrap_git_pack };
    for (size_t i = 0; i < COUNT_OF(wraps); i++) {
        CLEANUP(buf_free) struct buf body = { 0 };
        put_leak(&body);
        sample_fill("{base64:95000}", &body);
        rewrap(wraps[i], &body);
        CLEANUP(trial_free) struct trial verdict = judge(buf_slice(&body), 1000);
        CHECK_NUMBER(verdict.code, ERR_SECRET);
        CHECK_NUMBER(verdict.released.len, 0);
    }
}

TEST(false_starts_pass_and_hide_nothing)
{
    const slice starts[] = {
        S("\x1f\x8b\x08"),     S("\x1f\x8b\x08\x08"), S("\x1f\x8b\x08\x04"),   S("\x78\x9c"),
        S("\x28\xb5\x2f\xfd"), S("\3757zXZ\0"),       S("BZh91AY&SY"),         S("PK\3\4"),
        S("PACK\0\0\0\2"),     S("Rar!\x1a\x07\x00"), S("7z\xbc\xaf\x27\x1c"), S("ustar"),
    };
    for (size_t i = 0; i < 10 * COUNT_OF(starts); i++) {
        check_case("start %zu, round %zu", i % COUNT_OF(starts), i / COUNT_OF(starts));
        CLEANUP(buf_free) struct buf body = { 0 }, leak = { 0 };
        put_prose(300, &body);
        CHECK_OK(buf_put(&body, starts[i % COUNT_OF(starts)]));
        for (uint64_t count = check_random(100); count > 0; count--)
            CHECK_OK(buf_put_byte(&body, check_random(256)));
        check_passes(buf_slice(&body), 64);
        put_leak(&leak);
        wrap_gzip(buf_slice(&leak), &body);
        CLEANUP(trial_free) struct trial verdict = judge(buf_slice(&body), 64);
        CHECK_NUMBER(verdict.code, ERR_SECRET);
    }
}

TEST(machine_code_that_reads_as_stored_blocks_passes)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    for (int i = 0; i < 20; i++) {
        CHECK_OK(buf_put(&body, S("\x81\xbb\x78\x01\0\0\xfd\xff\x02\0")));
        put_prose(150, &body);
    }
    put_prose(70000, &body);
    check_passes(buf_slice(&body), 5000);
}

TEST(damage_after_a_secret_does_not_hide_it)
{
    for (size_t i = 0; layers[i].wrap != wrap_tar; i++) {
        check_case("%s", layers[i].name);
        CLEANUP(buf_free) struct buf body = { 0 };
        put_leak(&body);
        rewrap(layers[i].wrap, &body);
        if (layers[i].wrap == wrap_zstd) { /* say that a checksum follows, and give a wrong one */
            body.ptr[4] |= 4;
            CHECK_OK(buf_put(&body, S("sum.")));
        }
        body.ptr[body.len - (layers[i].wrap == wrap_git_pack ? 22 : 2)] ^= 0xff;
        CLEANUP(trial_free) struct trial verdict = judge(buf_slice(&body), MIB);
        CHECK_NUMBER(verdict.code, ERR_SECRET);
    }
}

TEST(mangled_layers_end_in_a_verdict)
{
    for (int round = 0; round < 600; round++) {
        check_case("round %d", round);
        CLEANUP(buf_free) struct buf body = { 0 };
        put_prose(300, &body);
        rewrap(layers[check_random(10)].wrap, &body);
        for (int i = 0; i < 2; i++)
            body.ptr[check_random(size_min(body.len, 8 << check_random(8)))] = check_random(256);
        CLEANUP(trial_free) struct trial verdict = judge(buf_slice(&body), 200);
        CHECK(verdict.code == ERR_UNSCANNABLE || slice_equal(buf_slice(&verdict.released), buf_slice(&body)));
    }
}

/* A base holds the two halves of a key the wrong way round, and a delta joins them. */
static void put_split_key(int base_count, slice instructions, struct buf *pack)
{
    CLEANUP(buf_free) struct buf base = { 0 };
    sample_fill("{base32:12} AKIA{base32:4}", &base);
    wrap_pack_header(base_count + 1, pack);
    size_t start = pack->len;
    if (base_count > 0)
        wrap_pack_entry(3, S(""), buf_slice(&base), pack);
    uint8_t distance = pack->len - start;
    wrap_pack_entry(base_count ? 6 : 7, base_count ? slice_at(&distance, 1) : S("an id, twenty bytes."),
                    instructions, pack);
    CHECK_OK(buf_put(pack, S("....................")));
}

#define JOIN "\x15\x14\x91\x0d\x08\x90\x0c"

TEST(a_key_that_only_a_delta_spells_is_found)
{
    CLEANUP(buf_free) struct buf pack = { 0 };
    put_split_key(1, S(JOIN), &pack);
    CLEANUP(trial_free) struct trial verdict = judge(buf_slice(&pack), 7);
    CHECK_NUMBER(verdict.code, ERR_SECRET);
    CHECK(slice_starts(slice_of(verdict.finding.member), S("blob ")));
    CHECK_NUMBER(verdict.released.len, 0);
}

TEST(packs_that_cannot_be_resolved_are_refused)
{
    const struct {
        int base_count;
        slice instructions;
        const char *cause;
    } cases[] = {
        { 0, S(JOIN), "thin" },
        { 1, S("\x15\x14\x91\x0d\x14"), "damaged" }, /* a copy past the base */
        { 1, S("\x15\x14\x90\x01"), "damaged" },     /* less than it declares */
        { 1, S("\x15\x01\x90\x09"), "damaged" },     /* more */
        { 1, S("\x14\x01\x90\x01"), "damaged" },     /* another base's size */
        { 1, S("\x15\x7f\x7f"), "damaged" },         /* an insert past the delta */
        { 1, S("\x15\xff\xff\xff\xff\x0f"), "decoded_bytes" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_case("row %zu", i);
        CLEANUP(buf_free) struct buf pack = { 0 };
        put_split_key(cases[i].base_count, cases[i].instructions, &pack);
        check_unscannable(buf_slice(&pack), cases[i].cause);
    }
}

TEST(what_is_recognised_and_cannot_be_read_is_refused_with_its_cause)
{
    check_unscannable(S("7z\xbc\xaf\x27\x1c\0\4 and so on"), "7z");
    check_unscannable(S("Rar!\x1a\x07\x01\x00 and so on"), "rar");
    check_unscannable(S("stub Rar!\x1a\x07\x00\xcf\x90\x73\0\0\x0d\0\0\0\0\0\0\0"), "rar");
    CLEANUP(buf_free) struct buf zip = { 0 };
    wrap_zip(S("text"), &zip);
    zip.ptr[8] = 98;
    check_unscannable(buf_slice(&zip), "method 98");
    zip.ptr[6] |= 1;
    check_unscannable(buf_slice(&zip), "encrypted");
}
