"""Calls that are held until an approver answers, the notice of them, and the headers that are bound."""
import hashlib
import json
import os
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BAILIFF, Response, bailiff, request_bytes, stdio_server, wait_until
from harness.http import chunked
from harness.mcp import (ACCEPT, STREAM_HEAD, McpClient, McpServer, chunk, messages_in, pin, reason,
                         refusal, tool)
from harness.process import clean_environment
from harness.proxy import field, write_policy
from harness.tools import API, Approver, outcome

ERASE = tool("erase")
LONG = {"wait_seconds": 600}
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
           "Sec-WebSocket-Key": "A" * 22 + "=="}


@pytest.fixture
def alice(tmp_path):
    return Approver(tmp_path)


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor()
    yield pool
    pool.shutdown(wait=False)


def held(proxy, count=1):
    """Waits until so many requests have been held, and gives the last one's nonce."""
    def nonces():
        messages = [event["message"] for event in proxy.events(action="approval")]
        return [text.split()[-1] for text in messages if text.startswith("holding")][count - 1:]
    return wait_until(nonces, "a request to be held")[0]


def sign(proxy, approver, nonce):
    return bailiff("approve", nonce, "--state", proxy.state, "--key", approver.private, "--yes", check=True)


def mcp_policy(origin, approver, **more):
    return {"egress": {"allow": [origin.rule(mcp=True)]}, "tools": {"erase": {"sha256": pin(ERASE)}},
            "approval_required_for": ["erase"], "approvers": [str(approver.public)], **more}


def start_mcp(proxy, origin, approver, *flags, **more):
    server = McpServer(origin, [ERASE])
    proxy.start(mcp_policy(origin, approver, **more), *flags)
    client = McpClient(proxy, server)
    client.list()
    return server, client


def open_call(proxy, client, number, **params):
    message = {"jsonrpc": "2.0", "id": number, "method": "tools/call",
               "params": {"name": "erase", "arguments": {"query": str(number)}, **params}}
    return proxy.client().send(request_bytes("POST", client.server.url, client.server.origin.authority,
                                             client.headers, json.dumps(message)))


def start_tainted(proxy, origin, new_origin, approver, *flags, **more):
    news = new_origin("news.test")
    proxy.allow(origin.rule(tier="external"), news.rule(untrusted=True), approvers=[str(approver.public)],
                flags=flags, **more)
    proxy.get(news.url)


def test_a_call_held_at_a_take_over_passes_once_it_is_signed_and_repeated(proxy, new_proxy, origin, alice):
    server, client = start_mcp(proxy, origin, alice, approval=LONG)
    call = open_call(proxy, client, 7)
    nonce = held(proxy)
    new = new_proxy().take_over_from(proxy)
    assert nonce in call.response().text and server.calls == []
    sign(new, alice, nonce)
    assert open_call(new, client, 7).response().status == 200 and len(server.calls) == 1


def test_a_console_makes_a_call_wait_and_a_note_reaches_the_model(proxy, origin, console, threads):
    bob = console.start().enroll("bob")
    server, client = start_mcp(proxy, origin, bob)
    query = "large " * 10_000
    answer = threads.submit(client.call, "erase", query=query)
    asked = bob.waiting_call()
    assert server.calls == [] and not answer.done()
    bob.approve(asked)
    assert reason(answer.result()) == "allow"

    answer = threads.submit(client.call, "erase", query=query)
    bob.act(action="decline", nonce=held(proxy, 2), note="Keep it until Friday.")
    assert reason(answer.result()) == "approval_declined"
    assert "Keep it until Friday." in answer.result()["result"]["content"][0]["text"]
    assert [call["arguments"] for call in server.calls] == [{"query": query}]


def test_a_held_call_reports_progress_and_any_answer_follows(proxy, origin, alice):
    server, client = start_mcp(proxy, origin, alice, "--idle-timeout", "1", approval=LONG)
    result = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "found it"}]}}
    answers = [origin.routes["/mcp"], lambda _: Response(200, json.dumps(result, indent=1), client.headers),
               lambda _: Response(401, "log in")]
    calls = [open_call(proxy, client, 0, _meta={"progressToken": "p"}), open_call(proxy, client, 1),
             open_call(proxy, client, 2)]
    heads = [call.response_head() for call in calls]
    nonces = {call["parameters"]["query"]: call["nonce"]
              for call in json.loads(bailiff("approve", "--state", proxy.state, "--json").stdout)}
    for number, (call, head) in enumerate(zip(calls, heads)):
        origin.routes["/mcp"] = answers[number]
        sign(proxy, alice, nonces[str(number)])
        head.body = b"".join(call.reader.pieces(head))
    *progress, streamed = messages_in(heads[0])
    assert progress and {each["params"]["progressToken"] for each in progress} == {"p"}
    assert streamed["result"]["content"][0]["text"] == "found it"
    assert heads[1].body.startswith(b":") and messages_in(heads[1]) == [result]
    [error] = messages_in(heads[2])
    assert error["id"] == 2 and "401" in error["error"]["message"]


