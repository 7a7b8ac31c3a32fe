"""WebSockets, with the websockets library as the origin, and as the client where frames need no arranging."""
import asyncio
import json
import os
import struct
import threading
import zlib

import pytest
import websockets

from harness import PATIENCE, Response, fresh_github_token, wait_until
from harness.samples import fresh_jwt

TEXT, BINARY, CLOSE, PING, PONG = 1, 2, 8, 9, 10
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
           "Sec-WebSocket-Key": "A" * 22 + "=="}


class Echo:
    host = "socket.test"

    def __init__(self, context):
        self.received, self.headers, self.greeting = [], None, None
        self.loop = asyncio.new_event_loop()
        self.server = self.loop.run_until_complete(self.listen(context))
        self.authority = f"{self.host}:{self.server.sockets[0].getsockname()[1]}"
        self.url = f"https://{self.authority}"
        self.rule = {"host": self.authority, "private": ["127.0.0.1"]}
        self.thread = threading.Thread(target=self.loop.run_forever)
        self.thread.start()

    async def listen(self, context):
        return await websockets.serve(self.serve, "127.0.0.1", 0, ssl=context, close_timeout=0.1)

    async def serve(self, socket):
        self.headers = socket.request.headers if hasattr(socket, "request") else socket.request_headers
        if self.greeting:
            await socket.send(self.greeting)
        try:
            async for message in socket:
                self.received.append(message)
                await socket.send(message)
        except websockets.ConnectionClosed:
            pass

    def close(self):
        self.loop.call_soon_threadsafe(self.server.close)
        asyncio.run_coroutine_threadsafe(self.server.wait_closed(), self.loop).result(PATIENCE)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


@pytest.fixture
def echo(authority, open_origins):
    echo = Echo(authority.server_context(Echo.host))
    open_origins.callback(echo.close)
    return echo


def frame(opcode, payload, final=True):
    payload, mask = payload.encode() if isinstance(payload, str) else payload, os.urandom(4)
    length = bytes([0x80 | len(payload)]) if len(payload) < 126 else b"\xff" + struct.pack(">Q", len(payload))
    masked = bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload))
    return bytes([final << 7 | opcode]) + length + mask + masked


def read_frame(client):
    first, length = client.reader.exactly(2)
    if length >= 126:
        length = int.from_bytes(client.reader.exactly(2 if length == 126 else 8), "big")
    return first & 15, client.reader.exactly(length)


def upgraded(proxy, echo, **headers):
    client = proxy.tunnel(echo)
    assert client.request("GET", "/", echo.authority, {**UPGRADE, **headers}).status == 101
    return client


def closing(client):
    opcode, payload = read_frame(client)
    assert opcode == CLOSE
    return int.from_bytes(payload[:2], "big"), payload[2:].decode()


def test_a_socket_that_outlasts_the_drain_is_told_that_the_proxy_goes_away(proxy, echo):
    client = upgraded(proxy.allow(echo.rule, flags=["--drain-timeout", 1]), echo)
    proxy.process.terminate()
    assert closing(client) == (1001, "proxy_unavailable: Bailiff: the proxy stopped; try again")
    assert proxy.process.wait(PATIENCE) == 0
    assert proxy.event(action="request")["bailiff"]["decision"] == "allow"


def test_the_websockets_client_talks_and_reads_its_refusal(proxy, echo):
    proxy.allow(echo.rule)
    tunnel = proxy.client()
    tunnel.connect(echo.authority)
    messages = ["text", b"\0binary", "", os.urandom(700_000), "ends like a key: ghp_"]

    async def talk():
        async with websockets.connect(f"wss://{echo.authority}/", sock=tunnel.socket, ssl=proxy.tls_context(),
                                      server_hostname=echo.host) as socket:
            for message in messages:
                await socket.send(message)
                assert await socket.recv() == message
            await (await socket.ping(b"there?"))
            await socket.send(" " + fresh_github_token())
            await socket.wait_closed()
            return socket.close_code, socket.close_reason
    code, reason = asyncio.run(asyncio.wait_for(talk(), PATIENCE))
    assert code == 1008 and "secret_found" in reason and "github-token" in reason
    assert echo.received == messages
    assert "Sec-WebSocket-Extensions" not in echo.headers
    opened, ended = proxy.wait_for_events(2, {"network.protocol": "websocket"})
    assert opened["event"]["id"] == ended["event"]["id"] and ended["event"]["reason"] == "secret_found"


