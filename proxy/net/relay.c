#include "proxy/net/relay.h"

#include "base/memory.h"
#include "proxy/net/classifier.h"
#include "proxy/net/notifier.h"
#include "proxy/net/origin/dial.h"
#include "proxy/store/clock.h"
#include "proxy/store/spool_file.h"

struct relay {
    struct exchange_port port;
    struct exchange *exchange;
    struct worker *worker;
    struct side *client, *origin;
    struct side no_client; /* takes the place of a client that left an exchange which must finish */
    struct sink sink;
    struct file_spooler spooler;
    struct job job, follow_up, tick_job;
    struct deadline idle, unlogged, tick, probe, orphaned;
    struct list node, awaiting_node;
    log_ticket ticket;

    const struct permit *permit; /* asked for, and not yet acted on */
    bool needs_fresh;
    bool is_origin_dropped; /* and not yet released */
    struct dialler dialler;

    const struct upstream *upstream; /* that it went through */
    bool client_waits, origin_waits;

    struct awaited *offloaded; /* while this job runs, the exchange and the relay are not freed */
    struct offload offload;
};

static const struct denial no_log = {
    REASON_LIMIT_EXCEEDED, 503, "the proxy's audit log cannot be written",
    "tell its operator; it recovers once the log's disk has room, or its reader catches up"
};

static result drop_event(struct side *side, const struct flow_event *event)
{
    (void)side, (void)event;
    return OK;
}

static bool has_room_always(struct side *side)
{
    (void)side;
    return true;
}

static void do_nothing(struct side *side)
{
    (void)side;
}

const struct side_kind discarding_side = { drop_event, has_room_always, do_nothing, do_nothing };

static struct relay *relay_of(struct exchange_port *port)
{
    return CONTAINER_OF(port, struct relay, port);
}

static result to_client(struct exchange_port *port, const struct flow_event *event)
{
    return relay_of(port)->client->kind->send(relay_of(port)->client, event);
}

static result to_origin(struct exchange_port *port, const struct flow_event *event)
{
    return relay_of(port)->origin->kind->send(relay_of(port)->origin, event);
}

static bool client_has_room(struct exchange_port *port)
{
    return relay_of(port)->client->kind->has_room(relay_of(port)->client);
}

static bool origin_has_room(struct exchange_port *port)
{
    return relay_of(port)->origin->kind->has_room(relay_of(port)->origin);
}

/* Every call on the exchange needs this. */
static void ask_follow_up(struct relay *relay)
{
    scheduler_defer(&relay->worker->scheduler, &relay->follow_up);
}

static void ask_to_dial(struct exchange_port *port, const struct permit *permit, bool fresh)
{
    relay_of(port)->permit = permit;
    relay_of(port)->needs_fresh = fresh;
    ask_follow_up(relay_of(port));
}

static void drop_origin(struct exchange_port *port)
{
    struct relay *relay = relay_of(port);
    relay->permit = NULL;
    relay->is_origin_dropped = true;
    dial_cancel(&relay->dialler);
    ask_follow_up(relay);
}

static void record(struct exchange_port *port, const struct event *event)
{
    struct relay *relay = relay_of(port);
    if (!log_is_healthy(relay->worker->shared->log) && event->status == 503 && event_is_refusal(event)) {
        log_count_refused(relay->worker->shared->log);
        return;
    }
    struct event routed;
    if (relay->upstream) {
        routed = *event;
        routed.upstream_proxy = relay->upstream->label;
        routed.unresolved = relay->upstream->target == UPSTREAM_RESOLVES && !event->address.family;
        event = &routed;
    }
    log_ticket ticket = worker_record(relay->worker, event);
    if (event_is_refusal(event) || event->action == EVENT_STREAM_OPENED)
        relay->ticket = ticket;
}

static bool is_recorded(struct relay *relay)
{
    struct worker *worker = relay->worker;
    if (relay->ticket == 0 || log_await(worker->shared->log, relay->ticket, &worker->log_waiter))
        return true;
    list_append(&worker->awaiting, &relay->awaiting_node);
    return false;
}

