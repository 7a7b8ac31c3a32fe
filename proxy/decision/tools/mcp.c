#include "proxy/decision/tools/mcp.h"

#include "proxy/pep/mcp/mcp.h"
#include "proxy/pep/mcp/mcp_memory.h"

enum {
    SHOWN_NAME_BYTES = 256
};

/* Any rule makes it so for the whole host and port: servers take /mcp, /MCP and /mcp/ for one. */
bool mcp_applies(const struct http_decision *http, const struct policy *policy)
{
    if (http->tool || gate_is_connect(http) || http->is_internal)
        return false;
    const struct rule_list *rules = &policy->allow;
    const struct url *url = &http->head->url;
    struct rule_walk walk = rule_walk_start(rules, host_name(&url->host));
    for (const struct rule *rule = NULL; (rule = rule_walk_next_unlike(&walk));)
        if (rule->treatment.mcp && rule_has_port(rules, rule, url->port))
            return true;
    return false;
}

bool mcp_is_utf8(const struct http_head *head)
{
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
        slice rest = slice_equal_folded(field->name, S("content-type")) ? field->value : S("");
        while (rest.len > 0) {
            slice value = slice_split(&rest, ';'), name = slice_trim(slice_split(&value, '='));
            value = slice_trim(value);
            if (slice_starts_folded(name, S("charset")) && !slice_equal_folded(value, S("utf-8")) &&
                !slice_equal_folded(value, S("\"utf-8\"")))
                return false;
        }
    }
    return true;
}

/* OAuth's token requests go to the same host as forms. A body with no "{" cannot be a JSON-RPC message. */
static bool is_form(const struct http_head *head, slice body)
{
    for (size_t i = 0; i < body.len; i++)
        if (body.ptr[i] < ' ' || body.ptr[i] > '~' || body.ptr[i] == '{')
            return false;
    return slice_equal_folded(http_head_media_type(head), S("application/x-www-form-urlencoded"));
}

/* One server may give the same data by a tool, as a resource, and on another call's stream. */
bool mcp_distrusts_servers(const struct policy *policy)
{
    for (size_t i = 0; i < policy->tool_count; i++)
        if (policy->tools[i].has_sha256 && policy->tools[i].is_untrusted_source)
            return true;
    return policy->mcp.untrusted;
}

static slice shown(struct decision *decision, slice text)
{
    return text.len > 0 ? slice_take(decision_masked_text(decision, text), SHOWN_NAME_BYTES) : text;
}

/* The client's model reads the denial, so a server's own word for a method stays out of it. */
struct denial mcp_deny_method(struct decision *decision, slice method, bool is_from_server)
{
    enum mcp_kind kind = is_from_server ? mcp_server_method(method) : MCP_UNKNOWN;
    slice name = is_from_server && kind == MCP_UNKNOWN ? S("an unknown method") : shown(decision, method);
    const char *message =
        arena_format(&decision->arena, "the MCP %s sent %.*s, which the policy does not offer",
                     is_from_server ? "server" : "client", SLICE_ARGS(name));
    return (struct denial){
        REASON_TOOL_NOT_ALLOWED,
        .message = message ? message : "the policy does not offer the MCP method",
        .advice = kind == MCP_SAMPLING      ? "set mcp.sampling: true"
                  : kind == MCP_ELICITATION ? "set mcp.elicitation: true"
                                            : "add it to mcp.methods",
    };
}

static result refuse_name(struct call_decision *out, const char *key, slice name)
{
    out->mcp.name = shown(&out->base, name);
    return decision_refuse(&out->base, REASON_TOOL_NOT_ALLOWED,
                           arena_format(&out->base.arena, "add it to mcp.%s", key),
                           "\"%.*s\" is not one of the task's %s", SLICE_ARGS(out->mcp.name), key);
}

static result judge_resource(const struct mcp_offer *offer, slice uri, struct call_decision *out)
{
    return mcp_offers_resource(offer, uri) ? OK : refuse_name(out, "resources", uri);
}

static result judge_subscription(const struct mcp_offer *offer, const struct value *watched,
                                 struct call_decision *out)
{
    if (watched && watched->kind != VALUE_ARRAY)
        return judge_resource(offer, value_string(watched), out);
    for (size_t i = 0; watched && i < watched->count; i++)
        TRY(judge_resource(offer, value_string(&watched->items[i]), out));
    return OK;
}

struct digest mcp_request_name(const struct http_head *head, const struct value *id)
{
    const struct digest parts[] = { mcp_server_at(&head->url),
                                    hash_sha256(http_head_get(head, S("mcp-session-id"))),
                                    hash_sha256(id->text),
                                    { { (uint8_t)id->kind } } };
    return hash_sha256(slice_at(parts, sizeof parts));
}

/* A client that gives up on a call may leave its request open, as the TypeScript SDK does. */
static void cancel_held(struct task *task, const struct http_head *head, const struct value *id)
{
    if (id)
        approvals_cancel(task_approvals(task), (struct digest[]){ mcp_request_name(head, id) });
}

