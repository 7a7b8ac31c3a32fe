"""AWS requests are signed with placeholders, and leave signed with the real keys."""
import base64
import datetime
import gzip
import hashlib
import json
import random
import time
from urllib.parse import parse_qs, parse_qsl, quote

import botocore.parsers
import botocore.session
import pytest
from botocore.auth import HmacV1QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness import Response, aws, bailiff, chunked, fresh_github_token, request_bytes
from harness.aws import CHUNKED, EVENTS, Chain, assert_signed, fresh_keys, sha256, sign
from harness.proxy import write_policy

FORM = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-8"}


def start(proxy, real, *origins, rule=(), **keys):
    proxy.start({"egress": {"allow": [origin.rule(**dict(rule)) for origin in origins]},
                 "credentials": [aws.credential(real, *(origin.host for origin in origins), **keys)]},
                env=aws.environment(real))
    return aws.placeholders(proxy)


def send(proxy, keys, service, method, url, headers=(), body=None, **options):
    url, headers = sign(keys, service, method, url, headers, body or b"", **options)
    return proxy.request(method, url, headers, body)


def random_request(rng, base):
    def text(alphabet="abcXYZ019 -_.~!*'()+=&%:@,;$/é中", most=6):
        return "".join(rng.choices(alphabet, k=rng.randrange(most)))

    service = rng.choice(["s3", "s3", "bedrock", "execute-api", "dynamodb"])
    segments = [
        quote("n" + text().replace("/", ""), safe=rng.choice(["", ":@=+"])) for _ in range(rng.randrange(4))
    ]
    query = "&".join(quote("p" + text(most=3), safe="") + rng.choice(["", "=" + quote(text(), safe="")])
                     for _ in range(rng.randrange(5)))
    url = f"{base}/{'/'.join(segments)}{rng.choice(['', '/']) if segments else ''}{'?' * bool(query)}{query}"
    headers = [(rng.choice(["X-Amz-Meta-", "x-amz-", "X-Amz-T", "Z", "a"]) + text("ab-", 3),
                text("ab,;  \t").strip()) for _ in range(rng.randrange(5))]
    method = rng.choice(["GET", "DELETE", "PUT", "POST"])
    body = rng.randbytes(rng.choice([0, 20, 3000, 70_000])).hex().encode() if method[0] == "P" else None
    presign = rng.random() < 0.25 and (service == "s3" or body is None)
    if not presign and (service == "s3" or rng.random() < 0.3):
        headers.append(("X-Amz-Content-SHA256", rng.choice([sha256(body or b""), "UNSIGNED-PAYLOAD"])))
    if body is not None and rng.random() < 0.3:
        headers.append(("Content-Length", str(len(body))))
    if method == "GET" and rng.random() < 0.3:
        headers.append(("Range", "bytes=2-9"))
    return service, method, url, headers, body, presign


@pytest.mark.parametrize("with_token", [False, True])
def test_whatever_botocore_signs_arrives_as_botocore_would_have_signed_it(proxy, tls_origin, with_token):
    real = fresh_keys(with_token)
    keys = start(proxy, real, tls_origin)
    rng, client = random.Random(21 + with_token), proxy.tunnel(tls_origin)
    for count in range(1, 151):
        service, method, url, headers, body, presign = case = random_request(rng, tls_origin.url)
        url, headers = sign(keys, service, method, url, headers, body or b"", presign)
        answer = client.request(method, url.removeprefix(tls_origin.url), tls_origin.authority, headers, body)
        assert answer.status in (200, 206) and len(tls_origin.requests) == count, (answer, case)
        assert_signed(tls_origin.requests[-1], real)
        assert tls_origin.requests[-1].body == (body or b"")
    assert keys.access_key.encode() not in tls_origin.received
    assert proxy.event(action="request")["bailiff"]["credentials"] == ["AWS"]
    assert not any(value and value in proxy.log.read_text() for value in aws.environment(real).values())


