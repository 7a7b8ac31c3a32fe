/* An event as a line of text. Nothing here allocates or fails: long text is cut until the line fits. */
#pragma once
#include "proxy/audit/event.h"

#define LINE_SEAL_MAX 128 /* left free for chain_seal() */

struct line {
    uint8_t bytes[EVENT_LINE_MAX - LINE_SEAL_MAX];
};

/* JSON whose last object, `event`, is left open for chain_seal() to finish. The result lies in `line`. */
slice line_json(const struct event *event, slice hostname, struct line *line);

/* Short, for a person at a terminal. `utc_offset` is in seconds. */
slice line_console(const struct event *event, long utc_offset, bool in_colour, struct line *line);
