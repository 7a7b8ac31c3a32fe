/* Walks a stage alongside the host's folder, and adds a step for each file, folder and link that may be
 * written back. */
#include "proxy/sandbox/fs/layers.h"
#include "proxy/sandbox/git/config.h"
#include "proxy/sandbox/git/objects.h"
#include "proxy/sandbox/writeback/instructions.h"
#include "proxy/sandbox/writeback/merge.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

static bool leads_to_any(const char *path, const struct strings *routes)
{
    for (size_t i = 0; i < routes->count; i++)
        if (path_within(routes->items[i], path))
            return true;
    return false;
}

/* Git would refuse to merge the task's commits over the same changes in the work tree. So what is in those
 * commits is dropped here, and what the task did to the same files afterwards waits for the merge. */
bool merge_is_withheld(struct merge *merge, const char *path, const struct tree_entry *staged)
{
    slice blob = table_get(&merge->committed, slice_of(path));
    if (path_within_any(path, &merge->held_work_trees))
        merge_hold(merge, path, S(""));
    else if (!table_has(&merge->committed, slice_of(path)))
        return instructions_hold(merge, path, staged);
    else if (staged ? !file_is_blob(staged->folder, staged->name, &staged->status, blob) : blob.len > 0)
        merge_hold(merge, path, blob);
    merge_note_if_notable(merge, path, staged);
    return true;
}

static void describe_git_dir(struct merge *merge, struct level *level, int staged, bool is_named_git)
{
    bool is_old = is_git_dir(level->host, -1);
    level->is_git_dir = is_old || is_named_git || is_git_dir(level->host, staged);
    level->becomes_git_dir = level->is_git_dir && !is_old && !is_named_git && git_has_commands(level->host);
    if (level->is_git_dir) {
        level->git_dir_len = strlen(merge->path);
        level->is_in_old_git_dir = is_old;
    }
}

/* `host` is what the host has under that name: a folder, something that will be replaced, or nothing. */
static bool enter(struct merge *merge, const struct tree_entry *entry, struct version host)
{
    struct level *outer = &merge->levels[entry->depth], *level = outer + 1;
    *level = (struct level){
        .host = S_ISDIR(host.mode) ? tree_open(outer->host, entry->name) : -1,
        .mode = S_IFDIR | S_IRWXU | ((S_ISDIR(host.mode) ? host.mode : entry->status.st_mode) & ACCESSPERMS),
        .first_change = merge->journal->count,
        .is_selected = outer->is_selected || merge_is_selected(merge, merge->path),
        .git_dir_len = outer->git_dir_len,
        .is_in_old_git_dir = outer->is_in_old_git_dir,
    };
    if (S_ISDIR(host.mode) && level->host < 0) {
        merge->has_failed = true;
        merge_hold(merge, merge->path, S(""));
        return merge_leave_out(merge, strerror(errno));
    }
    CLEANUP(descriptor_close) int staged = tree_open(entry->folder, entry->name);
    describe_git_dir(merge, level, staged, tree_is_named(entry, ".git"));
    if (host.mode != level->mode)
        merge_add_file(merge, merge->path, host, (struct version){ level->mode })->is_in_git_dir =
            level->git_dir_len > 0;
    level->first_inner_change = merge->journal->count;
    level->is_replaced = !level->is_in_old_git_dir && (outer->is_replaced || folder_is_opaque(staged));
    if (level->is_replaced && level->host >= 0)
        merge_remove_children(merge, level->host, staged, level->is_selected);
    return true;
}

/* A folder is made writable while the steps inside it are applied, and gets its own permissions last. */
static void leave(void *context, const struct tree_entry *entry)
{
    struct merge *merge = context;
    struct level *outer = &merge->levels[entry->depth], *level = outer + 1;
    struct stat host = { 0 };
    if (level->host >= 0)
        fstat(level->host, &host);
    descriptor_close(&level->host);
    merge_locate(merge, entry->path);
    mode_t now = level->mode, wanted = version_of(&entry->status).mode, had = version_of(&host).mode;
    /* The stage does not show whether the task or Bailiff gave a folder its owner's permissions. */
    if (had && (wanted == (had | S_IRWXU) || !level->is_selected || level->is_in_old_git_dir))
        wanted = had;
    if (merge->journal->count == level->first_inner_change &&
        (had || level->has_skipped || !level->is_selected)) {
        merge->journal->count = level->first_change;
        outer->has_skipped |= !had;
        now = had;
    }
    if (now && now != wanted)
        merge_add_file(merge, merge->path, (struct version){ now }, (struct version){ wanted })
            ->is_in_git_dir = level->git_dir_len > 0;
}

/* A virtual environment is no use without its link to an interpreter that the host has. The next run shows
 * what that link leads to, so it must be something that this one showed. */
