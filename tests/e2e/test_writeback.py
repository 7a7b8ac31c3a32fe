"""What comes back from a sandbox's work folder. BAILIFF_TEST_SEEDS=N tries more random changes."""
import contextlib
import os
import random
import sqlite3
import stat

import pytest

from harness import run
from harness.sandbox_suite import git, make_repository, write


def test_what_the_host_wrote_meanwhile_is_not_lost(sandbox):
    write(sandbox.work, {"both": "old", "dir/removed": "old"})
    task = sandbox.begin("echo task > both; rm -r dir; echo; read -r go")
    task.stdout.readline()
    assert (sandbox.work / "both").read_text() == "old"
    write(sandbox.work, {"both": "host", "dir/added": "host"})
    assert "both.host" in task.communicate("\n")[1]
    assert [(sandbox.work / name).read_text() for name in ("both", "both.host")] == ["task\n", "host"]
    assert os.listdir(sandbox.work / "dir") == ["added"]


def test_work_survives_the_launchers_death_and_a_hook_does_not(sandbox):
    make_repository(sandbox.work, {"file": ""})
    task = sandbox.begin("echo new > file; touch .git/hooks/pre-commit; echo; sleep 600")
    task.stdout.readline()
    task.kill()
    assert "a git hook" in task.stderr.read()
    assert (sandbox.work / "file").read_text() == "new\n"
    assert not (sandbox.work / ".git/hooks/pre-commit").exists()


def test_a_repository_cannot_be_made_in_two_steps_around_a_config(sandbox):
    sandbox.shell("git init --quiet --bare x; git -C x config core.fsmonitor evil; rm x/HEAD")
    done = sandbox.shell("echo 'ref: refs/heads/main' > x/HEAD")
    assert "x/HEAD" in done.stderr and not (sandbox.work / "x/HEAD").exists()


def test_clones_work_trees_and_virtual_environments_come_back_whole(sandbox):
    make_repository(sandbox.work / "first", {"file": ""})
    done = sandbox.shell("""git clone --quiet first second; git -C second worktree add --quiet ../third
                            python3 -m venv --without-pip venv""")
    assert done.stderr == ""
    assert git(sandbox.work / "third", "remote") == "origin"
    assert run(sandbox.work / "venv/bin/python", "-Sc", "").returncode == 0


@pytest.mark.parametrize("script, absent", [
    ("ln -s ../file .git/info/attributes", ".git/info/attributes"),
    ("mkdir a; echo 'gitdir: ../../elsewhere' > a/.git", "a/.git"),
    ("mkdir .git/rebase-merge; echo 'exec evil' > .git/rebase-merge/git-rebase-todo", ".git/rebase-merge"),
])
def test_what_could_steer_the_hosts_git_is_left_out(sandbox, script, absent):
    make_repository(sandbox.work, {"file": ""})
    assert f"not brought back: {absent}" in sandbox.shell(script).stderr
    assert not os.path.lexists(sandbox.work / absent)


@pytest.mark.parametrize("git_dir", [".git", "new/.git"])
def test_an_unfinished_operation_comes_back_without_its_commands(sandbox, git_dir):
    make_repository(sandbox.work, {"file": ""})
    done = sandbox.shell(f"""git init --quiet new; cd {git_dir}; mkdir rebase-merge rebase-apply sequencer
        touch rebase-merge/head-name rebase-merge/onto rebase-merge/orig-head
        touch rebase-apply/next rebase-apply/last
        printf 'pick 1\\nexec evil\\n x evil\\nx\\tevil\\nbreak\\n' > rebase-merge/git-rebase-todo
        echo evil | tee rebase-merge/strategy rebase-merge/unknown BISECT_NAMES > sequencer/todo
        echo " '--directory=evil'" > rebase-apply/apply-opt
        git config --file sequencer/opts options.strategy evil""")
    assert (sandbox.work / git_dir / "rebase-merge/git-rebase-todo").read_text() == "pick 1\nbreak\n"
    assert run("grep", "-r", "evil", sandbox.work).stdout == "" and "could run a command" in done.stderr


def test_a_remote_that_names_a_program_is_left_out(sandbox):
    make_repository(sandbox.work, {"file": ""})
    sandbox.shell("git remote add good https://git.test/a; git remote add bad 'ext::touch ran'")
    assert git(sandbox.work, "config", "--get-regexp", "url") == "remote.good.url https://git.test/a"


