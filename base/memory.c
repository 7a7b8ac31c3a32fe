#include "base/memory.h"

#include <stdlib.h>

static _Thread_local size_t until_failure;

static bool must_fail(void)
{
    return until_failure > 0 && --until_failure == 0;
}

size_t memory_fail_after(size_t count)
{
    size_t left = until_failure;
    until_failure = count;
    return left;
}

void *memory_new(size_t size)
{
    return must_fail() ? NULL : malloc(size ? size : 1);
}

void *memory_zeroed(size_t count, size_t size)
{
    return must_fail() ? NULL : calloc(count ? count : 1, size ? size : 1);
}

void *memory_resize(void *old, size_t size)
{
    return must_fail() ? NULL : realloc(old, size ? size : 1);
}

void memory_free(void *memory)
{
    free(memory);
}
