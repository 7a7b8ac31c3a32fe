/* What the exchange does about suspected injection: the alert, the taint, and the classifier's copy. */
#include "proxy/decision/tools/taint_source.h"
#include "proxy/exchange/exchange_private.h"

static const char *describe_alert(struct http_decision *http)
{
    const char *text = suspicion_describe(&http->base, &http->base.suspicion);
    const struct policy_tool *tool = gate_is_call(http) ? http->call->tool : NULL;
    if (!tool || tool->kind != TOOL_READ_FILE)
        return text;
    slice path = decision_masked_text(&http->base, http->call->target);
    const char *named = arena_format(&http->base.arena, "%s, in the file %.*s", text, SLICE_ARGS(path));
    return named ? named : text;
}

void exchange_report_injection(struct exchange *exchange)
{
    struct decision *decision = &exchange->http.base;
    if (!decision->suspicion.hit.rule)
        return;
    bool taints = !decision->suspicion.is_withheld &&
                  exchange->caller.compiled->policy->on_injection != ON_INJECTION_ALERT;
    if (taints)
        taint_source_note(&exchange->http);
    bool was_clean = taints && task_taint(exchange->caller.task);
    if (!exchange->has_alerted || was_clean) /* so that one stream cannot flood the log */
        exchange_record(exchange, EVENT_INJECTION, describe_alert(&exchange->http));
    if (was_clean)
        exchange_record(exchange, EVENT_TAINT, "the task read a suspected injection");
    exchange->has_alerted = true;
    exchange->has_tainted |= taints;
    decision->suspicion = (struct suspicion){ 0 };
}

void exchange_classify(struct exchange *exchange)
{
    struct http_decision *http = &exchange->http;
    if (exchange->sample.len == 0 || exchange->has_tainted)
        return;
    struct host host = gate_masked_host(http, &http->head->url.host);
    struct event source = {
        .host = host_name(&host),
        .port = http->head->url.port,
        .path = decision_masked_path(&http->base, &http->head->url.host, http->head->url.path),
        .tool = gate_is_call(http) ? http->call->name : S(""),
    };
    exchange->port->actions->classify(exchange->port, exchange->caller.task, &source, &exchange->sample);
    buf_wipe(&exchange->sample);
}
