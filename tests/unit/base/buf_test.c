#include "base/buf.h"
#include "base/encoding.h"
#include "tests/unit/check.h"

TEST(a_buffer_is_a_queue)
{
    CLEANUP(buf_free) struct buf buf = { .limit = 1000 };
    uint8_t written = 0, expected = 0;
    for (int step = 0; step < 5000; step++) {
        for (size_t count = check_random(1001 - buf.len); count > 0; count--)
            CHECK_OK(buf_put_byte(&buf, written++));
        size_t count = check_random(buf.len + 1);
        for (size_t i = 0; i < count; i++)
            CHECK(buf.ptr[i] == expected++);
        buf_consume(&buf, count);
    }
}

TEST(a_full_buffer_refuses_and_keeps_its_content)
{
    CLEANUP(buf_free) struct buf buf = { .limit = 5 };
    CHECK_OK(buf_put(&buf, S("abcd")));
    CHECK_FAILS(buf_put(&buf, S("ef")), ERR_LIMIT);
    CHECK_FAILS(buf_reserve(&buf, SIZE_MAX), ERR_LIMIT);
    CHECK_TEXT(buf_slice(&buf), "abcd");
}

TEST(base64_round_trips_with_and_without_padding)
{
    for (size_t len = 0; len < 40; len++) {
        CLEANUP(buf_free) struct buf plain = { 0 }, text = { 0 }, back = { 0 };
        while (plain.len < len)
            CHECK_OK(buf_put_byte(&plain, (uint8_t)check_random(256)));
        CHECK_OK(base64_encode(buf_slice(&plain), &text));
        slice rest = buf_slice(&text);
        CHECK_OK(base64_decode(len % 2 ? rest : slice_split(&rest, '='), &back));
        CHECK_SLICE(buf_slice(&back), buf_slice(&plain));
    }
}
