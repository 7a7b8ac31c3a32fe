/* A policy's text, and what it says of a request. An input is the policy and a URL. */
#include "proxy/pep/toolbox.h"
#include "rules/advice.h"
#include "rules/normal_form.h"
#include "tests/fuzz/fuzz.h"

#include <jansson.h>
#include <stdlib.h>

static result parse(slice text, const struct policy **out, struct problem *problem)
{
    return policy_parse(&(struct policy_text){ text, "a.yaml", "/" }, NULL, out, problem);
}

/* The normal form is a policy, and its own normal form. */
static const struct policy *normalise(const struct policy *policy)
{
    json_auto_t *form = policy_normal_form(policy);
    char *text = json_dumps(form, JSON_INDENT(1));
    const struct policy *again;
    struct problem problem;
    CHECK(text);
    if (failed(parse(slice_of(text), &again, &problem)))
        check_fail(__FILE__, __LINE__, "%s in %s", problem.text, text);
    json_auto_t *second = policy_normal_form(again);
    if (!json_equal(form, second))
        check_fail(__FILE__, __LINE__, "%s became %s", text, json_dumps(second, JSON_INDENT(1)));
    free(text);
    return again;
}

/* The rule that a refusal offers admits the request. */
static void try_advice(const struct policy *policy, const struct facts *facts, const struct verdict *verdict)
{
    static struct advice advice;
    advice_for(policy, NULL, facts, verdict, &advice);
    check_one_line(slice_of(advice.line));
    if (!advice.rule[0] || verdict->reason == REASON_PRIVATE_ADDRESS)
        return;
    const struct policy *offered;
    struct problem problem;
    if (failed(policy_from_rules(&(const char *){ advice.rule }, 1, NULL, &offered, &problem)))
        check_fail(__FILE__, __LINE__, "%s: %s", advice.rule, problem.text);
    struct verdict lifted = verdict_for(offered, facts);
    if (!lifted.allowed && lifted.reason != REASON_PRIVATE_ADDRESS)
        check_fail(__FILE__, __LINE__, "%s gives %s", advice.rule, reason_name(lifted.reason));
    policy_release(offered);
}

static void try_request(const struct policy *policy, const struct policy *normal, slice text)
{
    struct url url;
    if (failed(url_parse(text, &url, NULL)))
        return;
    struct facts facts = { &url.host, url.port, text.len % 2 ? S("GET") : S("POST"), url.path };
    struct verdict verdict = verdict_for(policy, &facts), same = verdict_for(normal, &facts);
    CHECK(verdict.allowed == same.allowed && verdict.waived == same.waived);
    CHECK(!verdict.allowed || verdict_for(policy, &(struct facts){ &url.host, url.port }).allowed);
    if (!verdict.allowed)
        try_advice(policy, &facts, &verdict);
}

static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct policy *policy;
    struct problem problem = { "" };
    if (failed(parse(fenced(&arena, take_part(&input)), &policy, &problem))) {
        CHECK(slice_starts(slice_of(problem.text), S("a.yaml")));
        return;
    }
    struct toolbox *toolbox = NULL;
    (void)failed(toolbox_new(policy, &toolbox, &problem));
    toolbox_free(toolbox);
    const struct policy *normal = normalise(policy);
    try_request(policy, normal, input);
    policy_release(normal);
    policy_release(policy);
}

static void sow_example(slice text)
{
    seed_after(text, S(PART "https://github.com/acme/site"));
}

static void sow(void)
{
    seed_files("docs/examples/*.yaml", sow_example);
    seed(
        S("task_id: a\nmode: audit\negress:\n  allow:\n    - \"*.a.test:8443\"\n    - https://b.test/c/\n"
          "    - &r {host: c.test, methods: [GET], paths: [/a/*/b/**], private: [10.1.0.0/16], dlp: redact,\n"
          "          tier: external, untrusted: true, keep_params: [api_key], mcp: true}\n"
          "    - {host: '[::1]', inspect: false}\n  deny: [d.a.test, *r]\n  redirects: deny\n" PART
          "https://c.test/a/%2e/b"));
    seed(S("{task_id: a, egress: {allow: [{host: a.test, paths: [/a]}]}}" PART "http://a.test/b%20c/*"));
    seed(S("task_id: a\nidentity: {sources: [10.0.0.0/8], spiffe_id: 'spiffe://a/b', token_ttl_seconds: 9,\n"
           "  scopes: [a], principal: {user_id: u, tenant_id: t}}\n"
           "limits: {request_bytes: 1.5MiB, requests: 9, requests_per_second: 2}\n"
           "dlp: {patterns: [{id: n, keywords: [n_], regex: 'n_a{3}'}], canaries: [{file: c}]}\n"
           "credentials: [{name: A, from: {env: A}, hosts: [a.test], placeholder: stand-in-for-a}]\n"
           "sandbox: {isolation: microvm, vcpus: 2, memory: 1GiB, mounts: ['a:/b:rw'], env: [A=b]}\n"));
    seed(S("task_id: a\ntools:\n  read_file: {allow_paths: [/a/**]}\n  web_fetch: {allow_domains: [a.test]}\n"
           "  run_shell: {enabled: false, allow_binaries: [git]}\n"
           "  send: {tier: staged, url: 'https://a.test/s', schema: {type: object, maxProperties: 2}}\n"
           "approval_required_for: [send]\napprovers: [a.pub]\n"
           "data_flow: {untrusted_sources: [web_fetch], forbid_untrusted_in: [send.to], trusted_values: "
           "[x]}\n"));
}

TARGET(policy)
