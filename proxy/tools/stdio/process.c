/* A server's process: has the launcher start it, reads its lines, and says why it ended. */
#include "proxy/pep/mcp/mcp.h"
#include "proxy/tools/stdio/stdio_private.h"

#include <stdio.h>
#include <unistd.h>

#define AGAIN "; the next request starts it again"

enum {
    ERRORS_KEPT = 540, /* the end of its stderr: what fits uncut in a problem, beside its junk */
};

/* Printable ASCII, with each run of anything else as one space. */
static void quote(slice text, char *out, size_t size)
{
    size_t len = 0, i = 0;
    for (; i < text.len && len + 1 < size; i++) {
        bool is_shown = text.ptr[i] > ' ' && text.ptr[i] <= '~';
        if (is_shown || (len > 0 && out[len - 1] != ' '))
            out[len++] = (char)(is_shown ? text.ptr[i] : ' ');
    }
    /* A word that is cut goes, since the start of a secret would not be found and masked. */
    while (i < text.len && len > 0 && out[len - 1] != ' ' && out[len - 1] != '"')
        len--;
    out[len] = '\0';
}

void stdio_process_stop(struct stdio_server *server)
{
    if (server->stage != PROCESS_RUNNING)
        return;
    server->stage = PROCESS_STOPPING;
    link_close(server->link, false);
    server->link = NULL;
    job_cancel(&server->turn);
    deadline_cancel(&server->first_message);
    shutdown(server->streams.lifeline, SHUT_WR);
    close(server->streams.lifeline);
}

/* Calls that wait for a process which never worked fail with it, so that it is not started without end. */
static void give_up(struct stdio_server *server, const char *cause)
{
    stdio_process_stop(server);
    session_reset(server, cause, !server->has_served);
    server->has_served = true; /* later calls wait for the next process */
}

void stdio_process_send(struct stdio_server *server, const struct envelope *message, slice id)
{
    if (server->stage != PROCESS_RUNNING)
        return;
    if (failed(envelope_write(message, id, &server->link->out)) ||
        failed(buf_put_byte(&server->link->out, '\n')))
        stdio_process_stop(server);
    else
        scheduler_soon(&server->worker->scheduler, &server->turn);
}

static void give_up_on_junk(struct stdio_server *server)
{
    char cause[2 * STDIO_JUNK_SHOWN + sizeof AGAIN];
    snprintf(cause, sizeof cause,
             "was stopped: it printed \"%s\" on stdout, which is not a JSON-RPC message" AGAIN, server->junk);
    give_up(server, cause);
}

static void on_no_first_message(struct deadline *deadline)
{
    struct stdio_server *server = CONTAINER_OF(deadline, struct stdio_server, first_message);
    give_up_on_junk(server);
    session_advance(server);
}

/* Many servers and their wrappers print a banner as they start, and the official SDKs' clients skip it. */
static void take_line(struct stdio_server *server, slice line)
{
    struct envelope message;
    line = slice_trim(slice_skip(line, slice_bom_len(line)));
    if (line.len == 0)
        return;
    if (!failed(envelope_read(line, &message))) {
        server->has_spoken = true;
        deadline_cancel(&server->first_message);
        session_take(server, &message);
        return;
    }
    quote(line, server->junk, sizeof server->junk);
    if (server->has_spoken || slice_contains(line, S("\"jsonrpc\"")))
        give_up_on_junk(server);
    else
        deadline_set(&server->worker->scheduler, &server->first_message, WAIT_DIAL);
}

static void take_lines(struct stdio_server *server)
{
    while (server->link) {
        slice in = buf_slice(&server->link->in);
        size_t end = slice_find_byte(slice_skip(in, server->searched), '\n');
        size_t len = end == NOT_FOUND ? in.len : server->searched + end;
        server->searched = end == NOT_FOUND ? len : 0;
        if (len > MCP_MESSAGE_MAX_BYTES) {
            char cause[STDIO_JUNK_SHOWN];
            snprintf(cause, sizeof cause, "was stopped: it printed a line of over %zu MiB" AGAIN,
                     MCP_MESSAGE_MAX_BYTES / MIB);
            give_up(server, cause);
        }
        if (end == NOT_FOUND || !server->link)
            return;
        take_line(server, slice_take(in, len));
        if (server->link)
            buf_consume(&server->link->in, len + 1);
    }
}

