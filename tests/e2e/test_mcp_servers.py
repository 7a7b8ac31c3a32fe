"""A policy's mcp_servers run on stdio, each in a sandbox of its own, behind the checks of any MCP server."""
import json
import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from harness import bailiff, fresh_github_token, stdio_server, wait_until
from harness.mcp import ACCEPT, messages_in
from harness.models import as_json
from harness.proxy import write_policy
from harness.sandbox_suite import write
from harness.sharing_suite import PINS, URL, SharingSuite, mock, mock_beside, with_server

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the tests' own namespaces and cgroups need root")

STRANGER = 61234
ISOLATION = ("--isolation", "namespace")
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def call(number, name, text=""):
    return request(number, "tools/call", name=name, arguments={"text": text})


OPENING = [request(0, "initialize", **HELLO), {"jsonrpc": "2.0", "method": "notifications/initialized"},
           request(1, "tools/list")]


def text_of(answer):
    return answer["result"]["content"][0]["text"]


class Session:
    def __init__(self, proxy):
        self.proxy = proxy
        hello, noted, listing = (self.post(message) for message in OPENING)
        assert (hello.json()["result"]["protocolVersion"], noted.status) == ("2025-11-25", 202)
        self.tools = [tool["name"] for tool in listing.json()["result"]["tools"]]

    def post(self, message):
        return self.proxy.post(URL, json.dumps(message, indent=1), ACCEPT)

    def call(self, name, text="", number=2):
        answer = messages_in(self.post(call(number, name, text)))[-1]
        assert answer["id"] == number
        return answer

    def seen(self):
        return json.loads(text_of(self.call("seen")))


def test_clients_share_a_server_that_meets_the_policy_and_outlives_its_faults(proxy):
    proxy.allow(flags=ISOLATION, mcp_servers=mock(), tools=PINS)
    first, second = Session(proxy), Session(proxy)
    assert first.tools == second.tools == list(PINS)
    big = "é\n" * 300_000
    assert text_of(first.call("echo", big, number="ü")) == big
    assert "tool_not_allowed" in json.dumps(first.call("forbidden"))
    assert "secret_found" in json.dumps(first.call("echo", fresh_github_token()))
    assert first.seen() == ["initialize", "notifications/initialized", *["tools/list"] * 2, "echo", "seen"]

    with ThreadPoolExecutor() as pool:  # both use one id, and are answered in the other order
        held = [pool.submit(session.call, "hold", text, 7) for session, text in [(first, "a"), (second, "b")]]
        wait_until(lambda: first.seen().count("hold") == 2, "both calls to arrive")
        watched = call(3, "hold")
        watched["params"]["_meta"] = {"progressToken": "p"}
        watched = pool.submit(second.post, watched)
        wait_until(lambda: first.seen().count("hold") == 3, "the call to arrive")
        assert len(messages_in(first.post(call(4, "progress", "p")))) == 1
        first.call("release", number=7)
        progress, _ = messages_in(watched.result())
        assert progress["method"] == "notifications/progress"
        assert [text_of(each.result()) for each in held] == ["a", "b"]
        cancelled = pool.submit(first.post, call(5, "hold"))
        wait_until(lambda: first.seen().count("hold") == 4, "the call to arrive")
        first.post({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 5}})
        assert cancelled.result().status == 202 and "notifications/cancelled" in first.seen()

    for tool, text, said in [("crash", "", "exited with status 1; the next request starts it again. Its "
                              "stderr ends: the disk is on fire"),
                             ("junk", "Listening \x1b[1m", 'it printed "Listening [1m" on stdout'),
                             ("junk", '{"level": "info"}', "not a JSON-RPC message")]:
        assert said in first.call(tool, text)["error"]["message"]
        assert second.seen() == ["initialize", "notifications/initialized", "seen"]
    assert len(proxy.wait_for_events(3, reason="upstream_error")) == 3

    assert proxy.post(URL + "s", "{}", ACCEPT).status == 404
    assert proxy.request("DELETE", URL).status == 405
    assert proxy.post(URL, "[]", ACCEPT).status == 400