def test_a_call_on_the_older_transport_is_held_too(proxy, origin, alice):
    def stream(_):
        yield STREAM_HEAD + chunk(b"event: endpoint\ndata: /messages?session=1\n\n")
        listing = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"tools": [ERASE]}})
        yield chunk(f"data: {listing}\n\n".encode())
        origin.closing.wait()

    def post(message):
        return proxy.client().send(request_bytes("POST", f"{origin.url}/messages?session=1", origin.authority,
                                                 ACCEPT, json.dumps({"jsonrpc": "2.0", **message})))

    origin.routes = {"/sse": stream, "/messages": Response(202, "Accepted")}
    proxy.start(mcp_policy(origin, alice, approval=LONG))
    events = proxy.client().send(request_bytes("GET", f"{origin.url}/sse", origin.authority))
    next(piece for piece in events.reader.pieces(events.response_head()) if b"erase" in piece)
    signed, cancelled = ({"id": number, "method": "tools/call",
                          "params": {"name": "erase", "arguments": {"query": str(number)}}}
                         for number in (2, 3))
    calls = [post(signed)]
    first = held(proxy)
    calls.append(post(cancelled))
    second = held(proxy, 2)
    assert len(origin.requests) == 1
    assert post({"method": "notifications/cancelled", "params": {"requestId": 3}}).response().status == 202
    assert calls[1].response().status == 202
    time.sleep(2.5)  # past the first keep-alive message, which this transport must not get
    sign(proxy, alice, second)
    sign(proxy, alice, first)
    assert calls[0].response().text == "Accepted"
    assert [request.json().get("id") for request in origin.requests[1:]] == [None, 2]


def test_a_call_that_its_client_gave_up_is_never_sent(proxy, origin, alice):
    server, client = start_mcp(proxy, origin, alice, approval=LONG)
    cancelled = open_call(proxy, client, 7)
    first = held(proxy)
    left = open_call(proxy, client, 8)
    second = held(proxy, 2)
    client.post({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}})
    left.close()
    sign(proxy, alice, first)
    sign(proxy, alice, second)
    assert "jsonrpc" not in cancelled.response().text
    events = proxy.wait_for_events(2, reason="approval_required")
    assert {field(event, "bailiff.decision") for event in events} == {"deny"} and server.calls == []
    assert sorted("cancelled" in event["message"] for event in events) == [False, True]
    assert reason(client.call("erase", query="8")) == "allow"


@pytest.mark.parametrize("cause, said", [("time", "in time"), ("reload", "tool_not_allowed"),
                                         ("revoke", "task_ended"), ("stop", "the proxy is stopping")])
def test_a_wait_ends_with_a_refusal(proxy, origin, alice, cause, said):
    server, client = start_mcp(proxy, origin, alice,
                               approval={"wait_seconds": 1} if cause == "time" else LONG)
    call = open_call(proxy, client, 7)
    held(proxy)
    if cause == "reload":
        write_policy(proxy.policy, mcp_policy(origin, alice, approval=LONG,
                                              tools={"erase": {"enabled": False}}))
    elif cause == "revoke":
        bailiff("task", "revoke", "default", "--state", proxy.state, check=True)
    elif cause == "stop":
        proxy.process.terminate()
    assert said in call.response().text and server.calls == []
    if cause == "stop":
        proxy.close_clients()
        proxy.process.wait()


