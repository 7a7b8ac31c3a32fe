#include "proxy/audit/report/summary.h"

#include "base/memory.h"
#include "proxy/audit/line_writer.h"
#include "proxy/audit/report/open_streams.h"
#include "proxy/audit/report/ranking.h"
#include "rules/advice.h"

#include <jansson.h>

#define BARS 96
#define HASTY_NS UINT64_C(2000000000) /* too soon to have read the call */
#define CANARY_WEIGHT ((uint64_t)1 << 48)
#define SECRET_WEIGHT ((uint64_t)1 << 47)

/* Each divides the next, so bars merge exactly. The last covers any date that a line can hold. */
static const uint64_t bar_seconds[] = {
    1, 5, 15, 60, 300, 900, 1800, 3600, 10800, 21600, 86400, 604800, 2419200, 31449600, 314496000, 3144960000
};

enum table {
    TASKS,
    DESTINATIONS,
    UPLOADS,
    FINDINGS,
    REFUSED,
    REASONS,
    TOOLS,
    NOTICES,
    APPROVERS,
    TABLE_COUNT,
};

static const struct {
    const char *name;
    const char *cells[RANKING_CELLS];
} tables[TABLE_COUNT] = {
    [TASKS] = { "tasks", { "task" } },
    [DESTINATIONS] = { "destinations", { "host" } },
    [UPLOADS] = { "uploads", { "task", "host" } },
    [FINDINGS] = { "findings",
                   { "task", "host", "kind", "pattern", "fingerprint", "outcome", "location", "layers",
                     "member", "event" } },
    [REFUSED] = { "refused_hosts", { "task", "host", "reason", "outcome", "rule", "request" } },
    [REASONS] = { "reasons", { "reason" } },
    [TOOLS] = { "tools", { "task", "tool" } },
    [NOTICES] = { "notices", { "task", "action", "message" } },
    [APPROVERS] = { "approvers", { "approver" } },
};

struct bar {
    uint64_t allowed, refused;
};

struct summary {
    struct ranking tables[TABLE_COUNT];
    struct row total;
    struct open_streams streams;
    uint64_t events, unenforced, unfinished, canaries, ignored, first_ms, last_ms;
    size_t scale;          /* in bar_seconds */
    struct bar bars[BARS]; /* a ring: bar number n, counted from 1970, is at n % BARS */
};

result summary_new(struct summary **out)
{
    *out = NEW(struct summary);
    return *out ? OK : FAIL(ERR_MEMORY);
}

void summary_free(struct summary *summary)
{
    for (size_t i = 0; summary && i < TABLE_COUNT; i++)
        ranking_free(&summary->tables[i]);
    if (summary)
        open_streams_free(&summary->streams);
    memory_free(summary);
}

static uint64_t bar_number(size_t scale, uint64_t time_ms)
{
    return time_ms / 1000 / bar_seconds[scale];
}

static void widen_bars(struct summary *summary)
{
    struct bar wider[BARS] = { 0 };
    size_t scale = summary->scale++;
    for (uint64_t n = bar_number(scale, summary->first_ms); n <= bar_number(scale, summary->last_ms); n++) {
        struct bar *into = &wider[n * bar_seconds[scale] / bar_seconds[scale + 1] % BARS];
        into->allowed += summary->bars[n % BARS].allowed;
        into->refused += summary->bars[n % BARS].refused;
    }
    memcpy(summary->bars, wider, sizeof wider);
}

static struct bar *bar_at(struct summary *summary, uint64_t time_ms)
{
    if (summary->first_ms == 0)
        summary->first_ms = summary->last_ms = time_ms;
    uint64_t first_ms = time_ms < summary->first_ms ? time_ms : summary->first_ms;
    uint64_t last_ms = time_ms > summary->last_ms ? time_ms : summary->last_ms;
    while (bar_number(summary->scale, last_ms) - bar_number(summary->scale, first_ms) >= BARS &&
           summary->scale + 1 < COUNT_OF(bar_seconds))
        widen_bars(summary);
    summary->first_ms = first_ms;
    summary->last_ms = last_ms;
    return &summary->bars[bar_number(summary->scale, time_ms) % BARS];
}

static uint64_t count_of(const struct event *event)
{
    return event->count > 0 && event_has_decision(event->action) ? event->count : 1;
}

