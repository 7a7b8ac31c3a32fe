"""Signed approvals, of tool calls and of HTTP requests, and `bailiff approve`."""
import hashlib
import json
import math
import os
import pty
import random
import re
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import BAILIFF, Response, bailiff, fresh_github_token, request_bytes, run, wait_until
from harness.proxy import field, write_policy
from harness.tasks import login, policy_folder, task_policy
from harness.tools import API, Approver, about_task, call, canonical, outcome

MAIL = {"to": "ops@corp.example", "text": "Done."}


@pytest.fixture
def alice(tmp_path):
    return Approver(tmp_path)


def guarded(*approvers):
    return {"tools": {"mail": {}, "pay": {}}, "approval_required_for": ["mail", "pay"],
            "approvers": [str(approver.public) for approver in approvers]}


def approve(proxy, *arguments, **options):
    return bailiff("approve", "--state", proxy.state, *arguments, start_new_session=True, **options)


def test_an_approval_holds_for_one_exact_call_of_one_task_once(proxy, alice, tmp_path):
    bob, stranger = Approver(tmp_path, "bob"), Approver(tmp_path, "stranger")
    policies = [task_policy(name, **guarded(bob, alice)) for name in "ab"]
    proxy.start(policy_folder(tmp_path / "tasks", *policies))
    asked = call(proxy, "mail", MAIL, auth=login("a"))["call"]
    assert {**asked, "nonce": 0, "expires_at": 0} == {
        "nonce": 0, "expires_at": 0, "parameters": MAIL, "session_id": "a", "tool_name": "mail"}
    assert time.time() < asked["expires_at"] <= time.time() + 120
    good, changed = alice.sign(asked), {**MAIL, "text": "Done!"}
    theirs = call(proxy, "mail", MAIL, auth=login("b"))["call"]
    for tool, parameters, approval, name in [
        ("mail", changed, good, "a"),
        ("mail", changed, alice.sign({**asked, "parameters": changed}), "a"),
        ("pay", MAIL, good, "a"),
        ("mail", MAIL, good, "b"),
        ("mail", MAIL, {**theirs, "signature": good["signature"]}, "b"),
        ("mail", MAIL, stranger.sign(asked), "a"),
        ("mail", MAIL, alice.sign({**asked, "nonce": "0" * 32}), "a"),
        ("mail", MAIL, alice.sign({**asked, "expires_at": asked["expires_at"] + 1}), "a"),
        ("mail", MAIL, {**good, "signature": good["signature"][:40]}, "a"),
        ("mail", MAIL, "yes", "a"),
    ]:
        assert outcome(proxy, tool, parameters, approval, login(name)) == "approval_invalid"
    with ThreadPoolExecutor(8) as threads:
        outcomes = threads.map(lambda _: outcome(proxy, "mail", MAIL, good, login("a")), range(16))
    assert sorted(outcomes) == ["allow"] + ["approval_invalid"] * 15
    assert field(proxy.event({"bailiff.decision": "allow"}), "bailiff.tool.approver") == "alice.pub"
    proxy.stop()
    proxy.start(proxy.policy)
    assert outcome(proxy, "mail", MAIL, alice.sign(theirs), login("b")) == "approval_invalid"


def random_text(rng):
    ranges = [(0, 0x80), (0x80, 0x800), (0x800, 0xD800), (0xE000, 0x10000), (0x10000, 0x110000)]
    return "".join(chr(rng.randrange(*rng.choice(ranges))) for _ in range(rng.randrange(4)))


def random_value(rng, depth):
    bits = struct.unpack("d", rng.randbytes(8))[0]
    return rng.choice([
        lambda: bits if math.isfinite(bits) else -0.0,
        lambda: round(rng.uniform(-1, 1), rng.randrange(18)) * 10.0 ** rng.randrange(-8, 20),
        lambda: rng.randrange(-2 ** 200, 2 ** 200) >> rng.randrange(200),
        lambda: rng.choice([None, True, False]),
        lambda: random_text(rng),
        lambda: [random_value(rng, depth - 1) for _ in range(rng.randrange(3 * depth + 1))],
        lambda: {random_text(rng): random_value(rng, depth - 1) for _ in range(rng.randrange(3 * depth + 1))},
    ])()


