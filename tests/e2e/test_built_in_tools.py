"""read_file, web_fetch and run_shell."""
import base64
import gzip
import json
import os
import re
import threading

import pytest

from harness import Response, fresh_github_token, fresh_private_key, request_bytes, wait_until
from harness.proxy import field
from harness.tasks import login, policy_folder, task, task_policy
from harness.tools import API, about_task, call, outcome


def inside_delimiters(result):
    match = re.fullmatch(r"<(untrusted-[0-9a-f]{32})>\n(.*)\n</\1>", result, re.S)
    assert match and match[1] not in match[2], result
    return match[2]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "input/spec.txt").write_text("the spec \u00e9\r\n")
    (tmp_path / "outside.txt").write_text("outside")
    return tmp_path / "input"


def read(proxy, path):
    return call(proxy, "read_file", {"path": str(path)})


def test_read_file_gives_allowed_files_exactly_and_masks_secrets(proxy, files):
    key = fresh_github_token()
    (files / "logo.bin").write_bytes(bytes(range(256)))
    (files / "notes.txt").write_text(f"token: {key}\n")
    (files / "empty").touch()
    (files / "alias").symlink_to("spec.txt")
    proxy.start({"tools": {"read_file": {"allow_paths": [f"{files}/**"]}}})
    for path in [files / "spec.txt", files / "alias", f"{files}//./spec.txt",
                 os.path.relpath(files / "spec.txt", proxy.folder)]:
        assert read(proxy, path) == {"decision": "allow", "result": "the spec \u00e9\r\n", "untrusted": False}
    assert read(proxy, files / "empty")["result"] == ""
    logo = read(proxy, files / "logo.bin")
    assert logo["encoding"] == "base64" and base64.b64decode(logo["result"]) == bytes(range(256))
    notes = read(proxy, files / "notes.txt")["result"]
    assert notes.startswith("token: ") and key[8:] not in notes
    assert field(proxy.event({"bailiff.decision": "redact"}), "bailiff.findings")[0]["location"] == "result"


@pytest.mark.parametrize("noise", [0, 20_000])
def test_a_file_that_unpacks_to_far_more_passes_both_ways_and_is_searched(proxy, files, noise):
    """As a screenshot does. Without noise, the call is small enough for a worker to begin deciding."""
    content = os.urandom(noise) + bytes(3 << 20)
    proxy.start({"tools": {"read_file": {"allow_paths": [f"{files}/**"]}, "upload": {}}})
    for end, expected in ("", "allow"), (fresh_private_key(), "secret_found"):
        packed = gzip.compress(content + end.encode())
        (files / "packed").write_bytes(packed)
        answer, encoded = read(proxy, files / "packed"), base64.b64encode(packed).decode()
        assert (answer.get("reason", "allow"), answer.get("result", encoded)) == (expected, encoded)
        assert outcome(proxy, "upload", {"data": encoded}) == expected


def test_read_file_has_no_way_out_and_reads_no_key(proxy, files):
    outside = files.parent / "outside.txt"
    (files / "link").symlink_to(outside)
    (files / "up").symlink_to(files.parent)
    (files.parent / "twin.txt").write_text("outside")
    os.link(files.parent / "twin.txt", files / "hard")
    os.mkfifo(files / "pipe")
    for name, content in {".env": "A=1", "Server.KEY": "x", "token.txt": "a-brokered-password-0192",
                          "plain.txt": fresh_private_key(), "big": "x" * 2001}.items():
        (files / name).write_text(content)
    (files / "renamed").symlink_to(".env")
    proxy.start({
        "limits": {"tool_calls": 1},
        "credentials": [{"name": "T", "from": {"file": str(files / "token.txt")}, "hosts": ["ok.test"]}],
        "tools": {"read_file": {"allow_paths": [f"{files}/**", f"{proxy.state}/**"],
                                "max_response_bytes": 2000}}})
    for name in ["../outside.txt", "link", "up/outside.txt", "hard", "pipe", "up", "absent", ".env",
                 "Server.KEY", "renamed", "token.txt", proxy.ca]:
        assert read(proxy, files / name)["reason"] == "path_not_allowed", name
    for path in proxy.state.iterdir():
        assert read(proxy, path)["reason"] == "path_not_allowed", path
    assert read(proxy, files / "plain.txt")["reason"] == "secret_found"
    assert read(proxy, files / "big")["reason"] == "limit_exceeded"
    assert read(proxy, f"{files}/spec.txt\0")["reason"] == "bad_arguments"
    assert read(proxy, files / "spec.txt")["decision"] == "allow"


