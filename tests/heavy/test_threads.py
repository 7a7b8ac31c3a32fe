"""Many workers on one task's budget, nonces and policy at once. `./do test heavy` runs this, and the
end-to-end tests of the same things, under ThreadSanitizer too."""
import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from harness import Response, fresh_github_token
from harness.http2 import Http2Client
from harness.proxy import write_policy
from harness.tasks import task
from harness.tools import Approver, about_task, call, outcome

CLIENTS = 8


def at_once(action, count):
    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(action, range(count)))


def test_a_budget_is_exact_across_workers_and_reloads(proxy, origin, tls_origin):
    def policy(version):
        return {"egress": {"allow": [origin.rule(), tls_origin.rule(untrusted=True), f"v{version}.test"]},
                "limits": {"requests": 300}}

    def keep_changing():
        for version in itertools.takewhile(lambda _: not done.wait(0.1), itertools.count(1)):
            write_policy(proxy.policy, policy(version))
            proxy.process.send_signal(signal.SIGHUP)
            task(proxy, "list")

    def request(number):
        if number % 10 == 0:
            assert proxy.post(origin.url, fresh_github_token()).status == 403
        elif number % 10 == 1:
            about_task(proxy)
        elif number % 10 == 2:
            return Http2Client(proxy, tls_origin).request("GET", "/").status
        else:
            return proxy.get((origin if number % 2 else tls_origin).url).status

    done = threading.Event()
    origin.fallback = Response(302, headers={"Location": tls_origin.url})
    proxy.start(policy(0), "--workers", 4)
    changer = threading.Thread(target=keep_changing)
    changer.start()
    try:
        statuses = at_once(request, 500)
    finally:
        done.set()
        changer.join()
    passed = len(origin.requests) + len(tls_origin.requests)
    assert passed == statuses.count(200) + statuses.count(302)
    proxy.stop()
    assert passed + len(proxy.events(reason="secret_found")) == 300
    assert len(proxy.events(action="request")) == 500


def test_a_nonce_works_once_however_many_workers_are_given_it(proxy, tmp_path):
    alice = Approver(tmp_path)
    proxy.start({"tools": {"mail": {}}, "approval_required_for": ["mail"], "approvers": [str(alice.public)]},
                "--workers", 4)
    for number in range(20):
        approval = alice.sign(call(proxy, "mail", {"n": number})["call"])
        outcomes = at_once(lambda _: outcome(proxy, "mail", {"n": number}, approval), CLIENTS)
        assert sorted(outcomes) == ["allow"] + ["approval_invalid"] * (CLIENTS - 1)
