#include "base/address.h"
#include "tests/unit/check.h"

static struct address parsed(const char *text)
{
    struct address address;
    check_case("%s", text);
    CHECK_OK(address_parse(slice_of(text), &address));
    return address;
}

static void check_class(slice words, enum address_class want)
{
    while (words.len > 0) {
        slice word = slice_split(&words, ' ');
        struct address address;
        const char *name = NULL;
        check_case("%.*s", SLICE_ARGS(word));
        CHECK_OK(address_parse(word, &address));
        CHECK_NUMBER(address_classify(&address, &name), want);
        CHECK(name != NULL);
    }
}

TEST(special_blocks_end_where_the_registries_say)
{
    check_class(S("0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 "
                  "169.254.0.1 172.16.0.0 172.31.255.255 192.0.0.8 192.0.0.170 192.0.2.1 192.88.99.1 "
                  "192.168.0.0 198.18.0.0 198.19.255.255 198.51.100.7 203.0.113.7 224.0.0.1 255.255.255.255 "
                  ":: ::1 ::8.8.8.8 ::ffff:0:8.8.8.8 64:ff9b:1::1 100::1 2001::1 2001:2::1 2001:10::1 "
                  "2001:1ff::1 2001:db8::1 3fff:fff::1 5f00::1 fc00::1 fdff::1 fe80::1 fec0::1 ff02::1 "
                  "2600::5efe:10.0.0.1"),
                ADDRESS_PRIVATE);
    check_class(
        S("1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 "
          "168.63.129.17 172.15.255.255 172.32.0.0 192.0.0.9 192.0.1.0 192.169.0.0 198.17.255.255 "
          "198.20.0.0 223.255.255.255 2001:200::1 2001:1::1 2001:db9::1 2606:4700::1111 3fff:1000::1"),
        ADDRESS_GLOBAL);
    check_class(S("169.254.169.254 169.254.170.2 169.254.170.23 168.63.129.16 100.100.100.200 192.0.0.192 "
                  "fd00:100::100:200 "
                  "fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:c1::a9fe:a9fe fe80::a9fe:a9fe "
                  "::ffff:169.254.169.254 64:ff9b::168.63.129.16 2002:a9fe:a9fe::"),
                ADDRESS_METADATA);
}

TEST(an_ipv4_address_is_judged_the_same_inside_ipv6)
{
    static const struct {
        const char *prefix;
        size_t offset;
    } forms[] = { { "::ffff:0.0.0.0", 12 }, { "64:ff9b::", 12 }, { "2002::1", 2 } };
    for (int round = 0; round < 3000; round++) {
        struct address inner = { .family = 4 };
        for (size_t i = 0; i < 4; i++)
            inner.bytes[i] = (uint8_t)check_random(256);
        struct address outer = parsed(forms[round % 3].prefix);
        memcpy(outer.bytes + forms[round % 3].offset, inner.bytes, 4);
        CHECK_NUMBER(address_classify(&outer, NULL), address_classify(&inner, NULL));
        char text[ADDRESS_TEXT_SIZE];
        struct address again = parsed(address_format(&outer, text));
        CHECK(address_equal(&again, &outer));
    }
}

TEST(a_range_holds_the_addresses_that_share_its_bits)
{
    for (int round = 0; round < 3000; round++) {
        struct range range = { .address.family = 6, .bits = (uint8_t)check_random(129) };
        for (size_t i = 0; i < 16; i++)
            range.address.bytes[i] = (uint8_t)check_random(256);
        struct address other = range.address;
        uint64_t flipped = check_random(128);
        other.bytes[flipped / 8] ^= (uint8_t)(0x80 >> flipped % 8);
        CHECK_NUMBER(range_contains(&range, &other), flipped >= range.bits);
    }
}

TEST(ranges_parse)
{
    static const char *const bad[] = { "",     "10.0.0.0/",   "10.0.0.0/33", "::/129",
                                       "10/8", "010.0.0.0/8", "fe80::1%eth0" };
    struct range range;
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        check_case("%s", bad[i]);
        CHECK_FAILS(range_parse(slice_of(bad[i]), &range, NULL), ERR_INVALID);
    }
    char text[ADDRESS_TEXT_SIZE];
    CHECK_OK(range_parse(S("10.1.255.3/17"), &range, NULL));
    CHECK_TEXT(slice_of(address_format(&range.address, text)), "10.1.128.0");
    CHECK_OK(range_parse(S("::1"), &range, NULL));
    CHECK_NUMBER(range.bits, 128);
    CHECK_FAILS(range_parse(S("10.0.0.1\0x"), &range, NULL), ERR_INVALID);
    CHECK_OK(range_parse(S("10.0.0.0/8"), &range, NULL));
    CHECK(!range_contains(&range, &(struct address){ 6, { 10 } }));
}

TEST(endpoints_parse)
{
    static const struct {
        const char *text;
        uint16_t default_port;
        const char *want;
    } rows[] = {
        { "127.0.0.1:0", 0, "127.0.0.1:0" },
        { "[::1]:53", 0, "[::1]:53" },
        { "::1", 53, "[::1]:53" },
        { "[::1]", 53, "[::1]:53" },
        { "1.2.3.4", 53, "1.2.3.4:53" },
        { "1.2.3.4", 0 },
        { "[1.2.3.4]:1", 0 },
        { "1.2.3.4:65536", 0 },
        { "1.2.3.4:", 53 },
        { "[::1]53", 53 },
        { "localhost:1", 0 },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct endpoint endpoint;
        char text[ADDRESS_TEXT_SIZE];
        check_case("%s", rows[i].text);
        CHECK_FAILS(endpoint_parse(slice_of(rows[i].text), rows[i].default_port, &endpoint),
                    rows[i].want ? ERR_NONE : ERR_INVALID);
        if (rows[i].want)
            CHECK_TEXT(slice_of(endpoint_format(&endpoint, text)), rows[i].want);
    }
}

TEST(only_this_machine_is_loopback)
{
    static const char *const texts[] = { "127.9.9.9",       "::1", "::ffff:127.0.0.1", "2002:7f00:1::",
                                         "64:ff9b::7f00:1", "::" };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct address address = parsed(texts[i]);
        CHECK_NUMBER(address_is_loopback(&address), i < 3);
        CHECK_NUMBER(address_is_any(&address), i == 5);
    }
}
