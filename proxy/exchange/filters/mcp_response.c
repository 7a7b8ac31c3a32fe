/* The filter for an MCP server's responses. A client matches answers to requests by id, on any stream, so
 * every message is checked. Each is held only until it is complete. */
#include "proxy/decision/tool_call.h"
#include "proxy/decision/tools/mcp.h"
#include "proxy/exchange/filters/filters.h"
#include "proxy/exchange/filters/mcp_documents.h"
#include "proxy/pep/content/events.h"
#include "proxy/pep/mcp/mcp.h"
#include "proxy/pep/mcp/mcp_memory.h"

#define BOM S("\xEF\xBB\xBF")
#define LOGGED_METHODS_BYTES 256

enum mcp_framing {
    FORM_UNKNOWN,
    FORM_JSON,
    FORM_EVENTS,
    FORM_OTHER,
};

struct mcp_filter {
    struct filter filter;
    struct mcp_viewer viewer;
    struct http_decision *http;
    struct digest server;
    enum mcp_framing form;
    bool may_be_events, may_be_json; /* to some client, judging by Content-Type and Accept */
    bool has_round;                  /* one call opens one round at most */
    bool has_listing;                /* the message at hand lists tools */
    struct suspicion suspicion;      /* of that message */
    struct buf json;
    struct event_reader events;
    struct documents_job documents; /* holds the present message; the filter pauses while it runs */
    struct buf unread;              /* what follows that message in the stream */
    size_t charged;                 /* to the task's memory */
};

/* If the schema cannot be kept, calls to the tool are refused. */
static const struct policy_tool *shows(struct mcp_viewer *viewer, const struct value *definition,
                                       const struct digest *digest)
{
    struct mcp_filter *self = CONTAINER_OF(viewer, struct mcp_filter, viewer);
    struct http_decision *http = self->http;
    const struct policy *policy = gate_latest(http)->policy;
    slice name = value_string(value_get(definition, S("name")));
    const struct policy_tool *tool = policy_find_tool(policy, name);
    self->has_listing = true;
    if (!tool_is_offered(policy, tool))
        return NULL;
    mcp_note_listed(gate_task(http), &self->server, name, digest);
    if (tool->has_sha256 && slice_equal(digest_slice(digest), digest_slice(&tool->sha256))) {
        const struct value *schema = value_get(definition, S("inputSchema"));
        return failed(mcp_keep_schema(task_mcp_memory(gate_task(http)), digest, schema)) ? NULL : tool;
    }
    if (http->base.withheld.reason == REASON_NONE)
        http->base.withheld = (struct denial){
            REASON_TOOL_CHANGED,
            .message = arena_format(&http->base.arena, "the tool %s was left out of a listing: it has %s",
                                    tool->name, tool->has_sha256 ? "changed since it was pinned" : "no pin"),
            .advice = "review it with bailiff pin, and put its sha256 in the policy",
        };
    return NULL;
}

static bool lists(slice list, slice word)
{
    while (list.len > 0)
        if (slice_equal(slice_split(&list, ','), word))
            return true;
    return false;
}

/* A request can come on a stream that has tainted nothing so far. Only a method's first use on a stream is
 * logged, so that an open stream's memory does not grow. */
static void see_request(struct mcp_viewer *viewer, slice method, bool is_offered)
{
    struct mcp_filter *self = CONTAINER_OF(viewer, struct mcp_filter, viewer);
    struct http_decision *http = self->http;
    slice seen = http->mcp_server_methods;
    if (is_offered && (viewer->is_untrusted || viewer->offer->untrusted))
        viewer->is_untrusted = http->verdict.treatment.untrusted = true;
    if (!is_offered && http->base.withheld.reason != REASON_TOOL_NOT_ALLOWED)
        http->base.withheld = mcp_deny_method(&http->base, method, true);
    if (lists(seen, method) || seen.len + method.len >= LOGGED_METHODS_BYTES)
        return;
    slice masked = decision_masked_text(&http->base, method);
    const char *longer = arena_format(&http->base.arena, "%.*s%s%.*s", SLICE_ARGS(seen), seen.len ? "," : "",
                                      SLICE_ARGS(masked));
    http->mcp_server_methods = longer ? slice_of(longer) : seen;
}

static void see_round(struct mcp_viewer *viewer, slice state)
{
    struct mcp_filter *self = CONTAINER_OF(viewer, struct mcp_filter, viewer);
    if (gate_is_call(self->http) && !self->has_round)
        mcp_note_round(self->http->call, &self->server, state, self->http->base.caller->now);
    self->has_round = true;
}