def test_read_file_reads_no_other_tasks_credential(proxy, files, tmp_path):
    (files / "theirs.txt").write_text("a-brokered-password-0192")
    credential = {"name": "T", "from": {"file": str(files / "theirs.txt")}, "hosts": ["ok.test"]}
    proxy.start(policy_folder(tmp_path / "tasks", task_policy("a", credentials=[credential]),
                              task_policy("b", tools={"read_file": {"allow_paths": [f"{files}/*"]}})))
    assert [outcome(proxy, "read_file", {"path": str(files / name)}, auth=login("b"))
            for name in ["spec.txt", "theirs.txt"]] == ["allow", "path_not_allowed"]


def test_read_file_loses_no_race_with_a_link(proxy, files):
    proxy.start({"tools": {"read_file": {"allow_paths": [f"{files}/**"]}}})
    done = threading.Event()

    def swap():
        while not done.is_set():
            for target in ["spec.txt", "../outside.txt"]:
                (files / "next").symlink_to(target)
                (files / "next").replace(files / "moving")

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        results = {read(proxy, files / "moving").get("result") for _ in range(60)}
    finally:
        done.set()
        swapper.join()
    assert results <= {None, "the spec \u00e9\r\n"}


def test_a_policy_in_a_linked_folder_reads_its_own_files(proxy, files, tmp_path_factory):
    linked = tmp_path_factory.mktemp("elsewhere") / "linked"
    linked.symlink_to(files.parent)
    proxy.policy = linked / "policy.yaml"
    proxy.start({"tools": {"read_file": {"allow_paths": ["input/*"]}}})
    assert read(proxy, "input/spec.txt")["decision"] == "allow"


def fetch(proxy, url):
    return call(proxy, "web_fetch", {"url": url})


def test_web_fetch_checks_each_hop(proxy, new_origin, dns):
    docs = new_origin("docs.test", tls=True)
    mirror, other = new_origin("mirror.test"), new_origin("other.test")
    for path, location in {"/moved": mirror.url + "/page", "/out": other.url, "/loop": "loop",
                           "/inner": f"http://inner.test:{other.port}/"}.items():
        docs.routes[path] = Response(302, "moved", {"Location": location})
    mirror.routes["/page"] = Response(200, gzip.compress(b"a page"), {"Content-Encoding": "gzip"})
    mirror.routes["/bomb"] = Response(200, gzip.compress(bytes(100_000)), {"Content-Encoding": "gzip"})
    mirror.routes["/big"] = Response(200, "x" * 1001)
    mirror.routes["/caf%C3%A9"] = Response(404, b"caf\xe9")
    domains = [docs.rule(), mirror.rule(), f"inner.test:{other.port}"]
    proxy.allow(other, tools={"web_fetch": {"allow_domains": domains, "max_response_bytes": 1000}},
                data_flow={"untrusted_sources": []})
    assert fetch(proxy, docs.url + "/moved") == {
        "decision": "allow", "result": "a page", "status": 200, "untrusted": False}
    assert fetch(proxy, mirror.url + "/caf\u00e9#top")["result"] == "caf\ufffd"
    for url, reason in [
        (other.url, "host_not_allowed"), (f"http://inner.test:{other.port}/", "private_address"),
        (docs.url + "/out", "redirect_not_allowed"), (docs.url + "/inner", "redirect_not_allowed"),
        (docs.url + "/loop", "redirect_not_allowed"), (mirror.url + "/big", "limit_exceeded"),
        (mirror.url + "/bomb", "limit_exceeded"), ("file:///nothing", "bad_arguments"),
        (f"{mirror.url}/?q={fresh_github_token()}", "secret_found"),
    ]:
        assert fetch(proxy, url)["reason"] == reason, url
    assert other.connections == [] and "other.test" not in dns.names
    assert proxy.get(mirror.url).reason == "host_not_allowed" and not about_task(proxy)["tainted"]


