"""Runs programs with none of this machine's settings."""
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
RELEASE_BAILIFF = Path(os.environ.get("RELEASE_BAILIFF", ROOT / "build/bailiff")).resolve()
BAILIFF = Path(os.environ.get("BAILIFF", RELEASE_BAILIFF)).resolve()
SANITIZER_MARKS = ("Sanitizer", "runtime error:")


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


def bailiff(*arguments, **options):
    """Runs one of Bailiff's commands, as `run` does."""
    done = run(BAILIFF, *arguments, **options)
    assert_no_sanitizer_report(done.stderr)
    return done
