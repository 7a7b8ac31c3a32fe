"""`audit export`: what reaches a collector, through rotation, restarts and outages."""
import gzip
import json
import queue
import secrets
import shutil
import socket
import threading

import pytest

from harness import PATIENCE, Response, bailiff, wait_until
from harness.export import append, event_line, following, uid, write_real_log


@pytest.fixture
def log(tmp_path):
    append(tmp_path / "audit.log", [1, 2, 3])
    return tmp_path / "audit.log"


@pytest.fixture
def collector(new_origin):
    """A webhook. It takes a request, unless `answer` gives a Response."""
    server = new_origin("127.0.0.1")
    server.taken, server.answer = [], lambda request: None

    def take(request):
        refusal = server.answer(request)
        server.taken += [] if refusal else numbers(request.body)
        return refusal or Response(200)
    server.fallback = take
    return server


def numbers(text):
    return [int(json.loads(line)["event"]["id"], 16) for line in text.splitlines()]


def export(*words, **options):
    return bailiff("audit", "export", *words, **options)


def test_each_format_has_every_event_and_its_id(proxy, origin):
    events = write_real_log(proxy, origin)
    ids = [uid(event) for event in events]
    assert len(set(ids)) == len(ids) > len({event["event"]["id"] for event in events})
    assert export(proxy.log).stdout == proxy.log.read_text()

    ocsf = [json.loads(line) for line in export("--format", "ocsf", proxy.log).stdout.splitlines()]
    assert [event["metadata"]["uid"] for event in ocsf] == ids
    found, = [event for event in ocsf if event.get("status_detail") == "secret_found"]
    assert (found["type_uid"], found["disposition"], found["severity"]) == (400206, "Blocked", "High")
    assert found["dst_endpoint"]["hostname"] == "ok.test" and found["actor"]["app_name"] == "default"
    assert found["unmapped"]["bailiff"]["findings"][0]["location"] == "body"

    lines = export("--format", "otlp", "--alerts", proxy.log).stdout.splitlines()
    records = [json.loads(line)["resourceLogs"][0]["scopeLogs"][0]["logRecords"][0] for line in lines]
    attributes = [{pair["key"]: pair["value"] for pair in record["attributes"]} for record in records]
    assert [each["log.record.uid"]["stringValue"] for each in attributes] == [
        uid(event) for event in events if event["event"]["kind"] == "alert"]
    assert attributes[0]["destination.port"] == {"intValue": str(origin.port)}


@pytest.mark.parametrize("flags", [(), ("--cursor", "cursor")])
def test_an_untidy_log_gives_the_same_events(log, flags):
    lines = ["\ufeff" + event_line(1), "\n", event_line(2)[:40] + "\n", "x" * 600_000 + "\n", event_line(3),
             event_line(4)[:40]]
    log.write_text("".join(lines), newline="\r\n")
    done = export(*flags, log, cwd=log.parent, check=True)
    assert done.stdout == event_line(1) + event_line(3) and "passed over" in done.stderr


@pytest.mark.parametrize("flags, cause", [
    (["--format", "cef"], "ecs, ocsf or otlp"),
    (["--to", "udp://127.0.0.1:1"], "must start with"),
    (["--to", "http://a:b@127.0.0.1:1/"], "--token-file"),
    (["--to", "http://127.0.0.1:1/v1/logs"], "--format otlp"),
    (["--to", "http://127.0.0.1:1/", "--header", "A: b\r\nC: d"], "Name: value"),
    (["--cursor", "audit.log"], "not a cursor"),
    (["--follow", "-"], "need a file"),
    (["missing.log"], "No such file"),
    (["notes.txt"], "not an audit log"),
])
def test_wrong_usage_names_its_cause(log, flags, cause):
    (log.parent / "notes.txt").write_text("notes\n")
    done = export(*flags, log, cwd=log.parent)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_splunk_gets_its_token_only_over_tls(log, tls_origin, origin, authority, dns, tmp_path):
    token = secrets.token_hex(8)
    (tmp_path / "token").write_text(f"\ufeff{token}\r\n")
    flags = ("--token-file", tmp_path / "token", "--dns", dns.address, "--header", "X-Team: red", log)
    assert "only to https" in export("--to", origin.url, *flags).stderr and origin.connections == []
    export("--to", f"{tls_origin.url}/services/collector/event", "--upstream-ca", authority.path, *flags,
           check=True)
    request, = tls_origin.requests
    assert (request.headers["Authorization"], request.headers["X-Team"]) == (f"Splunk {token}", "red")
    assert [json.loads(line) for line in request.body.splitlines()] == [
        {"time": 1798761600.25, "source": "bailiff", "sourcetype": "bailiff:ecs",
         "event": json.loads(event_line(number))} for number in (1, 2, 3)]


def test_a_bulk_item_that_failed_is_sent_again_and_a_conflict_is_not(log, new_origin):
    server, stored, busy = new_origin("127.0.0.1"), {}, {f"{2:016x}"}

    def bulk(request):
        lines, items = [json.loads(line) for line in request.body.splitlines()], []
        for action, document in zip(lines[::2], lines[1::2]):
            key = action["create"]["_id"]
            items.append({"create": {"status": 429 if key in busy else 409 if key in stored else 201}})
            stored.update({} if key in busy else {key: document["message"]})
        busy.clear()
        return Response(200, json.dumps({"errors": True, "items": items}))
    server.routes["/audit/_bulk"] = bulk
    export("--to", f"{server.url}/audit/_bulk", log, check=True)
    assert sorted(stored.values()) == ["event 1", "event 2", "event 3"] and len(server.requests) == 2


