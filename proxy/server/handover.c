#include "proxy/server/handover.h"

#include "base/memory.h"
#include "proxy/net/loop/acceptor.h"
#include "proxy/net/loop/link.h"
#include "proxy/server/control.h"
#include "proxy/server/handover_channel.h"
#include "proxy/server/task_handover.h"
#include "proxy/store/file.h"
#include "proxy/store/monitor_client.h"
#include "proxy/store/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum {
    FORMAT = 1,
    MAX_SOCKETS = 72,
    ROLE_SIZE = 16,
};

struct socket_list {
    struct {
        char role[ROLE_SIZE];
        int descriptor;
    } items[MAX_SOCKETS];
    size_t count;
};

struct peer {
    struct handover *handover;
    struct handover_channel channel;
    uv_poll_t poll;
    bool is_watched;
};

struct handover {
    struct task_manager *manager;
    const char *state;
    struct handover_hooks hooks;
    struct socket_list inherited, offered;
    int listening; /* until the acceptor has it; or -1 */
    struct acceptor *acceptor;
    struct peer *predecessor, *successor; /* the second is only a candidate until `is_replaced` */
    int predecessor_id;
    bool owns_files, is_replaced;
};

/* ---- Sockets and peers ---- */

/* Takes the descriptor. */
static result list_add(struct socket_list *list, const char *role, int descriptor)
{
    if (descriptor < 0 || list->count == MAX_SOCKETS) {
        descriptor_close(&descriptor);
        return FAIL(ERR_LIMIT);
    }
    snprintf(list->items[list->count].role, ROLE_SIZE, "%s", role);
    list->items[list->count++].descriptor = descriptor;
    return OK;
}

static int list_take_at(struct socket_list *list, size_t i)
{
    int descriptor = list->items[i].descriptor;
    list->items[i].descriptor = -1;
    return descriptor;
}

static int list_take(struct socket_list *list, const char *role)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].role, role) == 0)
            return list_take_at(list, i);
    return -1;
}

static void list_close(struct socket_list *list)
{
    while (list->count > 0)
        descriptor_close(&list->items[--list->count].descriptor);
}

int handover_inherit(struct handover *handover, const char *role, int type, struct endpoint *endpoint)
{
    for (size_t i = 0; handover && i < handover->inherited.count; i++) {
        int descriptor = handover->inherited.items[i].descriptor, its_type = 0;
        struct sockaddr_storage address = { 0 };
        if (descriptor < 0 ||
            getsockname(descriptor, (struct sockaddr *)&address, &(socklen_t){ sizeof address }) != 0 ||
            getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &its_type, &(socklen_t){ sizeof its_type }) != 0 ||
            its_type != type || address.ss_family == AF_UNIX)
            continue;
        struct endpoint bound = endpoint_from_socket(&address);
        if (address_equal(&bound.address, &endpoint->address) &&
            (endpoint->port ? bound.port == endpoint->port
                            : strcmp(handover->inherited.items[i].role, role) == 0)) {
            endpoint->port = bound.port;
            return list_take_at(&handover->inherited, i);
        }
    }
    return -1;
}

result handover_offer(struct handover *handover, const char *role, int descriptor, struct problem *problem)
{
    if (handover && failed(list_add(&handover->offered, role, fcntl(descriptor, F_DUPFD_CLOEXEC, 3))))
        return problem_set(problem, ERR_LIMIT, "too many open sockets");
    return OK;
}

/* Takes the socket. NULL without memory. */
static struct peer *peer_new(struct handover *handover, int socket)
{
    struct peer *peer = NEW(struct peer);
    if (!peer) {
        close(socket);
        return NULL;
    }
    peer->handover = handover;
    handover_channel_open(&peer->channel, socket);
    return peer;
}

static void on_peer_closed(uv_handle_t *handle)
{
    memory_free(CONTAINER_OF(handle, struct peer, poll));
}

static void peer_close(struct peer **place)
{
    struct peer *peer = *place;
    *place = NULL;
    if (!peer)
        return;
    if (peer->is_watched)
        uv_close((uv_handle_t *)&peer->poll, on_peer_closed);
    handover_channel_close(&peer->channel);
    if (!peer->is_watched)
        memory_free(peer);
}

static result peer_watch(struct peer *peer, uv_loop_t *loop, uv_poll_cb on_input)
{
    peer->is_watched = uv_poll_init(loop, &peer->poll, peer->channel.socket) == 0;
    return peer->is_watched && uv_poll_start(&peer->poll, UV_READABLE, on_input) == 0 ? OK : FAIL(ERR_SYSTEM);
}

static bool is_step(const json_t *message, const char *step)
{
    return strcmp(control_text(message, "step"), step) == 0;
}

static result send_step(struct peer *peer, const char *step)
{
    return handover_channel_send(&peer->channel, json_pack("{ss}", "step", step), -1);
}

