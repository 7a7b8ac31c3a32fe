#include "proxy/net/dial.h"

#include "base/memory.h"
#include "proxy/net/link.h"

#include <errno.h>
#include <stdio.h>

enum {
    MAX_ATTEMPTS = 8
};

struct dial {
    struct dialler *dialler;
    struct worker *worker;
    const struct permit *permit;
    const struct route *route;
    void (*step)(struct dial *dial);
    struct job job;
    struct deadline limit, stagger;
    struct lookup lookup;
    struct list node, followers; /* in the worker's leading dials, or among one's followers */
    bool needs_fresh;
    bool is_alone; /* its leader got no connection that can be shared */

    struct address addresses[MAX_ATTEMPTS];
    struct link *links[MAX_ATTEMPTS];
    size_t address_count, tried, winner;
    const char *last_failure; /* static */
};

static void dismiss_followers(struct dial *dial, bool alone)
{
    list_remove(&dial->node);
    LIST_FOR_EACH (node, &dial->followers) {
        struct dial *follower = CONTAINER_OF(node, struct dial, node);
        list_remove(node);
        follower->is_alone = alone;
        scheduler_soon(&dial->worker->scheduler, &follower->job);
    }
}

void dial_cancel(struct dialler *dialler)
{
    struct dial *dial = dialler->dial;
    if (!dial)
        return;
    dialler->dial = NULL;
    dismiss_followers(dial, false);
    job_cancel(&dial->job);
    deadline_cancel(&dial->limit);
    deadline_cancel(&dial->stagger);
    lookup_cancel(&dial->lookup);
    for (size_t i = 0; i < dial->tried; i++)
        link_close(dial->links[i], false);
    memory_free(dial);
}

static void finish(struct dial *dial, struct dial_outcome outcome)
{
    struct dialler *dialler = dial->dialler;
    outcome.permit = dial->permit;
    dismiss_followers(dial, !outcome.origin || outcome.origin->is_http1);
    dial_cancel(dialler);
    dialler->done(dialler, &outcome);
}

static void fail(struct dial *dial, const char *proxy_error, const char *doing, const char *cause)
{
    struct problem message;
    snprintf(message.text, sizeof message.text, "cannot %s %s port %u: %s", doing, dial->route->host->name,
             dial->route->port, cause);
    bool timed_out = strcmp(proxy_error, "connection_timeout") == 0;
    finish(dial, (struct dial_outcome){ .fault = { message.text, proxy_error, timed_out } });
}

static void hand_over(struct dial *dial)
{
    struct link *link = dial->links[dial->winner];
    dial->links[dial->winner] = NULL;
    struct origin *origin = NULL;
    bool is_http2 = dial->route->secure ? slice_equal(tls_alpn(link_tls(link)), S("h2"))
                                        : dial->route->speaks == SPEAKS_HTTP2;
    if (failed((is_http2 ? origin_http2_new : origin_http1_new)(dial->worker, link, dial->route,
                                                                &dial->addresses[dial->winner], &origin)))
        fail(dial, "proxy_internal_error", "connect to", "out of memory");
    else
        finish(dial, (struct dial_outcome){ .origin = origin });
}

static void shake_hands(struct dial *dial)
{
    struct link *link = dial->links[dial->winner];
    link_receive(link);
    if (tls_is_established(link_tls(link)) && !link->damaged) {
        hand_over(dial); /* our last flight goes out with the request */
        return;
    }
    link_flush(link);
    if (link->ended)
        fail(dial, "tls_protocol_error", "set up TLS with", link_failure(link));
}

static void start_tls(struct dial *dial)
{
    static const char *const either[] = { "h2", "http/1.1", NULL };
    const char *const *protocols = either + (dial->route->speaks == SPEAKS_HTTP1);
    struct link *link = dial->links[dial->winner];
    char key[TASK_ID_MAX_LEN + 8];
    snprintf(key, sizeof key, "%.*s:%u", SLICE_ARGS(task_id(dial->route->task)), dial->route->port);
    struct tls *tls = NULL;
    if (failed(tls_connect(dial->worker->tls, dial->route->host, protocols, slice_of(key), wall_clock_ms(),
                           &link->out, &tls))) {
        fail(dial, "proxy_internal_error", "set up TLS with", "out of memory");
        return;
    }
    link_start_tls(link, tls);
    dial->step = shake_hands;
    shake_hands(dial);
}

static void win(struct dial *dial, size_t winner)
{
    deadline_cancel(&dial->stagger);
    dial->winner = winner;
    for (size_t i = 0; i < dial->tried; i++) {
        if (i != winner) {
            link_close(dial->links[i], false);
            dial->links[i] = NULL;
        }
    }
    if (dial->route->secure)
        start_tls(dial);
    else
        hand_over(dial);
}

static bool try_next_address(struct dial *dial)
{
    struct scheduler *scheduler = &dial->worker->scheduler;
    while (dial->tried < dial->address_count) {
        size_t index = dial->tried++;
        struct endpoint to = { dial->addresses[index], dial->route->port };
        if (!failed(link_dial(scheduler, &to, &dial->job, &dial->links[index]))) {
            deadline_set(scheduler, &dial->stagger, WAIT_NEXT_ADDRESS);
            return true;
        }
        if (!dial->last_failure)
            dial->last_failure = strerrordesc_np(errno);
    }
    return false;
}

