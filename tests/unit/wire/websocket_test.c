#include "proxy/wire/websocket.h"
#include "tests/unit/check.h"

static result read_all(slice in)
{
    struct websocket_reader reader = { 0 };
    struct websocket_piece piece;
    while (in.len > 0)
        TRY(websocket_read(&reader, &in, &piece, NULL));
    return OK;
}

TEST(frames_that_the_rfc_forbids_are_refused)
{
    const struct {
        const char *name;
        slice allowed, forbidden;
    } rows[] = {
        { "a reserved bit", S("\x81\0"), S("\xc1\0") },
        { "a data opcode", S("\x82\0"), S("\x83\0") },
        { "a control opcode", S("\x8a\0"), S("\x8b\0") },
        { "a length's top bit", S("\x82\x7f\x7f\0\0\0\0\0\0\0"), S("\x82\x7f\x80\0\0\0\0\0\0\0") },
        { "a long ping", S("\x89\x7d"), S("\x89\x7e\0\x7e") },
        { "a ping in fragments", S("\1\0\x89\0\x80\0"), S("\x09\0") },
        { "a stray continuation", S("\1\0\x80\0"), S("\x81\0\x80\0") },
        { "a message inside another", S("\x81\0\x81\0"), S("\1\0\x81\0") },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_case("%s", rows[i].name);
        CHECK_OK(read_all(rows[i].allowed));
        CHECK_FAILS(read_all(rows[i].forbidden), ERR_INVALID);
    }
}
