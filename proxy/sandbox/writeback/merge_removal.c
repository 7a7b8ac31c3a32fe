/* Adds the steps for a folder that the task removed or replaced. A repository in it stays, and so does
 * whatever the task never saw, git's hooks, and what changed on the host meanwhile. */
#include "proxy/sandbox/writeback/merge.h"
#include "proxy/store/file.h"

#include <stdio.h>

struct removal {
    struct merge *merge;
    const char *top;
    int staged;
    bool is_selected;
    char path[4 * PATH_MAX];
    bool keeps[TREE_DEPTH_MAX + 1]; /* whether something stays in the folder at each depth */
};

static void locate(struct removal *removal, const struct tree_entry *entry)
{
    snprintf(removal->path, sizeof removal->path, "%s/%s", removal->top, entry->path);
}

static bool stays(struct removal *removal, const struct tree_entry *entry)
{
    struct merge *merge = removal->merge;
    const char *path = removal->path, *shown = record_show_path(merge->record, path);
    mode_t mode = entry->status.st_mode;
    if (path_within_any(path, &merge->record->hidden) || path_within_any(path, &merge->target->covered) ||
        path_within_any(path, &merge->hook_routes))
        return true;
    if (S_ISDIR(mode)) {
        CLEANUP(descriptor_close) int folder = tree_open(entry->folder, entry->name);
        bool is_repository = is_git_dir(folder, -1);
        if (is_repository)
            merge_note(merge, NOTE_LEFT_OUT, "not brought back: %s (the removal of a repository)", shown);
        return folder < 0 || is_repository;
    }
    if ((!S_ISREG(mode) && !S_ISLNK(mode)) || !(removal->is_selected || merge_is_selected(merge, path)) ||
        merge_is_withheld(merge, path, NULL))
        return true;
    if (!merge_has_conflict(merge, path, entry->folder, entry->name, &entry->status))
        return merge_is_in_use(merge, path, entry->folder, entry->name, &entry->status);
    merge_note(merge, NOTE_LEFT_OUT, "not brought back: %s (its removal: it changed on the host meanwhile)",
               shown);
    return true;
}

static bool remove_entry(void *context, const struct tree_entry *entry)
{
    struct removal *removal = context;
    locate(removal, entry);
    if ((entry->depth == 0 && tree_has(removal->staged, entry->name)) || stays(removal, entry)) {
        removal->keeps[entry->depth] = true;
        return false;
    }
    struct version host = version_on_host(entry->folder, entry->name, &entry->status);
    removal->keeps[entry->depth + 1] = false;
    if (!S_ISDIR(host.mode)) {
        merge_add_file(removal->merge, removal->path, host, (struct version){ 0 });
        merge_note_if_notable(removal->merge, removal->path, NULL);
    } else if ((host.mode & S_IRWXU) != S_IRWXU) {
        merge_add_file(removal->merge, removal->path, host, (struct version){ host.mode | S_IRWXU });
    }
    return true;
}

static void keep_folder(void *context, const struct tree_entry *entry)
{
    ((struct removal *)context)->keeps[entry->depth + 1] = true;
}

static void remove_folder(void *context, const struct tree_entry *entry)
{
    struct removal *removal = context;
    struct version host = version_of(&entry->status), open = { host.mode | S_IRWXU };
    bool is_kept = removal->keeps[entry->depth + 1];
    locate(removal, entry);
    removal->keeps[entry->depth] |= is_kept;
    if (!is_kept || open.mode != host.mode)
        merge_add_file(removal->merge, removal->path, open, is_kept ? host : (struct version){ 0 });
}

bool merge_remove_children(struct merge *merge, int folder, int staged, bool is_selected)
{
    struct removal removal = { merge, merge->path, staged, is_selected };
    tree_walk(folder, &(struct tree_visitor){ remove_entry, remove_folder, keep_folder, &removal });
    return !removal.keeps[0];
}
