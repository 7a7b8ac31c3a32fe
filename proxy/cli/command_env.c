#include "proxy/cli/flags/client_flags.h"
#include "proxy/cli/flags/config.h"
#include "proxy/credentials/google_client.h"
#include "proxy/keys/private_keys.h"
#include "proxy/server/control.h"
#include "proxy/store/authority.h"
#include "proxy/store/file.h"
#include "proxy/store/google_key_file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/state.h"
#include "rules/policy.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_LISTENER "127.0.0.1:3128"

/* The settings that a running proxy would report for this policy. */
static result settings_from_policy(const char *path, const char *state, json_t *settings,
                                   struct problem *problem)
{
    struct digest key;
    TRY(state_key(state, STATE_KEY_PLACEHOLDERS, &key, problem));
    struct compiled_policy *compiled;
    TRY(compiled_policy_load(path,
                             &(struct compiled_policy_options){
                                 .key = &key, .secrets_optional = true, .keys = private_keys_local() },
                             &compiled, problem));
    json_t *placeholders = json_object();
    for (size_t i = 0; i < compiled->credential_count; i++) {
        const struct credential *credential = &compiled->credentials[i];
        bool is_known = credential->value.len > 0 || credential->rule->placeholder || !credential->rule->from;
        struct credential_variable own[CREDENTIAL_MAX_VARIABLES];
        for (size_t j = 0, count = credential_variables(credential, own); j < count; j++)
            json_object_set_new(placeholders, own[j].name,
                                is_known ? json_string((const char *)own[j].text.ptr) : json_null());
    }
    json_t *more = json_pack(
        "{sssbsbso}", "task_id", compiled->policy->task_id, "uses_password", compiled->has_password,
        "uses_token", compiled->policy->identity.service_account != NULL, "placeholders", placeholders);
    CLEANUP(buf_free) struct buf described = { 0 };
    if (google_credential(compiled) &&
        !failed(google_describe_key_file(google_credential(compiled), &described)))
        json_object_set_new(more, "google", json_stringn((const char *)described.ptr, described.len));
    compiled_policy_release(compiled);
    return json_object_update_new(settings, more) == 0 ? OK : FAIL(ERR_MEMORY);
}

/* Asks the running proxy, and falls back on the flags if there is none. */
static result find_settings(const struct args *args, const char *state, json_t *settings,
                            struct problem *problem)
{
    const char *task = args_value(args, "task"), *policy = args_value(args, "policy");
    struct stat status;
    if (policy && !task && !(stat(policy, &status) == 0 && S_ISDIR(status.st_mode))) {
        TRY(settings_from_policy(policy, state, settings, problem));
        task = control_text(settings, "task_id");
    }
    json_auto_t *answer = NULL;
    result asked =
        control_call(state, json_pack("{ssss*}", "command", "env", "task", task), &answer, problem);
    if (asked.code == ERR_MISSING && !args_has(args, "task")) {
        const char *listener = args_has(args, "listen") ? args_value(args, "listen") : DEFAULT_LISTENER;
        complain("no proxy is running with the state folder %s; these settings are for one at %s", state,
                 args_has(args, "proxy") ? args_value(args, "proxy") : listener);
        return json_object_set_new(settings, "listener", json_string(listener)) == 0 ? OK : FAIL(ERR_MEMORY);
    }
    TRY(asked);
    if (!json_object_get(answer, "task_id") && json_integer_value(json_object_get(answer, "task_count")) > 0)
        complain("the proxy has several tasks; give --task for one's user name and placeholders");
    return json_object_update(settings, answer) == 0 ? OK : FAIL(ERR_MEMORY);
}

/* Does not rewrite a file that is already correct, so that a read-only state folder still works. */
static result offer_file(const char *state, const char *name, slice content, struct arena *arena,
                         const char **path, struct problem *problem)
{
    *path = arena_format(arena, "%s/%s", state, name);
    if (!*path || !content.ptr)
        return FAIL(ERR_MEMORY);
    CLEANUP(buf_free) struct buf old = { 0 };
    if (!failed(file_read(*path, content.len, &old, NULL)) && slice_equal(buf_slice(&old), content))
        return OK;
    return file_replace(*path, content, 0644, problem);
}

static result offer_files(const char *state, struct arena *arena, struct client_setup *setup,
                          struct problem *problem)
{
    char ca[PATH_MAX];
    CLEANUP(buf_free) struct buf bundle = { 0 };
    CLEANUP(buf_free) struct buf store = { 0 };
    TRY(state_file(state, AUTHORITY_PUBLIC_FILE, ca, problem));
    TRY(file_read(ca, MIB, &bundle, problem));
    TRY(buf_put_byte(&bundle, '\n'));
    result roots = authority_system_roots(&bundle, problem);
    if (roots.code != ERR_MISSING)
        TRY(roots);
    TRY(offer_file(state, CLIENT_BUNDLE_FILE, buf_slice(&bundle), arena, &setup->bundle, problem));
    if (failed(trust_store_encode(buf_slice(&bundle), &store)))
        return problem_set(problem, ERR_SYSTEM, "%s: cannot make a Java trust store of it", setup->bundle);
    TRY(offer_file(state, CLIENT_TRUST_STORE_FILE, buf_slice(&store), arena, &setup->trust_store, problem));
    TRY(offer_file(state, "apt.conf", slice_of(client_apt_config(setup, arena)), arena, &setup->apt_config,
                   problem));
    return offer_file(state, "wgetrc", slice_of(client_wget_config(setup, arena)), arena, &setup->wget_config,
                      problem);
}

