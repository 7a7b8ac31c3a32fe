#include "rules/path.h"
#include "rules/read/preset.h"
#include "rules/review/review_private.h"

#include <libpsl.h>
#include <stdio.h>

enum {
    MAX_COMPARED = 1000, /* other rules for the same host, which keeps the time linear */
    QUICKLY_COMPARED = 20,
};

/* ---- How two rules relate ---- */

/* Read as a path, a glob's * matches only another's; its ** needs a ** that starts no later. */
static bool glob_covers(slice wide, slice narrow)
{
    size_t any = slice_find(narrow, S("/**"));
    if (any == NOT_FOUND)
        return glob_match(wide, narrow);
    return slice_equal(wide, narrow) ||
           (slice_ends(wide, S("/**")) && glob_match(wide, slice_take(narrow, any)));
}

static bool texts_cover(const struct texts *wide, const struct texts *narrow, bool (*covers)(slice, slice))
{
    for (size_t i = 0; wide->count > 0 && i < narrow->count; i++) {
        bool covered = false;
        for (size_t j = 0; !covered && j < size_min(wide->count, MAX_COMPARED); j++)
            covered = covers(slice_of(wide->items[j]), slice_of(narrow->items[i]));
        if (!covered)
            return false;
    }
    return wide->count == 0 || narrow->count > 0;
}

/* `wide`, of `list`, is known to cover the host of `narrow`, an allow rule. */
static bool rule_covers(const struct rule_list *list, const struct rule *wide, const struct rule *narrow)
{
    return (narrow->port ? rule_has_port(list, wide, narrow->port) : wide->port == 0) &&
           texts_cover(&wide->methods, &narrow->methods, slice_equal) &&
           texts_cover(&wide->paths, &narrow->paths, glob_covers);
}

static bool adds_to(const struct rule *rule, const struct rule *other)
{
    const struct treatment *a = &rule->treatment;
    const struct treatment *b = &other->treatment;
    for (size_t i = 0; i < rule->private.count; i++) {
        const struct range *range = &rule->private.items[i];
        if (i >= other->private.count || range->bits != other->private.items[i].bits ||
            !address_equal(&range->address, &other->private.items[i].address))
            return true;
    }
    for (size_t i = 0; i < rule->tokens.count; i++)
        if (!texts_has(&other->tokens, slice_of(rule->tokens.items[i])))
            return true;
    bool inspection = slice_equal(rule->host, other->host) ? a->opaque > b->opaque : a->opaque != b->opaque;
    bool service =
        service_narrows(b->service) || (a->service != SERVICE_NONE && !service_narrows(a->service));
    return inspection || a->redact < b->redact || a->untrusted > b->untrusted || a->mcp > b->mcp ||
           (service && a->service != b->service) || a->tier > b->tier ||
           (a->kept_params & ~b->kept_params) != 0;
}

/* False only where no path can match both. */
static bool globs_meet(slice a, slice b)
{
    while (a.len > 0 || b.len > 0) {
        slice left = slice_split(&a, '/'), right = slice_split(&b, '/');
        if (slice_equal(left, S("**")) || slice_equal(right, S("**")))
            return true;
        if (!slice_equal(left, right) && !slice_contains(left, S("*")) && !slice_contains(right, S("*")))
            return false;
    }
    return true;
}

static bool texts_meet(const struct texts *a, const struct texts *b, bool (*meet)(slice, slice))
{
    if (a->count == 0 || b->count == 0 || a->count > MAX_COMPARED || b->count > MAX_COMPARED)
        return true;
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < b->count; j++)
            if (meet(slice_of(a->items[i]), slice_of(b->items[j])))
                return true;
    return false;
}

size_t review_most_compared(const struct review *review)
{
    return review->is_quick ? QUICKLY_COMPARED : MAX_COMPARED;
}

/* A rule of `list` that matches all that `rule` does, or NULL. */
static const struct rule *find_cover(const struct review *review, const struct rule_list *list,
                                     const struct rule *rule)
{
    struct rule_walk walk = rule_walk_start(list, rule->host);
    const struct rule *other = NULL;
    for (size_t i = 0; i < review_most_compared(review) && (other = rule_walk_next(&walk)); i++)
        if (rule_covers(list, other, rule))
            return other;
    return NULL;
}

