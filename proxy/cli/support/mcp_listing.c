#include "proxy/cli/support/mcp_listing.h"

#include "proxy/cli/support/mcp_stdio.h"
#include "proxy/cli/support/standalone.h"
#include "proxy/net/http_client.h"
#include "proxy/pep/content/events.h"
#include "proxy/pep/mcp/mcp.h"
#include "proxy/sandbox/common/process.h"
#include "proxy/store/file.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#define HANDSHAKE_VERSION "2025-11-25" /* the last that begins with `initialize` */
#define STATELESS_VERSION "2026-07-28"
#define CLIENT_INFO "{\"name\":\"bailiff\",\"version\":\"" BAILIFF_VERSION "\"}"
#define META_PREFIX "\"io.modelcontextprotocol/"

enum {
    MAX_PAGES = 1000,
    SILENCE_MS = 30000,
    START_MS = 180000, /* a server on stdio may have to install itself */
};

struct session {
    struct args *args;
    struct problem *problem;
    const struct policy *policy; /* or NULL */
    struct url url;
    struct standalone standalone;
    struct http_receiver receiver;
    struct http_client *client;
    int stdio; /* with no `client`: a socket to a child that is the server */
    struct buf unread;
    slice id, version;
    uint64_t requests, received;

    struct response {
        bool wants_answer, is_stream;
        int status;
        struct event_reader events;
        struct buf body;
        const struct value *answer;
        result outcome;
    } response; /* the last one */

    /* In the older HTTP+SSE transport, all answers come as events of one GET. */
    struct stream {
        struct http_receiver receiver;
        struct http_client *client;
        struct event_reader events;
        struct buf endpoint; /* the URL that messages are posted to */
        const struct value *answer;
        bool is_awaited, is_over;
        result outcome;
    } stream;
};

static result add_own_fields(struct session *session, struct http_head *head)
{
    const char *text = NULL;
    for (size_t i = 0; (text = args_at(session->args, "header", i)); i++) {
        CLEANUP(buf_wipe) struct buf file = { 0 };
        if (text[0] == '@')
            TRY(file_read(text + 1, HTTP_HEAD_MAX_BYTES, &file, session->problem));
        for (slice lines = text[0] == '@' ? buf_slice(&file) : slice_of(text); slice_trim(lines).len > 0;) {
            lines = slice_trim(slice_skip(lines, slice_starts(lines, S("\xEF\xBB\xBF")) ? 3 : 0));
            slice value = slice_split(&lines, '\n'), name = slice_split(&value, ':');
            if (failed(http_head_set(head, name, slice_trim(value))))
                return problem_set(session->problem, ERR_INVALID, "--header takes 'Name: value', or @FILE");
        }
    }
    return OK;
}

static result fill_head(struct session *session, struct http_head *head, slice method)
{
    TRY(http_head_add(head, S("Accept"), S("application/json, text/event-stream")));
    TRY(http_head_add(head, S("Content-Type"), S("application/json")));
    if (method.len > 0)
        TRY(http_head_add(head, S("Mcp-Method"), method));
    if (session->id.len > 0)
        TRY(http_head_add(head, S("Mcp-Session-Id"), session->id));
    if (session->version.len > 0)
        TRY(http_head_add(head, S("MCP-Protocol-Version"), session->version));
    return add_own_fields(session, head);
}

static result take_message(struct session *session, slice text, const struct value **answer)
{
    const struct value *message = NULL;
    struct problem problem;
    if (slice_trim(text).len == 0 || session->response.status >= 300)
        return OK;
    if (failed(value_parse(text, &session->args->arena, &message, &problem)))
        return problem_set(session->problem, ERR_INVALID, "the server's answer is not strict JSON: %s",
                           problem.text);
    if (!value_get(message, S("method")))
        *answer = message;
    return OK;
}

static result count_received(struct session *session, size_t len)
{
    session->received += len;
    if (session->received > MCP_MESSAGE_MAX_BYTES)
        return problem_set(session->problem, ERR_LIMIT, "the server sent over %zu MiB",
                           MCP_MESSAGE_MAX_BYTES / MIB);
    return OK;
}

