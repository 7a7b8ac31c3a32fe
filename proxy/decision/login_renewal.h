/* The answer to a request with the login's refresh token replaces the user's login (proxy/task/login.h). An
 * issuer ignores that token in any other grant, and would answer for whichever account the task named. So the
 * token goes only in a request that every server reads as a plain refresh (RFC 6749, 6). */
#pragma once
#include "proxy/decision/body_check.h"

/* The check that notes whether the body is that, before its placeholder is swapped; or NULL. */
const struct body_check_kind *login_renewal_check(const struct http_decision *http);

/* Once all placeholders are swapped, and before the head is sent. */
MUST_USE result login_renewal_judge(struct http_decision *http);
