#include "proxy/cli/support/policy_set.h"

#include "proxy/keys/private_keys.h"
#include "proxy/store/file.h"

#include "proxy/task/task_owner.h"
#include "proxy/task/task_table.h"

#include <jansson.h>
#include <stdio.h>

struct loading {
    struct policy_set *set;
    struct compiled_policy_options options;
    struct problem problem;
    struct buf rules; /* --allow's values, as `const char *` */
};

size_t policy_set_count(const struct policy_set *set)
{
    return set->compiled_policies.len / sizeof(struct compiled_policy *);
}

const struct compiled_policy *policy_set_at(const struct policy_set *set, size_t index)
{
    return ((const struct compiled_policy *const *)(const void *)set->compiled_policies.ptr)[index];
}

const struct compiled_policy *policy_set_find(const struct policy_set *set, slice task)
{
    const json_t *index = json_object_getn(set->by_task, (const char *)task.ptr, task.len);
    return index ? policy_set_at(set, (size_t)json_integer_value(index)) : NULL;
}

void policy_set_free(struct policy_set *set)
{
    for (size_t i = 0; i < policy_set_count(set); i++)
        compiled_policy_release(policy_set_at(set, i));
    buf_free(&set->compiled_policies);
    json_decref(set->by_task);
    baseline_free(set->baseline);
}

/* The line starts with the file and position, as editors and CI expect. */
static void report(struct loading *loading, result outcome)
{
    if (!failed(outcome))
        return;
    fprintf(stderr, "%s\n", outcome.code == ERR_MEMORY ? error_text(ERR_MEMORY) : loading->problem.text);
    loading->set->faults++;
}

static result keep(struct policy_set *set, struct compiled_policy *compiled)
{
    const char *task = compiled->policy->task_id;
    json_int_t index = (json_int_t)policy_set_count(set);
    if (failed(buf_put(&set->compiled_policies, slice_at(&compiled, sizeof(struct compiled_policy *))))) {
        compiled_policy_release(compiled);
        return FAIL(ERR_MEMORY);
    }
    if (!json_object_get(set->by_task, task) && json_object_set_new(set->by_task, task, json_integer(index)))
        return FAIL(ERR_MEMORY);
    return OK;
}

/* Releases `own`. */
static result keep_extended(struct loading *loading, const struct policy *own)
{
    struct policy_additions additions = *loading->set->additions;
    additions.rules = (const void *)loading->rules.ptr;
    additions.rule_count = loading->rules.len / sizeof(const char *);
    const struct policy *policy;
    struct compiled_policy *compiled = NULL;
    result outcome = policy_extend(own, &additions, &policy, &loading->problem);
    policy_release(own);
    TRY(outcome);
    outcome = compiled_policy_from_policy(policy, &loading->options, &compiled, &loading->problem);
    policy_release(policy);
    return failed(outcome) ? outcome : keep(loading->set, compiled);
}

/* With no `path`, the policy has the additions alone. */
static result load_extended(struct loading *loading, const char *path)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct policy *baseline = baseline_policy(loading->set->baseline), *own;
    if (path) {
        TRY(file_read(path, POLICY_MAX_BYTES, &text, &loading->problem));
        TRY(policy_from_text(path, buf_slice(&text), baseline, &own, &loading->problem));
    } else {
        TRY(policy_parse(&(struct policy_text){ S("task_id: default"), POLICY_FLAGS }, baseline, &own,
                         &loading->problem));
    }
    return keep_extended(loading, own);
}

static result load_plain(struct loading *loading, const char *path)
{
    struct compiled_policy *compiled = NULL;
    TRY(path ? compiled_policy_load(path, &loading->options, &compiled, &loading->problem)
             : compiled_policy_from_rules((const void *)loading->rules.ptr,
                                          loading->rules.len / sizeof(const char *), &loading->options,
                                          &compiled, &loading->problem));
    return keep(loading->set, compiled);
}

/* With no `path`, loads the policy that the flags make. */
static result load_file(void *context, const char *path)
{
    struct loading *loading = context;
    report(loading, loading->set->additions ? load_extended(loading, path) : load_plain(loading, path));
    return OK;
}

static result join(struct task_table *table, struct shared_limits *shared_limits,
                   const struct compiled_policy *compiled, struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    struct task *task = task_table_find(table, slice_of(policy->task_id));
    if (task) {
        const struct compiled_policy *other = task_pin(task);
        result refused = place_fail(policy->place, problem, "there is a task '%s' already, from %s",
                                    policy->task_id, other->policy->place.file);
        compiled_policy_release(other);
        task_release(task);
        return refused;
    }
    TRY(task_table_check(table, compiled, S(""), problem));
    TRY(task_new(compiled, shared_limits, &(struct task_record){ 0 }, &task));
    result outcome = task_table_put(table, task, compiled);
    task_release(task);
    return outcome;
}

/* Applies the checks that `serve` makes across policies, to those from `first` on. */
static void check_together(struct loading *loading, size_t first)
{
    struct shared_limits shared_limits = { 0 };
    struct task_table *table = NULL;
    report(loading, task_table_new(&table));
    for (size_t i = first; table && i < policy_set_count(loading->set); i++)
        report(loading, join(table, &shared_limits, policy_set_at(loading->set, i), &loading->problem));
    task_table_free(table);
}

static void load_path(struct loading *loading, const char *path)
{
    size_t first = policy_set_count(loading->set);
    size_t faults = loading->set->faults;
    report(loading, compiled_policy_each_file(path, load_file, loading, &loading->problem));
    if (first == policy_set_count(loading->set) && faults == loading->set->faults)
        report(loading, problem_set(&loading->problem, ERR_MISSING,
                                    "%s: no .yaml, .yml or .json file is in this folder", path));
    check_together(loading, first);
}

void policy_set_load(struct policy_set *set, const struct args *args)
{
    struct loading loading = { set, { .secrets_optional = true, .keys = private_keys_local() } };
    const char *baseline = args_value(args, "baseline");
    set->by_task = json_object();
    if (baseline)
        report(&loading, baseline_load(baseline, &loading.options, &set->baseline, &loading.problem));
    if (set->faults > 0)
        return;
    loading.options.baseline = set->baseline;
    for (const struct setting *setting = args->settings; setting; setting = setting->next)
        if (strcmp(setting->name, "allow") == 0)
            report(&loading, buf_put(&loading.rules, slice_at(&setting->value, sizeof setting->value)));
    for (const struct setting *setting = args->settings; setting; setting = setting->next)
        if (strcmp(setting->name, "policy") == 0)
            load_path(&loading, setting->value);
    if (!args_has(args, "policy") || (args_has(args, "allow") && !set->additions))
        report(&loading, load_file(&loading, NULL));
    buf_free(&loading.rules);
}

result policy_set_choose(const struct policy_set *set, const char *task, const struct compiled_policy **out,
                         struct problem *problem)
{
    if (!task && policy_set_count(set) > 1)
        return problem_set(problem, ERR_INVALID, "there are %zu policies; choose one with --task",
                           policy_set_count(set));
    *out = task ? policy_set_find(set, slice_of(task)) : policy_set_at(set, 0);
    return *out ? OK : problem_set(problem, ERR_MISSING, "no policy has the task_id '%s'", task);
}