static void count_in(struct row *row, const struct event *event)
{
    row->count += count_of(event);
    row->refused += event_is_refusal(event) ? count_of(event) : 0;
    row->findings += event->finding_count;
    row->sent += event_bytes_sent(event);
    row->received += event_is_refusal(event) ? 0 : event->response_bytes;
    row->last_ms = event->time_ms > row->last_ms ? event->time_ms : row->last_ms;
}

struct entry {
    enum table table;
    uint64_t weight;
    size_t key_count;
    slice cells[RANKING_CELLS];
};

static result enter(struct summary *summary, const struct event *event, const struct entry *entry)
{
    struct row *row;
    TRY(ranking_row(&summary->tables[entry->table], entry->cells, entry->key_count, RANKING_CELLS, &row));
    count_in(row, event);
    row->weight += entry->weight;
    return OK;
}

static slice outcome_of(const struct event *event)
{
    if (event->decision == EVENT_DENY)
        return event->not_enforced ? S("allowed") : S("refused");
    return event->decision == EVENT_REDACT ? S("masked") : S("allowed");
}

static result enter_findings(struct summary *summary, const struct event *event, slice host)
{
    char id[EVENT_ID_SIZE];
    for (size_t i = 0; i < event->finding_count + event->ignored_count; i++) {
        const struct event_finding *finding =
            i >= event->finding_count ? &event->ignored[i - event->finding_count] : &event->findings[i];
        bool is_ignored = i >= event->finding_count && !event_finding_alerts(finding);
        summary->ignored += is_ignored;
        summary->canaries += finding->is_canary;
        struct entry entry = { FINDINGS, .key_count = 6,
                               .cells = { event->task, event->tool.len > 0 ? event->tool : host,
                                          finding->is_canary ? S("canary") : S("secret"), finding->pattern,
                                          finding->fingerprint, is_ignored ? S("ignored") : outcome_of(event),
                                          finding->location, finding->layers, finding->member,
                                          slice_of(event_id_format(event->id, id)) } };
        struct row *row;
        TRY(ranking_row(&summary->tables[FINDINGS], entry.cells, entry.key_count, RANKING_CELLS, &row));
        count_in(row, event);
        row->weight =
            row->count + (finding->is_canary ? CANARY_WEIGHT : 0) + (is_ignored ? 0 : SECRET_WEIGHT);
    }
    return OK;
}

static bool is_about_destination(enum reason reason)
{
    return (reason >= REASON_HOST_NOT_ALLOWED && reason <= REASON_REDIRECT_NOT_ALLOWED) ||
           reason == REASON_PACKET_BLOCKED;
}

/* The host that was refused. For a redirect or a relayed URL it differs from the request's own `host`. */
static slice refused_host(const struct event *event, slice host)
{
    if (event->reason == REASON_REDIRECT_NOT_ALLOWED && event->redirect_host.len > 0)
        return event->redirect_host;
    return event->relay_host.len > 0 ? event->relay_host : host;
}

/* The rule that admits what was refused; empty where none does. It lies in `advice`. */
static slice rule_for(const struct event *event, struct advice *advice)
{
    struct host host;
    struct facts facts = { .host = &host };
    enum reason reason = event->reason;
    if (event->tool.len > 0) /* a tool's own requests do not follow egress.allow */
        return S("");
    if (reason == REASON_REDIRECT_NOT_ALLOWED || event->relay_host.len > 0) {
        reason = REASON_HOST_NOT_ALLOWED;
    } else {
        facts.port = event->port;
        facts.method = slice_equal(event->method, S("CONNECT")) || event->truncated ? S("") : event->method;
        facts.path = event->path;
        facts.payload = event_payload(event);
        facts.addresses = &event->address;
        facts.address_count = event->address.family != 0;
    }
    slice name = refused_host(event, event->host);
    host = (struct host){ .len = (uint8_t)size_min(name.len, HOST_NAME_MAX_LEN) };
    if (!failed(address_parse(name, &host.address)))
        memcpy(host.name, name.ptr, host.len);
    else if (failed(host_parse(name, &host, NULL)))
        return S("");
    advice_rule_for(reason, &facts, advice);
    return slice_of(advice->rule);
}

