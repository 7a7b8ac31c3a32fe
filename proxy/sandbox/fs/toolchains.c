#include "proxy/sandbox/fs/toolchains.h"

#include "base/embed.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/data_file.h"
#include "proxy/sandbox/fs/bind.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <unistd.h>

EMBEDDED(toolchains_yaml)

#define LINK_HOPS_MAX 8
#define OTHER_FILES_MAX 128 /* in a folder of programs; each costs a mount */
#define SYSTEM_FOLDERS WORDS("/usr", "/bin", "/sbin", "/lib", "/lib64")

struct finder {
    struct plan *plan;
    const struct node *data;
    const char *home, *real_home;
    struct strings never, writable, beside_programs, no_programs;
    struct strings seen;  /* folders that have been compared with the installations */
    struct strings links; /* to programs, whose targets are still to be shown */
};

static bool push_new(struct strings *list, const char *item)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], item) == 0)
            return false;
    strings_push(list, item);
    return true;
}

static bool is_system(const char *path)
{
    for (const char *const *folder = SYSTEM_FOLDERS; *folder; folder++)
        if (path_within(path, *folder))
            return true;
    return false;
}

bool toolchains_reach(const struct plan *plan, const char *path)
{
    return is_system(path) || bind_at(plan, path) || plan_share_at(plan, path);
}

struct strings toolchains_shown(const struct plan *plan)
{
    struct strings paths = { 0 };
    for (const char *const *folder = SYSTEM_FOLDERS; *folder; folder++)
        strings_push(&paths, *folder);
    for (size_t i = 0; i < plan->bind_count; i++)
        strings_push(&paths, plan->binds[i].guest);
    for (size_t i = 0; i < plan->share_count; i++)
        strings_push(&paths, plan->shares[i].guest);
    return paths;
}

struct strings host_path(void)
{
    struct strings folders = { 0 };
    for (slice rest = slice_of(getenv("PATH")); rest.len > 0;) {
        slice entry = slice_split(&rest, ':');
        if (slice_starts(entry, S("/")))
            push_new(&folders, path_absolute(process_format("%.*s", SLICE_ARGS(entry)), NULL));
    }
    return folders;
}

static bool matches(const struct finder *finder, const char *pattern, const char *path)
{
    if (*pattern != '~')
        return fnmatch(pattern, path, FNM_EXTMATCH) == 0;
    const char *home = path_within(path, finder->home) ? finder->home : finder->real_home;
    return path_within(path, home) && fnmatch(pattern + 2, path_below(path, home), FNM_EXTMATCH) == 0;
}

static bool matches_any(const struct finder *finder, const struct strings *patterns, const char *path)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (matches(finder, patterns->items[i], path))
            return true;
    return false;
}

static bool is_forbidden(const struct finder *finder, const char *path)
{
    return path_within(finder->home, path) || path_within(finder->real_home, path) ||
           matches_any(finder, &finder->never, path);
}

/* Checks the path both as given and with links resolved. False if it does not exist. */
static bool may_show(const struct finder *finder, const char *path)
{
    char real[PATH_MAX];
    return !is_forbidden(finder, path) && realpath(path, real) && !is_forbidden(finder, real);
}

static void show(struct finder *finder, const char *path)
{
    if (!toolchains_reach(finder->plan, path) && may_show(finder, path))
        bind_add(finder->plan, path, path,
                 matches_any(finder, &finder->writable, path) ? BIND_DISPOSABLE : BIND_READ_ONLY);
}

/* Each is absolute, starts with "~/", or is $NAME. */
static void show_named(struct finder *finder, struct strings paths)
{
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = paths.items[i];
        path = *path == '$' ? getenv(path + 1) : process_format("%s%s", finder->home, path + 1);
        if (path && *path == '/')
            show(finder, path_absolute(path, NULL));
    }
}

static bool is_installation(const struct finder *finder, const struct node *kind, const char *folder)
{
    const char *at = data_text(kind, "at");
    struct strings marks = data_list(kind, "has");
    bool fits = !at || matches(finder, at, folder);
    for (size_t i = 0; fits && i < marks.count; i++)
        fits = paths_matching(folder, marks.items[i]).count > 0;
    return fits;
}

static struct strings listed_paths(const struct node *kind, const char *key, const char *folder)
{
    struct strings patterns = data_list(kind, key), paths = { 0 };
    for (size_t i = 0; i < patterns.count; i++) {
        struct strings found = paths_matching(folder, patterns.items[i]);
        for (size_t j = 0; j < found.count; j++)
            strings_push(&paths, found.items[j]);
    }
    return paths;
}

static void show_installation(struct finder *finder, const struct node *kind, const char *folder)
{
    struct strings shown = listed_paths(kind, "show", folder), hidden = listed_paths(kind, "hide", folder);
    struct strings links = listed_paths(kind, "follow", folder);
    for (size_t i = 0; i < shown.count; i++)
        show(finder, shown.items[i]);
    for (size_t i = 0; i < hidden.count; i++)
        if (!plan_share_at(finder->plan, hidden.items[i]))
            bind_mask(finder->plan, hidden.items[i]);
    for (size_t i = 0; i < links.count; i++)
        strings_push(&finder->links, links.items[i]);
    show_named(finder, data_list(kind, "with"));
}

