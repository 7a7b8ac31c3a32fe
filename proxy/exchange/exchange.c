/* An exchange's state machine: its start, the events from its owner, and each way that it ends. */
#include "base/memory.h"
#include "proxy/credentials/issued.h"
#include "proxy/decision/approval/approval.h"
#include "proxy/decision/aws/aws_refusal.h"
#include "proxy/decision/given_reader.h"
#include "proxy/exchange/exchange_private.h"
#include "proxy/exchange/filters/token_meter.h"

#include <time.h>

enum {
    MAX_RETRIES = 3,
    FRAMING_FIELDS = 4, /* the most that a writer adds to a response */
};

/* Every path to an origin goes through HOLDING, and none leads back from REFUSING. A pair that is left out
 * reads as STATE_NEW, which breaks the invariant in exchange_transition(). */
static const enum exchange_state transitions[STATE_COUNT][EXCHANGE_EVENT_COUNT] = {
    [STATE_NEW][ON_ADMITTED] = STATE_HOLDING,        [STATE_NEW][ON_INTERCEPTED] = STATE_OVER,
    [STATE_NEW][ON_REFUSED] = STATE_REFUSING,        [STATE_NEW][ON_ABANDONED] = STATE_OVER,

    [STATE_HOLDING][ON_CLEARED] = STATE_DIALLING,    [STATE_HOLDING][ON_REFUSED] = STATE_REFUSING,
    [STATE_HOLDING][ON_ABANDONED] = STATE_OVER,

    [STATE_DIALLING][ON_CONNECTED] = STATE_RELAYING, [STATE_DIALLING][ON_RETRIED] = STATE_DIALLING,
    [STATE_DIALLING][ON_REFUSED] = STATE_REFUSING,   [STATE_DIALLING][ON_ABANDONED] = STATE_OVER,

    [STATE_RELAYING][ON_COMPLETED] = STATE_OVER,     [STATE_RELAYING][ON_RETRIED] = STATE_DIALLING,
    [STATE_RELAYING][ON_REFUSED] = STATE_REFUSING,   [STATE_RELAYING][ON_ABANDONED] = STATE_OVER,

    [STATE_REFUSING][ON_ANSWERED] = STATE_OVER,      [STATE_REFUSING][ON_ABANDONED] = STATE_OVER,

    [STATE_OVER][ON_ABANDONED] = STATE_OVER,
};

void exchange_transition(struct exchange *exchange, enum exchange_event event)
{
    exchange->state = transitions[exchange->state][event];
    INVARIANT(exchange->state != STATE_NEW);
}

bool exchange_must_wait(struct exchange *exchange, struct awaited *awaited)
{
    struct exchange_port *port = exchange->port;
    if (!awaited)
        return false;
    if (exchange->awaited && exchange->awaited != awaited && !port->actions->await(port, exchange->awaited))
        return true;
    exchange->awaited = port->actions->await(port, awaited) ? NULL : awaited;
    return exchange->awaited != NULL;
}

static bool is_own(const struct http_request *request, const struct endpoint *endpoint)
{
    struct exchange_port *port = CONTAINER_OF(request, struct exchange, received)->port;
    return port->actions->is_own(port, endpoint);
}

result exchange_new(struct exchange_port *port, const struct client_context *client_context,
                    struct task *task, struct exchange **out)
{
    struct exchange *exchange = NEW(struct exchange);
    if (!exchange)
        return FAIL(ERR_MEMORY);
    exchange->port = port;
    exchange->client_context = client_context;
    exchange->id = event_id_next();
    exchange->started = port->actions->clock();
    exchange->log_line.kind = AWAIT_LOG;
    if (task) {
        exchange->generation = client_context->compiled ? UINT64_MAX : task_generation(task);
        exchange->pinned =
            client_context->compiled ? compiled_policy_hold(client_context->compiled) : task_pin(task);
    }
    exchange->caller = (struct caller){ task ? task_hold(task) : NULL, exchange->pinned, port->scanner,
                                        (uint64_t)exchange->started / 1000000, exchange_unix_now(exchange) };
    exchange->caller.sample = port->has_classifier ? &exchange->sample : NULL;
    exchange->received = (struct http_request){ NULL, client_context, is_own };
    exchange->http.base.caller = &exchange->caller;
    *out = exchange;
    return OK;
}