static result enter_refusal(struct summary *summary, const struct event *event, slice host)
{
    slice reason = slice_of(reason_name(event->reason));
    TRY(enter(summary, event, &(struct entry){ REASONS, count_of(event), 1, { reason } }));
    /* A tool call's host is the API's or the MCP server's, and was not what was refused. */
    if (host.len == 0 || !is_about_destination(event->reason) || event->action == EVENT_TOOL_CALL)
        return OK;
    host = refused_host(event, host);
    struct advice advice;
    uint8_t request[256];
    struct line_writer writer = { .at = request, .end = request + sizeof request, .text_limit = 100 };
    line_writer_text(&writer,
                     event->method.len > 0 ? event->method : slice_of(event_action_name(event->action)));
    line_writer_put(&writer, S(" "));
    line_writer_text(&writer, event->path);
    return enter(summary, event,
                 &(struct entry){ REFUSED,
                                  count_of(event),
                                  5,
                                  { event->task, host, reason, outcome_of(event), rule_for(event, &advice),
                                    slice_trim(slice_at(request, (size_t)(writer.at - request))) } });
}

/* The host or address, with its port unless that is a usual one. */
static slice destination_of(const struct event *event, struct line_writer *writer)
{
    const uint8_t *start = writer->at;
    char address[ADDRESS_TEXT_SIZE];
    slice host = event->host;
    if (host.len == 0 && event->address.family != 0)
        host = slice_of(address_format(&event->address, address));
    bool has_port = host.len > 0 && event->port != 0 && event->port != 80 && event->port != 443;
    bool needs_brackets = has_port && host.ptr[0] != '[' && slice_contains(host, S(":"));
    line_writer_put(writer, needs_brackets ? S("[") : S(""));
    line_writer_text(writer, host);
    if (has_port) {
        line_writer_put(writer, needs_brackets ? S("]:") : S(":"));
        line_writer_number(writer, event->port);
    }
    return slice_at(start, (size_t)(writer->at - start));
}

static result add_decision(struct summary *summary, const struct event *event)
{
    uint8_t text[320];
    slice host = destination_of(
        event, &(struct line_writer){ .at = text, .end = text + sizeof text, .text_limit = 256 });
    uint64_t count = count_of(event);
    count_in(&summary->total, event);
    summary->unenforced += event->decision == EVENT_DENY && event->not_enforced ? count : 0;
    TRY(enter(summary, event, &(struct entry){ TASKS, count, 1, { event->task } }));
    if (event->action == EVENT_TOOL_CALL)
        TRY(enter(summary, event, &(struct entry){ TOOLS, count, 2, { event->task, event->tool } }));
    if (host.len > 0 && !event_is_refusal(event))
        TRY(enter(summary, event, &(struct entry){ DESTINATIONS, count, 1, { host } }));
    if (host.len > 0 && event_bytes_sent(event) > 0)
        TRY(enter(summary, event,
                  &(struct entry){ UPLOADS, event_bytes_sent(event), 2, { event->task, host } }));
    if (event->decision == EVENT_DENY)
        TRY(enter_refusal(summary, event, host));
    return enter_findings(summary, event, host);
}

static result add_approval(struct summary *summary, const struct event *event)
{
    struct row *row;
    TRY(ranking_row(&summary->tables[APPROVERS], &event->approval.approver, 1, 1, &row));
    count_in(row, event);
    row->weight++;
    bool approves = slice_equal(event->approval.answer, S("approve"));
    row->approved += approves;
    row->hasty += approves && event->duration_ns < HASTY_NS;
    row->declined += slice_equal(event->approval.answer, S("decline"));
    row->revoked += slice_equal(event->approval.answer, S("revoke"));
    row->granted += slice_equal(event->approval.answer, S("allow"));
    return OK;
}

result summary_add(struct summary *summary, const struct event *event)
{
    struct bar undated = { 0 }, *bar = event->time_ms > 0 ? bar_at(summary, event->time_ms) : &undated;
    summary->events++;
    TRY(open_streams_see(&summary->streams, event));
    if (event->action == EVENT_STREAM_OPENED || event->is_routine) /* a stream counts at its end */
        return OK;
    if (event_has_decision(event->action)) {
        *(event_is_refusal(event) ? &bar->refused : &bar->allowed) += count_of(event);
        return add_decision(summary, event);
    }
    if (event->approval.approver.len > 0)
        return add_approval(summary, event);
    if (!event_is_alert(event) && event->action != EVENT_TAINT)
        return OK;
    return enter(
        summary, event,
        &(struct entry){ NOTICES,
                         (uint64_t)event_severity(event),
                         3,
                         { event->task, slice_of(event_action_name(event->action)), event->message } });
}

