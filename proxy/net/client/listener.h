/* The proxy's listening sockets. One worker accepts on all of them, and assigns the connections to the
 * workers round-robin. */
#pragma once
#include "base/address.h"

enum listener_kind {
    LISTENER_PROXY,
    LISTENER_PROXY_TLS,        /* the same over TLS, with optional client certificates */
    LISTENER_TRANSPARENT_HTTP, /* plain HTTP for port 80 of the host that Host names */
    LISTENER_TRANSPARENT_TLS,  /* TLS for port 443 of the host that SNI names */
    LISTENER_POOL,             /* any port; the sandbox's DNS maps the dialled address to a host */
};

struct listener;
struct routes;
struct task;
struct worker;

/* Listens, and fills in the port. -1 and errno on failure. With `takes_both`, [::] takes IPv4 as well. */
int listener_socket(struct endpoint *endpoint, bool takes_both);
MUST_USE result listener_bind(struct endpoint *endpoint, int *descriptor, struct problem *problem);

/* Call these two on one thread, which need not be the worker's. Opening takes the descriptor, even on
 * failure, and holds `task` and `routes`, which may be NULL. */
MUST_USE result listener_open(struct worker *worker, int descriptor, enum listener_kind kind,
                              struct task *task, struct routes *routes, struct listener **out);
void listener_close(struct listener *listener);

/* listener_open() in two steps, for a caller that must be past all failures before it accepts. */
MUST_USE result listener_new(struct worker *worker, int descriptor, enum listener_kind kind,
                             struct listener **out);
void listener_start(struct listener *listener);
void listener_free(struct listener *listener); /* one that has not started; accepts NULL */

void listener_close_all(struct worker *worker); /* on that worker's thread */
