#include "rules/normal_form.h"

#include "base/encoding.h"
#include "base/memory.h"

#include <jansson.h>
#include <stdlib.h>

/* Building continues after a failed allocation; the result is then discarded. */
struct form {
    const struct policy *policy;
    bool spoilt;
};

struct member {
    json_t *value;
    char *text;
};

/* Takes `value`. What is empty or false is left out. */
static void put(struct form *form, json_t *object, const char *key, json_t *value)
{
    if (json_is_null(value) || json_is_false(value) ||
        (json_is_array(value) && json_array_size(value) == 0) ||
        (json_is_object(value) && json_object_size(value) == 0))
        json_decref(value);
    else
        form->spoilt |= json_object_set_new(object, key, value) != 0;
}

static void put_always(struct form *form, json_t *object, const char *key, json_t *value)
{
    form->spoilt |= json_object_set_new(object, key, value) != 0;
}

static void add(struct form *form, json_t *array, json_t *value)
{
    form->spoilt |= json_array_append_new(array, value) != 0;
}

static json_t *text_or_null(const char *text)
{
    return text ? json_string(text) : json_null();
}

static json_t *number_unless(uint64_t number, uint64_t unset)
{
    return number == unset ? json_null() : json_integer((json_int_t)number);
}

static int compare_members(const void *a, const void *b)
{
    return strcmp(((const struct member *)a)->text, ((const struct member *)b)->text);
}

/* Takes `array`, and gives it sorted and without repeats. */
static json_t *as_set(struct form *form, json_t *array)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    size_t count = json_array_size(array);
    struct member *members = ARENA_NEW(&arena, struct member, count);
    json_t *set = json_array();
    form->spoilt |= !members || !array;
    for (size_t i = 0; i < count && !form->spoilt; i++) {
        json_t *value = json_array_get(array, i);
        size_t size = json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
        members[i] = (struct member){ value, ARENA_NEW(&arena, char, size + 1) };
        form->spoilt |= !members[i].text || !json_dumpb(value, members[i].text, size, JSON_ENCODE_ANY);
    }
    if (members && !form->spoilt)
        qsort(members, count, sizeof *members, compare_members);
    for (size_t i = 0; i < count && !form->spoilt; i++)
        if (i == 0 || compare_members(&members[i - 1], &members[i]) != 0)
            add(form, set, json_incref(members[i].value));
    json_decref(array);
    return set;
}

/* A file in the policy's folder gets a relative name, so that a copy of the folder prints the same. */
static json_t *file_form(const struct form *form, const char *path)
{
    size_t len = strlen(form->policy->folder);
    bool inside = path && strncmp(path, form->policy->folder, len) == 0 && path[len] == '/';
    return text_or_null(inside ? path + len + 1 : path);
}

static json_t *texts_form(struct form *form, const struct texts *texts)
{
    json_t *array = json_array();
    for (size_t i = 0; i < texts->count; i++)
        add(form, array, json_string(texts->items[i]));
    return array;
}

static json_t *files_form(struct form *form, const struct texts *paths)
{
    json_t *array = json_array();
    for (size_t i = 0; i < paths->count; i++)
        add(form, array, file_form(form, paths->items[i]));
    return array;
}

static json_t *ranges_form(struct form *form, const struct ranges *ranges)
{
    char text[ADDRESS_TEXT_SIZE];
    json_t *array = json_array();
    for (size_t i = 0; i < ranges->count; i++)
        add(form, array, json_string(range_format(&ranges->items[i], text)));
    return as_set(form, array);
}

static json_t *digest_form(bool given, const struct digest *digest)
{
    char text[2 * sizeof digest->bytes + 1];
    hex_write(digest_slice(digest), text);
    return text_or_null(given ? text : NULL);
}

static json_t *rule_form(struct form *form, const struct rule *rule)
{
    const struct treatment *treatment = &rule->treatment;
    char host[RULE_HOST_TEXT_SIZE];
    json_t *object = json_object();
    json_t *kept = json_array();
    for (size_t i = 0; credential_params[i]; i++)
        if (treatment->kept_params >> i & 1)
            add(form, kept, json_string(credential_params[i]));
    put(form, object, "host", json_string(rule_host_format(rule->host, rule->port, host)));
    put(form, object, "methods", texts_form(form, &rule->methods));
    put(form, object, "paths", texts_form(form, &rule->paths));
    put(form, object, "private", ranges_form(form, &rule->private));
    put(form, object, "untrusted", json_boolean(treatment->untrusted));
    put(form, object, "tier", text_or_null(treatment->tier == TIER_READ ? NULL : tier_name(treatment->tier)));
    put(form, object, "dlp", text_or_null(treatment->redact ? "redact" : NULL));
    put(form, object, "keep_params", kept);
    put(form, object, "tokens", texts_form(form, &rule->tokens));
    put(form, object, "service", text_or_null(service_name(treatment->service)));
    put(form, object, "mcp", json_boolean(treatment->mcp));
    if (treatment->opaque)
        put_always(form, object, "inspect", json_false());
    return object;
}