static result add_unfinished(void *context, const struct event *event)
{
    struct summary *summary = context;
    summary->unfinished++;
    if (event->time_ms > 0)
        bar_at(summary, event->time_ms)->allowed++;
    return add_decision(summary, event);
}

static json_int_t whole(uint64_t number)
{
    return number > INT64_MAX ? INT64_MAX : (json_int_t)number;
}

static json_t *time_json(uint64_t time_ms)
{
    uint8_t text[32];
    struct line_writer writer = { .at = text, .end = text + sizeof text };
    line_writer_timestamp(&writer, time_ms);
    return time_ms > 0 ? json_stringn((const char *)text, (size_t)(writer.at - text)) : json_null();
}

/* These two take `value`, and give NULL, having freed the container, if either is NULL or memory runs out. */
static json_t *with_member(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *with_item(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *with_counts(json_t *object, const struct row *row)
{
    object = with_member(object, "count", json_integer(whole(row->count)));
    object = with_member(object, "allowed", json_integer(whole(row->count - row->refused)));
    object = with_member(object, "refused", json_integer(whole(row->refused)));
    object = with_member(object, "findings", json_integer(whole(row->findings)));
    object = with_member(object, "bytes_sent", json_integer(whole(row->sent)));
    object = with_member(object, "bytes_received", json_integer(whole(row->received)));
    return with_member(object, "last", time_json(row->last_ms));
}

static json_t *with_answers(json_t *object, const struct row *row)
{
    object = with_member(object, "approved", json_integer(whole(row->approved)));
    object = with_member(object, "under_two_seconds", json_integer(whole(row->hasty)));
    object = with_member(object, "declined", json_integer(whole(row->declined)));
    object = with_member(object, "tasks_revoked", json_integer(whole(row->revoked)));
    object = with_member(object, "hosts_allowed", json_integer(whole(row->granted)));
    return with_member(object, "last", time_json(row->last_ms));
}

static json_t *table_json(struct summary *summary, enum table table)
{
    struct ranking *ranking = &summary->tables[table];
    const char *const *names = tables[table].cells;
    ranking_sort(ranking);
    json_t *rows = json_array();
    for (size_t i = 0; i < ranking->count && i < SUMMARY_ROWS; i++) {
        json_t *row = json_object();
        for (size_t cell = 0; cell < RANKING_CELLS && names[cell]; cell++)
            row = with_member(row, names[cell], json_string(ranking->rows[i]->cells[cell]));
        rows = with_item(rows, (table == APPROVERS ? with_answers : with_counts)(row, ranking->rows[i]));
    }
    return json_pack("{sI sI sb so}", "row_count", whole(ranking->count), "omitted",
                     whole(ranking->count - json_array_size(rows)), "exact", !ranking->has_forgotten, "rows",
                     rows);
}

static json_t *timeline_json(const struct summary *summary)
{
    uint64_t seconds = bar_seconds[summary->scale], first = bar_number(summary->scale, summary->first_ms);
    uint64_t count = summary->first_ms > 0 ? bar_number(summary->scale, summary->last_ms) - first + 1 : 0;
    json_t *bars = json_array();
    for (uint64_t n = first; n < first + count && n < first + BARS; n++)
        bars = with_item(bars, json_pack("{so sI sI}", "start", time_json(n * seconds * 1000), "allowed",
                                         whole(summary->bars[n % BARS].allowed), "refused",
                                         whole(summary->bars[n % BARS].refused)));
    return json_pack("{sI so}", "bar_seconds", whole(seconds), "bars", bars);
}

json_t *summary_json(struct summary *summary)
{
    if (failed(open_streams_drain(&summary->streams, add_unfinished, summary)))
        return NULL;
    json_t *totals = json_pack("{sI sI sI sI sI}", "events", whole(summary->events), "unenforced",
                               whole(summary->unenforced), "canaries", whole(summary->canaries), "ignored",
                               whole(summary->ignored), "unfinished", whole(summary->unfinished));
    json_t *all =
        json_pack("{so so so so}", "from", time_json(summary->first_ms), "to", time_json(summary->last_ms),
                  "totals", with_counts(totals, &summary->total), "timeline", timeline_json(summary));
    for (size_t i = 0; i < TABLE_COUNT; i++)
        all = with_member(all, tables[i].name, table_json(summary, i));
    return all;
}
