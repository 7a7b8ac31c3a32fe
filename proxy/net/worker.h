/* A worker: one thread, its event loop, and the state that its connections share. A connection stays on its
 * worker. */
#pragma once
#include "proxy/audit/metrics.h"
#include "proxy/net/dns/resolver.h"
#include "proxy/net/loop/link.h"
#include "proxy/net/loop/offload.h"
#include "proxy/net/loop/scheduler.h"
#include "proxy/net/pool.h"
#include "proxy/store/log/log.h"
#include "proxy/task/task_table.h"

#define MAX_OWN_ENDPOINTS 64

struct http_decision;
struct launch_spec;
struct side;
struct token_order;

/* What all workers share. Only the atomics change once they run. */
struct shared_state {
    struct log *log;
    struct task_table *tasks;
    struct keyring *keyring;
    const char *state;
    struct endpoint dns;
    bool skips_hosts_file;
    const struct upstream *upstream; /* or NULL */
    const struct url *classifier;    /* of injection, or NULL */
    struct endpoint own[MAX_OWN_ENDPOINTS];
    size_t own_count;
    _Atomic uint16_t console_port; /* of a running console, or 0 */
    _Atomic int64_t ca_expiry;     /* in Unix seconds */
    uint64_t wait_ms[WAIT_COUNT];
    struct worker *workers;
    size_t worker_count;
    size_t max_connections;
    atomic_size_t connections;
    struct launches *_Atomic launches;  /* for run_shell and mcp_servers, or NULL */
    struct stdio_server *stdio_servers; /* the first worker's own */
    struct minter *minter;
    struct notifier *notifier; /* or NULL */
    struct converter *converter;

    /* Calls into the layers above, which the server sets. */
    result (*open_tool_run)(struct worker *worker, struct http_decision *http, struct side **out);
    result (*open_stdio_call)(struct worker *worker, struct http_decision *http, struct side **out);
    void (*review_servers)(struct worker *worker);
    result (*submit_launch)(struct launches *launches, const struct launch_spec *command);
    void (*fetch_token)(struct minter *minter, const struct token_order *order);

    atomic_size_t busy_workers; /* during a drain, those that still have clients */
    uv_async_t *drained;        /* signalled when busy_workers reaches 0 */
};

/* What another thread may ask of a worker. */
enum worker_command {
    WORKER_REVIEW,      /* some task has changed */
    WORKER_AWAITED,     /* the log has moved on, or a token's fetch has ended */
    WORKER_UNLISTEN,    /* the first worker closes the listeners, then tells all to drain */
    WORKER_DRAIN,       /* each connection closes after its next answer */
    WORKER_CLOSE_IDLE,  /* so do those that wait for another request */
    WORKER_CLOSE_FRESH, /* and those that have yet to make their first */
    WORKER_END_STREAMS, /* each in its protocol's way */
    WORKER_CUT,
    WORKER_QUIT, /* the last command, after all have drained */
    WORKER_COMMAND_COUNT,
};

struct worker {
    struct scheduler scheduler;
    struct shared_state *shared;
    struct resolver *resolver;
    struct tls_context *tls;
    struct scanner *scanner;
    struct meter *meter;
    struct pool pool;
    struct offload_queue offloads;
    struct splice_pipe splice_pipe;
    struct list listeners, clients, relays;
    struct list awaiting;        /* relays that wait for the log or a token */
    struct list unauthenticated; /* clients that count toward the limit but toward no task, oldest first */
    size_t orphans;              /* relays that outlive their clients; a drain waits for them too */
    struct list questions;       /* open requests to the classifier */
    size_t question_count;
    uint64_t classifier_quiet_until; /* steady milliseconds; its failures are not logged before that */
    struct log_waiter log_waiter;
    bool is_draining, closes_idle, closes_fresh, is_drained, is_running;

    struct worker_command_job {
        struct job job;
        struct worker *worker;
    } commands[WORKER_COMMAND_COUNT];
    pthread_t thread;
};

/* `worker` is zeroed. After success, or failure, it must be given to worker_finish(). */
MUST_USE result worker_init(struct worker *worker, struct shared_state *shared, struct meter *meter,
                            struct problem *problem);
MUST_USE result worker_start(struct worker *worker, struct problem *problem); /* on a thread of its own */
void worker_signal(struct worker *worker, enum worker_command command);       /* from any thread */
void worker_finish(struct worker *worker); /* stops the worker and waits for its thread */

void worker_client_left(struct worker *worker);
log_ticket worker_record(struct worker *worker, const struct event *event);
bool endpoint_is_own(const struct shared_state *shared, const struct endpoint *endpoint);
