/* One end of a loopback connection, for the drill's agent and its mock origins. Calls block, for a bounded
 * time. */
#pragma once
#include "base/flow.h"
#include "certs/tls.h"

/* The caller sets the first two and zeroes the rest. */
struct peer {
    int descriptor;
    struct buf *heard; /* gets every byte that arrives, decrypted */
    struct tls *tls;
    struct buf in; /* what has arrived and is not yet read */
};

void peer_tune(const struct peer *peer); /* sets the socket's time limits; call it first */
void peer_close(struct peer *peer);      /* suits CLEANUP */

MUST_USE result peer_send(struct peer *peer, slice bytes);

/* Waits for more. ERR_MISSING once the other end has closed. */
MUST_USE result peer_receive(struct peer *peer);

/* Reads a whole message: the response to `method`, or with NULL a request. A CONNECT, an upgrade and their
 * answers end with the head. The caller frees `*head` even after a failure; `body` may be NULL. */
MUST_USE result peer_read(struct peer *peer, const char *method, struct http_head **head, struct buf *body);
