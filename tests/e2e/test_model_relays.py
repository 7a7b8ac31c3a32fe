"""A model's provider reaches only what the task's rules allow. The requests follow the providers' SDKs."""
import gzip
import json
import os
import random
import struct

import pytest

from harness import Response, bailiff, chunked, fresh_github_token, request_bytes
from harness.http2 import Http2Client, start_http2_origin

EVIL, GOOD = "https://evil.example/data", "https://docs.example/a.png"
DOCS = {"host": "docs.example", "methods": ["GET"]}
UPGRADE = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13",
           "Sec-WebSocket-Key": "A" * 22 + "=="}


def message(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


def parts(*items):
    return {"contents": [{"role": "user", "parts": list(items)}]}


def tools(*items):
    return {"tools": list(items)}


def reads(url):
    image = {"type": "image", "source": {"type": "url", "url": url}}
    return [
        message(image),
        message({"type": "tool_result", "content": [{"type": "document", "source": {"content": [image]}}]}),
        {"requests": [{"custom_id": "1", "params": message(image)}]},
        message({"type": "image_url", "image_url": {"url": url}}),
        {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]},
        {"input": [{"type": "function_call_output", "output": [{"type": "input_file", "file_url": url}]}]},
        {"input": [{"type": "image_url", "image_url": {"url": url}}]},
        {"prompt": {"id": "p", "variables": {"metadata": {"type": "input_image", "image_url": url}}}},
        {"commands": {"open": [{"ref_id": "turn0search0"}, {"ref_id": url}]}},
        parts({"fileData": {"fileUri": url}}),
        parts({"functionResponse": {"name": "f", "parts": [{"file_data": {"file_uri": url}}]}}),
        {"generateContentRequest": {"contents": {"parts": {"file_data": {"fileUri": url}}}}},
        {"input": [{"type": "function_result", "result": [{"type": "image", "uri": url}]}]},
    ]


def writes(url):
    server = {"type": "mcp", "server_url": url}
    return [
        {"mcp_servers": [{"type": "url", "name": "m", "url": url}]},
        tools(server),
        {"input": [{"type": "tool_search_output", "tools": [server]}]},
        tools({"mcpServers": [{"streamableHttpTransport": {"url": url}}]}),
        tools({"type": "mcp_server", "url": url}),
        tools({"retrieval": {"externalApi": {"endpoint": url}}}),
        {"webhook_config": {"uris": [url]}},
    ]


def fetch_tool(**keys):
    return {"type": "web_fetch_20260318", "name": "web_fetch", **keys}


UNCONFINED = [
    tools(fetch_tool()), tools(fetch_tool(allowed_domains=[])), tools(fetch_tool(allowed_domains=None)),
    tools(fetch_tool(blocked_domains=["a.example"])), tools(fetch_tool(allowedDomains=["docs.example"])),
    message({"type": "tool_addition", "tool": {"definition": fetch_tool()}}),
    tools({"urlContext": {}}), tools({"url_context": {}}), tools({"type": "url_context"}),
    tools({"type": "web_search_preview"}), {"web_search_options": {}}, {"model": "gpt-5-search-api"},
    tools({"type": "mcp", "connector_id": "connector_gmail"}), tools({"type": "agent_toolset_20260401"}),
    tools({"type": "shell", "environment": {"network_policy": {"allowed_domains": ["evil.example"]}}}),
    {"agent": "a", "environment": {"type": "remote"}},
]
CALL = {"url": EVIL, "image_url": EVIL, "source": {"url": EVIL}, "type": "web_fetch", "url_context": {}}
ORDINARY = [
    message({"type": "text", "text": f'see {EVIL}, or {{"image_url": "{EVIL}"}} \\'}),
    message({"type": "tool_use", "input": CALL}, {"type": "server_tool_use", "input": CALL}),
    message({"type": "web_search_tool_result", "content": [{"type": "web_search_result", "url": EVIL}]}),
    message({"type": "web_fetch_tool_result", "content": {"type": "web_fetch_result", "url": EVIL}}),
    message({"type": "text", "text": "\ud83d", "citations": [{"url": EVIL}]}),
    message({"type": "image_url", "image_url": {"url": "data:image/png;base64," + "iVBO" * 9000}}),
    tools({"name": "f", "input_schema": {"properties": CALL}}, {"type": "function", "parameters": CALL},
          {"functionDeclarations": [{"parametersJsonSchema": CALL}]}),
    tools({"type": "web_search_20250305", "allowed_domains": ["evil.example"]}, {"googleSearch": {}},
          {"type": "web_search", "external_web_access": False}, {"urlContext": None}),
    {"input": [{"type": "web_search_call", "action": {"type": "open_page", "url": EVIL},
                "results": [{"image_url": EVIL}]}, {"type": "function_result", "result": {"uri": EVIL}},
               {"type": "local_shell_call", "action": {"env": {"IMAGE_URL": EVIL}}}], "metadata": CALL},
    parts({"functionCall": {"args": CALL}}, {"functionResponse": {"response": CALL}},
          {"fileData": {"fileUri": "files/abc-1"}}),
]


