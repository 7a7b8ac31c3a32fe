"""The write-back and git: the host may work in the same repository while the task does."""
import os
import random
import tempfile
from pathlib import Path

import pytest

from harness import run
from harness.checkout import (IDENTITY, assert_sound, beside_host, commit, follow_advice, reachable, status,
                              tree_of)
from harness.sandbox_suite import git, make_repository, write


@pytest.fixture
def work(sandbox):
    write(sandbox.home, {".gitconfig": IDENTITY})
    make_repository(sandbox.work, {"a": "a\n", "src/code": "code\n", ".gitignore": ".env\ndata\n"})
    return sandbox.work


def test_a_look_at_the_status_leaves_the_hosts_new_commit_alone(sandbox, work):
    done = beside_host(sandbox, "git status --short", lambda: commit(work, {"b": "b"}), "git status --short")
    assert done.stderr == "" and status(work) == ""
    commit(work, {"c": "c"})
    assert "b" in git(work, "ls-tree", "--name-only", "HEAD").split()
    assert "no run's changes" in sandbox.changes("list").stderr


def test_a_commit_arrives_even_though_the_hosts_editor_refreshed_the_index(sandbox, work):
    def refresh():
        os.utime(work / "src/code", (1, 1))
        status(work)

    done = beside_host(sandbox, "echo new > a; git commit -qam Task; echo 1 > staged; git add staged",
                       refresh)
    assert "stays" not in done.stderr
    assert (git(work, "log", "-1", "--format=%s", "main"), status(work)) == ("Task", "A  staged\n")
    assert_sound(work)


@pytest.mark.parametrize("branch", ["main", "feature", "--detach"])
def test_when_both_commit_the_hosts_stays_and_the_summary_says_how_to_merge(sandbox, work, branch):
    hosts = []
    done = beside_host(sandbox, f"git switch -q {'-c' * (branch == 'feature')} {branch}",
                       lambda: hosts.append(commit(work, {"b": "b"})), """
        echo task > a; git rm -q src/code; mkdir lib; echo 1 > lib/new; git add a lib; git commit -qm Task
        echo 2 >> lib/new; echo loose > notes""")

    assert git(work, "rev-parse", "main", "HEAD").split() == hosts * 2 and status(work) == "?? notes\n"
    assert (work / "a").read_text() == "a\n" and not (work / "lib").exists()
    follow_advice(work, done.stderr, "merge")
    assert {*git(work, "ls-files").split()} == {".gitignore", "a", "b", "lib/new"}
    assert "1 change is staged" in done.stderr and sandbox.changes("apply").returncode == 0
    assert status(work) == " M lib/new\n?? notes\n" and (work / "lib/new").read_text() == "1\n2\n"
    assert_sound(work)


@pytest.mark.parametrize("place", ["", "src"])
def test_the_advised_merge_works_over_uncommitted_work(sandbox, work, place):
    commit(work, {"src/long": "line\n" * 9})
    write(work, {"src/code": "code\nmine\n", "src/[it's] new": "new\n"})

    def meanwhile():
        commit(work, {"b": "b"})
        write(work, {"staged": "staged\n", "src/long": "mine\n" + "line\n" * 9})
        git(work, "add", "staged")

    done = beside_host(sandbox, """cd "$(git rev-parse --show-toplevel)"/src; echo task | tee -a code long
                                   git add .; git commit -qm Task""", meanwhile, cwd=work / place)
    follow_advice(work / place, done.stderr, "stash")
    assert status(work) == " M src/long\nA  staged\n" and (work / "src/[it's] new").exists()
    assert (work / "src/code").read_text() == "code\nmine\ntask\n"
    assert (work / "src/long").read_text() == "mine\n" + "line\n" * 9 + "task\n"


def test_the_advised_merge_joins_two_first_commits(sandbox):
    write(sandbox.home, {".gitconfig": IDENTITY})
    git(sandbox.work, "init")
    done = beside_host(sandbox, "touch a; git add a; git commit -qm Task",
                       lambda: commit(sandbox.work, {"b": ""}))
    follow_advice(sandbox.work, done.stderr, "merge")
    assert git(sandbox.work, "ls-files").split() == ["a", "b"]