static bool is_python(const struct merge *merge, const char *name, const char *target)
{
    return fnmatch("python*", name, 0) == 0 && *target == '/' && path_is_plain(target + 1) &&
           fnmatch("python*", strrchr(target, '/') + 1, 0) == 0 && fnmatch("*/bin/*", target, 0) == 0 &&
           path_within_any(target, &merge->record->shown) && access(target, X_OK) == 0;
}

static bool is_safe(struct merge *merge, const struct tree_entry *entry)
{
    const struct stat *status = &entry->status;
    if (S_ISLNK(status->st_mode)) {
        const char *target = process_copy(tree_read_link(entry->folder, entry->name));
        return link_stays_within(target, entry->depth, merge->target->folder) ||
               is_python(merge, entry->name, target) ||
               slice_equal(tree_read_link(merge->levels[entry->depth].host, entry->name), slice_of(target)) ||
               merge_leave_out(merge, "a link that leads out of the folder");
    }
    if (!S_ISREG(status->st_mode))
        return S_ISDIR(status->st_mode) || is_whiteout(status) ||
               merge_leave_out(merge, "neither a file nor a folder");
    bool was_not_sent =
        ((status->st_mode & ALLPERMS) | S_IRUSR) == (S_ISVTX | S_IRUSR); /* see archive_unpack() */
    if ((uint64_t)status->st_size > merge->bytes_left || was_not_sent) {
        merge->has_failed = true;
        if (!was_not_sent)
            merge_hold(merge, merge->path, S(""));
        return merge_leave_out(merge, "past the size limit; see --return-limit");
    }
    merge->bytes_left -= (uint64_t)status->st_size;
    return true;
}

static bool is_guarded(struct merge *merge, const struct tree_entry *entry)
{
    const struct target *target = merge->target;
    const struct strings *hidden = &merge->record->hidden;
    const char *path = merge->path;
    bool is_gone = is_whiteout(&entry->status), blocks_routes = !is_gone && !S_ISDIR(entry->status.st_mode);
    if (*target->only && (strcmp(entry->path, target->only) != 0 || !S_ISREG(entry->status.st_mode) ||
                          time_equal(entry->status.st_mtim, target->modified)))
        return true;
    if (path_within_any(path, &target->covered) || path_within_any(path, &merge->closed_git_dirs) ||
        (is_gone && path_within_any(path, hidden)))
        return true;
    if (path_within_any(path, hidden) || (blocks_routes && leads_to_any(path, hidden)))
        return !merge_leave_out(merge, "one of Bailiff's own files is there");
    if (!merge_git_allows(merge, entry))
        return true;
    /* A `.git` file only points to where the hooks are. */
    if (path_within_any(path, &merge->hook_routes) ||
        (blocks_routes && !tree_is_named(entry, ".git") && leads_to_any(path, &merge->hook_routes)))
        return !merge_leave_out(merge, "git's hooks or config are read from there");
    return false;
}

/* Adds the steps that empty a folder of the host's which is to go. */
static bool empty_folder(struct merge *merge, const struct tree_entry *entry, struct version *host)
{
    const struct level *level = &merge->levels[entry->depth];
    CLEANUP(descriptor_close) int folder = tree_open(level->host, entry->name);
    if (is_git_dir(folder, -1))
        return merge_leave_out(merge, "the removal of a repository");
    struct version open = { host->mode | S_IRWXU };
    if (open.mode != host->mode)
        merge_add_file(merge, merge->path, *host, open);
    bool is_empty =
        folder >= 0 &&
        merge_remove_children(merge, folder, -1, level->is_selected || merge_is_selected(merge, merge->path));
    if (!is_empty && open.mode != host->mode)
        merge_add_file(merge, merge->path, open, *host);
    if (!is_empty && !is_whiteout(&entry->status)) {
        merge->has_failed = true;
        merge_hold(merge, merge->path, S(""));
        merge_leave_out(merge, "some of the folder that it replaces has to stay");
    }
    *host = open;
    return is_empty;
}

