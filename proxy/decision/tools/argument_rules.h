/* The check of a call against its tool's `arguments` rules. */
#pragma once
#include "proxy/decision/tool_call.h"

/* Failure fills the denial. */
MUST_USE result argument_rules_judge(struct call_decision *decided, bool is_built_in);