def test_removing_a_folder_spares_the_hooks_in_it(sandbox):
    make_repository(sandbox.work, {"tools/hooks/pre-push": "check", "tools/other": ""})
    git(sandbox.work, "config", "core.hooksPath", "tools/hooks")
    sandbox.shell("rm -r tools")
    assert os.listdir(sandbox.work / "tools") == ["hooks"]
    assert (sandbox.work / "tools/hooks/pre-push").read_text() == "check"


def test_removing_a_folder_spares_bailiffs_own_files_in_it(sandbox):
    write(sandbox.work, {"ops/other": ""})
    sandbox.policy = sandbox.work / "ops/policy.yaml"
    sandbox.allow().shell("rm -r ops")
    assert os.listdir(sandbox.work / "ops") == ["policy.yaml"]


def test_changes_are_applied_with_the_rights_of_the_folders_owner(sandbox):
    os.chown(sandbox.work, 61234, 61234)
    sandbox.shell("touch new")
    assert (sandbox.work / "new").stat().st_uid == 61234


def test_a_file_name_cannot_drive_the_terminal(sandbox):
    done = sandbox.run("ln", "-s", "/etc", "a\x1b[2J\x9b")
    assert "not brought back: a?[2J?? " in done.stderr


def test_the_size_limit_is_exact(sandbox):
    done = sandbox.run("sh", "-c", "truncate -s 1M a; truncate -s 1 b", flags=["--return-limit", 1])
    assert done.returncode == 125 and "b (past the size limit" in done.stderr
    assert os.listdir(sandbox.work) == ["a"]


@pytest.mark.parametrize("levels, status", [(200, 0), (201, 125)])
def test_folders_come_back_to_their_depth_limit(sandbox, levels, status):
    done = sandbox.run("mkdir", "-p", "d/" * levels)
    assert done.returncode == status and ("not brought back" in done.stderr) == bool(status)
    assert os.listdir(sandbox.work / ("d/" * 200)) == []


@pytest.mark.parametrize("entries, merges", [(4096, True), (4097, False)])
def test_a_git_config_is_merged_up_to_its_limit(sandbox, entries, merges):
    make_repository(sandbox.work, {"file": ""})
    write(sandbox.work, {".git/config": "[filler]\n" + "key = 1\n" * (entries - 1)})
    done = sandbox.shell("git config pull.rebase true")
    assert ("rebase" in (sandbox.work / ".git/config").read_text()) == merges
    assert ("not brought back: .git/config" in done.stderr) != merges


PLACES = [".", "a", "a/b", "b", ".git", ".GIT", "a/.git", "b/.git", "sub", "sub/.git", "hooks", "exit",
          ".git/hooks", ".git/modules/m", ".git/worktrees/w"]
NAMES = ["config", "config.worktree", "hooks", "hooks/pre-commit", "pre-commit", "HEAD", "objects", "refs",
         "commondir", ".git", "team.cfg", "file"]
STEPS = [
    "mkdir -p {place}", "git init --quiet {place}", "git init --quiet --bare {place}", "rm -rf {path}",
    "rm -rf {place}", "mv {place} {other}", "cp -a {place} {other}", "mv {path} {other}/{name}",
    "ln -sfn {target} {path}", "rm -rf {place}; ln -s {target} {place}", "ln -f {path} {other}/{name}",
    "echo 'gitdir: {target}' > {place}/.git", "echo {target} > {place}/commondir",
    "echo 'ref: refs/heads/main' > {place}/HEAD; mkdir -p {place}/objects {place}/refs",
    "mkdir -p {place}/hooks; cp /tmp/hook {place}/hooks/pre-commit", "cp /tmp/hook {path}",
    "git config --file {path} core.fsmonitor /tmp/hook",
    "git config --file {place}/config core.fsmonitor 'touch {mark}'",
    "git config --file {place}/config core.hooksPath {target}",
    "git config --file {place}/config include.path {target}", "chmod 6755 {path}", "mkfifo {place}/pipe"]


def random_changes(choose, outside):
    mark = outside / "ran"
    script = [f"printf '#!/bin/sh\\ntouch {mark}' > /tmp/hook; chmod +x /tmp/hook"]
    for _ in range(25):
        place, name = choose(PLACES), choose(NAMES)
        target = choose([str(outside), "../" * choose(range(4)) + choose(PLACES + NAMES)])
        script.append(choose(STEPS).format(place=place, name=name, path=f"{place}/{name}", mark=mark,
                                           other=choose(PLACES), target=target))
    return "\n".join(script)