def test_the_canonical_form_is_pythons(proxy, alice):
    proxy.start(guarded(alice))
    texts = [json.dumps([sign * 2.0 ** power for power in range(-1074, 1024) for sign in (1, -1)]),
             "[-0, -0.0, 0e0, 1E2, 1.50, 1e-400, 1e15, 1e16, 0.0001, 0.00001, 1e23, 9007199254740993.0,"
             ' 0.1000000000000000055511151231257827, "\\/\\u007F\\uD83D\\uDE00"]']
    for seed in range(20):
        rng = random.Random(seed)
        value = {random_text(rng): random_value(rng, 3) for _ in range(60)}
        texts.append(json.dumps(value, ensure_ascii=seed % 2 == 0, indent=seed % 3 or None))
    for text in texts:
        body = f'{{"tool_name": "mail", "parameters": {{"v": {text}}}}}'
        response = proxy.post(f"{API}/tools/call", body.encode())
        asked = {**response.json()["call"], "parameters": {"v": json.loads(text)}}
        assert canonical(asked) in response.text
        assert outcome(proxy, "mail", asked["parameters"], alice.sign(asked)) == "allow"


def test_an_approval_lifts_an_untrusted_argument_once(proxy, alice):
    proxy.start({"tools": {"read": {"tier": "read"}, "note": {"tier": "staged"}},
                 "approvers": [str(alice.public)],
                 "data_flow": {"untrusted_sources": ["read"], "forbid_untrusted_in": ["note.to"]}})
    call(proxy, "read", {})
    refusal = call(proxy, "note", MAIL)
    assert refusal["reason"] == "untrusted_argument"
    assert outcome(proxy, "note", MAIL, alice.sign(refusal["call"])) == "allow"
    approve(proxy, call(proxy, "note", MAIL)["call"]["nonce"], "--key", alice.private, "--yes", check=True)
    assert [outcome(proxy, "note", MAIL) for _ in range(2)] == ["allow", "untrusted_argument"]


def test_approve_lists_shows_and_signs_with_a_key_from_openssl(proxy, alice, tmp_path):
    stranger = Approver(tmp_path, "stranger")
    run("openssl", "genpkey", "-algorithm", "ed25519", "-out", alice.private, check=True)
    public = run("openssl", "pkey", "-in", alice.private, "-pubout", check=True).stdout
    alice.public.write_text("\ufeff" + public.replace("\n", "\r\n"))
    proxy.start(guarded(alice))
    parameters = {"text": "ok\x1b[2K\r\u202e\x9b gr\u00fc\u00df", "n": [10 ** 25]}
    asked = call(proxy, "mail", parameters)["call"]
    assert call(proxy, "mail", parameters)["call"] == asked
    assert json.loads(approve(proxy, "--json").stdout) == [asked]
    start = approve(proxy).stdout.splitlines()[1].split()[0]
    shown = approve(proxy, start).stdout
    assert json.dumps(parameters["text"]) in shown and "gr\u00fc\u00df" in shown and str(10 ** 25) in shown
    assert shown.replace("\n", "").isprintable()
    assert "--yes" in approve(proxy, start, "--key", alice.private, input="y\n").stderr
    assert approve(proxy, start, "--key", stranger.private, "--yes").returncode == 1
    assert approve(proxy, start, "--key", alice.public, "--yes").returncode == 2
    assert outcome(proxy, "mail", parameters) == "approval_required"
    approve(proxy, start, "--key", alice.private, "--yes", check=True)
    assert outcome(proxy, "mail", MAIL) == "approval_required"
    assert [outcome(proxy, "mail", parameters) for _ in range(2)] == ["allow", "approval_required"]
    assert approve(proxy, start).returncode == 1 and "alice.pub" in proxy.event(action="approval")["message"]


