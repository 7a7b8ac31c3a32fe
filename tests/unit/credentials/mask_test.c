#include "base/encoding.h"
#include "proxy/credentials/placeholder.h"
#include "proxy/task/compiled_policy.h"
#include "proxy/task/echo_mask.h"
#include "tests/unit/check.h"

#include <ctype.h>

static slice random_text(slice alphabet, size_t len, uint8_t *out)
{
    for (size_t i = 0; i < len; i++)
        out[i] = alphabet.ptr[check_random(alphabet.len)];
    return slice_at(out, len);
}

static struct mask *mask_of(slice value)
{
    struct mask *mask;
    CHECK_OK(mask_new(&(struct credential){ .value = value }, 1, &mask));
    return mask;
}

enum {
    PLAIN,
    BASIC,
    WRAPPED_BASE64,
    HEX,
    PERCENT,
    UNICODE,
    ENTITIES,
    SLASHES,
    UPPER_UTF16,
    ECHO_COUNT
};

static void write_echo(int kind, slice value, struct buf *out)
{
    CLEANUP(buf_free) struct buf pair = { 0 };
    CLEANUP(buf_free) struct buf encoded = { 0 };
    CHECK_OK(buf_format(&pair, "%.*s:%.*s", (int)check_random(3), "us", SLICE_ARGS(value)));
    CHECK_OK(base64_encode(buf_slice(&pair), &encoded));
    static const char *const formats[ECHO_COUNT] = {
        [HEX] = "%02X", [PERCENT] = "%%%02x", [UNICODE] = "\\u%04x", [ENTITIES] = "&#%d;"
    };
    slice text = kind == BASIC || kind == WRAPPED_BASE64 ? buf_slice(&encoded) : value;
    for (size_t i = 0; i < text.len; i++) {
        bool is_escaped = formats[kind] && (kind == HEX || text.ptr[i] == '/' || check_random(2));
        if (kind == SLASHES && text.ptr[i] == '/')
            CHECK_OK(buf_put_byte(out, '\\'));
        if (kind == UPPER_UTF16 && i > 0)
            CHECK_OK(buf_put_byte(out, 0));
        CHECK_OK(buf_format(out, is_escaped ? formats[kind] : "%c",
                            kind == UPPER_UTF16 ? toupper(text.ptr[i]) : text.ptr[i]));
        if (kind == WRAPPED_BASE64 && i % 16 == 15)
            CHECK_OK(buf_put(out, check_random(2) ? S("\\n") : S("\r\n")));
    }
}

TEST(an_echo_is_masked_in_every_form_wherever_the_stream_is_cut)
{
    for (int round = 0; round < 40 * ECHO_COUNT; round++) {
        check_case("round %d", round);
        uint8_t room[64];
        slice value = random_text(S("abcdefXYZ0189_-/+="), 8 + check_random(56), room);
        struct mask *mask = mask_of(value);
        CLEANUP(buf_free) struct buf text = { 0 };
        CLEANUP(buf_free) struct buf whole = { 0 };
        CHECK_OK(buf_put(&text, S("<<")));
        write_echo(round % ECHO_COUNT, value, &text);
        CHECK_OK(buf_put(&text, S(">>")));
        CHECK_OK(buf_put(&whole, buf_slice(&text)));
        CHECK_NUMBER(mask_apply(mask, whole.ptr, whole.len, true), whole.len);

        /* Base64 leaves the user name, and the characters that the value shares with its neighbours. */
        size_t left = 0;
        for (size_t i = 0; i < whole.len; i++)
            left += whole.ptr[i] != '*';
        bool is_base64 = round % ECHO_COUNT == BASIC || round % ECHO_COUNT == WRAPPED_BASE64;
        CHECK(slice_starts(buf_slice(&whole), S("<<")) && slice_ends(buf_slice(&whole), S(">>")));
        CHECK(left <= (is_base64 ? 4 + 9 : 4));

        for (size_t settled = 0, seen = 0; settled < text.len;) {
            seen = size_min(seen + 1 + check_random(7), text.len);
            settled += mask_apply(mask, text.ptr + settled, seen - settled, seen == text.len);
        }
        CHECK_SLICE(buf_slice(&text), buf_slice(&whole));
        mask_free(mask);
    }
}

