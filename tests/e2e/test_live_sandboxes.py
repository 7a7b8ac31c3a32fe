"""`bailiff sandbox`, `--publish` and `run --json`, on the namespace back end."""
import base64
import json
import os
import socket
import subprocess

import pytest

from harness import fresh_github_token
from harness.live_suite import ECHO_SERVER, START_SERVER, LiveSuite, echoed
from harness.sandbox import descendants, is_running
from harness.sandbox_suite import write
from harness.secrets_suite import fresh_password
from harness.waiting import wait_until


class TestNamespace(LiveSuite):
    pass


class TestWithoutRoot:
    @pytest.fixture
    def sandbox(self, sandbox):
        sandbox.become(61234, sandbox.folder)
        return sandbox

    test_files = LiveSuite.test_files_go_in_and_come_out_without_what_could_reach_further


@pytest.mark.parametrize("flag, why, status", [("--idle", "idle", 0), ("--timeout", "expired", 124)])
def test_a_sandbox_ends_by_itself_and_its_changes_come_back(sandbox, flag, why, status):
    for seconds in 1, 5, 25:  # on a slow machine it may end before the command starts
        created = sandbox.allow().create(flag, seconds)
        script = f"echo | tee begun; sleep {seconds + 1 if why == 'idle' else 600}"
        done = sandbox.live("exec", created["id"], "--", "sh", "-c", script)
        if done.stdout:
            break
    assert done.returncode == (125 if status else 0)
    wait_until(lambda: not is_running(created["pid"]), "the sandbox to end")
    assert (sandbox.work / "begun").exists() and created["id"] not in sandbox.live("list").stdout
    assert f"has ended ({why})" in sandbox.live("exec", created["id"], "true").stderr
    done = sandbox.live("stop", created["id"], "--json")
    assert (done.returncode, json.loads(done.stdout)["ended"]) == (status, why)
    assert "there is no sandbox" in sandbox.live("stop", created["id"]).stderr


