"""`bailiff changes`, and `run --review`."""
import json
import os
import signal
import time

import pytest

from harness import run, wait_until
from harness.checkout import IDENTITY, assert_sound, beside_host, commit, reachable, status, tree_of
from harness.sandbox import descendants, is_running
from harness.sandbox_suite import git, make_repository, write

EVERY_KIND = """echo new > edit; rm gone; rm -r dir; echo file > dir; rm swap; mkdir swap; touch swap/a
    chmod +x mode
                ln -sfn edit link; chmod u+w locked; rm -r locked; mkdir -p made/deep; chmod 500 made
                mv moved other"""


@pytest.fixture
def work(sandbox):
    write(sandbox.work, {name: f"{name}\n" for name in ("edit", "gone", "dir/deep/file", "swap", "mode",
                                                        "locked/file", "moved/a")})
    (sandbox.work / "link").symlink_to("gone")
    (sandbox.work / "locked").chmod(0o555)
    return sandbox.work


@pytest.fixture
def small_disk(sandbox):
    """Puts the state folder on a disk of its own, of 2 MiB."""
    sandbox.state.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=2m", "state", sandbox.state, check=True)
    yield
    run("umount", sandbox.state, check=True)


def listed(sandbox, *words):
    return json.loads(sandbox.changes("list", "--json", *words).stdout)


@pytest.mark.parametrize("disk", ["same", "other"])
def test_undo_puts_back_every_kind_of_change_and_apply_makes_it_again(sandbox, work, request, disk):
    if disk == "other":
        request.getfixturevalue("small_disk")
    before, modified = tree_of(work), (work / "edit").stat().st_mtime_ns
    done = sandbox.shell(EVERY_KIND)
    after = tree_of(work)
    assert after["dir"][1] == b"file\n" and after["made"][0] == "0o40500" and "locked" not in after
    advice = done.stderr.partition("put them back: bailiff ")[2].split()
    assert run(sandbox.binary, *advice).returncode == 0
    assert tree_of(work) == before and (work / "edit").stat().st_mtime_ns == modified
    assert sandbox.changes("undo").returncode == 0 and tree_of(work) == before
    assert sandbox.changes("apply").returncode == 0 and tree_of(work) == after


def test_what_git_clean_removed_can_be_undone(sandbox):
    make_repository(sandbox.work, {".gitignore": "*\n!.gitignore\n", ".env": "PORT=1\n",
                                   "data/rows": "1,2\n"})
    before = tree_of(sandbox.work)
    sandbox.shell("git clean -qfdx")
    assert sorted(os.listdir(sandbox.work)) == [".git", ".gitignore"]
    assert sandbox.changes("undo").returncode == 0 and tree_of(sandbox.work) == before


def test_undo_never_overwrites_a_later_edit(sandbox, work):
    sandbox.shell("echo new > edit; echo new > swap; rm gone mode; mkdir made; echo new | tee made/a made/b")
    times = (work / "edit").stat()
    write(work, {"edit": "own\n", "gone": "own\n", "made/a": "own\n"})
    os.utime(work / "edit", ns=(times.st_atime_ns, times.st_mtime_ns))
    (work / "swap").touch()
    done = sandbox.changes("undo")
    assert [(work / name).read_text() for name in ("edit", "gone", "made/a", "swap",
                                                   "mode")] == ["own\n"] * 3 + ["swap\n", "mode\n"]
    assert done.returncode == 1 and not (work / "made/b").exists()
    kept = done.stderr.partition("not undone: edit")[2].splitlines()[1].split()[-1]
    assert open(kept).read() == "edit\n"


@pytest.mark.parametrize("verb, stays, later", [("undo", "new\n", "edit\n"), ("apply", "edit\n", "new\n")])
def test_undo_and_redo_wait_for_a_program_that_is_writing(sandbox, work, verb, stays, later):
    sandbox.shell("echo new > edit; rm gone")
    if verb == "apply":
        sandbox.changes("undo")
    with open(work / "edit", "a") as log:
        done = sandbox.changes(verb)
        assert os.path.samestat(os.fstat(log.fileno()), (work / "edit").stat())
    assert done.returncode == 1 and "edit (a program on the host has it open" in done.stderr
    assert (work / "edit").read_text() == stays and (work / "gone").exists() == (verb == "undo")
    assert sandbox.changes(verb).returncode == 0 and (work / "edit").read_text() == later


