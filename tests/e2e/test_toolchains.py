"""The toolchains on the user's PATH work in a sandbox with no --mount, and bring no secret with them."""
import os

import pytest

from harness import run

SYSTEM = "/usr/bin:/bin"
SECRET = "for the host alone"


def install(folder, files):
    """A text that starts with #! is a program, and one that starts with "-> " a link."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content.startswith("-> "):
            path.symlink_to(content.removeprefix("-> "))
        else:
            path.write_text(content)
            path.chmod(0o755 if content.startswith("#!") else 0o644)


def reader_of(path):
    """A program that prints the file at `path` from where its own links lead."""
    return f'#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/{path}"\n'


def on_path(sandbox, *folders):
    sandbox.env["PATH"] = ":".join([*(str(sandbox.home / folder) for folder in folders), SYSTEM])


def found_secrets(sandbox, script=""):
    """Runs the script, and then prints each file in reach that holds the secret."""
    return sandbox.shell(f"{script}\ngrep -rls '{SECRET}' {sandbox.folder} || true").stdout.split()


LAYOUTS = {
    "pyenv": (".pyenv/shims", {
        ".pyenv/shims/tool": reader_of("../versions/3.12/lib/data"), ".pyenv/versions/3.12/lib/data": "works",
        ".pyenv/versions/3.12/pip.conf": SECRET}),
    "nvm": (".nvm/versions/node/v22/bin", {
        ".nvm/versions/node/v22/bin/tool": "-> ../lib/node_modules/tool/cli",
        ".nvm/versions/node/v22/lib/node_modules/tool/cli": reader_of("data"),
        ".nvm/versions/node/v22/lib/node_modules/tool/data": "works",
        ".nvm/versions/node/v22/etc/npmrc": SECRET, ".npmrc": SECRET}),
    "rustup": (".cargo/bin", {
        ".cargo/bin/rustup": reader_of("../../.rustup/toolchains/data"), ".cargo/bin/tool": "-> rustup",
        ".rustup/toolchains/data": "works", ".cargo/credentials.toml": SECRET, ".cargo/config.toml": SECRET}),
    "go": ("sdk/go/bin", {
        "sdk/go/bin/go": reader_of("../src/runtime/data"), "sdk/go/bin/tool": "-> go",
        "sdk/go/src/runtime/data": "works", "sdk/notes": SECRET}),
    "conda": ("conda/envs/a/bin", {
        "conda/envs/a/bin/tool": reader_of("../ssl/data"), "conda/envs/a/ssl/data": "works",
        "conda/conda-meta/history": "", "conda/.condarc": SECRET, "conda/envs/a/conda-meta/state": SECRET,
        "conda/pkgs/urls.txt": SECRET}),
    "asdf": (".asdf/shims", {
        ".asdf/shims/tool": reader_of("../../.tool-versions"), ".tool-versions": "works",
        ".asdf/installs/nodejs/22/etc/npmrc": SECRET}),
    "sdkman": (".sdkman/candidates/java/current/bin", {
        ".sdkman/candidates/java/current": "-> 21", ".sdkman/candidates/java/21/release": "works",
        ".sdkman/candidates/java/21/bin/java": reader_of("../release"),
        ".sdkman/candidates/java/21/bin/tool": "-> java", ".sdkman/etc/config": SECRET}),
    "pipx": (".local/bin", {
        ".local/bin/tool": "-> ../share/pipx/venvs/tool/bin/tool",
        ".local/share/pipx/venvs/tool/pyvenv.cfg": "", ".local/share/pipx/venvs/tool/pip.conf": SECRET,
        ".local/share/pipx/venvs/tool/bin/tool": '#!/bin/sh\n"$(dirname "$(readlink -f "$0")")/python"\n',
        ".local/share/pipx/venvs/tool/bin/python": "-> ../../../../../../python/bin/python3",
        "python/bin/python3": "-> python3.13", "python/bin/python3.13": reader_of("../lib/data"),
        "python/lib/data": "works", ".local/lib/.keep": "", ".local/share/keyrings/login": SECRET}),
    "a link to one file": (".local/bin", {
        ".local/bin/tool": "-> ../share/tool/versions/1", ".local/share/tool/versions/1": "#!/bin/echo works",
        ".local/share/tool/versions/login": SECRET}),
    "scripts among other files": ("scripts", {
        "scripts/tool": reader_of("lib/data"), "scripts/lib/data": "works", "scripts/passwords.txt": SECRET,
        "scripts/.env": f"#!{SECRET}", "scripts/private/key": SECRET, "scripts/key": "-> ../.ssh/id",
        ".ssh/id": SECRET}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_toolchain_works_without_its_credentials(sandbox, layout):
    folder, files = LAYOUTS[layout]
    install(sandbox.home, files)
    on_path(sandbox, folder)
    assert found_secrets(sandbox, "tool | cut -d' ' -f1") == ["works"]


def test_home_and_folders_of_secrets_stay_out_even_on_the_path(sandbox):
    program = f"#!/bin/sh\n# {SECRET}\n"
    install(sandbox.home, {"tool": program, "lib/a": SECRET, "bin/a": "#!/bin/sh\n", ".ssh/tool": program,
                           ".aws/bin/tool": program, "link": "-> .", "keys": "-> .ssh",
                           "bin/b": "-> ../.ssh/tool", "documents/taxes": SECRET})
    on_path(sandbox, "", "..", "bin", ".ssh", ".aws/bin", "link", "keys", "documents", "missing")
    assert found_secrets(sandbox, "a") == []


def test_a_policys_credential_file_is_hidden_in_a_toolchain(sandbox):
    install(sandbox.home, {**LAYOUTS["pyenv"][1], ".pyenv/key": SECRET})
    sandbox.allow("ok.test", credentials=[
        {"name": "KEY", "from": {"file": str(sandbox.home / ".pyenv/key")}, "hosts": ["ok.test"]}])
    on_path(sandbox, ".pyenv/shims")
    assert found_secrets(sandbox, "tool") == ["works"]


@pytest.mark.parametrize("user", [None, 12345])
def test_caches_and_installs_are_writable_and_the_host_is_unchanged(sandbox, user, tmp_path_factory):
    install(sandbox.home, {**LAYOUTS["rustup"][1], **LAYOUTS["pyenv"][1], ".local/bin/own": "#!/bin/sh\n",
                           ".local/lib/own": "", "go/bin/own": "#!/bin/sh\n"})
    (sandbox.home / ".rustup").chmod(0o700)
    on_path(sandbox, ".cargo/bin", ".local/bin", "go/bin", ".pyenv/shims")
    if user:
        sandbox.become(user, sandbox.folder)
    before = sorted(sandbox.home.glob(".[lpr]*/**/*")) + sorted(sandbox.home.glob("*/bin/*"))
    done = sandbox.shell("""
        cd; mkdir -p .cargo/registry go/pkg/mod .cache/go-build .local/share
        touch .cargo/bin/new .local/bin/new .local/lib/new go/bin/new; rm .local/bin/own
        for folder in .rustup .pyenv/versions; do touch $folder/new 2>/dev/null || echo read-only; done
        tool""")
    assert done.stdout.split() == ["read-only", "read-only", "works"]
    assert sorted(sandbox.home.glob(".[lpr]*/**/*")) + sorted(sandbox.home.glob("*/bin/*")) == before


def test_an_active_virtual_environment_stays_first(sandbox):
    venv = sandbox.home / "envs/a b[1]"
    run("/usr/bin/python3", "-m", "venv", "--without-pip", venv, check=True)
    install(next(venv.glob("lib/*/site-packages")), {"tiny.py": "print('imported')"})
    install(sandbox.home, {".local/bin/python": "#!/bin/false\n"})
    on_path(sandbox, venv / "bin", ".local/bin")
    done = sandbox.shell('python -m tiny; echo "$VIRTUAL_ENV ${JAVA_HOME-unset}"',
                         env={"VIRTUAL_ENV": venv, "JAVA_HOME": sandbox.home / "elsewhere"})
    assert done.stdout == f"imported\n{venv} unset\n"


def test_a_home_folder_behind_a_link(sandbox):
    install(sandbox.home, {**LAYOUTS["rustup"][1], "notes": SECRET})
    os.symlink(sandbox.home, link := sandbox.folder / "link")
    sandbox.env["HOME"] = link
    on_path(sandbox, link / ".cargo/bin", "")
    assert found_secrets(sandbox, "tool") == ["works"]


@pytest.mark.parametrize("others, is_shown", [(128, True), (129, False)])
def test_a_folder_of_mostly_other_files_is_named_and_left_out(sandbox, others, is_shown):
    install(sandbox.home / "downloads", {"tool": "#!/bin/sh\n", **{str(n): SECRET for n in range(others)}})
    on_path(sandbox, "downloads")
    done = sandbox.run("tool")
    assert (done.returncode == 0, "stays out" in done.stderr) == (is_shown, not is_shown)


def test_links_that_a_task_leaves_on_the_path_show_the_next_one_nothing(sandbox):
    install(sandbox.home, {"scripts/deploy": f"#!/bin/sh\n# {SECRET}\n"})
    on_path(sandbox, sandbox.work / ".venv/bin")
    target = os.path.relpath(sandbox.home / "scripts/deploy", sandbox.work / ".venv/bin")
    deep = "a/" * target.count("../")
    done = sandbox.shell(f"""mkdir -p .venv {deep}; touch .venv/pyvenv.cfg
                             ln -s ../{deep} .venv/bin; ln -s {target} {deep}python""")
    assert "not brought back" not in done.stderr and found_secrets(sandbox) == []


def test_programs_that_a_task_leaves_on_the_path_do_not_run_on_the_host(sandbox):
    mark = sandbox.home / "ran"
    install(sandbox.home, {"bin/git": f"-> {sandbox.work}/.venv/bin/git"})
    on_path(sandbox, sandbox.work / ".venv/bin", "bin")
    sandbox.shell(f"""mkdir -p .venv/bin; cd .venv/bin; printf '#!/bin/sh\\ntouch {mark}' > git
                      chmod +x git; cp git bwrap; cp git runsc""")
    done = sandbox.run("sh", "-c", "command -v git")
    assert not mark.exists() and done.stdout == f"{sandbox.work}/.venv/bin/git\n"


def test_nor_do_they_stand_in_for_a_credentials_command_or_what_it_starts(sandbox):
    mark = sandbox.home / "ran"
    install(sandbox.home, {"bin/helper": "#!/usr/bin/env sh\nprintf %032d 1\n"})
    install(sandbox.work, {f".venv/bin/{name}": f"#!/bin/sh\ntouch {mark}" for name in ("helper", "sh")})
    sandbox.allow("ok.test", credentials=[
        {"name": "KEY", "from": {"command": ["helper"]}, "hosts": ["ok.test"]}])
    on_path(sandbox, sandbox.work / ".venv/bin", "bin")
    assert sandbox.run("true").returncode == 0
    (sandbox.home / "bin/helper").unlink()
    assert "a folder that the task can write" in sandbox.run("true").stderr and not mark.exists()


@pytest.mark.parametrize("review", [[], ["--review"]], ids=["applied", "staged"])
def test_a_new_virtual_environment_can_name_only_a_python_that_the_task_saw(sandbox, review):
    install(sandbox.home, {"other/.venv/pyvenv.cfg": "", "other/.venv/bin/python": "#!/bin/sh\n",
                           "other/.venv/lib/private.py": SECRET,
                           "python/bin/python": "#!/bin/sh\n", "python/lib/os.py": ""})
    on_path(sandbox, sandbox.work / ".venv/bin", "python/bin")
    sandbox.run("sh", "-c", f"""mkdir -p .venv/bin seen/bin; touch .venv/pyvenv.cfg
                                ln -s {sandbox.home}/other/.venv/bin/python .venv/bin
                                ln -s {sandbox.home}/python/bin/python seen/bin""", flags=review)
    if review:
        sandbox.changes("apply")
    assert (sandbox.work / "seen/bin/python").is_symlink()
    assert found_secrets(sandbox) == []