static void list_changed(struct mcp_viewer *viewer)
{
    struct mcp_filter *self = CONTAINER_OF(viewer, struct mcp_filter, viewer);
    mcp_note_list_changed(gate_task(self->http), &self->server);
}

static result note_refusal(struct mcp_filter *self, result refused)
{
    if (self->http->call && (self->form == FORM_JSON || self->form == FORM_EVENTS))
        self->http->call->refused = self->form == FORM_JSON ? MCP_REFUSED_JSON : MCP_REFUSED_EVENT;
    return refused;
}

static result refuse(struct mcp_filter *self, const char *what, const char *cause)
{
    return note_refusal(self, decision_refuse(&self->http->base, REASON_UPSTREAM_ERROR, NULL,
                                              "the MCP server sent %s%s", what, cause));
}

/* Valid JSON has no control bytes and no line that starts with "d". With them, a client could find another
 * message in the text, by reading it as UTF-16 or as server-sent events. */
static bool may_hide_message(slice text)
{
    for (size_t i = 0; i < text.len; i++) {
        bool ends_line = text.ptr[i] == '\n' || text.ptr[i] == '\r';
        if (ends_line ? slice_starts(slice_skip(text, i + 1), S("d"))
                      : text.ptr[i] < ' ' && text.ptr[i] != '\t')
            return true;
    }
    return false;
}

/* Python's splitlines() ends a line at each of these. */
static bool has_wide_line_end(slice text)
{
    return slice_contains(text, S("\xC2\x85")) || slice_contains(text, S("\xE2\x80\xA8")) ||
           slice_contains(text, S("\xE2\x80\xA9"));
}

static result write_view(struct mcp_filter *self, struct buf *out)
{
    struct decision *decision = &self->http->base;
    self->viewer.offer = &gate_latest(self->http)->policy->mcp;
    size_t start = out->len;
    result outcome = mcp_write_view(&self->viewer, self->documents.message, out);
    documents_job_clear(&self->documents);
    if (!failed(outcome))
        return OK;
    buf_truncate(out, start);
    if (outcome.code == ERR_INVALID)
        return refuse(self, "a message that clients could read in two ways", "");
    if (outcome.code == ERR_DENIED && decision->denial.reason == REASON_NONE)
        decision->denial = decision->withheld;
    return note_refusal(self, outcome);
}

static result put_view(struct mcp_filter *self, slice text, struct buf *out)
{
    struct documents_job *documents = &self->documents;
    struct problem problem;
    if (failed(value_parse_large(text, MCP_MESSAGE_MAX_VALUES, &documents->arena, &documents->message,
                                 &problem)))
        return refuse(self, "a message that cannot be checked: ", problem.text);
    bool is_raw = gate_is_call(self->http) && self->http->call->tool->is_raw;
    if (!self->viewer.is_untrusted || is_raw || !documents_job_prepare(documents))
        return write_view(self, out);
    self->filter.awaited = &documents->awaited;
    self->filter.is_paused = true;
    return OK;
}

static result put_checked(struct mcp_filter *self, slice text, struct buf *out)
{
    slice bare = slice_trim(slice_skip(text, slice_starts(text, BOM) ? BOM.len : 0)), info = { 0 };
    if (may_hide_message(text))
        return refuse(self, "a message that is not JSON", "");
    if (bare.len > 0 && (self->viewer.is_untrusted || mcp_needs_view(bare, &info) || has_wide_line_end(bare)))
        return put_view(self, bare, out);
    if (info.len == 0)
        return buf_put(out, text);
    size_t before = (size_t)(info.ptr - text.ptr);
    TRY(buf_put(out, slice_take(text, before)));
    TRY(buf_put(out, S(MCP_SERVER_INFO)));
    return buf_put(out, slice_skip(text, before + info.len));
}

/* Acts on the search of the message that was written from `start` on. What the view left out, such as an
 * unpinned tool or a server's instructions, cannot steer the task, but the operator should know of it. */