def test_writes_are_held_undialled_and_a_signature_sends_one(proxy, tls_origin, new_origin, alice, threads):
    start_tainted(proxy, tls_origin, new_origin, alice, approval=LONG)
    body = b"".join(b"line %d\n" % number for number in range(80_000))
    posts = [threads.submit(proxy.post, tls_origin.url, body) for _ in range(2)]
    nonce = held(proxy, 2)
    assert tls_origin.connections == []
    sign(proxy, alice, nonce)
    again = held(proxy, 3)
    wait_until(lambda: any(post.done() for post in posts), "a post to be answered")
    assert again != nonce and len(tls_origin.requests) == 1
    sign(proxy, alice, again)
    assert [post.result().status for post in posts] == [200, 200]
    assert [request.body for request in tls_origin.requests] == [body, body]

    sends = [lambda: proxy.request("DELETE", tls_origin.url), lambda: proxy.get(tls_origin.url, UPGRADE),
             lambda: proxy.run("curl", "-sf", "--http2", "-d", "hello", tls_origin.url, check=True)]
    for count, send in enumerate(sends):
        sent = threads.submit(send)
        nonce = held(proxy, 4 + count)
        assert len(tls_origin.requests) == 2 + count
        sign(proxy, alice, nonce)
        sent.result()
        assert len(tls_origin.requests) == 3 + count


def test_past_the_limit_a_write_is_refused_at_once(proxy, origin, new_origin, alice):
    start_tainted(proxy, origin, new_origin, alice, approval=LONG)
    for number in range(32):
        proxy.client().send(request_bytes("DELETE", f"{origin.url}/{number}", origin.authority))
    held(proxy, 32)
    assert "nonce" in proxy.request("DELETE", origin.url).json()["call"]


def test_the_api_waits_only_when_asked(proxy, alice, threads):
    proxy.start({"tools": {"mail": {}}, "approval_required_for": ["mail"], "approvers": [str(alice.public)],
                 "approval": LONG})
    assert outcome(proxy, "mail", {}) == "approval_required"
    body = json.dumps({"tool_name": "mail", "parameters": {}})
    late = proxy.post(f"{API}/tools/call", body, {"Prefer": "wait=1"})
    assert late.status == 403 and "in time" in late.json()["message"]
    answer = threads.submit(proxy.post, f"{API}/tools/call", body, {"Prefer": "respond-async, Wait = 60"})
    assert held(proxy, 2) == late.json()["call"]["nonce"]
    sign(proxy, alice, held(proxy))
    assert answer.result().json()["decision"] == "allow"


@pytest.mark.skipif(os.geteuid() != 0, reason="the tests' own namespaces and cgroups need root")
def test_bailiff_mcp_holds_a_call_and_tells_of_it(alice, origin, tmp_path):
    server = {"command": ["/usr/bin/python3", "-S", "/server.py"],
              "mounts": [f"{stdio_server.__file__}:/server.py"]}
    [echo] = [each for each in stdio_server.TOOLS if each["name"] == "echo"]
    policy = write_policy(tmp_path / "p.yaml", {
        "mcp_servers": {"mock": server}, "tools": {"echo": {"sha256": pin(echo)}},
        "approval_required_for": ["echo"], "approvers": [str(alice.public)]})
    messages = [("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}}), ("tools/list", {}),
                ("tools/call", {"name": "echo", "arguments": {"text": "hi"}, "_meta": {"progressToken": 5}})]
    state = ["--state", tmp_path / "state"]
    with subprocess.Popen([BAILIFF, "mcp", "--policy", policy, *state, "--isolation", "namespace", "--notify",
                           f"http://127.0.0.1:{origin.port}/hook", "mock"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True, env=clean_environment()) as bridge:
        for number, (method, params) in enumerate(messages):
            print(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}),
                  file=bridge.stdin)
        bridge.stdin.close()
        lines = map(json.loads, bridge.stdout)
        assert next(line for line in lines if "method" in line)["params"]["progressToken"] == 5
        nonce = wait_until(lambda: origin.requests, "the notice")[0].json()["text"].split()[-1]
        bailiff("approve", nonce, *state, "--key", alice.private, "--yes", check=True)
        assert list(lines)[-1]["result"]["content"][0]["text"] == "hi"
    assert bridge.returncode == 0


def test_a_notice_links_to_the_call_and_holds_nothing_of_it(proxy, origin, new_origin, console, threads):
    hook, bob = new_origin("chat.test", tls=True), console.start().enroll("bob")
    mark = secrets.token_hex(4)
    start_tainted(proxy, origin, new_origin, bob, "--notify", hook.url + "/hook?sig=1")
    post = threads.submit(proxy.post, f"{origin.url}/{mark}", mark, {"X-Note": mark})
    link = f"{console.url}/#call={held(proxy)}"
    [notice] = wait_until(lambda: hook.requests, "the notice")
    assert notice.headers["Content-Type"] == "application/json" and b"/hook?sig=1" in hook.received
    assert link in notice.json()["text"] and origin.host in notice.text and mark not in notice.text
    [card] = notice.json()["attachments"]
    assert card["content"]["actions"] == [{"type": "Action.OpenUrl", "title": "Review", "url": link}]
    bob.act(action="decline", nonce=held(proxy), note="Wrong page.")
    assert post.result().reason == "approval_declined" and "Wrong page." in post.result().text
    assert origin.connections == [] and len(hook.requests) == 1


