"""Messages that an origin echoes, one at a time, with the websockets and grpcio libraries at both ends."""
import asyncio
import contextlib
import copy
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Callable, Iterable, Iterator

import grpc  # type: ignore
import websockets.client
import websockets.server

from ..lab import HOST, KIB, MIB, Lab
from ..process import BenchError, free_ports
from ..proxies import Mode, Proxy, Starter, bailiff, haproxy, origin_port, squid
from ..row import Row
from ..traffic import source_code_json

Echo = Callable[[Lab, Proxy, Iterable[bytes]], None]


def check(echo: object, message: object) -> None:
    if echo != message:
        raise BenchError("an echo differs from its message")


def tunnel(lab: Lab, proxy: Proxy) -> socket.socket:
    sock = socket.create_connection(("127.0.0.1", proxy.port))
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if proxy.forward:
        authority = f"{HOST}:{origin_port(lab, proxy.mode)}"
        sock.sendall(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n".encode())
        sock.recv(KIB)
    return sock


def websocket_echo(lab: Lab, proxy: Proxy, messages: Iterable[bytes]) -> None:
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(lab.folder / "origin.pem")
    trust = ssl.create_default_context(cafile=proxy.ca)

    async def serve(client: Any) -> None:
        async for message in client:
            await client.send(message)

    async def talk() -> None:
        async with (websockets.server.serve(serve, "127.0.0.1", lab.https_port, ssl=serving, max_size=None),
                    websockets.client.connect(f"wss://{HOST}:{lab.https_port}/", sock=tunnel(lab, proxy),
                                              ssl=trust, server_hostname=HOST, max_size=None,
                                              compression=None) as origin):
            for message in map(bytes.decode, messages):
                await origin.send(message)
                check(await origin.recv(), message)

    asyncio.run(talk())


@contextlib.contextmanager
def grpc_channel(lab: Lab, proxy: Proxy) -> Iterator[Any]:
    methods = {"one": grpc.unary_unary_rpc_method_handler(lambda message, _: message),
               "many": grpc.stream_stream_rpc_method_handler(lambda messages, _: messages)}
    identity = (lab.folder / "origin.pem").read_bytes()
    options = [("grpc.http_proxy", f"http://127.0.0.1:{proxy.port}")] if proxy.forward else []
    target = f"{HOST}:{lab.http2_port if proxy.forward else proxy.port}"
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler("echo", methods)])
        server.add_secure_port(f"127.0.0.1:{lab.http2_port}", grpc.ssl_server_credentials([(identity,) * 2]))
        server.start()
        try:
            with grpc.secure_channel(target, grpc.ssl_channel_credentials(proxy.ca.read_bytes()),
                                     options) as channel:
                yield channel
        finally:
            server.stop(0).wait()


def grpc_calls(lab: Lab, proxy: Proxy, messages: Iterable[bytes]) -> None:
    with grpc_channel(lab, proxy) as channel:
        call = channel.unary_unary("/echo/one")
        for message in messages:
            check(call(message), message)


def grpc_stream(lab: Lab, proxy: Proxy, messages: Iterable[bytes]) -> None:
    sent = list(messages)
    with grpc_channel(lab, proxy) as channel:
        check(list(channel.stream_stream("/echo/many")(iter(sent))), sent)


def cost(echo: Echo, mode: Mode, size: int, count: int, start: Starter, lab: Lab) -> float:
    """The messages quote source code, and each differs from the last."""
    lab = copy.copy(lab)
    lab.https_port, lab.http2_port = free_ports(2)
    text, count = source_code_json(64 * KIB) * (size // (64 * KIB) + 2), lab.scaled(count)
    with start(lab, mode) as proxy:
        before = proxy.server.cpu_seconds()
        echo(lab, proxy, (text[at * 97 % (64 * KIB):][:size] for at in range(count)))
        time.sleep(0.1)  # for a log that is written in batches
        return 1e6 * (proxy.server.cpu_seconds() - before) / count


def row(name: str, title: str, echo: Echo, size: int, count: int) -> Row:
    """Squid does not speak HTTP/2."""
    mode: Mode = "intercepted" if echo is websocket_echo else "http2"
    starters: dict[str, Starter] = {"Bailiff": bailiff, "Squid": squid, "HAProxy": haproxy}
    return Row(name, title, "µs CPU", {proxy: partial(cost, echo, mode, size, count, start)
                                       for proxy, start in starters.items()
                                       if mode != "http2" or start is not squid})


ROWS = [
    row("websocket", "WebSocket message of 256 bytes, and its echo", websocket_echo, 256, 10_000),
    row("websocket-large", "WebSocket message of 1 MiB, and its echo", websocket_echo, MIB, 200),
    row("grpc", "Unary gRPC call of 256 bytes each way", grpc_calls, 256, 6000),
    row("grpc-stream", "Streamed gRPC message of 256 bytes, and its echo", grpc_stream, 256, 10_000),
    row("grpc-large", "Unary gRPC call of 1 MiB each way", grpc_calls, MIB, 200),
]
