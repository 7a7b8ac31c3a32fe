"""A network namespace with no uplink, for tests that need ports 80 and 443 or addresses beyond loopback."""
import contextlib
import ctypes
import os

import pytest

from .process import run

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


class Network:
    # Outside every special-purpose range. They mean nothing beyond the namespace.
    PUBLIC_IPV4 = "11.22.33.44"
    PUBLIC_IPV6 = "2a0f:1122::44"

    def add_address(self, address):
        """Makes an address local, so that an origin can listen on it."""
        run("ip", "address", "add", address, "dev", "lo", *["nodad"] * (":" in address), check=True)
        return address


@contextlib.contextmanager
def own_network():
    """Moves the calling thread, and so the threads and processes that it starts, until the block ends."""
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(CLONE_NEWNET) != 0:
            pytest.skip(f"a network namespace needs root: {os.strerror(ctypes.get_errno())}")
        try:
            run("ip", "link", "set", "lo", "up", check=True)
            yield Network()
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0
