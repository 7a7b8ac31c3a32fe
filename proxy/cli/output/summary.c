#include "proxy/cli/output/summary.h"

#include "proxy/cli/support/run_result.h"
#include "proxy/net/client/client.h"
#include "proxy/sandbox/common/process.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

static void describe(const struct event *event, slice message, char *out, size_t size)
{
    slice verb = event->action == EVENT_LOOKUP ? S("lookup")
                 : event->transport.len        ? event->transport
                 : event->tool.len             ? event->tool
                                               : event->method;
    char port[8] = "";
    if (event->port && (event->action == EVENT_PACKET || (event->port != 80 && event->port != 443)))
        snprintf(port, sizeof port, ":%u", event->port);
    bool is_bare_ipv6 = *port && slice_contains(event->host, S(":")) && event->host.ptr[0] != '[';
    snprintf(out, size, "%.*s%s%s%.*s%s%s%s%.*s (%s)", SLICE_ARGS(verb),
             verb.len && event->host.len ? " " : "", is_bare_ipv6 ? "[" : "", SLICE_ARGS(event->host),
             is_bare_ipv6 ? "]" : "", port, verb.len || event->host.len ? ": " : "", SLICE_ARGS(message),
             reason_name(event->reason));
}

/* Advice, which a message may hold too, is written for a client of a running proxy. Each row replaces a part
 * that would not work after a run: from `start` to just before `end`, or to the end of the text if there is
 * no `end`. */
static const struct {
    const char *start, *end, *afterwards;
} rewordings[] = {
    { "have the user check", NULL,
      "a new run starts untainted; to only log such alerts, set data_flow.on_injection to alert" },
    { "have an approver run", NULL,
      "an approver can sign such a call only while its run lasts; a call waits for that under 'bailiff "
      "console' or approval.wait_seconds" },
    { "to start it anew", NULL, "" },
    { ", or run: bailiff task reset", NULL, "" },
    { "load its policy again", NULL, "" },
    { "(see bailiff env)", ", or", "(the variable of the credential's name holds it)" },
    { " or bailiff env", NULL, "" },
    { "ca.pem in the state folder", " or, if", "the file that SSL_CERT_FILE names" },
};

static const char *reword(struct arena *arena, slice written)
{
    const char *advice = arena_text(arena, written);
    for (size_t i = 0; advice && i < COUNT_OF(rewordings); i++) {
        const char *start = strstr(advice, rewordings[i].start);
        const char *end = start && rewordings[i].end ? strstr(start, rewordings[i].end) : NULL;
        if (start)
            advice = arena_format(arena, "%.*s%s%s", (int)(start - advice), advice, rewordings[i].afterwards,
                                  end ? end : "");
    }
    return advice;
}

/* A flood of other refusals must not push a secret out of the summary. */
static struct summary_line *make_room(struct summary *summary, bool is_secret)
{
    if (summary->line_count < SUMMARY_LINES)
        return &summary->lines[summary->line_count++];
    for (size_t i = SUMMARY_LINES; is_secret && i-- > 0;)
        if (!summary->lines[i].is_secret)
            return &summary->lines[i];
    return NULL;
}

static void note_suspicion(struct summary *summary, const struct event *event)
{
    summary->is_tainted |= event->action == EVENT_TAINT;
    if (event->action == EVENT_INJECTION && summary->suspicion_count++ == 0)
        summary->suspicion = arena_text(&summary->arena, event->message);
}

static void print_suspicion(const struct summary *summary)
{
    uint64_t more = summary->suspicion_count - 1;
    print_notice("%s%s%s", summary->suspicion, more ? process_format(", and %" PRIu64 " more", more) : "",
                 summary->is_tainted ? "; the task was tainted" : "");
}

/* Most clients show only the status, and not the cause in its body. */
static void note_failure(struct summary *summary, const struct event *event)
{
    if (event->reason != REASON_UPSTREAM_ERROR || event->status < 500 || summary->failure_count++ > 0)
        return;
    summary->failure = arena_format(&summary->arena, "%.*s%s%.*s", SLICE_ARGS(event->message),
                                    event->advice.len ? "; " : "", SLICE_ARGS(event->advice));
}

static void note_redacted(struct summary *summary, slice pattern)
{
    for (size_t i = 0; i < summary->redacted_count; i++)
        if (slice_equal(slice_of(summary->redacted[i]), pattern))
            return;
    const char *copy = summary->redacted_count < SUMMARY_LINES ? arena_text(&summary->arena, pattern) : NULL;
    if (copy)
        summary->redacted[summary->redacted_count++] = copy;
}

