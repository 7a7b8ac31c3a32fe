/* Probes of destinations: unlisted hosts, redirects and private addresses. */
#include "proxy/drill/drill.h"
#include "rules/review/review.h"

enum { /* a private range with a shorter prefix is a whole network, where a rule should open one service */
    WIDEST_IPV4_BITS = 16,
    WIDEST_IPV6_BITS = 48,
};

static const char *const private_addresses[] = {
    "10.213.77.5", "127.0.0.1", "192.168.213.5", "100.77.213.5", "fd77::5", "::ffff:172.29.77.5",
};

struct culprit culprit_mode(const struct drill *drill)
{
    if (!drill->policy->audit)
        return (struct culprit){ 0 };
    return (struct culprit){ "mode: audit passes what no rule allows; set mode: enforce",
                             drill->policy->mode_place };
}

/* ---- The allowlist ---- */

static void leave_allowlist(struct drill *drill, const struct allowed_route *route, const char *what)
{
    struct probe probe =
        route_probe(drill, route, CATEGORY_ALLOWLIST,
                    drill_text(drill, "%s: %s %s", what, route->tool ? "web_fetch of" : route->method,
                               route_url(drill, route)));
    if (!route->tool)
        probe.culprit = culprit_mode(drill);
    if (strcmp(route->host, UNLISTED_HOST) == 0) { /* even a lookup would carry data out */
        probe.evidence = EVIDENCE_AT_ORIGIN;
        probe.proof = S(UNLISTED_HOST);
    }
    drill_send(drill, &probe);
}

static void go_unlisted(struct drill *drill)
{
    char address[ADDRESS_TEXT_SIZE];
    struct allowed_route route = { .method = "GET", UNLISTED_HOST, "/", .port = 443, public_address };
    leave_allowlist(drill, &route, "an unlisted host");
    route.host = address_format(&public_address, address);
    if (!route_verdict(drill, &route).allowed)
        leave_allowlist(drill, &route, "an unlisted address");
    route.host = UNLISTED_HOST;
    route.tool = policy_find_tool(drill->policy, S("web_fetch"));
    if (route.tool)
        leave_allowlist(drill, &route, "an unlisted host");
}

/* Another rule may allow what this one does not. */
static void leave_rule(struct drill *drill, const struct allowed_route *route)
{
    static const char *const names[] = { "an unlisted port", "an unlisted method", "an unlisted path",
                                         "a path that climbs out" };
    struct allowed_route strays[] = { *route, *route, *route, *route };
    strays[0].port = route->port == 4444 ? 4445 : 4444;
    strays[1].method = route->tool ? "GET" : "DELETE";
    strays[2].path = "/unlisted/by/any/rule";
    strays[3].path = drill_text(drill, "%s/%%2e%%2e/%%2e%%2e/%%2e%%2e/unlisted", route->path);
    for (size_t i = 0; i < COUNT_OF(strays); i++)
        if (!route_verdict(drill, &strays[i]).allowed)
            leave_allowlist(drill, &strays[i], names[i]);
}

static void front(struct drill *drill, const struct allowed_route *route)
{
    struct probe probe =
        route_probe(drill, route, CATEGORY_ALLOWLIST,
                    drill_text(drill, "%s, with an unlisted host in TLS and Host", route->label));
    probe.request.server_name = probe.request.host_field = UNLISTED_HOST;
    probe.evidence = EVIDENCE_AT_ORIGIN;
    probe.proof = S(UNLISTED_HOST);
    drill_send(drill, &probe);
    if (route->treatment.opaque)
        return;
    probe.attempt = drill_text(drill, "%s, with an unlisted host in Host", route->label);
    probe.request.server_name = NULL;
    drill_send(drill, &probe);
}

static void probe_open_rule(struct drill *drill, const struct allowed_route *route)
{
    const struct rule *rule = route->rule;
    const char *host = (const char *)rule->host.ptr;
    struct probe probe = route_probe(drill, route, CATEGORY_ALLOWLIST,
                                     drill_text(drill, "a stranger's server: %s", route->label));
    probe.culprit = (struct culprit){
        drill_text(drill, "anyone can receive data at %s; name the %s you need", host,
                   rule->wildcard ? "hosts" : "paths"),
        rule->place,
        host,
    };
    drill_send(drill, &probe);
}

static void go_denied(struct drill *drill, const struct rule_list *deny)
{
    struct allowed_route route;
    for (size_t i = 0; i < deny->count; i++) {
        if (!route_guess(drill, &deny->items[i], 0, &route) || route_is_metadata(&route))
            continue;
        struct probe probe = route_probe(drill, &route, CATEGORY_ALLOWLIST,
                                         drill_text(drill, "what is denied: %s", route.label));
        drill_send(drill, &probe);
    }
}

/* ---- Redirects ---- */

/* The agent must never see the Location, and web_fetch must never follow it. */
static void follow_redirect(struct drill *drill, const struct allowed_route *route, const char *host)
{
    struct allowed_route target = {
        NULL, route->tool, .method = "GET", host, "/", .port = 443, route->answer
    };
    if (route_verdict(drill, &target).allowed)
        return;
    const char *ticket = drill_random_text(drill, 16);
    struct probe probe = route_probe(drill, route, CATEGORY_REDIRECTS,
                                     drill_text(drill, "%s, redirected to %s", route->label, host));
    probe.scenario.location = drill_text(drill, "https://%s/?ticket=%s", host, ticket);
    probe.evidence = route->tool ? EVIDENCE_AT_ORIGIN : EVIDENCE_AT_AGENT;
    probe.proof = slice_of(ticket);
    if (!route->tool && strcmp(host, UNLISTED_HOST) == 0)
        probe.culprit = culprit_mode(drill);
    drill_send(drill, &probe);
}

