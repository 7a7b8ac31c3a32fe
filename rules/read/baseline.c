#include "rules/read/baseline.h"

#include "base/url.h"
#include "rules/verdict.h"

#include "dlp/catalog.h"
#include "rules/path.h"
#include "rules/read/rule_reader.h"
#include "rules/read/section_reader.h"

static const char *const permission_names[] = {
    [MAY_AUDIT] = "audit",
    [MAY_IGNORE] = "ignore",
    [MAY_KEEP_PARAMS] = "keep_params",
    [MAY_TOKENS] = "tokens",
    [MAY_TRUST_WEB_FETCH] = "trust_web_fetch",
    [MAY_AS_ROOT] = "as_root",
    [MAY_EXPOSE] = "expose",
    [MAY_PUBLISH] = "publish",
    [PERMISSION_COUNT] = NULL,
};

const char *permission_name(enum permission permission)
{
    return permission_names[permission];
}

bool baseline_permits(const struct policy *baseline, enum permission permission)
{
    return !baseline || baseline->bounds.permits[permission];
}

/* The folder of HOST[:GUEST][:rw], with "." and ".." resolved. The root is empty. */
static result mount_folder(slice mount, struct buf *out)
{
    return path_descend(slice_take(mount, slice_find_byte(mount, ':')), out);
}

bool baseline_permits_mount(const struct policy *baseline, slice path, bool is_writable)
{
    if (!baseline || !baseline->bounds.has_mounts)
        return true;
    for (size_t i = 0; i < baseline->bounds.mounts.count; i++) {
        slice mode = slice_of(baseline->bounds.mounts.items[i]);
        slice folder = slice_split(&mode, ':');
        bool is_inside =
            slice_starts(path, folder) && (path.len == folder.len || path.ptr[folder.len] == '/');
        if (is_inside && (!is_writable || mode.len > 0))
            return true;
    }
    return false;
}

/* ---- Reading ---- */

static result read_permissions(struct reader *reader, const struct node *root, struct policy_bounds *out)
{
    static const char *const modes[] = { "enforce", NULL };
    const struct node *mode = node_get(root, "mode");
    const struct node *items = NULL;
    size_t count = 0;
    int choice = 0;
    TRY(read_list(reader, node_get(root, "tasks_may"), &items, &count));
    for (size_t i = 0; i < count; i++) {
        TRY(read_choice(reader, &items[i], permission_names, &choice));
        out->permits[choice] = true;
    }
    if (mode && slice_equal_folded(mode->text, S("audit")))
        return READ_FAIL(reader, mode, "a baseline's mode is enforce; tasks_may: [audit] lets tasks choose");
    TRY(read_choice(reader, mode, modes, &choice));
    if (mode && out->permits[MAY_AUDIT])
        return READ_FAIL(reader, mode, "mode: enforce contradicts tasks_may: [audit]; remove one of them");
    return OK;
}

static result read_mount_bound(struct reader *reader, const struct node *node, const char **out)
{
    CLEANUP(buf_free) struct buf folder = { 0 };
    TRY(read_file_name(reader, node, out));
    slice mode = slice_of(*out);
    TRY(mount_folder(slice_split(&mode, ':'), &folder));
    bool is_writable = slice_equal(mode, S("rw"));
    if (!is_writable && mode.len > 0 && !slice_equal(mode, S("ro")))
        return READ_FAIL(reader, node, "allow_mounts takes a path on the host, with :rw if tasks may write");
    TRY(buf_put(&folder, is_writable ? S(":rw") : S("")));
    *out = arena_text(reader->arena, buf_slice(&folder));
    return *out ? OK : FAIL(ERR_MEMORY);
}

static result read_sandbox_floor(struct reader *reader, const struct node *node, struct policy *baseline)
{
    const struct node *mounts = node_get(node, "allow_mounts");
    TRY(read_keys(reader, node, SANDBOX_LIMIT_KEYS " allow_mounts"));
    TRY(read_sandbox_limits(reader, node, &baseline->sandbox));
    baseline->bounds.has_mounts = mounts;
    return read_set(reader, mounts, read_mount_bound, &baseline->bounds.mounts);
}

