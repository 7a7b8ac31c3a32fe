#include "proxy/store/loader/policy_loader.h"

#include "base/jwt.h"
#include "base/memory.h"
#include "dlp/patterns.h"
#include "proxy/decision/services/service.h"
#include "proxy/pep/compiled_tools.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/credential_loader.h"
#include "proxy/store/monitor_client.h"
#include "rules/policy.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define APPROVER_MAX_BYTES (16 * KIB)

struct baseline {
    const struct policy *policy;
    struct patterns *patterns; /* each task's patterns extend these */
};

/* Adds an error message to a failure that has none. */
static result explained(result outcome, const char *name, struct problem *problem)
{
    if (outcome.code == ERR_MEMORY)
        return problem_set(problem, ERR_MEMORY, "%s: %s", name, error_text(ERR_MEMORY));
    return outcome;
}

/* Blames a place in the policy for a failure, unless it was for lack of memory. */
static result blame(result outcome, struct place place, const char *subject, const struct problem *cause,
                    struct problem *problem)
{
    if (!failed(outcome) || outcome.code == ERR_MEMORY)
        return outcome;
    return place_fail(place, problem, "%s%s", subject, cause->text);
}

static result add_canary(struct patterns *patterns, const struct policy_source *source, slice value,
                         struct problem *problem)
{
    struct problem cause = { "" };
    if (value.len == 0)
        return OK;
    return blame(patterns_add_canary(patterns, secret_source_name(source), value, false, &cause),
                 source->place, "", &cause, problem);
}

static result add_patterns(struct patterns *patterns, const struct policy *policy, struct problem *problem)
{
    bool is_baseline = !policy->task_id;
    struct problem cause = { "" };
    for (size_t i = 0; i < policy->dlp.pattern_count; i++) {
        const struct policy_pattern *rule = &policy->dlp.patterns[i];
        struct team_pattern pattern = { rule->id, rule->regex, rule->keywords.items, rule->keywords.count,
                                        is_baseline };
        TRY(blame(patterns_add(patterns, &pattern, &cause), rule->place, "", &cause, problem));
    }
    for (size_t i = 0; i < policy->dlp.action_count; i++) {
        const struct policy_action *rule = &policy->dlp.actions[i];
        result outcome = patterns_set_action(patterns, rule->id, rule->action);
        if (outcome.code == ERR_MISSING)
            return place_fail(rule->place, problem,
                              "dlp.actions: no pattern is called \"%.60s\"; write the id as a finding names "
                              "it, such as payment-card",
                              rule->id);
        TRY(outcome);
    }
    for (size_t i = 0; i < policy->dlp.ignore.count; i++)
        TRY(blame(patterns_ignore(patterns, slice_of(policy->dlp.ignore.items[i]), is_baseline, &cause),
                  policy->place, "dlp.ignore: ", &cause, problem));
    return OK;
}

/* A placeholder that a policy spells out would excuse any secret, as `dlp.ignore` does, so under a baseline
 * it is scanned like other text. */
static result add_credential(struct patterns *patterns, const struct credential *credential,
                             bool has_baseline, struct problem *problem)
{
    struct problem cause = { "" }, subject;
    const struct policy_credential *rule = credential->rule;
    snprintf(subject.text, sizeof subject.text, "credential %s: ", rule->name);
    if (credential->value.len > 0)
        TRY(blame(patterns_add_canary(patterns, rule->name, credential->value, true, &cause),
                  rule->from->place, subject.text, &cause, problem));
    for (size_t i = 0; i < credential->hidden_count; i++)
        TRY(blame(
            patterns_add_canary(patterns, rule->name, token_secret_part(credential->hidden[i]), true, &cause),
            rule->place, subject.text, &cause, problem));
    if (has_baseline && rule->placeholder)
        return OK;
    if (rule->aws)
        TRY(patterns_add_harmless(patterns, credential->id_placeholder));
    if (!slice_equal(credential->derived, credential->placeholder))
        TRY(patterns_add_harmless(patterns, credential->derived));
    return patterns_add_harmless(patterns, credential->placeholder);
}

static result add_credentials(struct patterns *patterns, const struct compiled_policy *compiled,
                              bool has_baseline, struct problem *problem)
{
    for (size_t i = 0; i < compiled->credential_count; i++)
        TRY(add_credential(patterns, &compiled->credentials[i], has_baseline, problem));
    for (size_t i = 0; i < compiled->policy->server_count; i++)
        TRY(add_credentials(patterns, compiled->servers[i], has_baseline, problem));
    return OK;
}

