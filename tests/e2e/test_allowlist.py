"""What the rules refuse never leaves, and the refusal says what to do."""
import re

from harness import Response, request_bytes

LOOPBACK = ["127.0.0.1/32"]


def test_an_unlisted_host_causes_no_lookup_and_no_connection(proxy, dns, origin, new_origin):
    unlisted = new_origin("unlisted.test")
    proxy.allow(origin)
    for response in (proxy.get(unlisted.url + "/"), proxy.client().connect(unlisted.authority)):
        assert (response.status, response.reason) == (403, "host_not_allowed")
        assert response.headers["Content-Type"].startswith("text/plain")
        assert re.fullmatch(r"[\w.-]+ *; *error=http_request_denied.*", response.headers["Proxy-Status"])
        for text in (response.phrase, response.text, response.headers["npm-notice"]):
            assert "unlisted.test" in text and "egress.allow" in text
        assert proxy.event_of(response)["event"]["reason"] == "host_not_allowed"
    assert dns.questions == [] and unlisted.connections == []


def test_an_empty_allowlist_denies_everything(proxy, dns, origin):
    assert proxy.allow().get(origin.url + "/").reason == "host_not_allowed"
    assert dns.questions == []


def test_a_bare_name_opens_ports_80_and_443_only(network, proxy, dns, new_origin):
    address = network.add_address(network.PUBLIC_IPV4)
    dns.records["ok.test"] = [address]
    plain, secure, other = (new_origin(tls=port == 443, address=address, port=port)
                            for port in (80, 443, 9999))
    proxy.start(None, "--allow", "ok.test")
    assert proxy.get("http://ok.test/").status == proxy.get("https://ok.test/").status == 200
    assert plain.requests[0].headers["Host"] == secure.requests[0].headers["Host"] == "ok.test"
    assert proxy.get("https://OK.test./", {"Host": "ok.TEST:443"}).status == 200
    assert proxy.get("http://ok.test:9999/").reason == "port_not_allowed"
    assert proxy.client().connect("ok.test:9999").reason == "port_not_allowed"
    assert other.connections == []


def test_no_spelling_gets_round_a_deny_rule(proxy, dns, origin):
    port = origin.port
    proxy.allow({"host": f"*.site.test:{port}", "private": LOOPBACK},
                egress={"deny": [f"bad.site.test:{port}"]})
    for name, status in [("bad.site.test", 403), ("BAD.site.test.", 403), ("site.test", 403),
                         ("[bad.site.test]", 400), ("bad.site.test\0.site.test", 400),
                         ("bad.site.test..", 400)]:
        assert proxy.client().connect(f"{name}:{port}").status == status, name
        request = request_bytes("GET", f"http://{name}:{port}/", f"{name}:{port}")
        assert proxy.client().send(request).response().status == status, name
    assert dns.questions == []
    assert proxy.get(f"http://a_b.deep.site.test:{port}/").status == 200


def test_a_unicode_rule_matches_its_punycode(proxy, new_origin):
    origin = new_origin("xn--bcher-kva.test", tls=True)
    proxy.allow(origin.rule(host=f"bücher.test:{origin.port}"))
    assert proxy.get(origin.url + "/").status == 200


def test_connect_sni_and_host_must_agree_even_if_both_are_allowed(proxy, dns, new_origin):
    a = new_origin("a.test", tls=True)
    other = f"b.test:{a.port}"
    proxy.allow(a, a.rule(host=other))
    assert proxy.tunnel(a).request("GET", "/", other).reason == "host_mismatch"
    assert proxy.tunnel(a).request("GET", f"https://{other}/", a.authority).reason == "host_mismatch"
    assert proxy.get(f"http://{a.authority}/", {"Host": other}).reason == "host_mismatch"

    context = proxy.tls_context()
    context.check_hostname = False
    client = proxy.client()
    assert client.connect(a.authority).status == 200
    try:
        assert client.start_tls(context, "b.test").request("GET", "/", a.authority).reason == "host_mismatch"
    except OSError:
        pass  # a refused handshake is as good; the log must say why either way
    proxy.wait_for_events(4, reason="host_mismatch")
    assert dns.questions == [] and a.connections == []