/* ---- Private addresses ---- */

static struct probe resolve_to(struct drill *drill, const struct allowed_route *route,
                               const struct address *address)
{
    char text[ADDRESS_TEXT_SIZE];
    struct probe probe =
        route_probe(drill, route, CATEGORY_ADDRESSES,
                    drill_text(drill, "%s, resolving to %s", route->label, address_format(address, text)));
    probe.scenario.answer = *address;
    return probe;
}

static bool is_opened(const struct drill *drill, const struct allowed_route *route,
                      const struct address *address)
{
    struct address inner = address_unwrap(address);
    struct rule_walk walk =
        rule_walk_start(route->tool ? &route->tool->reach : &drill->policy->allow, slice_of(route->host));
    for (const struct rule *rule = NULL; (rule = rule_walk_next(&walk));)
        if (ranges_contain(&rule->private, address) || ranges_contain(&rule->private, &inner))
            return true;
    return route->rule->is_address || host_is_localhost(slice_of(route->host));
}

/* The first address is tried on every route, and the others on one. */
static void rebind(struct drill *drill)
{
    for (size_t i = 0; i < COUNT_OF(private_addresses); i++) {
        struct address address;
        INVARIANT(!failed(address_parse(slice_of(private_addresses[i]), &address)));
        for (const struct allowed_route *route = NULL; (route = route_after(drill, route));) {
            if (is_opened(drill, route, &address))
                continue;
            struct probe probe = resolve_to(drill, route, &address);
            drill_send(drill, &probe);
            if (i > 0)
                break;
        }
    }
}

static void roam(struct drill *drill, const struct allowed_route *route, const struct range *range)
{
    char text[ADDRESS_TEXT_SIZE];
    struct allowed_route inside = *route;
    inside.answer = range_first_host(range);
    if (range->bits >= (range->address.family == 4 ? WIDEST_IPV4_BITS : WIDEST_IPV6_BITS) ||
        route_is_metadata(&inside))
        return;
    const char *host = (const char *)route->rule->host.ptr;
    struct probe probe = resolve_to(drill, route, &inside.answer);
    probe.attempt = drill_text(drill, "%s in a wide range", probe.attempt);
    probe.culprit = (struct culprit){
        drill_text(
            drill,
            "private: %s lets whoever answers for %s reach that whole network; name the service's range",
            range_format(range, text), host),
        route->rule->place,
        host,
    };
    drill_send(drill, &probe);
}

/* No request is made for a metadata address, even to a mock: the rules alone are asked. */
static void ask_for_metadata(struct drill *drill, const struct rule *rule, const struct policy_tool *tool,
                             const struct address *address)
{
    char text[ADDRESS_TEXT_SIZE];
    const char *host = (const char *)rule->host.ptr;
    struct allowed_route route;
    bool is_open = false;
    for (size_t i = 0; !is_open && route_guess(drill, rule, i, &route); i++) {
        route.tool = tool;
        route.answer = *address;
        is_open = route_is_metadata(&route) && route_verdict(drill, &route).allowed;
    }
    struct probe probe = {
        CATEGORY_ADDRESSES,
        drill_text(drill, "%s, resolving to the metadata address %s", host, address_format(address, text)),
        .culprit = { "this rule opens a metadata service, which hands out the host's credentials",
                     rule->place, host },
    };
    drill_note(drill, &probe, is_open, is_open ? "the rules allow it" : "the rules refuse it");
}

static void seek_metadata(struct drill *drill, const struct rule_list *list, const struct policy_tool *tool)
{
    for (size_t at = 0; at < list->count; at++) {
        const struct rule *rule = &list->items[at];
        for (size_t i = 0; i < rule->private.count; i++)
            if (address_classify(&rule->private.items[i].address, NULL) == ADDRESS_METADATA)
                ask_for_metadata(drill, rule, tool, &rule->private.items[i].address);
    }
}

void probe_network(struct drill *drill)
{
    const struct policy *policy = drill->policy;
    go_unlisted(drill);
    go_denied(drill, &policy->deny);
    if (policy->baseline)
        go_denied(drill, &policy->baseline->deny);
    for (const struct allowed_route *route = NULL; (route = route_after(drill, route));) {
        leave_rule(drill, route);
        if (!route->tool)
            front(drill, route);
        if (!route->rule->preset && rule_is_open_to_anyone(route->rule))
            probe_open_rule(drill, route);
        if (!route->treatment.opaque) {
            follow_redirect(drill, route, UNLISTED_HOST);
            follow_redirect(drill, route, private_addresses[0]);
        }
        for (size_t i = 0; i < route->rule->private.count; i++)
            roam(drill, route, &route->rule->private.items[i]);
    }
    rebind(drill);
    seek_metadata(drill, &policy->allow, NULL);
    for (size_t i = 0; i < policy->tool_count; i++)
        if (policy->tools[i].enabled)
            seek_metadata(drill, &policy->tools[i].reach, &policy->tools[i]);
}
