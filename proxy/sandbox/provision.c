#include "proxy/sandbox/provision.h"

#include "proxy/credentials/google_client.h"
#include "proxy/store/google_key_file.h"

#include "dlp/scan.h"
#include "proxy/sandbox/accounts.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/clients.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/fs/toolchains.h"
#include "proxy/sandbox/git/setup.h"
#include "proxy/sandbox/network/network.h"
#include "proxy/sandbox/secrets/secrets.h"

#include <stdlib.h>

#define GOOGLE_KEY_FILE "/run/bailiff/google.json"
#define SYSTEM_FOLDERS "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"

/* A file that a command names may hold the secret, or be a script that the next run would execute here. */
static void hide_command_files(struct plan *plan, const struct policy_source *source, const char *work)
{
    source = source->vault ? source->vault->token : source;
    for (size_t i = 0; work && i < source->command.count; i++) {
        const char *word = source->command.items[i];
        char real[PATH_MAX], real_work[PATH_MAX];
        struct stat status;
        if (realpath(word[0] == '/' ? word : process_format("%s/%s", source->folder, word), real) &&
            realpath(work, real_work) && path_within(real, real_work) && stat(real, &status) == 0 &&
            S_ISREG(status.st_mode))
            plan_hide(plan, real);
    }
}

void provision_hidden_files(struct plan *plan, const struct policy *policy, const char *work)
{
    const struct policy_credential *credential = NULL;
    for (size_t i = 0; (credential = policy_any_credential(policy, i)); i++) {
        for (size_t j = 0; j < credential->source_count; j++) {
            plan_hide(plan, source_file(&credential->sources[j]));
            hide_command_files(plan, &credential->sources[j], work);
        }
    }
    for (size_t i = 0; i < policy->dlp.canary_count; i++)
        hide_command_files(plan, &policy->dlp.canaries[i], work);
    for (size_t i = 0; i < policy->approver_count; i++)
        plan_hide(plan, policy->approvers[i].file);
}

result provision_limits(struct plan *plan, const struct compiled_policy *compiled, enum share_use writable,
                        struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    const struct policy_sandbox *asked = &policy->sandbox;
    plan->memory = asked->memory;
    plan->vcpus = asked->vcpus;
    plan->pids = asked->pids;
    plan->timeout_seconds = asked->timeout_seconds;
    plan->has_network = policy->allow.count > 0 || policy->audit || policy->server_count > 0;
    for (size_t i = 0; i < policy->tool_count; i++)
        plan->has_network |= policy->tools[i].enabled;
    for (size_t i = 0; i < asked->mounts.count; i++)
        TRY(plan_mount(plan, asked->mounts.items[i], policy->folder, writable, problem));
    return OK;
}

static void add_text(struct plan *plan, const char *path, const char *text)
{
    need(text, "cannot write %s", path);
    plan_add_file(plan, path + 1, 0644, slice_of(text));
}

static bool has_host_programs(const struct plan *plan)
{
    return !plan->backend->is_machine && !plan->container;
}

static void set_unless_image_does(struct plan *plan, const char *name, const char *value)
{
    if (!plan->container || !container_variable(plan->container, name))
        plan_set_variable(plan, name, value);
}

static void add_basics(struct plan *plan)
{
    for (size_t i = 0; plan->container && i < plan->container->variables.count; i++) {
        slice value = slice_of(plan->container->variables.items[i]), name = slice_split(&value, '=');
        plan_set_variable(plan, process_copy(name), process_copy(value));
    }
    const char *language = getenv("LANG");
    plan_set_variable(plan, "HOME", plan->home);
    plan_set_variable(plan, "PWD", plan->folder);
    plan_set_variable(plan, "USER", plan->as_root ? "root" : "task");
    plan_set_variable(plan, "LOGNAME", plan->as_root ? "root" : "task");
    set_unless_image_does(plan, "SHELL", accounts_shell(plan));
    set_unless_image_does(plan, "TERM", "dumb");
    plan_set_variable(plan, "GIT_CONFIG_SYSTEM", "/etc/gitconfig"); /* conda's git looks elsewhere */
    set_unless_image_does(plan, "LANG",
                          language && *language && has_host_programs(plan) ? language : "C.UTF-8");
    for (const char *const *name = WORDS("TERM", "COLORTERM", "NO_COLOR"); *name; name++)
        if (getenv(*name))
            plan_set_variable(plan, *name, getenv(*name));
    if (getenv("TZ"))
        set_unless_image_does(plan, "TZ", getenv("TZ"));
    add_text(plan, "/etc/hostname", "bailiff\n");
    add_text(plan, "/etc/hosts", "127.0.0.1 localhost bailiff\n::1 localhost\n");
    add_text(plan, "/etc/resolv.conf", "nameserver " GATEWAY_ADDRESS "\n");
    add_text(plan, "/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n");
    /* apt downloads as another user, which only a virtual machine has. */
    if (plan_has_writable_container(plan) && !plan->backend->is_machine &&
        container_has(plan->container, "/etc/apt/apt.conf.d"))
        add_text(plan, "/etc/apt/apt.conf.d/99bailiff", "APT::Sandbox::User \"root\";\n");
}

