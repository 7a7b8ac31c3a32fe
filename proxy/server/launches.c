#include "proxy/server/launches.h"

#include "base/memory.h"
#include "proxy/sandbox/common/process.h"
#include "proxy/sandbox/launcher.h"
#include "proxy/server/sandbox_listeners.h"
#include "proxy/store/descriptor_passing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

struct launches {
    struct server *server;
    int socket;
    uv_async_t wake;
    uv_mutex_t lock;
    struct list waiting; /* under the lock */
    struct list running;
};

enum {
    WATCH_REPLIES = LAUNCH_SOCKETS, /* the two before it are the streams */
    WATCH_COUNT
};

struct launch {
    struct list node;
    struct launches *launches;
    struct launch_spec spec;
    struct buf request;
    struct sandbox_listeners sandbox_listeners;
    struct watch {
        uv_poll_t poll; /* its data is the launch, once it is open */
        int descriptor;
        struct buf bytes;
    } watches[WATCH_COUNT];
    unsigned holders;
    bool is_cut;
};

static void release(struct launch *launch)
{
    if (--launch->holders > 0)
        return;
    for (int i = 0; i < WATCH_COUNT; i++)
        buf_wipe(&launch->watches[i].bytes);
    buf_free(&launch->request);
    memory_free(launch);
}

static void on_closed(uv_handle_t *handle)
{
    release(handle->data);
}

/* Returns whether there may be more to read at once. Output past the cap is dropped, so the command never
 * blocks. */
static bool read_stream(struct launch *launch, struct watch *watch)
{
    uint8_t chunk[16 * KIB];
    ssize_t count = read(watch->descriptor, chunk, sizeof chunk);
    if (count == 0)
        uv_poll_stop(&watch->poll);
    slice bytes = slice_at(chunk, count < 0 ? 0 : (size_t)count);
    size_t cap = launch->spec.output_cap;
    if (launch->spec.started && watch->bytes.len + bytes.len > cap) {
        bytes = slice_skip(bytes, bytes.len - size_min(bytes.len, cap));
        buf_consume(&watch->bytes, watch->bytes.len + bytes.len - cap);
        launch->is_cut = true;
    }
    slice kept = slice_take(bytes, cap - watch->bytes.len);
    launch->is_cut |= failed(buf_put(&watch->bytes, kept)) || kept.len < bytes.len;
    return count > 0;
}

static void finish(struct launch *launch, struct launch_outcome outcome)
{
    for (int i = 0; i < WATCH_COUNT; i++) {
        struct watch *watch = &launch->watches[i];
        if (!watch->poll.data)
            continue;
        while (i != WATCH_REPLIES && !outcome.failure && read_stream(launch, watch))
            continue;
        uv_close((uv_handle_t *)&watch->poll, on_closed);
        close(watch->descriptor);
    }
    sandbox_listeners_close(&launch->sandbox_listeners);
    list_remove(&launch->node);
    outcome.output = buf_slice(&launch->watches[LAUNCH_OUTPUT].bytes);
    outcome.errors = buf_slice(&launch->watches[LAUNCH_ERRORS].bytes);
    outcome.is_cut = launch->is_cut;
    launch->spec.done(launch->spec.context, &outcome);
    task_release(launch->spec.task);
    task_release(launch->spec.network);
    release(launch);
}

static void fail(struct launch *launch, const char *why)
{
    finish(launch, (struct launch_outcome){ why, EXIT_SANDBOX_FAILED });
}

static bool start_watch(struct launch *launch, int index, int descriptor, uv_poll_cb on_readable)
{
    struct watch *watch = &launch->watches[index];
    if (watch->poll.data ||
        uv_poll_init(server_loop(launch->launches->server), &watch->poll, descriptor) != 0) {
        close(descriptor);
        return false;
    }
    watch->descriptor = descriptor;
    watch->poll.data = launch;
    launch->holders++;
    return uv_poll_start(&watch->poll, UV_READABLE, on_readable) == 0;
}

static void on_stream(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    read_stream(poll->data, CONTAINER_OF(poll, struct watch, poll));
}

static bool take_output(struct launch *launch, int descriptor)
{
    if (!launch->spec.started)
        return start_watch(launch, LAUNCH_OUTPUT, descriptor, on_stream);
    int lifeline = fcntl(launch->watches[WATCH_REPLIES].descriptor, F_DUPFD_CLOEXEC, 0);
    if (lifeline < 0)
        close(descriptor);
    else
        launch->spec.started(launch->spec.context, (struct launch_streams){ descriptor, lifeline });
    return lifeline >= 0;
}