/* `more` may be NULL. */
static json_t *rules_form(struct form *form, const struct rule_list *list, const struct rule_list *more)
{
    json_t *array = json_array();
    for (size_t i = 0; i < list->count; i++)
        add(form, array, rule_form(form, &list->items[i]));
    for (size_t i = 0; more && i < more->count; i++)
        add(form, array, rule_form(form, &more->items[i]));
    return as_set(form, array);
}

static json_t *identity_form(struct form *form, const struct policy_identity *identity)
{
    json_t *object = json_object();
    json_t *principal = json_object();
    put(form, principal, "user_id", text_or_null(identity->user_id));
    put(form, principal, "tenant_id", text_or_null(identity->tenant_id));
    put(form, object, "token_sha256", digest_form(identity->has_token, &identity->token_sha256));
    put(form, object, "sources", ranges_form(form, &identity->sources));
    put(form, object, "spiffe_id", text_or_null(identity->spiffe_id));
    put(form, object, "service_account", text_or_null(identity->service_account));
    put(form, object, "token_ttl_seconds", number_unless(identity->token_ttl_seconds, NO_LIMIT));
    put(form, object, "scopes", texts_form(form, &identity->scopes));
    put(form, object, "principal", principal);
    return object;
}

static json_t *egress_form(struct form *form, const struct policy *policy)
{
    json_t *object = json_object();
    put(form, object, "default", json_string("deny"));
    put_always(form, object, "allow", rules_form(form, &policy->allow, NULL));
    put_always(form, object, "deny",
               rules_form(form, &policy->deny, policy->baseline ? &policy->baseline->deny : NULL));
    put(form, object, "redirects", json_string(policy->denies_redirects ? "deny" : "revalidate"));
    return object;
}

static json_t *limits_form(struct form *form, const struct policy *policy)
{
    json_t *object = json_object();
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++)
        put(form, object, limit_name(limit), number_unless(policy->limits[limit].value, NO_LIMIT));
    return object;
}

/* Null for NULL. */
static json_t *source_form(struct form *form, const struct policy_source *source)
{
    if (!source)
        return json_null();
    const struct policy_vault *vault = source->vault;
    json_t *object = json_object();
    put(form, object, "file", file_form(form, source->file));
    put(form, object, "env", text_or_null(source->env));
    put(form, object, "field", text_or_null(vault ? NULL : source->field));
    if (!source_is_fetched(source))
        return object;
    put(form, object, "command", texts_form(form, &source->command));
    if (vault)
        put(form, object, "vault",
            json_pack("{ss ss* ss ss so}", "url", vault->url, "namespace", vault->namespace, "path",
                      vault->path, "field", source->field, "token", source_form(form, vault->token)));
    put(form, object, "timeout_seconds", number_unless(source->timeout_seconds, SOURCE_TIMEOUT_SECONDS));
    put(form, object, "refresh_seconds", number_unless(source->refresh_seconds, SOURCE_REFRESH_SECONDS));
    return object;
}

static void put_actions(struct form *form, json_t *object, const struct policy *policy)
{
    for (size_t i = 0; policy && i < policy->dlp.action_count; i++)
        put(form, object, policy->dlp.actions[i].id,
            json_string(dlp_action_names[policy->dlp.actions[i].action]));
}