def test_only_the_placeholders_signature_of_this_very_request_is_made_anew(proxy, tls_origin, origin):
    real = fresh_keys()
    keys = start(proxy, real, tls_origin, origin)
    url, headers = sign(keys, "sqs", "POST", tls_origin.url + "/a", {"X-Note": "a"}, b"body")
    ahead = [(name, "2999" + value[4:] if name == "X-Amz-Date" else value) for name, value in headers]
    refusals = [
        proxy.post(url, b"other", headers),
        proxy.post(url + "b", b"body", headers),
        proxy.post(url, b"body", ahead),
        proxy.post(url, b"body", [*headers, ("X-Note", "b")]),
        proxy.post(url, b"body", [*headers, ("Authorization", "Bearer " + "x" * 30)]),
        proxy.post(url, b"body", [(name, value.replace("HMAC", "ECDSA-P256")) for name, value in headers]),
        send(proxy, Credentials(keys.access_key, "another secret"), "s3", "GET", url),
        send(proxy, Credentials(keys.access_key, "another secret"), "s3", "GET", url, presign=True),
        send(proxy, Credentials("someone-else", keys.secret_key), "s3", "GET", url),
        send(proxy, Credentials("someone-else", keys.secret_key), "s3", "GET", url, presign=True),
    ]
    assert [each.reason for each in refusals] == ["foreign_credential"] * len(refusals)
    assert tls_origin.connections == []
    assert send(proxy, keys, "s3", "GET", origin.url).status == 200
    assert_signed(origin.requests[0], keys)
    assert "only over TLS" in proxy.event({"url.scheme": "http"})["bailiff"]["advice"]
    assert proxy.get(url, {"Authorization": f"Bearer {keys.secret_key}"}).status == 200
    assert tls_origin.requests[0].headers["Authorization"] == f"Bearer {keys.secret_key}"
    assert proxy.post(url, real.secret_key).reason == "secret_found"


def test_a_signed_authority_becomes_a_signed_host(proxy, tls_origin):
    real = fresh_keys()
    keys = start(proxy, real, tls_origin)
    oracle, request = aws.signer(keys, "bedrock"), AWSRequest("GET", tls_origin.url, {"Accept": "*/*"})
    usual = oracle.headers_to_sign

    def over_http2(request):  # as the JavaScript SDK has it
        headers = usual(request)
        del headers["host"]
        headers[":authority"] = tls_origin.authority
        return headers

    oracle.headers_to_sign = over_http2
    oracle.add_auth(request)
    assert proxy.get(tls_origin.url, list(request.headers.items())).status == 200
    assert aws.signature_of(tls_origin.requests[0])["SignedHeaders"] == "accept;host;x-amz-date"
    assert_signed(tls_origin.requests[0], real)


def test_a_presigned_url_is_good_for_15_minutes_and_an_echo_of_the_keys_is_masked(proxy, new_origin):
    real, origin = fresh_keys(with_token=True), new_origin("photos.s3.test", tls=True)
    keys = start(proxy, real, origin)
    origin.fallback = lambda request: Response(200, request.target)
    answers = [send(proxy, keys, "s3", "GET", origin.url + "/a%20b", presign=True)]
    assert 800 < int(aws.signature_of(origin.requests[0])["Expires"]) < 1000
    for bucket in "", "/photos":
        request = AWSRequest("PUT", origin.url + "/a%20b?uploadId=1%2F2&partNumber=3&x=y", {
            "Content-Type": "text/plain",
            "x-amz-acl": "private"
        }, auth_path=bucket + "/a%20b")
        HmacV1QueryAuth(keys, expires=86400).add_auth(request)
        answers.append(proxy.request("PUT", request.url, {"Content-Type": "text/plain"}, b"hello"))
        assert answers[-1].status == 200, answers[-1]
        aws.assert_signed_with_version_2(origin.requests[-1], real, bucket)
        assert int(parse_qs(origin.requests[-1].query)["Expires"][0]) < time.time() + 1000
    assert proxy.request("DELETE", request.url).reason == "foreign_credential"
    assert not any(value[:20] in answer.text for answer in answers
                   for value in aws.environment(real).values())


def test_no_signature_of_version_2_is_made_that_opens_another_bucket(proxy, dns, new_origin):
    real, origin = fresh_keys(), new_origin("my.s3.photos.s3-eu-west-1.amazonaws.com", tls=True)
    dns.records[origin.host] = ["127.0.0.1"]
    keys = start(proxy, real, origin)

    def get(bucket, **headers):
        request = AWSRequest("GET", origin.url + "/secrets/key", headers, auth_path=bucket + "/secrets/key")
        HmacV1QueryAuth(keys).add_auth(request)
        return proxy.get(request.url)
    # With the line break, the signed text is also that of a request for /secrets/key?versionId=...
    refused = [get(""), get("/my"), get("/my.s3.photos", **{"x-amz-a": "b\n/secrets/key?versionId="})]
    assert [each.reason for each in refused] == ["foreign_credential"] * 3 and origin.requests == []
    assert get("/my.s3.photos", **{"x-amz-a": "b"}).status == 200


