/* Counts down a number that it shares with a test, in the file that COUNTDOWN names. The allocation that
 * brings it to zero fails, on whichever thread. */
#include "base/memory.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic int64_t *countdown;

__attribute__((constructor)) static void share_countdown(void)
{
    const char *path = getenv("COUNTDOWN");
    INVARIANT(path);
    int file = open(path, O_RDWR);
    countdown = mmap(NULL, sizeof *countdown, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    INVARIANT(countdown != MAP_FAILED);
    close(file);
}

static bool must_fail(void)
{
    return atomic_fetch_sub(countdown, 1) == 1;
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