static result take_data(struct session *session, slice in)
{
    struct response *response = &session->response;
    TRY(count_received(session, in.len));
    if (!response->is_stream)
        return buf_put(&response->body, in);
    while (in.len > 0 && !response->answer) {
        enum event_step step = EVENT_STEP_NONE;
        TRY(event_read(&response->events, &in, &step));
        if (step == EVENT_STEP_WHOLE)
            TRY(take_message(session, buf_slice(&response->events.data), &response->answer));
    }
    return OK;
}

static result take_head(struct session *session, struct http_head *head)
{
    const slice *id = http_head_find(head, S("mcp-session-id"));
    session->response.status = head->status;
    session->response.is_stream = slice_equal_folded(http_head_media_type(head), S("text/event-stream"));
    return id ? arena_copy(&session->args->arena, *id, &session->id) : OK;
}

static bool has_enough(const struct response *response)
{
    return response->wants_answer ? response->answer != NULL : response->status != 0;
}

/* A stream may stay open after the answer, so the request is ended there. */
static result take_event(struct http_receiver *receiver, const struct flow_event *event)
{
    struct session *session = CONTAINER_OF(receiver, struct session, receiver);
    http_client_set_timeout(session->client, SILENCE_MS);
    TRY(event->kind == FLOW_HEAD ? take_head(session, event->head) : take_data(session, event->data));
    return has_enough(&session->response) ? FAIL(ERR_LIMIT) : OK;
}

static void on_done(struct http_receiver *receiver, const struct http_outcome *outcome)
{
    struct session *session = CONTAINER_OF(receiver, struct session, receiver);
    struct response *response = &session->response;
    uv_stop(&session->standalone.worker.scheduler.loop);
    if (outcome->timed_out)
        response->outcome = problem_set(session->problem, ERR_SYSTEM, "%s:%u: no answer in time",
                                        session->url.host.name, session->url.port);
    else if (outcome->denial.message)
        response->outcome = problem_set(session->problem, ERR_SYSTEM, "%s", outcome->denial.message);
    else if (!has_enough(response))
        response->outcome = failed(outcome->result)
                                ? outcome->result
                                : take_message(session, buf_slice(&response->body), &response->answer);
}

/* Takes `head`. */
static result call(struct session *session, struct http_head *head, slice body, bool wants_answer)
{
    uv_loop_t *loop = &session->standalone.worker.scheduler.loop;
    session->response = (struct response){ wants_answer, .outcome = OK };
    uv_update_time(loop);
    http_client_set_timeout(session->client, SILENCE_MS);
    http_client_send(session->client, head, body);
    uv_run(loop, UV_RUN_DEFAULT);
    event_reader_free(&session->response.events);
    buf_free(&session->response.body);
    return session->response.outcome;
}

/* Another origin would get the credentials of --header. */
static result take_endpoint(struct session *session, slice reference)
{
    struct url url;
    TRY(url_resolve(&session->url, reference, &session->stream.endpoint, session->problem));
    TRY(url_parse(buf_slice(&session->stream.endpoint), &url, session->problem));
    if (!host_equal(&url.host, &session->url.host) || url.port != session->url.port ||
        url.secure != session->url.secure)
        return problem_set(session->problem, ERR_DENIED, "the server named an endpoint that is not its own");
    session->url = url;
    return OK;
}

static result take_stream_data(struct session *session, slice in)
{
    struct stream *stream = &session->stream;
    TRY(count_received(session, in.len));
    while (in.len > 0) {
        enum event_step step = EVENT_STEP_NONE;
        TRY(event_read(&stream->events, &in, &step));
        if (step != EVENT_STEP_WHOLE)
            continue;
        slice data = buf_slice(&stream->events.data);
        if (!stream->events.is_endpoint)
            TRY(take_message(session, data, &stream->answer));
        else if (stream->endpoint.len == 0)
            TRY(take_endpoint(session, slice_trim(data)));
    }
    return OK;
}

static void wake_for_stream(struct session *session)
{
    if (session->stream.is_awaited)
        uv_stop(&session->standalone.worker.scheduler.loop);
}