static const struct rule *find_denial(const struct review *review, const struct rule *rule)
{
    const struct policy *policy = review->policy;
    const struct rule *denial = find_cover(review, &policy->deny, rule);
    return denial || !policy->baseline ? denial : find_cover(review, &policy->baseline->deny, rule);
}

/* Where the next item of the file's list starts: a preset is one item, and several rules. */
static const struct rule *item_end(const struct rule_list *list, const struct rule *first)
{
    const struct rule *end = first + 1;
    while (first->preset && end < list->items + list->count && place_equal(end->place, first->place))
        end++;
    return end;
}

/* ---- Rules that are too wide ---- */

static bool is_public_suffix(const char *prefix, slice name)
{
    char domain[2 * RULE_HOST_TEXT_SIZE];
    snprintf(domain, sizeof domain, "%s%.*s", prefix, SLICE_ARGS(name));
    return psl_is_public_suffix2(psl_builtin(), domain, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE);
}

/* The public suffix list cannot be searched for suffixes under a name, so those of the big object stores are
 * tried. */
bool rule_is_open_to_anyone(const struct rule *rule)
{
    static const char *const prefixes[] = { "", "any.", "s3.", "blob.", "blob.core." };
    if (!rule->wildcard)
        return rule->paths.count == 0 &&
               (slice_equal(rule->host, S("storage.googleapis.com")) ||
                (slice_starts(rule->host, S("s3")) && is_public_suffix("", rule->host)));
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (is_public_suffix(prefixes[i], slice_skip(rule->host, 2)))
            return true;
    return false;
}

const char *rule_open_push_path(const struct rule *rule)
{
    for (size_t i = 0; rule_takes_method(rule, S("POST")) && i < rule->paths.count; i++) {
        slice path = slice_of(rule->paths.items[i]);
        if (slice_ends(path, S("/git-receive-pack")) &&
            (slice_starts(path, S("/*/")) || slice_starts(path, S("/**/"))))
            return rule->paths.items[i];
    }
    return NULL;
}

static void warn_if_open(const struct review *review, const struct rule *rule)
{
    if (review->least > SEVERITY_WARNING || rule->preset)
        return;
    if (rule_is_open_to_anyone(rule))
        review_report(
            review, SEVERITY_WARNING, rule->place,
            "%s covers a public suffix or a shared store, where anyone can receive data; name the %s "
            "you need",
            rule_label(rule), rule->wildcard ? "hosts" : "paths");
    if (rule_open_push_path(rule))
        review_report(review, SEVERITY_WARNING, rule->place,
                      "%s admits a push to anyone's repository on %s; name the owner",
                      rule_open_push_path(rule), rule_label(rule));
}

static void warn_if_preset_name(const struct review *review, const struct rule *rule)
{
    const struct node *presets = NULL;
    const char *host = (const char *)rule->host.ptr;
    if (review->least <= SEVERITY_WARNING && !rule->wildcard && !rule->port &&
        !failed(presets_get(&presets)) && node_get(presets, host))
        review_report(review, SEVERITY_WARNING, rule->place,
                      "%s names a host; for the preset, write preset: %s", host, host);
}

/* Pins on one server do not protect another. Whether a host is an MCP server can only be guessed. */
static void warn_if_unchecked_mcp(const struct review *review, const struct rule *rule)
{
    const struct rule_list *allow = &review->policy->allow;
    bool looks_like_mcp = slice_starts(rule->host, S("mcp."));
    for (size_t i = 0; i < rule->paths.count; i++)
        looks_like_mcp |= slice_ends(slice_of(rule->paths.items[i]), S("/mcp")) ||
                          slice_ends(slice_of(rule->paths.items[i]), S("/mcp/**"));
    if (review->least > SEVERITY_WARNING || !looks_like_mcp || !rule_takes_method(rule, S("POST")))
        return;
    struct rule_walk walk = rule_walk_start(allow, rule->host);
    for (const struct rule *other; (other = rule_walk_next(&walk));)
        if (other->treatment.mcp)
            return;
    review_report(review, SEVERITY_WARNING, rule->place,
                  "%s looks like an MCP server, and without mcp: true any of its tools can be called",
                  rule_label(rule));
}

/* ---- Rules that do nothing ---- */