static bool adds_nothing(const struct policy *policy)
{
    return !policy || (policy->dlp.pattern_count == 0 && policy->dlp.canary_count == 0 &&
                       policy->dlp.action_count == 0 && policy->dlp.ignore.count == 0 &&
                       !policy_any_credential(policy, 0));
}

static result compile_patterns(struct compiled_policy *compiled, const struct baseline *baseline,
                               struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    if (adds_nothing(policy) && adds_nothing(policy->baseline)) {
        compiled->patterns = patterns_builtin();
        return compiled->patterns ? OK : FAIL(ERR_MEMORY);
    }
    TRY(baseline ? patterns_extend(baseline->patterns, &compiled->own_patterns)
                 : patterns_new(&compiled->own_patterns));
    struct patterns *patterns = compiled->own_patterns;
    compiled->patterns = patterns;
    TRY(add_patterns(patterns, policy, problem));
    for (size_t i = 0; i < policy->dlp.canary_count; i++)
        TRY(add_canary(patterns, &policy->dlp.canaries[i], compiled->canaries[i], problem));
    TRY(add_credentials(patterns, compiled, baseline != NULL, problem));
    return patterns_seal(patterns);
}

static result load_compiled_tools(struct compiled_policy *compiled,
                                  const struct compiled_policy_options *options, struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    TRY(compiled_tools_new(policy, &compiled->compiled_tools, problem));
    for (size_t i = 0; i < policy->approver_count; i++) {
        CLEANUP(buf_wipe) struct buf pem = { 0 };
        TRY(secret_source_read(&policy->approvers[i], APPROVER_MAX_BYTES, &options->sources, &pem, problem));
        TRY(compiled_tools_add_approver(compiled->compiled_tools, &policy->approvers[i], buf_slice(&pem),
                                        problem));
    }
    return OK;
}

static result load_canaries(struct compiled_policy *compiled, const struct compiled_policy_options *options,
                            struct problem *problem)
{
    const struct policy_dlp *dlp = &compiled->policy->dlp;
    compiled->canaries = ARENA_NEW(&compiled->arena, slice, dlp->canary_count);
    if (!compiled->canaries)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < dlp->canary_count; i++) {
        CLEANUP(buf_wipe) struct buf value = { 0 };
        TRY(secret_load(&dlp->canaries[i], CANARY_MAX_BYTES, options, &value, problem));
        TRY(arena_copy(&compiled->arena, buf_slice(&value), &compiled->canaries[i]));
    }
    return OK;
}

/* A conversation that is resumed after a restart gets the same stand-ins. */
static void choose_stand_in_key(struct compiled_policy *compiled, const struct digest *key)
{
    if (!key) {
        random_fill(&compiled->stand_in_key, sizeof compiled->stand_in_key);
        return;
    }
    struct digest own = hash_hmac(digest_slice(key), S("stand-ins of")); /* no task id has a space */
    compiled->stand_in_key = hash_hmac(digest_slice(&own), slice_of(compiled->policy->task_id));
}

static const struct compiled_policy *find_server(const struct compiled_policy *compiled, const char *name)
{
    const struct policy_server *server =
        compiled ? policy_find_server(compiled->policy, slice_of(name)) : NULL;
    return server ? compiled->servers[server - compiled->policy->servers] : NULL;
}

static result load_servers(struct compiled_policy *compiled, const struct compiled_policy_options *options,
                           struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    compiled->servers =
        (struct compiled_policy **)arena_zeroed(&compiled->arena, policy->server_count, sizeof(void *));
    if (!compiled->servers)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < policy->server_count; i++) {
        struct compiled_policy_options own = *options;
        own.previous = find_server(options->previous, policy->servers[i].name);
        TRY(compiled_policy_new(&compiled->servers[i]));
        struct compiled_policy *server = compiled->servers[i];
        TRY(policy_for_server(policy, &policy->servers[i], &server->policy));
        choose_stand_in_key(server, options->key);
        TRY(credentials_load(server, &own, problem));
        TRY(load_compiled_tools(server, &own, problem));
    }
    return OK;
}

