"""`bailiff sandbox serve`. Every answer is held to the OpenAPI description that the server itself gives."""
import base64
import http.client
import json
import os
import re
import socket
from pathlib import Path

import jsonschema
import pytest

from harness import RELEASE_BAILIFF, ROOT, fresh_github_token, run
from harness.proxy import write_policy
from harness.sandbox import children_of, descendants, is_running
from harness.waiting import wait_until

SANDBOXES, ONE = "/v1/sandboxes", "/v1/sandboxes/{id}"


class Api:
    def __init__(self, sandbox, *flags):
        self.socket = sandbox.folder / "api.sock"
        self.process = sandbox.begin_live("serve", "--socket", self.socket, *flags)
        assert "serving sandboxes" in self.process.stderr.readline()
        self.description = json.load(self.send("GET", "/v1/openapi.json"))
        self.called = set()

    def send(self, method, target, body=None):
        connection = http.client.HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(120)
        connection.sock.connect(str(self.socket))
        connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body)
        return connection.getresponse()

    def conforms(self, value, schema):
        whole = {**schema, "components": self.description["components"]}
        jsonschema.Draft202012Validator(whole).validate(value)
        return value

    def call(self, method, path, body=None, *, id="", query="", status=200):
        """Returns JSON, bytes, or an iterator of events."""
        response = self.send(method, path.format(id=id) + query, body)
        assert response.status == status, response.read()
        operation = self.description["paths"][path][method.lower()]
        described = operation["responses"][str(status)]
        described = self.description["components"]["responses"]["Error"] if "$ref" in described else described
        kind = response.headers["Content-Type"]
        schema = described["content"][kind]["schema"]
        if status < 400:
            self.called.add((method.lower(), path))
            if isinstance(body, dict):
                self.conforms(body, operation["requestBody"]["content"]["application/json"]["schema"])
        if kind == "application/x-ndjson":
            return (self.conforms(json.loads(line), schema) for line in response)
        return self.conforms(json.load(response), schema) if kind == "application/json" else response.read()

    def create(self, **body):
        return self.call("POST", SANDBOXES, body, status=201)

    def shell(self, name, script, **body):
        return self.call("POST", ONE + "/exec", {"command": ["sh", "-c", script], **body}, id=name)


@pytest.fixture
def api(sandbox, origin):
    (sandbox.work / "policies").mkdir()
    write_policy(sandbox.work / "policies/open.yaml", {"task_id": "a", "egress": {"allow": [origin.rule()]}})
    write_policy(sandbox.work / "policies/shut.yaml", {"task_id": "b"})
    sandbox.env["OPERATORS"] = "own"
    served = Api(sandbox, "--policy", "policies", "--folder", sandbox.work, "--max-sandboxes", 2,
                 "--idle", 500)
    yield served
    served.process.terminate()
    assert "Sanitizer" not in served.process.communicate()[1]


def test_each_described_operation_works_as_described(api, sandbox, origin):
    api.call("GET", "/v1/openapi.json")
    assert api.call("GET", "/v1/choices") == {"policies": ["open", "shut"], "folders": ["project"]}
    created = api.create(policy="open", folder="project", env={"A": "1"}, idle_seconds=9000,
                         timeout_seconds=900, review=False)
    name, data = created["id"], os.urandom(3_000_000)
    assert created["idle_seconds"] == 500 and api.call("GET", SANDBOXES) == {"sandboxes": [created]}
    assert api.call("GET", ONE, id=name) == created

    events = api.shell(name, rf"""printf 'first \303'; until test -e 'new dir/go'; do sleep 0.05; done
                       printf '\251'; cat; echo $A$B; ls policies 2>&-; printf '\377' >&2
                       curl -so /dev/null --noproxy '' {origin.url}/in; exit 3""",
                       stdin=" in ", env={"B": "2"}, workdir=".", timeout_seconds=100)
    assert next(events) == {"stdout": "first "}
    api.call("PUT", ONE + "/files", data, id=name, query="?path=new+dir%2Fgo")
    *output, last = events
    assert "".join(event.get("stdout", "") for event in output) == "é in 12\n"
    assert [base64.b64decode(event["stderr_base64"]) for event in output if "stderr" in event] == [b"\xff"]
    assert last == {"exit_code": 3, "timed_out": False} and len(origin.requests) == 1
    assert api.call("GET", ONE + "/files", id=name, query="?path=new%20dir/go") == data

    ended = api.call("DELETE", ONE, id=name)
    assert (ended["ended"], ended["exit_code"]) == ("stopped", 0)
    assert (sandbox.work / "new dir/go").read_bytes() == data
    source = (ROOT / "proxy/cli/sandbox/sandbox_api.c").read_text()
    routes = re.findall(r'\{ "([A-Z]+)", "(/v1/[^"]*)"', source)
    assert api.called == {(method.lower(), path) for method, path in routes} == {
        (method, path) for path, item in api.description["paths"].items()
        for method in item.keys() - {"parameters"}}


