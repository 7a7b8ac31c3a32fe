"""The requests that rows make, and the generator that makes them and checks every answer."""
import base64
import contextlib
import inspect
import itertools
import json
import random
import select
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, Iterable, Iterator, Sequence

from .lab import HOST, KIB, MIB, Lab, program
from .process import ENVIRONMENT, BenchError
from .proxies import Proxy, origin_port


@dataclass(frozen=True)
class Exchange:
    """A request, and the body that its answer must have. The origin serves the answer as /NAME."""
    name: str
    answer: Callable[[], Iterable[bytes]]
    body: bytes = b""  # makes it a POST
    times: int = 1  # the body is this many copies of `body`
    path: str | None = None  # for a request that goes elsewhere than to the answer's file
    host: str | None = None
    fields: str = ""  # more of the request's header lines


def download(size: int) -> Exchange:
    block = min(size, MIB)
    return Exchange(f"get-{size}", lambda: itertools.repeat(random.Random(0).randbytes(block), size // block))


def upload(name: str, body: bytes, times: int = 1) -> Exchange:
    return Exchange(name, lambda: [b"%d" % (len(body) * times)], body, times, "/upload")


def source_code_json(size: int) -> bytes:
    """A chat request of exactly this size, which quotes modules of Python's standard library."""
    source = json.dumps(inspect.getsource(subprocess) + inspect.getsource(inspect))[1:-1].encode()
    start, end = b'{"messages": [{"role": "user", "content": "', b'"}]}'
    room = size - len(start) - len(end)
    return start + source[:source.rindex(b" ", 0, room)].ljust(room) + end


SMALL_GET = download(KIB)
JSON_POST = upload("post-json", source_code_json(64 * KIB))


@dataclass(frozen=True)
class Traffic:
    exchange: Exchange
    requests: int
    clients: int = 16  # each has one request under way at a time
    connections: int | None = None  # which the clients go round; one each by default
    rate: int = 0  # requests a second, whether or not answers come; 0 is as fast as they do
    reconnect: bool = False  # a new connection and a full handshake for each request
    login: tuple[str, str] | None = None  # a task and its password
    streams: int = 0  # with HTTP/2, each of `requests` is this many GETs at once
    sequence: Sequence[Exchange] = ()  # one for each of `requests`, in place of `exchange`


@dataclass(frozen=True)
class Timing:
    seconds: float
    median_latency: float
    p99_latency: float


@dataclass(frozen=True)
class Script:
    """An exchange, as the generator takes it."""
    connect: str
    files: tuple[Path, Path]  # of the request, and of the expected body
    authority: str
    target: str


def write_script(lab: Lab, proxy: Proxy, traffic: Traffic, exchange: Exchange) -> Script:
    authority = exchange.host or f"{HOST}:{origin_port(lab, proxy.mode)}"
    fields = f"Host: {authority}\r\nUser-Agent: bench/1.0\r\nAccept: */*\r\n{exchange.fields}"
    login = traffic.login and base64.b64encode(":".join(traffic.login).encode()).decode()
    to_proxy = fields + (f"Proxy-Authorization: Basic {login}\r\n" if login else "")
    target, connect = exchange.path or f"/{exchange.name}", ""
    if proxy.forward and proxy.mode == "http":
        target, fields = f"http://{authority}{target}", to_proxy
    elif proxy.forward:
        connect = f"CONNECT {authority} HTTP/1.1\r\n{to_proxy}\r\n"
    if exchange.body:
        length = len(exchange.body) * exchange.times
        fields += f"Content-Type: application/json\r\nContent-Length: {length}\r\n"
    head = f"{'POST' if exchange.body else 'GET'} {target} HTTP/1.1\r\n{fields}\r\n".encode()
    request = lab.file(f"{exchange.name}-{hash(head):x}.request", [head] + [exchange.body] * exchange.times)
    return Script(connect, (request, lab.file(exchange.name, exchange.answer())), authority, target)


def load_command(lab: Lab, proxy: Proxy, traffic: Traffic) -> list[str]:
    first = write_script(lab, proxy, traffic, traffic.exchange)
    later = [write_script(lab, proxy, traffic, exchange) for exchange in traffic.sequence]
    return [str(word) for word in (
        program("load"), proxy.port, HOST, "" if proxy.mode == "http" else proxy.ca, first.connect,
        *first.files, traffic.clients, traffic.connections or traffic.clients, traffic.requests, traffic.rate,
        int(traffic.reconnect), traffic.streams, first.authority, first.target,
        *(path for script in later for path in script.files))]


class Load:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout and process.stderr
        self._input, self._output, self._errors = process.stdin, process.stdout, process.stderr
        self._started = 0.0
        self._read_line()

    def _read_line(self) -> str:
        if not (line := self._output.readline()):
            raise BenchError(self._errors.read())
        return line

    def start(self) -> "Load":
        self._started = time.monotonic()
        print(file=self._input, flush=True)
        return self

    def check_running(self) -> None:
        if select.select([self._output], [], [], 0)[0]:
            raise BenchError(f"a background load ended early: {self._read_line()}")

    def finish(self) -> Timing:
        median, p99 = (int(nanoseconds) / 1e9 for nanoseconds in self._read_line().split())
        return Timing(time.monotonic() - self._started, median, p99)


@contextlib.contextmanager
def connected(lab: Lab, proxy: Proxy, traffic: Traffic) -> Iterator[Load]:
    """Holds the traffic's connections open. Each has made one request already, if that is a small one."""
    with subprocess.Popen(load_command(lab, proxy, traffic), env=ENVIRONMENT, text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield Load(process)
        finally:
            process.kill()


def timed(lab: Lab, proxy: Proxy, traffic: Traffic) -> Timing:
    with connected(lab, proxy, traffic) as load:
        return load.start().finish()


def cpu_per_request(lab: Lab, proxy: Proxy, traffic: Traffic) -> float:
    """The proxy's own CPU time, in seconds."""
    with connected(lab, proxy, traffic) as load:
        before = proxy.server.cpu_seconds()
        load.start().finish()
        time.sleep(0.1)  # for a log that is written in batches
        return (proxy.server.cpu_seconds() - before) / traffic.requests / (traffic.streams or 1)