static json_t *dlp_form(struct form *form, const struct policy *policy)
{
    json_t *object = json_object();
    json_t *patterns = json_array();
    json_t *canaries = json_array();
    json_t *ignore = json_array();
    json_t *actions = json_object();
    put_actions(form, actions, policy->baseline);
    put_actions(form, actions, policy);
    put(form, object, "actions", actions);
    put(form, object, "on_canary", text_or_null(policy_canary_ends_task(policy) ? NULL : "deny"));
    for (; policy; policy = policy->baseline) {
        for (size_t i = 0; i < policy->dlp.pattern_count; i++) {
            const struct policy_pattern *pattern = &policy->dlp.patterns[i];
            add(form, patterns,
                json_pack("{ss so ss}", "id", pattern->id, "keywords", texts_form(form, &pattern->keywords),
                          "regex", pattern->regex));
        }
        for (size_t i = 0; i < policy->dlp.canary_count; i++)
            add(form, canaries, source_form(form, &policy->dlp.canaries[i]));
        for (size_t i = 0; i < policy->dlp.ignore.count; i++)
            add(form, ignore, json_string(policy->dlp.ignore.items[i]));
    }
    put(form, object, "patterns", as_set(form, patterns));
    put(form, object, "canaries", as_set(form, canaries));
    put(form, object, "ignore", as_set(form, ignore));
    return object;
}

static json_t *oauth_form(struct form *form, const struct policy_mint *mint)
{
    const struct policy_oauth *oauth = &mint->oauth;
    json_t *object =
        json_pack("{ss ss ss* ss* ss* ss* ss* ss* ss* ss*}", "token_url", mint->url, "grant",
                  oauth_grant_names[oauth->grant], "client_id", oauth->client_id, "client_auth",
                  oauth->posts_secret ? "post" : NULL, "subject_token_type", oauth->subject_token_type,
                  "key_id", oauth->key_id, "subject", mint->subject, "audience", oauth->audience, "resource",
                  oauth->resource, "revocation_url", oauth->revocation_url);
    put(form, object, "client_secret", source_form(form, oauth->client_secret));
    put(form, object, "client_certificate", source_form(form, mint->client_certificate));
    put(form, object, "client_key", source_form(form, mint->client_key));
    put(form, object, "subject_token", source_form(form, oauth->subject_token));
    put(form, object, "refresh_token", source_form(form, oauth->refresh_token));
    put(form, object, "private_key", source_form(form, mint->private_key));
    put_always(form, object, "scopes", texts_form(form, &mint->scopes));
    put(form, object, "write_scopes", texts_form(form, &mint->write_scopes));
    put(form, object, "dpop", json_boolean(mint->uses_dpop));
    return object;
}

static json_t *github_app_form(struct form *form, const struct policy_mint *mint)
{
    const struct policy_github_app *app = &mint->github_app;
    json_t *object =
        json_pack("{ss sI so ss}", "app_id", app->app_id, "installation_id", (json_int_t)app->installation_id,
                  "private_key", source_form(form, mint->private_key), "api_url", app->api_url);
    json_t *permissions = json_object();
    for (size_t i = 0; i < app->permissions.count; i++) {
        const char *name = app->permissions.items[i];
        size_t len = strcspn(name, ":");
        form->spoilt |= json_object_setn_new(permissions, name, len, json_string(name + len + 1)) != 0;
    }
    put(form, object, "repositories", texts_form(form, &app->repositories));
    put(form, object, "permissions", permissions);
    return object;
}

static json_t *gcp_form(struct form *form, const struct policy_mint *mint)
{
    json_t *object = json_pack("{so ss* ss*}", "service_account", source_form(form, mint->private_key),
                               "subject", mint->subject, "audience", mint->oauth.audience);
    put(form, object, "scopes", texts_form(form, &mint->scopes));
    put(form, object, "write_scopes", texts_form(form, &mint->write_scopes));
    return object;
}

static json_t *aws_form(struct form *form, const struct policy_credential *credential)
{
    const struct policy_aws *aws = credential->aws;
    json_t *object =
        json_pack("{so so ss* ss* ss* ss*}", "access_key_id", source_form(form, aws->access_key_id),
                  "secret_access_key", source_form(form, aws->secret_access_key), "region", aws->region,
                  "role_arn", aws->role_arn, "external_id", aws->external_id, "sts_url",
                  credential->mint ? credential->mint->url : NULL);
    put(form, object, "session_token", source_form(form, aws->session_token));
    return object;
}

static json_t *places_form(struct form *form, const struct policy_credential *credential)
{
    json_t *array = json_array();
    for (size_t i = 0; i < credential->place_count; i++) {
        const char *key = credential_place_key(credential->places[i].kind),
                   *name = credential->places[i].name;
        add(form, array, name ? json_pack("{ss}", key, name) : json_string(key));
    }
    return as_set(form, array);
}