def test_a_caller_gets_only_what_the_operator_offers(api, sandbox):
    assert api.socket.stat().st_mode & 0o777 == 0o600
    status = Path(f"/proc/{children_of(api.process.pid)[0]}/status").read_text()
    assert "Seccomp:\t2" in status and "CapEff:\t0000000000000000" in status and "Uid:\t0" not in status
    for body in [{}, b"{", b"[]", {"policy": "policies/shut.yaml"}, *({"policy": "shut", **more} for more in [
            {"folder": str(sandbox.work)}, {"folder": "project/.."}, {"mount": "/tmp"}, {"idle_seconds": 0},
            {"env": {"OPERATORS": None}}, {"env": {"NOTE": fresh_github_token()}}])]:
        api.call("POST", SANDBOXES, body, status=400)
    others = sandbox.create()["id"]
    api.call("POST", ONE + "/exec", {"command": ["true"]}, id=others, status=404)
    api.call("DELETE", ONE, id=others, status=404)

    name = api.create(policy="shut")["id"]
    assert list(api.shell(name, f"echo $OPERATORS; ls {sandbox.work} 2>&-"))[0] == {"stdout": "\n"}
    for body in {"command": []}, {"command": ["echo", 1]}, {"command": "true"}, {"command": ["x" * 200_000]}:
        api.call("POST", ONE + "/exec", body, id=name, status=400)
    api.call("GET", ONE + "/files", id=name, query=f"?path={sandbox.work}/policies/shut.yaml", status=404)
    api.call("GET", ONE + "/files", id=name, query="?path=/tmp", status=400)
    api.call("PUT", ONE + "/files", b"x", id=name, query="?path=/tmp", status=400)
    assert list(api.shell(name, "echo > /tmp/job; chmod 700 /tmp/job"))[-1]["exit_code"] == 0
    api.call("PUT", ONE + "/files", b"#!/bin/sh\nexit 7", id=name, query="?path=/tmp/job")
    assert list(api.shell(name, "/tmp/job"))[-1]["exit_code"] == 7
    api.call("PUT", ONE + "/files", bytes(2**26 + 1), id=name, query="?path=/tmp/job", status=413)
    assert (api.send("PATCH", SANDBOXES).status, api.send("GET", "/v2").status) == (405, 404)

    api.create(policy="shut")
    api.call("POST", SANDBOXES, {"policy": "shut"}, status=429)
    api.call("DELETE", ONE, id=name)
    api.create(policy="shut")


def test_a_task_does_not_see_the_credential_of_a_policy_that_was_not_picked(api, sandbox):
    (sandbox.work / "notes").write_text(fresh_github_token())
    (sandbox.work / "plain").write_text("text")
    write_policy(sandbox.work / "policies/open.yaml", {
        "task_id": "a", "egress": {"allow": ["ok.test"]},
        "credentials": [{"name": "TOKEN", "from": {"file": "../notes"}, "hosts": ["ok.test"]}]})
    name = api.create(policy="shut", folder="project")["id"]
    assert api.call("GET", ONE + "/files", id=name, query="?path=plain") == b"text"
    api.call("GET", ONE + "/files", id=name, query="?path=notes", status=404)


def test_a_policy_that_does_not_load_stops_only_its_own_sandboxes(api, sandbox):
    named = ["block", "in flow", "quoted, with: more", "from-home"]
    for name in *named, "plain":
        (sandbox.work / name).write_text("text")
    (sandbox.work / "policies/open.yaml").write_text(f"""credentials:\r
      - from:
          file: ../block  # a comment\r
      - from: {{file: ../in flow}}
      - from: {{file: "{sandbox.work}/quoted, with: more"}}
      - from: {{command: [/bin/sh, ~/project/from-home""")
    assert "open.yaml" in api.call("POST", SANDBOXES, {"policy": "open"}, status=400)["error"]
    name = api.create(policy="shut", folder="project")["id"]
    assert list(api.shell(name, "cat * 2>&-"))[0] == {"stdout": "text"}
    for hidden in named:
        api.call("GET", ONE + "/files", id=name, query="?path=" + hidden.replace(" ", "+"), status=404)


@pytest.mark.parametrize("flags, status, cause", [
    (["--isolation", "qmeu"], 2, "--isolation takes"),
    (["--image", "oci:./absent"], 125, "absent"),
    (["--policy", "bad.yaml"], 2, "bad.yaml:"),
    (["--baseline", "bad.yaml"], 2, "bad.yaml:"),
])
def test_the_operators_mistake_is_named_before_any_caller_connects(sandbox, flags, status, cause):
    (sandbox.work / "bad.yaml").write_text("task_id: [")
    del sandbox.flags[-2:]
    done = sandbox.live("serve", "--socket", "api.sock", *flags)
    assert done.returncode == status and cause in done.stderr


def test_a_hang_up_kills_the_command_and_a_killed_server_leaves_nothing(api, sandbox):
    created = api.create(policy="shut")
    with api.send("POST", f"{SANDBOXES}/{created['id']}/exec",
                  {"command": ["sh", "-c", "echo $$; exec sleep 600"]}) as response:
        pid = int(json.loads(response.readline())["stdout"])
    assert list(api.shell(created["id"], f"while kill -0 {pid}; do sleep 0.1; done"))[-1]["exit_code"] == 0
    family = [created["pid"], *descendants(created["pid"]), *descendants(api.process.pid)]
    api.process.kill()
    wait_until(lambda: not any(map(is_running, family)), "every process to end")
    assert sandbox.leftovers() == [] and os.listdir(sandbox.state / "sandboxes") == []
    assert Api(sandbox).call("GET", SANDBOXES) == {"sandboxes": []}


def test_the_example_fans_out_to_forty_sandboxes(sandbox):
    sandbox.binary = RELEASE_BAILIFF
    api = Api(sandbox, "--allow", "ok.test")
    done = run("/usr/bin/python3", ROOT / "docs/examples/fan_out.py", api.socket, check=True, timeout=400)
    assert done.stdout == f"40 sandboxes gave the sum {sum(number**2 for number in range(40))}\n"
    launcher = api.create()["pid"]
    api.process.terminate()
    assert api.process.wait() == 0 and not api.socket.exists()
    wait_until(lambda: not is_running(launcher), "the last sandbox to end")
    assert sandbox.leftovers() == [] and os.listdir(sandbox.state / "sandboxes") == []