TEST(an_echo_is_masked_after_any_number_of_backslashes)
{
    static const slice values[] = { S("twelve-bytes"), S("\\twelve-bytes") };
    static const slice echoes[] = { S("twelve-bytes"), S("u0074welve-bytes") };
    for (size_t i = 0; i < 400; i++) {
        check_case("case %zu", i);
        uint8_t text[128];
        size_t run = 1 + i / 4;
        bool is_escaped = i % 4 == 2;
        slice echo = echoes[is_escaped];
        memset(text, '\\', run);
        memcpy(text + run, echo.ptr, echo.len);
        struct mask *mask = mask_of(values[i % 2]);
        mask_apply(mask, text, run + echo.len, true);
        CHECK(slice_ends(slice_at(text, run + echo.len), S("***********")));
        mask_free(mask);
    }
}

/* A long text goes through the vector sieves, and small pieces of it do not. */
TEST(a_long_text_is_masked_as_its_pieces_are)
{
    for (int round = 0; round < 4 * ECHO_COUNT; round++) {
        check_case("round %d", round);
        uint8_t room[64], filler[300];
        slice alphabet = round % 8 == 7 ? S("abcXYZ019/\xc3\xa9") : S("abcdefXYZ0189_-/+=");
        slice value = random_text(alphabet, 8 + check_random(56), room);
        struct mask *mask = mask_of(value);
        CLEANUP(buf_free) struct buf text = { 0 };
        CLEANUP(buf_free) struct buf whole = { 0 };
        size_t echoes = 0, stars = 0;
        for (; text.len < 10 * KIB; echoes++) {
            CHECK_OK(
                buf_put(&text, random_text(S("abcXYZ019 .,%\\\r\n"), check_random(sizeof filler), filler)));
            CHECK_OK(buf_put(&text, S("<<")));
            write_echo(round % ECHO_COUNT, value, &text);
            CHECK_OK(buf_put(&text, S(">>")));
        }
        CHECK_OK(buf_put(&whole, buf_slice(&text)));
        CHECK_NUMBER(mask_apply(mask, whole.ptr, whole.len, true), whole.len);
        for (size_t i = 0; i < whole.len; i++)
            stars += whole.ptr[i] == '*';
        CHECK(stars >= echoes * value.len);

        for (size_t settled = 0, seen = 0; settled < text.len;) {
            seen = size_min(seen + 1 + check_random(40), text.len);
            settled += mask_apply(mask, text.ptr + settled, seen - settled, seen == text.len);
        }
        CHECK_SLICE(buf_slice(&text), buf_slice(&whole));
        mask_free(mask);
    }
}

/* The sieve finds an echo by a sample of it or by its first break, wherever those fall in its blocks. */
TEST(an_echo_is_masked_wherever_it_starts_and_wherever_it_is_broken)
{
    static const slice breaks[] = {
        S(""),      S("\n"),     S("\r\n"),         S("\0"),           S("\\\n"),          S("\\n"),
        S("\\\\n"), S("%0A"),    S("=\r\n"),        S("&#10;"),        S("\x1b[0m"),       S("\xc2\xad"),
        S("\n> "),  S("\n12: "), S("\" +\n    \""), S("\xe2\x80\x8b"), S(")))))))))) \n"),
    };
    struct mask *mask = mask_of(S("twelve bytes"));
    slice echo = S("dHdlbHZlIGJ5dGVz");
    for (size_t i = 0; i < COUNT_OF(breaks); i++) {
        for (size_t cut = 1; cut < echo.len; cut++) {
            bool is_margin = slice_find_byte(breaks[i], ' ') != NOT_FOUND;
            for (size_t at = 4000; at < 4070 && !(cut == 1 && is_margin && breaks[i].ptr[0] != '\n'); at++) {
                check_case("break %zu after %zu characters, at %zu", i, cut, at);
                uint8_t text[4500];
                memset(text, '.', sizeof text);
                memcpy(text + at, echo.ptr, cut);
                memcpy(text + at + cut, breaks[i].ptr, breaks[i].len);
                memcpy(text + at + cut + breaks[i].len, echo.ptr + cut, echo.len - cut);
                CHECK_NUMBER(mask_apply(mask, text, sizeof text, false), sizeof text);
                CHECK_NUMBER(strspn((char *)text + at, "*"), echo.len + breaks[i].len);
            }
        }
    }
    mask_free(mask);
}

