#include "rules/policy.h"

#include "base/embed.h"
#include "base/encoding.h"
#include "base/memory.h"
#include "rules/read/baseline.h"
#include "rules/read/credential_reader.h"
#include "rules/read/mcp_offer_reader.h"
#include "rules/read/rule_reader.h"
#include "rules/read/section_reader.h"
#include "rules/read/server_reader.h"
#include "rules/read/tool_reader.h"
#include "rules/read/tunnels.h"

#include <jansson.h>

EMBEDDED(built_in_yaml)

#define DEFAULT_REQUEST_BYTES (32 * MIB)
#define DEFAULT_EXPANSION 16

/* A policy being made. */
struct loading {
    struct policy *policy;
    struct reader reader;
    struct arena documents;
    struct hasher hasher;
};

const struct policy *policy_retain(const struct policy *policy)
{
    if (policy)
        atomic_fetch_add_explicit(&((struct policy *)policy)->references, 1, memory_order_relaxed);
    return policy;
}

void policy_release(const struct policy *policy)
{
    struct policy *own = (struct policy *)policy;
    if (!own || atomic_fetch_sub_explicit(&own->references, 1, memory_order_acq_rel) > 1)
        return;
    for (size_t i = 0; !own->bare && !own->base && i < own->tool_count; i++)
        json_decref(own->tools[i].schema);
    policy_release(own->bare);
    policy_release(own->base);
    policy_release(own->baseline);
    arena_free(&own->arena);
    memory_free(own);
}

static result loading_start(struct loading *loading, const struct policy_text *text, struct problem *problem)
{
    struct policy *policy = NEW(struct policy);
    *loading = (struct loading){ .policy = policy, .reader.problem = problem };
    if (!policy)
        return FAIL(ERR_MEMORY);
    atomic_init(&policy->references, 1);
    policy->place = (struct place){ arena_text(&policy->arena, slice_of(text->name)), 1, 1 };
    policy->folder = arena_text(&policy->arena, slice_of(text->folder ? text->folder : "."));
    loading->reader =
        (struct reader){ policy->place.file, policy->folder, 0, &policy->arena, problem, &policy->notices };
    hasher_start(&loading->hasher);
    return policy->place.file && policy->folder ? OK : FAIL(ERR_MEMORY);
}

static void set_hash(struct policy *policy, struct digest hash)
{
    policy->hash = hash;
    hex_write(slice_take(digest_slice(&policy->hash), sizeof policy->version / 2), policy->version);
}

static result loading_end(struct loading *loading, result outcome, const char *name,
                          const struct policy **out)
{
    struct policy *policy = loading->policy;
    arena_free(&loading->documents);
    if (failed(outcome)) {
        policy_release(policy);
        if (outcome.code == ERR_INVALID)
            return outcome;
        return problem_set(loading->reader.problem, outcome.code, "%s: %s", name, error_text(outcome.code));
    }
    set_hash(policy, hasher_finish(&loading->hasher));
    *out = policy;
    return OK;
}

static result load_document(struct loading *loading, slice bytes, const struct node **root)
{
    struct policy *policy = loading->policy;
    if (bytes.len > POLICY_MAX_BYTES)
        return place_fail(policy->place, loading->reader.problem, "a policy is at most %zu MiB",
                          POLICY_MAX_BYTES / MIB);
    TRY(document_parse(bytes, policy->place.file, &loading->documents, root, loading->reader.problem));
    if (node_is_null(*root))
        return place_fail(policy->place, loading->reader.problem, "the file is empty");
    node_hash(*root, &loading->hasher);
    return OK;
}

static result read_version(struct reader *reader, const struct node *node)
{
    uint64_t version = 1;
    TRY(read_number(reader, node, 1, &version));
    return version == 1 ? OK : READ_FAIL(reader, node, "this release reads policies of version 1");
}

