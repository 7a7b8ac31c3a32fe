#include "base/memory.h"
#include "rules/normal_form.h"
#include "rules/yaml/document.h"
#include "tests/unit/rules/support.h"

#include <jansson.h>

#define HASH "5e884898da28047151d0e56f8dc6292773603d0d6aabbdd62a11ef721d1542d8"
#define HASH_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define ALLOW "task_id: t\negress:\n  allow:\n"

static const char whole[] =
    "task_id: review-pr-4821\n"
    "identity: {token_sha256: " HASH ", sources: [10.40.3.0/24], spiffe_id: 'spiffe://c/a',\n"
    "  token_ttl_seconds: 900, scopes: [b, a], principal: {user_id: u-17, tenant_id: acme}}\n"
    "egress:\n"
    "  allow: [pypi.org, preset: npm, {host: pinned.test, inspect: false},\n"
    "    {host: g.test, methods: get, paths: /a/**, private: 10.1.0.0/16, tier: external, untrusted: yes},\n"
    "    {host: l.test, dlp: redact, keep_params: [api_key], mcp: true}]\n"
    "  deny: [gist.github.com]\n"
    "  redirects: deny\n"
    "limits: {request_bytes: 1.5 MiB, upload_bytes: 200MB, requests: 10_000, tool_calls: 0}\n"
    "dlp: {patterns: [{id: k, keywords: [k_], regex: 'k_[0-9]{32}'}], canaries: [{file: ./c.txt}, {env: "
    "C}],\n"
    "  ignore: [5D1C0A9E44B7F3A2]}\n"
    "credentials: [{name: T, from: {file: /run/t}, hosts: [g.test], placeholder: bailiff-t}]\n"
    "tools:\n"
    "  read_file: {allow_paths: [../in/*.pdf]}\n"
    "  web_fetch: {allow_domains: [docs.test], max_response_bytes: 2000000}\n"
    "  run_shell: {enabled: false, allow_binaries: [git]}\n"
    "  docs.search: {tier: read, sha256: " HASH "}\n"
    "  send: {url: 'https://m.test/send', private: [10.2.0.1], schema: {maxLength: 9, const: '9', x: [~, "
    "true]}}\n"
    "approval_required_for: [send]\n"
    "approvers: [alice.pub]\n"
    "data_flow: {untrusted_sources: [web_fetch], forbid_untrusted_in: [send.to.0, docs.search.q], "
    "trusted_values: [x]}\n"
    "sandbox: {isolation: microvm, memory: 1Gi, mounts: ['data:/data:rw'], env: {A: b c}}\n"
    "tests: [{url: 'https://pypi.org/', method: post, expect: deny, resolves_to: 10.0.0.1}]\n";

TEST(every_key_is_read)
{
    const struct policy *policy = good_policy(whole, NULL);
    const struct policy_tool *send = policy_find_tool(policy, S("send"));
    CHECK(policy->identity.has_token && policy->identity.token_sha256.bytes[0] == 0x5e &&
          policy->denies_redirects);
    CHECK_NUMBER(policy->limits[LIMIT_REQUEST_BYTES].value, 1536 * KIB);
    CHECK_NUMBER(policy->limits[LIMIT_DECODED_BYTES].value, 24 * MIB);
    CHECK_NUMBER(policy->limits[LIMIT_UPLOAD_BYTES].value, 200000000);
    CHECK_NUMBER(policy->limits[LIMIT_REQUESTS].value, 10000);
    CHECK_NUMBER(policy->limits[LIMIT_TOOL_CALLS].value, 0);
    CHECK_NUMBER(policy->limits[LIMIT_LLM_TOKENS].value, NO_LIMIT);
    CHECK_NUMBER(policy->deny.items[0].place.line, 8);
    CHECK_TEXT(slice_of(policy->dlp.canaries[0].file), "/etc/tasks/c.txt");
    CHECK_TEXT(slice_of(policy->dlp.ignore.items[0]), "5d1c0a9e44b7f3a2");
    CHECK_TEXT(slice_of(policy->credentials[0].from->file), "/run/t");
    CHECK_TEXT(slice_of(policy_find_tool(policy, S("read_file"))->allow_paths.items[0]), "/etc/in/*.pdf");
    CHECK_TEXT(slice_of(policy_find_tool(policy, S("docs.search"))->guarded_arguments.items[0]), "q");
    CHECK(send->needs_approval && send->tier == TIER_EXTERNAL &&
          texts_has(&send->guarded_arguments, S("to.0")));
    CHECK(json_is_integer(json_object_get(send->schema, "maxLength")) &&
          json_is_string(json_object_get(send->schema, "const")));
    CHECK(policy_find_tool(policy, S("web_fetch"))->is_untrusted_source &&
          !policy_find_tool(policy, S("sen")) && !policy_find_tool(policy, S("send\0x")));
    CHECK_TEXT(slice_of(policy->sandbox.mounts.items[0]), "/etc/tasks/data:/data:rw");
    CHECK_TEXT(slice_of(policy->sandbox.env.items[0]), "A=b c");
    CHECK_TEXT(slice_of(policy->tests[0].method), "POST");
    policy_release(policy);
}