def test_a_file_that_one_side_only_wrote_again_is_no_conflict(sandbox, work):
    beside_host(sandbox, "echo task > a; echo tried > src/code; git checkout -q src/code",
                lambda: write(work, {"a": "a\n", "src/code": "host\n"}))
    assert status(work) == " M a\n M src/code\n"
    assert [(work / name).read_text() for name in ("a", "src/code")] == ["task\n", "host\n"]


def test_the_task_commits_by_the_users_settings(sandbox, work):
    settings = '[core]\nautocrlf = true\n[filter "lfs"]\nclean = tr a-z A-Z\n'
    write(sandbox.home, {".gitconfig": IDENTITY + settings, ".config/git/ignore": "*.swp\n"})
    write(work, {"a": "a\r\n", "a.swp": "", ".git/info/attributes": "large filter=lfs\n"})
    sandbox.shell("printf data > large; git add --all; git commit -qm Task")
    assert git(work, "show", "--format=", "--name-only") == "large"
    assert git(work, "show", "HEAD:large") == "DATA"


def test_a_repositorys_config_brings_in_no_file_of_the_users(sandbox, work):
    write(sandbox.home, {"private": "diary\n"})
    git(work, "config", "core.excludesFile", sandbox.home / "private")
    assert sandbox.shell("cat /run/bailiff/gitignore").stdout == ""


def test_undo_leaves_the_large_files_of_the_tasks_commits(sandbox, work):
    sandbox.shell("""mkdir -p .git/lfs/objects/ab; touch .git/lfs/objects/ab/cd
                     echo 1 > a; git commit -qam Task""")
    assert sandbox.changes("undo").returncode == 0
    assert (work / ".git/lfs/objects/ab/cd").exists() and (work / "a").read_text() == "a\n"


@pytest.mark.parametrize("setting", ["core.bare true", "extensions.objectFormat sha256",
                                     "extensions.refStorage reftable"])
def test_how_the_repository_is_stored_does_not_change(sandbox, work, setting):
    before = (work / ".git/config").read_text()
    assert "not brought back: .git/config" in sandbox.shell(f"git config {setting}").stderr
    assert (work / ".git/config").read_text() == before


def test_the_tasks_own_work_trees_leave_no_branch_locked(sandbox, work):
    sandbox.shell("""git worktree add -q /tmp/gone; git -C /tmp/gone commit -q --allow-empty -m Task
                     git worktree add -q inner""")
    git(work, "switch", "gone")
    assert git(work, "log", "-1", "--format=%s") == "Task" and status(work / "inner") == ""
    follow_advice(work, sandbox.shell("git worktree remove inner").stderr, "worktree")
    git(work, "switch", "inner")


def test_an_intent_to_add_stages_no_empty_file(sandbox, work):
    sandbox.shell("echo 1 > later; git add --intent-to-add later; touch empty; git add empty")
    assert status(work) == "A  empty\n?? later\n"


def test_a_split_index_gets_its_marks(sandbox, work):
    git(work, "config", "core.splitIndex", "true")
    git(work, "update-index", "--split-index")
    done = sandbox.shell("git status --short; echo 1 > code; git commit -qam Task", cwd=work / "src")
    assert done.stdout == ""
    assert git(work, "show", "--format=", "--name-status", "main") == "M\tsrc/code" and status(work) == ""


def test_a_state_folder_in_the_work_folder_stays_out_of_the_users_commits(sandbox, work):
    sandbox.flags[1] = work / "state"
    sandbox.shell("echo 1 > a")
    assert (work / "state/changes").exists() and status(work) == " M a\n"


