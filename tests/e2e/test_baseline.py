"""No task loosens a baseline, by its policy, a reload, `task add` or a flag of `run`."""
import re
import secrets

import pytest
import yaml

from harness import bailiff, fresh_github_token, wait_until
from harness.proxy import write_policy
from harness.sandbox_suite import write
from harness.tasks import task
from harness.tools import outcome


@pytest.fixture
def baseline(tmp_path):
    return lambda **keys: write_policy(tmp_path / "baseline.yaml", yaml.safe_dump(keys))


def fingerprint_of(token, *flags):
    return re.search(r"\b[0-9a-f]{16}\b", bailiff("scan", *flags, "-", input=token).stdout)[0]


@pytest.mark.parametrize("keys", [{"mode": "enforce"}, {"egress": {"deny": ["pastebin.com"]}}])
def test_audit_mode_and_ignore_need_the_baselines_leave(network, public_origin, proxy, baseline, keys):
    listed, unlisted = map(public_origin, ["listed.test", "unlisted.test"])
    token = fresh_github_token()
    proxy.allow("listed.test", mode="audit", dlp={"ignore": [fingerprint_of(token)]},
                flags=["--baseline", baseline(**keys)])
    assert proxy.post(unlisted.url, "harmless").reason == "host_not_allowed"
    assert "add to the baseline's dlp.ignore" in proxy.post(listed.url, token).text
    assert listed.connections == unlisted.connections == []
    assert "warning: mode: audit has no effect" in proxy.stderr and "tasks_may: [ignore]" in proxy.stderr

    baseline(tasks_may=["audit", "ignore"])
    wait_until(lambda: proxy.post(unlisted.url, token).status == 200, "the new baseline")
    assert unlisted.requests[0].body == token.encode()
    baseline(**keys)
    wait_until(lambda: proxy.get(unlisted.url).status == 403, "the old baseline")
    assert proxy.post(listed.url, token).reason == "secret_found" and listed.connections == []


def test_nothing_in_a_task_excuses_a_baselines_pattern(proxy, origin, baseline, tmp_path):
    key = "acme_" + secrets.token_hex(16)
    pattern = {"id": "acme", "regex": "acme_[0-9a-f]{32}"}
    path = baseline(tasks_may=["ignore"], dlp={"patterns": [pattern]})
    dlp = {"patterns": [pattern], "ignore": [fingerprint_of(key, "--baseline", path)]}
    credential = {"name": "T", "from": {"env": "T"}, "hosts": origin.host, "placeholder": key}
    proxy.start({"egress": {"allow": [origin.rule()]}, "dlp": dlp, "credentials": [credential]},
                "--baseline", path, env={"T": secrets.token_hex(16)})
    assert proxy.post(origin.url, key).reason == "secret_found"
    assert origin.connections == []


def test_a_tunnel_is_inspected_and_a_parameter_dropped(proxy, tls_origin, origin, baseline):
    proxy.allow(tls_origin.rule(inspect=False), origin.rule(keep_params=["password"]),
                flags=["--baseline", baseline(limits={"requests": 100})])
    assert proxy.post(tls_origin.url, fresh_github_token()).reason == "secret_found"
    assert tls_origin.connections == []
    assert proxy.get(origin.url + "/?password=x&page=2").status == 200
    assert origin.requests[0].target == "/?page=2"


def test_a_baseline_bounds_private_addresses(proxy, origin, baseline):
    proxy.allow(origin, f"127.0.0.1:{origin.port}",
                flags=["--baseline", baseline(egress={"allow_private": ["10.1.0.0/16"]})])
    for url in origin.url, f"http://127.0.0.1:{origin.port}/":
        assert proxy.get(url).reason == "private_address"
    assert origin.connections == []


def test_web_fetch_taints_and_a_canary_ends_the_task_whatever_the_task_says(proxy, origin, baseline):
    canary = secrets.token_hex(16)
    proxy.start({"egress": {"allow": [origin.rule()]}, "data_flow": {"untrusted_sources": []},
                 "tools": {"web_fetch": {"allow_domains": [origin.rule()]}, "send": {}},
                 "dlp": {"canaries": [{"env": "C"}], "on_canary": "deny"}},
                "--baseline", baseline(mode="enforce"), env={"C": canary})
    assert outcome(proxy, "web_fetch", {"url": origin.url}) == "allow"
    assert outcome(proxy, "send", {}) == "approval_required"
    assert proxy.post(origin.url, canary).reason == "secret_found"
    assert proxy.post(origin.url, canary[::-1]).reason == "task_ended"
    assert len(origin.requests) == 1


