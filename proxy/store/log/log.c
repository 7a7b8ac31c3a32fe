#include "proxy/store/log/log.h"

#include "base/memory.h"
#include "proxy/audit/flood.h"
#include "proxy/audit/line.h"
#include "proxy/store/log/log_file.h"
#include "proxy/store/log/signed_calls.h"

#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define BATCH_BYTES (256 * KIB) /* a batch this large is written without waiting */
#define RETRY_MS 100
#define SUM_MS 1000
#define FOLLOW_MS 1000
#define STALL_MS 10000
#define EXPIRE_MS 3600000
#define CLOSE_PATIENCE_SECONDS 10
#define NEVER UINT64_MAX

struct log {
    struct log_options options;
    char hostname[HOST_NAME_MAX + 1];
    bool is_terminal, in_colour;
    long utc_offset;
    pthread_t thread;

    /* The thread's own. */
    struct log_file *file;
    struct buf batch;
    uint64_t follow_at_ms, expire_at_ms, sign_at_ms;
    bool cannot_sign;

    pthread_mutex_t lock; /* guards all members below; the atomics may be read without it */
    pthread_cond_t changed, ended;
    struct buf queue, signed_calls;
    bool has_lost_call;
    size_t batch_bytes;
    log_ticket appended;
    _Atomic log_ticket written;
    atomic_bool is_healthy;
    atomic_uint_fast64_t turned_away;
    uint64_t lost;
    unsigned stall_checks; /* during the write in progress */
    struct list waiters;
    struct flood *flood;
    uint64_t write_at_ms, sum_at_ms;
    bool is_failing, wants_reopen, is_closing, has_ended;
};

static uint64_t read_clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static slice format_event(const struct log *log, struct event *event, struct line *line)
{
    if (event->id == 0)
        event->id = event_id_next();
    if (event->time_ms == 0)
        event->time_ms = read_clock_ms(CLOCK_REALTIME);
    if (event->run_id.len == 0)
        event->run_id = log->options.run_id;
    return log->is_terminal ? line_console(event, log->utc_offset, log->in_colour, line)
                            : line_json(event, slice_of(log->hostname), line);
}

/* The functions from here to the log thread's main function are called with the lock held. */

static void advance_deadline(struct log *log, uint64_t *deadline_ms, uint64_t to_ms)
{
    if (to_ms >= *deadline_ms)
        return;
    *deadline_ms = to_ms;
    pthread_cond_signal(&log->changed);
}

static void hurry(struct log *log)
{
    if (!log->is_failing)
        advance_deadline(log, &log->write_at_ms, 0);
}

static void wake_waiters(struct log *log)
{
    LIST_FOR_EACH (node, &log->waiters) {
        struct log_waiter *waiter = CONTAINER_OF(node, struct log_waiter, node);
        list_remove(node);
        waiter->wake(waiter);
    }
}

static void turn_unhealthy(struct log *log)
{
    if (atomic_exchange(&log->is_healthy, false))
        wake_waiters(log);
}

static log_ticket enqueue(struct log *log, slice line)
{
    size_t unwritten = log->queue.len + log->batch_bytes + line.len;
    if (unwritten > LOG_BEHIND_BYTES)
        turn_unhealthy(log);
    if (log->write_at_ms == NEVER)
        advance_deadline(log, &log->write_at_ms, read_clock_ms(CLOCK_MONOTONIC) + LOG_BATCH_MS);
    if (unwritten > LOG_QUEUE_BYTES || failed(buf_reserve(&log->queue, line.len + 1))) {
        log->lost++;
        turn_unhealthy(log);
        return NEVER;
    }
    memcpy(buf_end(&log->queue), line.ptr, line.len);
    buf_end(&log->queue)[line.len] = '\n';
    buf_commit(&log->queue, line.len + 1);
    if (log->queue.len >= BATCH_BYTES)
        hurry(log);
    return ++log->appended;
}

static void enqueue_own(void *context, const struct event *event)
{
    struct log *log = context;
    struct event whole = *event;
    struct line line;
    enqueue(log, format_event(log, &whole, &line));
}

