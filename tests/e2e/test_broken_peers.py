"""Ambiguous framing from a client, and origins that fail."""
import socket

import pytest

from harness import Response, request_bytes, wait_until

GET = "GET {url} HTTP/1.1\r\n{host}"
POST = "POST {url} HTTP/1.1\r\n{host}"
CHUNKS = "3\r\nabc\r\n0\r\n\r\n"
AMBIGUOUS = {
    "length and chunks": POST + "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n",
    "length and an empty coding": POST + "Transfer-Encoding:\r\nContent-Length: 0\r\n\r\n",
    "two lengths": POST + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "a signed length": POST + "Content-Length: +2\r\n\r\nab",
    "a length past 64 bits": POST + "Content-Length: 18446744073709551618\r\n\r\nab",
    "chunked not last": POST + "Transfer-Encoding: chunked, gzip\r\n\r\n" + CHUNKS,
    "chunked twice": POST + "Transfer-Encoding: chunked, chunked\r\n\r\n" + CHUNKS,
    "chunks in HTTP/1.0": "POST {url} HTTP/1.0\r\n{host}Transfer-Encoding: chunked\r\n\r\n" + CHUNKS,
    "a bad chunk size": POST + "Transfer-Encoding: chunked\r\n\r\n0x" + CHUNKS,
    "a space before the colon": POST + "Content-Length : 2\r\n\r\nab",
    "a folded header": GET + "X-Long: a\r\n b\r\n\r\n",
    "a bare line feed": GET + "X-One: a\nX-Two: b\r\n\r\n",
    "NUL in a header": GET + "X-One: a\0b\r\n\r\n",
    "no Host": "GET {url} HTTP/1.1\r\n\r\n",
    "two Hosts": GET + "{host}\r\n",
    "HTTP/0.9": "GET {url}\r\n\r\n",
    "RTSP": "GET {url} RTSP/1.0\r\n{host}\r\n",
}


def test_ambiguous_framing_is_a_400_and_a_closed_connection(proxy, origin, dns):
    proxy.allow(origin)
    follower = request_bytes("GET", origin.url + "/smuggled", origin.authority)
    for name, template in AMBIGUOUS.items():
        text = template.format(url=origin.url + "/", host=f"Host: {origin.authority}\r\n")
        with proxy.client() as client:
            response = client.send(text.encode() + follower).response()
            assert (response.status, response.reason) == (400, "bad_request"), name
            assert client.rest() == b"", name
    assert origin.received == b""


def test_an_endless_head_is_refused(proxy, origin):
    response = proxy.allow(origin).get(origin.url + "/", {"X-Padding": "a " * 150_000})
    assert response.reason in ("bad_request", "limit_exceeded")
    assert origin.connections == []


def test_a_client_that_leaves_mid_body_completes_no_request(proxy, origin):
    proxy.allow(origin)
    with proxy.client() as client:
        framing = {"Transfer-Encoding": "chunked"}
        client.send(request_bytes("POST", origin.url + "/", origin.authority, framing))
        client.send(b"30000\r\n" + b"some words, " * 0x4000 + b"\r\n")
        wait_until(lambda: origin.received, "the body to start")
    wait_until(lambda: origin.connections[0].closed, "the origin's connection to close")
    assert origin.requests == []
    assert proxy.event(action="request")["event"]["outcome"] == "failure"


def test_an_origin_that_is_down_is_a_502(proxy):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        authority = f"down.test:{not_listening.getsockname()[1]}"
        response = proxy.allow({"host": authority, "private": ["127.0.0.1/32"]}).get(f"http://{authority}/")
    assert (response.status, response.reason) == (502, "upstream_error")
    assert "error=connection_refused" in response.headers["Proxy-Status"]


def send_and_close(data):
    def answer(request):
        yield data
        request.connection.shut()
    return answer


def test_a_broken_answer_is_a_502(proxy, origin):
    proxy.allow(origin)
    for data in [b"", b"SSH-2.0-server\r\n", b"HTTP/1.1 200 OK\r\nContent-",
                 b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab"]:
        origin.fallback = send_and_close(data)
        response = proxy.get(origin.url + "/")
        assert (response.status, response.reason) == (502, "upstream_error"), data


def test_an_answer_cut_short_never_looks_whole(proxy, origin):
    proxy.allow(origin)
    for cut in [b"Content-Length: 9\r\n\r\nhalf", b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]:
        origin.fallback = send_and_close(b"HTTP/1.1 200 OK\r\n" + cut)
        with pytest.raises((EOFError, ConnectionError)):
            proxy.get(origin.url + "/")


def test_an_answer_nobody_asked_for_goes_to_no_client(proxy, origin):
    origin.routes["/twice"] = lambda _: [Response(200, "first").head() + b"first" + Response(418).head()]
    proxy.allow(origin, flags=["--workers", 1])
    assert proxy.get(origin.url + "/twice").text == "first"
    assert proxy.get(origin.url + "/").text == origin.GREETING


def test_an_answer_that_comes_before_the_upload_ends_is_relayed(proxy, new_origin):
    origin = new_origin(record=False)

    def refuse_early(request):
        yield Response(413).head()
        origin.closing.wait()

    origin.fallback = refuse_early
    client = proxy.allow(origin).client()
    client.send(request_bytes("POST", origin.url + "/", origin.authority, {"Content-Length": 9_000_000}))
    assert client.send(b"some words, " * 10_000).response().status == 413
