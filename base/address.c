#include "base/address.h"

#include <arpa/inet.h>
#include <stdio.h>

struct block {
    struct range range;
    enum address_class class;
    const char *name;
};

// clang-format off
#define PAIR(word) (word) >> 8, (word) & 0xff
#define V4(a, b, c, d, bits) { { 4, { a, b, c, d } }, bits }
#define V6(a, b, c, y, z, bits) { { 6, { PAIR(a), PAIR(b), PAIR(c), [12] = PAIR(y), PAIR(z) } }, bits } /* a:b:c::y:z */
// clang-format on
#define METADATA ADDRESS_METADATA, "cloud metadata"

/* In both tables the first block that holds an address decides. Past the clouds' own addresses, they
 * follow IANA's special-purpose address registries. */
static const struct block blocks_v4[] = {
    { V4(169, 254, 169, 254, 32), METADATA }, /* nearly every cloud */
    { V4(169, 254, 169, 252, 32), METADATA }, /* GKE's workload identity */
    { V4(169, 254, 170, 2, 32), METADATA },   /* ECS task credentials */
    { V4(169, 254, 170, 23, 32), METADATA },  /* EKS Pod Identity */
    { V4(169, 254, 0, 23, 32), METADATA },    /* Tencent */
    { V4(169, 254, 10, 10, 32), METADATA },   /* Tencent */
    { V4(169, 254, 42, 42, 32), METADATA },   /* Scaleway */
    { V4(168, 63, 129, 16, 32), METADATA },   /* Azure's host agent, which looks public */
    { V4(100, 100, 100, 200, 32), METADATA }, /* Alibaba */
    { V4(100, 96, 0, 96, 32), METADATA },     /* Volcengine */
    { V4(192, 0, 0, 192, 32), METADATA },     /* Oracle */
    { V4(161, 26, 0, 0, 16), ADDRESS_PRIVATE, "cloud service network" }, /* IBM, never routed outside */
    { V4(166, 8, 0, 0, 14), ADDRESS_PRIVATE, "cloud service network" },
    { V4(0, 0, 0, 0, 8), ADDRESS_PRIVATE, "this network" },
    { V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE, "private" },
    { V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE, "carrier-grade NAT" },
    { V4(127, 0, 0, 0, 8), ADDRESS_PRIVATE, "loopback" },
    { V4(169, 254, 0, 0, 16), ADDRESS_PRIVATE, "link-local" },
    { V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE, "private" },
    { V4(192, 0, 0, 9, 32), ADDRESS_GLOBAL, "public" },
    { V4(192, 0, 0, 10, 32), ADDRESS_GLOBAL, "public" },
    { V4(192, 0, 0, 0, 24), ADDRESS_PRIVATE, "reserved" },
    { V4(192, 0, 2, 0, 24), ADDRESS_PRIVATE, "documentation" },
    { V4(192, 88, 99, 0, 24), ADDRESS_PRIVATE, "reserved" },
    { V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE, "private" },
    { V4(198, 18, 0, 0, 15), ADDRESS_PRIVATE, "benchmarking" },
    { V4(198, 51, 100, 0, 24), ADDRESS_PRIVATE, "documentation" },
    { V4(203, 0, 113, 0, 24), ADDRESS_PRIVATE, "documentation" },
    { V4(224, 0, 0, 0, 4), ADDRESS_PRIVATE, "multicast" },
    { V4(240, 0, 0, 0, 4), ADDRESS_PRIVATE, "reserved" },
    { V4(0, 0, 0, 0, 0), ADDRESS_GLOBAL, "public" },
};