static result add_google_key_file(const json_t *settings, const char *state, struct arena *arena,
                                  json_t *variables, struct problem *problem)
{
    CLEANUP(buf_free) struct buf file = { 0 };
    slice described = slice_of(json_string_value(json_object_get(settings, "google")));
    if (described.len == 0)
        return OK;
    const char *path = NULL, *name = arena_format(arena, "google-%s.json",
                                                  json_string_value(json_object_get(settings, "task_id")));
    TRY(name ? google_key_file_write(state, described, &file, problem) : FAIL(ERR_MEMORY));
    TRY(offer_file(state, name, buf_slice(&file), arena, &path, problem));
    return json_object_set_new(variables, GOOGLE_KEY_FILE_VARIABLE, json_string(path)) == 0
               ? OK
               : FAIL(ERR_MEMORY);
}

static result add_placeholders(const json_t *settings, json_t *variables, struct problem *problem)
{
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(settings, "placeholders"), name, value)
    {
        if (json_is_null(value))
            return problem_set(
                problem, ERR_MISSING,
                "the placeholder of %s takes its shape from the real value, which cannot be read "
                "here; start the proxy first, or give the credential a `placeholder`",
                name);
        if (json_object_set(variables, name, value) != 0)
            return FAIL(ERR_MEMORY);
    }
    return OK;
}

static result gather(struct args *args, json_t *variables, struct problem *problem)
{
    const char *state;
    char ca[PATH_MAX];
    TRY(state_locate(args_value(args, "state"), &args->arena, &state, problem));
    TRY(state_file(state, AUTHORITY_PUBLIC_FILE, ca, problem));
    if (access(ca, F_OK) != 0 && errno == ENOENT)
        return problem_set(problem, ERR_MISSING,
                           "%s has no CA yet; start 'bailiff serve', or give the --state that it was given",
                           state);
    json_auto_t *settings = json_object();
    struct client_setup setup = { 0 };
    TRY(find_settings(args, state, settings, problem));
    TRY(client_flags_read(args, settings, &setup, problem));
    TRY(offer_files(state, &args->arena, &setup, problem));
    const struct client_variable *variable;
    TRY(client_env(&setup, &args->arena, &variable));
    for (; variable->name; variable++)
        if (json_object_set_new(variables, variable->name, json_string(variable->value)) != 0)
            return problem_set(problem, ERR_INVALID, "%s: the path is not UTF-8", state);
    TRY(add_placeholders(settings, variables, problem));
    return add_google_key_file(settings, state, &args->arena, variables, problem);
}

/* Quotes only where the shell needs it, so that the lines also suit an environment file. */
static void print_export(const char *name, const char *value)
{
    bool is_plain = true;
    for (const char *at = value; *at; at++)
        is_plain &= ascii_is_alnum((uint8_t)*at) || strchr("%+,-./:=@_", *at);
    printf("export %s=%s", name, is_plain ? "" : "'");
    for (const char *at = value; *at; at++)
        printf(*at == '\'' ? "'\\''" : "%c", *at);
    puts(is_plain ? "" : "'");
}

static int run(struct args *args)
{
    if (args->operand_count > 0)
        return complain("env takes no operand; name a task with --task");
    json_auto_t *variables = json_object();
    struct problem problem = { "out of memory" };
    if (failed(gather(args, variables, &problem)))
        return complain("%s", problem.text);
    if (args_has(args, "json")) {
        json_dumpf(variables, stdout, JSON_INDENT(2));
        putchar('\n');
        return EXIT_DONE;
    }
    const char *name;
    json_t *value;
    json_object_foreach(variables, name, value) print_export(name, json_string_value(value));
    return EXIT_DONE;
}

static const struct flag flags[] = {
    { "task", "ID", "Whose user name and placeholders to print (default: the only task, or 'default')" },
    { "policy", "FILE", "Name the task by its policy", true },
    CLIENT_FLAGS,
    { "listen", "ADDR:PORT", "Where the proxy will listen, if it is not running yet", true },
    { "json", NULL, "Print one JSON object" },
    CONFIG_FLAG,
    { 0 },
};

const struct command command_env = {
    .name = "env",
    .summary = "Print the settings that point clients at a running proxy",
    .usage = "[flags]",
    .details =
        "Covers curl, git, Python, Node, Go, Rust, Java, Ruby and other common clients, and gives each\n"
        "credential's placeholder under its name. The CA bundle and the other files that the settings\n"
        "name are written to the state folder.",
    .example = "eval \"$(bailiff env)\" && pip install requests",
    .flags = flags,
    .run = run,
};
