"""check, explain and --config, the policy's JSON Schema, and the policies in the docs."""
import copy
import json
import re

import jsonschema
import pytest
import yaml

from harness import ROOT, bailiff, fresh_github_token
from harness.proxy import write_policy
from harness.tasks import policy_folder, task_policy

EXAMPLES = ROOT / "docs/examples"
HASH = "ab" * 32
SAVED = """\
# für alle
task_id: saved
egress:
  allow:
    - bücher.test   # a shop
    - host: api.test
      paths: [/a/**]
limits: {request_bytes: 1MiB}
"""
EVERY_MAPPING = {
    "version": 1, "task_id": "t", "identity": {"principal": {"user_id": "u"}},
    "egress": {"allow": [{"host": "a.test"}], "deny": [{"host": "b.test"}]}, "limits": {},
    "dlp": {"patterns": [{"id": "k", "keywords": ["key_"], "regex": "key_[0-9]{20}"}],
            "canaries": [{"env": "UNSET"}]},
    "credentials": [{"name": "T", "from": {"env": "UNSET"}, "hosts": [{"host": "a.test"}]}],
    "tools": {"read_file": {}, "web_fetch": {"allow_domains": [{"host": "a.test"}]},
              "run_shell": {"enabled": False}, "own": {"sha256": HASH}},
    "data_flow": {}, "sandbox": {}, "tests": [{"url": "https://a.test/", "expect": "allow"}],
}


def normal_form(*arguments):
    return json.loads(bailiff("check", "--json", *arguments, check=True).stdout)


def explained(*arguments):
    done = bailiff("explain", "--json", *arguments)
    return done.returncode, json.loads(done.stdout)


