/* Makes /readyz wait until every line that was appended has been written. An allocation that fails in the log
 * stops traffic a moment later, until the log is tried again; "ready" then means that this is over. The
 * linker puts each __wrap_ function in the place of the real one. */
#include "proxy/server/admin.h"
#include "proxy/store/log/log.h"

#include <pthread.h>
#include <semaphore.h>

__typeof__(log_append) __real_log_append, __wrap_log_append;
__typeof__(admin_open) __real_admin_open, __wrap_admin_open;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log *the_log;
static log_ticket last_ticket;
static struct ailments (*examine)(void *context);
static sem_t woken;

log_ticket __wrap_log_append(struct log *log, const struct event *event)
{
    pthread_mutex_lock(&lock);
    log_ticket ticket = __real_log_append(log, event);
    the_log = log;
    if (ticket > last_ticket && ticket != UINT64_MAX) /* which a lost line gets */
        last_ticket = ticket;
    pthread_mutex_unlock(&lock);
    return ticket;
}

static void wake(struct log_waiter *waiter)
{
    (void)waiter;
    sem_post(&woken);
}

static struct ailments examine_when_drained(void *context)
{
    struct log_waiter waiter = { wake };
    pthread_mutex_lock(&lock);
    while (the_log && !log_await(the_log, last_ticket, &waiter)) {
        sem_wait(&woken);
        log_forget(the_log, &waiter);
    }
    pthread_mutex_unlock(&lock);
    return examine(context);
}

result __wrap_admin_open(uv_loop_t *loop, int listening, const struct admin_sources *sources,
                         struct admin **out)
{
    examine = sources->examine;
    sem_init(&woken, 0, 0);
    return __real_admin_open(
        loop, listening, &(struct admin_sources){ sources->metrics, examine_when_drained, sources->context },
        out);
}
