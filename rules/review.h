/* What is valid in a policy but is probably not what its author meant. */
#pragma once
#include "rules/policy.h"

/* Calls `warn` for each such thing, with one line of text. */
void policy_review(const struct policy *policy,
                   void (*warn)(void *context, struct place place, const char *text), void *context);

/* Whether it covers a public suffix or a shared store, where a stranger can set up a receiver. */
bool rule_is_open_to_anyone(const struct rule *rule);
