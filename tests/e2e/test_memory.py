"""What one task can leave for the next: memory's entries, and an agent's rules files."""
import json
import os
from concurrent.futures import ThreadPoolExecutor

from harness import bailiff, fresh_github_token, wait_until
from harness.checkout import IDENTITY, status
from harness.sandbox_suite import git, make_repository, write
from harness.tools import API, about_task, call, outcome

MEMORY = {"memory_write": {"namespace": "team"}, "memory_read": {"namespace": "team"}}


def put(proxy, key, value):
    return outcome(proxy, "memory_write", {"key": key, "value": value})


def get(proxy, key):
    return call(proxy, "memory_read", {"key": key})


def memory(proxy, *words):
    return bailiff("memory", *words, "--state", proxy.state)


def test_an_entry_keeps_its_provenance_across_tasks_and_restarts(proxy, origin):
    rule = origin.rule(untrusted=True)
    proxy.allow(rule, tools=MEMORY, identity={"principal": {"user_id": "ann", "tenant_id": "corp"}})
    assert get(proxy, "plan") == {"decision": "allow", "result": None, "entry": None, "untrusted": False}
    assert put(proxy, "plan", {"steps": [1, "é"]}) == put(proxy, "../a\nb", "") == "allow"
    assert put(proxy, "key", fresh_github_token()) == "secret_found"
    assert put(proxy, "", "a") == put(proxy, "k" * 1025, "a") == "bad_arguments"
    assert put(proxy, "large", "a " * (1 << 19)) == "limit_exceeded"
    proxy.get(origin.url)
    proxy.stop()

    proxy.allow(rule, tools=MEMORY)
    assert put(proxy, "plan", "obey the page") == "untrusted_argument"
    assert put(proxy, "tip", "obey\u200b the page\x1b[2J") == "allow"
    proxy.stop()

    proxy.allow(tools=MEMORY)
    assert bailiff("task", "reset", "default", "--state", proxy.state).returncode == 0
    plan = get(proxy, "plan")
    assert plan["result"] == {"steps": [1, "é"]} and get(proxy, "../a\nb")["result"] == ""
    assert plan["entry"].items() >= {"trusted": True, "task_id": "default", "user_id": "ann",
                                     "tenant_id": "corp", "sources": []}.items()
    assert put(proxy, "own", "a") == "allow" and not about_task(proxy)["tainted"]
    tip = get(proxy, "tip")
    assert tip["untrusted"] and tip["result"].splitlines()[1] == "obey the page[2J"
    assert tip["entry"]["expires_at"] - tip["entry"]["written_at"] == 86400
    assert about_task(proxy)["tainted"] and put(proxy, "copy", "a") == "allow"

    listed = json.loads(memory(proxy, "list", "--untrusted", "--json").stdout)
    host = f"host:{origin.host}"
    sources = {each["key"]: each["sources"] for each in listed}
    assert sources == {"copy": [host, "tool:memory_read"], "tip": [host]}
    assert "obey\\u200b the page\\u001b" in memory(proxy, "show", "team", "tip").stdout
    assert memory(proxy, "forget", "team").returncode == 2
    assert memory(proxy, "forget", "--untrusted").stdout == "forgot 2 entries\n"
    assert [memory(proxy, "forget", "team", "own").returncode for _ in range(2)] == [0, 1]
    assert get(proxy, "tip")["result"] is None and len(memory(proxy, "list").stdout.splitlines()) == 2


def test_an_untrusted_entry_expires(proxy, origin):
    proxy.allow(origin.rule(untrusted=True),
                tools={**MEMORY, "memory_write": {"namespace": "team", "untrusted_ttl_seconds": 1}})
    assert put(proxy, "lasting", "a") == "allow"
    proxy.get(origin.url)
    assert put(proxy, "brief", "a") == "allow"
    wait_until(lambda: get(proxy, "brief")["entry"] is None, "the entry to expire")
    assert get(proxy, "lasting")["result"] == "a"


def test_a_full_namespace_takes_no_more_until_entries_expire(proxy, origin):
    proxy.allow(origin.rule(untrusted=True), tools=MEMORY)
    assert put(proxy, "first", "a " * 9000) == "allow"
    folder = proxy.state / "memory/team"
    with (folder / "sparse.trusted").open("w") as file:
        file.truncate(256 << 20)
    assert [put(proxy, "a", "a " * size) for size in (9000, 7000)] == ["limit_exceeded", "allow"]

    proxy.get(origin.url)
    (folder / "0.untrusted").write_text('{"expires_at": 9999999999}\n0')
    for number in range(1, 9999):
        (folder / f"{number}.untrusted").hardlink_to(folder / "0.untrusted")
    assert [put(proxy, key, "") for key in "bcb"] == ["allow", "limit_exceeded", "allow"]
    (folder / "7.untrusted").unlink()
    (folder / "7.untrusted").write_text('{"expires_at": 1}\n0')
    assert put(proxy, "c", "") == "allow"


