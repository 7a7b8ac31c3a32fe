"""What `audit export` writes, as judged by the published schemas and by a real syslog server."""
import json
import re
import sys

import jsonschema
import pytest

from harness import ROOT, Response, bailiff, run, wait_until
from harness.export import append, following, uid, write_real_log
from harness.services import python_packages, serving

# Turns requests in protobuf and in JSON into plain data, with OpenTelemetry's own classes.
READ_OTLP = """
import json, sys
from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest as Request
binary, text = Request.FromString(open(sys.argv[1], "rb").read()), Request()
for line in sys.stdin:
    text.MergeFrom(json_format.Parse(line, Request()))
assert binary == text
print(json_format.MessageToJson(binary))
"""
PARTIAL_SUCCESS = """
import sys
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse as Response
sys.stdout.buffer.write(Response(partial_success={"rejected_log_records": 300, "error_message": "too old"})
                        .SerializeToString())
"""
RSYSLOG = """
global(workDirectory="{folder}" maxMessageSize="32k" defaultNetstreamDriver="ossl"
       defaultNetstreamDriverCAFile="{ca}" defaultNetstreamDriverCertFile="{pem}"
       defaultNetstreamDriverKeyFile="{pem}")
module(load="imtcp" streamDriver.mode="1" streamDriver.authMode="anon")
template(name="fields" type="string" string="%msgid% %syslogseverity-text% %msg%\\n")
ruleset(name="keep") {{ action(type="omfile" file="{folder}/received" template="fields") }}
input(type="imtcp" address="127.0.0.1" port="6514" ruleset="keep")
action(type="omfile" file="{folder}/own")
"""


@pytest.fixture(scope="session")
def ocsf_schema():
    sys.path.append(str(python_packages("ocsf-json-schema==1.2.0")))
    from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
    return OcsfJsonSchemaEmbedded(get_ocsf_schema(version="1.3.0"))


def append_every_action(log):
    """Each with no other field, and with every field that a class reads, in its most awkward form."""
    actions = re.findall(r'\[EVENT_\w+\] = "(\w+)"', (ROOT / "proxy/audit/event.c").read_text())
    assert "tool_call" in actions
    full = {"observer": {"hostname": "a_b", "version": "1"}, "source": {"ip": "::1", "port": 5},
            "destination": {"domain": "2001:db8::1", "port": 443}, "tls": {"version": "1.3"},
            "dns": {"question": {"name": "_sip.-a.test", "type": "SRV"}}, "user": {"id": "ci"},
            "rule": {"version": "ab"}, "url": {"domain": "a_b.test", "path": "/\u202e"},
            "bailiff": {"decision": "deny", "enforced": False, "count": 3, "run_id": "r",
                        "tool": {"name": "t"}, "principal": {"user_id": "u", "tenant_id": "t"}}}
    for number, action in enumerate(actions):
        for fields in ({}, {"bailiff": {"decision": "deny", "tool": {"name": "t"}}}, full):
            append(log, [number], event={"action": action}, **fields)


def test_ocsf_fits_its_published_schema(proxy, origin, ocsf_schema):
    write_real_log(proxy, origin)
    append_every_action(proxy.log)
    lines = bailiff("audit", "export", "--format", "ocsf", proxy.log, check=True).stdout.splitlines()
    assert len(lines) == len(proxy.log.read_text().splitlines())
    validators = {}
    for event in map(json.loads, lines):
        name = ocsf_schema.lookup_class_name_from_uid(event["class_uid"])
        if name not in validators:
            schema = ocsf_schema.get_class_schema(name, event["metadata"].get("profiles", []))
            validators[name] = jsonschema.Draft202012Validator(schema)
            assert not validators[name].is_valid({**event, "stray": 1})
            assert schema["title"] == event["class_name"]
        validators[name].validate(event)
    assert len(validators) == 8


def test_otlp_reads_as_the_same_in_both_encodings(proxy, origin, new_origin, tmp_path):
    packages = {"PYTHONPATH": python_packages("opentelemetry-proto==1.45.2")}
    events, collector = write_real_log(proxy, origin), new_origin("127.0.0.1")
    collector.routes["/v1/logs"] = Response(200, run("/usr/bin/python3", "-c", PARTIAL_SUCCESS, input=b"",
                                                     env=packages, check=True).stdout)
    done = bailiff("audit", "export", "--format", "otlp", "--to", collector.url, proxy.log)
    assert done.returncode == 1 and "discarded: 300: too old" in done.stderr
    request, = collector.requests
    assert request.headers["Content-Type"] == "application/x-protobuf"
    (tmp_path / "request").write_bytes(request.body)
    read = run("/usr/bin/python3", "-c", READ_OTLP, tmp_path / "request", env=packages, check=True,
               input=bailiff("audit", "export", "--format", "otlp", proxy.log).stdout)
    records = [each["scopeLogs"][0]["logRecords"][0] for each in json.loads(read.stdout)["resourceLogs"]]
    assert [(record["attributes"][0]["value"]["stringValue"], record["body"]["stringValue"])
            for record in records] == [(uid(event), event["message"]) for event in events]


def test_rsyslog_gets_a_copy_that_verifies_though_it_starts_late(network, proxy, origin, authority, tmp_path):
    events, received = write_real_log(proxy, origin), tmp_path / "received"
    (tmp_path / "rsyslog.conf").write_text(
        RSYSLOG.format(folder=tmp_path, ca=authority.path, pem=authority.issue("127.0.0.1")))
    with following(proxy.log, "--to", "syslog+tls://127.0.0.1", "--upstream-ca", authority.path) as exporter:
        wait_until(lambda: "trying again" in exporter.errors.read_text(), "a failure")
        with serving(tmp_path, 6514, "/usr/sbin/rsyslogd", "-n", "-iNONE", "-f", tmp_path / "rsyslog.conf"):
            wait_until(lambda: "accepts events again" in exporter.errors.read_text(), "the delivery")
            wait_until(lambda: received.exists() and received.read_text().count("\n") >= len(events), "lines")
    ids, levels, lines = zip(*(line.split(" ", 2) for line in received.read_text().splitlines()))
    assert list(ids) == [uid(event) for event in events] and {*levels} == {"info", "warning", "err"}
    bailiff("audit", "verify", "--state", proxy.state, "-", input="\n".join(lines), check=True)