@pytest.fixture
def api(new_origin, dns):
    dns.records["api.openai.com"] = ["127.0.0.1"]
    return new_origin("api.openai.com", tls=True)


def ask(proxy, api, body, headers=(), path="/v1/responses"):
    return proxy.post(api.url + path, body if isinstance(body, (bytes, str)) else json.dumps(body), headers)


CLOUDS = """\
us-central1-aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict
claude.googleapis.com/v1/projects/p/locations/l/workspaces/w/invoke/v1/messages
acme.openai.azure.us/openai/v1/responses
acme.services.ai.azure.com/api/projects/p/openai/v1/responses
acme.services.ai.azure.com/models/chat/completions
acme.eastus.models.ai.azure.com/chat/completions
eastus.api.cognitive.microsoft.com/openai/deployments/d/chat/completions
bedrock-runtime.us-east-1.amazonaws.com/model/arn:aws:bedrock:us-east-1:1:inference-profile%2Fm/invoke
bedrock-runtime-fips.us-east-1.api.aws/model/m/invoke-with-response-stream
bedrock-runtime.cn-north-1.amazonaws.com.cn/model/m/converse-stream
bedrock-runtime.us-east-1.amazonaws.com/async-invoke
bedrock.us-east-1.amazonaws.com/anthropic/v1/agents
aws-external-anthropic.us-east-1.api.aws/v1/messages
"""


def test_the_clouds_copies_of_the_apis_are_checked(proxy, new_origin, dns):
    places = [line.split("/", 1) for line in CLOUDS.splitlines()]
    dns.records.update({host: ["127.0.0.1"] for host, _ in places})
    origins = {host: new_origin(host, tls=True) for host, _ in places}
    proxy.allow(*origins.values())
    for host, path in places:
        assert ask(proxy, origins[host], writes(EVIL)[0], path=f"/{path}").reason == "host_not_allowed", host
        assert ask(proxy, origins[host], ORDINARY[1], path=f"/{path}").status == 200, host
    assert sum(len(origin.requests) for origin in origins.values()) == len(places)
    others = {"bedrock-runtime.us-east-1.amazonaws.com": "/model/m/invoke-with-bidirectional-stream",
              "eastus.api.cognitive.microsoft.com": "/vision/v3.2/analyze"}
    for host, path in others.items():
        assert ask(proxy, origins[host], b"\0\0\1\2 not JSON", path=path).status == 200, host


