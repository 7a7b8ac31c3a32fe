/* The checks on a call of a built-in tool before it is executed. A call that fails has filled the denial. */
#pragma once
#include "proxy/decision/tool_call.h"

/* Reads the call's argument into `target`; for a memory tool, all its parameters as JSON. */
MUST_USE result built_in_read(struct call_decision *decided);

/* Whether allow_paths, allow_domains or allow_binaries takes that target. */
MUST_USE result built_in_judge(struct call_decision *decided);
