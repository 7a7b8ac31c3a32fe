"""The sandbox suite on gVisor and on booted virtual machines, with an image built here."""
import json
import os
import shutil
from pathlib import Path

import pytest

from harness import bailiff, run
from harness.container_suite import ContainerSuite
from harness.live_suite import LiveSuite
from harness.sandbox import Sandbox, descendants, is_running
from harness.sandbox_suite import Suite, write
from harness.secrets_suite import SecretsSuite
from harness.sharing_suite import SharingSuite
from harness.snapshot_suite import SnapshotSuite

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the tests' own namespaces and cgroups need root")
# BAILIFF_TEST_RUNTIMES names a folder with another runsc or Firecracker to try.
RUNTIMES = os.environ.get("BAILIFF_TEST_RUNTIMES", "/usr/local/bin")
PATH = f"{RUNTIMES}:/usr/local/sbin:/usr/bin:/bin:/usr/sbin:/sbin"
FIRST_SANDBOX_USER = 0x70000000
CAP_SYS_PTRACE = 1 << 19  # for the platform of Debian 12's runsc, and only within its user namespace


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Shared by the workers, of which one builds the image. BAILIFF_TEST_CACHE keeps it between runs."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    env = {"XDG_CACHE_HOME": os.environ.get("BAILIFF_TEST_CACHE", shared / "cache")}
    built = bailiff("image", "build", "--package", "tree", env=env, timeout=1200, cap=None)
    assert built.returncode == 0, built.stderr
    return env


@pytest.fixture
def new_sandbox(tmp_path, dns, authority):
    made = []

    def make(isolation, **env):
        made.append(Sandbox(tmp_path, dns, authority, "--isolation", isolation))
        made[0].env.update(PATH=PATH, **env)
        return made[0]
    yield make
    for sandbox in made:
        sandbox.stop()


class TestGvisor(Suite, ContainerSuite, LiveSuite, SecretsSuite, SharingSuite):
    pings = False
    fewest_cpus = 2  # that it ever shows; the cgroup holds it to its share

    @pytest.fixture
    def sandbox(self, new_sandbox):
        return new_sandbox("gvisor")

    @pytest.mark.parametrize("flags", [[], ["--as-root"]])
    def test_no_part_of_it_is_the_hosts_root_and_its_kernel_has_no_rights_over_files(self, sandbox, flags):
        task = sandbox.allow("ok.test").begin("echo; read -r go; echo new > file", flags=flags)
        assert task.stdout.readline() == "\n"
        parts = {}
        for process in (Path(f"/proc/{pid}") for pid in descendants(task.pid) if is_running(pid)):
            status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
            parts[os.path.basename((process / "cmdline").read_text().split("\0")[0])] = status

        for name in "runsc", "runsc-gofer", "runsc-sandbox":
            ids = (parts[name]["Uid"] + parts[name]["Gid"] + parts[name]["Groups"]).split()
            assert min(map(int, ids)) > FIRST_SANDBOX_USER
        assert int(parts["runsc-sandbox"]["CapPrm"], 16) & ~CAP_SYS_PTRACE == 0
        task.communicate("go\n")
        assert (sandbox.work / "file").read_text() == "new\n"


class Machine(Suite, ContainerSuite, LiveSuite, SecretsSuite, SharingSuite, SnapshotSuite):
    is_machine = True

    def test_the_guest_has_its_size_and_its_packages(self, sandbox):
        done = sandbox.shell("head -1 /proc/meminfo; tree --version")
        assert 1.8 < int(done.stdout.split()[1]) / 2**20 < 2

    def test_root_can_write_more_to_the_system_than_fits_in_memory(self, sandbox):
        done = sandbox.allow(sandbox={"memory": "256MiB"}).shell(
            "head -c 300M /dev/zero > /usr/large; stat -c %s /usr/large", flags=["--as-root"])
        assert int(done.stdout) == 300 * 2**20


class TestQemu(Machine):
    @pytest.fixture
    def sandbox(self, new_sandbox, cache):
        return new_sandbox("qemu", **cache)

    def test_emulation_is_named_and_never_passes_for_a_microvm(self, sandbox):
        emulates = "no security boundary" in sandbox.shell("true").stderr
        done = sandbox.allow(sandbox={"isolation": "microvm"}).run("true")
        assert done.returncode == (125 if emulates else 0)
        del sandbox.flags[-2:]
        taken = sandbox.allow().shell("true").stderr.split()[-1]
        assert taken in (["gvisor"] if emulates else ["firecracker", "qemu"])


