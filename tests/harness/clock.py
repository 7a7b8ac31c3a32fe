"""Moves the clock of `bailiff_stopped`, which tests/heavy/stopped_clock.c reads."""
import ctypes
import mmap
import time

from .process import BAILIFF
from .waiting import wait_until

START_MS = 1_000_000


class Shared(ctypes.Structure):
    _fields_ = [("now_ms", ctypes.c_int64), ("limited_waits", ctypes.c_int64)]


class Clock:
    """Stands still between calls. Run `binary` with `env`."""
    binary = BAILIFF.with_name("bailiff_stopped")

    def __init__(self, path):
        path.write_bytes(bytes(Shared(START_MS)))
        with open(path, "r+b") as file:
            self._shared = Shared.from_buffer(mmap.mmap(file.fileno(), 0))
        self.env = {"STOPPED_CLOCK": path}

    def move_to(self, seconds, pause=0.2):
        """Counts from the start, and leaves a moment for the program to act on it."""
        self._shared.now_ms = START_MS + round(1000 * seconds)
        time.sleep(pause)

    def wait_for_deadlines(self, count):
        """Until sandboxes' supervisors have begun that many waits with a limit."""
        wait_until(lambda: self._shared.limited_waits >= count, f"{count} deadlines")