bool task_id_is_valid(slice id)
{
    for (size_t i = 0; i < id.len; i++)
        if (!ascii_is_alnum(id.ptr[i]) && (i == 0 || slice_find_byte(S("._-"), id.ptr[i]) == NOT_FOUND))
            return false;
    return id.len > 0 && id.len <= TASK_ID_MAX_LEN;
}

static result read_task_id(struct reader *reader, const struct node *root, struct policy *policy)
{
    const struct node *node = node_get(root, "task_id");
    if (!node)
        return READ_FAIL(
            reader, root,
            "the key \"task_id\" is missing; if this file is a baseline, pass it with --baseline");
    TRY(read_text(reader, node, &policy->task_id));
    policy->place = reader_key_place(reader, node);
    if (!task_id_is_valid(node->text))
        return READ_FAIL(reader, node,
                         "task_id takes up to %d letters, digits, dots, dashes and underscores, and "
                         "starts with a letter or digit",
                         TASK_ID_MAX_LEN);
    return OK;
}

/* In the enum's order, since the default of decoded_bytes follows from request_bytes. */
void policy_compute_limits(struct policy *policy)
{
    struct policy_limit *limits = policy->limits;
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        limits[i] = policy->written_limits[i];
        if (limits[i].value == NO_LIMIT && i == LIMIT_REQUEST_BYTES)
            limits[i].value = DEFAULT_REQUEST_BYTES;
        if (limits[i].value == NO_LIMIT && i == LIMIT_DECODED_BYTES)
            limits[i].value = DEFAULT_EXPANSION * limits[LIMIT_REQUEST_BYTES].value;
        if (policy->baseline && policy->baseline->limits[i].value <= limits[i].value)
            limits[i] = policy->baseline->limits[i];
    }
}

static result load_task(struct loading *loading, slice bytes)
{
    static const char *const modes[] = { "enforce", "audit", NULL };
    struct reader *reader = &loading->reader;
    struct policy *policy = loading->policy;
    const struct node *root = NULL;
    int mode = 0;
    TRY(load_document(loading, bytes, &root));
    TRY(read_version(reader, node_get(root, "version")));
    TRY(read_keys(reader, root,
                  "version task_id identity mode egress limits dlp credentials tools "
                  "approval_required_for approvers approval data_flow mcp mcp_servers sandbox tests"));
    TRY(read_task_id(reader, root, policy));
    TRY(read_identity(reader, node_get(root, "identity"), &policy->identity));
    TRY(read_choice(reader, node_get(root, "mode"), modes, &mode));
    if (node_get(root, "mode"))
        policy->mode_place = reader_place(reader, node_get(root, "mode"));
    policy->audit = mode == 1;
    TRY(read_keys(reader, node_get(root, "egress"), "default allow deny redirects"));
    TRY(read_egress(reader, node_get(root, "egress"), policy));
    TRY(read_limits(reader, node_get(root, "limits"), policy->written_limits));
    policy_compute_limits(policy);
    TRY(read_dlp(reader, node_get(root, "dlp"), false, &policy->dlp));
    TRY(read_credentials(reader, node_get(root, "credentials"), policy));
    TRY(read_tools(reader, root, policy));
    TRY(read_sandbox(reader, node_get(root, "sandbox"), &policy->sandbox));
    TRY(read_mcp_offer(reader, node_get(root, "mcp"), &policy->mcp));
    TRY(read_servers(reader, node_get(root, "mcp_servers"), policy));
    TRY(read_tests(reader, node_get(root, "tests"), policy));
    TRY(tunnels_check(policy, reader->problem));
    return enforce_pins(reader, policy);
}

static result load_baseline(struct loading *loading, slice bytes)
{
    struct reader *reader = &loading->reader;
    const struct node *root = NULL;
    TRY(load_document(loading, bytes, &root));
    TRY(read_version(reader, node_get(root, "version")));
    return baseline_read(reader, root, loading->policy);
}

