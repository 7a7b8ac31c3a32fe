#include "proxy/wire/packet.h"

enum {
    MESSAGE_HEADER_SIZE = 16 + 4, /* netlink's and netfilter's */
    MESSAGE_TYPE_PACKET = 4 << 8,
    ATTRIBUTE_HEADER_SIZE = 4,
    ATTRIBUTE_PAYLOAD = 9,
    IPV4_HEADER_SIZE = 20,
    IPV6_HEADER_SIZE = 40,
};

/* Netlink is in the host's byte order. */
static uint16_t half_at(slice bytes, size_t offset)
{
    uint16_t value;
    memcpy(&value, bytes.ptr + offset, sizeof value);
    return value;
}

static slice take_aligned(slice *rest, size_t len)
{
    slice taken = slice_take(*rest, len);
    *rest = slice_skip(*rest, (taken.len + 3) & ~(size_t)3);
    return taken;
}

static struct address address_at(slice packet, uint8_t family, size_t offset)
{
    struct address address = { family };
    memcpy(address.bytes, packet.ptr + offset, family == 4 ? 4 : 16);
    return address;
}

static bool read_ip(slice packet, struct packet *out)
{
    uint8_t version = packet.len ? packet.ptr[0] >> 4 : 0;
    bool is_four = version == 4 && packet.len >= IPV4_HEADER_SIZE;
    if (!is_four && (version != 6 || packet.len < IPV6_HEADER_SIZE))
        return false;
    uint8_t protocol = packet.ptr[is_four ? 9 : 6];
    *out = (struct packet){
        protocol == 6                     ? "tcp"
        : protocol == 17                  ? "udp"
        : protocol == 1 || protocol == 58 ? "icmp"
                                          : "ip",
        { address_at(packet, version, is_four ? 12 : 8) },
        { address_at(packet, version, is_four ? 16 : 24) },
    };
    bool is_later_fragment = is_four && ((packet.ptr[6] & 0x1f) || packet.ptr[7]);
    slice ports = slice_skip(packet, is_four ? 4 * (size_t)(packet.ptr[0] & 0xf) : IPV6_HEADER_SIZE);
    if ((protocol == 6 || protocol == 17) && !is_later_fragment && ports.len >= 4) {
        out->source.port = (uint16_t)(ports.ptr[0] << 8 | ports.ptr[1]);
        out->destination.port = (uint16_t)(ports.ptr[2] << 8 | ports.ptr[3]);
    }
    return true;
}

static bool read_message(slice message, struct packet *out)
{
    slice attributes = slice_skip(message, MESSAGE_HEADER_SIZE);
    while (attributes.len >= ATTRIBUTE_HEADER_SIZE && half_at(attributes, 0) >= ATTRIBUTE_HEADER_SIZE) {
        slice attribute = take_aligned(&attributes, half_at(attributes, 0));
        if (half_at(attribute, 2) == ATTRIBUTE_PAYLOAD)
            return read_ip(slice_skip(attribute, ATTRIBUTE_HEADER_SIZE), out);
    }
    return false;
}

bool packet_next(slice *datagram, struct packet *out)
{
    while (datagram->len >= MESSAGE_HEADER_SIZE) {
        uint32_t len;
        memcpy(&len, datagram->ptr, sizeof len);
        slice message = take_aligned(datagram, size_max(len, MESSAGE_HEADER_SIZE));
        if (half_at(message, 4) == MESSAGE_TYPE_PACKET && read_message(message, out))
            return true;
    }
    return false;
}
