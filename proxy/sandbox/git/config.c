#include "proxy/sandbox/git/config.h"

#include "base/embed.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/git/git.h"
#include "proxy/sandbox/plan.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <strings.h>
#include <unistd.h>

EMBEDDED(git_keys)

#define CONFIG_ENTRIES_MAX 4096

bool git_makes_repository(const char *name)
{
    return strcasecmp(name, "HEAD") == 0 || strcasecmp(name, "objects") == 0 ||
           strcasecmp(name, "commondir") == 0;
}

bool git_has_commands(int folder)
{
    for (const char *const *name = WORDS("config", "config.worktree", "hooks", "commondir", "rebase-merge",
                                         "rebase-apply", "sequencer", "remotes", "branches");
         *name; name++)
        if (tree_has(folder, *name))
            return true;
    return false;
}

/* Unlike git_run(), this reads the user's own config too. That is safe: `git config` runs no command that it
 * finds there. */
static struct program_output start_config(const char *folder, const char *const *words)
{
    struct strings all = { 0 };
    const char *git = program_find("git");
    STRINGS_ADD(&all, git, "-c", "safe.directory=*", "-C", folder, "config", "-z");
    strings_extend(&all, words);
    return git ? reading_start(all.items, -1) : (struct program_output){ 0 };
}

struct program_output git_ask_person(const char *folder)
{
    const char *where = folder ? path_absolute(folder, NULL) : "/";
    if (folder) /* it is asked before the folder becomes a share */
        program_distrust(folder);
    return start_config(where, WORDS("--show-scope", "--get-regexp",
                                     "^(user\\.(name|email|signingkey)|(commit|tag)\\.gpgsign|"
                                     "core\\.(autocrlf|eol|excludesfile)|init\\.defaultbranch|"
                                     "filter\\.lfs\\.(clean|smudge|process|required))$"));
}

struct hooks {
    const char *folder;
    struct strings *routes;
};

static bool add_link_route(void *context, const struct tree_entry *entry)
{
    const struct hooks *hooks = context;
    if (S_ISLNK(entry->status.st_mode))
        path_add_route(hooks->routes, process_format("%s/%s", hooks->folder, entry->name));
    return false;
}

static void add_hooks(const char *folder, struct strings *routes)
{
    path_add_route(routes, folder);
    if (slice_ends(slice_of(folder), S("/_"))) /* husky's stubs, which run the scripts beside them */
        path_add_route(routes, process_format("%s/..", folder));
    int hooks = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (hooks < 0)
        return;
    tree_walk(hooks, &(struct tree_visitor){ add_link_route, .context = &(struct hooks){ folder, routes } });
    close(hooks);
}

static const char *resolve(slice path, const char *base)
{
    if (slice_starts(path, S("~/")) && host_home())
        return process_format("%s%.*s", host_home(), SLICE_ARGS(slice_skip(path, 1)));
    return process_format("%s%s%.*s", slice_starts(path, S("/")) ? "" : base,
                          slice_starts(path, S("/")) ? "" : "/", SLICE_ARGS(path));
}

void git_add_routes(const char *top, struct strings *routes)
{
    CLEANUP(buf_free) struct buf list = { 0 };
    struct program_output git =
        start_config(access(top, X_OK) == 0 ? top : "/", WORDS("--list", "--show-origin"));
    if (git.process)
        reading_finish(git, &list);
    add_hooks(process_format("%s/.git/hooks", top), routes);
    slice previous = { 0 };
    for (slice rest = buf_slice(&list); rest.len > 0;) {
        slice origin = slice_split(&rest, '\0'), value = slice_split(&rest, '\0');
        slice key = slice_split(&value, '\n');
        if (!slice_starts(origin, S("file:")))
            continue;
        const char *file = resolve(slice_skip(origin, strlen("file:")), top);
        const char *beside = process_format("%.*s", (int)(strrchr(file, '/') - file), file);
        if (!slice_equal(origin, previous)) {
            path_add_route(routes, file);
            if (slice_ends(origin, S("/config")))
                add_hooks(process_format("%s/hooks", beside), routes);
        }
        previous = origin;
        if (slice_equal(key, S("core.hookspath")) && value.len > 0)
            add_hooks(resolve(value, top), routes);
        if (slice_starts(key, S("include")) && slice_ends(key, S(".path")))
            path_add_route(routes, resolve(value, beside));
    }
}

struct config {
    struct strings keys, values;
};

static const struct git no_repository = { "/nonexistent" };

static bool read_config(slice text, struct config *config)
{
    slice rest = S("");
    if (text.len > 0 &&
        !git_run(&no_repository, WORDS("config", "--file", "-", "--no-includes", "--list", "-z"), text,
                 &rest))
        return false;
    while (rest.len > 0 && config->keys.count <= CONFIG_ENTRIES_MAX) {
        slice entry = slice_split(&rest, '\0'), value = entry;
        slice key = slice_split(&value, '\n');
        strings_push(&config->keys, process_format("%.*s", SLICE_ARGS(key)));
        strings_push(&config->values,
                     key.len == entry.len ? "true" : process_format("%.*s", SLICE_ARGS(value)));
    }
    return config->keys.count <= CONFIG_ENTRIES_MAX;
}

