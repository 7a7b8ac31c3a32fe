"""Runs programs with none of this machine's settings."""
import os
import re
import subprocess
import threading
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
RELEASE_BAILIFF = Path(os.environ.get("RELEASE_BAILIFF", ROOT / "build/bailiff")).resolve()
BAILIFF = Path(os.environ.get("BAILIFF", RELEASE_BAILIFF)).resolve()
SANITIZER_MARKS = ("Sanitizer", "runtime error:")


class Cap(NamedTuple):
    """The resident memory and the CPU time that one process may use."""
    mebibytes: int = 512
    seconds: int = 60


class Watch(threading.Thread):
    """Kills a process that passes its Cap. The kernel's limits would not do: a sanitizer's shadow does not
    fit in them, and sandboxes would inherit them."""

    def __init__(self, process, cap):
        super().__init__(daemon=True)
        self.process = process
        self.cap = cap
        self.excess = None
        self._ended = threading.Event()
        self.start()

    def run(self):
        while self.process.returncode is None and not self._ended.wait(0.05):
            self.look()

    def look(self):
        try:
            peak = re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_bytes())
            ticks = Path(f"/proc/{self.process.pid}/stat").read_bytes().rpartition(b") ")[2].split()[11:13]
        except (FileNotFoundError, ProcessLookupError):
            return
        used = Cap(int(peak[1]) // 1024 if peak else 0, sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"))
        if used.mebibytes > self.cap.mebibytes or used.seconds > self.cap.seconds:
            self.excess = self.excess or used
            self.process.kill()

    def end(self):
        self._ended.set()
        self.join()
        assert not self.excess, f"{self.process.args[:2]} used {self.excess}, which is past {self.cap}"


def clean_environment(**extra):
    """HOME is the running test's own empty folder, which conftest.py makes."""
    return {
        "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": os.environ.get("TEST_HOME", "/nonexistent"),
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "PIP_CONFIG_FILE": os.devnull,
        "ASAN_OPTIONS": "quarantine_size_mb=32",  # its usual 256 would take half of a Cap
        "UBSAN_OPTIONS": "print_stacktrace=1",
        **{name: str(value) for name, value in extra.items()},
    }


def run(*command, env=None, input="", check=False, timeout=120, cap=None, **options):
    """Runs a command to its end. Output is text, unless `input` is bytes."""
    text = {"errors": "replace"} if isinstance(input, str) else {}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([str(word) for word in command], env=clean_environment(**env or {}), **pipes,
                          **text, **options) as process:
        watch = cap and Watch(process, cap)
        try:
            output = process.communicate(input, timeout)
        finally:
            process.kill()
    if watch:
        watch.end()
    done = subprocess.CompletedProcess(process.args, process.returncode, *output)
    assert not check or done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def assert_no_sanitizer_report(stderr):
    assert not any(mark in str(stderr) for mark in SANITIZER_MARKS), stderr


def bailiff(*arguments, cap=Cap(), **options):
    """Runs one of Bailiff's commands, as `run` does, under a Cap."""
    done = run(BAILIFF, *arguments, cap=cap, **options)
    assert_no_sanitizer_report(done.stderr)
    return done
