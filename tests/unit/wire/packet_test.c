#include "proxy/wire/packet.h"

#include "base/buf.h"
#include "base/memory.h"
#include "tests/unit/check.h"

#define IPV4(fragment, protocol)                                                                             \
    "\x45\x00\x00\x28\x00\x00" fragment "\x40" protocol "\x00\x00\x01\x02\x03\x04\x05\x06\x07\x08"
#define PORTS "\xc0\x01\x00\x16"

static void put_message(struct buf *out, slice packet)
{
    uint32_t len = (uint32_t)(20 + 8 + 4 + packet.len);
    const uint16_t rest[] = { 4 << 8, 0, 0, 0, 0, 0, 0, 0, 5, 10, 0, 0, (uint16_t)(4 + packet.len), 9 };
    CHECK_OK(buf_put(out, slice_at(&len, sizeof len)));
    CHECK_OK(buf_put(out, slice_at(rest, sizeof rest)));
    CHECK_OK(buf_put(out, packet));
    CHECK_OK(buf_put(out, slice_take(S("\0\0\0"), -packet.len % 4)));
}

static void put_samples(struct buf *out)
{
    put_message(out, S(IPV4("\x40\x00", "\x06") PORTS "x"));
    put_message(out, S("not a packet"));
    put_message(out, S(IPV4("\x00\x00", "\x01") PORTS));
    put_message(out, S(IPV4("\x00\x09", "\x11") PORTS));
}

TEST(each_packet_of_a_datagram_is_described)
{
    CLEANUP(buf_free) struct buf datagram = { 0 };
    put_samples(&datagram);
    slice rest = buf_slice(&datagram);
    struct packet packet;
    const char *const wanted[][2] = { { "tcp", "5.6.7.8:22" },
                                      { "icmp", "5.6.7.8:0" },
                                      { "udp", "5.6.7.8:0" } };
    for (size_t i = 0; i < COUNT_OF(wanted); i++) {
        char text[ADDRESS_TEXT_SIZE];
        CHECK(packet_next(&rest, &packet));
        CHECK_TEXT(slice_of(packet.transport), wanted[i][0]);
        CHECK_TEXT(slice_of(endpoint_format(&packet.destination, text)), wanted[i][1]);
    }
    CHECK(!packet_next(&rest, &packet));
}

TEST(a_damaged_datagram_is_read_within_its_bounds)
{
    CLEANUP(buf_free) struct buf good = { 0 };
    put_samples(&good);
    for (int round = 0; round < 50000; round++) {
        size_t len = 1 + check_random(good.len), count = 0;
        uint8_t *bytes = memcpy(memory_new(len), good.ptr, len);
        for (int change = 0; change < 3; change++)
            bytes[check_random(len)] = (uint8_t)check_random(256);
        slice rest = slice_at(bytes, len);
        for (struct packet packet; packet_next(&rest, &packet);)
            CHECK(++count <= 4);
        memory_free(bytes);
    }
}
