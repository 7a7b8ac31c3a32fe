"""Many tasks on one proxy: who is who, budgets, lifetimes, and `bailiff task`."""
import json
import re
import secrets
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from harness import Client, Response, bailiff, request_bytes, wait_until
from harness.authority import Authority
from harness.client import proxy_authorization
from harness.proxy import write_policy
from harness.tasks import Stream, listed, login, policy_folder, task, task_policy

A, B = login("a"), login("b")


@pytest.fixture
def folder(tmp_path):
    return policy_folder(tmp_path / "policies")


def test_no_task_can_use_anothers_rules_budget_or_connection(proxy, folder, new_origin, tls_origin):
    private = new_origin("private.test")
    proxy.start(policy_folder(folder, task_policy("a", tls_origin, private, limits={"requests": 3}),
                              task_policy("b", tls_origin)), "--workers", 1)
    assert proxy.get(private.url, auth=B).reason == "host_not_allowed"
    for auth in [None, ("a", B[1]), ("a", ""), ("c", A[1])]:
        refusal = proxy.get(private.url, auth=auth)
        assert (refusal.status, refusal.reason) == (407, "auth_failed")
        assert refusal.headers["Proxy-Authenticate"].startswith("Basic")
    assert private.connections == []

    for auth in [A, B] * 3:
        assert proxy.get(f"{tls_origin.url}/{auth[0]}", auth=auth).status == 200
    assert proxy.get(tls_origin.url, auth=A).reason == "limit_exceeded"
    assert proxy.get(f"{tls_origin.url}/b", auth=B).status == 200
    users = {(request.connection, request.path) for request in tls_origin.requests}
    assert len(users) == len(tls_origin.connections) == 2
    assert proxy.event({"url.path": "/a"})["user"]["id"] == "a"


def test_each_request_on_one_connection_proves_its_own_task(proxy, folder, origin):
    proxy.start(policy_folder(folder, task_policy("a", origin), task_policy("b")))
    client = proxy.client()
    statuses = [client.request("GET", origin.url + "/", origin.authority, proxy_authorization(auth)).status
                for auth in [A, B, None, A]]
    assert statuses == [200, 403, 407, 200]


def test_a_source_address_names_a_task_and_a_password_may_be_needed_too(proxy, folder, origin):
    by_address = {**task_policy("c", origin), "identity": {"sources": ["127.0.0.2"]}}
    by_both = task_policy("a", origin, identity={"sources": ["127.0.0.3"]})
    proxy.start(policy_folder(folder, by_address, by_both))
    tries = [("127.0.0.2", None), ("127.0.0.3", A), ("127.0.0.3", None), ("127.0.0.2", A), (None, None)]
    assert [proxy.get(origin.url, source=source, auth=auth).status for source, auth in tries] == [
        200, 200, 407, 407, 407]


def test_a_client_certificate_names_a_task(proxy, folder, origin, authority, tmp_path):
    workloads, strangers = Authority(tmp_path), Authority(tmp_path)
    name = "spiffe://corp.test/reviewer"
    own = authority.issue("proxy.test")
    proxy.start(policy_folder(folder, {**task_policy("a", origin), "identity": {"spiffe_id": name}}),
                "--listen-tls", "127.0.0.1:0", "--tls-cert", own, "--tls-key", own,
                "--client-ca", workloads.path)
    port = int(re.search(r"with TLS on \S+:(\d+)", proxy.stderr)[1])

    def status(certificate):
        context = ssl.create_default_context(cafile=authority.path)
        if certificate:
            context.load_cert_chain(certificate)
        with Client(("127.0.0.1", port)) as client:
            try:
                client.start_tls(context, "proxy.test")
                return client.request("GET", origin.url + "/", origin.authority).status
            except (OSError, EOFError):
                return "no session"

    assert status(workloads.issue(name)) == 200
    assert status(workloads.issue(name + "2")) == 407
    assert status(None) in (407, "no session")
    assert status(strangers.issue(name)) in (407, "no session")
    assert len(origin.requests) == 1


@pytest.mark.parametrize("second, cause", [
    ({"task_id": "default"}, "drop the password"), (task_policy("a"), "already")])
def test_tasks_that_cannot_be_told_apart_are_refused_at_the_start(folder, tmp_path, second, cause):
    write_policy(policy_folder(folder, task_policy("a")) / "second.yaml", second)
    done = bailiff("serve", "--policy", folder, "--state", tmp_path, "--listen", "127.0.0.1:0", timeout=30)
    assert done.returncode == 2 and "second.yaml:1:" in done.stderr and cause in done.stderr


