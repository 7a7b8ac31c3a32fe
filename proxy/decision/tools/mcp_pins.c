/* What each task has seen of each MCP server's tools. Facts are numbered in the order they arrived. */
#include "proxy/decision/tools/mcp.h"
#include "proxy/pep/mcp/mcp_memory.h"

enum fact {
    FACT_CHANGED, /* the server's listings before this are stale */
    FACT_LISTED,  /* the tool, in any form */
    FACT_DEFINED, /* the tool, with this digest */
    FACT_SSE_TRANSPORT,
};

struct digest mcp_server_at(const struct url *url)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_feed(&hasher, slice_at(&url->port, sizeof url->port));
    hasher_feed(&hasher, host_name(&url->host));
    hasher_feed(&hasher, url->path);
    hasher_feed(&hasher, url->query);
    return hasher_finish(&hasher);
}

static struct digest key_of(enum fact fact, const struct digest *server, slice name,
                            const struct digest *digest)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_feed(&hasher, slice_at(&fact, sizeof fact));
    hasher_feed(&hasher, digest_slice(server));
    hasher_feed(&hasher, digest ? digest_slice(digest) : S(""));
    hasher_feed(&hasher, name);
    return hasher_finish(&hasher);
}

static uint64_t stamp_of(struct task *task, struct digest key)
{
    return task_mcp_stamp(task, &key);
}

void mcp_note_list_changed(struct task *task, const struct digest *server)
{
    task_note_mcp(task, (struct digest[]){ key_of(FACT_CHANGED, server, S(""), NULL) }, 1);
}

void mcp_note_listed(struct task *task, const struct digest *server, slice name, const struct digest *digest)
{
    if (!stamp_of(task, key_of(FACT_CHANGED, server, S(""), NULL)))
        mcp_note_list_changed(task, server);
    struct digest keys[] = { key_of(FACT_LISTED, server, name, NULL),
                             key_of(FACT_DEFINED, server, name, digest) };
    task_note_mcp(task, keys, COUNT_OF(keys));
}

/* If any of the three facts has been evicted, the call is refused. */
result mcp_check_pin(struct decision *decision, const struct policy_tool *tool, const struct digest *server)
{
    static const char review[] = "review it with bailiff pin, and put its sha256 in the policy";
    if (!tool->has_sha256)
        return decision_refuse(decision, REASON_TOOL_CHANGED, review, "the tool %s has no pin", tool->name);
    struct task *task = decision->caller->task;
    slice name = slice_of(tool->name);
    uint64_t changed = stamp_of(task, key_of(FACT_CHANGED, server, S(""), NULL));
    uint64_t listed = stamp_of(task, key_of(FACT_LISTED, server, name, NULL));
    if (!changed || listed < changed)
        return decision_refuse(
            decision, REASON_TOOL_CHANGED, "ask for tools/list, and call again",
            listed ? "the server's tools have changed since %s was listed"
                   : "this server has not listed %s to the task, so its pin cannot be checked",
            tool->name);
    if (stamp_of(task, key_of(FACT_DEFINED, server, name, &tool->sha256)) < listed)
        return decision_refuse(decision, REASON_TOOL_CHANGED, review,
                               "the tool %s has changed since it was pinned", tool->name);
    return OK;
}

/* The schema is missing if the policy gained the pin after the listing. */
result mcp_check_arguments(struct call_decision *decided)
{
    const struct policy_tool *tool = decided->tool;
    const struct schema *schema = mcp_find_schema(task_mcp_memory(decided->base.caller->task), &tool->sha256);
    struct problem problem;
    if (!schema)
        return decision_refuse(&decided->base, REASON_TOOL_CHANGED, "ask for tools/list, and call again",
                               "%s has not been listed since it was pinned", tool->name);
    if (!failed(schema_check(schema, decided->arguments, &problem)))
        return OK;
    return decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, "follow the tool's inputSchema", "%.*s",
                           SLICE_ARGS(decision_masked_text(&decided->base, slice_of(problem.text))));
}

void mcp_note_sse_transport(struct task *task, const struct digest *server)
{
    task_note_mcp(task, (struct digest[]){ key_of(FACT_SSE_TRANSPORT, server, S(""), NULL) }, 1);
}

bool mcp_has_sse_transport(struct task *task, const struct digest *server)
{
    return stamp_of(task, key_of(FACT_SSE_TRANSPORT, server, S(""), NULL)) != 0;
}
