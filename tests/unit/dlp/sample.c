#include "tests/unit/dlp/sample.h"

#include "dlp/catalog.h"
#include "tests/unit/check.h"

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static const struct {
    const char *name, *letters;
} alphabets[] = {
    { "alnum", UPPER LOWER DIGITS },
    { "base32", UPPER "234567" },
    { "base32lower", LOWER "234567" },
    { "base64", UPPER LOWER DIGITS "+/" },
    { "digit", DIGITS },
    { "hex", DIGITS "abcdef" },
    { "lower", LOWER DIGITS },
    { "upper", UPPER DIGITS },
    { "url64", UPPER LOWER DIGITS "-_" },
};

static void put_random(slice alphabet, uint64_t count, struct buf *out)
{
    const char *letters = NULL;
    for (size_t i = 0; i < COUNT_OF(alphabets); i++)
        if (slice_equal(alphabet, slice_of(alphabets[i].name)))
            letters = alphabets[i].letters;
    CHECK(letters);
    while (count-- > 0)
        CHECK_OK(buf_put_byte(out, letters[check_random(strlen(letters))]));
}

static void put_field(slice field, struct buf *out)
{
    slice alphabet = slice_split(&field, ':');
    if (slice_equal(alphabet, S("uuid"))) {
        for (const char *at = "xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx"; *at; at++) {
            if (*at == 'x')
                put_random(S("hex"), 1, out);
            else
                CHECK_OK(buf_put_byte(out, *at));
        }
        return;
    }
    uint64_t count = 0;
    CHECK_OK(slice_to_number(field, &count));
    put_random(alphabet, count, out);
}

void sample_fill(const char *template, struct buf *out)
{
    for (slice rest = slice_of(template); rest.len > 0;) {
        if (rest.ptr[0] == '{') {
            put_field(slice_skip(slice_split(&rest, '}'), 1), out);
            continue;
        }
        bool is_newline = slice_starts(rest, S("\\n"));
        CHECK_OK(buf_put_byte(out, is_newline ? '\n' : rest.ptr[0]));
        rest = slice_skip(rest, is_newline ? 2 : 1);
    }
}

void sample_make(const char *id, struct buf *out)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct pattern_spec *specs = NULL;
    size_t count = 0, at = 0;
    CHECK_OK(catalog_load(&arena, &specs, &count));
    while (at < count && strcmp(specs[at].id, id) != 0)
        at++;
    CHECK(at < count);
    sample_fill(specs[at].samples[0], out);
}