def test_budgets_hold_exactly_across_workers(proxy, folder, origin):
    proxy.start(policy_folder(folder, task_policy("a", origin, limits={"requests": 37}),
                              task_policy("b", origin, limits={"requests_per_second": 5})), "--workers", 4)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: proxy.get(origin.url, auth=A), range(60)))
        assert len(origin.requests) == [answer.status for answer in answers].count(200) == 37
        assert {answer.reason for answer in answers if answer.status != 200} == {"limit_exceeded"}

        started = time.monotonic()
        statuses = list(pool.map(lambda _: proxy.get(origin.url, auth=B).status, range(60)))
        assert 5 <= statuses.count(200) <= 5 * (int(time.monotonic() - started + 0.01) + 1)
        assert set(statuses) == {200, 429}
    wait_until(lambda: proxy.get(origin.url, auth=B).status == 200)


def test_bytes_past_a_budget_go_nowhere(proxy, folder, origin):
    origin.routes["/large"] = Response(200, b"x" * 300_000)
    proxy.start(policy_folder(folder, task_policy("a", origin, limits={"upload_bytes": 10_000}),
                              task_policy("b", origin, limits={"response_bytes": 100_000})))
    assert [proxy.post(origin.url, "x " * 2000, auth=A).status for _ in range(3)] == [200, 200, 403]
    assert proxy.get(f"{origin.url}/{'x/' * 2000}", auth=A).reason == "limit_exceeded"
    assert len(origin.received) <= 10_000

    client = proxy.client()
    client.send(request_bytes("GET", f"{origin.url}/large", origin.authority,
                              [*proxy_authorization(B), ("Connection", "close")], None))
    assert client.rest().count(b"x") <= 100_000
    assert proxy.event({"user.id": "b"}, reason="limit_exceeded")


def test_a_lifetime_ends_the_task_and_cuts_its_streams_for_good(proxy, folder, origin):
    policy_folder(folder, task_policy("a", origin), task_policy("b", origin))
    proxy.start(folder)
    ending, lasting = Stream(proxy, origin, A), Stream(proxy, origin, B)
    policy_folder(folder, task_policy("a", origin, identity={"token_ttl_seconds": 1}))
    assert ending.is_cut() and lasting.is_open()
    assert proxy.event({"user.id": "a"}, action="task_ended")
    assert "bailiff task reset a" in proxy.get(origin.url, auth=A).text
    proxy.kill()
    proxy.start(folder)
    assert proxy.get(origin.url, auth=A).reason == "task_ended"
    task(proxy, "reset", "a")
    assert proxy.get(origin.url, auth=A).status == 200


def test_a_revoked_task_is_cut_off_until_it_is_reset(proxy, folder, origin, tls_origin):
    proxy.start(policy_folder(folder, task_policy("a", origin, tls_origin), task_policy("b", origin)))
    revoked, other = Stream(proxy, origin, A), Stream(proxy, origin, B)
    done = task(proxy, "revoke", "misspelt", "a", check=False)
    assert done.returncode == 2 and "misspelt" in done.stderr
    assert revoked.is_cut() and other.is_open()
    assert proxy.get(tls_origin.url, auth=A).reason == "task_ended"
    proxy.kill()
    proxy.start(folder)
    assert proxy.get(origin.url, auth=A).reason == "task_ended"
    assert listed(proxy)["a"]["status"] == "revoked"
    task(proxy, "reset", "a")
    assert proxy.get(origin.url, auth=A).status == 200


def test_a_stop_keeps_a_budget_exactly_and_a_crash_forfeits_at_most_a_block(proxy, folder, origin):
    def used():
        return listed(proxy)["a"]["budgets"]["requests"]["used"]

    proxy.start(policy_folder(folder, task_policy("a", origin, limits={"requests": 640})))
    assert all(proxy.get(origin.url, auth=A).status == 200 for _ in range(7))
    assert "7/640" in task(proxy, "list").stdout
    proxy.stop()
    proxy.start(folder)
    assert used() == 7
    assert all(proxy.get(origin.url, auth=A).status == 200 for _ in range(23))
    proxy.kill()
    proxy.start(folder)
    assert 30 <= used() <= 40


def test_an_added_task_is_live_at_once_and_lasts_until_it_is_removed(proxy, folder, origin, tmp_path):
    proxy.start(folder)
    (tmp_path / "canary.txt").write_text(canary := secrets.token_hex(16))
    policy = {"task_id": "short", "egress": {"allow": [origin.rule()]}, "limits": {"requests": 3},
              "dlp": {"canaries": [{"file": "canary.txt"}], "on_canary": "deny"}}
    url = task(proxy, "add", write_policy(tmp_path / "next.yaml", policy).name, cwd=tmp_path).stdout.strip()
    auth = urlsplit(url).username, urlsplit(url).password
    assert proxy.run("curl", "-f", "--proxy", url, origin.url).stdout == origin.GREETING
    assert "already" in task(proxy, "add", tmp_path / "next.yaml", check=False).stderr

    (tmp_path / "next.yaml").unlink()
    proxy.kill()
    proxy.start(folder)
    assert listed(proxy)["short"]["budgets"]["requests"] == {"used": 1, "limit": 3}
    stream = Stream(proxy, origin, auth)
    assert proxy.post(origin.url, canary, auth=auth).reason == "secret_found"
    task(proxy, "remove", "short")
    assert stream.is_cut()
    assert proxy.get(origin.url, auth=auth).status == 407
    proxy.stop()
    proxy.start(folder)
    assert listed(proxy) == {}

    again = task(proxy, "add", "-", "--json", input=json.dumps(task_policy("short", origin)),
                 env={"BAILIFF_PASSWORD": login("short")[1]})
    proxy.run("curl", "-f", "--proxy", json.loads(again.stdout)["proxy_url"], origin.url, check=True)
    assert listed(proxy)["short"]["budgets"]["requests"]["used"] == 1


