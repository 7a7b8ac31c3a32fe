/* Derives what the task may reach from a profile and the user's environment. */
#include "proxy/sandbox/agents/profile.h"

#include "base/embed.h"
#include "base/url.h"
#include "proxy/sandbox/agents/login.h"
#include "proxy/sandbox/agents/template.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/data_file.h"
#include "proxy/sandbox/git/config.h"

#include <fnmatch.h>
#include <stdlib.h>

EMBEDDED(profile_common)
EMBEDDED(profile_claude)
EMBEDDED(profile_codex)
EMBEDDED(profile_gemini)

static const struct {
    const char *name;
    slice (*yaml)(void);
} profiles[] = { { "claude", profile_claude }, { "codex", profile_codex }, { "gemini", profile_gemini } };

static const char *variable_value(const char *name)
{
    slice value = slice_trim(slice_of(name ? getenv(name) : NULL));
    return value.len ? process_format("%.*s", SLICE_ARGS(value)) : NULL;
}

static const char *first_set(struct strings names)
{
    for (size_t i = 0; i < names.count; i++)
        if (variable_value(names.items[i]))
            return names.items[i];
    return NULL;
}

const char *profile_key_variable(const struct profile *profile)
{
    return first_set(data_list(profile->data, "keys"));
}

static bool is_loopback(const struct host *host)
{
    return host_is_localhost(host_name(host)) || strcmp(host->name, "127.0.0.1") == 0 ||
           strcmp(host->name, "::1") == 0;
}

static result read_base_url(struct profile *profile, struct problem *problem)
{
    const char *variable = data_text(profile->data, "base_url_variable"), *given = variable_value(variable);
    profile->base_url = data_text(profile->data, "base_url");
    if (!given)
        return OK;
    struct url url;
    struct problem cause;
    if (failed(url_parse(slice_of(given), &url, &cause)))
        return problem_set(problem, ERR_INVALID, "%s: %s", variable, cause.text);
    slice path = slice_take(url.path, url.path.len - slice_ends(url.path, S("/")));
    if (url.has_userinfo || url.query.len > 0 ||
        fnmatch("*([-/.0-9A-Z_a-z~%:@])", process_format("%.*s", SLICE_ARGS(path)), FNM_EXTMATCH) != 0)
        return problem_set(problem, ERR_INVALID,
                           "%s must be a host and a plain path, with no password or query", variable);
    if (!url.secure && !is_loopback(&url.host))
        return problem_set(problem, ERR_INVALID, "%s must start with https://, unless it names localhost",
                           variable);
    CLEANUP(buf_free) struct buf text = { 0 };
    need_ok(url_write_origin(&url, &text));
    const char *clean = process_format("%.*s%.*s", SLICE_ARGS(buf_slice(&text)), SLICE_ARGS(path));
    profile->has_gateway = strcmp(clean, profile->base_url) != 0;
    profile->is_cleartext = !url.secure;
    profile->base_url = clean;
    return OK;
}

/* OWNER/NAME if the URL is one on `host`, in any of git's spellings; else NULL. */
static const char *repository_on(const char *host, slice url)
{
    size_t scheme = slice_find(url, S("://"));
    slice rest = slice_skip(url, scheme == NOT_FOUND ? 0 : scheme + strlen("://"));
    slice authority = slice_split(&rest, scheme == NOT_FOUND ? ':' : '/');
    if (slice_contains(authority, S("@")))
        slice_split(&authority, '@');
    rest = slice_skip(rest, slice_starts(rest, S("/")));
    rest.len -= slice_ends(rest, S("/"));
    rest.len -= slice_ends(rest, S(".git")) ? strlen(".git") : 0;
    const char *path = process_format("%.*s", SLICE_ARGS(rest));
    bool is_plain =
        fnmatch("+([-0-9A-Z_a-z])/+([-.0-9A-Z_a-z])", path, FNM_EXTMATCH) == 0 && path_is_plain(path);
    return is_plain && slice_equal_folded(slice_split(&authority, ':'), slice_of(host)) ? path : NULL;
}

