"""`bailiff run` and `doctor`, on the namespace back end. tests/heavy runs the same suite on the others."""
import errno
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import seccomp

from harness import RELEASE_BAILIFF, bailiff, fresh_aws_key_id, fresh_github_token, run, wait_until
from harness.proxy import field, write_policy
from harness.sandbox import descendants, name_of
from harness.sandbox_suite import Suite
from harness.tools import Approver

STRANGER = 61234
NETLINK_NETFILTER = 12


class TestNamespace(Suite):
    pass


class TestWithoutRoot:
    @pytest.fixture
    def sandbox(self, sandbox):
        sandbox.become(STRANGER, sandbox.folder)
        return sandbox

    def test_the_users_other_processes_cannot_read_a_credential_in_proc(self, sandbox):
        sandbox.env["KEY"] = key = secrets.token_hex(16)
        sandbox.allow("ok.test", credentials=[{"name": "KEY", "from": {"env": "KEY"}, "hosts": ["ok.test"]}],
                      tools={"run_shell": {"allow_binaries": ["true"]}})
        task = sandbox.begin("echo; read -r go")
        task.stdout.readline()
        processes = [task.pid, *descendants(task.pid)]
        assert "bailiff-launch" in map(name_of, processes)
        seen = run("cat", "/proc/self/environ", *(f"/proc/{pid}/environ" for pid in processes),
                   user=STRANGER, group=STRANGER, extra_groups=[], env={"READABLE": "yes"}).stdout
        assert "READABLE=yes" in seen and key not in seen

    is_machine, pings, targets = False, True, Suite.targets
    test_reach = Suite.test_only_the_proxy_is_in_reach_and_the_rest_is_refused_at_once_and_logged
    test_direct = Suite.test_a_client_that_knows_no_proxy_reaches_the_ports_of_its_rules_and_no_others
    test_loopback = Suite.test_an_allowed_service_on_the_hosts_loopback_is_reached_by_any_of_its_names
    test_view = Suite.test_the_task_is_unprivileged_and_sees_nothing_of_the_hosts
    test_changes = Suite.test_changes_come_back_but_no_way_out
    test_git = Suite.test_the_host_and_the_task_both_commit_and_nothing_is_lost

    def test_a_limit_that_cannot_be_enforced_is_refused(self, sandbox):
        done = sandbox.allow(sandbox={"memory": "1GiB"}).run("touch", "ran")
        assert done.returncode == 125 and "sandbox.memory" in done.stderr
        assert os.listdir(sandbox.work) == []

    def test_auto_names_what_it_took(self, sandbox):
        del sandbox.flags[-2:]
        assert sandbox.run("true").stderr == "bailiff: isolation: namespace\n"


class TestWithoutOverlay:
    """A folder that holds a mount reaches the sandbox as a copy, as it does a virtual machine."""

    @pytest.fixture
    def sandbox(self, sandbox):
        (sandbox.work / "fresh").mkdir()
        (sandbox.folder / "mounted").write_text(f"""#!/bin/sh
            exec unshare --mount sh -c 'mount --bind fresh fresh && exec "$@"' sh {sandbox.binary} "$@" """)
        sandbox.binary = sandbox.folder / "mounted"
        sandbox.binary.chmod(0o755)
        return sandbox

    test_view = Suite.test_the_task_is_unprivileged_and_sees_nothing_of_the_hosts
    test_changes = Suite.test_changes_come_back_but_no_way_out
    test_git = Suite.test_the_host_and_the_task_both_commit_and_nothing_is_lost

    def test_what_passes_the_size_limit_stays_behind(self, sandbox):
        done = sandbox.run("sh", "-c", "truncate -s 1M a; truncate -s 1 b", flags=["--return-limit", 1])
        assert done.returncode == 125 and "b (past the size limit" in done.stderr
        assert sorted(os.listdir(sandbox.work)) == ["a", "fresh"]


