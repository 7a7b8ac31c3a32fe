#include "rules/read/server_reader.h"

#include "rules/read/credential_reader.h"
#include "rules/read/rule_reader.h"
#include "rules/read/section_reader.h"
#include "rules/read/source_reader.h"
#include "rules/read/tunnels.h"

/* What goes unchanged into a URL's path, a TOML key and the tool names that agents make. */
static bool is_valid_name(slice name)
{
    return task_id_is_valid(name) && name.len <= SERVER_NAME_MAX_LEN && !slice_contains(name, S("."));
}

static result read_names(struct reader *reader, const struct node *node, const struct policy *policy,
                         struct policy_server *out)
{
    out->place = reader_key_place(reader, node);
    if (!is_valid_name(slice_of(node->key)))
        return place_fail(out->place, reader->problem,
                          "a server's name takes up to %d letters, digits, dashes and underscores, and "
                          "starts with a letter or digit",
                          SERVER_NAME_MAX_LEN);
    out->task_id = arena_format(reader->arena, "%s/%s", policy->task_id, node->key);
    if (!out->task_id)
        return FAIL(ERR_MEMORY);
    out->name = out->task_id + strlen(policy->task_id) + 1;
    if (strlen(out->task_id) > TASK_ID_MAX_LEN)
        return place_fail(out->place, reader->problem,
                          "task_id and a server's name have at most %d characters together",
                          TASK_ID_MAX_LEN - 1);
    return OK;
}

/* Desktop clients' settings, which people paste, have the program in `command` and the rest in `args`. */
static result read_words(struct reader *reader, const struct node *node, struct texts *out)
{
    if (node_get(node, "args") || node_get(node, "url"))
        return READ_FAIL(
            reader, node, "%s",
            node_get(node, "args")
                ? "put args after the program in command, as in command: [npx, -y, PACKAGE]"
                : "mcp_servers run on stdio; for a URL, give its rule in egress.allow mcp: true");
    TRY(read_require(reader, node, "command"));
    return read_command_words(reader, node_get(node, "command"), out);
}

static result read_server(struct reader *reader, const struct node *node, const struct policy *policy,
                          struct policy_server *out)
{
    struct policy own = { .identity = policy->identity, .folder = policy->folder };
    TRY(read_names(reader, node, policy, out));
    TRY(read_map(reader, node));
    TRY(read_words(reader, node, &out->command));
    TRY(read_keys(reader, node, "command allow credentials untrusted share_files " SANDBOX_KEYS));
    TRY(read_switch(reader, node_get(node, "untrusted"), &out->is_untrusted));
    bool shares = false;
    TRY(read_switch(reader, node_get(node, "share_files"), &shares));
    if (node_get(node, "share_files"))
        out->sharing = shares ? SHARING_ALWAYS : SHARING_NEVER;
    TRY(read_sandbox_settings(reader, node, &out->sandbox));
    if (out->sandbox.isolation < policy->sandbox.isolation)
        out->sandbox.isolation = policy->sandbox.isolation;
    TRY(read_rule_list(reader, node_get(node, "allow"), LIST_ALLOW, &own.allow));
    TRY(read_credentials(reader, node_get(node, "credentials"), &own));
    out->allow = own.allow;
    out->credentials = own.credentials;
    out->credential_count = own.credential_count;
    struct hasher hasher;
    hasher_start(&hasher);
    node_hash(node, &hasher);
    out->hash = hasher_finish(&hasher);
    return tunnels_check(&own, reader->problem);
}

result read_servers(struct reader *reader, const struct node *node, struct policy *policy)
{
    if (!node)
        return OK;
    TRY(read_map(reader, node));
    if (node->count > POLICY_MAX_SERVERS)
        return READ_FAIL(reader, node, "a policy has at most %d mcp_servers", POLICY_MAX_SERVERS);
    READ_ALLOCATE(reader, policy->servers, node->count);
    for (size_t i = 0; i < node->count; i++)
        TRY(read_server(reader, &node->items[i], policy, &policy->servers[i]));
    policy->server_count = node->count;
    return OK;
}
