#include "proxy/sandbox/plan.h"

#include "proxy/sandbox/backends/image.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/scratch.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <unistd.h>

#define START_SECONDS 120

static const char *const kernel_folders[] = { "/proc", "/sys", "/dev" };

static const char *account_home(void)
{
    const struct passwd *account = getpwuid(getuid());
    return account ? process_format("%s", account->pw_dir) : NULL;
}

const char *host_home(void)
{
    const char *home = getenv("HOME");
    return home && *home == '/' ? path_absolute(home, NULL) : account_home();
}

static const char *path_joined(const char *path, const char *base)
{
    char here[PATH_MAX];
    if (*path == '/')
        return path;
    need(base || (base = getcwd(here, sizeof here)), "cannot find the current folder");
    return process_format("%s/%s", base, path);
}

const char *path_absolute(const char *path, const char *base)
{
    char *clean = process_format("%s/", path_joined(path, base));
    size_t len = 0;
    for (slice rest = slice_of(path_joined(path, base)); rest.len > 0;) {
        slice part = slice_split(&rest, '/');
        if (slice_equal(part, S(".."))) {
            while (len > 0 && clean[--len] != '/')
                continue;
        } else if (part.len > 0 && !slice_equal(part, S("."))) {
            clean[len++] = '/';
            memcpy(clean + len, part.ptr, part.len);
            len += part.len;
        }
    }
    clean[size_max(len, 1)] = '\0';
    return clean;
}

void plan_start(struct plan *plan)
{
    const char *home = host_home();
    bool is_usable =
        home && strcmp(home, "/") != 0 && !path_within(home, "/usr") && !path_within(home, "/dev");
    *plan = (struct plan){ .return_bytes = PLAN_RETURN_BYTES, .start_seconds = START_SECONDS };
    plan->folder = plan->home = is_usable ? home : "/home/task";
    plan->snapshots = process_format("%s/snapshots", cache_folder());
    plan_hide(plan, cache_folder());
    plan_hide(plan, scratch_parent());
}

void plan_hide(struct plan *plan, const char *path)
{
    struct strings route = { 0 };
    if (path)
        path_add_route(&route, path_joined(path, NULL));
    for (size_t i = 0; i < route.count; i++)
        if (!path_within_any(route.items[i], &plan->hidden))
            strings_push(&plan->hidden, route.items[i]);
}

static bool holds_folder(const char *host, const char *folder)
{
    char real[PATH_MAX];
    return folder && realpath(folder, real) && path_within(real, host);
}

static bool holds_home(const char *host)
{
    return holds_folder(host, "/") || holds_folder(host, host_home()) || holds_folder(host, account_home());
}

static result check_share(const struct plan *plan, const struct share *share, struct problem *problem)
{
    if (!S_ISDIR(share->status.st_mode) && !S_ISREG(share->status.st_mode))
        return problem_set(problem, ERR_INVALID, "%s is neither a file nor a folder", share->host);
    if (share->use != SHARE_READ_ONLY && holds_home(share->host))
        return problem_set(problem, ERR_DENIED,
                           "a task may not work in %s, which holds your home folder; change to a project's "
                           "folder, or name one with --workdir",
                           share->host);
    if (path_within_any(share->host, &plan->hidden))
        return problem_set(problem, ERR_DENIED,
                           "%s is among Bailiff's own policies, keys and state, which no task sees",
                           share->host);
    for (size_t i = 0; i < COUNT_OF(kernel_folders); i++)
        if (path_within(share->guest, kernel_folders[i]) || path_within(kernel_folders[i], share->host) ||
            (path_within(share->host, kernel_folders[i]) && !path_within(share->host, "/dev/shm")))
            return problem_set(problem, ERR_DENIED, "%s cannot be shared with a task", kernel_folders[i]);
    if (strcmp(share->guest, "/") == 0)
        return problem_set(problem, ERR_INVALID, "nothing can be mounted on the sandbox's root");
    for (size_t i = 0; i < plan->share_count; i++)
        if (strcmp(plan->shares[i].guest, share->guest) == 0)
            return problem_set(problem, ERR_INVALID, "%s is mounted twice", share->guest);
    if (plan->share_count == PLAN_SHARES_MAX)
        return problem_set(problem, ERR_LIMIT, "a sandbox takes at most %d mounts, its work folder included",
                           PLAN_SHARES_MAX);
    return OK;
}

