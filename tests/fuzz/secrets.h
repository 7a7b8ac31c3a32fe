/* What the scanner's targets share. */
#pragma once
#include "tests/fuzz/fuzz.h"
#include "tests/unit/dlp/trial.h"

/* With the built-in patterns, CANARY and NEEDLE_REGEX. */
struct scan_options secrets_options(enum scan_mode mode);

extern wrapper *const secrets_layers[];
extern const size_t secrets_layer_count;
