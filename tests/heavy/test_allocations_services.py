"""Fails each allocation in turn, as test_allocations.py does, in what runs beside the requests: the DNS
server, the notifier, the secret runner, reloads and the console."""
import contextlib
import http.client
import json
import re
import secrets
import select
import signal
import socket
import struct
import time

import pytest

from harness import wait_until
from harness.allocations import FAILING_BAILIFF, Closed, Countdown, control, wait_for_log
from harness.console import ConsoleApprover, Passkey
from harness.dns import outcome, question
from harness.proxy import write_policy
from harness.tools import API, Approver, call


@pytest.fixture
def countdown(tmp_path):
    return Countdown(tmp_path)


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["udp", "tcp"])
def test_the_dns_server_gives_no_wrong_answer(proxy, countdown, dns, kind):
    countdown.start(proxy, {"egress": {"allow": ["*.ok.test"]}}, "--transparent-dns", "127.0.0.1:0")
    server = "127.0.0.1", int(re.search(r"DNS on \S+:(\d+)", proxy.stderr)[1])

    def ask(name):
        with socket.socket(type=kind) as client:
            client.connect(server)
            length = struct.pack("!H", len(question(name))) if kind == socket.SOCK_STREAM else b""
            client.send(length + question(name))
            wait_until(lambda: select.select([client], [], [], 0)[0] or countdown.has_failed(), "an answer")
            answer = client.recv(512)[len(length):] if select.select([client], [], [], 0.2)[0] else b""
        if not answer:
            raise Closed
        return outcome(answer)

    def story(number):
        for each in range(8):
            assert ask(f"a{each}.ok.test") == (0, "127.0.0.1")
            assert ask(f"a{number}-{each}.unlisted.test") == (3, None)
    countdown.sweep(proxy, story)
    assert dns.questions == []


def test_the_notifier_sends_whole_notices_and_goes_on(proxy, countdown, origin, tmp_path):
    countdown.start(proxy, {"tools": {"mail": {}}, "approval_required_for": ["mail"],
                            "approvers": [str(Approver(tmp_path).public)]}, "--notify", origin.url + "/hook")

    def ask(to):
        body = json.dumps({"tool_name": "mail", "parameters": {"to": to}})
        with contextlib.suppress(ConnectionResetError, EOFError):
            return proxy.post(f"{API}/tools/call", body)

    def is_noticed(nonce):
        return any(nonce in request.text for request in origin.requests)

    for number in countdown.numbers():
        control(proxy, "reset", task="default")
        countdown.deferred.value = number
        answer = ask("first")
        wait_until(lambda: countdown.has_failed() or is_noticed(answer.json()["call"]["nonce"]), "a notice")
        with countdown.paused():
            wait_for_log(proxy)
            nonce = call(proxy, "mail", {"to": "second"})["call"]["nonce"]
            wait_until(lambda: is_noticed(nonce), f"the notice after failed allocation {number}")
    assert all("mail" in request.json()["text"] for request in origin.requests)


def test_a_secret_from_a_command_is_whole_and_is_fetched_again(proxy, countdown, tls_origin):
    values = []

    def store():
        values.append(secrets.token_hex(16))
        write_policy(proxy.folder / "secret", values[-1])

    def is_in_use():
        proxy.get(tls_origin.url, {"X-Api-Key": "stand-in"})
        return any(request.headers["X-Api-Key"] == values[-1] for request in tls_origin.requests[-1:])

    def reload_until(condition, what):
        wait_until(lambda: condition() or proxy.process.send_signal(signal.SIGHUP) or time.sleep(0.15), what)

    store()
    countdown.start(proxy, {"egress": {"allow": [tls_origin.rule()]}, "credentials": [
        {"name": "KEY", "from": {"command": ["cat", "secret"]}, "hosts": [tls_origin.host],
         "placeholder": "stand-in"}]})
    for number in countdown.numbers():
        store()
        wait_for_log(proxy)
        countdown.deferred.value = number
        reload_until(lambda: not countdown.deferred.value, "the fetch to begin")
        wait_until(lambda: not 0 < countdown.left.value <= number, "the fetch to end")
        with countdown.paused():
            reload_until(is_in_use, f"the new secret after failed allocation {number}")
    assert all(request.headers["X-Api-Key"] in values for request in tls_origin.requests)
    assert not any(value in proxy.log.read_text() + proxy.stderr for value in values)


def test_a_rejected_reload_leaves_the_policy_in_force_and_is_reported(proxy, countdown, origin):
    countdown.start(proxy, {"egress": {"allow": [origin.rule()]}})

    def reload_names(key):
        proxy.process.send_signal(signal.SIGHUP)
        return key in json.dumps(control(proxy, "list"))

    for number in countdown.numbers():
        key = f"unknown_{number}_key"
        write_policy(proxy.policy, {"egress": {"allow": ["other.test"]}, key: 1})
        countdown.left.value = number
        proxy.process.send_signal(signal.SIGHUP)
        wait_until(lambda: countdown.has_failed() or key in proxy.log.read_text(), "the rejection")
        with countdown.paused():
            wait_until(lambda: reload_names(key), f"the error after failed allocation {number}")
            wait_for_log(proxy)
            assert proxy.get(origin.url).status == 200, number
    assert not proxy.events({"user.id": "default"}, action="reload")


def test_the_console_goes_on_and_approves_only_what_is_signed(proxy, countdown, console):
    bob = console.start(binary=FAILING_BAILIFF, env=countdown.env).enroll("bob")
    proxy.start({"tools": {"mail": {}}, "approval_required_for": ["mail"], "approvers": [str(bob.public)],
                 "approval": {"wait_seconds": 0}})

    def ask(name, session="", **fields):
        answer = console.ask(name, session, **fields)
        if "error" in answer:
            raise Closed(answer["error"])
        return answer

    def story(token, waiting):
        nonce = ask("nonce")["nonce"]
        session = ask("sign-in", nonce=nonce, signature=bob.passkey.sign(nonce))["token"]
        nonce = json.loads(waiting)["nonce"]
        assert "error" in console.ask("approve", session, nonce=nonce, signature=eve.sign(waiting))
        ask("approve", session, nonce=nonce, signature=bob.passkey.sign(waiting))
        ask("sign-out", session)
        ask("enroll", token=token, id=eve.id, public_key=eve.public_key)

    eve, enrolled, token = Passkey(console.url), console.folder / "eve.passkey", ""
    records = proxy.state / "enrollments"
    bobs = set(records.iterdir())
    for number in countdown.numbers():
        control(proxy, "reset", task="default")
        call(proxy, "mail", {"to": "ops"})
        if "error" in console.ask("link", token=token):
            for path in {enrolled, *records.iterdir()} - bobs:  # or each attempt would allocate more
                path.unlink(missing_ok=True)
            token = console.link(enrolled).split("#enroll=")[1]
        waiting = control(proxy, "pending")["calls"][0]["call"]
        countdown.left.value = number
        try:
            story(token, waiting)
        except (Closed, ConnectionError, http.client.HTTPException, json.JSONDecodeError) as error:
            assert countdown.has_failed(), (number, error)
        with countdown.paused():
            assert ConsoleApprover(console, bob.passkey, bob.public).ask("state")["name"] == "bob.passkey"