static void call_later(struct exchange_port *port)
{
    struct relay *relay = relay_of(port);
    deadline_set(&relay->worker->scheduler, &relay->idle, WAIT_IDLE);
    if (!list_is_linked(&relay->probe.node))
        deadline_set(&relay->worker->scheduler, &relay->probe, WAIT_TICK);
    scheduler_later(&relay->worker->scheduler, &relay->job);
}

static bool is_own(struct exchange_port *port, const struct endpoint *endpoint)
{
    return endpoint_is_own(relay_of(port)->worker->shared, endpoint);
}

static void free_unless_offloaded(struct relay *relay)
{
    if (relay->offloaded)
        return;
    exchange_free(relay->exchange);
    memory_free(relay);
}

static void work_offloaded(struct offload *offload)
{
    struct awaited *job = CONTAINER_OF(offload, struct relay, offload)->offloaded;
    job->run(job);
}

static void take_back_offloaded(struct relay *relay)
{
    relay->offloaded->is_done = true;
    relay->offloaded = NULL;
}

static void on_offload_done(struct offload *offload)
{
    struct relay *relay = CONTAINER_OF(offload, struct relay, offload);
    take_back_offloaded(relay);
    if (relay->client)
        scheduler_soon(&relay->worker->scheduler, &relay->job);
    else
        free_unless_offloaded(relay);
}

static bool await(struct exchange_port *port, struct awaited *awaited)
{
    struct relay *relay = relay_of(port);
    if (awaited->kind == AWAIT_LOG)
        return is_recorded(relay);
    if (awaited->kind == AWAIT_TOKEN && !awaited->is_done)
        list_append(&relay->worker->awaiting, &relay->awaiting_node);
    if (awaited->kind == AWAIT_JOB && !awaited->is_done && !relay->offloaded) {
        relay->offloaded = awaited;
        offload_start(&relay->worker->offloads, &relay->offload);
    }
    return awaited->is_done;
}

static void mint(struct exchange_port *port, const struct token_order *order)
{
    const struct shared_state *shared = relay_of(port)->worker->shared;
    shared->fetch_token(shared->minter, order);
}

static void classify(struct exchange_port *port, struct task *task, const struct event *source,
                     struct buf *text)
{
    classifier_ask(relay_of(port)->worker, task, source, text);
}

static const struct exchange_actions actions = {
    to_client, to_origin,  client_has_room, origin_has_room, ask_to_dial,   drop_origin, record,
    await,     call_later, is_own,          steady_clock_ns, wall_clock_ns, mint,        classify,
};

static bool can_tell(struct exchange_port *port)
{
    const struct shared_state *shared = relay_of(port)->worker->shared;
    return shared->notifier || shared->console_port != 0;
}

static void tell(struct exchange_port *port, const struct approval_notice *notice)
{
    notifier_post(relay_of(port)->worker->shared->notifier, notice);
}

/* A client that has only half-closed cannot be told from one that has gone. It still gets the refusal. */
static const char *hold_must_end(struct exchange_port *port)
{
    const struct relay *relay = relay_of(port);
    if (relay->client->link && relay->client->link->ended)
        return "the client closed its connection";
    return relay->worker->is_draining ? "the proxy is stopping" : NULL;
}

static const struct hold_actions hold_actions = { can_tell, tell, hold_must_end };

static void fail_for_memory(struct relay *relay)
{
    exchange_origin_failed(relay->exchange,
                           &(struct origin_fault){ error_text(ERR_MEMORY), .kind = FAULT_NO_ROOM });
}

static void join_origin(struct relay *relay, struct origin *origin, const struct permit *permit)
{
    if (failed(origin->kind->open_side(origin, permit_route(permit), &relay->origin))) {
        fail_for_memory(relay);
        return;
    }
    relay->origin->relay = relay;
    relay->origin->sink = &relay->sink;
    relay->upstream = origin->reach.upstream;
    exchange_dialled(relay->exchange, &origin->reach.address);
}