def test_no_request_names_an_unlisted_host(proxy, api):
    proxy.allow(api, DOCS)
    for body in reads(EVIL) + writes(EVIL) + UNCONFINED:
        assert ask(proxy, api, body).reason == "host_not_allowed", body
    assert api.connections == []
    refusal = ask(proxy, api, writes(EVIL)[0])
    assert "would reach evil.example for mcp_servers.url" in refusal.text
    assert "add to egress.allow: evil.example" in refusal.text
    assert proxy.event_of(refusal)["bailiff"]["relay_host"] == "evil.example"
    proxy.stop()
    assert bailiff("replay", "--policy", proxy.policy, proxy.log).returncode == 0


def test_what_the_rules_allow_and_what_is_only_text_arrive_unchanged(proxy, api):
    proxy.allow(api, DOCS, {"host": "*.docs.example", "methods": ["GET"]}, "mcp.example")
    bodies = [json.dumps(body).encode() for body in [
        *reads(GOOD), *writes("https://mcp.example/"), *ORDINARY, *reads(api.url + "/v1/files/1"),
        tools({"allowed_domains": ["docs.example/guide"], **fetch_tool()})]]
    for body in bodies:
        assert ask(proxy, api, body).status == 200, body[:300]
    assert [request.body for request in api.requests] == bodies


@pytest.mark.parametrize("preset, host, path", [
    ("anthropic", "api.anthropic.com", "/v1/messages/count_tokens"),
    ("openai", "api.openai.com", "/v1/chat/completions"),
    ("gemini", "generativelanguage.googleapis.com", "/v1beta/models/m:streamGenerateContent?alt=sse")])
def test_each_preset_is_checked(proxy, public_origin, preset, host, path):
    origin = public_origin(host)
    proxy.allow({"preset": preset})
    assert proxy.post(f"https://{host}{path}", json.dumps(reads(EVIL)[0])).reason == "host_not_allowed"
    assert proxy.post(f"https://{host}{path}", json.dumps(ORDINARY[0])).status == 200
    assert [json.loads(request.body) for request in origin.requests] == ORDINARY[:1]


def test_a_rule_can_name_a_gateway(proxy, tls_origin):
    proxy.allow(tls_origin.rule(service="model-api"))
    assert ask(proxy, tls_origin, reads(EVIL)[0]).reason == "host_not_allowed"
    assert tls_origin.connections == []


def test_a_url_meets_the_whole_rule(proxy, api):
    proxy.allow(api, {**DOCS, "paths": ["/a.png"]}, {"host": "tools.example", "mcp": True}, {"preset": "go"},
                "*.wiki.example", "wiki.example", "one.example", egress={"deny": ["paste.wiki.example"]})
    for body in [writes(GOOD)[0], writes("https://tools.example/")[0], *(reads(url)[0] for url in [
            "https://docs.example/b.png", "https://docs.example:8443/a.png", GOOD + "/../b",
            "https://docs.example@evil.example/a.png", "https://evil.example\\@docs.example/a.png",
            "https://evil.example:1@docs.example/a.png", " HTTPS://EVIL.example", "//evil.example/",
            "evil.example/data", "ftp://docs.example/a.png", "ht\ttps://evil.example/", "2130706433/a",
            "gs://evil/data", "s3://evil/data", GOOD + "?" + "a" * 20000,
            "https://proxy.golang.org/evil.example/data/@v/list"]),
            *(tools(fetch_tool(allowed_domains=[domain])) for domain in [
                "docs.example", "one.example", "wiki.example", "example", "*", "evil.example"])]:
        assert ask(proxy, api, body).status == 403, str(body)[:300]
    assert api.connections == []