static result take_stream_event(struct http_receiver *receiver, const struct flow_event *event)
{
    struct session *session = CONTAINER_OF(receiver, struct session, stream.receiver);
    wake_for_stream(session);
    if (event->kind != FLOW_HEAD)
        return session->stream.outcome = take_stream_data(session, event->data);
    bool is_stream = slice_equal_folded(http_head_media_type(event->head), S("text/event-stream"));
    return event->head->status == 200 && is_stream ? OK : FAIL(ERR_INVALID);
}

static void on_stream_done(struct http_receiver *receiver, const struct http_outcome *outcome)
{
    (void)outcome;
    struct session *session = CONTAINER_OF(receiver, struct session, stream.receiver);
    session->stream.is_over = true;
    wake_for_stream(session);
}

/* Returns once the stream has brought more, or has ended. */
static void await_stream(struct session *session)
{
    session->stream.is_awaited = true;
    uv_run(&session->standalone.worker.scheduler.loop, UV_RUN_DEFAULT);
    session->stream.is_awaited = false;
}

/* If the URL is no event stream that names an endpoint, this succeeds and leaves `stream.endpoint` empty. */
static result open_stream(struct session *session)
{
    struct stream *stream = &session->stream;
    *stream = (struct stream){ { take_stream_event, on_stream_done }, .outcome = OK };
    TRY(http_client_new(&session->standalone.worker, &stream->receiver, &stream->client));
    struct http_head *head = NULL;
    result outcome = http_client_head(S("GET"), &session->url, &head);
    if (!failed(outcome))
        outcome = http_head_add(head, S("Accept"), S("text/event-stream"));
    if (!failed(outcome))
        outcome = add_own_fields(session, head);
    if (failed(outcome)) {
        http_head_free(head);
        return outcome;
    }
    http_client_set_timeout(stream->client, SILENCE_MS);
    http_client_send(stream->client, head, S(""));
    while (stream->endpoint.len == 0 && !stream->is_over)
        await_stream(session);
    return stream->outcome;
}

/* Takes `head`. The response to the POST only says whether the message was accepted. */
static result call_with_stream(struct session *session, struct http_head *head, slice body, bool wants_answer)
{
    struct stream *stream = &session->stream;
    stream->answer = NULL;
    http_client_set_timeout(stream->client, SILENCE_MS);
    TRY(call(session, head, body, false));
    if (!wants_answer || session->response.status >= 300)
        return OK;
    while (!stream->answer && !stream->is_over)
        await_stream(session);
    TRY(stream->outcome);
    session->response.answer = stream->answer;
    return stream->answer
               ? OK
               : problem_set(session->problem, ERR_SYSTEM, "no answer came on the server's event stream");
}

static result read_line(struct session *session, size_t *len)
{
    struct buf *unread = &session->unread;
    for (size_t searched = 0;
         (*len = slice_find_byte(slice_skip(buf_slice(unread), searched), '\n')) == NOT_FOUND;) {
        searched = unread->len;
        TRY(buf_reserve(unread, 64 * KIB));
        if (poll(&(struct pollfd){ session->stdio, POLLIN }, 1, START_MS) == 0)
            return problem_set(session->problem, ERR_SYSTEM, "the server gave no answer in time");
        ssize_t count = read(session->stdio, buf_end(unread), 64 * KIB);
        if (count <= 0)
            return problem_set(session->problem, ERR_SYSTEM, "the server could not be started");
        buf_commit(unread, (size_t)count);
        TRY(count_received(session, (size_t)count));
    }
    *len = slice_find_byte(buf_slice(unread), '\n');
    return OK;
}

/* If the child has ended, reading says so. */
static result call_child(struct session *session, struct buf *body, bool wants_answer)
{
    session->response = (struct response){ wants_answer };
    TRY(buf_put_byte(body, '\n'));
    (void)failed(descriptor_write(session->stdio, buf_slice(body)));
    while (wants_answer && !session->response.answer) {
        size_t len = 0;
        TRY(read_line(session, &len));
        TRY(take_message(session, slice_take(buf_slice(&session->unread), len), &session->response.answer));
        buf_consume(&session->unread, len + 1);
    }
    return OK;
}