def test_undo_keeps_the_users_later_commit_and_the_tasks(sandbox):
    write(sandbox.home, {".gitconfig": IDENTITY})
    make_repository(sandbox.work, {"a": "old"})
    sandbox.shell("echo new > a; git commit -qam Task")
    later = commit(sandbox.work, {"b": "b"})
    assert "not undone: the checkout" in sandbox.changes("undo").stderr
    assert git(sandbox.work, "rev-parse", "main") == later and status(sandbox.work) == " M a\n"


@pytest.mark.parametrize("is_used", [False, True])
def test_undo_removes_a_new_repository_only_if_no_one_has_worked_in_it(sandbox, is_used):
    write(sandbox.home, {".gitconfig": IDENTITY})
    sandbox.shell("git init -q new; cd new; touch a; git add a; git commit -qm Task")
    status(sandbox.work / "new")
    if is_used:
        time.sleep(0.02)  # a tick of the clock that files get their times from
        commit(sandbox.work / "new", {"b": "b"})
    assert sandbox.changes("undo").returncode == is_used
    if is_used:
        assert len(reachable(sandbox.work / "new")) == 2
        assert_sound(sandbox.work / "new")
    else:
        assert os.listdir(sandbox.work) == []


def test_undo_takes_back_a_conflict_too(sandbox, work):
    beside_host(sandbox, "echo task > edit", lambda: write(work, {"edit": "host"}))
    assert sandbox.changes("undo").returncode == 0
    assert (work / "edit").read_text() == "host" and not (work / "edit.host").exists()


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_edits_to_different_parts_of_a_file_are_merged(sandbox, is_reviewed):
    work, old = sandbox.work, "top\n1\n2\n3\n4\n5\nend\n"
    make_repository(work, {name: old for name in ("src/clean", "dirty", "clash", "binary", ".env")})
    write(work, {"dirty": old.replace("3\n", "3\ndebug\n"), "binary": old + "\0", "untracked": old})
    names = ["src/clean", "dirty", "clash", "binary", ".env", "untracked"]
    if is_reviewed:  # the index then vouches for the clean file, which is otherwise copied
        os.utime(work / ".git/index", (time.time() + 9, time.time() + 9))
    hosts = {name: (work / name).read_text().replace("top" if name == "clash" else "end", "host")
             for name in names}

    def edit():
        wait_until(lambda: list(sandbox.scratch.glob("*/*/bases")), "the files' first versions")
        if is_reviewed:
            assert b"src/clean\n21:B" in next(sandbox.scratch.glob("*/*/bases")).read_bytes()
        write(work, hosts)

    done = beside_host(sandbox, f"sed -i 's/top/task/; /debug/d' {' '.join(names)}", edit,
                       flags=["--review"] * is_reviewed)
    if is_reviewed:
        assert "-top\n+task\n" in sandbox.changes("show").stdout.partition("src/clean")[2]
        done = sandbox.changes("apply")
    assert "src/clean also changed on the host; the edits were merged" in done.stderr
    merged = old.replace("top", "task").replace("end", "host")
    assert [(work / name).read_text() for name in ("src/clean", "dirty")] == [merged, merged]
    assert sorted(path.name for path in work.rglob("*.host")) == ["binary.host", "clash.host",
                                                                  "untracked.host"]
    assert (work / ".env").read_text() == hosts[".env"]
    after = tree_of(work)
    assert sandbox.changes("undo").returncode == 0
    assert {name: (work / name).read_text() for name in names} == hosts
    assert sandbox.changes("apply").returncode == 0 and tree_of(work) == after


