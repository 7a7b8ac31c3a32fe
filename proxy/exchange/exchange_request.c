/* The flow from the client to the origin. */
#include "dlp/patterns.h"
#include "proxy/decision/approval/approval.h"
#include "proxy/decision/credential_fields.h"
#include "proxy/decision/head_scan.h"
#include "proxy/decision/login_renewal.h"
#include "proxy/decision/services/service.h"
#include "proxy/decision/tools/mcp.h"
#include "proxy/exchange/exchange_private.h"
#include "proxy/exchange/filters/aws_signing.h"
#include "proxy/exchange/filters/filters.h"
#include "proxy/exchange/filters/token_meter.h"
#include "proxy/wire/aws_chunked.h"
#include "proxy/wire/override_fields.h"

static result send_status(struct exchange *exchange, int status, slice phrase)
{
    struct http_head head = {
        .version = HTTP_1_1, .length = HTTP_LENGTH_UNKNOWN, .status = status, .phrase = phrase
    };
    return exchange_send(exchange, FLOW_HEAD, &head, S(""));
}

/* Puts it at the front of the request's chain. From here on it words any refusal, its own too. */
static result start_protocol(struct exchange *exchange, const struct protocol_kind *kind)
{
    struct protocol *protocol = arena_zeroed(&exchange->http.base.arena, 1, kind->size);
    if (!protocol)
        return FAIL(ERR_MEMORY);
    *protocol = (struct protocol){
        { &kind->filter }, kind, &exchange->http, exchange->port->spooler, &exchange->hold
    };
    exchange->protocol = protocol;
    filter_chain_prepend(&exchange->request_filters, &protocol->filter);
    return kind->start ? kind->start(protocol) : OK;
}

static const struct protocol_kind *protocol_asked_for(const struct http_decision *http)
{
    if (http->head->upgrade.len > 0)
        return &websocket_protocol;
    if (gate_is_connect(http))
        return &tunnel_protocol;
    if (http->head->has_body && aws_chunked_is_declared(http->head))
        return &aws_upload_protocol;
    const struct protocol_kind *with_messages = message_protocol_for(http->head);
    return with_messages ? with_messages : &body_protocol;
}

static result add_check(struct exchange *exchange, const struct body_check_kind *check)
{
    struct http_decision *http = &exchange->http;
    struct filter *filter = NULL;
    if (!check)
        return OK;
    if (http->head->upgrade.len > 0)
        websocket_check_messages(exchange->protocol, check);
    else if (exchange->protocol->kind->is_two_way)
        return decision_refuse(&http->base, REASON_UNSCANNABLE, "set the client's transport to REST",
                               "what a two-way call asks %s to reach cannot be checked",
                               http->head->url.host.name);
    else if (http->head->has_body)
        TRY(check_filter_new(http, exchange->port->spooler, check, &filter));
    filter_chain_append(&exchange->request_filters, filter);
    return OK;
}

/* These come last, so that no other filter sees a real value, or changes what is signed. */
static result add_credential_filters(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    if (!http->broker.bound)
        return OK;
    TRY(add_check(exchange, login_renewal_check(http)));
    if (!exchange->protocol->kind->is_checksummed)
        TRY(add_check(exchange, credential_fields_check(http)));
    bool may_change = http->verdict.treatment.redact || patterns_may_redact(gate_latest(http)->patterns) ||
                      exchange->request_filters.first->next;
    TRY(add_check(exchange, aws_request_body_check(http, may_change)));
    return aws_signing_add_filter(http, &exchange->request_filters);
}

/* The whole chain is: MCP, the secret scan, the service's check, approval, and credentials. */
static result add_filters(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    TRY(add_check(exchange, service_body_check(http)));
    http->is_mcp =
        http->server ? !http->request->client->is_reviewer : mcp_applies(http, http->compiled->policy);
    if (http->is_mcp) {
        TRY(mcp_check_head(http));
        TRY(start_protocol(exchange, &mcp_protocol));
    }
    const struct protocol_kind *kind = exchange->protocol->kind;
    const struct body_check_kind *approval = NULL;
    TRY(approval_guard(http, kind->is_two_way ? kind->name : NULL, &approval));
    TRY(add_check(exchange, approval));
    return add_credential_filters(exchange);
}