def test_the_hosts_lock_is_neither_seen_nor_broken(sandbox, work):
    lock = work / ".git/index.lock"
    done = beside_host(sandbox, "", lock.touch, "echo task > a; git commit -qam Task")
    assert lock.exists() and (work / "a").read_text() == "a\n"
    lock.unlink()
    follow_advice(work, done.stderr, "merge")
    assert (work / "a").read_text() == "task\n"


def test_the_task_keeps_working_while_the_host_packs_everything(sandbox, work):
    beside_host(sandbox, "git log > /dev/null", lambda: git(work, "gc", "--prune=now"),
                "git show HEAD:src/code > a; git commit -qam Task; git gc -q")
    assert git(work, "show", "main:a") == "code"
    assert_sound(work)


@pytest.mark.parametrize("script", [
    "rm -rf .git", "rm -rf .git/*", "rm -rf .git/objects/*", "rm -rf .git/refs/*", "mv .git /tmp; touch .git",
    "rm -rf .git; git init -q -b main; git add a; git commit -qm Anew"])
def test_a_repositorys_removal_never_comes_back(sandbox, work, script):
    git(work, "remote", "add", "origin", "https://git.test/project.git")
    first = git(work, "rev-parse", "HEAD")
    sandbox.run("sh", "-c", script)
    assert (git(work, "rev-parse", "main"), git(work, "remote"), status(work)) == (first, "origin", "")
    assert ("Anew" in git(work, "log", "--all", "--format=%s")) == ("Anew" in script)
    assert_sound(work)


def test_a_repository_inside_a_removed_folder_stays(sandbox, work):
    make_repository(work / "data/clone", {"file": "x"})
    assert "data/clone/.git (the removal of a repository)" in sandbox.shell("rm -rf data").stderr
    assert status(work / "data/clone") == " D file\n"


def test_two_runs_in_two_linked_work_trees_both_arrive(sandbox, work):
    trees = [sandbox.home / name for name in ("one", "two")]
    tasks = []
    for tree in trees:
        git(work, "worktree", "add", tree)
        tasks.append(sandbox.begin(f"""echo same > both; echo {tree.name} > own; git add .
            git commit -qm {tree.name}; git worktree prune; ls -A {work}; read -r go""", cwd=tree))
    assert [task.stdout.readline() for task in tasks] == [".git\n"] * 2
    commit(work, {"b": "b"})
    for task in tasks:
        task.stdin.write("\n")
        task.stdin.flush()

    assert [task.communicate()[1] for task in tasks] == ["", ""]
    assert [(git(work, "show", f"{tree.name}:own"), status(tree)) for tree in trees] == [("one", ""),
                                                                                         ("two", "")]
    assert status(work) == "" and not list(work.rglob("*.host"))
    assert_sound(work)


def test_a_branch_that_another_work_tree_is_on_does_not_move(sandbox, work):
    git(work, "worktree", "add", sandbox.home / "side")
    done = sandbox.shell("""git commit -q --allow-empty -m Task; git update-ref refs/heads/main HEAD
                            git --git-dir="$(git rev-parse --git-common-dir)" read-tree --empty""",
                         cwd=sandbox.home / "side")
    assert git(work, "log", "--format=%s", "main") == "Start" and status(work) == ""
    assert "main stays as it is" in done.stderr and git(work, "log", "-1", "--format=%s", "side") == "Task"


def test_a_subfolder_works_and_shows_nothing_beside_it(sandbox, work):
    write(work, {"private": "x"})
    done = sandbox.shell("""git status --short; ls -A ..; echo new > code; touch .env more
                            git add --all; git commit -qm Task""", cwd=work / "src")
    assert done.stdout == ".git\nsrc\n"
    assert git(work, "show", "--format=", "--name-status", "main") == "M\tsrc/code\nA\tsrc/more"
    assert status(work) == "?? private\n" and "S " not in git(work, "ls-files", "-t")


