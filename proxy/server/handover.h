/* Both sides of `serve --take-over`. Every `serve` listens on a socket in the state folder, and a new one
 * that connects there goes through these steps:
 *
 *   old: "socket"... "offered"   its listening sockets, the ledger's lock and the tasks' tallies
 *   new: "ready"                 once all that can fail in a start has succeeded
 *   old: "task"... "sent"        it has paused its ledger, and takes no command until the last step
 *   new: "adopted"
 *   old: "go"                    it stops accepting, and the new one starts
 *   old: "task"...               what its open streams still bring
 *
 * An old one that cannot write its log answers "unlogged" in place of the first step.
 * Until "go" the old one serves, and goes on as before if the new one leaves. Afterwards it cuts its streams
 * if the new one leaves, since no process would record what they spend. For the main loop's thread. */
#pragma once
#include "proxy/server/task_manager.h"

#define HANDOVER_SOCKET_FILE "take-over.sock"

struct handover;

struct handover_hooks {
    void (*replaced)(void *context);         /* another process serves now */
    void (*successor_left)(void *context);   /* that one has ended */
    void (*predecessor_left)(void *context); /* the one that this process replaced has ended */
    void *context;
};

/* Receives the running proxy's sockets if `manager` waits to take over, and gives `manager` its control
 * socket. Call it after forking any process that must not have them. Whatever the outcome, close `*out`. */
MUST_USE result handover_open(struct task_manager *manager, const char *state, struct handover **out,
                              struct problem *problem);
void handover_close(struct handover *handover); /* the loop must run once more; accepts NULL */

/* The running proxy's socket of that type for `*endpoint`, which the caller then owns; or -1. For port 0 it
 * is the next of the same `role` and address, and the port is filled in. Accepts NULL. */
int handover_inherit(struct handover *handover, const char *role, int type, struct endpoint *endpoint);

/* Keeps a copy of a bound socket for the next process. `role` is a literal. Accepts NULL. */
MUST_USE result handover_offer(struct handover *handover, const char *role, int descriptor,
                               struct problem *problem);

/* Completes a take-over, if there is one, and starts to offer one. `*predecessor` is its process id, or 0. */
MUST_USE result handover_start(struct handover *handover, uv_loop_t *loop, const struct handover_hooks *hooks,
                               int *predecessor, struct problem *problem);

/* These accept NULL. */
void handover_withdraw(struct handover *handover); /* for a proxy that stops listening */
bool handover_has_predecessor(const struct handover *handover);
void handover_drop_predecessor(struct handover *handover); /* which then cuts its streams */
