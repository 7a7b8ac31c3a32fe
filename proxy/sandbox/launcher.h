/* The launcher as a service: a process that keeps the privilege which the proxy gives up. All that the proxy
 * can ask of it is one command in a fresh sandbox of a task that the operator defined.
 *
 * The proxy sends a request with one descriptor, a SOCK_SEQPACKET socket for that command alone. On it come
 * LAUNCH_STARTED, unless the sandbox could not be made, and then LAUNCH_ENDED or LAUNCH_FAILED. Closing it
 * kills the command. The launcher exits when the proxy's end of its own socket has closed and the last
 * command's changes are written back. */
#pragma once
#include "proxy/sandbox/network/sockets.h"
#include "rules/policy.h"

#include <sys/types.h>

#define LAUNCH_WORDS_BYTES (64 * KIB)
#define LAUNCH_JOBS_MAX 16 /* at once, not counting those that are interactive */
#define LAUNCH_INTERACTIVE_MAX 256

/* Followed by the command's words, each with its NUL. */
struct launch_request {
    char task[TASK_ID_MAX_LEN + 1];
    uint8_t kind;           /* for the planner */
    uint8_t is_interactive; /* LAUNCH_OUTPUT is then a socket, and the command's stdin too */
};

enum launch_event {
    LAUNCH_STARTED, /* with the descriptors below */
    LAUNCH_ENDED,
    LAUNCH_FAILED,
};

enum {
    LAUNCH_OUTPUT,
    LAUNCH_ERRORS,
    LAUNCH_SOCKETS,
    LAUNCH_DESCRIPTORS = LAUNCH_SOCKETS + SOCKET_COUNT
};

struct launch_reply {
    enum launch_event news;
    int status;
    bool timed_out;
    struct problem problem;
};

struct plan;

/* Runs in a process of the command's own. Fills `plan`, or refuses. If it sets no arguments, they are the
 * request's words. */
typedef result launch_planner(void *context, const struct launch_request *request, const char *program,
                              struct plan *plan, struct problem *problem);

/* Forks, so the caller must have one thread. `kept` is a descriptor that stays open for the planner, or -1.
 * Returns the proxy's end of the socket. */
int launcher_start(launch_planner *planner, void *context, int kept, pid_t *process);
