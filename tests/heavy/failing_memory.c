/* Counts down a number that it shares with a test, in the file that COUNTDOWN names. The allocation that
 * brings it to zero fails, on whichever thread. */
#include "base/memory.h"
#include "proxy/export/exporter.h"
#include "proxy/net/notifier.h"
#include "proxy/sandbox/writeback/writeback.h"
#include "proxy/server/handover.h"
#include "proxy/server/secrets/request.h"
#include "proxy/server/secrets/runner.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* harness/allocations.py has the same layout. */
static struct {
    _Atomic int64_t left;
    _Atomic int64_t deferred; /* becomes `left` when one of the functions that are wrapped below is called */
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
__typeof__(writeback_run) __real_writeback_run, __wrap_writeback_run;
__typeof__(notifier_post) __real_notifier_post, __wrap_notifier_post;
__typeof__(secret_request_read) __real_secret_request_read, __wrap_secret_request_read;
__typeof__(secret_runner_receive) __real_secret_runner_receive, __wrap_secret_runner_receive;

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

bool __wrap_writeback_run(const struct sandbox *sandbox)
{
    begin_deferred();
    return __real_writeback_run(sandbox);
}

void __wrap_notifier_post(struct notifier *notifier, const struct approval_notice *notice)
{
    begin_deferred();
    __real_notifier_post(notifier, notice);
}

result __wrap_secret_request_read(slice bytes, struct secret_request *out)
{
    begin_deferred();
    return __real_secret_request_read(bytes, out);
}

/* A fetch's count ends here, before the reload that follows. */
result __wrap_secret_runner_receive(int reply, struct buf *out, struct problem *problem)
{
    result outcome = __real_secret_runner_receive(reply, out, problem);
    if (countdown->left > 0)
        countdown->left = INT64_MAX;
    return outcome;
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