@pytest.mark.parametrize("sizes, trailer", [([], None), ([5], "x-amz-checksum-crc32:AAAAAA=="),
                                            ([65536] * 5 + [7], None),
                                            ([9000] * 40, "x-amz-checksum-crc32:AAAAAA==")])
def test_each_chunk_and_the_trailer_are_signed_anew(proxy, tls_origin, sizes, trailer):
    real = fresh_keys()
    keys = start(proxy, real, tls_origin)
    pieces = [(b"some words, " * size)[:size] for size in sizes]
    url, headers = sign(keys, "s3", "PUT", tls_origin.url + "/b/k", {
        "X-Amz-Content-SHA256": CHUNKED + "-TRAILER" * bool(trailer), "Content-Encoding": "aws-chunked"})
    body = Chain(keys, headers).chunks(pieces, trailer)
    assert proxy.request("PUT", url, headers, body).status == 200
    [request] = tls_origin.requests
    assert_signed(request, real)
    assert request.body == Chain(real, request.headers).chunks(pieces, trailer)
    if pieces:
        altered = b"SOME".join(body.rsplit(b"some", 1))
        assert proxy.request("PUT", url, headers, altered).reason == "foreign_credential"
        assert len(tls_origin.requests) == 1


def test_each_event_of_a_two_way_stream_is_scanned_signed_anew_and_sent_at_once(proxy, new_origin):
    real, origin = fresh_keys(), new_origin("bedrock.test", tls=True, record=False)
    keys = start(proxy, real, origin)
    now = int(time.time())
    events = [(b"hello", now), (b"there " * 9000, now + 1), (b"", now + 86400)]

    streamed = {"Content-Type": "application/vnd.amazon.eventstream", "Transfer-Encoding": "chunked"}
    candidates = (aws.event_message(b"%d" % number) for number in range(100_000))
    reply = next(each for each in candidates
                 if each.endswith(real.secret_key[:1].encode()))  # as an echo starts

    def answer(request):
        assert_signed(request, real)
        chain = Chain(real, request.headers)
        yield Response(200, b"", streamed).head()
        for event in events:
            wanted, got = chain.event(*event), b""
            while len(got) < len(wanted):
                got += next(request.pieces)
            yield chunked(reply if got == wanted else b"?").removesuffix(b"0\r\n\r\n")
        list(request.pieces)

    origin.fallback = answer
    _, headers = sign(keys, "bedrock", "POST", origin.url + "/model/m/invoke-with-bidirectional-stream",
                      {"X-Amz-Content-SHA256": EVENTS})
    client, chain = proxy.tunnel(origin), Chain(keys, headers)
    client.send(request_bytes("POST", "/model/m/invoke-with-bidirectional-stream", origin.authority,
                              [*headers, *streamed.items()]))
    replies = None
    for event in events:
        client.send(chunked(chain.event(*event)).removesuffix(b"0\r\n\r\n"))
        replies = replies or client.reader.pieces(client.response_head())
        got = b""
        while len(got) < len(reply):
            got += next(replies)
        assert got == reply
    client.send(chunked(chain.event(fresh_github_token().encode(), now)))
    assert proxy.event(reason="secret_found")


def test_an_object_that_is_still_labelled_aws_chunked_is_read_and_masked(proxy, tls_origin):
    real = fresh_keys()
    start(proxy, real, tls_origin)
    tls_origin.fallback = Response(200, f"key {real.secret_key}", {"Content-Encoding": "aws-chunked"})
    assert proxy.get(tls_origin.url).text == "key " + "*" * 40


def test_a_range_of_a_compressed_object_is_cut_from_all_of_it_under_a_new_signature(proxy, tls_origin):
    real, packed = fresh_keys(), gzip.compress(random.Random(1).randbytes(100_000))
    keys = start(proxy, real, tls_origin)

    def answer(request):
        first = int(request.headers["Range"][6:-1])
        return Response(206, packed[first:], {
            "Content-Range": f"bytes {first}-{len(packed) - 1}/{len(packed)}",
            "Content-Encoding": "gzip", "Last-Modified": "yesterday"})
    tls_origin.fallback = answer
    part = send(proxy, keys, "s3", "GET", f"{tls_origin.url}/b/k", {"Range": "bytes=70000-"})
    assert part.body == packed[70000:]
    _, again = tls_origin.requests
    assert_signed(again, real)


