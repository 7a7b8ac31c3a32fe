/* A client's connection, on a real worker and real sockets. The worker's upstream proxy is this file's own
 * listener, so that is all that it can dial. An input is a choice of listener, and then parts. A part's first
 * byte says what happens next (see act()); in capitals, the proxy gets no turn before the following part. */
#include "proxy/net/client/client.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/state.h"
#include "proxy/task/task_owner.h"
#include "proxy/tools/tool_run.h"
#include "proxy/wire/http1.h"
#include "proxy/wire/http2.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/certs/world.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MAX_ORIGINS = 64,
    MAX_STEPS = 64,
    SMALL_BUFFER = 4096,
    PATIENCE_MS = 10000,
    NEVER_MS = 1000000000,
};

static const char policy_text[] = "task_id: fuzz\n"
                                  "egress: {allow: [a.test, {host: opaque.test, inspect: false}]}\n"
                                  "dlp: {canaries: [{env: FUZZ_CANARY}], on_canary: deny}\n";

/* The test's end of a connection. */
struct connection {
    int socket; /* -1 once closed */
    struct buf sent, received;
    size_t flushed; /* of `sent` */
    bool is_paused, wants_shutdown, saw_end, saw_reset;
    bool is_tunnel; /* an origin's: the proxy's CONNECT has been answered */
};

struct scene {
    struct shared_limits shared_limits;
    struct task *task;
    struct connection client, origins[MAX_ORIGINS];
    size_t origin_count;
    bool was_disturbed; /* by something that may cost a whole request its response */
    size_t logged;      /* closing lines */
    bool last_ended_early;
};

/* Made once. */
static struct {
    struct shared_state shared;
    struct worker worker;
    struct upstream upstream;
    struct party party;
    struct metrics *metrics;
    struct compiled_policy *compiled;
    struct endpoint front;
    int front_listener, origin_listener;
    struct scene *scene;
} proxy;

static void observe(void *context, const struct event *event)
{
    (void)context;
    if (event->action != EVENT_REQUEST && event->action != EVENT_TUNNEL && event->action != EVENT_TOOL_CALL)
        return;
    proxy.scene->logged++;
    proxy.scene->last_ended_early = event->reason != REASON_NONE || event->message.len > 0;
}

static void open_log(void)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    static char folder[] = "/tmp/bailiff-fuzz-XXXXXX";
    CHECK_OK(state_open(mkdtemp(folder), &arena, &(const char *){ NULL }, NULL));
    CHECK_OK(
        log_open(&(struct log_options){ "/dev/null", folder, .observe = observe }, &proxy.shared.log, NULL));
    CHECK(tree_remove(AT_FDCWD, folder));
    proxy.shared.state = folder;
}

static void start_proxy(void)
{
    struct endpoint origin = proxy.front = (struct endpoint){ LOOPBACK_IPV4 };
    CHECK_OK(listener_bind(&proxy.front, &proxy.front_listener, NULL));
    CHECK_OK(listener_bind(&origin, &proxy.origin_listener, NULL));
    proxy.upstream = (struct upstream){ host_of("127.0.0.1"), origin.port, .target = UPSTREAM_RESOLVES };
    proxy.party = party_new((struct keyring_files){ 0 });
    proxy.shared = (struct shared_state){ .keyring = proxy.party.keyring,
                                          .dns = origin,
                                          .upstream = &proxy.upstream,
                                          .open_tool_run = tool_run_open };
    for (size_t wait = 0; wait < WAIT_COUNT; wait++)
        proxy.shared.wait_ms[wait] = NEVER_MS;
    signal(SIGPIPE, SIG_IGN);
    open_log();
    CHECK(setenv("FUZZ_CANARY", CANARY, 1) == 0);
    CHECK_OK(compiled_policy_from_text("/fuzz.yaml", slice_of(policy_text),
                                       &(struct compiled_policy_options){ 0 }, &proxy.compiled, NULL));
    CHECK_OK(metrics_new(1, &proxy.metrics));
    CHECK_OK(worker_init(&proxy.worker, &proxy.shared, metrics_meter(proxy.metrics, 0), NULL));
}

/* ---- Playing the client and the origins ---- */