@pytest.mark.parametrize("flags, said", [
    (["--workdir", ".."], "home folder"),
    (["--workdir", "/"], "home folder"),
    (["--workdir", "absent"], "No such file"),
    (["--mount", "~:rw"], "home folder"),
    (["--mount", "../../state"], "Bailiff's own"),
    (["--mount", "/proc"], "cannot be shared"),
    (["--mount", ".:relative"], "absolute GUEST"),
    (["--env", "TOKEN"], "`credentials`"),
    (["--env", "A B=1"], "NAME=VALUE"),
])
def test_a_dangerous_or_mistaken_flag_is_refused(sandbox, flags, said):
    token = fresh_github_token()
    done = sandbox.run("true", flags=flags, env={"TOKEN": token})
    assert done.returncode == 2 and said in done.stderr and token not in done.stderr


@pytest.mark.parametrize("floor", ["gvisor", "microvm"])
def test_the_policys_isolation_is_a_floor(sandbox, floor):
    done = sandbox.allow(sandbox={"isolation": floor}).run("touch", "ran")
    assert done.returncode == 125 and floor in done.stderr and os.listdir(sandbox.work) == []


def test_a_policy_that_is_linked_into_the_work_folder_is_hidden(sandbox):
    policy = write_policy(sandbox.work / "agent.yaml", {"task_id": "job"}).read_text()
    (sandbox.folder / "policies").mkdir()
    (sandbox.folder / "policies/job.yaml").symlink_to(sandbox.work / "agent.yaml")
    sandbox.shell("test ! -e agent.yaml; echo changed > agent.yaml", policy=sandbox.folder / "policies")
    assert (sandbox.work / "agent.yaml").read_text() == policy


def test_an_approvers_key_and_files_among_the_hosts_programs_are_hidden(sandbox):
    approver = Approver(sandbox.work)
    root = next(Path("/usr/share/ca-certificates/mozilla").glob("ISRG*.crt"))
    sandbox.allow(approvers=[str(approver.public)])
    sandbox.shell(f"test ! -e {approver.public}; test ! -s {root}", flags=["--upstream-ca", root])


def test_the_kernel_offers_no_user_namespace_no_vsock_and_no_rare_calls(sandbox):
    done = sandbox.shell("""
        unshare --user true 2> /dev/null || echo no namespace
        cat /proc/1/environ 2> /dev/null || echo no agent
        python3 -Sc 'if True:
            import ctypes, errno, socket
            libc = ctypes.CDLL(None, use_errno=True)
            for attempt in lambda: libc.socket(socket.AF_VSOCK, 99, 0), lambda: libc.klogctl(10, 0, 0):
                print(attempt(), errno.errorcode[ctypes.get_errno()])'""")
    assert done.stdout == "no namespace\nno agent\n-1 EAFNOSUPPORT\n-1 ENOSYS\n"


def test_a_ca_that_cannot_be_loaded_stops_the_task_before_it_begins(sandbox):
    ca = sandbox.work.parent / "ca.pem"
    ca.write_text("no certificate\n")
    done = sandbox.run("touch", "ran", flags=["--ca-cert", ca, "--ca-key", ca])
    assert done.returncode == 2 and str(ca) in done.stderr
    assert os.listdir(sandbox.work) == sandbox.leftovers() == []


def test_the_ca_bundle_can_be_read_under_any_umask_and_never_written(sandbox, origin):
    done = sandbox.allow(origin).shell('cat "$SSL_CERT_FILE"; ! chmod u+w "$SSL_CERT_FILE"', umask=0o077)
    assert "BEGIN CERTIFICATE" in done.stdout and "Read-only file system" in done.stderr


def test_a_policy_with_no_egress_has_no_network(sandbox):
    script = "cat /proc/net/tcp /proc/net/udp | grep -c ': ' || true"
    assert sandbox.allow().shell(script).stdout == "0\n"
    assert sandbox.allow("ok.test").shell(script).stdout != "0\n"