def test_an_echo_is_masked_even_if_false_events_cut_it_up(proxy, tls_origin):
    real = fresh_keys()
    start(proxy, real, tls_origin)
    body = (16).to_bytes(4) + b"x" * 4 + real.secret_key.encode()
    tls_origin.fallback = Response(200, body, {"Content-Type": "application/vnd.amazon.eventstream"})
    assert proxy.get(tls_origin.url).body == body[:8] + b"*" * 40


def test_a_redacted_body_is_signed_as_it_leaves_unless_it_has_a_checksum(proxy, tls_origin):
    real, secret = fresh_keys(), fresh_github_token()
    keys = start(proxy, real, tls_origin, rule={"dlp": "redact"})
    body = json.dumps({"text": "words " * 150_000 + secret}).encode()
    for headers in {}, {"X-Amz-Content-SHA256": sha256(body)}:
        assert send(proxy, keys, "bedrock", "POST", tls_origin.url + "/model/a%3A0/invoke", headers,
                    body).status == 200
        assert_signed(tls_origin.requests[-1], real)
    headers["Content-MD5"] = base64.b64encode(hashlib.md5(body).digest()).decode()
    assert send(proxy, keys, "s3", "PUT", tls_origin.url + "/b/k", headers, body).reason == "secret_found"
    wrong = {"X-Amz-Content-SHA256": sha256(b"other")}
    assert send(proxy, keys, "s3", "PUT", tls_origin.url + "/b/k", wrong,
                b"body").reason == "foreign_credential"
    assert len(tls_origin.requests) == 2 and secret.encode() not in tls_origin.received


def test_only_calls_that_would_issue_credentials_are_refused(proxy, tls_origin, new_origin):
    real, portal = fresh_keys(), new_origin("portal.sso.test", tls=True)
    keys = start(proxy, real, tls_origin, portal)
    target = "AmazonEC2ContainerRegistry_V20150921."
    padded = b"Action=GetCallerIdentity&x=" + b"y " * 50_000
    refused = [
        ("sts", "POST", "/", FORM, b"Action=AssumeRole&Version=2011-06-15"),
        ("sts", "POST", "/", {**FORM, "X-Amz-Content-SHA256": "UNSIGNED-PAYLOAD"}, b"Action=GetSessionToken"),
        ("sts", "POST", "/", FORM, padded + b"&%41ction=get%53essiontoken+"),
        ("sts", "GET", "/?Action=GetFederationToken", {}, None),
        ("sts", "POST", "/service/STS/operation/AssumeRole", {}, b"{}"),
        ("s3", "POST", "/", FORM, b"Action=AssumeRole"),
        ("iam", "POST", "/", FORM, b"UserName=a&Action=CreateAccessKey"),
        ("ecr", "POST", "/", {"X-Amz-Target": target + "GetAuthorizationToken"}, b"{}"),
        ("s3express", "GET", "/?session", {}, None),
        ("codeartifact", "POST", "/v1/./x/../%61uthorization-token/?domain=a", {}, None),
    ]
    allowed = [
        ("sts", "POST", "/", FORM, b"Action=GetCallerIdentity&Version=2011-06-15"),
        ("iam", "POST", "/", FORM, b"Action=UpdateAssumeRolePolicy&PolicyDocument=" + quote(
            '{"Action": "sts:AssumeRole"}').encode()),
        ("ecr", "POST", "/", {"X-Amz-Target": target + "DescribeRepositories"}, b"{}"),
        ("s3", "PUT", "/bucket/CreateSession", FORM, b"Action=AssumeRole"),
        ("s3", "GET", "/bucket?prefix=session", {}, None),
        ("execute-api", "POST", "/v1/token", {}, b"{}"),
    ]
    for service, method, path, headers, body in refused:
        answer = send(proxy, keys, service, method, tls_origin.url + path, headers, body)
        assert answer.reason == "foreign_credential" and "a real credential" in answer.text, (path, answer)
    assert proxy.post(tls_origin.url, b"Action=AssumeRoleWithWebIdentity", FORM).status == 403
    assert proxy.get(portal.url + "/federation/credentials?role_name=a").status == 403
    in_utf16 = {"Content-Type": "application/x-www-form-urlencoded; charset=utf-16"}
    assert send(proxy, keys, "sts", "POST", tls_origin.url, in_utf16, b"A\0").reason == "unscannable"
    assert tls_origin.connections == portal.connections == []
    for service, method, path, headers, body in allowed:
        assert send(proxy, keys, service, method, tls_origin.url + path, headers, body).status == 200, path