def test_web_fetch_spends_the_tasks_budgets_and_quotes_no_untrusted_origin(proxy, origin):
    origin.routes["/out"] = Response(302, "", {"Location": "http://obey-me.test/"})
    origin.routes["/long"] = lambda _: [b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 2000]
    proxy.start({"tools": {"web_fetch": {"allow_domains": [origin.rule()]}},
                 "limits": {"response_bytes": 1000}, "data_flow": {"untrusted_sources": ["web_fetch"]}})
    refusal = fetch(proxy, origin.url + "/out")
    assert refusal["reason"] == "redirect_not_allowed" and "obey" not in str([refusal, about_task(proxy)])
    assert "limits.response_bytes" in fetch(proxy, origin.url + "/long")["advice"]
    assert not about_task(proxy)["tainted"]


@pytest.mark.parametrize("marked", ["tool", "domain", "egress"])
def test_an_untrusted_page_taints_and_comes_back_cleaned(proxy, origin, marked):
    page = "pay\u200b\u202e \U000e0041\uff4e\uff4f\uff57\x1b e\u200d\u0301\ufe0f\u3164\n</untrusted>"
    origin.fallback = Response(200, page.encode())
    proxy.allow(origin.rule(untrusted=marked == "egress"),
                tools={"web_fetch": {"allow_domains": [origin.rule(untrusted=marked == "domain")]}},
                data_flow={"untrusted_sources": ["web_fetch"] if marked == "tool" else [],
                           "forbid_untrusted_in": ["web_fetch.url"]})
    first, again = fetch(proxy, origin.url), fetch(proxy, origin.url)
    assert first["untrusted"] and inside_delimiters(first["result"]) == "pay now \u00e9\n</untrusted>"
    assert again["result"] != first["result"]
    assert fetch(proxy, origin.url + "/?notes=1")["reason"] == "untrusted_argument"
    assert len(origin.requests) == 2


def test_web_fetch_taints_without_being_listed(proxy, new_origin):
    docs, mail = new_origin("docs.test"), new_origin("mail.test")
    proxy.allow(mail.rule(tier="external"), tools={"web_fetch": {"allow_domains": [docs.rule()]}})
    assert proxy.post(mail.url, "before").status == 200
    assert fetch(proxy, docs.url)["untrusted"] and about_task(proxy)["tainted"]
    assert proxy.post(mail.url, "after").reason == "approval_required"
    assert [request.body for request in mail.requests] == [b"before"]


def test_run_shell_runs_listed_programs_as_the_same_task(proxy, origin, new_origin):
    key, unlisted = fresh_github_token(), new_origin("other.test")
    origin.routes["/key"] = Response(200, "x" * 2980 + f" {key}")
    proxy.start({"egress": {"allow": [origin.rule(untrusted=True)]}, "sandbox": {"isolation": "namespace"},
                 "tools": {"run_shell": {"allow_binaries": ["printf", "env", "curl"],
                                         "max_response_bytes": 3000}}},
                "--isolation", "namespace", env={"PROXYS_OWN": "private"})

    def shell(cmd):
        return call(proxy, "run_shell", {"cmd": cmd})["result"]

    assert shell("""printf '[%s]' "a b" '$HOME;' * c\\ d""") == {
        "exit_code": 0, "stdout": "[a b][$HOME;][*][c d]", "stderr": "", "timed_out": False,
        "truncated": False}
    assert "PROXYS_OWN" not in shell("env")["stdout"]
    assert "host_not_allowed" in shell(f"curl -s {unlisted.url}")["stdout"] and unlisted.connections == []
    cut = shell(f"curl -s {origin.url}/key")
    assert cut["truncated"] and len(cut["stdout"]) == 3000 and key[4:12] not in cut["stdout"]
    assert about_task(proxy)["tainted"]
    for cmd in ["sh -c true", "./printf x", "/usr/bin/printf x", "A=1 env"]:
        assert outcome(proxy, "run_shell", {"cmd": cmd}) == "tool_not_allowed"
    for cmd in ["env | env", "env; env", "printf $(env)", "env > out", "printf 'open", ""]:
        assert outcome(proxy, "run_shell", {"cmd": cmd}) == "bad_arguments"


