/* The parts of `bailiff sandbox` that its command line and its HTTP API share. */
#pragma once
#include "proxy/cli/command.h"
#include "proxy/sandbox/live.h"

struct creation {
    const char *folder; /* the work folder, or NULL */
    pid_t owner;        /* or 0 */
    json_t *details;    /* for its description; borrowed */
    int held;           /* a descriptor that stays open for as long as the sandbox; or -1 */
    int notices;        /* where what the launcher prints as it starts is copied */
};

/* Starts a launcher in the background with `args`, and waits until its sandbox takes commands. Returns the
 * exit status; if that is 0, the caller owns `*description`. */
int sandbox_create(struct args *args, const struct creation *creation, json_t **description);

int sandbox_serve(struct args *args);
