/* The sandbox of one of a policy's mcp_servers. */
#pragma once
#include "proxy/cli/flags/proxy_flags.h"
#include "proxy/cli/support/server_sharing.h"

/* Fills all of `plan`, in the launcher. `compiled` is the task's. In a `run`, what the server writes to
 * its mounts is shared with the task, or comes back when it ends. If `run` is NULL, writes are direct. */
MUST_USE result server_plan(const struct args *args, struct server *proxy,
                            const struct server_settings *settings, const struct compiled_policy *compiled,
                            const struct policy_server *server, const struct host_run *run, struct plan *plan,
                            struct problem *problem);
