/* A task's policy: parsed once, never changed, and safe to read on any thread.
 * Parsing opens no file and reads no variable; it only says which ones the policy names.
 * A text that was not given is NULL. Every path is resolved against the policy's folder. */
#pragma once
#include "base/hash.h"
#include "dlp/action.h"
#include "rules/argument_rule.h"
#include "rules/aws.h"
#include "rules/credential_place.h"
#include "rules/mcp_offer.h"
#include "rules/mint.h"
#include "rules/notices.h"
#include "rules/source.h"

#include <stdatomic.h>

#define POLICY_MAX_BYTES (16 * MIB)
#define TASK_ID_MAX_LEN 128
#define POLICY_MAX_SERVERS 64
#define SERVER_NAME_MAX_LEN 64
#define NO_LIMIT UINT64_MAX
#define APPROVAL_WAIT_MAX_SECONDS 3600
#define POLICY_BUILT_IN "built-in" /* the file name shown for a policy that has no file */
#define POLICY_FLAGS "--allow"

struct json_t;

struct policy_identity {
    bool has_token;
    struct digest token_sha256;
    struct ranges sources;
    const char *spiffe_id;
    const char *service_account;     /* NAMESPACE/NAME */
    uint64_t token_ttl_seconds;      /* or NO_LIMIT */
    struct texts scopes;             /* printable ASCII with no space */
    const char *user_id, *tenant_id; /* the principal; no control characters */
    struct place place;
};

enum limit {
    LIMIT_REQUEST_BYTES,
    LIMIT_DECODED_BYTES,
    LIMIT_UPLOAD_BYTES,
    LIMIT_RESPONSE_BYTES,
    LIMIT_REQUESTS,
    LIMIT_REQUESTS_PER_SECOND,
    LIMIT_TOOL_CALLS,
    LIMIT_LLM_TOKENS,
    LIMIT_COUNT,
};

const char *limit_name(enum limit limit); /* its key under `limits` */

struct policy_limit {
    uint64_t value;     /* the lower of the task's and the baseline's, or NO_LIMIT; 0 allows nothing */
    struct place place; /* of whichever that was */
};

struct policy_pattern {
    const char *id, *regex;
    struct texts keywords;
    struct place place;
};

struct policy_action {
    const char *id; /* a pattern's */
    enum dlp_action action;
    struct place place;
};

enum on_injection {
    ON_INJECTION_TAINT,
    ON_INJECTION_ALERT,
    ON_INJECTION_DENY,
};

enum on_canary {
    ON_CANARY_UNSET,
    ON_CANARY_END_TASK,
    ON_CANARY_DENY,
};

struct policy_dlp {
    struct policy_pattern *patterns;
    size_t pattern_count;
    struct policy_action *actions; /* a task's apply after its baseline's */
    size_t action_count;
    struct policy_source *canaries;
    size_t canary_count;
    enum on_canary on_canary; /* as written; see policy_canary_ends_task() */
    struct place place;
    struct texts ignore;          /* fingerprints: 16 hex digits in lower case */
    struct rule_list uninspected; /* a baseline's: the hosts on which tasks may set inspect: false */
};

struct policy_credential {
    const char *name;              /* valid as an environment variable's name */
    struct policy_source *sources; /* all that it names, in the order read */
    size_t source_count;
    const struct policy_source *from; /* one of those, for a fixed value; or NULL */
    const struct policy_mint *mint;   /* for a value that an issuer makes; or NULL */
    const struct policy_aws *aws;     /* or NULL; with a role, `mint` is set too */
    struct credential_place *places;  /* from `in` */
    size_t place_count;
    struct rule_list hosts;  /* never empty; see rule_list_match() */
    const char *placeholder; /* printable ASCII with no space */
    struct place place;
};

enum tool_kind {
    TOOL_CUSTOM, /* the team's own, or an MCP server's */
    TOOL_READ_FILE,
    TOOL_WEB_FETCH,
    TOOL_RUN_SHELL,
    TOOL_MEMORY_READ, /* these two only with a namespace */
    TOOL_MEMORY_WRITE,
};

