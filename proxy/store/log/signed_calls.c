#include "proxy/store/log/signed_calls.h"

#include "base/encoding.h"
#include "proxy/store/file.h"
#include "proxy/store/monitor_client.h"
#include "proxy/store/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define FOLDER "signed-calls"
#define DAY_FORMAT "%Y-%m-%d.json-seq"
#define DAY_NAME_SIZE sizeof "2026-12-31.json-seq"
#define DAY_MS UINT64_C(86400000)

/* No JSON holds the separator, so a record that a crash tore does not spoil the next. */
#define SEPARATOR '\x1e'
#define BEFORE_DIGEST "{\"digest\":\""
#define BEFORE_BODY "\",\"body\":\""
#define BEFORE_TEXT "\",\"call\":"
#define AFTER_TEXT "}\n"

static result put_record(slice digest, slice text, slice body, struct buf *out)
{
    TRY(buf_format(out, "%c" BEFORE_DIGEST "%.*s" BEFORE_BODY, SEPARATOR, SLICE_ARGS(digest)));
    TRY(base64_encode(body, out));
    TRY(buf_put(out, S(BEFORE_TEXT)));
    TRY(buf_put(out, text));
    return buf_put(out, S(AFTER_TEXT));
}

result signed_call_format(const struct event_approval *approval, struct buf *records)
{
    size_t before = records->len;
    bool declines = approval->declined_call.len > 0;
    result outcome = put_record(approval->digest, approval->text, declines ? S("") : approval->body, records);
    if (declines && !failed(outcome))
        outcome = put_record(approval->declined_digest, approval->declined_call, approval->body, records);
    if (failed(outcome))
        buf_truncate(records, before);
    return outcome;
}

static const char *day_name(uint64_t unix_ms, char out[DAY_NAME_SIZE])
{
    struct tm parts;
    if (!gmtime_r(&(time_t){ (time_t)(unix_ms / 1000) }, &parts) ||
        !strftime(out, DAY_NAME_SIZE, DAY_FORMAT, &parts))
        out[0] = '\0';
    return out;
}

static bool is_day_name(const char *name)
{
    const char *end = strptime(name, DAY_FORMAT, &(struct tm){ 0 });
    return end && !*end;
}

static result path_of(const char *state, const char *name, char out[PATH_MAX], struct problem *problem)
{
    char relative[sizeof FOLDER + NAME_MAX + 1];
    (void)snprintf(relative, sizeof relative, FOLDER "/%s", name);
    return state_file(state, relative, out, problem);
}

result signed_calls_write(const char *state, slice records, uint64_t unix_ms, struct problem *problem)
{
    char path[PATH_MAX], name[DAY_NAME_SIZE];
    TRY(state_file(state, FOLDER, path, problem));
    if (monitor_mkdir(path, 0700) != 0 && errno != EEXIST)
        return system_failed(path, problem);
    TRY(path_of(state, day_name(unix_ms, name), path, problem));
    CLEANUP(descriptor_close) int file = monitor_open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    return file >= 0 && !failed(descriptor_write(file, records)) ? OK : system_failed(path, problem);
}

void signed_calls_expire(const char *state, uint64_t unix_ms)
{
    char path[PATH_MAX], oldest[DAY_NAME_SIZE];
    DIR *folder = failed(state_file(state, FOLDER, path, NULL)) ? NULL : monitor_opendir(path);
    if (!folder)
        return;
    day_name(unix_ms > SIGNED_CALLS_DAYS * DAY_MS ? unix_ms - SIGNED_CALLS_DAYS * DAY_MS : 0, oldest);
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (is_day_name(entry->d_name) && strcmp(entry->d_name, oldest) < 0 &&
            !failed(path_of(state, entry->d_name, path, NULL)))
            monitor_unlink(path);
    closedir(folder);
}

struct search {
    const struct digest *digest;
    char start[sizeof BEFORE_DIGEST BEFORE_BODY + 2 * sizeof(struct digest)]; /* of its record */
    struct buf *text, *body;
    bool has_found, has_damaged;
};

static result see_record(struct search *search, slice record)
{
    if (!slice_starts(record, slice_of(search->start)))
        return OK;
    record = slice_skip(record, strlen(search->start));
    slice body = slice_take(record, slice_find(record, S(BEFORE_TEXT)));
    slice text = slice_skip(record, body.len + strlen(BEFORE_TEXT));
    text = slice_take(text, text.len - size_min(text.len, strlen(AFTER_TEXT)));
    struct digest digest = hash_sha256(text);
    search->has_found = slice_equal(digest_slice(&digest), digest_slice(search->digest)) &&
                        !failed(base64_decode(body, search->body));
    search->has_damaged = !search->has_found;
    return search->has_found ? buf_put(search->text, text) : OK;
}

static result search_file(struct search *search, const char *path, struct problem *problem)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return system_failed(path, problem);
    char *record = NULL;
    size_t room = 0;
    result outcome = OK;
    for (ssize_t len;
         !search->has_found && !failed(outcome) && (len = getdelim(&record, &room, SEPARATOR, file)) > 0;)
        outcome = see_record(search, slice_at(record, (size_t)len - (record[len - 1] == SEPARATOR)));
    if (ferror(file))
        outcome = system_failed(path, problem);
    free(record);
    (void)fclose(file);
    return outcome;
}

static result search_folder(struct search *search, const char *state, struct problem *problem)
{
    char path[PATH_MAX];
    TRY(state_file(state, FOLDER, path, problem));
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT ? OK : system_failed(path, problem);
    result outcome = OK;
    for (const struct dirent *entry; !search->has_found && !failed(outcome) && (entry = readdir(folder));)
        if (is_day_name(entry->d_name) && !failed(outcome = path_of(state, entry->d_name, path, problem)))
            outcome = search_file(search, path, problem);
    closedir(folder);
    return outcome;
}

result signed_calls_find(const char *state, const struct digest *digest, struct buf *text, struct buf *body,
                         struct problem *problem)
{
    struct search search = { digest, .text = text, .body = body };
    char hex[2 * sizeof digest->bytes + 1];
    hex_write(digest_slice(digest), hex);
    (void)snprintf(search.start, sizeof search.start, BEFORE_DIGEST "%s" BEFORE_BODY, hex);
    TRY(search_folder(&search, state, problem));
    if (search.has_found)
        return OK;
    if (search.has_damaged)
        return problem_set(problem, ERR_DENIED,
                           "the call in %s/" FOLDER " was changed or cut: it does not have that digest",
                           state);
    return problem_set(problem, ERR_MISSING, "%s keeps no call with that digest; each is kept for %d days",
                       state, SIGNED_CALLS_DAYS);
}
