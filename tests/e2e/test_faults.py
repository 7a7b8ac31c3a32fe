"""Peers that stall, reset and vanish at each stage, and a proxy that runs short. Each request ends closed,
with one event, and leaves no descriptor behind."""
import contextlib
import os
import resource
import signal
import socket
import time

import pytest
from h2.settings import SettingCodes

from harness import Response, request_bytes, wait_until
from harness.faults import OPENING, bare_listener, frame, get_frame, reset, settles
from harness.http2 import Http2Client, start_http2_origin
from harness.proxy import write_policy

QUICK = ["--idle-timeout", 1, "--head-timeout", 1]
WORDS = b"some words, " * 20_000

# What an origin has sent when it fails.
ANSWER_STAGES = {
    "nothing": b"",
    "hint": b"HTTP/1.1 103 Early Hints\r\n\r\n",
    "half-head": b"HTTP/1.1 200 OK\r\nContent-",
    "head": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n",
    "half-body": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
    "half-chunk": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9\r\nhalf",
    "long-chunk": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhalf\r\n0\r\n\r\n",
    "half-trailers": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n0\r\nX-Sum: 1",
}
ENDINGS = {"closes": lambda connection: connection.shut(), "stalls": lambda connection: None,
           "resets": lambda connection: reset(connection.socket)}


def looks_whole(client):
    with contextlib.suppress(OSError, EOFError):
        while (response := client.response()).status < 200:
            pass
        return response.status == 200


def test_an_origin_may_fail_at_each_stage_of_its_answer(proxy, any_origin):
    def fail(request):
        _, stage, ending = request.path.split("/")
        yield ANSWER_STAGES[stage]
        ENDINGS[ending](request.connection)

    any_origin.fallback = fail
    paths = [f"/{stage}/{ending}" for stage in ANSWER_STAGES for ending in ENDINGS]
    with settles(proxy.allow(any_origin, flags=["--idle-timeout", 1]), len(paths)) as events:
        clients = [proxy.tunnel(any_origin).send(request_bytes("GET", path, any_origin.authority))
                   for path in paths]
        assert [path for path, client in zip(paths, clients) if looks_whole(client)] == []
    assert sorted(event["url"]["path"] for event in events) == sorted(paths)
    assert {event["event"]["outcome"] for event in events} == {"failure"}


def test_an_http2_origin_may_fail_at_each_stage_of_its_answer(proxy, authority, open_origins):
    def fail(request):
        stage, ending = int(request.path.split("/")[1]), request.path.split("/")[2]
        if stage > 0:
            request.session.send_headers(request.stream, [(":status", "200"), ("content-length", "9")])
        if stage > 1:
            request.session.send_data(request.stream, b"half")
        if ending == "cancels":
            request.session.reset_stream(request.stream, 8)
        elif ending == "lies" and stage > 0:
            request.session.end_stream(request.stream)
        request.connection.socket.sendall(request.session.data_to_send())
        ENDINGS.get(ending, ENDINGS["closes"])(request.connection)

    origin = start_http2_origin(authority, open_origins)
    origin.fallback = fail
    paths = [f"/{stage}/{ending}" for stage in range(3) for ending in ("closes", "resets", "cancels", "lies")]
    with settles(proxy.allow(origin), len(paths)) as events:
        for path in paths:
            assert not looks_whole(proxy.tunnel(origin).send(request_bytes("POST", path, origin.authority)))
    assert {event["event"]["reason"] for event in events} == {"upstream_error"}


def test_an_origin_may_fail_in_its_handshake(proxy):
    with bare_listener() as listener:
        authority = f"ok.test:{listener.getsockname()[1]}"
        proxy.allow({"host": authority, "private": ["127.0.0.1"]})
        with settles(proxy, 6):
            for said in (b"", b"\x16\x03\x03\x00\x7a\x02\x00", b"HTTP/1.1 400 Bad Request\r\n\r\n"):
                for end in (reset, socket.socket.close):
                    client = proxy.client().send(request_bytes("GET", f"https://{authority}/", authority))
                    accepted, _ = listener.accept()
                    accepted.recv(4096)
                    accepted.sendall(said)
                    end(accepted)
                    assert client.response().status == 502


def test_a_resolver_may_stall_and_its_client_may_leave_meanwhile(proxy):
    with socket.socket(type=socket.SOCK_DGRAM) as mute:
        mute.bind(("127.0.0.1", 0))
        proxy.allow("*.slow.test", flags=["--dns", "%s:%d" % mute.getsockname(), "--connect-timeout", 1])
        leaver = proxy.client().send(request_bytes("GET", "http://a.slow.test/", "a.slow.test"))
        mute.recv(1500)
        reset(leaver.socket)
        assert proxy.get("http://b.slow.test/").status == 504
    assert proxy.get("http://c.slow.test/").status in (502, 504)  # and now it has vanished
    proxy.stop()
    assert len(proxy.events(action="request")) == 3