static result raise_suspicion(struct mcp_filter *self, size_t start, struct buf *out)
{
    struct decision *decision = &self->http->base;
    struct suspicion suspicion = self->suspicion;
    slice shown = slice_skip(buf_slice(out), start);
    if (self->has_listing)
        suspicion.location = IN_DESCRIPTION;
    if (suspicion.hit.rule && (self->has_listing || !gate_is_call(self->http)))
        suspicion.is_withheld = !injection_find(decision->caller->scanner, shown).rule;
    self->suspicion = (struct suspicion){ 0 };
    self->has_listing = false;
    injection_sample(decision, shown);
    result outcome = injection_raise(decision, &suspicion);
    if (!failed(outcome))
        return OK;
    buf_truncate(out, start);
    return note_refusal(self, outcome);
}

static result put_message(struct mcp_filter *self, slice text, struct buf *out)
{
    size_t start = out->len;
    suspicion_search(&self->suspicion, self->http->base.caller->scanner, text,
                     gate_is_call(self->http) ? IN_RESULT : IN_RESPONSE);
    TRY(put_checked(self, text, out));
    return self->filter.is_paused ? OK : raise_suspicion(self, start, out);
}

/* A document's text is searched again, since its markup or compression may have hidden an order. */
static result put_converted(struct mcp_filter *self, struct buf *out)
{
    struct scanner *scanner = self->http->base.caller->scanner;
    size_t start = out->len;
    suspicion_search(&self->suspicion, scanner, buf_slice(&self->documents.dropped.hidden), IN_HIDDEN_TEXT);
    TRY(write_view(self, out));
    suspicion_search(&self->suspicion, scanner, slice_skip(buf_slice(out), start), IN_RESULT);
    return raise_suspicion(self, start, out);
}

/* In the HTTP+SSE transport, an `endpoint` event names the URL that calls will go to. */
static result take_endpoint(struct mcp_filter *self, slice reference, struct buf *out)
{
    CLEANUP(buf_free) struct buf whole = { 0 };
    const struct url *own = &self->http->head->url;
    struct url url;
    if (failed(url_resolve(own, reference, &whole, NULL)) ||
        failed(url_parse(buf_slice(&whole), &url, NULL)) || !host_equal(&url.host, &own->host) ||
        url.port != own->port || has_wide_line_end(reference) ||
        slice_find_byte(reference, '#') != NOT_FOUND || slice_find_byte(reference, '{') != NOT_FOUND)
        return refuse(self, "an endpoint that is not its own", "");
    self->server = mcp_server_at(&url);
    mcp_note_sse_transport(gate_task(self->http), &self->server);
    return buf_put(out, reference);
}

static result frame_event(struct mcp_filter *self, slice data, struct buf *out)
{
    TRY(buf_put(out, buf_slice(&self->events.fields)));
    while (data.len > 0) {
        TRY(buf_put(out, S("data: ")));
        TRY(buf_put(out, slice_split(&data, '\n')));
        TRY(buf_put_byte(out, '\n'));
    }
    return buf_put_byte(out, '\n');
}

static result put_event(struct mcp_filter *self, struct buf *out)
{
    CLEANUP(buf_free) struct buf shown = { 0 };
    slice data = buf_slice(&self->events.data);
    TRY(self->events.is_endpoint ? take_endpoint(self, slice_trim(data), &shown)
                                 : put_message(self, data, &shown));
    return self->filter.is_paused ? OK : frame_event(self, buf_slice(&shown), out);
}

static result feed_events(struct mcp_filter *self, slice in, struct buf *out)
{
    enum event_step step = EVENT_STEP_NONE;
    do {
        TRY(event_read(&self->events, &in, &step));
        if (step != EVENT_STEP_NONE)
            TRY(step == EVENT_STEP_WHOLE ? put_event(self, out) : buf_put(out, S(":\n")));
    } while (step != EVENT_STEP_NONE && !self->filter.is_paused);
    return buf_put(&self->unread, in);
}

static result account(struct mcp_filter *self)
{
    struct quota *memory = task_memory(gate_task(self->http));
    size_t held = self->json.len + event_reader_size(&self->events);
    if (held > MCP_MESSAGE_MAX_BYTES)
        return decision_refuse(&self->http->base, REASON_LIMIT_EXCEEDED, "ask the tool for less at once",
                               "the MCP server's message is over the limit of %zu MiB",
                               MCP_MESSAGE_MAX_BYTES / MIB);
    if (held > self->charged && failed(quota_take(memory, held - self->charged)))
        return decision_refuse_error(&self->http->base, FAIL(ERR_LIMIT));
    if (held < self->charged)
        quota_give(memory, self->charged - held);
    self->charged = held;
    return OK;
}