/* With no `params` it is a notification, and with no `method` either it ends the session. */
static result ask(struct session *session, slice method, const char *params)
{
    CLEANUP(buf_free) struct buf body = { 0 };
    if (method.len > 0) {
        TRY(buf_format(&body, "{\"jsonrpc\":\"2.0\",\"method\":\"%.*s\"", SLICE_ARGS(method)));
        if (params)
            TRY(buf_format(&body, ",\"id\":%u,\"params\":{%s}", (unsigned)++session->requests, params));
        TRY(buf_put_byte(&body, '}'));
    }
    if (!session->client)
        return call_child(session, &body, params != NULL);
    struct http_head *head = NULL;
    result outcome = http_client_head(method.len ? S("POST") : S("DELETE"), &session->url, &head);
    if (!failed(outcome))
        outcome = fill_head(session, head, method);
    if (!failed(outcome))
        return (session->stream.client ? call_with_stream : call)(session, head, buf_slice(&body),
                                                                  params != NULL);
    http_head_free(head);
    return outcome;
}

/* Some servers list a tool only to a client that can answer what the tool asks. */
static result put_capabilities(const struct policy *policy, struct buf *out)
{
    bool samples = policy && policy->mcp.sampling, elicits = policy && policy->mcp.elicitation;
    return buf_format(out, "{%s%s%s}", samples ? "\"sampling\":{}" : "", samples && elicits ? "," : "",
                      elicits ? "\"elicitation\":{}" : "");
}

static result greet(struct session *session)
{
    CLEANUP(buf_free) struct buf params = { 0 };
    TRY(buf_put(&params, S("\"protocolVersion\":\"" HANDSHAKE_VERSION "\",\"clientInfo\":" CLIENT_INFO
                           ",\"capabilities\":")));
    TRY(put_capabilities(session->policy, &params));
    TRY(buf_terminate(&params));
    TRY(ask(session, S("initialize"), (const char *)params.ptr));
    session->version =
        value_string(value_get(value_get(session->response.answer, S("result")), S("protocolVersion")));
    if (session->version.len > 0)
        return ask(session, S("notifications/initialized"), NULL);
    session->version = S(STATELESS_VERSION);
    return OK;
}

static result ask_for_page(struct session *session, slice cursor)
{
    CLEANUP(buf_free) struct buf params = { 0 };
    if (slice_equal(session->version, S(STATELESS_VERSION))) {
        TRY(buf_put(&params,
                    S("\"_meta\":{" META_PREFIX "protocolVersion\":\"" STATELESS_VERSION "\"," META_PREFIX
                      "clientInfo\":" CLIENT_INFO "," META_PREFIX "clientCapabilities\":")));
        TRY(put_capabilities(session->policy, &params));
        TRY(buf_put_byte(&params, '}'));
    }
    if (cursor.len > 0) {
        TRY(buf_put(&params, params.len ? S(",\"cursor\":") : S("\"cursor\":")));
        TRY(value_write_string(cursor, &params));
    }
    TRY(buf_terminate(&params));
    TRY(ask(session, S("tools/list"), (const char *)params.ptr));
    int status = session->response.status;
    slice error = value_string(value_get(value_get(session->response.answer, S("error")), S("message")));
    if (error.len > 0) {
        error = slice_skip(error, slice_starts(error, S("bailiff: ")) ? strlen("bailiff: ") : 0);
        return problem_set(session->problem, ERR_INVALID, "no list of tools: %s",
                           text_make_printable(process_copy(error)));
    }
    if (status < 300)
        return OK;
    const char *hint = status == 401 || status == 403 ? "give its credentials with --header"
                       : status < 400                 ? "name the URL that it redirects to, as the task will"
                                                      : "is that its MCP endpoint?";
    return problem_set(session->problem, ERR_INVALID, "the server answered %d; %s", status, hint);
}

static result take_page(const struct value *page, struct buf *tools, struct problem *problem)
{
    const struct value *list = value_get(page, S("tools"));
    if (!value_is(list, VALUE_ARRAY))
        return problem_set(problem, ERR_INVALID, "that gave no list of tools");
    return buf_put(tools, slice_at(list->items, list->count * sizeof *list));
}

