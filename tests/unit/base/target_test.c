#include "base/http.h"
#include "tests/unit/check.h"

TEST(a_targets_bytes_beyond_ascii_are_judged_and_sent_escaped)
{
    struct http_head *head;
    CHECK_OK(http_head_new(HTTP_2, &head));
    head->method = S("GET");
    head->authority = S("a.test");
    head->target = S("/%2e\xa0?q=\u00e9");
    CHECK_OK(http_request_finish(head, false, NULL));
    CHECK_TEXT(head->url.path, "/%2e%A0");
    CHECK_TEXT(head->url.query, "?q=%C3%A9");
    http_head_free(head);
}

TEST(only_options_may_ask_about_a_whole_server)
{
    static const struct {
        const char *method, *target;
        enum error error;
        bool is_server_wide;
    } rows[] = {
        { "OPTIONS", "*", ERR_NONE, true }, { "OPTIONS", "http://a.test", ERR_NONE, true },
        { "OPTIONS", "http://a.test/" },    { "OPTIONS", "http://a.test?q" },
        { "GET", "http://a.test" },         { "GET", "*", ERR_INVALID },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_case("%s %s", rows[i].method, rows[i].target);
        struct http_head *head;
        CHECK_OK(http_head_new(HTTP_2, &head));
        head->method = slice_of(rows[i].method);
        head->authority = S("a.test");
        head->target = slice_of(rows[i].target);
        CHECK_FAILS(http_request_finish(head, false, NULL), rows[i].error);
        CHECK(rows[i].error ||
              (head->is_server_wide == rows[i].is_server_wide && slice_equal(head->url.path, S("/"))));
        http_head_free(head);
    }
}