def upload_stages(origin):
    head = request_bytes("POST", "/", origin.authority, {"Transfer-Encoding": "chunked"})
    body = b"%x\r\n%s\r\n" % (len(WORDS), WORDS)
    return [head[:9], head[:-1], head, head + body[:3], head + body[:900], head + body,
            head + body + b"0\r\n", head + body + b"0\r\nX-Sum: 1"]


def test_a_client_may_fail_at_each_stage_of_its_request(proxy, any_origin):
    endings = [reset, socket.socket.close, lambda _: None]
    stages = upload_stages(any_origin)
    with settles(proxy.allow(any_origin, flags=QUICK), len(stages) * len(endings)) as events:
        for ending in endings:
            for sent in stages:
                ending(proxy.tunnel(any_origin).send(sent).socket)
    assert any_origin.requests == []
    assert {event["event"]["outcome"] for event in events} == {"failure"}


def test_a_request_may_trickle_in_a_byte_at_a_time(proxy, origin):
    client = proxy.allow(origin).client()
    for byte in request_bytes("POST", origin.url + "/", origin.authority, {"Transfer-Encoding": "chunked"},
                              b"3;x=y\r\nabc\r\n0\r\nX-Sum: 1\r\n\r\n"):
        client.send(bytes([byte]))
        time.sleep(0.001)
    assert client.response().status == 200
    assert (origin.requests[0].body, origin.requests[0].trailers) == (b"abc", [("X-Sum", "1")])


def test_an_http2_client_may_fail_at_each_stage_of_its_request(proxy, origin):
    head = get_frame(1, origin.authority, flags=4)
    stages = [head[:12], get_frame(1, origin.authority, flags=0), head, head + frame(0, 0, 1, b"half"),
              frame(0, 0, 0, b"data on no stream"), frame(1, 5, 1, b"\xff\xff\xff\xff\xff\xff\xff")]
    endings = [socket.socket.close, lambda _: None]
    with settles(proxy.allow(origin, flags=QUICK), len(stages) * len(endings)):
        for ending in endings:
            for sent in stages:
                client = proxy.tunnel(origin).send(OPENING + sent)
                client.reader.exactly(9)
                ending(client.socket)
    assert origin.connections == []


def test_a_padded_length_cannot_end_a_request_before_its_verdict(proxy, authority, open_origins):
    origin = start_http2_origin(authority, open_origins)
    client = Http2Client(proxy.allow(origin), origin)
    answer = client.request("POST", "/", {"content-length": " 4"}, WORDS)
    assert answer.reset or answer.reason == "bad_request"
    assert origin.heads == []
    assert client.request("GET", "/", {"x-padded": " fine "}).status == 200


def test_a_grpc_call_that_ends_in_a_message_does_not_arrive_whole(proxy, authority, open_origins):
    origin = start_http2_origin(authority, open_origins)
    client = Http2Client(proxy.allow(origin), origin)
    answer = client.request("POST", "/a.B/C", {"content-type": "application/grpc"}, b"\0\0\0\0\x09half")
    assert answer.reason == "bad_request" and origin.requests == []


def test_resets_do_not_pile_up_for_an_http2_client_that_never_reads(proxy, origin):
    """It never acknowledges the limit on streams either, so each one past that is only refused."""
    client = proxy.allow(origin).tunnel(origin).send(OPENING)
    with pytest.raises(ConnectionError):
        for first in range(1, 4_000_000, 20_000):
            streams = range(first, first + 20_000, 2)
            client.send(b"".join(get_frame(stream, "a", flags=4) for stream in streams))
    assert "HTTP/2" in proxy.event(reason="bad_request")["message"]


def test_hints_without_end_are_dropped(proxy, origin):
    origin.fallback = lambda _: [b"HTTP/1.1 103 Early Hints\r\n\r\n" * 1000, Response(204).head()]
    client = proxy.allow(origin).client().send(request_bytes("GET", origin.url + "/", origin.authority))
    assert list(iter(lambda: client.response().status, 204)) == [103] * 64


@contextlib.contextmanager
def stopped(proxy):
    """Whatever happens meanwhile reaches the proxy in one turn of its loop."""
    proxy.process.send_signal(signal.SIGSTOP)
    os.waitpid(proxy.process.pid, os.WUNTRACED)
    yield
    proxy.process.send_signal(signal.SIGCONT)


