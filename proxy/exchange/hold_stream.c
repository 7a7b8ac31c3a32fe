/* Keeps the client of a held MCP call alive. The response starts early, as an event stream of progress
 * notifications or comments, and whatever answer follows is sent as part of that stream. */
#include "proxy/decision/tools/mcp.h"
#include "proxy/exchange/exchange_private.h"
#include "proxy/pep/mcp/envelope.h"

#define HOLD_BEAT_SECONDS 2
#define EVENT_START "event: message\ndata: "

struct hold_stream {
    slice id, progress_token; /* JSON; the second may be empty */
    enum {
        ANSWER_UNUSABLE,
        ANSWER_EVENTS,
        ANSWER_JSON,
    } form;
    int status;
    bool has_data;
};

static result send_data(struct exchange *exchange, slice data)
{
    return exchange->port->actions->to_client(exchange->port,
                                              &(struct flow_event){ FLOW_DATA, .data = data });
}

/* A client logs in again on a 401, and starts a new session on a 404, but no status can follow an early head.
 * So once one is lost, the next held call to that server gets no early head. */
static struct digest status_key(const struct exchange *exchange, uint8_t is_lost)
{
    const struct digest parts[] = { mcp_server_at(&exchange->http.head->url),
                                    hash_sha256(S("status lost")),
                                    { { is_lost } } };
    return hash_sha256(slice_at(parts, sizeof parts));
}

static void note_status(const struct exchange *exchange, bool is_lost)
{
    task_note_mcp(exchange->caller.task, (struct digest[]){ status_key(exchange, is_lost) }, 1);
}

static bool needs_status(const struct exchange *exchange)
{
    struct digest lost = status_key(exchange, true), made_up = status_key(exchange, false);
    if (task_mcp_stamp(exchange->caller.task, &lost) <= task_mcp_stamp(exchange->caller.task, &made_up))
        return false;
    note_status(exchange, false);
    return true;
}

static result keep_json(struct arena *arena, const struct value *value, slice *out)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(value ? value_write(value, &text) : OK);
    return arena_copy(arena, buf_slice(&text), out);
}

static result start(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    struct digest server = mcp_server_at(&http->head->url);
    if (!http->is_mcp || !http->call || !http->call->id || mcp_has_sse_transport(gate_task(http), &server) ||
        !http_list_has(http_head_get(http->head, S("accept")), S("text/event-stream")) ||
        needs_status(exchange))
        return OK;
    struct hold_stream *stream = ARENA_NEW(&http->base.arena, struct hold_stream, 1);
    if (!stream)
        return FAIL(ERR_MEMORY);
    TRY(keep_json(&http->base.arena, http->call->id, &stream->id));
    TRY(keep_json(&http->base.arena, http->call->mcp.progress_token, &stream->progress_token));
    CLEANUP(answer_free) struct answer answer = { 0 };
    TRY(answer_head(&answer, 200, S("OK"), S("text/event-stream")));
    answer.head->length = HTTP_LENGTH_UNKNOWN;
    answer.head->has_body = true;
    exchange_date(exchange, answer.head);
    TRY(exchange_send(exchange, FLOW_HEAD, answer.head, S("")));
    exchange->hold_stream = stream;
    return OK;
}

/* Progress must rise, and the server's own may follow, so this stays far below 1. */
result hold_stream_tick(struct exchange *exchange)
{
    struct approval_hold *hold = &exchange->hold;
    if (++hold->ticks % HOLD_BEAT_SECONDS != 0)
        return OK;
    if (hold->ticks == HOLD_BEAT_SECONDS)
        TRY(start(exchange));
    const struct hold_stream *stream = exchange->hold_stream;
    if (!stream || !exchange->port->actions->client_has_room(exchange->port))
        return OK;
    if (stream->progress_token.len == 0)
        return send_data(exchange, S(": waiting for approval\n\n"));
    CLEANUP(buf_free) struct buf event = { 0 };
    TRY(buf_format(&event,
                   EVENT_START
                   "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\",\"params\":{"
                   "\"progressToken\":%.*s,\"progress\":0.%06u,\"message\":\"Waiting for approval\"}}\n\n",
                   SLICE_ARGS(stream->progress_token), hold->ticks));
    return send_data(exchange, buf_slice(&event));
}

static void take_head(struct exchange *exchange, const struct http_head *head)
{
    struct hold_stream *stream = exchange->hold_stream;
    slice type = head->status == 200 ? http_head_media_type(head) : S("");
    stream->status = head->status;
    stream->form = slice_equal_folded(type, S("text/event-stream"))  ? ANSWER_EVENTS
                   : slice_equal_folded(type, S("application/json")) ? ANSWER_JSON
                                                                     : ANSWER_UNUSABLE;
    if (head->status >= 300 && exchange_is_live(exchange))
        note_status(exchange, true);
}

/* In JSON a line end is only white space. */
static result take_json(struct exchange *exchange, slice data)
{
    CLEANUP(buf_free) struct buf line = { 0 };
    TRY(buf_put(&line, exchange->hold_stream->has_data ? S("") : S(EVENT_START)));
    exchange->hold_stream->has_data = true;
    size_t at = line.len;
    TRY(buf_put(&line, data));
    for (; at < line.len; at++)
        if (line.ptr[at] == '\r' || line.ptr[at] == '\n')
            line.ptr[at] = ' ';
    return send_data(exchange, buf_slice(&line));
}

static result send_error(struct exchange *exchange)
{
    const struct denial *denial = &exchange->http.base.denial;
    CLEANUP(buf_free) struct buf message = { 0 }, event = { 0 };
    TRY(denial->reason
            ? denial_line(denial, &message)
            : buf_format(&message, "Bailiff: the MCP server answered with HTTP status %d and no result",
                         exchange->hold_stream->status));
    TRY(denial->reason ? buf_format(&message, " (%s)", reason_name(denial->reason)) : OK);
    TRY(buf_put(&event, S(EVENT_START)));
    TRY(envelope_write_error(exchange->hold_stream->id, RPC_INTERNAL_ERROR, buf_slice(&message), &event));
    TRY(buf_put(&event, S("\n\n")));
    return send_data(exchange, buf_slice(&event));
}

result hold_stream_send(struct exchange *exchange, const struct flow_event *event)
{
    const struct hold_stream *stream = exchange->hold_stream;
    if (event->kind == FLOW_HEAD)
        take_head(exchange, event->head);
    if (event->kind == FLOW_DATA && stream->form != ANSWER_UNUSABLE)
        return stream->form == ANSWER_JSON ? take_json(exchange, event->data)
                                           : send_data(exchange, event->data);
    if (event->kind != FLOW_END)
        return OK;
    if (stream->form != ANSWER_EVENTS && !approval_hold_was_cancelled(&exchange->hold))
        TRY(stream->has_data ? send_data(exchange, S("\n\n")) : send_error(exchange));
    return exchange->port->actions->to_client(exchange->port, event);
}