static result add_share(struct plan *plan, struct share share, struct problem *problem)
{
    char real[PATH_MAX];
    if (!realpath(share.host, real) || stat(real, &share.status) != 0)
        return problem_set(problem, ERR_MISSING, "%s: %s", share.host, strerror(errno));
    share.host = process_format("%s", real);
    for (size_t i = 0; i < plan->share_count; i++)
        if (strcmp(plan->shares[i].guest, share.guest) == 0 &&
            strcmp(plan->shares[i].host, share.host) == 0 && plan->shares[i].use == share.use)
            return OK;
    TRY(check_share(plan, &share, problem));
    if (share.use != SHARE_READ_ONLY)
        program_distrust(share.host);
    size_t at = plan->share_count++;
    for (; at > 0 && strlen(plan->shares[at - 1].guest) > strlen(share.guest); at--)
        plan->shares[at] = plan->shares[at - 1];
    plan->shares[at] = share;
    return OK;
}

result plan_work_in(struct plan *plan, const char *folder, enum share_use use, struct problem *problem)
{
    char real[PATH_MAX];
    if (!realpath(process_format("%s/.", folder), real))
        return problem_set(problem, ERR_MISSING, "cannot work in %s: %s", folder, strerror(errno));
    plan->folder = path_within(real, "/dev/shm") ? "/work" : process_format("%s", real);
    return add_share(plan, (struct share){ real, plan->folder, use }, problem);
}

static result add_unless_shared(struct plan *plan, const char *path, enum share_use use,
                                struct problem *problem)
{
    return plan_share_at(plan, path) ? OK : add_share(plan, (struct share){ path, path, use }, problem);
}

/* A repository that covers the whole home folder, as for dotfiles, is not part of the project. */
result plan_add_repository(struct plan *plan, struct problem *problem)
{
    const struct share *work = plan_share_at(plan, plan->folder);
    if (!work || strcmp(work->guest, plan->folder) != 0)
        return OK;
    struct repository found = repository_find(work->host);
    bool is_in_place = strcmp(work->host, work->guest) == 0;
    if (!found.top || path_within_any(found.common_dir, &plan->hidden) ||
        (!path_within(found.common_dir, work->host) && (!is_in_place || holds_home(found.top))))
        return OK;
    plan->repository = found;
    if (!is_in_place)
        return OK;
    if (strcmp(found.top, work->host) != 0) /* the work folder is a mount of its own */
        plan_set_variable(plan, "GIT_DISCOVERY_ACROSS_FILESYSTEM", "1");
    TRY(add_unless_shared(plan, found.common_dir, work->use, problem));
    return add_unless_shared(plan, process_format("%s/.git", found.top), SHARE_READ_ONLY, problem);
}

/* Expands "~": the shell does not after a colon, and a policy passes through no shell. */
static const char *with_home(slice path, const char *home)
{
    bool has_tilde = home && (slice_equal(path, S("~")) || slice_starts(path, S("~/")));
    return process_format("%s%.*s", has_tilde ? home : "", SLICE_ARGS(slice_skip(path, has_tilde)));
}

result plan_mount(struct plan *plan, const char *text, const char *base, enum share_use writable,
                  struct problem *problem)
{
    slice rest = slice_of(text);
    enum share_use use = slice_ends(rest, S(":rw")) ? writable : SHARE_READ_ONLY;
    if (slice_ends(rest, S(":rw")) || slice_ends(rest, S(":ro")))
        rest.len -= strlen(":rw");
    const char *host = with_home(slice_split(&rest, ':'), host_home());
    const char *guest = with_home(rest, plan->home);
    if (!*host || (*guest && *guest != '/') || strchr(guest, ':'))
        return problem_set(problem, ERR_INVALID,
                           "a mount is HOST[:GUEST][:rw] with an absolute GUEST, not '%s'", text);
    return add_share(
        plan, (struct share){ path_joined(host, base), path_absolute(*guest ? guest : host, base), use },
        problem);
}

