"""The log on disk: its chain, rotation, crashes, a full disk, floods and a terminal."""

import gzip
import json
import os
import pty
import signal
import subprocess
import threading
import time

import pytest

from harness import BAILIFF, Client, Response, bailiff, clean_environment, run, wait_until
from harness.admin import ADMIN_FLAGS, ask_admin


def verify(proxy, *logs_and_flags, **options):
    return bailiff("audit", "verify", "--state", proxy.state, *logs_and_flags or [proxy.log], **options)


def rotate(proxy, name):
    older = proxy.log.rename(proxy.log.with_name(name))
    proxy.process.send_signal(signal.SIGHUP)
    wait_until(proxy.log.exists, "a new log")
    return older


def write_log(proxy, origin):
    proxy.allow(origin)
    for number in range(3):
        proxy.get(f"{origin.url}/{number}")
        proxy.get(f"http://unlisted-{number}.test/")
    proxy.stop()


def test_verify_names_the_first_line_that_was_tampered_with(proxy, origin):
    write_log(proxy, origin)
    lines = proxy.log.read_bytes().splitlines(keepends=True)
    assert verify(proxy).stdout == f"intact: {len(lines)} lines from 1 process\n"
    for problem, number, tampered in [
        ("changed", 3, lines[:2] + [lines[2].replace(b".test", b".best")] + lines[3:]),
        ("unsealed", 3, lines[:2] + [b'{"message":"all is well"}\n'] + lines[2:]),
        ("removed", 3, lines[:2] + lines[3:]),
        ("reordered", 3, lines[:2] + [lines[3], lines[2]] + lines[4:]),
        ("cut_head", 1, lines[1:]),
        ("cut_tail", len(lines) - 1, lines[:-1]),
        ("cut_tail", len(lines) - 1, lines[:-1] + [lines[-1][:50]]),
        ("cut_tail", None, []),
    ]:
        proxy.log.write_bytes(b"".join(tampered))
        done = verify(proxy, "--json", proxy.log)
        found = json.loads(done.stdout)
        assert (done.returncode, found["problem"], found.get("line")) == (1, problem, number)
    proxy.log.write_bytes(b"".join(lines[2:5]))
    assert verify(proxy).stdout.startswith(f"{proxy.log}:1: ")
    assert verify(proxy, "--excerpt", proxy.log).returncode == 0


def test_the_chain_spans_restarts_and_rotated_files_in_any_order(proxy, origin):
    write_log(proxy, origin)
    first_run = proxy.log.read_bytes()
    proxy.allow(origin)
    proxy.get("http://unlisted.test/")
    oldest = rotate(proxy, "audit.log.2")
    proxy.get("http://unlisted.test/")
    middle = rotate(proxy, "audit.log.1")
    proxy.stop()
    last_file = proxy.log.read_bytes()
    write_log(proxy, origin)
    packed = oldest.with_name("audit.log.2.gz")
    packed.write_bytes(gzip.compress(oldest.read_bytes()))

    assert "from 3 processes" in verify(proxy, proxy.log, middle, packed).stdout
    assert verify(proxy, proxy.log).returncode == 0
    assert "removed" in verify(proxy, proxy.log, packed).stdout
    oldest.write_bytes(oldest.read_bytes().removeprefix(first_run))
    assert verify(proxy, proxy.log, middle, oldest).returncode == 1
    proxy.log.write_bytes(last_file)
    assert "tail was cut" in verify(proxy, proxy.log, middle, packed).stdout


