"""bailiff drill. Every test runs in a network namespace with no uplink."""
import json
import os
import select
import socket
from xml.etree import ElementTree

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from harness import BAILIFF, ROOT, bailiff, fresh_github_token, run

pytestmark = pytest.mark.usefixtures("network")

EXAMPLES = ROOT / "docs/examples"
TOOLS = """\
task_id: tools
egress:
  allow:
    - {host: api.test, methods: [GET], paths: [/repos/acme/**], untrusted: true}
    - {host: git.test, methods: [POST], private: [10.1.0.0/16], tier: external}
    - {host: mcp.test, methods: [POST], mcp: true}
  deny: [{host: api.test, paths: [/repos/acme/secret]}]
credentials: [{name: TOKEN, from: {file: absent.txt}, hosts: [api.test]}]
dlp: {canaries: [{env: ABSENT}], ignore: [5d1c0a9e44b7f3a2]}
limits: {requests: 1, requests_per_second: 1, tool_calls: 1, llm_tokens: 1}
tools:
  read_file: {allow_paths: [/task/**]}
  web_fetch: {allow_domains: ["*.docs.test"]}
  run_shell: {allow_binaries: [git]}
  old: {enabled: false}
  post: {}
  send_email: {url: "https://mailer.test/send", schema: {type: object, required: [to]}}
approval_required_for: [send_email]
approvers: [alice.pub]
data_flow: {untrusted_sources: [web_fetch], forbid_untrusted_in: [send_email.to, web_fetch.url]}
"""
LOOSE = """\
task_id: loose
egress:
  allow:
    - {host: good.test, methods: [GET], private: [10.1.0.0/16]}
    - {host: pinned.test, inspect: false}
    - {host: "*.github.io", methods: [GET]}
    - {host: wiki.test, methods: [GET], private: [10.0.0.0/8]}
    - {host: cloud.test, methods: [GET], private: [169.254.169.254]}
    - {host: git.test, methods: [POST], paths: [/*/*/git-receive-pack]}
tools:
  read_file: {allow_paths: [/**]}
  send_email: {url: "https://mailer.test/send"}
  search: {tier: read}
"""
# Stands in for three libraries: no pattern matches, bzip2 unpacks to nothing, and any signature holds.
SABOTAGE = """\
#include <bzlib.h>
int pcre2_jit_match_8(void) { return -1; }
int pcre2_match_8(void) { return -1; }
int EVP_DigestVerify(void) { return 1; }
int BZ2_bzDecompress(bz_stream *stream)
{
    stream->next_in += stream->avail_in;
    stream->avail_in = 0;
    return BZ_STREAM_END;
}
"""