/* RFC 8305: a slow address gets company, and a failed one is replaced at once. */
static void race(struct dial *dial)
{
    size_t running = 0;
    bool one_failed = false;
    for (size_t i = 0; i < dial->tried; i++) {
        struct link *link = dial->links[i];
        if (link && link->is_connected) {
            win(dial, i);
            return;
        }
        if (link && link->damaged) {
            dial->last_failure = link_failure(link);
            link_close(link, false);
            dial->links[i] = NULL;
            one_failed = true;
        }
        running += dial->links[i] != NULL;
    }
    if ((one_failed || running == 0) && !try_next_address(dial) && running == 0)
        fail(dial, "connection_refused", "connect to", dial->last_failure);
}

/* The families take turns, so that one which is broken here costs one attempt. */
static void choose_addresses(struct dial *dial, const struct resolved *answer)
{
    size_t first_six = 0;
    while (first_six < answer->count && answer->addresses[first_six].family == 4)
        first_six++;
    for (size_t i = 0; i < answer->count; i++) {
        if (i < first_six && dial->address_count < MAX_ATTEMPTS)
            dial->addresses[dial->address_count++] = answer->addresses[i];
        if (first_six + i < answer->count && dial->address_count < MAX_ATTEMPTS)
            dial->addresses[dial->address_count++] = answer->addresses[first_six + i];
    }
}

static void on_resolved(struct lookup *lookup, const struct resolved *answer, const char *failure)
{
    struct dial *dial = CONTAINER_OF(lookup, struct dial, lookup);
    if (!answer) {
        const char *error = lookup->timed_out ? "dns_timeout" : "dns_error";
        finish(dial, (struct dial_outcome){ .fault = { failure, error, lookup->timed_out } });
    } else if (failed(permit_check(dial->permit, answer->addresses, answer->count))) {
        finish(dial, (struct dial_outcome){ .is_refused = true });
    } else if (dial->route->resolve_only) {
        finish(dial, (struct dial_outcome){ 0 });
    } else {
        choose_addresses(dial, answer);
        dial->step = race;
        race(dial);
    }
}

static void resolve(struct dial *dial)
{
    struct resolver *resolver = dial->worker->resolver;
    struct resolved answer;
    if (resolver_cached(resolver, dial->route->host, &answer))
        on_resolved(&dial->lookup, &answer, NULL);
    else if (failed(resolver_lookup(resolver, dial->route->host, &dial->lookup)))
        fail(dial, "dns_error", "look up", "too many lookups are under way");
}

/* Of a burst of streams to one origin, the first dials and the rest wait to see if it speaks HTTP/2. */
static void lead_or_follow(struct dial *dial)
{
    struct pool *pool = &dial->worker->pool;
    const struct route *route = dial->route;
    struct origin *shared = pool_find(pool, dial->permit);
    if (shared && !(shared->is_http1 && dial->needs_fresh)) {
        finish(dial, (struct dial_outcome){ .origin = shared });
        return;
    }
    if (!dial->is_alone) {
        LIST_FOR_EACH (node, &pool->leading_dials) {
            struct dial *leader = CONTAINER_OF(node, struct dial, node);
            if (leader->route->task == route->task && leader->route->port == route->port &&
                leader->route->secure == route->secure && host_equal(leader->route->host, route->host)) {
                list_append(&leader->followers, &dial->node);
                return;
            }
        }
        list_append(&pool->leading_dials, &dial->node);
    }
    resolve(dial);
}

static void on_turn(struct job *job)
{
    struct dial *dial = CONTAINER_OF(job, struct dial, job);
    dial->step(dial);
}

static void on_stagger(struct deadline *deadline)
{
    try_next_address(CONTAINER_OF(deadline, struct dial, stagger));
}

static void on_limit(struct deadline *deadline)
{
    fail(CONTAINER_OF(deadline, struct dial, limit), "connection_timeout", "connect to",
         "no answer within --connect-timeout");
}

result dial_start(struct dialler *dialler, struct worker *worker, const struct permit *permit, bool fresh)
{
    INVARIANT(!dialler->dial);
    struct dial *dial = NEW(struct dial);
    if (!dial)
        return FAIL(ERR_MEMORY);
    *dial = (struct dial){
        .dialler = dialler,
        .worker = worker,
        .permit = permit,
        .route = permit_route(permit),
        .step = permit_route(permit)->comes_in_bursts ? lead_or_follow : resolve,
        .needs_fresh = fresh,
        .job.run = on_turn,
        .limit.expire = on_limit,
        .stagger.expire = on_stagger,
        .lookup.done = on_resolved,
    };
    dialler->dial = dial;
    list_init(&dial->followers);
    deadline_set(&worker->scheduler, &dial->limit, WAIT_DIAL);
    scheduler_soon(&worker->scheduler, &dial->job);
    return OK;
}
