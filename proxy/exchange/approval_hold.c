#include "proxy/decision/approval/approval.h"
#include "proxy/decision/tools/mcp.h"
#include "proxy/exchange/exchange_private.h"
#include "proxy/pep/approval/notice.h"
#include "proxy/pep/compiled_tools.h"

static struct exchange *exchange_of(struct approval_hold *hold)
{
    return CONTAINER_OF(hold, struct exchange, hold);
}

static struct approvals *approvals_of(const struct exchange *exchange)
{
    return task_approvals(exchange->caller.task);
}

/* RFC 7240, 4.3. 0 if the request has no such preference. */
static uint64_t preferred_seconds(const struct http_head *head)
{
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
        for (slice list = slice_equal_folded(field->name, S("prefer")) ? field->value : S("");
             list.len > 0;) {
            slice item = slice_split(&list, ','), value = slice_split(&item, ';');
            uint64_t seconds = 0;
            if (slice_equal_folded(slice_trim(slice_split(&value, '=')), S("wait")) &&
                !failed(slice_to_number(slice_trim(value), &seconds)))
                return seconds;
        }
    }
    return 0;
}

static uint64_t wait_seconds(struct exchange *exchange)
{
    const struct http_decision *http = &exchange->http;
    const struct policy *policy = exchange->caller.compiled->policy;
    uint64_t most = policy->has_wait_seconds ? policy->wait_seconds : HOLD_SECONDS;
    if (http->is_internal && !http->is_mcp)
        return size_min(most, preferred_seconds(http->head));
    if (policy->has_wait_seconds)
        return most;
    if (!exchange->hold.is_active && !exchange->port->hold_actions->can_tell(exchange->port))
        return 0;
    return http->call && !http->call->mcp.progress_token ? HOLD_MCP_SECONDS : most;
}

/* The rule's host is named, since the task could choose any name under a wildcard. */
static void tell(struct exchange *exchange, const struct denial *denial)
{
    struct http_decision *http = &exchange->http;
    if (!approvals_claim_notice(approvals_of(exchange), slice_of(denial->nonce), exchange->caller.now))
        return;
    bool is_request = !gate_is_call(http) || http->call->is_allowed;
    const struct rule *rule = http->verdict.rule;
    slice what = !is_request ? http->call->name : rule ? rule->host : S("an external host");
    struct approval_notice notice = { (const char *)task_id(exchange->caller.task).ptr, denial->nonce,
                                      arena_text(&http->base.arena, what), denial->message, is_request };
    const struct approvers *approvers = &exchange->caller.compiled->compiled_tools->approvers;
    for (size_t i = 0; i < approvers->count; i++)
        notice.has_passkey |= approvers->items[i].has_passkey;
    if (notice.what)
        exchange->port->hold_actions->tell(exchange->port, &notice);
}

static bool start(struct exchange *exchange)
{
    struct approval_hold *hold = &exchange->hold;
    const struct http_decision *http = &exchange->http;
    if (http->call && http->call->id)
        hold->request.name = mcp_request_name(http->head, http->call->id);
    hold->started = exchange_now(exchange);
    hold->is_active = !failed(approvals_hold(approvals_of(exchange), &hold->request));
    return hold->is_active;
}

/* The texts are copied, since a call's decision is freed when it is made again. */
static bool keep(struct exchange *exchange, const struct denial *denial)
{
    struct approval_hold *hold = &exchange->hold;
    struct arena *arena = &exchange->http.base.arena;
    struct denial kept = *denial;
    bool is_same = slice_equal(slice_of(hold->denial.nonce), slice_of(denial->nonce));
    kept.message = is_same ? hold->denial.message : arena_text(arena, slice_of(denial->message));
    kept.advice = is_same ? hold->denial.advice : arena_text(arena, slice_of(denial->advice));
    kept.nonce = is_same ? hold->denial.nonce : arena_text(arena, slice_of(denial->nonce));
    if (!kept.message || !kept.advice || !kept.nonce)
        return false;
    hold->denial = kept;
    if (!is_same)
        exchange->port->actions->record(
            exchange->port,
            &(struct event){ .action = EVENT_APPROVAL,
                             .task = task_id(exchange->caller.task),
                             .message = slice_of(arena_format(arena, "holding the call %s", kept.nonce)) });
    return true;
}