void exchange_free(struct exchange *exchange)
{
    INVARIANT(exchange_is_over(exchange));
    filter_chain_free(&exchange->response_filters); /* first, since a protocol may hold one of them */
    filter_chain_free(&exchange->request_filters);
    bool is_bare = exchange->held_response && !exchange->held_response->has_body;
    token_meter_close(exchange->token_meter, exchange->request == REQUEST_SENT && !is_bare);
    buf_wipe(&exchange->gathered);
    replay_drop(exchange);
    buf_wipe(&exchange->sample);
    given_reader_free(exchange->given_reader);
    http_decision_free(&exchange->http);
    http_head_free((struct http_head *)exchange->received.head);
    http_head_free(exchange->trailers);
    http_head_free(exchange->held_response);
    http_head_free(exchange->response_trailers);
    compiled_policy_release(exchange->pinned);
    compiled_policy_release(exchange->newer);
    task_release(exchange->caller.task);
    memory_free(exchange);
}

bool exchange_is_over(const struct exchange *exchange)
{
    return exchange->state == STATE_OVER;
}

result exchange_send(struct exchange *exchange, enum flow_kind kind, struct http_head *head, slice data)
{
    struct flow_event event = { kind, head, data };
    return exchange->hold_stream ? hold_stream_send(exchange, &event)
                                 : exchange->port->actions->to_client(exchange->port, &event);
}

/* RFC 9110, 6.6.1. A head that has no room for the field is sent without it. */
void exchange_date(const struct exchange *exchange, struct http_head *response)
{
    if (http_head_find(response, S("date")) || response->field_count + FRAMING_FIELDS >= HTTP_HEAD_MAX_FIELDS)
        return;
    static _Thread_local time_t known = -1; /* gmtime_r takes a lock */
    static _Thread_local char text[32];
    time_t second = (time_t)(exchange_unix_now(exchange) / 1000);
    struct tm parts;
    if (second != known && gmtime_r(&second, &parts) &&
        strftime(text, sizeof text, "%a, %d %b %Y %T GMT", &parts))
        known = second;
    (void)failed(http_head_add(response, S("Date"), slice_of(text)));
}

result exchange_spend(struct exchange *exchange, enum budget budget, uint64_t amount)
{
    return exchange->http.is_internal ? OK : decision_spend(&exchange->http.base, budget, amount);
}

result exchange_expect(struct exchange *exchange, enum budget budget, uint64_t amount)
{
    bool fits = amount == HTTP_LENGTH_UNKNOWN || amount <= task_left(exchange->caller.task, budget);
    return fits ? OK : exchange_spend(exchange, budget, amount); /* which fails, and words the refusal */
}

static enum event_action final_action(const struct exchange *exchange)
{
    const struct http_decision *http = &exchange->http;
    if (gate_is_call(http))
        return EVENT_TOOL_CALL;
    return http->head && gate_is_connect(http) && http->verdict.treatment.opaque ? EVENT_TUNNEL
                                                                                 : EVENT_REQUEST;
}

void exchange_complete(struct exchange *exchange)
{
    exchange_transition(exchange, ON_COMPLETED);
    exchange_classify(exchange);
    exchange_record(exchange, final_action(exchange), NULL);
}

