/* A policy as it takes effect, in one spelling: presets expanded, the baseline folded in, defaults filled in,
 * lists sorted. It is itself a policy. It leaves out `tests`, and where anything was written. */
#pragma once
#include "rules/policy.h"

MUST_USE struct json_t *policy_normal_form(const struct policy *policy); /* NULL without memory */