static result admit(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    struct http_head *head = http->head;
    if (http->is_internal)
        TRY(start_protocol(exchange, &api_protocol));
    if (head->length != HTTP_LENGTH_UNKNOWN)
        TRY(protocol_check_whole_size(http, head->length));
    TRY(exchange_expect(exchange, BUDGET_UPLOAD_BYTES, head->length));
    struct task_refusal refusal;
    if (failed((http->is_internal ? task_admit_internal : task_admit)(exchange->caller.task,
                                                                      exchange->caller.now, &refusal)))
        return decision_refuse_task(&http->base, &refusal);
    TRY(token_meter_new(http, &exchange->token_meter));
    TRY(add_filters(exchange));
    exchange_transition(exchange, ON_ADMITTED);
    if (!head->expects_continue || (!head->has_body && head->upgrade.len == 0)) /* RFC 9110, 7.8 */
        return OK;
    head->expects_continue = false; /* the body is scanned before any origin could ask for it */
    return send_status(exchange, 100, S("Continue"));
}

static result take_head(struct exchange *exchange, struct http_head *head)
{
    struct http_decision *http = &exchange->http;
    exchange->received.head = head;
    result outcome = gate_decide(&exchange->caller, &exchange->received, http);
    if (!http->head)
        return outcome;
    if (!head->has_body && !gate_is_connect(http))
        exchange->request = REQUEST_ENDED;
    TRY(start_protocol(exchange, protocol_asked_for(http)));
    TRY(outcome);
    if (!gate_is_connect(http) || http->verdict.treatment.opaque)
        return admit(exchange);
    int64_t expiry = exchange->port->ca_expiry;
    if (expiry && (int64_t)(exchange_unix_now(exchange) / 1000) > expiry)
        return decision_refuse(&http->base, REASON_PROXY_UNAVAILABLE, "its operator must replace it",
                               "the proxy's CA certificate has expired");
    TRY(send_status(exchange, 200, S("Connection established")));
    exchange_transition(exchange, ON_INTERCEPTED); /* with no event: each request inside has its own */
    return OK;
}

/* Some servers merge trailers into the head, where these would have been judged. */
static bool belongs_in_head(const struct http_field *field)
{
    return field_overrides_method(field) || field_overrides_path(field) || field_is_ours(field) ||
           broker_is_auth_field(field->name) || slice_equal_folded(field->name, S("cookie")) ||
           slice_equal_folded(field->name, S("content-encoding")) ||
           slice_equal_folded(field->name, S("range"));
}

static result take_trailers(struct exchange *exchange, struct http_head *trailers)
{
    INVARIANT(!exchange->trailers);
    exchange->trailers = trailers;
    TRY(head_scan_trailers(&exchange->http, trailers));
    fields_drop(trailers, belongs_in_head);
    http_trailers_drop_options(trailers, exchange->http.head);
    return OK;
}

/* Takes the result of any call on the request's chain. */
static result filtered(struct exchange *exchange, result outcome)
{
    if (failed(outcome) && exchange->protocol->kind->see_refusal)
        exchange->protocol->kind->see_refusal(exchange->protocol);
    return outcome;
}

result request_take(struct exchange *exchange, const struct flow_event *event)
{
    if (event->kind == FLOW_HEAD) {
        INVARIANT(exchange->state == STATE_NEW);
        return take_head(exchange, event->head);
    }
    if (exchange->request != REQUEST_OPEN) {
        http_head_free(event->head);
        return OK;
    }
    if (failed(approval_review(&exchange->http))) { /* the taint may be newer than the last review */
        http_head_free(event->head);
        return FAIL(ERR_DENIED);
    }
    if (event->kind == FLOW_DATA) {
        exchange->request_bytes += event->data.len;
        if (event->data.len > 0)
            TRY(gate_check_content(&exchange->http));
        if (request_is_oversized(exchange))
            return exchange->request_bytes > MAX_DRAINED_BYTES
                       ? protocol_refuse_size(&exchange->http, exchange->request_bytes, false)
                       : OK;
        exchange->pause.is_flushed = false;
        token_meter_see_request(exchange->token_meter, event->data);
        aws_request_see_body(exchange->http.broker.aws, event->data);
        exchange->was_just_fed = true;
        return filtered(exchange, filter_chain_feed(&exchange->request_filters, event->data));
    }
    if (event->kind == FLOW_TRAILERS)
        return take_trailers(exchange, event->head);
    if (event->kind != FLOW_END)
        return OK;
    exchange->request = REQUEST_ENDED;
    return exchange->pause.is_oversized ? protocol_refuse_size(&exchange->http, exchange->request_bytes, true)
                                        : OK;
}