static void join_tool_run(struct relay *relay, struct http_decision *http)
{
    const struct shared_state *shared = relay->worker->shared;
    if (failed((http->server ? shared->open_stdio_call : shared->open_tool_run)(relay->worker, http,
                                                                                &relay->origin))) {
        fail_for_memory(relay);
        return;
    }
    relay->origin->relay = relay;
    relay->origin->sink = &relay->sink;
    exchange_dialled(relay->exchange, &(struct address){ 0 });
}

static void act_on_permit(struct relay *relay)
{
    const struct permit *permit = relay->permit;
    relay->permit = NULL;
    if (permit_route(permit)->internal) {
        join_tool_run(relay, permit_route(permit)->internal);
        return;
    }
    struct origin *pooled = relay->needs_fresh ? NULL : pool_find(&relay->worker->pool, permit);
    if (pooled)
        join_origin(relay, pooled, permit);
    else if (failed(dial_start(&relay->dialler, relay->worker, permit, relay->needs_fresh)))
        fail_for_memory(relay);
}

static void end(struct relay *relay, const char *cause)
{
    struct worker *worker = relay->worker;
    bool was_orphan = relay->client == &relay->no_client;
    exchange_abandon(relay->exchange, cause);
    dial_cancel(&relay->dialler);
    side_release(&relay->origin);
    side_release(&relay->client);
    job_cancel(&relay->job);
    job_cancel(&relay->follow_up);
    job_cancel(&relay->tick_job);
    deadline_cancel(&relay->idle);
    deadline_cancel(&relay->unlogged);
    deadline_cancel(&relay->tick);
    deadline_cancel(&relay->probe);
    deadline_cancel(&relay->orphaned);
    list_remove(&relay->node);
    list_remove(&relay->awaiting_node);
    if (offload_cancel(&relay->offload))
        take_back_offloaded(relay);
    free_unless_offloaded(relay);
    if (was_orphan) {
        worker->orphans--;
        worker_client_left(worker);
    }
}

static void on_orphan_expired(struct deadline *deadline)
{
    end(CONTAINER_OF(deadline, struct relay, orphaned),
        "the client left, and the login's renewal was not answered within --connect-timeout");
}

void relay_close(struct relay *relay, const char *cause)
{
    if (!exchange_must_finish(relay->exchange) || failed(exchange_detach_client(relay->exchange))) {
        end(relay, cause);
        return;
    }
    side_release(&relay->client);
    relay->no_client = (struct side){ &discarding_side, .relay = relay };
    relay->client = &relay->no_client;
    relay->worker->orphans++;
    deadline_set(&relay->worker->scheduler, &relay->orphaned, WAIT_DIAL);
    scheduler_soon(&relay->worker->scheduler, &relay->job);
}

/* Does what the exchange asked for during the last job, now that no side is in the middle of a call. */
static void on_follow_up(struct job *job)
{
    struct relay *relay = CONTAINER_OF(job, struct relay, follow_up);
    if (relay->is_origin_dropped)
        side_release(&relay->origin);
    relay->is_origin_dropped = false;
    if (relay->permit)
        act_on_permit(relay);
    if (!log_is_healthy(relay->worker->shared->log))
        exchange_cut(relay->exchange, &no_log);
    if (exchange_is_over(relay->exchange)) {
        end(relay, NULL);
        return;
    }
    if (!list_is_linked(&relay->unlogged.node) && exchange_has_unlogged_upload(relay->exchange))
        deadline_set(&relay->worker->scheduler, &relay->unlogged, WAIT_UNLOGGED);
    if (!list_is_linked(&relay->tick.node) && !list_is_linked(&relay->tick_job.node) &&
        exchange_wants_tick(relay->exchange))
        deadline_set(&relay->worker->scheduler, &relay->tick, WAIT_TICK);
    if (relay->client_waits && exchange_wants_client(relay->exchange)) {
        relay->client_waits = false;
        relay->client->kind->wake(relay->client);
    }
    if (relay->origin_waits && exchange_wants_origin(relay->exchange)) {
        relay->origin_waits = false;
        relay->origin->kind->wake(relay->origin);
    }
}