static result fill(struct compiled_policy *compiled, const struct compiled_policy_options *options,
                   struct problem *problem)
{
    compiled->has_password = compiled->policy->identity.has_token;
    compiled->password = compiled->policy->identity.token_sha256;
    choose_stand_in_key(compiled, options->key);
    TRY(credentials_load(compiled, options, problem));
    TRY(load_compiled_tools(compiled, options, problem));
    TRY(load_canaries(compiled, options, problem));
    return load_servers(compiled, options, problem);
}

/* The patterns belong to a borrower of what was loaded, so that they and their baseline's are freed once the
 * task has a new baseline. */
static result compile_under(const struct compiled_policy *loaded, const struct policy *policy,
                            const struct baseline *baseline, struct compiled_policy **out,
                            struct problem *problem)
{
    struct compiled_policy *compiled;
    TRY(compiled_policy_borrow(loaded, &compiled));
    compiled->policy = policy_retain(policy);
    result outcome = compile_patterns(compiled, baseline, problem);
    if (failed(outcome))
        compiled_policy_release(compiled);
    else
        *out = compiled;
    return outcome;
}

result compiled_policy_from_policy(const struct policy *policy, const struct compiled_policy_options *options,
                                   struct compiled_policy **out, struct problem *problem)
{
    INVARIANT(policy->baseline == baseline_policy(options->baseline));
    struct compiled_policy *loaded;
    TRY(explained(services_load(), policy->task_id, problem));
    TRY(explained(compiled_policy_new(&loaded), policy->task_id, problem));
    loaded->policy = policy_retain(policy);
    result outcome = fill(loaded, options, problem);
    if (!failed(outcome))
        outcome = compile_under(loaded, policy, options->baseline, out, problem);
    compiled_policy_release(loaded);
    return explained(outcome, policy->task_id, problem);
}

static result extend_patterns(struct compiled_policy *copy, struct patterns *base,
                              const struct file_secrets *secrets)
{
    TRY(base ? patterns_extend(base, &copy->own_patterns) : patterns_new(&copy->own_patterns));
    copy->patterns = copy->own_patterns;
    TRY(patterns_add_file_secrets(copy->own_patterns, secrets));
    return patterns_seal(copy->own_patterns);
}

result compiled_policy_with_file_secrets(const struct compiled_policy *compiled,
                                         const struct file_secrets *secrets, struct compiled_policy **out,
                                         struct problem *problem)
{
    struct compiled_policy *copy;
    TRY(explained(compiled_policy_borrow(compiled, &copy), compiled->policy->task_id, problem));
    copy->policy = policy_retain(compiled->policy);
    result outcome = extend_patterns(copy, compiled->own_patterns, secrets);
    if (failed(outcome))
        compiled_policy_release(copy);
    else
        *out = copy;
    return explained(outcome, compiled->policy->task_id, problem);
}

result compiled_policy_rebase(const struct compiled_policy *compiled, const struct baseline *baseline,
                              struct compiled_policy **out, struct problem *problem)
{
    const struct policy *policy;
    TRY(policy_rebase(compiled->policy, baseline->policy, &policy, problem));
    result outcome = compile_under(compiled, policy, baseline, out, problem);
    policy_release(policy);
    return explained(outcome, compiled->policy->task_id, problem);
}

/* Links are not resolved, because Kubernetes updates a volume by switching them. */
static result folder_of(const char *path, char out[PATH_MAX], struct problem *problem)
{
    TRY(path_make_absolute(path, out, problem));
    char *slash = strrchr(out, '/');
    slash[slash == out] = '\0';
    return OK;
}

result policy_from_text(const char *path, slice text, const struct policy *baseline,
                        const struct policy **out, struct problem *problem)
{
    char folder[PATH_MAX];
    TRY(folder_of(path, folder, problem));
    struct policy_text source = { text, path, folder };
    return explained(policy_parse(&source, baseline, out, problem), path, problem);
}

result compiled_policy_from_text(const char *path, slice text, const struct compiled_policy_options *options,
                                 struct compiled_policy **out, struct problem *problem)
{
    const struct policy *policy;
    TRY(policy_from_text(path, text, baseline_policy(options->baseline), &policy, problem));
    result outcome = compiled_policy_from_policy(policy, options, out, problem);
    policy_release(policy);
    return outcome;
}

result compiled_policy_load(const char *path, const struct compiled_policy_options *options,
                            struct compiled_policy **out, struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(file_read(path, POLICY_MAX_BYTES, &text, problem));
    return compiled_policy_from_text(path, buf_slice(&text), options, out, problem);
}