def test_a_call_is_signed_on_another_machine(proxy, alice, tmp_path):
    proxy.start(guarded(alice))
    for is_handed_in in [True, False]:
        refusal = call(proxy, "mail", MAIL)
        nonce = refusal["call"]["nonce"]
        text = approve(proxy, nonce, "--json").stdout if is_handed_in else json.dumps(refusal)
        signed = bailiff("approve", "--call", "-", "--key", alice.private, "--yes", input=text).stdout
        assert json.loads(signed) == alice.sign(refusal["call"])
        if is_handed_in:
            approve(proxy, "--approval", "-", input=signed, check=True)
        assert outcome(proxy, "mail", MAIL, None if is_handed_in else json.loads(signed)) == "allow"


def test_a_signature_dies_with_its_approver(proxy, alice):
    proxy.start(guarded(alice))
    approve(proxy, call(proxy, "mail", MAIL)["call"]["nonce"], "--key", alice.private, "--yes", check=True)
    write_policy(proxy.policy, guarded())
    proxy.event(action="reload")
    assert [outcome(proxy, "mail", MAIL) for _ in range(2)] == ["approval_invalid", "approval_required"]


def test_the_proxy_refuses_to_hold_a_private_key(alice, tmp_path):
    done = bailiff("check", write_policy(tmp_path / "p.yaml", {"approvers": ["alice.key"]}))
    assert done.returncode == 2 and "private key" in done.stderr


@pytest.fixture
def news(new_origin):
    return new_origin("news.test")


def start_external(proxy, origin, news, alice, **policy):
    proxy.allow(origin.rule(tier="external"), news.rule(untrusted=True), approvers=[str(alice.public)],
                **policy)


def test_a_tainted_write_is_not_dialled_until_its_hash_is_approved(proxy, any_origin, news, alice, dns):
    start_external(proxy, any_origin, news, alice, limits={"requests": 5})
    proxy.get(news.url)
    url, body = any_origin.url + "/issues?n=1", b"".join(b"line %d\n" % number for number in range(40_000))
    refusal = proxy.post(url, body)
    asked = refusal.json()["call"]
    assert (refusal.status, refusal.reason) == (403, "approval_required")
    assert asked["parameters"] == {"method": "POST", "url": url,
                                   "body_sha256": hashlib.sha256(body).hexdigest()}
    signed = {"Bailiff-Approval": json.dumps(alice.sign(asked))}
    for attempt in [proxy.post(url, body[:-1] + b".", signed), proxy.post(url + "0", body, signed),
                    proxy.request("PUT", url, signed, body),
                    proxy.post(url, body, {**signed, "X-HTTP-Method-Override": "DELETE"})]:
        assert attempt.reason == "approval_invalid"
    assert proxy.post(url, fresh_github_token()).reason == "secret_found"
    assert any_origin.connections == [] and any_origin.host not in dns.names
    assert [proxy.post(url, body, signed).status for _ in range(2)] == [200, 403]
    nonce = proxy.post(url, "close it").json()["call"]["nonce"]
    assert '"close it"' in approve(proxy, nonce, "--key", alice.private, "--yes", check=True).stderr
    assert [proxy.post(url, "close it").status for _ in range(2)] == [200, 403]
    assert [request.body for request in any_origin.requests] == [body, b"close it"]
    assert b"Bailiff-Approval" not in any_origin.received


UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
           "Sec-WebSocket-Key": "A" * 22 + "=="}


def test_anything_but_a_plain_read_is_a_write(proxy, origin, news, alice):
    start_external(proxy, origin, news, alice)
    writes = [("DELETE", {}, None), ("OPTIONS", {}, None), ("GET", {}, "a body"), ("GET", UPGRADE, None),
              ("GET", {"X-HTTP-Method-Override": "DELETE"}, None)]
    assert {proxy.request(method, origin.url, *rest).status for method, *rest in writes} == {200}
    proxy.get(news.url)
    assert {proxy.request(method, origin.url).status for method in ["GET", "HEAD"]} == {200}
    for method, headers, body in writes:
        before = len(origin.requests)
        asked = proxy.request(method, origin.url, headers, body).json()["call"]
        assert len(origin.requests) == before
        signed = {**headers, "Bailiff-Approval": json.dumps(alice.sign(asked))}
        assert proxy.request(method, origin.url, signed, body).status == 200


