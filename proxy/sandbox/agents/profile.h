/* `run --agent`: what a coding agent needs in order to work in a sandbox. Each agent has a YAML file in this
 * folder, and common.yaml explains their keys. Everything here lasts as long as the process. */
#pragma once
#include "proxy/sandbox/plan.h"
#include "proxy/task/compiled_policy.h"
#include "rules/policy.h"
#include "rules/yaml/document.h"

struct profile {
    const char *name; /* also its program's */
    const struct node *data, *common;
    const char *host_folder; /* where the user's own settings and login are */
    const char *base_url;    /* the vendor's, or the user's gateway */
    bool has_gateway, is_cleartext;
    const char *repository;            /* OWNER/NAME, if the task may push there; else NULL */
    struct policy_additions additions; /* the caller adds --allow's rules */
};

bool profile_exists(const char *name);
const char *profile_key_variable(const struct profile *profile); /* the one that the user has set, or NULL */

/* Reads the user's environment, and the remote of the repository that `folder` is in. */
MUST_USE result profile_open(struct profile *profile, const char *name, const char *folder,
                             struct problem *problem);

/* The command that an agent prints as it exits would run on the host, which lacks the conversation. */
void profile_advise_resuming(const struct profile *profile);

/* Before the plan has any share: hides the user's login, and asks for a back end that has their programs. */
void profile_start_plan(const struct profile *profile, struct plan *plan);

/* Call once the plan is otherwise complete. Puts the program before its arguments, and adds its variables,
 * settings and history, which is kept in `state`. Fails if `compiled` has no key for the agent, or the host
 * lacks the program. */
MUST_USE result profile_finish_plan(const struct profile *profile, const struct compiled_policy *compiled,
                                    const char *state, struct plan *plan, struct problem *problem);
