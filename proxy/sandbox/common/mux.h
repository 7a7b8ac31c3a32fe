/* Carries many byte streams over the one channel. Each joins a socket on the host to one in the sandbox: a
 * session, which runs one command or copies files, or a connection to a published port. Only the host opens
 * streams. Each has its own window, so one that is not read holds up no other. */
#pragma once
#include "proxy/sandbox/common/channel.h"

#include <poll.h>

#define MUX_WINDOW_BYTES (256 * KIB)
#define MUX_CONNECTIONS_MAX 512 /* with this many streams, published ports accept no more */
#define MUX_STREAMS_MAX 768

/* A mux with only `channel` set is ready, and holds nothing until it has a stream or a listener. */
struct mux {
    struct channel *channel;
    void (*open)(void *context, uint32_t id, uint16_t port); /* the agent's; must call mux_attach() */
    void *context;
    void (*adopt)(void *context, int socket); /* the agent's, if its channel takes sockets */
    bool passes_sockets;                      /* the launcher's, in that case */

    struct buf streams, listeners, waits;
    uint32_t last_id;
    size_t turn;
    int64_t last_active_ms; /* when a stream last moved data or closed */
};

/* These take the socket. A listener for port 0 is a datagram socket, and each socket that is passed to it
 * gets a session that does not keep the sandbox from being idle. Where it can, the socket itself goes to the
 * agent, which spares each message two hops. */
void mux_listen(struct mux *mux, int listener, uint16_t port); /* each connection leads to `port` inside */
bool mux_open_session(struct mux *mux, int socket);            /* false if there are too many */
void mux_attach(struct mux *mux, uint32_t id, int socket);     /* -1 refuses the stream */

/* The same for a stream that the agent learns of by its id, which this returns. */
uint32_t mux_add(struct mux *mux, int socket);

/* Like channel_take(), but acts on the streams' frames itself. */
bool mux_take(struct mux *mux, struct frame *frame);

/* Like poll(), and meanwhile moves the streams' data. It may return early with no event. */
void mux_poll(struct mux *mux, struct pollfd *waits, size_t count, int timeout_ms);

/* Once nothing in the sandbox runs: sends what the streams' sockets still hold, as far as their windows go.
 */
void mux_drain(struct mux *mux);

bool mux_has_sessions(const struct mux *mux);
void mux_close(struct mux *mux); /* every socket; the peer is not told */
