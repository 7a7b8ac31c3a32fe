/* The one place that allocates. Every call may return NULL. */
#pragma once
#include "base/result.h"

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))

MUST_USE void *memory_new(size_t size);
MUST_USE void *memory_zeroed(size_t count, size_t size);
MUST_USE void *memory_resize(void *old, size_t size); /* `old` stays valid on failure */
void memory_free(void *memory);                       /* accepts NULL */

/* For fault tests: on this thread, the allocation `count` from now fails; 0 turns that off.
 * Returns what was left of the previous count. */
size_t memory_fail_after(size_t count);