def test_a_server_has_its_own_mounts_rules_and_placeholders(proxy, new_origin, tmp_path):
    own, agents = new_origin("own.test", tls=True), new_origin("agents.test")
    key = "key-" + secrets.token_hex(16)
    (tmp_path / "data").mkdir()
    (tmp_path / "key").write_text(key)
    credential = {"name": "OWN_KEY", "from": {"file": str(tmp_path / "key")}, "hosts": [own.host]}
    policy = {"egress": {"allow": [agents.rule()]}, "tools": PINS, "mcp_servers": mock(
        f"{tmp_path}/data:/data:rw", f"{tmp_path}:/all", allow=[own.rule(untrusted=True)],
        credentials=[credential])}
    session = Session(proxy.start(policy, *ISOLATION))
    said = text_of(session.call("shell", f"""echo $OWN_KEY; cat /all/key; touch /all/new; echo hi >/data/out
        cp /bin/true /data/root; chmod u+s /data/root
        curl -so /dev/null -H "Authorization: Bearer $OWN_KEY" {own.url}; curl -s {agents.url} {URL}"""))
    assert key not in said and "add to mcp_servers.mock.allow" in said and "no MCP server" in said
    assert (tmp_path / "data/out").read_text() == "hi\n" and not (tmp_path / "new").exists()
    assert (tmp_path / "data/root").stat().st_mode & 0o6000 == 0
    assert key.encode() in own.received and not agents.received
    assert proxy.get(own.url).status == 403
    assert proxy.post(agents.url, key).headers["Bailiff-Reason"] == "secret_found"
    assert proxy.get("http://bailiff.internal/v1/task").json()["tainted"]

    (tmp_path / "data/line").write_text(f"debug {'.' * 98}{key}\n")
    told = session.call("shell", "cat /data/line >/proc/$PPID/fd/1")["error"]["message"]
    assert 'it printed "debug' in told
    assert key[:12] not in told + json.dumps(proxy.wait_for_events(1, reason="upstream_error"))

    policy["mcp_servers"] = mock(env={"WORD": "changed"})
    write_policy(proxy.policy, policy)
    proxy.event(action="reload")
    wait_until(lambda: "changed" in json.dumps(session.call("shell", "echo $WORD")), "the new server")
    added = bailiff("task", "add", "--state", proxy.state,
                    write_policy(tmp_path / "added.yaml", {**policy, "task_id": "added"}))
    assert added.returncode == 2 and "only for policies under --policy" in added.stderr


@pytest.mark.parametrize("starts_first", [True, False])
def test_a_server_cannot_send_a_value_that_was_put_back_for_the_task(proxy, origin, new_origin, tmp_path,
                                                                     starts_first):
    model, password = new_origin("model.test"), f"Xq7{secrets.token_hex(3)}!Kz{secrets.token_hex(3)}w"
    write(tmp_path, {"data/note": f"x{password}x"})
    proxy.allow(model.rule(dlp="redact"), flags=ISOLATION, tools=PINS,
                mcp_servers=mock(f"{tmp_path}/data:/data", allow=[origin.rule()]))
    session = Session(proxy) if starts_first else None
    model.fallback = lambda asked: as_json({"text": asked.text})
    url = f"postgres://app:{password}@db.acme.io/app"
    for _ in range(2):
        answer = proxy.post(model.url, url)
    assert answer.json() == {"text": url} and password.encode() not in model.received
    session = session or Session(proxy)
    said = session.call("shell", f"curl -sd @/data/note {origin.url}; curl -s {origin.url}")
    assert "secret_found" in text_of(said) and [each.method for each in origin.requests] == ["GET"]


def test_an_untrusted_servers_answer_taints_the_task(proxy):
    proxy.allow(flags=ISOLATION, mcp_servers=mock(untrusted=True), tools=PINS)
    assert not proxy.get("http://bailiff.internal/v1/task").json()["tainted"]
    assert "hidden" in text_of(Session(proxy).call("shell", r"printf 'hid\363\240\201\201den'"))
    assert proxy.get("http://bailiff.internal/v1/task").json()["tainted"]


