"""Placeholders in the query, and wherever a credential's `in` says."""
import email
import gzip
import json
import re
import secrets
from urllib.parse import parse_qs, unquote

import pytest

from harness import Response

STAND_IN = "bailiff-stand-in"
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PLACES = [{
    "header": "X-Events-Team"
}, {
    "query": "k"
}, {
    "field": "client_secret"
}, {
    "field": "auth.key"
}, "path"]


@pytest.fixture
def real():
    return f'{secrets.token_hex(8)}:+&="\\ %#?{secrets.token_hex(8)}'  # each place must escape it


def start(proxy, real, *origins, hosts=None, **keys):
    credential = {"name": "KEY", "from": {"env": "REAL"}, "placeholder": STAND_IN, **keys,
                  "hosts": hosts or [origin.host for origin in origins]}
    proxy.start({"egress": {"allow": [origin.rule() for origin in origins]}, "credentials": [credential]},
                env={"REAL": real})


def test_a_parameter_with_a_credentials_name_is_swapped(proxy, tls_origin, real):
    start(proxy, real, tls_origin)
    tls_origin.fallback = lambda request: Response(200, request.target)
    for name in "key", "api_key", "access_token", "appid", "subscription-key":
        answer = proxy.get(f"{tls_origin.url}/a?q=x%20y&{name}={STAND_IN}&flag&password=dropped")
        assert parse_qs(tls_origin.requests[-1].query) == {"q": ["x y"], name: [real]}
        assert answer.status == 200 and real[:16] not in answer.text
    assert proxy.event(action="request")["bailiff"]["credentials"] == ["KEY"]
    assert real[:16] not in proxy.log.read_text()


def test_each_place_that_in_names_is_swapped_and_no_other(proxy, tls_origin, real):
    start(proxy, real, tls_origin, **{"in": PLACES})
    headers = {"x-events-team": f"team={STAND_IN}, v=7", "X-Note": STAND_IN}
    assert proxy.get(f"{tls_origin.url}/bot{STAND_IN}/say/{STAND_IN}?k={STAND_IN}&q={STAND_IN}",
                     headers).status == 200
    request = tls_origin.requests[-1]
    assert unquote(request.path) == f"/bot{real}/say/{STAND_IN}"
    assert parse_qs(request.query) == {"k": [real], "q": [STAND_IN]}
    assert (request.headers["X-Events-Team"], request.headers["X-Note"]) == (f"team={real}, v=7", STAND_IN)
    assert proxy.event(action="request")["url"]["path"] == f"/bot{STAND_IN}/say/{STAND_IN}"

    for form in f"client_secret={STAND_IN}&note={STAND_IN}", f"note={STAND_IN}&client%5Fsecret={STAND_IN}":
        assert proxy.post(tls_origin.url, form, FORM).status == 200
        assert parse_qs(tls_origin.requests[-1].text) == {"client_secret": [real], "note": [STAND_IN]}

    def document(value):
        return {
            "items": [{
                "client_secret": STAND_IN
            }],
            "text": "words " * 100_000,
            "auth": {
                "a": {
                    "b": 1
                },
                "key": value
            },
            "key": STAND_IN,
            "note": {
                "client_secret": "someone's"
            },
            "client_secret": value
        }

    text = json.dumps(document(STAND_IN)).encode()
    for body, headers in (text, JSON), (text, FORM), (gzip.compress(text), {
            **JSON, "Content-Encoding": "gzip"
    }):
        assert proxy.post(tls_origin.url, body, headers).status == 200
        assert tls_origin.requests[-1].json() == document(real)
    assert real[:16] not in proxy.log.read_text()


def test_a_multipart_forms_field_is_swapped(proxy, tls_origin, real, tmp_path):
    start(proxy, real, tls_origin, **{"in": PLACES})
    (tmp_path / "notes").write_text(notes := f"{STAND_IN}\r\n" * 50_000, newline="")

    def post(value):
        return proxy.run("curl", "-s", "-F", f"client_secret=@{tmp_path}/notes", "-F", f"note={STAND_IN}",
                         "-F", f"client_secret={value}", tls_origin.url)
    assert "foreign_credential" in post("theirs").stdout and tls_origin.connections == []
    post(STAND_IN)
    [request] = tls_origin.requests
    form = email.message_from_string(f"Content-Type: {request.headers['Content-Type']}\n\n{request.text}")
    assert [part.get_payload() for part in form.get_payload()] == [notes, STAND_IN, real]


