/* Runs one exchange: joins a client's side to an origin's, and does the dialling and logging that it asks
 * for. It frees itself when the exchange is over, releasing both sides. */
#pragma once
#include "proxy/gate/exchange.h"
#include "proxy/net/side.h"
#include "proxy/net/worker.h"

/* Sets `client->relay`. Borrows `arrival`; `task` is NULL for a client that proved none. The first call must
 * bring a HEAD, or refuse. */
MUST_USE result relay_open(struct worker *worker, struct side *client, const struct arrival *arrival,
                           struct task *task);

/* As the exchange's calls of these names. When a relay does not want an event, it wakes that side later. */
void relay_from_client(struct relay *relay, const struct flow_event *event);
void relay_from_origin(struct relay *relay, const struct flow_event *event);
bool relay_wants_client(struct relay *relay);
bool relay_wants_origin(struct relay *relay);
void relay_refuse(struct relay *relay, struct http_head *head, const struct denial *denial);
void relay_abandon(struct relay *relay, const char *cause);
void relay_origin_failed(struct relay *relay, const struct origin_fault *fault);

/* In place of reading from a side whose events are wanted: moves an opaque tunnel's next bytes within the
 * kernel. False if it did nothing. */
bool relay_splice(struct relay *relay, struct side *from);

void relay_advance(struct relay *relay); /* a side has sent what it had queued, and may have room again */

void relay_review_all(struct worker *worker);
void relay_wake_recorded(struct worker *worker);