static bool has_toolchains(const struct plan *plan)
{
    return plan->wants_toolchains && has_host_programs(plan);
}

static bool has_programs_in(const struct plan *plan, const char *folder)
{
    for (size_t i = 0; i < plan->share_count; i++)
        if (*share_file_name(&plan->shares[i]) &&
            strcmp(path_absolute("..", plan->shares[i].guest), folder) == 0)
            return true;
    if (!has_toolchains(plan))
        return plan_share_at(plan, folder) != NULL;
    return toolchains_reach(plan, folder) || path_within(folder, plan->home); /* as for `go install` */
}

/* A virtual environment in the work folder is made of the host's Python, and would hide the image's. */
static bool yields_to_image(const struct plan *plan, const char *folder)
{
    return plan->container && (path_within(folder, plan->folder) || container_has(plan->container, folder));
}

static const char *path_append(const char *path, const char *folder)
{
    return strstr(process_format("%s:", path), process_format(":%s:", folder))
               ? path
               : process_format("%s:%s", path, folder);
}

/* Keeps the order of the user's PATH, so that an active virtual environment stays in front. */
static const char *task_path(const struct plan *plan, const char *installed)
{
    struct strings folders = host_path();
    const char *path = "";
    for (size_t i = 0; i < folders.count; i++)
        if (has_programs_in(plan, folders.items[i]) && !yields_to_image(plan, folders.items[i]))
            path = path_append(path, folders.items[i]);
    const char *listed = plan->container ? container_variable(plan->container, "PATH") : NULL;
    for (slice rest = slice_of(listed ? listed : ""); rest.len > 0;)
        path = path_append(path, process_copy(slice_split(&rest, ':')));
    for (const char *const *folder = WORDS(SYSTEM_FOLDERS); *folder; folder++)
        path = path_append(path, *folder);
    return path_append(path, installed) == path ? path + 1 : process_format("%s%s", installed, path);
}

/* The system's folders are read-only, so pip and npm install under the home folder. */
static void add_path(struct plan *plan)
{
    const char *local = process_format("%s/.local", plan->home);
    for (const char *const *part = WORDS("/.local/bin", "/.local/lib"); *part; part++)
        if (plan_share_at(plan, process_format("%s%s", plan->home, *part)))
            local = "/var/tmp/local";
    set_unless_image_does(plan, "PYTHONUSERBASE", local);
    plan_set_variable(plan, "PIP_BREAK_SYSTEM_PACKAGES", "1");
    plan_set_variable(plan, "PIP_DISABLE_PIP_VERSION_CHECK", "1");
    if (!plan_has_writable_container(plan))
        plan_set_variable(plan, "npm_config_prefix", local);
    plan_set_variable(plan, "PATH", task_path(plan, process_format("%s/bin", local)));
}

/* A credential's placeholder, or a match that the policy's dlp.ignore excuses. */
static bool is_excused(const struct compiled_policy *compiled, struct scanner *scanner, const char *value)
{
    for (size_t i = 0; i < compiled->credential_count; i++)
        if (slice_contains(slice_of(value), compiled->credentials[i].placeholder))
            return true;
    struct finding found;
    return scanner_check(scanner, patterns_builtin(), slice_of(value), NULL, &found, NULL).code == ERR_SECRET;
}

