"""Each request leaves one line in the audit log."""
import contextlib
import json
import os
import re

from harness import fresh_github_token, request_bytes, wait_until
from harness.proxy import field


def test_an_allowed_request_is_one_line_with_no_content(proxy, tls_origin):
    proxy.allow(tls_origin)
    proxy.client().close()
    proxy.post(tls_origin.url + "/a/b?q=private-query", "private-body", {"X-Note": "private-header"})
    proxy.stop()
    [event] = [event for event in proxy.events() if field(event, "bailiff.decision")]
    for path, value in {
        "event.kind": "event", "event.action": "request", "event.outcome": "success",
        "event.type": ["allowed"], "event.dataset": "bailiff.egress", "observer.product": "bailiff",
        "destination.domain": "secure.test", "destination.port": tls_origin.port, "url.scheme": "https",
        "url.path": "/a/b", "http.version": "1.1", "http.request.method": "POST",
        "http.response.status_code": 200, "user.id": "default", "bailiff.schema": 1,
        "bailiff.decision": "allow", "bailiff.inspected": True, "bailiff.bytes_forwarded": 12,
        "source.ip": "127.0.0.1", "http.request.body.bytes": 12,
    }.items():
        assert field(event, path) == value, path
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", event["@timestamp"])
    assert re.search(r"policy\.yaml:\d+$", event["rule"]["ruleset"]) and event["event"]["duration"] > 0
    assert "private-" not in proxy.log.read_text()


def test_a_refusal_is_an_alert_that_names_its_finding(proxy, origin):
    event = proxy.allow(origin).event_of(proxy.post(origin.url + "/", fresh_github_token()))
    for path, value in {
        "event.kind": "alert", "event.type": ["denied"], "event.outcome": "failure",
        "event.reason": "secret_found", "http.response.status_code": 403, "bailiff.enforced": True,
        "bailiff.decision": "deny", "bailiff.bytes_forwarded": 0, "rule.id": "github-token",
    }.items():
        assert field(event, path) == value, path


def test_odd_or_long_client_text_leaves_one_valid_line(proxy, origin):
    proxy.allow(origin)
    cases = [('/"quoted"\\', 'say "hi" \\'), ("/%0a%22", "\xff\xfe\t"), ("/\xff", "a"), ("/a", "b\n{}"),
             ("/" + "long/" * 1500, '"' * 7000)]
    for path, agent in cases:
        request = request_bytes("GET", origin.url + path, origin.authority, {"User-Agent": agent})
        proxy.client().send(request).response()
    proxy.stop()
    assert len(proxy.events(action="request")) == len(cases)
    assert max(map(len, proxy.log.read_bytes().splitlines())) <= 8192


def test_the_log_is_appended_to_and_goes_to_stdout_by_default(proxy, origin):
    for _ in range(2):
        proxy.allow(origin).get(origin.url + "/")
        proxy.stop()
    assert len(proxy.events(action="request")) == 2
    proxy.defaults["--log"] = None
    proxy.allow(origin).get(origin.url + "/")
    proxy.stop()
    lines = (proxy.folder / "stdout").read_text().splitlines()
    assert [json.loads(line)["event"]["action"] for line in lines].count("request") == 1


def test_a_closed_standard_output_is_not_given_to_a_file_of_the_state_folder(proxy):
    def close_streams():
        os.close(0)
        os.close(1)

    proxy.start(preexec_fn=close_streams)
    assert [os.readlink(f"/proc/{proxy.process.pid}/fd/{number}") for number in (0, 1)] == ["/dev/null"] * 2


def test_traffic_stops_when_the_log_cannot_be_written(proxy, origin):
    os.mkfifo(proxy.log)
    reader = os.open(proxy.log, os.O_RDONLY | os.O_NONBLOCK)
    assert proxy.allow(origin).get(origin.url + "/").status == 200
    os.close(reader)

    def is_refused():
        with contextlib.suppress(EOFError, ConnectionError):  # an exchange under way at that moment is cut
            return proxy.get(origin.url + "/").status != 200

    wait_until(is_refused, "traffic to stop")
    arrived = len(origin.requests)
    assert "log" in proxy.get(origin.url + "/").text
    assert len(origin.requests) == arrived
    proxy.kill()
