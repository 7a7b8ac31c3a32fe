#include "proxy/server/server.h"

#include "base/memory.h"
#include "proxy/mint/minter.h"
#include "proxy/net/notifier.h"
#include "proxy/net/worker.h"
#include "proxy/server/admin.h"
#include "proxy/server/console_watch.h"
#include "proxy/server/handover.h"
#include "proxy/server/launches.h"
#include "proxy/server/secrets/cache.h"
#include "proxy/store/clock.h"
#include "proxy/store/monitor_client.h"
#include "proxy/store/processors.h"
#include "proxy/tools/converter.h"
#include "proxy/tools/stdio/stdio.h"
#include "proxy/tools/tool_run.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

enum {
    DEFAULT_CONNECTIONS = 20000,
    SPARE_DESCRIPTORS = 64,
    DEFAULT_HEAD_SECONDS = 30,
    DEFAULT_CONNECT_SECONDS = 30,
    DEFAULT_IDLE_SECONDS = 900,
    DEFAULT_DRAIN_SECONDS = 25,
    NEXT_ADDRESS_MS = 250,
    POOLED_MS = 50000, /* under the minute that most load balancers allow */
    EXCESS_MS = 2000,
    BATCH_MS = 2,
    UNLOGGED_MS = 1000,
    EXCHANGE_TICK_MS = 1000,
    IDLE_GRACE_MS = 2000, /* after a take-over, for a request that is on its way over a kept connection */
    LAST_WORDS_MS = 250,  /* for a stream's close to be sent before its connection is cut */
    CUT_AGAIN_MS = 20,
};
#define MEMORY_BUDGET (1024 * MIB)
#define DISK_BUDGET (8192 * MIB)

struct server {
    struct server_settings settings;
    struct shared_state shared;
    struct task_manager *manager;
    struct metrics *metrics;
    struct admin *admin;
    struct handover *handover; /* or NULL */
    struct console_watch console_watch;
    enum {
        SERVER_OPEN,
        SERVER_LOOPING,
        SERVER_SERVING,
        SERVER_DRAINING,
        SERVER_STOPPED
    } stage;
    bool task_manager_started, has_lost_helper;
    bool has_drained, has_ended_streams, has_failed_take_over;
    struct key_holder *own_key_holder; /* or NULL */
    struct converter *own_converter;   /* or NULL */
    uv_poll_t key_holder_watch;
    uv_loop_t loop;
    uv_async_t drained;
    uv_timer_t drain_limit, idle_grace, log_check;
};

static void signal_workers(struct server *server, enum worker_command command)
{
    for (size_t i = 0; i < server->shared.worker_count; i++)
        worker_signal(&server->shared.workers[i], command);
}

static struct meter *main_meter(struct server *server)
{
    return metrics_meter(server->metrics, server->settings.workers);
}

void server_record(struct server *server, const struct event *event)
{
    meter_count_event(main_meter(server), event);
    log_append(server->shared.log, event);
}

static void set_gauges(struct server *server)
{
    metrics_set(server->metrics, GAUGE_TASKS, task_manager_count(server->manager));
    server->shared.ca_expiry = keyring_ca_expiry(server->shared.keyring);
    metrics_set(server->metrics, GAUGE_CA_EXPIRY, (uint64_t)server->shared.ca_expiry);
}

static struct ailments examine(void *context)
{
    struct server *server = context;
    metrics_set(server->metrics, GAUGE_REJECTED_POLICIES, task_manager_count_rejected(server->manager));
    bool is_replaced = server->stage == SERVER_DRAINING && uv_is_active((uv_handle_t *)&server->idle_grace);
    return (struct ailments){
        .is_not_serving = server->stage != SERVER_SERVING && !is_replaced,
        .cannot_log = !log_is_healthy(server->shared.log),
        .cannot_record = !task_manager_can_record(server->manager),
        .has_expired_ca = (int64_t)(wall_clock_ms() / 1000) > server->shared.ca_expiry,
    };
}

static void on_task_changed(void *context)
{
    struct server *server = context;
    if (server->stage != SERVER_SERVING && server->stage != SERVER_DRAINING)
        return;
    set_gauges(server);
    signal_workers(server, WORKER_REVIEW);
    minter_review(server->shared.minter);
}

static void on_reloaded(void *context, bool good)
{
    struct server *server = context;
    set_gauges(server);
    meter_count_event(main_meter(server),
                      &(struct event){ .action = good ? EVENT_RELOAD : EVENT_BAD_POLICY });
}