/* A flag's value is YAML only if it starts with {, so that a wildcard needs no second pair of quotes. */
static result read_flags(struct loading *loading, const char *const *values, size_t count, struct buf *rules)
{
    struct reader *reader = &loading->reader;
    for (size_t i = 0; i < count; i++) {
        const struct node *node = &(struct node){ .text = slice_of(values[i]), .key = "the rule" };
        reader->flag = (uint32_t)i + 1;
        if (slice_starts(slice_trim(node->text), S("{")))
            TRY(document_parse(node->text, reader->file, &loading->documents, &node, reader->problem));
        node_hash(node, &loading->hasher);
        TRY(read_rule(reader, node, LIST_ALLOW, rules));
    }
    return OK;
}

static result load_flags(struct loading *loading, const char *const *values, size_t count)
{
    CLEANUP(buf_free) struct buf rules = { 0 };
    struct reader *reader = &loading->reader;
    struct policy *policy = loading->policy;
    policy->task_id = "default";
    TRY(read_identity(reader, NULL, &policy->identity));
    TRY(read_limits(reader, NULL, policy->written_limits));
    policy_compute_limits(policy);
    TRY(read_flags(loading, values, count, &rules));
    TRY(rule_list_finish(reader, &rules, LIST_ALLOW, &policy->allow));
    return tunnels_check(policy, reader->problem);
}

result policy_rebase(const struct policy *policy, const struct policy *baseline, const struct policy **out,
                     struct problem *problem)
{
    const struct policy *bare = policy->bare ? policy->bare : policy;
    struct policy *bound = NEW(struct policy);
    if (!bound)
        return problem_set(problem, ERR_MEMORY, "%s: %s", bare->place.file, error_text(ERR_MEMORY));
    memcpy(bound, bare, offsetof(struct policy, arena));
    atomic_init(&bound->references, 1);
    bound->bare = policy_retain(bare);
    bound->base = NULL; /* `bare` holds it */
    bound->baseline = policy_retain(baseline);
    const struct digest parts[] = { baseline->hash, bare->hash };
    set_hash(bound, hash_sha256(slice_at(parts, sizeof parts)));
    result outcome = baseline_bind(bound);
    if (!failed(outcome))
        outcome = tunnels_check(bound, problem);
    if (outcome.code == ERR_MEMORY)
        outcome = problem_set(problem, ERR_MEMORY, "%s: %s", bare->place.file, error_text(ERR_MEMORY));
    if (failed(outcome))
        policy_release(bound);
    else
        *out = bound;
    return outcome;
}

/* Takes `bare`. */
static result add_baseline(const struct policy *bare, const struct policy *baseline,
                           const struct policy **out, struct problem *problem)
{
    if (!baseline) {
        *out = bare;
        return OK;
    }
    result outcome = policy_rebase(bare, baseline, out, problem);
    policy_release(bare);
    return outcome;
}

result policy_parse(const struct policy_text *text, const struct policy *baseline, const struct policy **out,
                    struct problem *problem)
{
    struct loading loading;
    const struct policy *bare = NULL;
    result outcome = loading_start(&loading, text, problem);
    TRY(loading_end(&loading, failed(outcome) ? outcome : load_task(&loading, text->bytes), text->name,
                    &bare));
    return add_baseline(bare, baseline, out, problem);
}

result policy_parse_baseline(const struct policy_text *text, const struct policy **out,
                             struct problem *problem)
{
    struct loading loading;
    result outcome = loading_start(&loading, text, problem);
    return loading_end(&loading, failed(outcome) ? outcome : load_baseline(&loading, text->bytes), text->name,
                       out);
}

