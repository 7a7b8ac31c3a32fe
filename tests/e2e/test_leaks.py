"""Secrets are stopped wherever they stand in a request, and honest traffic is not."""
import base64
import gzip
import hashlib
import json
import random
import secrets
import time
import uuid
import zlib

import pytest

from harness import (Response, chunked, fresh_aws_key_id, fresh_github_token, fresh_private_key,
                     request_bytes)

CHUNKED = {"Transfer-Encoding": "chunked"}
WORDS = b"some words, "
ENCODINGS = {
    "plain": lambda text: text,
    "percent": lambda text: b"".join(b"%%%02X" % byte for byte in text),
    "JSON escapes": lambda text: b'"%s"' % b"".join(b"\\u%04x" % byte for byte in text),
    "base64": base64.b64encode,
    "base64, shifted by one": lambda text: base64.b64encode(b" " + text),
    "URL-safe base64, shifted by two": lambda text: base64.urlsafe_b64encode(b"?>\xff\xfe " + text + b" ?>?"),
    "base64 in 76 columns": lambda text: base64.encodebytes(b" " * 40 + text).replace(b"\n", b"\r\n"),
    "hex": lambda text: text.hex().encode(),
}


def assert_refused(response, case=None):
    assert (response.status, response.reason) == (403, "secret_found"), (case, response)


def test_a_secret_is_found_in_each_place_and_repeated_in_none(proxy, dns, any_origin):
    token, key_id = fresh_github_token(), fresh_aws_key_id()
    url = any_origin.url
    proxy.allow(any_origin, any_origin.rule(host=f"*.site.test:{any_origin.port}"))
    dotted = f"{key_id[:9]}.{key_id[9:]}"
    refusals = {
        "host": proxy.get(url.replace("ok.test", f"{key_id}.site.test") + "/"),
        "host with dots": proxy.get(url.replace("ok.test", f"{dotted}.site.test") + "/"),
        "host in hex": proxy.get(url.replace("ok.test", f"{key_id.encode().hex()}.site.test") + "/"),
        "path": proxy.get(f"{url}/{token}/a"),
        "query": proxy.get(f"{url}/?q={token}"),
        "dropped parameter": proxy.get(f"{url}/?access_token={token}"),
        "user agent": proxy.get(url + "/", {"User-Agent": f"tool/1 ({token})"}),
        "header name": proxy.get(url + "/", {token: "1"}),
        "another's Authorization": proxy.get(url + "/", {"Authorization": f"Bearer {token}"}),
        "body": proxy.post(url + "/", json.dumps({"note": token})),
        "private key": proxy.post(url + "/", json.dumps({"note": fresh_private_key()})),
        "trailer": proxy.post(url + "/", chunked("a", trailers={"X-Note": token}), CHUNKED),
    }
    for place, response in refusals.items():
        assert_refused(response, place)
    assert dns.questions == [] and any_origin.connections == []

    [finding] = proxy.event_of(refusals["body"])["bailiff"]["findings"]
    assert finding["location"] == "body"
    assert finding["pattern"] in refusals["body"].text and finding["fingerprint"] in refusals["body"].text

    unlisted = proxy.get(f"http://{key_id}.unlisted.test/{token}", {"User-Agent": token})
    malformed = proxy.client().send(f"{token} /{token} HTTP/1.1\r\nHost: [{token}\r\n\r\n").response()
    proxy.stop()
    shown = [(response.phrase, response.headers, response.text)
             for response in (*refusals.values(), unlisted, malformed)]
    said = f"{shown} {proxy.log.read_text()} {proxy.stderr}".lower()
    for secret in (token[4:], key_id[4:], dotted[4:], key_id[4:].encode().hex()):
        assert secret.lower() not in said


def test_a_chunk_extension_goes_no_further(proxy, origin):
    token = fresh_github_token()
    proxy.allow(origin).post(origin.url + "/", f"2;note={token}\r\nab\r\n0\r\n\r\n", CHUNKED)
    assert origin.requests[0].body == b"ab" and token.encode() not in origin.received


def test_a_secret_is_found_under_each_encoding_whatever_the_label(proxy, origin):
    proxy.allow(origin)
    text = f"token: {fresh_github_token()}\n".encode()
    for name, encode in ENCODINGS.items():
        assert_refused(proxy.post(origin.url + "/", encode(text), {"Content-Type": "image/png"}), name)
    text = WORDS * 20 + text
    for coding, body in [("gzip", gzip.compress(text)), ("deflate", zlib.compress(text))]:
        assert_refused(proxy.post(origin.url + "/", body, {"Content-Encoding": coding}), coding)
    assert_refused(proxy.post(origin.url + "/", gzip.compress(text)), "undeclared gzip")
    assert origin.connections == []


def test_a_secret_after_10_mb_is_found_and_the_client_reads_why(proxy, origin):
    padding = WORDS * 850_000
    body = padding + fresh_github_token().encode() + b" " + padding[:2_000_000]
    assert_refused(proxy.allow(origin).post(origin.url + "/", body))
    assert origin.requests == []
    assert padding.startswith(origin.received.partition(b"\r\n\r\n")[2])


def test_things_that_only_look_random_pass(proxy, origin):
    generator = random.Random(3)
    digests = [hashlib.sha512(b"%d" % number).digest() for number in range(200)]
    blob = base64.b64encode(generator.randbytes(3000)).decode()
    proxy.allow(origin)
    for name, body in {
        "lock file": json.dumps([{"integrity": "sha512-" + base64.b64encode(d).decode()} for d in digests]),
        "commit ids": "\n".join(digest[:20].hex() for digest in digests),
        "UUIDs": json.dumps([str(uuid.UUID(bytes=digest[:16])) for digest in digests]),
        "image": b"\x89PNG\r\n\x1a\n" + zlib.compress(generator.randbytes(100_000)),
        "key-like run in base64": f"{blob[:2000]}q{fresh_aws_key_id()}Q{blob[2002:]}",
    }.items():
        assert proxy.post(origin.url + "/", body).status == 200, name


