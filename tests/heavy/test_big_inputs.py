"""The commands' limits that take seconds to reach: each at its figure, and past it under a cap."""
import json

from harness import Cap, Response, bailiff
from harness.logs import request_line
from harness.mcp import McpServer, tool

CAP = Cap(mebibytes=1024, seconds=60)


def test_the_rules_in_a_list(tmp_path):
    path = tmp_path / "p.yaml"
    for count, status, words in [(250_000, 0, "250000 rules"), (250_001, 2, "at most 250000 rules")]:
        path.write_text("task_id: t\negress:\n  deny:\n" + "".join(f"  - h{n}.test\n" for n in range(count)))
        done = bailiff("check", path, cap=CAP)
        assert done.returncode == status and words in done.stdout + done.stderr


def test_the_rules_that_learn_drafts():
    log = "".join(request_line(f"h{n}.test") for n in range(100_000))
    assert bailiff("learn", "-", input=log, cap=CAP).stdout.count("- host:") == 100_000
    done = bailiff("learn", "-", input=log + request_line("more.test"), cap=CAP)
    assert done.returncode == 2 and "passes 100000 rules" in done.stderr


def test_the_lines_that_replay_lists():
    log = "".join(request_line(f"h{n}.test") for n in range(10_001))
    shown = bailiff("replay", "--allow", "a.test", "-", input=log, cap=CAP).stdout
    assert shown.count("host_not_allowed") == 10_000 and " 1  more are not listed" in shown


def test_the_pages_that_pin_reads(origin, dns):
    server = McpServer(origin, [tool(f"t{n}") for n in range(2000)])
    done = bailiff("pin", "--json", server.url, "--dns", dns.address, cap=CAP)
    assert len(json.loads(done.stdout)["tools"]) == 2000
    server.tools.append(tool("more"))
    done = bailiff("pin", server.url, "--dns", dns.address, cap=CAP)
    assert done.returncode == 2 and "over 1000 pages" in done.stderr


def test_how_long_pin_waits(origin, dns):
    def answer(request):
        if request.json()["method"] == "initialize":
            origin.closing.wait(25)
        else:
            origin.closing.wait()
        return Response(400)

    origin.routes["/mcp"] = answer
    done = bailiff("pin", origin.url + "/mcp", "--dns", dns.address, cap=CAP)
    assert done.returncode == 2 and "no answer in time" in done.stderr and len(origin.requests) == 2