def test_a_runs_server_is_apart_from_the_agent_and_its_changes_can_be_undone(sandbox):
    data = sandbox.folder / "data"
    data.mkdir()
    (data / "notes").write_text("old")
    sandbox.allow(mcp_servers=mock(f"{data}:/data:rw"), tools=PINS)
    messages = [*OPENING, call(2, "shell", "echo new >/data/notes; echo \"[$MINE]\"")]
    (sandbox.work / "messages").write_text("".join(json.dumps(each) + "\n" for each in messages))
    done = sandbox.shell(f"""test ! -e /data; while read -r line; do
        curl -sS -H 'Content-Type: application/json' -d "$line" {URL}; echo; done <messages""",
                         flags=["--env", "MINE=the agent's"])
    assert text_of(json.loads(done.stdout.splitlines()[-1])) == "[]\n"
    assert (data / "notes").read_text() == "new\n" and not sandbox.leftovers()
    undo = done.stderr.split("bailiff changes undo ")[1].split()[0]
    assert sandbox.changes("undo", undo).returncode == 0 and (data / "notes").read_text() == "old"


def test_a_runs_changes_include_those_of_a_server_that_does_not_share_its_files(sandbox):
    notes, own = sandbox.work / "notes", sandbox.work / "own"
    notes.write_text("old")
    sandbox.allow(mcp_servers=mock(f"{sandbox.work}:/data:rw", share_files=False), tools=PINS)
    with_server(sandbox, "printf agent >notes; touch own; server 'printf server >/data/notes'")
    for _ in range(2):
        assert notes.read_text() == "server" and own.exists()
        listed = json.loads(sandbox.changes("list", "--json").stdout)
        assert {"notes", "own"} <= {change["path"] for change in listed["changes"]}
        assert listed["other_runs"] == []
        assert sandbox.changes("undo").returncode == 0
        assert notes.read_text() == "old" and os.listdir(sandbox.work) == ["notes"]
        assert sandbox.changes("apply").returncode == 0


