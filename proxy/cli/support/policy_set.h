/* The policies that a command line names, loaded as `serve` loads them, for commands that send nothing:
 * credentials and canaries may be absent. */
#pragma once
#include "proxy/cli/flags/config.h"
#include "proxy/store/loader/policy_loader.h"
#include "rules/policy.h"

/* clang-format off */
#define POLICY_SET_FLAGS \
    CONFIG_FLAG, \
    { "policy", "FILE|DIR", "A task's policy, or a folder of them", true }, \
    { "allow", "RULE", "A policy from the command line: pypi.org, preset:npm", true }, \
    { "baseline", "FILE", "A policy for every task: deny rules, patterns, limits, minimum isolation" }
/* clang-format on */

/* `{ 0 }` is an empty one. */
struct policy_set {
    /* Or NULL; borrowed. If the caller sets it, each policy gains these and --allow's rules, as in `run`. */
    const struct policy_additions *additions;

    struct baseline *baseline;
    struct buf compiled_policies; /* of `struct compiled_policy *` */
    struct json_t *by_task;       /* a task's id -> the index of its first compiled policy */
    size_t faults;                /* the number of errors, each reported on stderr */
};

/* Loads --baseline, --policy and --allow, or with neither of the last two the built-in policy.
 * It goes on past a bad policy, so that one run reports them all. */
void policy_set_load(struct policy_set *set, const struct args *args);
void policy_set_free(struct policy_set *set); /* suits CLEANUP */

size_t policy_set_count(const struct policy_set *set);
const struct compiled_policy *policy_set_at(const struct policy_set *set, size_t index);
const struct compiled_policy *policy_set_find(const struct policy_set *set, slice task); /* or NULL */

/* The policy that --task names; if `task` is NULL, the only one. */
MUST_USE result policy_set_choose(const struct policy_set *set, const char *task,
                                  const struct compiled_policy **out, struct problem *problem);