def test_what_task_cannot_do_it_explains(proxy, folder, tmp_path):
    def complaint(*arguments):
        done = task(proxy, *arguments, check=False)
        assert (done.returncode, done.stdout) == (2, "")
        return done.stderr

    proxy.state = tmp_path / ("deep" * 40)  # more than a socket's address holds
    assert "no proxy is running" in complaint("list")
    proxy.start(policy_folder(folder, task_policy("a")), "--state", proxy.state)
    typo = write_policy(tmp_path / "typo.yaml", "task_id: b\negres: {}\n")
    assert "typo.yaml:2:1" in complaint("add", typo)
    shell = task_policy("b", tools={"run_shell": {"allow_binaries": ["git"]}})
    assert "only for policies under" in complaint("add", write_policy(tmp_path / "shell.yaml", shell))
    assert "a.yaml" in complaint("remove", "a")
    assert "usage" in complaint("revoke")
    assert list(listed(proxy)) == ["a"]
    assert (proxy.state / "control.sock").stat().st_mode & 0o077 == 0
    second = bailiff("serve", "--state", proxy.state, "--listen", "127.0.0.1:0", timeout=30)
    assert second.returncode == 2 and "another 'bailiff serve'" in second.stderr


def test_a_task_with_a_stalled_origin_leaves_room_for_others(proxy, folder, origin, new_origin):
    stalled = new_origin("stalled.test")
    stalled.fallback = lambda request: stalled.closing.wait() and Response(200)
    policy_folder(folder, task_policy("a", stalled), task_policy("b", origin))
    proxy.start(folder, "--max-connections", 40)
    request = request_bytes("GET", stalled.url, stalled.authority, proxy_authorization(A))
    for _ in range(32):
        proxy.client().send(request)
    wait_until(lambda: len(stalled.requests) == 32)
    for _ in range(10):
        client = proxy.client().send(request)
        assert client.response().reason == "limit_exceeded"
    assert proxy.get(origin.url, auth=B).status == 200


def test_taint_and_a_spent_budget_outlast_a_crash_until_the_advice_is_followed(proxy, folder, origin):
    def write(requests):
        policy = task_policy("a", limits={"requests": requests})
        return policy_folder(folder, {**policy, "egress": {"allow": [origin.rule(untrusted=True)]}})

    proxy.start(write(1))
    assert proxy.get(origin.url, auth=A).status == 200
    proxy.kill()
    proxy.start(folder)
    assert "raise limits.requests, or run: bailiff task reset a" in proxy.get(origin.url, auth=A).text
    write(2)
    wait_until(lambda: proxy.get(origin.url, auth=A).status == 200)
    assert listed(proxy)["a"]["tainted"]
    task(proxy, "reset", "a")
    assert not listed(proxy)["a"]["tainted"]
    assert proxy.get(origin.url, auth=A).status == 200


def test_a_policy_file_does_not_displace_an_added_task_at_a_restart(proxy, folder, origin):
    proxy.start(folder)
    task(proxy, "add", "-", input=json.dumps(task_policy("a", origin, limits={"requests": 5})))
    assert proxy.get(origin.url, auth=A).status == 200
    proxy.stop()
    write_policy(folder / "a.yaml", task_policy("a"))
    proxy.start(folder)
    assert proxy.get(origin.url, auth=A).status == 200
    assert listed(proxy)["a"]["budgets"]["requests"] == {"used": 2, "limit": 5}
    assert "from 'bailiff task add'" in proxy.event(action="bad_policy")["message"]
    task(proxy, "remove", "a")
    assert proxy.get(origin.url, auth=A).reason == "host_not_allowed"


def test_an_added_task_that_no_longer_loads_holds_back_no_start_and_can_be_removed(proxy, folder):
    credentials = [{"name": "KEY", "from": {"env": "KEY"}, "hosts": ["ok.test"]}]
    proxy.start(folder, env={"KEY": secrets.token_hex(16)})
    task(proxy, "add", "-", input=json.dumps(task_policy("a", credentials=credentials)))
    proxy.stop()
    proxy.start(folder)
    assert "KEY is not set" in proxy.event(action="bad_policy")["message"] and listed(proxy) == {}
    task(proxy, "remove", "a")
    assert list((proxy.state / "tasks").iterdir()) == []