static result expect_step(struct peer *peer, const char *step, bool waits)
{
    json_auto_t *message = NULL;
    TRY(handover_channel_receive(&peer->channel, waits, &message, NULL));
    return is_step(message, step) ? OK : FAIL(ERR_INVALID);
}

/* ---- The old process ---- */

static result send_task(void *context, json_t *task)
{
    struct peer *successor = ((struct handover *)context)->successor;
    json_t *message = json_pack("{ss so}", "step", "task", "task", task);
    if (successor)
        return handover_channel_send(&successor->channel, message, -1);
    json_decref(message);
    return FAIL(ERR_MISSING);
}

static result give_tasks(struct handover *handover)
{
    TRY(task_handover_send(handover->manager, send_task, handover));
    TRY(send_step(handover->successor, "sent"));
    TRY(expect_step(handover->successor, "adopted", true));
    return send_step(handover->successor, "go");
}

static void on_successor_input(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct handover *handover = CONTAINER_OF(poll, struct peer, poll)->handover;
    result outcome = expect_step(handover->successor, "ready", false);
    if (outcome.code == ERR_MISSING)
        return;
    if (handover->is_replaced) {
        peer_close(&handover->successor);
        handover->hooks.successor_left(handover->hooks.context);
    } else if (failed(outcome) || failed(give_tasks(handover))) {
        task_handover_take_back(handover->manager);
        peer_close(&handover->successor);
    } else {
        handover->is_replaced = true;
        handover->owns_files = false;
        handover_withdraw(handover);
        task_handover_retire(handover->manager);
        handover->hooks.replaced(handover->hooks.context);
    }
}

static result send_socket(struct peer *peer, const char *role, int descriptor)
{
    return handover_channel_send(&peer->channel, json_pack("{ss ss}", "step", "socket", "role", role),
                                 descriptor);
}

static result send_offer(struct handover *handover, struct peer *peer)
{
    for (size_t i = 0; i < handover->offered.count; i++)
        TRY(send_socket(peer, handover->offered.items[i].role, handover->offered.items[i].descriptor));
    TRY(send_socket(peer, "lock", task_handover_lock(handover->manager)));
    return handover_channel_send(
        &peer->channel, json_pack("{ss si si}", "step", "offered", "format", FORMAT, "process", getpid()),
        -1);
}

/* The latest candidate wins, so that one which hangs cannot block the next. */
static void admit(void *context, uv_loop_t *loop, int descriptor, const struct sockaddr_storage *address)
{
    (void)address;
    struct handover *handover = context;
    peer_close(&handover->successor);
    struct peer *peer = handover->successor = peer_new(handover, descriptor);
    if (peer && task_handover_would_lose_events(handover->manager)) {
        (void)failed(send_step(peer, "unlogged"));
        peer_close(&handover->successor);
    } else if (peer &&
               (failed(send_offer(handover, peer)) || failed(peer_watch(peer, loop, on_successor_input)))) {
        peer_close(&handover->successor);
    }
}

void handover_withdraw(struct handover *handover)
{
    if (!handover)
        return;
    acceptor_close(handover->acceptor);
    handover->acceptor = NULL;
    list_close(&handover->offered);
    if (!handover->is_replaced)
        peer_close(&handover->successor);
}

/* ---- The new process ---- */

static result broke_off(struct problem *problem)
{
    return problem_set(
        problem, ERR_SYSTEM,
        "--take-over: the running proxy did not answer, is stopping, or was taken over by another");
}

static result receive_offer(struct handover *handover, struct problem *problem)
{
    int socket = control_connect(handover->state, HANDOVER_SOCKET_FILE, SOCK_SEQPACKET);
    if (socket < 0)
        return problem_set(
            problem, ERR_SYSTEM, "--take-over: %s/" HANDOVER_SOCKET_FILE ": %s; %s", handover->state,
            strerror(errno),
            errno == EACCES
                ? "only the user who started the proxy may replace it"
                : "the running proxy is starting, stopping or of an earlier release, so restart it instead");
    handover->predecessor = peer_new(handover, socket);
    while (handover->predecessor) {
        json_auto_t *message = NULL;
        int descriptor = -1;
        if (failed(handover_channel_receive(&handover->predecessor->channel, true, &message, &descriptor)))
            break;
        if (is_step(message, "unlogged"))
            return problem_set(
                problem, ERR_SYSTEM,
                "--take-over: the running proxy cannot write its audit log, and would lose the "
                "lines that it holds; make room for them first, or restart it to give them up");
        if (is_step(message, "offered")) {
            handover->predecessor_id = (int)json_integer_value(json_object_get(message, "process"));
            return json_integer_value(json_object_get(message, "format")) == FORMAT
                       ? OK
                       : problem_set(
                             problem, ERR_INVALID,
                             "--take-over: the running proxy is of a later release, so restart it instead");
        }
        if (failed(list_add(&handover->inherited, control_text(message, "role"), descriptor)))
            break;
    }
    return broke_off(problem);
}

