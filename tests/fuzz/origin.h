/* A worker, and an HTTP origin on loopback that runs on its loop. Each connection gets the next part of a
 * script as its answer. */
#pragma once
#include "proxy/net/worker.h"
#include "tests/fuzz/fuzz.h"

struct worker *origin_worker(void); /* it lasts until the process exits */

/* Borrows `script`, and appends the head of each request to `requests`. Returns the origin's URL. */
const char *origin_open(slice script, struct buf *requests);
void origin_close(void); /* waits for the client to close its connections */
