#include "proxy/audit/metrics.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdatomic.h>

typedef atomic_uint_fast64_t counter;

enum latency {
    LATENCY_REQUEST,
    LATENCY_TOOL_CALL,
    LATENCY_COUNT,
};

static const uint64_t bounds_us[] = {
    250,    500,    1000,   2500,    5000,    10000,    25000,    50000,
    100000, 250000, 500000, 1000000, 2500000, 10000000, 60000000, 600000000
};

struct meter {
    counter actions[EVENT_ACTION_COUNT];
    counter decisions[EVENT_DECISION_COUNT][REASON_COUNT][2]; /* by whether it was enforced */
    counter connections[COUNTER_COUNT];
    counter bytes_sent, bytes_received;
    counter secrets, canaries;
    counter buckets[LATENCY_COUNT][COUNT_OF(bounds_us) + 1];
    counter total_us[LATENCY_COUNT];
    uint8_t apart[64]; /* padding, so that two threads never share a cache line */
};

struct metrics {
    counter gauges[GAUGE_COUNT];
    size_t meter_count;
    struct meter meters[];
};

result metrics_new(size_t meter_count, struct metrics **out)
{
    *out = memory_zeroed(1, sizeof(struct metrics) + meter_count * sizeof(struct meter));
    if (!*out)
        return FAIL(ERR_MEMORY);
    (*out)->meter_count = meter_count;
    return OK;
}

void metrics_free(struct metrics *metrics)
{
    memory_free(metrics);
}

struct meter *metrics_meter(struct metrics *metrics, size_t index)
{
    INVARIANT(index < metrics->meter_count);
    return &metrics->meters[index];
}

/* A counter has one writer, so this needs no locked instruction. */
static void add(counter *to, uint64_t amount)
{
    atomic_store_explicit(to, atomic_load_explicit(to, memory_order_relaxed) + amount, memory_order_relaxed);
}

static void count_latency(struct meter *meter, enum latency latency, uint64_t us)
{
    size_t bucket = 0;
    while (bucket < COUNT_OF(bounds_us) && us > bounds_us[bucket])
        bucket++;
    add(&meter->buckets[latency][bucket], 1);
    add(&meter->total_us[latency], us);
}

void meter_count_event(struct meter *meter, const struct event *event)
{
    uint64_t count = event->count > 0 ? event->count : 1;
    add(&meter->actions[event->action], count);
    if (!event_has_decision(event->action) || event->action == EVENT_STREAM_OPENED)
        return;
    add(&meter->decisions[event->decision][event->reason][!event->not_enforced], count);
    add(&meter->bytes_sent, event_bytes_sent(event));
    add(&meter->bytes_received, event->response_bytes);
    for (size_t i = 0; i < event->finding_count; i++)
        add(event->findings[i].is_canary ? &meter->canaries : &meter->secrets, 1);
    if (event->action == EVENT_REQUEST || event->action == EVENT_TOOL_CALL)
        count_latency(meter, event->action == EVENT_REQUEST ? LATENCY_REQUEST : LATENCY_TOOL_CALL,
                      event->duration_ns / 1000);
}

void meter_count(struct meter *meter, enum connection_counter which)
{
    add(&meter->connections[which], 1);
}

void metrics_set(struct metrics *metrics, enum gauge gauge, uint64_t value)
{
    atomic_store(&metrics->gauges[gauge], value);
}

/* A page of metrics being written. It keeps its first failure. */
struct page {
    const struct metrics *metrics;
    const struct meter *first;
    struct buf *out;
    const char *family;
    result outcome;
};

/* Adds up one counter, given as the first meter's, over all the meters. */
static uint64_t sum(const struct page *page, const counter *of_first)
{
    size_t offset = (size_t)((const char *)of_first - (const char *)page->first);
    uint64_t total = 0;
    for (size_t i = 0; i < page->metrics->meter_count; i++)
        total += atomic_load((const counter *)((const char *)&page->metrics->meters[i] + offset));
    return total;
}

PRINTF_LIKE(2, 3) static void put(struct page *page, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    if (!failed(page->outcome))
        page->outcome = buf_format_list(page->out, format, values);
    va_end(values);
}

static void put_family(struct page *page, const char *name, const char *type, const char *help)
{
    page->family = name;
    put(page, "# HELP bailiff_%s %s\n# TYPE bailiff_%s %s\n", name, help, name, type);
}

static void put_sample(struct page *page, const char *labels, uint64_t value)
{
    put(page, "bailiff_%s%s %" PRIu64 "\n", page->family, labels, value);
}