def test_the_summary_says_why_an_allowed_request_failed(sandbox, tls_origin):
    at = sandbox.flags.index("--upstream-ca")
    del sandbox.flags[at:at + 2]
    done = sandbox.allow(tls_origin).run("curl", "-sf", tls_origin.url, tls_origin.url)
    assert "2 failed, the first: cannot set up TLS" in done.stderr and "--upstream-ca" in done.stderr


@pytest.mark.parametrize("is_mended", [False, True])
def test_the_summary_names_a_policy_edit_that_was_not_loaded(sandbox, is_mended):
    task = sandbox.allow("ok.test").begin("echo; read -r go")
    task.stdout.readline()
    write_policy(sandbox.policy, {"task_id": "job", "egres": {}})
    sandbox.event(action="bad_policy")
    if is_mended:
        sandbox.allow("other.test").event(action="reload")
    said = task.communicate("\n")[1]
    assert said == "" if is_mended else "was not loaded" in said and '"egres"' in said


def test_the_screen_is_restored_after_a_full_screen_program_is_killed(sandbox):
    def tmux(*words):
        return run("tmux", "-S", sandbox.folder / "tmux", *words, env=sandbox.env, cwd=sandbox.work).stdout

    command = sandbox.command(["sh", "-c", r"printf '\033[?1049h\033[?25l\033[?1006;1000h'; kill -KILL $$"])
    tmux("new-session", "-d", shlex.join(command) + '; echo "status $?"; exec cat')
    try:
        wait_until(lambda: "status 137" in tmux("capture-pane", "-p"), "the run to end")
        assert tmux("display", "-p", "#{alternate_on} #{cursor_flag} #{mouse_any_flag}") == "0 1 0\n"
    finally:
        tmux("kill-server")


def test_allow_adds_to_the_policy_of_a_run(sandbox):
    sandbox.allow(egress={"allow": ["own.test"], "deny": ["denied.test"]})
    script = 'for host in own added denied other; do getent hosts $host.test > /dev/null && echo $host; done'
    done = sandbox.run("sh", "-c", script, flags=["--allow", "added.test", "--allow", "denied.test"])
    assert done.stdout.split() == ["own", "added"], done.stderr


def test_programs_find_the_processors_and_the_hosts_plain_settings(sandbox):
    script = "lscpu --parse=CPU,CORE; cat /etc/shells"
    assert sandbox.shell(script).stdout == run("sh", "-c", script, check=True).stdout
    assert sandbox.shell("ls /sys /sys/devices/system").stdout.split() == [
        "/sys:", "devices", "/sys/devices/system:", "cpu"]


def test_a_link_that_an_earlier_task_planted_does_not_move_a_mount(sandbox):
    (sandbox.home / "outside").mkdir()
    (sandbox.work / "cache").symlink_to(sandbox.home / "outside")
    done = sandbox.run("true", flags=["--mount", f"/etc/services:{sandbox.work}/cache/services"])
    assert done.returncode == 125 and "link" in done.stderr and os.listdir(sandbox.home / "outside") == []


def test_mounts_are_taken_up_to_their_limit(sandbox):
    flags = [word for number in range(64) for word in ("--mount", f"/etc/services:/mounted/{number}")]
    assert sandbox.shell("ls /mounted | wc -l", flags=flags[:-2]).stdout == "63\n"
    done = sandbox.run("true", flags=flags)
    assert done.returncode == 2 and "at most 64 mounts" in done.stderr


def test_the_longest_argument_that_linux_takes_arrives_whole(sandbox):
    assert sandbox.run("sh", "-c", "echo ${#0}", "x" * (2**17 - 1)).stdout == f"{2**17 - 1}\n"


def test_a_missing_command_is_127_with_a_hint(sandbox):
    done = sandbox.run("absent")
    assert done.returncode == 127 and "--mount" in done.stderr