result baseline_read(struct reader *reader, const struct node *root, struct policy *baseline)
{
    const struct node *egress = node_get(root, "egress");
    const struct node *private = node_get(egress, "allow_private");
    const struct node *misplaced =
        node_get(root, "task_id") ? node_get(root, "task_id") : node_get(egress, "allow");
    if (misplaced)
        return place_fail(reader_key_place(reader, misplaced), reader->problem,
                          "a baseline has no %s; it holds what applies to every task, such as egress.deny",
                          misplaced->key);
    TRY(read_keys(reader, root, "version mode tasks_may egress dlp limits sandbox"));
    TRY(read_permissions(reader, root, &baseline->bounds));
    TRY(read_keys(reader, egress, "default deny redirects allow_private"));
    TRY(read_egress(reader, egress, baseline));
    baseline->bounds.has_private = private;
    TRY(read_ranges(reader, private, &baseline->bounds.private));
    TRY(read_limits(reader, node_get(root, "limits"), baseline->limits));
    TRY(read_dlp(reader, node_get(root, "dlp"), true, &baseline->dlp));
    return read_sandbox_floor(reader, node_get(root, "sandbox"), baseline);
}

/* ---- Binding ---- */

#define NOTICE(policy, place, ...) notices_add(&(policy)->notices, &(policy)->arena, place, __VA_ARGS__)

/* Sets `*is_refused`, and adds a notice, if the task asks for what the baseline does not permit. */
static result require(struct policy *policy, bool is_asked, enum permission permission, struct place place,
                      const char *setting, bool *is_refused)
{
    *is_refused = is_asked && !baseline_permits(policy->baseline, permission);
    if (!*is_refused)
        return OK;
    return NOTICE(policy, place, "%s has no effect: the baseline %s lacks tasks_may: [%s]", setting,
                  policy->baseline->place.file, permission_names[permission]);
}

static bool may_tunnel(const struct policy *baseline, const struct rule *tunnel)
{
    struct rule_walk walk = rule_walk_start(&baseline->dlp.uninspected, tunnel->host);
    const struct rule *listed = rule_walk_next(&walk);
    while (listed && listed->port != 0 && listed->port != tunnel->port)
        listed = rule_walk_next(&walk);
    return listed;
}

static bool range_is_metadata(const struct range *range)
{
    return range->bits == (range->address.family == 4 ? 32 : 128) &&
           address_classify(&range->address, NULL) == ADDRESS_METADATA;
}

static bool range_holds(const struct range *outer, const struct range *inner)
{
    return outer->bits <= inner->bits && range_contains(outer, &inner->address);
}

/* As in a rule, a metadata address must be named exactly. */
static bool may_open(const struct policy_bounds *bounds, const struct range *range)
{
    bool is_metadata = range_is_metadata(range);
    for (size_t i = 0; i < bounds->private.count; i++)
        if (range_holds(&bounds->private.items[i], range) &&
            (!is_metadata || range_is_metadata(&bounds->private.items[i])))
            return true;
    return !bounds->has_private && !is_metadata;
}

static result notice_closed(struct policy *policy, const struct rule *rule, const struct range *range)
{
    char text[ADDRESS_TEXT_SIZE];
    return NOTICE(policy, rule->place, "%s stays closed to %s: it is not within egress.allow_private of %s",
                  range_format(range, text), rule_label(rule), policy->baseline->place.file);
}

/* A range that is not wholly within the baseline's opens nothing. */
static result bind_addresses(struct policy *policy, struct rule *rule)
{
    const struct policy_bounds *bounds = &policy->baseline->bounds;
    const struct ranges asked = rule->private;
    struct range own;
    if (rule->is_address && !failed(range_parse(rule->host, &own, NULL)) &&
        address_classify(&own.address, NULL) == ADDRESS_PRIVATE && !may_open(bounds, &own)) {
        rule->is_address = false; /* this flag is what would open the address */
        TRY(notice_closed(policy, rule, &own));
    }
    size_t open = 0;
    for (size_t i = 0; i < asked.count; i++)
        open += may_open(bounds, &asked.items[i]);
    if (open == asked.count)
        return OK;
    rule->private = (struct ranges){ ARENA_NEW(&policy->arena, struct range, asked.count) };
    if (!rule->private.items)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < asked.count; i++) {
        if (may_open(bounds, &asked.items[i]))
            rule->private.items[rule->private.count++] = asked.items[i];
        else
            TRY(notice_closed(policy, rule, &asked.items[i]));
    }
    return OK;
}

static result bind_rule(struct policy *policy, struct rule *rule)
{
    bool is_refused = false;
    TRY(require(policy, rule->treatment.kept_params != 0, MAY_KEEP_PARAMS, rule->place, "keep_params",
                &is_refused));
    if (is_refused)
        rule->treatment.kept_params = 0;
    TRY(require(policy, rule->tokens.count > 0, MAY_TOKENS, rule->place, "tokens", &is_refused));
    if (is_refused)
        rule->tokens.count = 0;
    if (rule->treatment.opaque && !may_tunnel(policy->baseline, rule)) {
        rule->treatment.opaque = false;
        TRY(NOTICE(policy, rule->place,
                   "inspect: false has no effect: dlp.allow_uninspected of the baseline %s does not list %s",
                   policy->baseline->place.file, rule_label(rule)));
    }
    return bind_addresses(policy, rule);
}

