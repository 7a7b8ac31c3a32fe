/* Guards the files of every folder that git would take for a git dir, so that nothing which the task wrote
 * becomes a command that the host's git runs. A repository that the task created is written back as files,
 * through these checks. In one that the host already had, merge_repository.c has handled the refs, the index
 * and the objects. */
#include "proxy/sandbox/fs/layers.h"
#include "proxy/sandbox/git/config.h"
#include "proxy/sandbox/git/index.h"
#include "proxy/sandbox/git/index_file.h"
#include "proxy/sandbox/git/metadata.h"
#include "proxy/sandbox/git/operation.h"
#include "proxy/sandbox/writeback/merge.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

#define CONFIG_BYTES_MAX MIB

static const char *read_pointer(const struct tree_entry *entry)
{
    slice content;
    if (!tree_read(entry->folder, entry->name, PATH_MAX, &content))
        return "";
    while (slice_ends(content, S("\n")))
        content.len--;
    return slice_find_byte(content, '\r') == NOT_FOUND ? process_copy(content) : "";
}

static bool is_empty_folder(const struct tree_entry *entry)
{
    CLEANUP(descriptor_close) int folder = tree_open(entry->folder, entry->name);
    return folder >= 0 && tree_is_empty(folder);
}

static bool name_hook(void *context, const struct tree_entry *entry)
{
    struct merge *merge = context;
    if (!slice_ends(slice_of(entry->name), S(".sample")))
        merge_note(merge, NOTE_LEFT_OUT, "not brought back: %s/%s (a git hook)", merge_shown(merge),
                   entry->name);
    return false;
}

static bool refuse_hooks(struct merge *merge, const struct tree_entry *entry)
{
    CLEANUP(descriptor_close) int hooks = tree_open(entry->folder, entry->name);
    if (hooks < 0)
        return merge_leave_out(merge, "git's hooks");
    if (!tree_has(merge->levels[entry->depth].host, entry->name))
        merge_add_file(merge, merge->path, (struct version){ 0 }, (struct version){ S_IFDIR | 0755 })
            ->is_in_git_dir = true;
    tree_walk(hooks, &(struct tree_visitor){ name_hook, .context = merge });
    return false;
}

/* Adds the step that gives the current entry this content in place of the task's. */
static void write_instead(struct merge *merge, const struct tree_entry *entry, slice content)
{
    int folder = merge->levels[entry->depth].host;
    struct stat host;
    if (folder < 0 || fstatat(folder, entry->name, &host, AT_SYMLINK_NOFOLLOW) != 0)
        host = (struct stat){ 0 };
    if (host.st_mode && !S_ISREG(host.st_mode))
        return;
    struct change *change = merge_add_file(merge, merge->path, version_of(&host),
                                           version_of_content(content, host.st_mode ? host.st_mode : 0644));
    change->content = content;
    change->is_in_git_dir = true;
}

static bool merge_config(struct merge *merge, const struct tree_entry *entry)
{
    int folder = merge->levels[entry->depth].host;
    const char *snapshot =
        process_format("%s/%s", layer_name(merge->target->share, LAYER_SNAPSHOT), entry->path);
    struct config_merge config = { .is_new = !merge->levels[entry->depth].is_in_old_git_dir,
                                   .is_submodule = fnmatch("*/.git/*modules/*", merge->path, 0) == 0 };
    struct stat host;
    bool exists = folder >= 0 && fstatat(folder, entry->name, &host, AT_SYMLINK_NOFOLLOW) == 0;
    if (!tree_read(entry->folder, entry->name, CONFIG_BYTES_MAX, &config.task) ||
        (exists && !tree_read(folder, entry->name, CONFIG_BYTES_MAX, &config.host)))
        return merge_leave_out(merge, "git's config");
    if (!tree_read(merge->record->staged, snapshot, CONFIG_BYTES_MAX, &config.start)) {
        config.start = config.host;
        config.only_adds = exists && merge_changed_meanwhile(merge, &host);
    }
    CLEANUP(descriptor_close) int temporary = -1;
    if (!config_merge(&config, process_format("%s/config", merge_temporary_folder(merge, &temporary))))
        return merge_leave_out(merge, "git could not merge it");
    for (size_t i = 0; i < config.refused.count; i++)
        merge_leave_out(
            merge,
            process_format("the key %s, which could run a command, redirect a push or break the repository",
                           config.refused.items[i]));
    for (size_t i = 0; i < config.contested.count; i++)
        merge_leave_out(
            merge, process_format("the key %s, which also changed on the host", config.contested.items[i]));
    for (size_t i = 0; exists && i < config.remotes.count; i++)
        merge_note(merge, NOTE_REVIEW, "review before use: %s has a new %s", merge_shown(merge),
                   config.remotes.items[i]);
    if (!slice_equal(config.merged, config.host))
        write_instead(merge, entry, config.merged);
    return false;
}

