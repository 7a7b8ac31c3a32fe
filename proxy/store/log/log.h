/* The audit log. Any thread appends; the log's own thread chains the lines and writes them in batches.
 * Several processes may append to one file. */
#pragma once
#include "base/hash.h"
#include "base/list.h"
#include "proxy/audit/event.h"
#include "proxy/audit/signed_checkpoint.h"

#define LOG_BATCH_MS 20            /* the longest delay before a line that no one waits for is written */
#define LOG_SIGN_MS 2000           /* a line is signed this long after it is written */
#define LOG_BEHIND_BYTES (8 * MIB) /* with more than this unwritten, the log is not healthy */
#define LOG_QUEUE_BYTES (32 * MIB) /* past this, lines are only counted, and the count is logged */
#define LOG_STALL_SECONDS 5

struct log;

/* Tickets rise with each line. 0 stands for a line that needs no waiting for. */
typedef uint64_t log_ticket;

struct log_options {
    const char *path;  /* NULL or "-" for stdout; a terminal gets short lines in place of JSON */
    const char *state; /* the state folder, which exists: it holds the chain's key and checkpoints */
    slice run_id;      /* for events that have none; borrowed until log_close() */

    /* Optional. Sees every event, summed ones too, on the appending thread, one call at a time. */
    void (*observe)(void *context, const struct event *event);
    void *context;

    struct checkpoint_signer *signer; /* optional; borrowed until log_close() */
};

/* Starts a thread, so fork first. SIGPIPE must be ignored. */
MUST_USE result log_open(const struct log_options *options, struct log **out, struct problem *problem);

/* Writes what is queued and frees the log; accepts NULL. Fails, and says so on stderr, if lines are left that
 * could not be written. */
MUST_USE result log_close(struct log *log);

/* For HUP; returns at once. A file that was moved away is also noticed without this, within a second. */
void log_reopen(struct log *log);

/* Never blocks on the file. A refusal over its task's rate limit is added to a summary, and its ticket is
 * 0. What an approver signed is kept in the state folder (signed_calls.h). */
log_ticket log_append(struct log *log, const struct event *event);

/* False while the log cannot be written or is too far behind; it recovers by itself. Costs one atomic load.
 * While it is false, callers stop streams and refuse new requests, calling log_count_refused() in place of
 * logging an event. */
bool log_is_healthy(const struct log *log);
bool log_is_terminal(const struct log *log);
void log_count_refused(struct log *log); /* counts a request refused meanwhile; logged on recovery */

/* Call once a second. A write that has lasted through LOG_STALL_SECONDS calls, as to a pipe that no one
 * reads, makes the log unhealthy. */
void log_check_stall(struct log *log);

/* One for each loop. Set `wake` and zero the rest. */
struct log_waiter {
    /* Runs on any thread, with the log's lock held: call uv_async_send() and nothing else. */
    void (*wake)(struct log_waiter *waiter);
    struct list node;
};

/* True if the ticket's line has been written. Otherwise starts a write and returns false: `waiter` is then
 * woken once, after the next write or when the log turns unhealthy, and must ask again. A client that waits
 * for a refusal while the log is unhealthy should be disconnected without one. */
bool log_await(struct log *log, log_ticket ticket, struct log_waiter *waiter);
void log_forget(struct log *log, struct log_waiter *waiter); /* call before freeing the waiter */