@pytest.mark.parametrize("disk", ["same", "other"])
def test_review_changes_nothing_until_apply(sandbox, work, request, disk):
    if disk == "other":
        request.getfixturevalue("small_disk")
    write(sandbox.home, {".gitconfig": IDENTITY})
    make_repository(work, {})
    before, objects = tree_of(work), git(work, "count-objects")
    done = sandbox.shell("""echo new > edit; git commit -qam Task; rm -r dir; mkdir dir
                            printf 'a\\033[2J' > dir/new""", flags=["--review"])
    assert "bailiff changes apply" in done.stderr and not list(sandbox.scratch.glob("*/*/*"))

    shown = sandbox.changes("show").stdout
    assert "-edit\n+new\n" in shown and "D dir/deep/file" in shown
    assert "M refs/heads/main" in shown and "+a?[2J" in shown
    assert (tree_of(work), git(work, "count-objects")) == (before, objects)
    write(work, {"dir/mine": "host"})
    assert sandbox.changes("apply").returncode == 0
    assert git(work, "log", "-1", "--format=%s") == "Task" and sorted(os.listdir(work / "dir")) == ["mine",
                                                                                                    "new"]
    assert "-edit\n+new\n" in sandbox.changes("show").stdout


def test_discard_throws_staged_changes_away(sandbox, work):
    sandbox.shell("rm edit", flags=["--review"])
    assert sandbox.changes("discard").returncode == 0
    assert sandbox.changes("apply").returncode == 2 and (work / "edit").exists()
    assert list((sandbox.state / "changes").iterdir()) == []


def test_the_default_is_the_last_run_in_this_folder_and_any_other_can_be_named(sandbox, work):
    write(sandbox.home, {"elsewhere/file": ""})
    sandbox.shell("rm edit")
    sandbox.shell("rm gone; touch \"$(printf 'caf\\351')\"")
    sandbox.shell("rm file", cwd=sandbox.home / "elsewhere")
    last = listed(sandbox)
    assert [(change["change"], change["path"]) for change in last["changes"]] == [("added", "caf?"),
                                                                                  ("removed", "gone")]
    (first,) = last["other_runs"]
    assert "rm edit" in first["command"] and first["run"] in sandbox.changes("list").stdout
    assert sandbox.events({"bailiff.run_id": first["run"]})

    assert sandbox.changes("undo", first["run"][:6], cwd=sandbox.home).returncode == 0
    assert (work / "edit").exists() and not (work / "gone").exists()
    assert listed(sandbox, first["run"])["state"] == "undone"
    assert sandbox.changes("undo", "nothing").returncode == sandbox.changes("undo",
                                                                            cwd=sandbox.home).returncode == 2


def test_what_is_too_large_to_keep_stays_staged(sandbox, work):
    write(work, {"big/one": "x" * 2**20, "big/two": "x"})
    done = sandbox.run("sh", "-c", "rm -r big; touch new", flags=["--keep-limit", 1])
    assert done.returncode == 125 and "big/two (what it replaces is too large" in done.stderr
    assert os.listdir(work / "big") == ["two"] and listed(sandbox)["state"] == "partly applied"
    (work / "new").unlink()
    assert sandbox.changes("apply").returncode == 0
    assert not (work / "big").exists() and not (work / "new").exists()
    assert sandbox.changes("undo").returncode == 0 and sorted(os.listdir(work / "big")) == ["one", "two"]


def test_what_a_full_disk_cannot_keep_stays_staged(sandbox, work, small_disk):
    write(work, {"big": "x" * 2**22})
    done = sandbox.run("sh", "-c", "rm big gone; head -c 4000000 /dev/zero > new")
    assert done.returncode == 125 and "No space left" in done.stderr
    assert (work / "big").exists() and not (work / "gone").exists()
    assert (work / "new").stat().st_size == 4000000
    run("mount", "-o", "remount,size=16m", sandbox.state, check=True)
    assert sandbox.changes("apply").returncode == 0 and not (work / "big").exists()


def test_a_damaged_record_spoils_no_other(sandbox, work):
    sandbox.shell("rm edit")
    (first,) = (sandbox.state / "changes").iterdir()
    os.truncate(first / "journal", 40)
    assert "damaged" in sandbox.changes("undo").stderr
    os.truncate(first / "run", 40)
    sandbox.shell("rm gone")
    assert sandbox.changes("undo").returncode == 0 and (work / "gone").exists()


