#include "rules/review/review.h"
#include "tests/unit/rules/support.h"

#define PIN "sha256: 5e884898da28047151d0e56f8dc6292773603d0d6aabbdd62a11ef721d1542d8"
#define RULES(list) "egress: {allow: " list "}\n"
#define BOUND(hosts) "credentials: [{name: T, from: {env: T}, hosts: " hosts "}]\n"
#define TAINT "data_flow: {untrusted_sources: [a]}\n"

/* Each row is a policy, and a part of the one line that its review must give, or NULL for none. */
static void check_rows(const char *const rows[][2], size_t count, const char *severity)
{
    for (size_t i = 0; i < count; i++) {
        CLEANUP(arena_free) struct arena arena = { 0 };
        CLEANUP(buf_free) struct buf lines = { 0 };
        const struct policy *policy = good_policy(arena_format(&arena, "task_id: t\n%s", rows[i][0]), NULL);
        slice text = review_of(policy, &lines);
        check_case("%s gave %.*s", rows[i][0], SLICE_ARGS(text));
        CHECK(rows[i][1]
                  ? slice_starts(text, slice_of(severity)) && slice_contains(text, slice_of(rows[i][1])) &&
                        slice_find_byte(text, '\n') + 1 == text.len
                  : text.len == 0);
        policy_release(policy);
    }
}

TEST(a_rule_that_is_too_wide_is_a_warning)
{
    static const char *const rows[][2] = {
        { RULES("['*.github.io']"), "anyone can receive" },
        { RULES("['*.com']"), "anyone can receive" },
        { RULES("['*.amazonaws.com']"), "anyone can receive" },
        { RULES("[s3.amazonaws.com]"), "anyone can receive" },
        { RULES("[{host: a.test, paths: /*/*/git-receive-pack}]"), "a push to anyone's repository" },
        { RULES("[{host: a.test, paths: [/acme/*/git-receive-pack, /*/*/git-upload-pack]}]") },
        { RULES("[{host: a.test, mcp: true}, b.test/mcp]") "tools: {a: {" PIN "}}",
          "looks like an MCP server" },
        { RULES("[{host: mcp.a.test, mcp: true}]") "tools: {a: {" PIN "}}" },
        { RULES("[PyPI]"), "for the preset, write preset: pypi" },
        { RULES("[intranet, 'npm:4873']") },
        { RULES("['*.pythonhosted.org', me.github.io, s3.amazonaws.com/mine, '*.corp']") },
    };
    check_rows(rows, COUNT_OF(rows), "warning");
}

TEST(a_rule_that_can_never_take_effect_is_an_error)
{
    static const char *const rows[][2] = {
        { RULES("[a.test, a.test]"), "the rule for a.test is shadowed" },
        { RULES("[a.test, {host: a.test, methods: GET}]"), "already allows every method and path" },
        { RULES("['*.test', 'a.test:443']"), "the rule for a.test is shadowed" },
        { RULES("[a.test/x, a.test/x/*/y]"), "is shadowed" },
        { RULES("[a.test], deny: ['*.test']"), "the deny rule at p.yaml:2" },
        { RULES("[preset: pypi], deny: [preset: pypi]"), "the rule for pypi is shadowed" },
        { RULES("[{host: a.test, dlp: redact}, '*.test']"), "dlp: redact on a.test is shadowed" },
        { RULES("[preset: anthropic, api.anthropic.com]"), "dlp: redact on api.anthropic.com is shadowed" },
        { RULES("[a.test/send]") "tools: {a: {url: 'https://a.test/send'}}" },
        { RULES("[{host: a.test, paths: /send}]") "tools: {a: {url: 'https://a.test/send'}}",
          "url of the tool" },
        { RULES("[bailiff.internal]"), "answers that name itself" },
        { RULES("[{host: a.test, methods: CONNECT}]"), "matches nothing" },
        { RULES("[], deny: [{host: a.test, methods: connect}]"), "matches nothing" },
        { RULES("[{host: a.test, inspect: false, keep_params: api_key}]"), "keep_params has no effect" },
        { RULES("[{host: a.test, keep_params: [api_key, apy_key]}]"), "apy_key" },
        { RULES("[{host: a.test, private: 11.22.33.0/24}]"), "it is public" },
        { RULES("[{host: 10.0.0.1, private: 10.9.0.0/16}]"), "lies outside it" },
        { RULES("[{preset: npm, tier: external}]"), "nothing can taint" },
        { RULES("[{host: a.test, tier: external}, {host: b.test, untrusted: true}]") },
        { RULES("[a.test, 'a.test:81', '*.a.test', {host: a.test, paths: /w, untrusted: true}]") },
        { RULES("[{host: a.test, paths: /x/*}, {host: a.test, paths: /x/**, methods: GET}], deny: "
                "[a.test/x/y]") },
        { RULES(
            "['*.test', {host: a.test, private: [10.0.0.1, 0.0.0.0/0]}, {host: b.test, inspect: false}]") },
        { RULES("[preset: containers, preset: anthropic, preset: openai, preset: github], deny: [quay.io]") },
        { RULES("[a.test], deny: [b.test]") },
        { RULES("['*.test', {host: a.test, tokens: vault-token}]") },
        { RULES("[a.test, {host: a.test, paths: /v1/**, service: model-api}]") },
    };
    check_rows(rows, COUNT_OF(rows), "error");
}

