#include "proxy/net/loop/acceptor.h"

#include "base/list.h"
#include "base/memory.h"

#include <errno.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 32,
    PAUSE_MS = 100,
};

struct acceptor {
    uv_poll_t poll;
    uv_timer_t pause;
    int listening;
    acceptor_callback *admit;
    void *context;
};

static void on_pause_over(uv_timer_t *pause);

static void on_connection(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct acceptor *acceptor = CONTAINER_OF(poll, struct acceptor, poll);
    for (int count = 0; count < ACCEPTS_PER_TURN; count++) {
        struct sockaddr_storage peer = { 0 };
        int descriptor = accept4(acceptor->listening, (struct sockaddr *)&peer, &(socklen_t){ sizeof peer },
                                 SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (descriptor < 0 && errno != EAGAIN && errno != ECONNABORTED) {
            uv_poll_stop(poll); /* out of descriptors or memory: the backlog holds them meanwhile */
            uv_timer_start(&acceptor->pause, on_pause_over, PAUSE_MS, 0);
        }
        if (descriptor < 0)
            return;
        acceptor->admit(acceptor->context, poll->loop, descriptor, &peer);
    }
}

static void on_pause_over(uv_timer_t *pause)
{
    uv_poll_start(&CONTAINER_OF(pause, struct acceptor, pause)->poll, UV_READABLE, on_connection);
}

result acceptor_new(int listening, acceptor_callback *admit, void *context, struct acceptor **out)
{
    *out = NEW(struct acceptor);
    if (!*out) {
        close(listening);
        return FAIL(ERR_MEMORY);
    }
    **out = (struct acceptor){ .listening = listening, .admit = admit, .context = context };
    return OK;
}

void acceptor_free(struct acceptor *acceptor)
{
    close(acceptor->listening);
    memory_free(acceptor);
}

result acceptor_start(struct acceptor **acceptor, uv_loop_t *loop)
{
    struct acceptor *self = *acceptor;
    if (uv_poll_init(loop, &self->poll, self->listening) != 0) {
        acceptor_free(self);
        *acceptor = NULL;
        return FAIL(ERR_MEMORY);
    }
    uv_timer_init(loop, &self->pause);
    on_pause_over(&self->pause);
    return OK;
}

result acceptor_open(uv_loop_t *loop, int listening, acceptor_callback *admit, void *context,
                     struct acceptor **out)
{
    TRY(acceptor_new(listening, admit, context, out));
    return acceptor_start(out, loop);
}

static void on_closed(uv_handle_t *handle)
{
    struct acceptor *acceptor = handle->data;
    handle->data = NULL;
    if (!acceptor->poll.data && !acceptor->pause.data)
        memory_free(acceptor);
}

void acceptor_close(struct acceptor *acceptor)
{
    if (!acceptor)
        return;
    acceptor->poll.data = acceptor->pause.data = acceptor;
    uv_close((uv_handle_t *)&acceptor->poll, on_closed);
    uv_close((uv_handle_t *)&acceptor->pause, on_closed);
    close(acceptor->listening);
}