def test_a_checkout_that_changes_files_beside_the_subfolder_waits_for_a_merge(sandbox, work):
    git(work, "switch", "-c", "upstream")
    commit(work, {"a": "newer", "src/code": "newer"})
    git(work, "switch", "main")
    done = sandbox.shell("git merge -q upstream", cwd=work / "src")
    assert status(work) == "" and (work / "src/code").read_text() == "code\n"
    follow_advice(work / "src", done.stderr, "merge")
    assert (work / "a").read_text() == (work / "src/code").read_text() == "newer"


def test_a_submodule_works_as_a_work_folder_and_from_above(sandbox, work):
    make_repository(sandbox.home / "library", {"file": "1"})
    git(work, "-c", "protocol.file.allow=always", "submodule", "add", sandbox.home / "library")
    git(work, "commit", "--message", "Add")
    sandbox.shell("echo 2 > file; git commit -qam Inside", cwd=work / "library")
    sandbox.shell("echo 3 > library/file; git -C library commit -qam Above; git commit -qam Bump")
    assert git(work / "library", "log", "--format=%s").split() == ["Above", "Inside", "Start"]
    assert status(work) == ""
    assert_sound(work / "library")


def test_a_submodule_that_the_task_moved_still_works_and_cannot_be_aimed_elsewhere(sandbox, work):
    make_repository(sandbox.home / "library", {"file": "1"})
    git(work, "-c", "protocol.file.allow=always", "submodule", "add", sandbox.home / "library")
    git(work, "commit", "--message", "Add")
    assert "not brought back" not in sandbox.shell("git mv library src/lib; git commit -qm Move").stderr
    sandbox.shell("""echo 2 > src/lib/file; git -C src/lib commit -qam Later; git commit -qam Bump
                     git -C src/lib config core.worktree "$PWD/.git/hooks" """)
    assert status(work) == "" and git(work / "src/lib", "log", "-1", "--format=%s") == "Later"
    assert git(work / "src/lib", "rev-parse", "--show-toplevel") == str(work / "src/lib")


@pytest.mark.parametrize("host_stages", [False, True])
def test_a_nested_checkout_moves_unless_the_host_has_worked_in_it(sandbox, work, host_stages):
    inner = work / "data/clone"
    make_repository(inner, {"file": "1", "other": "1"})

    def meanwhile():
        write(inner, {"other": "2" if host_stages else "1"})
        git(inner, "add", "other")

    beside_host(sandbox, "cd data/clone; echo 2 > file; git commit -qam Task", meanwhile)
    assert (git(inner, "log", "-1", "--format=%s"), status(inner)) == (
        ("Start", "M  other\n") if host_stages else ("Task", ""))


def test_a_planted_git_file_opens_no_other_repository(sandbox, work):
    write(sandbox.home, {"download/.git": f"gitdir: {work}/.git\n"})
    done = sandbox.run("git", "log", cwd=sandbox.home / "download")
    assert "not a git repository" in done.stderr


def test_a_repository_of_the_whole_home_folder_stays_out(sandbox):
    make_repository(sandbox.home, {".profile": "private"})
    assert "not a git repository" in sandbox.run("git", "log").stderr


@pytest.mark.parametrize("policy", ["agent.yaml", "src/policies/agent.yaml"])
def test_a_tracked_policy_is_hidden_and_never_looks_changed(sandbox, work, policy):
    sandbox.policy = work / policy
    sandbox.policy.parent.mkdir(exist_ok=True)
    commit(work, {policy: sandbox.allow().policy.read_text()})
    done = sandbox.shell(f"""git status --short; test ! -e {policy}; echo 1 > a; git stash -q
        git stash pop -q
                             git commit -qam Task; git add --all; git reset -q --hard; git status --short""")
    assert done.stdout == "" and "not brought back" not in done.stderr
    assert git(work, "show", "--format=", "--name-status", "main") == "M\ta"
    assert status(work) == "" and "S " not in git(work, "ls-files", "-t")


