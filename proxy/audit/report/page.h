/* A summary as one HTML page, with no script and nothing to fetch. */
#pragma once
#include "base/buf.h"

struct json_t;

/* `summary` is from summary_json(). */
MUST_USE result page_write(const struct json_t *summary, struct buf *out);