bool approval_hold_consider(struct approval_hold *hold, result outcome, const struct denial *denial)
{
    struct exchange *exchange = exchange_of(hold);
    uint64_t seconds = 0;
    if (failed(outcome) && denial->nonce && exchange->port->hold_actions &&
        exchange->caller.compiled->policy->approver_count > 0) {
        tell(exchange, denial);
        seconds = wait_seconds(exchange);
    }
    if (seconds == 0 || !(hold->is_active || start(exchange)) || !keep(exchange, denial)) {
        approval_hold_release(hold);
        return false;
    }
    hold->awaited = (struct awaited){ AWAIT_APPROVAL };
    hold->deadline = hold->started + 1000 * seconds;
    hold->policy = exchange->caller.compiled->policy;
    exchange->port->actions->call_later(exchange->port); /* the answer may have come meanwhile */
    return true;
}

/* A request whose client has gone is not decided again, so that no answer can send it. */
void approval_hold_advance(struct approval_hold *hold)
{
    struct exchange *exchange = exchange_of(hold);
    struct exchange_port *port = exchange->port;
    if (!hold->is_active || hold->awaited.is_done)
        return;
    uint64_t now = exchange_now(exchange);
    hold->ending =
        hold->request.is_cancelled ? "the client cancelled it" : port->hold_actions->must_end(port);
    if (!hold->ending && hold->policy == exchange->caller.compiled->policy &&
        approvals_is_open(approvals_of(exchange), slice_of(hold->denial.nonce), now)) {
        if (now < hold->deadline)
            return;
        hold->ending = "no approver answered in time";
    }
    hold->awaited.is_done = true;
    exchange->caller.now = now;
    exchange->caller.unix_now = exchange_unix_now(exchange);
    port->actions->call_later(port);
}

void approval_hold_abandon(struct approval_hold *hold, const char *cause)
{
    struct decision *decision = &exchange_of(hold)->http.base;
    if (!hold->is_active)
        return;
    const char *message =
        arena_format(&decision->arena, "%s, and %s", hold->denial.message, cause ? cause : "the wait ended");
    decision->denial = hold->denial;
    decision->denial.message = message ? message : hold->denial.message;
    approval_hold_release(hold);
}

result approval_hold_check(struct approval_hold *hold)
{
    if (!hold->ending)
        return OK;
    approval_hold_abandon(hold, hold->ending);
    return FAIL(ERR_DENIED);
}

void approval_hold_release(struct approval_hold *hold)
{
    if (hold->is_active)
        approvals_release(approvals_of(exchange_of(hold)), &hold->request);
    hold->is_active = false;
}

static result settle(struct exchange *exchange)
{
    struct approval_hold *hold = &exchange->hold;
    struct http_decision *http = &exchange->http;
    TRY(approval_hold_check(hold));
    result outcome = approval_settle(http, exchange->trailers);
    if (!approval_hold_consider(hold, outcome, &http->base.denial))
        return outcome;
    http->base.denial = (struct denial){ 0 };
    return OK;
}

result request_await_approval(struct exchange *exchange, bool *is_approved)
{
    bool is_due = exchange->http.unapproved && (!exchange->hold.is_active || exchange->hold.awaited.is_done);
    result outcome = is_due ? settle(exchange) : OK;
    if (failed(outcome)) /* so that polling does not use up the budget */
        task_refund(exchange->caller.task, BUDGET_REQUESTS, 1);
    *is_approved = !exchange->http.unapproved;
    return outcome;
}