static void account_for_outage(struct log *log)
{
    char text[200];
    uint64_t turned_away = atomic_exchange(&log->turned_away, 0);
    uint64_t lost = log->lost;
    log->lost = 0;
    (void)snprintf(text, sizeof text,
                   "the audit log is written again: %" PRIu64 " requests were turned away, and %" PRIu64
                   " lines lost",
                   turned_away, lost);
    enqueue_own(log, &(struct event){ .action = EVENT_LOG_RESUMED,
                                      .message = slice_of(text),
                                      .count = turned_away + lost });
}

static void update_health(struct log *log, bool is_failing)
{
    log->is_failing = is_failing;
    if (is_failing) {
        log->write_at_ms = read_clock_ms(CLOCK_MONOTONIC) + RETRY_MS;
        turn_unhealthy(log);
    } else if (log->queue.len <= LOG_BEHIND_BYTES / 2) {
        if (!atomic_exchange(&log->is_healthy, true) || atomic_load(&log->turned_away) > 0)
            account_for_outage(log);
    }
}

static void wait_until_due(struct log *log)
{
    for (;;) {
        uint64_t due_ms = log->write_at_ms < log->sum_at_ms ? log->write_at_ms : log->sum_at_ms;
        due_ms = log->is_failing || due_ms < log->sign_at_ms ? due_ms : log->sign_at_ms;
        struct timespec due = { .tv_sec = (time_t)(due_ms / 1000),
                                .tv_nsec = (long)(due_ms % 1000) * 1000000 };
        if (log->is_closing || due_ms <= read_clock_ms(CLOCK_MONOTONIC))
            return;
        if (due_ms == NEVER)
            pthread_cond_wait(&log->changed, &log->lock);
        else
            pthread_cond_clockwait(&log->changed, &log->lock, CLOCK_MONOTONIC, &due);
    }
}

/* A batch that failed is tried again before a new one is taken. */
static void take_batch(struct log *log, uint64_t now_ms)
{
    if (log->is_closing || now_ms >= log->sum_at_ms) {
        log->sum_at_ms = log->is_failing ? now_ms + SUM_MS : NEVER;
        if (!log->is_failing || log->is_closing)
            flood_drain(log->flood, enqueue_own, log);
    }
    if (log->batch.len == 0) {
        struct buf empty = log->batch;
        log->batch = log->queue;
        log->queue = empty;
    }
    log->batch_bytes = log->batch.len;
    log->write_at_ms = log->queue.len > 0 ? 0 : NEVER;
}

/* The lock is released meanwhile. */
static void write_signed_calls(struct log *log, uint64_t now_ms)
{
    CLEANUP(buf_free) struct buf records = log->signed_calls;
    struct problem problem = { "too many wait to be written" };
    bool has_lost = log->has_lost_call;
    log->signed_calls = (struct buf){ .limit = LOG_QUEUE_BYTES };
    log->has_lost_call = false;
    pthread_mutex_unlock(&log->lock);

    const char *state = log->options.state;
    uint64_t unix_ms = read_clock_ms(CLOCK_REALTIME);
    if (now_ms >= log->expire_at_ms) {
        signed_calls_expire(state, unix_ms);
        log->expire_at_ms = now_ms + EXPIRE_MS;
    }
    if ((records.len > 0 && failed(signed_calls_write(state, buf_slice(&records), unix_ms, &problem))) ||
        has_lost)
        (void)fprintf(stderr, "bailiff: a signed call is logged, but cannot be kept: %s\n", problem.text);
    pthread_mutex_lock(&log->lock);
}

/* This and the next two are called without the lock. A failure to sign stops no traffic: the next checkpoint
 * covers these lines too. */
static result write_checkpoint(struct log *log, bool closes, struct problem *problem)
{
    struct event event = { EVENT_CHECKPOINT, .message = closes ? S("the log is signed to its end")
                                                               : S("the log is signed up to here") };
    struct line line;
    struct problem cause = { "out of memory" };
    bool could_sign = !log->cannot_sign;
    log->cannot_sign = failed(log_file_sign(log->file, format_event(log, &event, &line), closes, &cause));
    if (log->cannot_sign && could_sign)
        (void)fprintf(stderr, "bailiff: the audit log cannot be signed: %s\n", cause.text);
    log->sign_at_ms = NEVER;
    return log_file_write(log->file, &(struct buf){ 0 }, event.time_ms, &(uint64_t){ 0 }, problem);
}