static slice ask_git(const char *folder, const char *const *words)
{
    struct strings all = { 0 };
    const char *git = program_find("git");
    CLEANUP(buf_free) struct buf answer = { 0 };
    STRINGS_ADD(&all, git, "-C", folder, "-c", "safe.directory=*");
    strings_extend(&all, words);
    if (git)
        reading_finish(reading_start(all.items, -1), &answer);
    return process_slice(slice_trim(buf_slice(&answer)));
}

/* Only the user's own `origin`, since a task can add remotes. */
static const char *find_repository(const char *host, const char *folder)
{
    const char *found = repository_on(host, ask_git(folder, WORDS("remote", "get-url", "--push", "origin")));
    if (!found || ask_git(folder, WORDS("config", "--get", GIT_ORIGIN_MARK)).len == 0)
        return found;
    print_notice("an earlier task added %s/%s as origin; to let tasks push there, run: git config "
                 "--unset " GIT_ORIGIN_MARK,
                 host, found);
    return NULL;
}

static void add_model(const struct profile *profile, struct strings *parts)
{
    const char *rule = data_text(profile->common, profile->has_gateway ? "gateway" : "vendor");
    struct strings paths = data_list(profile->data, "gateway_paths");
    const char *preset = data_text(profile->data, "preset"), *key = profile_key_variable(profile);
    for (size_t i = 0; i < (profile->has_gateway ? paths.count : 1); i++)
        strings_push(parts, template_fill(rule, WORDS("PRESET", preset, "BASE_URL", profile->base_url, "PATH",
                                                      paths.items[i])));
    if (key)
        strings_push(parts, template_fill(data_text(profile->common, "key"),
                                          WORDS("KEY", key, "BASE_URL", profile->base_url)));
    const char *login = key || profile->has_gateway ? NULL : login_policy(profile);
    if (login)
        strings_push(parts, login);
}

static void add_push(struct profile *profile, const char *folder, struct strings *parts)
{
    const struct node *push = node_get(profile->common, "push");
    const char *key = first_set(data_list(push, "keys"));
    profile->repository = key ? find_repository(data_text(push, "host"), folder) : NULL;
    if (profile->repository)
        strings_push(parts, template_fill(data_text(push, "policy"),
                                          WORDS("KEY", key, "REPOSITORY", profile->repository)));
}

static const char *find_host_folder(const struct node *data)
{
    const struct node *moved = node_get(data, "moved_by");
    const char *value = variable_value(data_text(moved, "variable"));
    if (value)
        return path_absolute(data_text(moved, "to"), path_absolute(value, NULL));
    return path_absolute(data_text(data, "folder"), host_home() ? host_home() : "/nonexistent");
}

static size_t find_profile(const char *name)
{
    size_t at = 0;
    while (at < COUNT_OF(profiles) && !slice_equal_folded(slice_of(profiles[at].name), slice_of(name)))
        at++;
    return at;
}

bool profile_exists(const char *name)
{
    return find_profile(name) < COUNT_OF(profiles);
}

result profile_open(struct profile *profile, const char *name, const char *folder, struct problem *problem)
{
    size_t at = find_profile(name);
    if (at == COUNT_OF(profiles))
        return problem_set(
            problem, ERR_INVALID,
            "--agent takes claude, codex or gemini, not '%s'; run any other agent as a command, "
            "with --policy",
            name);
    *profile =
        (struct profile){ profiles[at].name, data_parse(profiles[at].yaml()), data_parse(profile_common()) };
    profile->host_folder = find_host_folder(profile->data);
    TRY(read_base_url(profile, problem));
    struct strings parts = { 0 };
    strings_push(&parts, data_text(profile->common, "policy"));
    if (node_get(profile->data, "policy"))
        strings_push(&parts, data_text(profile->data, "policy"));
    add_model(profile, &parts);
    add_push(profile, folder, &parts);
    profile->additions = (struct policy_additions){ POLICY_BUILT_IN, parts.items, parts.count };
    return OK;
}
