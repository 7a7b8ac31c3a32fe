/* A request to an MCP server. Its body is held whole and judged, and only then scanned as any body is. */
#include "proxy/decision/tools/mcp.h"
#include "proxy/exchange/approval_hold.h"
#include "proxy/exchange/filters/buffered.h"
#include "proxy/pep/mcp/mcp.h"

struct mcp_protocol {
    struct buffered buffered;
    bool answers_in_json_rpc;
    bool is_mid_message; /* in what the client has been sent */
};

static struct mcp_protocol *mcp_of(struct filter *filter)
{
    return CONTAINER_OF(filter, struct mcp_protocol, buffered.base.filter);
}

static result feed(struct filter *filter, slice data, struct buf *out)
{
    (void)out;
    struct buffered *buffered = &mcp_of(filter)->buffered;
    struct http_decision *http = buffered->base.http;
    TRY(protocol_check_size(http, buffered->body.len + data.len));
    if (buffered->body.len + data.len > TOOL_CALL_MAX_BYTES)
        return decision_refuse(&http->base, REASON_LIMIT_EXCEEDED, NULL,
                               "the MCP message is over the limit of %zu MiB", TOOL_CALL_MAX_BYTES / MIB);
    return buffered_put(buffered, data);
}

static result decide(const struct http_head *head, slice body, struct call_decision *out)
{
    return mcp_decide(out->base.caller, &(struct mcp_message){ body, mcp_server_at(&head->url), head }, out);
}

/* A client gives the model a refusal only if it comes with a 200, but a header that differs from the body
 * must get an HTTP error. A call that has passed, in a request that still needs approval, is answered as any
 * such request is. */
static void see_refusal(struct protocol *protocol)
{
    struct mcp_protocol *mcp = mcp_of(&protocol->filter);
    struct http_decision *http = protocol->http;
    enum reason reason = http->base.denial.reason;
    bool needs_approval = reason == REASON_APPROVAL_REQUIRED || reason == REASON_APPROVAL_INVALID;
    if (!http->call || (needs_approval && http->call->base.denial.reason == REASON_NONE))
        return;
    if (http->call->is_allowed)
        task_refund(gate_task(http), BUDGET_TOOL_CALLS, 1);
    struct digest server = mcp_server_at(&http->head->url);
    mcp->answers_in_json_rpc = http->call->id && reason != REASON_NONE;
    if (mcp->answers_in_json_rpc && http->call->mcp.error_code != MCP_HEADER_MISMATCH &&
        !mcp_has_sse_transport(gate_task(http), &server))
        http->base.denial.status = 200;
}

static result see_response(struct protocol *protocol, slice data, struct buf *cleared)
{
    (void)cleared;
    mcp_of(&protocol->filter)->is_mid_message = !slice_ends(data, S("\n\n")) && !slice_ends(data, S(":\n"));
    return OK;
}

/* The server's head has gone, but a refused message was held whole, so an error can take its place. */
static result replace_message(struct protocol *protocol, uint64_t event_id, struct answer *out)
{
    const struct call_decision *call = protocol->http->call;
    if (!call || !call->id || call->refused == MCP_NOT_REFUSED || mcp_of(&protocol->filter)->is_mid_message)
        return OK;
    bool is_event = call->refused == MCP_REFUSED_EVENT;
    TRY(buf_put(&out->body, is_event ? S("event: message\ndata: ") : S("")));
    TRY(mcp_write_refusal(call, &protocol->http->base.denial, event_id, &out->body));
    return buf_put(&out->body, is_event ? S("\n") : S(""));
}

static result answer(struct protocol *protocol, uint64_t event_id, bool under_way, struct answer *out)
{
    const struct denial *denial = &protocol->http->base.denial;
    if (under_way)
        return replace_message(protocol, event_id, out);
    if (approval_hold_was_cancelled(protocol->hold)) {
        TRY(answer_head(out, 202, S("Accepted"), S("application/json")));
        return denial_mark(denial, event_id, out->head);
    }
    if (!mcp_of(&protocol->filter)->answers_in_json_rpc)
        return OK;
    TRY(mcp_write_refusal(protocol->http->call, denial, event_id, &out->body));
    int status = denial_status(denial);
    TRY(answer_head(out, status, status == 200 ? S("OK") : S("Refused"), S("application/json")));
    return denial_mark(denial, event_id, out->head);
}

static result start(struct protocol *protocol)
{
    mcp_of(&protocol->filter)->buffered.decide = decide;
    return OK;
}

const struct protocol_kind mcp_protocol = {
    { feed, buffered_finish, buffered_destroy, buffered_resume },
    sizeof(struct mcp_protocol),
    "mcp",
    .is_buffered = true,
    .start = start,
    .see_response = see_response,
    .see_refusal = see_refusal,
    .answer = answer,
};

result mcp_check_head(struct http_decision *http)
{
    slice encoding;
    TRY(http_head_join(http->head, S("content-encoding"), &encoding));
    if (http->head->upgrade.len > 0 || message_protocol_for(http->head))
        return decision_refuse(
            &http->base, REASON_UNSCANNABLE, "use the Streamable HTTP transport",
            "calls to an mcp: true host cannot be checked over WebSocket, gRPC or their like");
    if (http->head->has_body &&
        (!mcp_is_utf8(http->head) || (encoding.len > 0 && !slice_equal_folded(encoding, S("identity")))))
        return decision_refuse(&http->base, REASON_UNSCANNABLE, "send it in UTF-8, with no Content-Encoding",
                               "the message to an mcp: true host is compressed or in another character set");
    http_head_remove(http->head, S("range")); /* part of a listing could not be recognised */
    return OK;
}
