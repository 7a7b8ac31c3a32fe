"""Fails each allocation in turn, as test_allocations.py does, where each attempt starts a process."""
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Response
from harness.allocations import FAILING_BAILIFF, Countdown, control, wait_for_log
from harness.export import append
from harness.process import assert_no_sanitizer_report, run
from harness.tools import Approver, call


@pytest.fixture
def countdown(tmp_path):
    return Countdown(tmp_path)


@pytest.fixture
def collectors(new_origin, authority):
    """Each collector's URL. All add what they take to the list `taken`."""
    taken, server = [], new_origin("ok.test", tls=True)
    server.fallback = lambda request: taken.append(request.body.decode()) or Response(200, json.dumps(
        {"errors": True, "items": [{"create": {"status": status}} for status in (201, 409)]}))
    context = authority.server_context("ok.test")

    def serve_syslog(connection):
        with context.wrap_socket(connection, True) as secured:
            taken.append(secured.makefile().read())

    def accept(listener, pool):
        while (peer := listener.accept()) and not is_over.is_set():
            pool.submit(serve_syslog, peer[0])
        peer[0].close()

    is_over = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(accept, listener, pool)
        yield taken, {"bulk": f"{server.url}/audit/_bulk",
                      "syslog": f"syslog+tls://ok.test:{listener.getsockname()[1]}"}
        is_over.set()
        socket.create_connection(listener.getsockname()).close()


@pytest.mark.parametrize("format, to", [("ocsf", None), ("otlp", None), ("ecs", "bulk"), ("ecs", "syslog")])
def test_export_fails_aloud_and_loses_no_event(countdown, collectors, authority, dns, tmp_path, format, to):
    append(tmp_path / "audit.log", [1, 2])
    taken, urls = collectors
    flags = ["--to", urls[to], "--dns", dns.address] if to else []
    env = {**countdown.env, "SSL_CERT_FILE": authority.path}

    def export(number):
        done = run(FAILING_BAILIFF, "audit", "export", "--format", format, "--cursor", f"cursor-{number}",
                   *flags, "audit.log", env=env, cwd=tmp_path)
        assert_no_sanitizer_report(done.stderr)
        assert done.returncode == 0 or (done.returncode > 0 and done.stderr and countdown.has_failed()), done
        taken.append(done.stdout)
        return done.returncode == 0

    for number in countdown.numbers():
        taken.clear()
        (countdown.deferred if to else countdown.left).value = number
        assert export(number) or export(number)
        assert all(f"event {each}" in "".join(taken) for each in (1, 2)), number


def state_of(proxy):
    task, = control(proxy, "list")["tasks"]
    waiting = [each["call"] for each in control(proxy, "pending")["calls"]]
    return task["tainted"], task["budgets"]["requests"]["used"], waiting


def takes_over(new, old):
    new.binary = FAILING_BAILIFF
    try:
        return new.take_over_from(old)
    except AssertionError:
        assert (new.process.poll() or 0) > 0 and new.stderr, new.stderr
        return new.kill()


def test_take_over_leaves_a_process_that_has_all_state(proxy, new_proxy, countdown, origin, tmp_path):
    """Both processes count down the same number."""
    countdown.start(proxy, {
        "egress": {"allow": [origin.rule(untrusted=True)]}, "limits": {"requests": 10 ** 6},
        "tools": {"mail": {}}, "approval_required_for": ["mail"],
        "approvers": [str(Approver(tmp_path).public)]})
    old = proxy
    for number in countdown.numbers():
        wait_for_log(old)
        control(old, "reset", task="default")
        assert old.get(origin.url).status == 200
        call(old, "mail", {"to": "ops"})
        before = state_of(old)
        countdown.deferred.value = number
        if new := takes_over(new_proxy(), old):
            old.kill()  # or it would wait for requests on kept connections
            old = new
        assert new or countdown.has_failed()
        with countdown.paused():
            assert state_of(old) == before and before[0] and before[2], number