/* Shows each installation that `folder` is or lies in, outermost first. */
static void show_installations(struct finder *finder, const char *folder)
{
    const struct node *kinds = node_get(finder->data, "installations");
    for (const char *end = folder; *end;) {
        end = strchrnul(end + 1, '/');
        const char *top = process_format("%.*s", (int)(end - folder), folder);
        if (bind_at(finder->plan, top) || !push_new(&finder->seen, top) || !may_show(finder, top))
            continue;
        const struct node *kind = kinds->items;
        while (kind < kinds->items + kinds->count && !is_installation(finder, kind, top))
            kind++;
        if (kind < kinds->items + kinds->count)
            show_installation(finder, kind, top);
    }
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & (S_IXUSR | S_IXOTH));
}

/* Sorts a folder's entries. A link counts as a program: it shows nothing of its own. */
static size_t count_programs(struct finder *finder, const char *folder, struct strings *others)
{
    size_t programs = 0;
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        struct stat status;
        const char *name = entry->d_name;
        if (!path_is_plain(name) || fstatat(dirfd(listing), name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        bool is_link = S_ISLNK(status.st_mode);
        bool is_named_well = !matches_any(finder, &finder->no_programs, name);
        if (is_link && is_named_well)
            strings_push(&finder->links, process_format("%s/%s", folder, name));
        if (is_link || (is_named_well && S_ISREG(status.st_mode) && (status.st_mode & S_IXUSR)))
            programs++;
        else if (!matches_any(finder, &finder->beside_programs, name))
            strings_push(others, process_format("%s/%s", folder, name));
    }
    if (listing)
        closedir(listing);
    return programs;
}

static void show_programs(struct finder *finder, const char *folder)
{
    struct strings others = { 0 };
    if (toolchains_reach(finder->plan, folder) || !may_show(finder, folder) ||
        count_programs(finder, folder, &others) == 0)
        return;
    if (others.count > OTHER_FILES_MAX) {
        print_notice("%s is on PATH but stays out of the sandbox, since it holds over %d files that are not "
                     "programs; use --mount for what you need of it",
                     folder, OTHER_FILES_MAX);
        return;
    }
    show(finder, folder);
    for (size_t i = 0; i < others.count; i++)
        bind_mask(finder->plan, others.items[i]);
}

static bool is_same_file(const char *one, const char *other)
{
    struct stat a, b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* Where a link leads; or NULL. The path keeps the user's spelling if it can. If the link's folder is itself a
 * link, a ".." in that spelling names another file, which a task that wrote both links could choose. */
static const char *link_destination(const char *link, const char *target)
{
    char real[PATH_MAX];
    const char *path = path_absolute(target, path_absolute("..", link));
    if (is_same_file(link, path))
        return path;
    return realpath(link, real) ? process_format("%s", real) : NULL;
}

/* A program outside any installation is shown alone, unless it is a link that depends on its folder. */
static void follow_link(struct finder *finder, const char *path)
{
    char target[PATH_MAX];
    for (unsigned hop = 0; hop < LINK_HOPS_MAX; hop++) {
        ssize_t len = readlink(path, target, sizeof target - 1);
        if (len < 0) {
            show(finder, path);
            return;
        }
        target[len] = '\0';
        if (hop > 0)
            show_programs(finder, path_absolute("..", path));
        path = link_destination(path, target);
        if (!path)
            return;
        if (toolchains_reach(finder->plan, path))
            continue;
        if (!is_program(path))
            return;
        show_installations(finder, path_absolute("..", path));
    }
}

static bool has_part_of(const struct plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->bind_count; i++)
        if (path_within(plan->binds[i].guest, path))
            return true;
    return toolchains_reach(plan, path);
}

static void pass_variables(struct plan *plan, struct strings names)
{
    for (size_t i = 0; i < names.count; i++) {
        const char *value = getenv(names.items[i]);
        if (value && (*value != '/' || has_part_of(plan, path_absolute(value, NULL))))
            plan_set_variable(plan, names.items[i], value);
    }
}

static void show_path_entry(struct finder *finder, const char *folder)
{
    if (strcmp(folder, "/usr/local/bin") == 0) /* where links into /opt are kept */
        count_programs(finder, folder, &(struct strings){ 0 });
    if (fnmatch("?(/usr|/usr/local)/@(bin|sbin|games)", folder, FNM_EXTMATCH) == 0 ||
        !may_show(finder, folder))
        return;
    show_installations(finder, folder);
    show_programs(finder, folder);
}

static struct finder finder_start(struct plan *plan)
{
    static const struct node *data;
    char real[PATH_MAX];
    data = data ? data : data_parse(toolchains_yaml());
    const char *home = host_home() ? host_home() : plan->home;
    return (struct finder){
        plan,
        data,
        home,
        realpath(home, real) ? process_format("%s", real) : home,
        data_list(data, "never"),
        data_list(data, "writable"),
        data_list(data, "beside_programs"),
        data_list(data, "no_programs"),
    };
}

bool toolchains_may_show(struct plan *plan, const char *path)
{
    struct finder finder = finder_start(plan);
    return may_show(&finder, path);
}

void toolchains_add(struct plan *plan)
{
    struct finder finder = finder_start(plan);
    const struct node *programs = node_get(finder.data, "programs");
    struct strings folders = host_path();
    for (size_t i = 0; i < folders.count; i++)
        show_path_entry(&finder, folders.items[i]);
    for (size_t i = 0; i < programs->count; i++)
        if (program_is_on_path(programs->items[i].key))
            show_named(&finder, data_list(programs, programs->items[i].key));
    for (size_t i = 0; i < finder.links.count; i++)
        follow_link(&finder, finder.links.items[i]);
    pass_variables(plan, data_list(finder.data, "variables"));
}
