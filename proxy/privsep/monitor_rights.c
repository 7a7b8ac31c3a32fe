/* Decides which files root's monitor reads for the proxy. The list comes from the operator's policies, never
 * from the proxy. */
#include "proxy/privsep/monitor.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/monitor_client.h"
#include "rules/path.h"
#include "rules/policy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define GRANT_FILE_FORMAT "1"

result monitor_grant_files(const char *state, const struct policy *policy, struct problem *problem)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    CLEANUP(buf_free) struct buf list = { 0 };
    const char *folder = arena_format(&arena, "%s/" MONITOR_GRANTS_FOLDER, state);
    const char *path = arena_format(&arena, "%s/" MONITOR_GRANTS_FOLDER "/%s", state, policy->task_id);
    char real[PATH_MAX];
    if (!folder || !path || failed(buf_put(&list, S(GRANT_FILE_FORMAT "\0"))) ||
        failed(grants_add_policy(&list, policy, realpath(policy->folder, real) ? real : "")))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    struct stat status; /* in another user's folder, a link could redirect root's write */
    if (geteuid() != 0 || list.len == sizeof GRANT_FILE_FORMAT || stat(state, &status) != 0 ||
        status.st_uid != 0)
        return OK;
    TRY(folder_make(folder, 0700, problem));
    return file_replace(path, buf_slice(&list), 0600, problem);
}

void monitor_revoke_grants(const char *state, const char *task_id)
{
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/" MONITOR_GRANTS_FOLDER "/%s", state, task_id) < PATH_MAX)
        monitor_unlink(path);
}

/* In a sticky folder, such as /tmp, the proxy can add names but replace none. */
static bool may_change(const struct monitor_rights *rights, const char *path, bool is_above)
{
    struct stat link, status;
    if (lstat(path, &link) != 0 || stat(path, &status) != 0 || link.st_uid == rights->proxy_user ||
        status.st_uid == rights->proxy_user)
        return true;
    mode_t writers = S_IWOTH | (status.st_gid == rights->proxy_group ? S_IWGRP : 0);
    return (status.st_mode & writers) && !(is_above && (status.st_mode & S_ISVTX));
}

bool monitor_is_safe_from_proxy(const struct monitor_rights *rights, const char *path)
{
    char step[PATH_MAX];
    if (failed(path_make_absolute(path, step, NULL)))
        return false;
    for (bool is_above = false; step[0]; is_above = true) {
        if (may_change(rights, step, is_above))
            return false;
        *strrchr(step, '/') = '\0';
    }
    return true;
}

static void read_grant_files(struct monitor_rights *rights)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const char *path = arena_format(&arena, "%s/" MONITOR_GRANTS_FOLDER, rights->paths->state);
    DIR *folder = path && monitor_is_safe_from_proxy(rights, rights->paths->state) ? opendir(path) : NULL;
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *grant_file = arena_format(&arena, "%s/%s", path, entry->d_name);
        size_t before = rights->named.len;
        if (!grant_file || failed(file_read(grant_file, POLICY_MAX_BYTES, &rights->named, NULL)))
            buf_truncate(&rights->named, before);
    }
    closedir(folder);
}

/* Whether only the operator can have written the file. */
static bool is_operators(const struct monitor_rights *rights, const char *path)
{
    return monitor_is_safe_from_proxy(rights, path) && !monitor_within_state(rights, path);
}

static void grant_named_files(struct monitor_rights *rights, const char *path, bool is_baseline)
{
    char absolute[PATH_MAX];
    if (failed(path_make_absolute(path, absolute, NULL)) || !is_operators(rights, absolute))
        return;
    if (failed(monitor_parser_ask(rights->parser, path, is_baseline, &rights->named)))
        descriptor_close(&rights->parser);
}

/* The policy's own file stays readable even if the parser has exited. */
static result grant_policy(void *context, const char *path)
{
    struct monitor_rights *rights = context;
    char absolute[PATH_MAX];
    TRY(path_make_absolute(path, absolute, NULL));
    TRY(grants_add(&rights->named, GRANT_FILE, path));
    TRY(grants_add(&rights->named, GRANT_FILE, absolute));
    grant_named_files(rights, path, false);
    return OK;
}

static result rebuild_grants(struct monitor_rights *rights)
{
    struct problem problem;
    buf_truncate(&rights->named, 0);
    read_grant_files(rights);
    for (size_t i = 0; i < rights->paths->policy_count; i++)
        if (compiled_policy_each_file(rights->paths->policies[i], grant_policy, rights, &problem).code ==
            ERR_MEMORY)
            return FAIL(ERR_MEMORY);
    if (rights->paths->baseline)
        grant_named_files(rights, rights->paths->baseline, true);
    return OK;
}

bool monitor_was_read_at_start(const struct monitor_rights *rights, const char *path)
{
    slice list = buf_slice(&rights->read_at_start), entry = slice_at(path, strlen(path) + 1);
    while (list.len > 0 && !slice_starts(list, entry))
        slice_split(&list, '\0');
    return list.len > 0;
}

static bool is_named(const struct monitor_rights *rights, enum grant_kind kind, slice path)
{
    for (slice list = buf_slice(&rights->named); list.len > 0;) {
        slice entry = slice_split(&list, '\0'), name = slice_skip(entry, 1);
        if (entry.len > 0 && entry.ptr[0] == kind &&
            (kind == GRANT_GLOB ? glob_match(name, path) : slice_equal(name, path)))
            return true;
    }
    return false;
}

bool monitor_grants_key(struct monitor_rights *rights, const char *path)
{
    return is_named(rights, GRANT_KEY, slice_of(path)) ||
           (!failed(rebuild_grants(rights)) && is_named(rights, GRANT_KEY, slice_of(path)));
}

int monitor_open_checked(const struct monitor_rights *rights, const char *path, int flags, mode_t mode)
{
    struct stat status;
    bool may_follow = rights->shares_user || (lstat(path, &status) == 0 && S_ISLNK(status.st_mode) &&
                                              status.st_uid != rights->proxy_user);
    return open(path, flags | O_NONBLOCK | O_NOCTTY | (may_follow ? 0 : O_NOFOLLOW), mode);
}

/* Whatever links or ".." the path went through, the file itself must lie under a glob, and outside the
 * state folder. */
static bool is_under_glob(const struct monitor_rights *rights, int descriptor)
{
    char room[PATH_MAX], state[PATH_MAX];
    slice real = descriptor_path(descriptor, room);
    if (!realpath(rights->paths->state, state))
        return false;
    slice rest = slice_skip(real, strlen(state));
    bool is_in_state = slice_starts(real, slice_of(state)) && (rest.len == 0 || rest.ptr[0] == '/');
    return !is_in_state && is_named(rights, GRANT_GLOB, real);
}

int monitor_open_granted(struct monitor_rights *rights, const char *path, int flags)
{
    for (int pass = 0; pass < 2 && (pass == 0 || !failed(rebuild_grants(rights))); pass++) {
        if (monitor_was_read_at_start(rights, path) || is_named(rights, GRANT_FILE, slice_of(path)))
            return monitor_open_checked(rights, path, flags, 0);
        if (!is_named(rights, GRANT_GLOB, slice_of(path)))
            continue;
        int opened = monitor_open_checked(rights, path, flags, 0);
        if (opened < 0 || is_under_glob(rights, opened))
            return opened;
        close(opened);
        break;
    }
    errno = EACCES;
    return -1;
}
