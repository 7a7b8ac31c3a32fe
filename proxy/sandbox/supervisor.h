/* The first process in a sandbox's namespaces. It sets them up, starts the runtime, and exits when the
 * runtime or the launcher does, or at its deadline. Over `control` it sends the listening sockets and then
 * its report, and receives deadlines. */
#pragma once
#include "proxy/sandbox/sandbox.h"

/* Comes with the launcher's end of the agent's channel, and then with `root`. For a virtual machine it comes
 * alone, and machine_start() sends the channel later. */
struct supervisor_report {
    uint64_t copied;
    bool lacks_firewall;
};

_Noreturn void supervisor_run(struct sandbox *sandbox);