result compiled_policy_from_rules(const char *const *rules, size_t count,
                                  const struct compiled_policy_options *options, struct compiled_policy **out,
                                  struct problem *problem)
{
    const struct policy *policy;
    TRY(explained(policy_from_rules(rules, count, baseline_policy(options->baseline), &policy, problem),
                  "--allow", problem));
    result outcome = compiled_policy_from_policy(policy, options, out, problem);
    policy_release(policy);
    return outcome;
}

result baseline_policy_from_text(const char *path, slice text, const struct policy **out,
                                 struct problem *problem)
{
    char folder[PATH_MAX];
    TRY(folder_of(path, folder, problem));
    return policy_parse_baseline(&(struct policy_text){ text, path, folder }, out, problem);
}

static result baseline_fill(struct baseline *baseline, const char *path, slice text,
                            const struct compiled_policy_options *options, struct problem *problem)
{
    TRY(baseline_policy_from_text(path, text, &baseline->policy, problem));
    const struct policy_dlp *dlp = &baseline->policy->dlp;
    TRY(patterns_new(&baseline->patterns));
    TRY(add_patterns(baseline->patterns, baseline->policy, problem));
    for (size_t i = 0; i < dlp->canary_count; i++) {
        CLEANUP(buf_wipe) struct buf value = { 0 };
        TRY(secret_load(&dlp->canaries[i], CANARY_MAX_BYTES, options, &value, problem));
        TRY(add_canary(baseline->patterns, &dlp->canaries[i], buf_slice(&value), problem));
    }
    return patterns_seal(baseline->patterns);
}

result baseline_from_text(const char *path, slice text, const struct compiled_policy_options *options,
                          struct baseline **out, struct problem *problem)
{
    struct baseline *baseline = NEW(struct baseline);
    result outcome = baseline ? baseline_fill(baseline, path, text, options, problem) : FAIL(ERR_MEMORY);
    if (failed(outcome))
        baseline_free(baseline);
    else
        *out = baseline;
    return explained(outcome, path, problem);
}

result baseline_load(const char *path, const struct compiled_policy_options *options, struct baseline **out,
                     struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(file_read(path, POLICY_MAX_BYTES, &text, problem));
    return baseline_from_text(path, buf_slice(&text), options, out, problem);
}

const struct policy *baseline_policy(const struct baseline *baseline)
{
    return baseline ? baseline->policy : NULL;
}

void baseline_free(struct baseline *baseline)
{
    if (!baseline)
        return;
    patterns_free(baseline->patterns);
    policy_release(baseline->policy);
    memory_free(baseline);
}

static bool is_policy_name(const char *name)
{
    const char *dot = strrchr(name, '.');
    return name[0] != '.' && dot &&
           (strcasecmp(dot, ".yaml") == 0 || strcasecmp(dot, ".yml") == 0 || strcasecmp(dot, ".json") == 0);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Appends a pointer to each path. */
static result list_folder(DIR *folder, const char *path, struct arena *arena, struct buf *paths)
{
    const char *slash = slice_ends(slice_of(path), S("/")) ? "" : "/";
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_type == DT_DIR || !is_policy_name(entry->d_name))
            continue;
        const char *file = arena_format(arena, "%s%s%s", path, slash, entry->d_name);
        TRY(file ? buf_put(paths, slice_at((const void *)&file, sizeof file)) : FAIL(ERR_MEMORY));
    }
    return OK;
}

result compiled_policy_each_file(const char *path, result (*found)(void *context, const char *file),
                                 void *context, struct problem *problem)
{
    DIR *folder = monitor_opendir(path);
    if (!folder && errno == ENOTDIR)
        return found(context, path);
    if (!folder)
        return problem_set(problem, errno == ENOENT ? ERR_MISSING : ERR_SYSTEM, "%s: %s", path,
                           strerror(errno));
    CLEANUP(arena_free) struct arena arena = { 0 };
    CLEANUP(buf_free) struct buf list = { 0 };
    result outcome = list_folder(folder, path, &arena, &list);
    closedir(folder);
    TRY(explained(outcome, path, problem));
    const char **paths = (const char **)list.ptr;
    size_t count = list.len / sizeof *paths;
    if (count > 0)
        qsort((void *)paths, count, sizeof *paths, compare_paths);
    for (size_t i = 0; i < count; i++)
        TRY(found(context, paths[i]));
    return OK;
}
