"""Runs the build whose allocator can be made to fail, and fails each allocation of a story in turn."""
import contextlib
import ctypes
import json
import mmap
import os
import socket

import pytest

from .admin import ADMIN_FLAGS, ask_admin
from .process import BAILIFF
from .waiting import PATIENCE, wait_until

FAILING_BAILIFF = BAILIFF.with_name("bailiff_failing")
MOST_ALLOCATIONS = 5000


class Closed(Exception):
    """The proxy refused, or cut the connection."""


def passed(response, status=200):
    refused = response.reason or "Bailiff-Reason" in response.trailers  # as gRPC is, in mid-answer
    if refused or response.status == 0 or getattr(response, "reset", None) is not None:
        raise Closed
    assert response.status == status, response
    return response


def control(proxy, command, **members):
    """What the commands send. Starting one for each attempt would take most of the time."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(str(proxy.state / "control.sock"))
        connection.sendall(json.dumps({"command": command, **members}).encode() + b"\n")
        answer = json.loads(connection.makefile().readline() or '{"error": "closed"}')
    if "error" in answer:
        raise Closed(answer["error"])
    return answer


class Countdown:
    """In a program that is given `env`, the allocation `left.value` from now will fail.
    `deferred` starts that count later: see heavy/failing_memory.c."""

    def __init__(self, folder):
        (folder / "countdown").write_bytes(bytes(16))
        with open(folder / "countdown", "r+b") as file:
            shared = mmap.mmap(file.fileno(), 16)
        self.left, self.deferred = (ctypes.c_int64.from_buffer(shared, offset) for offset in (0, 8))
        self.env = {"COUNTDOWN": folder / "countdown"}

    def start(self, proxy, policy, *flags, env=()):
        proxy.binary = FAILING_BAILIFF
        proxy.start(policy, "--workers", 1, *ADMIN_FLAGS, *flags, env={**self.env, **dict(env)})

    def has_failed(self):
        return self.left.value <= 0

    @contextlib.contextmanager
    def paused(self):
        """Nothing fails inside, and has_failed() says the same after it as before."""
        left, self.left.value = self.left.value, 0
        yield
        self.left.value = left

    def numbers(self, step=1):
        """Yields 1, 2 and so on. The loop's body sets the count; the loop ends once nothing has failed.
        A sweep that is too slow for CI gives a `step`, which EVERY_ALLOCATION=1 overrides."""
        for number in range(1, MOST_ALLOCATIONS, 1 if os.environ.get("EVERY_ALLOCATION") else step):
            yield number
            has_failed = self.has_failed()
            self.left.value = 0
            if not has_failed:
                print(f"{number - 1} allocations")
                assert number > 10
                return
        pytest.fail(f"the story makes more than {MOST_ALLOCATIONS} allocations")

    def sweep(self, proxy, story, prepare=lambda: None):
        """Calls `story(number)`, which may raise Closed, until it passes with no allocation left to fail.
        Then `story(0)` must pass. Nothing fails in `prepare`, which comes before each. Returns the count."""
        for number in self.numbers():
            with listening(proxy, f"in or before the attempt that failed allocation {number}"):
                proxy.close_clients()
                wait_for_log(proxy)
                prepare()
                self.left.value = number
                try:
                    story(number)
                except ConnectionRefusedError:
                    raise
                except (Closed, OSError, EOFError) as error:
                    assert not isinstance(error, TimeoutError), f"allocation {number} left a request hanging"
                    assert self.has_failed(), f"attempt {number} ended in {error!r}, but no allocation failed"
        with listening(proxy, "after the last attempt"):
            wait_for_log(proxy)
            prepare()
            story(0)
        return number - 1


def wait_for_log(proxy):
    """A failure in the log refuses requests until the log is tried again. See heavy/drained_log.c."""
    wait_until(lambda: ask_admin(proxy, "/readyz").status == 200, "the log to be written")


@contextlib.contextmanager
def listening(proxy, when):
    try:
        yield
    except ConnectionRefusedError:
        status = proxy.process.poll()
        state = "still runs" if status is None else f"exited with {status}"
        pytest.fail(f"the proxy stopped listening {when}, and {state}. It said:\n{proxy.stderr}")
