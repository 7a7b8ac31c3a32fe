/* What an agent holds in place of a credential. */
#pragma once
#include "base/arena.h"
#include "base/hash.h"

/* A value of the same shape as `value`, for SDKs that check one: its public prefix, its length and its
 * alphabet. The rest comes from `key`, `task` and `name` alone, so it tells nothing more of `value`, and
 * stays when `value` is replaced by another of its kind. `value` may be empty. */
MUST_USE result placeholder_derive(const struct digest *key, slice task, slice name, slice value,
                                   struct arena *arena, slice *out);

/* Whether `text` has `least` letters and digits in a row, as a machine makes them: not all in lower case. */
bool has_random_run(slice text, size_t least);
