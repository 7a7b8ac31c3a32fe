/* What the exchange does about suspected injection: the alert, the taint, and the classifier's copy. */
#include "proxy/decision/tools/taint_source.h"
#include "proxy/exchange/exchange_private.h"

#define SUBJECT_MAX_BYTES 512

/* The file or page that a call asked for, masked; or empty. A URL's query is left out of the log. */
static slice call_subject(struct http_decision *http)
{
    static const char *const keys[] = { "path", "file_path", "url", "uri" };
    const struct call_decision *call = http->call;
    slice subject = call->tool && call->tool->kind == TOOL_READ_FILE ? call->target : S("");
    for (size_t i = 0; i < COUNT_OF(keys) && subject.len == 0 && call->arguments; i++) {
        const struct value *value = value_get(call->arguments, slice_of(keys[i]));
        subject = value_is(value, VALUE_STRING) ? value->text : S("");
    }
    subject = decision_masked_text(&http->base, subject.len > 0 || call->is_call ? subject : call->mcp.name);
    return slice_take(slice_contains(subject, S("://")) ? slice_split(&subject, '?') : subject,
                      SUBJECT_MAX_BYTES);
}

static struct event describe_source(struct http_decision *http, struct host *host)
{
    *host = gate_masked_host(http, &http->head->url.host);
    struct event source = {
        .host = host_name(host),
        .port = http->head->url.port,
        .path = decision_masked_path(&http->base, &http->head->url.host, http->head->url.path),
        .tool = gate_is_call(http) ? http->call->name : S(""),
    };
    slice subject = http->call ? call_subject(http) : S("");
    source.message = slice_of(arena_format(
        &http->base.arena, "%.*s%.*s%s%.*s%s", SLICE_ARGS(source.tool.len ? source.tool : source.host),
        SLICE_ARGS(source.tool.len ? S("") : source.path), subject.len ? " (" : "", SLICE_ARGS(subject),
        subject.len ? ")" : ""));
    return source;
}

static const char *describe_alert(struct http_decision *http)
{
    struct host host;
    slice source = describe_source(http, &host).message;
    const char *text = suspicion_describe(&http->base, &http->base.suspicion);
    const char *named = arena_format(&http->base.arena, "%s, from %.*s%s", text, SLICE_ARGS(source),
                                     http->base.suspicion.is_withheld ? "; the task did not receive it" : "");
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
    if (taints && !exchange->http.verdict.treatment.untrusted)
        injection_note_taint(exchange->caller.task);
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
    struct host host;
    struct event source = describe_source(http, &host);
    exchange->port->actions->classify(exchange->port, exchange->caller.task, &source, &exchange->sample);
    buf_wipe(&exchange->sample);
}