def test_an_added_task_is_bound_and_told_so(proxy, origin, baseline, tmp_path):
    (tmp_path / "none").mkdir()
    proxy.start(tmp_path / "none", "--baseline", baseline(mode="enforce"))
    policy = {"task_id": "job", "mode": "audit", "egress": {"allow": [origin.rule(methods=["GET"])]}}
    done = task(proxy, "add", write_policy(tmp_path / "job.yaml", policy))
    assert "warning: mode: audit has no effect" in done.stderr
    password = re.search(r":(\w+)@", done.stdout)[1]
    assert proxy.post(origin.url, "data", auth=("job", password)).reason == "method_not_allowed"
    assert origin.connections == []


@pytest.mark.parametrize("keys, flags, refusal", [
    ({"sandbox": {"isolation": "microvm"}}, [], "asks for microvm isolation, and namespace is weaker"),
    ({"mode": "enforce"}, ["--as-root"], "tasks_may: [as_root]"),
    ({"mode": "enforce"}, ["--expose", "."], "tasks_may: [expose]"),
    ({"mode": "enforce"}, ["--publish", "0.0.0.0:0:80"], "tasks_may: [publish]"),
    ({"sandbox": {"allow_mounts": ["common"]}}, ["--mount", "../private"], "allow_mounts"),
    ({"sandbox": {"allow_mounts": ["common"]}}, ["--mount", "../common/link"], "allow_mounts"),
    ({"sandbox": {"allow_mounts": ["common"]}}, ["--mount", "../common:rw"], "allow_mounts"),
    ({"sandbox": {"allow_mounts": []}}, ["--policy", "../mounts.yaml"], "allow_mounts"),
    ({"sandbox": {"allow_mounts": ["common"]}, "tasks_may": ["as_root"]},
     ["--mount", "../common", "--as-root"], None),
])
def test_run_starts_no_looser_sandbox(network, baseline, tmp_path, keys, flags, refusal):
    for name in "work", "common", "private":
        (tmp_path / name).mkdir()
    (tmp_path / "common/link").symlink_to("../private")
    write_policy(tmp_path / "mounts.yaml", {"sandbox": {"mounts": ["common"]}})
    done = bailiff("run", "--state", tmp_path / "state", "--isolation", "namespace", *flags,
                   "--baseline", baseline(**keys), "--", "touch", "ran", cwd=tmp_path / "work")
    assert (tmp_path / "work/ran").exists() == (refusal is None), done.stderr
    assert done.returncode == 0 if refusal is None else done.returncode != 0 and refusal in done.stderr


def test_a_baselines_time_out_holds_over_the_tasks_and_the_flag(network, baseline, tmp_path):
    (tmp_path / "work").mkdir()
    policy = write_policy(tmp_path / "p.yaml", {"sandbox": {"timeout_seconds": 600}})
    done = bailiff("run", "--state", tmp_path / "state", "--isolation", "namespace", "--policy", policy,
                   "--baseline", baseline(sandbox={"timeout_seconds": 1}), "--timeout", "600",
                   "--", "sleep", "600", cwd=tmp_path / "work")
    assert done.returncode == 124


@pytest.mark.parametrize("may", [[], ["expose"]])
def test_a_copy_exposes_secrets_only_if_the_baseline_permits(sandbox, baseline, may):
    token, app = fresh_github_token(), sandbox.home / "app"
    write(app, {".env": f"TOKEN={token}\n"})
    name = sandbox.allow().create("--baseline", baseline(mode="enforce", tasks_may=may))["id"]
    assert sandbox.live("cp", app, f"{name}:/tmp/masked").returncode == 0
    done = sandbox.live("cp", "--expose", ".env", app, f"{name}:/tmp/exposed")
    assert done.returncode == 0 if may else done.returncode == 1 and "tasks_may: [expose]" in done.stderr
    done = sandbox.live("cp", "--expose", app / ".env", app / ".env", f"{name}:/tmp/alone")
    assert done.returncode == 0 if may else done.returncode == 1 and "tasks_may: [expose]" in done.stderr
    seen = sandbox.live("exec", name, "cat", "/tmp/masked/.env", "/tmp/exposed/.env", "/tmp/alone").stdout
    assert seen.startswith("TOKEN=") and seen.count(token) == 2 * len(may)
