/* Shares that another sandbox exports, so that an MCP server works on the same files as its run's task. Their
 * changes are that task's, and have no write-back here. */
#pragma once
#include "proxy/sandbox/sandbox.h"

/* Whether a sandbox that had this path of the host's would have it in common with the task of `exporter`,
 * which can write there. */
bool import_is_offered(const struct plan *exporter, const char *host_path);

/* For a share that is offered. `socket` is the peer of one that the exporter's mux listens on for port 0. */
void import_plan(struct share *share, const struct plan *exporter, int socket);

/* In the launcher, before the supervisor starts. Fills `sandbox->imports`. */
MUST_USE result imports_connect(struct sandbox *sandbox, struct problem *problem);

/* Empties the relays' caches, and returns when, by clock_ms(), what the kernel has cached of the imports will
 * have expired too. The sandbox's input is held back until then, so that a server sees every change that the
 * task made before a call. */
int64_t imports_expire(const struct sandbox *sandbox);
