/* The flow from the origin to the client. */
#include "dlp/coding.h"
#include "proxy/credentials/given.h"
#include "proxy/credentials/issued.h"
#include "proxy/decision/aws/aws_request.h"
#include "proxy/decision/given_reader.h"
#include "proxy/decision/services/service.h"
#include "proxy/decision/tools/taint_source.h"
#include "proxy/exchange/exchange_private.h"
#include "proxy/exchange/filters/filters.h"
#include "proxy/exchange/filters/token_meter.h"
#include "proxy/wire/aws_chunked.h"
#include "proxy/wire/git.h"
#include "proxy/wire/validators.h"

static result refuse_origin(struct exchange *exchange, const char *what)
{
    return decision_refuse(&exchange->http.base, REASON_UPSTREAM_ERROR, NULL, "%s %s",
                           exchange->http.head->url.host.name, what);
}

void response_taint(struct exchange *exchange)
{
    if (!exchange->http.verdict.treatment.untrusted)
        return;
    taint_source_note(&exchange->http);
    if (task_taint(exchange->caller.task))
        exchange_record(exchange, EVENT_TAINT,
                        gate_is_call(&exchange->http) ? "the task read from an untrusted tool"
                                                      : "the task read from an untrusted host");
}

static bool waits_for_taint(const struct exchange *exchange)
{
    return (exchange->http.verdict.treatment.untrusted || exchange->has_tainted) &&
           task_is_tainted(exchange->caller.task) && !task_taint_is_stored(exchange->caller.task);
}

result response_open_tunnel(struct exchange *exchange)
{
    TRY(http_head_new(HTTP_1_1, &exchange->held_response));
    exchange->held_response->status = 200;
    exchange->held_response->phrase = S("Connection established");
    exchange->response = RESPONSE_HELD;
    response_taint(exchange);
    return OK;
}

/* As a file server or an object store sends it. */
static bool is_stored_file(const struct http_head *head)
{
    return http_head_find(head, S("last-modified")) &&
           (head->status == 206 || slice_equal_folded(http_head_get(head, S("accept-ranges")), S("bytes")));
}

static bool is_stored_compressed(const struct exchange *exchange, struct http_head *head)
{
    slice codings;
    return exchange->http.broker.bound && method_is_read(exchange->http.head->method) &&
           is_stored_file(head) && !failed(aws_chunked_inner_codings(head, &codings)) &&
           !coding_is_identity(codings) && !slice_contains(codings, S(","));
}

/* Most responses need no filter, and pass untouched. */
static result add_filters(struct exchange *exchange, struct http_head *head, bool keeps_coding)
{
    struct http_decision *http = &exchange->http;
    struct filter_chain *chain = &exchange->response_filters;
    struct filter *filter = NULL;
    filter_chain_append(chain, token_meter_filter(exchange->token_meter, head));
    TRY(mcp_filter_new(http, head, exchange->port->converter, &filter));
    filter_chain_append(chain, filter);
    TRY(restore_filter_new(http, head, &filter));
    filter_chain_append(chain, filter);
    TRY(issued_filter_new(http, head, &filter));
    filter_chain_append(chain, filter);
    TRY(broker_filter_new(&http->broker, &filter));
    const struct protocol_kind *kind = exchange->protocol->kind;
    filter_chain_append(
        chain, filter && kind->frame_filter ? kind->frame_filter(exchange->protocol, head, filter) : filter);
    if (git_is_advertisement(head)) {
        TRY(git_no_thin_new(&filter));
        filter_chain_append(chain, filter);
    }
    if (!chain->first)
        return OK;
    bool only_masks = !chain->first->next;
    if (keeps_coding && !only_masks && head->status == 206)
        return refuse_origin(exchange, "sent a range of a compressed body that has to be rewritten");
    result outcome = keeps_coding && only_masks ? stored_coding_filter_new(http, head, &filter)
                                                : decode_filter_new(http, head, &filter);
    filter_chain_prepend(chain, filter);
    return outcome.code == ERR_UNSCANNABLE
               ? refuse_origin(exchange, "used a Content-Encoding that cannot be read")
               : outcome;
}

/* Call it before the other filters are added, and put `*out` after them. */
static result narrow_range(struct exchange *exchange, struct http_head *head, bool keeps_coding,
                           struct filter **out)
{
    result outcome = byte_range_narrow(&exchange->http.broker.range, head, keeps_coding, out);
    return outcome.code == ERR_INVALID
               ? refuse_origin(exchange,
                               "sent another range than was asked for, or part of a compressed body")
               : outcome;
}

