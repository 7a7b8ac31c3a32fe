"""HTTP/1 messages, read and written byte for byte with nothing tidied on the way."""
import json
from http import HTTPStatus


def to_bytes(text):
    return text.encode("latin-1") if isinstance(text, str) else bytes(text)


class Fields(list):
    """Pairs of name and value, in order. Looking up a name ignores letter case."""

    def __init__(self, fields=()):
        super().__init__(fields.items() if isinstance(fields, dict) else fields or ())

    def all(self, name):
        return [value for key, value in self if key.lower() == name.lower()]

    def get(self, name, default=None):
        return next(iter(self.all(name)), default)

    def __contains__(self, name):
        return bool(self.all(name))

    def __getitem__(self, name):
        if name not in self:
            raise KeyError(f"{name} is not in {self}")
        return self.get(name)

    def __bytes__(self):
        return to_bytes("".join(f"{name}: {value}\r\n" for name, value in self) + "\r\n")

    def framed(self, body):
        """These fields, with a Content-Length unless they already say where the body ends."""
        if "Content-Length" in self or "Transfer-Encoding" in self:
            return self
        return Fields([*self, ("Content-Length", len(body))])


class Message:
    def __init__(self, body, headers):
        self.body = to_bytes(body)
        self.headers = Fields(headers)
        self.trailers = Fields()

    @property
    def text(self):
        return self.body.decode(errors="replace")

    def json(self):
        return json.loads(self.body)


class Request(Message):
    def __init__(self, line, headers):
        super().__init__(b"", headers)
        self.method, self.target, self.version = line.split(" ")
        self.path, _, self.query = self.target.partition("?")

    def __repr__(self):
        return f"<{self.method} {self.target}>"


class Response(Message):
    def __init__(self, status=200, body=b"", headers=(), phrase=None):
        super().__init__(body, headers)
        self.status = status
        self.phrase = HTTPStatus(status).phrase if phrase is None else phrase

    @property
    def reason(self):
        """Why Bailiff refused, or None."""
        return self.headers.get("Bailiff-Reason")

    def head(self):
        return to_bytes(f"HTTP/1.1 {self.status} {self.phrase}\r\n") + bytes(self.headers.framed(self.body))

    def __repr__(self):
        return f"<{self.status} {self.phrase}: {self.body[:400]}>"


def request_bytes(method, target, host, headers=(), body=None):
    """A Host among `headers` replaces `host`."""
    fields = Fields(headers)
    if "Host" not in fields:
        fields.insert(0, ("Host", host))
    if body is not None:
        fields = fields.framed(body)
    return to_bytes(f"{method} {target} HTTP/1.1\r\n") + bytes(fields) + to_bytes(body or b"")


def chunked(*pieces, trailers=()):
    chunks = (b"%x\r\n%s\r\n" % (len(piece), to_bytes(piece)) for piece in pieces if piece)
    return b"".join(chunks) + b"0\r\n" + bytes(Fields(trailers))


class Reader:
    """Reads messages from `receive()`, which returns the next bytes. An early end is an EOFError."""

    def __init__(self, receive):
        self._receive = receive
        self._buffer = bytearray()

    def _fill(self):
        if not (data := self._receive()):
            raise EOFError(f"the stream ended after {bytes(self._buffer[:200])}")
        self._buffer += data

    def exactly(self, count):
        while len(self._buffer) < count:
            self._fill()
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def until(self, mark):
        while (at := self._buffer.find(mark)) < 0:
            self._fill()
        return self.exactly(at + len(mark))

    def to_end(self):
        while data := self._receive():
            self._buffer += data
        return self.buffered()

    def buffered(self):
        """Takes what has come and is still unread."""
        return self.exactly(len(self._buffer))

    def line(self):
        return self.until(b"\r\n")[:-2].decode("latin-1")

    def fields(self):
        lines = (line.split(":", 1) for line in iter(self.line, ""))
        return Fields((name, value.strip(" \t")) for name, value in lines)

    def pieces(self, message):
        """Yields a chunked or counted body as it comes, and sets the message's trailers."""
        if "Transfer-Encoding" in message.headers:
            while size := int(self.line().split(";")[0], 16):
                yield self.exactly(size)
                assert self.line() == ""
            message.trailers = self.fields()
            return
        left = int(message.headers.get("Content-Length", 0))
        while left:
            if not self._buffer:
                self._fill()
            piece = self.exactly(min(left, len(self._buffer)))
            left -= len(piece)
            yield piece
