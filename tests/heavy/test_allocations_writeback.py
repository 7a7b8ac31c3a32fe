"""Fails each allocation of a write-back in turn. No file is lost, no placeholder takes the place of a secret,
and a later `changes apply` or `changes undo` finishes the job."""
import shutil

import pytest

from harness import fresh_github_token
from harness.allocations import FAILING_BAILIFF, Countdown
from harness.checkout import tree_of
from harness.sandbox_suite import write

FILES = {".env": f"TOKEN={fresh_github_token()}\n", "gone": "gone\n", "swap": "swap\n"}
TASK = "echo A=1 >> .env; rm gone swap; mkdir swap; echo new > swap/new"


class Work:
    """A work folder, and what it holds `before` and `after` the task."""

    def __init__(self, sandbox, countdown):
        self.sandbox, self.countdown = sandbox, countdown
        sandbox.binary = FAILING_BAILIFF
        sandbox.env.update(countdown.env)
        self.start_over()
        self.before = tree_of(sandbox.work)
        assert FILES[".env"] not in sandbox.shell(f"cat .env; {TASK}").stdout
        self.after = tree_of(sandbox.work)
        assert self.after[".env"][1].decode() == FILES[".env"] + "A=1\n" and "gone" not in self.after

    def start_over(self):
        for folder in self.sandbox.work, self.sandbox.state / "changes":
            shutil.rmtree(folder, ignore_errors=True)
        write(self.sandbox.work, FILES)

    def check(self, done, goal, number):
        """Each path has one of its two versions. A command that stops short says so.
        A change of type takes two calls, between which the path is only in the record."""
        now = tree_of(self.sandbox.work)
        for path in {*now, *self.before, *self.after} - ({"swap"} - {*now}):
            assert now.get(path) in (self.before.get(path), self.after.get(path)), (number, path, done.stderr)
        if done.returncode == 0:
            assert now == goal, (number, done.stderr)
        else:
            assert done.returncode > 0 and done.stderr and self.countdown.has_failed(), (number, done)

    def finish(self, verb, number):
        with self.countdown.paused():
            done = self.sandbox.changes(verb)
        assert done.returncode == 0, (number, done.stderr)
        assert tree_of(self.sandbox.work) == (self.after if verb == "apply" else self.before), number


@pytest.fixture
def countdown(tmp_path):
    return Countdown(tmp_path)


@pytest.fixture
def work(sandbox, countdown):
    return Work(sandbox, countdown)


def test_the_end_of_a_run(sandbox, countdown, work):
    for number in countdown.numbers(step=13):
        work.start_over()
        countdown.deferred.value = number
        done = sandbox.run("sh", "-euc", TASK)
        work.check(done, work.after, number)
        assert not list(sandbox.scratch.glob("*/kept-*/*")), (number, done.stderr)
        work.finish("apply", number)
        work.finish("undo", number)


def test_applying_what_is_staged(sandbox, countdown, work):
    for number in countdown.numbers(step=19):
        work.start_over()
        sandbox.shell(TASK, flags=["--review"])
        countdown.left.value = number
        work.check(sandbox.changes("apply"), work.after, number)
        if number % 2:
            work.finish("apply", number)
        work.finish("undo", number)


@pytest.mark.parametrize("verb, opposite", [("undo", "apply"), ("apply", "undo")])
def test_undoing_and_applying_again(sandbox, countdown, work, verb, opposite):
    work.finish(opposite, 0)
    for number in countdown.numbers(step=5):
        countdown.left.value = number
        work.check(sandbox.changes(verb), work.after if verb == "apply" else work.before, number)
        if number % 2:
            work.finish(verb, number)
        work.finish(opposite, number)
