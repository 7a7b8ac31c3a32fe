"""The fixtures of the end-to-end and heavy tests. docs/contributing.md shows them in use."""
import contextlib
import ipaddress
import os
import tempfile
from pathlib import Path

import pytest

from harness.authority import Authority
from harness.console import Console
from harness.dns import Dns
from harness.git import GitServer, Repo
from harness.greeter import Greeter
from harness.network import own_network
from harness.origin import Origin
from harness.process import run
from harness.proxy import Proxy
from harness.sandbox import Sandbox
from harness.skips import pytest_runtest_makereport, pytest_terminal_summary  # noqa: F401

pytest.register_assert_rewrite("harness.container_suite", "harness.sandbox_network", "harness.sandbox_suite",
                               "harness.sharing_suite",
                               "harness.snapshot_suite")


@pytest.fixture(autouse=True)
def isolation(request, tmp_path_factory, monkeypatch):
    """Gives each test a home folder, and enters `network` before any other fixture opens a socket."""
    monkeypatch.setenv("TEST_HOME", str(tmp_path_factory.mktemp("home")))
    if "network" in request.fixturenames:
        request.getfixturevalue("network")


@pytest.fixture
def network():
    """The test, and all it starts, runs in a network namespace of its own with no uplink."""
    with own_network() as namespace:
        yield namespace


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """The CA of the test origins, which proxies are given as --upstream-ca."""
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def dns():
    with contextlib.closing(Dns()) as server:
        yield server


@pytest.fixture
def open_origins():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_origin(authority, open_origins):
    """Starts an Origin. `tls` is True for a good certificate, or an SSLContext."""
    def start(host="ok.test", tls=False, **options):
        context = authority.server_context(host) if tls is True else tls or None
        return open_origins.enter_context(contextlib.closing(Origin(host, context, **options)))
    return start


@pytest.fixture
def origin(new_origin):
    return new_origin("ok.test")


@pytest.fixture
def tls_origin(new_origin):
    return new_origin("secure.test", tls=True)


@pytest.fixture
def new_greeter(open_origins):
    """Starts a plain TCP server that speaks first."""
    def start(greeting, address="127.0.0.1", port=0):
        return open_origins.enter_context(contextlib.closing(Greeter(greeting, address, port)))
    return start


@pytest.fixture
def public_origin(network, new_origin, dns):
    """Starts an origin on port 443 of an address that the guard takes for public."""
    def start(host):
        address = network.add_address(str(ipaddress.ip_address(network.PUBLIC_IPV4) + len(dns.records)))
        dns.records[host] = [address]
        return new_origin(host, tls=True, address=address, port=443)
    return start


@pytest.fixture(params=["http", "https"])
def any_origin(request, new_origin):
    """Runs the test once with each scheme."""
    return new_origin("ok.test", tls=request.param == "https")


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mounted = run("mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "none", disk)
    if mounted.returncode != 0:
        pytest.skip(f"a small file system needs root: {mounted.stderr}")
    yield disk
    run("umount", "--lazy", disk, check=True)


@pytest.fixture
def new_proxy(tmp_path_factory, dns, authority, open_origins):
    with contextlib.ExitStack() as stack:
        def make():
            made = Proxy(tmp_path_factory.mktemp("proxy"), dns, authority)
            stack.callback(made.stop)
            return made
        yield make
        open_origins.close()  # first, or a proxy would drain streams that they hold open


@pytest.fixture
def proxy(new_proxy):
    """A Proxy, for the test to `start` or `allow`."""
    return new_proxy()


@pytest.fixture
def console(proxy, tmp_path):
    """A Console on the state folder of `proxy`, for the test to `start`."""
    made = Console(tmp_path, proxy.state)
    yield made
    made.stop()


@pytest.fixture
def git_server(new_origin, tmp_path_factory):
    return GitServer(new_origin("git.test", tls=True), tmp_path_factory.mktemp("git"))


@pytest.fixture
def repo(git_server, tmp_path_factory):
    return Repo(tmp_path_factory.mktemp("repo"), git_server)


@pytest.fixture
def sandbox(dns, authority):
    """Runs `bailiff run` on the namespace back end, in a folder that another user can be given."""
    if os.geteuid() != 0:
        pytest.skip("the tests' own namespaces and cgroups need root")
    with tempfile.TemporaryDirectory(prefix="bailiff-test-") as folder:
        made = Sandbox(Path(folder), dns, authority, "--isolation", "namespace")
        yield made
        made.stop()