static void on_turn(struct job *job)
{
    struct stdio_server *server = CONTAINER_OF(job, struct stdio_server, turn);
    if (link_receive(server->link))
        take_lines(server);
    if (server->link && server->link->ended)
        stdio_process_stop(server); /* the launcher will say why */
    if (server->link)
        link_flush(server->link);
    session_advance(server);
}

static void on_started(struct job *job)
{
    struct stdio_server *server = CONTAINER_OF(job, struct stdio_server, started);
    server->stage = PROCESS_RUNNING;
    server->searched = 0;
    if (failed(link_new(&server->worker->scheduler, server->streams.stdio, &server->turn, &server->link)) ||
        server->is_retired)
        stdio_process_stop(server);
    session_advance(server);
}

static void on_ended(struct job *job)
{
    struct stdio_server *server = CONTAINER_OF(job, struct stdio_server, ended);
    for (bool has_more = true; server->link && has_more;) { /* its last answers may still be unread */
        size_t before = server->link->in.len;
        link_look_again(server->link);
        has_more = link_receive(server->link) && server->link->in.len > before;
        take_lines(server);
    }
    char *cause = server->ending.text;
    if (server->junk[0] && !server->has_spoken)
        snprintf(cause + strlen(cause), sizeof server->ending.text - strlen(cause), ". It last printed: %s",
                 server->junk);
    give_up(server, cause);
    server->stage = PROCESS_NONE;
    session_advance(server);
    stdio_server_free_if_done(server);
}

/* This and the next run on the main loop. */
static void tell_start(void *context, struct launch_streams streams)
{
    struct stdio_server *server = context;
    server->streams = streams;
    scheduler_post(&server->worker->scheduler, &server->started);
}

static void tell_end(void *context, const struct launch_outcome *outcome)
{
    struct stdio_server *server = context;
    char said[ERRORS_KEPT + 1];
    slice errors = outcome->errors;
    if (outcome->is_cut) /* the end of a secret would not be found and masked */
        slice_split(&errors, '\n');
    quote(slice_trim(errors), said, sizeof said);
    char *text = server->ending.text;
    size_t size = sizeof server->ending.text;
    if (outcome->failure)
        snprintf(text, size, "could not run: %.700s", outcome->failure);
    else if (outcome->timed_out)
        snprintf(text, size, "was stopped at its timeout_seconds" AGAIN);
    else
        snprintf(text, size, "exited with status %d" AGAIN "%s%s", outcome->status,
                 *said ? ". Its stderr ends: " : "", said);
    scheduler_post(&server->worker->scheduler, &server->ended);
}

void stdio_process_start(struct stdio_server *server)
{
    struct shared_state *shared = server->worker->shared;
    struct launches *launches = shared->launches;
    struct launch_spec spec = { server->task, slice_at(server->name, strlen(server->name) + 1),
                                ERRORS_KEPT,  tell_end,
                                server,       LAUNCH_SERVER,
                                server->part, tell_start };
    server->started.run = on_started;
    server->turn.run = on_turn;
    server->ended.run = on_ended;
    server->first_message.expire = on_no_first_message;
    server->has_served = server->has_spoken = false;
    server->junk[0] = '\0';
    if (!launches || server->worker->is_draining)
        session_reset(server, "cannot be started: the proxy is stopping, or has no launcher", true);
    else if (failed(shared->submit_launch(launches, &spec)))
        session_reset(server, "cannot be started: out of memory", true);
    else
        server->stage = PROCESS_STARTING;
}