result policy_from_rules(const char *const *rules, size_t count, const struct policy *baseline,
                         const struct policy **out, struct problem *problem)
{
    if (count == 0)
        return policy_parse(&(struct policy_text){ built_in_yaml(), POLICY_BUILT_IN }, baseline, out,
                            problem);
    struct loading loading;
    const struct policy *bare = NULL;
    result outcome = loading_start(&loading, &(struct policy_text){ .name = POLICY_FLAGS }, problem);
    TRY(loading_end(&loading, failed(outcome) ? outcome : load_flags(&loading, rules, count), POLICY_FLAGS,
                    &bare));
    return add_baseline(bare, baseline, out, problem);
}

static bool has_rival(const struct policy *policy, const struct policy_credential *added)
{
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct policy_credential *own = &policy->credentials[i];
        if (strcmp(own->name, added->name) == 0)
            return true;
        const struct rule *wanted = &added->hosts.items[0];
        struct rule_walk walk = rule_walk_start(&own->hosts, wanted->host);
        for (const struct rule *rule; (rule = rule_walk_next(&walk));)
            if (!wanted->port || rule_has_port(&own->hosts, rule, wanted->port))
                return true;
    }
    return false;
}

static result read_part(struct loading *loading, const char *text, struct buf *rules, struct buf *credentials)
{
    struct reader *reader = &loading->reader;
    const struct node *root = NULL;
    struct policy part = { 0 };
    TRY(document_parse(slice_of(text), reader->file, &loading->documents, &root, reader->problem));
    node_hash(root, &loading->hasher);
    TRY(read_keys(reader, root, "allow credentials"));
    TRY(read_rule_list(reader, node_get(root, "allow"), LIST_ALLOW, &part.allow));
    TRY(read_credentials(reader, node_get(root, "credentials"), &part));
    for (size_t i = 0; i < part.credential_count; i++)
        if (has_rival(loading->policy->base, &part.credentials[i]))
            return OK;
    TRY(buf_put(rules, slice_at(part.allow.items, part.allow.count * sizeof *part.allow.items)));
    return buf_put(credentials, slice_at(part.credentials, part.credential_count * sizeof *part.credentials));
}

static result load_additions(struct loading *loading, const struct policy *base,
                             const struct policy_additions *additions)
{
    CLEANUP(buf_free) struct buf rules = { 0 };
    CLEANUP(buf_free) struct buf credentials = { 0 };
    struct reader *reader = &loading->reader;
    struct policy *policy = loading->policy;
    memcpy(policy, base, offsetof(struct policy, arena));
    policy->base = policy_retain(base);
    policy->notices = (struct notices){ 0 };
    hasher_feed(&loading->hasher, digest_slice(&base->hash));
    TRY(buf_put(&rules, slice_at(base->allow.items, base->allow.count * sizeof *base->allow.items)));
    TRY(buf_put(&credentials,
                slice_at(base->credentials, base->credential_count * sizeof *base->credentials)));
    for (size_t i = 0; i < additions->part_count; i++)
        TRY(read_part(loading, additions->parts[i], &rules, &credentials));
    reader->file = POLICY_FLAGS;
    TRY(read_flags(loading, additions->rules, additions->rule_count, &rules));
    TRY(rule_list_finish(reader, &rules, LIST_ALLOW, &policy->allow));
    policy->credential_count = credentials.len / sizeof *policy->credentials;
    READ_ALLOCATE(reader, policy->credentials, policy->credential_count);
    if (credentials.len > 0)
        memcpy(policy->credentials, credentials.ptr, credentials.len);
    TRY(tunnels_check(policy, reader->problem));
    return enforce_pins(reader, policy);
}

result policy_extend(const struct policy *policy, const struct policy_additions *additions,
                     const struct policy **out, struct problem *problem)
{
    struct loading loading;
    const struct policy *base = policy->bare ? policy->bare : policy, *bare = NULL;
    result outcome = loading_start(&loading, &(struct policy_text){ .name = additions->name }, problem);
    TRY(loading_end(&loading, failed(outcome) ? outcome : load_additions(&loading, base, additions),
                    additions->name, &bare));
    return add_baseline(bare, policy->baseline, out, problem);
}
