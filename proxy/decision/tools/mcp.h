/* Traffic to an `mcp: true` host: calls are judged as tool calls, and listings show only what is pinned. */
#pragma once
#include "proxy/decision/gate.h"
#include "proxy/pep/approval/approvals.h"

bool mcp_applies(const struct http_decision *http, const struct policy *policy); /* to the gate's request */

/* One message from a client, on any transport. */
struct mcp_message {
    slice text;
    struct digest server;
    const struct http_head *head; /* of the request that carried it, or NULL */
};

/* As tool_call_decide(), for any message. If it passes, `out->message` is what to send. */
MUST_USE result mcp_decide(const struct caller *caller, const struct mcp_message *sent,
                           struct call_decision *out);

/* Appends the JSON-RPC response to a refused request, which has an `id`. */
MUST_USE result mcp_write_refusal(const struct call_decision *decided, const struct denial *denial,
                                  uint64_t event_id, struct buf *out);

/* The name by which notifications/cancelled finds a held request. */
struct digest mcp_request_name(const struct http_head *head, const struct value *id);

/* ---- For MCP's own files ---- */

/* A server is a URL, since one host may serve several that have the same names for tools. */
struct digest mcp_server_at(const struct url *url);

/* What a task has been shown. A call passes only if the tool's latest listed definition matches its pin. */
void mcp_note_listed(struct task *task, const struct digest *server, slice name, const struct digest *digest);
void mcp_note_list_changed(struct task *task, const struct digest *server);
MUST_USE result mcp_check_pin(struct decision *decision, const struct policy_tool *tool,
                              const struct digest *server);

/* Against the pinned inputSchema. Call it once the pin has been checked. */
MUST_USE result mcp_check_arguments(struct call_decision *decided);

/* Whether what a server sends outside a call's own result is taken as untrusted. */
bool mcp_distrusts_servers(const struct policy *policy);

/* Refuses a method that the policy does not offer. */
struct denial mcp_deny_method(struct decision *decision, slice method, bool is_from_server);

/* The server has answered an allowed call with `input_required`. */
void mcp_note_round(const struct call_decision *decided, const struct digest *server, slice state,
                    uint64_t now);

/* Before a call's approval is sought. Sets `base.approver` if an earlier round's approval covers the call,
 * and otherwise adds what the round brings to `subject`. Close it if the call then passes. */
MUST_USE result mcp_open_round(struct call_decision *decided, const struct tool_call *call,
                               struct subject *subject);
void mcp_close_round(const struct call_decision *decided, const struct tool_call *call,
                     const struct subject *subject);

/* Whether the call's `inputResponses` say more than yes or no. */
bool mcp_round_brings_values(const struct tool_call *call);

/* The older HTTP+SSE transport, whose clients read no message from the answer to a POST. */
void mcp_note_sse_transport(struct task *task, const struct digest *server);
bool mcp_has_sse_transport(struct task *task, const struct digest *server);

bool mcp_is_utf8(const struct http_head *head); /* by what its Content-Type says, if anything */
