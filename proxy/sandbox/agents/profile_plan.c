/* Adds a profile's command, variables and files to a sandbox's plan. */
#include "proxy/sandbox/agents/config_folder.h"
#include "proxy/sandbox/agents/login.h"
#include "proxy/sandbox/agents/profile.h"
#include "proxy/sandbox/agents/settings.h"
#include "proxy/sandbox/agents/template.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/data_file.h"

#include <stdlib.h>
#include <unistd.h>

#define KEY_TAIL_LEN 20 /* what Claude Code remembers of a key that the user has approved */

void profile_start_plan(const struct profile *profile, struct plan *plan)
{
    struct strings logins = data_list(profile->data, "logins");
    for (size_t i = 0; i < logins.count; i++)
        plan_hide(plan, path_absolute(logins.items[i], profile->host_folder));
    plan->needs_host_programs = true;
}

static const struct credential *find_credential(const struct compiled_policy *compiled, struct strings names)
{
    for (size_t i = 0; i < names.count; i++)
        for (size_t j = 0; j < compiled->credential_count; j++)
            if (strcmp(compiled->credentials[j].rule->name, names.items[i]) == 0)
                return &compiled->credentials[j];
    return NULL;
}

static result ask_for_key(const struct profile *profile, struct problem *problem)
{
    const char *key = profile_key_variable(profile), *login = login_path(profile);
    if (key)
        return problem_set(problem, ERR_MISSING,
                           "%s is not used, since your policy has another credential for the host of %s; add "
                           "%s to the policy's credentials, or narrow the other one's hosts",
                           key, profile->base_url, key);
    const char *cause = profile->has_gateway ? "goes to no gateway" : "lacks an access or a refresh token";
    return problem_set(
        problem, ERR_MISSING, "%s needs a key: %s%s", data_text(profile->data, "title"),
        data_text(profile->data, "key_advice"),
        access(login, F_OK) == 0
            ? process_format(". The login in %s stays out of the sandbox, and %s", login, cause)
            : "");
}

static result check_program(const struct profile *profile, const struct plan *plan, struct problem *problem)
{
    if (plan->backend->is_machine || plan->container || program_is_on_path(profile->name))
        return OK;
    return problem_set(problem, ERR_MISSING, "%s is not on PATH; to install %s, run: npm install -g %s",
                       profile->name, data_text(profile->data, "title"), data_text(profile->data, "package"));
}

/* The policy's variables and --env win. */
static void set_default(struct plan *plan, const char *name, const char *value)
{
    for (size_t i = 0; i < plan->variables.count; i++)
        if (slice_starts(slice_of(plan->variables.items[i]), slice_of(process_format("%s=", name))))
            return;
    if (value)
        plan_set_variable(plan, name, value);
}

static void set_defaults(const struct node *variables, const char *const *values, struct plan *plan)
{
    for (size_t i = 0; variables && i < variables->count; i++)
        set_default(plan, variables->items[i].key,
                    template_fill((const char *)variables->items[i].text.ptr, values));
}

static void pass_on(struct strings names, struct plan *plan)
{
    for (size_t i = 0; i < names.count; i++)
        set_default(plan, names.items[i], getenv(names.items[i]));
}

static void add_variables(const struct profile *profile, const char *const *values, struct plan *plan)
{
    set_defaults(node_get(profile->data, "variables"), values, plan);
    if (plan->backend == &backend_gvisor)
        set_defaults(node_get(profile->data, "variables_without_locks"), values, plan);
    pass_on(data_list(profile->common, "passed"), plan);
    pass_on(data_list(profile->data, "passed"), plan);
    if (profile->has_gateway)
        set_default(plan, data_text(profile->data, "base_url_variable"), profile->base_url);
}

static bool is_from_profile(const struct credential *credential)
{
    return credential && strcmp(credential->rule->place.file, POLICY_BUILT_IN) == 0;
}

/* Prints the access that the user's environment variables have granted, since no policy file shows it. */
static void announce(const struct profile *profile, const struct compiled_policy *compiled,
                     const struct credential *key)
{
    const struct node *push = node_get(profile->common, "push");
    const struct credential *token = find_credential(compiled, data_list(push, "keys"));
    if (is_from_profile(token))
        print_notice("the task may push to %s/%s with %s", data_text(push, "host"), profile->repository,
                     token->rule->name);
    if (profile->is_cleartext)
        print_notice("%s gets a placeholder for %s, since a key is sent only over https", profile->base_url,
                     key->rule->name);
    else if (profile->has_gateway && is_from_profile(key))
        print_notice("%s goes to %s", key->rule->name, profile->base_url);
}

void profile_advise_resuming(const struct profile *profile)
{
    print_notice("to resume in a sandbox, with the same flags: bailiff run --agent %s -- %s", profile->name,
                 data_text(profile->data, "resume"));
}

result profile_finish_plan(const struct profile *profile, const struct compiled_policy *compiled,
                           const char *state, struct plan *plan, struct problem *problem)
{
    TRY(check_program(profile, plan, problem));
    const struct credential *key = find_credential(compiled, data_list(profile->data, "keys"));
    if (login_is_used(compiled)) {
        TRY(login_check(profile, problem));
        key = find_credential(compiled, (struct strings){ (const char *[]){ LOGIN_ACCESS_NAME }, 1 });
    }
    if (!key)
        return ask_for_key(profile, problem);
    const char *placeholder = process_format("%.*s", SLICE_ARGS(key->placeholder));
    const char *const *values =
        WORDS("HOME", plan->home, "BASE_URL", profile->base_url, "PLACEHOLDER", placeholder,
              "PLACEHOLDER_TAIL", placeholder + size_max(strlen(placeholder), KEY_TAIL_LEN) - KEY_TAIL_LEN);
    struct strings words = { 0 };
    strings_push(&words, profile->name);
    for (const char *const *word = plan->arguments; *word; word++) {
        const char *replacement = data_text(node_get(profile->data, "arguments"), *word);
        strings_push(&words, replacement ? replacement : *word);
    }
    plan->arguments = words.items;
    add_variables(profile, values, plan);
    TRY(config_folder_add(profile, settings_make(profile, compiled, values), state, plan, problem));
    announce(profile, compiled, key);
    return OK;
}
