/* A task: what outlives its requests and its policy's reloads. Every call is safe on any thread, and none
 * waits on a disk. `now` is in milliseconds, on a steady clock: one that is never set. */
#pragma once
#include "base/host.h"
#include "base/quota.h"
#include "base/reason.h"
#include "proxy/task/compiled_policy.h"

#define TASK_LOCATION_MS (5 * 60 * 1000) /* how long a redirect's URL is remembered */
#define TASK_PASSED_MAX 1024             /* values remembered from before the taint */
#define TASK_DENIALS_MAX 16
#define TASK_SOURCES_SIZE 1024

struct approvals;
struct event;
struct mcp_memory;
struct task;

enum budget {
    BUDGET_REQUESTS,
    BUDGET_UPLOAD_BYTES,
    BUDGET_RESPONSE_BYTES,
    BUDGET_TOOL_CALLS,
    BUDGET_LLM_TOKENS,
    BUDGET_COUNT,
};

const char *budget_name(enum budget budget); /* its key under `limits` */

/* ---- References ---- */

/* A part of `whole`, such as an MCP server that it calls. A part has its own policy, tokens and caches. Its
 * budgets, lifetime, taint and approvals are those of the whole. The caller owns its one reference. */
MUST_USE result task_new_part(struct task *whole, const struct compiled_policy *compiled, struct task **out);

struct task *task_hold(struct task *task); /* returns it */
void task_release(struct task *task);      /* accepts NULL */
slice task_id(const struct task *task);    /* followed by a NUL; lives as long as the task */

/* The current compiled policy. The caller gives it back with compiled_policy_release(). */
MUST_USE const struct compiled_policy *task_pin(struct task *task);

/* Changes on reload, end, reset and taint. A stream that saw another value must be decided again. Read it
 * before task_pin(). One atomic load. */
uint64_t task_generation(const struct task *task);

/* ---- Lifetime and budgets ---- */

enum task_status {
    TASK_REMOVED,
    TASK_REVOKED,
    TASK_EXPIRED,
    TASK_CANARY, /* it sent one */
    TASK_LIVE,
};

enum task_status task_status(const struct task *task, uint64_t now);
const char *task_status_name(enum task_status status);

/* Ends a live task that has tried to send a canary. Its owner is told, and cuts its open streams. */
void task_end_for_canary(struct task *task);

/* Why a task may not go on. The text is ready for the client and the log. */
struct task_refusal {
    enum reason reason; /* REASON_TASK_ENDED, REASON_LIMIT_EXCEEDED or REASON_PROXY_UNAVAILABLE */
    bool is_rate;       /* a rate limit, which clears within a second: answer 429 */
    char message[160];  /* "the task has used its 10000 requests" */
    char advice[256];   /* "raise limits.requests, or run: bailiff task reset ID" */
};

/* These fail with ERR_DENIED and fill `refusal`. */

/* Only whether the task has ended: for a CONNECT that will be inspected, and for open streams. */
MUST_USE result task_check(const struct task *task, uint64_t now, struct task_refusal *refusal);

/* Once for each request or opaque tunnel that the rules allow, before it is dialled. Starts the lifetime,
 * and spends `requests` and `requests_per_second`. Also refuses once `response_bytes` or
 * `llm_tokens` is spent. */
MUST_USE result task_admit(struct task *task, uint64_t now, struct task_refusal *refusal);

/* The same for a call to Bailiff's own API, which needs and spends no budget. */
MUST_USE result task_admit_internal(struct task *task, uint64_t now, struct task_refusal *refusal);

/* Spends all of `amount` or none, exactly across threads. Call it before the bytes are passed on. An ended
 * task can spend nothing, so its streams stop even before they are reviewed. */
MUST_USE result task_spend(struct task *task, enum budget budget, uint64_t amount,
                           struct task_refusal *refusal);