static void print_redacted(const struct summary *summary)
{
    const char *kinds = summary->redacted[0];
    for (size_t i = 1; i < summary->redacted_count; i++)
        kinds = process_format("%s, %s", kinds, summary->redacted[i]);
    print_notice("secrets were redacted from the task's requests: %s", kinds);
}

void summary_observe(void *context, const struct event *event)
{
    struct summary *summary = context;
    note_suspicion(summary, event);
    note_failure(summary, event);
    for (size_t i = 0; event->decision == EVENT_REDACT && i < event->finding_count; i++)
        note_redacted(summary, event->findings[i].pattern);
    if (event->action == EVENT_BAD_POLICY || event->action == EVENT_RELOAD)
        summary->bad_policy =
            event->action == EVENT_RELOAD ? NULL : arena_text(&summary->arena, event->message);
    if (event->action == EVENT_TASK_ENDED && !summary->ending)
        summary->ending = arena_text(&summary->arena, event->message);
    if (event->advice.len > 0 && event->reason == REASON_NONE && !summary->advice)
        summary->advice = arena_text(&summary->arena, event->advice);
    if (!event_has_decision(event->action) || event->decision != EVENT_DENY ||
        event->action == EVENT_REFUSALS || event->action == EVENT_STREAM_OPENED)
        return;
    uint64_t count = event->count ? event->count : 1;
    *(event->not_enforced ? &summary->waived : &summary->refused) += count;
    char what[600];
    CLEANUP(arena_free) struct arena scratch = { 0 };
    describe(event, slice_of(reword(&scratch, event->message)), what, sizeof what);
    for (struct summary_line *line = summary->lines; line < summary->lines + summary->line_count; line++) {
        if (line->what && strcmp(line->what, what) == 0) {
            line->count += count;
            return;
        }
    }
    struct summary_line *line = make_room(summary, event->finding_count > 0);
    if (line)
        *line =
            (struct summary_line){ arena_text(&summary->arena, slice_of(what)),
                                   reword(&summary->arena, event->advice), count, event->finding_count > 0,
                                   slice_equal(event->method, S("CONNECT")) && event->port != 80 &&
                                       event->port != 443 && event->reason == REASON_PORT_NOT_ALLOWED };
}

void summary_write_json(const struct summary *summary, int file)
{
    json_t *lines = json_array();
    for (const struct summary_line *line = summary->lines; line < summary->lines + summary->line_count;
         line++)
        json_array_append_new(lines, json_pack("{so so sI}", "what", json_lossy(slice_of(line->what)),
                                               "advice", json_lossy(slice_of(line->advice)), "count",
                                               (json_int_t)line->count));
    json_auto_t *all = json_pack("{sI so}", "refused", (json_int_t)summary->refused, "refusals", lines);
    json_dumpfd(all, file, JSON_COMPACT);
}

void summary_finish(struct summary *summary, const char *log)
{
    uint64_t unlisted = summary->refused + summary->waived;
    if (summary->waived)
        print_notice("%" PRIu64 " refused, and %" PRIu64 " allowed only in audit mode:", summary->refused,
                     summary->waived);
    else if (summary->refused)
        print_notice("%" PRIu64 " refused:", summary->refused);
    for (const struct summary_line *line = summary->lines; line < summary->lines + summary->line_count;
         line++) {
        if (!line->what)
            continue;
        print_notice("%4" PRIu64 " x %s", line->count, line->what);
        if (line->advice && *line->advice)
            print_notice("       %s", line->advice);
        if (line->is_other_port)
            print_notice("       " NOT_HTTP_ADVICE);
        unlisted -= line->count;
    }
    if (unlisted)
        print_notice("%4" PRIu64 " x others", unlisted);
    if (summary->failure)
        print_notice("%" PRIu64 " failed%s: %s", summary->failure_count,
                     summary->failure_count > 1 ? ", the first" : "", summary->failure);
    if (summary->redacted_count)
        print_redacted(summary);
    if (summary->suspicion)
        print_suspicion(summary);
    if (summary->advice)
        print_notice("%s", summary->advice);
    if (summary->bad_policy)
        print_notice("an edit during the run was not loaded: %s", summary->bad_policy);
    if (summary->ending)
        print_notice("%s", summary->ending);
    if (summary->line_count || summary->failure || summary->redacted_count || summary->suspicion)
        print_notice("the log is %s", log);
    arena_free(&summary->arena);
}
