#include "proxy/export/exporter.h"

#include "proxy/export/follower.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"
#include "proxy/store/log/log_reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#define FIRST_RETRY_MS 100
#define IDLE_SAVE_MS 5000
#define REMIND_MS 60000

/* Where a record's frame starts in the batch, and where its line lies in what was read. */
struct entry {
    size_t start;
    slice line;
};

struct exporter {
    const struct export_options *options;
    struct sender *sender;
    struct buf batch, entries;
    uint64_t events, strays, discarded;
    uint64_t warned_ms; /* 0 while the collector takes what it is sent */
};

static volatile sig_atomic_t is_stopping;

/* What is not delivered by the alarm is after the cursor, for the next start. */
static void on_signal(int number)
{
    if (number == SIGALRM || is_stopping)
        _exit(0);
    is_stopping = true;
    alarm(EXPORT_GRACE_SECONDS);
}

static void pause_for(uint64_t ms)
{
    if (!is_stopping)
        poll(NULL, 0, (int)ms);
}

/* ---- Filling a batch ---- */

static result add_line(struct exporter *exporter, slice line)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    bool only_alerts = exporter->options->only_alerts;
    bool looks_like_event = slice_starts(line, S("{\"@timestamp\":\""));
    if (only_alerts && looks_like_event && !slice_contains(line, S("\"alert\""))) {
        exporter->events++;
        return OK;
    }
    struct record record;
    result parsed = record_parse(line, &arena, &record);
    if (parsed.code == ERR_INVALID) {
        exporter->strays += !looks_like_event || slice_ends(line, S("}}")); /* or a crash tore it */
        return OK;
    }
    TRY(parsed);
    exporter->events++;
    if (only_alerts && !record_is(&record, "event.kind", "alert"))
        return OK;
    struct entry entry = { exporter->batch.len, line };
    TRY(buf_put(&exporter->entries, slice_at(&entry, sizeof entry)));
    return destination_frame(exporter->options->sender.destination, &record, &exporter->batch);
}

static result fill_batch(struct exporter *exporter, slice lines)
{
    buf_truncate(&exporter->batch, 0);
    buf_truncate(&exporter->entries, 0);
    while (lines.len > 0) {
        slice line = slice_split(&lines, '\n');
        while (line.len > 0 && line.ptr[0] == '\0') /* as a crash of the machine leaves them */
            line = slice_skip(line, 1);
        line = slice_trim(slice_skip(line, slice_bom_len(line)));
        TRY(line.len > 0 ? add_line(exporter, line) : OK);
    }
    return OK;
}

/* ---- Delivering it ---- */

static result set_aside(const char *path, slice line, struct problem *problem)
{
    CLEANUP(descriptor_close) int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
    if (file < 0 || failed(descriptor_write(file, line)) || failed(descriptor_write(file, S("\n"))))
        return system_failed(path, problem);
    return OK;
}

/* Waits before attempt number `failures` + 1, or gives up. */
static result back_off(struct exporter *exporter, unsigned failures, uint64_t asked_ms, const char *cause,
                       const char *advice, struct problem *problem)
{
    const struct destination *destination = exporter->options->sender.destination;
    if (is_stopping || destination->protocol == PROTOCOL_STDOUT ||
        (!exporter->options->follows && failures >= EXPORT_ATTEMPTS))
        return problem_set(problem, ERR_DENIED, "%s: %s%s", destination->name, cause, advice);
    uint64_t now_ms = steady_clock_ms();
    if (exporter->options->follows && now_ms - exporter->warned_ms >= REMIND_MS) {
        (void)fprintf(stderr, "bailiff: %s: %s; trying again%s\n", destination->name, cause, advice);
        exporter->warned_ms = now_ms;
    }
    uint64_t ms = size_min((size_t)FIRST_RETRY_MS << size_min(failures - 1, 16), EXPORT_RETRY_MAX_MS);
    pause_for(size_max(ms, size_min(asked_ms, EXPORT_RETRY_AFTER_MAX_MS)));
    return OK;
}

/* A rejected request is halved, until it fits or holds the one record at fault. */
static result deliver_batch(struct exporter *exporter, struct problem *problem)
{
    const struct entry *entries = (const struct entry *)(void *)exporter->entries.ptr;
    const char *name = exporter->options->sender.destination->name, *rejected = exporter->options->rejected;
    size_t total = exporter->entries.len / sizeof *entries, window = total;
    unsigned failures = 0;
    for (size_t sent = 0; sent < total;) {
        size_t count = size_min(window, total - sent);
        size_t end = sent + count < total ? entries[sent + count].start : exporter->batch.len;
        slice body = slice_skip(slice_take(buf_slice(&exporter->batch), end), entries[sent].start);
        struct problem cause = { "out of memory" };
        uint64_t asked_ms = 0;
        enum receipt receipt = sender_send(exporter->sender, body, &asked_ms, &cause);
        if (receipt == RECEIPT_REJECTED && count > 1) {
            window = count / 2;
            continue;
        }
        if (receipt == RECEIPT_RETRY || (receipt == RECEIPT_REJECTED && !rejected)) {
            const char *advice =
                receipt == RECEIPT_REJECTED ? " (--rejected FILE sets such events aside)" : "";
            TRY(back_off(exporter, ++failures, asked_ms, cause.text, advice, problem));
            continue;
        }
        for (size_t i = 0; receipt != RECEIPT_TAKEN && rejected && i < count; i++)
            TRY(set_aside(rejected, entries[sent + i].line, problem));
        if (receipt != RECEIPT_TAKEN || exporter->warned_ms != 0)
            (void)fprintf(stderr, "bailiff: %s: %s\n", name,
                          receipt == RECEIPT_TAKEN ? "it accepts events again" : cause.text);
        exporter->discarded += receipt == RECEIPT_DISCARDED && !rejected;
        exporter->warned_ms = failures = 0;
        sent += count;
        window = size_min(2 * window, total);
    }
    return OK;
}

