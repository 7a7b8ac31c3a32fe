/* Everything that one version of a task's policy means, compiled. It never changes once it is shared, so any
 * thread may read it; an exchange pins one for its whole life. proxy/store/loader/policy_loader.h makes them.
 */
#pragma once
#include "base/arena.h"
#include "base/hash.h"

#include <stdatomic.h>

#define CREDENTIAL_RETIRED_MAX 4 /* for each of its sources */

struct mask;
struct patterns;
struct policy;
struct policy_credential;
struct policy_server;
struct policy_source;
struct compiled_tools;

/* One of the policy's `credentials`, loaded. Each slice is followed by a NUL. */
struct credential {
    const struct policy_credential *rule; /* its name and hosts */
    slice *secrets; /* one for each of rule->sources; empty for a private key, and where one may be absent */
    slice value;    /* the one for rule->from */
    slice placeholder;
    slice id_placeholder; /* for an AWS key's id; `placeholder` is then for its secret */
    slice derived;        /* the placeholder as derived from the present value alone, which a launcher does */

    /* The other values that must not reach the task: those of its other sources, and then those from before
     * the latest rotations, newest first, which may still be valid. */
    slice *hidden;
    size_t hidden_count;
};

/* What `source`, one of the credential's own, held when it was loaded. Empty for NULL. */
slice credential_secret(const struct credential *credential, const struct policy_source *source);

/* A secret that a task came by while it ran; see task_secrets.h. */
struct runtime_secret {
    const char *name; /* for findings */
    slice value;
    slice placeholder; /* what the task holds in its place; may be empty */
};

#define CREDENTIAL_MAX_VARIABLES 6

/* One of the variables that a task gets for a credential. `text` is followed by a NUL. */
struct credential_variable {
    const char *name;
    slice text; /* a placeholder, or a setting */
    slice real; /* what a placeholder stands for, if the task could come across that */
};

size_t credential_variables(const struct credential *credential,
                            struct credential_variable out[CREDENTIAL_MAX_VARIABLES]); /* returns the count */

struct compiled_policy {
    atomic_size_t holders;
    uint64_t serial; /* no other in the process has the same */
    struct arena arena;
    const struct policy *policy;     /* with the baseline folded in */
    const struct patterns *patterns; /* built in, the team's, canaries and the credentials' real values */
    struct patterns *own_patterns;   /* the same, or NULL where the built-in set is all there is */

    /* What was loaded for this policy, or NULL if this is that. It is held, and owns the next four groups. */
    const struct compiled_policy *lender;

    slice *canaries; /* the values of the policy's own; empty where one may be absent and is */

    struct credential *credentials;
    size_t credential_count;
    struct mask *mask; /* of the real values; NULL if there are none */

    struct compiled_tools *compiled_tools; /* the tools' schemas, and the approvers' keys */

    /* One for each of the policy's servers, with its credentials and no patterns. */
    struct compiled_policy **servers;

    struct runtime_secret *secrets; /* newest first; `patterns` and `mask` cover them */
    size_t secret_count;
    const struct compiled_policy *without_secrets; /* held; NULL with none, and nothing put back */
    struct mask *own_mask;                         /* the same as `mask` if there are any */

    struct digest stand_in_key; /* the same for a task id on every load */

    bool has_password;      /* the policy's `token_sha256`, or one that `task add` made */
    struct digest password; /* its SHA-256 */
};

/* An empty compiled policy with one holder, for the loader to fill. It frees each member that is set. */
MUST_USE result compiled_policy_new(struct compiled_policy **out);

/* One that shares all that `compiled` loaded, and has no policy, patterns or run-time secrets yet. */
MUST_USE result compiled_policy_borrow(const struct compiled_policy *compiled, struct compiled_policy **out);

/* For the traffic of one of its policy's servers. The patterns are the task's. */
MUST_USE result compiled_policy_for_server(const struct compiled_policy *compiled,
                                           const struct policy_server *server, struct compiled_policy **out);

static inline const struct compiled_policy *compiled_policy_as_loaded(const struct compiled_policy *compiled)
{
    return compiled->without_secrets ? compiled->without_secrets : compiled;
}

const struct compiled_policy *compiled_policy_hold(const struct compiled_policy *compiled); /* returns it */
void compiled_policy_release(
    const struct compiled_policy *compiled); /* the last one wipes the real values; accepts NULL */
