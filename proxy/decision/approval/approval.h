/* Asking for an approval and using one up, for a tool call or for an HTTP request that writes to an
 * `external` host once its task is tainted. A call that fails has filled the denial. */
#pragma once
#include "proxy/decision/body_check.h"
#include "proxy/pep/approval/approvals.h"

/* Starts the message of a call that needs approval only because of the taint. */
#define TAINT_CAUSE "the task has read untrusted content"

/* Refuses for `reason` and `message`, with the call to sign. */
MUST_USE result approval_ask(struct decision *decision, const struct subject *subject, enum reason reason,
                             const char *message);

/* Uses up `offer`, or with NULL a signature that was handed in. With neither, it asks for one. */
MUST_USE result approval_obtain(struct decision *decision, const struct subject *subject,
                                const struct value *offer, const char *message);

/* Once the head has passed. If the request needs approval, this sets `http->unapproved`, and `*check` where
 * there is a body to hash. `stream` names the protocol of a two-way stream, or is NULL. */
MUST_USE result approval_guard(struct http_decision *http, const char *stream,
                               const struct body_check_kind **check);

/* For `http->unapproved`, once its check has finished: as approval_obtain(). `trailers` may be NULL. */
MUST_USE result approval_settle(struct http_decision *http, const struct http_head *trailers);

/* Call it whenever an open request could send more. It refuses one that a new taint has made need approval.
 */
MUST_USE result approval_review(struct http_decision *http);