def test_no_real_value_goes_where_a_server_could_read_it_as_another_fields_text(proxy, tls_origin, real):
    start(proxy, real, tls_origin, **{"in": PLACES})
    for query, body in [(f"text=a;key={STAND_IN};k={STAND_IN}", ""), ("", f"text=a;client_secret={STAND_IN}"),
                        ("", json.dumps({"a": "&text=", "client_secret": STAND_IN}))]:
        assert proxy.post(f"{tls_origin.url}/?{query}", body, FORM).status == 200
        assert (tls_origin.requests[-1].query, tls_origin.requests[-1].text) == (query, body)
    body = json.dumps({"client_secret": STAND_IN})
    proxy.post(tls_origin.url, body, {"Content-Type": "application/json; a=b, text/plain"})
    assert tls_origin.requests[-1].text == body
    assert proxy.post(tls_origin.url, "text=a;client_secret=theirs", FORM).reason == "foreign_credential"
    proxy.post(f"{tls_origin.url}/?a=b;c&key={STAND_IN}", f"a=b;c&client_secret={STAND_IN}", FORM)
    request = tls_origin.requests[-1]
    assert parse_qs(request.query)["key"] == parse_qs(request.text)["client_secret"] == [real]


def test_a_token_that_an_api_creates_reaches_the_task_as_a_placeholder(proxy, tls_origin, real):
    start(proxy, real, tls_origin)
    for path, name in [("/api/v1/namespaces/ci/serviceaccounts/deploy/token", "token"),
                       ("/v1/projects/-/serviceAccounts/a@b.example:generateAccessToken", "accessToken"),
                       ("/v1/auth/token/create", "client_token")]:
        made = secrets.token_hex(20)
        tls_origin.routes[path] = Response(200, json.dumps({"data": {name: made}}), JSON)
        given = proxy.post(tls_origin.url + path, "{}", {"X-Api-Key": STAND_IN}).json()["data"][name]
        assert given != made and proxy.get(tls_origin.url, {"X-Api-Key": given}).status == 200
        assert tls_origin.requests[-1].headers["X-Api-Key"] == made


@pytest.mark.parametrize("method, kind, padding", [("PUT", "application/json", 0), ("POST", "text/html", 0),
                                                   ("POST", "application/json", 3_000_000)])
def test_no_way_of_asking_for_a_token_brings_the_real_one(proxy, tls_origin, real, method, kind, padding):
    start(proxy, real, tls_origin)
    made, path = secrets.token_hex(20), "/v1/auth/token/create" if method == "PUT" else "/token"
    tls_origin.fallback = Response(200, json.dumps({"echo": "a" * padding, "token": made}),
                                   {"Content-Type": kind})
    given = proxy.request(method, tls_origin.url + path, {"X-Api-Key": STAND_IN}, "{}").json()["token"]
    assert given != made and proxy.get(tls_origin.url, {"X-Api-Key": given}).status == 200
    assert tls_origin.requests[-1].headers["X-Api-Key"] == made


@pytest.mark.parametrize("path, kind, form", [
    ("/token", "application/json", '{"other_tokens": [{"access_token": "%s"}]}'),
    ("/token", "application/json", '[{"refreshToken": "%s"}]'), ("/token", "application/json", '"%s"'),
    ("/token", "text/plain", "%s\n"), ("/sts/issueToken", "application/jwt", "%s"),
    ("/token", "trailer", "%s")])
def test_a_token_in_a_list_or_alone_or_in_a_trailer_is_replaced(proxy, tls_origin, real, path, kind, form):
    start(proxy, real, tls_origin)
    made = secrets.token_hex(20)
    chunks = [b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n",
              f"X-Auth-Token: {made}\r\n\r\n".encode()]
    tls_origin.routes[path] = ((lambda _: chunks) if kind == "trailer"
                               else Response(200, form % made, {"Content-Type": kind}))
    seen = proxy.run("curl", "-sD-", "-d{}", "-H", f"X-Api-Key: {STAND_IN}", tls_origin.url + path).stdout
    [given] = re.findall(r"\w{40}", seen)
    assert given != made and form % given in seen
    assert proxy.get(tls_origin.url, {"X-Api-Key": given}).status == 200
    assert tls_origin.requests[-1].headers["X-Api-Key"] == made


def test_other_answers_stay_and_a_long_list_of_tokens_shows_none(proxy, tls_origin, real):
    start(proxy, real, tls_origin)
    word = secrets.token_hex(20)
    for method, answer in [("GET", word), ("POST", f"https://a.test/{word}"),
                           ("POST", "authentication_succeeded"),
                           ("POST", json.dumps([{"token": word}, word]))]:
        tls_origin.fallback = Response(200, answer)
        assert proxy.request(method, tls_origin.url + "/token", {"X-Api-Key": STAND_IN}).text == answer
    made = [secrets.token_hex(20) for _ in range(3000)]
    tls_origin.fallback = Response(200, json.dumps([{"access_token": each} for each in made]), JSON)
    given = proxy.post(tls_origin.url + "/token", "{}", {"X-Api-Key": STAND_IN}).json()
    assert len(given) == len(made) and not {each["access_token"] for each in given} & set(made)