static void on_reply(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct launch *launch = poll->data;
    struct launch_reply reply;
    int descriptors[LAUNCH_DESCRIPTORS];
    ssize_t len = descriptors_receive(launch->watches[WATCH_REPLIES].descriptor, &reply, sizeof reply,
                                      descriptors, LAUNCH_DESCRIPTORS);
    if (len < 0 && errno == EAGAIN)
        return;
    if (len != sizeof reply) {
        fail(launch, "the sandbox's launcher failed");
    } else if (reply.news != LAUNCH_STARTED) {
        finish(launch, (struct launch_outcome){ reply.news == LAUNCH_FAILED ? reply.problem.text : NULL,
                                                reply.status, reply.timed_out });
    } else {
        struct sandbox_sockets net_sockets;
        memcpy(net_sockets.at, descriptors + LAUNCH_SOCKETS, sizeof net_sockets.at);
        bool is_served = !failed(sandbox_listeners_open(&launch->sandbox_listeners, launch->launches->server,
                                                        launch->spec.network, &net_sockets));
        is_served &= start_watch(launch, LAUNCH_ERRORS, descriptors[LAUNCH_ERRORS], on_stream);
        is_served &= take_output(launch, descriptors[LAUNCH_OUTPUT]);
        if (!is_served)
            fail(launch, "the proxy is out of memory or descriptors");
    }
}

static void send_request(struct launch *launch)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        fail(launch, "the proxy is out of descriptors");
        return;
    }
    bool is_sent = start_watch(launch, WATCH_REPLIES, ends[0], on_reply) &&
                   descriptors_send(launch->launches->socket, buf_slice(&launch->request), &ends[1], 1);
    close(ends[1]);
    if (!is_sent)
        fail(launch, "the sandbox's launcher does not answer; restart Bailiff if that lasts");
}

static struct launch *next_waiting(struct launches *launches)
{
    uv_mutex_lock(&launches->lock);
    struct launch *launch =
        list_is_empty(&launches->waiting) ? NULL : CONTAINER_OF(launches->waiting.next, struct launch, node);
    if (launch)
        list_append(&launches->running, &launch->node);
    uv_mutex_unlock(&launches->lock);
    return launch;
}

static void on_wake(uv_async_t *wake)
{
    for (struct launch *launch; (launch = next_waiting(CONTAINER_OF(wake, struct launches, wake)));)
        send_request(launch);
}

result launches_open(struct server *server, int socket, struct launches **out)
{
    struct launches *launches = NEW(struct launches);
    if (!launches || uv_mutex_init(&launches->lock) != 0 ||
        uv_async_init(server_loop(server), &launches->wake, on_wake) != 0) {
        memory_free(launches);
        close(socket);
        return FAIL(ERR_MEMORY);
    }
    fcntl(socket, F_SETFL, O_NONBLOCK);
    launches->server = server;
    launches->socket = socket;
    list_init(&launches->waiting);
    list_init(&launches->running);
    *out = launches;
    return OK;
}

static result write_request(const struct launch_spec *spec, struct buf *out)
{
    struct launch_request request = { "", (uint8_t)spec->kind, spec->started != NULL };
    snprintf(request.task, sizeof request.task, "%.*s", SLICE_ARGS(task_id(spec->task)));
    TRY(buf_put(out, slice_at(&request, sizeof request)));
    return buf_put(out, slice_take(spec->words, LAUNCH_WORDS_BYTES + 1));
}

result launches_submit(struct launches *launches, const struct launch_spec *spec)
{
    struct launch *launch = NEW(struct launch);
    if (!launch)
        return FAIL(ERR_MEMORY);
    *launch = (struct launch){ .launches = launches, .spec = *spec, .holders = 1 };
    if (failed(write_request(spec, &launch->request))) {
        release(launch);
        return FAIL(ERR_MEMORY);
    }
    task_hold(spec->task);
    launch->spec.network = task_hold(spec->network ? spec->network : spec->task);
    uv_mutex_lock(&launches->lock);
    list_append(&launches->waiting, &launch->node);
    uv_mutex_unlock(&launches->lock);
    uv_async_send(&launches->wake);
    return OK;
}

static void free_launches(uv_handle_t *handle)
{
    struct launches *launches = CONTAINER_OF(handle, struct launches, wake);
    uv_mutex_destroy(&launches->lock);
    memory_free(launches);
}

void launches_close(struct launches *launches)
{
    if (!launches)
        return;
    while (next_waiting(launches))
        continue;
    LIST_FOR_EACH (node, &launches->running)
        fail(CONTAINER_OF(node, struct launch, node), "the proxy is stopping");
    close(launches->socket);
    uv_close((uv_handle_t *)&launches->wake, free_launches);
}