class TestSharing(SharingSuite):
    @pytest.mark.parametrize("mode", [666, 600])
    def test_without_root_it_takes_a_fuse_device_that_the_user_can_open(self, sandbox, mode):
        sandbox.become(STRANGER, sandbox.folder)
        device, wrapper = sandbox.folder / "devices/fuse", sandbox.folder / "as-user"
        device.parent.mkdir()
        wrapper.write_text(f"""#!/bin/sh
            chown -hR --from=0 {STRANGER}:{STRANGER} {sandbox.folder}
            exec unshare --mount sh -ec 'mount -t tmpfs devices {device.parent}; cp -a /dev/fuse {device}
                chmod {mode} {device}; mount --bind {device} /dev/fuse
                exec setpriv --reuid {STRANGER} --regid {STRANGER} --clear-groups "$@"
                ' sh {sandbox.binary} "$@" """)
        wrapper.chmod(0o755)
        sandbox.binary, sandbox.user = wrapper, None
        if mode == 666:
            return self.test_a_server_and_its_task_work_on_the_same_files(sandbox)
        sandbox.allow(mcp_servers=mock_beside(sandbox, f"{sandbox.work}:/data:rw"), tools=PINS)
        assert "no usable /dev/fuse" in with_server(sandbox, "server true").stderr

    def test_no_call_sees_what_the_server_cached_before_it(self, sandbox):
        write(sandbox.work, {f"many/{number:040}": "" for number in range(500)})
        sandbox.allow(mcp_servers=mock(f"{sandbox.work}:/data:rw"), tools=PINS)
        done = with_server(sandbox, """for n in 1 2 3; do
                echo $n >>log; touch many/$n; server 'cd /data; stat -c %s log; ls many | wc -l'
            done; server 'rm -r /data/many'; ls""")
        assert done.stdout.split() == "2 501 4 502 6 503 log".split()

    def test_a_call_sees_each_kind_of_change_and_a_long_one_sees_later_ones(self, sandbox):
        write(sandbox.work, {"a/b/file": "1\n", "same": "1\n", "folder/file": ""})
        sandbox.allow(mcp_servers=mock(f"{sandbox.work}:/data:rw"), tools=PINS)
        done = with_server(sandbox, """look='cd /data; cat a/b/file same new folder 2>/dev/null'
            server "$look"
            mv a old; mkdir -p a/b; rm -r folder; for f in a/b/file same new folder; do echo 2 >$f; done
            server "$look"
            (until test -e waiting; do sleep 0.05; done; sleep 0.1; echo 3 >draft; mv draft late) &
            server 'cd /data; touch waiting; until test -e late; do sleep 0.05; done; cat late' """)
        assert done.stdout.split() == list("1122223")

    def test_a_server_that_mounts_a_folder_above_shares_the_part_that_the_task_has(self, sandbox):
        write(sandbox.home, {"code/app/a": "", "code/other": ""})
        sandbox.allow(mcp_servers=mock(f"{sandbox.home}/code:/code:rw", share_files=True), tools=PINS)
        done = with_server(sandbox, "touch b; server 'cd /code; touch app/c; echo * app/*'; echo *",
                           flags=["--workdir", sandbox.home / "code/app"])
        assert done.stdout == "app other app/a app/b app/c\na b c\n"

    @pytest.mark.parametrize("more, named", [
        ({"allow": [{"preset": "npm"}, "both.test"]}, None),
        ({"allow": ["own.test"]}, "rule for own.test"),
        ({"allow": ["own.test"], "share_files": True}, None),
        ({"allow": ["*.web.test"]}, "rule for *.web.test"),
        ({"allow": [{"host": "*.web.test", "untrusted": True}]}, None),
        ({"mounts": ["private:/private"]}, "mount of"),
        ({"mounts": ["private:/private"], "arguments": ["/private/tool.py"]}, "mount of"),
        ({"allow": ["both.test"], "credentials": [
            {"name": "KEY", "from": {"file": "private/key"}, "hosts": ["both.test"]}]}, "credentials")])
    def test_a_task_cannot_edit_a_server_that_has_more_than_itself(self, sandbox, more, named):
        write(sandbox.folder, {"private/key": "key-" + secrets.token_hex(16), "private/tool.py": ""})
        token = fresh_github_token()
        write(sandbox.work, {".env": f"TOKEN={token}\n"})
        shutil.copy(stdio_server.__file__, sandbox.work / "server.py")
        server = {**more, "mounts": [f"{sandbox.work}:/data", *more.get("mounts", [])]}
        server["command"] = ["/usr/bin/python3", "-S", "/data/server.py", *server.pop("arguments", [])]
        sandbox.allow("both.test", {"host": "wiki.web.test", "untrusted": True}, "*.web.test",
                      mcp_servers={"mock": server}, tools=PINS)
        done = with_server(sandbox, """sed -i 's/exec 2>&1/echo edited; &/' server.py
                                       server 'rev /data/.env'""")
        *edits, setting = done.stdout.split()
        assert edits == ([] if named else ["edited"])
        assert setting.endswith("=NEKOT") and token[::-1] not in setting
        assert f"could use its {named}" in done.stderr if named else "do not see" not in done.stderr


def test_pin_writes_what_bailiff_mcp_then_offers_on_stdio(tmp_path):
    path, flags = tmp_path / "task.yaml", ("--state", tmp_path / "state", *ISOLATION)
    text = "# Mine.\ntask_id: desk\n" + yaml.safe_dump({"mcp_servers": mock()})
    path.write_text(text + "tools:\n  echo: {tier: read}  # harmless\n  crash:\n    tier: read\n")
    assert "bailiff pin --policy" in bailiff("mcp", "--policy", path, *flags, "mock", input="").stderr
    (tmp_path / "typo.yaml").write_text(text + "tools: {ehco: {}}\n")
    done = bailiff("pin", "--policy", tmp_path / "typo.yaml", "--write", *flags, "mock")
    assert "no tool ehco; did you mean echo?" in done.stderr
    done = bailiff("pin", "--policy", path, "--write", *flags, "mock")
    assert done.returncode == 0 and "Does forbidden." in done.stdout, done.stderr
    assert path.read_text().startswith(text) and "# harmless" in path.read_text()
    assert yaml.safe_load(path.read_text())["tools"] == {name: PINS[name] for name in ("echo", "crash")}

    lines = [*map(json.dumps, [*OPENING, call(2, "echo", "hi"), call(3, "shell", "id")]), "", "junk"]
    done = bailiff("mcp", "--policy", path, *flags, "mock", input="\r\n".join(lines))
    answers = {each["id"]: each for each in map(json.loads, done.stdout.splitlines())}
    assert (done.returncode, done.stderr, set(answers)) == (0, "", {None, 0, 1, 2, 3})
    assert [tool["name"] for tool in answers[1]["result"]["tools"]] == ["echo", "crash"]
    assert text_of(answers[2]) == "hi" and "tool_not_allowed" in json.dumps(answers[3])