struct policy_tool {
    const char *name;
    enum tool_kind kind;
    bool enabled;
    enum tier tier;        /* with its default filled in */
    struct json_t *schema; /* or NULL; not yet checked as a schema */
    struct place schema_place;
    struct texts required_scopes;
    bool has_sha256;
    struct digest sha256;
    const char *url;             /* valid for url_parse() */
    struct rule_list reach;      /* for verdict_within(): web_fetch's allow_domains, or one rule for `url` */
    struct texts allow_paths;    /* read_file: absolute globs, for glob_match() */
    struct texts allow_binaries; /* run_shell */
    uint64_t max_response_bytes; /* or NO_LIMIT */
    uint64_t timeout_seconds;    /* or NO_LIMIT */
    bool is_raw;                 /* HTML and PDF in its results are not turned into text */
    struct place place;

    struct argument_rule *argument_rules; /* sorted by argument */
    size_t argument_rule_count;
    const char *memory_namespace;   /* valid for task_id_is_valid(); NULL for all but the memory tools */
    uint64_t untrusted_ttl_seconds; /* memory_write's; otherwise 0 */

    bool needs_approval;            /* approval_required_for names it */
    bool is_untrusted_source;       /* data_flow.untrusted_sources names it, or it is web_fetch */
    struct texts guarded_arguments; /* from data_flow.forbid_untrusted_in: "to" for "send_email.to" */
};

enum policy_isolation {
    POLICY_ISOLATION_AUTO,
    POLICY_ISOLATION_NAMESPACE,
    POLICY_ISOLATION_GVISOR,
    POLICY_ISOLATION_MICROVM,
    POLICY_ISOLATION_QEMU,
    POLICY_ISOLATION_FIRECRACKER,
};

const char *policy_isolation_name(enum policy_isolation isolation);

struct policy_sandbox {
    enum policy_isolation isolation;
    uint64_t vcpus, memory, pids, timeout_seconds; /* 0 where not asked for */
    struct texts mounts; /* HOST[:GUEST][:rw] as --mount takes it, in the order written */
    struct texts env;    /* NAME[=VALUE] as --env takes it, in the order written */
    struct place place;
};

/* Whether a server works on the same files as its run's task. */
enum sharing {
    SHARING_IF_SAFE,
    SHARING_NEVER,
    SHARING_ALWAYS,
};

/* One of `mcp_servers`. */
struct policy_server {
    const char *name;
    const char *task_id; /* TASK/NAME, under which its own traffic is logged */
    struct texts command;
    struct rule_list allow;
    struct policy_credential *credentials;
    size_t credential_count;
    struct policy_sandbox sandbox;
    bool is_untrusted;
    enum sharing sharing;
    struct digest hash; /* of all of these, as written */
    struct place place;
};

/* The values of a baseline's `tasks_may`. */
enum permission {
    MAY_AUDIT,
    MAY_IGNORE,
    MAY_KEEP_PARAMS,
    MAY_TOKENS,
    MAY_TRUST_WEB_FETCH,
    MAY_AS_ROOT,
    MAY_EXPOSE,
    MAY_PUBLISH, /* beyond loopback */
    PERMISSION_COUNT,
};

/* What only a baseline has. See rules/read/baseline.h. */
struct policy_bounds {
    bool permits[PERMISSION_COUNT];
    bool has_private, has_mounts; /* whether the two keys below are present; an empty list allows nothing */
    struct ranges private;        /* egress.allow_private */
    struct texts mounts;          /* sandbox.allow_mounts: "/path" or "/path:rw", the root being "" */
};

struct policy_test {
    const char *url, *method;     /* for a request */
    const char *tool, *arguments; /* or for a call, whose arguments are JSON */
    bool is_tainted;              /* the call's task */
    bool expects_allow;
    const char *reason;         /* the expected denial reason, if the test names one */
    struct address resolves_to; /* its family is 0 if the test names none */
    struct place place;
};

struct policy {
    const char *task_id; /* NULL in a baseline */
    struct place place;  /* of task_id */
    const char *folder;
    struct digest hash; /* of its and its baseline's content, without comments and layout */
    char version[9];    /* the start of that in hex, for the log */

    /* Or NULL. The members below are already restricted by it. Its `deny` and `dlp` apply in addition to the
     * task's own, and the task's `dlp.ignore` must not excuse what the baseline's patterns find. */
    const struct policy *baseline;