/* Counts a connection or stream against the process's limit. One task may use 80% of the connections that
 * other tasks are not using, so that it cannot shut them out. */
MUST_USE result task_add_connection(struct task *task, struct task_refusal *refusal);
void task_drop_connection(struct task *task);

/* Counts what has been used already, such as LLM tokens, even past the limit. */
void task_charge(struct task *task, enum budget budget, uint64_t amount);

void task_refund(struct task *task, enum budget budget, uint64_t amount); /* of what task_spend() took */
uint64_t task_left(const struct task *task, enum budget budget);          /* UINT64_MAX with no limit */

/* The task's shares of memory for holds and decoders, and of disk for spools. They live as long as it does.
 */
struct quota *task_memory(struct task *task);
struct quota *task_disk(struct task *task);

struct task_usage {
    enum task_status status;
    bool tainted;
    uint64_t started, expires; /* on the clock of `now`; 0 before the first request, or with no lifetime */
    uint64_t used[BUDGET_COUNT];
    uint64_t limit[BUDGET_COUNT]; /* UINT64_MAX for none */
    size_t connections;
};

struct task_usage task_usage(struct task *task, uint64_t now);

/* ---- Taint ---- */

/* Taints the task until it is reset. True if it was clean: the caller then logs EVENT_TAINT. Release the
 * untrusted content only once task_taint_is_stored(); the task manager's `changed` fires when that turns
 * true. */
bool task_taint(struct task *task);
bool task_is_tainted(const struct task *task);
bool task_taint_is_stored(const struct task *task);

/* For content that waits for the above: fails while the state folder cannot be written. */
MUST_USE result task_check_recording(const struct task *task, struct task_refusal *refusal);

/* Records what taints the task, as "host:forum.example" or "tool:web_fetch". Call it before task_taint(). The
 * source has no space. Once the list is full, it ends with the word "more". */
void task_note_source(struct task *task, slice source);
slice task_sources(struct task *task, char out[TASK_SOURCES_SIZE]); /* separated by spaces */

/* Values passed before the taint, by a digest that the caller makes of the argument's name and value.
 * Noting does nothing once the task is tainted, or past TASK_PASSED_MAX. */
void task_note_passed(struct task *task, const struct digest *value);
bool task_has_passed(struct task *task, const struct digest *value);

struct approvals *task_approvals(struct task *task); /* a reset empties them */

/* ---- Caches. Each is capped, and evicts its oldest entry first. ---- */

/* URLs that an allowed origin gave in Location. Both calls must spell a URL alike. */
void task_note_location(struct task *task, slice url, uint64_t now);
bool task_knows_location(struct task *task, slice url, uint64_t now);

/* For proxy/credentials/given.h: what origins gave this task. Each use keeps an entry fresh. */
void task_note_issued(struct task *task, const struct digest *token);
bool task_knows_issued(struct task *task, const struct digest *token);

/* Secrets that the task has sent to an origin, which could echo them. These are never evicted. */
void task_note_sent(struct task *task, const struct digest *secret);
bool task_has_sent(struct task *task, const struct digest *secret);

/* For MCP's pins. Keys that are noted together get one stamp, above any before it; a key not known has 0. */
void task_note_mcp(struct task *task, const struct digest *keys, size_t count);
uint64_t task_mcp_stamp(struct task *task, const struct digest *key);
struct mcp_memory *task_mcp_memory(struct task *task);

struct task_denial {
    uint64_t time, event_id;
    enum reason reason;
    char message[232]; /* cut at a character's edge */
    struct host host;  /* empty where a rule for it would not help, or it holds a secret */
    uint16_t port;
    struct address address; /* what the host resolved to, if it was looked up */
};

/* `event` is a refusal, masked as for the log. `now` is Unix time. */
void task_note_denial(struct task *task, uint64_t now, const struct event *event);
size_t task_denials(struct task *task, struct task_denial out[TASK_DENIALS_MAX]); /* newest first */