static void check_refused(slice text, const char *start)
{
    const struct policy *policy = NULL;
    struct problem problem;
    check_case("%.*s", SLICE_ARGS(slice_take(text, 200)));
    CHECK_FAILS(policy_of(text, NULL, &policy, &problem), ERR_INVALID);
    CHECK_TEXT(slice_take(slice_skip(slice_of(problem.text), strlen("p.yaml:")), strlen(start)), start);
}

TEST(a_mistake_is_named_with_its_place)
{
    static const char *const rows[][2] = {
        { "", "1:1: the file is empty" },
        { "mode: audit\n",
          "1:1: the key \"task_id\" is missing; if this file is a baseline, pass it with --baseline" },
        { "```yaml\ntask_id: t\n```\n", "1:1: a Markdown code fence" },
        { "task_id:\u00a0t\n\nmode: audit\n", "1:9: a no-break space" },
        { "task_id: t\n# note\u2028mode: audit\n", "2:1: an invisible line separator" },
        { "task_id: t # note\xc2\x85mode: audit\n", "1:1: an invisible line separator" },
        { "task_id: a/b\n", "1:10: task_id takes" },
        { "task_id: t\negres: {}\n", "2:1: unknown key \"egres\"; did you mean \"egress\"?" },
        { "task_id: t\negress:\n  alow: []\n", "3:3: unknown key \"alow\"; did you mean \"allow\"?" },
        { "task_id: t\nallow: []\n", "2:1: unknown key \"allow\"; it goes under egress" },
        { "task_id: t\nmode: audit\nmode: enforce\n", "3:1: repeated key \"mode\"; it is already on line 2" },
        { "task_id: t\negress:\n\tallow: []\n", "3:1: a tab" },
        { "task_id: t\negress:\n  allow:\n  - a.test\n\t- b.test\n", "5:1: a tab" },
        { "task_id: t\negress: {default: allow}\n", "2:19: default must be deny" },
        { "task_id: t\n---\ntask_id: u\n", "3:1: a second YAML document" },
        { "task_id: t\nversion: 2\nnew: 1\n", "2:10: this release reads" },
        { "task_id: t\n# caf\xe9\n", "2:6: this is not text" },
        { "task_id: \"t\\0\"\n", "1:10: a value cannot hold a NUL" },
        { "task_id: !!str t\n", "1:10: a value that starts with !" },
        { "task_id: t\negress: &e {allow: *e}\n", "2:20: no anchor above" },
        { "task_id: t\nlimits: {request_bytes: 32M}\n", "2:25: request_bytes must be a size" },
        { "task_id: t\nlimits: {requests: -1}\n", "2:20: requests must be a whole number" },
        { "task_id: t\nlimits: {upload_bytes: 18446744073709551617}\n", "2:24: upload_bytes is too large" },
        { "task_id: t\nidentity: {principal: {user_id: \"a\\r\\nX: y\"}}\n",
          "2:33: user_id cannot hold a line break" },
        { "task_id: t\nidentity: {scopes: [a b]}\n", "2:21: scopes takes printable ASCII" },
        { "task_id: t\nidentity: {token_sha256: " HASH_OF_NOTHING "}\n",
          "2:26: this is the hash of an empty" },
        { "task_id: t\ncredentials: [{name: T;id, from: {env: T}, hosts: a.test}]\n",
          "2:22: name must be a variable's" },
        { "task_id: t\ncredentials:\n- {name: A, from: {env: A}, hosts: a.test, placeholder: p}\n"
          "- {name: B, from: {env: B}, hosts: b.test, placeholder: p}\n",
          "4:3: the credential on line 3 has the same placeholder" },
        { "task_id: t\ndlp: {allow_uninspected: a.test}\n", "2:7: unknown key" },
        { "task_id: t\ntools: {a: {url: 'https://u:p@a.test/'}}\n",
          "2:18: a tool's url cannot hold a user name" },
        { "task_id: t\nidentity: {sources: []}\n", "2:21: sources is empty" },
        { "task_id: t\ncredentials: [{name: T, from: hunter2, hosts: a.test}]\n",
          "2:31: from takes {file: PATH} or {env: NAME}, never" },
        { "task_id: t\ntools: {send_email: {}}\napproval_required_for: [send_mail]\n",
          "3:25: approval_required_for names \"send_mail\", which is not under tools; did you mean "
          "\"send_email\"?" },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        check_refused(slice_of(rows[i][0]), rows[i][1]);
    check_refused(S("\xff\xfe#\0\x29\x20x\0"), "1:1: an invisible line separator");
    check_refused(S("\xfe\xff\0#\0\x85\0x"), "1:1: an invisible line separator");
    policy_release(good_policy("# pasted\u2028\ntask_id: t # \u2029 # too\n", NULL));
}

TEST(a_mistake_in_a_rule_is_named_with_its_place)
{
    static const char *const rows[][2] = {
        { ALLOW, "3:3: allow has no value; write []" },
        { ALLOW "  - a.test\n  -\n", "5:4: an empty item in allow" },
        { ALLOW "  - *.a.test\n", "4:5: a wildcard needs quotes" },
        { ALLOW "  - 'a.test\n", "4:5: this quote is not closed" },
        { ALLOW "    [a.test, b.test\n", "4:5: this [ is not closed" },
        { ALLOW "  - '*'\n", "4:5: \"*\": no rule covers every host" },
        { ALLOW "  - a*.test\n", "4:5: \"a*.test\": a wildcard can only" },
        { ALLOW "    -a.test\n", "4:5: \"-a.test\": a list's \"-\" needs a space" },
        { ALLOW "  - .a.test\n", "4:5: \".a.test\": write subdomains" },
        { ALLOW "  - a.test, b.test\n", "4:5: \"a.test, b.test\": each host is an item" },
        { ALLOW "  - a.test:99999\n", "4:5: \"a.test:99999\": the port must" },
        { ALLOW "  - 10.0.0.0/8\n", "4:5: a rule names one host" },
        { ALLOW "  - https://u:p@a.test\n", "4:5: a rule cannot hold a user name" },
        { ALLOW "  - https://a.test/?q=1\n", "4:5: rules match the path and not the query" },
        { ALLOW "  - localhost\n", "4:5: localhost is the proxy's own loopback" },
        { ALLOW "  - 169.254.169.254\n", "4:5: 169.254.169.254 is a cloud's metadata service" },
        { ALLOW "  - preset: pipy\n", "4:5: unknown preset \"pipy\"; did you mean \"pypi\"?" },
        { ALLOW "  - {host: a.test, port: 1}\n", "4:20: unknown key \"port\"; a port goes after" },
        { ALLOW "  - {host: a.test, methods: []}\n", "4:29: methods is empty" },
        { ALLOW "  - host: a.test\n    methods: GET, HEAD\n", "5:14: \"GET, HEAD\" is no method" },
        { ALLOW "  - {host: a.test, paths: [a]}\n", "4:28: a path must start with /" },
        { ALLOW "  - {host: a.test, paths: [/a**]}\n", "4:28: ** must be a whole segment" },
        { ALLOW "  - a.test/a/%2e%2e/b\n", "4:5: a path cannot hold a . or .. segment" },
        { ALLOW "  - {host: a.test/a, paths: /b}\n", "4:29: the host already has a path" },
        { ALLOW "  - {host: a.test, inspect: false, dlp: deny}\n",
          "4:41: with inspect: false nothing is scanned" },
        { ALLOW "  - {host: a.test, inspect: false, tier: external}\n",
          "4:5: inspect: false hides requests to a.test, so the tier" },
        { ALLOW "  - {host: a.test, inspect: false}\ntools: {a: {url: 'https://a.test/'}}\n",
          "4:5: inspect: false hides requests to a.test, so the tool's url" },
        { ALLOW "  - {host: a.test, inspect: false, methods: GET}\n",
          "4:5: inspect: false hides requests to a.test, so the method rule" },
        { ALLOW "  - {host: '*.test', inspect: false}\n  - a.test/x\n",
          "4:5: inspect: false hides requests to *.test, so the path rule at p.yaml:5" },
        { ALLOW "  - {host: a.test, inspect: false}\n  - {host: '*.test', mcp: true}\n",
          "4:5: inspect: false hides requests to a.test, so the MCP" },
        { ALLOW "  - {host: 'a.test:81', inspect: false}\n  deny: [a.test/x]\n",
          "4:5: inspect: false hides" },
        { ALLOW
          "  - {host: a.test, inspect: false}\ncredentials: [{name: T, from: {env: T}, hosts: a.test}]\n",
          "4:5: inspect: false hides requests to a.test, so the credential" },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        check_refused(slice_of(rows[i][0]), rows[i][1]);
}

TEST(depth_and_aliases_are_bounded)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    for (int i = 0; i < 100000; i++)
        CHECK_OK(buf_put_byte(&text, '['));
    check_refused(buf_slice(&text), "1:66: nested more than 64 deep");
    buf_truncate(&text, 0);
    CHECK_OK(buf_put(&text, S("a0: &a0 [x, x]\n")));
    for (int i = 1; i < 40; i++)
        CHECK_OK(buf_format(&text, "a%d: &a%d [*a%d, *a%d]\n", i, i, i - 1, i - 1));
    check_refused(buf_slice(&text), "19:18: more than 2000000 values");
}

static json_t *normal_form_of(slice text)
{
    const struct policy *policy = NULL;
    check_case("%.*s", SLICE_ARGS(text));
    CHECK_OK(policy_of(text, NULL, &policy, NULL));
    json_t *form = policy_normal_form(policy);
    CHECK(form);
    policy_release(policy);
    return form;
}

TEST(a_policy_in_json_means_what_json_means)
{
    static const char *const strings[] = { "\\ud83d\\ude00", "\\\\ud83d\\\\ude00",
                                           "a \u2028 b",     "# \u2029 b",
                                           "a\xc2\x85z",     "\x7f\xc2\x9f",
                                           "\xef\xbf\xbf",   "\\\"\\/\u00e9\u20ac\U0001f600\x7f" };
    for (size_t i = 0; i < 2 * COUNT_OF(strings); i++) {
        CLEANUP(arena_free) struct arena arena = { 0 };
        const char *schema = arena_format(&arena, "{\"properties\": {\"%s\": {\"const\": \"%s\"}}}",
                                          strings[i / 2], strings[i / 2]);
        json_auto_t *form = normal_form_of(
            slice_of(arena_format(&arena, "%s{\"task_id\": \"t\", \"tools\": {\"a\": {\"schema\": %s}}}",
                                  i % 2 ? "\xef\xbb\xbf" : "", schema)));
        json_auto_t *meant = json_loads(schema, 0, NULL);
        CHECK(json_equal(json_object_get(json_object_get(json_object_get(form, "tools"), "a"), "schema"),
                         meant));
    }
}

TEST(the_normal_form_is_a_policy_with_the_same_normal_form)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    json_auto_t *form = normal_form_of(slice_of(whole));
    CHECK_OK(buf_reserve(&text, 8 * KIB));
    buf_commit(&text, json_dumpb(form, (char *)text.ptr, 8 * KIB, JSON_INDENT(2)));
    json_auto_t *again = normal_form_of(buf_slice(&text));
    CHECK(json_equal(form, again));
    CHECK_NUMBER(json_object_size(form), 13);
}

