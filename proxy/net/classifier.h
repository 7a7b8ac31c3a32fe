/* Asks the operator's injection classifier about text that a task has read. No traffic waits for the answer,
 * so a hit alerts and taints but refuses nothing, and a failure is only logged. */
#pragma once
#include "proxy/net/worker.h"

#define CLASSIFIER_TIMEOUT_SECONDS 10
#define CLASSIFIER_MAX_OPEN 32 /* requests of one worker; further texts are not sent */

/* `source` has the host, port, path and tool for the alert, and names the text in its message. It is copied.
 * Masks the secrets in `text`. */
void classifier_ask(struct worker *worker, struct task *task, const struct event *source, struct buf *text);

void classifier_cancel_all(struct worker *worker);
