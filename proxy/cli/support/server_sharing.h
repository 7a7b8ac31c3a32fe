/* Whether an MCP server works on the same files as its run's task.
 *
 * Files can make a server run code: its own, a package that npx finds there, a git hook. So a task that can
 * write a server's files may gain all that the server has, and by default only a server that has nothing
 * worth gaining shares them. Any other has an overlay of its own on the host's files. */
#pragma once
#include "proxy/sandbox/plan.h"
#include "rules/policy.h"

/* The run that a launcher starts servers for. */
struct host_run {
    const char *folder; /* its work folder, or NULL */
    const struct plan *plan;
    int sockets[2]; /* by enum pipe_end: the servers' end, and the one for the task's mux; or -1 */
};

/* Once `plan`, the server's, has its shares and back end. Says on stderr why it does not share, if it could
 * have. */
void server_share_files(const struct host_run *run, const struct policy *policy,
                        const struct policy_server *server, struct plan *plan);