static void put_decisions(struct page *page)
{
    put_family(page, "decisions_total", "counter",
               "Requests, tunnels, tool calls, lookups and packets decided.");
    for (int decision = 0; decision < EVENT_DECISION_COUNT; decision++) {
        for (int reason = 0; reason < REASON_COUNT; reason++) {
            for (int enforced = 0; enforced <= 1; enforced++) {
                uint64_t count = sum(page, &page->first->decisions[decision][reason][enforced]);
                /* These series are shown even at zero, or an alert on their increase would miss the first
                 * event. */
                bool is_denial = reason != REASON_NONE && reason != REASON_UPSTREAM_ERROR;
                if (count > 0 || (enforced && decision == (is_denial ? EVENT_DENY : EVENT_ALLOW)))
                    put(page, "bailiff_%s{decision=\"%s\",reason=\"%s\",enforced=\"%s\"} %" PRIu64 "\n",
                        page->family, event_decision_name((enum event_decision)decision),
                        reason_name((enum reason)reason), enforced ? "true" : "false", count);
            }
        }
    }
}

static void put_histogram(struct page *page, enum latency latency, const char *name, const char *help)
{
    put_family(page, name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i < COUNT_OF(bounds_us); i++) {
        count += sum(page, &page->first->buckets[latency][i]);
        put(page, "bailiff_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, (double)bounds_us[i] / 1e6, count);
    }
    count += sum(page, &page->first->buckets[latency][COUNT_OF(bounds_us)]);
    put_sample(page, "_bucket{le=\"+Inf\"}", count);
    put(page, "bailiff_%s_sum %.6f\n", name, (double)sum(page, &page->first->total_us[latency]) / 1e6);
    put_sample(page, "_count", count);
}

static uint64_t open_now(const struct page *page, enum connection_counter opened,
                         enum connection_counter closed)
{
    uint64_t gone = sum(
        page, &page->first
                   ->connections[closed]); /* read first, so that it cannot exceed the count of opened ones */
    return sum(page, &page->first->connections[opened]) - gone;
}

static void put_counters(struct page *page)
{
    const struct meter *first = page->first;
    put_family(page, "bytes_total", "counter",
               "Bytes of request heads, bodies and tunnels, counted as each exchange ends.");
    put_sample(page, "{direction=\"sent\"}", sum(page, &first->bytes_sent));
    put_sample(page, "{direction=\"received\"}", sum(page, &first->bytes_received));
    put_family(page, "findings_total", "counter", "Secrets and canaries found.");
    put_sample(page, "{kind=\"secret\"}", sum(page, &first->secrets));
    put_sample(page, "{kind=\"canary\"}", sum(page, &first->canaries));
    put_family(page, "connections_total", "counter", "Connections opened.");
    put_sample(page, "{side=\"client\"}", sum(page, &first->connections[COUNTER_CLIENT_OPENED]));
    put_sample(page, "{side=\"origin\"}", sum(page, &first->connections[COUNTER_ORIGIN_OPENED]));
    put_family(page, "reloads_total", "counter", "Policies reloaded, and bad ones held back.");
    put_sample(page, "{result=\"success\"}", sum(page, &first->actions[EVENT_RELOAD]));
    put_sample(page, "{result=\"failure\"}", sum(page, &first->actions[EVENT_BAD_POLICY]));
}

static void put_gauges(struct page *page)
{
    const counter *gauges = page->metrics->gauges;
    put_family(page, "open_connections", "gauge", "Connections open now.");
    put_sample(page, "{side=\"client\"}", open_now(page, COUNTER_CLIENT_OPENED, COUNTER_CLIENT_CLOSED));
    put_sample(page, "{side=\"origin\"}", open_now(page, COUNTER_ORIGIN_OPENED, COUNTER_ORIGIN_CLOSED));
    put_family(page, "tasks", "gauge", "Tasks being served.");
    put_sample(page, "", atomic_load(&gauges[GAUGE_TASKS]));
    put_family(page, "rejected_policies", "gauge", "Policy files whose current text is not in force.");
    put_sample(page, "", atomic_load(&gauges[GAUGE_REJECTED_POLICIES]));
    put_family(page, "ca_expiry_timestamp_seconds", "gauge",
               "When the certificate of the signing CA expires.");
    put_sample(page, "", atomic_load(&gauges[GAUGE_CA_EXPIRY]));
    put_family(page, "log_healthy", "gauge",
               "0 while the audit log cannot be written and traffic is stopped.");
    put_sample(page, "", atomic_load(&gauges[GAUGE_LOG_HEALTHY]));
    put_family(page, "state_healthy", "gauge", "0 while the state folder is full or cannot be written.");
    put_sample(page, "", atomic_load(&gauges[GAUGE_STATE_HEALTHY]));
    put_family(page, "ca_healthy", "gauge", "0 once the certificate of the signing CA has expired.");
    put_sample(page, "", atomic_load(&gauges[GAUGE_CA_HEALTHY]));
    put_family(page, "build_info", "gauge", "Always 1.");
    put_sample(page, "{version=\"" BAILIFF_VERSION "\"}", 1);
}

result metrics_write(const struct metrics *metrics, struct buf *out)
{
    struct page page = { .metrics = metrics, .first = metrics->meters, .out = out };
    put_decisions(&page);
    put_counters(&page);
    put_histogram(&page, LATENCY_REQUEST, "request_duration_seconds", "From a request's head to its end.");
    put_histogram(&page, LATENCY_TOOL_CALL, "tool_call_duration_seconds", "From a tool call to its answer.");
    put_gauges(&page);
    return page.outcome;
}
