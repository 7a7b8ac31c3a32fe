/* Counts down a number that it shares with a test, in the file that COUNTDOWN names. The allocation that
 * brings it to zero fails, on whichever thread. */
#include "base/memory.h"
#include "proxy/export/exporter.h"
#include "proxy/server/handover.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* harness/allocations.py has the same layout. */
static struct {
    _Atomic int64_t left;
    _Atomic int64_t deferred; /* becomes `left` when a take-over or an export begins, after the start-up */
} *countdown;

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
    return atomic_fetch_sub(&countdown->left, 1) == 1;
}

static void begin_deferred(void)
{
    if (countdown->deferred)
        countdown->left = atomic_exchange(&countdown->deferred, 0);
}

/* The linker puts each __wrap_ function in the place of the real one. */
__typeof__(handover_open) __real_handover_open, __wrap_handover_open;
__typeof__(export_run) __real_export_run, __wrap_export_run;

result __wrap_handover_open(struct task_manager *manager, const char *state, struct handover **out,
                            struct problem *problem)
{
    begin_deferred();
    return __real_handover_open(manager, state, out, problem);
}

result __wrap_export_run(const struct export_options *options, struct problem *problem)
{
    begin_deferred();
    return __real_export_run(options, problem);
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
