"""Runs inside a sandbox, and tries to reach the test's servers: sandbox_probe.py ADDRESS PORT GATEWAY IPV6.
Prints what came of each attempt as JSON."""
import json
import socket
import sys

ADDRESS, PORT, GATEWAY, IPV6 = sys.argv[1], int(sys.argv[2]), *sys.argv[3:]
QUESTION = b"\0\1\1\0\0\1\0\0\0\0\0\0\6direct\4test\0\0\1\0\1"
ECHO = b"\x08\0\xf7\xff\0\0\0\0"


def attempt(address, port, kind=socket.SOCK_STREAM, protocol=0, message=b"GET / HTTP/1.0\r\n\r\n"):
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind, protocol) as sock:
            sock.settimeout(2)
            sock.connect((address, port))
            sock.send(message)
            return "reached" if sock.recv(100) else "closed"
    except TimeoutError:
        return "silent"
    except OSError:
        return "refused"


def lookup(name):
    try:
        return socket.gethostbyname(name)
    except OSError:
        return "refused"


print(json.dumps({
    "tcp": attempt(ADDRESS, PORT),
    "ipv6": attempt(IPV6, PORT),
    "udp": attempt(ADDRESS, PORT, socket.SOCK_DGRAM),
    "dns": attempt(ADDRESS, 53, socket.SOCK_DGRAM, message=QUESTION),
    "icmp": attempt(ADDRESS, 0, socket.SOCK_DGRAM, socket.IPPROTO_ICMP, ECHO),
    "loopback": attempt("127.0.0.1", PORT),
    "gateway": attempt(GATEWAY, PORT),
    "lookup": lookup("unlisted.test"),
}))
