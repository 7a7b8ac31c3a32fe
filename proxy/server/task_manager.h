/* Manages a proxy's tasks: loads their policies, reloads them when they change, keeps their state on disk and
 * takes the operator's commands. It runs on the main loop, which serves no traffic, because compiling and
 * fsync block. */
#pragma once
#include "proxy/task/task_table.h"

#include <uv.h>

struct control;
struct file_secrets;
struct key_signer;
struct log;
struct policy_additions;
struct secret_cache;
struct task_manager;

/* How `task list` shows a run. */
struct run_listing {
    const char *id, *program, *folder;
};

/* The struct is copied, but what it points to is borrowed until the task manager is freed. */
struct task_manager_options {
    const char *state;           /* from state_open() */
    const char *const *policies; /* each --policy */
    size_t policy_count;
    const char *const *rules; /* each --allow; with neither, the built-in policy is served */
    size_t rule_count;
    const char *baseline; /* or NULL */

    struct key_signer *keys; /* for credentials' private keys; or NULL */

    /* Optional. Added to every policy; with no policy and no rule, they are the task's whole policy. */
    const struct policy_additions *additions;

    struct secret_cache *secrets; /* with NULL, no command runs and Vault is not asked */

    /* For `run`: exactly one task, whatever the client's identity, with fresh budgets that are kept in memory
     * only. Any number of such managers may share a state folder. */
    bool single;
    const struct run_listing
        *run; /* read from task_manager_start() on; with NULL, it has no control socket */

    bool may_take_over; /* from a proxy that has the state folder; see handover.h */

    _Atomic bool *ever_tainted; /* optional: set when a task is tainted, and never cleared */

    /* What all tasks share. 0 means no limit. */
    size_t memory_bytes, disk_bytes, connections;

    /* Called on the main loop when a task's generation has changed, or its taint has been synced to disk. */
    void (*changed)(void *context);
    void (*reloaded)(void *context, bool good); /* optional, for metrics: a reload succeeded or failed */
    void *context;
};

/* Loads every policy, and fails if any is invalid. Starts no thread and needs no loop, so a command may
 * inspect its task, and fork, before task_manager_start(). */
MUST_USE result task_manager_open(const struct task_manager_options *options, struct task_manager **out,
                                  struct problem *problem);

/* Binds the control socket and begins to watch. Call it before any traffic, and before privileges are
 * dropped. `listener` is the plain listener that `task add` and `env` name, or NULL. */
MUST_USE result task_manager_start(struct task_manager *manager, uv_loop_t *loop, struct log *log,
                                   const struct endpoint *listener, struct problem *problem);

struct task_table *
task_manager_table(struct task_manager *manager); /* for any thread, until the task manager is freed */
struct task *task_manager_single(struct task_manager *manager); /* a `single` task manager's task; borrowed */
size_t task_manager_count(const struct task_manager *manager);
size_t task_manager_count_rejected(const struct task_manager *manager); /* policies whose last load failed */

/* For a `single` task manager, before task_manager_start(). Adds the work folder's secrets to the task's
 * patterns, under this policy and each later version. Borrows `secrets`. */
MUST_USE result task_manager_add_file_secrets(struct task_manager *manager,
                                              const struct file_secrets *secrets, struct problem *problem);

/* For a proxy with no launcher: from now on, a policy that enables run_shell is rejected. */
void task_manager_refuse_shell(struct task_manager *manager);

/* False while the state folder is full or cannot be written. */
bool task_manager_can_record(const struct task_manager *manager);

void task_manager_reload(struct task_manager *manager); /* for HUP: reads every file again, changed or not */

/* Once the workers have stopped: writes the exact budgets and closes its handles. */
void task_manager_stop(struct task_manager *manager);

/* After the loop has run those closes, and every task has been released. Accepts NULL. */
void task_manager_free(struct task_manager *manager);

/* The control socket, so that other modules can add commands; NULL if there is none, and before
 * task_manager_start(). */
struct control *task_manager_control(struct task_manager *manager);