static void on_dialled(struct dialler *dialler, const struct dial_outcome *outcome)
{
    struct relay *relay = CONTAINER_OF(dialler, struct relay, dialler);
    if (outcome->upstream)
        relay->upstream = outcome->upstream;
    if (outcome->is_refused)
        exchange_dial_refused(relay->exchange);
    else if (outcome->fault.message)
        exchange_origin_failed(relay->exchange, &outcome->fault);
    else if (outcome->origin)
        join_origin(relay, outcome->origin, outcome->permit);
    else
        exchange_dialled(relay->exchange, NULL);
    ask_follow_up(relay);
}

static void on_turn(struct job *job)
{
    struct relay *relay = CONTAINER_OF(job, struct relay, job);
    exchange_review(relay->exchange);
    ask_follow_up(relay);
}

static void on_idle(struct deadline *deadline)
{
    struct relay *relay = CONTAINER_OF(deadline, struct relay, idle);
    deadline_set(&relay->worker->scheduler, &relay->idle, WAIT_IDLE);
    exchange_time_out(relay->exchange);
    ask_follow_up(relay);
}

static void on_unlogged(struct deadline *deadline)
{
    exchange_log_opening(CONTAINER_OF(deadline, struct relay, unlogged)->exchange);
}

/* A tick may resume a scan, so it waits for its task's turn. */
static void on_tick_due(struct deadline *deadline)
{
    struct relay *relay = CONTAINER_OF(deadline, struct relay, tick);
    scheduler_soon(&relay->worker->scheduler, &relay->tick_job);
}

static void on_tick(struct job *job)
{
    struct relay *relay = CONTAINER_OF(job, struct relay, tick_job);
    exchange_tick(relay->exchange);
    ask_follow_up(relay);
}

static void on_probe(struct deadline *deadline)
{
    struct relay *relay = CONTAINER_OF(deadline, struct relay, probe);
    if (relay->client->kind->probe && exchange_is_working(relay->exchange))
        relay->client->kind->probe(relay->client);
}

static void on_origin_event(struct sink *sink, const struct flow_event *event)
{
    struct relay *relay = CONTAINER_OF(sink, struct relay, sink);
    deadline_set(&relay->worker->scheduler, &relay->idle, WAIT_IDLE);
    exchange_from_origin(relay->exchange, event);
    ask_follow_up(relay);
}

static bool wants_origin(struct sink *sink)
{
    struct relay *relay = CONTAINER_OF(sink, struct relay, sink);
    relay->origin_waits = !exchange_wants_origin(relay->exchange);
    return !relay->origin_waits;
}

static void on_origin_fault(struct sink *sink, const struct origin_fault *fault)
{
    struct relay *relay = CONTAINER_OF(sink, struct relay, sink);
    exchange_origin_failed(relay->exchange, fault);
    ask_follow_up(relay);
}

static void on_origin_room(struct sink *sink)
{
    relay_advance(CONTAINER_OF(sink, struct relay, sink));
}

/* With no memory for an exchange, the request still leaves a line. */
static result log_no_memory(struct worker *worker, const struct client_context *client_context,
                            struct task *task)
{
    worker_record(worker, &(struct event){
                              .action = EVENT_REQUEST,
                              .decision = EVENT_DENY,
                              .reason = REASON_LIMIT_EXCEEDED,
                              .message = S("the proxy has no room for it (out of memory)"),
                              .source = client_context->source,
                              .task = task ? task_id(task) : S(""),
                          });
    return FAIL(ERR_MEMORY);
}

