/* The inside of a task, for task.c, task_budget.c and task_memory.c. */
#pragma once
#include "proxy/pep/approval/approvals.h"
#include "proxy/pep/mcp/mcp_memory.h"
#include "proxy/task/digest_set.h"
#include "proxy/task/stand_ins.h"
#include "proxy/task/task_owner.h"
#include "rules/policy.h"

#include <pthread.h>

struct account {
    _Atomic uint64_t *used; /* in the task's tally */
    _Atomic uint64_t limit;
    _Atomic uint64_t renew_above; /* spending past this takes the lock and reserves another block */
    uint64_t reserved;
};

/* A Bloom filter of the sent secrets that had no room in their set. To forget one would let an echo of it
 * pass as the origin's own, while a false match only has a token treated as the secret that it looks like. */
#define SENT_FILTER_BYTES (256 * KIB)

struct sent_filter {
    uint8_t *bits; /* NULL until it is needed */
    bool is_lost;  /* there was no memory for them, so everything matches */
};

/* How much of a task's memory task_export() has given out. */
struct export_marks {
    uint64_t issued_uses, mcp_notes, location_time, compiled_serial;
    size_t passed, denials, schemas, pieces, put_back;
    bool has_sent_filter;
};

/* Atomic members are read with no lock. All else that changes is under `lock`. */
struct task {
    atomic_size_t holders;
    char id[TASK_ID_MAX_LEN + 1];
    size_t id_len;
    struct task *whole; /* itself; or, held, the task that it is a part of */
    struct shared_limits *shared_limits;
    struct quota memory, disk;
    atomic_size_t connections;

    pthread_mutex_t lock;
    pthread_mutex_t change_lock; /* taken before `lock`, and held while the next `compiled` is made */
    const struct compiled_policy *compiled;
    _Atomic uint64_t generation;
    _Atomic enum task_status status;
    _Atomic uint64_t started, expires;
    atomic_bool unsaved, has_canary_notice;

    struct tally own_tally, *tally; /* that one, or a slot of the shared table */
    uint64_t resets;                /* the tally's, as far as this process knows */
    atomic_bool has_news;
    struct export_marks exported;

    struct account accounts[BUDGET_COUNT];
    _Atomic uint64_t rate_limit;
    struct rate *rate;

    atomic_bool tainted;
    _Atomic uint64_t taint_ticket; /* UINT64_MAX until the taint has been recorded */
    char *sources;                 /* NULL, or TASK_SOURCES_SIZE bytes that hold a string */
    struct digest *passed;
    size_t passed_count;

    struct login_store *login; /* or NULL */

    struct approvals approvals;   /* under its own lock */
    struct mcp_memory mcp_memory; /* the same */
    struct digest_set locations, issued, sent, mcp;
    struct sent_filter more_sent;
    uint64_t issued_uses, mcp_notes;
    struct token_cache *tokens;          /* NULL until one is needed */
    struct stand_ins *_Atomic stand_ins; /* the same */
    struct buf put_back;                 /* of struct put_back; under `change_lock` */
    atomic_bool has_unguarded;           /* `compiled` lacks some of those */
    struct task *parts, *next_part;      /* not held; under the whole's `change_lock` */
    size_t inherited_len;                /* of the whole's `put_back`, which this part's includes */
    struct digest_set scanned, splits;
    uint64_t scanned_uses;
    struct task_denial *denials;
    size_t denial_count; /* ever */
};

/* task_sharing.c */
void task_use_tally(struct task *task, struct tally *tally); /* before any other thread knows the task */
void task_leave_tally(struct task *task);
void task_publish(struct task *task, enum tally_flag flag);
void task_mark_news(struct task *task); /* after adding to what task_export() gives */

/* task_redaction.c. A part guards the values that were put back for its whole, since they may share files. */
MUST_USE result task_link_part(struct task *part);
void task_unlink_part(struct task *part);

struct stand_ins *task_make_stand_ins(struct task *task); /* or finds them; NULL without memory */
void task_add_passed(struct task *task, const struct digest *value, bool despite_taint);

/* task_budget.c */
void task_reserve_used(struct task *task);                      /* records what another process has spent */
uint64_t task_recent_requests(struct task *task, uint64_t now); /* with the lock held */
void task_add_recent_requests(struct task *task, uint64_t count, uint64_t now); /* the same */

/* With the lock held. */
MUST_USE result task_save(struct task *task);
MUST_USE result task_begin(struct task *task, uint64_t now); /* starts the lifetime, if it has not */
void task_plan_expiry(struct task *task);
void task_take_limits(struct task *task); /* from its compiled policy */
void task_forget(struct task *task);      /* all that task_memory.c keeps, but for MCP listings */
void task_put_sent(struct task *task, const struct digest *secret, uint64_t stamp);
bool task_open_sent_filter(struct task *task); /* before its bits are changed; false if it is lost */

/* With `change_lock` held. */
void task_replace_compiled(struct task *task, const struct compiled_policy *compiled);
MUST_USE result task_list_put_back(struct task *task, const struct put_back *piece);
MUST_USE result task_compile_again(struct task *task); /* once `put_back` has grown */

/* task_tokens.c */
void token_cache_free(struct token_cache *cache);         /* accepts NULL */
void token_cache_end_back_off(struct token_cache *cache); /* the same; with the lock held */
