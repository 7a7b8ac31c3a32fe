/* Sums a task's refusals once they pass its rate, so that a flood neither fills the disk nor hides another
 * task's alert. One that came after something had left is never summed. One thread at a time. */
#pragma once
#include "proxy/audit/event.h"

#define FLOOD_BURST 1500
#define FLOOD_PER_SECOND 5
#define FLOOD_NEWS_MS 60000 /* even in a flood, each reason and a canary get a line this often */
#define FLOOD_TASKS 4096    /* with refusals in the last few minutes; any more share one rate */

struct flood;

MUST_USE result flood_new(struct flood **out);
void flood_free(struct flood *flood); /* accepts NULL */

/* True if the refusal went into a sum, and needs no line. */
bool flood_absorb(struct flood *flood, const struct event *refusal, uint64_t now_ms);

/* Hands over each sum as an EVENT_REFUSALS, and forgets it. */
void flood_drain(struct flood *flood, void (*take)(void *context, const struct event *sum), void *context);