def test_a_refusal_is_worded_as_each_protocols_errors_are(proxy, tls_origin):
    keys = start(proxy, fresh_keys(), tls_origin)
    for service, protocol, headers in [("s3", "rest-xml", {}), ("sns", "query", FORM), ("ec2", "ec2", FORM),
                                       ("sqs", "json", {}), ("bedrock", "rest-json", {})]:
        answer = send(proxy, keys, service, "POST", tls_origin.url, headers, fresh_github_token().encode())
        response = {"status_code": answer.status, "headers": dict(answer.headers), "body": answer.body}
        error = botocore.parsers.create_parser(protocol).parse(response, None)["Error"]
        assert error["Code"] == "secret_found" and error["Message"].startswith("Bailiff: "), (service, error)


def test_a_role_gives_the_task_one_session_which_it_never_sees(proxy, tls_origin, new_origin):
    real, session, sts = fresh_keys(), fresh_keys(with_token=True), new_origin("sts.test", tls=True)
    role = "arn:aws:iam::123456789012:role/agent"
    expiry = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(minutes=15)
    sts.fallback = Response(200, f"""<AssumeRoleResponse><AssumeRoleResult><Credentials>
        <AccessKeyId>{session.access_key}</AccessKeyId><SecretAccessKey>{session.secret_key}</SecretAccessKey>
        <SessionToken>\n{session.token}\n</SessionToken>
        <Expiration>{expiry:%Y-%m-%dT%H:%M:%S.%fZ}</Expiration>
        </Credentials></AssumeRoleResult></AssumeRoleResponse>""")
    tls_origin.fallback = lambda request: Response(200, bytes(request.headers))
    keys = start(proxy, real, tls_origin, role_arn=role, sts_url=sts.url, region=aws.REGION, external_id="7")
    for presign in False, True, False:
        answer = send(proxy, keys, "s3", "GET", tls_origin.url + "/", presign=presign)
        assert answer.status == 200, answer
        assert_signed(tls_origin.requests[-1], session)
        assert session.access_key not in answer.text and session.token not in answer.text
    [asked] = sts.requests
    assert_signed(asked, real)
    form = dict(parse_qsl(asked.text))
    model = botocore.session.get_session().get_service_model("sts")
    assert (form.pop("Action"), form.pop("Version")) == ("AssumeRole", model.api_version)
    assert set(form) <= set(model.operation_model("AssumeRole").input_shape.members)
    assert form == {
        "RoleArn": role,
        "RoleSessionName": "bailiff-default",
        "DurationSeconds": "900",
        "ExternalId": "7"
    }
    assert proxy.post(tls_origin.url, session.secret_key).reason == "secret_found"


def test_a_role_that_is_denied_is_a_502_and_nothing_is_sent(proxy, tls_origin, new_origin):
    real, sts = fresh_keys(), new_origin("sts.test", tls=True)
    sts.fallback = Response(403,
                            f"<Error><Code>AccessDenied</Code><Message>{real.access_key}</Message></Error>")
    keys = start(proxy, real, tls_origin, role_arn="arn:aws:iam::123456789012:role/agent", sts_url=sts.url)
    answer = send(proxy, keys, "s3", "GET", tls_origin.url)
    assert answer.status == 502 and "sts.test" in answer.text and "AccessDenied" in answer.text
    assert real.access_key not in answer.text and tls_origin.connections == []


def test_env_names_each_aws_credentials_variables_without_reading_its_keys(proxy, tmp_path):
    proxy.start({}).stop()
    first = aws.credential(fresh_keys(with_token=True), "a.test", region="us-east-2")
    second = {**aws.credential(fresh_keys(), "b.test"), "name": "BACKUP"}
    path = write_policy(tmp_path / "p.yaml", {"egress": {"allow": ["a.test", "b.test"]},
                                              "credentials": [{**first, "name": "MAIN"}, second]})
    env = json.loads(bailiff("env", "--json", "--policy", path, "--state", proxy.state, check=True).stdout)
    assert env["AWS_ACCESS_KEY_ID"] != env["BACKUP_ACCESS_KEY_ID"] and len(
        env["BACKUP_SECRET_ACCESS_KEY"]) == 40
    assert (env["AWS_DEFAULT_REGION"], env["AWS_SESSION_TOKEN"]) == ("us-east-2", "") and "MAIN" not in env
