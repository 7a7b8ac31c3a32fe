/* A monotonic clock that moves only when a test moves it, in the file that STOPPED_CLOCK names. These take
 * the place of libc's functions for the program and its libraries. Each wait ends early, to look at the
 * clock. */
#undef _FORTIFY_SOURCE /* which would define ppoll */
#include "base/result.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define GLANCE_MS 5
#define NS_PER_MS 1000000

/* harness/clock.py has the same layout. */
static struct {
    _Atomic int64_t now_ms;
    _Atomic int64_t limited_waits; /* calls of ppoll with a limit, which only a sandbox's supervisor makes */
} *shared;

__attribute__((constructor)) static void open_clock(void)
{
    const char *path = getenv("STOPPED_CLOCK");
    if (!path)
        return; /* the agent in a sandbox */
    int file = open(path, O_RDWR);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    INVARIANT(shared != MAP_FAILED);
    close(file);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
int clock_gettime(clockid_t clock, struct timespec *out)
{
    if (!shared || (clock != CLOCK_MONOTONIC && clock != CLOCK_MONOTONIC_COARSE))
        return (int)syscall(SYS_clock_gettime, clock, out);
    int64_t now_ms = shared->now_ms;
    *out = (struct timespec){ now_ms / 1000, now_ms % 1000 * NS_PER_MS };
    return 0;
}

int epoll_pwait(int poller, struct epoll_event *events, int most, int limit_ms, const sigset_t *mask)
{
    return (int)syscall(SYS_epoll_pwait, poller, events, most, limit_ms > 0 ? GLANCE_MS : limit_ms, mask,
                        _NSIG / 8);
}

int epoll_wait(int poller, struct epoll_event *events, int most, int limit_ms)
{
    return epoll_pwait(poller, events, most, limit_ms, NULL);
}

int ppoll(struct pollfd *waits, nfds_t count, const struct timespec *limit, const sigset_t *mask)
{
    INVARIANT(!mask);
    if (!limit)
        return poll(waits, count, -1);
    int64_t due_ms = shared->now_ms + limit->tv_sec * 1000;
    shared->limited_waits++;
    int ready = 0;
    while (ready == 0 && shared->now_ms < due_ms)
        ready = poll(waits, count, GLANCE_MS);
    return ready;
}

/* A caller must allow for waking without cause, so this does no more than let go of the lock for a moment. */
int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                           const struct timespec *due)
{
    (void)condition, (void)clock, (void)due;
    pthread_mutex_unlock(lock);
    poll(NULL, 0, GLANCE_MS);
    return pthread_mutex_lock(lock);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
