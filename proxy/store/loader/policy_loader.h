/* Loads a policy, with the files and environment variables that it names, and compiles it. */
#pragma once
#include "base/buf.h"
#include "proxy/store/loader/secret_source.h"
#include "proxy/task/compiled_policy.h"

struct baseline;
struct file_secrets;
struct key_signer;

struct compiled_policy_options {
    const struct baseline *baseline; /* or NULL */
    const struct digest *key; /* state_key() for STATE_KEY_PLACEHOLDERS; NULL if no placeholder is shown */

    /* The compiled policy that this one replaces, or NULL. Its placeholders are kept, since clients hold
     * them, and its credential values remain secrets after they are rotated out. */
    const struct compiled_policy *previous;

    /* For commands that send nothing: skip a credential or canary whose file or variable cannot be read. A
     * proxy rejects such a policy. */
    bool secrets_optional;

    struct key_signer
        *keys; /* checks the private keys that the policy names; with NULL they are left alone */

    /* With no fetcher, a secret from a command or from Vault is absent, which is no error. */
    struct source_access sources;
};

/* An error message starts with the file, and its line and column if known, and quotes no secret. */
MUST_USE result baseline_load(const char *path, const struct compiled_policy_options *options,
                              struct baseline **out, struct problem *problem);
void baseline_free(
    struct baseline *baseline); /* accepts NULL; compiled policies do not need it once they are made */

const struct policy *baseline_policy(const struct baseline *baseline); /* NULL for NULL */

/* The same for text that was read from `path` earlier. */
MUST_USE result baseline_from_text(const char *path, slice text,
                                   const struct compiled_policy_options *options, struct baseline **out,
                                   struct problem *problem);

/* The caller releases `*out` with compiled_policy_release(). */
MUST_USE result compiled_policy_load(const char *path, const struct compiled_policy_options *options,
                                     struct compiled_policy **out, struct problem *problem);

/* The same for text that was read from `path` earlier. */
MUST_USE result compiled_policy_from_text(const char *path, slice text,
                                          const struct compiled_policy_options *options,
                                          struct compiled_policy **out, struct problem *problem);

/* The same for a policy that has been parsed, with the baseline of `options`. Takes its own reference. */
MUST_USE result compiled_policy_from_policy(const struct policy *policy,
                                            const struct compiled_policy_options *options,
                                            struct compiled_policy **out, struct problem *problem);

/* Recompiles `compiled` under another baseline, without reading any file again. */
MUST_USE result compiled_policy_rebase(const struct compiled_policy *compiled,
                                       const struct baseline *baseline, struct compiled_policy **out,
                                       struct problem *problem);

/* A copy of `compiled` with the work folder's secrets added to its patterns. */
MUST_USE result compiled_policy_with_file_secrets(const struct compiled_policy *compiled,
                                                  const struct file_secrets *secrets,
                                                  struct compiled_policy **out, struct problem *problem);

/* Parses the policy without compiling it. Its relative paths start at the folder of `path`. */
MUST_USE result policy_from_text(const char *path, slice text, const struct policy *baseline,
                                 const struct policy **out, struct problem *problem);
MUST_USE result baseline_policy_from_text(const char *path, slice text, const struct policy **out,
                                          struct problem *problem);

/* From --allow rules; with none, the built-in policy. */
MUST_USE result compiled_policy_from_rules(const char *const *rules, size_t count,
                                           const struct compiled_policy_options *options,
                                           struct compiled_policy **out, struct problem *problem);

/* Calls `found` for `path` if it is not a folder, or else for each *.yaml, *.yml and *.json file directly in
 * it, in order of name. Skips hidden files. Stops at the first failure. */
MUST_USE result compiled_policy_each_file(const char *path, result (*found)(void *context, const char *file),
                                          void *context, struct problem *problem);
