"""What the proxy's process may do once it serves, and that it still does its job."""

import os
import pwd
import signal
from pathlib import Path

import pytest

from harness import BAILIFF, PATIENCE, bailiff, fresh_github_token, run, wait_until
from harness.helpers import descriptor_kinds, helper_of, threads_of
from harness.proxy import write_policy
from harness.sandbox import is_running

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root changes its user")
either_user = pytest.mark.parametrize("flags", [[], ["--user", os.geteuid()]], ids=["default", "own"])


def assert_confined(pid, user):
    threads = threads_of(pid)
    assert len(threads) > 2
    for thread in threads:
        assert set(thread["Uid"].split()) == {str(user)}
        assert [int(thread[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb")] == [0] * 4
        assert (thread["NoNewPrivs"], thread["Seccomp"]) == ("1", "2")
    assert "Max core file size 0 0" in " ".join(Path(f"/proc/{pid}/limits").read_text().split())


@needs_root
@pytest.mark.parametrize(
    "flags, user", [([], "nobody"), (["--user", "daemon"], "daemon"), (["--user", "0"], "root")]
)
def test_every_thread_gives_up_every_privilege(proxy, origin, flags, user):
    proxy.allow(origin, flags=flags)
    assert proxy.get(origin.url).status == 200
    assert_confined(proxy.process.pid, pwd.getpwnam(user).pw_uid)
    assert {int(thread["CapBnd"], 16) for thread in threads_of(proxy.process.pid)} == {0}


@needs_root
def test_root_that_cannot_change_its_user_still_gives_up_the_rest(proxy, origin, tmp_path):
    proxy.binary = tmp_path / "in-a-container"
    proxy.binary.write_text(f'#!/bin/sh\nexec setpriv --bounding-set -setuid,-setgid {BAILIFF} "$@"\n')
    proxy.binary.chmod(0o755)
    assert proxy.allow(origin).get(origin.url).status == 200
    assert_confined(proxy.process.pid, 0)
    refused = run(proxy.binary, "serve", "--listen", "127.0.0.1:0", "--user", "nobody")
    assert refused.returncode == 2 and "CAP_SETUID" in refused.stderr


def test_an_unknown_user_is_an_error():
    done = bailiff("serve", "--listen", "127.0.0.1:0", "--user", "no-such-user")
    assert done.returncode == 2 and "no-such-user" in done.stderr


@either_user
def test_reloads_and_added_tasks_read_files_that_only_the_operator_can(proxy, origin, tmp_path, flags):
    home = tmp_path / "home"
    home.mkdir(0o700)
    (home / "policies").mkdir(0o700)
    canaries = {name: fresh_github_token()[4:] for name in ("new", "added")}
    for name, value in canaries.items():
        (home / name).write_text(value)
        (home / name).chmod(0o600)

    def policy(path, task, address, **keys):
        return write_policy(
            path,
            {
                "task_id": task,
                "identity": {"sources": [address]},
                "egress": {"allow": [origin.rule()]},
                **keys,
            },
        )

    policy(home / "policies/first.yaml", "first", "127.0.0.2")
    proxy.start(None, "--policy", "policies", *flags, cwd=home)
    policy(home / "policies/new.yaml", "new", "127.0.0.3", dlp={"canaries": [{"file": "../new"}]})
    wait_until(lambda: proxy.get(origin.url, source="127.0.0.3").status == 200, "the new policy")
    assert proxy.post(origin.url, canaries["new"].encode(), source="127.0.0.3").reason == "secret_found"

    added = policy(home / "added.yaml", "added", "127.0.0.4", dlp={"canaries": [{"file": "added"}]})
    bailiff("task", "add", "--state", proxy.state, added, check=True)
    assert proxy.post(origin.url, canaries["added"].encode(), source="127.0.0.4").reason == "secret_found"
    proxy.process.send_signal(signal.SIGHUP)
    proxy.stop()
    assert not proxy.events(action="bad_policy")
    assert {path.stat().st_uid for path in proxy.state.rglob("*")} == {os.geteuid()}


@either_user
def test_the_log_is_reopened_in_a_folder_that_was_replaced(proxy, origin, tmp_path, flags):
    proxy.log = tmp_path / "logs/audit.log"
    proxy.log.parent.mkdir()
    proxy.allow(origin, flags=["--log", proxy.log, *flags])
    proxy.log.parent.rename(tmp_path / "old-logs")
    proxy.log.parent.mkdir()
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(proxy.log.exists, "a new log")
    assert proxy.event_of(proxy.get("http://unlisted.test/"))


@either_user
def test_the_log_may_be_named_as_standard_output(proxy, origin, flags):
    proxy.log = proxy.folder / "stdout"
    proxy.allow(origin, flags=["--log", "/dev/stdout", *flags])
    assert proxy.event_of(proxy.get("http://unlisted.test/"))


@needs_root
def test_the_monitor_is_confined_and_ends_with_the_proxy(proxy, origin):
    pid = proxy.allow(origin).process.pid
    monitor = helper_of(pid, "bailiff-keeper")
    wait_until(lambda: threads_of(monitor)[0]["Seccomp"] == "2", "the monitor's filter")
    assert descriptor_kinds(monitor) == ["socket"] * 3  # to the proxy, the key holder and the parser
    assert int(threads_of(monitor)[0]["CapPrm"], 16) == 1 << 1  # CAP_DAC_OVERRIDE
    proxy.kill()
    wait_until(lambda: not is_running(monitor), "the monitor to end")


@needs_root
def test_a_server_stops_once_it_has_no_monitor_to_read_its_policies(proxy, origin):
    os.kill(helper_of(proxy.allow(origin).process.pid, "bailiff-keeper"), signal.SIGKILL)
    assert proxy.process.wait(PATIENCE) == 2 and "bailiff-keeper, has ended" in proxy.stderr
    proxy.kill()


@needs_root
def test_the_monitor_has_policies_parsed_by_a_process_with_no_rights(proxy, origin, tmp_path):
    pid = proxy.allow(origin).process.pid
    canary = tmp_path / "canary"
    canary.write_text(fresh_github_token()[4:])
    canary.chmod(0o600)
    write_policy(proxy.policy, {"egress": {"allow": [origin.rule()]},
                                "dlp": {"canaries": [{"file": str(canary)}]}})
    wait_until(lambda: proxy.post(origin.url, canary.read_bytes()).reason == "secret_found", "the canary")
    parser = helper_of(pid, "bailiff-parser")
    [thread] = threads_of(parser)
    assert set(thread["Uid"].split()) == {str(pwd.getpwnam("nobody").pw_uid)}
    assert (int(thread["CapPrm"], 16), thread["NoNewPrivs"], thread["Seccomp"]) == (0, "1", "2")
    assert descriptor_kinds(parser) == ["socket"]
    proxy.kill()
    wait_until(lambda: not is_running(parser), "the parser to end")
