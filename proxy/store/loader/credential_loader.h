/* The part of the policy loader that reads secrets and chooses placeholders. */
#pragma once
#include "proxy/store/loader/policy_loader.h"

/* Leaves `out` empty only where `options` let the secret be absent. */
MUST_USE result secret_load(const struct policy_source *source, size_t limit,
                            const struct compiled_policy_options *options, struct buf *out,
                            struct problem *problem);

/* Fills the compiled policy's `credentials` and `mask`. */
MUST_USE result credentials_load(struct compiled_policy *compiled,
                                 const struct compiled_policy_options *options, struct problem *problem);