def test_a_providers_token_may_go_only_to_its_own_api(network, proxy, dns, new_origin):
    token, hosts = fresh_github_token(), ["api.github.com", "someone.github.io"]
    addresses = ["127.0.0.2", "127.0.0.3"]
    dns.records = {host: [address] for host, address in zip(hosts, addresses)}
    api, pages = (new_origin(host, tls=True, address=dns.records[host][0], port=443) for host in hosts)
    proxy.allow(api, pages)
    login = {"Authorization": f"Bearer {token}"}
    assert proxy.get(api.url + "/user", login).status == 200
    assert_refused(proxy.post(api.url + "/gists", token, login))
    assert_refused(proxy.get(api.url + "/user", {"X-Note": token}))
    assert_refused(proxy.get(pages.url + "/", login))
    assert len(api.requests) == 1 and pages.connections == []


def test_a_session_token_of_no_known_provider_may_authenticate(proxy, tls_origin):
    parts = [b'{"alg":"HS256","typ":"JWT"}', b'{"sub":"user-17","exp":1900000000}', secrets.token_bytes(32)]
    jwt = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    proxy.allow(tls_origin)
    for headers in [{"Authorization": f"Bearer {jwt}"}, {"Cookie": f"session={jwt}"},
                    {"Authorization": f"Bearer {secrets.token_urlsafe(32)}"}]:
        assert proxy.get(tls_origin.url + "/", headers).status == 200, headers


def presigned_query():
    return (f"X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={fresh_aws_key_id()}%2F20260101"
            "%2Fus-east-1%2Fs3%2Faws4_request&X-Amz-Date=20260101T000000Z&X-Amz-Expires=300"
            f"&X-Amz-SignedHeaders=host&X-Amz-Signature={secrets.token_hex(32)}")


def test_signed_requests_pass_to_aws_and_nowhere_else(network, proxy, dns, new_origin, tls_origin):
    s3 = new_origin("bucket.s3.us-east-1.amazonaws.com", tls=True, port=443)
    dns.records[s3.host] = ["127.0.0.1"]
    proxy.allow(s3, tls_origin)
    target = "/object?" + presigned_query()
    signed = {"Authorization": f"AWS4-HMAC-SHA256 Credential={fresh_aws_key_id()}/20260101/us-east-1/s3/"
                               f"aws4_request, SignedHeaders=host, Signature={secrets.token_hex(32)}"}
    assert proxy.get(s3.url + target).status == proxy.get(s3.url + "/object", signed).status == 200
    assert s3.requests[0].target == target
    assert_refused(proxy.get(tls_origin.url + target))
    assert_refused(proxy.get(tls_origin.url + "/object", signed))


def test_a_signed_redirect_passes_with_its_query_unchanged(proxy, tls_origin, new_origin):
    store = new_origin("store.test", tls=True)
    target = f"/asset?{presigned_query()}&access_token=issued"
    tls_origin.fallback = Response(302, headers={"Location": store.url + target})
    proxy.allow(tls_origin, store)
    assert_refused(proxy.get(store.url + target), "before the redirect")
    assert proxy.run("curl", "--fail", "--location", tls_origin.url + "/download").stdout == store.GREETING
    assert [request.target for request in store.requests] == [target]
    assert_refused(proxy.get(f"{store.url}{target}&more={fresh_github_token()}"), "with more added")


def send_cut(proxy, origin, request, offset):
    """Sends a request in two writes, with time between them for the proxy to act on the first."""
    with proxy.client() as client:
        client.send(request[:offset])
        time.sleep(0.002)
        return client.send(request[offset:]).response()


def test_a_small_request_cut_at_every_offset_sends_nothing_or_all(proxy, origin):
    proxy.allow(origin)
    for note, leaks in [(fresh_aws_key_id(), True), ("nothing to hide here", False)]:
        body = f"note={note}&x=1"
        chunks = chunked(body[:9], body[9:])
        request = request_bytes("POST", origin.url + "/", origin.authority, CHUNKED, chunks)
        for offset in range(1, len(request)):
            assert send_cut(proxy, origin, request, offset).status == (403 if leaks else 200), offset
        assert [got.text for got in origin.requests] == ([] if leaks else [body] * (len(request) - 1))
        assert bool(origin.connections) != leaks


@pytest.mark.parametrize("encoding", ["plain", "base64"])
def test_a_streaming_body_cut_at_every_offset_loses_no_byte_of_a_secret(proxy, origin, encoding):
    """The padding is more than the proxy holds at first, so bytes are flowing when the secret comes."""
    padding = WORDS * 6000
    proxy.allow(origin)
    for note, leaks in [(fresh_github_token(), True), ("ghp_is_how_such_a_token_starts", False)]:
        tail = ENCODINGS[encoding](note.encode()) + b", and more"
        request = request_bytes("POST", origin.url + "/", origin.authority, body=padding + tail)
        for offset in range(len(request) - len(tail) - 1, len(request)):
            assert send_cut(proxy, origin, request, offset).status == (403 if leaks else 200), offset
        if leaks:
            arrived = [connection.received.partition(b"\r\n\r\n")[2] for connection in origin.connections]
            assert origin.requests == [] and any(arrived)
            assert all(padding.startswith(body) for body in arrived)
        else:
            assert [got.body for got in origin.requests] == [padding + tail] * (len(tail) + 1)
