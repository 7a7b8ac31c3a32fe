"""The real agents use the reference filesystem server, which Bailiff runs on stdio for them."""
import json

import pytest

from harness import bailiff
from harness.tools import Approver
from test_agents import AGENTS, agents_path, new_desk  # noqa: F401

TOOL_NAMES = {"claude": "mcp__files__{}", "codex": "mcp__files__{}", "gemini": "mcp_files_{}"}
SLOW_TO_START = ["sh", "-c", "sleep 2; exec mcp-server-filesystem /data"]  # as under npx
UNASKED = {"codex": ["--dangerously-bypass-approvals-and-sandbox"]}  # or it cancels a tool that writes


@pytest.mark.parametrize("name, isolation", zip(AGENTS, ["gvisor", "namespace", "namespace"]))
def test_one_call_is_allowed_one_refused_and_one_approved(new_desk, name, isolation):  # noqa: F811
    desk = new_desk(name)
    sandbox, model = desk.sandbox, desk.model
    sandbox.flags[sandbox.flags.index("--isolation") + 1] = isolation
    data, alice = sandbox.folder / "data", Approver(sandbox.folder)
    data.mkdir()
    (data / "plan").write_text("Feed the penguins.")
    reports = {"type": "object", "properties": {"path": {"const": "/data/report"}}}
    sandbox.allow(mcp_servers={"files": {"command": SLOW_TO_START, "mounts": [f"{data}:/data:rw"]}},
                  tools={"read_text_file": {"tier": "read"}, "write_file": {"schema": reports}},
                  approval_required_for=["write_file"], approvers=[str(alice.public)])
    state = ("--state", sandbox.state)
    bailiff("pin", "--policy", sandbox.policy, "--write", *state, "--isolation", isolation, "files",
            env=sandbox.env, check=True)

    def call(tool, **arguments):
        return TOOL_NAMES[name].format(tool), arguments

    def approve_the_write():
        [waiting] = json.loads(bailiff("approve", *state, "--json", check=True).stdout)
        bailiff("approve", *state, waiting["nonce"], "--key", alice.private, "--yes", check=True)
        return write

    write = call("write_file", path="/data/report", content="Fed.")
    model.steps = [call("read_text_file", path="/data/plan"),
                   call("write_file", path="/data/plan", content="Do nothing."), write, approve_the_write,
                   "All done."]
    assert "All done." in desk.run(*desk.agent.headless, *UNASKED.get(name, []), "Follow the plan.").stdout
    assert "Feed the penguins." in model.turns[1] and "bad_arguments" in model.turns[2]
    assert "move_file" not in "".join(model.turns)
    assert [path.read_text() for path in sorted(data.iterdir())] == ["Feed the penguins.", "Fed."]
    assert [each["event"]["reason"] for each in sandbox.events(type=["denied"])] == [
        "bad_arguments", "approval_required"]


def test_an_agent_builds_what_it_wrote_through_the_server(new_desk):  # noqa: F811
    desk = new_desk("claude")
    sandbox, model, work = desk.sandbox, desk.model, desk.sandbox.work
    server = {"command": ["mcp-server-filesystem", str(work)], "mounts": [f"{work}:rw"]}
    sandbox.allow(mcp_servers={"files": server}, tools={"read_text_file": {}, "write_file": {}})
    bailiff("pin", "--policy", sandbox.policy, "--write", "--state", sandbox.state, "--isolation",
            "namespace", "files", env=sandbox.env, check=True)
    model.steps = [("mcp__files__write_file", {"path": f"{work}/calc.py", "content": "print(6 * 7, 'eggs')"}),
                   model.shell("python3 calc.py >result"),
                   ("mcp__files__read_text_file", {"path": f"{work}/result"}), "All done."]
    assert "All done." in desk.run(*desk.agent.headless, "Count the eggs.").stdout
    assert "42 eggs" in model.turns[3] and (work / "result").read_text() == "42 eggs\n"
