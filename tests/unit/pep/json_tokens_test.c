#include "base/json_tokens.h"
#include "proxy/pep/json/value.h"
#include "tests/unit/check.h"

/* The tokens of `text`, read in pieces of `cut` bytes, or "!" at a fault. */
static void spell(slice text, size_t cut, bool skips, struct buf *out)
{
    uint8_t room[5];
    struct json_tokens tokens = { JSON_CHECKED, room, sizeof room, skips };
    for (; text.len > 0; text = slice_skip(text, cut)) {
        for (slice piece = slice_take(text, cut); piece.len > 0;) {
            enum token token = TOKEN_NONE;
            if (failed(json_tokens_next(&tokens, &piece, &token))) {
                CHECK_OK(buf_put_byte(out, '!'));
                return;
            }
            if (token >= TOKEN_KEY)
                CHECK_OK(buf_format(out, "%.*s%s%c", SLICE_ARGS(tokens.text),
                                    json_token_is_cut(&tokens) ? "~" : "", token == TOKEN_KEY ? ':' : ' '));
            else if (token != TOKEN_NONE)
                CHECK_OK(buf_put_byte(out, (uint8_t)" {[)"[token]));
        }
    }
    CHECK_OK(buf_put(out, json_tokens_are_whole(&tokens) ? S("") : S("!")));
}

TEST(tokens_are_the_same_wherever_the_stream_is_cut)
{
    static const struct {
        const char *text, *tokens;
    } cases[] = {
        { "{\"a\":[1,-2e3,true,null],\"b\":{}}", "{a:[1 -2e3 true null )b:{))" },
        { "\xEF\xBB\xBF {\"\\u0061\\/\" : \"x\\\"y\",}\r\n", "{a/:x\"y )" },
        { "[\"abcd\",\"abcd\\\\\",\"abcde\\\\\\\"\\\"\",\"\\\\\"]", "[abcd abcd\\ abcde~ \\ )" },
        { "[\"\\ud83d\\ude00\",\"\\ud83d!\"]", "[\xF0\x9F\x98\x80 \xED\xA0\xBD! )" },
        { "{'a':1}", "{!" },
        { "{a:1}", "{!" },
        { "[NaN]", "[!" },
        { "[1 2]", "[1 !" },
        { "[,]", "[!" },
        { "{\"a\":}", "{a:!" },
        { "[\"\\x\"]", "[!" },
        { "[\"\\u00g0\"]", "[!" },
        { "[}", "[!" },
        { "{}{}", "{)!" },
        { "[[]", "[[)!" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        for (size_t cut = 1; cut <= strlen(cases[i].text); cut++) {
            CLEANUP(buf_free) struct buf out = { 0 };
            check_case("%s in pieces of %zu", cases[i].text, cut);
            spell(slice_of(cases[i].text), cut, false, &out);
            CHECK_TEXT(buf_slice(&out), cases[i].tokens);
        }
    }
}

TEST(tokens_agree_with_the_tree_reader_on_what_is_json)
{
    static const char *const parts[] = {
        "[", "]", "{\"k\":", "}", "\"", "\\\\", "\\\"", "true", ",true", " "
    };
    size_t valid = 0;
    for (size_t round = 0; round < 30000; round++) {
        CLEANUP(buf_free) struct buf text = { 0 }, out = { 0 };
        CLEANUP(arena_free) struct arena arena = { 0 };
        CHECK_OK(buf_put_byte(&text, '['));
        for (size_t count = check_random(7); count > 0; count--)
            CHECK_OK(buf_put(&text, slice_of(parts[check_random(COUNT_OF(parts))])));
        CHECK_OK(buf_put_byte(&text, ']'));
        const struct value *value = NULL;
        bool is_json = !failed(value_parse(buf_slice(&text), &arena, &value, NULL));
        check_case("%.*s", SLICE_ARGS(buf_slice(&text)));
        spell(buf_slice(&text), 1 + check_random(8), check_random(2), &out);
        CHECK(is_json == !slice_ends(buf_slice(&out), S("!")));
        valid += is_json;
    }
    CHECK(valid > 1000);
}

TEST(a_skipped_string_ends_at_its_own_quote)
{
    static const char *const parts[] = { "\\\\", "\\\"", "\\n", "a", "seven b" };
    for (size_t round = 0; round < 3000; round++) {
        CLEANUP(buf_free) struct buf text = { 0 }, out = { 0 };
        CHECK_OK(buf_put(&text, S("[\"")));
        for (size_t count = check_random(40); count > 0; count--)
            CHECK_OK(buf_put(&text, slice_of(parts[check_random(COUNT_OF(parts))])));
        CHECK_OK(buf_put(&text, S("\",1,{\"k\":2},true,false]")));
        check_case("%.*s", SLICE_ARGS(buf_slice(&text)));
        spell(buf_slice(&text), 1 + check_random(200), true, &out);
        CHECK(slice_ends(buf_slice(&out), S(" 1 {k:2 )true false )")));
    }
}

TEST(a_jump_leads_where_reading_does)
{
    slice text = S("{\"a\":[[1,{\"b\":[{}],\"c\":2}],[]],\"d\":{}}");
    struct json_tokens read = { JSON_STRICT };
    enum token token = TOKEN_NONE;
    for (slice rest = text; rest.len > 1;) {
        CHECK_OK(json_tokens_next(&read, &rest, &token));
        if (token != TOKEN_CLOSE)
            continue;
        struct json_tokens jumped = { JSON_STRICT };
        json_tokens_jump(&jumped, text.len - rest.len, json_tokens_mark(&read));
        for (slice after = rest; after.len > 0;)
            CHECK_OK(json_tokens_next(&jumped, &after, &token));
        CHECK(json_tokens_are_whole(&jumped) && jumped.end == text.len);
    }
}

TEST(the_tolerant_mode_finds_the_keys_of_text_that_is_nearly_json)
{
    static const char *const texts[] = {
        "data: {\"a\":NaN,\"key\":1}",     "{\"a\":1 \"key\":1}",         "{/* a */\"key\":1,}",
        "{\"a\":\"\\x\",\"\\u006bey\":1}", "]}{\"a\":[{}]}\n{\"key\":1}",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        check_case("%s", texts[i]);
        uint8_t room[8];
        struct json_tokens tokens = { JSON_TOLERANT, room, sizeof room };
        size_t found = 0;
        for (slice text = slice_of(texts[i]); text.len > 0;) {
            enum token token = TOKEN_NONE;
            CHECK_OK(json_tokens_next(&tokens, &text, &token));
            found += token == TOKEN_KEY && tokens.depth == 1 && slice_equal(tokens.text, S("key"));
        }
        CHECK(found == 1 && tokens.depth == 0);
    }
}
