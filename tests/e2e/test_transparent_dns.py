"""`serve`'s DNS, for people who wire their own taps."""
import re
import socket
import struct

from harness import bailiff
from harness.dns import outcome, question


def test_allowed_names_get_the_listeners_address_and_nobody_is_asked(proxy, dns):
    proxy.start({"task_id": "guest", "identity": {"sources": ["127.0.0.5/32"]},
                 "egress": {"allow": ["*.ok.test"]}}, "--transparent-dns", "127.0.0.9:0")
    server = "127.0.0.9", int(re.search(r"DNS on \S+:(\d+)", proxy.stderr)[1])

    def ask(message, source="127.0.0.5"):
        with socket.socket(type=socket.SOCK_DGRAM) as client:
            client.bind((source, 0))
            client.settimeout(30)
            client.sendto(message, server)
            return outcome(client.recv(512))

    assert ask(question("WWW.ok.test")) == (0, "127.0.0.9")
    assert ask(question("www.ok.test", 16)) == (0, None)
    assert ask(question("other.test")) == (3, None)
    assert ask(question("www.ok.test"), source="127.0.0.6") == (5, None)
    assert ask(question("www.ok.test")[:-3]) == (1, None)
    with socket.create_connection(server, 30, ("127.0.0.5", 0)) as client, client.makefile("rb") as answers:
        for byte in b"".join(struct.pack("!H", len(q)) + q for q in map(question, ["a.ok.test", "no.test"])):
            client.send(bytes([byte]))
        assert [outcome(answers.read(int.from_bytes(answers.read(2)))) for _ in range(2)] == [
            (0, "127.0.0.9"), (3, None)]
    assert dns.questions == []
    assert proxy.event({"destination.domain": "other.test", "user.id": "guest"}, reason="host_not_allowed")
    assert proxy.event(reason="auth_failed")


def test_it_needs_one_address():
    done = bailiff("serve", "--listen", "127.0.0.1:0", "--transparent-dns", "0.0.0.0:0")
    assert done.returncode == 2 and "one address" in done.stderr
