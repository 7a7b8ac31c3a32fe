#include "proxy/cli/support/server_sharing.h"

#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/imports.h"

#include <fcntl.h>
#include <unistd.h>

static bool only_reads(const struct rule *rule)
{
    if (rule->treatment.service != SERVICE_NONE)
        return rule->treatment.service != SERVICE_MODEL_API;
    size_t reading =
        (size_t)texts_has(&rule->methods, S("GET")) + (size_t)texts_has(&rule->methods, S("HEAD"));
    return reading > 0 && reading == rule->methods.count;
}

static bool covers_host(const struct rule *wide, const struct rule *rule)
{
    return wide->wildcard ? slice_ends(rule->host, slice_skip(wide->host, 1))
                          : slice_equal(rule->host, wide->host);
}

/* Whether the server could read, without a taint, what would taint the task. */
static bool hides_taint(const struct policy *policy, const struct rule *rule)
{
    for (const struct rule *own = policy->allow.items; own < policy->allow.items + policy->allow.count; own++)
        if (own->treatment.untrusted && (covers_host(own, rule) || covers_host(rule, own)))
            return !rule->treatment.untrusted;
    return false;
}

/* A preset's downloads, as npx and uvx need, or a host to which the task may send anything already. */
static bool is_harmless(const struct policy *policy, const struct rule *rule)
{
    if (rule->treatment.opaque || rule->private.count > 0 || hides_taint(policy, rule))
        return false;
    if (rule->preset && only_reads(rule))
        return true;
    for (const struct rule *own = policy->allow.items; own < policy->allow.items + policy->allow.count; own++)
        if (slice_equal(own->host, rule->host) && own->wildcard == rule->wildcard &&
            own->port == rule->port && !rule_is_narrowed(own) && !own->treatment.mcp &&
            own->treatment.service == SERVICE_NONE && own->treatment.tier == rule->treatment.tier &&
            rule->tokens.count == 0)
            return true;
    return false;
}

static bool is_program(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    for (const char *const *end = WORDS(".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".jar", ".sh"); *end;
         end++)
        if (slice_ends(slice_of(path), slice_of(*end)))
            return true;
    return status.st_mode & S_IXUSR;
}

/* A folder around the program may hold anything, such as its .env. */
static bool is_only_program(const struct plan *plan, const struct share *share)
{
    for (const char *const *word = plan->arguments; *word; word++)
        if (strcmp(path_absolute(*word, plan->folder), share->guest) == 0 && is_program(share->host))
            return true;
    return false;
}

/* What the task would gain by taking the server over; or NULL. */
static const char *find_privilege(const struct host_run *run, const struct policy *policy,
                                  const struct policy_server *server, const struct plan *plan)
{
    if (server->credential_count > 0)
        return "credentials";
    for (size_t i = 0; i < server->allow.count; i++)
        if (!is_harmless(policy, &server->allow.items[i]))
            return process_format("rule for %s", (const char *)server->allow.items[i].host.ptr);
    for (const struct share *share = plan->shares; share < plan->shares + plan->share_count; share++) {
        const struct share *holder = plan_share_holding(run->plan, share->host);
        bool is_public = share->use == SHARE_READ_ONLY &&
                         ((holder && holder->use == SHARE_READ_ONLY) || is_only_program(plan, share));
        if (!is_public && !import_is_offered(run->plan, share->host))
            return process_format("mount of %s", share->host);
    }
    return NULL;
}

/* A virtual machine makes its mount points before it can reach an import. */
static const char *find_obstacle(const struct host_run *run, const struct plan *plan)
{
    if (!plan->backend->is_machine)
        return access("/dev/fuse", R_OK | W_OK) == 0 ? NULL : "this host has no usable /dev/fuse";
    for (const struct share *share = plan->shares; share < plan->shares + plan->share_count; share++)
        if (import_is_offered(run->plan, share->host) && plan_covered(plan, share).count > 0)
            return "a virtual machine cannot have another mount inside a shared one";
    return NULL;
}

/* Where the server mounts a folder above one of the task's, that part becomes a mount of its own. */
static void split_mounts(const struct host_run *run, struct plan *plan)
{
    for (const struct share *own = run->plan->shares; own < run->plan->shares + run->plan->share_count;
         own++) {
        const struct share *outer = plan_share_holding(plan, own->host);
        if (!outer || !import_is_offered(run->plan, own->host) || import_is_offered(run->plan, outer->host))
            continue;
        const char *mount =
            process_format("%s:%s/%s:%s", own->host, outer->guest, path_below(own->host, outer->host),
                           outer->use == SHARE_READ_ONLY ? "ro" : "rw");
        struct problem problem;
        if (failed(plan_mount(plan, mount, NULL, SHARE_RETURNS, &problem)))
            print_notice("%s is not shared: %s", own->host, problem.text);
    }
}

static bool overlaps_task(const struct host_run *run, const struct share *share)
{
    for (const struct share *own = run->plan->shares; own < run->plan->shares + run->plan->share_count; own++)
        if (own->use == SHARE_RETURNS &&
            (path_within(own->host, share->host) || path_within(share->host, own->host)))
            return true;
    return false;
}

void server_share_files(const struct host_run *run, const struct policy *policy,
                        const struct policy_server *server, struct plan *plan)
{
    bool overlaps = false;
    for (struct share *share = plan->shares; share < plan->shares + plan->share_count; share++) {
        share->is_masked = overlaps_task(run, share); /* or the task could read its secrets through a tool */
        overlaps |= share->is_masked;
    }
    if (!overlaps || server->sharing == SHARING_NEVER)
        return;
    const char *privilege =
        server->sharing == SHARING_ALWAYS ? NULL : find_privilege(run, policy, server, plan);
    if (!privilege)
        split_mounts(run, plan);
    const char *cause = privilege
                            ? process_format("a task that can change a server's files could use its %s; to "
                                             "accept that, set mcp_servers.%s.share_files: true",
                                             privilege, server->name)
                            : find_obstacle(run, plan);
    if (cause) {
        print_notice("%s and the task do not see each other's writes, since %s", server->name, cause);
        return;
    }
    for (struct share *share = plan->shares; share < plan->shares + plan->share_count; share++)
        if (import_is_offered(run->plan, share->host))
            import_plan(share, run->plan, run->sockets[OUTSIDE]);
}