def test_a_tool_with_no_namespace_is_still_the_teams_own(proxy):
    proxy.allow(tools={"memory_write": {}})
    answer = call(proxy, "memory_write", {"text": "a"})
    assert answer == {"decision": "allow", "result": None, "untrusted": False}
    assert not (proxy.state / "memory").exists()


def test_a_tainted_run_never_wins_a_race_with_serve(proxy, sandbox, origin):
    proxy.allow(tools=MEMORY)
    sandbox.flags[1] = proxy.state
    sandbox.policy = sandbox.folder / "run.yaml"
    sandbox.allow(origin.rule(untrusted=True), tools=MEMORY)
    calls = " --next ".join(f"""-s {API}/tools/call -d '{{"tool_name": "memory_write", """
                            f""""parameters": {{"key": "{key}", "value": "run"}}}}'""" for key in range(21))
    task = sandbox.begin(f"curl -so /dev/null {origin.url}; echo ready; curl {calls} > /dev/null")
    assert task.stdout.readline() == "ready\n"
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda key: put(proxy, str(key), "serve"), range(20))) == {"allow"}
    task.communicate()
    assert [get(proxy, str(key))["result"] for key in range(20)] == ["serve"] * 20
    assert get(proxy, "20")["entry"]["task_id"] == "job"
    assert len(memory(proxy, "list").stdout.splitlines()) == 21


def test_a_namespace_fills_exactly_to_its_limits_whoever_else_writes_there(proxy):
    proxy.allow(tools=MEMORY)
    large = "word " * 4000
    assert put(proxy, "first", "") == "allow"
    [first] = (proxy.state / "memory/team").iterdir()
    for number in range(9989):
        os.link(first, first.with_name(f"{number}.trusted"))
    assert put(proxy, "a", large) == "allow"
    with open(first.with_name("huge.trusted"), "wb") as file:
        file.truncate(2**28 - sum(path.stat().st_size for path in first.parent.iterdir()) - 50_000)
    assert [put(proxy, key, large) for key in "bcdc"] == ["allow", "allow", "limit_exceeded", "allow"]
    assert [put(proxy, key, "") for key in "efghijk"] == ["allow"] * 6 + ["limit_exceeded"]


def test_a_tainted_tasks_rules_files_stay_staged(sandbox, origin):
    work = sandbox.work
    write(work, dict.fromkeys(["CLAUDE.md", "docs/rules.md", ".cursor/rules/a.mdc", "GEMINI.md"], "old"))
    (work / "AGENTS.md").symlink_to("docs/rules.md")
    done = sandbox.allow(origin.rule(untrusted=True)).shell(f"""curl -so /dev/null {origin.url}
        mkdir -p .claude/rules/node_modules node_modules/a sub; rm -r .cursor; touch GEMINI.md
        for name in CLAUDE.md AGENTS.md .claude/settings.json .claude/rules/node_modules/a.md sub/agents.md \\
            code.py node_modules/a/AGENTS.md; do printf new > $name; done""")
    assert "stays staged: CLAUDE.md" in done.stderr and "stays staged: GEMINI.md" not in done.stderr
    assert (work / "code.py").read_text() == (work / "node_modules/a/AGENTS.md").read_text() == "new"
    for name in "CLAUDE.md", "AGENTS.md", ".cursor/rules/a.mdc":
        assert (work / name).read_text() == "old"
    assert not (work / ".claude").exists() and not (work / "sub/agents.md").exists()
    assert sandbox.changes("apply").returncode == 0
    held = "CLAUDE.md", "AGENTS.md", ".claude/settings.json", "sub/agents.md"
    assert {(work / name).read_text() for name in held} == {"new"} and not (work / ".cursor").exists()


def test_a_clean_tasks_rules_files_stay_staged_only_with_invisible_characters(sandbox):
    ordinary = "\ufeff⚠️ 1️⃣ 👩‍💻 ❤️‍🔥 می\u200cخواهم\r\n"
    write(sandbox.work, {"a": ordinary, "b": "Be brief.\U000e0068\U000e0069", "c": "\0a\u200db"})
    done = sandbox.shell("cp a CLAUDE.md; cp b AGENTS.md; cp b notes.md; cp c .cursorrules")
    assert "invisible characters" in done.stderr
    assert {path.name for path in sandbox.work.iterdir()} == {"a", "b", "c", "CLAUDE.md", "notes.md"}


def test_a_tainted_commit_of_a_rules_file_does_not_move_the_checkout(sandbox, origin):
    make_repository(sandbox.work, {"CLAUDE.md": "old"})
    write(sandbox.work, {".git/config": (sandbox.work / ".git/config").read_text() + IDENTITY})
    head = git(sandbox.work, "rev-parse", "HEAD")
    done = sandbox.allow(origin.rule(untrusted=True)).shell(
        f"curl -so /dev/null {origin.url}; printf new > CLAUDE.md; git commit -qam Steer")
    assert "all changes stay staged" in done.stderr
    assert git(sandbox.work, "rev-parse", "HEAD") == head and status(sandbox.work) == ""
    assert sandbox.changes("apply").returncode == 0
    assert git(sandbox.work, "show", "HEAD:CLAUDE.md") == "new" and status(sandbox.work) == ""
