/* The session of an MCP server on stdio. This file stands in for its process and its calls. Each part of an
 * input is a letter for what happens, and a message. Each call ends once, and with no other call's answer. A
 * process gets no request's id twice, and no greeting after it has accepted one. */
#include "proxy/tools/stdio/stdio_private.h"
#include "tests/fuzz/fuzz.h"

#define CALLS_MAX 32

enum step {
    POST,
    POST_FOR_EVENTS,
    LISTEN,
    WITHDRAW,
    START,
    PRINT,
    EXIT,
    FILL_OR_DRAIN,
    STEP_COUNT
};

static struct trial_session {
    struct stdio_server server;
    struct link link;
    struct stdio_call *calls[CALLS_MAX];
    size_t call_count, ended_count, answered_count;
    struct buf sent_ids; /* each between line breaks */
} session;

static bool is_greeting(const struct envelope *message)
{
    return envelope_is(message, ENVELOPE_REQUEST, "initialize");
}

__typeof__(stdio_server_find) __wrap_stdio_server_find;
result __wrap_stdio_server_find(const struct stdio_call *call, struct stdio_server **out,
                                struct problem *problem)
{
    (void)call, (void)problem;
    *out = &session.server;
    return OK;
}

__typeof__(stdio_process_start) __wrap_stdio_process_start;
void __wrap_stdio_process_start(struct stdio_server *server)
{
    CHECK(server->stage == PROCESS_NONE);
    server->stage = PROCESS_STARTING;
    buf_free(&session.sent_ids);
}

__typeof__(stdio_process_send) __wrap_stdio_process_send;
void __wrap_stdio_process_send(struct stdio_server *server, const struct envelope *message, slice id)
{
    BYTES line = { 0 }, framed = { 0 };
    struct envelope sent;
    CHECK(server->stage == PROCESS_RUNNING);
    CHECK_OK(envelope_write(message, id, &line));
    CHECK_OK(envelope_read(buf_slice(&line), &sent));
    CHECK(sent.kind == message->kind && slice_find_byte(buf_slice(&line), '\n') == NOT_FOUND);
    CHECK(!is_greeting(&sent) || server->welcome.len == 0);
    if (sent.kind != ENVELOPE_REQUEST || is_greeting(&sent))
        return;
    CHECK_OK(buf_format(&framed, "\n%.*s\n", SLICE_ARGS(sent.id)));
    CHECK(!slice_contains(buf_slice(&session.sent_ids), buf_slice(&framed)));
    CHECK_OK(buf_put(&session.sent_ids, buf_slice(&framed)));
}

__typeof__(stdio_call_pass) __wrap_stdio_call_pass;
result __wrap_stdio_call_pass(struct stdio_call *call, const struct envelope *message)
{
    CHECK(call->server && (call->takes_events || call->is_listener));
    CHECK(message->kind == ENVELOPE_REQUEST || message->kind == ENVELOPE_NOTIFICATION);
    return slice_contains(message->text, S("!")) ? FAIL(ERR_MEMORY) : OK;
}

__typeof__(stdio_call_finish) __wrap_stdio_call_finish;
void __wrap_stdio_call_finish(struct stdio_call *call, const struct envelope *answer)
{
    CHECK(call->server);
    if (answer)
        CHECK_TEXT(answer->id, is_greeting(&call->message) ? "\"bailiff-0\"" : call->sent_id);
    list_remove(&call->node);
    call->server = NULL;
    session.ended_count++;
    session.answered_count += answer != NULL;
}

__typeof__(stdio_call_fail) __wrap_stdio_call_fail;
void __wrap_stdio_call_fail(struct stdio_call *call, const char *cause)
{
    (void)cause;
    stdio_call_finish(call, NULL);
}

__typeof__(stdio_call_release) __wrap_stdio_call_release;
void __wrap_stdio_call_release(struct stdio_call *call)
{
    CHECK(!call->server);
}