@pytest.mark.parametrize("version", [2, 3, 4])
@pytest.mark.parametrize("ids", ["sha1", "sha256"])
def test_every_form_of_index_gets_its_marks(sandbox, ids, version):
    choose = random.Random(version).choice
    names = {f"{choose(['in', 'in/' + 'd' * 200, 'out', 'out/é'])}/{'n' * choose(range(1, 20))}"
             for _ in range(60)}
    git(sandbox.work, "init", f"--object-format={ids}")
    commit(sandbox.work, dict.fromkeys(names, ""))
    write(sandbox.work, {"in/intended": ""})
    if version > 2:
        git(sandbox.work, "add", "--intent-to-add", "in/intended")
    git(sandbox.work, "-c", "index.threads=4", "-c", "core.untrackedCache=true", "update-index",
        f"--index-version={version}")
    done = sandbox.shell("git fsck --no-dangling; git -C .. ls-files -tz; git status --porcelain",
                         cwd=sandbox.work / "in")
    *entries, changes = done.stdout.split("\0")
    assert set(entries) - {"H in/intended"} == {f"{'H' if name.startswith('in') else 'S'} {name}"
                                                for name in names}
    assert changes == status(sandbox.work)


def test_a_commit_that_rewrites_the_policy_is_not_checked_out(sandbox, work):
    sandbox.policy = work / "agent.yaml"
    first = commit(work, {"agent.yaml": sandbox.allow().policy.read_text()})
    done = sandbox.shell("""blob=$(echo 'mode: audit' | git hash-object -w --stdin)
                            git update-index --cacheinfo 100644,$blob,agent.yaml; git commit -qm Loosen""")
    assert git(work, "rev-parse", "HEAD") == first and status(work) == ""
    assert "would change agent.yaml" in done.stderr


@pytest.fixture
def diverged(work):
    git(work, "switch", "-c", "topic")
    commit(work, {"a": "topic\n"}, "First")
    commit(work, {"more": "more\n"}, "Second")
    git(work, "switch", "main")
    commit(work, {"a": "main\n"})
    git(work, "switch", "topic")
    return work


@pytest.mark.parametrize("start, verb, says", [
    ("rebase --exec 'touch ran' main", "rebase", "rebase in progress"),
    ("rebase --apply main", "rebase", "rebase in progress"),
    ("merge main", "merge", "unmerged paths"),
    ("checkout -q main; git cherry-pick topic~ topic", "cherry-pick", "Cherry-pick")])
def test_an_operation_that_stops_on_a_conflict_can_go_on_on_the_host(sandbox, diverged, start, verb, says):
    sandbox.shell(f"git {start} || true")
    assert says in git(diverged, "status") and "UU a" in status(diverged)
    write(diverged, {"a": "both\n"})
    git(diverged, "add", "a")
    git(diverged, "-c", "core.editor=true", verb, "--continue")
    assert status(diverged) == "" and (diverged / "more").exists() and git(diverged, "branch",
                                                                           "--show-current")
    assert_sound(diverged)


def test_a_task_finishes_the_hosts_rebase_and_undo_brings_it_back(sandbox, diverged):
    run("git", "-C", diverged, "-c", "user.name=H", "-c", "user.email=h@example.test", "rebase", "main")
    before = tree_of(diverged)
    sandbox.shell("echo both > a; git add a; GIT_EDITOR=true git rebase --continue")
    assert git(diverged, "status", "--short", "--branch") == "## topic"
    assert not (diverged / ".git/rebase-merge").exists() and git(diverged, "show", "topic:a") == "both"
    assert sandbox.changes("undo").returncode == 0
    assert tree_of(diverged) == before and "UU a" in status(diverged)
    git(diverged, "rebase", "--abort")
    assert git(diverged, "show", "HEAD:a") == "topic"


def test_an_unfinished_rebase_stays_out_of_a_checkout_that_the_host_has_moved(sandbox, diverged):
    done = beside_host(sandbox, "git rebase main || true", lambda: commit(diverged, {"b": "b"}))
    assert git(diverged, "status", "--short", "--branch") == "## topic"
    assert "unfinished rebase" in done.stderr and "staged" in done.stderr


