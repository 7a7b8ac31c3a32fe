#include "rules/review.h"

#include "rules/path.h"

#include <libpsl.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    MAX_COMPARED = 1000 /* other rules for the same host, which keeps the time linear */
};

struct review {
    const struct policy *policy;
    void (*warn)(void *context, struct place place, const char *text);
    void *context;
};

PRINTF_LIKE(3, 4) static void warn_of(const struct review *review, struct place place, const char *format,
                                      ...)
{
    struct problem warning;
    va_list values;
    va_start(values, format);
    vsnprintf(warning.text, sizeof warning.text, format, values);
    va_end(values);
    review->warn(review->context, place, warning.text);
}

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
    bool inspection = slice_equal(rule->host, other->host) ? a->opaque > b->opaque : a->opaque != b->opaque;
    return inspection || a->redact < b->redact || a->untrusted > b->untrusted || a->mcp > b->mcp ||
           a->tier > b->tier || (a->kept_params & ~b->kept_params) != 0;
}

static bool warn_if_denied(const struct review *review, const struct rule_list *deny, const struct rule *rule)
{
    char place[PLACE_TEXT_SIZE];
    struct rule_walk walk = rule_walk_start(deny, rule->host);
    const struct rule *other = NULL;
    for (size_t i = 0; i < MAX_COMPARED && (other = rule_walk_next(&walk)); i++) {
        if (rule_covers(deny, other, rule)) {
            warn_of(review, rule->place,
                    "the rule for %s is shadowed: the deny rule at %s refuses all that it allows",
                    (const char *)rule->host.ptr, place_format(other->place, place));
            return true;
        }
    }
    return false;
}

static void warn_if_shadowed(const struct review *review, const struct rule_list *list,
                             const struct rule *rule)
{
    char place[PLACE_TEXT_SIZE];
    const char *host = (const char *)rule->host.ptr;
    struct rule_walk walk = rule_walk_start(list, rule->host);
    const struct rule *other = NULL;
    for (size_t i = 0; i < MAX_COMPARED && (other = rule_walk_next(&walk)); i++) {
        if (other == rule || !rule_covers(list, other, rule))
            continue;
        place_format(other->place, place);
        if (rule->treatment.redact && !other->treatment.redact) {
            warn_of(review, rule->place,
                    "dlp: redact on %s is shadowed: the rule at %s matches too, and it refuses secrets", host,
                    place);
            return;
        }
        bool is_first_of_twins = other > rule && slice_equal(rule->host, other->host) &&
                                 rule_covers(list, rule, other) && !adds_to(other, rule);
        if (!rule->preset && !is_first_of_twins && !adds_to(rule, other)) {
            warn_of(review, rule->place, "the rule for %s is shadowed: the rule at %s already allows %s",
                    host, place,
                    rule_is_narrowed(rule) && !rule_is_narrowed(other) ? "every method and path there"
                                                                       : "all of it");
            return;
        }
    }
}

static bool is_public_suffix(const char *prefix, slice name)
{
    char domain[2 * RULE_HOST_TEXT_SIZE];
    snprintf(domain, sizeof domain, "%s%.*s", prefix, SLICE_ARGS(name));
    return psl_is_public_suffix2(psl_builtin(), domain, PSL_TYPE_ANY | PSL_TYPE_NO_STAR_RULE);
}

/* The list cannot be searched for the suffixes under a name, so the big object stores' are tried. */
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

static void warn_if_open(const struct review *review, const struct rule *rule)
{
    if (!rule->preset && rule_is_open_to_anyone(rule))
        warn_of(review, rule->place,
                "%s covers a public suffix or a shared store, where anyone can receive data; name the %s you "
                "need",
                (const char *)rule->host.ptr, rule->wildcard ? "hosts" : "paths");
}

static void review_list(const struct review *review, const struct rule_list *list)
{
    const struct policy *policy = review->policy;
    for (size_t i = 0; i < list->count; i++) {
        const struct rule *rule = &list->items[i];
        if (!rule->preset && (warn_if_denied(review, &policy->deny, rule) ||
                              (policy->baseline && warn_if_denied(review, &policy->baseline->deny, rule))))
            continue;
        warn_if_shadowed(review, list, rule);
        warn_if_open(review, rule);
    }
}

static void review_tool(const struct review *review, const struct policy_tool *tool)
{
    review_list(review, &tool->reach);
    if (tool->needs_approval && review->policy->approver_count == 0)
        warn_of(review, tool->place, "%s needs approval, and approvers lists no key that could give it",
                tool->name);
    for (size_t i = 0; i < tool->required_scopes.count; i++)
        if (!texts_has(&review->policy->identity.scopes, slice_of(tool->required_scopes.items[i])))
            warn_of(review, tool->place, "%s can never be called: identity.scopes lacks %s", tool->name,
                    tool->required_scopes.items[i]);
}

void policy_review(const struct policy *policy,
                   void (*warn)(void *context, struct place place, const char *text), void *context)
{
    const struct review review = { policy, warn, context };
    review_list(&review, &policy->allow);
    for (size_t i = 0; i < policy->credential_count; i++)
        for (size_t j = 0; j < policy->credentials[i].hosts.count; j++)
            warn_if_open(&review, &policy->credentials[i].hosts.items[j]);
    for (size_t i = 0; i < policy->tool_count; i++)
        if (policy->tools[i].enabled)
            review_tool(&review, &policy->tools[i]);
}
