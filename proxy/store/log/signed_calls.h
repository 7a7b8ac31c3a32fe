/* The calls and actions that approvers signed or declined, kept in the state folder so that the log's digests
 * can be read. Each UTC day has a file, a JSON text sequence (RFC 7464), to which any number of processes
 * append. */
#pragma once
#include "base/buf.h"
#include "base/hash.h"
#include "proxy/audit/event.h"

#define SIGNED_CALLS_DAYS 90

/* Appends the records of `approval` to `records`, or changes nothing. */
MUST_USE result signed_call_format(const struct event_approval *approval, struct buf *records);

MUST_USE result signed_calls_write(const char *state, slice records, uint64_t unix_ms,
                                   struct problem *problem);
void signed_calls_expire(const char *state, uint64_t unix_ms);

/* Finds the text that has `digest`, and the start of its request's body. ERR_MISSING if none is kept, and
 * ERR_DENIED if the one that is kept has another digest. */
MUST_USE result signed_calls_find(const char *state, const struct digest *digest, struct buf *text,
                                  struct buf *body, struct problem *problem);
