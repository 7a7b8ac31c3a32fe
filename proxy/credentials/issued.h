/* Tokens that a bound host issues in exchange for a brokered credential. The task gets a placeholder for
 * each, which is swapped wherever that credential is. */
#pragma once
#include "proxy/credentials/broker.h"

#define ISSUED_TOKENS_MAX 32 /* for each credential */

/* Once the head's placeholders are swapped. */
MUST_USE result issued_ask_for_json(const struct broker_state *broker, struct http_head *request);

/* Whether the response to this request, once it has been sent, may hold such tokens. */
bool issued_are_expected(const struct broker_state *broker, const struct http_head *request,
                         const struct http_head *response);

/* Whether the request renews the task's login (proxy/task/login.h). Its tokens then keep their placeholders.
 */
bool issued_renew_login(const struct broker_state *broker);

const struct credential *issued_credential_named(const struct compiled_policy *compiled,
                                                 slice name); /* or NULL */

/* These put placeholders in place of the tokens. After a failure the response must not be passed on. */
MUST_USE result issued_replace_in_head(const struct broker_state *broker, struct http_head *response);
MUST_USE result issued_replace_in_body(const struct broker_state *broker, const struct http_head *request,
                                       slice body, struct buf *out);

/* The real value of a token that was issued for `credential`, or empty. */
slice issued_value(const struct compiled_policy *compiled, const struct credential *credential,
                   slice placeholder);

/* The credential's value, or the one that has renewed it since its file was read. */
slice issued_latest_value(const struct compiled_policy *compiled, const struct credential *credential);
