/* Requests that were seen -> the text of a narrow policy that admits them, for each task. */
#pragma once
#include "base/buf.h"
#include "rules/verdict.h"

#define DRAFT_MAX_RULES 100000

struct draft;

/* Without `opens_private`, nothing in the draft opens an address that is not public. */
MUST_USE result draft_new(bool opens_private, struct draft **out);
void draft_free(struct draft *draft); /* accepts NULL */

/* Facts without a method stand for an opaque tunnel, and without a path for every path. ERR_DENIED for a
 * request that only a rule for the whole host would admit, or that went to a metadata address; ERR_LIMIT past
 * DRAFT_MAX_RULES. */
MUST_USE result draft_add(struct draft *draft, slice task, const struct facts *facts);

size_t draft_task_count(const struct draft *draft);

/* Appends one YAML document for each task. The order of the requests plays no part. */
MUST_USE result draft_write(struct draft *draft, struct buf *out);