/* Each client may need a second descriptor for its origin. */
static uint64_t connections_that_fit(void)
{
    struct rlimit files = { 1024, 1024 };
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    return size_min(DEFAULT_CONNECTIONS,
                    (size_max(files.rlim_cur, SPARE_DESCRIPTORS + 2) - SPARE_DESCRIPTORS) / 2);
}

static uint64_t or_default(uint64_t given, uint64_t fallback)
{
    return given ? given : fallback;
}

static void fill_defaults(struct server *server)
{
    struct server_settings *settings = &server->settings;
    struct shared_state *shared = &server->shared;
    settings->workers = or_default(settings->workers, size_min(processors_available(), SERVER_MAX_WORKERS));
    settings->drain_seconds = or_default(settings->drain_seconds, DEFAULT_DRAIN_SECONDS);
    shared->max_connections = or_default(settings->max_connections, connections_that_fit());
    shared->state = settings->manager.state;
    shared->dns = settings->dns;
    shared->skips_hosts_file = settings->skips_hosts_file;
    shared->upstream = settings->upstream;
    shared->classifier = settings->classifier;
    shared->wait_ms[WAIT_HEAD] = 1000 * or_default(settings->head_seconds, DEFAULT_HEAD_SECONDS);
    shared->wait_ms[WAIT_IDLE] = 1000 * or_default(settings->idle_seconds, DEFAULT_IDLE_SECONDS);
    shared->wait_ms[WAIT_DIAL] = 1000 * or_default(settings->connect_seconds, DEFAULT_CONNECT_SECONDS);
    shared->wait_ms[WAIT_DRAIN] = shared->wait_ms[WAIT_HEAD];
    shared->wait_ms[WAIT_NEXT_ADDRESS] = NEXT_ADDRESS_MS;
    shared->wait_ms[WAIT_POOLED] = POOLED_MS;
    shared->wait_ms[WAIT_EXCESS] = EXCESS_MS;
    shared->wait_ms[WAIT_BATCH] = BATCH_MS;
    shared->wait_ms[WAIT_UNLOGGED] = UNLOGGED_MS;
    shared->wait_ms[WAIT_TICK] = EXCHANGE_TICK_MS;
    settings->manager.memory_bytes = MEMORY_BUDGET;
    settings->manager.disk_bytes = DISK_BUDGET;
    settings->manager.connections = shared->max_connections;
    settings->manager.changed = on_task_changed;
    settings->manager.reloaded = on_reloaded;
    settings->manager.context = server;
}

/* The helpers are forked first, so that they inherit no credential read from a file, and the key holder loads
 * the CA in parallel. */
static result open_parts(struct server *server, struct problem *problem)
{
    struct server_settings *settings = &server->settings;
    if (!settings->converter)
        TRY(converter_start(settings->user, &server->own_converter, problem));
    server->shared.converter = settings->converter ? settings->converter : server->own_converter;
    if (!settings->key_holder) {
        TRY(key_holder_start(&settings->authority, settings->user, &server->own_key_holder, problem));
        settings->key_holder = server->own_key_holder;
        settings->log.signer = key_holder_checkpoints(settings->key_holder);
    }
    settings->manager.keys = key_holder_keys(settings->key_holder);
    struct secret_runner_options runner = { &settings->manager, &settings->authority, &server->shared,
                                            settings->user };
    TRY(secret_cache_new(&runner, &settings->manager.secrets, problem));
    TRY(task_manager_open(&settings->manager, &server->manager, problem));
    return secret_cache_seal(settings->manager.secrets, problem);
}

result server_open(const struct server_settings *settings, struct server **out, struct problem *problem)
{
    struct server *server = NEW(struct server);
    if (!server)
        return problem_set(problem, ERR_MEMORY, "out of memory");
    server->settings = *settings;
    fill_defaults(server);
    result outcome = open_parts(server, problem);
    if (failed(outcome)) {
        (void)failed(server_free(server));
        return outcome;
    }
    server->shared.tasks = task_manager_table(server->manager);
    server->shared.open_tool_run = tool_run_open;
    server->shared.open_stdio_call = stdio_call_open;
    server->shared.review_servers = stdio_servers_review;
    server->shared.submit_launch = launches_submit;
    server->shared.fetch_token = minter_fetch;
    *out = server;
    return OK;
}