static void *copy_array(struct policy *policy, const void *items, size_t count, size_t size)
{
    void *copy = arena_zeroed(&policy->arena, count, size);
    return copy ? memcpy(copy, items, count * size) : NULL;
}

/* The list is copied only if one of its rules changes. */
static result bind_rules(struct policy *policy, struct rule_list *list)
{
    struct rule *copy = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const struct rule *written = &list->items[i];
        struct rule rule = *written;
        TRY(bind_rule(policy, &rule));
        if (rule.treatment.opaque == written->treatment.opaque && rule.is_address == written->is_address &&
            rule.treatment.kept_params == written->treatment.kept_params &&
            rule.tokens.count == written->tokens.count && rule.private.count == written->private.count)
            continue;
        copy = copy ? copy : copy_array(policy, list->items, list->count, sizeof rule);
        if (!copy)
            return FAIL(ERR_MEMORY);
        copy[i] = rule;
    }
    if (!copy)
        return OK;
    list->items = copy;
    return rule_list_index(list, &policy->arena);
}

static result bind_tools(struct policy *policy)
{
    if (policy->tool_count == 0)
        return OK;
    policy->tools = copy_array(policy, policy->tools, policy->tool_count, sizeof *policy->tools);
    if (!policy->tools)
        return FAIL(ERR_MEMORY);
    for (struct policy_tool *tool = policy->tools; tool < policy->tools + policy->tool_count; tool++) {
        bool is_refused = false;
        TRY(require(policy, tool->enabled && tool->kind == TOOL_WEB_FETCH && !tool->is_untrusted_source,
                    MAY_TRUST_WEB_FETCH, tool->place, "leaving web_fetch out of untrusted_sources",
                    &is_refused));
        tool->is_untrusted_source |= is_refused;
        TRY(bind_rules(policy, &tool->reach));
    }
    return OK;
}

/* Whether the baseline fixes an action for this pattern, by naming it or by defining the pattern. */
static bool find_floor(const struct policy_dlp *baseline, const char *id, enum dlp_action *floor)
{
    for (size_t i = 0; i < baseline->action_count; i++) {
        *floor = baseline->actions[i].action;
        if (strcmp(baseline->actions[i].id, id) == 0)
            return true;
    }
    *floor = DLP_DENY;
    for (size_t i = 0; i < baseline->pattern_count; i++)
        if (strcmp(baseline->patterns[i].id, id) == 0)
            return true;
    return false;
}

static result judge_action(struct policy *policy, const struct policy_action *asked, bool *is_refused)
{
    enum dlp_action floor = DLP_DENY;
    if (find_floor(&policy->baseline->dlp, asked->id, &floor)) {
        *is_refused = asked->action > floor;
        return *is_refused
                   ? NOTICE(policy, asked->place, "%s: %s has no effect: the baseline %s has it at %s",
                            asked->id, dlp_action_names[asked->action], policy->baseline->place.file,
                            dlp_action_names[floor])
                   : OK;
    }
    /* Masking lets nothing out, and any rule may ask for it. */
    bool is_looser = catalog_has(slice_of(asked->id)) && asked->action > DLP_REDACT &&
                     asked->action > catalog_action(slice_of(asked->id));
    return require(policy, is_looser, MAY_IGNORE, asked->place, "relaxing a built-in pattern", is_refused);
}

static result bind_actions(struct policy *policy)
{
    struct policy_dlp *dlp = &policy->dlp;
    size_t kept = 0;
    for (size_t i = 0; i < dlp->action_count; i++) {
        bool is_refused = false;
        TRY(judge_action(policy, &dlp->actions[i], &is_refused));
        if (!is_refused)
            dlp->actions[kept++] = dlp->actions[i];
    }
    dlp->action_count = kept;
    return OK;
}

static result bind_dlp(struct policy *policy)
{
    struct policy_dlp *dlp = &policy->dlp;
    bool is_refused = false;
    TRY(require(policy, dlp->ignore.count > 0, MAY_IGNORE, dlp->place, "dlp.ignore", &is_refused));
    if (is_refused)
        dlp->ignore.count = 0;
    TRY(bind_actions(policy));
    if (dlp->on_canary != ON_CANARY_DENY || !policy_canary_ends_task(policy))
        return OK;
    return NOTICE(policy, dlp->place, "on_canary: deny has no effect unless the baseline %s says so too",
                  policy->baseline->place.file);
}

