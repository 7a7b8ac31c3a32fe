#include "proxy/net/worker.h"

#include "proxy/net/classifier.h"
#include "proxy/net/client/client.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

log_ticket worker_record(struct worker *worker, const struct event *event)
{
    meter_count_event(worker->meter, event);
    return log_append(worker->shared->log, event);
}

/* Whether this machine has the address. Also true if the probe fails. */
static bool is_local(const struct address *address)
{
    struct sockaddr_storage place;
    socklen_t size = endpoint_to_socket(&(struct endpoint){ *address }, &place);
    int probe = socket(place.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return true;
    bool is_foreign = bind(probe, (struct sockaddr *)&place, size) != 0 && errno == EADDRNOTAVAIL;
    close(probe);
    return !is_foreign;
}

bool endpoint_is_own(const struct shared_state *shared, const struct endpoint *endpoint)
{
    for (const struct endpoint *own = shared->own; own < shared->own + shared->own_count; own++)
        if (own->port == endpoint->port &&
            (address_equal(&own->address, &endpoint->address) || address_is_any(&endpoint->address) ||
             (address_is_any(&own->address) && is_local(&endpoint->address))))
            return true;
    return endpoint->port == shared->console_port && endpoint->port != 0 && is_local(&endpoint->address);
}

void worker_client_left(struct worker *worker)
{
    if (!worker->is_draining || worker->is_drained || !list_is_empty(&worker->clients) || worker->orphans > 0)
        return;
    worker->is_drained = true;
    if (atomic_fetch_sub(&worker->shared->busy_workers, 1) == 1)
        uv_async_send(worker->shared->drained);
}

static void review(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->clients)
        client_review(CONTAINER_OF(node, struct client, node));
    relay_review_all(worker);
    if (worker->shared->review_servers)
        worker->shared->review_servers(worker);
}

/* Posted jobs run in order, so each worker has received its last connection before it drains. */
static void unlisten(struct worker *worker)
{
    listener_close_all(worker);
    for (size_t i = 0; i < worker->shared->worker_count; i++)
        worker_signal(&worker->shared->workers[i], WORKER_DRAIN);
}

static void wake_clients(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->clients)
        scheduler_soon(&worker->scheduler, &CONTAINER_OF(node, struct client, node)->job);
}

static void drain(struct worker *worker)
{
    worker->is_draining = true;
    wake_clients(worker);
    worker_client_left(worker);
}

static void close_idle(struct worker *worker)
{
    worker->closes_idle = true;
    wake_clients(worker);
}

static void close_fresh(struct worker *worker)
{
    worker->closes_fresh = true;
    close_idle(worker);
}

static void end_streams(struct worker *worker)
{
    static const struct denial stopped = { REASON_PROXY_UNAVAILABLE, 0, "the proxy stopped", "try again" };
    close_fresh(worker);
    relay_cut_all(worker, &stopped);
}

static void cut(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->clients)
        client_close(CONTAINER_OF(node, struct client, node), "the proxy stopped");
}

static void quit(struct worker *worker)
{
    listener_close_all(worker);
    cut(worker);
    classifier_cancel_all(worker);
    pool_shed(&worker->pool);
    splice_pipe_close(&worker->splice_pipe);
    resolver_close(worker->resolver);
    if (worker->shared->log)
        log_forget(worker->shared->log, &worker->log_waiter);
    scheduler_stop(&worker->scheduler);
}

static void obey(struct job *job)
{
    static void (*const steps[WORKER_COMMAND_COUNT])(struct worker *) = {
        [WORKER_REVIEW] = review,
        [WORKER_AWAITED] = relay_wake_awaiting,
        [WORKER_UNLISTEN] = unlisten,
        [WORKER_DRAIN] = drain,
        [WORKER_CLOSE_IDLE] = close_idle,
        [WORKER_CLOSE_FRESH] = close_fresh,
        [WORKER_END_STREAMS] = end_streams,
        [WORKER_CUT] = cut,
        [WORKER_QUIT] = quit,
    };
    struct worker_command_job *command = CONTAINER_OF(job, struct worker_command_job, job);
    steps[command - command->worker->commands](command->worker);
}

void worker_signal(struct worker *worker, enum worker_command command)
{
    scheduler_post(&worker->scheduler, &worker->commands[command].job);
}

static void on_log_moved(struct log_waiter *waiter)
{
    worker_signal(CONTAINER_OF(waiter, struct worker, log_waiter), WORKER_AWAITED);
}

static void *work(void *context)
{
    struct worker *worker = context;
    uv_run(&worker->scheduler.loop, UV_RUN_DEFAULT);
    return NULL;
}

result worker_init(struct worker *worker, struct shared_state *shared, struct meter *meter,
                   struct problem *problem)
{
    worker->meter = meter;
    worker->log_waiter.wake = on_log_moved;
    list_init(&worker->listeners);
    list_init(&worker->clients);
    list_init(&worker->unauthenticated);
    list_init(&worker->relays);
    list_init(&worker->awaiting);
    list_init(&worker->questions);
    pool_init(&worker->pool);
    offload_queue_init(&worker->offloads, &worker->scheduler.loop);
    for (size_t command = 0; command < WORKER_COMMAND_COUNT; command++)
        worker->commands[command] = (struct worker_command_job){ { obey }, worker };
    if (failed(scheduler_init(&worker->scheduler, shared->wait_ms)))
        return problem_set(problem, ERR_SYSTEM, "cannot make a worker's loop: too many open files?");
    worker->shared = shared;
    TRY(resolver_new(&worker->scheduler.loop, shared->dns.address.family ? &shared->dns : NULL,
                     &worker->resolver, problem));
    if (shared->skips_hosts_file)
        resolver_skip_hosts_file(worker->resolver);
    if (failed(tls_context_new(shared->keyring, &worker->tls)) || failed(scanner_new(&worker->scanner)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    return OK;
}

result worker_start(struct worker *worker, struct problem *problem)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    worker->is_running = pthread_create(&worker->thread, NULL, work, worker) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return worker->is_running ? OK : problem_set(problem, ERR_SYSTEM, "cannot start a worker's thread");
}

void worker_finish(struct worker *worker)
{
    if (!worker->shared)
        return;
    worker_signal(worker, WORKER_QUIT);
    if (worker->is_running)
        pthread_join(worker->thread, NULL);
    else
        work(worker);
    scheduler_finish(&worker->scheduler);
    tls_context_free(worker->tls);
    scanner_free(worker->scanner);
}
