#include "base/buf.h"
#include "base/hash.h"
#include "proxy/wire/hello.h"
#include "tests/unit/check.h"

#define BYTES CLEANUP(buf_free) struct buf
#define NAME "\0\0\0\x0b\0\x09\0\0\6A.test"
#define ALPN "\0\x10\0\x0e\0\x0c\2h2\x08http/1.1"

static void put_counted(struct buf *out, slice prefix, slice content) /* after two bytes of length */
{
    CHECK_OK(buf_put(out, prefix));
    CHECK_OK(buf_put(out, slice_at((uint8_t[]){ content.len >> 8, content.len & 0xff }, 2)));
    CHECK_OK(buf_put(out, content));
}

static void put_records(struct buf *out, slice message, size_t size)
{
    for (; message.len > 0; message = slice_skip(message, size))
        put_counted(out, S("\x16\3\1"), slice_take(message, size));
}

static void put_hello(struct buf *out, slice extensions, slice surplus, size_t record_size)
{
    BYTES body = { 0 };
    BYTES message = { 0 };
    put_counted(&body, S("\3\3rrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr\0\0\2\x13\1\1\0"), extensions);
    put_counted(&message, S("\1\0"), buf_slice(&body));
    CHECK_OK(buf_put(&message, surplus));
    put_records(out, buf_slice(&message), record_size);
}

TEST(a_hello_is_read_across_records_and_reads)
{
    static const size_t record_sizes[] = { 2, 3, 7, 50, 1000 };
    for (size_t i = 0; i < COUNT_OF(record_sizes); i++) {
        BYTES bytes = { 0 };
        struct hello hello;
        put_hello(&bytes, S(NAME "\xfe\x0d\0\0" ALPN), S(""), record_sizes[i]);
        size_t size = bytes.len;
        CHECK_OK(buf_put(&bytes, S("\x14\3\3\0\1\1")));
        for (size_t cut = 0; cut <= bytes.len; cut++) {
            check_case("records of %zu, cut at %zu", record_sizes[i], cut);
            CHECK_NUMBER(hello_read(slice_at(bytes.ptr, cut), &hello),
                         cut < size ? HELLO_NEED_MORE : HELLO_DONE);
        }
        CHECK_NUMBER(hello.size, size);
        CHECK_TEXT(hello_name(&hello), "A.test");
        CHECK(hello_offers(&hello, S("h2")) && hello_offers(&hello, S("http/1.1")));
        CHECK(!hello_offers(&hello, S("http/1.0")));
    }
}

TEST(what_could_be_read_two_ways_is_refused)
{
    const struct {
        slice extensions, surplus;
        const char *fault;
    } rows[] = {
        { S(NAME NAME), S(""), "repeats" },
        { S("\0\0\0\x0a\0\x08\0\0\1a\0\0\1b"), S(""), "more than one" },
        { S("\0\0\0\x08\0\6\0\0\3a\0b"), S(""), "printable" },
        { S("\0\0\0\6\0\4\1\0\1a"), S(""), "server name" },
        { S("\0\0\0\5\0\3\0\0\0"), S(""), "server name" },
        { S("\0\0\0\7\0\4\0\0\1ab"), S(""), "server name" },
        { S("\0\x10\0\3\0\1\0"), S(""), "protocol list" },
        { S(NAME "\0"), S(""), "extensions" },
        { S(NAME), S("\1"), "left over" },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_case("row %zu", i);
        BYTES bytes = { 0 };
        struct hello hello;
        put_hello(&bytes, rows[i].extensions, rows[i].surplus, 1000);
        CHECK_NUMBER(hello_read(buf_slice(&bytes), &hello), HELLO_MALFORMED);
        CHECK(strstr(hello.fault, rows[i].fault));
    }
}

