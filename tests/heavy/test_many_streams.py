"""h2load keeps 100 streams open on each of 100 connections."""
import socket
import subprocess

import pytest

from harness import RELEASE_BAILIFF, run, wait_until

REQUESTS = 50_000
MOST_BYTES_A_STREAM = 32 * 1024


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def nghttpd(network, authority, tmp_path):
    (tmp_path / "page").write_bytes(b"a" * 1024)
    leaf = authority.issue("two.test")
    command = ["nghttpd", "--address=127.0.0.1", f"--htdocs={tmp_path}", "443", leaf, leaf]
    with subprocess.Popen(command) as server:
        try:
            wait_until(lambda: listens(443), "nghttpd to listen")
            yield
        finally:
            server.kill()


def test_every_stream_is_answered_and_logged_in_bounded_memory(network, nghttpd, proxy):
    """h2load knows no proxies, so it comes in by the transparent listener."""
    proxy.binary = RELEASE_BAILIFF
    proxy.allow({"host": "two.test", "private": ["127.0.0.1/32"]},
                flags=["--transparent-tls", "127.0.0.1:8443"])
    before = proxy.memory()
    load = run("h2load", "--requests", REQUESTS, "--clients=100", "--max-concurrent-streams=100",
               "--connect-to=127.0.0.1:8443", "https://two.test/page", check=True).stdout
    assert f"{REQUESTS} succeeded, 0 failed, 0 errored" in load and f"{REQUESTS} 2xx" in load, load
    assert f"({REQUESTS * 1024}) data" in load
    assert proxy.memory("VmHWM") - before < 100 * 100 * MOST_BYTES_A_STREAM
    proxy.stop()
    assert len(proxy.events(action="request")) == REQUESTS