static bool report_if_denied(const struct review *review, const struct rule *first, const struct rule *end)
{
    char place[PLACE_TEXT_SIZE];
    const struct rule *denial = NULL;
    for (const struct rule *rule = first; rule < end; rule++)
        if (!(denial = find_denial(review, rule)))
            return false;
    if (denial)
        REVIEW_ERROR(review, first->place,
                     "the rule for %s is shadowed: the deny rule at %s refuses all that it allows",
                     rule_label(first), place_format(denial->place, place));
    return true;
}

static bool report_if_shadowed(const struct review *review, const struct rule_list *list,
                               const struct rule *rule)
{
    char place[PLACE_TEXT_SIZE];
    const char *host = (const char *)rule->host.ptr;
    struct rule_walk walk = rule_walk_start(list, rule->host);
    const struct rule *other = NULL;
    for (size_t i = 0; i < review_most_compared(review) && (other = rule_walk_next(&walk)); i++) {
        if (other == rule || !rule_covers(list, other, rule))
            continue;
        place_format(other->place, place);
        if (rule->treatment.redact && !other->treatment.redact) {
            /* If so, the other rule is the one to fix. */
            bool is_profiles = strcmp(rule->place.file, POLICY_BUILT_IN) == 0;
            REVIEW_ERROR(review, is_profiles ? other->place : rule->place,
                         "dlp: redact on %s is shadowed: the rule at %s matches too, and it refuses secrets",
                         host, place);
            return true;
        }
        bool is_first_of_twins = other > rule && slice_equal(rule->host, other->host) &&
                                 rule_covers(list, rule, other) && !adds_to(other, rule);
        if (!rule->preset && !is_first_of_twins && !adds_to(rule, other)) {
            /* A preset may have grown since the rule was written. */
            review_report(review, other->preset ? SEVERITY_WARNING : SEVERITY_ERROR, rule->place,
                          "the rule for %s is shadowed: the rule at %s already allows %s", host, place,
                          rule_is_narrowed(rule) && !rule_is_narrowed(other) ? "every method and path there"
                                                                             : "all of it");
            return true;
        }
    }
    return false;
}

static void report_if_connect(const struct review *review, const struct rule *rule)
{
    if (rule->methods.count == 1 && texts_has(&rule->methods, S("CONNECT")))
        REVIEW_ERROR(
            review, rule->place,
            "methods: [CONNECT] matches nothing: rules judge the requests inside a tunnel; list their "
            "methods, or none");
}

/* No private range of IANA's is longer than these and has a public first address. */
static bool range_is_public(const struct range *range)
{
    return range->bits >= (range->address.family == 4 ? 24 : 48) &&
           address_classify(&range->address, NULL) == ADDRESS_GLOBAL;
}

static void report_idle_ranges(const struct review *review, const struct rule *rule)
{
    char text[ADDRESS_TEXT_SIZE];
    struct address literal = { 0 };
    bool is_literal = rule->is_address && !failed(address_parse(rule->host, &literal));
    struct address inner = address_unwrap(&literal);
    for (size_t i = 0; i < rule->private.count; i++) {
        const struct range *range = &rule->private.items[i];
        if (range_is_public(range))
            REVIEW_ERROR(review, rule->place,
                         "private: %s has no effect: it is public, and private never narrows where %s may "
                         "resolve to",
                         range_format(range, text), rule_label(rule));
    }
    if (is_literal && rule->private.count > 0 && !ranges_contain(&rule->private, &literal) &&
        !ranges_contain(&rule->private, &inner))
        REVIEW_ERROR(review, rule->place, "private has no effect: %s is an address, and lies outside it",
                     rule_label(rule));
}

static bool host_takes_post(const struct review *review, const struct rule *rule)
{
    struct rule_walk walk = rule_walk_start(&review->policy->allow, rule->host);
    const struct rule *other = NULL;
    for (size_t i = 0; i < review_most_compared(review) && (other = rule_walk_next(&walk)); i++)
        if (rule_takes_method(other, S("POST")))
            return true;
    return other || rule->wildcard || review->policy->audit;
}

