#include "proxy/audit/report/page.h"
#include "proxy/audit/report/ranking.h"
#include "proxy/audit/report/summary.h"
#include "tests/unit/check.h"

#include <jansson.h>

static json_t *summary_of(const struct event *events, size_t count)
{
    struct summary *summary;
    CHECK_OK(summary_new(&summary));
    for (size_t i = 0; i < count; i++)
        CHECK_OK(summary_add(summary, &events[i]));
    json_t *json = summary_json(summary);
    summary_free(summary);
    return json;
}

static slice first_cell(const json_t *summary, const char *table, const char *column)
{
    const json_t *row = json_array_get(json_object_get(json_object_get(summary, table), "rows"), 0);
    return slice_of(json_string_value(json_object_get(row, column)));
}

TEST(logged_text_is_no_markup_on_the_page)
{
    json_auto_t *summary = summary_of(&(struct event){ .task = S("<i a=\"'&>") }, 1);
    CLEANUP(buf_free) struct buf page = { 0 };
    CHECK_OK(page_write(summary, &page));
    CHECK(slice_contains(buf_slice(&page), S("&#60;i a=&#34;&#39;&#38;&#62;")));
    CHECK(!slice_contains(buf_slice(&page), S("<i a=")));
}

TEST(one_canary_comes_before_many_secrets)
{
    struct event_finding secret = { S("a-token") }, canary = { S("canary"), .is_canary = true };
    const struct event events[] = {
        { .count = 1000000, .findings = &secret, .finding_count = 1 },
        { .findings = &canary, .finding_count = 1 },
    };
    json_auto_t *summary = summary_of(events, COUNT_OF(events));
    CHECK_TEXT(first_cell(summary, "findings", "kind"), "canary");
}

TEST(a_refused_redirect_is_listed_under_where_it_pointed)
{
    struct event refusal = { .reason = REASON_REDIRECT_NOT_ALLOWED,
                             .host = S("allowed.test"),
                             .redirect_host = S("elsewhere.test") };
    json_auto_t *summary = summary_of(&refusal, 1);
    CHECK_TEXT(first_cell(summary, "refused_hosts", "host"), "elsewhere.test");
    CHECK_TEXT(first_cell(summary, "refused_hosts", "rule"), "elsewhere.test");
}

TEST(no_egress_rule_is_offered_for_what_a_tool_was_refused)
{
    struct event call = { EVENT_TOOL_CALL, .reason = REASON_PATH_NOT_ALLOWED, .host = S("bailiff.internal"),
                          .tool = S("read_file") };
    struct event fetch = { EVENT_REQUEST, .reason = REASON_HOST_NOT_ALLOWED, .host = S("elsewhere.test"),
                           .tool = S("web_fetch") };
    json_auto_t *of_call = summary_of(&call, 1), *of_fetch = summary_of(&fetch, 1);
    CHECK_NUMBER(json_array_size(json_object_get(json_object_get(of_call, "refused_hosts"), "rows")), 0);
    CHECK_TEXT(first_cell(of_fetch, "refused_hosts", "host"), "elsewhere.test");
    CHECK_TEXT(first_cell(of_fetch, "refused_hosts", "rule"), "");
}

TEST(a_table_forgets_only_past_its_limit)
{
    CLEANUP(ranking_free) struct ranking ranking = { 0 };
    for (size_t i = 0; i <= RANKING_ROWS; i++) {
        char name[EVENT_ID_SIZE];
        slice cell = slice_of(event_id_format(i, name));
        struct row *row;
        CHECK(!ranking.has_forgotten);
        CHECK_OK(ranking_row(&ranking, &cell, 1, 1, &row));
    }
    CHECK(ranking.has_forgotten);
    CHECK_NUMBER(ranking.count, RANKING_ROWS / 2 + 1);
}
