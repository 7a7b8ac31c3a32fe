"""What peers do cannot make the proxy keep descriptors or buffer without end."""
import contextlib
import socket
import time

from harness import PATIENCE, RELEASE_BAILIFF, Response, request_bytes, wait_until
from harness.faults import reset
from harness.origin import readable

MIB = 1 << 20
BLOCK = (b"some words, " * MIB)[:MIB]
# Well above the kernel's socket buffers, and well below what the tests offer.
MOST_IN_FLIGHT = 64


def test_ten_thousand_aborted_connections_leave_nothing_behind(proxy, origin, tls_origin):
    proxy.binary = RELEASE_BAILIFF
    proxy.allow(origin, tls_origin)
    connect = request_bytes("CONNECT", tls_origin.authority, tls_origin.authority)
    upload = request_bytes("POST", origin.url + "/", origin.authority, {"Content-Length": 999})
    stages = [b"", upload[:20], upload + b"some", connect, connect + b"\x16\x03\x01\x02\x00\x01"]

    def abort(count):
        for number in range(count):
            reset(proxy.client().send(stages[number % len(stages)]).socket)
            if number % 100 == 0:  # lets the proxy catch up, and reaches a later stage
                reset(proxy.tunnel(tls_origin).socket)

    descriptors = proxy.descriptors()
    abort(1000)
    memory = proxy.memory()
    abort(10_000)
    wait_until(lambda: proxy.descriptors() <= descriptors, "the descriptors to be closed")
    assert proxy.memory() - memory < 4 * MIB
    assert proxy.get(origin.url + "/").status == 200


def blocks_until_stalled(sock):
    """How many blocks the socket takes before it stays full."""
    sock.settimeout(1)
    for count in range(4 * MOST_IN_FLIGHT):
        try:
            sock.sendall(BLOCK)
        except TimeoutError:
            break
    return count


def test_a_client_that_does_not_read_stalls_the_origin(proxy, any_origin):
    sent = []

    def flood(request):
        yield Response(200, headers={"Content-Length": 1024 * MIB}).head()
        sent.append(blocks_until_stalled(request.connection.socket))

    any_origin.fallback = flood
    client = proxy.allow(any_origin).tunnel(any_origin).send(request_bytes("GET", "/", any_origin.authority))
    assert wait_until(lambda: sent)[0] < MOST_IN_FLIGHT
    client.response_head()
    assert client.reader.exactly(sent[0] * MIB) == BLOCK * sent[0]


def test_an_origin_that_does_not_read_stalls_the_client(proxy, new_origin):
    origin = new_origin(record=False)
    origin.fallback = lambda _: origin.closing.wait() and []
    proxy.binary = RELEASE_BAILIFF  # quick enough that only the origin can be what stalls it
    client = proxy.allow(origin, limits={"request_bytes": "2GiB"}).client()
    client.send(request_bytes("POST", origin.url + "/", origin.authority, {"Content-Length": 1024 * MIB}))
    assert blocks_until_stalled(client.socket) < MOST_IN_FLIGHT


def test_clients_past_the_cap_are_not_served_until_one_leaves(proxy, origin):
    proxy.allow(origin, flags=["--max-connections", 4, "--workers", 1])
    request = request_bytes("GET", origin.url + "/", origin.authority)
    served = [proxy.client() for _ in range(4)]
    assert [client.send(request).response().status for client in served] == [200] * 4
    with proxy.client() as extra:
        readable(extra.send(request).socket, timeout=300)
        assert len(origin.requests) == 4
    served[0].close()

    def is_served():
        with contextlib.suppress(OSError, EOFError):
            return proxy.get(origin.url + "/").status == 200

    wait_until(is_served, "room for one more")


def test_trickled_bytes_do_not_put_off_a_deadline(proxy, tls_origin):
    proxy.allow(tls_origin, flags=["--head-timeout", 1])
    head, hello = proxy.client().send("GET http://ok.test/"), proxy.client()
    hello.connect(tls_origin.authority)
    hello.send(b"\x16\x03\x01\x20\x00\x01\x00\x1f\xfc\x03\x03")
    inner = proxy.tunnel(tls_origin).send("GET /")
    silent = proxy.client()
    deadline = time.monotonic() + PATIENCE
    trickling = [head, hello, inner]
    while trickling := [client for client in trickling if is_open(client)]:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert b" 200 " not in silent.rest()


def is_open(client):
    try:
        return bool(client.send("a"))
    except OSError:
        return False


def test_waiting_for_an_origin_has_only_the_idle_time_out(proxy, origin):
    def slow(request):
        time.sleep(1.5)
        yield Response(200, headers={"Content-Length": 4}).head() + b"la"
        time.sleep(1.5)
        yield b"te"

    origin.fallback = slow
    proxy.allow(origin, flags=["--head-timeout", 1, "--connect-timeout", 1])
    assert proxy.get(origin.url + "/").text == "late"


def test_an_origin_that_never_answers_is_a_504(proxy, origin):
    origin.fallback = lambda _: origin.closing.wait() and []
    with socket.create_server(("127.0.0.1", 0)) as mute:
        no_handshake = f"ok.test:{mute.getsockname()[1]}"
        proxy.allow(origin, origin.rule(host=no_handshake),
                    flags=["--idle-timeout", 1, "--connect-timeout", 1])
        for url in (origin.url, f"https://{no_handshake}"):
            response = proxy.get(url + "/")
            assert (response.status, response.reason) == (504, "upstream_error"), url


def test_term_lets_an_open_exchange_finish(proxy, origin):
    def answer_after_term(request):
        proxy.process.terminate()
        wait_until(lambda: socket.socket().connect_ex(proxy.address), "the listener to close")
        return Response(200, "drained")

    origin.fallback = answer_after_term
    assert proxy.allow(origin).get(origin.url + "/").text == "drained"
    assert proxy.process.wait(PATIENCE) == 0
    assert len(proxy.events(action="request")) == 1
