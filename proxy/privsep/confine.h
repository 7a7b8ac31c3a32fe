/* Least privilege for the proxy's process: no root, no capabilities, no new privileges, no core dumps, and
 * only the system calls that serving needs. The first three calls are made once each, in this order. */
#pragma once
#include "base/result.h"

/* Borrowed until confine_prepare() returns. */
struct confinement {
    const char *user; /* --user: a name, UID or UID:GID; NULL for nobody. Only root changes its user */

    /* Paths that the monitor may open, spelled as the proxy spells them. All but `state` may be NULL or
     * empty. */
    const char *state, *log, *baseline;
    const char *const *policies;
    size_t policy_count;

    /* Or NULL. Runs in the monitor, to free what would otherwise stay in its copy of the heap for good. */
    void (*shed)(void *context);
    void *context;
};

/* Before any policy or certificate is read: the monitor will let those files be read again. */
void confine_begin(void);

/* Forks the monitor. Call it with one thread and no event loop, after binding privileged ports and forking
 * any launcher. */
MUST_USE result confine_prepare(const struct confinement *confinement, struct problem *problem);

/* Call before any traffic is served. Applies to every thread. */
MUST_USE result confine(struct problem *problem);

/* ---- For the key holder, which is forked between confine_begin() and confine_prepare() ---- */

/* Call before forking the key holder. Creates its own socket to the monitor, the only one on which the CA's
 * files can be opened; -1 if the user will not change. The paths are --ca-cert and --ca-key, or NULL, and are
 * borrowed. Returns false and sets errno on failure. */
MUST_USE bool confine_link_key_holder(const char *ca_cert, const char *ca_key, int *monitor);

/* Before confine_prepare(): the monitor will not open this credential's key for the proxy, under any name. */
MUST_USE result confine_note_key_file(const char *path);

/* First thing in a forked helper: names it, blocks every signal, and forbids dumps and tracing. */
MUST_USE bool confine_helper_begin(const char *name);

/* Closes all descriptors but these three, switches to the proxy's user, and allows only file system calls. */
MUST_USE bool confine_key_holder(const char *user, int monitor, int socket, int lifeline);

/* ---- For the converter, which is forked at the same point ---- */

/* Wipes the environment, closes all descriptors but `*socket`, which it may move, switches to the proxy's
 * user, and leaves only the system's programs, libraries and fonts to open. Each child loads its own seccomp
 * filter. */
MUST_USE bool confine_converter(const char *user, int *socket);

/* ---- For the secret runner. `user` is --user, or NULL ---- */

/* Confines a process that only makes requests as the proxy is confined, but with no monitor. */
MUST_USE result confine_client(const char *user, struct problem *problem);

/* Whether the proxy will be unable to write or replace the file. */
bool confine_keeps_proxy_from(const char *path, const char *state, const char *user);

/* ---- For the console's web server ---- */

/* Leaves the process its open descriptors. It can open no file and make no connection. */
MUST_USE result confine_server(const char *user, struct problem *problem);
