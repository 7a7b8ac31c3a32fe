/* What the scanner's targets share. */
#pragma once
#include "tests/fuzz/fuzz.h"
#include "tests/unit/dlp/trial.h"

/* With the built-in patterns, CANARY and NEEDLE_REGEX. */
struct scan_options secrets_options(enum scan_mode mode);

/* Whether a limit on work or on unpacked bytes ended either. Small blocks spend both at another rate. */
bool secrets_cost_too_much(const struct trial *whole, const struct trial *small_blocks);

extern wrapper *const secrets_layers[];
extern const size_t secrets_layer_count;
