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