def test_syslog_sends_a_batch_again_unless_the_server_closes_in_turn(log, authority, dns):
    received = queue.Queue()

    def serve(listener):
        for reads_all in (False, True):
            with authority.server_context("ok.test").wrap_socket(listener.accept()[0], True) as connection:
                received.put(connection.makefile("rb").read() if reads_all else None)
    append(log, range(4, 1000), kind="alert", event={"severity": 5})
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        export("--to", f"syslog+tls://ok.test:{listener.getsockname()[1]}", "--upstream-ca", authority.path,
               "--dns", dns.address, log, check=True)
    stream, messages = [received.get(timeout=PATIENCE) for _ in range(2)][1].decode(), []
    while stream:
        length, rest = stream.split(" ", 1)
        messages.append(rest[:int(length)])
        stream = rest[int(length):]
    assert [message.split(" ", 7)[7] for message in messages] == log.read_text().splitlines()
    assert messages[3].startswith("<130>1 2027-01-01T00:00:00.250Z - bailiff - 0000000000000004 - {")


def test_a_rejected_event_holds_up_the_rest_or_is_set_aside(log, collector, tmp_path):
    append(log, range(4, 20))
    collector.answer = lambda request: (
        Response(413) if len(numbers(request.body)) > 4 else
        Response(400, "no\x1b[2J") if 7 in numbers(request.body) else None)
    flags = ("--to", collector.url, "--cursor", tmp_path / "cursor", log)
    done = export(*flags)
    assert done.returncode == 1 and "400: no\\u001b" in done.stderr and collector.taken == [*range(1, 7)]
    collector.taken.clear()
    export("--rejected", tmp_path / "rejected", *flags, check=True)
    assert collector.taken == [*range(1, 7), *range(8, 20)]
    assert (tmp_path / "rejected").read_text() == event_line(7)


def test_following_survives_an_outage_a_rotation_and_a_kill(log, collector):
    def await_(*wanted):
        wait_until(lambda: set(collector.taken) == set(wanted), f"the events {wanted}")
    with following(log, "--to", collector.url) as exporter:
        await_(1, 2, 3)
        collector.answer = lambda request: Response(503)
        append(log, [4])
        wait_until(lambda: "503" in exporter.errors.read_text(), "a warning")
        assert "another export" in export("--follow", "--to", collector.url, log).stderr
        exporter.kill()
    with following(log, "--to", collector.url) as exporter:  # and is stopped in good order
        wait_until(lambda: "503" in exporter.errors.read_text(), "a warning")
    assert "next start" in exporter.errors.read_text()
    append(log.rename(log.parent / "audit.log.1"), [5])
    append(log, [6])
    collector.answer = lambda request: None
    with following(log, "--to", collector.url):
        await_(*range(1, 7))
        moved = log.rename(log.parent / "elsewhere")
        append(log, [7])
        await_(*range(1, 8))
        append(moved, [8])  # by a writer that has not noticed yet
        append(log, [9])
    assert sorted(collector.taken) == [*range(1, 10)]


def test_a_cursor_finds_its_place_after_any_rotation(log):
    def news():
        done = export("--cursor", log.parent / "cursor", log, check=True)
        return numbers(done.stdout), done.stderr

    def compress(name):
        (log.parent / name).write_bytes(gzip.compress(log.read_bytes()))
        log.unlink()
    append(log.parent / "audit.log.9", [99])  # older than the first export
    assert news() == ([1, 2, 3], "") and news() == ([], "")
    with open(log, "a") as file:
        file.write(event_line(4)[:30])
        file.flush()
        assert news() == ([], "")
        file.write(event_line(4)[30:])
    append(log, range(5, 4000))
    compress("audit.log.2.gz")
    append(log, [4000])
    compress("audit.log-20270101.gz")
    append(log, [4001])
    sent, errors = news()
    assert (sorted(sent), errors) == ([*range(4, 4002)], "")
    append(log, [4002])
    shutil.copy(log, log.parent / "audit.log.1")  # logrotate's copytruncate
    log.write_text("")
    append(log, [4003, 4004, 4005])
    assert news() == ([4002, 4003, 4004, 4005], "")
    log.write_text(event_line(4006))
    sent, errors = news()
    assert sent == [4006] and "is gone" in errors
    (log.parent / "audit.log.3").symlink_to("audit.log.3")
    append(log, [4007])
    sent, errors = news()
    assert sent == [4007] and "audit.log.3" in errors


def test_a_full_cursor_forgets_only_missing_files(log):
    cursor = log.parent / "cursor"
    export("--cursor", cursor, log, check=True)
    heading, own = cursor.read_text().splitlines(keepends=True)
    cursor.write_text(heading + "".join(f"{number:064x} 1\n" for number in range(1100)) + own)
    append(log, [4])
    assert numbers(export("--cursor", cursor, log, check=True).stdout) == [4]
    assert len(cursor.read_text().splitlines()) == 1 + 1024


def test_alerts_of_a_proxy_that_starts_later_arrive_as_they_happen(proxy, origin):
    with following(proxy.log, "--alerts") as exporter:
        proxy.allow(origin).get(origin.url)
        refusal = proxy.get("http://unlisted.test/")
        wait_until(exporter.output.read_text, "the alert")
    assert numbers(exporter.output.read_text()) == [int(refusal.headers["Bailiff-Event"], 16)]