static result prepare_body(struct exchange *exchange, struct http_head *head)
{
    struct filter *cut = NULL;
    bool keeps_coding = is_stored_compressed(exchange, head);
    TRY(narrow_range(exchange, head, keeps_coding, &cut));
    if (!head->has_body && !exchange_is_raw(exchange))
        return OK;
    result outcome = add_filters(exchange, head, keeps_coding);
    filter_chain_append(&exchange->response_filters, cut);
    TRY(outcome);
    struct filter *search = NULL;
    TRY(injection_filter_new(&exchange->http, head, exchange->response_filters.first != NULL, &search));
    filter_chain_append(&exchange->response_filters, search);
    exchange->search = search;
    return exchange_must_finish(exchange) ? OK
                                          : exchange_expect(exchange, BUDGET_RESPONSE_BYTES, head->length);
}

static result clean_head(struct exchange *exchange, struct http_head *head)
{
    /* Alt-Svc would send the client to HTTP/3, which has no way out; only Bailiff may send the others. */
    static const slice dropped[] = { S("alt-svc"), S("bailiff-reason"), S("bailiff-event") };
    for (size_t i = 0; i < COUNT_OF(dropped); i++)
        http_head_remove(head, dropped[i]);
    return broker_see_head(&exchange->http.broker, head);
}

/* After the upgrade the client's bytes are a second request body, which ends with the connection. */
static result take_upgrade(struct exchange *exchange, struct http_head *head)
{
    if (exchange->http.head->upgrade.len == 0 || !slice_equal_folded(head->upgrade, S("websocket")) ||
        http_head_find(head, S("sec-websocket-extensions")) || exchange->request != REQUEST_SENT)
        return refuse_origin(exchange, "switched to a protocol that was not asked for");
    exchange->http.is_upgraded = true;
    return OK;
}

static bool needs_another_request(struct exchange *exchange, struct http_head *response)
{
    struct http_decision *http = &exchange->http;
    if (byte_range_ask_for_all(&http->broker.range, response, http->head))
        return !failed(aws_request_sign(http));
    return http->broker.token_count > 0 &&
           broker_see_challenge(&http->broker, response, exchange_now(exchange));
}

static result take_final_head(struct exchange *exchange, struct http_head *head)
{
    if (needs_another_request(exchange, head) && exchange_resend(exchange)) {
        http_head_free(head);
        return OK;
    }
    exchange->held_response = head;
    if (exchange->keeps_body)
        buf_free(&exchange->request_filters.out);
    if (head->status == 101)
        TRY(take_upgrade(exchange, head));
    response_taint(exchange);            /* first, since even a refusal may quote the origin */
    exchange_report_injection(exchange); /* in the result of a tool that Bailiff ran */
    if (issued_are_expected(&exchange->http.broker, exchange->http.head, head))
        TRY(issued_replace_in_head(&exchange->http.broker, head));
    TRY(clean_head(exchange, head));
    const struct permit *redirect = NULL;
    TRY(permit_for_redirect(&exchange->http, head, &redirect));
    TRY(service_see_response(&exchange->http, head));
    exchange->given_reader = given_reader_new(&exchange->http, head);
    TRY(prepare_body(exchange, head));
    exchange->response = redirect ? RESPONSE_RESOLVING : RESPONSE_HELD;
    if (redirect)
        exchange->port->actions->dial(exchange->port, redirect, false);
    return OK;
}

/* 1xx responses have no flow control, so their total size is limited to that of one head. */
static result take_informational(struct exchange *exchange, struct http_head *head)
{
    exchange->informational_bytes += size_max(head->bytes, KIB);
    if (head->status == 100 || exchange->informational_bytes > HTTP_HEAD_MAX_BYTES ||
        exchange->http.head->version == HTTP_1_0 || exchange->http.verdict.treatment.untrusted)
        return OK;
    TRY(clean_head(exchange, head));
    return exchange_send(exchange, FLOW_HEAD, head, S(""));
}

static result pass_data(struct exchange *exchange, slice data)
{
    struct protocol *protocol = exchange->protocol;
    if (data.len == 0)
        return OK;
    TRY(exchange_spend(exchange, BUDGET_RESPONSE_BYTES, data.len));
    if (protocol->kind->see_response)
        TRY(protocol->kind->see_response(protocol, data, &exchange->request_filters.out));
    exchange->response_bytes += data.len;
    return exchange_send(exchange, FLOW_DATA, NULL, data);
}

