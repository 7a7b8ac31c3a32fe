/* A bound host's answer that echoes a credential. An input is how finely to cut, the echo's form, a byte for
 * how each of its characters is escaped, and the bytes before and after it. Most of the echo becomes stars,
 * wherever the answer is cut, and no other byte changes to anything else. */
#include "proxy/task/compiled_policy.h"
#include "proxy/task/echo_mask.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/dlp/trial.h"

#define VALUE "the/real+value-of-it"
#define GAP " , \n, " /* so that no escape beside the echo takes in a part of it */

static void wrap_nothing(slice in, struct buf *out)
{
    CHECK_OK(buf_put(out, in));
}

static void put_echo(uint8_t form, slice spellings, struct buf *out)
{
    static wrapper *const forms[] = { wrap_nothing, wrap_base64, wrap_base32, wrap_hex };
    static const char *const escapes[] = { "%%%02x", "\\u%04x", "&#%d;", "&#x%X;" };
    BYTES text = { 0 };
    forms[form % COUNT_OF(forms)](S(VALUE), &text);
    const char *escape = escapes[form / COUNT_OF(forms) % COUNT_OF(escapes)];
    for (size_t i = 0; i < text.len; i++)
        CHECK_OK(buf_format(out, take_byte(&spellings) % 2 ? escape : "%c", text.ptr[i]));
}

/* Each call gets a copy that ends where its bytes do. */
static void apply(const struct mask *mask, struct buf *text, size_t piece_size)
{
    for (size_t settled = 0, arrived = 0; settled < text->len;) {
        CLEANUP(arena_free) struct arena arena = { 0 };
        arrived = size_min(text->len, arrived + piece_size);
        slice copy = fenced(&arena, slice_at(text->ptr + settled, arrived - settled));
        size_t len = mask_apply(mask, (uint8_t *)copy.ptr, copy.len, arrived == text->len);
        CHECK(len == copy.len || (len < copy.len && arrived < text->len));
        memcpy(text->ptr + settled, copy.ptr, copy.len);
        settled += len;
    }
}

static void run(slice input)
{
    static struct mask *mask;
    if (!mask)
        CHECK_OK(mask_new((struct credential[]){ { .value = S(VALUE) }, { .value = S("short \"one\"") } }, 2,
                          &mask));
    size_t piece_size = take_piece_size(&input);
    uint8_t form = take_byte(&input);
    slice spellings = take_part(&input);
    BYTES answer = { 0 }, masked = { 0 };
    CHECK_OK(buf_put(&answer, take_part(&input)));
    CHECK_OK(buf_put(&answer, S(GAP)));
    size_t start = answer.len, stars = 0;
    put_echo(form, spellings, &answer);
    size_t end = answer.len;
    CHECK_OK(buf_put(&answer, S(GAP)));
    CHECK_OK(buf_put(&answer, input));
    CHECK_OK(buf_put(&masked, buf_slice(&answer)));
    apply(mask, &masked, piece_size);
    for (size_t i = 0; i < answer.len; i++) {
        CHECK(masked.ptr[i] == answer.ptr[i] || masked.ptr[i] == '*');
        stars += i >= start && i < end && masked.ptr[i] == '*';
    }
    CHECK(end - start - stars <= 2 * strlen("\\u003d")); /* base64's padding, and the digit before it */
    CHECK(!slice_contains(buf_slice(&masked), S(VALUE)));
}

static void sow(void)
{
    for (uint8_t form = 0; form < 16; form++)
        seed_after(slice_at((uint8_t[]){ 9 * form, form }, 2),
                   S("\1\0\0\1\1" PART "the\\/real%2 dGhlL3Jl\\nYWwr t\0h\0e\0" PART
                     "116, 104, 101, 47 short \\\"one"));
    BYTES text = { 0 }; /* long enough for the sieve's blocks */
    put_prose(700, &text);
    CHECK_OK(buf_put(&text, S(PART)));
    put_prose(700, &text);
    seed_after(S("\xff\0" PART), buf_slice(&text));
}

TARGET(echo)