static bool has_cleared_first_hold(const struct exchange *exchange)
{
    return exchange->request_filters.out.len > FIRST_HOLD && !exchange->protocol->kind->is_buffered;
}

static bool can_take_more(const struct exchange *exchange)
{
    return !has_cleared_first_hold(exchange) &&
           (exchange->state != STATE_RELAYING || exchange->port->actions->origin_has_room(exchange->port));
}

bool exchange_wants_client(const struct exchange *exchange)
{
    if (exchange->state == STATE_REFUSING)
        return !exchange->may_answer;
    return exchange_is_admitted(exchange) && exchange->request == REQUEST_OPEN &&
           !exchange->request_filters.paused && can_take_more(exchange);
}

static bool can_resume(struct exchange *exchange)
{
    const struct filter *paused = exchange->request_filters.paused;
    return paused && can_take_more(exchange) && !exchange_must_wait(exchange, paused->awaited);
}

static result run_filters(struct exchange *exchange)
{
    struct filter_chain *chain = &exchange->request_filters;
    if (can_resume(exchange) && !exchange->was_just_fed)
        TRY(filter_chain_resume(chain));
    TRY(request_flush_if_answered(exchange));
    exchange->was_just_fed = false;
    if (!chain->paused && exchange->request == REQUEST_ENDED) {
        const struct broker_state *broker = &exchange->http.broker;
        bool has_tokens = true;
        if (broker->token_count > 0 && broker_has_place(broker, IN_FIELD, (slice){ 0 }))
            TRY(request_await_tokens(exchange, &has_tokens));
        if (!has_tokens)
            return OK;
        exchange->request = REQUEST_FINISHING;
        if (exchange->http.head->has_body) { /* a slow body must not keep an approval alive */
            exchange->caller.now = exchange_now(exchange);
            exchange->caller.unix_now = exchange_unix_now(exchange);
        }
        TRY(filter_chain_finish(chain));
    }
    if (!chain->paused && exchange->request == REQUEST_FINISHING)
        exchange->request = REQUEST_CLEAR;
    return OK;
}

static uint64_t fields_size(const struct http_head *head)
{
    uint64_t size = 0;
    for (size_t i = 0; i < head->field_count; i++)
        size += head->fields[i].name.len + head->fields[i].value.len;
    return size;
}

static uint64_t head_size(const struct exchange *exchange)
{
    const struct http_head *head = exchange->http.head;
    return head->method.len + head->authority.len + head->url.path.len + head->url.query.len +
           (exchange_is_raw(exchange) ? 0 : fields_size(head));
}

static result dial(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    bool is_approved, has_tokens;
    TRY(filtered(exchange, request_await_approval(exchange, &is_approved)));
    if (!is_approved)
        return OK;
    TRY(request_await_tokens(exchange, &has_tokens));
    if (!has_tokens)
        return OK;
    uint64_t size = head_size(exchange);
    TRY(exchange_expect(exchange, BUDGET_UPLOAD_BYTES, size + exchange->request_filters.out.len));
    TRY(exchange_spend(exchange, BUDGET_UPLOAD_BYTES, size));
    TRY(permit_new(http, &exchange->permit));
    exchange_transition(exchange, ON_CLEARED);
    exchange->port->actions->dial(exchange->port, exchange->permit, false);
    return OK;
}

static result send_on(struct exchange *exchange, enum flow_kind kind, struct http_head *head, slice data)
{
    return exchange->port->actions->to_origin(exchange->port, &(struct flow_event){ kind, head, data });
}

static result add_credentials(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    TRY(broker_swap(&http->broker, http->head));
    TRY(login_renewal_judge(http));
    TRY(aws_signing_start(http, &exchange->request_filters));
    return broker_advise(&http->broker, http->head, buf_slice(&exchange->request_filters.out));
}

