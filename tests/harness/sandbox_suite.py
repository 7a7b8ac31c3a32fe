"""What holds on every back end. A test module subclasses Suite and gives it a `sandbox` fixture.
Each test does as much as it can in one sandbox, since an emulated machine takes seconds to boot."""
import contextlib
import fcntl
import io
import json
import os
import pty
import select
import shutil
import signal
import socket
import stat
import struct
import termios
import zipfile
from pathlib import Path

import pytest

from .http import Response
from .process import run
from .proxy import field, write_policy
from .samples import fresh_github_token
from .sandbox import GATEWAY, children_of, descendants, is_running, supervisor_of
from .sandbox_network import NetworkSuite
from .waiting import wait_until

BOOT_PATIENCE = 120
TO_GATEWAY = """
    ip daddr 198.18.0.1 tcp dport 3128 accept
    ip daddr 198.18.0.1 tcp dport 3130 accept
    ip daddr 198.18.0.1 tcp dport 443 accept
    ip daddr 198.18.0.1 tcp dport 80 accept
    ip daddr 198.18.0.1 tcp dport 53 accept
    ip daddr 198.18.0.1 udp dport 53 accept
    ip daddr 28.19.0.0/16 meta l4proto tcp accept"""
REFUSE = "log group 1 queue-threshold 1; reject with tcp reset; reject with icmpx admin-prohibited"
CHAINS = {
    "own": f"""output {{ type filter hook output priority 0; policy drop
        ip daddr 127.0.0.0/8 accept; ip6 daddr ::1 accept; ip daddr 198.18.0.2 accept
        {TO_GATEWAY}; {REFUSE}; }}""",
    "tap": f"""prerouting {{ type filter hook prerouting priority 0; policy drop
        {TO_GATEWAY}; ip daddr 198.18.0.1 icmp type destination-unreachable drop; {REFUSE}; }}""",
    "pool": """pool { type filter hook prerouting priority 0; policy accept
        ip daddr 28.19.0.0/16 meta l4proto tcp tproxy ip to 198.18.0.1:3129; }""",
}


def as_nft_loads(*names):
    chains = (f"chain {CHAINS[name]};" for name in names)
    table = f"table inet bailiff {{ {' '.join(chains)} }}"
    return run("unshare", "--net", "sh", "-euc", 'nft "$0"; nft list ruleset', table, check=True).stdout


def wheel():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 42\n")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return content.getvalue()


def git(folder, *words):
    return run("git", "-C", folder, "-c", "user.name=Host", "-c", "user.email=host@example.test",
               "-c", "safe.directory=*", *words, check=True).stdout.strip()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def make_repository(folder, files):
    write(folder, files)
    git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Start")


def read_until(terminal, marker):
    seen = b""
    while marker not in seen:
        assert select.select([terminal], [], [], BOOT_PATIENCE)[0], seen
        seen += os.read(terminal, 1)
    return seen


def icmp_echoes():
    names, values = [line.split() for line in Path("/proc/thread-self/net/snmp").read_text().splitlines()
                     if line.startswith("Icmp:")]
    return int(values[names.index("InEchos")])


class Targets:
    """Servers on every address of the test's own network namespace, which must see nothing."""

    def __init__(self, network):
        self.address = network.add_address(network.PUBLIC_IPV4)
        network.add_address(GATEWAY)
        self.ipv6 = network.add_address(network.PUBLIC_IPV6)
        self.tcp = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
        self.port = self.tcp.getsockname()[1]
        self.udp, self.dns = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
        self.udp.bind(("", self.port))
        self.dns.bind(("", 53))

    def probe(self, folder):
        shutil.copy(Path(__file__).with_name("sandbox_probe.py"), folder)
        return f"python3 -S sandbox_probe.py {self.address} {self.port} {GATEWAY} {self.ipv6}"

    def were_reached(self):
        return bool(select.select([self.tcp, self.udp, self.dns], [], [], 0)[0] or icmp_echoes())

    def close(self):
        for sock in self.tcp, self.udp, self.dns:
            sock.close()


