/* The whole proxy. Its owner's thread runs the main loop, which serves no traffic; each worker has a thread
 * and a loop of its own. Make every call here on the owner's thread, in the order they are declared. */
#pragma once
#include "proxy/keys/key_holder.h"
#include "proxy/net/client/listener.h"
#include "proxy/net/upstream.h"
#include "proxy/server/task_manager.h"
#include "proxy/store/log/log.h"

#define SERVER_MAX_WORKERS 256

/* The struct is copied, but what it points to is borrowed until server_free(). A zero number means its
 * default. */
struct server_settings {
    struct task_manager_options manager; /* the server sets the callbacks and the shared limits */
    struct authority_options authority;
    const char *user;              /* --user, for the key holder; or NULL */
    struct key_holder *key_holder; /* NULL has the server start its own */
    struct converter *converter;   /* the same */
    struct log_options log;
    struct endpoint dns, admin;      /* an address of family 0 means none */
    bool skips_hosts_file;           /* so that `dns` alone answers, as in a drill */
    const struct upstream *upstream; /* or NULL */
    const struct url *classifier;    /* of injection, or NULL */
    const struct url *notify;        /* --notify, or NULL */
    uint64_t workers, max_connections;
    uint64_t head_seconds, idle_seconds, connect_seconds, drain_seconds;

    void (*replaced)(void *context); /* optional: another process has taken over the listeners */
    void *context;
};

struct server;

/* Forks the converter and the key holder, and loads the policies. Starts no thread, so the caller may still
 * fork. */
MUST_USE result server_open(const struct server_settings *settings, struct server **out,
                            struct problem *problem);

/* Loads the roots and waits for the CA, the first time that it is called; server_start() calls it too. After
 * a failure the server can only be freed. */
MUST_USE result server_load_authority(struct server *server, struct problem *problem);

struct task_manager *server_task_manager(struct server *server);
struct keyring *server_keyring(struct server *server);

/* For `serve`, after its last fork but the monitor's: lets another process take over later. With
 * `manager.may_take_over`, later binds get the sockets of the proxy that has the state folder. */
MUST_USE result server_open_handover(struct server *server, struct problem *problem);
struct handover *server_handover(struct server *server); /* or NULL */

/* Binds a socket on this host for server_listen(). The address guard then keeps tasks from dialling it. If
 * `*endpoint` has port 0, it gets the port that was chosen. */
MUST_USE result server_bind(struct server *server, struct endpoint *endpoint, int *descriptor,
                            struct problem *problem);

/* Opens the log, the control socket and the admin listener, and starts the workers. `shown` is the listener
 * that `task add` and `env` name, or NULL. */
MUST_USE result server_start(struct server *server, const struct endpoint *shown, struct problem *problem);

/* After server_open_handover(), as the last step that may fail before server_listen(). `*predecessor` is the
 * id of the process that it replaced, or 0. */
MUST_USE result server_take_over(struct server *server, int *predecessor, struct problem *problem);

uv_loop_t *server_loop(struct server *server);
struct worker *server_first_worker(struct server *server); /* to post jobs to */
struct minter *server_minter(struct server *server);
struct endpoint server_admin_endpoint(const struct server *server);

/* Logs and counts an event that happened on the main loop. */
void server_record(struct server *server, const struct event *event);
struct log *server_log(struct server *server);

/* Takes a listening socket, even on failure, and serves it at once. If `task` is given, every connection
 * belongs to that task, whatever identity it claims. `out` may be NULL. */
MUST_USE result server_listen(struct server *server, int descriptor, enum listener_kind kind,
                              struct task *task, struct listener **out);
MUST_USE result server_listen_in_sandbox(struct server *server, int descriptor, enum listener_kind kind,
                                         struct task *task, struct routes *routes, struct listener **out);
void server_unlisten(struct server *server, struct listener *listener); /* its open connections continue */

struct launches;
void server_set_launches(struct server *server,
                         struct launches *launches); /* for run_shell; NULL unsets it */

/* Runs the main loop until server_stop() has taken effect. */
void server_run(struct server *server);

void server_reload(struct server *server); /* policies, certificates and the log */

/* Stops listening, and lets open exchanges finish within `drain_seconds`; a second call, or `at_once`, cuts
 * them. The caller closes its own handles on the main loop, before or after server_run() returns. */
void server_stop(struct server *server, bool at_once);

/* At any stage; accepts NULL. Fails if the log could not be written in full, or if the key holder
 * ended, which stops the server. */
MUST_USE result server_free(struct server *server);