static result export_lines(struct exporter *exporter, slice lines, struct problem *problem)
{
    TRY(fill_batch(exporter, lines));
    return deliver_batch(exporter, problem);
}

static void report_strays(struct exporter *exporter, const char *path)
{
    if (exporter->strays > 0)
        (void)fprintf(stderr, "bailiff: %s: lines passed over that are no audit events: %" PRIu64 "\n", path,
                      exporter->strays);
    exporter->strays = 0;
}

/* ---- The two ways to read ---- */

static result export_reader(struct exporter *exporter, struct log_reader *reader, struct problem *problem)
{
    CLEANUP(buf_free) struct buf lines = { 0 };
    for (slice line = S("-"); line.len > 0;) {
        TRY(log_reader_line(reader, &line, problem));
        TRY(buf_put(&lines, line));
        TRY(buf_put_byte(&lines, '\n'));
        if (line.len == 0 || lines.len >= FOLLOWER_READ_BYTES) {
            TRY(export_lines(exporter, buf_slice(&lines), problem));
            buf_truncate(&lines, 0);
        }
    }
    return OK;
}

static result export_whole(struct exporter *exporter, const char *path, struct problem *problem)
{
    struct log_reader *reader = NULL;
    TRY(log_reader_open(path, &reader, problem));
    exporter->events = 0;
    result outcome = export_reader(exporter, reader, problem);
    log_reader_free(reader);
    TRY(outcome);
    if (exporter->events == 0 && exporter->strays > 0)
        return problem_set(problem, ERR_INVALID,
                           "%s: not an audit log, which has one JSON event on each line", path);
    report_strays(exporter, path);
    return OK;
}

/* The cursor is saved only between batches, when all before it has been delivered. While following, a full
 * disk must not stop the alerts. */
static result export_new(struct exporter *exporter, struct follower *follower, const struct cursor *cursor,
                         struct problem *problem)
{
    const struct export_options *options = exporter->options;
    uint64_t saved_ms = 0;
    for (bool is_unsaved = false, has_warned = false;;) {
        bool is_last_round = !options->follows || is_stopping;
        slice lines;
        TRY(follower_read(follower, &lines, problem));
        TRY(export_lines(exporter, lines, problem));
        report_strays(exporter, options->paths[0]);
        if (lines.len == 0 && is_last_round)
            return cursor_save(cursor, problem);
        is_unsaved |= lines.len > 0;
        if (is_unsaved && (exporter->entries.len > 0 || steady_clock_ms() - saved_ms >= IDLE_SAVE_MS)) {
            struct problem cause = { "out of memory" };
            is_unsaved = failed(cursor_save(cursor, &cause));
            if (is_unsaved && !has_warned)
                (void)fprintf(stderr, "bailiff: a restart will send events again: %s\n", cause.text);
            has_warned = is_unsaved;
            saved_ms = steady_clock_ms();
        }
        if (lines.len < FOLLOWER_READ_BYTES / 2 && !is_last_round)
            pause_for(EXPORT_POLL_MS);
    }
}

static result export_from_cursor(struct exporter *exporter, struct problem *problem)
{
    const struct export_options *options = exporter->options;
    const int signals[] = { SIGTERM, SIGINT, SIGALRM };
    for (size_t i = 0; options->follows && i < COUNT_OF(signals); i++)
        sigaction(signals[i], &(struct sigaction){ .sa_handler = on_signal, .sa_flags = SA_RESTART }, NULL);
    CLEANUP(cursor_close) struct cursor cursor = { .lock = -1 };
    struct follower *follower = NULL;
    TRY(cursor_open(&cursor, options->cursor, problem));
    TRY(follower_new(options->paths, options->path_count, options->follows, &cursor, &follower, problem));
    result outcome = export_new(exporter, follower, &cursor, problem);
    follower_free(follower);
    if (!is_stopping || outcome.code != ERR_DENIED)
        return outcome;
    (void)fprintf(stderr, "bailiff: the rest waits for the next start: %s\n", problem->text);
    return OK;
}

result export_run(const struct export_options *options, struct problem *problem)
{
    struct exporter exporter = { options };
    TRY(sender_new(&options->sender, &exporter.sender, problem));
    result outcome = options->cursor ? export_from_cursor(&exporter, problem) : OK;
    for (size_t i = 0; !options->cursor && !failed(outcome) && i < options->path_count; i++)
        outcome = export_whole(&exporter, options->paths[i], problem);
    sender_free(exporter.sender);
    buf_free(&exporter.batch);
    buf_free(&exporter.entries);
    if (!failed(outcome) && exporter.discarded > 0)
        return problem_set(problem, ERR_DENIED, "the collector discarded some events");
    return outcome;
}
