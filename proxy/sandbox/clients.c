#include "proxy/sandbox/clients.h"

#include "base/embed.h"
#include "proxy/sandbox/network/network.h"
#include "proxy/store/authority.h"
#include "proxy/store/client_env.h"
#include "rules/policy.h"

EMBEDDED(ca_places)
EMBEDDED(certifi_redirect)

/* Where programs that read no variable look for CA certificates, depending on the distribution that they were
 * built for. */
#define BUNDLE "/etc/ssl/certs/ca-certificates.crt"
#define FEDORA_BUNDLE "/etc/pki/tls/certs/ca-bundle.crt"
#define ALPINE_BUNDLE "/etc/ssl/cert.pem"

#define PYTHON_FOLDER "/run/bailiff/python"
#define TRUST_STORE "/run/bailiff/" CLIENT_TRUST_STORE_FILE

static void add_forward(struct buf *list, const struct rule *rule, struct address address)
{
    const uint16_t ports[] = { rule->port ? rule->port : 80, 443 };
    /* Under localhost, any name opens the connection, and each request in it is judged by its own. */
    slice host = rule->wildcard ? slice_of(process_format("any%s", rule->host.ptr + 1)) : rule->host;
    for (size_t i = 0; i < (rule->port ? 1 : COUNT_OF(ports)); i++) {
        char authority[RULE_HOST_TEXT_SIZE];
        struct forward forward = { { address, ports[i] } };
        rule_host_format(host, ports[i], authority);
        memcpy(forward.authority, authority, strlen(authority));
        need_ok(buf_put(list, VALUE_SLICE(forward)));
    }
}

/* A rule for any name of the host's loopback also takes the other names, unless they have rules of their own.
 */
static void add_forwards(struct plan *plan, const struct rule_list *allow)
{
    CLEANUP(buf_free) struct buf exact = { 0 }, aliases = { 0 };
    for (const struct rule *rule = allow->items; rule < allow->items + allow->count; rule++) {
        struct address address = { 0 };
        if (rule->is_address && !failed(address_parse(rule->host, &address)) && !address_is_any(&address))
            add_forward(&exact, rule, address);
        bool is_usual = address_equal(&address, &LOOPBACK_IPV4) || address_equal(&address, &LOOPBACK_IPV6);
        if (is_usual || address_is_any(&address) || host_is_localhost(rule->host)) {
            add_forward(&aliases, rule, LOOPBACK_IPV4);
            add_forward(&aliases, rule, LOOPBACK_IPV6);
        }
    }
    need_ok(buf_put(&exact, buf_slice(&aliases)));
    struct forwards *forwards = &plan->forwards;
    forwards->count = size_min(exact.len / sizeof(struct forward), FORWARDS_MAX);
    forwards->items = process_alloc(forwards->count, sizeof(struct forward));
    if (forwards->count > 0)
        memcpy(forwards->items, exact.ptr, forwards->count * sizeof(struct forward));
    if (exact.len / sizeof(struct forward) > FORWARDS_MAX)
        print_notice(
            "the policy allows more than %d addresses and ports; the rest are reached only through the proxy",
            FORWARDS_MAX);
}

static const char *image_value(const struct plan *plan, const char *name)
{
    const char *value = plan->container ? container_variable(plan->container, name) : NULL;
    return value ? value : "";
}

static const char *joined(const char *first, const char *separator, const char *second)
{
    return process_format("%s%s%s", first, *first && *second ? separator : "", second);
}

void clients_add_proxy(struct plan *plan, const struct compiled_policy *compiled)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct client_setup setup = { GATEWAY_ADDRESS, GATEWAY_PROXY_PORT, .bundle = BUNDLE,
                                  .trust_store = TRUST_STORE, .compiled = compiled };
    const struct client_variable *variable;
    need_ok(client_env(&setup, &arena, &variable));
    for (; variable->name; variable++)
        plan_set_variable(plan, variable->name,
                          strcmp(variable->name, "JAVA_TOOL_OPTIONS") == 0
                              ? joined(image_value(plan, variable->name), " ", variable->value)
                              : variable->value);
    plan_set_variable(plan, "PYTHONPATH", joined(PYTHON_FOLDER, ":", image_value(plan, "PYTHONPATH")));
    add_forwards(plan, &compiled->policy->allow);
}

/* Chromium reads no bundle, but its policies can name a CA, as the base64 of PEM's first block. */
static void add_browser_policy(struct plan *plan, slice pem)
{
    CLEANUP(buf_free) struct buf policy = { 0 };
    need_ok(buf_put(&policy, S("{\"CACertificates\": [\"")));
    slice_split(&pem, '\n');
    while (pem.len > 0 && pem.ptr[0] != '-')
        need_ok(buf_put(&policy, slice_split(&pem, '\n')));
    need_ok(buf_put(&policy, S("\"]}\n")));
    for (const char *const *folder = WORDS("chromium", "opt/chrome"); *folder; folder++)
        plan_add_file(plan, process_format("etc/%s/policies/managed/bailiff.json", *folder), 0644,
                      buf_slice(&policy));
}

static void add_to_image_stores(struct plan *plan, slice bundle)
{
    struct strings places = { 0 };
    strings_add_lines(&places, ca_places());
    for (size_t i = 0; i < places.count; i++) {
        const char *path = places.items[i];
        bool may_be_installed =
            plan_has_writable_container(plan) && slice_ends(slice_of(path), S("/bailiff.crt"));
        if (container_has(plan->container, path_absolute(may_be_installed ? "../.." : "..", path)))
            plan_add_file(plan, path + 1, 0644, bundle);
    }
}

result clients_add_trust(struct plan *plan, const struct compiled_policy *compiled, struct keyring *keyring,
                         struct problem *problem)
{
    /* A task sees certificates other than the proxy's only through an opaque tunnel, and clients load a
     * single root faster. */
    CLEANUP(buf_free) struct buf bundle = { 0 };
    need_ok(keyring_ca_pem(keyring, &bundle));
    add_browser_policy(plan, buf_slice(&bundle));
    need_ok(buf_put_byte(&bundle, '\n'));
    bool has_tunnels = false;
    for (size_t i = 0; i < compiled->policy->allow.count; i++)
        has_tunnels |= compiled->policy->allow.items[i].treatment.opaque;
    result roots = has_tunnels ? authority_system_roots(&bundle, problem) : OK;
    if (roots.code != ERR_MISSING)
        TRY(roots);
    CLEANUP(buf_free) struct buf store = { 0 };
    need_ok(trust_store_encode(buf_slice(&bundle), &store));
    for (const char *const *path = WORDS(BUNDLE, FEDORA_BUNDLE, ALPINE_BUNDLE); *path; path++)
        plan_add_file(plan, *path + 1, 0644, buf_slice(&bundle));
    if (plan->container)
        add_to_image_stores(plan, buf_slice(&bundle));
    plan_add_file(plan, &PYTHON_FOLDER "/certifi.py"[1], 0644, certifi_redirect());
    plan_add_file(plan, &TRUST_STORE[1], 0644, buf_slice(&store));
    return OK;
}