    struct policy_identity identity;
    bool audit; /* mode: audit */
    struct place mode_place;
    struct rule_list allow, deny;
    struct rule_list tool_urls; /* the task may not request these directly */
    bool denies_redirects;
    struct place redirects_place;
    struct policy_limit limits[LIMIT_COUNT];
    struct policy_dlp dlp;
    struct policy_credential *credentials;
    size_t credential_count;
    struct policy_tool *tools; /* sorted by name */
    size_t tool_count;
    struct policy_source *approvers; /* files */
    size_t approver_count;
    bool has_wait_seconds;
    uint64_t wait_seconds; /* how long a request is held for its signature */
    struct texts trusted_values;
    enum on_injection on_injection;
    struct place data_flow_place;
    struct policy_sandbox sandbox;
    struct mcp_offer mcp;
    struct policy_server *servers;
    size_t server_count;
    const struct policy_server *server; /* from policy_for_server(): whose policy this is */
    struct policy_test *tests;
    size_t test_count;
    struct policy_bounds bounds;
    struct notices notices; /* in addition to those of `bare` and `base` */

    const struct policy *bare; /* with a baseline: the policy without it, whose parts this one borrows */
    const struct policy *base; /* from policy_extend(): the policy whose other parts this one borrows */
    struct policy_limit written_limits[LIMIT_COUNT];

    struct arena arena; /* this member and those below are never borrowed */
    atomic_size_t references;
};

/* A policy's text and where it came from. All of it is copied. */
struct policy_text {
    slice bytes;        /* UTF-8, or UTF-16 with a BOM */
    const char *name;   /* for messages */
    const char *folder; /* where relative paths start; pass an absolute one */
};

/* Each gives the caller one reference. `baseline` may be NULL; the policy takes a reference to it.
 * A problem reads "file:line:column: cause". */
MUST_USE result policy_parse(const struct policy_text *text, const struct policy *baseline,
                             const struct policy **out, struct problem *problem);
MUST_USE result policy_parse_baseline(const struct policy_text *text, const struct policy **out,
                                      struct problem *problem);

/* Gives the policy that parsing the text of `policy` under `baseline`, which is not NULL, would give. */
MUST_USE result policy_rebase(const struct policy *policy, const struct policy *baseline,
                              const struct policy **out, struct problem *problem);

/* The task `default` from --allow's values: "pypi.org", "preset:npm", "{host: a.example, methods: [GET]}".
 * With none, the built-in policy. */
MUST_USE result policy_from_rules(const char *const *rules, size_t count, const struct policy *baseline,
                                  const struct policy **out, struct problem *problem);

/* What `run --agent` adds to a task's own policy. */
struct policy_additions {
    const char *name; /* used as the file name in messages and the log */

    /* Each is YAML with the keys `allow` and `credentials`. A part is left out whole if the policy has a
     * credential of its own with the same name or for the same host. */
    const char *const *parts;
    size_t part_count;
    const char *const *rules; /* --allow's values */
    size_t rule_count;
};

/* `policy` with more allow rules and credentials, under the same baseline. */
MUST_USE result policy_extend(const struct policy *policy, const struct policy_additions *additions,
                              const struct policy **out, struct problem *problem);

/* Computes `limits` from `written_limits`, the defaults and the baseline. */
void policy_compute_limits(struct policy *policy);

const struct policy *policy_retain(const struct policy *policy); /* returns it; accepts NULL */
void policy_release(const struct policy *policy);                /* accepts NULL */

const struct policy_tool *policy_find_tool(const struct policy *policy, slice name); /* or NULL */

const struct policy_server *policy_find_server(const struct policy *policy, slice name); /* or NULL */

/* The task's own credentials and then its servers', for what concerns their sources. NULL past the last. */
const struct policy_credential *policy_any_credential(const struct policy *policy, size_t index);

/* What the traffic of one of its servers meets: `policy` with that server's allow rules, credentials and
 * sandbox in place of the task's, and with no tools or servers. */
MUST_USE result policy_for_server(const struct policy *policy, const struct policy_server *server,
                                  const struct policy **out);

/* Letters, digits and . _ -, starting with a letter or digit: fit for a file name. */
bool task_id_is_valid(slice id);

/* Under a baseline, a task survives a canary only if the baseline says `on_canary: deny`. */
static inline bool policy_canary_ends_task(const struct policy *policy)
{
    const struct policy *outermost = policy->baseline ? policy->baseline : policy;
    return outermost->dlp.on_canary != ON_CANARY_DENY || policy->dlp.on_canary == ON_CANARY_END_TASK;
}

/* Whether it names a password, a source address or a SPIFFE id. */
static inline bool policy_has_identity(const struct policy *policy)
{
    return policy->identity.has_token || policy->identity.sources.count > 0 || policy->identity.spiffe_id ||
           policy->identity.service_account;
}
