#include "proxy/net/client/listener.h"

#include "base/memory.h"
#include "proxy/net/client/client.h"
#include "proxy/net/client/routes.h"
#include "proxy/net/loop/acceptor.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

struct listener {
    struct worker *worker;
    enum listener_kind kind;
    struct task *task;
    struct routes *routes;
    size_t next_worker;
    struct acceptor *acceptor;
    struct job opening, closing;
    struct list node;
};

int listener_socket(struct endpoint *endpoint, bool takes_both)
{
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_socket(endpoint, &address);
    int descriptor = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return -1;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (address.ss_family == AF_INET6)
        setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ !takes_both }, sizeof(int));
    if (bind(descriptor, (struct sockaddr *)&address, size) == 0 && listen(descriptor, SOMAXCONN) == 0 &&
        getsockname(descriptor, (struct sockaddr *)&address, &size) == 0) {
        endpoint->port = endpoint_from_socket(&address).port;
        return descriptor;
    }
    int error = errno;
    close(descriptor);
    errno = error;
    return -1;
}

result listener_bind(struct endpoint *endpoint, int *descriptor, struct problem *problem)
{
    *descriptor = listener_socket(endpoint, false);
    if (*descriptor >= 0)
        return OK;
    char text[ADDRESS_TEXT_SIZE];
    int error = errno;
    return problem_set(problem, ERR_SYSTEM, "cannot listen on %s: %s%s", endpoint_format(endpoint, text),
                       strerror(error), error == EADDRINUSE ? "; choose another port with --listen" : "");
}

static void on_accept(void *context, uv_loop_t *loop, int descriptor, const struct sockaddr_storage *peer)
{
    struct listener *listener = context;
    struct shared_state *shared = listener->worker->shared;
    struct worker *worker = &shared->workers[listener->next_worker++ % shared->worker_count];
    struct endpoint source = endpoint_from_socket(peer);
    struct job *start =
        client_new(worker, descriptor, &source, listener->kind, listener->task, listener->routes);
    if (!start)
        close(descriptor);
    else if (loop == &worker->scheduler.loop)
        start->run(start);
    else
        scheduler_post(&worker->scheduler, start);
}

static void on_opening(struct job *job)
{
    struct listener *listener = CONTAINER_OF(job, struct listener, opening);
    list_append(&listener->worker->listeners, &listener->node);
    if (failed(acceptor_start(&listener->acceptor, &listener->worker->scheduler.loop)))
        fputs("bailiff: a listening socket cannot be watched, so it is closed\n", stderr);
}

static void on_closing(struct job *job)
{
    struct listener *listener = CONTAINER_OF(job, struct listener, closing);
    list_remove(&listener->node);
    acceptor_close(listener->acceptor);
    task_release(listener->task);
    routes_release(listener->routes);
    memory_free(listener);
}

result listener_new(struct worker *worker, int descriptor, enum listener_kind kind, struct listener **out)
{
    struct listener *listener = NEW(struct listener);
    if (!listener) {
        close(descriptor);
        return FAIL(ERR_MEMORY);
    }
    *listener = (struct listener){ worker, kind, .opening.run = on_opening, .closing.run = on_closing };
    if (failed(acceptor_new(descriptor, on_accept, listener, &listener->acceptor))) {
        memory_free(listener);
        return FAIL(ERR_MEMORY);
    }
    *out = listener;
    return OK;
}

void listener_start(struct listener *listener)
{
    scheduler_post(&listener->worker->scheduler, &listener->opening);
}

void listener_free(struct listener *listener)
{
    if (listener)
        acceptor_free(listener->acceptor);
    memory_free(listener);
}

result listener_open(struct worker *worker, int descriptor, enum listener_kind kind, struct task *task,
                     struct routes *routes, struct listener **out)
{
    struct listener *listener = NULL;
    TRY(listener_new(worker, descriptor, kind, &listener));
    listener->task = task ? task_hold(task) : NULL;
    listener->routes = routes_hold(routes);
    if (out)
        *out = listener;
    listener_start(listener);
    return OK;
}

void listener_close(struct listener *listener)
{
    scheduler_post(&listener->worker->scheduler, &listener->closing);
}

void listener_close_all(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->listeners)
        on_closing(&CONTAINER_OF(node, struct listener, node)->closing);
}
