/* The tokens that one answer of a model used, read from Anthropic's and OpenAI's formats as it passes, in
 * constant memory. `{ 0 }` has seen nothing. */
#pragma once
#include "proxy/pep/outline.h"

enum usage_count {
    USAGE_INPUT,
    USAGE_CACHE_WRITTEN,
    USAGE_CACHE_READ,
    USAGE_OUTPUT,
    USAGE_TOTAL,
    USAGE_COUNT,
};

struct usage {
    struct outline outline;
    enum {
        USAGE_UNREAD,
        USAGE_JSON,
        USAGE_EVENTS,
        USAGE_MESSAGES, /* a WebSocket's, between which the caller zeroes the outline */
    } form;
    uint64_t counts[USAGE_COUNT];
    uint64_t prompt_bytes, prompt_run; /* for an estimate */
    uint64_t streamed_tokens;          /* an estimate; not 0 once a model's text has been seen */
    bool is_final;                     /* the provider has given its last word */
    bool is_done;                      /* the stream has said that it is over */
};

void usage_see_request(struct usage *usage, slice body);
void usage_see_response(struct usage *usage, slice body);

uint64_t usage_reported(const struct usage *usage);

/* The same, with an estimate of what the provider has not reported. */
uint64_t usage_estimated(const struct usage *usage);

/* Whether requests to this path make a model work, however an origin reads it. */
bool usage_is_model_path(slice path);