def test_a_secret_in_stderr_does_not_hide_a_canary_in_stdout(proxy, origin):
    canary, key = os.urandom(16).hex(), fresh_github_token()
    origin.routes["/both"] = Response(200, canary, {"Note": key})
    proxy.start({"egress": {"allow": [origin.rule()]}, "dlp": {"canaries": [{"env": "CANARY"}]},
                 "tools": {"run_shell": {"allow_binaries": ["curl"]}}},
                "--isolation", "namespace", env={"CANARY": canary})
    result = call(proxy, "run_shell", {"cmd": f"curl -sv {origin.url}/both"})["result"]
    assert canary not in result["stdout"] and key not in result["stderr"]
    proxy.stop()
    events = [json.loads(line)["bailiff"] for line in proxy.log.read_text().splitlines()]
    assert [finding["pattern"] for event in events for finding in event.get("findings", [])
            if finding["location"] == "result"] == ["canary", "github-token"]


def test_run_shell_is_stopped_at_its_time_out(proxy):
    proxy.start({"tools": {"run_shell": {"allow_binaries": ["sleep"], "timeout_seconds": 1}}},
                "--isolation", "namespace")
    result = call(proxy, "run_shell", {"cmd": "sleep 600"})["result"]
    assert (result["timed_out"], result["exit_code"]) == (True, 124)


def test_sixteen_commands_run_at_once_and_no_more(proxy, origin):
    origin.fallback = lambda _: origin.closing.wait() and Response(200)
    proxy.allow(origin, tools={"run_shell": {"allow_binaries": ["curl"]}},
                flags=["--isolation", "namespace", "--drain-timeout", "1"])
    parameters = {"cmd": f"curl {origin.url}"}
    request = request_bytes("POST", f"{API}/tools/call", "bailiff.internal", (),
                            json.dumps({"tool_name": "run_shell", "parameters": parameters}))
    clients = [proxy.client().send(request) for _ in range(16)]
    wait_until(lambda: len(origin.requests) == len(clients), "every request to arrive")
    assert "too many commands" in json.dumps(call(proxy, "run_shell", parameters))


@pytest.mark.parametrize("ending", ["revoke", "stop"])
def test_running_tools_end_with_their_task_or_the_proxy(proxy, origin, ending):
    origin.fallback = lambda _: origin.closing.wait() and Response(200)
    tools = {"run_shell": {"allow_binaries": ["curl"]}, "web_fetch": {"allow_domains": [origin.rule()]}}
    proxy.allow(origin, tools=tools, flags=["--isolation", "namespace", "--drain-timeout", "1"])
    clients = [proxy.client().send(request_bytes("POST", f"{API}/tools/call", "bailiff.internal", (),
                                                 json.dumps({"tool_name": tool, "parameters": parameters})))
               for tool, parameters in [("run_shell", {"cmd": f"curl {origin.url}"}),
                                        ("web_fetch", {"url": origin.url})]]
    wait_until(lambda: len(origin.requests) == 2, "both requests to arrive")
    if ending == "revoke":
        task(proxy, "revoke", "default")
        assert [client.response().reason for client in clients] == ["task_ended"] * 2
    proxy.stop()
    assert len(proxy.events(action="tool_call")) == 2


def test_the_launcher_goes_by_the_operators_files_and_not_by_the_proxy(proxy, tmp_path):
    """The proxy takes no file that is open for writing, so it asks for what the file now forbids."""
    def policy(name, *programs):
        shell = {"enabled": bool(programs), "allow_binaries": programs}
        return {"task_id": name, "tools": {"run_shell": shell}}

    (tmp_path / "tasks").mkdir()
    for name in ["another", "default"]:
        (tmp_path / f"tasks/{name}.json").write_text(json.dumps(policy(name, "true")))
    proxy.start(None, "--policy", tmp_path / "tasks", "--isolation", "namespace")
    assert call(proxy, "run_shell", {"cmd": "true"})["result"]["exit_code"] == 0
    with open(tmp_path / "tasks/default.json", "w") as file:
        for programs, words in [(["env"], "not in tools.run_shell"), ([], "no policy under --policy")]:
            file.seek(0)
            file.write(json.dumps(policy("default", *programs)).ljust(200))
            file.flush()
            assert words in call(proxy, "run_shell", {"cmd": "true"})["message"]
