/* The task manager's internals, for task_manager.c and the task_*.c files beside it. */
#pragma once
#include "proxy/audit/event.h"
#include "proxy/net/loop/scheduler.h"
#include "proxy/pep/approval/approvers.h"
#include "proxy/pep/approval/timed_nonce.h"
#include "proxy/server/control.h"
#include "proxy/server/task_manager.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/watch.h"
#include "proxy/task/task_owner.h"
#include "rules/policy.h"

#include <limits.h>

#define TASK_MANAGER_MAX_TASKS 10000

enum source_kind {
    SOURCE_FILE,
    SOURCE_ADDED, /* by `task add`: its text is fixed, and only the files that it names are watched */
    SOURCE_RULES,
    SOURCE_BASELINE,
};

enum reload_scope {
    RELOAD_PENDING,
    RELOAD_CHANGED,
    RELOAD_ALL,
};

/* Where one policy comes from. */
struct source {
    enum source_kind kind;
    struct task *task;                  /* NULL until a valid policy has been loaded */
    bool was_piped;                     /* read from a pipe, so it cannot be reloaded */
    struct buf text;                    /* the last good one */
    struct buf named;                   /* the files that it names, each followed by a NUL */
    struct buf fetched;                 /* a pointer to each cached_secret that it names, with a reference */
    uint64_t named_stamp;               /* stamp of the files that the loaded policy names, at load time */
    char added_id[TASK_ID_MAX_LEN + 1]; /* names its file in the state folder, even while it has no task */
    uint64_t added_stamp;               /* of that file, if it was restored from there */
    bool has_password;                  /* `task add` generated a password for it */
    struct digest password;
    struct buf granted;          /* the rules that approvers allowed, as the items of a YAML list */
    bool has_new_grants;         /* `granted` is not what the task's policy has */
    struct nonce_key action_key; /* for the nonce in an approver's signed action */

    uint64_t taken, seen;       /* stamps of all its files: at the last read, and at the last check */
    unsigned checks;            /* checks since those two stamps began to differ */
    bool is_due, is_unfinished; /* as of the last check, and of the last read */
    bool is_fetching;           /* the last load needed a secret that is on its way */
    bool is_blocked;            /* conflicts with another task; retried when any task changes */
    bool awaits_memory;         /* its task is under an older baseline, for lack of memory */
    bool has_failed;            /* its last load did */
    struct buf error;           /* why, as it was logged */
    char path[];
};

struct task_manager {
    struct task_manager_options options;
    struct shared_limits shared_limits;
    pid_t tallies_process; /* the only one that has them mapped: a forked child may reuse their address */
    struct task_table *table;
    struct ledger *ledger;
    struct digest key;
    struct watch watch;

    struct source **sources; /* in order of kind and path */
    size_t source_count, task_count;
    struct source *baseline_source;
    struct baseline *baseline;
    struct task *single;
    const struct file_secrets *file_secrets; /* of its work folder; or NULL */
    bool refuses_shell;

    uv_loop_t *loop; /* NULL until it is started */
    struct log *log;
    struct control *control;
    int control_socket;                          /* to serve in place of a new one; or -1 */
    result (*send)(void *context, json_t *task); /* to the process that took over; or NULL */
    void *send_context;
    struct endpoint listener;
    uv_timer_t timer;
    uv_async_t wake;
    atomic_bool wakes;       /* `wake` may be used */
    atomic_bool has_canary;  /* some task has been ended for one, and that is not logged yet */
    atomic_bool has_tainted; /* a task was tainted since the workers were last notified */
    bool has_changed;        /* the same, for any other change */
    bool has_pending;        /* some source must be checked again */
    bool is_full;            /* there are too many files, and that is logged */
    size_t installs;         /* how many policies and baselines have come into force */
    size_t ticks;
};

/* task_manager.c */
MUST_USE result task_manager_add_source(struct task_manager *manager, enum source_kind kind, const char *path,
                                        struct source **out, struct problem *problem); /* or finds it */
void task_manager_remove_source(struct task_manager *manager, struct source *source);
struct source *task_manager_source_of(const struct task_manager *manager, slice id); /* or NULL */
MUST_USE result task_manager_install(struct task_manager *manager, struct source *source,
                                     const struct compiled_policy *compiled, struct problem *problem);
void task_manager_drop_task(struct task_manager *manager, struct source *source, const char *why);
PRINTF_LIKE(4, 5) void task_manager_log(struct task_manager *manager, enum event_action action,
                                        const struct source *source, const char *format, ...);
void task_manager_log_event(struct task_manager *manager, const struct source *source, struct event event);
MUST_USE result task_manager_commit(struct task_manager *manager,
                                    struct problem *problem); /* syncs, and tells the workers */

/* task_warnings.c: says which of the task's settings can never take effect, in `lines` or with NULL on
 * stderr. */
void task_manager_warn(struct task *task, json_t *lines);

/* task_reload.c */
MUST_USE result task_manager_load_all(struct task_manager *manager, struct problem *problem);
MUST_USE result task_manager_load(struct task_manager *manager, struct source *source,
                                  struct problem *problem);
void task_manager_check_files(struct task_manager *manager, enum reload_scope scope);
void task_manager_retry_blocked(struct task_manager *manager);
void task_manager_poll_secrets(struct task_manager *manager);
void source_release_secrets(struct source *source);

/* task_commands.c */
extern const struct control_command task_manager_commands[], run_commands[];
json_t *task_manager_describe(const struct task_manager *manager, const struct source *source); /* or NULL */
MUST_USE result task_manager_revoke(struct task_manager *manager, struct source *source, const char *why,
                                    struct problem *problem);
MUST_USE result task_manager_restore_added(struct task_manager *manager, struct problem *problem);

/* task_handover.c */
void task_manager_send_news(struct task_manager *manager, bool of_busy_tasks);
void task_manager_unmap_tallies(struct task_manager *manager);

/* task_approvals.c */
extern const struct control_command approval_commands[];
void task_manager_wake_held(const struct task_manager *manager); /* once a call has been answered */

/* Something that an approver signed. */
struct signed_text {
    slice text, signature;
    struct digest digest;
    char approver[NAME_MAX + 1];
};

/* From the text and the signature, finds which of the task's approvers signed, and checks a passkey's
 * counter. */
MUST_USE result task_manager_verify(const struct task_manager *manager, const struct source *source,
                                    struct signed_text *signed_text, struct problem *problem);

/* A copy of a call that waits. */
struct found_call {
    const char *nonce;
    struct buf call, body;
    uint64_t asked; /* on the steady clock */
};

void found_call_free(struct found_call *found);

/* Fills `found` from its nonce. ERR_MISSING unless that call of the source's task may still be answered. */
MUST_USE result source_find_call(const struct source *source, struct found_call *found);

struct logged_answer {
    const char *answer;
    const char *verb, *object; /* for the message */
    uint64_t duration_ns;      /* or 0 */
    slice body;                /* the start of the call's */
    slice declined_call;       /* which an action names only by its nonce */
};

/* Logs the evidence, and has the signed text kept. */
void task_manager_log_answer(struct task_manager *manager, const struct source *source,
                             const struct signed_text *signed_text, const struct logged_answer *answer);

/* task_overview.c */
extern const struct control_command overview_commands[];

/* Fills `out->rule` with the rule that would lift a refusal, if an approver may add one. */
struct advice;
bool rule_to_grant(const struct policy *policy, const struct task_denial *denial, struct advice *out);

/* task_actions.c */
extern const struct control_command action_commands[];
