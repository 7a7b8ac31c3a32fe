"""No stream waits for bytes that its client sends only after an answer."""
import gzip
import json
import os
import struct
import time
import zlib

import h2.events
import pytest

from harness import Response, fresh_github_token, fresh_private_key, request_bytes, wait_until
from harness.http2 import Http2Client, Http2Origin
from harness.mcp import chunk

CONNECT = {"Content-Type": "application/connect+proto", "Connect-Content-Encoding": "gzip"}
EVENTS = {"Content-Type": "application/vnd.amazon.eventstream"}
CHUNKED = {"Transfer-Encoding": "chunked"}


def envelope(payload, flags=0):
    return struct.pack("!BI", flags, len(payload)) + payload


def aws_event(payload):
    return struct.pack("!III", len(payload) + 16, 0, 0) + payload + bytes(4)


class Echo(Http2Origin):
    """Sends back each piece as it comes, and its head only with the first."""

    def _take(self, event, sender, requests, connection):
        if isinstance(event, h2.events.DataReceived) and event.data:
            request = requests[event.stream_id]
            if not request.body:
                sender.session.send_headers(event.stream_id, [
                    (":status", "200"), ("content-type", request.headers["content-type"])])
            sender.queue(event.stream_id, event.data, end=False)
        super()._take(event, sender, requests, connection)


@pytest.fixture
def echo(authority, open_origins):
    origin = Echo("two.test", authority.server_context("two.test"))
    open_origins.callback(origin.close)
    return origin


def converse(client, stream, message, echoed=None):
    response = client.responses[stream]
    expected = response.body + (echoed or message)
    client.send(stream, message)
    client.read_until(lambda: response.body == expected or response.ended or response.reset)
    assert response.body == expected


def test_each_message_over_http2_gets_its_answer_and_a_secret_ends_the_stream(proxy, echo):
    client = Http2Client(proxy.allow(echo), echo)
    for headers, frame in [(CONNECT, envelope), (EVENTS, aws_event),
                           ({"Content-Type": "application/x-ndjson"}, lambda text: b'{"a":"%s"}\n' % text),
                           ({"Content-Type": "application/octet-stream"}, lambda text: b"\0" + text)]:
        stream, token = client.start("POST", "/", headers, end=False), fresh_github_token().encode()
        for text in [b"ping", b"the token is lost", b"key: see https://a.test/b c", b"words " * 5000]:
            converse(client, stream, frame(text))
        client.send(stream, frame(token))
        client.response(stream)
        assert token[:8] not in echo.received
    assert len(proxy.wait_for_events(4, reason="secret_found")) == 4


def test_connect_unpacks_and_joins_messages_and_words_its_refusal(proxy, echo):
    client, token = Http2Client(proxy.allow(echo), echo), fresh_github_token().encode()
    stream = client.start("POST", "/", CONNECT, end=False)
    converse(client, stream, envelope(gzip.compress(b"ping "), 1), envelope(b"ping "))
    converse(client, stream, envelope(token[:20]))
    client.send(stream, envelope(token[20:]))
    last = client.response(stream).body[35:]
    assert last == envelope(last[5:], 2) and json.loads(last[5:])["error"]["code"] == "permission_denied"
    assert token[20:] not in echo.received


def test_a_stream_to_a_host_that_masks(proxy, echo):
    client, token = Http2Client(proxy.allow(echo.rule(dlp="redact")), echo), fresh_github_token().encode()
    stream = client.start("POST", "/", {"Content-Type": "application/json"}, end=False)
    converse(client, stream, b'{"say":"ping"}\n')
    client.send(stream, b'{"say":"%s"}\n' % token)
    client.read_until(lambda: client.responses[stream].body.count(b"\n") == 2)
    assert token not in echo.received