static json_t *credential_form(struct form *form, const struct policy_credential *credential)
{
    const struct policy_mint *mint = credential->mint;
    json_t *object = json_pack("{ss}", "name", credential->name);
    put(form, object, "from", source_form(form, credential->from));
    if (mint && mint->kind == MINT_OAUTH)
        put(form, object, "oauth", oauth_form(form, mint));
    if (mint && mint->kind == MINT_GITHUB_APP)
        put(form, object, "github_app", github_app_form(form, mint));
    if (mint && mint->kind == MINT_GCP)
        put(form, object, "gcp", gcp_form(form, mint));
    put(form, object, "aws", credential->aws ? aws_form(form, credential) : json_null());
    put(form, object, "hosts", rules_form(form, &credential->hosts, NULL));
    put(form, object, "in", places_form(form, credential));
    put(form, object, "placeholder", text_or_null(credential->placeholder));
    return object;
}

static json_t *credentials_form(struct form *form, const struct policy_credential *credentials, size_t count)
{
    json_t *array = json_array();
    json_t *ordered =
        json_array(); /* the first with `aws` sets other variables than the rest, so it stays first */
    for (size_t i = 0; i < count; i++) {
        const struct policy_credential *credential = &credentials[i];
        add(form, credential->aws && credential->aws->is_default ? ordered : array,
            credential_form(form, credential));
    }
    form->spoilt |= json_array_extend(ordered, array = as_set(form, array)) != 0;
    json_decref(array);
    return ordered;
}

/* With its keys in order, at every depth. */
static json_t *schema_form(const json_t *schema)
{
    if (!schema)
        return json_null();
    size_t size = json_dumpb(schema, NULL, 0, JSON_SORT_KEYS);
    char *text = memory_new(size + 1);
    json_t *sorted = text ? json_loadb(text, json_dumpb(schema, text, size, JSON_SORT_KEYS), 0, NULL) : NULL;
    memory_free(text);
    return sorted;
}

static json_t *arguments_form(struct form *form, const struct policy_tool *tool)
{
    json_t *object = json_object();
    for (size_t i = 0; i < tool->argument_rule_count; i++) {
        const struct argument_rule *rule = &tool->argument_rules[i];
        json_t *lists = json_object();
        put_always(form, lists, argument_kind_keys[rule->kind],
                   rule->kind == ARGUMENT_URL    ? rules_form(form, &rule->hosts, NULL)
                   : rule->kind == ARGUMENT_PATH ? as_set(form, files_form(form, &rule->allowed))
                                                 : texts_form(form, &rule->allowed));
        put(form, lists, "functions", texts_form(form, &rule->functions));
        put(form, object, rule->argument, lists);
    }
    return object;
}

static json_t *tool_form(struct form *form, const struct policy_tool *tool)
{
    json_t *object = json_pack("{sb ss}", "enabled", tool->enabled, "tier", tier_name(tool->tier));
    put(form, object, "schema", schema_form(tool->schema));
    put(form, object, "arguments", arguments_form(form, tool));
    put(form, object, "namespace", text_or_null(tool->memory_namespace));
    put(form, object, "untrusted_ttl_seconds", number_unless(tool->untrusted_ttl_seconds, 0));
    put(form, object, "required_scopes", texts_form(form, &tool->required_scopes));
    put(form, object, "sha256", digest_form(tool->has_sha256, &tool->sha256));
    put(form, object, "url", text_or_null(tool->url));
    if (tool->url)
        put(form, object, "private", ranges_form(form, &tool->reach.items[0].private));
    else
        put(form, object, "allow_domains", rules_form(form, &tool->reach, NULL));
    put(form, object, "allow_paths", as_set(form, files_form(form, &tool->allow_paths)));
    put(form, object, "allow_binaries", texts_form(form, &tool->allow_binaries));
    put(form, object, "max_response_bytes", number_unless(tool->max_response_bytes, NO_LIMIT));
    put(form, object, "timeout_seconds", number_unless(tool->timeout_seconds, NO_LIMIT));
    put(form, object, "raw", json_boolean(tool->is_raw));
    return object;
}

