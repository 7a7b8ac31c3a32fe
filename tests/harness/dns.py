"""A DNS server on loopback that records each question."""
import ipaddress
import socket
import struct
import threading

ADDRESS_VERSIONS = {1: 4, 28: 6}  # record types A and AAAA
SERVER_FAILURE, NO_SUCH_NAME = 2, 3


class Dns:
    """`records` maps a name to a list of addresses, or to an error code. Any other name under .test is
    127.0.0.1, and the rest do not exist. `questions` holds each (name, record type) asked."""

    def __init__(self):
        self.records = {}
        self.ttl = 60
        self.questions = []
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.address = "%s:%d" % self._socket.getsockname()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def names(self):
        return {name for name, _ in self.questions}

    def _serve(self):
        while True:
            query, client = self._socket.recvfrom(1500)
            if not query:
                return
            self._socket.sendto(self._answer(query), client)

    def _answer(self, query):
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1:at + 1 + length].decode("latin-1").lower())
            at += 1 + length
        name, kind = ".".join(labels), int.from_bytes(query[at + 1:at + 3], "big")
        self.questions.append((name, kind))
        found = self.records.get(name, ["127.0.0.1"] if name.endswith(".test") else NO_SUCH_NAME)
        code, addresses = (found, []) if isinstance(found, int) else (0, map(ipaddress.ip_address, found))
        answers = [struct.pack("!HHHIH", 0xC00C, kind, 1, self.ttl, len(address.packed)) + address.packed
                   for address in addresses if address.version == ADDRESS_VERSIONS.get(kind)]
        header = query[:2] + struct.pack("!5H", 0x8180 | code, 1, len(answers), 0, 0)
        return header + query[12:at + 5] + b"".join(answers)

    def close(self):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()


def question(name, kind=1):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)


def outcome(answer):
    return answer[3] & 15, socket.inet_ntoa(answer[-4:]) if answer[7] else None
