"""Policies that change under a running proxy."""
import os
import secrets
import signal
import threading

import pytest
import yaml

from harness import wait_until
from harness.admin import ADMIN_FLAGS, read_metrics
from harness.proxy import write_policy
from harness.tasks import Stream, listed, login, policy_folder, task, task_policy
from harness.tools import outcome

A, B = login("a"), login("b")


@pytest.fixture
def other(new_origin):
    return new_origin("other.test")


def becomes(proxy, origin, auth, status):
    return wait_until(lambda: proxy.get(origin.url, auth=auth).status == status, f"status {status}")


def in_place(path, text):
    path.write_text(text)


def moving_the_old_aside(path, text):
    path.rename(path.with_name(path.name + "~"))
    path.write_text(text)


def as_windows_does(path, text):
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))


def under_another_name(path, text):
    path.rename(path.with_name("renamed.YML")).write_text(text)


@pytest.mark.parametrize("save", [
    in_place, write_policy, moving_the_old_aside, as_windows_does, under_another_name])
def test_a_saved_change_cuts_only_the_streams_that_it_forbids(proxy, tmp_path, origin, other, save):
    proxy.start(policy_folder(tmp_path, task_policy("a", origin, other)))
    kept, forbidden = Stream(proxy, origin, A), Stream(proxy, other, A)
    save(tmp_path / "a.yaml", yaml.safe_dump(task_policy("a", origin)))
    assert forbidden.is_cut() and kept.is_open()
    assert proxy.get(other.url, auth=A).reason == "host_not_allowed"
    assert listed(proxy)["a"]["budgets"]["requests"]["used"] == 2
    assert proxy.event({"user.id": "a"}, action="reload") and not proxy.events(action="bad_policy")


def test_a_configmap_is_followed_through_its_link_swaps(proxy, tmp_path, origin):
    def publish(version, *policies):
        (tmp_path / "..new").symlink_to(policy_folder(tmp_path / version, *policies).name)
        (tmp_path / "..new").rename(tmp_path / "..data")
        for policy in policies:
            link = tmp_path / f"{policy['task_id']}.yaml"
            if not link.is_symlink():
                link.symlink_to(f"..data/{link.name}")

    publish("..1", task_policy("a"))
    proxy.start(tmp_path)
    publish("..2", task_policy("a", origin), task_policy("b", origin))
    assert becomes(proxy, origin, A, 200) and becomes(proxy, origin, B, 200)
    stream = Stream(proxy, origin, B)
    publish("..3", task_policy("a", origin))
    assert stream.is_cut() and becomes(proxy, origin, B, 407)


def test_a_bad_file_keeps_its_policy_holds_back_no_other_and_is_logged_once(proxy, tmp_path, origin):
    proxy.start(policy_folder(tmp_path, task_policy("a", origin), task_policy("b")))
    good = (tmp_path / "a.yaml").read_text()
    write_policy(tmp_path / "a.yaml", good + "egres: {}\n")
    policy_folder(tmp_path, task_policy("b", origin))
    assert becomes(proxy, origin, B, 200)
    assert "a.yaml:" in proxy.event(action="bad_policy")["message"]
    proxy.process.send_signal(signal.SIGHUP)
    proxy.event({"user.id": None}, action="reload")
    assert proxy.get(origin.url, auth=A).status == 200
    assert len(proxy.events(action="bad_policy")) == 1

    write_policy(tmp_path / "a.yaml", good[:good.index("127.0.0.1/32") + len("127.0.0.1")])
    assert "half-written" in proxy.wait_for_events(2, action="bad_policy")[-1]["message"]
    policy_folder(tmp_path, task_policy("a"))
    assert becomes(proxy, origin, A, 403)


def test_a_bad_file_is_reported_until_it_is_mended(proxy, tmp_path, origin):
    proxy.start(policy_folder(tmp_path, task_policy("a", origin)), *ADMIN_FLAGS)
    good = (tmp_path / "a.yaml").read_text()
    write_policy(tmp_path / "a.yaml", good + "egres: {}\n")
    message = proxy.event(action="bad_policy")["message"]
    assert message in task(proxy, "list").stderr and message in proxy.stderr
    assert read_metrics(proxy)["bailiff_rejected_policies"] == 1
    write_policy(tmp_path / "a.yaml", good)
    assert "valid again" in proxy.event({"user.id": "a"}, action="reload")["message"]
    assert task(proxy, "list").stderr == "" and read_metrics(proxy)["bailiff_rejected_policies"] == 0


def test_a_file_that_is_deleted_and_restored_forfeits_no_budget(proxy, tmp_path, origin):
    policy = task_policy("a", origin, limits={"requests": 6400})
    proxy.start(policy_folder(tmp_path, policy))
    assert all(proxy.get(origin.url, auth=A).status == 200 for _ in range(3))
    (tmp_path / "a.yaml").unlink()
    proxy.event(action="task_ended")
    policy_folder(tmp_path, policy)
    proxy.event(action="task_added")
    assert listed(proxy)["a"]["budgets"]["requests"]["used"] == 3


def test_a_file_is_not_read_while_it_is_open_for_writing(proxy, tmp_path, origin):
    proxy.start(policy_folder(tmp_path, task_policy("a"), task_policy("b")))
    with open(tmp_path / "a.yaml", "w") as file:
        print(yaml.safe_dump(task_policy("a", origin), sort_keys=False), end="", file=file, flush=True)
        policy_folder(tmp_path, task_policy("b", origin))
        assert becomes(proxy, origin, B, 200)
        assert proxy.get(origin.url, auth=A).status == 403
        print("  deny: [ok.test]", file=file)
    proxy.event({"user.id": "a"}, action="reload")
    assert proxy.get(origin.url, auth=A).status == 403 and len(origin.requests) == 1