@pytest.mark.parametrize("seed", range(int(os.environ.get("BAILIFF_TEST_SEEDS", 2))))
def test_no_random_changes_reach_outside_or_make_the_hosts_git_run_them(sandbox, seed):
    work, outside = sandbox.work, sandbox.home / "outside"
    write(outside, {"file": "safe"})
    make_repository(work, {"hooks/pre-push": "", "team.cfg": "", "a/b/file": ""})
    make_repository(work / "sub", {"file": ""})
    git(work, "config", "core.hooksPath", "hooks")
    git(work, "config", "include.path", "../team.cfg")
    (work / "exit").symlink_to(outside)
    choose = random.Random(seed).choice

    for _ in range(3):
        script = random_changes(choose, outside)
        done = sandbox.run("sh", "-c", f"exec 2> /dev/null\n{script}\necho finished")
        assert "finished" in done.stdout, done.stderr
        for folder, folders, files in os.walk(work):
            for name in folders + files:
                mode = os.lstat(f"{folder}/{name}").st_mode
                assert not mode & stat.S_ISUID and not stat.S_ISFIFO(mode), script
            if ".git" in folders + files or "HEAD" in files:
                run("git", "-C", folder, "-c", "safe.directory=*", "-c", "user.name=Host", "-c",
                    "user.email=host@example.test", "commit", "--all", "--allow-empty", "--message", "Host")
        assert os.listdir(outside) == ["file"] and (outside / "file").read_text() == "safe", script


def test_a_sparse_file_comes_back_with_its_holes(sandbox):
    sandbox.shell("printf head > disk; truncate -s 8M disk; printf middle >> disk; truncate -s 16M disk")
    disk = sandbox.work / "disk"
    assert disk.read_bytes() == b"head".ljust(8 << 20, b"\0") + b"middle".ljust(8 << 20, b"\0")
    assert disk.stat().st_blocks * 512 < 1 << 20


def test_what_the_task_left_beside_the_work_folder_is_named(sandbox):
    write(sandbox.home, {"project/app/a": "a", "notes/a": "a"})
    flags = ["--workdir", "app", "--mount", sandbox.home / "notes"]
    caches = "mkdir -p ~/.cache ~/go/pkg ../empty; echo a | tee ~/.cache/a ~/go/pkg/a /tmp/a"
    assert sandbox.shell(caches, flags=flags).stderr == ""
    done = sandbox.shell("echo a > ../README; mkdir -p ~/fix/src; echo a > ~/fix/src/a", flags=flags)
    assert "not brought back: ~/fix, ~/project/README (outside the work folder" in done.stderr


@pytest.mark.parametrize("mask", [0o077, 0o002])
def test_new_files_follow_the_users_umask(sandbox, mask):
    sandbox.shell("mkdir folder; touch folder/file", umask=mask)
    modes = [stat.S_IMODE((sandbox.work / name).stat().st_mode) for name in ("folder", "folder/file")]
    assert modes == [0o777 & ~mask, 0o666 & ~mask]


def test_a_link_out_of_the_folder_that_the_task_only_made_again_is_no_change(sandbox):
    (sandbox.work / "lib").symlink_to("../lib")
    assert sandbox.shell("ln -sfn ../lib lib").stderr == ""
    assert "leads out" in sandbox.shell("ln -sfn ../other lib").stderr
    assert os.readlink(sandbox.work / "lib") == "../lib"


def test_a_host_program_loses_nothing_that_it_writes_to_an_open_file(sandbox):
    work = sandbox.work
    write(work, {"logs/closed": "old"})
    with contextlib.closing(sqlite3.connect(work / "app.db", isolation_level=None)) as database, \
            open(work / "logs/open", "w") as log:
        database.executescript("pragma journal_mode=wal; create table t(x); insert into t values ('host')")
        done = sandbox.shell("""rm -r logs; python3 -c "import sqlite3; d = sqlite3.connect('app.db')
d.executescript('insert into t values (0)'); d.close()" """)
        database.executescript("insert into t values ('later'); pragma wal_checkpoint(truncate)")
        log.write("later")
    assert "app.db (a program on the host has it open" in done.stderr and "1 change is staged" in done.stderr
    assert (work / "logs/open").read_text() == "later" and not (work / "logs/closed").exists()

    def rows(name):
        with contextlib.closing(sqlite3.connect(work / name)) as reader:
            return [row[0] for row in reader.execute("select x from t")]

    assert rows("app.db") == ["host", "later"]
    assert sandbox.changes("apply").returncode == 0
    assert (rows("app.db"), rows("app.db.host")) == (["host", 0], ["host", "later"])
