"""A client that sends exactly the bytes it is given."""
import base64
import contextlib
import socket

from .http import Reader, Response, request_bytes, to_bytes
from .waiting import PATIENCE


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def proxy_authorization(auth):
    return [("Proxy-Authorization", basic(*auth))] if auth else []


class Client:
    def __init__(self, address, source=None):
        self.socket = socket.create_connection(address, PATIENCE, source and (source, 0))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = Reader(lambda: self.socket.recv(1 << 18))

    def send(self, data):
        self.socket.sendall(to_bytes(data))
        return self

    def response_head(self):
        _, status, phrase = self.reader.line().split(" ", 2)
        return Response(int(status), headers=self.reader.fields(), phrase=phrase)

    def response(self, method="GET"):
        """Reads one whole response to a request with this method."""
        response = self.response_head()
        if (method == "HEAD" or response.status in (204, 304) or response.status < 200
                or (method, response.status) == ("CONNECT", 200)):
            return response
        framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
        response.body = b"".join(self.reader.pieces(response)) if framed else self.reader.to_end()
        return response

    def request(self, method, target, host, headers=(), body=None):
        return self.send(request_bytes(method, target, host, headers, body)).response(method)

    def connect(self, authority, auth=None):
        """Sends CONNECT, and returns the answer. `auth` is a user name and a password."""
        return self.request("CONNECT", authority, authority, proxy_authorization(auth))

    def start_tls(self, context, server_name, **options):
        self.socket = context.wrap_socket(self.socket, server_hostname=server_name, **options)
        return self

    def rest(self):
        """What comes until the peer closes or resets the connection."""
        with contextlib.suppress(ConnectionError):
            return self.reader.to_end()
        return self.reader.buffered()

    def close(self):
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