static result send_answer(struct exchange *exchange, bool under_way)
{
    CLEANUP(answer_free) struct answer answer = { 0 };
    struct protocol *protocol = exchange->protocol;
    if (protocol && protocol->kind->answer)
        TRY(protocol->kind->answer(protocol, exchange->id, under_way, &answer));
    if (!answer.head && !under_way && exchange->http.base.denial.to_sign.len > 0)
        TRY(tool_call_answer_refusal(&exchange->http.base.denial, exchange->id, &answer));
    if (!answer.head && !under_way) {
        TRY(denial_answer(&exchange->http.base.denial, exchange->id, &answer));
        TRY(denial_reword_for_openai(&exchange->http.base.denial, exchange->http.head, &answer));
        TRY(aws_refusal_reword(&exchange->http, &answer));
    }
    if (under_way && answer.body.len == 0 && !answer.trailers)
        return FAIL(ERR_DENIED);
    const struct http_head *request = exchange->http.head;
    if (answer.head) {
        answer.head->has_body &=
            !(request ? slice_equal(request->method, S("HEAD")) : exchange->http.base.denial.answers_head);
        exchange_date(exchange, answer.head);
        TRY(exchange_send(exchange, FLOW_HEAD, answer.head, S("")));
    }
    if (answer.body.len > 0 && (!answer.head || answer.head->has_body))
        TRY(exchange_send(exchange, FLOW_DATA, NULL, buf_slice(&answer.body)));
    if (answer.trailers)
        TRY(exchange_send(exchange, FLOW_TRAILERS, answer.trailers, S("")));
    return exchange_send(exchange, FLOW_END, NULL, S(""));
}

static void drain(struct exchange *exchange, slice data)
{
    struct protocol *protocol = exchange->protocol;
    exchange->may_answer = !protocol || !protocol->kind->drain || exchange->request != REQUEST_OPEN ||
                           protocol->has_ended || exchange->http.head->expects_continue ||
                           protocol->kind->drain(protocol, data);
}

/* A refusal is logged before it is sent, so a crash cannot hide one that the client saw. */
static void answer_when_ready(struct exchange *exchange)
{
    if (!exchange->may_answer || exchange_must_wait(exchange, &exchange->log_line))
        return;
    exchange_transition(exchange, ON_ANSWERED);
    if (exchange->response != RESPONSE_SENT)
        (void)failed(send_answer(exchange, exchange->response >= RESPONSE_FLOWING)); /* on failure, cut */
}

void exchange_refuse_if_failed(struct exchange *exchange, result outcome)
{
    if (!failed(outcome) || !exchange_is_live(exchange))
        return;
    (void)failed(decision_refuse_error(&exchange->http.base, outcome));
    exchange_report_injection(exchange);
    exchange_classify(exchange);
    exchange_transition(exchange, ON_REFUSED);
    approval_hold_release(&exchange->hold);
    exchange->awaited = NULL; /* a job that is still running is no longer of any use */
    exchange->port->actions->drop_origin(exchange->port);
    if (exchange->response < RESPONSE_FLOWING)
        exchange->status = denial_status(&exchange->http.base.denial);
    if (exchange->client_context->on_refusal)
        exchange->client_context->on_refusal(exchange->client_context, &exchange->http.base.denial,
                                             exchange->id);
    exchange_record(exchange, final_action(exchange), NULL);
    drain(exchange, S(""));
    answer_when_ready(exchange);
}

void exchange_advance(struct exchange *exchange)
{
    approval_hold_advance(&exchange->hold);
    if (exchange->state == STATE_REFUSING)
        answer_when_ready(exchange);
    if (exchange_is_admitted(exchange))
        exchange_refuse_if_failed(exchange, request_advance(exchange));
    if (exchange->state == STATE_RELAYING)
        exchange_refuse_if_failed(exchange, response_advance(exchange));
    if (exchange->state == STATE_RELAYING && exchange->protocol->is_stream)
        exchange_log_opening(exchange);
}

static void review_if_changed(struct exchange *exchange);

void exchange_from_client(struct exchange *exchange, const struct flow_event *event)
{
    if (event->kind == FLOW_DATA && exchange->http.is_upgraded) /* an answer may have added a known value */
        review_if_changed(exchange);
    if (exchange->protocol && event->kind == FLOW_END)
        exchange->protocol->has_ended = true;
    if (exchange_is_live(exchange)) {
        exchange_refuse_if_failed(exchange, request_take(exchange, event));
    } else {
        http_head_free(event->head);
        if (!exchange->may_answer)
            drain(exchange, event->data);
    }
    exchange_advance(exchange);
}