static void connection_reset(struct connection *connection)
{
    setsockopt(connection->socket, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    descriptor_close(&connection->socket);
}

/* Returns whether anything moved. */
static bool connection_pump(struct connection *connection)
{
    static uint8_t bytes[64 * KIB];
    if (connection->socket < 0)
        return false;
    slice unsent = slice_skip(buf_slice(&connection->sent), connection->flushed);
    ssize_t sent = unsent.len > 0 ? send(connection->socket, unsent.ptr, unsent.len, MSG_DONTWAIT) : 0;
    connection->saw_reset |= sent < 0 && errno != EAGAIN && !connection->saw_end;
    connection->flushed += sent > 0 ? (size_t)sent : 0;
    if (connection->wants_shutdown && connection->flushed == connection->sent.len)
        shutdown(connection->socket, SHUT_WR);
    if (connection->is_paused || connection->saw_end)
        return sent > 0;
    ssize_t got = recv(connection->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN)
        return sent > 0;
    CHECK_OK(buf_put(&connection->received, slice_at(bytes, got > 0 ? (size_t)got : 0)));
    connection->saw_end = got <= 0;
    connection->saw_reset |= got < 0;
    return true;
}

static void connection_send(struct connection *connection, slice bytes)
{
    if (!connection->wants_shutdown)
        CHECK_OK(buf_put(&connection->sent, bytes));
}

static void tune(int socket)
{
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

static bool pump_origins(struct scene *scene)
{
    struct connection accepted = { accept4(proxy.origin_listener, NULL, NULL, SOCK_CLOEXEC) };
    bool moved = accepted.socket >= 0;
    if (moved && scene->origin_count < MAX_ORIGINS) {
        tune(accepted.socket);
        scene->origins[scene->origin_count++] = accepted;
    } else if (moved) {
        connection_reset(&accepted);
    }
    for (struct connection *origin = scene->origins; origin < scene->origins + scene->origin_count;
         origin++) {
        moved |= connection_pump(origin);
        slice received = buf_slice(&origin->received);
        if (!origin->is_tunnel && slice_starts(received, S("CONNECT ")) &&
            slice_ends(received, S("\r\n\r\n"))) {
            origin->is_tunnel = true;
            connection_send(origin, S("HTTP/1.1 200 OK\r\n\r\n"));
        }
    }
    return moved;
}

/* Runs the proxy and both ends until none has anything to do. */
static void settle(struct scene *scene)
{
    struct scheduler *scheduler = &proxy.worker.scheduler;
    for (int quiet = 0; quiet < 2;) {
        bool moved = connection_pump(&scene->client);
        moved |= pump_origins(scene);
        bool waits_for_thread =
            !list_is_empty(&proxy.worker.awaiting) || !list_is_empty(&proxy.worker.offloads.running);
        moved |= poll(&(struct pollfd){ uv_backend_fd(&scheduler->loop), POLLIN }, 1, waits_for_thread) > 0;
        uv_run(&scheduler->loop, UV_RUN_NOWAIT);
        quiet = moved || waits_for_thread || !list_is_empty(&scheduler->next_turn) ? 0 : quiet + 1;
    }
}

static void expire_first(enum wait wait)
{
    struct list *queue = &proxy.worker.scheduler.waiting[wait];
    if (list_is_empty(queue))
        return;
    struct deadline *deadline = CONTAINER_OF(queue->next, struct deadline, node);
    deadline_cancel(deadline);
    deadline->expire(deadline);
}

static void act(struct scene *scene, uint8_t what, slice bytes)
{
    struct connection nobody = { -1, .wants_shutdown = true };
    struct connection *origin = scene->origin_count > 0 ? &scene->origins[scene->origin_count - 1] : &nobody;
    scene->was_disturbed |= what == 'r' || what == 't' || what == 'd';
    switch (what) {
    case 'o':
        connection_send(origin, bytes);
        break;
    case 'e':
        scene->client.wants_shutdown = true;
        break;
    case 'f':
        origin->wants_shutdown = true;
        break;
    case 'r':
        connection_reset(&scene->client);
        break;
    case 'x':
        connection_reset(origin);
        break;
    case 'p':
        scene->client.is_paused = !scene->client.is_paused;
        break;
    case 'q':
        origin->is_paused = !origin->is_paused;
        break;
    case 't':
        expire_first((enum wait)(take_byte(&bytes) % WAIT_COUNT));
        break;
    case 'd':
        worker_signal(&proxy.worker, WORKER_DRAIN);
        worker_signal(&proxy.worker, WORKER_CLOSE_FRESH);
        break;
    case 'v':
        CHECK_OK(task_revoke(scene->task));
        worker_signal(&proxy.worker, WORKER_REVIEW);
        break;
    default:
        connection_send(&scene->client, bytes);
    }
    connection_pump(&scene->client);
    connection_pump(origin);
}

static void connect_client(struct scene *scene, uint8_t choice)
{
    static const enum listener_kind kinds[] = { LISTENER_PROXY, LISTENER_TRANSPARENT_HTTP,
                                                LISTENER_TRANSPARENT_TLS, LISTENER_PROXY };
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_socket(&proxy.front, &address);
    scene->client.socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    tune(scene->client.socket);
    setsockopt(scene->client.socket, SOL_SOCKET, SO_RCVBUF, &(int){ SMALL_BUFFER }, sizeof(int));
    CHECK(connect(scene->client.socket, (struct sockaddr *)&address, size) == 0);
    CHECK(poll(&(struct pollfd){ proxy.front_listener, POLLIN }, 1, PATIENCE_MS) == 1);
    int accepted = accept4(proxy.front_listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    setsockopt(accepted, SOL_SOCKET, SO_SNDBUF, &(int){ SMALL_BUFFER }, sizeof(int));
    proxy.shared.max_connections = choice % COUNT_OF(kinds) == 3 ? 0 : 1;
    struct job *start =
        client_new(&proxy.worker, accepted, &proxy.front, kinds[choice % COUNT_OF(kinds)], scene->task, NULL);
    CHECK(start);
    start->run(start);
}

/* Once every peer has closed, the proxy must let go of everything with no help from a time limit. */
static void wind_down(struct scene *scene)
{
    scene->client.is_paused = false;
    scene->client.wants_shutdown = true;
    int64_t due = wall_clock_ms() + PATIENCE_MS;
    while (!list_is_empty(&proxy.worker.clients) || (scene->client.socket >= 0 && !scene->client.saw_end)) {
        CHECK(wall_clock_ms() < due);
        settle(scene);
        for (size_t i = 0; i < scene->origin_count; i++) {
            scene->origins[i].is_paused = false;
            scene->origins[i].wants_shutdown = true;
        }
    }
    CHECK(list_is_empty(&proxy.worker.relays));
    CHECK_NUMBER(proxy.shared.connections, 0);
    CHECK_NUMBER(scene->shared_limits.connections, 0);
    settle(scene);
    for (size_t i = 0; i < scene->origin_count; i++)
        connection_reset(&scene->origins[i]);
    connection_reset(&scene->client);
    settle(scene);
    CHECK_NUMBER(proxy.worker.pool.count, 0);
    proxy.worker.is_draining = proxy.worker.is_drained = false;
    proxy.worker.closes_idle = proxy.worker.closes_fresh = false;
}

/* ---- Judging what each end received ---- */

struct message {
    struct http_head *head; /* NULL if none is whole */
    struct buf body;
    bool is_begun, is_whole, is_malformed, ends_at_close;
};

static void message_free(struct message *message)
{
    http_head_free(message->head);
    buf_free(&message->body);
}

#define MESSAGE CLEANUP(message_free) struct message

/* A request, or with `method` the final response to one. */
static struct message read_message(slice *bytes, const slice *method)
{
    struct message message = { 0 };
    struct http1_reader *reader;
    struct flow_event event;
    struct problem problem;
    CHECK_OK(http1_reader_new(!method, &reader));
    if (method)
        http1_reader_expect(reader, *method);
    do {
        message.is_malformed = failed(http1_read(reader, bytes, &event, &problem));
        if (message.is_malformed)
            break;
        CHECK_OK(buf_put(&message.body, event.data));
        if (event.kind == FLOW_HEAD && (!method || event.head->status >= 200 || event.head->status == 101))
            message.head = event.head;
        else
            http_head_free(event.head);
        message.is_whole = event.kind == FLOW_END || (message.head && message.head->status == 101);
    } while (event.kind != FLOW_NONE && !message.is_whole &&
             !(method && message.head && message.head->status == 200 && slice_equal(*method, S("CONNECT"))));
    message.is_begun = message.head || message.is_malformed || http1_reader_is_started(reader);
    message.ends_at_close = message.head && http1_reader_ends_at_close(reader);
    http1_reader_free(reader);
    return message;
}

static bool may_be_other_than_http1(slice bytes)
{
    return slice_starts(bytes, S("\x16")) || slice_starts(S(HTTP2_PREFACE), slice_take(bytes, 4));
}

/* Pairs each response with its request. Returns false where the client went on in another protocol. */
static bool check_responses(const struct scene *scene)
{
    slice requests = buf_slice(&scene->client.sent), responses = buf_slice(&scene->client.received);
    for (size_t answered = 0; !may_be_other_than_http1(requests) || requests.len == 0;) {
        MESSAGE request = read_message(&requests, NULL);
        if (!request.is_begun) {
            CHECK_NUMBER(responses.len, 0);
            CHECK_NUMBER(scene->logged, answered);
            return true;
        }
        if (!request.head) { /* its refusal may lack a body, so only the start is checked */
            CHECK(responses.len == 0 || slice_starts(responses, S("HTTP/1.1 4")) ||
                  slice_starts(responses, S("HTTP/1.1 5")));
            return true;
        }
        MESSAGE response = read_message(&responses, &request.head->method);
        CHECK(!response.is_malformed);
        if (!response.head) {
            CHECK(scene->was_disturbed || (scene->logged == answered + 1 && scene->last_ended_early));
            return true;
        }
        bool opens_tunnel = response.head->status == 200 && slice_equal(request.head->method, S("CONNECT"));
        if (opens_tunnel && strcmp(request.head->url.host.name, "opaque.test") != 0)
            continue;
        CHECK(scene->logged > answered++);
        if (opens_tunnel || response.head->status == 101)
            return false;
        CHECK(response.head->wants_close || !slice_equal(request.head->method, S("CONNECT")));
        if (response.ends_at_close && scene->client.saw_end && !scene->client.saw_reset)
            CHECK(!scene->last_ended_early);
        if (response.head->wants_close || !response.is_whole || !request.is_whole) {
            CHECK_NUMBER(responses.len, 0);
            CHECK_NUMBER(scene->logged, answered);
            return true;
        }
    }
    return false;
}

static bool client_sent(const struct scene *scene, const struct message *forwarded)
{
    for (slice requests = buf_slice(&scene->client.sent);;) {
        MESSAGE request = read_message(&requests, NULL);
        if (!request.is_whole)
            return false;
        if (slice_equal(request.head->method, forwarded->head->method) &&
            slice_equal(buf_slice(&request.body), buf_slice(&forwarded->body)))
            return true;
    }
}

static void check_forwarded(const struct scene *scene, const struct connection *origin)
{
    slice requests = buf_slice(&origin->received);
    CHECK(!slice_contains(requests, S(CANARY)));
    for (;;) {
        MESSAGE request = read_message(&requests, NULL);
        CHECK(!request.is_malformed);
        if (!request.is_whole)
            return;
        if (origin->is_tunnel)
            return;
        CHECK(client_sent(scene, &request));
        CHECK_TEXT(host_name(&request.head->url.host), "a.test");
    }
}

static void run(slice input)
{
    if (!proxy.compiled)
        start_proxy();
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct scene scene = { { .memory.limit = 256 * MIB, .disk.limit = 256 * MIB, .connection_limit = 1000 } };
    proxy.scene = &scene;
    CHECK_OK(task_new(proxy.compiled, &scene.shared_limits, &(struct task_record){ 0 }, &scene.task));
    uint8_t choice = take_byte(&input);
    connect_client(&scene, choice);
    input = stretched(&arena, input);
    for (size_t steps = 0; input.len > 0 && steps < MAX_STEPS; steps++) {
        slice part = take_part(&input);
        uint8_t what = take_byte(&part);
        act(&scene, ascii_lower(what), part);
        if (what == ascii_lower(what))
            settle(&scene);
    }
    wind_down(&scene);
    task_release(scene.task);
    CHECK_NUMBER(scene.shared_limits.memory.used, 0);
    bool is_http1 = check_responses(&scene);
    for (struct connection *origin = scene.origins; origin < scene.origins + scene.origin_count; origin++) {
        if (is_http1)
            check_forwarded(&scene, origin);
        buf_free(&origin->sent);
        buf_free(&origin->received);
    }
    buf_free(&scene.client.sent);
    buf_free(&scene.client.received);
    proxy.scene = NULL;
}

#define GET "GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n"
#define POST "POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define FINE PART "oHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define LONG "0123456789abcdef" STRETCH "\x0f\xff" /* 67,088 bytes */
#define HELLO                                                                                                \
    "\x16\3\1\0\x43\1\0\0\x3f\3\3rrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr\0\0\2\x13\1\1\0"                           \
    "\0\x14\0\0\0\x10\0\x0e\0\0\x0bopaque.test"

static void sow(void)
{
    const slice inputs[] = {
        S("\0c" GET "\r\n" GET "\r\n" FINE FINE PART "cGET http://a." PART "t\0"),
        S("\0c" GET "\r\n" FINE PART "C" GET "\r\n" PART "x" FINE PART "t\1"),
        S("\0c" POST "Expect: 100-continue\r\n" CHUNKED "\r\n" PART "c2\r\nhi\r\n0\r\nSum: 1\r\n\r\n" FINE),
        S("\0c" POST "Content-Length: 134178\r\n\r\n" LONG LONG FINE PART "c.." GET "\r\n" FINE),
        S("\0c" POST CHUNKED "\r\n30000\r\n" LONG LONG PART "q" PART "oHTTP/1.1 200 OK\r\n\r\nso far" PART
          "v"),
        S("\0c" POST "Content-Length: 18\r\n\r\n" CANARY "HEAD http://no.test/ HTTP/1.0\r\n\r\n"),
        S("\0c" GET "\r\n" PART "p" PART "oHTTP/1.0 200 OK\r\n\r\n" LONG PART "p" PART "f"),
        S("\1cGET / HTTP/1.0\r\nHost: a.test\r\n\r\n" PART "oHTTP/1.1 200 OK\r\n" CHUNKED "\r\n2\r\nok" PART
          "x"),
        S("\0c" GET "\r\n" PART "d" PART "oHTTP/1.1 103 Hints\r\n\r\n" FINE),
        S("\0C" GET "\r\n" PART "r"),
        S("\0c" GET UPGRADE PART "oHTTP/1.1 101 Yes\r\n" UPGRADE "\x81\2hi" PART "c\x81\x82\0\0\0\0hi" PART
          "f"),
        S("\0cCONNECT opaque.test:443 HTTP/1.1\r\n\r\n" HELLO PART "o\x16\3\3\0\4\2\0\0\0" PART "e" PART "f"),
        S("\2c" HELLO PART "o\x16\3\3\0\4\2\0\0\0" PART "f" PART "cmore"),
        S("\0cCONNECT a.test:80 HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nHost: a.test\r\n\r\n" FINE),
        S("\0cCONNECT a.test:443 HTTP/1.1\r\n\r\n" PART "c" HELLO),
        S("\0cCONNECT a.test:80 HTTP/1.1\r\n\r\n" HTTP2_PREFACE "\0\0\0\4\0\0\0\0\0"
          "\0\0\x0b\1\5\0\0\0\1\x82\x86\x84\1\6a.test" PART "o\0\0\0\4\0\0\0\0\0\0\0\1\1\4\0\0\0\1\x88" PART
          "c\0\0\4\3\0\0\0\0\1\0\0\0\x08"),
        S("\0cCONNECT no.test:443 HTTP/1.1\r\n\r\n" GET "\r\n"),
        S("\0cGET http://bailiff.internal/v1/task HTTP/1.1\r\nHost: bailiff.internal\r\n\r\n" GET
          "\r\n" FINE),
        S("\0c" POST CHUNKED "\r\n30000\r\n" LONG LONG FINE PART "cmore" PART "e"),
        S("\0c" POST CHUNKED "\r\n20c20\r\n" LONG LONG FINE PART "c\r\nnot a chunk\r\n" GET "\r\n"),
        S("\3c" GET "\r\n"),
    };
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        seed(inputs[i]);
}

TARGET(client)