static const struct block blocks_v6[] = {
    { V6(0xfd00, 0xec2, 0, 0, 0x254, 128), METADATA },      /* AWS */
    { V6(0xfd00, 0xec2, 0, 0, 0x23, 128), METADATA },       /* EKS Pod Identity */
    { V6(0xfd20, 0xce, 0, 0, 0x254, 128), METADATA },       /* Google */
    { V6(0xfd00, 0x100, 0, 0x100, 0x200, 128), METADATA },  /* Alibaba */
    { V6(0xfd00, 0xc1, 0, 0xa9fe, 0xa9fe, 128), METADATA }, /* Oracle */
    { V6(0xfd00, 0x42, 0, 0, 0x42, 128), METADATA },        /* Scaleway */
    { V6(0xfd00, 0xa9fe, 0xa9fe, 0, 1, 128), METADATA },    /* Akamai */
    { V6(0xfe80, 0, 0, 0xa9fe, 0xa9fe, 128), METADATA },    /* OpenStack */
    { V6(0, 0, 0, 0, 1, 128), ADDRESS_PRIVATE, "loopback" },
    { V6(0x2001, 1, 0, 0, 1, 128), ADDRESS_GLOBAL, "public" },
    { V6(0x2001, 1, 0, 0, 2, 127), ADDRESS_GLOBAL, "public" },
    { V6(0x2001, 3, 0, 0, 0, 32), ADDRESS_GLOBAL, "public" },
    { V6(0x2001, 4, 0x112, 0, 0, 48), ADDRESS_GLOBAL, "public" },
    { V6(0x2001, 0x20, 0, 0, 0, 27), ADDRESS_GLOBAL, "public" },
    { V6(0x2001, 0, 0, 0, 0, 32), ADDRESS_PRIVATE, "Teredo" },
    { V6(0x2001, 0, 0, 0, 0, 23), ADDRESS_PRIVATE, "reserved" },
    { V6(0x2001, 0xdb8, 0, 0, 0, 32), ADDRESS_PRIVATE, "documentation" },
    { V6(0x3fff, 0, 0, 0, 0, 20), ADDRESS_PRIVATE, "documentation" },
    { V6(0x2000, 0, 0, 0, 0, 3), ADDRESS_GLOBAL, "public" },
    { V6(0xfc00, 0, 0, 0, 0, 7), ADDRESS_PRIVATE, "private" },
    { V6(0xfe80, 0, 0, 0, 0, 10), ADDRESS_PRIVATE, "link-local" },
    { V6(0xff00, 0, 0, 0, 0, 8), ADDRESS_PRIVATE, "multicast" },
    { V6(0, 0, 0, 0, 0, 0), ADDRESS_PRIVATE, "reserved" },
};

static const struct {
    struct range prefix;
    size_t offset; /* of the IPv4 address */
} wrappers[] = {
    { { { 6, { [10] = 0xff, 0xff } }, 96 }, 12 }, /* mapped */
    { V6(0x64, 0xff9b, 0, 0, 0, 96), 12 },        /* NAT64 */
    { V6(0x2002, 0, 0, 0, 0, 16), 2 },            /* 6to4 */
};

result address_parse(slice text, struct address *out)
{
    char copy[INET6_ADDRSTRLEN];
    if (text.len == 0 || text.len >= sizeof copy || slice_find_byte(text, 0) != NOT_FOUND)
        return FAIL(ERR_INVALID);
    memcpy(copy, text.ptr, text.len);
    copy[text.len] = '\0';
    struct address address = { .family = strchr(copy, ':') ? 6 : 4 };
    if (inet_pton(address.family == 6 ? AF_INET6 : AF_INET, copy, address.bytes) != 1)
        return FAIL(ERR_INVALID);
    *out = address;
    return OK;
}

static struct address address_masked(struct address address, unsigned bits)
{
    for (unsigned i = bits / 8; i < sizeof address.bytes; i++)
        address.bytes[i] &= (uint8_t)(i == bits / 8 ? 0xff00 >> bits % 8 : 0);
    return address;
}

result range_parse(slice text, struct range *out, struct problem *problem)
{
    bool has_bits = slice_find_byte(text, '/') != NOT_FOUND;
    struct address address;
    if (failed(address_parse(slice_split(&text, '/'), &address)))
        return problem_set(problem, ERR_INVALID, "expected an address or a range, such as 10.1.0.0/16");
    unsigned most = address.family == 4 ? 32 : 128;
    uint64_t bits = most;
    if (has_bits && (failed(slice_to_number(text, &bits)) || bits > most))
        return problem_set(problem, ERR_INVALID, "the number after / must be from 0 to %u", most);
    *out = (struct range){ address_masked(address, (unsigned)bits), (uint8_t)bits };
    return OK;
}