def test_no_way_of_framing_a_secret_gets_it_by(proxy, echo):
    proxy.allow(echo.rule)
    token = fresh_github_token()
    for frames in [
        *([frame(TEXT, token[:cut], False), frame(0, token[cut:])] for cut in range(0, len(token), 5)),
        [frame(BINARY, token[:9], False), frame(PONG, "x"), frame(0, token[9:])],
        [frame(PING, token)], [frame(PONG, token[:9]), frame(PONG, token[9:])],
        [frame(CLOSE, b"\x03\xe8 " + token.encode())],
    ]:
        assert closing(upgraded(proxy, echo).send(b"".join(frames)))[0] == 1008
    assert echo.received == []


def test_a_git_pack_that_the_first_message_cuts_short_is_opened(proxy, echo):
    blob = f"token = {fresh_github_token()}\n".encode() + b"filler " * 9000 + os.urandom(300_000)
    size = len(blob)
    entry = bytes([0xb0 | size & 15, 0x80 | size >> 4 & 127, 0x80 | size >> 11 & 127, size >> 18])
    pack = b"PACK" + struct.pack(">II", 2, 1) + entry + zlib.compress(blob)
    assert closing(upgraded(proxy.allow(echo.rule), echo).send(frame(BINARY, pack[:-1000])))[0] == 1008
    assert echo.received == []


def test_the_message_that_completes_a_split_secret_is_refused(proxy, echo):
    token = fresh_github_token()
    client = upgraded(proxy.allow(echo.rule), echo)
    assert read_frame(client.send(frame(TEXT, token[:10]))) == (TEXT, token[:10].encode())
    assert closing(client.send(frame(TEXT, token[10:])))[0] == 1008
    assert echo.received == [token[:10]]


def test_a_token_that_came_in_a_message_goes_back_to_that_origin_alone(proxy, echo, origin):
    whole, in_pieces, held = (json.dumps({"resume": fresh_jwt()}) for _ in range(3))
    proxy.allow(echo.rule, origin)
    for echo.greeting, message in (whole, whole), ([in_pieces[:40], in_pieces[40:]], in_pieces):
        client, heard = upgraded(proxy, echo), b""
        while heard != message.encode():
            heard += read_frame(client)[1]
        if message == in_pieces:  # the server ends such a message with an empty fragment
            assert read_frame(client) == (0, b"")
        client.send(frame(TEXT, message))
        wait_until(lambda: message in echo.received, "the token")
        assert proxy.post(origin.url, message).reason == "secret_found"
    echo.greeting = None
    assert closing(upgraded(proxy, echo).send(frame(TEXT, held)))[0] == 1008


def test_a_ping_between_fragments_is_not_held_up(proxy, echo):
    client = upgraded(proxy.allow(echo.rule), echo)
    assert read_frame(client.send(frame(TEXT, "a", False) + frame(PING, "p"))) == (PONG, b"p")
    for byte in frame(0, "b"):
        client.send(bytes([byte]))
    assert read_frame(client) == (TEXT, b"ab")


def test_bad_frames_and_large_messages_are_refused(proxy, echo):
    proxy.allow(echo.rule, limits={"request_bytes": 1000})
    for data, code in [(b"\x81\x01a", 1002), (frame(0x41, "compressed"), 1002), (frame(0, "stray"), 1002),
                       (frame(PING, "a", False), 1002), (frame(BINARY, b"." * 1001), 1008)]:
        assert closing(upgraded(proxy, echo).send(data))[0] == code
    client = upgraded(proxy, echo)
    for _ in range(3):
        assert read_frame(client.send(frame(BINARY, b"." * 1000))) == (BINARY, b"." * 1000)


def test_a_redacting_host_gets_the_message_masked(proxy, echo):
    token = fresh_github_token()
    client = upgraded(proxy.allow({**echo.rule, "dlp": "redact"}), echo)
    masked = read_frame(client.send(frame(TEXT, f"key {token} end")))[1].decode()
    assert len(masked) == len(token) + 8 and masked.endswith(" end") and token[4:14] not in masked


