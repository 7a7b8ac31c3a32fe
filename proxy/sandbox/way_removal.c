/* Removes from the host what the task removed. */
#include "proxy/sandbox/way.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

struct removal {
    struct way *way;
    const char *top;
    int staged;       /* what this folder holds stays; or -1 */
    bool takes_hooks; /* a whole repository is going */
};

static bool remove_entry(void *context, const struct tree_entry *entry)
{
    struct removal *removal = context;
    struct way *way = removal->way;
    char path[4 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", removal->top, entry->path);
    if ((entry->depth == 0 && tree_has(removal->staged, entry->name)) ||
        path_within_any(path, &way->sandbox->plan.hidden) || path_within_any(path, &way->covered) ||
        (!removal->takes_hooks && path_within_any(path, &way->hook_routes)) ||
        way_changed_meanwhile(way, &entry->status))
        return false;
    if (S_ISDIR(entry->status.st_mode))
        tree_unlock(entry->folder, entry->name, entry->status.st_mode);
    else if (unlinkat(entry->folder, entry->name, 0) != 0)
        way_fail(way);
    return true;
}

static void remove_folder(void *context, const struct tree_entry *entry)
{
    (void)context;
    unlinkat(entry->folder, entry->name, AT_REMOVEDIR); /* unless something in it was spared */
}

void way_remove_children(struct way *way, int folder, int staged, bool takes_hooks)
{
    struct removal removal = { way, way->path, staged, takes_hooks };
    tree_walk(folder, &(struct tree_visitor){ remove_entry, remove_folder, .context = &removal });
}

bool way_remove(struct way *way, int folder, const struct tree_entry *entry, const struct stat *host)
{
    if (!S_ISDIR(host->st_mode))
        return unlinkat(folder, entry->name, 0) == 0 || way_fail(way);
    tree_unlock(folder, entry->name, host->st_mode);
    int inner = tree_open(folder, entry->name);
    way_remove_children(way, inner, -1, tree_is_named(entry, ".git") && is_whiteout(&entry->status));
    close(inner);
    return unlinkat(folder, entry->name, AT_REMOVEDIR) == 0 ||
           way_leave_out(way, "its removal: some of what it holds has to stay");
}