/* A filter that changes more than an echo's bytes has to edit the head too. */
static bool rewrites_body(const struct exchange *exchange)
{
    const struct filter *filter = exchange->response_filters.first;
    while (filter && !filter->kind->edit_head)
        filter = filter->next;
    return filter != NULL;
}

/* A stored file keeps its digests, by which the client can tell whether it has that file. */
static bool may_outdate_digests(const struct exchange *exchange)
{
    return exchange->http.broker.bound && exchange->response_filters.first &&
           !is_stored_file(exchange->held_response);
}

static result send_end(struct exchange *exchange)
{
    struct http_head *trailers = exchange->response_trailers;
    if (trailers && (rewrites_body(exchange) || may_outdate_digests(exchange)))
        validators_drop_digests(trailers, DIGESTS_ALL);
    else if (trailers && exchange->http.broker.range.kind != RANGE_NONE)
        validators_drop_digests(trailers, DIGESTS_OF_CONTENT);
    filter_chain_free(&exchange->response_filters);
    if (trailers) {
        http_trailers_drop_options(trailers, exchange->held_response);
        if (issued_are_expected(&exchange->http.broker, exchange->http.head, exchange->held_response))
            TRY(issued_replace_in_head(&exchange->http.broker, trailers));
        TRY(clean_head(exchange, trailers));
        TRY(exchange_send(exchange, FLOW_TRAILERS, trailers, S("")));
    }
    TRY(exchange_send(exchange, FLOW_END, NULL, S("")));
    exchange->response = RESPONSE_SENT;
    /* A tunnel stays open until both directions have closed. */
    if (!exchange_is_raw(exchange) || exchange->request == REQUEST_SENT)
        exchange_complete(exchange);
    return OK;
}

/* Takes the result of any call on the response's chain, and sends what came out of it. */
static result send_filtered(struct exchange *exchange, result outcome)
{
    struct filter_chain *chain = &exchange->response_filters;
    response_taint(exchange); /* a filter may have found the body untrusted */
    if (failed(outcome) && outcome.code != ERR_MEMORY && exchange->http.base.denial.reason == REASON_NONE)
        return refuse_origin(exchange, "sent a body that cannot be read");
    TRY(outcome);
    exchange_report_injection(exchange);
    if (exchange->protocol->is_stream || exchange->sample.len > CLASSIFIER_MAX_BYTES / 2)
        exchange_classify(exchange);
    exchange->holds_output = waits_for_taint(exchange);
    if (exchange->holds_output)
        return OK;
    TRY(pass_data(exchange, buf_slice(&chain->out)));
    buf_free(&chain->out);
    return exchange->response == RESPONSE_FINISHING && !chain->paused ? send_end(exchange) : OK;
}

/* A 304 repeats the ETag of the body that the client holds. */
static result fit_validators(struct exchange *exchange, struct http_head *head)
{
    struct task *task = exchange->caller.task;
    const struct url *url = &exchange->http.head->url;
    if (!rewrites_body(exchange) &&
        !(head->status == 304 && given_has(task, GIVEN_STRONG_TAG, url, http_head_get(head, S("etag")))))
        return OK;
    given_note(task, GIVEN_STRONG_TAG, url, http_head_get(head, S("etag")));
    return validators_weaken(head);
}

static result release_head(struct exchange *exchange)
{
    struct http_head *head = exchange->held_response;
    TRY(filter_chain_edit_head(&exchange->response_filters, head));
    TRY(fit_validators(exchange, head));
    if (exchange->response != RESPONSE_GATHERING && may_outdate_digests(exchange))
        validators_drop_digests(head, DIGESTS_ALL);
    if (!exchange_is_raw(exchange))
        exchange_date(exchange, head);
    TRY(exchange_send(exchange, FLOW_HEAD, head, S("")));
    exchange->status = head->status;
    exchange->response = RESPONSE_FLOWING;
    if (exchange->http.is_upgraded)
        exchange->request = REQUEST_OPEN;
    exchange->protocol->is_stream |=
        exchange_is_raw(exchange) || slice_equal_folded(http_head_media_type(head), S("text/event-stream"));
    return OK;
}

/* Only a small body is worth waiting for. Masking is the one change that its head does not foretell. */
static bool may_spoil_digest(const struct exchange *exchange)
{
    const struct http_head *head = exchange->held_response;
    const struct filter *first = exchange->response_filters.first;
    return exchange->http.broker.bound && first && first != exchange->search &&
           first->next == exchange->search && !rewrites_body(exchange) && head->length <= FIRST_HOLD &&
           !exchange_is_raw(exchange) && validators_have_digest(head);
}

