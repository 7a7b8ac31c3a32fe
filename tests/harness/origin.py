"""An HTTP or HTTPS origin that records exactly what arrives."""
import contextlib
import select
import socket
import threading

from .http import Reader, Request, Response
from .waiting import wait_until


def readable(sock, timeout=0):
    poll = select.poll()
    poll.register(sock, select.POLLIN)
    return bool(poll.poll(timeout))


class Connection:
    """`received` is every byte that came, after TLS. `server_name` is the SNI."""

    def __init__(self, sock, record):
        self.socket = sock
        self.reader = Reader(self._receive)
        self.received = bytearray()
        self.server_name = None
        self.closed = False
        self.state = "working"  # or "waiting" for bytes, or "away" in a handshake or a handler
        self._record = record

    def _receive(self):
        state, self.state = self.state, "waiting"
        readable(self.socket, timeout=None)
        self.state = state
        data = self.socket.recv(1 << 18)  # more than a TLS record, so none is left half read
        if self._record:
            self.received += data
        return data

    def settled(self):
        with contextlib.suppress(ValueError):  # closed meanwhile
            return self.closed or self.state == "away" or (
                not readable(self.socket) and self.state == "waiting")

    def shut(self):
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)


class Origin:
    """Answers 200 and GREETING, unless `routes[path]` or `fallback` says otherwise. An answer is a
    Response, or a function of the Request that returns one, or one that yields raw bytes. With
    `Connection: close` in the Response, or after `request.connection.shut()`, the connection ends.

    With `record=False` no bytes are kept, and a handler reads the body from `request.pieces`."""

    GREETING = "hello from the origin\n"

    def __init__(self, host, context=None, address="127.0.0.1", port=0, record=True):
        self.host = host
        self.routes = {}
        self.fallback = Response(200, self.GREETING)
        self.closing = threading.Event()  # lets a handler wait for the end of the test
        self._context = context
        self._record = record
        self._connections = []
        self._requests = []
        self._accepting = threading.Lock()
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, port), family=family, backlog=1024)
        self._listener.setblocking(False)
        self._range = f"{address}/{128 if ':' in address else 32}"
        self.port = self._listener.getsockname()[1]
        self.authority = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"{'https' if context else 'http'}://{self.authority}"
        if context:
            context.sni_callback = lambda sock, name, _: setattr(sock, "asked_for", name)
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def rule(self, **keys):
        """An allow rule for this origin."""
        return {"host": self.authority, "private": [self._range], **keys}

    @property
    def connections(self):
        """Every connection so far. All that was sent before this call has been read by its end, so
        that a test can assert that something did not arrive."""
        self._accept()
        connections = list(self._connections)
        for connection in connections:
            wait_until(connection.settled, "the origin to read what was sent")
        return connections

    @property
    def received(self):
        return b"".join(connection.received for connection in self.connections)

    @property
    def requests(self):
        """The requests that arrived whole."""
        return list(self._requests) if self.connections else []

    def _listen(self):
        while readable(self._listener, timeout=None) and not self.closing.is_set():
            self._accept()

    def _accept(self):
        with self._accepting, contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection = Connection(sock, self._record)
                self._connections.append(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection):
        try:
            if self._context:
                connection.state = "away"
                connection.socket = self._context.wrap_socket(connection.socket, server_side=True,
                                                              do_handshake_on_connect=False)
                connection.socket.do_handshake()
                connection.server_name = getattr(connection.socket, "asked_for", None)
            while self._answer_one(connection):
                pass
        except (OSError, EOFError, ValueError):
            pass  # peers may leave, or send anything, at any point; tests judge by what was recorded
        finally:
            connection.closed = True
            connection.socket.close()

    def _answer_one(self, connection):
        connection.state = "working"
        request = Request(connection.reader.line(), connection.reader.fields())
        request.connection = connection
        if request.headers.get("Expect", "").lower() == "100-continue":
            connection.socket.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.pieces = connection.reader.pieces(request)
        if self._record:
            request.body = b"".join(request.pieces)
        self._requests.append(request)
        connection.state = "away"
        answer = self.routes.get(request.path, self.fallback)
        if callable(answer):
            answer = answer(request)
        if not isinstance(answer, Response):
            for piece in answer:
                connection.socket.sendall(piece)
            return True
        connection.socket.sendall(answer.head() + (b"" if request.method == "HEAD" else answer.body))
        return "close" not in (answer.headers.get("Connection"), request.headers.get("Connection"))

    def close(self):
        if self.closing.is_set():
            return
        self.closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        for connection in self._connections:
            connection.shut()
