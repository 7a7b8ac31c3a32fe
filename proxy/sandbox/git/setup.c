#include "proxy/sandbox/git/setup.h"

#include "base/embed.h"
#include "base/encoding.h"
#include "proxy/sandbox/common/tree.h"
#include "rules/policy.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

EMBEDDED(git_credential)

#define OWN "run/bailiff/"
#define IGNORE_FILE_MAX MIB

static const char *quoted(slice value)
{
    const char *text = "";
    for (size_t i = 0; i < value.len; i++) {
        uint8_t byte = value.ptr[i];
        text =
            process_format("%s%s%c", text, byte == '"' || byte == '\\' ? "\\" : "", byte < ' ' ? ' ' : byte);
    }
    return text;
}

static const char *percent_encoded(slice value)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    need_ok(percent_encode(value, &text));
    return process_format("%.*s", SLICE_ARGS(buf_slice(&text)));
}

static const char *in_home(const char *path)
{
    const char *home = host_home() ? host_home() : "/nonexistent";
    return slice_starts(slice_of(path), S("~/")) ? process_format("%s%s", home, path + 1) : path;
}

/* `named` is the value of core.excludesFile, or NULL. A file in a share is left out, since a task
 * could have made it a link to a key file. */
static void add_ignore_file(struct plan *plan, const char *named)
{
    const char *folder = getenv("XDG_CONFIG_HOME");
    const char *path =
        in_home(named ? named : process_format("%s/git/ignore", folder && *folder ? folder : "~/.config"));
    char real[PATH_MAX];
    slice patterns = S("");
    if (*path == '/' && realpath(path, real) && !plan_share_holding(plan, real))
        tree_read(AT_FDCWD, real, IGNORE_FILE_MAX, &patterns);
    plan_add_file(plan, OWN "gitignore", 0644, patterns);
}

/* A repository whose own config asks for signatures would refuse each commit, unless the key is mounted.
 * Only the environment overrides that config. */
static void turn_off_signing(struct plan *plan, const char *key)
{
    if (plan_share_at(plan, in_home(key)) || plan_share_at(plan, in_home("~/.gnupg")))
        return;
    for (size_t i = 0; i < plan->variables.count; i++)
        if (slice_starts(slice_of(plan->variables.items[i]), S("GIT_CONFIG_COUNT=")))
            return;
    STRINGS_ADD(&plan->variables, "GIT_CONFIG_COUNT=2", "GIT_CONFIG_KEY_0=commit.gpgsign",
                "GIT_CONFIG_VALUE_0=false", "GIT_CONFIG_KEY_1=tag.gpgsign", "GIT_CONFIG_VALUE_1=false");
}

/* A repository's own config may be a stranger's, so it cannot name a file to bring in. */
static const char *add_common_settings(struct plan *plan)
{
    /* Files have another owner and device inside the sandbox, which would make git read them all again. */
    const char *config =
        "[core]\ncheckStat = minimal\nexcludesFile = /" OWN "gitignore\n[safe]\ndirectory = *\n";
    const char *ignore_file = NULL, *signing_key = "~/.gnupg";
    bool signs = false;
    CLEANUP(buf_free) struct buf settings = { 0 };
    if (plan->person.process)
        reading_finish(plan->person, &settings);
    for (slice rest = buf_slice(&settings); rest.len > 0;) {
        slice scope = slice_split(&rest, '\0'), value = slice_split(&rest, '\0');
        const char *key = process_copy(slice_split(&value, '\n')), *name = strrchr(key, '.');
        bool is_users = slice_equal(scope, S("global")) || slice_equal(scope, S("system"));
        if (strcmp(key, "user.signingkey") == 0)
            signing_key = process_copy(value);
        else if (name && strcmp(name, ".gpgsign") == 0)
            signs |= !is_users;
        else if (name && strcmp(key, "core.excludesfile") != 0)
            config = process_format("%s[%.*s]\n%s = \"%s\"\n", config, (int)(name - key), key, name + 1,
                                    quoted(slice_take(value, 256)));
        else if (is_users)
            ignore_file = process_copy(value);
    }
    add_ignore_file(plan, ignore_file);
    if (signs)
        turn_off_signing(plan, signing_key);
    return config;
}

/* `login` is empty, or ends with "@". */
static const char *over_https(const struct rule *rule, const char *login)
{
    const char *host = (const char *)rule->host.ptr;
    const char *port = rule->port && rule->port != 443 ? process_format(":%u", rule->port) : "";
    return process_format("[url \"https://%s%s%s/\"]\ninsteadOf = git@%s:\ninsteadOf = ssh://git@%s/\n%s",
                          login, host, port, host, host,
                          *login ? process_format("insteadOf = https://%s%s/\n", host, port) : "");
}

/* The folders are not shared unasked, since anyone who can write to the repository can name any other. */
static void name_borrowed_objects(const struct plan *plan)
{
    const char *objects = plan->repository.top ? path_absolute("objects", plan->repository.common_dir) : NULL;
    slice rest = S("");
    if (objects)
        tree_read(AT_FDCWD, path_absolute("info/alternates", objects), PATH_MAX, &rest);
    while (rest.len > 0) {
        const char *folder = path_absolute(process_copy(slice_split(&rest, '\n')), objects);
        if (tree_has(AT_FDCWD, path_absolute("pack", folder)) && !plan_share_at(plan, folder))
            print_notice("the repository borrows objects from another; for git to find them, add --mount %s",
                         shell_quoted(folder));
    }
}

void git_setup_add(struct plan *plan, const struct compiled_policy *compiled)
{
    name_borrowed_objects(plan);
    const char *plain = add_common_settings(plan), *table = "";
    const char *helped = process_format("%s[credential]\nhelper = /" OWN "git-credential\n", plain);
    for (size_t i = 0; i < compiled->credential_count; i++) {
        const struct credential *credential = &compiled->credentials[i];
        const char *login = process_format("x-access-token:%s@", percent_encoded(credential->placeholder));
        for (size_t j = 0; !credential->rule->aws && j < credential->rule->hosts.count; j++) {
            const struct rule *rule = &credential->rule->hosts.items[j];
            table = process_format("%s%s%s %s\n", table, rule->wildcard ? "*." : "",
                                   (const char *)rule->host.ptr, credential->rule->name);
            if (rule->wildcard)
                continue;
            helped = process_format("%s%s", helped, over_https(rule, ""));
            plain = process_format("%s%s", plain, over_https(rule, login));
        }
    }
    plan_add_file(plan, "etc/gitconfig", 0644, slice_of(helped));
    plan_add_file(plan, OWN "gitconfig", 0644, slice_of(plain));
    plan_add_file(plan, OWN "credentials", 0644, slice_of(table));
    plan_add_file(plan, OWN "git-credential", 0755, git_credential());
}