static void add_file(struct merge *merge, const struct tree_entry *entry, const struct stat *status)
{
    const struct level *level = &merge->levels[entry->depth];
    bool is_gone = is_whiteout(&entry->status),
         conflicts = merge_has_conflict(merge, merge->path, level->host, entry->name, status);
    struct version host = version_on_host(level->host, entry->name, status);
    struct version task =
        is_gone ? (struct version){ 0 } : version_on_host(entry->folder, entry->name, &entry->status);
    if (S_ISREG(task.mode)) {
        task.mode |= S_IRUSR;
        task.value = file_digest(entry->folder, entry->name);
    }
    if (S_ISREG(host.mode) && S_ISREG(task.mode) && host.size == task.size)
        host.value = file_digest(level->host, entry->name);
    bool is_same = (host.mode & S_IFMT) == (task.mode & S_IFMT) && slice_equal(host.value, task.value);
    if (is_same && (conflicts || !S_ISREG(task.mode)))
        return;
    if (conflicts && (is_gone || level->is_in_old_git_dir)) {
        if (is_gone)
            merge_leave_out(merge, "its removal: it changed on the host meanwhile");
        return;
    }
    if (!is_same && !level->git_dir_len &&
        merge_is_in_use(merge, merge->path, level->host, entry->name, status)) {
        if (!is_gone)
            merge_hold(merge, merge->path, S(""));
        return;
    }
    if (conflicts && S_ISREG(task.mode) && merge_keeps_host_file(merge, entry, task))
        return;
    if (conflicts && merge_joins_edits(merge, entry, host, task))
        return;
    if (S_ISDIR(host.mode) && !empty_folder(merge, entry, &host))
        return;
    if (conflicts)
        merge_set_host_aside(merge, entry, host);
    struct change *change = merge_add_file(merge, merge->path, host, task);
    change->source = process_format("%s/%s", layer_name(merge->target->share, LAYER_STAGE), entry->path);
    change->is_in_git_dir = level->git_dir_len > 0;
    /* Undo keeps the task's commits, so it keeps their large files. */
    change->is_permanent = level->is_in_old_git_dir &&
                           slice_starts(slice_of(merge->path + level->git_dir_len), S("/lfs/objects/"));
    if (change_letter(change))
        merge_note_if_notable(merge, merge->path, is_gone ? NULL : entry);
}

/* Whether an entry that is not simply a folder on both sides is applied by this merge. */
static bool is_due(struct merge *merge, const struct tree_entry *entry, const struct stat *host)
{
    const struct level *level = &merge->levels[entry->depth];
    bool is_gone = is_whiteout(&entry->status), is_folder = S_ISDIR(entry->status.st_mode);
    if (is_gone ? S_ISDIR(host->st_mode)
                : is_folder && !host->st_mode) /* each file in it is decided separately */
        return true;
    if (!level->is_selected && !merge_is_selected(merge, merge->path))
        return false;
    if (level->git_dir_len || !merge_is_withheld(merge, merge->path, is_gone ? NULL : entry))
        return true;
    if (is_gone || !S_ISDIR(host->st_mode))
        return false;
    CLEANUP(descriptor_close) int folder = tree_open(level->host, entry->name);
    merge_remove_children(merge, folder, -1, true);
    return false;
}

static bool visit(void *context, const struct tree_entry *entry)
{
    struct merge *merge = context;
    struct level *level = &merge->levels[entry->depth];
    bool is_folder = S_ISDIR(entry->status.st_mode);
    merge_locate(merge, entry->path);
    struct stat host;
    if (level->host < 0 || fstatat(level->host, entry->name, &host, AT_SYMLINK_NOFOLLOW) != 0)
        host = (struct stat){ 0 };
    if (!(is_folder && S_ISDIR(host.st_mode)) && !is_due(merge, entry, &host)) {
        level->has_skipped = true;
        return false;
    }
    if (is_guarded(merge, entry) || !is_safe(merge, entry))
        return false;
    if (host.st_mode && !S_ISREG(host.st_mode) && !S_ISDIR(host.st_mode) && !S_ISLNK(host.st_mode))
        return merge_leave_out(merge, "the host has a socket, pipe or device there");
    if (level->is_in_old_git_dir && host.st_mode &&
        (host.st_mode & S_IFMT) != (entry->status.st_mode & S_IFMT))
        return false;
    if (!is_folder) {
        add_file(merge, entry, &host);
        return false;
    }
    struct version version = version_on_host(level->host, entry->name, &host);
    if (merge_has_conflict(merge, merge->path, level->host, entry->name, &host))
        merge_set_host_aside(merge, entry, version);
    return enter(merge, entry, version);
}

static void miss(void *context, const struct tree_entry *entry)
{
    struct merge *merge = context;
    const char *why = strerror(errno);
    merge_locate(merge, entry->path);
    merge->has_failed = true;
    merge_hold(merge, merge->path, S(""));
    merge_leave_out(merge, why);
}

void merge_files(struct merge *merge, int stage)
{
    merge_locate(merge, "");
    merge->levels[0] =
        (struct level){ merge->target->host, .is_selected = merge_is_selected(merge, merge->path) };
    describe_git_dir(merge, &merge->levels[0], stage, slice_ends(slice_of(merge->path), S("/.git")));
    tree_walk(stage, &(struct tree_visitor){ visit, leave, miss, merge });
}