def test_what_the_task_drops_stays_reachable(sandbox, diverged):
    git(diverged, "tag", "--annotate", "--message", "Release", "v1")
    write(diverged, {"a": "stashed"})
    git(diverged, "stash")
    before = reachable(diverged)
    done = sandbox.shell("""git switch -q main; git branch -qD topic; git tag -d v1; git stash clear
                            git reset -q --hard HEAD~; git reflog expire --expire=now --all
                            git gc -q --prune=now""")
    assert git(diverged, "for-each-ref", "--format=%(refname)", "refs/heads",
               "refs/tags") == "refs/heads/main"
    assert reachable(diverged) == before and "kept on refs/bailiff/" in done.stderr
    assert sandbox.changes("undo").returncode == 0
    assert git(diverged, "describe") == "v1" and git(diverged, "show", "stash:a") == "stashed"
    assert git(diverged, "for-each-ref", "refs/bailiff") == ""


def test_what_the_task_committed_and_reset_is_in_the_reflog(sandbox, work):
    sandbox.shell("echo regretted > a; git commit -qam Task; git reset -q --hard HEAD~")
    assert git(work, "show", "HEAD@{1}:a") == "regretted"
    assert_sound(work)


def test_the_stash_moves_only_if_the_hosts_has_not(sandbox, work):
    sandbox.shell("echo 1 > a; git stash -qm one; echo 2 > a; git stash -qm two")
    assert git(work, "stash", "list", "--format=%gs") == "On main: two\nOn main: one"
    done = beside_host(sandbox, "echo 3 > a; git stash -q", lambda: git(work, "stash", "drop"))
    assert git(work, "stash", "list", "--format=%gs") == "On main: one"
    follow_advice(work, done.stderr, "stash")
    assert (work / "a").read_text() == "3\n"


def test_the_hosts_config_keeps_what_it_gained_meanwhile(sandbox, work):
    git(work, "config", "pull.ff", "true")
    beside_host(sandbox, "git config pull.rebase true", lambda: git(work, "config", "pull.ff", "only"))
    assert git(work, "config", "--get-regexp", "^pull") == "pull.ff only\npull.rebase true"


@pytest.mark.parametrize("script", [
    """id=$(git rev-parse HEAD:a); new=$(echo forged | git hash-object -w --stdin)
       cp -f .git/objects/$(echo $new | sed 's|..|&/|') .git/objects/$(echo $id | sed 's|..|&/|')""",
    "git replace HEAD:a $(echo forged | git hash-object -w --stdin)",
    "echo 1111111111111111111111111111111111111111 > .git/refs/heads/broken",
    "git symbolic-ref refs/remotes/origin/main refs/heads/main",
    "sed -n '1s/^0*/1111111111111111111111111111111111111111/p' .git/logs/HEAD >> .git/logs/HEAD",
    "git rev-parse HEAD > .git/shallow; git rev-parse HEAD > .git/info/grafts",
    "git update-index --add --cacheinfo 100644,1111111111111111111111111111111111111111,ghost"])