static void report_idle_terms(const struct review *review, const struct rule_list *list,
                              const struct rule *rule)
{
    char place[PLACE_TEXT_SIZE];
    const struct policy *policy = review->policy;
    const struct rule *tool =
        list == &policy->allow && !rule->preset ? find_cover(review, &policy->tool_urls, rule) : NULL;
    if (tool)
        REVIEW_ERROR(review, rule->place,
                     "the rule for %s is shadowed: it is the url of the tool at %s, which is closed to the "
                     "task's own requests",
                     rule_label(rule), place_format(tool->place, place));
    if (slice_equal(rule->host, S("bailiff.internal")))
        REVIEW_ERROR(review, rule->place,
                     "a rule for bailiff.internal has no effect: the proxy answers that name itself");
    if (rule->treatment.opaque && rule->treatment.kept_params)
        REVIEW_ERROR(review, rule->place,
                     "keep_params has no effect with inspect: false, which drops nothing");
    if (list == &policy->allow && rule->treatment.mcp && !host_takes_post(review, rule))
        REVIEW_ERROR(review, rule->place,
                     "mcp: true has no effect: MCP's calls are POSTs, and no rule for %s admits one",
                     rule_label(rule));
    report_if_connect(review, rule);
    report_idle_ranges(review, rule);
}

void review_allow_rules(const struct review *review, const struct rule_list *list)
{
    for (const struct rule *first = list->items, *end; list->count && first < list->items + list->count;
         first = end) {
        end = item_end(list, first);
        if (report_if_denied(review, first, end))
            continue;
        for (const struct rule *rule = first; rule < end; rule++)
            if (report_if_shadowed(review, list, rule))
                break;
        report_idle_terms(review, list, first);
        warn_if_open(review, first);
        warn_if_preset_name(review, first);
        if (list == &review->policy->allow && review->policy->tool_count > 0)
            warn_if_unchecked_mcp(review, first);
    }
}

/* A deny rule that overlaps no allow rule still has an effect: it applies in audit mode, and to rules that
 * are added later. */
void review_deny_rules(const struct review *review)
{
    const struct rule_list *deny = &review->policy->deny;
    for (size_t i = 0; i < deny->count; i++)
        report_if_connect(review, &deny->items[i]);
}

/* ---- Credentials ---- */

/* Whether some request over TLS matches both rules. Their hosts are known to overlap. */
static bool carries(const struct review *review, const struct rule *allowed, const struct rule *bound)
{
    bool ports_meet = bound->port
                          ? bound->port != 80 && rule_has_port(&review->policy->allow, allowed, bound->port)
                          : allowed->port != 80;
    return ports_meet && texts_meet(&allowed->methods, &bound->methods, slice_equal) &&
           texts_meet(&allowed->paths, &bound->paths, globs_meet) && !find_denial(review, allowed);
}

static bool list_carries(const struct review *review, const struct rule_list *list, const struct rule *bound)
{
    struct rule_walk walk = rule_walk_start(list, bound->host);
    for (const struct rule *rule; (rule = rule_walk_next(&walk));)
        if (carries(review, rule, bound))
            return true;
    for (size_t i = 0; bound->wildcard && i < list->count; i++)
        if (slice_ends(list->items[i].host, slice_skip(bound->host, 1)) &&
            carries(review, &list->items[i], bound))
            return true;
    return false;
}

static bool is_reachable(const struct review *review, const struct rule *bound)
{
    const struct policy *policy = review->policy;
    if (find_denial(review, bound))
        return false;
    for (const struct policy_tool *tool = policy->tools;
         policy->tool_count && tool < policy->tools + policy->tool_count; tool++)
        if (slice_starts_folded(slice_of(tool->url), S("https:")) &&
            list_carries(review, &tool->reach, bound))
            return true;
    return policy->audit || list_carries(review, &policy->allow, bound);
}

void review_credential_hosts(const struct review *review, const struct policy_credential *credential)
{
    const struct rule_list *hosts = &credential->hosts;
    for (const struct rule *first = hosts->items, *end; first < hosts->items + hosts->count; first = end) {
        end = item_end(hosts, first);
        const struct rule *rule = first;
        while (rule < end && !is_reachable(review, rule))
            rule++;
        if (rule == end)
            REVIEW_ERROR(review, first->place,
                         "%s can never go to %s: no rule lets such a request go there over TLS; allow it, or "
                         "take it out of hosts",
                         credential->name, rule_label(first));
        warn_if_open(review, first);
    }
}
