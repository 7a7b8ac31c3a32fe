#include "proxy/store/file.h"
#include "proxy/store/log/log.h"
#include "proxy/store/log/log_reader.h"
#include "proxy/store/log/log_verify.h"
#include "tests/unit/check.h"
#include "tests/unit/store/scratch.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define WAIT_UNTIL(condition)                                                                                \
    for (int waited_ms = 0; !(condition); waited_ms++, usleep(1000))                                         \
    CHECK(waited_ms < 60000)

static const struct event allowed = { .decision = EVENT_ALLOW };

static struct log *open_log(const struct scratch *scratch)
{
    struct log *log;
    CHECK_OK(log_open(&(struct log_options){ .path = scratch->log, .state = scratch->state }, &log, NULL));
    return log;
}

struct sleeper {
    struct log_waiter waiter;
    sem_t woken;
};

static void wake(struct log_waiter *waiter)
{
    sem_post(&CONTAINER_OF(waiter, struct sleeper, waiter)->woken);
}

/* False if the log turned unhealthy first. */
static bool append_and_wait(struct log *log, const struct event *event)
{
    struct sleeper sleeper = { .waiter.wake = wake };
    sem_init(&sleeper.woken, 0, 0);
    log_ticket ticket = log_append(log, event);
    bool is_written;
    while (!(is_written = log_await(log, ticket, &sleeper.waiter)) && log_is_healthy(log))
        CHECK(sem_timedwait(&sleeper.woken, &(struct timespec){ time(NULL) + 30 }) == 0);
    log_forget(log, &sleeper.waiter);
    return is_written;
}

/* The sum of their counts, a line with none standing for one. */
static uint64_t count_events(const char *path, enum event_action action)
{
    struct log_reader *reader;
    const struct event *event;
    uint64_t count = 0;
    CHECK_OK(log_reader_open(path, &reader, NULL));
    for (CHECK_OK(log_reader_next(reader, &event, NULL)); event;
         CHECK_OK(log_reader_next(reader, &event, NULL)))
        count += event->action != action ? 0 : event->count > 0 ? event->count : 1;
    log_reader_free(reader);
    return count;
}

static struct verifier_totals check_intact(const struct scratch *scratch, const char *older)
{
    char *paths[] = { (char *)scratch->log, (char *)older };
    struct verifier_totals totals;
    struct breach breach = { .text = "" };
    CLEANUP(log_signatures_free) struct log_signatures signatures = { 0 };
    result outcome = log_verify(scratch->state, (struct verifier_keys){ 0 }, paths, older ? 2 : 1, false,
                                &signatures, &totals, &breach, NULL);
    CHECK_TEXT(slice_of(breach.text), "");
    CHECK_OK(outcome);
    return totals;
}

static void *append_many(void *log)
{
    for (int i = 0; i < 2000; i++)
        if (i % 100 == 0)
            CHECK(append_and_wait(log, &allowed));
        else
            log_append(log, &allowed);
    return NULL;
}

TEST(threads_and_writers_share_one_file)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    struct log *logs[] = { open_log(&scratch), open_log(&scratch) };
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, append_many, logs[i % 2]) == 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    CHECK_OK(log_close(logs[0]));
    CHECK_OK(log_close(logs[1]));
    CHECK_NUMBER(check_intact(&scratch, NULL).lines, 8000);
}

TEST(the_chain_goes_on_after_a_tear_a_rotation_and_a_copy_with_truncation)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    const char *older = scratch_path(&scratch, "audit.log.1");
    scratch_file(&scratch, "audit.log", S("{\"@timestamp\":\"2026-12"));
    struct log *log = open_log(&scratch);
    CHECK(append_and_wait(log, &allowed));
    CHECK_NUMBER(count_events(scratch.log, EVENT_REQUEST), 1);
    CHECK_NUMBER(check_intact(&scratch, NULL).torn_lines, 1);

    CHECK(rename(scratch.log, older) == 0);
    log_reopen(log);
    CHECK(append_and_wait(log, &allowed));
    CHECK_NUMBER(check_intact(&scratch, older).lines, 2);
    CHECK_NUMBER(check_intact(&scratch, NULL).lines, 1);

    CHECK(truncate(scratch.log, 0) == 0);
    CHECK(append_and_wait(log, &allowed));
    CHECK_NUMBER(check_intact(&scratch, NULL).lines, 1);

    CHECK(unlink(scratch.log) == 0);
    CHECK(append_and_wait(log, &allowed));
    CHECK_NUMBER(check_intact(&scratch, NULL).lines, 1);
    CHECK_OK(log_close(log));
}

