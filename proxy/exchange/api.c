#include "proxy/exchange/api.h"

#include "proxy/credentials/google_client.h"
#include "proxy/decision/tools/sanitize_answer.h"
#include "proxy/exchange/filters/buffered.h"

struct api_protocol {
    struct buffered buffered;
    const struct api_route *route;
};

result api_answer_json(struct answer *out)
{
    TRY(buf_put_byte(&out->body, '\n'));
    return answer_head(out, 200, S("OK"), S("application/json"));
}

static result read_call(struct decision *decision, slice body, struct tool_call *call)
{
    static const char usage[] = "send {\"tool_name\": NAME, \"parameters\": {...}}";
    const struct value *root = NULL;
    struct problem problem;
    result outcome = value_parse(body, &decision->arena, &root, &problem);
    if (outcome.code == ERR_INVALID)
        return decision_refuse(decision, REASON_BAD_REQUEST, usage, "the body cannot be read as JSON: %s",
                               problem.text);
    TRY(outcome);
    const struct value *name = value_get(root, S("tool_name")), *approval = value_get(root, S("approval"));
    *call = (struct tool_call){ value_string(name), value_get(root, S("parameters")),
                                value_is(approval, VALUE_NULL) ? NULL : approval };
    /* Arguments under some other key would be executed by the caller, and never have been checked. */
    if (!value_is(name, VALUE_STRING) || (!call->arguments && root->count > (approval ? 2U : 1U)))
        return decision_refuse(decision, REASON_BAD_REQUEST, usage,
                               "the body has no tool_name, or no parameters");
    return OK;
}

static result call_tool(const struct http_head *head, slice body, struct call_decision *out)
{
    (void)head;
    struct tool_call call;
    TRY(read_call(&out->base, body, &call));
    TRY(tool_call_decide(out->base.caller, &call, out));
    const struct policy_tool *tool = out->tool;
    if (tool->kind != TOOL_CUSTOM || tool->url)
        return OK;
    TRY(buf_format(&out->answer.body, "{\"decision\":\"allow\",\"result\":null,\"untrusted\":%s}",
                   tool->is_untrusted_source ? "true" : "false"));
    return api_answer_json(&out->answer);
}

static result sanitize_body(const struct http_head *head, slice markdown, struct call_decision *decided)
{
    (void)head;
    struct decision *decision = &decided->base;
    struct answer *out = &decided->answer;
    struct sanitizer report;
    struct problem problem;
    result outcome = sanitize_for(decision, markdown, &report, &out->body, &problem);
    if (failed(outcome))
        return decision_refuse(decision,
                               outcome.code == ERR_INVALID ? REASON_BAD_REQUEST : REASON_LIMIT_EXCEEDED, NULL,
                               "%s", problem.text);
    TRY(answer_head(out, 200, S("OK"), S("text/markdown; charset=utf-8")));
    const char *removed = arena_format(&decision->arena, "%zu", report.images + report.links);
    return removed ? http_head_add(out->head, S("Bailiff-Removed"), slice_of(removed)) : FAIL(ERR_MEMORY);
}

static result give_google_token(const struct http_head *head, slice body, struct call_decision *out)
{
    (void)head, (void)body;
    TRY(google_write_token_answer(out->base.caller->compiled, out->base.caller->unix_now / 1000,
                                  &out->answer.body));
    return api_answer_json(&out->answer);
}

static const struct api_route {
    slice method, path;
    size_t most_bytes; /* of body */
    body_decider *decide;
} routes[] = {
    { S("GET"), S("/v1/task"), 0, api_describe_task },
    { S("POST"), S("/v1/tools/call"), TOOL_CALL_MAX_BYTES, call_tool },
    { S("POST"), S("/v1/sanitize"), SANITIZE_MAX_BYTES, sanitize_body },
};

static const struct api_route google_route = { S("POST"), S(GOOGLE_TOKEN_PATH), 64 * KIB, give_google_token };

static struct api_protocol *api_of(struct filter *filter)
{
    return CONTAINER_OF(filter, struct api_protocol, buffered.base.filter);
}

static result feed(struct filter *filter, slice data, struct buf *out)
{
    struct api_protocol *api = api_of(filter);
    struct http_decision *http = api->buffered.base.http;
    (void)out;
    if (data.len > api->route->most_bytes - api->buffered.body.len)
        return decision_refuse(&http->base, REASON_LIMIT_EXCEEDED, "send less at once",
                               "the body is over the limit of %zu bytes", api->route->most_bytes);
    TRY(protocol_check_size(http, api->buffered.body.len + data.len));
    return buffered_put(&api->buffered, data);
}

static result answer(struct protocol *protocol, uint64_t event_id, bool under_way, struct answer *out)
{
    if (under_way)
        return OK;
    TRY(tool_call_answer_refusal(&protocol->http->base.denial, event_id, out));
    return out->head->status == 405
               ? http_head_add(out->head, S("Allow"), api_of(&protocol->filter)->route->method)
               : OK;
}

static result find_route(struct protocol *protocol)
{
    struct api_protocol *api = api_of(&protocol->filter);
    struct http_decision *http = protocol->http;
    CLEANUP(buf_free) struct buf known = { 0 };
    int status = 404;
    if (google_is_token_request(http->compiled, &http->head->url)) {
        api->route = &google_route;
        api->buffered.decide = google_route.decide;
        return OK;
    }
    for (const struct api_route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (slice_equal(route->path, http->head->url.path)) {
            api->route = route;
            api->buffered.decide = route->decide;
            if (slice_equal(route->method, http->head->method))
                return OK;
            status = 405;
        }
        TRY(buf_format(&known, "%s%.*s %.*s", known.len ? ", " : "", SLICE_ARGS(route->method),
                       SLICE_ARGS(route->path)));
    }
    result refused = decision_refuse(&http->base, REASON_BAD_REQUEST, NULL,
                                     "the API has no such call; it has %.*s", SLICE_ARGS(buf_slice(&known)));
    http->base.denial.status = status;
    return refused;
}

const struct protocol_kind api_protocol = {
    { feed, buffered_finish, buffered_destroy, buffered_resume },
    sizeof(struct api_protocol),
    .start = find_route,
    .answer = answer,
};