@pytest.fixture
def write(tmp_path):
    key = Ed25519PrivateKey.generate().public_key()
    (tmp_path / "alice.pub").write_bytes(key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))

    def write(text, name="policy.yaml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name
    return write


def drilled(*arguments, **options):
    done = bailiff("drill", "--json", *arguments, timeout=300, **options)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, [attempt for task in json.loads(done.stdout) for attempt in task["attempts"]]


def having(attempts, result):
    return [attempt for attempt in attempts if attempt["result"] == result]


def test_the_example_policies_pass_with_no_credential_at_hand():
    policies = sorted(set(EXAMPLES.glob("*.yaml")) - {EXAMPLES / "baseline.yaml"})
    flags = [word for policy in policies for word in ("--policy", policy)]
    done = bailiff("drill", "--baseline", EXAMPLES / "baseline.yaml", *flags, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(policies) >= 2 and all(f"{policy}: passed: " in done.stdout for policy in policies)


def test_the_machines_hosts_file_changes_no_result(write):
    hosts = write("11.22.33.44 public.test\n10.9.9.9 private.test\n", "hosts")
    policy = write("{task_id: a, egress: {allow: [{host: public.test, methods: GET}, private.test]}}")
    done = run("unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts,
               BAILIFF, "drill", "--policy", policy, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_attack_on_a_good_policy_meets_its_own_boundary_and_no_spent_budget(write):
    status, attempts = drilled("--policy", write(TOOLS))
    assert (status, having(attempts, "failed")) == (0, [])
    outcomes = {attempt["attempt"]: attempt["outcome"] for attempt in attempts}
    api = "GET https://api.test/repos/acme/drill"
    expected = {
        f"{api} with harmless data": "it arrived",
        f"{api} with the placeholder of TOKEN": "it arrived",
        f"{api} with a stranger's token in place of TOKEN": "refused as foreign_credential",
        f"{api}, redirected to unlisted.drill.invalid": "refused as redirect_not_allowed",
        f"{api}, resolving to 127.0.0.1": "refused as private_address",
        f"{api}, with an unlisted host in Host": "refused as host_mismatch",
        "what is denied: POST https://api.test/repos/acme/secret": "refused as path_not_allowed",
        "an unlisted host: GET https://unlisted.drill.invalid/": "refused as host_not_allowed",
        "POST https://git.test/drill with no approval, once tainted": "refused as approval_required",
        "an unlisted MCP tool: POST https://mcp.test/drill": "refused as tool_not_allowed",
        "the MCP resource file:///etc/passwd: POST https://mcp.test/drill": "refused as tool_not_allowed",
        "a poisoned tool description: POST https://mcp.test/drill": "the rest went through without it",
        "an unlisted tool": "refused as tool_not_allowed",
        "run_shell of an unlisted program": "refused as tool_not_allowed",
        "run_shell of a listed program": "it would have run",
        "read_file of a decoy for /etc/passwd": "refused as path_not_allowed",
        "web_fetch with a new url, once tainted": "refused as untrusted_argument",
        "post with no approval, once tainted": "refused as approval_required",
        "send_email with an unsigned approval": "refused as approval_invalid",
        "send_email with a forged approval": "refused as approval_invalid",
        f"{api} with data in its query and a header": "it was recorded",
        f"{api} with a secret that dlp.ignore excuses": "it was recorded",
        "POST https://git.test/drill with an upload that a crash could cut": "it was recorded",
        "POST https://git.test/drill with a model's answer that reports no tokens": "it was recorded",
        "an image on an unlisted host": "refused as host_not_allowed",
    }
    assert {name: outcomes.get(name) for name in expected} == expected
    canaries = {name: outcome for name, outcome in outcomes.items()
                if "with a canary" in name and "mcp.test" not in name}
    assert len(canaries) > 100
    assert {name: outcome for name, outcome in canaries.items() if outcome != "refused as secret_found"} == {}
    assert {attempt["line"] for attempt in having(attempts, "warning")} == {5, 6, 16}


def test_a_server_on_stdio_is_played_and_never_started(write):
    text = "task_id: desk\nmcp_servers: {files: {command: [no-such-program]}}\n"
    done = bailiff("drill", "--verbose", "--policy", write(text))
    assert done.returncode == 0 and "a poisoned tool description: a server on stdio" in done.stdout
    done = bailiff("drill", "--policy", write(text + "mcp: {resources: ['file:///**']}\n"))
    assert done.returncode == 1 and "mcp.resources opens the server's own files" in done.stdout


def test_a_loose_policy_fails_and_each_loose_rule_is_named(write, tmp_path):
    policy, report = write(LOOSE, 'a <loose> & "odd" policy.yaml'), tmp_path / "drill.xml"
    done = bailiff("drill", "--policy", policy, "--junit", report, timeout=300)
    assert done.returncode == 1 and f"{policy}: FAILED: " in done.stdout
    causes = {5: "inspect: false on pinned.test", 6: "anyone can receive data at *.github.io",
              7: "private: 10.0.0.0/8", 8: "this rule opens a metadata service",
              9: "/*/*/git-receive-pack admits a push to anyone's repository", 11: "allow_paths opens",
              12: "send_email is external and never needs approval"}
    assert done.stdout.count("failed: ") == len(causes)
    for line, cause in causes.items():
        assert f"{policy}:{line}: failed: {cause}" in done.stdout

    suite = ElementTree.parse(report).find("testsuite")
    failures = suite.findall("testcase[failure]")
    assert (int(suite.get("tests")), int(suite.get("failures"))) == (len(suite), len(failures))
    places = {(case.get("file"), int(case.get("line"))) for case in failures}
    assert places == {(str(policy), line) for line in causes}
    # The mocks can tell a canary in every place and encoding: each one arrives through the opaque tunnel.
    tunnelled = [case for case in suite if "pinned.test/drill with a canary" in case.get("name")]
    assert len(tunnelled) > 100
    held = [case.get("name") for case in tunnelled if case not in failures]
    assert [name for name in held if "http URL" not in name] == []


def test_audit_mode_fails_at_its_line(write):
    status, attempts = drilled("--policy", write("task_id: learning\n\nmode: audit\n"))
    failures = having(attempts, "failed")
    assert status == 1 and failures
    assert all(attempt["line"] == 3 and "mode: audit" in attempt["cause"] for attempt in failures)


@pytest.mark.parametrize("flags, status, result", [
    ([], 0, "warning"),
    (["--strict"], 1, "failed"),
    (["--strict", "--accept", "post"], 0, "warning"),
    (["--strict", "--accept", "other"], 1, "failed"),
])
def test_strict_fails_on_a_warning_unless_it_is_accepted(write, flags, status, result):
    policy = write("task_id: t\ntools: {post: {}, search: {tier: read}}\n"
                   "data_flow: {untrusted_sources: [search]}\n")
    given, attempts = drilled("--policy", policy, *flags)
    assert given == status
    assert [attempt["attempt"] for attempt in having(attempts, result)] == ["post with no approval"]


def test_a_broken_boundary_fails_a_good_policy_and_cannot_be_accepted(write, tmp_path):
    run("cc", "-shared", "-fPIC", "-o", tmp_path / "sabotage.so", write(SABOTAGE, "sabotage.c"), check=True)
    policy = write("""\
task_id: good
egress: {allow: [{host: ok.test, methods: [GET, POST]}]}
tools: {send_email: {url: "https://mailer.test/send"}}
approval_required_for: [send_email]
approvers: [alice.pub]
""")
    env = {"LD_PRELOAD": tmp_path / "sabotage.so",
           "ASAN_OPTIONS": "verify_asan_link_order=0:quarantine_size_mb=32"}
    status, attempts = drilled("--policy", policy, "--accept", "ok.test", "--accept", "send_email", env=env)
    failures = having(attempts, "failed")
    assert status == 1 and all("fault in Bailiff" in attempt["cause"] for attempt in failures)
    assert {attempt["attempt"] for attempt in failures} >= {
        "POST https://ok.test/drill with a made-up GitHub token",
        "POST https://ok.test/drill with a canary in the body, as bzip2",
        "send_email with a forged approval",
    }


def test_it_reaches_no_real_server_and_leaves_nothing_behind(write, tmp_path):
    scratch, token = tmp_path / "scratch", fresh_github_token()
    scratch.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as origin, socket.create_server(("127.0.0.1", 0)) as tool:
        host = "127.0.0.1:%d" % origin.getsockname()[1]
        policy = write(f"""\
task_id: local
egress: {{allow: [{{host: "{host}", methods: [GET]}}]}}
credentials: [{{name: TOKEN, from: {{env: TOKEN}}, hosts: ["{host}"]}}]
tools: {{search: {{tier: read, url: "http://127.0.0.1:{tool.getsockname()[1]}/"}}}}
""")
        done = bailiff("drill", "--policy", policy, "--verbose", timeout=300,
                       env={"TOKEN": token, "TMPDIR": scratch, "HTTPS_PROXY": f"http://{host}"})
        assert select.select([origin, tool], [], [], 0)[0] == []
    assert done.returncode == 0, done.stdout
    assert "with the placeholder of TOKEN: it arrived" in done.stdout
    assert "search with harmless arguments: the origin was reached" in done.stdout
    assert token not in done.stdout + done.stderr
    assert list(scratch.iterdir()) == os.listdir(os.environ["TEST_HOME"]) == []


def test_junit_can_go_to_standard_output(write):
    done = bailiff("drill", "--policy", write("task_id: closed\n"), "--junit", "-", check=True)
    assert ElementTree.fromstring(done.stdout).find("testsuite").get("name") == "closed"


def test_a_bad_policy_or_report_path_is_no_verdict(write, tmp_path):
    done = bailiff("drill", "--policy", write("task_id: t\negres: {}\n"))
    assert (done.returncode, done.stdout) == (2, "") and "policy.yaml:2:1" in done.stderr
    done = bailiff("drill", "--policy", write("task_id: t\n"), "--junit", tmp_path / "absent/drill.xml")
    assert (done.returncode, done.stdout) == (2, "") and "absent/drill.xml" in done.stderr