def test_a_signal_reaches_the_command(sandbox):
    task = sandbox.begin("trap 'echo caught; exit 9' TERM; echo; sleep 600 & wait")
    task.stdout.readline()
    task.send_signal(signal.SIGTERM)
    assert (task.communicate()[0], task.returncode) == ("caught\n", 9)


def test_it_behaves_in_a_pipeline(sandbox):
    inside = subprocess.list2cmdline(sandbox.command([]))
    done = run("bash", "-c", f"""
        printf 'left for the next\\n' | {{ {inside} sh -c 'echo 1; echo 2 >&2; echo 3' 2>&1; cat; }}
        {inside} yes <&- | head -1; echo ${{PIPESTATUS[0]}}""", cwd=sandbox.work, env=sandbox.env)
    assert done.stdout == "1\n2\n3\nleft for the next\ny\n141\n"


def test_a_closed_output_does_not_end_the_task(sandbox):
    inside = subprocess.list2cmdline(sandbox.command([]))
    done = run("bash", "-c", f"{inside} sh -c 'seq 200000 && echo done >&2' >&-", cwd=sandbox.work,
               env=sandbox.env)
    assert (done.returncode, done.stderr) == (0, "done\n")


def test_a_flood_of_lookups_and_packets_is_counted_in_few_lines(network, sandbox):
    key = fresh_aws_key_id()
    address = network.add_address(network.PUBLIC_IPV4)
    done = sandbox.allow("ok.test").shell(f"""python3 -Sc 'if True:
        import contextlib, socket
        for name in [f"{{n % 150}}.test" for n in range(300)] + ["{key[:9]}.{key[9:]}.leak.test"]:
            with contextlib.suppress(OSError):
                socket.gethostbyname(name)
        for n in range(50):
            with contextlib.suppress(OSError):
                socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("{address}", 9))'""")
    for action, total in ("lookup", 301), ("packet", 50):
        events = sandbox.events(action=action)
        assert sum(field(event, "bailiff.count") or 1 for event in events) == total > len(events)
    assert sandbox.events({"destination.domain": "***.leak.test"})[0]["bailiff"]["findings"]
    assert key[9:].lower() not in (sandbox.log.read_text() + done.stderr).lower()
    assert "351 refused" in done.stderr and "leak.test" in done.stderr


def test_forty_run_at_once_each_under_its_own_policy(sandbox, origin):
    sandbox.binary = RELEASE_BAILIFF if RELEASE_BAILIFF.exists() else sandbox.binary
    tasks = [
        sandbox.begin(f"echo; read -r go; curl -s {origin.url}/{number} {origin.url}/{(number + 1) % 40}",
                      policy=write_policy(sandbox.folder / f"{number}.yaml", {
                          "task_id": f"task-{number}",
                          "egress": {"allow": [origin.rule(paths=[f"/{number}"])]}}))
        for number in range(40)]
    assert [task.stdout.readline() for task in tasks] == ["\n"] * 40
    for task in tasks:
        task.stdin.write("\n")
        task.stdin.flush()
    assert [task.wait() for task in tasks] == [0] * 40
    assert sorted(request.path for request in origin.requests) == sorted(f"/{n}" for n in range(40))
    refusals = sandbox.events(reason="path_not_allowed")
    assert len({field(event, "bailiff.run_id") for event in refusals}) == 40
    assert bailiff("audit", "verify", "--state", sandbox.state, sandbox.log).returncode == 0


def test_doctor_says_what_works_and_what_would_fix_the_rest(tmp_path):
    (tmp_path / "bwrap").symlink_to(shutil.which("bwrap"))
    done = bailiff("doctor", "--json", env={"PATH": tmp_path, "TMPDIR": tmp_path})
    report = json.loads(done.stdout)
    checks = {check["name"]: check for check in report["checks"]}
    assert (done.returncode, report["auto"]) == (0, "namespace")
    assert not checks["gvisor"]["works"] and "apt-get install runsc" in checks["gvisor"]["detail"]
    assert not checks["oci images"]["works"] and "install skopeo umoci" in checks["oci images"]["detail"]
    assert checks["packet log"]["works"] and checks["direct tcp"]["works"]