/* `places` has the new paths of the first `count` shares. Inside a mount, the image's links play no part. */
static const char *place_in_container(const struct plan *plan, const char *const *places, size_t count,
                                      const char *path)
{
    while (count > 0 && !path_within(path, plan->shares[count - 1].guest))
        count--;
    const char *outer = count ? plan->shares[count - 1].guest : plan->home;
    if (!path_within(path, outer))
        return container_resolve(plan->container, path);
    return process_format("%s%s", count ? places[count - 1] : container_resolve(plan->container, outer),
                          path + strlen(outer));
}

result plan_use_container(struct plan *plan, const struct container *container, struct problem *problem)
{
    plan->container = container;
    size_t count = plan->share_count;
    const char *places[PLAN_SHARES_MAX] = { 0 };
    struct share *shares = process_alloc(count, sizeof *shares);
    for (size_t i = 0; i < count; i++) {
        shares[i] = plan->shares[i];
        shares[i].guest = places[i] = place_in_container(plan, places, i, plan->shares[i].guest);
    }
    plan->folder = place_in_container(plan, places, count, plan->folder);
    plan->home = place_in_container(plan, places, count, plan->home);
    if (strcmp(plan->home, "/") == 0)
        return problem_set(problem, ERR_INVALID, "the image makes the home folder a link to its root");
    plan->share_count = 0;
    for (size_t i = 0; i < count; i++)
        TRY(add_share(plan, shares[i], problem));
    return OK;
}

void plan_set_variable(struct plan *plan, const char *name, const char *value)
{
    const char *setting = process_format("%s=%s", name, value);
    for (size_t i = 0; i < plan->variables.count; i++) {
        if (strncmp(plan->variables.items[i], setting, strlen(name) + 1) == 0) {
            plan->variables.items[i] = setting;
            return;
        }
    }
    strings_push(&plan->variables, setting);
}

void plan_add_file(struct plan *plan, const char *path, mode_t mode, slice content)
{
    INVARIANT(plan->file_count < PLAN_FILES_MAX);
    if (plan->container)
        path = container_resolve_parent(plan->container, process_format("/%s", path)) + 1;
    plan->files[plan->file_count++] = (struct guest_file){ path, mode, process_slice(content) };
}

void plan_substitute(struct plan *plan, struct substitute substitute)
{
    struct substitute *added = process_alloc(1, sizeof *added);
    *added = substitute;
    added->content = process_slice(substitute.content);
    added->next = plan->substitutes;
    plan->substitutes = added;
}

const struct share *plan_share_at(const struct plan *plan, const char *guest_path)
{
    for (size_t i = plan->share_count; i-- > 0;)
        if (path_within(guest_path, plan->shares[i].guest))
            return &plan->shares[i];
    return NULL;
}

const struct share *plan_share_holding(const struct plan *plan, const char *host_path)
{
    const struct share *found = NULL;
    for (const struct share *share = plan->shares; share < plan->shares + plan->share_count; share++)
        if (path_within(host_path, share->host) && (!found || strlen(share->host) > strlen(found->host)))
            found = share;
    return found;
}

struct strings plan_covered(const struct plan *plan, const struct share *share)
{
    struct strings covered = { 0 };
    for (const struct share *inner = share + 1; inner < plan->shares + plan->share_count; inner++)
        if (path_within(inner->guest, share->guest))
            strings_push(&covered,
                         process_format("%s/%s", share->host, path_below(inner->guest, share->guest)));
    return covered;
}

const char *share_file_name(const struct share *share)
{
    return S_ISDIR(share->status.st_mode) ? "" : strrchr(share->host, '/') + 1;
}

const char *share_folder(const struct share *share)
{
    return S_ISDIR(share->status.st_mode) ? share->host : path_absolute("..", share->host);
}
