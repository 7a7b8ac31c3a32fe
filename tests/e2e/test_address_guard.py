"""Names resolve only after they are allowed, and only to addresses that are. Every test that uses an address
beyond loopback runs in a network namespace with no uplink."""
from harness import Response
from harness.dns import NO_SUCH_NAME, SERVER_FAILURE


def test_a_name_that_resolves_to_a_private_address_is_refused(network, proxy, dns, new_origin):
    inside = new_origin(address="0.0.0.0", port=80)
    network.add_address("10.1.2.3")
    proxy.allow("*.site.test")
    for number, addresses in enumerate([
        ["127.0.0.1"], ["0.0.0.0"], ["10.1.2.3"], ["100.64.0.1"], ["::1"], ["fd00::1"],
        ["::ffff:10.1.2.3"], ["64:ff9b::10.1.2.3"], ["2002:a01:203::1"],
        [network.add_address(network.PUBLIC_IPV4), "10.1.2.3"], [network.PUBLIC_IPV4, "fd00::1"],
    ]):
        dns.records[f"n{number}.site.test"] = addresses
        response = proxy.get(f"http://n{number}.site.test/")
        assert (response.status, response.reason) == (403, "private_address"), addresses
    assert inside.connections == []


def test_nat64_of_a_public_address_passes(network, proxy, dns, new_origin):
    address = network.add_address(f"64:ff9b::{network.PUBLIC_IPV4}")
    origin = new_origin(address=address, port=80)
    dns.records["ok.test"] = [address]
    assert proxy.allow("ok.test").get("http://ok.test/").text == origin.GREETING


def test_private_opens_a_range_to_one_rule_only(proxy, dns, origin):
    proxy.allow(origin.rule(paths=["/inside/**"]), origin.authority, f"other.test:{origin.port}",
                flags=["--workers", 1])
    assert proxy.get(origin.url + "/inside/a").status == 200
    assert proxy.get(origin.url + "/outside").reason == "private_address"  # though a connection is pooled
    assert proxy.get(f"http://other.test:{origin.port}/inside/a").reason == "private_address"
    assert len(origin.requests) == 1


def test_an_address_needs_its_own_rule_and_exactly_that_passes(proxy, dns, new_origin):
    literal, named = new_origin("127.0.0.1", tls=True), new_origin()
    proxy.allow(literal, named)
    assert proxy.get(literal.url + "/").status == 200
    for host in ["127.0.0.1", "127.1", "2130706433", "0177.0.0.1", "0x7f.0.0.1", "[::ffff:127.0.0.1]"]:
        assert proxy.get(f"http://{host}:{named.port}/").status in (400, 403), host
    assert named.connections == [] and dns.questions == []


def test_the_proxy_never_dials_itself(network, proxy):
    proxy.allow({"host": "self.test:3128", "private": ["127.0.0.0/8"]}, flags=["--listen", "127.0.0.1:3128"])
    assert proxy.get("http://self.test:3128/").reason == "private_address"


def test_a_failed_lookup_is_named_and_the_next_answer_is_checked(proxy, dns, origin):
    proxy.allow(f"*.site.test:{origin.port}")
    for code in (SERVER_FAILURE, NO_SUCH_NAME):
        name = f"n{code}.site.test"
        dns.records[name] = code
        response = proxy.get(f"http://{name}:{origin.port}/")
        assert (response.status, response.reason) == (502, "upstream_error")
        assert name in response.text and "error=dns_" in response.headers["Proxy-Status"]
        del dns.records[name]
        assert proxy.get(f"http://{name}:{origin.port}/").reason == "private_address"
    assert origin.connections == []


def test_an_answer_is_cached_for_its_ttl(proxy, dns, origin):
    origin.fallback = Response(200, headers={"Connection": "close"})
    proxy.allow(origin, flags=["--workers", 1])
    assert [proxy.get(origin.url + "/").status for _ in range(3)] == [200] * 3
    assert sorted(dns.questions) == [("ok.test", 1), ("ok.test", 28)]


def test_either_family_stands_in_for_the_other(network, proxy, dns, new_origin):
    addresses = [network.add_address(network.PUBLIC_IPV4), network.add_address(network.PUBLIC_IPV6)]
    dns.records["ok.test"] = addresses
    origins = [new_origin(address=address) for address in addresses]
    proxy.allow(*[origin.authority for origin in origins])
    assert [proxy.get(origin.url + "/").status for origin in origins] == [200, 200]


def test_a_redirect_to_a_private_address_is_refused(proxy, origin):
    origin.fallback = Response(302, headers={"Location": f"http://inside.test:{origin.port}/"})
    response = proxy.allow(origin, f"inside.test:{origin.port}").get(origin.url + "/")
    assert (response.status, response.reason) == (403, "redirect_not_allowed")
