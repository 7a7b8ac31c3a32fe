#include "tests/fuzz/scanning.h"

#include "dlp/catalog.h"
#include "dlp/view/unescape.h"
#include "tests/unit/dlp/sample.h"

#define ALPHABET "abcdefghijkmnopqrstuvwxyz"

static const struct {
    slice name;
    wrapper *wrap;
} codings[] = {
    { S("") },
    { S("gzip"), wrap_gzip },
    { S("deflate"), wrap_deflate },
    { S("br"), wrap_brotli },
    { S("zstd"), wrap_zstd },
};

static void check_released(const struct trial *trial, struct scan_options options, slice body)
{
    slice released = buf_slice(&trial->released);
    if (options.mode == SCAN_DENY || (trial->finding_count == 0 && !trial->is_recoded))
        CHECK(slice_starts(body, released));
    if (trial->code == ERR_NONE && !trial->is_recoded)
        CHECK_NUMBER(released.len, body.len);
    if (options.content_encoding.len == 0 || trial->is_recoded)
        CHECK(!slice_contains(released, S(CANARY)) && !slice_contains(released, S(" " NEEDLE ",")));
}

static bool is_clean(const struct trial *trial)
{
    return trial->code == ERR_NONE && trial->finding_count == 0;
}

static void check_same_verdict(const struct trial *whole, const struct trial *cut)
{
    if (is_clean(whole) != is_clean(cut) || (whole->code == ERR_NONE) != (cut->code == ERR_NONE))
        check_fail(__FILE__, __LINE__, "whole: %s %s; in pieces: %s %s", error_text(whole->code),
                   whole->cause.text, error_text(cut->code), cut->cause.text);
}

/* Where secrets overlap in different layers, the mask that is written last shows. */
static void check_same_places_masked(const struct trial *whole, const struct trial *cut, slice body)
{
    if (whole->finding_count < 2)
        CHECK_SLICE(buf_slice(&cut->released), buf_slice(&whole->released));
    for (size_t i = 0; !whole->is_recoded && i < body.len; i++)
        CHECK_NUMBER(cut->released.ptr[i] == body.ptr[i], whole->released.ptr[i] == body.ptr[i]);
}

static void try_text(const struct patterns *patterns, slice text)
{
    BYTES masked = { 0 };
    struct finding finding;
    CHECK_OK(buf_put(&masked, text));
    result outcome = scanner_check(trial_scanner(), patterns, text, NULL, &finding, NULL);
    CHECK_NUMBER(scanner_mask(trial_scanner(), patterns, masked.ptr, masked.len, NULL), failed(outcome));
    CHECK(!slice_contains(buf_slice(&masked), S(CANARY)));
}

static void compare_cut(const struct scan_case *scan_case, const struct trial *whole)
{
    CLEANUP(trial_free) struct trial cut =
        trial_in_blocks(scan_case->options, scan_case->body, scan_case->piece_size);
    check_released(&cut, scan_case->options, scan_case->body);
    CHECK_NUMBER(cut.code, whole->code);
    CHECK_NUMBER(cut.finding_count, whole->finding_count);
    if (whole->code == ERR_NONE)
        CHECK_SLICE(buf_slice(&cut.released), buf_slice(&whole->released));
}

/* An escape amid binary data is decoded only if text is near, which is judged by 64 bytes from a block's
 * start. Its window shows no other token, but may show a value in a place where it passes for a password. */
static bool is_placed_amid_binary(const struct trial *trial, slice body)
{
    return trial->finding_count > 0 && trial->finding.spec && trial->finding.spec->is_fallback &&
           slice_find_byte(body, 0) != NOT_FOUND;
}

static bool is_by_chance(const struct trial *trial, slice body)
{
    const struct finding *finding = &trial->finding;
    if (!is_placed_amid_binary(trial, body))
        return false;
    for (size_t i = 0; i < finding->layer_count; i++)
        for (enum escape_kind kind = ESCAPE_JSON; kind < ESCAPE_KINDS; kind++)
            if (strcmp(finding->layers[i], escape_layers[kind].name) == 0)
                return true;
    return false;
}

/* Small blocks stand for edges anywhere in a long body. */
static void compare_small_blocks(const struct scan_case *scan_case, const struct trial *whole)
{
    CLEANUP(trial_free) struct trial cut =
        trial_even(scan_case->options, scan_case->body, scan_case->piece_size);
    check_released(&cut, scan_case->options, scan_case->body);
    if (secrets_cost_too_much(whole, &cut) || is_by_chance(whole, scan_case->body) ||
        is_by_chance(&cut, scan_case->body))
        return;
    check_same_verdict(whole, &cut);
    if (whole->code == ERR_NONE && !is_placed_amid_binary(whole, scan_case->body)) /* it may be there twice */
        check_same_places_masked(whole, &cut, scan_case->body);
}

