/* The scanner, on any bytes. An input is a choice of mode and coding, how finely to cut, and the body. */
#include "tests/fuzz/secrets.h"
#include "tests/unit/dlp/sample.h"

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

static void run(slice input)
{
    uint8_t choice = take_byte(&input);
    CLEANUP(arena_free) struct arena arena = { 0 };
    size_t size = take_piece_size(&input);
    input = stretched(&arena, input);
    size += input.len / 256;
    struct scan_options options = secrets_options(choice & 1 ? SCAN_REDACT : SCAN_DENY);
    options.content_encoding = codings[choice / 4 % COUNT_OF(codings)].name;
    if (choice & 2) {
        try_text(options.patterns, input);
        return;
    }
    CLEANUP(trial_free) struct trial whole = trial_in_blocks(options, input, SIZE_MAX);
    CLEANUP(trial_free) struct trial cut = trial_in_blocks(options, input, size);
    CLEANUP(trial_free) struct trial small_blocks = trial_even(options, input, size);
    check_released(&whole, options, input);
    check_released(&cut, options, input);
    check_released(&small_blocks, options, input);
    CHECK_NUMBER(cut.code, whole.code);
    CHECK_NUMBER(cut.finding_count, whole.finding_count);
    if (whole.code == ERR_NONE)
        CHECK_SLICE(buf_slice(&cut.released), buf_slice(&whole.released));
    /* Small blocks stand for edges anywhere in a long body. */
    if (secrets_cost_too_much(&whole, &small_blocks))
        return;
    check_same_verdict(&whole, &small_blocks);
    if (whole.code == ERR_NONE)
        check_same_places_masked(&whole, &small_blocks, input);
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

static void sow(void)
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
    seed(S("\1\7QUJD" STRETCH "\3\x30 %41 " STRETCH "\1\x20" NEEDLE " text" STRETCH "\4\x40"));
    sow_delta();
    sow_overlap();
}

TARGET(scan)
