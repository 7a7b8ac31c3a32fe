/* What finishing a head refuses and removes, whichever reader built it. */
#include "base/http.h"
#include "tests/unit/check.h"

static void head_free(struct http_head **head)
{
    http_head_free(*head);
}

/* `fields` is name:value, with | between. */
static struct http_head *head_with(enum http_version version, const char *fields)
{
    struct http_head *head;
    CHECK_OK(http_head_new(version, &head));
    for (slice rest = slice_of(fields); rest.len > 0;) {
        slice value = slice_split(&rest, '|'), name = slice_split(&value, ':');
        CHECK_OK(http_head_add(head, name, value));
    }
    return head;
}

#define SIXTEEN "a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p"

TEST(a_request_that_could_be_read_two_ways_is_refused)
{
    static const struct {
        enum http_version version;
        const char *method, *target, *fields, *problem;
    } rows[] = {
        { HTTP_1_1, "POST", "/", "host:a|transfer-encoding:Chunked" },
        { HTTP_1_1, "POST", "/", "host:a|transfer-encoding:chunked|content-length:1", "both" },
        { HTTP_1_1, "POST", "/", "host:a|transfer-encoding:gzip", "only be chunked" },
        { HTTP_1_1, "POST", "/", "host:a|transfer-encoding:chunked|transfer-encoding:chunked", "once" },
        { HTTP_2, "POST", "/", "host:a|transfer-encoding:chunked", "HTTP/1.1 alone" },
        { HTTP_2, "POST", "/", "host:a|content-length:9223372036854775807" },
        { HTTP_2, "POST", "/", "host:a|content-length:9223372036854775808", "one number" },
        { HTTP_2, "POST", "/", "host:a|content-length:18446744073709551617", "one number" },
        { HTTP_2, "POST", "/", "host:a|content-length:+1", "one number" },
        { HTTP_2, "POST", "/", "host:a|content-length:1|content-length:1", "one number" },
        { HTTP_1_1, "GET", "/", "host:a|connection:" SIXTEEN },
        { HTTP_1_1, "GET", "/", "host:a|connection:" SIXTEEN "|connection:q", "more than 16" },
        { HTTP_1_1, "GET", "/", "host:a|host:a", "twice" },
        { HTTP_1_1, "GET", "/", "host:a|proxy-authorization:x|proxy-authorization:y", "twice" },
        { HTTP_1_1, "GET", "/", "", "needs a Host" },
        { HTTP_2, "GET /", "/", "host:a", "not a token" },
        { HTTP_2, "GET", "/a b", "host:a", "a space" },
        { HTTP_2, "GET", "/a#b", "host:a", "a #" },
        { HTTP_1_1, "CONNECT", "a:1", "content-length:1", "cannot have a body" },
        { HTTP_1_1, "CONNECT", "a", "", "a port" },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_case("row %zu", i);
        CLEANUP(head_free) struct http_head *head = head_with(rows[i].version, rows[i].fields);
        head->method = slice_of(rows[i].method);
        head->target = slice_of(rows[i].target);
        struct problem problem = { "" };
        CHECK(failed(http_request_finish(head, false, &problem)) == (rows[i].problem != NULL));
        CHECK(slice_contains(slice_of(problem.text), slice_of(rows[i].problem)));
    }
}

TEST(a_host_that_differs_from_the_targets_is_noted)
{
    static const char *const fields[] = { "host:A.test.", "host:a.test:80", "host:b.test", "host:a.test:81" };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        CLEANUP(head_free) struct http_head *head = head_with(HTTP_1_1, fields[i]);
        head->method = S("GET");
        head->target = S("http://a.test/");
        CHECK_OK(http_request_finish(head, false, NULL));
        CHECK(head->host_differs == (i >= 2));
    }
}

TEST(fields_of_one_hop_go_no_further)
{
    CLEANUP(head_free) struct http_head *head = head_with(
        HTTP_1_1, "Host:a|Connection:X-Hop|x-hop:1|Proxy-Authorization:p|TE:trailers|Keep-Alive:1|X-End:2");
    http_trailers_finish(head);
    CHECK_NUMBER(head->field_count, 1);
    CHECK_TEXT(head->fields[0].name, "X-End");
}

TEST(no_field_or_status_line_can_start_another_line)
{
    CLEANUP(head_free) struct http_head *head = head_with(HTTP_2, "");
    CHECK_FAILS(http_head_add(head, S("a"), S("b\r\nc: d")), ERR_INVALID);
    CHECK_FAILS(http_head_add(head, S("a: b"), S("c")), ERR_INVALID);
    head->status = 200;
    head->phrase = S("OK\r\nc: d");
    CHECK_FAILS(http_response_finish(head, S("GET"), NULL), ERR_INVALID);
}

TEST(a_proxy_keeps_no_connection_with_http_1_0)
{
    static const char *const lines[][2] = { { "GET", "/" }, { "GET", "http://a/" }, { "CONNECT", "a:1" } };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        CLEANUP(head_free) struct http_head *head = head_with(HTTP_1_0, "connection:keep-alive");
        head->method = slice_of(lines[i][0]);
        head->target = slice_of(lines[i][1]);
        CHECK_OK(http_request_finish(head, false, NULL));
        CHECK(head->wants_close == (i > 0));
    }
}
