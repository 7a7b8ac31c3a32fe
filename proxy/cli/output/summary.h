/* The summary that `run` prints at its end: what was refused, and what would allow it. */
#pragma once
#include "base/arena.h"
#include "proxy/audit/event.h"

#define SUMMARY_LINES 10

struct summary {
    struct summary_line {
        const char *what, *advice;
        uint64_t count;
        bool is_secret, is_other_port;
    } lines[SUMMARY_LINES];
    size_t line_count;
    uint64_t refused, waived;
    const char *advice;     /* the first on a request that was allowed, or NULL */
    const char *ending;     /* why the task ended before its command, or NULL */
    const char *bad_policy; /* why the policy's latest edit was not loaded, or NULL */
    const char *suspicion;  /* the first suspected injection, or NULL */
    uint64_t suspicion_count;
    bool is_tainted;
    const char *failure; /* the first allowed request that Bailiff could not complete, or NULL */
    uint64_t failure_count;
    const char *redacted[SUMMARY_LINES]; /* the patterns of the first kinds of secret */
    size_t redacted_count;
    struct arena arena;
};

void summary_observe(void *context, const struct event *event); /* for log_options, with the summary */
/* Writes {"refused": COUNT, "refusals": [{"what", "advice", "count"}]}. */
void summary_write_json(const struct summary *summary, int file);
void summary_finish(struct summary *summary, const char *log); /* prints it, unless there is nothing to say */