def test_a_post_takes_no_pooled_connection_that_is_known_to_have_closed(proxy, origin):
    client = proxy.allow(origin, flags=["--workers", 1]).client()
    post = request_bytes("POST", origin.url + "/", origin.authority, body=b"once")
    assert client.send(post).response().status == 200
    with stopped(proxy):
        client.send(post)
        origin.connections[0].shut()
    assert client.response().status == 200


def test_a_request_that_is_reset_before_it_is_read_is_logged_once(proxy, origin, tls_origin):
    def post(path, to):
        return request_bytes("POST", path, to.authority, {"Content-Length": 9}, b"half")

    with settles(proxy.allow(origin, tls_origin), 5) as events:
        accepted, plain, secure, http2 = proxy.client(), *map(proxy.tunnel, [origin, tls_origin, origin])
        with stopped(proxy):
            for client in [accepted.send(post(origin.url + "/accepted", origin)),
                           proxy.client().send(post(origin.url + "/unaccepted", origin)),
                           plain.send(post("/plain", origin)), secure.send(post("/secure", tls_origin)),
                           http2.send(OPENING + get_frame(1, origin.authority, flags=4))]:
                reset(client.socket)
    paths = sorted(event["url"]["path"] for event in events)
    assert paths == ["/", "/accepted", "/plain", "/secure", "/unaccepted"]
    assert origin.requests == tls_origin.requests == []


def test_a_reset_that_a_send_meets_first_is_still_no_proper_end(proxy):
    with bare_listener() as listener:
        authority = f"ok.test:{listener.getsockname()[1]}"
        client = proxy.allow({"host": authority, "private": ["127.0.0.1"], "inspect": False}).client()
        assert client.connect(authority).status == 200
        accepted, _ = listener.accept()
    client.send("hello")
    assert accepted.recv(5) == b"hello"
    with stopped(proxy):
        client.send(WORDS[:20_000])
        reset(accepted)
    with pytest.raises(ConnectionResetError):
        client.reader.to_end()


def test_term_closes_an_idle_connection_that_is_in_no_pool(proxy, authority, open_origins):
    def take_no_more(request):
        request.session.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: 0})
        return Response(200, "the last")

    origin = start_http2_origin(authority, open_origins)
    origin.fallback = take_no_more
    assert proxy.allow(origin, flags=["--drain-timeout", 600]).get(origin.url).status == 200
    proxy.stop()  # which fails if the proxy waits for that connection


def test_an_upstream_proxy_may_refuse_and_reset_at_once(proxy, dns):
    dns.ttl = 0
    dns.records["ok.test"] = ["127.0.0.1", "127.0.0.2"]
    with bare_listener() as upstream:
        proxy.allow({"host": "ok.test", "private": ["127.0.0.0/8"]},
                    flags=["--upstream-proxy", f"http://corp.test:{upstream.getsockname()[1]}"])
        client = proxy.client().send(request_bytes("GET", "https://ok.test/", "ok.test"))
        for _ in range(2):
            accepted, _ = upstream.accept()
            accepted.recv(4096)
            time.sleep(1.1)  # the least that an answer is kept
            with stopped(proxy):
                accepted.sendall(Response(503).head())
                reset(accepted)
        assert client.response().status == 502


def test_a_range_that_a_reload_closes_is_closed_to_a_request_still_sending(proxy, origin):
    client = proxy.allow(origin).client()
    client.send(request_bytes("POST", origin.url + "/", origin.authority,
                              {"Content-Length": 4, "Expect": "100-continue"}))
    assert client.response().status == 100
    write_policy(proxy.policy, {"egress": {"allow": [origin.authority]}})
    proxy.event(action="reload")
    assert proxy.get(origin.url).reason == "private_address"
    assert client.send("late").response().reason == "private_address"


def test_out_of_descriptors_it_refuses_and_then_recovers(proxy, origin, new_origin):
    other = new_origin("127.0.0.1")
    proxy.start({"egress": {"allow": [origin.rule(), other.rule()]}},
                "--workers", 1, "--max-connections", 999,
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    client = proxy.client()
    assert client.request("GET", origin.url + "/", origin.authority).status == 200
    idlers = [proxy.client() for _ in range(64)]
    wait_until(lambda: proxy.descriptors() == 64, "the descriptors to run out")
    waiting = proxy.client().send(request_bytes("GET", origin.url + "/", origin.authority))
    refusal = client.request("GET", other.url + "/", other.authority)
    assert (refusal.status, refusal.reason) == (429, "limit_exceeded") and "open files" in refusal.text
    wait_until(lambda: origin.connections[0].closed, "idle connections to make room")
    assert client.request("GET", "http://unlisted.test/", "unlisted.test").reason == "host_not_allowed"
    with stopped(proxy):
        for idler in idlers:
            idler.close()
    assert waiting.response().status == 200
    proxy.stop()
    assert len(proxy.events(action="request")) == 4
