/* One sandbox, from the launcher's side.
 *
 *   launcher ── supervisor: init of new PID, mount and network namespaces ── runtime ── agent ── command
 *           └── cleaner: clears up if the launcher is killed
 *
 * The supervisor dies with the launcher, and takes every process, mount and device of the sandbox with it.
 * These calls block, and the calling process must have one thread. */
#pragma once
#include "proxy/sandbox/common/mux.h"
#include "proxy/sandbox/network/sockets.h"
#include "proxy/sandbox/plan.h"
#include "proxy/sandbox/scratch.h"

#define SANDBOX_FIRST_USER 0x70000000 /* of a range that systemd leaves unused; a pid is added */

/* Added to the task's uid to get that of gVisor's kernel. No pid is as large, so no other sandbox has that
 * uid. */
#define KERNEL_USER_OFFSET (1 << 22)

#define GIVE_UP_SECONDS 10 /* on an agent that was told to end a command */

/* Sockets and pipes between the launcher and the supervisor have an end for each. */
enum pipe_end {
    OUTSIDE,
    INSIDE
};

struct sandbox {
    struct plan plan;
    struct scratch scratch;
    struct strings cgroups;
    struct timespec started;

    /* Started by root: the sandbox runs under a uid of its own. Otherwise it runs in a user namespace. */
    bool is_privileged;
    uid_t user;
    gid_t group;

    pid_t supervisor, cleaner;
    int supervisor_handle; /* a pidfd */
    int lifeline;          /* the cleaner acts when this closes */
    int control[2], diagnostics[2], stream[2], guest_packets[2];
    int tap;
    struct sandbox_sockets net_sockets;
    struct channel channel;
    struct mux mux;
    uint64_t copied;              /* a bit for each share that the agent gets as a copy */
    uint64_t served;              /* the same for those of them that it fetches as the task needs them */
    int imports[PLAN_SHARES_MAX]; /* by share: the stream to its export, until that is handed on; or -1 */
    struct import_clock *import_clock; /* NULL with no import */

    int root; /* a writable mount of the view's root alone, which no process in the sandbox has; or -1 */
    size_t files_written;
};

struct ending {
    int status;
    bool is_complete; /* the agent reported it */
    bool timed_out;
};

/* Returns at once. Until the next call, files may be added to `sandbox->plan`. */
MUST_USE result sandbox_start(struct sandbox *sandbox, const struct plan *plan, struct problem *problem);

/* Waits for `net_sockets`, which the caller takes. The runtime is starting by then. */
MUST_USE result sandbox_await_sockets(struct sandbox *sandbox, struct problem *problem);

/* Waits for the guest agent, and sends it everything but FRAME_START. */
MUST_USE result sandbox_await(struct sandbox *sandbox, struct problem *problem);

/* Ends the set-up, once the proxy is ready. The agent then takes a command or streams: see stdio_relay.h and
 * live.h. */
void sandbox_begin(struct sandbox *sandbox);

void sandbox_log_packets(const struct sandbox *sandbox, slice packets); /* a FRAME_PACKETS */

/* May be called at any point after sandbox_start(), even a failed one. Writes the task's changes back, lists
 * on stderr those that it left out, and cleans up. `ending` is NULL if the command never began. Returns the
 * exit status. */
int sandbox_finish(struct sandbox *sandbox, const struct ending *ending);

/* In a child of the launcher: closes all the sandbox's inherited descriptors except `net_sockets`. */
void sandbox_close_inherited(struct sandbox *sandbox);

/* The supervisor ends the sandbox after this long, unless told otherwise first. 0 is never. */
void sandbox_set_deadline(struct sandbox *sandbox, uint64_t seconds);

/* Takes what the supervisor and the runtime have printed, as one line after ": "; or "". The text may come
 * from the guest, so it must be printed with print_notice(). */
const char *sandbox_diagnostics(const struct sandbox *sandbox);

bool host_is_privileged(void); /* real root, not just root in a user namespace */