result request_send_head(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    if (!exchange->is_prepared) {
        exchange->is_prepared = true;
        exchange->head_bytes = http->is_internal ? 0 : head_size(exchange);
        TRY(filter_chain_edit_head(&exchange->request_filters, http->head));
        TRY(http->is_internal || http->server ? OK : add_credentials(exchange));
    }
    if (http->broker.token_count > 0)
        TRY(broker_prove(&http->broker, http->head, exchange_unix_now(exchange)));
    if (!http->broker.bound || (http->broker.path.ptr == http->head->url.path.ptr &&
                                http->broker.query.ptr == http->head->url.query.ptr))
        return send_on(exchange, FLOW_HEAD, http->head, S(""));
    struct http_head *sent = arena_take(&http->base.arena, sizeof *sent); /* with real values in its target */
    if (!sent)
        return FAIL(ERR_MEMORY);
    *sent = *http->head;
    sent->url.path = http->broker.path;
    sent->url.query = http->broker.query;
    return send_on(exchange, FLOW_HEAD, sent, S(""));
}

/* No byte of a stream, or of a body that is unfinished or large, leaves before the log has a line of it. */
static bool waits_for_log(struct exchange *exchange)
{
    size_t cleared = exchange->request_filters.out.len;
    struct exchange_port *port = exchange->port;
    if (cleared == 0 || exchange->http.is_internal)
        return false;
    if (exchange->parts == 0 && cleared <= FIRST_HOLD && !exchange_is_raw(exchange)) {
        if (exchange->request == REQUEST_CLEAR)
            return false;
        if (!exchange->waited_for_end) { /* the end of a unary gRPC call comes just after its message */
            exchange->waited_for_end = true;
            port->actions->call_later(port);
            return true;
        }
    }
    exchange_log_opening(exchange);
    return exchange_must_wait(exchange, &exchange->log_line);
}

/* The last byte is held until the filters finish, so an origin never has the whole of a refused request. */
static result forward(struct exchange *exchange)
{
    struct buf *cleared = &exchange->request_filters.out;
    bool holds_last = exchange->request < REQUEST_CLEAR && !exchange->protocol->kind->is_two_way &&
                      !request_is_flushed(exchange) && cleared->len > 0;
    slice data = slice_take(buf_slice(cleared), cleared->len - holds_last);
    bool is_last = exchange->request == REQUEST_CLEAR;
    uint64_t trailer_bytes = is_last && exchange->trailers ? fields_size(exchange->trailers) : 0;
    TRY(exchange_spend(exchange, BUDGET_UPLOAD_BYTES, trailer_bytes));
    if (data.len > 0) {
        TRY(exchange_spend(exchange, BUDGET_UPLOAD_BYTES, data.len));
        TRY(send_on(exchange, FLOW_DATA, NULL, data));
        exchange->keeps_body = is_last && exchange->bytes_forwarded == 0;
        replay_keep(exchange, data);
        exchange_count_forwarded(exchange, data.len);
        if (!exchange->keeps_body)
            buf_consume(cleared, data.len);
    }
    if (cleared->len == 0)
        buf_free(cleared);
    if (!is_last)
        return OK;
    exchange->request = REQUEST_SENT;
    exchange->head_bytes += trailer_bytes;
    if (exchange->trailers)
        TRY(send_on(exchange, FLOW_TRAILERS, exchange->trailers, S("")));
    TRY(send_on(exchange, FLOW_END, NULL, S("")));
    if (exchange->response == RESPONSE_SENT)
        exchange_complete(exchange);
    return OK;
}

result request_advance(struct exchange *exchange)
{
    struct exchange_port *port = exchange->port;
    TRY(filtered(exchange, run_filters(exchange)));
    if (exchange->state == STATE_HOLDING &&
        (exchange->request == REQUEST_CLEAR || exchange->protocol->kind->is_two_way ||
         has_cleared_first_hold(exchange) || request_is_flushed(exchange)))
        TRY(dial(exchange));
    if (exchange->state == STATE_RELAYING && exchange->request != REQUEST_SENT &&
        port->actions->origin_has_room(port) && !waits_for_log(exchange))
        TRY(replay_is_due(exchange) ? replay_send_piece(exchange) : forward(exchange));
    if (exchange_is_live(exchange) && can_resume(exchange))
        port->actions->call_later(port);
    return OK;
}