TEST(the_first_bytes_decide_what_they_can)
{
    struct hello hello;
    CHECK_NUMBER(hello_read(S("G"), &hello), HELLO_NOT_TLS);
    CHECK_NUMBER(hello_read(S("\x16\2"), &hello), HELLO_MALFORMED);
    CHECK_NUMBER(hello_read(S("\x16\3\1\0\0"), &hello), HELLO_MALFORMED);
    CHECK_NUMBER(hello_read(S("\x15\3\1\0\2\1\x5a"), &hello), HELLO_MALFORMED);
    CHECK_NUMBER(hello_read(S("\x16\3\1\0\4\1\0\x40\0"), &hello), HELLO_MALFORMED);
    BYTES bytes = { 0 };
    put_hello(&bytes, S(NAME ALPN), S(""), 1);
    CHECK_NUMBER(hello_read(buf_slice(&bytes), &hello), HELLO_MALFORMED);
}

static enum hello_status read_sized(size_t extension_count, size_t padding, size_t record_size)
{
    static const uint8_t zeroes[HELLO_MESSAGE_MAX];
    BYTES extensions = { 0 };
    BYTES bytes = { 0 };
    struct hello hello;
    for (size_t i = 0; i < extension_count; i++)
        put_counted(&extensions, slice_at((uint8_t[]){ 1, (uint8_t)i }, 2),
                    slice_at(zeroes, i ? 0 : padding));
    put_hello(&bytes, buf_slice(&extensions), S(""), record_size);
    return hello_read(buf_slice(&bytes), &hello);
}

TEST(a_hello_has_limits)
{
    const size_t bare = 51; /* with one empty extension */
    for (size_t over = 0; over <= 1; over++) {
        enum hello_status status = over ? HELLO_MALFORMED : HELLO_DONE;
        CHECK_NUMBER(read_sized(128 + over, 0, 1000), status);
        CHECK_NUMBER(read_sized(1, HELLO_RECORDS_MAX - bare + over, 1), status);
        CHECK_NUMBER(read_sized(1, HELLO_MESSAGE_MAX - bare + over, 1000), status);
    }
    CHECK_NUMBER(read_sized(1, HELLO_MESSAGE_MAX, 16 * KIB + 256), HELLO_MALFORMED);
}

TEST(a_second_hello_is_found_behind_early_data)
{
    BYTES bytes = { 0 };
    struct hello hello;
    CHECK_OK(buf_put(&bytes, S("\x14\3\3\0\1\1\x17\3\3\0\2xx")));
    CHECK_NUMBER(hello_read_second(buf_slice(&bytes), &hello), HELLO_NEED_MORE);
    put_hello(&bytes, S(NAME), S(""), 9);
    CHECK_NUMBER(hello_read_second(buf_slice(&bytes), &hello), HELLO_DONE);
    CHECK_NUMBER(hello.size, bytes.len);
    CHECK_TEXT(hello_name(&hello), "A.test");
}

TEST(a_retry_request_is_told_from_a_server_hello)
{
    for (int is_retry = 0; is_retry <= 1; is_retry++) {
        struct digest random = hash_sha256(is_retry ? S("HelloRetryRequest") : S("other"));
        BYTES message = { 0 };
        BYTES bytes = { 0 };
        CHECK_OK(buf_put(&message, S("\2\0\0\x26\3\3")));
        CHECK_OK(buf_put(&message, digest_slice(&random)));
        put_records(&bytes, buf_slice(&message), 10);
        bool retry = !is_retry;
        CHECK_NUMBER(hello_read_answer(slice_at(bytes.ptr, bytes.len - 1), &retry), HELLO_NEED_MORE);
        CHECK_NUMBER(hello_read_answer(buf_slice(&bytes), &retry), HELLO_DONE);
        CHECK_NUMBER(retry, is_retry);
    }
}

TEST(a_damaged_hello_yields_only_what_is_in_it)
{
    for (int round = 0; round < 5000; round++) {
        check_case("round %d", round);
        BYTES bytes = { 0 };
        struct hello hello;
        put_hello(&bytes, S(NAME ALPN), S(""), 1000);
        bytes.ptr[check_random(bytes.len)] = (uint8_t)check_random(round % 2 ? 256 : 16);
        enum hello_status status = hello_read(buf_slice(&bytes), &hello);
        CHECK((status == HELLO_MALFORMED) == (hello.fault != NULL));
        if (status == HELLO_DONE && hello.name_len > 0)
            CHECK(hello.size == bytes.len && slice_contains(buf_slice(&bytes), hello_name(&hello)));
    }
}