static bool filter_operation(struct merge *merge, const struct tree_entry *entry, const char *path)
{
    slice content;
    bool lost_lines = false;
    if (tree_read(entry->folder, entry->name, OPERATION_FILE_MAX, &content) &&
        operation_filter(path, &content, &lost_lines))
        write_instead(merge, entry, content);
    if (lost_lines)
        merge_leave_out(merge, "lines that could run a command");
    return false;
}

/* Git checks a path when it adds one to the index, and not when it later writes that file. */
static bool has_plain_index(struct merge *merge, const struct tree_entry *entry)
{
    for (const char *const *format = WORDS("sha1", "sha256"); S_ISREG(entry->status.st_mode) && *format;
         format++) {
        CLEANUP(descriptor_close) int folder = -1;
        struct git git = { merge_temporary_folder(merge, &folder),
                           .index =
                               process_format("%s/%s/%s", merge->record->staged_path,
                                              layer_name(merge->target->share, LAYER_STAGE), entry->path) };
        struct table entries;
        metadata_complete(folder, slice_of(*format));
        if (!index_read(&git, &entries))
            continue;
        TABLE_EACH (row, entries) {
            const char *path = process_copy(row->name);
            if (!path_is_plain(path) || strcasestr(process_format("/%s/", path), "/.git/"))
                return false;
        }
        return true;
    }
    return false;
}

static bool is_masked(void *context, const char *name)
{
    struct merge *merge = context;
    const char *path =
        process_format("%.*s%s", (int)(strlen(merge->path) - strlen(".git/index")), merge->path, name);
    bool is_found = record_masked_copy(merge->record, path) != NULL;
    if (is_found)
        merge_note_newly_tracked(merge, path);
    return is_found;
}

/* In a repository that the task made, nothing kept `git add --all` from the masked files. Their marks keep
 * the user's next commit from the real values. False if the index has none of them. */
static bool skip_masked_files(struct merge *merge, const struct tree_entry *entry)
{
    CLEANUP(buf_free) struct buf marked = { .limit = 2 * METADATA_BYTES_MAX };
    slice index;
    if (merge->record->masked.count == 0 || !slice_ends(slice_of(merge->path), S("/.git/index")) ||
        !tree_read(entry->folder, entry->name, METADATA_BYTES_MAX, &index) ||
        !index_file_skip(index, is_masked, merge, &marked))
        return false;
    write_instead(merge, entry, process_slice(buf_slice(&marked)));
    return true;
}

/* A work tree that the task added in its own /tmp is gone, and would keep the user from checking out its
 * branch. One that is on no branch may be all that holds its commits. */
static bool is_lost_work_tree(const struct merge *merge, const struct tree_entry *entry)
{
    CLEANUP(descriptor_close) int folder = tree_open(entry->folder, entry->name);
    slice head, pointer;
    return !tree_has(merge->levels[entry->depth].host, entry->name) &&
           tree_read(folder, "HEAD", PATH_MAX, &head) && slice_starts(head, S("ref: ")) &&
           tree_read(folder, "gitdir", PATH_MAX, &pointer) &&
           !record_target_for(merge->record, path_absolute(process_copy(slice_trim(pointer)), merge->path));
}

