/* Keeps back every change that would make the host's git run a command. */
#include "proxy/sandbox/git.h"
#include "proxy/sandbox/way.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static const char *read_small(const struct tree_entry *entry)
{
    int file = S_ISREG(entry->status.st_mode) && entry->status.st_size < PATH_MAX
                   ? openat(entry->folder, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC)
                   : -1;
    char content[PATH_MAX];
    ssize_t len = file < 0 ? 0 : read(file, content, sizeof content);
    close(file);
    while (len > 0 && content[len - 1] == '\n')
        len--;
    return len > 0 && !memchr(content, '\r', (size_t)len) ? lasting_text("%.*s", (int)len, content) : "";
}

static bool is_empty_folder(const struct tree_entry *entry)
{
    int folder = tree_open(entry->folder, entry->name);
    bool is_empty = folder >= 0 && tree_is_empty(folder);
    close(folder);
    return is_empty;
}

static bool name_hook(void *context, const struct tree_entry *entry)
{
    struct way *way = context;
    size_t len = strlen(way->path);
    snprintf(way->path + len, sizeof way->path - len, "/%s", entry->name);
    if (!slice_ends(slice_of(entry->name), S(".sample")))
        way_leave_out(way, "a git hook");
    way->path[len] = '\0';
    return false;
}

static bool refuse_hooks(struct way *way, const struct tree_entry *entry)
{
    int hooks = tree_open(entry->folder, entry->name);
    if (hooks < 0)
        return way_leave_out(way, "git's hooks");
    mkdirat(way->levels[entry->depth].host, entry->name, 0755);
    tree_walk(hooks, &(struct tree_visitor){ name_hook, .context = way });
    close(hooks);
    return false;
}

static bool merge_config(struct way *way, const struct tree_entry *entry)
{
    if (!S_ISREG(entry->status.st_mode) || entry->status.st_size > (off_t)MIB)
        return way_leave_out(way, "git's config");
    struct stat host;
    bool only_adds = lstat(way->path, &host) == 0 && way_changed_meanwhile(way, &host);
    struct git_merge merge = { 0 };
    int changed = openat(entry->folder, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (changed < 0 || !git_merge_config(changed, way->path, only_adds, &merge))
        way_leave_out(way, "git could not merge it");
    close(changed);
    for (size_t i = 0; i < merge.refused.count; i++)
        way_leave_out(way, lasting_text("the key %s, which could run a command or redirect a push",
                                        merge.refused.items[i]));
    for (size_t i = 0; i < merge.remotes.count && way_may_note(way, NOTE_SETTING); i++)
        remark("review before use: %s has a new %s", way_shown(way), merge.remotes.items[i]);
    return false;
}

/* Every folder that git would take for a repository is checked, so whatever points to one in here is
 * harmless. */
bool way_git_lets_pass(struct way *way, const struct tree_entry *entry)
{
    const struct level *level = &way->levels[entry->depth];
    mode_t mode = entry->status.st_mode;
    if (level->is_repository && (tree_is_named(entry, "config") || tree_is_named(entry, "config.worktree")))
        return merge_config(way, entry);
    if (level->is_repository && tree_is_named(entry, "hooks"))
        return refuse_hooks(way, entry);
    if (is_whiteout(&entry->status))
        return true;
    if (S_ISLNK(mode) && (level->is_in_repository || tree_is_named(entry, ".git")))
        return way_leave_out(way, "a link in place of one of git's own files");
    if (tree_is_named(entry, ".git") && !S_ISDIR(mode)) {
        const char *pointer = read_small(entry);
        if (tree_has(level->host, entry->name) || !slice_starts(slice_of(pointer), S("gitdir: ")) ||
            !link_stays_within(pointer + strlen("gitdir: "), entry->depth, way->top))
            return way_leave_out(way, "it would lead git to another repository");
    }
    if (!level->is_repository)
        return true;
    if (level->is_usurped && git_makes_repository(entry->name))
        return way_leave_out(way, "it would make a repository around an unchecked config or hooks");
    if (tree_is_named(entry, "commondir") &&
        (entry->depth < 2 || !level[-2].is_repository || level[-2].is_usurped ||
         strcmp(read_small(entry), "../..") != 0))
        return way_leave_out(way, "it would lead git to another config");
    if (tree_is_named(entry, "remotes") || tree_is_named(entry, "branches")) /* git makes the second, empty */
        return is_empty_folder(entry) || way_leave_out(way, "remotes in an old form, which are not checked");
    if (tree_is_named(entry, "rebase-merge") || tree_is_named(entry, "rebase-apply") ||
        tree_is_named(entry, "sequencer"))
        return way_leave_out(way, "an unfinished rebase or pick, which can hold commands");
    return true;
}

static bool find_work_trees(void *context, const struct tree_entry *entry)
{
    struct way *way = context;
    if (!S_ISDIR(entry->status.st_mode) || tree_is_named(entry, ".git"))
        return false;
    if (faccessat(entry->folder, entry->name, R_OK | X_OK, 0) != 0)
        tree_unlock(entry->folder, entry->name, entry->status.st_mode);
    way_locate(way, entry->path);
    char inner[sizeof way->path + 8];
    snprintf(inner, sizeof inner, "%s/.git", way->path);
    bool is_work_tree = tree_has(AT_FDCWD, inner);
    snprintf(inner, sizeof inner, "%s/.git", entry->name);
    if (is_work_tree || tree_has(entry->folder, inner))
        git_add_routes(way->path, &way->hook_routes);
    return true;
}

/* Hooks and config can lie in the work tree, by core.hooksPath, an include or a link. */
void way_find_hook_routes(struct way *way, int stage)
{
    const char *top = way->top;
    while (strcmp(top, "/") != 0 && !tree_has(AT_FDCWD, lasting_text("%s/.git", top)))
        top = path_absolute("..", top);
    if (strcmp(top, "/") != 0)
        git_add_routes(top, &way->hook_routes);
    if (top != way->top && tree_has(stage, ".git"))
        git_add_routes(way->top, &way->hook_routes);
    tree_walk(stage, &(struct tree_visitor){ find_work_trees, .context = way });
}
