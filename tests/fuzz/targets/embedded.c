/* The documents inside a tool's JSON. The converter here makes a letter of each, or fails on one that holds
 * "!!". What is left is JSON whose members can still be found, and is unchanged if it held no document. */
#include "proxy/pep/document/embedded.h"

#include "tests/fuzz/fuzz.h"

static size_t conversions;

static result convert(struct converter *converter, const struct document_source *source, struct document *out,
                      struct problem *problem)
{
    (void)converter;
    conversions++;
    if (slice_contains(source->bytes, S("!!")))
        return problem_set(problem, ERR_INVALID, "it is damaged");
    TRY(buf_put(&out->hidden, slice_contains(source->bytes, S("hidden")) ? S("h") : S("")));
    return buf_put(&out->text, S("t"));
}

static void check_members(const struct value *value)
{
    for (size_t i = 0; i < value->count; i++) {
        CHECK(value->kind != VALUE_OBJECT || value_get(value, value->items[i].key) == &value->items[i]);
        check_members(&value->items[i]);
    }
}

static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    CLEANUP(document_free) struct document dropped = { 0 };
    BYTES before = { 0 }, after = { 0 };
    const struct value *value, *again;
    if (failed(value_parse(input, &arena, &value, NULL)))
        return;
    CHECK_OK(value_write(value, &before));
    bool has_document = embedded_has_document(value);
    conversions = 0;
    CHECK_OK(embedded_convert(value, &arena, &(struct converter){ convert }, &dropped));
    CHECK(has_document == (conversions > 0));
    check_members(value);
    CHECK_OK(value_write(value, &after));
    CHECK_OK(value_parse(buf_slice(&after), &arena, &again, NULL));
    CHECK(has_document || slice_equal(buf_slice(&after), buf_slice(&before)));
}

static void sow(void)
{
    seed(S("[{\"blob\":\"JVBERi0xLjQ=\",\"mimeType\":\"application/pdf\",\"uri\":\"a\"},"
           "{\"blob\":\"PHA+ISE=\",\"mimeType\":\"text/html; charset=utf-8\"}]"));
    seed(S("{\"mimeType\":\"text/html;profile=mcp-app\",\"text\":\"<p>a</p>\",\"b\":[\"<p hidden>c</p>\"]}"));
    seed(S("{\"text\":\"From: a\\n\\n<!DOCTYPE html><html><body>b</body></html>\"}"));
    seed(S("{\"text\":\"{\\\"body\\\":\\\"\\\\u003cdiv hidden>a</div>\\\",\\\"n\\\":1e3}\"}"));
}

TARGET(embedded)