static result judge(const struct mcp_message *sent, const struct mcp_request *request,
                    struct call_decision *out)
{
    const struct policy *policy = out->base.caller->compiled->policy;
    const struct mcp_offer *offer = &policy->mcp;
    switch (request->kind) {
    case MCP_SESSION:
        if (sent->head && slice_equal(request->method, S("notifications/cancelled")))
            cancel_held(out->base.caller->task, sent->head, value_get(request->params, S("requestId")));
        return OK;
    case MCP_TOOL:
        return tool_call_decide(out->base.caller,
                                &(struct tool_call){ request->name, request->arguments, request->approval,
                                                     &sent->server, sent->head ? &sent->head->url : NULL,
                                                     sent->head, request->params },
                                out);
    case MCP_SUBSCRIPTION:
        return judge_subscription(offer, request->watched, out);
    case MCP_RESOURCE:
        out->mcp.is_untrusted = mcp_distrusts_servers(policy);
        return judge_resource(offer, request->name, out);
    case MCP_PROMPT:
        out->mcp.is_untrusted = mcp_distrusts_servers(policy);
        return mcp_offers_prompt(offer, request->name) ? OK : refuse_name(out, "prompts", request->name);
    default:
        out->mcp.is_untrusted = mcp_distrusts_servers(policy);
        if (texts_has(&offer->methods, request->method))
            return OK;
        out->mcp.error_code = MCP_METHOD_NOT_FOUND; /* so that a client falls back on what else it knows */
        out->base.denial = mcp_deny_method(&out->base, request->method, false);
        return FAIL(ERR_DENIED);
    }
}

static result check_fields(const struct http_head *head, const struct mcp_request *request,
                           struct call_decision *out)
{
    const struct caller *caller = out->base.caller;
    const struct policy_tool *tool =
        request->kind == MCP_TOOL ? policy_find_tool(caller->compiled->policy, request->name) : NULL;
    const struct schema *schema = tool ? mcp_find_schema(task_mcp_memory(caller->task), &tool->sha256) : NULL;
    const char *field = head ? mcp_find_mismatch(head, request, schema ? schema_source(schema) : NULL) : NULL;
    if (!field)
        return OK;
    out->mcp.error_code = MCP_HEADER_MISMATCH;
    return decision_refuse(&out->base, REASON_BAD_REQUEST, NULL, "a header, %s, differs from the message",
                           field);
}

static result read_message(slice text, const struct value **message, struct mcp_request *request,
                           struct call_decision *out)
{
    struct problem problem;
    result outcome = value_parse(text, &out->base.arena, message, &problem);
    if (outcome.code == ERR_INVALID)
        return decision_refuse(&out->base, REASON_BAD_REQUEST,
                               "send JSON-RPC; an mcp: true host takes nothing else",
                               "the body is not strict JSON: %s", problem.text);
    TRY(outcome);
    outcome = mcp_read_request(*message, request, &problem);
    out->id = request->id;
    bool is_known = mcp_client_method(request->method) != MCP_UNKNOWN;
    out->mcp.method = is_known ? request->method : shown(&out->base, request->method);
    if (failed(outcome))
        return decision_refuse(&out->base, REASON_BAD_REQUEST, NULL, "%s", problem.text);
    bool is_listed = policy_find_tool(out->base.caller->compiled->policy, request->name);
    out->mcp.name = is_listed ? request->name : shown(&out->base, request->name);
    out->mcp.awaits_task = value_is(value_get(request->params, S("task")), VALUE_OBJECT);
    const struct value *token = value_get(value_get(request->params, S("_meta")), S("progressToken"));
    out->mcp.progress_token = value_is(token, VALUE_STRING) || value_is(token, VALUE_NUMBER) ? token : NULL;
    return OK;
}

result mcp_decide(const struct caller *caller, const struct mcp_message *sent, struct call_decision *out)
{
    const struct value *message = NULL;
    struct mcp_request request = { .kind = MCP_SESSION };
    out->base.caller = caller;
    if (sent->text.len > 0 && !(sent->head && is_form(sent->head, sent->text)))
        TRY(read_message(sent->text, &message, &request, out));
    TRY(check_fields(sent->head, &request, out));
    const struct value *limited = message;
    TRY(mcp_limit_capabilities(&caller->compiled->policy->mcp, &out->base.arena, &limited));
    TRY(judge(sent, &request, out));
    return out->is_call || limited != message ? value_write_unicode(limited, &out->message)
                                              : buf_put(&out->message, sent->text);
}

/* Clients are to show their model a result with `isError`, and need not show it a JSON-RPC error. */
result mcp_write_refusal(const struct call_decision *decided, const struct denial *denial, uint64_t event_id,
                         struct buf *out)
{
    CLEANUP(buf_free) struct buf line = { 0 };
    bool is_result = decided->is_call && !decided->mcp.awaits_task;
    TRY(denial_line(denial, &line));
    TRY(buf_format(&line, " (%s)", reason_name(denial->reason)));
    TRY(buf_put(out, S("{\"jsonrpc\":\"2.0\",\"id\":")));
    TRY(value_write(decided->id, out));
    if (is_result)
        TRY(buf_put(out, S(",\"result\":{\"resultType\":\"complete\",\"isError\":true,"
                           "\"content\":[{\"type\":\"text\",\"text\":")));
    else
        TRY(buf_format(out, ",\"error\":{\"code\":%d,\"message\":",
                       decided->mcp.error_code ? decided->mcp.error_code : MCP_REFUSAL_CODE));
    TRY(value_write_string(buf_slice(&line), out));
    TRY(buf_put(out, is_result ? S("}],\"_meta\":{\"" MCP_REFUSAL_KEY "\":") : S(",\"data\":")));
    TRY(tool_call_write_refusal(denial, event_id, out));
    return buf_put(out, is_result ? S("}}}\n") : S("}}\n"));
}
