"""Streams that stay open: reloads and budgets still reach them."""
import json
import os

import pytest

from harness import Response, bailiff, fresh_github_token, request_bytes
from harness.http2 import Http2Client, start_http2_origin
from harness.proxy import write_policy
from harness.tools import Approver


def grpc_message(text):
    return b"\0" + len(text).to_bytes(4, "big") + text.encode()


def test_a_new_pattern_and_the_end_of_redaction_apply_to_the_next_message(proxy, authority, open_origins):
    origin = start_http2_origin(authority, open_origins)
    client = Http2Client(proxy.allow(origin.rule(dlp="redact")), origin)
    grpc = {"content-type": "application/grpc"}
    streams = [client.start("POST", "/a/B", grpc, grpc_message("acme_1234 "), end=False) for _ in range(2)]
    client.request("GET", "/")
    pattern = {"id": "acme", "regex": "acme_[0-9]{4}"}
    write_policy(proxy.policy, {"egress": {"allow": [origin.rule()]}, "dlp": {"patterns": [pattern]}})
    proxy.event(action="reload")
    client.request("GET", "/")
    for stream, text in zip(streams, ["acme_5678", fresh_github_token()]):
        assert client.response(client.send(stream, grpc_message(text))).reason == "secret_found"
    assert [head.body for head in origin.heads[:2]] == [grpc_message("acme_1234 ")] * 2


def test_a_busy_tunnel_keeps_its_bytes_and_its_budget(proxy, origin):
    """Long runs take a path of their own, through the kernel."""
    data = os.urandom(5 << 20)
    origin.fallback = lambda request: Response(200, request.body)
    client = proxy.allow(origin.rule(inspect=False), limits={"upload_bytes": "7MiB"}).tunnel(origin)
    assert client.request("POST", "/", origin.authority, body=data).body == data
    with pytest.raises((ConnectionError, EOFError)):
        client.request("POST", "/", origin.authority, body=data)
    assert proxy.event(reason="limit_exceeded")["bailiff"]["bytes_forwarded"] >= len(origin.received)
    assert len(data) < len(origin.received) <= 7 << 20


def test_a_reload_judges_an_open_requests_method_override_again(proxy, origin):
    client = proxy.allow(origin.rule(methods=["POST", "DELETE"])).client()
    headers = {"X-HTTP-Method-Override": "DELETE", "Content-Length": 1, "Expect": "100-continue"}
    assert client.send(request_bytes("POST", origin.url, origin.authority, headers)).response().status == 100
    write_policy(proxy.policy, {"egress": {"allow": [origin.rule(methods=["POST"])]}})
    assert client.response().reason == "method_not_allowed"
    assert not origin.connections


def reload(proxy, policy):
    count = len(proxy.events(action="reload"))
    write_policy(proxy.policy, policy)
    proxy.wait_for_events(count + 1, action="reload")


def test_a_reload_between_two_messages_hides_no_secret_and_brings_its_limit(proxy, authority, open_origins):
    origin = start_http2_origin(authority, open_origins)
    client = Http2Client(proxy.allow(origin), origin)
    token, grpc = fresh_github_token(), {"content-type": "application/grpc"}
    sent = grpc_message("acme_1234 " + "words " * 200 + token[:8]) + grpc_message(token[8:20])
    split, large, clean = [client.start("POST", "/a/B", grpc, body, end=False)
                           for body in (sent, b"", grpc_message("acme_1234 "))]
    client.request("GET", "/")
    reload(proxy, {"egress": {"allow": [origin.rule()]}, "limits": {"request_bytes": 50},
                   "dlp": {"patterns": [{"id": "acme", "regex": "acme_[0-9]{4}"}]}})
    client.request("GET", "/")
    assert client.response(client.send(split, grpc_message(token[20:]))).reason == "secret_found"
    assert client.response(client.send(large, grpc_message("." * 51))).reason == "limit_exceeded"
    assert client.response(client.send(clean, grpc_message("words"), end=True)).reason is None
    assert [head.body for head in origin.heads[:2]] == [sent, b""]


def test_a_reload_cuts_what_began_without_its_new_checks(proxy, origin, new_origin):
    opaque = new_origin("opaque.test")
    tunnel = proxy.allow(origin, opaque.rule(inspect=False)).tunnel(opaque)
    headers = {"Content-Length": 1, "Expect": "100-continue"}
    held = proxy.client().send(request_bytes("POST", origin.url + "/MCP", origin.authority, headers))
    assert held.response().status == 100
    rules = [origin.rule(), origin.rule(paths=["/mcp"], mcp=True), opaque.rule()]
    reload(proxy, {"egress": {"allow": rules}})
    assert "now checks MCP" in held.response().text
    assert tunnel.rest() == b"" and "now inspects" in proxy.event(action="tunnel")["message"]
    assert origin.connections == []


def test_a_body_that_is_held_open_does_not_keep_an_approver_in_office(proxy, origin, tmp_path):
    alice, bob = Approver(tmp_path), Approver(tmp_path, "bob")
    egress = {"allow": [origin.rule(tier="external", untrusted=True)]}
    proxy.start({"egress": egress, "approvers": [str(alice.public)]}).get(origin.url)
    approval = alice.sign(proxy.post(origin.url, "a").json()["call"])
    headers = {"Content-Length": 1, "Expect": "100-continue", "Bailiff-Approval": json.dumps(approval)}
    held = proxy.client().send(request_bytes("POST", origin.url, origin.authority, headers))
    assert held.response().status == 100
    reload(proxy, {"egress": egress, "approvers": [str(bob.public)]})
    assert held.send("a").response().reason == "approval_invalid"
    assert [request.method for request in origin.requests] == ["GET"]


def test_an_approver_sees_16_kib_of_a_held_body(proxy, origin, tmp_path):
    alice = Approver(tmp_path)
    proxy.allow(origin.rule(tier="external", untrusted=True), approvers=[str(alice.public)]).get(origin.url)
    nonce = proxy.post(origin.url, "." * (16 * 1024 - 4) + "seenhidden").json()["call"]["nonce"]
    shown = bailiff("approve", nonce, "--state", proxy.state, "--key", alice.private, "--yes", check=True)
    assert '.seen"' in shown.stderr