def test_old_runs_expire_but_staged_ones_do_not(sandbox, work):
    for script, flags in ("rm edit", []), ("rm gone", ["--review"]), ("rm mode", []):
        sandbox.shell(script, flags=flags)
    runs = [listed(sandbox), *listed(sandbox)["other_runs"]]
    for record, days in zip(runs, (13.9, 100, 14.1)):
        (folder,) = (sandbox.state / "changes").glob(record["run"] + "-*")
        os.utime(folder, (time.time() - days * 86400,) * 2)
    assert [other["run"] for other in listed(sandbox)["other_runs"]] == [runs[1]["run"]]


@pytest.mark.parametrize("verb", ["undo", "apply"])
def test_a_crash_in_mid_apply_can_be_undone_or_finished(sandbox, verb):
    work = sandbox.work
    write(work, {"a": "old", "z": "old"})
    write(sandbox.home, {".gitconfig": IDENTITY})
    make_repository(work, {})
    before = tree_of(work)
    task = sandbox.begin("echo new | tee a > z; git commit -qam Task; fallocate -l 512M m")
    wait_until(lambda: (work / "a").read_text() == "new\n" and list(work.glob(".bailiff-*")),
               "the large file's turn")
    family = [task.pid, *descendants(task.pid)]
    for number in signal.SIGSTOP, signal.SIGKILL:
        for pid in family:
            os.kill(pid, number)
    wait_until(lambda: not any(map(is_running, family)), "every process to end")
    assert (work / "z").read_text() == "old" and listed(sandbox)["state"] == "interrupted"

    assert sandbox.changes(verb).returncode == 0
    if verb == "undo":
        assert tree_of(work) == before and status(work) == "" and len(reachable(work)) == 2
    else:
        assert sorted(os.listdir(work)) == [".git", "a", "m", "z"] and status(work) == "?? m\n"
        (work / "m").unlink()


@pytest.mark.parametrize("path, content, what", [
    (".github/workflows/ci.yml", "", "a CI workflow"), ("web/.npmrc", "", "a package manager's"),
    (".cargo/config.toml", "", "a package manager's"), ("ops/other.yaml", "task_id: other", "a policy"),
    (".Claude/settings.json", "", "an editor's or agent's"), ("node_modules/x/.npmrc", "", None),
    (".claude/worktrees/fix/main.c", "", None), (".gemini/worktrees/fix/GEMINI.md", "", "an editor's"),
    ("go/pkg/mod/x/.travis.yml", "", None), ("go/pkg/mod/x/CLAUDE.md", "", "an editor's"),
    ("deploy.yaml", "spec: {egress: []}", None)])
def test_the_summary_names_files_that_will_run_or_steer_something(sandbox, path, content, what):
    done = sandbox.shell(f"mkdir -p $(dirname {path}); echo '{content}' > {path}")
    assert (sandbox.work / path).exists()
    assert f"review before use: {path} changed, {what}" in done.stderr if what else done.stderr == ""


def test_an_install_does_not_bury_the_edits(sandbox, work):
    write(work, {"node_modules/old/index.js": "old\n"})
    sandbox.shell("""mkdir -p node_modules/new/vendor; (cd node_modules/new/vendor; touch $(seq 501))
                     echo patched > node_modules/old/index.js; echo mine > swap; chmod 755 mode""")
    shown = sandbox.changes("show").stdout
    assert shown.splitlines()[1:5] == ["  A node_modules/ (501 files; --all shows them)",
                                       "  M mode (mode 644 -> 755)", "  M node_modules/old/index.js",
                                       "  M swap"]
    assert "+patched\n" in shown and "+mine\n" in shown and "vendor/" not in shown
    assert sandbox.changes("list", "--all").stdout.count("  A node_modules/new/vendor/") == 501
    assert len(listed(sandbox)["changes"]) == 504


def test_a_verb_that_has_nothing_to_do_says_so(sandbox, work):
    sandbox.shell("echo new > edit")
    assert "nothing to discard. To take it back: bailiff changes undo" in sandbox.changes("discard").stderr
    assert "already" not in sandbox.changes("undo").stderr
    assert "already undone" in sandbox.changes("undo").stderr and (work / "edit").read_text() == "edit\n"