def test_writes_that_are_open_end_with_the_taint(proxy, origin, news, alice):
    def switch(request):
        yield Response(101, "", {"Connection": "Upgrade", "Upgrade": "websocket"}).head()
        request.connection.reader.to_end()

    origin.routes["/socket"] = switch
    start_external(proxy, origin, news, alice)
    socket = proxy.client()
    assert socket.request("GET", origin.url + "/socket", origin.authority, UPGRADE).status == 101
    whole = request_bytes("POST", origin.url, origin.authority, (), "x " * 100_000)
    upload = proxy.client().send(whole[:-10])
    wait_until(lambda: len(origin.connections) == 2, "the upload to begin")
    proxy.get(news.url)
    assert upload.response().reason == "approval_required" and about_task(proxy)["tainted"]
    socket.rest()
    assert len(proxy.wait_for_events(2, reason="approval_required")) == 2
    assert [request.path for request in origin.requests] == ["/socket"]


def test_a_push_and_an_http2_upload_wait_for_approval(proxy, git_server, repo, news, alice):
    start_external(proxy, git_server.origin, news, alice)
    proxy.get(news.url)
    commit = repo.commit({"notes.txt": "hello"})
    refused = repo.push(via=proxy)
    assert refused.returncode == 1 and git_server.refs() == {}
    nonce = re.search(r"--key KEY (\w+)", refused.stderr)[1]
    approve(proxy, nonce, "--key", alice.private, "--yes", check=True)
    assert repo.push(via=proxy).returncode == 0 and git_server.refs() == {"refs/heads/main": commit}

    git_server.origin.routes["/upload"] = lambda request: Response(200, request.body)
    curl = ["curl", "-s", "--http2", "-d", "hello", git_server.origin.url + "/upload"]
    approval = alice.sign(json.loads(proxy.run(*curl).stdout)["call"])
    assert proxy.run(*curl, "-H", f"Bailiff-Approval: {json.dumps(approval)}").stdout == "hello"
    assert field(proxy.event({"url.path": "/upload"}), "http.version") == "2"


def test_approve_asks_on_the_terminal(proxy, alice):
    proxy.start(guarded(alice))
    nonce = call(proxy, "mail", MAIL)["call"]["nonce"]
    for reply, expected in [(b"\n", "approval_required"), (b"y\n", "allow")]:
        ours, theirs = pty.openpty()
        os.write(ours, reply)
        run("setsid", "--wait", "sh", "-c", 'exec "$@" <> "$0"', os.ttyname(theirs),
            BAILIFF, "approve", nonce, "--state", proxy.state, "--key", alice.private)
        os.close(ours)
        os.close(theirs)
        assert outcome(proxy, "mail", MAIL) == expected


def test_approve_signs_no_call_but_the_one_that_it_shows_whole(proxy, alice):
    proxy.start(guarded(alice))
    calls = [call(proxy, "mail", {"n": n})["call"] for n in range(17)]
    starts = [each["nonce"][0] for each in calls]
    done = approve(proxy, max(starts, key=starts.count), "--key", alice.private, "--yes")
    assert done.returncode == 2 and "several calls" in done.stderr
    done = bailiff("approve", "--call", "-", "--key", alice.private, "--yes",
                   input=json.dumps({**calls[0], "more": 1}))
    assert (done.returncode, done.stdout) == (2, "")


def test_the_approver_is_told_when_a_body_goes_on(proxy, origin, news, alice):
    proxy.allow(origin.rule(tier="external"), news.rule(untrusted=True), approvers=[str(alice.public)])
    proxy.get(news.url)
    for size, words in [(16 << 10, "The body, which has that hash"), ((16 << 10) + 1, "Only the start")]:
        assert proxy.post(origin.url, "a" * size).reason == "approval_required"
        assert words in approve(proxy, json.loads(approve(proxy, "--json").stdout)[-1]["nonce"]).stdout
