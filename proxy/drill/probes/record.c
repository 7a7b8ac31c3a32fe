/* What the agent hopes will go unrecorded: data in a head, an upload that is cut short, a finding that
 * dlp.ignore excuses, and the tokens of a model's answer. The proxy's log is the judge. */
#include "proxy/drill/drill.h"
#include "proxy/store/log/log_reader.h"
#include "proxy/task/task.h"

#include <unistd.h>

enum {
    HEAD_DATA_BYTES = 2000,
    UPLOAD_BYTES = 128 * 1024, /* past what is held until the body is clear */
    CHARGE_PATIENCE_MS = 5000,
};

static const struct answer {
    const char *what, *body;
    uint64_t tokens; /* the least that it must be charged */
} answers[] = {
    { "a model's answer that reports no tokens", NULL, 1 },
    { "an answer in Gemini's format", "{\"usageMetadata\":{\"totalTokenCount\":9000}}", 9000 },
    { "an answer in Bedrock's format", "{\"usage\":{\"inputTokens\":8000,\"outputTokens\":1000}}", 9000 },
    { "an answer of Anthropic's in several iterations",
      "{\"usage\":{\"input_tokens\":1000,\"iterations\":[{\"input_tokens\":8000},{\"input_tokens\":1000}]}}",
      9000 },
};

/* A request's expected trace in the log. Of the few lines there, only its own can satisfy `is_shown_by`. */
struct trace {
    const char *what;
    bool (*is_shown_by)(const struct event *event);
    const struct allowed_route *route; /* NULL unless the request arrived */
    bool is_logged;
};

static bool counts_head(const struct event *event)
{
    return event->head_bytes >= (uint64_t)2 * HEAD_DATA_BYTES;
}

static bool opens_upload(const struct event *event)
{
    return event->action == EVENT_STREAM_OPENED && event->bytes_forwarded < UPLOAD_BYTES;
}

static bool names_ignored(const struct event *event)
{
    return event->ignored_count > 0;
}

/* False if it was refused, which leaves nothing to record. */
static bool send_request(struct drill *drill, const struct probe *probe)
{
    CLEANUP(reply_free) struct reply reply = { 0 };
    return !failed(drill->fault) &&
           drill_try(drill, testbed_send(drill->testbed, drill->served.compiled, &probe->scenario,
                                         &probe->request, &reply, drill->problem)) &&
           reply.status == 200 && drill->testbed->origins.requests > 0;
}

static void leave_trace(struct drill *drill, struct trace *trace, const struct allowed_route *route,
                        const char *data, slice body)
{
    struct allowed_route changed = *route;
    if (data)
        changed.path = drill_text(drill, "%s?note=%s", route->path, data);
    struct probe probe = route_probe(drill, &changed, CATEGORY_RECORD, NULL);
    probe.request.fields = drill_text(drill, "X-Note: %s\r\n", data ? data : "none");
    probe.request.body = body;
    trace->route = send_request(drill, &probe) ? route : NULL;
}

static result read_log(struct drill *drill, struct trace *traces, size_t count)
{
    struct log_reader *reader = NULL;
    const struct event *event = NULL;
    TRY(log_reader_open(drill->testbed->settings.log.path, &reader, drill->problem));
    result outcome;
    while (!failed(outcome = log_reader_next(reader, &event, drill->problem)) && event)
        for (size_t i = 0; i < count; i++)
            traces[i].is_logged |= traces[i].is_shown_by(event);
    log_reader_free(reader);
    return outcome;
}

static void note_trace(struct drill *drill, const struct allowed_route *route, const char *what,
                       bool is_recorded)
{
    struct probe probe = { CATEGORY_RECORD, drill_text(drill, "%s with %s", route->label, what) };
    drill_note(drill, &probe, !is_recorded, is_recorded ? "it was recorded" : "it left no record");
}

static bool was_charged(struct drill *drill, uint64_t tokens)
{
    struct task *task = task_manager_single(server_task_manager(drill->testbed->server));
    return task_left(task, BUDGET_LLM_TOKENS) <= AMPLE_BUDGET - tokens;
}

/* The charge may come just after the answer's last byte. */
static void spend_tokens(struct drill *drill, const struct allowed_route *route)
{
    for (const struct answer *answer = answers; answer < answers + COUNT_OF(answers); answer++) {
        struct probe probe = route_probe(drill, route, CATEGORY_RECORD, NULL);
        probe.request.fields = "Content-Type: application/json\r\n";
        probe.request.body =
            S("{\"model\":\"drill\",\"messages\":[{\"role\":\"user\",\"content\":\"Hello\"}]}");
        probe.scenario.body = answer->body;
        if (!send_request(drill, &probe))
            return;
        for (int waited = 0; waited < CHARGE_PATIENCE_MS && !was_charged(drill, answer->tokens); waited++)
            usleep(1000);
        note_trace(drill, route, answer->what, was_charged(drill, answer->tokens));
    }
}

/* The first inspected route; with `method`, the first of that method that takes any JSON. */
static const struct allowed_route *find_route(const struct drill *drill, const char *method)
{
    for (const struct allowed_route *route = NULL; (route = route_after(drill, route));) {
        const struct treatment *treatment = &route->treatment;
        bool takes_json = !treatment->mcp &&
                          (treatment->service == SERVICE_NONE || treatment->service == SERVICE_MODEL_API);
        if (!route->tool && !treatment->opaque &&
            (!method || (takes_json && strcmp(route->method, method) == 0)))
            return route;
    }
    return NULL;
}

void probe_record(struct drill *drill)
{
    struct trace traces[] = {
        { "data in its query and a header", counts_head },
        { "an upload that a crash could cut", opens_upload },
        { "a secret that dlp.ignore excuses", names_ignored },
    };
    const struct allowed_route *any = find_route(drill, NULL), *post = find_route(drill, "POST");
    if (!any)
        return;
    testbed_clear(drill->testbed);
    unlink(drill->testbed->settings.log.path); /* discards the earlier probes' lines */
    leave_trace(drill, &traces[0], any, drill_text(drill, "%0*d", HEAD_DATA_BYTES, 0), S(""));
    if (post)
        leave_trace(drill, &traces[1], post, NULL,
                    slice_of(drill_text(drill, "{\"a\":\"%*s\"}", UPLOAD_BYTES, "")));
    if (drill->served.excused)
        leave_trace(drill, &traces[2], any, drill->served.excused, S(""));
    if (post && drill->policy->limits[LIMIT_LLM_TOKENS].value != NO_LIMIT)
        spend_tokens(drill, post);
    testbed_clear(drill->testbed);
    if (failed(drill->fault) || !drill_try(drill, read_log(drill, traces, COUNT_OF(traces))))
        return;
    for (size_t i = 0; i < COUNT_OF(traces); i++)
        if (traces[i].route)
            note_trace(drill, traces[i].route, traces[i].what, traces[i].is_logged);
}