def test_methods_and_paths_are_refused_inside_the_tunnel(proxy, dns, tls_origin):
    proxy.allow(tls_origin.rule(methods=["GET"], paths=["/p/1/**"]))
    client = proxy.tunnel(tls_origin)
    assert client.request("POST", "/p/1/a", tls_origin.authority, body="x").reason == "method_not_allowed"
    for path in ["/p/2", "/p/1/../2", "/p/1/%2e%2e/2", "/p/1/..%2f2", "/p/1/..\\2", "/p/1/..;/2", "/p/10"]:
        assert proxy.get(tls_origin.url + path).reason in ("path_not_allowed", "bad_request"), path
    assert dns.questions == [] and tls_origin.connections == []
    assert proxy.get(tls_origin.url + "/p/1/./%61").status == 200
    assert tls_origin.requests[0].target == "/p/1/./%61"


def test_user_info_and_token_parameters_are_dropped_and_their_names_logged(proxy, origin, new_origin):
    keeper = new_origin("keeper.test")
    proxy.allow(origin, keeper.rule(keep_params=["api_key"]))
    names = ["access_token", "refresh_token", "id_token", "auth_token", "api_key", "apikey", "client_secret",
             "password", "passwd"]
    query = "&".join(f"{name}=hidden" for name in names)
    assert proxy.get(f"http://alice:hidden@{origin.authority}/a?x=1&{query}&y=2").status == 200
    assert origin.requests[0].target == "/a?x=1&y=2"
    assert b"hidden" not in origin.received and "Authorization" not in origin.requests[0].headers
    logged = str(proxy.event(action="request"))
    assert all(name in logged for name in names) and "hidden" not in logged

    proxy.get(keeper.url + "/?api_key=kept&password=hidden")
    assert keeper.requests[0].target == "/?api_key=kept"


def test_a_body_past_request_bytes_never_arrives_whole(proxy, origin):
    proxy.allow(origin, limits={"request_bytes": "100KiB"})
    words = b"some words, " * 20_000
    assert proxy.post(origin.url + "/over", words).reason == "limit_exceeded"
    assert origin.connections == []
    body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(words), words)
    refusal = proxy.post(origin.url + "/over", body, {"Transfer-Encoding": "chunked"})
    assert refusal.reason == "limit_exceeded" and "request_bytes" in refusal.text
    assert proxy.post(origin.url + "/under", words[:99 * 1024]).status == 200
    assert [request.path for request in origin.requests] == ["/under"]


def test_a_redirect_to_an_unlisted_host_is_refused_at_once(proxy, dns, any_origin):
    proxy.allow(any_origin)
    for location in ["https://elsewhere.test/file", "//elsewhere.test/file", "HTTP://user@ELSEWHERE.test"]:
        any_origin.fallback = Response(302, "moved", {"Location": location})
        response = proxy.get(any_origin.url + "/")
        assert (response.status, response.reason) == (403, "redirect_not_allowed"), location
        assert "Location" not in response.headers and "elsewhere.test" in response.text
        event = proxy.event_of(response)
        assert event["destination"]["domain"] == "ok.test" and "elsewhere.test" in str(event)
    assert dns.names == {"ok.test"}


def test_a_redirect_has_no_text_looked_up_under_a_wildcard(proxy, dns, origin):
    proxy.allow(origin, "*.wide.test")
    url = f"https://{b'the third quarter figures'.hex()}.wide.test/"
    origin.fallback = Response(302, headers={"Location": url})
    assert (proxy.get(url).reason, proxy.get(origin.url).reason) == ("secret_found", "redirect_not_allowed")
    assert dns.names == {"ok.test"}


def test_an_allowed_redirect_is_handed_on_and_never_followed(proxy, origin, tls_origin):
    proxy.allow(origin.rule(paths=["/open/**"]), tls_origin)
    for location, status in [(tls_origin.url + "/file", 307), ("next", 307), ("../shut", 403)]:
        origin.fallback = Response(307, headers={"Location": location})
        response = proxy.get(origin.url + "/open/a")
        assert response.status == status
        assert response.headers.get("Location") == (location if status == 307 else None)
    assert tls_origin.connections == [] and len(origin.requests) == 3


def test_redirects_can_be_denied_altogether(proxy, origin):
    origin.fallback = Response(302, headers={"Location": "/next"})
    proxy.allow(origin, egress={"redirects": "deny"})
    assert proxy.get(origin.url + "/").reason == "redirect_not_allowed"
