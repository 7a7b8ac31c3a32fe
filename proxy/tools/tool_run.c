/* The stages of a tool run, which acts as the origin's side of its relay. */
#include "base/memory.h"
#include "dlp/long_texts.h"
#include "proxy/pep/compiled_tools.h"
#include "proxy/tools/tool_run_private.h"

#include <stdio.h>

enum {
    PIECE_BYTES = 64 * KIB,
    HELD_COPIES = 4, /* output is also held cleaned, and escaped as JSON */
};

void tool_run_release(struct tool_run *run)
{
    if (--run->holders > 0)
        return;
    job_cancel(&run->job);
    answer_free(&run->answer);
    buf_wipe(&run->tool_result.output);
    buf_wipe(&run->tool_result.errors);
    document_free(&run->tool_result.dropped);
    if (run->task)
        quota_give(task_memory(run->task), run->charged);
    task_release(run->task);
    compiled_policy_release(run->compiled);
    arena_free(&run->arena);
    memory_free(run);
}

result tool_run_refuse(struct tool_run *run, enum reason reason, const char *advice, const char *format, ...)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    va_list values;
    va_start(values, format);
    result outcome = buf_format_list(&text, format, values);
    va_end(values);
    const char *message = failed(outcome) ? NULL : arena_text(&run->arena, buf_slice(&text));
    run->tool_result.denial = (struct denial){ reason, 0, message ? message : reason_name(reason), advice };
    return FAIL(ERR_DENIED);
}

result tool_run_keep(struct tool_run *run, slice bytes)
{
    size_t limit = tool_result_limit(run->tool);
    if (bytes.len > limit - run->tool_result.output.len)
        return tool_run_refuse(
            run, REASON_LIMIT_EXCEEDED,
            arena_format(&run->arena, "raise tools.%s.max_response_bytes", run->tool->name),
            "the result is over the limit of %zu bytes", limit);
    TRY(quota_take(task_memory(run->task), HELD_COPIES * bytes.len));
    run->charged += HELD_COPIES * bytes.len;
    return buf_put(&run->tool_result.output, bytes);
}

static void note_failure(struct tool_run *run, result outcome)
{
    if (failed(outcome) && run->tool_result.denial.reason == REASON_NONE)
        run->tool_result.denial =
            (struct denial){ REASON_LIMIT_EXCEEDED, 429, "the proxy has no room for the result",
                             "try again with fewer calls at once" };
}

static void write_in_pool(struct offload *offload)
{
    struct tool_run *run = CONTAINER_OF(offload, struct tool_run, offload);
    struct scanner *scanner = NULL;
    result outcome = scanner_new_for_long_texts(&scanner);
    if (!failed(outcome) && run->tool->kind == TOOL_READ_FILE)
        outcome = file_gather(run, scanner);
    else if (!failed(outcome) && run->tool->memory_namespace)
        outcome = memory_gather(run);
    note_failure(run, failed(outcome) ? outcome : result_write(run, scanner));
    scanner_free(scanner);
}

static void begin_answer(struct tool_run *run)
{
    run->stage = TOOL_RUN_REPORTING;
    if (run->http)
        scheduler_soon(&run->worker->scheduler, &run->job);
}

static void on_written(struct offload *offload)
{
    struct tool_run *run = CONTAINER_OF(offload, struct tool_run, offload);
    begin_answer(run);
    tool_run_release(run);
}

void tool_run_gathered(struct tool_run *run, result outcome)
{
    INVARIANT(run->stage == TOOL_RUN_GATHERING);
    note_failure(run, outcome);
    if (failed(outcome) || !run->http) {
        begin_answer(run);
        return;
    }
    run->stage = TOOL_RUN_WRITING;
    run->holders++;
    run->offload = (struct offload){ write_in_pool, on_written, run->task };
    offload_start(&run->worker->offloads, &run->offload);
}