/* A refusal can say its reason only until the head has left. What may be a stream is not kept waiting. */
static bool may_refuse_text(const struct exchange *exchange)
{
    const struct http_head *head = exchange->held_response;
    slice type = http_head_media_type(head);
    return exchange->search && exchange->caller.compiled->policy->on_injection == ON_INJECTION_DENY &&
           !exchange_is_raw(exchange) &&
           (head->length != HTTP_LENGTH_UNKNOWN || slice_equal_folded(type, S("text/html")) ||
            slice_equal_folded(type, S("text/plain")));
}

static bool must_gather(const struct exchange *exchange)
{
    return may_spoil_digest(exchange) || may_refuse_text(exchange);
}

static result release_gathered(struct exchange *exchange, bool has_ended)
{
    struct filter_chain *chain = &exchange->response_filters;
    slice body = buf_slice(&exchange->gathered);
    TRY(filter_chain_feed(chain, body));
    TRY(has_ended ? filter_chain_finish(chain) : OK);
    if (may_spoil_digest(exchange) && !slice_equal(buf_slice(&chain->out), body))
        TRY(validators_weaken(exchange->held_response));
    TRY(release_head(exchange));
    exchange->response = has_ended ? RESPONSE_FINISHING : RESPONSE_FLOWING;
    return send_filtered(exchange, OK);
}

static bool takes_body(const struct exchange *exchange)
{
    return exchange->response == RESPONSE_GATHERING || exchange->response == RESPONSE_FLOWING;
}

result response_take(struct exchange *exchange, const struct flow_event *event)
{
    INVARIANT(event->kind == FLOW_HEAD ? exchange->response == RESPONSE_AWAITED : takes_body(exchange));
    struct filter_chain *chain = &exchange->response_filters;
    if (event->kind == FLOW_DATA) {
        given_reader_feed(exchange->given_reader, event->data);
        if (exchange->response == RESPONSE_GATHERING) {
            TRY(buf_put(&exchange->gathered, event->data));
            return exchange->gathered.len > FIRST_HOLD ? release_gathered(exchange, false) : OK;
        }
        return chain->first && event->data.len > 0
                   ? send_filtered(exchange, filter_chain_feed(chain, event->data))
                   : pass_data(exchange, event->data);
    }
    if (event->kind == FLOW_TRAILERS) {
        INVARIANT(!exchange->response_trailers);
        exchange->response_trailers = event->head;
        return OK;
    }
    if (event->kind == FLOW_END) {
        given_reader_finish(exchange->given_reader);
        if (exchange->response == RESPONSE_GATHERING)
            return release_gathered(exchange, true);
        exchange->response = RESPONSE_FINISHING;
        return chain->first ? send_filtered(exchange, filter_chain_finish(chain)) : send_end(exchange);
    }
    if (event->head->status >= 200 || event->head->status == 101)
        return take_final_head(exchange, event->head);
    result outcome = take_informational(exchange, event->head);
    http_head_free(event->head);
    return outcome;
}

bool exchange_wants_origin(const struct exchange *exchange)
{
    return exchange->state == STATE_RELAYING &&
           (exchange->response == RESPONSE_AWAITED || takes_body(exchange)) &&
           !exchange->response_filters.paused && !exchange->holds_output && !waits_for_taint(exchange) &&
           exchange->port->actions->client_has_room(exchange->port);
}

result response_advance(struct exchange *exchange)
{
    struct exchange_port *port = exchange->port;
    if (waits_for_taint(exchange)) {
        struct task_refusal refusal;
        return failed(task_check_recording(exchange->caller.task, &refusal))
                   ? decision_refuse_task(&exchange->http.base, &refusal)
                   : OK;
    }
    if (exchange->holds_output)
        TRY(send_filtered(exchange, OK));
    if (exchange->response == RESPONSE_HELD && must_gather(exchange))
        exchange->response = RESPONSE_GATHERING;
    if (exchange->response == RESPONSE_HELD)
        return release_head(exchange);
    const struct filter *paused = exchange->response_filters.paused;
    if (!paused || !port->actions->client_has_room(port) || exchange_must_wait(exchange, paused->awaited))
        return OK;
    port->actions->call_later(port);
    return send_filtered(exchange, filter_chain_resume(&exchange->response_filters));
}