result endpoint_parse(slice text, uint16_t default_port, struct endpoint *out)
{
    out->port = default_port;
    if (!failed(address_parse(text, &out->address)))
        return default_port ? OK : FAIL(ERR_INVALID);
    bool bracketed = slice_starts(text, S("["));
    size_t end = slice_find_byte(text, bracketed ? ']' : ':');
    if (end == NOT_FOUND)
        return FAIL(ERR_INVALID);
    TRY(address_parse(slice_skip(slice_take(text, end), bracketed), &out->address));
    slice rest = slice_skip(text, end + bracketed);
    if (bracketed != (out->address.family == 6))
        return FAIL(ERR_INVALID);
    if (rest.len == 0)
        return default_port ? OK : FAIL(ERR_INVALID);
    uint64_t port = 0;
    if (rest.ptr[0] != ':' || failed(slice_to_number(slice_skip(rest, 1), &port)) || port > UINT16_MAX)
        return FAIL(ERR_INVALID);
    out->port = (uint16_t)port;
    return OK;
}

const char *address_format(const struct address *address, char out[ADDRESS_TEXT_SIZE])
{
    inet_ntop(address->family == 6 ? AF_INET6 : AF_INET, address->bytes, out, ADDRESS_TEXT_SIZE);
    return out;
}

const char *endpoint_format(const struct endpoint *endpoint, char out[ADDRESS_TEXT_SIZE])
{
    char address[ADDRESS_TEXT_SIZE];
    snprintf(out, ADDRESS_TEXT_SIZE, endpoint->address.family == 6 ? "[%.45s]:%u" : "%.45s:%u",
             address_format(&endpoint->address, address), endpoint->port);
    return out;
}

bool address_equal(const struct address *a, const struct address *b)
{
    return a->family == b->family && memcmp(a->bytes, b->bytes, sizeof a->bytes) == 0;
}

bool address_is_loopback(const struct address *address)
{
    static const struct range loopback[] = {
        V4(127, 0, 0, 0, 8),
        V6(0, 0, 0, 0, 1, 128),
        { { 6, { [10] = 0xff, 0xff, 127 } }, 104 }, /* as a dual-stack socket reports it */
    };
    for (size_t i = 0; i < COUNT_OF(loopback); i++)
        if (range_contains(&loopback[i], address))
            return true;
    return false;
}

bool address_is_any(const struct address *address)
{
    return address->family != 0 && address_equal(address, &(struct address){ .family = address->family });
}

bool range_contains(const struct range *range, const struct address *address)
{
    size_t whole = range->bits / 8;
    if (range->address.family != address->family)
        return false;
    for (size_t i = 0; i < whole; i++)
        if (range->address.bytes[i] != address->bytes[i])
            return false;
    unsigned spare = range->bits % 8;
    return spare == 0 || (range->address.bytes[whole] ^ address->bytes[whole]) >> (8 - spare) == 0;
}

static struct address ipv4_at(const uint8_t *bytes)
{
    return (struct address){ 4, { bytes[0], bytes[1], bytes[2], bytes[3] } };
}

struct address address_unwrap(const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (range_contains(&wrappers[i].prefix, address))
            return ipv4_at(address->bytes + wrappers[i].offset);
    return *address;
}

static const struct block *block_of(struct address address)
{
    INVARIANT(address.family == 4 || address.family == 6);
    const struct block *block = address.family == 4 ? blocks_v4 : blocks_v6;
    while (!range_contains(&block->range, &address))
        block++;
    return block;
}

/* RFC 5214: under any prefix, such an interface id is delivered to the IPv4 address that ends it. */
static bool is_isatap(const struct address *address)
{
    const uint8_t *id = address->bytes + 8;
    return address->family == 6 && (id[0] & 0xfc) == 0 && id[1] == 0 && id[2] == 0x5e && id[3] == 0xfe;
}

enum address_class address_classify(const struct address *address, const char **name)
{
    const struct block *block = block_of(address_unwrap(address));
    if (block->class == ADDRESS_GLOBAL && is_isatap(address))
        block = block_of(ipv4_at(address->bytes + 12));
    if (name)
        *name = block->name;
    return block->class;
}