static void put_tools(struct form *form, json_t *root, const struct policy *policy)
{
    json_t *tools = json_object();
    json_t *flow = json_object();
    json_t *approved = json_array();
    json_t *approvers = json_array();
    json_t *sources = json_array();
    json_t *guarded = json_array();
    for (size_t at = 0; at < policy->tool_count; at++) {
        const struct policy_tool *tool = &policy->tools[at];
        put(form, tools, tool->name, tool_form(form, tool));
        if (tool->needs_approval)
            add(form, approved, json_string(tool->name));
        if (tool->is_untrusted_source)
            add(form, sources, json_string(tool->name));
        for (size_t i = 0; i < tool->guarded_arguments.count; i++)
            add(form, guarded, json_sprintf("%s.%s", tool->name, tool->guarded_arguments.items[i]));
    }
    for (size_t i = 0; i < policy->approver_count; i++)
        add(form, approvers, file_form(form, policy->approvers[i].file));
    put(form, flow, "untrusted_sources", sources);
    put(form, flow, "forbid_untrusted_in", guarded);
    put(form, flow, "trusted_values", texts_form(form, &policy->trusted_values));
    if (policy->on_injection != ON_INJECTION_TAINT)
        put(form, flow, "on_injection",
            json_string(policy->on_injection == ON_INJECTION_DENY ? "deny" : "alert"));
    put(form, root, "tools", tools);
    put(form, root, "approval_required_for", approved);
    put(form, root, "approvers", as_set(form, approvers));
    if (policy->has_wait_seconds)
        put(form, root, "approval", json_pack("{sI}", "wait_seconds", (json_int_t)policy->wait_seconds));
    put(form, root, "data_flow", flow);
}

static json_t *sandbox_form(struct form *form, const struct policy_sandbox *sandbox)
{
    json_t *object = json_object();
    if (sandbox->isolation != POLICY_ISOLATION_AUTO)
        put(form, object, "isolation", json_string(policy_isolation_name(sandbox->isolation)));
    put(form, object, "vcpus", number_unless(sandbox->vcpus, 0));
    put(form, object, "memory", number_unless(sandbox->memory, 0));
    put(form, object, "pids", number_unless(sandbox->pids, 0));
    put(form, object, "timeout_seconds", number_unless(sandbox->timeout_seconds, 0));
    put(form, object, "mounts", files_form(form, &sandbox->mounts));
    put(form, object, "env", texts_form(form, &sandbox->env));
    return object;
}

static json_t *server_form(struct form *form, const struct policy_server *server)
{
    json_t *object = sandbox_form(form, &server->sandbox);
    put(form, object, "command", texts_form(form, &server->command));
    put(form, object, "allow", rules_form(form, &server->allow, NULL));
    put(form, object, "credentials", credentials_form(form, server->credentials, server->credential_count));
    put(form, object, "untrusted", json_boolean(server->is_untrusted));
    if (server->sharing != SHARING_IF_SAFE)
        put(form, object, "share_files", json_boolean(server->sharing == SHARING_ALWAYS));
    return object;
}

static json_t *servers_form(struct form *form, const struct policy *policy)
{
    json_t *object = json_object();
    for (size_t i = 0; i < policy->server_count; i++)
        put(form, object, policy->servers[i].name, server_form(form, &policy->servers[i]));
    return object;
}

static json_t *offer_form(struct form *form, const struct mcp_offer *offer)
{
    json_t *object = json_object();
    put(form, object, "resources", texts_form(form, &offer->resources));
    put(form, object, "prompts", texts_form(form, &offer->prompts));
    put(form, object, "methods", texts_form(form, &offer->methods));
    put(form, object, "sampling", json_boolean(offer->sampling));
    put(form, object, "elicitation", json_boolean(offer->elicitation));
    put(form, object, "untrusted", json_boolean(offer->untrusted));
    return object;
}

json_t *policy_normal_form(const struct policy *policy)
{
    struct form form = { policy };
    json_t *root = json_pack("{si ss*}", "version", 1, "task_id", policy->task_id);
    put(&form, root, "identity", identity_form(&form, &policy->identity));
    put(&form, root, "mode", json_string(policy->audit ? "audit" : "enforce"));
    put(&form, root, "egress", egress_form(&form, policy));
    put(&form, root, "limits", limits_form(&form, policy));
    put(&form, root, "dlp", dlp_form(&form, policy));
    put(&form, root, "credentials", credentials_form(&form, policy->credentials, policy->credential_count));
    put_tools(&form, root, policy);
    put(&form, root, "mcp", offer_form(&form, &policy->mcp));
    put(&form, root, "mcp_servers", servers_form(&form, policy));
    put(&form, root, "sandbox", sandbox_form(&form, &policy->sandbox));
    if (!form.spoilt)
        return root;
    json_decref(root);
    return NULL;
}
