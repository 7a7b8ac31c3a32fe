/* Sanitising Markdown by a task's policy. */
#pragma once
#include "proxy/decision/decision.h"
#include "proxy/pep/markdown/sanitize.h"

/* The caller needs no task. `decision->withheld` says what was removed. */
MUST_USE result sanitize_for(struct decision *decision, slice markdown, struct sanitizer *report,
                             struct buf *out, struct problem *problem);
