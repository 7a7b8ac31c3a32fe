"""limits.llm_tokens counts what Anthropic's and OpenAI's answers say they used."""
import gzip
import json
import socket
import struct

import pytest

from harness import Response, request_bytes, wait_until
from harness.mcp import STREAM_HEAD, chunk
from harness.tools import about_task

PROMPT = json.dumps({"messages": [{"role": "user", "content": "some words " * 36}]})
PROMPT_TOKENS = -(-len(PROMPT) // 4)
DECOY = '"usage": {"output_tokens": 9000}'


def events(*messages):
    return "".join(f"data: {message if isinstance(message, str) else json.dumps(message)}\n\n"
                   for message in messages).encode()


def chat_piece(text, usage=None):
    return {"choices": [{"index": 0, "delta": {"content": text}}], "usage": usage}


CHAT_USAGE = {"prompt_tokens": 70, "completion_tokens": 30, "total_tokens": 100,
              "prompt_tokens_details": {"cached_tokens": 50}}
CACHED = {"input_tokens": 10, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 40}
OPENING = {"type": "message_start", "message": {"usage": {**CACHED, "output_tokens": 1}}}
PIECE = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": "12345678"}}
COMPLETED = {"type": "response.completed",
             "response": {"usage": {"input_tokens": 70, "output_tokens": 30, "total_tokens": 100}}}
ANSWERS_OF_100 = [
    ("/v1/messages", json.dumps({"content": [{"text": DECOY}, {"input": {"usage": {"input_tokens": 9000}}}],
                                 "usage": {**CACHED, "output_tokens": 30}}, indent=1).encode()),
    ("/v1/messages", b': a " comment\n' + events(OPENING, PIECE, {"usage": {**CACHED, "output_tokens": 30}})),
    ("/v1/chat/completions", json.dumps({"choices": [], "usage": CHAT_USAGE}).encode()),
    ("/v1/chat/completions", events(chat_piece(DECOY), {"choices": [], "usage": CHAT_USAGE}, "[DONE]")),
    ("/gateway", events({"type": "response.output_text.delta", "delta": "hello"}, COMPLETED)),
]


def left(proxy):
    return about_task(proxy)["budgets_left"]["llm_tokens"]


def answer(body, **headers):
    kind = "application/json" if body.startswith(b"{") else "text/event-stream"
    return Response(200, gzip.compress(body) if headers else body, {"Content-Type": kind, **headers})


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}])
def test_each_format_is_counted_until_the_budget_is_spent(proxy, origin, headers):
    proxy.allow(origin, limits={"llm_tokens": 450})
    for spent, (path, body) in enumerate(ANSWERS_OF_100):
        assert left(proxy) == 450 - 100 * spent
        origin.fallback = answer(body, **headers)
        assert proxy.post(origin.url + path, PROMPT).body == body
    refusal = proxy.post(f"{origin.url}/v1/messages", PROMPT)
    assert refusal.reason == "limit_exceeded" and "llm_tokens" in refusal.text
    assert len(origin.requests) == len(ANSWERS_OF_100)


@pytest.mark.parametrize("method, headers", [("post", {}), ("PUT", {"X-HTTP-Method-Override": "POST"})])
def test_whatever_an_origin_could_take_for_a_post_is_counted(proxy, origin, method, headers):
    path, body = ANSWERS_OF_100[0]
    origin.fallback = answer(body)
    proxy.allow(origin, limits={"llm_tokens": 450})
    proxy.request(method, origin.url + path, headers, PROMPT.encode())
    assert left(proxy) == 350


def test_a_stream_that_reports_nothing_is_estimated_and_other_answers_are_free(proxy, origin):
    proxy.allow(origin, limits={"llm_tokens": 1000})
    errors = [Response(429, "{}"), Response(503)]
    for origin.fallback in [answer(b'{"input_tokens": 500}'), answer(events({"tick": 1})), *errors]:
        proxy.post(f"{origin.url}/v1/messages", PROMPT)
    assert left(proxy) == 1000
    origin.fallback = answer(events(*[chat_piece("12345678")] * 10, "[DONE]"))
    proxy.post(f"{origin.url}/v1/chat/completions", PROMPT)
    assert left(proxy) == 1000 - PROMPT_TOKENS - 20


@pytest.mark.parametrize("sent, cost", [
    (b"", PROMPT_TOKENS), (events(OPENING, PIECE, PIECE), 74),
    (events(chat_piece("1234")), PROMPT_TOKENS + 1)], ids=["before the head", "anthropic", "openai"])
def test_hanging_up_before_the_usage_saves_nothing(proxy, origin, sent, cost):
    def stall(request):
        yield sent and STREAM_HEAD + chunk(sent)
        origin.closing.wait()

    origin.fallback = stall
    proxy.allow(origin, limits={"llm_tokens": 1000})
    with proxy.client() as client:
        client.send(request_bytes("POST", f"{origin.url}/v1/messages", origin.authority, body=PROMPT))
        wait_until(lambda: origin.requests, "the request to arrive")
        if sent:
            assert next(client.reader.pieces(client.response_head())) == sent
        client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # a reset
    wait_until(lambda: left(proxy) == 1000 - cost, "the estimate to be charged")


def test_a_websocket_is_counted_and_closed_once_it_is_spent(proxy, origin):
    text = json.dumps(COMPLETED).encode()
    frame = bytes([0x81, len(text)]) + text

    def converse(request):
        yield b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
        while request.connection.reader.exactly(6):
            yield frame

    origin.fallback = converse
    proxy.allow(origin, limits={"llm_tokens": 150})
    client = proxy.client()
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    assert client.request("GET", f"{origin.url}/v1/responses", origin.authority, upgrade).status == 101
    for _ in range(2):
        assert client.send(b"\x81\x80mask").reader.exactly(len(frame)) == frame
    assert b"limit_exceeded" in client.send(b"\x81\x80mask").rest()