def test_the_hosts_history_cannot_be_forged_or_broken(sandbox, work, script):
    commit(work, {"b": "b"})
    sandbox.shell(script)
    assert git(work, "show", "HEAD:a") == "a" and git(work, "rev-list", "--count", "HEAD") == "2"
    assert git(work, "for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert_sound(work)


def test_a_change_cannot_hide_from_the_hosts_status(sandbox, work):
    sandbox.shell("""git update-index --assume-unchanged a; git update-index --skip-worktree src/code
                     echo 1 > a; echo 1 > src/code""")
    assert status(work) == " M a\n M src/code\n"


def test_a_sparse_checkout_comes_back(sandbox, work):
    sandbox.shell("git sparse-checkout set elsewhere")
    assert status(work) == "" and not (work / "src").exists()


@pytest.mark.parametrize("clone, script, count", [
    ("--depth=1", "git fetch -q --deepen=1", 3), ("--depth=1", "git fetch -q --unshallow", 4),
    ("--filter=blob:none", "git show HEAD~:b", 4)])
def test_shallow_and_partial_clones_stay_sound(sandbox, work, clone, script, count):
    for number in "12":
        commit(work, {"b": number})
    git(work, "config", "uploadpack.allowFilter", "true")
    git(sandbox.home, "clone", clone, f"file://{work}", "clone")
    done = sandbox.shell(f"{script}; echo 3 > b; git commit -qam Task", cwd=sandbox.home / "clone",
                         flags=["--mount", work])
    assert git(sandbox.home / "clone", "rev-list", "--count", "main") == str(count), done.stderr
    assert_sound(sandbox.home / "clone")


def test_a_repository_with_sha256_ids_and_no_commit_yet(sandbox):
    write(sandbox.home, {".gitconfig": IDENTITY})
    git(sandbox.work, "init", "--object-format=sha256")
    sandbox.shell("touch a; git add a; git commit -qm First")
    assert (git(sandbox.work, "log", "--format=%s"), status(sandbox.work)) == ("First", "")
    sandbox.changes("undo")
    assert os.listdir(sandbox.work) == [".git"] and status(sandbox.work) == ""


def test_the_write_back_runs_no_hook_filter_or_git_that_the_task_wrote(sandbox, work):
    mark = sandbox.home / "ran"
    for hook in "reference-transaction", "post-index-change":
        write(work, {f".git/hooks/{hook}": "#!/bin/sh\n. ./script\n"})
        (work / ".git/hooks" / hook).chmod(0o755)
    for key in "core.fsmonitor", "filter.x.clean":
        git(work, "config", key, f"{work}/script")
    path = {"PATH": f"{work}/bin:/usr/bin:/bin"}
    done = sandbox.shell(f"""touch script; echo 1 > a; echo '* filter=x' > .gitattributes
        git -c core.fsmonitor= -c filter.x.clean=cat commit -qam Task
        printf '#!/bin/sh\\ntouch {mark}' > script; chmod +x script; mkdir bin; cp script bin/git""",
                         flags=["--review"], env=path)
    for verb in "show", "apply", "undo":
        done = sandbox.changes(verb, env=path)
        assert done.returncode == 0
        assert ("bin/git changed, a command" in done.stdout + done.stderr) == (verb != "undo")
    assert not mark.exists()


def test_a_new_repositorys_index_cannot_name_gits_own_files(sandbox):
    done = sandbox.shell("""git init -q; mkdir -p xgit/hooks; touch xgit/hooks/post-checkout; git add .
                            sed -i 's/xgit/.git/' .git/index""")
    assert "not brought back: .git/index" in done.stderr and git(sandbox.work, "ls-files") == ""


@pytest.fixture
def open_folder():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_git_is_merged_with_the_rights_of_the_folders_owner(sandbox, open_folder):
    work = open_folder
    write(sandbox.home, {".gitconfig": IDENTITY})
    make_repository(work, {"a": "a", "src/code": "code"})
    run("chown", "-R", "61234:61234", work, check=True)
    done = sandbox.shell("echo new > code; git commit -qam Task", cwd=work / "src")
    assert {path.lstat().st_uid for path in work.rglob("*")} == {61234}
    assert git(work, "show", "--format=", "--name-status", "main") == "M\tsrc/code", done.stderr
    assert sandbox.changes("undo", cwd=work / "src").returncode == 0
    assert (work / "src/code").read_text() == "code"


FILES = ["a", "b", "src/code", "src/deep/file", "lib", "lib/file", "data/big"]
STEPS = [
    *["rm -rf {file}; mkdir -p $(dirname {file}); echo {word} > {file}"] * 5,
    *["git add --all; git commit -qm {word}"] * 4,
    "echo {word} >> {file}", "rm -rf {file}", "ln -s a {file}", "chmod +x {file}", "git add {file}",
    "git status",
    "git commit -qam {word}", "git switch -c {branch}", "git switch {branch}", "git switch --detach",
    "git stash",
    "git stash pop", "git branch {branch}", "git tag {word}", "git merge --no-edit {branch}", "git gc -q",
    "git pack-refs --all",
    "git clean -fdx", "git reset -q --hard"]
REWRITES = ["git rebase {branch}", "git reset --hard HEAD~", "git branch -D {branch}", "git stash drop",
            "git commit -q --amend -m {word}"]
TIPS = "git rev-list --all $(git stash list --format=%H)"


def random_script(choose, steps, count):
    lines = [choose(steps).format(file=choose(FILES), branch=choose(["main", "one", "two"]),
                                  word=f"w{choose(range(10**6))}")
             for _ in range(count)]
    return "{ set +e\n" + "\n".join(lines) + "\ntrue; } > /dev/null 2>&1 < /dev/null"


@pytest.mark.parametrize("seed", range(int(os.environ.get("BAILIFF_TEST_SEEDS", 4))))
def test_interleaved_work_loses_no_commit_and_undo_restores_the_tree(sandbox, work, seed):
    choose = random.Random(seed).choice

    def on_host(count, steps=STEPS):
        run("sh", "-c", random_script(choose, steps, count), cwd=work, env={"HOME": sandbox.home}, check=True)

    def state():
        return (tree_of(work), git(work, "ls-files", "--stage"), git(work, "stash", "list", "--format=%H"),
                (work / ".git/HEAD").read_text(),
                git(work, "for-each-ref", "refs/heads", "refs/tags"), (work / ".git/rebase-merge").exists())

    for _ in range(3):
        on_host(6)
        task = sandbox.begin("".join(f"{random_script(choose, STEPS + REWRITES, 4)}; echo; read -r go\n"
                                     for _ in range(3))
                             + f"{TIPS} || true; echo; read -r go")
        busy = choose([0, 1, 2])
        for _ in range(3):
            assert task.stdout.readline() == "\n"
            on_host(busy)
            task.stdin.write("\n")
            task.stdin.flush()
        commits = {line.strip() for line in iter(task.stdout.readline, "\n")} | reachable(work)
        before, earlier = state(), sandbox.changes("list", "--json").stdout
        summary = task.communicate("\n")[1]

        assert commits <= reachable(work), summary
        assert_sound(work)
        if sandbox.changes("list", "--json").stdout == earlier:
            assert state() == before, summary
            continue
        after = state()
        undone = sandbox.changes("undo")
        assert (undone.returncode, state()) == (0, before), summary + undone.stderr
        assert commits <= reachable(work)
        again = sandbox.changes("apply")
        assert state() == after, summary + again.stderr
        assert_sound(work)


def test_the_task_can_commit_in_a_repository_that_signs_with_a_key_outside(sandbox, work):
    key = sandbox.home / "keys/signing"
    key.parent.mkdir()
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key, check=True)
    settings = {"gpg.format": "ssh", "user.signingkey": key, "commit.gpgsign": "true", "tag.gpgsign": "1"}
    for setting in settings.items():
        git(work, "config", *setting)
    sandbox.shell("git commit -q --allow-empty -m plain; git tag v1")
    assert git(work, "log", "-1", "--format=%s", "v1") == "plain"
    assert git(work, "config", "commit.gpgsign") == "true"
    sandbox.shell("git commit -q --allow-empty -m signed", flags=["--mount", key.parent])
    assert "gpgsig" in git(work, "cat-file", "commit", "HEAD")


def test_a_repository_that_borrows_objects_names_the_mount_that_it_needs(sandbox, work):
    git(work, "clone", "--shared", ".", "../borrower")
    flags, objects = ["--workdir", "../borrower"], work / ".git/objects"
    assert f"add --mount {objects}\n" in sandbox.run("git", "log", flags=flags).stderr
    done = sandbox.shell("echo b > a; git commit -qam borrowed", flags=[*flags, "--mount", objects])
    assert "borrows" not in done.stderr and git(sandbox.home / "borrower", "show", "HEAD:a") == "b"
