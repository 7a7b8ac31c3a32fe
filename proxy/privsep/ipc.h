/* Messages of any length between two of Bailiff's processes, over a stream socket. */
#pragma once
#include "base/buf.h"

/* Sends the parts as one message. SIGPIPE must be ignored or blocked. */
MUST_USE result ipc_send(int socket, const slice *parts, size_t count);

/* Waits for a message, and appends it. ERR_SYSTEM if the peer has gone, ERR_LIMIT past `limit`. After either
 * the socket can only be closed. With ERR_MEMORY the message is dropped, and the next can be received. */
MUST_USE result ipc_receive(int socket, size_t limit, struct buf *out);