def test_auto_says_each_time_why_it_passes_over_an_installed_back_end(sandbox):
    programs = sandbox.folder
    programs.chmod(0o755)
    (programs / "runsc").write_text("#!/bin/sh\necho cannot open the thing >&2; exit 1\n")
    (programs / "runsc").chmod(0o755)
    (programs / "bwrap").symlink_to(shutil.which("bwrap"))
    del sandbox.flags[-2:]
    for _ in "tried", "remembered":
        passed, taken = sandbox.run("true", env={"PATH": programs}).stderr.splitlines()
        assert "passing over gvisor" in passed and "cannot open the thing" in passed
        assert taken == "bailiff: isolation: namespace"


@pytest.mark.parametrize("knows_flag", [True, False])
def test_runsc_is_not_the_hosts_root_and_has_direct_file_access_turned_off_if_it_has_any(sandbox, knows_flag):
    """Debian 13's runsc has the flag, and Debian 12's fails on it. The heavy suite runs the installed one."""
    sandbox.folder.chmod(0o755)
    (sandbox.folder / "runsc").write_text(f"""#!/bin/sh
        case "$*" in *--directfs*) {"" if knows_flag else "exit 2"};; esac
        echo "$*" maps $(cat /proc/self/uid_map) >&2""")
    (sandbox.folder / "runsc").chmod(0o755)
    sandbox.flags[-1] = "gvisor"
    given, maps = sandbox.run("true", env={"PATH": f"{sandbox.folder}:/usr/bin"}).stderr.split(" maps ")
    assert " run " in given and ("--directfs=false" in given) == knows_flag
    assert min(map(int, maps.split()[1::3])) > 65535


def test_a_certifi_with_roots_of_its_own_gives_the_sandboxes_bundle(sandbox, tls_origin):
    (sandbox.work / "site/certifi").mkdir(parents=True)
    (sandbox.work / "site/certifi/__init__.py").write_text("from .core import where\n__version__ = '1'\n")
    (sandbox.work / "site/certifi/core.py").write_text("def where(): return '/dev/null'\n")
    done = sandbox.allow(tls_origin).run("python3", "-Sc", f"""if True:
        import ssl, sys, urllib.request
        try:
            import certifi
        except ModuleNotFoundError:
            sys.path.append("site")
            print("absent")
        import certifi
        urllib.request.urlopen("{tls_origin.url}", context=ssl.create_default_context(cafile=certifi.where()))
        print(certifi.__version__)""")
    assert done.stdout == "absent\n1\n" and len(tls_origin.requests) == 1, done.stderr


def lose_netfilter():
    calls = seccomp.SyscallFilter(seccomp.ALLOW)
    calls.add_rule(seccomp.ERRNO(errno.EPROTONOSUPPORT), "socket",
                   seccomp.Arg(0, seccomp.EQ, socket.AF_NETLINK),
                   seccomp.Arg(2, seccomp.EQ, NETLINK_NETFILTER))
    calls.load()


def test_a_kernel_without_nftables_still_isolates_and_is_named(sandbox, origin, network):
    address = network.add_address(network.PUBLIC_IPV4)
    script = f"curl -sS {origin.url}/in; curl -s --noproxy '*' http://{address}:{origin.port}/out || echo $?"
    done = sandbox.allow(origin).shell(script, preexec_fn=lose_netfilter)
    assert done.stdout.endswith("7\n") and [request.path for request in origin.requests] == ["/in"]
    assert "packets will not be logged" in done.stderr

    report = json.loads(bailiff("doctor", "--json", env=sandbox.env, preexec_fn=lose_netfilter).stdout)
    check, = (check for check in report["checks"] if check["name"] == "packet log")
    assert not check["works"] and "modprobe" in check["detail"]