TEST(each_of_many_values_is_masked)
{
    uint8_t rooms[30][40];
    struct credential credentials[COUNT_OF(rooms)] = { 0 };
    for (size_t i = 0; i < COUNT_OF(rooms); i++)
        credentials[i].value = random_text(S("abcdefXYZ0189_-/+="), sizeof rooms[i], rooms[i]);
    struct mask *mask;
    CHECK_OK(mask_new(credentials, COUNT_OF(credentials), &mask));
    for (size_t round = 0; round < COUNT_OF(rooms) * ECHO_COUNT; round++) {
        check_case("round %zu", round);
        CLEANUP(buf_free) struct buf text = { 0 };
        write_echo((int)(round % ECHO_COUNT), credentials[round / ECHO_COUNT].value, &text);
        size_t len = text.len, left = 0;
        CHECK_OK(buf_format(&text, ">>%400s", ""));
        CHECK_NUMBER(mask_apply(mask, text.ptr, text.len, true), text.len);
        for (size_t i = 0; i < len; i++)
            left += text.ptr[i] != '*';
        CHECK(left <= (round % ECHO_COUNT == BASIC || round % ECHO_COUNT == WRAPPED_BASE64 ? 9 : 0));
    }
    mask_free(mask);
}

TEST(only_the_start_of_a_value_is_held_back_and_only_half_of_one_is_masked)
{
    struct mask *mask = mask_of(S("open%41sesame-0123456789-abcdefgh"));
    static const struct {
        const char *text, *masked;
        size_t held;
    } rows[] = {
        { "data: open%41ses\n\n", "data: open%41ses\n\n", 0 },
        { "go\n", "go\n", 0 },
        { "data: a & b=\n\n", "data: a & b=\n\n", 0 },
        { "data: 6f 70 65 6e\n\n", "data: 6f 70 65 6e\n\n", 0 },
        { "{\"x\":\"100%\"}", "{\"x\":\"100%\"}", 0 },
        { "open%252541sesame\\-0123!", "***********************!", 0 },
        { "so open%41", "so open%41", 7 },
        { "open%41sesame-01234...", "*******************...", 0 },
        { "open%2541sesame-0123456789-abcdefgh", "***********************************", 0 },
        { "..sesame-0123456789-abcdefgh", "..sesame-01*****************", 0 },
        { "open%41sesame...", "open%41sesame...", 0 },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_case("%s", rows[i].text);
        uint8_t text[64];
        size_t len = strlen(rows[i].text);
        memcpy(text, rows[i].text, len + 1);
        CHECK_NUMBER(len - mask_apply(mask, text, len, false), rows[i].held);
        CHECK_TEXT(slice_at(text, len), rows[i].masked);
    }
    mask_free(mask);
}

TEST(a_placeholder_has_the_shape_of_its_value_and_nothing_else_of_it)
{
    static const struct {
        const char *prefix, *alphabet;
        size_t len;
    } shapes[] = {
        { "ghp_", "ABCDEFghijkl0123", 36 }, { "sk-ant-api03-", "ABCDEFghijkl0123", 95 },
        { "AKIA", "GHJKLMNP234567", 16 },   { "acme_live_", "0123456789abcdef", 32 },
        { "", "0123456789abcdef", 40 },
    };
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct digest key = hash_sha256(S("key"));
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        check_case("%s", shapes[i].prefix);
        slice made[3];
        for (size_t j = 0; j < COUNT_OF(made); j++) {
            uint8_t room[128];
            slice body = random_text(slice_of(shapes[i].alphabet), shapes[i].len, room);
            slice value = slice_of(arena_format(&arena, "%s%.*s", shapes[i].prefix, SLICE_ARGS(body)));
            CHECK_OK(
                placeholder_derive(&key, j < 2 ? S("one") : S("other"), S("KEY"), value, &arena, &made[j]));
            CHECK(made[j].len == value.len && slice_starts(made[j], slice_of(shapes[i].prefix)));
        }
        CHECK_SLICE(made[0], made[1]);
        CHECK(!slice_equal(made[0], made[2]));
    }
    slice of_phrase, of_word;
    CHECK_OK(placeholder_derive(&key, S("one"), S("KEY"), S("correct-horse-battery-staple-again"), &arena,
                                &of_phrase));
    CHECK_OK(placeholder_derive(&key, S("one"), S("KEY"), S("my_secret"), &arena, &of_word));
    CHECK_SLICE(of_phrase, of_word);
}