def test_logs_as_people_save_them_read_like_clean_ones(proxy, origin, tmp_path):
    write_log(proxy, origin)
    text = proxy.log.read_text()
    clean = bailiff("report", "--json", proxy.log).stdout
    assert json.loads(clean)["totals"]["refused"] == 3
    for name, saved in {
        "crlf and bom": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "cr": text.replace("\n", "\r").encode(),
        "utf-16": text.replace("\n", "\r\n").encode("utf-16"),
        "utf-16 with no bom": text.encode("utf-16-be"),
        "blank lines, no last newline": ("\n" + text.replace("\n", "\n \n")).rstrip().encode(),
        "cut last line": (text + text[:200]).encode(),
        "two gzip members": gzip.compress(text[:999].encode()) + gzip.compress(text[999:].encode()),
    }.items():
        report = bailiff("report", "--json", "-", input=saved)
        assert (report.stdout.decode(), report.stderr) == (clean, b""), name
        assert verify(proxy, "-", input=saved).returncode == 0, name


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"task_id: a\n", "not an audit log"),
        (b"x" * 1_000_000, "not an audit log"),
        (gzip.compress(b"{}\n" * 100)[:-12], "cut short"),
        (b'{"bailiff":{"schema":2}}\n', "later release"),
    ],
    ids=["policy", "one long line", "cut gzip", "later schema"],
)
def test_a_file_that_is_no_log_is_refused_with_the_cause(content, cause):
    done = bailiff("report", "-", input=content)
    assert (done.returncode, done.stdout) == (2, b"") and cause in done.stderr.decode()


def test_a_flood_of_refusals_is_summed_and_hides_no_other_alert(proxy, origin):
    proxy.allow(origin)
    for _ in range(25):
        with proxy.client() as client:
            client.send(b"GET http://unlisted.test/ HTTP/1.1\r\nHost: unlisted.test\r\n\r\n" * 100)
            assert {client.response().status for _ in range(100)} == {403}
    assert proxy.event_of(proxy.get("http://ok.test:9/"))["event"]["reason"] == "port_not_allowed"
    origin.fallback = Response(302, headers={"Location": "http://unlisted.test/"})
    assert {proxy.get(origin.url + "/a-note").reason for _ in range(50)} == {"redirect_not_allowed"}
    proxy.event(action="refusals")
    proxy.stop()
    assert len(proxy.events({"url.path": "/a-note"})) == len(origin.requests) == 50
    lines = len(proxy.events(action="request", reason="host_not_allowed"))
    assert lines >= 1000
    assert lines + sum(event["bailiff"]["count"] for event in proxy.events(action="refusals")) == 2500


def test_a_terminal_gets_short_coloured_lines(tmp_path):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [BAILIFF, "serve", "--listen", "127.0.0.1:0", "--allow", "ok.test"],
        stdout=theirs,
        stderr=subprocess.PIPE,
        text=True,
        env=clean_environment(),
    ) as process:
        try:
            port = next(line for line in process.stderr if "listening on" in line).rpartition(":")[2]
            run("curl", "-x", f"127.0.0.1:{int(port)}", "http://unlisted.test/a")
            shown = b""
            while b"unlisted.test" not in shown:
                shown += os.read(ours, 4096)
        finally:
            process.terminate()
            os.close(theirs)
    os.close(ours)
    assert b"\x1b[31mdenied\x1b[0m GET unlisted.test/a" in shown and b"@timestamp" not in shown


class Load:
    """Clients that ask for numbered paths, allowed and refused, and note each status; 0 for no answer."""

    def __init__(self, proxy, origin):
        self.statuses = {}
        self._is_over = False
        self._threads = [
            threading.Thread(target=self._ask, args=(proxy.address, host, f"{proxy.process.pid}-{index}"))
            for index, host in enumerate([origin.authority, origin.authority, "unlisted.test"])
        ]
        for thread in self._threads:
            thread.start()

    def _ask(self, address, host, name):
        for number in range(1_000_000):
            path = f"/{name}/{number}"
            try:
                with Client(address) as client:
                    self.statuses[path] = client.request("GET", f"http://{host}{path}", host).status
            except (OSError, EOFError):
                self.statuses[path] = 0
            if self._is_over:
                return
            # Refusals stay under the rate at which the log would sum them, so each must have its line.
            time.sleep(0.1 if host == "unlisted.test" else 0.005)

    def paths(self, status):
        return {path for path, got in self.statuses.copy().items() if got == status}

    def wait_for_more(self, status, count=30):
        enough = len(self.paths(status)) + count
        wait_until(lambda: len(self.paths(status)) >= enough, f"answers with {status}")

    def stop(self):
        self._is_over = True
        for thread in self._threads:
            thread.join()


