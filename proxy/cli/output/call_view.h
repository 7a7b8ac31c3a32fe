/* Shows an approver the call that they are to sign. Nothing that a task wrote reaches the terminal
 * unescaped. */
#pragma once
#include "proxy/pep/json/value.h"

/* Whether `call` has exactly the five members of a call to sign, each of the right type. */
bool call_is_well_formed(const struct value *call);

/* The whole call, one value per line. `body` is the start of an HTTP request's body, or empty. `now` is Unix
 * seconds. */
MUST_USE result call_show(const struct value *call, slice body, int64_t now, struct buf *out);

/* The same with no word of its expiry. `call` may be any value. */
MUST_USE result call_show_content(const struct value *call, slice body, struct buf *out);

struct call_columns {
    int task, tool; /* widths */
};

void call_columns_fit(struct call_columns *columns, const struct value *call);

/* One row of a table of calls; the heading if `call` is NULL. */
MUST_USE result call_show_row(const struct value *call, bool is_signed, int64_t now,
                              struct call_columns columns, struct buf *out);

int64_t call_seconds_left(const struct value *call, int64_t now);
