#include "proxy/sandbox/wayback.h"

#include "base/embed.h"
#include "proxy/sandbox/git.h"
#include "proxy/sandbox/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/xattr.h>
#include <unistd.h>

EMBEDDED(settings_list)

#define NOTES_MAX 25 /* of each kind */

enum note {
    NOTE_LEFT_OUT,
    NOTE_SETTING,
    NOTE_CONFLICT,
    NOTE_COUNT
};

/* A folder of the host's that the walk is in. */
struct level {
    int host;
    bool is_replaced; /* what the stage does not hold is gone */
    bool is_repository, is_in_repository, is_in_settings;
    bool is_usurped; /* it would become a repository, around a config or hooks that were never checked */
};

struct way {
    const struct sandbox *sandbox;
    const struct share *share;
    const char *top;
    struct strings covered, hook_routes, settings;
    struct level levels[TREE_DEPTH_MAX + 1];
    char path[2 * PATH_MAX]; /* on the host, of the entry at hand */
    struct timespec began;
    uint64_t bytes_left;
    unsigned notes[NOTE_COUNT];
    bool has_failed;
};

const char *wayback_stage(size_t share)
{
    return lasting_text("stage-%zu", share);
}

static const char *shown(const struct way *way)
{
    bool is_work_folder = strcmp(way->share->guest, way->sandbox->plan.folder) == 0;
    return is_work_folder ? path_below(way->path, way->top) : way->path;
}

static bool leave_out(struct way *way, const char *why)
{
    if (way->notes[NOTE_LEFT_OUT]++ < NOTES_MAX)
        remark("not brought back: %s (%s)", shown(way), why);
    return false;
}

static bool fail(struct way *way)
{
    way->has_failed = true;
    return leave_out(way, strerror(errno));
}

static void locate(struct way *way, const char *path)
{
    snprintf(way->path, sizeof way->path, "%s/%s", strcmp(way->top, "/") == 0 ? "" : way->top, path);
}

static bool leads_to_any(const char *path, const struct strings *routes)
{
    for (size_t i = 0; i < routes->count; i++)
        if (path_within(routes->items[i], path))
            return true;
    return false;
}

static bool is_named(const struct tree_entry *entry, const char *name)
{
    return strcasecmp(entry->name, name) == 0;
}

/* Removing one name of a file touches the ctime of its others, so from `began` on only the mtime counts. */
static bool changed_meanwhile(const struct way *way, const struct stat *host)
{
    return !S_ISDIR(host->st_mode) && time_is_after(host->st_ctim, way->sandbox->started) &&
           (time_is_after(way->began, host->st_ctim) || time_is_after(host->st_mtim, way->sandbox->started));
}

/* ---- Removal ---- */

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
        changed_meanwhile(way, &entry->status))
        return false;
    if (S_ISDIR(entry->status.st_mode))
        tree_unlock(entry->folder, entry->name, entry->status.st_mode);
    else if (unlinkat(entry->folder, entry->name, 0) != 0)
        fail(way);
    return true;
}

static void remove_folder(void *context, const struct tree_entry *entry)
{
    (void)context;
    unlinkat(entry->folder, entry->name, AT_REMOVEDIR); /* unless something in it was spared */
}

static void remove_children(struct way *way, int folder, int staged, bool takes_hooks)
{
    struct removal removal = { way, way->path, staged, takes_hooks };
    tree_walk(folder, &(struct tree_visitor){ remove_entry, remove_folder, .context = &removal });
}

static bool remove_host(struct way *way, int folder, const struct tree_entry *entry, const struct stat *host)
{
    if (!S_ISDIR(host->st_mode))
        return unlinkat(folder, entry->name, 0) == 0 || fail(way);
    tree_unlock(folder, entry->name, host->st_mode);
    int inner = tree_open(folder, entry->name);
    remove_children(way, inner, -1, is_named(entry, ".git") && is_whiteout(&entry->status));
    close(inner);
    return unlinkat(folder, entry->name, AT_REMOVEDIR) == 0 ||
           leave_out(way, "its removal: some of what it holds has to stay");
}

/* ---- Git ---- */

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
        leave_out(way, "a git hook");
    way->path[len] = '\0';
    return false;
}

static bool refuse_hooks(struct way *way, const struct tree_entry *entry)
{
    int hooks = tree_open(entry->folder, entry->name);
    if (hooks < 0)
        return leave_out(way, "git's hooks");
    mkdirat(way->levels[entry->depth].host, entry->name, 0755);
    tree_walk(hooks, &(struct tree_visitor){ name_hook, .context = way });
    close(hooks);
    return false;
}

