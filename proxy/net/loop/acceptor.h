/* The accept loop of every listening socket. uv_listen() will not do: it stops for good if its callback has
 * no memory for a handle, and can spin when descriptors run out, in libuv 1.44 without a turn of the loop. */
#pragma once
#include "base/result.h"

#include <uv.h>

struct acceptor;

/* Takes the descriptor, which is non-blocking. It must not close the acceptor. */
typedef void acceptor_callback(void *context, uv_loop_t *loop, int descriptor,
                               const struct sockaddr_storage *peer);

/* Takes `listening`, even on failure. */
MUST_USE result acceptor_open(uv_loop_t *loop, int listening, acceptor_callback *admit, void *context,
                              struct acceptor **out);

/* The same in two steps, so that a thread other than the loop's can learn that memory has run out. If either
 * fails, `listening` is closed and the acceptor is gone. Only one that has started can be closed. */
MUST_USE result acceptor_new(int listening, acceptor_callback *admit, void *context, struct acceptor **out);
MUST_USE result acceptor_start(struct acceptor **acceptor, uv_loop_t *loop);
void acceptor_free(struct acceptor *acceptor); /* one that has not started */

void acceptor_close(struct acceptor *acceptor); /* `admit` is not called again; accepts NULL */
