"""HTTP/2 peers that record what arrives, on the h2 library."""
import h2.config
import h2.connection
import h2.events
import h2.exceptions
from hpack import NeverIndexedHeaderTuple

from .http import Fields, Request, Response, to_bytes
from .origin import Origin


def make_session(is_client):
    session = h2.connection.H2Connection(h2.config.H2Configuration(
        is_client, "latin-1", validate_outbound_headers=False, normalize_outbound_headers=False,
        normalize_inbound_headers=False))
    session.initiate_connection()
    return session


def lower_case(fields):
    return [field if isinstance(field, NeverIndexedHeaderTuple) else (field[0].lower(), str(field[1]))
            for field in Fields(fields)]


def never_indexed(event):
    return {field[0] for field in getattr(event, "headers", ()) if isinstance(field, NeverIndexedHeaderTuple)}


def plain_fields(fields):
    return Fields([field for field in fields if not field[0].startswith(":")])


class Sender:
    """Sends bodies as fast as flow control lets them go."""

    def __init__(self, session):
        self.session = session
        self.queued = {}

    def queue(self, stream, body, end=True, trailers=()):
        earlier = self.queued.get(stream, [b""])[0]
        self.queued[stream] = [memoryview(bytes(earlier) + to_bytes(body)), end, lower_case(trailers)]

    def output(self):
        for stream in list(self.queued):
            try:
                self._send(stream)
            except h2.exceptions.ProtocolError:
                del self.queued[stream]
        return self.session.data_to_send()

    def _send(self, stream):
        entry = self.queued[stream]
        while size := min(len(entry[0]), self.session.local_flow_control_window(stream), 16384):
            self.session.send_data(stream, bytes(entry[0][:size]))
            entry[0] = entry[0][size:]
        if entry[0]:
            return
        if entry[2]:
            self.session.send_headers(stream, entry[2], end_stream=True)
        elif entry[1]:
            self.session.end_stream(stream)
        del self.queued[stream]


class Http2Origin(Origin):
    """Speaks only HTTP/2. `heads` are the requests that began, and `received` has their fields and bodies.
    A handler that returns None has dealt with `request.stream` on `request.session` itself."""

    def __init__(self, host, context=None, **options):
        if context:
            context.set_alpn_protocols(["h2"])
        self.heads = []
        self.never_indexed = set()
        super().__init__(host, context, **options)

    @property
    def received(self):
        heads = self.heads if self.connections else []
        return b"".join(to_bytes(head.target) + bytes(head.headers) + head.body + bytes(head.trailers)
                        for head in heads)

    def _answer_one(self, connection):
        session = make_session(False)
        sender, requests = Sender(session), {}
        while data := connection._receive():
            try:
                events = session.receive_data(data)
            except h2.exceptions.ProtocolError:
                return False
            for event in events:
                self._take(event, sender, requests, connection)
            connection.socket.sendall(sender.output())
        return False

    def _take(self, event, sender, requests, connection):
        stream = getattr(event, "stream_id", None)
        self.never_indexed |= never_indexed(event)
        if isinstance(event, h2.events.RequestReceived):
            fields = Fields(event.headers)
            request = Request(f"{fields[':method']} {fields[':path']} HTTP/2",
                              [("host", fields[":authority"]), *plain_fields(fields)])
            request.connection, request.session, request.stream = connection, sender.session, stream
            request.body = bytearray()  # grows in place
            requests[stream] = request
            self.heads.append(request)
        elif isinstance(event, h2.events.DataReceived):
            requests[stream].body += event.data
            sender.session.acknowledge_received_data(event.flow_controlled_length, stream)
        elif isinstance(event, h2.events.TrailersReceived):
            requests[stream].trailers = Fields(event.headers)
        elif isinstance(event, h2.events.StreamEnded):
            requests[stream].body = bytes(requests[stream].body)
            self._requests.append(requests[stream])
            answer = self.routes.get(requests[stream].path, self.fallback)
            if answer := answer(requests[stream]) if callable(answer) else answer:
                sender.session.send_headers(stream, lower_case([(":status", answer.status), *answer.headers]))
                sender.queue(stream, answer.body, trailers=answer.trailers)


class Http2Client:
    """Inside a tunnel to `origin`. A stream that was reset has `reset`, the error's code."""

    def __init__(self, proxy, origin, auth=None):
        self.origin = origin
        self.client = proxy.client()
        answer = self.client.connect(origin.authority, auth)
        assert answer.status == 200, answer
        self.scheme = origin.url.split(":")[0]
        if self.scheme == "https":
            context = proxy.tls_context()
            context.set_alpn_protocols(["h2"])
            assert self.client.start_tls(context, origin.host).socket.selected_alpn_protocol() == "h2"
        self.session = make_session(True)
        self.sender = Sender(self.session)
        self.responses = {}
        self.never_indexed = set()

    def start(self, method, path, headers=(), body=None, end=True, trailers=(), authority=None):
        stream = self.session.get_next_available_stream_id()
        self.session.send_headers(stream, [
            (":method", method), (":scheme", self.scheme), (":authority", authority or self.origin.authority),
            (":path", path), *lower_case(headers)], end_stream=body is None and end)
        response = self.responses[stream] = Response(0, phrase="")
        response.ended, response.reset = False, None
        return self.send(stream, body, end, trailers) if body is not None else self.flush(stream)

    def send(self, stream, body, end=False, trailers=()):
        self.sender.queue(stream, body, end, trailers)
        return self.flush(stream)

    def flush(self, stream=None):
        self.client.send(self.sender.output())
        return stream

    def read_until(self, condition):
        while not condition():
            data = self.client.socket.recv(1 << 18)
            assert data, "the connection ended"
            for event in self.session.receive_data(data):
                self._take(event)
            self.flush()

    def _take(self, event):
        response = self.responses.get(getattr(event, "stream_id", None))
        self.never_indexed |= never_indexed(event)
        if isinstance(event, h2.events.ResponseReceived):
            response.status = int(Fields(event.headers)[":status"])
            response.headers = plain_fields(event.headers)
        elif isinstance(event, h2.events.DataReceived):
            response.body += event.data
            self.session.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.TrailersReceived):
            response.trailers = Fields(event.headers)
        elif isinstance(event, h2.events.StreamEnded):
            response.ended = True
        elif isinstance(event, h2.events.StreamReset):
            response.reset = event.error_code

    def response(self, stream):
        response = self.responses[stream]
        self.read_until(lambda: response.ended or response.reset is not None)
        return response

    def request(self, *arguments, **options):
        return self.response(self.start(*arguments, **options))


def start_http2_origin(authority, open_origins, host="two.test", tls=True):
    origin = Http2Origin(host, authority.server_context(host) if tls else None)
    open_origins.callback(origin.close)
    return origin
