"""Bailiff behind another proxy: a real Squid, and another Bailiff."""
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import bailiff, clean_environment, fresh_github_token, wait_until

SQUID_CONFIG = """
http_port 127.0.0.1:{port}
pid_filename none
pinger_enable off
netdb_filename none
cache deny all
cache_log {folder}/cache.log
access_log stdio:{folder}/access.log
hosts_file {folder}/hosts
dns_nameservers 127.0.0.1
visible_hostname squid.test
auth_param basic program /usr/lib/squid/basic_ncsa_auth {folder}/passwords
acl known proxy_auth REQUIRED
http_access allow known
http_access deny all
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Squid:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        folder.chmod(0o777)
        hashed = subprocess.check_output(["openssl", "passwd", "-apr1", "p@ss word"], text=True)
        (folder / "passwords").write_text(f"corp:{hashed}")
        (folder / "hosts").write_text("127.0.0.1 ok.test secure.test inner.test\n")
        (folder / "squid.conf").write_text(SQUID_CONFIG.format(port=self.port, folder=folder))
        self.process = subprocess.Popen(["squid", "-N", "-n", f"t{self.port}", "-f", folder / "squid.conf"],
                                        env=clean_environment())
        self.url = f"http://corp:p%40ss%20word@127.0.0.1:{self.port}"

    def saw(self, request):
        log = self.folder / "access.log"
        return wait_until(lambda: request in log.read_text(), f"Squid to log {request}")


@pytest.fixture(scope="module")
def squid():
    squid = Squid(Path(tempfile.mkdtemp()))  # Squid gives up root, and cannot enter pytest's folders
    try:
        wait_until(lambda: listens(squid.port), "Squid to listen")
        yield squid
    finally:
        squid.process.kill()
        squid.process.wait()
        shutil.rmtree(squid.folder)
        for segment in Path("/dev/shm").glob(f"t{squid.port}-*"):
            segment.unlink()


def test_squid_is_asked_for_the_address_that_was_checked(proxy, squid, origin, tls_origin):
    proxy.allow(origin, tls_origin, flags=["--upstream-proxy", squid.url])
    for each in (origin, tls_origin):
        assert proxy.get(each.url).text == each.GREETING
        assert each.requests[0].headers["Host"] == each.authority
        assert "Proxy-Authorization" not in each.requests[0].headers
    assert proxy.post(tls_origin.url, fresh_github_token()).reason == "secret_found"
    event = proxy.event({"destination.domain": "ok.test"})
    assert f"127.0.0.1:{squid.port}" in str(event) and event["destination"]["ip"] == "127.0.0.1"
    proxy.stop()  # Squid logs a tunnel at its end
    assert "p@ss" not in proxy.log.read_text() + proxy.stderr
    assert squid.saw(f"CONNECT 127.0.0.1:{origin.port}") and squid.saw(f"CONNECT 127.0.0.1:{tls_origin.port}")


def test_by_name_the_address_guard_still_holds(proxy, squid, origin, tls_origin, new_origin):
    private = new_origin("inner.test")
    proxy.allow(origin, tls_origin.rule(inspect=False), private.authority,
                flags=["--upstream-proxy", squid.url, "--upstream-target", "name"])
    assert proxy.post(origin.url + "/named", b"body").status == 200 and origin.requests[0].body == b"body"
    assert proxy.run("curl", "-s", "--cacert", proxy.defaults["--upstream-ca"], tls_origin.url).stdout
    assert proxy.get(private.url).reason == "private_address" and not private.connections
    assert squid.saw(f"POST {origin.url}/named") and squid.saw(f"CONNECT {tls_origin.authority}")


def test_unresolved_names_need_saying_and_show_in_the_log(new_proxy, squid, tls_origin, dns):
    dns.records["secure.test"] = []
    refusal = new_proxy().allow(tls_origin, flags=["--upstream-proxy", squid.url]).get(tls_origin.url)
    assert refusal.status == 502 and "--upstream-target unresolved" in refusal.text
    asked = len(dns.questions)
    flags = ["--upstream-proxy", squid.url, "--upstream-target", "unresolved"]
    proxy = new_proxy().allow(tls_origin, flags=flags)
    assert proxy.get(tls_origin.url).status == 200 and len(dns.questions) == asked
    event = proxy.event(action="request")
    assert re.search("unresolved': True", str(event)) and "ip" not in event["destination"]


@pytest.mark.parametrize("target", ["address", "name"])
def test_a_wrong_password_is_a_502_that_says_so(proxy, squid, origin, target):
    proxy.allow(origin, flags=["--upstream-proxy", f"127.0.0.1:{squid.port}", "--upstream-target", target])
    answer = proxy.get(origin.url)
    assert answer.status == 502 and "password" in answer.text and not origin.connections


@pytest.mark.parametrize("bypass, is_direct", [
    ("ok.test", True), ("a.example, .TEST", True), ("127.0.0.0/8", True), ("k.test,10.0.0.0/8", False)])
def test_the_bypass_list(proxy, origin, new_origin, bypass, is_direct):
    upstream = new_origin("upstream.test")
    proxy.allow(origin, flags=["--upstream-proxy", upstream.authority, "--upstream-bypass", bypass,
                               "--upstream-target", "name"])
    proxy.get(origin.url)
    assert (len(origin.requests), len(upstream.requests)) == (is_direct, not is_direct)


def test_the_environment_is_not_picked_up_in_silence(proxy, origin, new_origin):
    upstream = new_origin("upstream.test")
    proxy.start({"egress": {"allow": [origin.rule()]}},
                env={"HTTPS_PROXY": upstream.url, "http_proxy": upstream.url})
    assert proxy.get(origin.url).status == 200 and not upstream.connections
    assert "--upstream-proxy" in proxy.stderr


def test_an_upstream_proxy_behind_tls(new_proxy, tls_origin):
    port = free_port()
    outer = new_proxy().allow(tls_origin.rule(inspect=False),
                              flags=["--listen-tls", f"127.0.0.1:{port}"])
    proxy = new_proxy().allow(tls_origin, flags=[
        "--upstream-proxy", f"https://outer.test:{port}", "--upstream-target", "name",
        "--upstream-ca", outer.ca, "--upstream-ca", outer.defaults["--upstream-ca"]])
    assert proxy.get(tls_origin.url).text == tls_origin.GREETING


def test_loops_are_detected(new_proxy, origin):
    def start(port, upstream):
        return new_proxy().allow(origin, flags=["--listen", f"127.0.0.1:{port}", "--upstream-target", "name",
                                                "--upstream-proxy", f"127.0.0.1:{upstream}"])
    own, first, second = free_port(), free_port(), free_port()
    start(second, first)
    for proxy in (start(own, own), start(first, second)):
        answer = proxy.get(origin.url)
        assert answer.status >= 500 and "loop" in answer.text
    assert not origin.connections


def test_a_bad_url_does_not_show_its_password(tmp_path):
    done = bailiff("serve", "--state", tmp_path, "--upstream-proxy", "socks5://user:hidden@host:1080")
    assert done.returncode == 2 and "--upstream-proxy" in done.stderr and "hidden" not in done.stderr