static void submit(struct arena *arena, enum step step, slice text)
{
    struct stdio_call *call = ARENA_NEW(arena, struct stdio_call, 1);
    CHECK(call);
    call->is_listener = step == LISTEN;
    call->takes_events = step != POST;
    if (session.call_count == CALLS_MAX ||
        (!call->is_listener && failed(envelope_read(text, &call->message))))
        return;
    session.calls[session.call_count++] = call;
    session_submit(&call->submission);
}

static void take_step(struct arena *arena, enum step step, slice text)
{
    struct stdio_server *server = &session.server;
    struct envelope message;
    if (step <= LISTEN) {
        submit(arena, step, text);
    } else if (step == WITHDRAW && session.call_count > 0) {
        session_withdraw(&session.calls[take_byte(&text) % session.call_count]->withdrawal);
    } else if (step == START && server->stage == PROCESS_STARTING) {
        server->stage = PROCESS_RUNNING;
    } else if (step == PRINT && server->stage == PROCESS_RUNNING) {
        if (!failed(envelope_read(slice_split(&text, '\n'), &message)))
            session_take(server, &message);
    } else if (step == EXIT && server->stage != PROCESS_NONE) {
        session_reset(server, "exited", text.len > 0);
        server->stage = PROCESS_NONE;
    } else if (step == FILL_OR_DRAIN) {
        session.link.out.len = session.link.out.len > 0 ? 0 : 64 * MIB; /* only the length is read */
    }
    session_advance(server);
}

/* Returns how many calls were answered. */
static size_t try_steps(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    session = (struct trial_session){ .server.link = &session.link };
    list_init(&session.server.waiting);
    list_init(&session.server.open);
    list_init(&session.server.listeners);
    while (input.len > 0) {
        slice part = take_part(&input);
        enum step step = (uint8_t)(take_byte(&part) - 'a') % STEP_COUNT;
        take_step(&arena, step, fenced(&arena, part));
    }
    session_close(&session.server, "was stopped");
    CHECK_NUMBER(session.ended_count, session.call_count);
    buf_free(&session.sent_ids);
    return session.answered_count;
}

static void run(slice input)
{
    try_steps(input);
}

#define GREET "a{\"id\":0,\"method\":\"initialize\"}" PART
#define WELCOME "f{\"id\":\"bailiff-0\",\"result\":{}}" PART
#define CALL "b{\"id\":1,\"method\":\"tools/call\",\"params\":{\"_meta\":{\"progressToken\":7}}}" PART
#define ANSWER "f{\"id\":1,\"result\":{}}" PART

static void sow(void)
{
    const struct {
        slice steps;
        size_t answers;
    } sessions[] = {
        { S(GREET "e" PART WELCOME GREET "a{\"method\":\"notifications/initialized\"}" PART CALL CALL
                  "f{\"method\":\"notifications/progress\",\"params\":{\"progressToken\":7}}" PART ANSWER
                  "d\4"),
          3 },
        { S(GREET "e" PART WELCOME CALL "g" PART CALL "e" PART WELCOME ANSWER), 2 },
        { S(GREET GREET "e" PART "f{\"id\":\"bailiff-0\",\"error\":{}}" PART "gx"), 1 },
        { S(CALL "h" PART "e" PART "h" PART
                 "a{\"method\":\"notifications/cancelled\",\"params\":{\"requestId\":1}}" PART ANSWER
                 "f{\"id\":1,\"method\":\"ping\"}" PART "c" PART "a{\"id\":1,\"result\":{}}" PART
                 "f{\"method\":\"!\"}"),
          0 },
        { S("b{\"id\":2,\"method\":\"" METHOD_LISTEN "\"}" PART "e" PART
            "f{\"method\":\"a\",\"params\":{\"_meta\":{\"io.modelcontextprotocol/subscriptionId\":2}}}"),
          0 },
    };
    for (size_t i = 0; i < COUNT_OF(sessions); i++) {
        CHECK_NUMBER(try_steps(sessions[i].steps), sessions[i].answers);
        seed(sessions[i].steps);
    }
}

TARGET(stdio_session)
