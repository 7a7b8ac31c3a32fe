"""Runs programs with none of this machine's settings."""
import functools
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
RELEASE_BAILIFF = Path(os.environ.get("RELEASE_BAILIFF", ROOT / "build/bailiff")).resolve()
BAILIFF = Path(os.environ.get("BAILIFF", RELEASE_BAILIFF)).resolve()
SANITIZER_MARKS = ("Sanitizer", "runtime error:")


@functools.cache
def is_sanitized(binary):
    return bool(re.search(rb"__[at]san_init", binary.read_bytes()))


class Cap(NamedTuple):
    """The memory and CPU time that a process may use. Past its time it is killed. Past its memory it is
    stopped by ASan, or else its allocations fail, so a test must check the refusal's own words."""
    mebibytes: int = 256
    seconds: int = 10

    def before(self, binary):
        """The words that start a command under the cap. ASan's shadow would not fit in the kernel's."""
        if is_sanitized(binary):
            options = f"ASAN_OPTIONS=hard_rss_limit_mb={self.mebibytes}:quarantine_size_mb=8"
            return ["env", options, "prlimit", f"--cpu={self.seconds}"]
        return ["prlimit", f"--cpu={self.seconds}", f"--data={self.mebibytes << 20}"]


def clean_environment(**extra):
    """HOME is the running test's own empty folder, which conftest.py makes."""
    return {
        "PATH": "/usr/bin:/bin:/usr/sbin:/sbin",
        "HOME": os.environ.get("TEST_HOME", "/nonexistent"),
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "PIP_CONFIG_FILE": os.devnull,
        "UBSAN_OPTIONS": "print_stacktrace=1",
        **{name: str(value) for name, value in extra.items()},
    }


def run(*command, env=None, input="", check=False, timeout=120, **options):
    """Runs a command to its end. Output is text, unless `input` is bytes."""
    text = {"errors": "replace"} if isinstance(input, str) else {}
    done = subprocess.run([str(word) for word in command], env=clean_environment(**env or {}), input=input,
                          capture_output=True, timeout=timeout, **text, **options)
    assert not check or done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def assert_no_sanitizer_report(stderr):
    assert not any(mark in str(stderr) for mark in SANITIZER_MARKS), stderr


def bailiff(*arguments, cap=None, **options):
    """Runs one of Bailiff's commands, as `run` does."""
    done = run(*(cap.before(BAILIFF) if cap else []), BAILIFF, *arguments, **options)
    assert_no_sanitizer_report(done.stderr)
    return done