static bool is_merged_elsewhere(const char *path)
{
    for (const char *const *merged = metadata_paths()->items; *merged; merged++)
        if (fnmatch(*merged, path, FNM_CASEFOLD) == 0)
            return true;
    for (const char *const *dropped =
             WORDS("objects", "logs", "gitdir", "gc.*", "*.lock", "packed-refs.new", "AUTO_MERGE", "MERGE_RR",
                   "COMMIT_EDITMSG", "BISECT_*", "info/grafts", "info/refs");
         *dropped; dropped++)
        if (fnmatch(*dropped, path, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* An entry directly in a git dir. */
static bool allows_name(struct merge *merge, const struct tree_entry *entry)
{
    const struct level *level = &merge->levels[entry->depth];
    if (level->becomes_git_dir && git_makes_repository(entry->name))
        return merge_leave_out(merge, "it would make a repository around an unchecked config or hooks");
    if (tree_is_named(entry, "commondir") &&
        (level->is_in_old_git_dir || entry->depth < 2 || !level[-2].is_git_dir || level[-2].becomes_git_dir ||
         strcmp(read_pointer(entry), "../..") != 0))
        return merge_leave_out(merge, "it would lead git to another config");
    if (tree_is_named(entry, "remotes") || tree_is_named(entry, "branches")) /* git makes the second, empty */
        return is_empty_folder(entry) ||
               merge_leave_out(merge, "remotes in an old form, which are not checked");
    if (tree_is_named(entry, "index") && !has_plain_index(merge, entry))
        return merge_leave_out(merge, "git cannot read it, or it has a path that git would refuse");
    return !tree_is_named(entry, "index") || !skip_masked_files(merge, entry);
}

/* Every git dir in the target is checked, so a `.git` file that points to one of them is harmless. */
static bool allows_git_file(struct merge *merge, const struct tree_entry *entry)
{
    if (is_whiteout(&entry->status))
        return entry->depth > 0 || merge_leave_out(merge, "the removal of a repository");
    const char *pointer = read_pointer(entry);
    return (!tree_has(merge->levels[entry->depth].host, entry->name) &&
            slice_starts(slice_of(pointer), S("gitdir: ")) &&
            link_stays_within(pointer + strlen("gitdir: "), entry->depth, merge->target->folder)) ||
           merge_leave_out(merge, "it would lead git to another repository");
}

bool merge_git_allows(struct merge *merge, const struct tree_entry *entry)
{
    const struct level *level = &merge->levels[entry->depth];
    mode_t mode = entry->status.st_mode;
    if (level->is_in_old_git_dir && is_whiteout(&entry->status))
        return false;
    if (level->is_git_dir && (tree_is_named(entry, "config") || tree_is_named(entry, "config.worktree")))
        return merge_config(merge, entry);
    if (level->is_git_dir && tree_is_named(entry, "hooks"))
        return refuse_hooks(merge, entry);
    if (S_ISLNK(mode) && (level->git_dir_len || tree_is_named(entry, ".git")))
        return merge_leave_out(merge, "a link in place of one of git's own files");
    if (tree_is_named(entry, ".git") && !S_ISDIR(mode))
        return allows_git_file(merge, entry);
    if (!level->git_dir_len || is_whiteout(&entry->status))
        return true;
    const char *path = merge->path + level->git_dir_len + 1;
    if (level->is_in_old_git_dir && is_merged_elsewhere(path))
        return false;
    if (fnmatch("worktrees/*", path, FNM_PATHNAME) == 0 && is_lost_work_tree(merge, entry))
        return false;
    if (S_ISREG(mode) && slice_starts_folded(slice_of(path), S("lfs/objects/"))) /* only added, like git's */
        return !tree_has(level->host, entry->name);
    if (operation_has_path(path) && !S_ISDIR(mode))
        return filter_operation(merge, entry, path);
    return !level->is_git_dir || allows_name(merge, entry);
}