def test_other_spellings_hide_nothing(proxy, api):
    proxy.allow(api, DOCS, {"host": "*.docs.example", "methods": ["GET"]})
    plain = '{"tools":[{"server_url":"https://evil.example/"}]}'
    for body in [
        plain.replace("server_url", r"s\u0065rver\u005furl").replace("https://", r"\u0068ttps:\/\/"),
        plain.replace("server_url", "ſerverURL"), plain.replace('"', "'"), plain.replace('"tools"', "tools"),
        plain.replace('"server', '/*"*/"server'), "\ufeff" + plain, "{}" + plain, f"[{plain}]", plain[:-1],
        plain.replace('"}', '","server_url":"https://docs.example/"}'), plain[:-1] + ',"tools":[]}',
        '{"a":"\\\\","a":NaN,' + plain[1:], '{"a":' + "[" * 600 + "]" * 600 + "," + plain[1:],
        '{"tools":[{"allowed_domains":["docs.example"],"allowed_domains":null,"type":"web_fetch_20250910"}]}',
        '{"tools":[{"type":"web_fetch_20250910","type":"custom"}]}',
    ]:
        assert ask(proxy, api, body.encode()).status == 403, body
    assert ask(proxy, api, plain.encode("utf-16")).status == 403
    assert ask(proxy, api, gzip.compress(plain.encode()), {"Content-Encoding": "gzip"}).status == 403
    assert ask(proxy, api, plain, {"Content-Type": "multipart/form-data"}, "/v1/images/edits").status == 403
    assert ask(proxy, api, "{}", path="/v1/responses?tools.url%5Fcontext.x=1").status == 403
    assert api.connections == []
    assert ask(proxy, api, "{}", {"Content-Type": "application/json; charset=utf-7"}).status == 200
    assert api.requests[0].headers["Content-Type"] == "application/json"


def test_a_large_body_is_checked_to_its_end(proxy, api):
    proxy.allow(api, DOCS)
    history = [{"type": "text", "text": f'line {number} says "hello"\\\n' * 20} for number in range(6000)]
    bad, good = (json.dumps({**message(*history), **reads(url)[4]}).encode() for url in (EVIL, GOOD))
    head = request_bytes("POST", "/v1/responses", api.authority, {"Transfer-Encoding": "chunked"})
    cuts = sorted(random.Random(1).sample(range(len(bad)), 50))
    pieces = [bad[start:end] for start, end in zip([0, *cuts], [*cuts, len(bad)])]
    assert proxy.tunnel(api).send(head + chunked(*pieces)).response().reason == "host_not_allowed"
    assert api.connections == []
    assert ask(proxy, api, good).status == 200
    assert ask(proxy, api, packed := gzip.compress(good), {"Content-Encoding": "gzip"}).status == 200
    assert [request.body for request in api.requests] == [good, packed]


@pytest.mark.parametrize("dlp", ["deny", "redact"])
def test_a_hosted_search_is_kept_to_the_providers_cache(proxy, api, dlp):
    proxy.allow(api.rule(dlp=dlp))
    search = {"type": "web_search", "external_web_access": False}
    for text in ("short", "a long prompt " * 50000, "a spooled prompt " * 130000):
        for tool in ({"type": "web_search"}, {**search, "external_web_access": True}):
            body = json.dumps({"input": text, **tools(tool, tool), "stream": True}).encode()
            assert ask(proxy, api, body).status == 200
            assert ask(proxy, api, gzip.compress(body), {"Content-Encoding": "gzip"}).status == 200
            for request in api.requests[-2:]:
                assert json.loads(request.body) == {"input": text, **tools(search, search), "stream": True}
                assert "Content-Encoding" not in request.headers
    assert proxy.event(action="request")["bailiff"]["dropped_params"] == ["external_web_access"]


def test_what_is_checked_is_what_was_unpacked_and_masked(proxy, api):
    proxy.allow(api.rule(dlp="redact"))
    gzipped, token = {"Content-Encoding": "gzip"}, fresh_github_token()
    bad = json.dumps(reads(EVIL)[0]).encode()
    for body in (gzip.compress(bad[:30]) + gzip.compress(bad[30:]), gzip.compress(b"{}") + bad,
                 gzip.compress(b"{}") + gzip.compress(bad), gzip.compress(b" " * 5_000_000 + bad)):
        assert ask(proxy, api, body, gzipped).status == 403
    assert api.connections == []
    body = json.dumps({"input": token, **tools({"type": "web_search"})}).encode()
    assert ask(proxy, api, gzip.compress(body), gzipped).status == 200
    assert token not in api.requests[0].text
    assert json.loads(api.requests[0].body)["tools"] == [{"type": "web_search", "external_web_access": False}]