def test_a_new_password_cuts_off_the_old_ones_streams(proxy, tmp_path, origin):
    proxy.start(policy_folder(tmp_path, task_policy("a", origin)))
    stream = Stream(proxy, origin, A)
    policy_folder(tmp_path, {**task_policy("b", origin), "task_id": "a"})
    assert stream.is_cut()
    assert [proxy.get(origin.url, auth=auth).status for auth in [A, ("a", B[1])]] == [407, 200]


def test_no_allowed_request_fails_during_reloads(proxy, tmp_path, origin):
    proxy.start(policy_folder(tmp_path, task_policy("a", origin)))
    done, statuses = threading.Event(), []

    def ask():
        while not done.wait(0.002):
            statuses.append(None)
            statuses[-1] = proxy.get(origin.url, auth=A).status

    asker = threading.Thread(target=ask)
    asker.start()
    try:
        for count in range(1, 5):
            policy_folder(tmp_path, task_policy("a", origin, limits={"requests": 10**6 + count}))
            proxy.process.send_signal(signal.SIGHUP)
            proxy.wait_for_events(count, {"user.id": "a"}, action="reload")
    finally:
        done.set()
        asker.join()
    assert set(statuses) == {200}


def test_a_baseline_binds_every_task_even_one_whose_file_is_bad(proxy, tmp_path, origin, other):
    folder = policy_folder(tmp_path / "policies", task_policy("a", origin, other),
                           task_policy("b", origin, other, mode="audit", limits={"request_bytes": "1GiB"}))
    baseline = write_policy(tmp_path / "baseline.yaml", "limits: {request_bytes: 100}\n")
    proxy.start(folder, "--baseline", baseline)
    assert proxy.post(origin.url, "x" * 101, auth=B).reason == "limit_exceeded"
    write_policy(folder / "a.yaml", "task_id: [\n")
    proxy.event(action="bad_policy")

    stream = Stream(proxy, other, B)
    write_policy(baseline, "egress: {deny: [other.test]}\n"
                           "dlp: {patterns: [{id: acme, keywords: [acme_], regex: 'acme_[0-9a-f]{32}'}]}\n")
    assert stream.is_cut()
    write_policy(baseline, "")
    assert "baseline.yaml" in proxy.wait_for_events(2, action="bad_policy")[-1]["message"]
    for auth in A, B:
        assert proxy.get(other.url, auth=auth).reason == "host_not_allowed"
        assert proxy.post(origin.url, f"acme_{secrets.token_hex(16)}", auth=auth).reason == "secret_found"


def test_a_new_baseline_replaces_the_old_and_a_task_keeps_all_of_its_own(proxy, tmp_path, tls_origin):
    real, canary, first, second = (secrets.token_hex(20) for _ in range(4))
    policy = task_policy(
        "a", tls_origin, limits={"request_bytes": 300}, tools={"note": {"schema": {"required": ["text"]}}},
        dlp={"canaries": [{"env": "OWN"}], "patterns": [{"id": "own", "regex": "own_[0-9]{20}"}]},
        credentials=[{"name": "T", "from": {"env": "REAL"}, "hosts": [tls_origin.host],
                      "placeholder": "stand-in"}])

    def write_baseline(name, **keys):
        dlp = {"canaries": [{"env": name}], "patterns": [{"id": "team", "regex": name + "_[0-9]{20}"}],
               "on_canary": "deny"}
        return write_policy(tmp_path / "baseline.yaml", yaml.safe_dump({"dlp": dlp, **keys}))

    def reasons(*bodies):
        return [proxy.post(tls_origin.url, body, auth=A).reason for body in bodies]

    proxy.start(policy, "--baseline", write_baseline("FIRST", limits={"request_bytes": 100}),
                env={"REAL": real, "OWN": canary, "FIRST": first, "SECOND": second})
    digits = "31415926535897932384"
    for count, (name, value, gone) in enumerate([("SECOND", second, first), ("FIRST", first, second)], 1):
        write_baseline(name)
        proxy.wait_for_events(count, {"user.id": "a"}, action="reload")
        assert reasons(real, canary, f"own_{digits}", value, f"{name}_{digits}") == ["secret_found"] * 5
        assert reasons(gone, "x" * 300, "x" * 301) == [None, None, "limit_exceeded"]
        assert proxy.get(tls_origin.url, {"X-Api-Key": "stand-in"}, auth=A).status == 200
        assert tls_origin.requests[-1].headers["X-Api-Key"] == real
        assert outcome(proxy, "note", {}, auth=A) == "bad_arguments"


def test_a_policy_from_a_pipe_stays_through_a_reload(proxy, origin):
    reading, writing = os.pipe()
    os.write(writing, yaml.safe_dump(task_policy("a", origin)).encode())
    os.close(writing)
    proxy.start(None, "--policy", f"/dev/fd/{reading}", pass_fds=[reading])
    os.close(reading)
    proxy.process.send_signal(signal.SIGHUP)
    proxy.event(action="reload")
    assert proxy.get(origin.url, auth=A).status == 200 and not proxy.events(action="bad_policy")


def test_a_file_that_clashes_is_taken_once_the_other_is_gone(proxy, tmp_path, origin):
    proxy.start(policy_folder(tmp_path, task_policy("a")))
    write_policy(tmp_path / "newer.yaml", task_policy("a", origin))
    assert "already" in proxy.event(action="bad_policy")["message"]
    assert proxy.get(origin.url, auth=A).status == 403
    (tmp_path / "a.yaml").unlink()
    assert becomes(proxy, origin, A, 200)