TEST(two_spellings_have_one_normal_form)
{
    json_auto_t *plain =
        normal_form_of(S(ALLOW "  - preset: pypi\n  - {host: 'xn--bcher-kva.test:443', paths: [/a/**]}\n"));
    json_auto_t *other = normal_form_of(
        S("---\nlimits: {request_bytes: 33554432}\nmode: Enforce\n" ALLOW "  - HTTPS://Bücher.test./%61/\n"
          "  - {host: PyPI.org, methods: &m [head, get, GET], paths: [/**], dlp: deny, inspect: true}\n"
          "  - {host: files.pythonhosted.org, methods: *m}\n  - preset:pypi\n---\n"));
    CHECK(json_equal(plain, other));
}

TEST(the_hash_follows_meaning_and_not_layout)
{
    const struct policy *policies[] = {
        good_policy(ALLOW "  - a.test\n", NULL),
        good_policy("# note\r\ntask_id: t\r\n\r\negress: {allow: [a.test]}", NULL),
        good_policy(ALLOW "  - b.test\n", NULL),
    };
    CHECK(strlen(policies[0]->version) == 8 && strcmp(policies[0]->version, policies[1]->version) == 0);
    CHECK(strcmp(policies[0]->version, policies[2]->version) != 0);
    for (size_t i = 0; i < COUNT_OF(policies); i++)
        policy_release(policies[i]);
}

