/* The readers of a TLS connection's start. An input is where to cut, and the bytes. */
#include "proxy/wire/hello.h"

#include "tests/fuzz/fuzz.h"
#include "tests/unit/certs/world.h"

/* An answer that was given early stands, and a hello needs each of its bytes and no other. */
static void try_reader(enum hello_status (*read)(slice, struct hello *), slice bytes, slice start)
{
    struct hello whole, early;
    enum hello_status status = read(bytes, &whole), early_status = read(start, &early);
    CHECK(early_status == HELLO_NEED_MORE || early_status == status);
    if (status != HELLO_DONE)
        return;
    CHECK(whole.size <= bytes.len);
    CHECK_NUMBER(early_status, start.len < whole.size ? HELLO_NEED_MORE : HELLO_DONE);
    CHECK_NUMBER(read(slice_take(bytes, whole.size), &early), HELLO_DONE);
    CHECK_SLICE(hello_name(&early), hello_name(&whole));
    CHECK_NUMBER(hello_offers(&early, S("h2")), hello_offers(&whole, S("h2")));
    check_one_line(hello_name(&whole));
}

static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    size_t cut = take_piece_size(&input);
    slice start = fenced(&arena, slice_take(input, cut));
    try_reader(hello_read, input, start);
    try_reader(hello_read_second, input, start);
    bool retry = false, early_retry = false;
    enum hello_status status = hello_read_answer(input, &retry),
                      early = hello_read_answer(start, &early_retry);
    CHECK(early == HELLO_NEED_MORE || (early == status && early_retry == retry));
}

static void sow(void)
{
    CLEANUP(party_free) struct party party = party_new((struct keyring_files){ 0 });
    CLEANUP(pair_free) struct pair pair = { 0 };
    struct host host = host_of("a.test");
    CHECK_OK(tls_connect(party.context, &host, (const char *const[]){ "h2", NULL }, S(""), NOW_MS,
                         &pair.client.sent, &pair.client.tls));
    CHECK_OK(tls_accept(party.context, &host, NULL, NOW_MS, &pair.server.tls));
    CHECK_OK(tls_read(pair.server.tls, buf_slice(&pair.client.sent), &pair.server.plain, &pair.server.sent));
    seed_after(S("\x20"), buf_slice(&pair.client.sent));
    seed_after(S("\x20\x14\3\3\0\1\1"), buf_slice(&pair.client.sent));
    seed_after(S("\x20"), buf_slice(&pair.server.sent));
    seed(S("\x08\x16\3\1\0\2\1\0\x16\3\1\0\x3c\0\x3a\3\3rrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr\0\0\2\x13\1\1\0"
           "\0\x0f\0\0\0\x0b\0\x09\0\0\6a.test"));
}

TARGET(hello)