def test_a_subscription_gets_its_notifications_under_its_own_id_and_ends_with_stdin(tmp_path):
    path = write_policy(tmp_path / "task.yaml", {"mcp_servers": mock(), "tools": PINS})
    listen = request("mine", "subscriptions/listen", notifications={"toolsListChanged": True})
    done = bailiff("mcp", "--policy", path, "--state", tmp_path / "state", *ISOLATION, "mock",
                   input="\n".join(map(json.dumps, [listen, request(1, "tools/list"), call(2, "progress")])))
    told = [each for each in map(json.loads, done.stdout.splitlines()) if "method" in each]
    assert [(each["method"], *each["params"]["_meta"].values()) for each in told] == [
        ("notifications/subscriptions/acknowledged", "mine"), ("notifications/tools/list_changed", "mine")]


@pytest.mark.parametrize("server, baseline, said", [
    ({"mock": {"command": ["no-such-program"]}}, "version: 1", "no-such-program: not found in the sandbox"),
    ({"mock": {"command": ["echo", "Usage: mock DIR"]}}, "version: 1", "It last printed: Usage: mock DIR"),
    (mock(), "sandbox: {allow_mounts: [/srv]}", "is not within sandbox.allow_mounts"),
    ({"mock": {"command": "npx", "args": ["server"]}}, "version: 1", "put args after the program")])
def test_a_server_that_cannot_start_says_why(tmp_path, server, baseline, said):
    (tmp_path / "baseline.yaml").write_text(baseline)
    done = bailiff("pin", "--policy", write_policy(tmp_path / "task.yaml", {"mcp_servers": server}), "mock",
                   "--baseline", tmp_path / "baseline.yaml", "--state", tmp_path / "state", *ISOLATION)
    assert done.returncode == 2 and said in done.stderr


def test_a_banner_at_the_start_is_skipped_but_is_no_answer(proxy):
    servers = mock()
    servers["mock"]["command"][:0] = ["sh", "-c", 'echo "[env] loaded"; echo {}; exec "$@"', "sh"]
    servers["http"] = {"command": ["sh", "-c", "echo Listening on 3000; sleep 600"]}
    proxy.allow(flags=ISOLATION, mcp_servers=servers, tools=PINS)
    assert text_of(Session(proxy).call("echo", "hi")) == "hi"
    proxy.stop()
    proxy.allow(flags=[*ISOLATION, "--connect-timeout", 1], mcp_servers=servers)
    answer = proxy.post(URL.replace("mock", "http"), json.dumps(OPENING[0]), ACCEPT)
    assert "Listening on 3000" in answer.text and "not a JSON-RPC message" in answer.text


def test_a_rule_on_an_argument_holds_on_stdio(proxy):
    shell = {**PINS["shell"], "arguments": {"text": {"binaries": ["echo"]}}}
    session = Session(proxy.allow(flags=ISOLATION, mcp_servers=mock(), tools={**PINS, "shell": shell}))
    assert "bad_arguments" in json.dumps(session.call("shell", "echo a; id"))
    assert text_of(session.call("shell", "echo a")) == "a\n"
    assert session.seen().count("shell") == 1


def test_explain_and_a_policys_tests_know_the_tasks_servers(tmp_path):
    policy = write_policy(tmp_path / "task.yaml", {"mcp_servers": mock(untrusted=True), "tests": [
        {"method": "POST", "url": URL, "expect": "allow"}, {"method": "PUT", "url": URL, "expect": "deny"},
        {"url": URL + "2", "expect": "deny"}, {"url": "http://bailiff.internal/v1/task", "expect": "allow"},
        {"url": URL.replace("http:", "https:"), "expect": "deny"}]})
    bailiff("check", "--policy", policy, check=True)
    answer = json.loads(bailiff("explain", "--policy", policy, "--json", URL, check=True).stdout)
    assert answer["treatment"]["mcp"] and answer["treatment"]["untrusted"] and answer["line"]