static result adopt_tasks(struct handover *handover, json_t *unserved, struct problem *problem)
{
    for (bool is_first = true;; is_first = false) {
        json_auto_t *message = NULL;
        if (failed(handover_channel_receive(&handover->predecessor->channel, true, &message, NULL)))
            return broke_off(problem);
        TRY(is_first ? task_handover_catch_up(handover->manager, problem) : OK);
        if (!is_step(message, "task"))
            return is_step(message, "sent") ? OK : broke_off(problem);
        TRY(task_handover_adopt(handover->manager, json_object_get(message, "task"), unserved, problem));
    }
}

static void on_predecessor_input(uv_poll_t *poll, int status, int events)
{
    (void)status, (void)events;
    struct handover *handover = CONTAINER_OF(poll, struct peer, poll)->handover;
    json_auto_t *message = NULL;
    result outcome = handover_channel_receive(&handover->predecessor->channel, false, &message, NULL);
    if (!failed(outcome)) {
        task_handover_merge(handover->manager, json_object_get(message, "task"));
    } else if (outcome.code != ERR_MISSING) {
        handover_drop_predecessor(handover);
        handover->hooks.predecessor_left(handover->hooks.context);
    }
}

static result take_over(struct handover *handover, uv_loop_t *loop, struct problem *problem)
{
    struct peer *predecessor = handover->predecessor;
    json_auto_t *unserved = json_array();
    if (!unserved || failed(peer_watch(predecessor, loop, on_predecessor_input)) ||
        failed(send_step(predecessor, "ready")))
        return broke_off(problem);
    TRY(adopt_tasks(handover, unserved, problem));
    if (failed(send_step(predecessor, "adopted")) || failed(expect_step(predecessor, "go", true)))
        return broke_off(problem);
    handover->owns_files = true;
    task_handover_take_charge(handover->manager, list_take(&handover->inherited, "lock"), unserved);
    list_close(&handover->inherited);
    return OK;
}

bool handover_has_predecessor(const struct handover *handover)
{
    return handover && handover->predecessor;
}

void handover_drop_predecessor(struct handover *handover)
{
    if (handover)
        peer_close(&handover->predecessor);
}

/* ---- Both ---- */

static result listen_in_state(struct handover *handover, const char *file, int type, int *out,
                              struct problem *problem)
{
    *out = list_take(&handover->inherited, file);
    if (handover->predecessor && *out < 0)
        return broke_off(problem);
    TRY(*out < 0 ? control_listen(handover->state, file, type, out, problem) : OK);
    return handover_offer(handover, file, *out, problem);
}

result handover_open(struct task_manager *manager, const char *state, struct handover **out,
                     struct problem *problem)
{
    struct handover *handover = *out = NEW(struct handover);
    if (!handover)
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    handover->manager = manager;
    handover->state = state;
    handover->listening = -1;
    handover->owns_files = !task_handover_is_awaited(manager);
    TRY(handover->owns_files ? OK : receive_offer(handover, problem));
    int control = -1;
    result outcome = listen_in_state(handover, CONTROL_SOCKET_FILE, SOCK_STREAM, &control, problem);
    task_handover_set_control(manager, control);
    TRY(outcome);
    CLEANUP(descriptor_close) int tallies = list_take(&handover->inherited, "tallies");
    if (failed(task_handover_map_tallies(manager, &tallies))) /* as under a low RLIMIT_FSIZE */
        return handover->predecessor ? system_failed("--take-over: the tasks' shared memory", problem) : OK;
    TRY(handover_offer(handover, "tallies", tallies, problem));
    return listen_in_state(handover, HANDOVER_SOCKET_FILE, SOCK_SEQPACKET, &handover->listening, problem);
}

result handover_start(struct handover *handover, uv_loop_t *loop, const struct handover_hooks *hooks,
                      int *predecessor, struct problem *problem)
{
    handover->hooks = *hooks;
    *predecessor = handover->predecessor_id;
    int listening = handover->listening;
    handover->listening = -1;
    if (listening >= 0 && failed(acceptor_open(loop, listening, admit, handover, &handover->acceptor)))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    return handover->predecessor ? take_over(handover, loop, problem) : OK;
}

void handover_close(struct handover *handover)
{
    if (!handover)
        return;
    static const char *const files[] = { CONTROL_SOCKET_FILE, HANDOVER_SOCKET_FILE };
    char path[PATH_MAX];
    for (size_t i = 0; handover->owns_files && i < COUNT_OF(files); i++)
        if (!failed(state_file(handover->state, files[i], path, NULL)))
            monitor_unlink(path);
    handover_withdraw(handover);
    peer_close(&handover->successor);
    peer_close(&handover->predecessor);
    list_close(&handover->inherited);
    descriptor_close(&handover->listening);
    memory_free(handover);
}