/* The old file ends with a checkpoint, so that each file can be verified alone. */
static void follow_rotation(struct log *log)
{
    if (!log_file_has_moved(log->file))
        return;
    if (!log->is_failing && log_file_has_unsigned(log->file))
        (void)failed(write_checkpoint(log, false, NULL)); /* it then goes to the new file */
    log_file_reopen(log->file);
}

/* After a stall, the lines that queued meanwhile go first: behind the checkpoint they would look backdated.
 */
static result sign_if_due(struct log *log, uint64_t started_ms, struct problem *problem)
{
    uint64_t now_ms = read_clock_ms(CLOCK_MONOTONIC);
    if (now_ms >= log->sign_at_ms && !log->is_failing && now_ms - started_ms < STALL_MS)
        TRY(write_checkpoint(log, false, problem));
    if (log->sign_at_ms == NEVER && log_file_has_unsigned(log->file))
        log->sign_at_ms = now_ms + LOG_SIGN_MS;
    return OK;
}

static void write_batch(struct log *log)
{
    uint64_t now_ms = read_clock_ms(CLOCK_MONOTONIC);
    bool follows = log->wants_reopen || log->is_failing || now_ms >= log->follow_at_ms;
    bool was_failing = log->is_failing;
    log->wants_reopen = false;
    take_batch(log, now_ms);
    log->stall_checks = 0;
    if (log->signed_calls.len > 0 || log->has_lost_call || now_ms >= log->expire_at_ms)
        write_signed_calls(log, now_ms); /* before the lines that name them */
    pthread_mutex_unlock(&log->lock);

    if (follows) {
        follow_rotation(log);
        log->follow_at_ms = now_ms + FOLLOW_MS;
    }
    struct problem problem = { "out of memory" };
    uint64_t count = 0;
    bool is_failing =
        failed(log_file_write(log->file, &log->batch, read_clock_ms(CLOCK_REALTIME), &count, &problem)) ||
        failed(sign_if_due(log, now_ms, &problem));
    if (log->batch.len == 0 && log->batch.consumed + log->batch.room > 4 * BATCH_BYTES)
        buf_free(&log->batch);
    if (is_failing && !was_failing)
        (void)fprintf(stderr, "bailiff: traffic is stopped until the audit log can be written: %s\n",
                      problem.text);
    if (was_failing && !is_failing)
        (void)fputs("bailiff: the audit log is writable again\n", stderr);

    pthread_mutex_lock(&log->lock);
    log->written += count;
    log->batch_bytes = log->batch.len;
    update_health(log, is_failing);
    if (count > 0)
        wake_waiters(log);
}

static void *run_writer(void *argument)
{
    struct log *log = argument;
    pthread_mutex_lock(&log->lock);
    for (bool is_last = false; !is_last || (log->written < log->appended && !log->is_failing);) {
        wait_until_due(log);
        is_last = log->is_closing;
        write_batch(log);
    }
    pthread_mutex_unlock(&log->lock);
    if (!log->is_failing)
        (void)failed(write_checkpoint(log, true, NULL));
    pthread_mutex_lock(&log->lock);
    log->has_ended = true;
    pthread_cond_signal(&log->ended);
    pthread_mutex_unlock(&log->lock);
    return NULL;
}

static void log_free(struct log *log)
{
    log_file_free(log->file);
    flood_free(log->flood);
    buf_free(&log->queue);
    buf_free(&log->signed_calls);
    buf_free(&log->batch);
    memory_free(log);
}

static result start(struct log *log, struct problem *problem)
{
    const char *path = log->options.path;
    TRY(log_file_open(path && strcmp(path, "-") != 0 ? path : NULL, log->options.state, log->options.signer,
                      &log->file, problem));
    if (failed(flood_new(&log->flood)))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    gethostname(log->hostname, sizeof log->hostname - 1);
    log->is_terminal = log_file_is_terminal(log->file);
    log->in_colour =
        slice_of(getenv("NO_COLOR")).len == 0 && !slice_equal(slice_of(getenv("TERM")), S("dumb"));
    struct tm local = { 0 };
    localtime_r(&(time_t){ time(NULL) }, &local);
    log->utc_offset = local.tm_gmtoff;

    sigset_t all, before; /* signals belong to the main thread, and SIGXFSZ must not end the process */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&log->thread, NULL, run_writer, log);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? problem_set(problem, ERR_SYSTEM, "cannot start the log's thread: %s", strerror(error))
                 : OK;
}