static result load_keyring(struct server *server, struct problem *problem)
{
    return authority_load(&server->settings.authority, key_holder_signer(server->settings.key_holder),
                          server->shared.keyring, problem);
}

result server_load_authority(struct server *server, struct problem *problem)
{
    if (server->shared.keyring)
        return OK;
    if (failed(keyring_new(&server->shared.keyring)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    return load_keyring(server, problem);
}

static result note_own(struct server *server, const struct endpoint *endpoint, struct problem *problem)
{
    INVARIANT(server->shared.worker_count == 0);
    if (server->shared.own_count == MAX_OWN_ENDPOINTS)
        return problem_set(problem, ERR_LIMIT, "more than %d listeners", MAX_OWN_ENDPOINTS);
    server->shared.own[server->shared.own_count++] = *endpoint;
    return OK;
}

result server_open_handover(struct server *server, struct problem *problem)
{
    return handover_open(server->manager, server->shared.state, &server->handover, problem);
}

struct handover *server_handover(struct server *server)
{
    return server->handover;
}

result server_bind(struct server *server, struct endpoint *endpoint, int *descriptor, struct problem *problem)
{
    *descriptor = handover_inherit(server->handover, "listen", SOCK_STREAM, endpoint);
    TRY(*descriptor < 0 ? listener_bind(endpoint, descriptor, problem) : OK);
    TRY(handover_offer(server->handover, "listen", *descriptor, problem));
    return note_own(server, endpoint, problem);
}

static result open_admin(struct server *server, struct problem *problem)
{
    char text[ADDRESS_TEXT_SIZE];
    struct endpoint *endpoint = &server->settings.admin;
    int listening = handover_inherit(server->handover, "admin", SOCK_STREAM, endpoint);
    if (listening < 0 && (listening = listener_socket(endpoint, true)) < 0)
        return problem_set(problem, ERR_SYSTEM, "--admin: cannot listen on %s: %s",
                           endpoint_format(endpoint, text), uv_strerror(uv_translate_sys_error(errno)));
    if (failed(admin_open(&server->loop, listening,
                          &(struct admin_sources){ server->metrics, examine, server }, &server->admin)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    TRY(handover_offer(server->handover, "admin", listening, problem));
    return note_own(server, endpoint, problem);
}

/* The process that this one replaced can spend only while this one records it, so its streams count too. */
static void stop_if_drained(void *context)
{
    struct server *server = context;
    if (!server->has_drained || handover_has_predecessor(server->handover) ||
        uv_is_active((uv_handle_t *)&server->idle_grace))
        return;
    server->stage = SERVER_STOPPED;
    uv_stop(&server->loop);
}

static void on_drained(uv_async_t *handle)
{
    struct server *server = CONTAINER_OF(handle, struct server, drained);
    server->has_drained = true;
    stop_if_drained(server);
}

static void stop_without(struct server *server, const char *helper)
{
    server->has_lost_helper = true;
    fprintf(stderr, "bailiff: %s has ended, so the proxy stops\n", helper);
    server_stop(server, server->settings.manager.single);
}

/* Without its monitor, a server would keep policies that its operator has since tightened. */
static void on_log_check(uv_timer_t *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, log_check);
    log_check_stall(server->shared.log);
    if (server->stage == SERVER_SERVING && !server->settings.manager.single && monitor_has_ended())
        stop_without(server, "the monitor process, bailiff-keeper,");
}

static void record_on_worker(struct worker *worker, const struct event *event)
{
    worker_record(worker, event);
}

static result start_workers(struct server *server, struct problem *problem)
{
    struct shared_state *shared = &server->shared;
    shared->workers = memory_zeroed(server->settings.workers, sizeof *shared->workers);
    if (!shared->workers)
        return problem_set(problem, ERR_MEMORY, "out of memory");
    shared->worker_count = server->settings.workers;
    shared->busy_workers = shared->worker_count;
    shared->drained = &server->drained;
    struct minter_options minter = { &shared->workers[0], server->settings.manager.keys, shared->state,
                                     record_on_worker };
    if (failed(minter_new(&minter, &shared->minter)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    for (size_t i = 0; i < shared->worker_count; i++) {
        TRY(worker_init(&shared->workers[i], shared, metrics_meter(server->metrics, i), problem));
        TRY(worker_start(&shared->workers[i], problem));
    }
    if (server->settings.notify &&
        failed(notifier_new(&shared->workers[0], server->settings.notify, &shared->notifier)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    return OK;
}

/* Without the key holder no new host can be served, and the confined proxy cannot start another. So the proxy
 * stops, and a service manager restarts both. */
static void on_key_holder_ended(uv_poll_t *watch, int status, int events)
{
    (void)status, (void)events;
    struct server *server = CONTAINER_OF(watch, struct server, key_holder_watch);
    uv_poll_stop(watch);
    stop_without(server, "the key holder");
}

static result watch_key_holder(struct server *server, struct problem *problem)
{
    int lifeline = key_holder_lifeline(server->settings.key_holder);
    if (uv_poll_init(&server->loop, &server->key_holder_watch, lifeline) != 0 ||
        uv_poll_start(&server->key_holder_watch, UV_READABLE, on_key_holder_ended) != 0)
        return problem_set(problem, ERR_SYSTEM, "cannot watch the key holder");
    return OK;
}

result server_start(struct server *server, const struct endpoint *shown, struct problem *problem)
{
    TRY(server_load_authority(server, problem));
    signal(SIGPIPE, SIG_IGN);
    key_holder_begin_serving(server->settings.key_holder);
    offload_size_pool(server->settings.workers);
    /* Buffers are allocated and freed on every read, and must not cost an mmap() and fresh pages each
     * time. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    if (failed(metrics_new(server->settings.workers + 1, &server->metrics)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    if (uv_loop_init(&server->loop) != 0 || uv_async_init(&server->loop, &server->drained, on_drained) != 0)
        return problem_set(problem, ERR_SYSTEM, "cannot make the main loop");
    uv_timer_init(&server->loop, &server->drain_limit);
    uv_timer_init(&server->loop, &server->idle_grace);
    uv_timer_init(&server->loop, &server->log_check);
    server->stage = SERVER_LOOPING;
    TRY(watch_key_holder(server, problem));
    TRY(log_open(&server->settings.log, &server->shared.log, problem));
    uv_timer_start(&server->log_check, on_log_check, 1000, 1000);
    TRY(server->settings.admin.address.family ? open_admin(server, problem) : OK);
    TRY(task_manager_start(server->manager, &server->loop, server->shared.log, shown, problem));
    server->task_manager_started = true;
    console_watch_start(&server->console_watch, &server->loop, task_manager_control(server->manager),
                        &server->shared);
    TRY(start_workers(server, problem));
    set_gauges(server);
    server->stage = SERVER_SERVING;
    return OK;
}

struct task_manager *server_task_manager(struct server *server)
{
    return server->manager;
}

struct minter *server_minter(struct server *server)
{
    return server->shared.minter;
}

struct worker *server_first_worker(struct server *server)
{
    return &server->shared.workers[0];
}

struct keyring *server_keyring(struct server *server)
{
    return server->shared.keyring;
}

uv_loop_t *server_loop(struct server *server)
{
    return &server->loop;
}

struct endpoint server_admin_endpoint(const struct server *server)
{
    return server->settings.admin;
}

struct log *server_log(struct server *server)
{
    return server->shared.log;
}

result server_listen(struct server *server, int descriptor, enum listener_kind kind, struct task *task,
                     struct listener **out)
{
    return server_listen_in_sandbox(server, descriptor, kind, task, NULL, out);
}

result server_listen_in_sandbox(struct server *server, int descriptor, enum listener_kind kind,
                                struct task *task, struct routes *routes, struct listener **out)
{
    return listener_open(&server->shared.workers[0], descriptor, kind, task, routes, out);
}

void server_unlisten(struct server *server, struct listener *listener)
{
    if (server->stage == SERVER_SERVING) /* later, the acceptor closes them all */
        listener_close(listener);
}

void server_set_launches(struct server *server, struct launches *launches)
{
    server->shared.launches = launches;
}

void server_run(struct server *server)
{
    while (server->stage != SERVER_STOPPED)
        uv_run(&server->loop, UV_RUN_DEFAULT);
}

void server_reload(struct server *server)
{
    log_reopen(server->shared.log);
    struct problem problem;
    if (failed(load_keyring(server, &problem))) {
        server_record(server, &(struct event){ EVENT_BAD_POLICY, .message = slice_of(problem.text) });
        if (!server->settings.manager.single && !log_is_terminal(server->shared.log))
            fprintf(stderr, "bailiff: %s; the certificates and keys in use stay\n", problem.text);
    }
    task_manager_reload(server->manager);
    set_gauges(server);
}

/* The timer repeats, to catch a connection that was still being handed to a worker. */
static void on_drain_limit(uv_timer_t *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, drain_limit);
    signal_workers(server, server->has_ended_streams ? WORKER_CUT : WORKER_END_STREAMS);
    uv_timer_start(timer, on_drain_limit, server->has_ended_streams ? CUT_AGAIN_MS : LAST_WORDS_MS, 0);
    server->has_ended_streams = true;
    uv_timer_stop(&server->idle_grace);
    handover_drop_predecessor(server->handover);
    stop_if_drained(server);
}

static void begin_drain(struct server *server)
{
    server->stage = SERVER_DRAINING;
    handover_withdraw(server->handover);
    worker_signal(&server->shared.workers[0], WORKER_UNLISTEN);
    uv_timer_start(&server->drain_limit, on_drain_limit, 1000 * server->settings.drain_seconds, 0);
}

void server_stop(struct server *server, bool at_once)
{
    if (server->stage == SERVER_SERVING) {
        notify_systemd("STOPPING=1");
        signal_workers(server, WORKER_CLOSE_FRESH);
        begin_drain(server);
    } else {
        at_once = true;
    }
    if (at_once)
        uv_timer_start(&server->drain_limit, on_drain_limit, 0, 0);
}

static void on_idle_grace(uv_timer_t *timer)
{
    struct server *server = CONTAINER_OF(timer, struct server, idle_grace);
    signal_workers(server, WORKER_CLOSE_IDLE);
    stop_if_drained(server);
}

static void on_replaced(void *context)
{
    struct server *server = context;
    fputs("bailiff: another process has taken over; this one finishes its open requests\n", stderr);
    begin_drain(server);
    admin_unlisten(server->admin);
    uv_timer_start(&server->idle_grace, on_idle_grace, IDLE_GRACE_MS, 0);
    if (server->settings.replaced)
        server->settings.replaced(server->settings.context);
}

static void on_successor_left(void *server)
{
    server_stop(server, true);
}

result server_take_over(struct server *server, int *predecessor, struct problem *problem)
{
    struct handover_hooks hooks = { on_replaced, on_successor_left, stop_if_drained, server };
    result outcome = handover_start(server->handover, &server->loop, &hooks, predecessor, problem);
    server->has_failed_take_over = failed(outcome);
    set_gauges(server);
    return outcome;
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    if (uv_is_closing(handle))
        return;
    /* Closing a signal handle restores the default action, and a second SIGTERM must not lose the log's last
     * lines. */
    int number = handle->type == UV_SIGNAL ? ((uv_signal_t *)handle)->signum : 0;
    sigset_t blocked;
    sigemptyset(&blocked);
    if (number && sigaddset(&blocked, number) == 0)
        pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    uv_close(handle, NULL);
    if (number)
        signal(number, SIG_IGN);
}

static void close_loop(struct server *server)
{
    server->stage = SERVER_STOPPED;
    minter_finish(server->shared.minter);
    notifier_stop(server->shared.notifier);
    for (size_t i = 0; i < server->shared.worker_count; i++)
        worker_finish(&server->shared.workers[i]);
    stdio_servers_free(&server->shared);
    if (server->task_manager_started)
        task_manager_stop(server->manager);
    handover_close(server->handover);
    admin_close(server->admin);
    uv_walk(&server->loop, close_handle, NULL);
    while (uv_run(&server->loop, UV_RUN_DEFAULT) != 0)
        continue;
    uv_loop_close(&server->loop);
}

result server_free(struct server *server)
{
    if (!server)
        return OK;
    bool has_served = server->stage >= SERVER_SERVING && !server->has_failed_take_over;
    if (server->stage != SERVER_OPEN)
        close_loop(server);
    else
        handover_close(server->handover);
    if (has_served && !server->settings.manager.single)
        server_record(server, &(struct event){ EVENT_STOP, .message = S("the proxy stopped") });
    result outcome = log_close(server->shared.log);
    minter_free(server->shared.minter);
    notifier_free(server->shared.notifier);
    task_manager_free(server->manager);
    secret_cache_free(server->settings.manager.secrets);
    keyring_free(server->shared.keyring);
    key_holder_stop(server->own_key_holder);
    converter_stop(server->own_converter);
    if (server->has_lost_helper)
        outcome = FAIL(ERR_SYSTEM);
    metrics_free(server->metrics);
    memory_free(server->shared.workers);
    memory_free(server);
    return outcome;
}