def test_a_client_that_waits_for_the_head_over_http1(proxy, new_origin):
    def answer(request):
        yield Response(200, headers=CHUNKED).head()
        yield from map(chunk, request.pieces)
        yield chunk(b"")

    origin = new_origin(record=False)
    origin.fallback = answer
    client = proxy.allow(origin).client()
    client.send(request_bytes("POST", origin.url + "/", origin.authority, CHUNKED))
    pieces = client.reader.pieces(client.response_head())
    for message in [b"ping\n", b"pong", b"AVeryLongWordThatMayBeAKey"]:
        client.send(chunk(message))
        assert next(pieces) == message
    client.send(chunk(b""))
    assert list(pieces) == []


@pytest.mark.parametrize("kind", ["application/grpc", "application/connect+json"])
def test_a_message_over_http1_leaves_whatever_it_ends_in(proxy, origin, kind):
    message = envelope(b"AVeryLongWordThatMayBeAKey")
    head = request_bytes("POST", origin.url + "/", origin.authority, {**CHUNKED, "Content-Type": kind})
    proxy.allow(origin).client().send(head + chunk(message))
    wait_until(lambda: message in origin.received, "the message")


def test_a_long_word_leaves_before_any_answer_but_repeated_pauses_release_no_secret(proxy, origin):
    token, word = fresh_github_token().encode(), b"id: AVeryLongWordThatMayBeAKey"
    head = request_bytes("POST", origin.url + "/", origin.authority, CHUNKED)
    leak = proxy.allow(origin).client().send(head + chunk(b"a: " + token[:20]))
    proxy.client().send(head + chunk(word))
    wait_until(lambda: word in origin.received, "the word")
    leak.send(chunk(token[20:30]))
    time.sleep(2.2)
    assert leak.send(chunk(token[30:]) + chunk(b"")).response().reason == "secret_found"
    assert token[:5] not in origin.received


def test_a_long_pause_releases_a_long_gzip_stream_but_no_unopened_git_pack(proxy, new_origin):
    def answer(request):
        yield Response(200, headers=CHUNKED).head()
        for piece in request.pieces:
            arrived.extend(piece)

    origin, arrived = new_origin(record=False), bytearray()
    origin.fallback = answer
    blob = f"token = {fresh_github_token()}\n".encode() + b"filler " * 9000 + os.urandom(300_000)
    size = len(blob)
    entry = bytes([0xb0 | size & 15, 0x80 | size >> 4 & 127, 0x80 | size >> 11 & 127, size >> 18])
    pack = b"PACK" + struct.pack(">II", 2, 1) + entry + zlib.compress(blob)[:-1000]
    packer = zlib.compressobj(wbits=31)
    stream = packer.compress(blob[100:]) + packer.flush(zlib.Z_SYNC_FLUSH)
    clients = [proxy.allow(origin).client(), proxy.client()]
    for client, body in zip(clients, [pack, stream]):
        client.send(request_bytes("POST", origin.url + "/", origin.authority, CHUNKED)).response_head()
        client.send(chunk(body))
    wait_until(lambda: len(arrived) >= len(stream), "the long pause")
    time.sleep(1.2)
    assert arrived == stream


def test_a_pause_inside_a_secret_releases_none_of_it(proxy, origin):
    token, key = fresh_github_token().encode(), fresh_private_key().encode()
    cuts = [(token, 6), (token, 39), (key, key.index(b"\n") + 1), (gzip.compress(token * 9), 30),
            (token.hex().encode(), 40), (b"postgres://app:%s@db/app" % token[4:24], 24),
            (b'{"db_password": "%s"}' % token[4:24], 22), (b"ghp_isNoToken after all", 9)]
    proxy.allow(origin)
    head = request_bytes("POST", origin.url + "/", origin.authority, CHUNKED)
    clients = [proxy.client().send(head + chunk(b"a: " + text[:at])) for text, at in cuts]
    wait_until(lambda: len(origin.connections) == len(cuts), "each pause to be noticed")
    time.sleep(0.2)
    assert all(each.received.endswith(b"\r\n\r\n") or not each.received for each in origin.connections)
    answers = [client.send(chunk(text[at:]) + chunk(b"")).response()
               for client, (text, at) in zip(clients, cuts)]
    assert [answer.reason for answer in answers] == ["secret_found"] * 7 + [None]
    assert [request.body for request in origin.requests] == [b"a: ghp_isNoToken after all"]