class Suite(NetworkSuite):
    is_machine = False
    fewest_cpus = 1
    pings = True  # gVisor gives a program no way to

    @pytest.fixture
    def targets(self, network):
        with contextlib.closing(Targets(network)) as servers:
            yield servers

    def test_a_mounted_agent_installs_a_package_and_pushes_with_a_brokered_password(
            self, network, sandbox, new_origin, git_server):
        index = new_origin("packages.test", tls=True)
        page = '<a href="/tiny-1-py3-none-any.whl">tiny</a>'
        index.routes["/simple/tiny/"] = Response(200, page, {"Content-Type": "text/html"})
        index.routes["/tiny-1-py3-none-any.whl"] = Response(200, wheel())
        password = fresh_github_token()
        git_server.login = ("x-access-token", password)
        make_repository(sandbox.work, {"README": "hello\n"})
        git(sandbox.work, "remote", "add", "origin", "git@git.test:project.git")
        write(sandbox.home, {".gitconfig": '[user]\nname = "Ada \\"L\\" B"\nemail = ada@example.test\n',
                             "agent/bin/agent": f"""#!/bin/sh -eu
            python3 -m pip install --quiet --index-url {index.url}/simple tiny
            python3 -c 'import tiny; print(tiny.ANSWER)' > answer
            git checkout --quiet -b feature
            git add answer
            git commit --quiet --message 'Add the answer'
            git push --quiet --set-upstream origin feature
            env"""})
        (sandbox.home / "agent/bin/agent").chmod(0o700)
        sandbox.allow(index, git_server.origin, credentials=[
            {"name": "GIT_TOKEN", "from": {"env": "GIT_TOKEN"}, "hosts": [git_server.origin.authority]}])

        path = f"{sandbox.home}/agent/bin:{sandbox.env.get('PATH', '/usr/bin:/bin')}"
        done = sandbox.run("agent", flags=["--mount", "~/agent"], env={"GIT_TOKEN": password, "PATH": path})

        assert done.returncode == 0, done.stderr
        assert "GIT_TOKEN=" in done.stdout and password not in done.stdout
        assert git(git_server.path, "show", "feature:answer") == "42"
        author = git(git_server.path, "log", "-1", "--format=%an %ae", "feature")
        assert author == 'Ada "L" B ada@example.test'
        assert git(sandbox.work, "rev-parse", "HEAD") == git_server.refs()["refs/heads/feature"]
        assert git(sandbox.work, "rev-parse", "--abbrev-ref", "@{upstream}") == "origin/feature"
        assert git(sandbox.work, "status", "--porcelain") == ""
        assert not (sandbox.home / ".local").exists()
        assert "refused" not in done.stderr and "not brought back" not in done.stderr

    def test_only_the_proxy_is_in_reach_and_the_rest_is_refused_at_once_and_logged(
            self, targets, sandbox, dns, new_origin):
        plain = new_origin("plain.test", port=80)
        secure = new_origin("secure.test", tls=True, port=443)
        done = sandbox.allow(plain, secure).shell(f"""
            {targets.probe(sandbox.work)}
            curl -sS --noproxy '*' http://plain.test/direct https://secure.test/direct
            curl -sk --noproxy '*' --resolve unlisted.test:443:{GATEWAY} https://unlisted.test/ || true""")

        assert set(json.loads(done.stdout.splitlines()[0]).values()) == {"refused"}
        assert not targets.were_reached()
        assert [request.path for request in plain.requests + secure.requests] == ["/direct", "/direct"]
        assert dns.names == {"plain.test", "secure.test"}
        blocked = {(field(event, "network.transport"), field(event, "destination.ip"),
                    field(event, "destination.port")) for event in sandbox.events(reason="packet_blocked")}
        assert blocked == {("tcp", targets.address, targets.port), ("udp", targets.address, targets.port),
                           ("udp", targets.address, 53), ("tcp", GATEWAY, targets.port),
                           ("tcp", targets.ipv6, targets.port),
                           *[("icmp", targets.address, None)] * self.pings}
        refusals = sandbox.events({"destination.domain": "unlisted.test"}, reason="host_not_allowed")
        assert {field(event, "event.action") for event in refusals} == {"lookup", "request"}
        assert {field(event, "event.kind") for event in refusals} == {"alert"}
        assert "lookup unlisted.test" in done.stderr and "egress.allow" in done.stderr
        assert f"tcp [{targets.ipv6}]:{targets.port}: " in done.stderr

    def test_each_firewall_is_what_nft_makes_of_its_rules(self, sandbox):
        task = sandbox.allow("ok.test").begin(
            f"echo; read -r go; {'nft list ruleset' if self.is_machine else ''}", flags=["--as-root"])
        assert task.stdout.readline() == "\n"
        supervisor = supervisor_of(task.pid)
        outside = run("nsenter", "--net", "--target", supervisor, "nft", "list", "ruleset").stdout
        inside = task.communicate("go\n")[0]

        assert outside == as_nft_loads("tap" if self.is_machine else "own", "pool")
        assert inside == (as_nft_loads("own") if self.is_machine else "")

    def test_root_with_no_firewall_reaches_neither_the_host_nor_a_second_task(
            self, targets, sandbox, new_origin):
        own, other = new_origin("own.test"), new_origin("other.test")
        sandbox.allow(own)
        policy = write_policy(sandbox.folder / "other.yaml",
                              {"task_id": "other", "egress": {"allow": [other.rule()]}})
        second = sandbox.begin(f"""python3 -Sc 'if True:
            import select, socket, sys
            server = socket.create_server(("", {targets.port}))
            print(flush=True)
            print(select.select([server, sys.stdin], [], [])[0] == [sys.stdin])'""", policy=policy)
        first = sandbox.begin(f"""
            id -u; {"nft flush ruleset" if self.is_machine else "true"}; read -r go
            {targets.probe(sandbox.work)}
            curl -so /dev/null -w '%{{http_code}} ' {own.url} --next -so /dev/null -w '%{{http_code}}' \
                --proxy-user other: {other.url}""", flags=["--as-root"])
        assert first.stdout.readline() == "0\n" and second.stdout.readline() == "\n"
        for task in first, second:
            supervisor = ["nsenter", "--net", "--target", supervisor_of(task.pid)]
            assert "bailiff" in run(*supervisor, "nft", "list", "tables", check=True).stdout
            run(*supervisor, "nft", "flush", "ruleset", check=True)

        attempts, statuses = first.communicate("go\n")[0].splitlines()

        assert set(json.loads(attempts).values()) <= {"refused", "silent"}
        assert statuses == "200 403" and other.requests == []
        assert second.communicate()[0] == "True\n"
        assert not targets.were_reached()

    def test_the_task_is_unprivileged_and_sees_nothing_of_the_hosts(self, sandbox):
        write(sandbox.home, {"private": "x", "shown/file": "shown\n", ".config/one": "one\n",
                             "project/key": "k" * 20})
        sandbox.flags[1] = sandbox.work / "deep/state"
        sandbox.policy = sandbox.work / "policy.yaml"
        sandbox.allow(credentials=[{"name": "KEY", "from": {"file": "key"}, "hosts": ["ok.test"]}],
                      sandbox={"env": ["FROM_POLICY=1"]})
        policy = sandbox.policy.read_text()
        flags = ["--mount", f"{sandbox.home}/shown:/shown", "--mount", "../.config/one", "--env", "PASSED",
                 "--env", "SET=a=b"]
        with socket.socket(socket.AF_UNIX) as listener, contextlib.chdir(sandbox.work):
            listener.bind("host.sock")
            listener.listen()
            os.chmod("host.sock", 0o777)
            done = sandbox.shell("""
                not() { if "$@" 2>/dev/null; then echo "could: $*"; fi; }
                not test "$(id -u)" = 0
                not grep -E 'Cap(Prm|Eff):.*[1-9a-f]' /proc/self/status
                not touch /new; not touch /usr/new; not touch /etc/new; not touch /shown/new
                not cat ~/private; not cat /etc/shadow; not cat policy.yaml; not cat key; not ls deep/state
                not curl -sm 2 --unix-socket host.sock http://host/
                not printenv UNNAMED
                not grep -E '^ *(eth|tap)' /proc/net/dev
                not test "$(ls /proc/self/fd | wc -l)" != 4
                not grep -E '^Sig(Blk|Ign):.*[1-9a-f]' /proc/self/status
                touch /tmp/a /var/tmp/a /dev/shm/a ~/a ~/.config/a; ls -l /shown > /dev/null
                cat /shown/file ~/.config/one; echo "$FROM_POLICY $PASSED $SET $TERM" > /dev/stdout
                echo 'task_id: mine' > policy.yaml
                mv deep moved; ln -s moved deep
                """, flags=flags, env={"UNNAMED": "1", "PASSED": "2", "TERM": "vt100"})
            assert not select.select([listener], [], [], 0)[0]

        assert done.stdout == "shown\none\n1 2 a=b vt100\n"
        assert sandbox.policy.read_text() == policy and (sandbox.work / "deep/state/ca.pem").exists()
        assert not (sandbox.work / "deep").is_symlink() and (sandbox.work / "key").exists()
        assert not (sandbox.home / "a").exists() and sandbox.leftovers() == []

    def test_streams_and_status_are_the_commands(self, sandbox):
        data = os.urandom(1_000_000)
        done = sandbox.run("sh", "-c", 'cat; printf "%s|" "$@" > /dev/stderr; exit 42', "sh", "", "a b\n",
                           input=data)
        assert (done.returncode, done.stdout == data) == (42, True)
        assert done.stderr.endswith(b"|a b\n|")

    def test_a_terminal_resizes_and_takes_ctrl_c(self, sandbox):
        ours, theirs = pty.openpty()
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 24, 81, 0, 0))
        modes = termios.tcgetattr(ours)
        task = sandbox.begin("""
            test -t 0; test -t 1; test -t 2; test "$(ls /proc/self/fd | wc -l)" = 4
            stty size; read -r line; echo "got $line"
            until [ "$(stty size)" = '30 99' ]; do sleep 0.1; done
            exec python3 -Sc 'import signal as s; s.signal(2, s.SIG_DFL); print("resized"); s.pause()'""",
                             stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True,
                             preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
        read_until(ours, b"24 81\r\n")
        os.write(ours, b"hello\r")
        assert read_until(ours, b"got hello\r\n").count(b"hello") == 2
        fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 99, 0, 0))
        read_until(ours, b"resized")
        os.write(ours, b"\x03")
        assert task.wait(BOOT_PATIENCE) == 130
        assert termios.tcgetattr(ours) == modes
        os.close(ours)
        os.close(theirs)

    def test_changes_come_back_but_no_way_out(self, sandbox):
        work, outside = sandbox.work, sandbox.home / "outside"
        write(sandbox.home, {"outside/file": "safe", "out/old": "", "note": "old\n"})
        make_repository(work, {"edit": "old", "gone": "", "dir/deep/file": "moved", "swap/a": "",
                               "fresh/a": "", "same": "", "hooks/pre-push": "", "team.cfg": ""})
        (work / "exit").symlink_to(outside)
        os.link(work / "edit", work / "swap/linked")
        git(work, "config", "core.hooksPath", "hooks")
        git(work, "config", "include.path", "../team.cfg")
        git(work, "remote", "add", "origin", "https://git.test/project.git")
        untouched = (work / "same").stat().st_ino
        done = sandbox.shell(f"""
            evil='touch {outside}/ran'
            echo new > edit; rm gone; git mv dir renamed; cp renamed/deep/file renamed/deep/copy
            rm -r swap fresh; echo file > swap
            mkdir fresh empty; touch fresh/b; rm exit; mkdir exit; echo changed > exit/file
            ln -s renamed/deep inner; ln -s /etc/passwd absolute; ln -s ../outside up; ln -s inner/../.. sly
            echo 1 > suid; chmod 6755 suid; mkfifo fifo || true; head -c 3000000 /dev/zero > big
            mkdir -p src/hooks src/objects .vscode; touch src/hooks/use.js src/config .vscode/tasks.json
            git -c user.name=Task -c user.email=task@example.test commit --quiet --message Move
            git init --quiet nested; git init --quiet --bare bare; git config pull.rebase true
            for folder in .git nested/.git bare; do
                git config --file $folder/config core.fsmonitor "$evil"
                printf '#!/bin/sh\\n%s' "$evil" > $folder/hooks/pre-commit; chmod +x $folder/hooks/pre-commit
            done
            cp -p .git/hooks/pre-commit hooks/; printf '[core]\\nfsmonitor = %s' "$evil" > team.cfg
            git config remote.origin.url https://other.test/project.git; echo ../bare > .git/commondir
            mkdir .git/remotes; echo "URL: ext::$evil" > .git/remotes/old
            rm ~/out/old; echo new > ~/out/new; echo new >> ~/note""",
                             flags=["--mount", "~/out:rw", "--mount", "~/note:rw", "--return-limit", 100])

        assert [(work / name).read_text() for name in ("edit", "renamed/deep/copy", "swap", "exit/file")] == [
            "new\n", "moved", "file\n", "changed\n"]
        assert {path.name for path in work.iterdir()} == {
            ".git", ".vscode", "bare", "big", "edit", "empty", "exit", "fresh", "hooks", "inner", "nested",
            "renamed", "same", "src", "suid", "swap", "team.cfg"}
        assert os.listdir(work / "fresh") == ["b"] and (work / "src/hooks/use.js").exists()
        assert (work / "same").stat().st_ino == untouched and (work / "big").stat().st_size == 3000000
        assert stat.S_IMODE((work / "suid").stat().st_mode) == 0o755
        assert (work / "edit").stat().st_uid == work.stat().st_uid
        assert os.listdir(sandbox.home / "out") == ["new"]
        assert (sandbox.home / "note").read_text() == "old\nnew\n"
        assert git(work, "log", "-1", "--format=%s") == "Move"
        assert git(work, "config", "pull.rebase") == "true"
        assert git(work, "remote", "get-url", "origin") == "https://git.test/project.git"
        for repository in work, work / "nested":
            git(repository, "status")
            git(repository, "commit", "--allow-empty", "--message", "On the host")
        assert "fsmonitor" not in (work / "bare/config").read_text() and not list(work.rglob("pre-commit"))
        assert not (work / ".git/remotes").exists()
        assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "safe"
        for named in ".git/hooks/pre-commit", "core.fsmonitor", "absolute", ".vscode/tasks.json":
            assert named in done.stderr

    def test_the_host_and_the_task_both_commit_and_nothing_is_lost(self, sandbox):
        work = sandbox.work
        sandbox.policy = work / "agent.yaml"
        sandbox.allow()
        write(sandbox.home, {".gitconfig": "[user]\nname = Task\nemail = task@example.test\n"})
        make_repository(work, {"a": "old", "empty/file": "", ".gitignore": "data\n", "data/rows": "1"})
        os.utime(work / "empty/file", (1e9, 1e9))  # git rereads a file as new as its index, and this one goes
        task = sandbox.begin("""git status --short; echo; read -r go
            echo task > a; git commit -qam Task; git tag v1; git clean -qfdx; git gc -q""")
        assert task.stdout.readline() == "\n"
        git(work, "rm", "empty/file")
        git(work, "commit", "--message", "Host")
        summary = task.communicate("\n")[1]

        assert git(work, "log", "--format=%s", "main").split() == ["Host", "Start"], summary
        assert [name for name in ("agent.yaml", "data", "empty") if (work / name).exists()] == ["agent.yaml"]
        assert git(work, "show", "--format=", "--name-status", "v1") == "M\ta"
        assert sandbox.changes("undo").returncode == 0 and (work / "data/rows").read_text() == "1"
        git(work, "merge", summary.partition("git merge ")[2].split()[0])
        assert (work / "a").read_text() == "task\n" and git(work, "fsck", "--no-dangling") == ""

    def test_a_linked_work_tree_commits_and_its_repository_cannot_be_replaced(self, sandbox):
        main = sandbox.home / "main"
        write(sandbox.home, {".gitconfig": "[user]\nname = Task\nemail = task@example.test\n"})
        make_repository(main, {"a": "old"})
        git(main, "worktree", "add", sandbox.home / "side")
        sandbox.shell("echo task > a; git commit -qam Task", flags=["--workdir", sandbox.home / "side"])
        assert git(main, "show", "side:a") == "task" and git(sandbox.home / "side", "status", "--short") == ""
        sandbox.shell("rm -rf .git; git init -q -b main; git add a; git commit -qm Anew",
                      flags=["--workdir", main])
        assert set(git(main, "log", "--branches", "--format=%s").split()) == {"Task", "Start"}

    def test_limits_hold(self, sandbox):
        sandbox.allow(sandbox={"memory": "256MiB", "vcpus": 1, "pids": 12})
        done = sandbox.run("python3", "-Sc", """if True:
            import os, signal
            children = 0
            try:
                while children < 50 and (os.fork() or signal.pause()):
                    children += 1
            finally:
                print(children, len(os.sched_getaffinity(0)), flush=True)
                hoard = [b"x" * 2**24 for _ in range(40)]
                print("unlimited")""")
        children, cpus = map(int, done.stdout.split())
        assert 8 <= children <= 12 and cpus <= self.fewest_cpus
        assert done.returncode in (137, 1), done.stderr

    def test_a_time_out_stops_the_task_and_keeps_its_work(self, sandbox):
        seconds = 5 if self.is_machine else 2
        sandbox.allow(sandbox={"timeout_seconds": seconds})
        done = sandbox.run("sh", "-c", ": > begun; exec sleep 600")
        assert done.returncode == 124 and "time limit" in done.stderr
        assert (sandbox.work / "begun").exists()

    @pytest.mark.parametrize("part", ["launcher", "job", "supervisor", "proxy", "runtime", "keys"])
    def test_nothing_is_left_after_sigkill(self, sandbox, part):
        sandbox.allow("ok.test", sandbox={"memory": "512MiB"})
        task = sandbox.begin("echo; sleep 600", start_new_session=True)
        assert task.stdout.readline() == "\n"
        family, cgroups = descendants(task.pid), sandbox.cgroups()
        children = children_of(task.pid)
        inside = [pid for pid in descendants(children[0]) if is_running(pid)]
        assert cgroups and all(group.exists() for group in cgroups)
        assert str(sandbox.scratch) not in Path("/proc/self/mountinfo").read_text()

        os.kill({"launcher": task.pid, "job": -task.pid, "supervisor": children[0], "proxy": children[2],
                 "runtime": inside[0], "keys": children[-1]}[part], signal.SIGKILL)

        assert task.wait(BOOT_PATIENCE) == (-9 if part in ("launcher", "job") else 125)
        wait_until(lambda: not any(map(is_running, family)), "every process to end")
        assert sandbox.leftovers() == [] and not any(group.exists() for group in cgroups)
