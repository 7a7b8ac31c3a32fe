#include "base/url.h"
#include "tests/unit/check.h"

#include <arpa/inet.h>

TEST(authorities_have_one_spelling)
{
    static const char *const rows[][2] = {
        { "PyPI.org.", "pypi.org" },
        { "a_b.test:0443", "a_b.test:443" },
        { "Bücher.test", "xn--bcher-kva.test" },
        { "faß.test", "xn--fa-hia.test" },
        { "ｂａｄ。test", "bad.test" },
        { "１２７.0.0.1", "127.0.0.1" },
        { "[0:0::1]:80", "[::1]:80" },
        { "1.2.3.4", "1.2.3.4" },
        { "1e100.net", "1e100.net" },
        { "" },
        { "." },
        { "a..b" },
        { ".a" },
        { "a.." },
        { "[bad.test]" },
        { "[1.2.3.4]" },
        { "[" },
        { "[::1" },
        { "[::1]x" },
        { "::1" },
        { "[fe80::1%25eth0]" },
        { "a:" },
        { "a:0" },
        { "a:65536" },
        { "a:+1" },
        { "a b" },
        { "a%2eb" },
        { "a@b" },
        { "0x7f.1" },
        { "0177.0.0.1" },
        { "2130706433" },
        { "127.1" },
        { "0X7F000001" },
        { "a.1" },
        { "a\xff.test" },
        { "a／b.test" },
        { "*.test" },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        CLEANUP(buf_free) struct buf text = { 0 };
        struct host host;
        uint16_t port = 0;
        check_case("%s", rows[i][0]);
        CHECK_FAILS(authority_parse(slice_of(rows[i][0]), &host, &port, NULL),
                    rows[i][1] ? ERR_NONE : ERR_INVALID);
        if (!rows[i][1])
            continue;
        CHECK_OK(authority_write(&host, port, &text));
        CHECK_TEXT(buf_slice(&text), rows[i][1]);
    }
}

TEST(names_have_limits)
{
    char text[300];
    struct host host;
    memset(text, 'a', sizeof text);
    CHECK_OK(host_parse(slice_at(text, 63), &host, NULL));
    CHECK_FAILS(host_parse(slice_at(text, 64), &host, NULL), ERR_INVALID);
    text[60] = text[120] = text[180] = text[240] = '.';
    CHECK_OK(host_parse(slice_at(text, 253), &host, NULL));
    CHECK_FAILS(host_parse(slice_at(text, 254), &host, NULL), ERR_INVALID);
    CHECK_FAILS(host_parse(S("ok.test\0.bad"), &host, NULL), ERR_INVALID);
    CHECK_FAILS(host_parse(S("ü.test\0.bad"), &host, NULL), ERR_INVALID);
}

TEST(no_name_is_a_number_to_the_c_library)
{
    static const char letters[] = "0011279xXaf...";
    for (int round = 0; round < 50000; round++) {
        char text[16] = { 0 };
        for (size_t i = 0, len = 1 + check_random(12); i < len; i++)
            text[i] = letters[check_random(sizeof letters - 1)];
        struct host host;
        struct host again;
        struct in_addr number;
        if (failed(host_parse(slice_of(text), &host, NULL)))
            continue;
        check_case("%s", text);
        CHECK_NUMBER(inet_aton(host.name, &number), host.address.family == 4);
        CHECK_OK(host_parse(host_name(&host), &again, NULL));
        CHECK(host_equal(&host, &again));
    }
}

TEST(urls_split_into_their_parts)
{
    struct url url;
    CHECK_OK(url_parse(S("HTTPS://me:pw@Host.test?a=/b#c"), &url, NULL));
    CHECK(url.secure && url.has_userinfo && url.port == 443);
    CHECK_TEXT(url.host_text, "Host.test");
    CHECK_TEXT(url.path, "/");
    CHECK_TEXT(url.query, "?a=/b");
    CHECK_OK(target_parse(S("/a/%2e?b?c"), &url.path, &url.query, NULL));
    CHECK_TEXT(url.path, "/a/%2e");
    CHECK_TEXT(url.query, "?b?c");
    CHECK_FAILS(target_parse(S("/a#b"), &url.path, &url.query, NULL), ERR_INVALID);
    CHECK_FAILS(target_parse(S("/a\tb"), &url.path, &url.query, NULL), ERR_INVALID);
    CHECK_FAILS(target_parse(S("a"), &url.path, &url.query, NULL), ERR_INVALID);
}

TEST(references_resolve_or_are_refused)
{
    static const char *const rows[][2] = {
        { "g", "https://a.test/b/c/g" },
        { "./g/", "https://a.test/b/c/g/" },
        { "/g?x=../y", "https://a.test/g?x=../y" },
        { "//G.test", "https://g.test/" },
        { "?y", "https://a.test/b/c/d?y" },
        { "#s", "https://a.test/b/c/d?q" },
        { "..", "https://a.test/b/" },
        { "../../../g", "https://a.test/g" },
        { "/.//g", "https://a.test//g" },
        { " /a b ", "https://a.test/a%20b" },
        { "http://u@[::1]:81/%2F", "http://[::1]:81/%2F" },
        { "/\\evil.test" },
        { "\\\\evil.test" },
        { "/\t/evil.test" },
        { "///evil.test" },
        { "https:evil.test" },
        { "https:/evil.test" },
        { "https://a.test\\@evil.test" },
        { "https://a@b@evil.test" },
        { "ftp://a.test/" },
    };
    struct url base;
    CHECK_OK(url_parse(S("https://a.test/b/c/d?q"), &base, NULL));
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        CLEANUP(buf_free) struct buf text = { 0 };
        check_case("%s", rows[i][0]);
        CHECK_FAILS(url_resolve(&base, slice_of(rows[i][0]), &text, NULL),
                    rows[i][1] ? ERR_NONE : ERR_INVALID);
        CHECK_TEXT(buf_slice(&text), rows[i][1]);
    }
}
