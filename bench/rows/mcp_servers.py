"""What Bailiff adds to a call of an MCP server on stdio, and to its start in a shared checkout."""
import contextlib
import hashlib
import json
import socket
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path
from typing import Callable, Iterator

from ..lab import ROOT, Lab
from ..process import ENVIRONMENT, BenchError
from ..proxies import bailiff
from ..row import Goal, Row
from .sandboxes import IS_ROOT, SETTINGS

CALLS = 2000
MODULES = 400  # about as many as a server on the Python SDK loads
SERVER = ROOT / "tests/harness/stdio_server.py"
PYTHON = ["/usr/bin/python3", "-S"]
ISOLATION = ["--isolation", "namespace"]
ECHO = {"description": "Does echo.", "inputSchema": {"type": "object"}, "name": "echo"}
PIN = hashlib.sha256(json.dumps(ECHO, separators=(",", ":")).encode()).hexdigest()
POLICY = {"task_id": "default", "tools": {"echo": {"tier": "read", "sha256": PIN}},
          "mcp_servers": {"mock": {"command": [*PYTHON, "/mock/server.py"],
                                   "mounts": [f"{SERVER}:/mock/server.py"]}}}
TEXT = "Release 2.4 fixes the login time-out. " * 26

Ask = Callable[[bytes], bytes]  # sends a request, and returns its answer
Transport = Callable[[Lab], contextlib.AbstractContextManager[Ask]]


@contextlib.contextmanager
def on_stdio(*command: object) -> Iterator[Ask]:
    with subprocess.Popen([str(word) for word in command], env=ENVIRONMENT, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        def ask(message: bytes) -> bytes:
            assert process.stdin and process.stdout
            process.stdin.write(message + b"\n")
            process.stdin.flush()
            while (line := process.stdout.readline()).isspace():
                pass
            return line
        yield ask


def through_command(lab: Lab) -> contextlib.AbstractContextManager[Ask]:
    policy = lab.folder / "mcp.yaml"
    policy.write_text(json.dumps(POLICY))
    return on_stdio(lab.bailiff, "mcp", "--policy", policy, "--state", lab.folder / "mcp", *ISOLATION, "mock")


@contextlib.contextmanager
def through_proxy(lab: Lab) -> Iterator[Ask]:
    with bailiff(lab, "http", policies=[POLICY], flags=ISOLATION) as proxy:
        with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as client:
            def ask(message: bytes) -> bytes:
                client.sendall(b"POST http://bailiff.internal/mcp/mock HTTP/1.1\r\nHost: bailiff.internal\r\n"
                               b"Content-Length: %d\r\n\r\n%s" % (len(message), message))
                response = b""
                while not response.endswith((b"}", b"}\n", b"\r\n0\r\n\r\n")):
                    if not (piece := client.recv(1 << 16)):
                        raise BenchError(f"the proxy closed its connection after {response!r}")
                    response += piece
                return response
            yield ask


def request(number: int, method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}).encode()


def call_ms(connection: contextlib.AbstractContextManager[Ask], count: int) -> float:
    """The median, from the first byte sent to the last received."""
    times = []
    with connection as ask:
        ask(request(0, "initialize", protocolVersion="2025-11-25"))
        ask(request(1, "tools/list"))
        for number in range(2, 2 + count):
            message = request(number, "tools/call", name="echo", arguments={"text": TEXT})
            started = time.perf_counter()
            answer = ask(message)
            times.append(time.perf_counter() - started)
            if TEXT.encode() not in answer:
                raise BenchError(f"a call was answered with {answer!r}")
    return 1e3 * statistics.median(times)


def added_ms(transport: Transport, lab: Lab) -> float:
    count = lab.scaled(CALLS)
    return call_ms(transport(lab), count) - call_ms(on_stdio(*PYTHON, SERVER), count)


def checkout_with_server(lab: Lab) -> Path:
    work = lab.folder / "checkout-with-server"
    packages = work / ".venv/lib/python3/site-packages"
    if not work.exists():
        names = [f"package{number // 10}.module{number}" for number in range(MODULES)]
        for name in names:
            module = packages / f"{name.replace('.', '/')}.py"
            module.parent.mkdir(parents=True, exist_ok=True)
            module.with_name("__init__.py").touch()
            module.write_text("".join(f"def f{number}(x): return x + {number}\n" for number in range(100)))
        (work / "server.py").write_text(f"import sys; sys.path.append({str(packages)!r})\n"
                                        f"import {', '.join(names)}\n{SERVER.read_text()}")
        subprocess.run([*PYTHON, "-m", "compileall", "-q", work], check=True)
    return work


def start_seconds(isolation: str, shares: bool, lab: Lab) -> float:
    """Until the task has the answer to its first request, which starts the server's sandbox."""
    work, policy = checkout_with_server(lab), lab.folder / "sharing.yaml"
    server = {"command": [*PYTHON, f"{work}/server.py"], "mounts": [f"{work}:rw"], "share_files": shares}
    policy.write_text(json.dumps({**POLICY, "mcp_servers": {"mock": server}}))
    done = subprocess.run(
        [str(lab.bailiff), "run", "--isolation", isolation, "--policy", str(policy), "--state",
         str(lab.folder / "sandbox-state"), "--", "curl", "-sS", "-w", r"\n%{time_total}", "--json",
         request(0, "initialize", protocolVersion="2025-11-25").decode(), "http://bailiff.internal/mcp/mock"],
        cwd=work, env=SETTINGS, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if "serverInfo" not in done.stdout or "do not see" in done.stderr:
        raise BenchError(f"the server did not start as asked:\n{done.stdout}{done.stderr}")
    return float(done.stdout.split()[-1])


ROWS = [
    Row("stdio-call", "Added to a 1 KB call of an MCP server on stdio", "ms",
        {"Bailiff": partial(added_ms, through_proxy), "bailiff mcp": partial(added_ms, through_command)},
        Goal(0.3)),
    Row("start-sharing", f"An MCP server's start, with {MODULES} modules in a shared checkout", "s",
        {isolation + ("" if shares else ", private copy"): partial(start_seconds, isolation, shares)
         for isolation in ["namespace", *["gvisor"] * IS_ROOT] for shares in (True, False)}),
]