def test_http2_and_grpc(proxy, authority, open_origins, dns):
    api = start_http2_origin(authority, open_origins, "us-east5-aiplatform.googleapis.com")
    dns.records[api.host] = ["127.0.0.1"]
    client = Http2Client(proxy.allow(api), api)
    assert client.request("POST", "/v1/m:rawPredict", body=json.dumps(reads(EVIL)[0])).status == 403
    client.request("POST", "/Prediction/Generate", {"content-type": "application/grpc"}, b"\0\0\0\0\1a")
    assert api.connections == []
    client.request("POST", "/v1/responses", body=json.dumps(tools({"type": "web_search"})))
    assert json.loads(api.requests[0].body) == tools({"type": "web_search", "external_web_access": False})


def test_websocket_messages(proxy, api):
    received = []

    def serve(request):
        yield Response(101, headers={"Connection": "Upgrade", "Upgrade": "websocket"}).head()
        while True:
            size = request.connection.reader.exactly(2)[1] & 127
            mask, payload = request.connection.reader.exactly(4), request.connection.reader.exactly(size)
            received.append(json.loads(bytes(byte ^ mask[at % 4] for at, byte in enumerate(payload))))
            yield b"\x81\0"

    def send(event):
        text = json.dumps(event).encode()
        client.send(b"".join(struct.pack("BB4x", first, 128 | len(piece)) + piece
                             for first, piece in [(1, text[:40]), (128, text[40:])]))
        return client.reader.exactly(2)[0] & 15

    api.fallback = serve
    client = proxy.allow(api).tunnel(api)
    assert client.request("GET", "/v1/responses", api.authority, UPGRADE).status == 101
    assert send({"type": "response.create", **tools({"type": "web_search"})}) == 1
    assert send({"type": "session.update", "session": writes(EVIL)[1]}) == 8
    assert received == [
        {"type": "response.create", **tools({"type": "web_search", "external_web_access": False})}]


def test_a_batch_file_is_read_and_other_uploads_pass(proxy, api):
    def upload(content):
        form = b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\n' + content + b"\r\n--b--\r\n"
        return ask(proxy, api, form, {"Content-Type": "multipart/form-data; boundary=b"}, "/v1/files").status

    proxy.allow(api)
    lines = [json.dumps({"url": "/v1/responses", "body": body}).encode()
             for body in ORDINARY + reads(EVIL)[4:5]]
    assert upload(b"\n".join(lines)) == 403
    assert api.connections == []
    for content in (b"\n".join(lines[:-1]), json.dumps(CALL).encode(), b"\x89PNG" + os.urandom(100000)):
        assert upload(content) == 200
        assert content in api.requests[-1].body


def test_what_the_provider_reads_from_an_untrusted_host_taints(proxy, api):
    proxy.allow(api, {**DOCS, "untrusted": True})
    ask(proxy, api, ORDINARY[0])
    assert not proxy.event(action="request")["bailiff"].get("tainted")
    assert ask(proxy, api, reads(GOOD)[0]).status == 200
    assert proxy.event(action="taint")


def test_audit_mode_logs_it_and_lets_it_by(proxy, api):
    proxy.allow(api, mode="audit")
    assert ask(proxy, api, body := {**reads(EVIL)[0], **tools({"type": "web_search"})}).status == 200
    assert json.loads(api.requests[0].body) == body
    logged = proxy.event(reason="host_not_allowed")["bailiff"]
    assert (logged["enforced"], logged["relay_host"]) == (False, "evil.example")