result log_open(const struct log_options *options, struct log **out, struct problem *problem)
{
    struct log *log = memory_new(sizeof *log);
    if (!log)
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    *log = (struct log){ .options = *options,
                         .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                         .changed = PTHREAD_COND_INITIALIZER,
                         .ended = PTHREAD_COND_INITIALIZER,
                         .signed_calls.limit = LOG_QUEUE_BYTES,
                         .is_healthy = true,
                         .sign_at_ms = NEVER,
                         .write_at_ms = NEVER,
                         .sum_at_ms = NEVER };
    list_init(&log->waiters);
    result outcome = start(log, problem);
    if (failed(outcome))
        log_free(log);
    else
        *out = log;
    return outcome;
}

result log_close(struct log *log)
{
    if (!log)
        return OK;
    pthread_mutex_lock(&log->lock);
    log->is_closing = true;
    pthread_cond_signal(&log->changed);

    /* A pipe that nobody reads would block the thread for ever. After the time-out the thread is abandoned,
     * and the log's memory is not freed. */
    struct timespec due = { .tv_sec =
                                (time_t)(read_clock_ms(CLOCK_MONOTONIC) / 1000) + CLOSE_PATIENCE_SECONDS };
    while (!log->has_ended && pthread_cond_clockwait(&log->ended, &log->lock, CLOCK_MONOTONIC, &due) == 0)
        continue;
    bool has_ended = log->has_ended;
    uint64_t unwritten = log->appended - log->written + log->lost;
    pthread_mutex_unlock(&log->lock);
    if (has_ended) {
        pthread_join(log->thread, NULL);
        log_free(log);
    }
    if (unwritten == 0)
        return OK;
    (void)fprintf(stderr, "bailiff: %" PRIu64 " lines of the audit log could not be written\n", unwritten);
    return FAIL(ERR_SYSTEM);
}

void log_reopen(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    log->wants_reopen = true;
    hurry(log);
    pthread_mutex_unlock(&log->lock);
}

static bool is_summed(struct log *log, const struct event *event)
{
    if (!event_is_refusal(event))
        return false;
    uint64_t now_ms = read_clock_ms(CLOCK_MONOTONIC);
    if (!flood_summarise(log->flood, event, now_ms))
        return false;
    advance_deadline(log, &log->sum_at_ms, now_ms + SUM_MS);
    return true;
}

log_ticket log_append(struct log *log, const struct event *event)
{
    struct event whole = *event;
    struct line line;
    slice text = format_event(log, &whole, &line);
    pthread_mutex_lock(&log->lock);
    if (log->options.observe)
        log->options.observe(log->options.context, &whole);
    log_ticket ticket = is_summed(log, &whole) ? 0 : enqueue(log, text);
    if (whole.approval.text.len > 0) {
        log->has_lost_call |= failed(signed_call_format(&whole.approval, &log->signed_calls));
        hurry(log);
    }
    pthread_mutex_unlock(&log->lock);
    return ticket;
}

bool log_is_healthy(const struct log *log)
{
    return atomic_load_explicit(&log->is_healthy, memory_order_relaxed);
}

bool log_is_terminal(const struct log *log)
{
    return log->is_terminal;
}

void log_check_stall(struct log *log)
{
    pthread_mutex_lock(&log->lock);
    if (log->batch_bytes > 0 && ++log->stall_checks >= LOG_STALL_SECONDS)
        turn_unhealthy(log);
    pthread_mutex_unlock(&log->lock);
}

void log_count_refused(struct log *log)
{
    atomic_fetch_add(&log->turned_away, 1);
}

bool log_await(struct log *log, log_ticket ticket, struct log_waiter *waiter)
{
    if (ticket <= log->written)
        return true;
    pthread_mutex_lock(&log->lock);
    bool is_written = ticket <= log->written;
    if (!is_written) {
        list_append(&log->waiters, &waiter->node);
        if (log->queue.len > 0)
            hurry(log);
    }
    pthread_mutex_unlock(&log->lock);
    return is_written;
}

void log_forget(struct log *log, struct log_waiter *waiter)
{
    pthread_mutex_lock(&log->lock);
    list_remove(&waiter->node);
    pthread_mutex_unlock(&log->lock);
}