result relay_open(struct worker *worker, struct side *client, const struct client_context *client_context,
                  struct task *task)
{
    struct relay *relay = memory_new(sizeof *relay);
    if (!relay)
        return log_no_memory(worker, client_context, task);
    *relay = (struct relay){
        .port = { &actions, worker->scanner, &relay->spooler.spooler, worker->shared->converter,
                  worker->shared->classifier != NULL },
        .worker = worker,
        .client = client,
        .sink = { on_origin_event, wants_origin, on_origin_fault, on_origin_room },
        .spooler = file_spooler_make(worker->shared->state, task ? task_disk(task) : NULL),
        .job = { on_turn, .task = task },
        .follow_up.run = on_follow_up,
        .idle.expire = on_idle,
        .unlogged.expire = on_unlogged,
        .tick.expire = on_tick_due,
        .tick_job = { on_tick, .task = task },
        .probe.expire = on_probe,
        .orphaned.expire = on_orphan_expired,
        .dialler.done = on_dialled,
        .offload = { work_offloaded, on_offload_done, task },
    };
    relay->port.hold_actions = &hold_actions;
    relay->port.ca_expiry = worker->shared->ca_expiry;
    if (failed(exchange_new(&relay->port, client_context, task, &relay->exchange))) {
        memory_free(relay);
        return log_no_memory(worker, client_context, task);
    }
    list_append(&worker->relays, &relay->node);
    deadline_set(&worker->scheduler, &relay->idle, WAIT_IDLE);
    client->relay = relay;
    return OK;
}

void relay_from_client(struct relay *relay, const struct flow_event *event)
{
    deadline_set(&relay->worker->scheduler, &relay->idle, WAIT_IDLE);
    if (event->kind == FLOW_HEAD && !log_is_healthy(relay->worker->shared->log))
        exchange_refuse(relay->exchange, event->head, &no_log);
    else
        exchange_from_client(relay->exchange, event);
    ask_follow_up(relay);
}

bool relay_wants_client(struct relay *relay)
{
    relay->client_waits = !exchange_wants_client(relay->exchange);
    return !relay->client_waits;
}

void relay_refuse(struct relay *relay, struct http_head *head, const struct denial *denial)
{
    exchange_refuse(relay->exchange, head, denial);
    ask_follow_up(relay);
}

bool relay_splice(struct relay *relay, struct side *from)
{
    if (!exchange_is_transparent(relay->exchange))
        return false;
    bool from_client = from == relay->client;
    struct link *to = (from_client ? relay->origin : relay->client)->link;
    struct splice_pipe *splice_pipe = &relay->worker->splice_pipe;
    size_t count = link_splice_in(from->link, to, splice_pipe);
    if (count == 0)
        return false;
    deadline_set(&relay->worker->scheduler, &relay->idle, WAIT_IDLE);
    if (exchange_count_spliced(relay->exchange, from_client, count))
        link_splice_out(to, splice_pipe, count);
    else
        splice_pipe_close(splice_pipe); /* with the bytes */
    ask_follow_up(relay);
    return true;
}

void relay_advance(struct relay *relay)
{
    deadline_set(&relay->worker->scheduler, &relay->idle, WAIT_IDLE);
    if (exchange_is_working(relay->exchange))
        scheduler_later(&relay->worker->scheduler, &relay->job);
    else
        exchange_advance(relay->exchange);
    ask_follow_up(relay);
}

void relay_cut_all(struct worker *worker, const struct denial *denial)
{
    LIST_FOR_EACH (node, &worker->relays) {
        struct relay *relay = CONTAINER_OF(node, struct relay, node);
        if (exchange_must_finish(relay->exchange))
            continue;
        exchange_cut(relay->exchange, denial);
        drop_origin(&relay->port);
    }
}

void relay_review_all(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->relays)
        scheduler_soon(&worker->scheduler, &CONTAINER_OF(node, struct relay, node)->job);
}

void relay_wake_awaiting(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->awaiting) {
        list_remove(node);
        scheduler_soon(&worker->scheduler, &CONTAINER_OF(node, struct relay, awaiting_node)->job);
    }
}
