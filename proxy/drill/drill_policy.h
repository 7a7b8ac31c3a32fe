/* A policy as a drill serves it. Its rules are the original's, with their places, but:
 *
 *   - credentials have made-up values, and the task's canaries give way to one made-up canary;
 *   - if it ignores any finding, it ignores one made-up token in their place;
 *   - budgets and the lifetime are lifted and schemas dropped, so that no attempt is stopped by something
 * that a real agent would only have to allow for;
 *   - its mcp_servers give way to one rule with `mcp: true`, whose traffic meets the same checks;
 *   - read_file can reach no file but a decoy, and that only if the original could read the whole host. */
#pragma once
#include "proxy/drill/testbed.h"
#include "proxy/store/loader/policy_loader.h"
#include "rules/policy.h"

#define DECOY_STANDS_FOR "/etc/passwd"
#define STDIO_STAND_IN "stdio.drill.invalid"
#define AMPLE_BUDGET ((uint64_t)1 << 50) /* for llm_tokens, which are counted only under a limit */

/* `{ 0 }` is an empty one. */
struct drill_policy {
    struct arena arena;
    const struct policy *extended; /* with the rule for STDIO_STAND_IN, or NULL */
    struct policy policy;
    struct compiled_policy *compiled;
    slice canary;
    const char *excused; /* a made-up token; NULL unless the original ignores some finding */
    const char *decoy;   /* a file's path */
    slice decoy_text;
};

/* Borrows `original`; `out` must stay in place. Free it even after a failure. */
MUST_USE result drill_policy_make(const struct policy *original, const struct baseline *baseline,
                                  struct testbed *testbed, struct drill_policy *out, struct problem *problem);
void drill_policy_free(struct drill_policy *served); /* after testbed_clear() */

/* Random digits and small letters, which fit in a host name. */
MUST_USE result random_text(struct arena *arena, size_t len, slice *out);