def test_a_sandbox_ends_with_its_owner(sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        created = sandbox.allow().create(owner=owner.pid)
        family = [created["pid"], *descendants(created["pid"])]
        assert created["id"] in sandbox.live("list").stdout
    wait_until(lambda: not any(map(is_running, family)), "every process to end")
    assert sandbox.leftovers() == [] and os.listdir(sandbox.state / "sandboxes") == []


def test_a_time_out_ends_one_command_with_its_children_and_a_secret_stays_out(sandbox):
    name = sandbox.allow().create()["id"]
    done = sandbox.live("exec", name, "--json", "--timeout", 2, "--", "sh", "-c", "sleep 600 & echo $!; wait")
    ended = json.loads(done.stdout)
    assert (done.returncode, ended["exit_code"], ended["timed_out"]) == (124, 124, True)
    gone = f"while kill -0 {int(ended['stdout'])}; do sleep 0.1; done"
    assert sandbox.live("exec", name, "--", "sh", "-c", gone).returncode == 0
    done = sandbox.live("exec", name, "--env", "NOTE", "--", "env", env={"NOTE": fresh_github_token()})
    assert (done.returncode, done.stdout) == (2, "") and "holds a secret" in done.stderr
    assert sandbox.live("exec", name, "absent").returncode == 127


def test_a_copied_folder_is_masked_as_a_work_folder_is_and_no_placeholder_replaces_a_secret(sandbox):
    app, tokens = sandbox.home / "app", [fresh_github_token() for _ in range(3)]
    files = {".env": f"TOKEN={tokens[0]}\n", "sub/.env": f"TOKEN={tokens[1]}\n", "notes": tokens[2],
             "id_list": "old\n"}
    write(app, files)
    credential = {"name": "TOKEN", "from": {"file": str(app / "notes")}, "hosts": ["ok.test"]}
    name = sandbox.allow("ok.test", credentials=[credential]).create()["id"]
    done = sandbox.live("cp", "--expose", "sub", app, f"{name}:/tmp")
    assert done.returncode == 0 and "masked the secrets in .env;" in done.stderr
    script = "cd /tmp/app; echo new > id_list; test ! -e notes && cat .env sub/.env"
    masked, exposed = sandbox.live("exec", name, "--", "sh", "-c", script).stdout.splitlines(keepends=True)
    assert masked.startswith("TOKEN=ghp_") and masked != files[".env"] and exposed == files["sub/.env"]
    assert "no task sees" in sandbox.live("cp", sandbox.state, f"{name}:/tmp").stderr

    for source in "/tmp/app/.", "/tmp/app/.env":
        done = sandbox.live("cp", f"{name}:{source}", app)
        assert done.returncode == 0 and done.stderr.count("holds secrets") == 1
        assert {path: (app / path).read_text() for path in files} == {**files, "id_list": "new\n"}
        assert (app / ".env.task").read_text() == masked


def test_a_file_that_is_named_alone_is_masked_or_hidden_too(sandbox):
    app, password, token = sandbox.home / "app", fresh_password(), fresh_github_token()
    files = {".env": f"PASSWORD={password}\n", "vault/prod.txt": f"PASSWORD={password}\n", "plain": "a=b\n",
             ".git/config": f"[remote \"a\"]\nurl = https://ada:{password}@a.test/\n", "token": token}
    write(app, files)
    (app / ".env.prod").symlink_to("vault/prod.txt")
    credential = {"name": "TOKEN", "from": {"file": str(app / "token")}, "hosts": ["ok.test"]}
    name = sandbox.allow("ok.test", credentials=[credential]).create("--mount", f"{app}/.env:/env:rw")["id"]

    def copied(*words):
        done = sandbox.live("cp", *words, f"{name}:/tmp/copy", cwd=app)
        assert done.returncode == 0, done.stderr
        return sandbox.live("exec", name, "cat", "/tmp/copy").stdout, done.stderr

    for path in ".env", ".env.prod", app / ".git/config":
        seen, said = copied(path)
        assert len(seen) == len((app / path).read_text()) and password not in seen and "masked" in said
        assert copied("--expose", path, path) == ((app / path).read_text(), "")
    assert copied("plain") == ("a=b\n", "")
    assert sandbox.live("exec", name, "cat", "/env").stdout == copied(".env")[0]
    for flags in [], ["--expose", app / "token"]:
        assert "no task sees" in sandbox.live("cp", *flags, app / "token", f"{name}:/tmp").stderr


def test_a_copy_out_gives_git_no_command_in_a_folder_of_any_name(sandbox):
    name, out = sandbox.allow().create()["id"], sandbox.folder / "out"
    write(out, {"old/HEAD": "", "old/objects/a": "", "old/config": "own", "half/config": "from before"})
    assert sandbox.live("exec", name, "--", "sh", "-ec", """cd /tmp; mkdir -p old half/objects plain/hooks
        git init -q --bare new; echo > old/config; echo > half/HEAD; echo > plain/config""").returncode == 0
    assert sandbox.live("cp", f"{name}:/tmp/.", out).returncode == 0
    assert {"HEAD", "config", "hooks"} & set(os.listdir(out / "new")) == {"HEAD"}
    assert (out / "old/config").read_text() == "own" and not (out / "half/HEAD").exists()
    assert sorted(os.listdir(out / "plain")) == ["config", "hooks"]


def test_a_revoked_task_ends_its_sandbox(sandbox):
    created = sandbox.allow("ok.test").create()
    subprocess.run([sandbox.binary, "task", "revoke", "job", "--state", sandbox.state], check=True)
    wait_until(lambda: not is_running(created["pid"]), "the sandbox to end")
    done = sandbox.live("stop", created["id"], "--json")
    assert (done.returncode, json.loads(done.stdout)["ended"]) == (137, "revoked")


@pytest.mark.parametrize("words, status, cause", [
    (["create", "--publish", "80"], 2, "--publish takes"),
    (["create", "--policy", "absent.yaml"], 2, "absent.yaml"),
    (["exec", "0" * 16, "--allow", "ok.test", "true"], 2, "does not take --allow"),
    (["exec", "../x", "true"], 125, "there is no sandbox"),
    (["cp", "a", "b"], 2, "ID:PATH"),
])
def test_a_mistake_is_named(sandbox, words, status, cause):
    done = sandbox.live(*words)
    assert (done.returncode, done.stdout) == (status, "") and cause in done.stderr
    assert list(sandbox.state.glob("sandboxes/*")) == []


def test_run_publishes_a_port_unless_it_is_taken(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = sandbox.allow().run("true", flags=["--publish", f"{taken.getsockname()[1]}:3000"])
    assert done.returncode == 125 and "cannot publish" in done.stderr
    (sandbox.work / "server.py").write_text(ECHO_SERVER)
    task = sandbox.begin(START_SERVER.replace('-Sc "$0"', "-S server.py") + "; echo; read -r go",
                         flags=["--publish", "0:3000"])
    address = task.stderr.readline().split()[-1]
    assert task.stdout.readline() == "\n" and echoed(address, b"x" * 10**6) == b"x" * 10**6 + b"end"
    task.communicate("go\n")
    assert task.returncode == 0


def test_run_gives_its_result_as_json(sandbox):
    script = r"cat; printf 'a\377' >&2; echo > new; curl -so /dev/null http://other.test/; exit 3"
    done = sandbox.allow("ok.test").run("sh", "-c", script, flags=["--json"], input="é\0")
    ended = json.loads(done.stdout)
    assert (done.returncode, ended["exit_code"], ended["stdout"]) == (3, 3, "é\0")
    assert (ended["stderr"], base64.b64decode(ended["stderr_base64"])) == ("a\ufffd", b"a\xff")
    assert ended["refused"] == 1 and "other.test" in ended["refusals"][0]["what"]
    assert ended["changes"] == {"applied": 1, "staged": 0} and not ended["truncated"]
    assert json.loads(sandbox.changes("list", ended["id"], "--json").stdout)["changes"]

    done = sandbox.run("sh", "-c", "rm new; yes | head -c 17M", flags=["--json", "--review"])
    ended = json.loads(done.stdout)
    assert (len(ended["stdout"]), ended["truncated"]) == (16 << 20, True)
    assert ended["changes"] == {"applied": 0, "staged": 1}
