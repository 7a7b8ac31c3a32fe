/* Starts the launcher for run_shell and mcp_servers, and decides what that launcher will run. */
#pragma once
#include "proxy/cli/flags/proxy_flags.h"
#include "proxy/cli/support/server_sharing.h"
#include "proxy/server/launches.h"

/* Call after server_open(), while there is one thread and before privileges are dropped. `*socket` is for
 * launches_open(), or -1 if no launcher is needed: no policy has either, and `is_forced` is false.
 * Fails if no sandbox works here. A command starts in a throwaway view of the run's folder, or in an empty
 * home if `run` is NULL. Leaves the caller the run's INSIDE socket. */
MUST_USE result shell_start_launcher(const struct args *args, struct server *server,
                                     const struct server_settings *settings, struct host_run *run,
                                     bool is_forced, int *socket, struct problem *problem);

/* Call after server_start(). Gives the server the launcher; if `socket` is -1, makes it reject policies that
 * need one. */
MUST_USE result shell_connect(struct server *server, int socket, struct launches **launches,
                              struct problem *problem);

/* Once its socket is closed, in the process that started it: waits until servers' changes are written back.
 */
void shell_await_launcher(void);