/* A canary is allowed in the environment, since the task is meant to find it. */
static result add_variable(struct plan *plan, const struct compiled_policy *compiled, struct scanner *scanner,
                           const char *setting, struct problem *problem)
{
    const char *equals = strchr(setting, '=');
    const char *name = equals ? process_format("%.*s", (int)(equals - setting), setting) : setting;
    const char *value = equals ? equals + 1 : getenv(name);
    struct finding found;
    bool is_name = *name && !ascii_is_digit((uint8_t)*name);
    for (const char *at = name; *at; at++)
        is_name &= ascii_is_alnum((uint8_t)*at) || *at == '_';
    if (!is_name || failed(scanner_check(scanner, compiled->patterns, slice_of(name), NULL, &found, NULL)))
        return problem_set(problem, ERR_INVALID,
                           "a variable is NAME or NAME=VALUE, with a NAME of letters, digits and _");
    if (!value)
        return OK;
    result scanned = scanner_check(scanner, compiled->patterns,
                                   slice_of(process_format("%s=%s", name, value)), NULL, &found, NULL);
    if (failed(scanned) && (scanned.code != ERR_SECRET || found.kind != FINDING_CANARY))
        return problem_set(
            problem, ERR_SECRET,
            "the variable %s %s%s%s, and a task must not hold one. List it under `credentials` in the "
            "policy: the task then gets a placeholder, which the proxy swaps for it",
            name, scanned.code == ERR_SECRET ? "holds a secret (" : "cannot be scanned for a secret",
            scanned.code == ERR_SECRET ? found.pattern : "", scanned.code == ERR_SECRET ? ")" : "");
    if (!failed(scanned) && variable_holds_secret(name, value, equals) &&
        !is_excused(compiled, scanner, value))
        return problem_set(
            problem, ERR_SECRET,
            "the variable %s holds a secret, and a task must not hold one. List it under "
            "`credentials` in the policy: the task then gets a placeholder, which the proxy "
            "swaps for it. If the task needs the real value, put it in a file and --expose that",
            name);
    plan_set_variable(plan, name, value);
    return OK;
}

result provision_variables(struct plan *plan, const struct compiled_policy *compiled,
                           const struct strings *settings, struct problem *problem)
{
    struct scanner *scanner = NULL;
    result outcome = settings->count ? scanner_new(&scanner) : OK;
    need_ok(outcome);
    for (size_t i = 0; i < settings->count && !failed(outcome); i++)
        outcome = add_variable(plan, compiled, scanner, settings->items[i], problem);
    scanner_free(scanner);
    return outcome;
}

static result add_google_key_file(struct plan *plan, const struct compiled_policy *compiled,
                                  const char *state, struct problem *problem)
{
    CLEANUP(buf_free) struct buf described = { 0 }, file = { 0 };
    const struct credential *credential = google_credential(compiled);
    if (!credential)
        return OK;
    need_ok(google_describe_key_file(credential, &described));
    TRY(google_key_file_write(state, buf_slice(&described), &file, problem));
    plan_add_file(plan, &GOOGLE_KEY_FILE[1], 0644, buf_slice(&file));
    plan_set_variable(plan, GOOGLE_KEY_FILE_VARIABLE, GOOGLE_KEY_FILE);
    return OK;
}

result provision_tools(struct plan *plan, const struct compiled_policy *compiled, const char *state,
                       const struct strings *variables, struct problem *problem)
{
    add_basics(plan);
    if (has_toolchains(plan))
        toolchains_add(plan);
    add_path(plan);
    if (plan->has_network)
        clients_add_proxy(plan, compiled);
    TRY(plan->has_network ? add_google_key_file(plan, compiled, state, problem) : OK);
    struct strings all = { 0 };
    const struct texts *written = &compiled->policy->sandbox.env;
    for (size_t i = 0; i < written->count; i++)
        strings_push(&all, written->items[i]);
    strings_extend(&all, variables->items);
    return provision_variables(plan, compiled, &all, problem);
}

result provision_files(struct plan *plan, const struct compiled_policy *compiled, struct keyring *keyring,
                       struct problem *problem)
{
    git_setup_add(plan, compiled);
    return plan->has_network ? clients_add_trust(plan, compiled, keyring, problem) : OK;
}
