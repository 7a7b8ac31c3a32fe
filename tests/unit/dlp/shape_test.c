/* A team's pattern finds a text that was made to match it, whatever shortcuts its shape lets the scan take.
 */
#include "tests/unit/check.h"
#include "tests/unit/dlp/trial.h"

#define VARIABLE_ATOMS 2 /* the last ones, which no look-behind may hold */

static const struct {
    const char *regex, *text;
} atoms[] = {
    { "\\d", "7" },    { "[a-f]", "c" }, { "\\s", " " },    { "\\s", "\n" },      { "\\s", "\f" },
    { "\\h", "\t" },   { " ", " " },     { "\"", "\"" },    { ".", "~" },         { ".", "\"" },
    { "[^x]", "\n" },  { "\\\\", "\\" }, { "\\w", "_" },    { "\\Q.\\E", "." },   { "[]-]", "]" },
    { "(?i:Z)", "z" }, { "/", "/" },     { "[!-#]", "\"" }, { "(?:ab|c)", "ab" }, { "\\R", "\r\n" },
};

struct example {
    struct buf regex, text;
};

static void put_group(struct example *example, const char *opening)
{
    bool is_fixed = strcmp(opening, "(?<=") == 0;
    CHECK_OK(buf_put(&example->regex, slice_of(opening)));
    for (int i = 0; i < 2; i++) {
        size_t atom = check_random(COUNT_OF(atoms) - (is_fixed ? VARIABLE_ATOMS : 0));
        size_t count = 1 + check_random(check_random(4) ? 4 : is_fixed ? 32 : 90);
        size_t least = is_fixed ? count : check_random(count + 1);
        size_t most = is_fixed ? count : count + check_random(9);
        CHECK_OK(buf_format(&example->regex, "%s{%zu,%zu}", atoms[atom].regex, least, most));
        put_copies(slice_of(atoms[atom].text), count, &example->text);
    }
    CHECK_OK(buf_put(&example->regex, S(")")));
}

static void example_make(struct example *example)
{
    put_copies(S(" "), check_random(200), &example->text);
    if (check_random(4) == 0)
        put_group(example, "(?<=");
    if (check_random(3) == 0)
        put_group(example, "(");
    CHECK_OK(buf_put(&example->regex, S("key_")));
    CHECK_OK(buf_put(&example->text, S("key_")));
    put_group(example, "(?:");
    if (check_random(4) == 0)
        put_group(example, "(?=");
    put_copies(S(" "), check_random(200), &example->text);
    CHECK_OK(buf_terminate(&example->regex));
}

TEST(a_random_pattern_finds_its_own_example_under_each_layer)
{
    wrapper *const wraps[] = { wrap_json, wrap_percent, wrap_form, wrap_base64, wrap_hex, wrap_gzip };
    for (int round = 0; round < 400; round++) {
        struct example example = { 0 };
        example_make(&example);
        struct team_pattern team = { "team", (const char *)example.regex.ptr, (const char *const[]){ "key_" },
                                     1 };
        struct patterns *patterns = NULL;
        CHECK_OK(patterns_new(&patterns));
        CHECK_OK(patterns_add(patterns, &team, NULL));
        CHECK_OK(patterns_seal(patterns));
        for (size_t i = 0; i < COUNT_OF(wraps); i++) {
            check_case("%s under layer %zu", team.regex, i);
            CLEANUP(buf_free) struct buf body = { 0 };
            wraps[i](buf_slice(&example.text), &body);
            CLEANUP(trial_free) struct trial trial = trial_run((struct scan_options){ .patterns = patterns },
                                                               buf_slice(&body), round % 2 ? 9 : 5000);
            CHECK(trial.code == ERR_SECRET || trial.code == ERR_UNSCANNABLE); /* a few backtrack too much */
        }
        patterns_free(patterns);
        buf_free(&example.regex);
        buf_free(&example.text);
    }
}
