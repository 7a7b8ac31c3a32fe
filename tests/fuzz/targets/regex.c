/* A team's pattern, whose shape the project's own parser reads. An input is how finely to cut, the regex and
 * a body. A pattern that is accepted gives one verdict wherever the body is cut. */
#include "tests/fuzz/secrets.h"

static bool has_plain_secret(const struct trial *trial)
{
    return trial->code == ERR_SECRET && trial->finding.layer_count == 0;
}

/* Without the keyword a pattern may be so short that it matches noise, and at a block's edge the scan decodes
 * more on suspicion. Then only what stands in the body as it is must agree. */
static void try_body(const struct patterns *patterns, bool has_keyword, slice body, size_t size)
{
    struct scan_options options = { patterns, SCAN_DENY, .decoded_limit = 64 * KIB };
    CLEANUP(trial_free) struct trial whole = trial_even(options, body, SIZE_MAX);
    CLEANUP(trial_free) struct trial cut = trial_even(options, body, size);
    bool must_agree = has_keyword || has_plain_secret(&whole) || has_plain_secret(&cut);
    if (must_agree && !secrets_cost_too_much(&whole, &cut)) /* each piece here is a block */
        CHECK_NUMBER(cut.code == ERR_NONE, whole.code == ERR_NONE);
}

static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    size_t size = take_piece_size(&input);
    struct team_pattern pattern = { "own", arena_text(&arena, take_part(&input)),
                                    (const char *const[]){ KEYWORD }, size % 2 };
    struct patterns *patterns;
    struct problem problem;
    CHECK_OK(patterns_new(&patterns));
    if (!failed(patterns_add(patterns, &pattern, &problem))) {
        CHECK_OK(patterns_seal(patterns));
        try_body(patterns, size % 2, input, size);
    }
    patterns_free(patterns);
}

static void sow(void)
{
    seed(S("\1" NEEDLE_REGEX PART "a " NEEDLE " b"));
    seed(S("\2(?i)\\b" KEYWORD "(?<secret>(?:\\x41|[^\\]\\d[:alpha:]]|\\Q.\\E){2,5}?)(?!x)" PART KEYWORD
           "a.a"));
    seed(S("\2(?<=ab)" KEYWORD "\\s?\\w{1,9}+(?=;)" PART "ab" KEYWORD " word;"));
}

TARGET(regex)