TEST(a_log_that_cannot_grow_loses_nothing_and_recovers)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    struct log *log = open_log(&scratch);
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 5000, before.rlim_max });
    uint64_t appended = 1;
    while (append_and_wait(log, &allowed))
        appended++;
    CHECK_NUMBER(check_intact(&scratch, NULL).torn_lines, 0);
    log_count_refused(log);
    log_count_refused(log);
    setrlimit(RLIMIT_FSIZE, &before);
    WAIT_UNTIL(log_is_healthy(log));
    CHECK_OK(log_close(log));
    CHECK_NUMBER(count_events(scratch.log, EVENT_REQUEST), appended);
    CHECK_NUMBER(count_events(scratch.log, EVENT_LOG_RESUMED), 2);
    check_intact(&scratch, NULL);
}

static void *close_log(void *log)
{
    CHECK_OK(log_close(log));
    return NULL;
}

TEST(behind_a_stalled_pipe_every_line_is_kept_or_counted)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    CHECK(mkfifo(scratch.log, 0600) == 0);
    CLEANUP(descriptor_close) int unread = open(scratch.log, O_RDONLY | O_NONBLOCK);
    struct log *log = open_log(&scratch);
    static char path[4000];
    struct event event = { .decision = EVENT_ALLOW,
                           .path = slice_at(memset(path, 'a', sizeof path), sizeof path) };
    const size_t longest_line = sizeof path + 600;
    uint64_t count = LOG_QUEUE_BYTES / sizeof path;
    for (uint64_t i = 0; i < count; i++) {
        CHECK(log_is_healthy(log) ? i < LOG_BEHIND_BYTES / sizeof path + 100
                                  : i > LOG_BEHIND_BYTES / longest_line);
        log_append(log, &event);
    }
    struct log_reader *reader;
    pthread_t closer;
    CHECK_OK(log_reader_open(scratch.log, &reader, NULL));
    CHECK(pthread_create(&closer, NULL, close_log, log) == 0);
    const struct event *read;
    uint64_t kept = 0, counted = 0;
    for (CHECK_OK(log_reader_next(reader, &read, NULL)); read;
         CHECK_OK(log_reader_next(reader, &read, NULL))) {
        kept += read->action == EVENT_REQUEST;
        counted += read->count;
    }
    log_reader_free(reader);
    pthread_join(closer, NULL);
    CHECK(counted > 0 && kept > LOG_QUEUE_BYTES / longest_line);
    CHECK_NUMBER(kept + counted, count);
}

static void count_seen(void *seen, const struct event *event)
{
    *(uint64_t *)seen += slice_equal(event->run_id, S("r1"));
}

TEST(every_refusal_is_a_line_or_in_a_sum)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    struct log *log;
    uint64_t seen = 0;
    CHECK_OK(log_open(&(struct log_options){ scratch.log, scratch.state, S("r1"), count_seen, &seen }, &log,
                      NULL));
    for (int i = 0; i < 4000; i++)
        log_append(log, &(struct event){ .task = S("noisy"), .reason = REASON_HOST_NOT_ALLOWED });
    CHECK_OK(log_close(log));
    uint64_t lines = count_events(scratch.log, EVENT_REQUEST);
    CHECK(lines >= 1000 && lines < 2000);
    CHECK_NUMBER(lines + count_events(scratch.log, EVENT_REFUSALS), 4000);
    CHECK_NUMBER(seen, 4000);
}