void exchange_from_origin(struct exchange *exchange, const struct flow_event *event)
{
    INVARIANT(exchange->state == STATE_RELAYING);
    exchange_refuse_if_failed(exchange, response_take(exchange, event));
    exchange_advance(exchange);
}

bool exchange_is_transparent(const struct exchange *exchange)
{
    return exchange->state == STATE_RELAYING && exchange->response >= RESPONSE_FLOWING &&
           exchange->protocol->is_transparent && exchange->request_filters.out.len == 0 &&
           !exchange->response_filters.first;
}

bool exchange_count_spliced(struct exchange *exchange, bool from_client, size_t count)
{
    INVARIANT(exchange_is_transparent(exchange));
    exchange_refuse_if_failed(
        exchange, exchange_spend(exchange, from_client ? BUDGET_UPLOAD_BYTES : BUDGET_RESPONSE_BYTES, count));
    if (!exchange_is_live(exchange))
        return false;
    exchange->request_bytes += from_client ? count : 0;
    exchange_count_forwarded(exchange, from_client ? count : 0);
    exchange->response_bytes += from_client ? 0 : count;
    return true;
}

void exchange_dialled(struct exchange *exchange, const struct address *address)
{
    if (exchange->response == RESPONSE_RESOLVING) {
        exchange->response = RESPONSE_HELD;
    } else {
        exchange_transition(exchange, ON_CONNECTED);
        exchange->http.address = *address;
        exchange_refuse_if_failed(exchange, exchange_is_raw(exchange) ? response_open_tunnel(exchange)
                                                                      : request_send_head(exchange));
    }
    exchange_advance(exchange);
}

void exchange_dial_refused(struct exchange *exchange)
{
    exchange_refuse_if_failed(exchange, FAIL(ERR_DENIED));
}

static bool can_retry(const struct exchange *exchange, const struct origin_fault *fault)
{
    slice method = exchange->http.head->method;
    bool is_safe = !exchange->http.overrides_method &&
                   (slice_equal(method, S("GET")) || slice_equal(method, S("HEAD")) ||
                    slice_equal(method, S("OPTIONS")));
    return exchange->retries < MAX_RETRIES && exchange->response == RESPONSE_AWAITED &&
           (exchange->bytes_forwarded == 0 || exchange->keeps_body || exchange->replay) &&
           (fault->kind == FAULT_UNSEEN || fault->kind == FAULT_NEEDS_HTTP1 ||
            (fault->kind == FAULT_STALE && is_safe));
}

static void retry(struct exchange *exchange, bool fresh)
{
    exchange->retries++;
    exchange->bytes_forwarded = 0;
    exchange_transition(exchange, ON_RETRIED);
    if (exchange->request == REQUEST_SENT)
        exchange->request = REQUEST_CLEAR;
    exchange->port->actions->drop_origin(exchange->port);
    exchange->port->actions->dial(exchange->port, exchange->permit, fresh);
}

bool exchange_resend(struct exchange *exchange)
{
    bool can = can_retry(exchange, &(struct origin_fault){ .kind = FAULT_UNSEEN });
    if (can)
        retry(exchange, false);
    return can;
}

void exchange_origin_failed(struct exchange *exchange, const struct origin_fault *fault)
{
    if (!exchange_is_live(exchange))
        return;
    struct http_decision *http = &exchange->http;
    if (fault->kind == FAULT_NO_ROOM) {
        exchange_refuse_if_failed(exchange, decision_refuse_room(&http->base, fault->message));
        return;
    }
    if (can_retry(exchange, fault) && (fault->kind != FAULT_NEEDS_HTTP1 ||
                                       !failed(permit_for_http1(exchange->permit, &exchange->permit)))) {
        retry(exchange, fault->kind == FAULT_STALE);
        return;
    }
    result refused = decision_refuse(&http->base, REASON_UPSTREAM_ERROR, NULL, "%s", fault->message);
    http->base.denial.status = fault->timed_out ? 504 : 502;
    http->base.denial.proxy_error = fault->proxy_error;
    exchange_refuse_if_failed(exchange, refused);
}

