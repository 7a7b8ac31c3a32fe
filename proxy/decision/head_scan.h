/* The scan of a request's head for secrets, and what counts as no leak there. */
#pragma once
#include "proxy/decision/gate.h"

/* Scans host, method, target and fields. On a `redact` host it masks what can be masked. */
MUST_USE result head_scan_request(struct http_decision *http);
MUST_USE result head_scan_trailers(struct http_decision *http, struct http_head *trailers);

/* Under a wildcard the client chooses the first labels, and looking them up would send them to the domain's
 * DNS. The encoding of the text that they hold, or NULL. */
const char *head_scan_label_encoding(const struct url *url, const struct verdict *verdict);

/* For a request that is already refused: only notes the findings, so that a canary still raises its alert. */
void head_scan_note_findings(struct http_decision *http);
