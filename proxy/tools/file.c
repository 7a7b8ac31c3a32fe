/* read_file. The gate has checked the path as written. Here the file is opened first and then checked by its
 * real path, so no symlink or race can change what was checked. */
#include "proxy/store/file.h"
#include "proxy/pep/arguments/file_path.h"
#include "proxy/store/monitor_client.h"
#include "proxy/tools/tool_run_private.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static bool is_same_file(const char *path, const struct stat *file)
{
    struct stat other;
    return path && monitor_stat(path, &other) == 0 && other.st_dev == file->st_dev &&
           other.st_ino == file->st_ino;
}

/* The part of `real` below `folder`, or empty if it is outside. Folders are compared by inode, not by
 * name. */
static slice within(slice real, const char *folder)
{
    struct stat status;
    char above[PATH_MAX];
    if (monitor_stat(folder, &status) != 0)
        return S("");
    memcpy(above, real.ptr, real.len);
    for (size_t end = real.len; end-- > 1;) {
        above[end] = '\0';
        if (real.ptr[end] == '/' && is_same_file(above, &status))
            return slice_skip(real, end + 1);
    }
    return S("");
}

/* The path to the policy's own folder may have symlinks: whoever can change those can change the policy
 * too. */
static bool is_listed(const struct tool_run *run, slice real)
{
    if (file_path_is_listed(run->tool, real))
        return true;
    const char *folder = run->compiled->policy->folder;
    CLEANUP(buf_free) struct buf spelled = { 0 };
    return !failed(file_path_normalise(folder, within(real, folder), &spelled)) &&
           file_path_is_listed(run->tool, buf_slice(&spelled));
}

/* Whether the file is the source of any task's credential. A scan of its content would find only this
 * task's. */
static bool holds_credential(const struct tool_run *run, const struct stat *file)
{
    CLEANUP(buf_free) struct buf paths = { 0 };
    if (failed(task_table_credential_files(run->worker->shared->tasks, &paths)))
        return true;
    for (slice rest = buf_slice(&paths); rest.len > 0;)
        if (is_same_file((const char *)slice_split(&rest, '\0').ptr, file))
            return true;
    return false;
}

static result refuse_path(struct tool_run *run, const char *cause)
{
    return tool_run_refuse(run, REASON_PATH_NOT_ALLOWED, NULL, "the path %s", cause);
}

/* Every such refusal reads the same. Otherwise a symlink could reveal which files exist elsewhere. */
static result refuse_place(struct tool_run *run)
{
    return tool_run_refuse(run, REASON_PATH_NOT_ALLOWED,
                           "if it goes through a link, allow_paths must match where that leads too",
                           "the path leads to no readable regular file within the allowed paths");
}

/* The hard link count is checked before the path. In the other order, a link made and then removed between
 * the two checks would pass both. */
static result judge_open_file(struct tool_run *run, int descriptor)
{
    struct stat status;
    char room[PATH_MAX];
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return refuse_place(run);
    slice real = descriptor_path(descriptor, room);
    if (real.len == 0 || slice_ends(real, S(" (deleted)")) || !is_listed(run, real))
        return refuse_place(run);
    if (status.st_nlink != 1)
        return refuse_path(run, "names a file with several hard links, which may lie anywhere");
    if (file_path_is_for_keys(real) || holds_credential(run, &status) ||
        within(real, run->worker->shared->state).len > 0)
        return refuse_path(run, "leads to where keys or credentials are kept");
    return OK;
}

static result read_whole(struct tool_run *run)
{
    const char *path = (const char *)run->target.ptr;
    struct stat status;
    if (monitor_stat(path, &status) == 0 &&
        !S_ISREG(status.st_mode)) /* opening a device can have side effects */
        return refuse_place(run);
    CLEANUP(descriptor_close) int descriptor = monitor_open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    if (descriptor < 0)
        return refuse_place(run);
    TRY(judge_open_file(run, descriptor));
    for (;;) {
        uint8_t piece[64 * KIB];
        ssize_t len = TEMP_FAILURE_RETRY(read(descriptor, piece, sizeof piece));
        if (len <= 0)
            return len == 0 ? OK
                            : tool_run_refuse(run, REASON_UPSTREAM_ERROR, NULL, "the file could not be read");
        TRY(tool_run_keep(run, slice_at(piece, (size_t)len)));
    }
}

static bool is_no_private_key(const struct finding *finding, slice secret, void *context)
{
    (void)secret;
    (void)context;
    return !strstr(finding->pattern, "private-key");
}

/* Refuses a file that holds a key, whatever its name. Other secrets are masked when the result is written. */
static result judge_content(struct tool_run *run, struct scanner *scanner)
{
    struct tool_result *tool_result = &run->tool_result;
    struct problem cause;
    result outcome =
        scanner_check(scanner, run->compiled->patterns, buf_slice(&tool_result->output),
                      &(struct exemption){ is_no_private_key }, &tool_result->output_finding, &cause);
    if (outcome.code == ERR_UNSCANNABLE)
        return tool_run_refuse(run, REASON_UNSCANNABLE, NULL, "the file cannot be scanned for keys: %s",
                               cause.text);
    if (outcome.code != ERR_SECRET)
        return outcome;
    if (tool_result->output_finding.kind == FINDING_CANARY)
        return OK;
    return tool_run_refuse(run, REASON_SECRET_FOUND, NULL, "the file holds a key or credential (%s)",
                           tool_result->output_finding.pattern);
}

result file_gather(struct tool_run *run, struct scanner *scanner)
{
    run->tool_result.did_nothing = true;
    TRY(read_whole(run));
    TRY(judge_content(run, scanner));
    TRY(documents_convert(run));
    return run->tool_result.format == DOCUMENT_NONE ? OK : judge_content(run, scanner);
}
