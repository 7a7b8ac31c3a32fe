"""The CA's key is in one confined process, and in no other."""
import os
import pwd
import re
import signal
import socket
import threading

import pytest
from cryptography.hazmat.primitives import serialization

from harness import wait_until
from harness.authority import Authority
from harness.helpers import descriptor_kinds, helper_of, memory_holds, threads_of
from harness.sandbox import KEY_HOLDER, Sandbox, descendants, is_running, name_of
from harness.tls_peers import client_hello, handshake_records, read_record

X25519 = 0x001D
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may look into these processes")


def forms_of(key_file):
    """The private number in either byte order, and the line of the file that has most of it."""
    text = key_file.read_bytes()
    number = serialization.load_pem_private_key(text, None).private_numbers().private_value
    return [number.to_bytes(32, "big"), number.to_bytes(32, "little"), text.splitlines()[1]]


def holders_of(key_file, pid):
    needles = forms_of(key_file)
    return [name_of(member) for member in [pid, *descendants(pid)] if memory_holds(member, needles)]


@needs_root
def test_under_serve_only_the_key_holder_has_the_key_even_after_a_reload(proxy, tls_origin):
    proxy.allow(tls_origin)
    first = proxy.ca.read_text()
    assert proxy.get(tls_origin.url).status == 200
    assert holders_of(proxy.state / "ca.key", proxy.process.pid) == [KEY_HOLDER]
    (proxy.state / "ca.key").unlink()
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(lambda: proxy.ca.read_text() != first, "a new CA")
    wait_until(lambda: proxy.run("curl", "-f", tls_origin.url).returncode == 0, "the new CA to sign")
    assert holders_of(proxy.state / "ca.key", proxy.process.pid) == [KEY_HOLDER]


@needs_root
def test_under_run_only_the_key_holder_has_the_key(tmp_path, dns, authority, tls_origin):
    sandbox = Sandbox(tmp_path / "run", dns, authority, "--isolation", "namespace")
    sandbox.allow(tls_origin)
    with sandbox.begin(f"curl -sfo /dev/null {tls_origin.url}; echo $?; exec sleep 600") as task:
        try:
            assert task.stdout.readline() == "0\n"
            assert holders_of(sandbox.state / "ca.key", task.pid) == [KEY_HOLDER]
        finally:
            task.terminate()


@needs_root
def test_it_has_no_rights_and_ends_with_the_proxy(proxy, tls_origin):
    assert proxy.allow(tls_origin).get(tls_origin.url).status == 200
    holder = helper_of(proxy.process.pid, KEY_HOLDER)
    [thread] = threads_of(holder)
    assert set(thread["Uid"].split()) == {str(pwd.getpwnam("nobody").pw_uid)}
    assert {int(thread[f"Cap{kind}"], 16) for kind in ("Inh", "Prm", "Eff", "Amb", "Bnd")} == {0}
    assert (thread["NoNewPrivs"], thread["Seccomp"]) == ("1", "2")
    assert os.stat(f"/proc/{holder}/mem").st_uid == 0  # so its own user cannot trace it
    assert descriptor_kinds(holder) == ["pipe", "socket", "socket"]  # to the proxy, and to the monitor
    proxy.kill()
    wait_until(lambda: not is_running(holder), "the key holder to end")


def test_the_proxy_stops_and_says_why_if_the_key_holder_ends(proxy, origin):
    proxy.allow(origin)
    os.kill(helper_of(proxy.process.pid, KEY_HOLDER), signal.SIGKILL)
    assert proxy.process.wait(30) != 0 and "the key holder has ended" in proxy.stderr
    proxy.kill()


def test_other_hosts_are_served_while_a_leaf_is_awaited(proxy, new_origin):
    known, new = new_origin("known.test", tls=True), new_origin("new.test", tls=True)
    assert proxy.allow(known, new, flags=["--workers", 1]).get(known.url).status == 200
    holder = helper_of(proxy.process.pid, KEY_HOLDER)
    hello = handshake_records(client_hello(new.host, [X25519], {X25519: os.urandom(32)}))
    os.kill(holder, signal.SIGSTOP)
    try:
        waiting = [proxy.client() for _ in range(3)]
        for client in waiting:
            client.connect(new.authority)
            client.send(hello)
        assert proxy.get(known.url).status == 200
        waiting[0].socket.close()
    finally:
        os.kill(holder, signal.SIGCONT)
    assert [read_record(client.socket)[0] for client in waiting[1:]] == [2, 2]  # a ServerHello


def test_requests_are_served_while_the_tls_listener_awaits_a_leaf(proxy, origin):
    proxy.allow(origin, flags=["--workers", 1, "--listen-tls", "127.0.0.1:0"])
    port = int(re.search(r"listening with TLS on \S+:(\d+)", proxy.stderr)[1])
    holder = helper_of(proxy.process.pid, KEY_HOLDER)
    with socket.create_connection(("127.0.0.1", port), timeout=30) as waiting:
        os.kill(holder, signal.SIGSTOP)
        try:
            waiting.sendall(handshake_records(client_hello("proxy.test", [X25519], {X25519: os.urandom(32)})))
            assert [proxy.get(origin.url).status for _ in range(2)] == [200, 200]
        finally:
            os.kill(holder, signal.SIGCONT)
        assert read_record(waiting)[0] == 2


def test_a_bad_file_at_a_reload_leaves_the_ca_as_it_was(proxy, tls_origin, tmp_path):
    old, new, extra = Authority(tmp_path), Authority(tmp_path), Authority(tmp_path)
    both = tmp_path / "both.pem"
    both.write_text(old.key_path.read_text() + old.path.read_text())
    both.chmod(0o600)
    proxy.allow(tls_origin, flags=["--ca-cert", both, "--ca-key", both, "--client-ca", extra.path,
                                   "--listen-tls", "127.0.0.1:0"])
    for count, (ca, roots) in enumerate([("damaged", extra.path.read_text()),
                                         (new.key_path.read_text() + new.path.read_text(), "damaged")], 1):
        both.write_text(ca)
        extra.path.write_text(roots)
        proxy.process.send_signal(signal.SIGHUP)
        proxy.wait_for_events(count, action="bad_policy")
    assert proxy.ca.read_text() == old.path.read_text()
    assert proxy.run("curl", "-f", "--cacert", old.path, tls_origin.url).returncode == 0


def test_the_key_may_come_through_a_pipe(proxy, tls_origin, tmp_path):
    ca, pipe = Authority(tmp_path), tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=[ca.key_path.read_text()], daemon=True).start()
    proxy.allow(tls_origin, flags=["--ca-cert", ca.path, "--ca-key", pipe])
    assert proxy.run("curl", "-f", "--cacert", ca.path, tls_origin.url).returncode == 0


def test_a_start_closes_keys_that_all_could_read_and_names_those_that_are_lost(proxy, origin):
    keys = [proxy.state / name for name in ("ca.key", "ca.key.audit", "state.key")]
    proxy.allow(origin).stop()
    for file in [*keys, proxy.ca]:
        file.chmod(0o644)
    proxy.allow(origin).stop()
    assert [file.stat().st_mode & 0o777 for file in [*keys, proxy.ca]] == [0o640] * 3 + [0o644]
    assert proxy.stderr.count("was open to all users") == 3 and "missing" not in proxy.stderr
    for file in keys[1:]:
        file.unlink()
    assert proxy.allow(origin).stderr.count("is missing, so a new key") == 2