class TestServedFolder:
    """The suite's tests of what the task sees and changes, where the work folder is too large to copy."""
    test_changes = Suite.test_changes_come_back_but_no_way_out
    test_commits = Suite.test_the_host_and_the_task_both_commit_and_nothing_is_lost
    test_hidden_files = Suite.test_the_task_is_unprivileged_and_sees_nothing_of_the_hosts
    test_secrets = SecretsSuite.test_the_work_folders_secrets_stay_out_and_survive_an_edit

    @pytest.fixture
    def sandbox(self, new_sandbox, cache):
        sandbox = new_sandbox("qemu", **cache)
        write(sandbox.work, {f".git/ballast/{number}": "" for number in range(101)})
        return sandbox

    def test_files_are_still_served_after_the_guest_has_forgotten_thousands_at_once(self, sandbox):
        """As it does when it is short of memory."""
        write(sandbox.work, {f"many/{number}": "kept" for number in range(8000)})
        sandbox.shell("ls many >/dev/null; echo 2 >/proc/sys/vm/drop_caches; cp many/7 copy",
                      flags=["--as-root"])
        assert (sandbox.work / "copy").read_text() == "kept"


class TestFirecracker(Machine):
    @pytest.fixture(scope="class")
    def working(self, request):
        if not shutil.which("firecracker", path=PATH):
            pytest.skip("Firecracker is not installed")
        env = request.getfixturevalue("cache")
        checks = json.loads(bailiff("doctor", "--json", env={**env, "PATH": PATH}).stdout)["checks"]
        if not checks[0]["works"]:
            pytest.skip(checks[0]["detail"])
        return env

    @pytest.fixture
    def sandbox(self, new_sandbox, working):
        return new_sandbox("firecracker", **working)

    def test_more_cpus_than_it_can_have_are_refused(self, sandbox):
        done = sandbox.allow(sandbox={"vcpus": 33}).run("true")
        assert done.returncode == 125 and "at most 32" in done.stderr


def test_the_jailer_starts_in_the_sandboxes_network_and_is_given_no_path_to_it(new_sandbox, cache, tmp_path):
    """The jailer of 1.16.0 opens --netns without following links, so it could not open one under /proc.
    This one stands in for it, and fails with what it was given."""
    programs = tmp_path / "programs"
    programs.mkdir()
    for name in "jailer", "firecracker":
        (programs / name).write_text('#!/bin/sh\necho "$@" $(ip -brief link show tap0) >&2\n')
        (programs / name).chmod(0o755)
    (tmp_path / "cpuinfo").write_text("flags : vmx\n")
    if not os.path.exists("/dev/kvm"):
        pytest.skip("there is no /dev/kvm")
    sandbox = new_sandbox("firecracker", **cache).allow("ok.test")

    with_vmx = f'mount --bind {tmp_path}/cpuinfo /proc/cpuinfo && exec "$@"'
    done = run("unshare", "--mount", "sh", "-c", with_vmx, "sh", *sandbox.command(["true"]),
               env={**sandbox.env, "PATH": f"{programs}:{PATH}"}, cwd=sandbox.work)

    assert "--chroot-base-dir" in done.stderr and "config.json tap0 " in done.stderr
    assert "--netns" not in done.stderr


def test_an_image_is_built_once(cache):
    again = bailiff("image", "build", "--package", "tree,tree", env=cache)
    assert again.stderr == "" and os.path.exists(f"{again.stdout.strip()}/vmlinux")
    assert "not the name" in bailiff("image", "build", "--package", "a b", env=cache).stderr


def test_a_runtime_that_hangs_is_passed_over_at_the_trials_limit(tmp_path):
    (tmp_path / "runsc").write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    (tmp_path / "runsc").chmod(0o755)
    (tmp_path / "bwrap").symlink_to(shutil.which("bwrap"))
    report = json.loads(bailiff("doctor", "--json", env={"PATH": tmp_path}, timeout=100).stdout)
    assert report["auto"] == "namespace" and "did not answer in time" in report["checks"][2]["detail"]


def test_a_mounted_agent_gets_its_settings_in_a_virtual_machine(cache, new_sandbox):
    sandbox = new_sandbox("qemu", **cache, OPENAI_API_KEY="key-" + os.urandom(24).hex())
    write(sandbox.home, {"codex": '#!/bin/sh\ncat ~/.codex/AGENTS.md ~/.codex/auth.json; echo "$@"\n',
                         ".codex/AGENTS.md": "rules\n"})
    (sandbox.home / "codex").chmod(0o755)
    done = sandbox.run("exec", "a b", flags=["--agent", "codex", "--mount", "~/codex:/usr/local/bin/codex"])
    assert done.stdout.startswith('rules\n{"auth_mode"') and done.stdout.endswith("exec a b\n"), done.stderr
    assert sandbox.env["OPENAI_API_KEY"] not in done.stdout and "keeps no history" in done.stderr