@pytest.fixture(scope="module")
def schema():
    schema = json.loads(bailiff("check", "--schema", check=True).stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return schema


def test_check_reports_every_bad_file_with_its_place(tmp_path):
    write_policy(tmp_path / "a.yaml", "task_id: a\negress:\n  alow: []\n")
    write_policy(tmp_path / "b.yaml", {"task_id": "b"})
    write_policy(tmp_path / "c.yaml", {"task_id": "c", "dlp": {
        "patterns": [{"id": "open", "keywords": ["key_"], "regex": "key_("}]}})
    write_policy(tmp_path / "d.yaml", {"task_id": "b"})
    done = bailiff("check", ".", cwd=tmp_path)
    assert done.returncode == 2 and "b.yaml: ok" in done.stdout
    assert re.findall(r"(\w\.yaml):\d+:\d+: ", done.stderr) == ["a.yaml", "c.yaml", "d.yaml"]
    assert 'a.yaml:3:3: unknown key "alow"; did you mean "allow"?' in done.stderr


def test_check_refuses_a_folder_that_serve_would(tmp_path):
    done = bailiff("check", policy_folder(tmp_path, task_policy("a"), {"task_id": "default"}))
    assert done.returncode == 2 and "drop the password" in done.stderr


def test_a_failed_test_says_why_and_a_warning_fails_only_when_strict(tmp_path):
    policy = {"egress": {"allow": ["*.github.io"]}, "tests": [{"url": "https://a.test/", "expect": "deny"}]}
    path = write_policy(tmp_path / "p.yaml", policy)
    assert "warning: *.github.io covers a public suffix" in bailiff("check", path, check=True).stderr
    assert bailiff("check", "--strict", path).returncode == 1
    policy["tests"] += [{"url": "https://me.github.io/", "expect": "deny"}]
    done = bailiff("check", write_policy(path, {**policy, "mode": "audit"}))
    assert done.returncode == 1 and "0 of 2 tests passed" in done.stdout
    assert "mode: audit lets it by" in done.stderr and "the rule at p.yaml:4 allows it" in done.stderr


def test_a_policy_reads_the_same_however_it_was_saved(tmp_path):
    windows = SAVED.replace("\n", "\r\n")
    variants = [SAVED.encode(), windows.encode("utf-8-sig"), windows.encode("utf-16"),
                ("\ufeff" + SAVED).encode("utf-16-be"), SAVED.replace("\n", "  \n\n").encode(),
                SAVED.replace("\n", "\r").encode(), SAVED.rstrip().encode(), f"---\n{SAVED}...\n".encode(),
                json.dumps(yaml.safe_load(SAVED), indent="\t").encode()]
    for number, content in enumerate(variants):
        (tmp_path / f"{number}.yaml").write_bytes(content)
    forms = normal_form(*sorted(tmp_path.glob("*.yaml")))
    assert forms == [forms[0]] * len(variants)
    assert forms[0]["egress"]["allow"] == [{"host": "api.test", "paths": ["/a/**"]},
                                           {"host": "xn--bcher-kva.test"}]


def test_the_examples_pass_their_tests_with_no_credential_at_hand(schema):
    policies = [path for path in EXAMPLES.glob("*.yaml") if "task_id" in yaml.safe_load(path.read_text())]
    assert EXAMPLES / "coding-agent.yaml" in policies
    bailiff("check", "--strict", "--baseline", EXAMPLES / "baseline.yaml", *policies, check=True)
    for policy in [*normal_form(*policies), *(yaml.safe_load(path.read_text()) for path in policies)]:
        jsonschema.validate(policy, schema)


def mappings(value, part, schema, path=()):
    """Each mapping of a policy that has fixed keys, with the keys that the schema gives it."""
    if "$ref" in part:
        part = schema["definitions"][part["$ref"].rpartition("/")[2]]
    for choice in part.get("anyOf", []):
        yield from mappings(value, choice, schema, path)
    if isinstance(value, list) and "items" in part:
        yield from mappings(value[0], part["items"], schema, (*path, 0))
    if isinstance(value, dict) and "properties" in part and set(part.get("required", [])) <= set(value):
        if part["additionalProperties"] is False:
            yield path, set(part["properties"])
        for key in value:
            inner = part["properties"].get(key) or part["additionalProperties"]
            yield from mappings(value[key], inner, schema, (*path, key))


def test_the_schema_has_the_parsers_keys_and_presets(schema, tmp_path):
    expected = dict(mappings(EVERY_MAPPING, schema, schema))
    for number, path in enumerate(expected):
        inner = policy = copy.deepcopy(EVERY_MAPPING)
        for step in path:
            inner = inner[step]
        inner["zzzzzz"] = 1
        assert not jsonschema.Draft7Validator(schema).is_valid(policy)
        write_policy(tmp_path / f"{number:02}.yaml", policy)
    listed = re.findall(r"the keys here are: (.*)", bailiff("check", tmp_path).stderr)
    assert len(listed) == 21 and dict(zip(expected, (set(keys.split()) for keys in listed))) == expected
    whole = bailiff("check", "--json", write_policy(tmp_path / "whole.yaml", EVERY_MAPPING))
    jsonschema.validate(json.loads(whole.stdout), schema)
    presets = re.search(r"the presets are: (.*)", bailiff("check", "--allow", "preset:zzzzzz").stderr)[1]
    assert presets.split() == schema["definitions"]["preset"]["anyOf"][0]["enum"]


def test_presets_only_read_and_the_llm_ones_redact(schema):
    presets = schema["definitions"]["preset"]["anyOf"][0]["enum"]
    presets = [name + "/contoso" * (name == "azure-openai") for name in presets]
    for rule in normal_form(*(f"--allow=preset:{name}" for name in presets))["egress"]["allow"]:
        assert set(rule["methods"]) <= {"GET", "HEAD"} or (rule["paths"] and "PUT" not in rule["methods"])
        is_model = re.search(r"anthropic|openai|generativelanguage|aiplatform|bedrock|contoso", rule["host"])
        assert (rule.get("dlp") == "redact") == bool(is_model)


def test_explain_agrees_with_the_proxy(proxy, origin, new_origin):
    closed = new_origin("closed.test")
    proxy.allow(origin.rule(methods=["GET"], paths=["/a/**"]), closed.authority)
    secret = fresh_github_token()
    reasons = set()
    for method, url in [("GET", f"{origin.url}/a/b?password=x"), ("PUT", f"{origin.url}/a"),
                        ("GET", f"{origin.url}/a/%2e%2e/b"), ("GET", f"{origin.url}/a/{secret}"),
                        ("GET", f"{origin.url}/b/{secret}"), ("GET", f"https://ok.test:{closed.port}/"),
                        ("GET", f"http://other.test:{origin.port}/"), ("GET", closed.url + "/"),
                        ("GET", f"http://0x7f.1:{origin.port}/")]:
        status, answer = explained("--policy", proxy.policy, "--resolves-to=127.0.0.1", f"--method={method}",
                                   url)
        response = proxy.request(method, url)
        assert (status, answer["reason"]) == (int(response.status != 200), response.reason), url
        assert secret not in json.dumps(answer)
        reasons.add(answer["reason"])
    assert len(reasons) == 8


def test_explain_names_the_rule_and_its_suggestion_works(tmp_path):
    path = write_policy(tmp_path / "p.yaml", SAVED + "mode: audit\n")
    status, answer = explained("--policy", path, "--method", "put", "api.test/b")
    assert (status, answer["decision"], answer["enforced"], answer["rule"]) == (0, "deny", False, "p.yaml:6")
    status, answer = explained("--allow", answer["suggested_rule"], "--method", "PUT", "https://api.test/b")
    assert (status, answer["decision"]) == (0, "allow")
    assert bailiff("explain", "not a url").returncode == 2


def test_explain_adds_an_agents_profile_as_run_does(tmp_path):
    path = write_policy(tmp_path / "p.yaml", {"egress": {"allow": ["a.example"], "deny": ["preset: npm"]}})
    hosts = ["api.anthropic.com", "pypi.org", "a.example", "b.example", "registry.npmjs.org"]

    def allowed(*flags):
        return [explained("--agent", "claude", *flags, f"{host}/v1/models")[0] == 0 for host in hosts]

    assert allowed() == [True, True, False, False, True]
    assert allowed("--policy", path, "--allow", "b.example") == [True, True, True, True, False]
    assert "claude, codex or gemini" in bailiff("explain", "--agent", "other", "pypi.org").stderr


def test_a_config_file_gives_flags_and_the_command_line_wins(proxy, origin, tmp_path):
    write_policy(tmp_path / "p.yaml", {"egress": {"allow": [origin.rule()]}})
    config = tmp_path / "bailiff.yaml"
    config.write_text("policy: p.yaml\nlog: overridden.log\nmax_connections: 100\njson: true\n")
    assert proxy.start(None, "--config", config).get(origin.url).status == 200
    assert proxy.event(action="request") and not (tmp_path / "overridden.log").exists()
    assert json.loads(bailiff("explain", "--config", config, origin.url, check=True).stdout)["line"] == 4
    assert bailiff("explain", "--config", config, "--allow", "other.test", origin.url).returncode == 1
    config.write_text("allow: [preset: go, {host: a.test, methods: [PUT]}]\n")
    assert {"host": "a.test", "methods": ["PUT"]} in normal_form("--config", config)["egress"]["allow"]
    config.write_text("\nlisen: 127.0.0.1:0\n")
    done = bailiff("check", "--config", config)
    assert done.returncode == 2 and 'yaml:2:1: unknown key "lisen"; did you mean "listen"?' in done.stderr


def test_an_emptied_config_does_not_fall_back_to_the_built_in_policy(tmp_path):
    config = tmp_path / "bailiff.yaml"
    for text, status in [("", 2), ("\r\n", 2), ("allow: []", 2), ("policy: []", 2), ("# defaults\n", 0),
                         ("{}", 0), ("policy: []\nallow: pypi.org", 0)]:
        config.write_text(text)
        done = bailiff("explain", "--config", config, "https://pypi.org/")
        assert (done.returncode, "is empty" in done.stderr) == (status, status == 2), text