def test_a_failing_webhook_stops_nothing(proxy, origin, new_origin, alice, threads):
    hook = new_origin("chat.test")
    hook.routes["/private"] = lambda _: Response(503)
    server, client = start_mcp(proxy, origin, alice, "--notify", hook.url + "/private")
    answer = threads.submit(client.call, "erase")
    wait_until(lambda: "chat.test: it answered with status 503" in proxy.stderr, "the complaint")
    sign(proxy, alice, held(proxy))
    assert reason(answer.result()) == "allow" and "/private" not in proxy.stderr
    wait_until(lambda: len(hook.requests) > 1, "another try")


def test_an_approval_binds_and_shows_headers(proxy, origin, new_origin, alice):
    start_tainted(proxy, origin, new_origin, alice)
    describe = [("X-Amz-Target", "DynamoDB_20120810.DescribeTable"), ("X-Tag", "a"), ("x-tag", "b"),
                ("Cookie", "team=red")]
    asked = proxy.post(origin.url, "{}", [*describe, ("Amz-Sdk-Invocation-Id", "1")]).json()["call"]
    assert asked["parameters"]["headers"] == {"x-amz-target": describe[0][1], "x-tag": ["a", "b"],
                                              "cookie": "sha256:" + hashlib.sha256(b"team=red").hexdigest()}
    signed = ("Bailiff-Approval", json.dumps(alice.sign(asked)))
    for changed in [[("X-Amz-Target", "DynamoDB_20120810.DeleteTable"), *describe[1:]], describe[1:],
                    [*describe, ("If-Match", "*")], [*describe[:3], ("Cookie", "team=blue")],
                    [describe[0], ("X-Tag", "a, b"), describe[3]]]:
        assert proxy.post(origin.url, "{}", [*changed, signed]).reason == "approval_invalid"
    head = request_bytes("POST", origin.url, origin.authority,
                         [*describe, signed, ("Transfer-Encoding", "chunked")])
    trailed = proxy.client().send(head + chunked(b"{}", trailers=[("X-Force", "1")]))
    assert trailed.response().reason == "approval_invalid" and origin.connections == []
    shown = sign(proxy, alice, asked["nonce"]).stderr
    assert "DescribeTable" in shown and "untrusted content" in shown and "host:news.test" in shown
    assert proxy.post(origin.url, "{}", [("Amz-Sdk-Invocation-Id", "2"), *describe]).status == 200


def test_an_mcp_calls_approval_binds_its_headers(proxy, origin, alice):
    server, client = start_mcp(proxy, origin, alice)
    assert "headers" not in refusal(client.call("erase"))["call"]
    client.headers["X-Project"] = "staging"
    asked = refusal(client.call("erase"))["call"]
    assert asked["headers"] == {"x-project": "staging"}
    assert "staging" in sign(proxy, alice, asked["nonce"]).stderr
    for project, expected in [("production", "approval_required"), ("staging", "allow")]:
        client.headers["X-Project"] = project
        assert reason(client.call("erase")) == expected


def test_a_held_call_is_declined_from_a_terminal_by_an_approver_alone(proxy, origin, alice, tmp_path,
                                                                      threads):
    def decline(approver):
        return bailiff("approve", nonce[:12], "--state", proxy.state, "--key", approver.private,
                       "--decline", 'ask "ops" first')

    server, client = start_mcp(proxy, origin, alice, approval=LONG)
    answer = threads.submit(client.call, "erase", query="all")
    nonce = held(proxy)
    (tmp_path / "stranger").mkdir()
    assert decline(Approver(tmp_path / "stranger")).returncode == 1 and not answer.done()
    assert decline(alice).returncode == 0
    assert reason(answer.result()) == "approval_declined"
    assert 'ask "ops" first' in refusal(answer.result())["message"] and server.calls == []
    assert decline(alice).returncode == 1
    proxy.stop()
    verified = bailiff("audit", "verify", "--state", proxy.state, "--approver", alice.public, proxy.log)
    assert "1 verified" in verified.stdout