def test_every_request_is_accounted_for_through_rotation_a_full_disk_and_sigkill(
    proxy, origin, small_disk, request
):
    proxy.log = proxy.defaults["--log"] = small_disk / "audit.log"
    proxy.allow(origin, flags=ADMIN_FLAGS)
    load = Load(proxy, origin)
    request.addfinalizer(load.stop)
    load.wait_for_more(200)
    logs = [rotate(proxy, "audit.log.2")]
    load.wait_for_more(200)

    assert "No space" in run("cp", "/dev/zero", small_disk / "filler").stderr
    load.wait_for_more(503)
    assert (ask_admin(proxy, "/readyz").status, ask_admin(proxy, "/healthz").status) == (503, 200)
    forwarded = len(origin.requests)
    load.wait_for_more(503)
    assert len(origin.requests) == forwarded
    (small_disk / "filler").unlink()
    load.wait_for_more(200)
    assert ask_admin(proxy, "/readyz").status == 200

    # Lines are written in order, so a refusal's answer shows that all before it are safe.
    safe = load.paths(200)
    load.wait_for_more(200)
    proxy.get("http://unlisted.test/last")
    logs.append(rotate(proxy, "audit.log.1"))
    load.wait_for_more(403, 5)
    proxy.kill()
    load.stop()
    with proxy.log.open("ab") as log:
        log.write(b'{"@timestamp":"2026-12-31T07:3')
    proxy.allow(origin).stop()

    logs.append(proxy.log)
    events = [
        json.loads(line) for log in logs for line in log.read_text().splitlines() if line.endswith('"}}')
    ]
    paths = [event["url"]["path"] for event in events if event["event"]["action"] == "request"]
    assert len(paths) == len(set(paths))
    assert safe <= set(paths)
    assert load.paths(403) <= set(paths)
    turned_away = sum(
        event["bailiff"].get("count", 0) for event in events if event["event"]["action"] == "log_resumed"
    )
    assert turned_away == len(load.paths(503) - set(paths))
    assert verify(proxy, *logs).returncode == 0


def is_turned_away(proxy, origin):
    try:
        return proxy.get(origin.url).status == 503
    except (OSError, EOFError):  # it was under way when the log failed
        return False


def test_a_full_disk_cuts_an_open_stream_and_its_line_comes_later(proxy, origin, small_disk):
    def endless(_):
        yield b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"
        for _ in range(3000):
            yield b"x"
            time.sleep(0.01)

    origin.routes["/endless"] = endless
    proxy.log = proxy.defaults["--log"] = small_disk / "audit.log"
    client = proxy.allow(origin).client()
    client.send(f"GET {origin.url}/endless HTTP/1.1\r\nHost: {origin.authority}\r\n\r\n".encode())
    assert client.response_head().status == 200
    run("cp", "/dev/zero", small_disk / "filler")
    wait_until(lambda: is_turned_away(proxy, origin), "traffic to stop")
    assert not client.rest().endswith(b"0\r\n\r\n")
    (small_disk / "filler").unlink()
    assert proxy.event({"url.path": "/endless"}, action="request")["event"]["outcome"] == "failure"


def test_a_mistyped_file_name_is_not_reported_as_tampering(proxy, origin):
    proxy.allow(origin)
    older = rotate(proxy, "audit.log.1")
    proxy.stop()
    done = verify(proxy, proxy.log, older, older.with_suffix(".2"))
    assert done.returncode == 2 and "audit.log.2: No such file" in done.stderr


def test_a_take_over_is_refused_while_it_would_lose_lines(proxy, origin, small_disk):
    proxy.log = proxy.defaults["--log"] = small_disk / "audit.log"
    proxy.allow(origin)
    run("cp", "/dev/zero", small_disk / "filler")
    wait_until(lambda: is_turned_away(proxy, origin), "traffic to stop")
    refused = bailiff("serve", "--state", proxy.state, "--take-over", "--detach", "--listen", "127.0.0.1:0")
    assert refused.returncode == 2 and "cannot write its audit log" in refused.stderr
    (small_disk / "filler").unlink()
    proxy.event(action="log_resumed")
    assert len(proxy.events({"bailiff.decision": "allow"}, action="request")) >= len(origin.requests)
