/* Decides about a file that both the task and the host changed. Neither side's edit is ever lost. */
#include "proxy/sandbox/fs/layers.h"
#include "proxy/sandbox/git/index.h"
#include "proxy/sandbox/git/objects.h"
#include "proxy/sandbox/secrets/key_files.h"
#include "proxy/sandbox/writeback/bases.h"
#include "proxy/sandbox/writeback/in_use.h"
#include "proxy/sandbox/writeback/merge.h"
#include "proxy/store/file.h"

#include <fcntl.h>

static void read_start_index(struct merge *merge)
{
    const struct record *record = merge->record;
    struct repository own = repository_find(record->work_folder);
    const struct target *target = own.top ? record_target_for(record, own.git_dir) : NULL;
    merge->start_index_top = "";
    if (!target)
        return;
    struct git git = { own.git_dir, .index = process_format("%s/%s/%s/index", record->staged_path,
                                                            layer_name(target->share, LAYER_SNAPSHOT),
                                                            path_below(own.git_dir, target->folder)) };
    if (index_read(&git, &merge->start_index))
        merge->start_index_top = own.top;
}

/* Whether a file is what git's index had at `path` when the task started, and so holds nobody's edit. */
static bool is_as_indexed(struct merge *merge, const char *path, int folder, const char *name,
                          const struct stat *status)
{
    if (!merge->start_index_top)
        read_start_index(merge);
    if (!*merge->start_index_top || !path_within(path, merge->start_index_top))
        return false;
    slice entry = table_get(&merge->start_index, slice_of(path_below(path, merge->start_index_top)));
    return file_is_blob(folder, name, status, index_blob(entry, status->st_mode));
}

/* It is no conflict if the host only merged the task's own commit, or wrote the file again as git had it,
 * which a rebase or a switch of branch and back does. */
bool merge_has_conflict(struct merge *merge, const char *path, int folder, const char *name,
                        const struct stat *host)
{
    return merge_changed_meanwhile(merge, host) &&
           !(merge->only && file_is_blob(folder, name, host, table_get(merge->only, slice_of(path)))) &&
           !is_as_indexed(merge, path, folder, name, host);
}

bool merge_is_in_use(struct merge *merge, const char *path, int folder, const char *name,
                     const struct stat *host)
{
    if (!file_is_in_use(folder, name, host))
        return false;
    merge_note(merge, NOTE_LEFT_OUT, "not brought back: %s (" IN_USE_TEXT ")",
               record_show_path(merge->record, path));
    return true;
}

/* Adds the step that puts a version beside the entry, under a free name with this ending, and returns the
 * name. */
static const char *add_beside(struct merge *merge, const struct tree_entry *entry, const char *ending,
                              struct version version, const char *source)
{
    int folder = merge->levels[entry->depth].host;
    const char *name = process_format("%s%s", entry->name, ending);
    for (unsigned number = 2; tree_has(folder, name) || tree_has(entry->folder, name); number++)
        name = process_format("%s%s%u", entry->name, ending, number);
    merge_add_file(merge, process_format("%s%s", merge->path, name + strlen(entry->name)),
                   (struct version){ 0 }, version)
        ->source = source;
    return name;
}

void merge_set_host_aside(struct merge *merge, const struct tree_entry *entry, struct version host)
{
    if (S_ISREG(host.mode))
        host.value = file_digest(merge->levels[entry->depth].host, entry->name);
    merge_note(merge, NOTE_CONFLICT, "%s also changed on the host, whose version is now %s",
               merge_shown(merge),
               add_beside(merge, entry, ".host", host, process_format("%s", merge->path)));
}

/* A key file keeps its name. Under another, git would not ignore its secrets, and the next run might not mask
 * them. */
bool merge_keeps_host_file(struct merge *merge, const struct tree_entry *entry, struct version task)
{
    if (is_as_indexed(merge, merge->path, entry->folder, entry->name, &entry->status))
        return true;
    int staged = merge->record->staged;
    const char *source = record_masked_copy(merge->record, merge->path);
    struct stat copy;
    if (source && fstatat(staged, source, &copy, AT_SYMLINK_NOFOLLOW) == 0) {
        task.size = (uint64_t)copy.st_size;
        task.value = file_digest(staged, source);
    } else if (key_file_format(slice_of(merge->path)) > FORMAT_PATTERNS) {
        source = process_format("%s/%s", layer_name(merge->target->share, LAYER_STAGE), entry->path);
    } else {
        return false;
    }
    merge_note(merge, NOTE_CONFLICT, "%s also changed on the host, and stays; the task's version is %s",
               merge_shown(merge), add_beside(merge, entry, ".task", task, source));
    return true;
}

static bool is_text(slice content)
{
    return slice_find_byte(content, '\0') == NOT_FOUND;
}

/* `git merge-file` runs no merge driver, and fails if there is a conflict. */
static bool merge_texts(struct merge *merge, const char *git_dir, slice host, slice base, slice task,
                        slice *merged)
{
    CLEANUP(descriptor_close) int folder = -1;
    const char *path = merge_temporary_folder(merge, &folder);
    return is_text(host) && is_text(base) && is_text(task) && tree_write(folder, "host", host) &&
           tree_write(folder, "base", base) && tree_write(folder, "task", task) &&
           git_run(&(struct git){ git_dir },
                   WORDS("merge-file", "--stdout", "--quiet", process_format("%s/host", path),
                         process_format("%s/base", path), process_format("%s/task", path)),
                   S(""), merged);
}

/* A path that was held back is not merged: the host may have taken the task's commits since, which makes them
 * the base. */
bool merge_joins_edits(struct merge *merge, const struct tree_entry *entry, struct version host,
                       struct version task)
{
    const struct record *record = merge->record;
    if (!S_ISREG(host.mode) || host.mode != task.mode || merge->only ||
        record_masked_copy(record, merge->path))
        return false;
    if (!merge->has_loaded_bases)
        merge->bases = bases_load(record->staged);
    merge->has_loaded_bases = true;
    const char *git_dir = repository_find(record->work_folder).git_dir;
    slice base, hosts, tasks, merged;
    if (!git_dir || !bases_get(&merge->bases, git_dir, merge->path, &base) ||
        !tree_read(merge->levels[entry->depth].host, entry->name, BASE_FILE_MAX_BYTES, &hosts) ||
        !tree_read(entry->folder, entry->name, BASE_FILE_MAX_BYTES, &tasks) ||
        !merge_texts(merge, git_dir, hosts, base, tasks, &merged))
        return false;
    if (slice_equal(merged, hosts))
        return true;
    host.value = version_of_content(hosts, host.mode).value;
    merge_add_file(merge, merge->path, host, version_of_content(merged, task.mode))->content = merged;
    merge_note(merge, NOTE_CONFLICT, "%s also changed on the host; the edits were merged",
               merge_shown(merge));
    merge_note_if_notable(merge, merge->path, entry);
    return true;
}