TEST(flags_make_a_policy)
{
    const char *const rules[] = { "*.a.test", "preset:go", "{host: b.test, methods: [PUT]}", "a b" };
    const struct policy *policy = NULL;
    struct request request;
    struct problem problem;
    CHECK_OK(policy_from_rules(rules, 3, NULL, &policy, NULL));
    CHECK_NUMBER(verdict_for(policy, request_of(S("PUT https://b.test/"), &request)).rule->place.line, 3);
    CHECK(verdict_for(policy, request_of(S("GET https://x.a.test/"), &request)).allowed);
    CHECK(!verdict_for(policy, request_of(S("GET https://pypi.org/"), &request)).allowed);
    policy_release(policy);
    CHECK_FAILS(policy_from_rules(rules, 4, NULL, &policy, &problem), ERR_INVALID);
    CHECK(slice_starts(slice_of(problem.text), S("--allow: \"a b\"")));
    const char *const hidden[] = { "{host: a.test, inspect: false}", "a.test/x" };
    CHECK_FAILS(policy_from_rules(hidden, 2, NULL, &policy, NULL), ERR_INVALID);
    CHECK_OK(policy_from_rules(NULL, 0, NULL, &policy, NULL));
    CHECK(verdict_for(policy, &request.facts).allowed);
    CHECK(!verdict_for(policy, request_of(S("POST https://pypi.org/"), &request)).allowed);
    policy_release(policy);
}

TEST(each_allocation_may_fail)
{
    for (size_t count = 1;; count++) {
        const struct policy *policy = NULL;
        memory_fail_after(count);
        result outcome = policy_of(slice_of(whole), NULL, &policy, NULL);
        bool reached = memory_fail_after(0) == 0;
        check_case("allocation %zu", count);
        CHECK_FAILS(outcome, reached ? ERR_MEMORY : ERR_NONE);
        policy_release(policy);
        if (!reached)
            break;
    }
}

TEST(a_cut_or_damaged_file_is_read_or_refused)
{
    for (size_t at = 0; at < 2 * (sizeof whole - 1); at++) {
        char text[sizeof whole];
        const struct policy *policy = NULL;
        memcpy(text, whole, sizeof whole);
        if (at >= sizeof whole)
            text[at - sizeof whole] = "[]{}:,-*&' \n\t~."[check_random(15)];
        result outcome = policy_of(slice_at(text, size_min(at, sizeof whole - 1)), NULL, &policy, NULL);
        check_case("at %zu", at);
        CHECK(failed(outcome) ? outcome.code == ERR_INVALID && !policy
                              : task_id_is_valid(slice_of(policy->task_id)));
        policy_release(policy);
    }
}