static struct strings values_of(const struct config *config, const char *key)
{
    struct strings values = { 0 };
    for (size_t i = 0; i < config->keys.count; i++)
        if (strcmp(config->keys.items[i], key) == 0)
            strings_push(&values, config->values.items[i]);
    return values;
}

static bool are_equal(const struct strings *a, const struct strings *b)
{
    for (size_t i = 0; i < size_min(a->count, b->count); i++)
        if (strcmp(a->items[i], b->items[i]) != 0)
            return false;
    return a->count == b->count;
}

/* Wherever git takes a remote, "helper::" and "scheme://" name a program. */
static bool is_plain_value(const char *value)
{
    bool is_known = !strstr(value, "://");
    for (const char *const *scheme = WORDS("https://", "http://", "ssh://", "git://", "file://"); *scheme;
         scheme++)
        is_known |= slice_starts(slice_of(value), slice_of(*scheme));
    return is_known && *value != '-' && !strstr(value, "::") && strlen(value) < 4 * KIB;
}

static bool may_change(const struct config_merge *merge, const char *key, const struct strings *old,
                       const struct strings *new)
{
    static struct strings patterns;
    if (patterns.count == 0)
        strings_add_lines(&patterns, git_keys());
    bool is_branch = slice_starts(slice_of(key), S("branch."));
    for (size_t i = 0; i < new->count; i++)
        if (!is_plain_value(new->items[i]) ||
            (is_branch && slice_ends(slice_of(key), S(".remote")) && strpbrk(new->items[i], ":/")))
            return false;
    for (size_t i = 0; i < patterns.count; i++) {
        bool only_adds = *patterns.items[i] == '+', is_format = *patterns.items[i] == '!';
        if (fnmatch(patterns.items[i] + (only_adds || is_format), key, 0) == 0)
            return is_format ? merge->is_new
                             : !only_adds || old->count == 0 || (is_branch && new->count == 0);
    }
    return false;
}

static bool write_key(const char *path, const char *key, bool exists, const struct strings *values)
{
    bool is_written =
        !exists || git_run(&no_repository, WORDS("config", "--file", path, "--unset-all", key), S(""), NULL);
    for (size_t i = 0; is_written && i < values->count; i++)
        is_written = git_run(&no_repository, WORDS("config", "--file", path, "--add", key, values->items[i]),
                             S(""), NULL);
    return is_written;
}

static bool mark_if_origin(const char *path, const char *key)
{
    return strcmp(key, "remote.origin.url") != 0 ||
           git_run(&no_repository, WORDS("config", "--file", path, "--replace-all", GIT_ORIGIN_MARK, "true"),
                   S(""), NULL);
}

static bool is_listed_before(const struct strings *keys, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (strcmp(keys->items[i], keys->items[index]) == 0)
            return true;
    return false;
}

bool config_merge(struct config_merge *merge, const char *path)
{
    struct config start = { 0 }, task = { 0 }, host = { 0 };
    if (!read_config(merge->start, &start) || !read_config(merge->task, &task) ||
        !read_config(merge->host, &host) || !tree_write(AT_FDCWD, path, merge->host))
        return false;
    struct strings keys = { 0 };
    strings_extend(&keys, task.keys.items);
    strings_extend(&keys, merge->only_adds ? NULL : start.keys.items);
    for (size_t i = 0; i < keys.count; i++) {
        const char *key = keys.items[i];
        if (is_listed_before(&keys, i))
            continue;
        struct strings first = values_of(&start, key), old = values_of(&host, key),
                       new = values_of(&task, key);
        if (are_equal(&first, &new) || are_equal(&old, &new))
            continue;
        /* The task moved a submodule. Its value could aim a checkout anywhere, and the host's would lead
         * nowhere. Without one, git takes the folder whose `.git` file led it here. */
        bool is_dropped = merge->is_submodule && strcmp(key, "core.worktree") == 0;
        if (is_dropped)
            new.count = 0;
        if (!is_dropped && !may_change(merge, key, &old, &new))
            strings_push(&merge->refused, key);
        else if (!are_equal(&first, &old) || (merge->only_adds && old.count > 0))
            strings_push(&merge->contested, key);
        else if (!write_key(path, key, old.count > 0, &new) || !mark_if_origin(path, key))
            return false;
        else if (slice_ends(slice_of(key), S(".url")))
            strings_push(&merge->remotes, process_format("%s = %s", key, new.items[0]));
    }
    return tree_read(AT_FDCWD, path, SIZE_MAX / 2, &merge->merged);
}
