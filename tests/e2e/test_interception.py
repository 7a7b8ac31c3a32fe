"""TLS towards clients and origins, and opaque tunnels."""
import random
import socket
import ssl
import stat
import time

import pytest
from cryptography import x509

from harness import Response, run
from harness.authority import Authority


def test_the_ca_is_made_once_and_its_key_is_private(proxy, tls_origin):
    ca = proxy.allow(tls_origin).ca.read_text()
    keys = [path for path in proxy.state.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]
    assert keys and proxy.ca not in keys
    assert {stat.S_IMODE(path.stat().st_mode) for path in keys} == {0o600}
    proxy.stop()
    assert proxy.allow(tls_origin).ca.read_text() == ca
    assert proxy.get(tls_origin.url + "/").status == 200


def test_the_operators_own_ca_signs_the_leaves(proxy, tls_origin, tmp_path):
    own = Authority(tmp_path)
    client = proxy.allow(tls_origin, flags=["--ca-cert", own.path, "--ca-key", own.key_path]).client()
    client.connect(tls_origin.authority)
    client.start_tls(ssl.create_default_context(cafile=own.path), tls_origin.host)
    assert client.request("GET", "/", tls_origin.authority).status == 200


def test_leaves_are_strictly_valid_even_on_a_clock_an_hour_behind(proxy, new_origin, tmp_path):
    long_name = f"{'a' * 40}.{'b' * 34}.test"
    origins = [new_origin(host, tls=True) for host in ("ok.test", long_name, "127.0.0.1")]
    proxy.allow(*origins)
    for origin in origins:
        client = proxy.tunnel(origin)
        assert client.request("GET", "/", origin.authority).status == 200
        (tmp_path / "leaf.pem").write_text(ssl.DER_cert_to_PEM_cert(client.socket.getpeercert(True)))
        run("openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-attime", int(time.time()) - 3600,
            "-CAfile", proxy.ca, tmp_path / "leaf.pem", check=True)
    assert [origin.connections[0].server_name for origin in origins] == ["ok.test", long_name, None]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_each_version_works_on_both_sides_and_resumes(proxy, authority, new_origin, version):
    server = authority.server_context("ok.test")
    origin = new_origin(tls=server)
    context = proxy.allow(origin).tls_context()
    for side in (server, context):
        side.minimum_version = side.maximum_version = version
    session = None
    for turn in range(4):
        with proxy.client() as client:
            client.connect(origin.authority)
            client.start_tls(context, origin.host, session=session)
            assert client.request("GET", "/", origin.authority).status == 200
            assert client.socket.session_reused == (turn > 0)
            session = client.socket.session


def test_a_hello_that_comes_byte_by_byte_is_understood(proxy, tls_origin):
    client = proxy.allow(tls_origin).client()
    client.connect(tls_origin.authority)
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = proxy.tls_context().wrap_bio(incoming, outgoing, server_hostname=tls_origin.host)
    while not tls.version():
        try:
            tls.do_handshake()
        except ssl.SSLWantReadError:
            for byte in outgoing.read():
                client.send([byte])
                time.sleep(0.0001)
            incoming.write(client.socket.recv(1 << 16) or pytest.fail("the proxy closed the connection"))
    assert ("DNS", tls_origin.host) in tls.getpeercert()["subjectAltName"]


def test_an_origin_that_does_not_verify_gets_no_request(proxy, authority, new_origin, tmp_path):
    only_elsewhere = x509.NameConstraints([x509.DNSName("elsewhere.test")], None)
    cases = {
        "--upstream-ca": Authority(tmp_path).server_context("ok.test"),
        "expired": authority.server_context("ok.test", days=(-9, -2)),
        "name": authority.server_context("other.test"),
        "constraints": Authority(tmp_path, authority, [(only_elsewhere, False)]).server_context("ok.test"),
    }
    origins = {cause: new_origin(tls=context) for cause, context in cases.items()}
    proxy.allow(*origins.values())
    for cause, origin in origins.items():
        response = proxy.get(origin.url + "/")
        assert (response.status, response.reason) == (502, "upstream_error"), cause
        assert "certificate" in response.text and cause in response.text
        assert origin.received == b""


def test_the_systems_roots_are_trusted_beside_upstream_ca(proxy, tls_origin, new_origin, tmp_path):
    system = Authority(tmp_path)
    public = new_origin(tls=system.server_context("ok.test"))
    proxy.start({"egress": {"allow": [public.rule(), tls_origin.rule()]}}, env={"SSL_CERT_FILE": system.path})
    assert proxy.get(public.url + "/").status == proxy.get(tls_origin.url + "/").status == 200


def test_a_client_that_distrusts_the_ca_is_logged_and_gets_no_tunnel(proxy, authority, tls_origin):
    done = proxy.allow(tls_origin).run("curl", "--cacert", authority.path, tls_origin.url)
    assert done.returncode == 60
    assert "inspect" in str(proxy.event(reason="client_tls_failed"))
    assert tls_origin.connections == []


def test_an_opaque_tunnel_carries_the_origins_own_tls(proxy, authority, tls_origin):
    body = random.Random(2).randbytes(3_000_000)
    tls_origin.fallback = lambda request: Response(200, request.body)
    with proxy.allow(tls_origin.rule(inspect=False)).client() as client:
        client.connect(tls_origin.authority)
        client.start_tls(ssl.create_default_context(cafile=authority.path), tls_origin.host)
        assert client.request("POST", "/", tls_origin.authority, body=body).body == body
    assert proxy.event(action="tunnel")["bailiff"]["inspected"] is False
    assert proxy.events(action="stream_opened")


def test_an_opaque_tunnel_still_needs_a_matching_sni(proxy, authority, tls_origin):
    client = proxy.allow(tls_origin.rule(inspect=False)).client()
    client.connect(tls_origin.authority)
    with pytest.raises(OSError):
        client.start_tls(ssl.create_default_context(cafile=authority.path), "fronted.test")
    proxy.event(reason="host_mismatch")
    assert not any(connection.server_name for connection in tls_origin.connections)


def test_an_opaque_tunnel_lets_the_server_speak_first_and_passes_a_half_close(proxy):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(30)
        authority = f"ok.test:{listener.getsockname()[1]}"
        client = proxy.allow({"host": authority, "private": ["127.0.0.1/32"], "inspect": False}).client()
        assert client.connect(authority).status == 200
        with listener.accept()[0] as server:
            server.sendall(b"220 ready\r\n")
            assert client.reader.line() == "220 ready"
            client.send("QUIT\r\n").socket.shutdown(socket.SHUT_WR)
            assert server.recv(99, socket.MSG_WAITALL) == b"QUIT\r\n"
            server.sendall(b"221 bye\r\n")
        assert client.rest() == b"221 bye\r\n"