static void start(struct tool_run *run)
{
    const struct call_decision *call = run->http->call;
    run->stage = TOOL_RUN_GATHERING;
    run->task = task_hold(gate_task(run->http));
    run->compiled = compiled_policy_hold(call->base.caller->compiled);
    run->tool = call->tool;
    run->tool_result.is_untrusted = call->tool->is_untrusted_source;
    result outcome = arena_copy(&run->arena, call->target, &run->target);
    bool waits = !failed(outcome) && run->tool->kind != TOOL_READ_FILE && !run->tool->memory_namespace;
    if (waits)
        outcome = run->tool->kind == TOOL_RUN_SHELL ? shell_start(run) : fetch_start(run);
    if (!waits || failed(outcome))
        tool_run_gathered(run, outcome);
}

static void report(struct tool_run *run)
{
    struct http_decision *http = run->http;
    struct tool_result *tool_result = &run->tool_result;
    run->stage = TOOL_RUN_ANSWERING;
    if (tool_result->output_finding.pattern)
        decision_add_finding(&http->base, &tool_result->output_finding, "result");
    if (tool_result->errors_finding.pattern)
        decision_add_finding(&http->base, &tool_result->errors_finding, "result");
    if (tool_result->denial.reason == REASON_NONE &&
        failed(injection_raise(&http->base, &tool_result->suspicion)))
        tool_result->denial = http->base.denial;
    if (tool_result->denial.reason == REASON_NONE) {
        injection_sample(&http->base, buf_slice(&tool_result->output));
        injection_sample(&http->base, buf_slice(&tool_result->errors));
        http->base.redacted |= tool_result->output_finding.pattern || tool_result->errors_finding.pattern;
        /* The exchange then taints the task, and waits until that is on disk. */
        http->verdict.treatment.untrusted |= tool_result->is_untrusted;
        return;
    }
    if (tool_result->did_nothing)
        task_refund(gate_task(http), BUDGET_TOOL_CALLS, 1);
    relay_refuse(run->side.relay, NULL, &tool_result->denial);
}

static void deliver(struct tool_run *run)
{
    struct answer *answer = &run->answer;
    struct sink *sink = run->side.sink;
    while (sink->wants(sink)) {
        struct flow_event event = { FLOW_HEAD, answer->head };
        if (!answer->head) {
            event.data = slice_take(buf_slice(&answer->body), PIECE_BYTES);
            event.kind = event.data.len > 0 ? FLOW_DATA : FLOW_END;
            buf_consume(&answer->body, event.data.len);
        }
        answer->head = NULL;
        sink->take(sink, &event);
    }
}

static void on_turn(struct job *job)
{
    struct tool_run *run = CONTAINER_OF(job, struct tool_run, job);
    if (run->stage == TOOL_RUN_NEW)
        start(run);
    else if (run->stage == TOOL_RUN_REPORTING)
        report(run);
    if (run->stage == TOOL_RUN_ANSWERING)
        deliver(run);
}

/* The gate has already read the whole request. */
static result ignore_event(struct side *side, const struct flow_event *event)
{
    (void)side;
    (void)event;
    return OK;
}

static bool has_room(struct side *side)
{
    (void)side;
    return true;
}

static void wake(struct side *side)
{
    struct tool_run *run = CONTAINER_OF(side, struct tool_run, side);
    scheduler_soon(&run->worker->scheduler, &run->job);
}

static void release(struct side *side)
{
    struct tool_run *run = CONTAINER_OF(side, struct tool_run, side);
    run->http = NULL;
    job_cancel(&run->job);
    fetch_stop(run);
    if (offload_cancel(&run->offload))
        run->holders--;
    tool_run_release(run);
}

static const struct side_kind side_kind = { ignore_event, has_room, wake, release };

result tool_run_open(struct worker *worker, struct http_decision *http, struct side **out)
{
    struct tool_run *run = NEW(struct tool_run);
    if (!run)
        return FAIL(ERR_MEMORY);
    run->side.kind = &side_kind;
    run->worker = worker;
    run->http = http;
    run->job.run = on_turn;
    run->holders = 1;
    if (http->call->answer.head) {
        run->stage = TOOL_RUN_ANSWERING;
        run->answer = http->call->answer;
        http->call->answer = (struct answer){ 0 };
    }
    wake(&run->side);
    *out = &run->side;
    return OK;
}