def test_a_token_is_asked_for_in_a_format_that_can_be_rewritten(proxy, tls_origin, real):
    start(proxy, real, tls_origin)
    for accept in ("application/json,application/vnd.kubernetes.protobuf", "application/yaml",
                   "application/cbor"):
        for path, sent in ("/deploy/token", "application/json"), ("/deploy", accept):
            proxy.post(f"{tls_origin.url}/api/v1/namespaces/ci/serviceaccounts{path}", "{}",
                       [("X-Api-Key", STAND_IN), *(("Accept", each) for each in accept.split(","))])
            fields = tls_origin.requests[-1].headers
            assert ",".join(value for name, value in fields if name == "Accept") == sent


def test_a_token_endpoints_page_stays_as_it_is_and_an_endless_answer_is_cut(proxy, tls_origin, real):
    start(proxy, real, tls_origin)
    page = f'<form><input type="hidden" name="token" value="{secrets.token_hex(20)}"></form>'
    tls_origin.fallback = Response(200, page, {"Content-Type": "text/html"})
    assert proxy.get(tls_origin.url + "/login", {"X-Api-Key": STAND_IN}).text == page
    tls_origin.fallback = Response(200, json.dumps({"token": "a" * 20}).rjust(16 * 2**20 + 1), JSON)
    done = proxy.run("curl", "-sd", "{}", "-H", f"X-Api-Key: {STAND_IN}", tls_origin.url + "/token")
    assert done.returncode != 0 and done.stdout == "" and proxy.event(reason="limit_exceeded")


def test_a_strangers_key_in_such_a_place_is_foreign(proxy, tls_origin, real):
    start(proxy, real, tls_origin, **{"in": PLACES})
    refusals = [
        proxy.get(tls_origin.url, {"X-Events-Team": "theirs"}),
        proxy.get(tls_origin.url + "/?k=theirs"),
        proxy.post(tls_origin.url, "client_secret=theirs", FORM),
        proxy.post(tls_origin.url, '{"auth": {"key": "theirs"}}', JSON)
    ]
    assert [each.reason for each in refusals] == ["foreign_credential"] * 4 and tls_origin.connections == []


def test_no_place_is_swapped_without_tls_or_outside_the_credentials_hosts(proxy, origin, tls_origin,
                                                                          new_origin, real):
    unbound = new_origin("unbound.test", tls=True)
    start(proxy, real, origin, tls_origin, unbound, **{"in": PLACES},
          hosts=[origin.host, {"host": tls_origin.host, "methods": ["GET"]}])
    for each, advice in (origin, "only over TLS"), (tls_origin, "do not admit"), (unbound, ""):
        url = f"{each.url}/{STAND_IN}?k={STAND_IN}&key={STAND_IN}"
        assert proxy.post(url, f"client_secret={STAND_IN}", {**FORM, "X-Events-Team": STAND_IN}).status == 200
        assert each.received.count(STAND_IN.encode()) == 5
        assert advice in proxy.event({"url.domain": each.host}, action="request")["bailiff"].get("advice", "")


def test_a_placeholder_that_is_sent_unswapped_is_logged_with_the_place_to_add(proxy, tls_origin, real):
    start(proxy, real, tls_origin)
    cases = [("/a", {"X-Honeycomb-Team": STAND_IN}, None, "in: [{header: X-Honeycomb-Team}]"),
             (f"/b?k={STAND_IN}", {}, None, "in: [{query: k}]"),
             (f"/c/{STAND_IN}", {}, None, "in: [path]"),
             ("/d", FORM, f"a=b&secret={STAND_IN}", "in: [{field: secret}]"),
             ("/e", JSON, json.dumps({"login": STAND_IN}), "in: [{field: login}]"),
             ("/f", JSON, json.dumps({"text": f"my key is {STAND_IN}"}), None),
             ("/g", {"X-Api-Key": STAND_IN}, None, None)]
    for target, headers, body, advice in cases:
        assert proxy.request("POST", tls_origin.url + target, headers, body or b"").status == 200
        logged = proxy.event({"url.path": target.partition("?")[0]})["bailiff"].get("advice")
        assert logged.endswith(advice) and "KEY" in logged if advice else logged is None
