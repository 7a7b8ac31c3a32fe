/* The gate: the one decision on an HTTP request. The proxy, `explain`, `replay` and `drill` all call
 * gate_decide(), and only a decision that allows a request can make the permit that dialling needs. */
#pragma once
#include "proxy/credentials/broker.h"
#include "proxy/decision/tool_call.h"

#define INTERNAL_HOST "bailiff.internal"
#define SERVERS_PATH "/mcp/" /* there, followed by the name of one of mcp_servers */
#define SERVERS_URL "http://" INTERNAL_HOST SERVERS_PATH

/* What is known from the client's connection. The exchange borrows it for its whole life. */
struct client_context {
    struct endpoint source;
    uint64_t connection;    /* its number, from 1; 0 for the proxy's own request */
    bool takes_origin_form; /* the client addresses the origin, not a proxy */
    bool has_host;          /* a CONNECT or TLS named `host`, and each request must name it too */
    struct host host;
    uint16_t port;
    bool secure;
    const char *tls_version;
    const char *token_fault;        /* why its service-account token would prove no task; or NULL */
    unsigned hops;                  /* Bailiffs that the request has passed before this one */
    const struct host *other_name;  /* what TLS asked for, if that was not `host` */
    const struct policy_tool *tool; /* Bailiff makes the request itself, for this tool of `compiled` */
    const struct compiled_policy *compiled;
    bool is_reviewer; /* `bailiff pin`, which must see all that one of mcp_servers lists */

    /* Optional: is told why such a request was refused. It must not call the exchange. */
    void (*on_refusal)(const struct client_context *client_context, const struct denial *denial,
                       uint64_t event_id);
};

/* A request as it arrived. The gate changes nothing of it. */
struct http_request {
    const struct http_head *head; /* finished */
    const struct client_context *client;
    bool (*is_own)(const struct http_request *request,
                   const struct endpoint *endpoint); /* our listener? or NULL */
};

/* Checks that come later, on the body, the addresses, a redirect or a reload, can only make it stricter. */
struct http_decision {
    struct decision base;
    const struct http_request *request;
    const struct compiled_policy *compiled; /* the caller's when it was made; see gate_latest() */
    const struct policy_tool *tool;         /* whose rules stood in for egress.allow, or NULL */
    const struct policy_server *server;     /* the one of mcp_servers that it is for, or NULL */

    /* What is to be sent: the request's head with its URL complete, secrets masked and some parts dropped.
     * NULL until the request has been read. */
    struct http_head *head, head_copy;

    struct verdict verdict;
    struct broker_state broker;
    struct call_decision *call; /* on the body of an MCP or API request, once that is whole; or NULL */
    struct unapproved_write *unapproved; /* until approval_settle() has passed; or NULL */
    struct address address;              /* the one that was dialled or refused */
    bool head_passed;
    bool is_clean;    /* the scan matched nothing in the head, which can be logged as it is */
    bool is_internal; /* to the API at INTERNAL_HOST, which the proxy answers itself */
    bool is_mcp, overrides_method;
    bool is_upgraded;         /* the origin has agreed to a WebSocket */
    bool asks_approval;       /* approval is required already, so a later taint changes nothing */
    bool is_login_renewal;    /* the body is a plain refresh of the login */
    slice dropped;            /* the names of dropped parameters, joined by commas */
    slice mcp_server_methods; /* what an MCP server asked of the client, joined by commas */
    slice redirect_host;
    struct buf passed_tokens; /* of struct digest: the secrets in the head that were let through */
    struct buf token_form;    /* the start of the body of a request to a token endpoint */

    enum service service;
    const char *service_note; /* static: what the service does with such a request, for `explain` */
    slice relay_host;         /* what the service was asked to reach, where the rules refuse that */
    slice diverted_from;      /* the client's URL, where the service has put another in its place */
};

/* Every call below that fails has filled `base.denial`. */

/* Decides on the head: its host, the task, the rules, secrets, dropped parameters and foreign credentials.
 * `*out` starts as zero, borrows both inputs, and must be freed whatever the result. */
MUST_USE result gate_decide(const struct caller *caller, const struct http_request *request,
                            struct http_decision *out);
void http_decision_free(struct http_decision *http); /* suits CLEANUP */

/* Only gate_decide()'s first step, which finds the URL: for the log of a request that is refused unasked. */
MUST_USE result gate_read_request(const struct caller *caller, const struct http_request *request,
                                  struct http_decision *http);

/* A body of undeclared length has turned out not to be empty. Nothing may have been dialled yet. */
MUST_USE result gate_check_content(struct http_decision *http);

/* The address guard. `facts` are gate_facts() or a redirect's; `addresses` are all that the host resolved to.
 */
MUST_USE result gate_check_addresses(struct http_decision *http, struct facts facts,
                                     const struct address *addresses, size_t count);

/* An open request under a newer policy. If it passes, the caller's policy is to become that one. */
MUST_USE result gate_check_reload(struct http_decision *http, const struct compiled_policy *compiled);

struct facts gate_facts(const struct http_decision *http);
struct host gate_masked_host(struct http_decision *http, const struct host *host);

static inline struct task *gate_task(const struct http_decision *http)
{
    return http->base.caller->task;
}

/* The policy whose patterns and limits a new scan takes, and whose rules a new address or redirect meets. */
static inline const struct compiled_policy *gate_latest(const struct http_decision *http)
{
    return http->base.caller->compiled;
}

static inline bool gate_is_connect(const struct http_decision *http)
{
    return slice_equal(http->head->method, S("CONNECT"));
}

static inline bool gate_is_call(const struct http_decision *http)
{
    return http->call && http->call->is_call;
}

/* ---- For the gate's own files ---- */

MUST_USE result gate_check_method(struct http_decision *http);
struct verdict gate_verdict(const struct http_decision *http, const struct policy *policy,
                            const struct facts *facts);
struct denial gate_explain(struct http_decision *http, const struct policy *policy, const struct facts *facts,
                           const struct verdict *verdict);

/* For the log: a parameter that was not forwarded as it was sent. */
MUST_USE result gate_note_dropped(struct http_decision *http, slice name);