struct scan_case scanning_read(slice input)
{
    uint8_t choice = take_byte(&input);
    size_t size = take_piece_size(&input);
    struct scan_options options = secrets_options(choice & 1 ? SCAN_REDACT : SCAN_DENY);
    options.content_encoding = codings[choice / 4 % COUNT_OF(codings)].name;
    return (
        struct scan_case){ options, size, input, choice & 2, .tries_cuts = true, .tries_small_blocks = true };
}

void scanning_check(const struct scan_case *scan_case)
{
    if (scan_case->is_text) {
        try_text(scan_case->options.patterns, scan_case->body);
        return;
    }
    CLEANUP(trial_free) struct trial whole = trial_in_blocks(scan_case->options, scan_case->body, SIZE_MAX);
    check_released(&whole, scan_case->options, scan_case->body);
    if (scan_case->tries_cuts)
        compare_cut(scan_case, &whole);
    if (scan_case->tries_small_blocks)
        compare_small_blocks(scan_case, &whole);
}

static void sow_delta(void)
{
    BYTES pack = { 0 };
    wrap_pack_header(2, &pack);
    size_t base = pack.len;
    wrap_pack_entry(3, S(""), S("a " KEYWORD " and more"), &pack);
    wrap_pack_entry(6, slice_at(&(uint8_t){ pack.len - base }, 1),
                    S("\x12\x15\x90\x09\x0c"
                      "abcdefabcdef"),
                    &pack);
    CHECK_OK(buf_put(&pack, S("cccccccccccccccccccc")));
    seed_after(S("\0\x10"), buf_slice(&pack));
}

static void sow_overlap(void)
{
    BYTES key = { 0 }, body = { 0 };
    sample_make("private-key", &key);
    size_t last_line = slice_find(buf_slice(&key), S("-----END"));
    CHECK_OK(buf_put(&body, slice_take(buf_slice(&key), last_line)));
    wrap_hex(S("a key, " NEEDLE ", in a key"), &body);
    CHECK_OK(buf_format(&body, "\n%.*s%600s", SLICE_ARGS(slice_skip(buf_slice(&key), last_line)), ""));
    seed_after(S("\1\6"), buf_slice(&body));
}

/* The kinds that code reads, and not a regex. */
static void sow_readers(void)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct pattern_spec *specs = NULL;
    size_t count = 0;
    CHECK_OK(catalog_load(&arena, &specs, &count));
    for (const struct pattern_spec *spec = specs; spec < specs + count; spec++) {
        for (const char *const *sample = spec->samples; spec->reader && sample && *sample; sample++) {
            BYTES body = { 0 };
            sample_fill(*sample, &body);
            seed_after(S("\1\6"), buf_slice(&body));
        }
    }
}

void scanning_sow(void)
{
    const slice texts[] = { S("a key, " NEEDLE ", in a text\n"), S("a text with no key in it at all\n") };
    for (size_t i = 0; i < 2 * (secrets_layer_count + COUNT_OF(codings) - 1); i++) {
        size_t layer = i / 2, coding = layer < secrets_layer_count ? 0 : layer - secrets_layer_count + 1;
        BYTES body = { 0 };
        (coding ? codings[coding].wrap : secrets_layers[layer])(texts[i % 2], &body);
        seed_after(slice_at((uint8_t[]){ 4 * coding + i % 3, 3 * i }, 2), buf_slice(&body));
    }
    static const char *const kinds[] = { "github-token", "private-key", "jwt" };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        BYTES body = { 0 };
        sample_make(kinds[i], &body);
        seed_after(S("\1\6"), buf_slice(&body));
    }
    seed(S("\0\4a " CANARY " sings"));
    seed(S("\1\4"
           "card 4000 0000 0000 0001, SSN: 000-00-0000, DE00 0000 0000 0000 0000 00, 1" ALPHABET "abcdefgh"));
    seed(S("\1\4"
           "abandon ability able about above absent absorb abstract absurd abuse access accident"));
    seed(S("\1\4password = 'a b'\n<secret>c</secret> https://me:d@a.test/?token=e {\"api_key\": \"f\"}"));
    seed(S("\0\4\x0c\x0a\x01\x02\xa0\x50\x30" ALPHABET ALPHABET ALPHABET "abcd")); /* a key store's bag */
    sow_delta();
    sow_overlap();
    sow_readers();
}