static bool merge_config(struct way *way, const struct tree_entry *entry)
{
    if (!S_ISREG(entry->status.st_mode) || entry->status.st_size > (off_t)MIB)
        return leave_out(way, "git's config");
    struct stat host;
    bool only_adds = lstat(way->path, &host) == 0 && changed_meanwhile(way, &host);
    struct git_merge merge = { 0 };
    int changed = openat(entry->folder, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (changed < 0 || !git_merge_config(changed, way->path, only_adds, &merge))
        leave_out(way, "git could not merge it");
    close(changed);
    for (size_t i = 0; i < merge.refused.count; i++)
        leave_out(way, lasting_text("the key %s, which could run a command or redirect a push",
                                    merge.refused.items[i]));
    for (size_t i = 0; i < merge.remotes.count && way->notes[NOTE_SETTING]++ < NOTES_MAX; i++)
        remark("review before use: %s has a new %s", shown(way), merge.remotes.items[i]);
    return false;
}

/* Every folder that git would take for a repository is checked, so whatever points to one in here is
 * harmless. */
static bool git_lets_pass(struct way *way, const struct tree_entry *entry)
{
    const struct level *level = &way->levels[entry->depth];
    mode_t mode = entry->status.st_mode;
    if (level->is_repository && (is_named(entry, "config") || is_named(entry, "config.worktree")))
        return merge_config(way, entry);
    if (level->is_repository && is_named(entry, "hooks"))
        return refuse_hooks(way, entry);
    if (is_whiteout(&entry->status))
        return true;
    if (S_ISLNK(mode) && (level->is_in_repository || is_named(entry, ".git")))
        return leave_out(way, "a link in place of one of git's own files");
    if (is_named(entry, ".git") && !S_ISDIR(mode)) {
        const char *pointer = read_small(entry);
        if (tree_has(level->host, entry->name) || !slice_starts(slice_of(pointer), S("gitdir: ")) ||
            !link_stays_within(pointer + strlen("gitdir: "), entry->depth, way->top))
            return leave_out(way, "it would lead git to another repository");
    }
    if (!level->is_repository)
        return true;
    if (level->is_usurped && git_makes_repository(entry->name))
        return leave_out(way, "it would make a repository around an unchecked config or hooks");
    if (is_named(entry, "commondir") && (entry->depth < 2 || !level[-2].is_repository ||
                                         level[-2].is_usurped || strcmp(read_small(entry), "../..") != 0))
        return leave_out(way, "it would lead git to another config");
    if (is_named(entry, "remotes") || is_named(entry, "branches")) /* git makes the second, empty */
        return is_empty_folder(entry) || leave_out(way, "remotes in an old form, which are not checked");
    if (is_named(entry, "rebase-merge") || is_named(entry, "rebase-apply") || is_named(entry, "sequencer"))
        return leave_out(way, "an unfinished rebase or pick, which can hold commands");
    return true;
}

static bool find_work_trees(void *context, const struct tree_entry *entry)
{
    struct way *way = context;
    if (!S_ISDIR(entry->status.st_mode) || is_named(entry, ".git"))
        return false;
    if (faccessat(entry->folder, entry->name, R_OK | X_OK, 0) != 0)
        tree_unlock(entry->folder, entry->name, entry->status.st_mode);
    locate(way, entry->path);
    char inner[sizeof way->path + 8];
    snprintf(inner, sizeof inner, "%s/.git", way->path);
    bool is_work_tree = tree_has(AT_FDCWD, inner);
    snprintf(inner, sizeof inner, "%s/.git", entry->name);
    if (is_work_tree || tree_has(entry->folder, inner))
        git_add_routes(way->path, &way->hook_routes);
    return true;
}

/* Hooks and config can lie in the work tree, by core.hooksPath, an include or a link. */
static void find_hook_routes(struct way *way, int stage)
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

/* ---- Applying ---- */

static bool is_setting(const struct way *way, const struct tree_entry *entry)
{
    for (size_t i = 0; i < way->settings.count; i++)
        if (fnmatch(way->settings.items[i], entry->name, FNM_CASEFOLD) == 0)
            return true;
    return way->levels[entry->depth].is_in_settings;
}

static void describe_level(struct level *level, int staged, bool is_named_git)
{
    bool was_repository = is_named_git || git_is_repository(level->host, -1);
    level->is_repository = was_repository || git_is_repository(level->host, staged);
    level->is_usurped = level->is_repository && !was_repository && git_has_commands(level->host);
    level->is_in_repository |= level->is_repository;
}

static bool enter(struct way *way, const struct tree_entry *entry, const struct stat *host)
{
    const struct level *outer = &way->levels[entry->depth];
    if (!host && mkdirat(outer->host, entry->name, S_IRWXU) != 0)
        return fail(way);
    if (host)
        tree_unlock(outer->host, entry->name, host->st_mode);
    struct level *level = &way->levels[entry->depth + 1];
    *level = (struct level){ tree_open(outer->host, entry->name), .is_in_repository = outer->is_in_repository,
                             .is_in_settings = is_setting(way, entry) };
    if (level->host < 0)
        return fail(way);
    int staged = tree_open(entry->folder, entry->name);
    char opaque = 0;
    fgetxattr(staged, "user.overlay.opaque", &opaque, 1);
    level->is_replaced = outer->is_replaced || opaque == 'y';
    describe_level(level, staged, is_named(entry, ".git"));
    if (level->is_replaced)
        remove_children(way, level->host, staged, false);
    close(staged);
    return true;
}

static void leave(void *context, const struct tree_entry *entry)
{
    int host = ((struct way *)context)->levels[entry->depth + 1].host;
    struct stat now;
    if (fstat(host, &now) == 0 && ((now.st_mode ^ entry->status.st_mode) & ACCESSPERMS))
        fchmod(host, (now.st_mode & (S_ISGID | S_ISVTX)) | (entry->status.st_mode & ACCESSPERMS));
    close(host);
}

/* A virtual environment is no use without its link to the system's interpreter. */
static bool is_system_python(const char *name, const char *target)
{
    return fnmatch("python*", name, 0) == 0 && (fnmatch("/usr/bin/python*", target, FNM_PATHNAME) == 0 ||
                                                fnmatch("/usr/local/bin/python*", target, FNM_PATHNAME) == 0);
}

static bool is_safe(struct way *way, const struct tree_entry *entry, char target[PATH_MAX])
{
    const struct stat *status = &entry->status;
    if (S_ISLNK(status->st_mode)) {
        if (readlinkat(entry->folder, entry->name, target, PATH_MAX - 1) <= 0)
            return fail(way);
        return link_stays_within(target, entry->depth, way->top) || is_system_python(entry->name, target) ||
               leave_out(way, "a link that leads out of the folder");
    }
    if (!S_ISREG(status->st_mode))
        return S_ISDIR(status->st_mode) || is_whiteout(status) ||
               leave_out(way, "neither a file nor a folder");
    if ((uint64_t)status->st_size > way->bytes_left ||
        ((status->st_mode & ALLPERMS) | S_IRUSR) == (S_ISVTX | S_IRUSR)) {
        way->has_failed = true;
        return leave_out(way, "past the size limit; see --return-limit");
    }
    way->bytes_left -= (uint64_t)status->st_size;
    return true;
}

/* What the host wrote while the task ran is never lost. Git's index only mirrors other files. */
static bool set_aside(struct way *way, const struct tree_entry *entry)
{
    const struct level *level = &way->levels[entry->depth];
    if (is_whiteout(&entry->status))
        return leave_out(way, "its removal: it changed on the host meanwhile");
    if (level->is_repository && (is_named(entry, "index") || is_named(entry, "FETCH_HEAD")))
        return unlinkat(level->host, entry->name, 0) == 0 || fail(way);
    const char *aside = lasting_text("%s.host", entry->name);
    for (unsigned number = 2; tree_has(level->host, aside) || tree_has(entry->folder, aside); number++)
        aside = lasting_text("%s.host%u", entry->name, number);
    if (renameat(level->host, entry->name, level->host, aside) != 0)
        return fail(way);
    if (way->notes[NOTE_CONFLICT]++ < NOTES_MAX)
        remark("%s also changed on the host, whose version is now %s", shown(way), aside);
    return true;
}

static bool place(struct way *way, const struct tree_entry *entry, const char *target)
{
    int folder = way->levels[entry->depth].host;
    if (S_ISLNK(entry->status.st_mode))
        return symlinkat(target, folder, entry->name) == 0 || fail(way);
    int source = openat(entry->folder, entry->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    bool is_placed =
        (source >= 0 && tree_copy_file(source, &entry->status, folder, entry->name)) || fail(way);
    close(source);
    return is_placed;
}

static bool is_guarded(struct way *way, const struct tree_entry *entry)
{
    const struct strings *hidden = &way->sandbox->plan.hidden;
    bool is_gone = is_whiteout(&entry->status);
    bool blocks_routes = !is_gone && !S_ISDIR(entry->status.st_mode);
    const char *only = share_file_name(way->share);
    if (*only && (strcmp(entry->path, only) != 0 || !S_ISREG(entry->status.st_mode) ||
                  time_equal(entry->status.st_mtim, way->share->status.st_mtim)))
        return true;
    if (path_within_any(way->path, &way->covered) || (is_gone && path_within_any(way->path, hidden)))
        return true;
    if (path_within_any(way->path, hidden) || (blocks_routes && leads_to_any(way->path, hidden)))
        return !leave_out(way, "one of Bailiff's own files is there");
    if (!git_lets_pass(way, entry))
        return true;
    /* A `.git` file only points to where the hooks are. */
    if (path_within_any(way->path, &way->hook_routes) ||
        (blocks_routes && !is_named(entry, ".git") && leads_to_any(way->path, &way->hook_routes)))
        return !leave_out(way, "git's hooks or config are read from there");
    return false;
}

static bool apply(void *context, const struct tree_entry *entry)
{
    struct way *way = context;
    char target[PATH_MAX] = "";
    locate(way, entry->path);
    tree_unlock(entry->folder, entry->name, entry->status.st_mode);
    if (is_guarded(way, entry) || !is_safe(way, entry, target))
        return false;
    int folder = way->levels[entry->depth].host;
    mode_t mode = entry->status.st_mode;
    struct stat host;
    bool exists = fstatat(folder, entry->name, &host, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && S_ISDIR(host.st_mode) && S_ISDIR(mode))
        return enter(way, entry, &host);
    if (exists && changed_meanwhile(way, &host)) {
        if (!set_aside(way, entry))
            return false;
    } else if (exists && !(S_ISREG(mode) && !S_ISDIR(host.st_mode)) &&
               !remove_host(way, folder, entry, &host)) {
        way->has_failed |= !is_whiteout(&entry->status);
        return false;
    }
    if (S_ISDIR(mode))
        return enter(way, entry, NULL);
    bool is_changed = is_whiteout(&entry->status) ? exists : place(way, entry, target);
    if (is_changed && is_setting(way, entry) && way->notes[NOTE_SETTING]++ < NOTES_MAX)
        remark("review before use: %s changed, an editor's or agent's setting", shown(way));
    return false;
}

static void miss(void *context, const struct tree_entry *entry)
{
    locate(context, entry->path);
    fail(context);
}

static void become_owner(const struct stat *owner)
{
    const struct passwd *account = owner->st_uid == geteuid() ? NULL : getpwuid(owner->st_uid);
    if (account) /* for git to find that person's config */
        setenv("HOME", account->pw_dir, 1);
    process_become(owner->st_uid, owner->st_gid);
}

static _Noreturn void bring_back(const struct sandbox *sandbox, const struct share *share, int stage)
{
    struct way *way = lasting(1, sizeof *way);
    way->sandbox = sandbox;
    way->share = share;
    clock_gettime(CLOCK_REALTIME_COARSE, &way->began); /* the clock of files */
    way->top = share_folder(share);
    way->covered = plan_covered(&sandbox->plan, share);
    way->bytes_left = sandbox->plan.return_bytes;
    strings_add_lines(&way->settings, settings_list());
    way->levels[0].host = tree_open(AT_FDCWD, way->top);
    need(way->levels[0].host >= 0, "cannot open %s", way->top);
    setsid(); /* so that a signal to the job cannot leave it half done */
    if (sandbox->is_privileged) {
        tree_give(stage, share->status.st_uid, share->status.st_gid);
        become_owner(&share->status);
    }
    for (const char *const *name = WORDS("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_CONFIG"); *name;
         name++)
        unsetenv(*name);
    find_hook_routes(way, stage);
    describe_level(&way->levels[0], stage, slice_ends(slice_of(way->top), S("/.git")));
    tree_walk(stage, &(struct tree_visitor){ apply, leave, miss, way });
    for (int kind = 0; kind < NOTE_COUNT; kind++)
        if (way->notes[kind] > NOTES_MAX)
            remark("and %u more %s", way->notes[kind] - NOTES_MAX,
                   (const char *[]){ "not brought back", "settings changed", "changed on both sides" }[kind]);
    _exit(way->has_failed);
}

bool wayback_all(const struct sandbox *sandbox)
{
    bool is_whole = true;
    for (size_t i = 0; i < sandbox->plan.share_count; i++) {
        const struct share *share = &sandbox->plan.shares[i];
        tree_unlock(sandbox->scratch.folder, wayback_stage(i), S_IFDIR);
        int stage = share->use == SHARE_RETURNS ? tree_open(sandbox->scratch.folder, wayback_stage(i)) : -1;
        if (stage < 0)
            continue;
        pid_t child = tree_is_empty(stage) ? -1 : process_fork();
        if (child == 0)
            bring_back(sandbox, share, stage);
        close(stage);
        if (child < 0 || process_wait(child) == 0)
            continue;
        const char *kept = scratch_keep(&sandbox->scratch, wayback_stage(i));
        if (kept)
            remark("the changes to %s are kept, unchecked, in %s", share->host, kept);
        is_whole = false;
    }
    return is_whole;
}