void exchange_refuse(struct exchange *exchange, struct http_head *head, const struct denial *denial)
{
    struct http_decision *http = &exchange->http;
    if (head) {
        exchange->received.head = head;
        (void)failed(gate_read_request(&exchange->caller, &exchange->received, http)); /* for the log alone */
    }
    if (exchange_is_live(exchange)) {
        result refused = decision_refuse(&http->base, denial->reason, denial->advice, "%s", denial->message);
        http->base.denial.status = denial->status;
        http->base.denial.proxy_error = denial->proxy_error;
        http->base.denial.answers_head = denial->answers_head;
        exchange_refuse_if_failed(exchange, refused);
    }
    exchange->may_answer = true;
    exchange_advance(exchange);
}

bool exchange_must_finish(const struct exchange *exchange)
{
    return exchange->state == STATE_RELAYING && exchange->request == REQUEST_SENT &&
           !exchange_is_raw(exchange) && issued_renew_login(&exchange->http.broker);
}

result exchange_detach_client(struct exchange *exchange)
{
    struct client_context *copy = ARENA_NEW(&exchange->http.base.arena, struct client_context, 1);
    if (!copy)
        return FAIL(ERR_MEMORY);
    *copy = *exchange->client_context;
    copy->other_name = NULL;
    copy->on_refusal = NULL;
    exchange->received.client = exchange->client_context = copy;
    return OK;
}

void exchange_abandon(struct exchange *exchange, const char *cause)
{
    approval_hold_abandon(&exchange->hold, cause);
    exchange_classify(exchange);
    if (exchange_is_live(exchange))
        exchange_record(exchange, final_action(exchange), cause);
    exchange_transition(exchange, ON_ABANDONED);
}

void exchange_cut(struct exchange *exchange, const struct denial *denial)
{
    bool may_answer = !exchange_is_over(exchange) && exchange->response != RESPONSE_SENT &&
                      exchange->http.base.denial.status != DENIAL_UNANSWERED;
    exchange_abandon(exchange, denial->message);
    exchange->http.base.denial = *denial;
    if (may_answer)
        (void)failed(send_answer(exchange, exchange->response >= RESPONSE_FLOWING));
}

void exchange_time_out(struct exchange *exchange)
{
    if (exchange->hold.is_active) /* it has a time limit of its own */
        return;
    if (!exchange_is_live(exchange) || exchange->response >= RESPONSE_FLOWING) {
        exchange_abandon(exchange, "no byte passed within --idle-timeout");
    } else if (exchange->request == REQUEST_OPEN && exchange_wants_client(exchange)) {
        exchange_refuse(exchange, NULL,
                        &(struct denial){ REASON_BAD_REQUEST, 408, "the request's body stalled" });
    } else {
        struct origin_fault fault = { "the origin sent no answer within --idle-timeout",
                                      "http_response_timeout", .timed_out = true };
        exchange_origin_failed(exchange, &fault);
    }
}

static result review(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    TRY(decision_check_task(&http->base, exchange_now(exchange)));
    const struct compiled_policy *compiled = task_pin(gate_task(http));
    result outcome = gate_check_reload(http, compiled);
    if (failed(outcome)) {
        compiled_policy_release(compiled);
        return outcome;
    }
    compiled_policy_release(exchange->newer);
    exchange->caller.compiled = exchange->newer = compiled;
    if (exchange->response >= RESPONSE_HELD)
        response_taint(exchange);
    return exchange->request == REQUEST_OPEN ? approval_review(http) : OK;
}

static void review_if_changed(struct exchange *exchange)
{
    if (!exchange_is_admitted(exchange) || exchange_must_finish(exchange))
        return;
    uint64_t generation = task_generation(exchange->caller.task);
    if (generation != exchange->generation)
        exchange_refuse_if_failed(exchange, review(exchange));
    exchange->generation = generation;
}

void exchange_review(struct exchange *exchange)
{
    review_if_changed(exchange);
    exchange_advance(exchange);
}

bool exchange_is_working(const struct exchange *exchange)
{
    return exchange->request_filters.paused || exchange->response_filters.paused;
}
