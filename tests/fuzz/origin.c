#include "tests/fuzz/origin.h"

#include "base/memory.h"
#include "proxy/net/client/listener.h"
#include "tests/unit/certs/world.h"

#include <signal.h>
#include <stdio.h>

#define NEVER_MS 1000000000

static struct {
    struct shared_state shared;
    struct worker worker;
    struct party party;
    struct metrics *metrics;
    uv_tcp_t listener;
    char url[32];

    slice script;
    struct buf *requests;
    size_t connection_count;
} origin;

static void give_room(uv_handle_t *connection, size_t size, uv_buf_t *room)
{
    (void)connection, (void)size;
    static char bytes[64 * KIB];
    *room = uv_buf_init(bytes, sizeof bytes);
}

static void on_closed(uv_handle_t *connection)
{
    origin.connection_count--;
    memory_free(connection);
}

static void on_read(uv_stream_t *connection, ssize_t count, const uv_buf_t *room)
{
    if (count < 0)
        uv_close((uv_handle_t *)connection, on_closed);
    if (count <= 0)
        return;
    CHECK_OK(buf_put(origin.requests, slice_at(room->base, (size_t)count)));
    if (!slice_ends(buf_slice(origin.requests), S("\r\n\r\n")))
        return;
    slice answer = take_part(&origin.script);
    uv_os_fd_t socket = -1;
    CHECK(uv_fileno((uv_handle_t *)connection, &socket) == 0);
    CHECK(send(socket, answer.ptr, answer.len, 0) == (ssize_t)answer.len);
    shutdown(socket, SHUT_WR);
}

static void on_connection(uv_stream_t *listener, int status)
{
    uv_tcp_t *connection = NEW(uv_tcp_t);
    origin.connection_count++;
    CHECK(status == 0 && connection && uv_tcp_init(listener->loop, connection) == 0);
    CHECK(uv_accept(listener, (uv_stream_t *)connection) == 0);
    CHECK(uv_read_start((uv_stream_t *)connection, give_room, on_read) == 0);
}

struct worker *origin_worker(void)
{
    if (origin.metrics)
        return &origin.worker;
    struct endpoint endpoint = { LOOPBACK_IPV4 };
    int listener;
    CHECK_OK(listener_bind(&endpoint, &listener, NULL));
    snprintf(origin.url, sizeof origin.url, "http://127.0.0.1:%u", endpoint.port);
    origin.party = party_new((struct keyring_files){ 0 });
    origin.shared = (struct shared_state){ .keyring = origin.party.keyring, .dns = endpoint };
    for (size_t wait = 0; wait < WAIT_COUNT; wait++)
        origin.shared.wait_ms[wait] = NEVER_MS;
    signal(SIGPIPE, SIG_IGN);
    CHECK_OK(metrics_new(1, &origin.metrics));
    CHECK_OK(worker_init(&origin.worker, &origin.shared, metrics_meter(origin.metrics, 0), NULL));
    CHECK(uv_tcp_init(&origin.worker.scheduler.loop, &origin.listener) == 0 &&
          uv_tcp_open(&origin.listener, listener) == 0 &&
          uv_listen((uv_stream_t *)&origin.listener, SOMAXCONN, on_connection) == 0);
    return &origin.worker;
}

const char *origin_open(slice script, struct buf *requests)
{
    origin_worker();
    origin.script = script;
    origin.requests = requests;
    return origin.url;
}

void origin_close(void)
{
    do
        uv_run(&origin.worker.scheduler.loop, UV_RUN_NOWAIT);
    while (origin.connection_count > 0);
    origin.requests = NULL;
}
