/* Names to addresses, A and AAAA, on one worker's loop. Reads /etc/hosts first; uses no search domains. */
#pragma once
#include "base/host.h"
#include "base/list.h"

#include <uv.h>

/* Every address found, at least one, IPv4 first. If one family's query failed this is the other's answer
 * alone, which is safe as long as the caller checks all of these and dials no other. */
struct resolved {
    const struct address *addresses;
    size_t count;
};

/* One waiter, which the caller embeds, zeroed, and keeps in place until `done` or lookup_cancel(). */
struct lookup {
    /* Gets `answer`, or NULL and a `failure` that names the host and the cause. Both last for the call.
     * It may start and cancel lookups, and free this one. */
    void (*done)(struct lookup *lookup, const struct resolved *answer, const char *failure);
    bool timed_out; /* set before `done`: the failure is that no server answered */
    struct list link;
};

struct resolver;

/* `server` is NULL for those of resolv.conf. Make resolvers one at a time, before workers start. */
MUST_USE result resolver_new(uv_loop_t *loop, const struct endpoint *server, struct resolver **out,
                             struct problem *problem);

void resolver_skip_hosts_file(struct resolver *resolver); /* for every name but localhost */

/* Drops waiters without calling them. The memory goes once the loop has run again. Accepts NULL. */
void resolver_close(struct resolver *resolver);

/* True for an IP literal or a fresh answer. `*out` lasts while `host` does, until the loop or the resolver
 * runs again. */
bool resolver_cached(struct resolver *resolver, const struct host *host, struct resolved *out);

/* For a name that resolver_cached() missed. Calls `lookup->done` once, from the loop and never before
 * returning. Waiters for one name share one query. On failure it never calls. ERR_LIMIT: too many names at
 * once, in all or for `owner`, which is only compared. */
MUST_USE result resolver_lookup(struct resolver *resolver, const struct host *host, const void *owner,
                                struct lookup *lookup);

static inline void lookup_cancel(struct lookup *lookup) /* does nothing unless it is waiting */
{
    list_remove(&lookup->link);
}
