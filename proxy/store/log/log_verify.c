#include "proxy/store/log/log_verify.h"

#include "base/arena.h"
#include "proxy/audit/parse.h"
#include "proxy/store/file.h"
#include "proxy/store/log/log_file.h"
#include "proxy/store/log/log_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A log file, and the time of its first line. */
struct source {
    char *path;
    uint64_t time_ms;
    struct chain_head first;
};

static int compare_ages(const void *a, const void *b)
{
    const struct source *one = a, *other = b;
    bool is_one_chain = one->first.sequence > 0 && one->first.chain == other->first.chain;
    uint64_t left = is_one_chain ? one->first.sequence : one->time_ms;
    uint64_t right = is_one_chain ? other->first.sequence : other->time_ms;
    return (left > right) - (left < right);
}

static result date_source(const struct hmac_key *key, struct parsed_event *scratch, struct source *source,
                          struct problem *problem)
{
    struct log_reader *reader;
    TRY(log_reader_open(source->path, &reader, problem));
    slice line;
    struct seal seal;
    result outcome;
    while (!failed(outcome = log_reader_line(reader, &line, problem)) && line.len > 0) {
        if (!failed(chain_unseal(key, line, &seal)) && !failed(event_parse(line, scratch))) {
            *source = (struct source){ source->path, scratch->event.time_ms, seal.head };
            break;
        }
    }
    log_reader_free(reader);
    return outcome;
}

/* Only regular files can be read twice; with any other, the order given stands. */
static result sort_by_age(const struct hmac_key *key, char **paths, size_t count, struct problem *problem)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct source *sources = ARENA_NEW(&arena, struct source, count);
    struct parsed_event *scratch = ARENA_NEW(&arena, struct parsed_event, 1);
    if (!sources || !scratch)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < count; i++) {
        struct stat status;
        if (count == 1 || strcmp(paths[i], "-") == 0)
            return OK;
        if (stat(paths[i], &status) != 0)
            return system_failed(paths[i], problem);
        if (!S_ISREG(status.st_mode))
            return OK;
        sources[i].path = paths[i];
        TRY(date_source(key, scratch, &sources[i], problem));
    }
    qsort(sources, count, sizeof *sources, compare_ages);
    for (size_t i = 0; i < count; i++)
        paths[i] = sources[i].path;
    return OK;
}

/* A running proxy may be rewriting a checkpoint, so an invalid one is read again. */
static result add_checkpoints(struct verifier *verifier, const char *state, struct breach *breach,
                              struct problem *problem)
{
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/" LOG_CHECKPOINTS, state);
    CLEANUP(descriptor_close) int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0 && errno == ENOENT)
        return problem_set(
            problem, ERR_MISSING,
            "%s is missing; give the --state of the proxy that wrote the log, or its --public-key", path);
    uint8_t record[CHECKPOINT_SIZE];
    for (off_t at = 0, failed_at = -1;;) {
        ssize_t got = file < 0 ? -1 : pread(file, record, sizeof record, at);
        if (got <= 0)
            return got == 0 ? OK : system_failed(path, problem);
        result outcome = verifier_add_checkpoint(verifier, slice_at(record, (size_t)got), breach);
        if (failed(outcome) && failed_at == at)
            return outcome;
        failed_at = failed(outcome) ? at : -1;
        at += failed(outcome) ? 0 : CHECKPOINT_SIZE;
    }
}

/* Whether the lines still to come can say more about a failure. */
static bool may_yet_come(result outcome, const struct breach *breach)
{
    return outcome.code == ERR_DENIED && breach->may_yet_come;
}

static result add_file(struct verifier *verifier, struct log_signatures *signatures, const char *path,
                       result outcome, struct breach *breach, struct problem *problem)
{
    CLEANUP(descriptor_close) int file = open(path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (file >= 0 && fstat(file, &status) == 0 && S_ISREG(status.st_mode))
        TRY(verifier_add_destination(verifier, log_destination(file)));
    struct log_reader *reader;
    TRY(log_reader_open(path, &reader, problem));
    while (!failed(outcome) || may_yet_come(outcome, breach)) {
        slice line;
        result read = log_reader_line(reader, &line, problem);
        if (failed(read) || line.len == 0) {
            outcome = failed(read) ? read : outcome;
            break;
        }
        struct line_place place = { path, log_reader_line_number(reader) };
        outcome = verifier_add_line(verifier, line, place, breach);
        if (!failed(outcome))
            outcome = log_signatures_check(signatures, line, place, breach);
    }
    log_reader_free(reader);
    return outcome;
}

result log_verify(const char *state, struct verifier_keys keys, char **paths, size_t count, bool is_excerpt,
                  struct log_signatures *signatures, struct verifier_totals *totals, struct breach *breach,
                  struct problem *problem)
{
    struct hmac_key key;
    struct verifier *verifier;
    TRY(state ? log_chain_key(state, &key, problem) : OK);
    keys.seal = state ? &key : NULL;
    TRY(sort_by_age(keys.seal, paths, count, problem));
    TRY(verifier_new(&keys, is_excerpt, &verifier));
    result outcome = is_excerpt || !state ? OK : add_checkpoints(verifier, state, breach, problem);
    for (size_t i = 0; i < count && (!failed(outcome) || may_yet_come(outcome, breach)); i++)
        outcome = add_file(verifier, signatures, paths[i], outcome, breach, problem);
    if (!failed(outcome))
        outcome = verifier_finish(verifier, breach);
    *totals = verifier_totals(verifier);
    verifier_free(verifier);
    return outcome;
}