/* By the first byte, since clients differ on which Content-Type they take for what. */
static enum mcp_framing form_of(const struct mcp_filter *self, slice start)
{
    while (start.len > 0 && slice_find_byte(S(" \t\r\n\xEF\xBB\xBF"), start.ptr[0]) != NOT_FOUND)
        start = slice_skip(start, 1);
    if (start.len == 0)
        return FORM_UNKNOWN;
    if (start.ptr[0] == '{' || start.ptr[0] == '[')
        return FORM_JSON;
    return self->may_be_events ? FORM_EVENTS : self->may_be_json ? FORM_JSON : FORM_OTHER;
}

static result pass(struct mcp_filter *self, slice in, struct buf *out)
{
    return self->form == FORM_EVENTS ? feed_events(self, in, out) : buf_put(out, in);
}

static result feed(struct filter *filter, slice in, struct buf *out)
{
    struct mcp_filter *self = CONTAINER_OF(filter, struct mcp_filter, filter);
    if (self->form == FORM_UNKNOWN)
        self->form = form_of(self, in);
    if (self->form == FORM_UNKNOWN || self->form == FORM_JSON) {
        TRY(buf_put(&self->json, in));
    } else {
        TRY(pass(self, buf_slice(&self->json), out));
        buf_free(&self->json);
        TRY(pass(self, in, out));
    }
    result outcome = account(self);
    return failed(outcome) ? note_refusal(self, outcome) : OK;
}

/* An event that never ended is dropped, as the standard has clients do. */
static result finish(struct filter *filter, struct buf *out)
{
    struct mcp_filter *self = CONTAINER_OF(filter, struct mcp_filter, filter);
    return put_message(self, buf_slice(&self->json), out);
}

static result resume(struct filter *filter, struct buf *out)
{
    struct mcp_filter *self = CONTAINER_OF(filter, struct mcp_filter, filter);
    CLEANUP(buf_free) struct buf shown = { 0 }, unread = self->unread;
    self->unread = (struct buf){ 0 };
    filter->is_paused = false;
    filter->awaited = NULL;
    TRY(self->documents.outcome);
    if (self->form != FORM_EVENTS)
        return put_converted(self, out);
    TRY(put_converted(self, &shown));
    TRY(frame_event(self, buf_slice(&shown), out));
    return feed(filter, buf_slice(&unread), out);
}

static void destroy(struct filter *filter)
{
    struct mcp_filter *self = CONTAINER_OF(filter, struct mcp_filter, filter);
    quota_give(task_memory(gate_task(self->http)), self->charged);
    buf_free(&self->json);
    buf_free(&self->unread);
    event_reader_free(&self->events);
    documents_job_clear(&self->documents);
}

static bool mentions(const struct http_head *head, slice name, slice word)
{
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++)
        for (size_t at = 0; at < field->value.len && slice_equal_folded(field->name, name); at++)
            if (slice_starts_folded(slice_skip(field->value, at), word))
                return true;
    return false;
}

/* A result that arrives outside its call's own stream could belong to any tool, so assume an untrusted one.
 */
static bool is_untrusted(const struct http_decision *http)
{
    return http->verdict.treatment.untrusted ||
           (!gate_is_call(http) && mcp_distrusts_servers(http->compiled->policy));
}

result mcp_filter_new(struct http_decision *http, const struct http_head *response,
                      struct converter *converter, struct filter **out)
{
    static const struct filter_kind kind = { feed, finish, destroy, resume, .edit_head = filter_drop_length };
    *out = NULL;
    if (!http->is_mcp)
        return OK;
    struct mcp_filter *self = ARENA_NEW(&http->base.arena, struct mcp_filter, 1);
    if (!self)
        return FAIL(ERR_MEMORY);
    bool is_ok = response->status < 300 && response->status != 202;
    *self = (struct mcp_filter){
        .filter = { &kind },
        .viewer = { NULL, is_untrusted(http), shows, list_changed, see_request, see_round, mcp_clean_text },
        .http = http,
        .documents = { converter },
        .server = mcp_server_at(&http->head->url),
        .may_be_events = mentions(response, S("content-type"), S("event-stream")) ||
                         (is_ok && mentions(http->head, S("accept"), S("event-stream"))),
        .may_be_json = mentions(response, S("content-type"), S("json")),
    };
    if ((self->may_be_events || self->may_be_json) && !mcp_is_utf8(response))
        return refuse(self, "a character set other than UTF-8", "");
    *out = &self->filter;
    return OK;
}