def test_a_host_with_credentials_gets_them_and_cannot_echo_them(proxy, echo):
    real = fresh_github_token()
    credential = {"name": "TOKEN", "from": {"env": "TOKEN"}, "placeholder": "stand-in", "hosts": [echo.host]}
    proxy.start({"egress": {"allow": [echo.rule]}, "credentials": [credential]}, env={"TOKEN": real})
    echo.greeting = [f"you are {real[:20]}", real[20:]]
    client = upgraded(proxy, echo, Authorization="Bearer stand-in")
    greeting = read_frame(client)[1].decode()
    assert echo.headers["Authorization"] == f"Bearer {real}"
    assert len(greeting) == len(real) + 8 and real[4:14] not in greeting
    assert read_frame(client.send(frame(TEXT, real[:3]))) == (TEXT, real[:3].encode())


def test_a_control_frame_in_the_middle_of_an_echo_does_not_unmask_it(proxy, echo):
    real = os.urandom(10).hex()
    credential = {"name": "TOKEN", "from": {"env": "TOKEN"}, "placeholder": "stand-in", "hosts": [echo.host]}
    proxy.start({"egress": {"allow": [echo.rule]}, "credentials": [credential]}, env={"TOKEN": real})

    async def fragments():
        [socket] = echo.server.websockets
        yield f"you are {real[:7]}"
        await socket.pong(f"still {real}")
        yield real[7:]
    echo.greeting = fragments()
    client = upgraded(proxy, echo, Authorization="Bearer stand-in")
    assert [read_frame(client), read_frame(client)] == [(PONG, b"still " + b"*" * 20),
                                                        (TEXT, b"you are " + b"*" * 20)]


def test_no_other_upgrade_is_let_through(proxy, origin):
    proxy.allow(origin)
    assert proxy.get(origin.url, {"Connection": "Upgrade", "Upgrade": "h2c"}).status == 200
    assert "Upgrade" not in origin.requests[0].headers
    origin.fallback = Response(101, b"", {"Connection": "Upgrade", "Upgrade": "other"})
    assert proxy.get(origin.url).status == 502
    assert proxy.get(origin.url, UPGRADE).status == 502


def test_a_placeholder_in_a_named_field_of_a_message_is_swapped(proxy, echo):
    real, placeholder = "key-" + os.urandom(20).hex(), "placeholder-for-the-bot"
    proxy.start({"egress": {"allow": [echo.rule]}, "credentials": [{
        "name": "BOT", "from": {"env": "BOT"}, "hosts": [echo.host], "placeholder": placeholder,
        "in": [{"field": "d.token"}]}]}, env={"BOT": real})
    client = upgraded(proxy, echo)
    message = '{"op": 2, "d": {"token": "%s", "status": "%s"}}'
    client.send(frame(TEXT, message % (placeholder, placeholder)))
    assert read_frame(client) == (TEXT, (message % ("*" * len(real), placeholder)).encode())
    client.send(frame(BINARY, b"\0\xff{"))
    assert read_frame(client) == (BINARY, b"\0\xff{")
    client.send(frame(TEXT, message % (os.urandom(20).hex(), "")))
    assert closing(client)[0] == 1008
    assert echo.received == [message % (real, placeholder), b"\0\xff{"]


def test_the_message_that_completes_a_secret_in_a_git_pack_is_refused(proxy, echo):
    token, packer = fresh_github_token().encode(), zlib.compressobj(strategy=zlib.Z_FIXED)
    start = b"PACK" + struct.pack(">II", 2, 1) + b"\xb0\x80\x80\x01"
    start += packer.compress(b"a " * 30 + token[:20]) + packer.flush(zlib.Z_SYNC_FLUSH)
    start += b"\0\0\0\xff\xff" * 4000  # empty blocks
    rest = packer.compress(token[20:] + b" a" * 30) + packer.flush(zlib.Z_SYNC_FLUSH)
    client = upgraded(proxy.allow(echo.rule), echo)
    assert read_frame(client.send(frame(BINARY, start))) == (BINARY, start)
    assert closing(client.send(frame(BINARY, rest)))[0] == 1008
    assert echo.received == [start]