TEST(a_credential_that_can_never_be_sent_is_an_error)
{
    static const char never[] = "T can never go to";
    static const char *const rows[][2] = {
        { RULES("[a.test]") BOUND("[a.test, b.test]"), "T can never go to b.test" },
        { RULES("['a.test:81']") BOUND("'a.test:82'"), never },
        { RULES("['http://a.test']") BOUND("a.test"), never },
        { RULES("[a.test]") BOUND("'http://a.test'"), never },
        { RULES("[{host: a.test, methods: GET}]") BOUND("{host: a.test, methods: POST}"), never },
        { RULES("[a.test/v1]") BOUND("a.test/v2"), never },
        { RULES("['*.test'], deny: [a.test]") BOUND("a.test"), never },
        { RULES("[a.test]") BOUND("'*.a.test'"), never },
        { RULES("[preset: npm]") BOUND("[preset: pypi]"), never },
        { "tools: {a: {url: 'http://a.test:81/'}}\n" BOUND("a.test"), never },
        { "tools: {web_fetch: {allow_domains: a.test}}\n" BOUND("a.test"), never },
        { "tools: {a: {url: 'https://a.test/'}}\n" BOUND("a.test") },
        { "mode: audit\n" BOUND("a.test") },
        { RULES("[x.a.test/v1]") BOUND("{host: '*.a.test', paths: /*/b}") },
        { RULES("['*.a.test:8443']") BOUND("x.a.test") },
        { RULES("[api.github.com]") BOUND("[preset: github]") },
    };
    check_rows(rows, COUNT_OF(rows), "error");
}

TEST(a_setting_of_the_enforcement_point_that_can_never_take_effect_is_an_error)
{
    static const char *const rows[][2] = {
        { RULES("[a.test]") "tools: {a: {" PIN "}}", "a is pinned, but no rule" },
        { RULES("[{host: a.test, methods: GET, mcp: true}]") "tools: {a: {" PIN "}}", "no rule for a.test" },
        { RULES("[{host: a.test, methods: GET, mcp: true}, {host: a.test, methods: POST}]") "tools: {a: {" PIN
                                                                                            "}}" },
        { "dlp: {on_canary: deny}", "dlp.canaries lists none" },
        { "dlp: {on_canary: deny, canaries: {env: C}}" },
        { "sandbox: {env: [A=1, AB=2, A=3]}", "sets A twice" },
        { "sandbox: {env: [A=1, A]}" },
        { RULES("[{host: a.test, mcp: true}]") "tools: {a: {" PIN "}, read_file: {" PIN "}}" },
        { "tools: {a: {enabled: false, " PIN "}}" },
        { "tools: {a: {}}\napproval_required_for: a", "approvers lists no key" },
        { "tools: {a: {}}\napproval_required_for: a\napprovers: k.pub" },
        { "tools: {a: {}}\napprovers: k.pub", "nothing ever needs approval" },
        { "tools: {a: {tier: read}}\napprovers: k.pub\n" TAINT, "nothing ever needs approval" },
        { "tools: {a: {}}\napprovers: k.pub\n" TAINT },
        { "approval_required_for: run_shell", "names run_shell, which is not under tools" },
        { "data_flow: {untrusted_sources: web_fetch}", "names web_fetch" },
        { "data_flow: {forbid_untrusted_in: web_fetch.url}", "names web_fetch" },
        { "tools: {a: {}}\ndata_flow: {forbid_untrusted_in: a.to}", "nothing can taint" },
        { "data_flow: {trusted_values: x}", "names no argument" },
        { "tools: {a: {required_scopes: s}}", "identity.scopes lacks s" },
        { "tools: {a: {timeout_seconds: 5}}", "timeout_seconds has no effect" },
        { "tools: {a: {max_response_bytes: 5}}", "max_response_bytes has no effect" },
        { "tools: {read_file: {}}", "allow_paths lists nothing" },
        { "tools: {web_fetch: {}}", "allow_domains lists nothing" },
        { "tools: {run_shell: {}}", "allow_binaries lists nothing" },
        { "tools: {web_fetch: {allow_domains: {host: a.test, methods: POST}}}", "a rule without GET" },
        { "tools: {web_fetch: {allow_domains: {host: a.test, inspect: false}}}", "inspect: false has no" },
        { "tools: {web_fetch: {allow_domains: {host: a.test, mcp: true}}}", "mcp: true has no" },
        { "tools: {web_fetch: {allow_domains: {host: a.test, tier: external}}}", "tier has no" },
        { "tools: {web_fetch: {allow_domains: [preset: npm]}}" },
        { "limits: {tool_calls: 5}", "the task has no tool" },
        { "limits: {tool_calls: 0}" },
        { RULES("[{host: a.test, inspect: false}]") "limits: {llm_tokens: 5}", "llm_tokens has no effect" },
        { RULES("[{host: a.test, inspect: false}]") "dlp: {canaries: {env: C}}", "dlp has no effect" },
        { RULES("[{host: a.test, inspect: false}], redirects: deny"), "redirects: deny has no effect" },
    };
    check_rows(rows, COUNT_OF(rows), "error");
}

TEST(a_rule_that_undoes_a_profiles_redaction_is_named)
{
    CLEANUP(buf_free) struct buf lines = { 0 };
    const char *part = "allow: [preset: anthropic]";
    const struct policy *own = good_policy("task_id: t\n" RULES("[api.anthropic.com]"), NULL),
                        *extended = NULL;
    CHECK_OK(policy_extend(own, &(struct policy_additions){ POLICY_BUILT_IN, &part, 1 }, &extended, NULL));
    CHECK(slice_starts(review_of(extended, &lines),
                       S("error 2: dlp: redact on api.anthropic.com is shadowed")));
    policy_release(extended);
    policy_release(own);
}