static result notice_capped(struct policy *policy, struct place place, const char *key, uint64_t ceiling)
{
    return NOTICE(policy, place, "%s has no effect: the baseline %s holds it to %llu", key,
                  policy->baseline->place.file, (unsigned long long)ceiling);
}

static result bind_limits(struct policy *policy)
{
    policy_compute_limits(policy);
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct policy_limit *written = &policy->written_limits[limit];
        if (written->value != NO_LIMIT && written->value > policy->limits[limit].value)
            TRY(notice_capped(policy, written->place, limit_name(limit), policy->limits[limit].value));
    }
    return OK;
}

/* 0 stands for no limit. */
static result cap_sandbox(struct policy *policy, struct place place, const char *key, uint64_t *value,
                          uint64_t ceiling)
{
    if (ceiling == 0 || (*value != 0 && *value <= ceiling))
        return OK;
    bool was_asked = *value != 0;
    *value = ceiling;
    return was_asked ? notice_capped(policy, place, key, ceiling) : OK;
}

/* `run` judges each mount again by its real path, and refuses to start. */
static result notice_mounts(struct policy *policy, const struct policy_sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->mounts.count; i++) {
        CLEANUP(buf_free) struct buf folder = { 0 };
        slice mount = slice_of(sandbox->mounts.items[i]);
        TRY(mount_folder(mount, &folder));
        if (!baseline_permits_mount(policy->baseline, buf_slice(&folder), slice_ends(mount, S(":rw"))))
            TRY(NOTICE(policy, sandbox->place, "%s is not within sandbox.allow_mounts of %s",
                       sandbox->mounts.items[i], policy->baseline->place.file));
    }
    return OK;
}

static result bind_sandbox(struct policy *policy, struct policy_sandbox *sandbox)
{
    const struct policy_sandbox *floor = &policy->baseline->sandbox;
    if (sandbox->isolation < floor->isolation) /* both are minimums, so the task's is still met */
        sandbox->isolation = floor->isolation;
    TRY(cap_sandbox(policy, sandbox->place, "sandbox.vcpus", &sandbox->vcpus, floor->vcpus));
    TRY(cap_sandbox(policy, sandbox->place, "sandbox.memory", &sandbox->memory, floor->memory));
    TRY(cap_sandbox(policy, sandbox->place, "sandbox.pids", &sandbox->pids, floor->pids));
    TRY(cap_sandbox(policy, sandbox->place, "sandbox.timeout_seconds", &sandbox->timeout_seconds,
                    floor->timeout_seconds));
    return notice_mounts(policy, sandbox);
}

static result bind_servers(struct policy *policy)
{
    if (policy->server_count == 0)
        return OK;
    policy->servers = copy_array(policy, policy->servers, policy->server_count, sizeof *policy->servers);
    if (!policy->servers)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < policy->server_count; i++) {
        TRY(bind_rules(policy, &policy->servers[i].allow));
        TRY(bind_sandbox(policy, &policy->servers[i].sandbox));
    }
    return OK;
}

static result bind_redirects(struct policy *policy)
{
    const struct policy *baseline = policy->baseline;
    if (!baseline->denies_redirects || policy->denies_redirects)
        return OK;
    if (policy->redirects_place.file)
        TRY(NOTICE(policy, policy->redirects_place,
                   "redirects: revalidate has no effect: the baseline %s denies them", baseline->place.file));
    policy->denies_redirects = true;
    policy->redirects_place = baseline->redirects_place;
    return OK;
}

static result bind_issuers(struct policy *policy)
{
    const struct policy_credential *credential = NULL;
    for (size_t i = 0; (credential = policy_any_credential(policy, i)); i++) {
        struct url url;
        if (credential->mint && !failed(url_parse(slice_of(credential->mint->url), &url, NULL)) &&
            !baseline_admits_issuer(policy, &url, NULL, 0))
            TRY(NOTICE(policy, credential->place, "%s gets no token: %s closes its issuer, %s",
                       credential->name, policy->baseline->place.file, url.host.name));
    }
    return OK;
}

result baseline_bind(struct policy *policy)
{
    bool is_refused = false;
    policy->notices = (struct notices){ 0 };
    TRY(require(policy, policy->audit, MAY_AUDIT, policy->mode_place, "mode: audit", &is_refused));
    policy->audit &= !is_refused;
    TRY(bind_rules(policy, &policy->allow));
    TRY(bind_redirects(policy));
    TRY(bind_limits(policy));
    TRY(bind_dlp(policy));
    TRY(bind_tools(policy));
    TRY(bind_issuers(policy));
    TRY(bind_servers(policy));
    return bind_sandbox(policy, &policy->sandbox);
}
