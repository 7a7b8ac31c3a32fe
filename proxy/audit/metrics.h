/* Counters for /metrics. Each thread counts on a meter of its own, and any thread may add them up.
 * No label comes from a client. */
#pragma once
#include "base/buf.h"
#include "proxy/audit/event.h"

struct metrics;
struct meter;

MUST_USE result metrics_new(size_t meter_count, struct metrics **out);
void metrics_free(struct metrics *metrics); /* accepts NULL */
struct meter *metrics_meter(struct metrics *metrics, size_t index);

/* Call with every event that goes to the log: decisions, bytes, latency, findings and reloads come from it.
 */
void meter_count_event(struct meter *meter, const struct event *event);

enum connection_counter {
    COUNTER_CLIENT_OPENED,
    COUNTER_CLIENT_CLOSED,
    COUNTER_ORIGIN_OPENED,
    COUNTER_ORIGIN_CLOSED,
    COUNTER_COUNT,
};

void meter_count(struct meter *meter, enum connection_counter which);

enum gauge {
    GAUGE_CA_EXPIRY, /* Unix seconds */
    GAUGE_TASKS,
    GAUGE_REJECTED_POLICIES,
    GAUGE_LOG_HEALTHY, /* the admin listener sets these three */
    GAUGE_STATE_HEALTHY,
    GAUGE_CA_HEALTHY,
    GAUGE_COUNT,
};

void metrics_set(struct metrics *metrics, enum gauge gauge, uint64_t value); /* any thread */

/* Appends Prometheus' text format. */
MUST_USE result metrics_write(const struct metrics *metrics, struct buf *out);