static result list_pages(struct session *session, struct buf *tools)
{
    slice cursor = S("");
    TRY(greet(session));
    for (size_t pages = 0; pages < MAX_PAGES; pages++) {
        TRY(ask_for_page(session, cursor));
        const struct value *page = value_get(session->response.answer, S("result"));
        TRY(take_page(page, tools, session->problem));
        cursor = value_string(value_get(page, S("nextCursor")));
        if (cursor.len > 0)
            continue;
        if (session->id.len > 0)
            (void)failed(ask(session, S(""), NULL)); /* a courtesy */
        return OK;
    }
    return problem_set(session->problem, ERR_LIMIT, "the listing has over %d pages", MAX_PAGES);
}

/* The statuses are those after which MCP's "Backwards Compatibility" has a client try HTTP+SSE. */
static result list_over_http(struct session *session, struct buf *tools)
{
    result outcome = list_pages(session, tools);
    int status = session->response.status;
    if (!failed(outcome) || tools->len > 0 || (status != 400 && status != 404 && status != 405))
        return outcome;
    session->id = session->version = S("");
    session->response.status = 0;
    TRY(open_stream(session));
    return session->stream.endpoint.len > 0 ? list_pages(session, tools) : outcome;
}

static result read_saved(struct args *args, const char *path, struct buf *tools, struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct value *saved = NULL;
    struct problem cause;
    TRY(file_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, MCP_MESSAGE_MAX_BYTES, &text, problem));
    if (failed(value_parse(buf_slice(&text), &args->arena, &saved, &cause)))
        return problem_set(problem, ERR_INVALID, "%s: not strict JSON in UTF-8: %s", path, cause.text);
    const struct value *page = value_get(saved, S("result"));
    return take_page(page ? page : saved, tools, problem);
}

result mcp_listing_get(struct args *args, const struct policy *policy, const char *source, struct buf *tools,
                       struct problem *problem)
{
    if (!strstr(source, "://"))
        return read_saved(args, source, tools, problem);
    struct session session = { args, problem, policy, .receiver = { take_event, on_done } };
    TRY(url_parse(slice_trim(slice_of(source)), &session.url, problem));
    result outcome = standalone_open(&session.standalone, args, problem);
    if (!failed(outcome))
        outcome = http_client_new(&session.standalone.worker, &session.receiver, &session.client);
    if (!failed(outcome))
        outcome = list_over_http(&session, tools);
    http_client_free(session.client);
    http_client_free(session.stream.client);
    event_reader_free(&session.stream.events);
    buf_free(&session.stream.endpoint);
    standalone_close(&session.standalone);
    return outcome;
}

/* The child is `bailiff mcp` for that policy alone. */
static _Noreturn void become_server(const struct args *args, const char *policy, const char *name, int stdio)
{
    struct args own = { args->command };
    need_ok(args_add(&own, "policy", policy));
    for (const struct setting *setting = args->settings; setting; setting = setting->next)
        if (strcmp(setting->name, "policy") != 0)
            need_ok(args_add(&own, setting->name, setting->value));
    need(dup2(stdio, STDIN_FILENO) >= 0 && dup2(stdio, STDOUT_FILENO) >= 0, "cannot hand over a socket");
    descriptors_keep(NULL, 0);
    _exit(mcp_stdio_serve(&own, name, true));
}

result mcp_listing_start(struct args *args, const struct policy *policy, const char *name, struct buf *tools,
                         struct problem *problem)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return system_failed("cannot make a socket", problem);
    signal(SIGPIPE, SIG_IGN);
    pid_t child = process_fork();
    if (child == 0)
        become_server(args, policy->place.file, name, ends[1]);
    close(ends[1]);
    struct session session = { args, problem, policy, .stdio = ends[0] };
    result outcome = list_pages(&session, tools);
    buf_free(&session.unread);
    close(ends[0]);
    if (failed(outcome)) /* it would wait for its answer */
        kill(child, SIGTERM);
    process_wait(child);
    return outcome;
}
