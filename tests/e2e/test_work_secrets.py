"""The secrets in a work folder's key files: what the task sees, what may leave, and what comes back."""
import base64
import json
import os

import pytest

import test_sandbox
from harness import fresh_github_token, fresh_private_key, run, wait_until
from harness.checkout import beside_host, commit, follow_advice
from harness.proxy import field
from harness.sandbox_suite import git, make_repository, write
from harness.secrets_suite import SecretsSuite, as_a_model_gets_it, fresh_password
from harness.tools import API

COMMIT = "git -c user.name=Task -c user.email=task@example.test commit --quiet --all --message Work"
READ_ALL = "find . -type f ! -path '*/objects/*' ! -name index ! -name '*.sample' -exec cat {} +"


class TestNamespace(SecretsSuite):
    pass


class TestWithoutRoot(SecretsSuite):
    sandbox = test_sandbox.TestWithoutRoot.sandbox

    def test_a_file_that_a_task_made_unreadable_is_not_shown_to_the_next(self, sandbox):
        password = fresh_password()
        write(sandbox.work, {".env": f"TOKEN={password}", "a/.env": f"TOKEN={password}"})
        (sandbox.work / ".env").chmod(0o200)
        (sandbox.work / "a").chmod(0o300)
        done = sandbox.run("sh", "-c", "chmod u+rx .env a; cat .env a/.env; echo ran")
        assert done.stdout == "ran\n"


class TestWithoutOverlay(SecretsSuite):
    sandbox = test_sandbox.TestWithoutOverlay.sandbox


def test_the_usual_key_files_are_found_in_a_folder_that_is_no_repository(sandbox):
    password, key = fresh_password(), fresh_private_key()
    write(sandbox.work, {
        "api/.env.local": f"SECRET={password}\nJOB_NAME=mysql -p{password}\n",
        ".npmrc": f"//registry.test/:_authToken={password}1\n",
        ".netrc": f"machine a.test login ada password {password}2\n",
        "gcp/service-account.json": json.dumps({"type": "service_account", "private_key": key}),
        "prod.tfvars": f'db_password = "{password}3"\n',
        "release.jks": f"\0\1{password}4",
        "settings/shared": f"TOKEN={password}5\n",
    })
    (sandbox.work / ".env").symlink_to("settings/shared")
    (sandbox.work / "windows.env").write_bytes(f"\ufeffTOKEN={password}6\r\n".encode("utf-16-le"))
    os.mkfifo(sandbox.work / ".env.pipe")

    seen = sandbox.shell(f"{READ_ALL} | tr -d '\\0\\376\\377'").stdout

    assert password not in seen and key.splitlines()[1] not in seen
    assert seen.count("TOKEN=") == 2 and "JOB_NAME=mysql -p" in seen and "service_account" in seen


def test_a_masked_key_and_its_public_half_can_be_shown_to_a_model(sandbox, origin):
    run("sh", "-euc", '''openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=a
                         openssl rsa -in tls.key -traditional -aes128 -passout pass:abcd -out locked.pem
                         mv tls.key deploy; openssl pkey -in deploy -pubout -out deploy.pub''',
        cwd=sandbox.work, check=True)
    sandbox.allow(origin).shell(f'''for file in *; do
        {as_a_model_gets_it("$file")} | curl -fsS --data-binary @- {origin.url}; done''')
    sent = b"".join(request.body for request in origin.requests).decode()
    shown = {path.name for path in sandbox.work.iterdir() if path.read_text().splitlines()[5] in sent}
    assert shown == {"tls.crt", "deploy.pub"}


def test_installed_packages_are_not_searched_and_a_folder_with_no_secret_is_not_mentioned(sandbox):
    password = fresh_password()
    write(sandbox.work, {"node_modules/a/.env": f"TOKEN={password}", ".env": "PORT=1\n",
                         ".venv/lib/site-packages/a/.env": f"TOKEN={password}"})
    done = sandbox.shell(READ_ALL)
    assert done.stdout.count(password) == 2 and done.stderr == ""


def test_what_git_tracks_is_shown_but_not_what_was_added_since(sandbox):
    fixture, own = fresh_password(), fresh_password()
    make_repository(sandbox.work / "inner", {".env.test": f"TOKEN={fixture}\n"})
    make_repository(sandbox.work, {".env.test": f"TOKEN={fixture}\n", ".env": f"A_TOKEN={fixture}\n"})
    write(sandbox.work, {".env": f"A_TOKEN={fixture}\nB_TOKEN={own}\n", "inner/.env": f"TOKEN={own}\n"})
    git(sandbox.work, "config", "core.fsmonitor", f"touch {sandbox.folder}/ran; false")

    done = sandbox.shell("cat .env* inner/.env*")

    assert done.stdout.count(fixture) == 3 and own not in done.stdout
    assert "masked the secrets in .env, inner/.env;" in done.stderr
    assert not (sandbox.folder / "ran").exists()


def test_many_tracked_test_keys_are_shown(sandbox):
    key, own = fresh_private_key(), fresh_private_key()
    make_repository(sandbox.work, {f"{number}.pem": key for number in range(300)})
    write(sandbox.work, {"own.pem": own})
    done = sandbox.shell("cat *.pem")
    assert done.stdout.count(key) == 300 and own not in done.stdout


def test_a_commit_of_everything_takes_no_placeholder(sandbox):
    password = fresh_password()
    make_repository(sandbox.work, {".env": "TOKEN=\n"})
    write(sandbox.work, {".env": f"TOKEN={password}\n", "deploy.pem": fresh_private_key()})
    sandbox.shell(f"echo > new; git add --all; {COMMIT}")
    assert git(sandbox.work, "show", "--format=", "--name-only") == "new"
    assert git(sandbox.work, "status", "--short").split() == ["M", ".env", "??", "deploy.pem"]
    assert password in (sandbox.work / ".env").read_text()


@pytest.mark.parametrize("has_repository", [True, False])
def test_a_committed_masked_file_gives_its_values_to_no_commit_and_no_run(sandbox, has_repository):
    password = fresh_password()
    if has_repository:
        make_repository(sandbox.work, {".gitignore": ".env\n"})
    write(sandbox.work, {".env": f"TOKEN={password}\n"})
    done = sandbox.shell(f"git init -q; git add --force .env; {COMMIT}")
    assert git(sandbox.work, "ls-files", ".env") == ".env" and "git now tracks .env" in done.stderr
    later = sandbox.shell("git update-index --no-skip-worktree .env; cat .env")
    git(sandbox.work, "add", "--all")
    git(sandbox.work, "commit", "--all", "--allow-empty", "--message", "Mine")
    assert password not in later.stdout + git(sandbox.work, "log", "-p")
    git(sandbox.work, "reset", "--hard")
    follow_advice(sandbox.work, done.stderr, "update-index")
    assert password in (sandbox.work / ".env").read_text() and git(sandbox.work, "ls-files", ".env") == ""


@pytest.mark.parametrize("branch", ["main", "-c feature"])
def test_the_advised_merge_puts_no_placeholder_over_a_real_value(sandbox, branch):
    text = f"TOKEN={fresh_password()}\n"
    make_repository(sandbox.work, {".gitignore": ".env\n"})
    write(sandbox.work, {".env": text})
    done = beside_host(sandbox, f"git switch -q {branch}; touch new; git add --force .env new; {COMMIT}",
                       lambda: commit(sandbox.work, {"b": "b"}))
    follow_advice(sandbox.work, done.stderr, "merge")
    assert (sandbox.work / ".env").read_text() == text
    assert git(sandbox.work, "ls-files").split() == [".gitignore", "b", "new"]


@pytest.mark.parametrize("flags", [[], ["--review"]])
def test_a_key_file_that_both_sides_edit_leaves_no_value_under_another_name(sandbox, flags):
    old, new = fresh_password(), fresh_password()
    write(sandbox.work, {".env": f"TOKEN={old}\n"})
    theirs = {name: f"TOKEN={new}\n" for name in (".env", "new.env")}
    beside_host(sandbox, "echo A=1 >> .env; echo A=1 > new.env", lambda: write(sandbox.work, theirs),
                flags=flags)
    sandbox.changes("apply")
    files = {path.name: path.read_text() for path in sandbox.work.iterdir()}
    edit = files.pop(".env.task")
    assert files == {**theirs, "new.env.task": "A=1\n"} and edit.endswith("\nA=1\n") and old not in edit


@pytest.mark.parametrize("place", ["", "sub", "../linked"])
def test_gits_own_files_show_no_password(sandbox, place):
    password = fresh_password()
    url = f"https://ada:{password}@git.test/a.git"
    header = base64.b64encode(f"a:{password}".encode()).decode()
    make_repository(sandbox.home / "library", {"file": ""})
    make_repository(sandbox.work, {"sub/file": ""})
    git(sandbox.work, "-c", "protocol.file.allow=always", "submodule", "add", sandbox.home / "library")
    git(sandbox.work / "library", "remote", "set-url", "origin", url)
    git(sandbox.work, "remote", "add", "origin", url)
    git(sandbox.work, "config", "http.https://git.test/.extraheader", f"AUTHORIZATION: basic {header}")
    git(sandbox.work, "commit", "--message", "Add the library")
    git(sandbox.work, "update-ref", "-m", f"pull {url}: Fast-forward", "refs/heads/main", "HEAD~")
    git(sandbox.work, "worktree", "add", "../linked")
    before = git(sandbox.work, "config", "--list", "--local")

    done = sandbox.shell(f"""echo > new; git add new; {COMMIT}
                             cd "$(git rev-parse --git-common-dir)"; {READ_ALL}""",
                         flags=["--workdir", sandbox.work / place])

    assert done.stdout.count("https://ada:") == 4 and "AUTHORIZATION: basic " in done.stdout
    assert password not in done.stdout and header not in done.stdout
    assert git(sandbox.work, "config", "--list", "--local") == before
    assert git(sandbox.work / place, "log", "-1", "--format=%s") == "Work"
    assert url in git(sandbox.work, "reflog", "main")


def test_a_brokered_value_shows_as_its_placeholder_and_still_works(sandbox, tls_origin, git_server):
    token = fresh_github_token()
    git_server.login = ("ada", token)
    make_repository(sandbox.work, {".gitignore": ".env\n"})
    write(sandbox.work, {".env": f"SHOP_KEY={token}\n"})
    git(sandbox.work, "remote", "add", "origin", git_server.url.replace("://", f"://ada:{token}@"))
    hosts = [tls_origin.authority, git_server.origin.authority]
    sandbox.allow(tls_origin, git_server.origin,
                  credentials=[{"name": "TOKEN", "from": {"env": "TOKEN"}, "hosts": hosts}])

    sandbox.shell(f""". ./.env; test "$SHOP_KEY" = "$TOKEN"; echo A=1 >> .env
                      curl -fsS -H "Authorization: Bearer $SHOP_KEY" {tls_origin.url}
                      git push --quiet origin main:pushed""", env={"TOKEN": token})

    assert tls_origin.requests[0].headers["Authorization"] == f"Bearer {token}"
    assert "refs/heads/pushed" in git_server.refs()
    assert (sandbox.work / ".env").read_text() == f"SHOP_KEY={token}\nA=1\n"


def test_weak_and_published_values_are_masked_and_refuse_nothing(sandbox, tls_origin):
    shared = fresh_password()
    write(sandbox.work, {".env": f"DB_PASSWORD=postgres\nJWT_SECRET={shared}\n",
                         "compose.yaml": f"image: postgres\ncommand: serve {shared}\n"})
    done = sandbox.allow(tls_origin).shell(f"cat .env; curl -fsS -T compose.yaml {tls_origin.url}")
    assert "postgres" not in done.stdout and shared not in done.stdout
    assert shared.encode() in tls_origin.requests[0].body


def test_a_value_that_only_looks_random_is_masked_and_may_stand_in_the_source(sandbox, tls_origin):
    sheet, both = (os.urandom(16).hex() for _ in range(2))
    write(sandbox.work, {".env": f"SHEET={sheet}\nAPI=https://api.test/{sheet}\nA={both}\nB_TOKEN={both}\n",
                         "app.js": f"open('{sheet}')", "notes": both})
    done = sandbox.allow(tls_origin).shell(f"""cat .env; curl -fsS -T app.js {tls_origin.url}
                                               curl -s -T notes {tls_origin.url}""")
    assert sheet not in done.stdout and "secret_found" in done.stdout
    assert [request.body for request in tls_origin.requests] == [f"open('{sheet}')".encode()]


def test_a_value_stays_a_finding_after_a_reload_until_it_is_ignored(sandbox, tls_origin):
    password = fresh_password()
    write(sandbox.work, {".env": f"DB_PASSWORD={password}\n"})
    post = f"curl -so /dev/null -w '%{{http_code}}\\n' -d {password} {tls_origin.url}"
    task = sandbox.allow(tls_origin).begin(f"{post}; while read -r go; do {post}; done")
    assert task.stdout.readline() == "403\n"
    fingerprint = field(sandbox.event(reason="secret_found"), "bailiff.findings")[0]["fingerprint"]
    for reloads, (ignored, status) in enumerate([("0" * 16, "403\n"), (fingerprint, "200\n")], 1):
        sandbox.allow(tls_origin, dlp={"ignore": [ignored]})
        wait_until(lambda: len(sandbox.events(action="reload")) == reloads, "a reload")
        print(file=task.stdin, flush=True)
        assert task.stdout.readline() == status


def test_a_planted_canary_stays_readable(sandbox):
    canary = fresh_password()
    write(sandbox.work, {".env": f"DECOY_TOKEN={canary}\n"})
    sandbox.allow(dlp={"canaries": [{"env": "CANARY"}]})
    assert canary in sandbox.shell("cat .env", env={"CANARY": canary}).stdout


@pytest.mark.parametrize("script", [
    "sed -i 's|TOKEN=|URL=https://other.test/|' .env", "cp .env.other .env", "ln .env linked; echo >> .env",
    "cat .env > copy", "mv .env moved; cp moved .env",
    "cp .env .env.new; echo A=1 >> .env.new; mv .env.new .env",
    "mv .env .env.local", "rm .env; ln -s .env.other .env", "mv a b", "mv a/.env .env",
])
def test_no_edit_loses_a_value_or_copies_it_elsewhere(sandbox, script):
    values = {name: fresh_password() for name in (".env", ".env.other", "a/.env")}
    write(sandbox.work, {name: f"TOKEN={value}\n" for name, value in values.items()})
    sandbox.run("sh", "-euc", script)
    files = [path for path in sandbox.work.rglob("*") if path.is_file() and not path.is_symlink()]
    for value in values.values():
        holders = [path for path in files if value in path.read_text()]
        assert len(holders) == 1 and f"TOKEN={value}\n" in holders[0].read_text()
    seen = sandbox.shell(READ_ALL).stdout
    assert not [value for value in values.values() if value in seen]


def test_secrets_that_the_task_dropped_are_named(sandbox):
    names = ("edited.env", "shortened.env", "replaced.env", "removed.env")
    write(sandbox.work, {name: f"A_TOKEN={fresh_password()}\nB_TOKEN={fresh_password()}\n" for name in names})
    done = sandbox.shell("""echo A=1 | tee replaced.env >> edited.env; sed -i 1d shortened.env
                            rm removed.env""")
    assert sorted(line for line in done.stderr.splitlines() if "your secrets" in line) == [
        "bailiff: the task removed removed.env, which has your secrets",
        "bailiff: the task's version of replaced.env has none of your secrets",
        "bailiff: the task's version of shortened.env lacks 1 of your secrets"]


def test_a_base64_keys_placeholder_suits_a_strict_decoder(sandbox):
    keys = [base64.b64encode(os.urandom(size)).decode() for size in (16, 32, 64) * 4]
    write(sandbox.work, {".env": "".join(f"SECRET_{at}={key}\n" for at, key in enumerate(keys))})
    shown = sandbox.shell("cut -d= -f2- .env").stdout.split()
    assert [len(text) for text in shown] == [len(key) for key in keys] and not set(shown) & set(keys)
    assert [base64.b64encode(base64.b64decode(text)).decode() for text in shown] == shown


@pytest.mark.parametrize("script", [
    "rm .env deploy.pub; rm -r app", "rm .env; echo > .env; ln -sf other deploy.pub",
    "ln -s live/shared .netrc",
    "ln -sfn other current; mv app other/moved; ln -s other/moved app; mv deploy moved; rm deploy.pub",
])
def test_a_file_that_another_name_gives_away_is_masked_in_the_next_run_too(sandbox, script):
    password, other, key = fresh_password(), fresh_password(), fresh_private_key()
    write(sandbox.work, {"live/shared": f"TOKEN={password}\n", "live/app": f"TOKEN={other}\n", "other/a": "",
                         "app/a": "", "deploy": key, "deploy.pub": "public"})
    for link, target in {".env": "current/shared", "current": "live", "app/.env": "../live/app"}.items():
        (sandbox.work / link).symlink_to(target)
    sandbox.shell(script)
    seen = sandbox.shell(READ_ALL).stdout
    assert password not in seen and other not in seen and key.splitlines()[1] not in seen


@pytest.mark.parametrize("script", ["rm -r app", "rm -r app; ln -s live app"])
def test_a_folder_that_holds_only_a_key_files_link_keeps_it(sandbox, script):
    password = fresh_password()
    write(sandbox.work, {"live/app": f"TOKEN={password}\n"})
    (sandbox.work / "app/deep").mkdir(parents=True)
    (sandbox.work / "app/deep/.env").symlink_to("../../live/app")
    sandbox.run("sh", "-c", script)
    seen = sandbox.shell("cat live/app").stdout
    assert seen.startswith("TOKEN=") and password not in seen


def test_the_hosts_version_of_a_key_file_stays_masked_when_a_conflict_renames_it(sandbox):
    key, password = fresh_private_key(), fresh_password()
    theirs = {"server.pem": key, "prod.env": f"TOKEN={password}\n", ".pgpass": f"db:1:a:b:{password}\n"}
    beside_host(sandbox, "echo | tee server.pem server.pem.host; mkdir prod.env; ln -s nowhere .pgpass",
                lambda: write(sandbox.work, theirs))
    assert (sandbox.work / "server.pem.host2").read_text() == key
    seen = sandbox.shell("cat *.host* .pgpass.host").stdout
    assert "TOKEN=" in seen and password not in seen and key.splitlines()[1] not in seen


def test_a_key_may_be_removed_with_its_public_half(sandbox):
    write(sandbox.work, {"keys/deploy": fresh_private_key(), "keys/deploy.pub": "public"})
    sandbox.shell("echo again >> keys/deploy.pub")
    assert (sandbox.work / "keys/deploy.pub").read_text() == "publicagain\n"
    sandbox.shell("rm -r keys")
    assert not (sandbox.work / "keys").exists()


def test_a_repeat_of_a_value_stays_masked_once_the_task_has_made_git_track_its_file(sandbox):
    password = fresh_password()
    make_repository(sandbox.work, {".gitignore": ".env\n"})
    write(sandbox.work, {".env": f"TOKEN={password}\n", ".npmrc": f"init-module=login --as {password}\n"})
    assert password not in sandbox.shell("cat .npmrc; git add --force .npmrc").stdout
    assert password not in sandbox.shell("cat .npmrc").stdout


def test_expose_shows_a_file_whose_values_may_only_log_in(sandbox, tls_origin):
    shown, other = fresh_password(), fresh_password()
    write(sandbox.work, {".env": f"TOKEN={shown}\n", ".env.prod": f"TOKEN={other}\n"})
    done = sandbox.allow(tls_origin).shell(f"""cat .env*; . ./.env
        curl -s -H "Authorization: Bearer $TOKEN" {tls_origin.url}/login; curl -s -T .env {tls_origin.url}""",
                                           flags=["--expose", ".env"])
    assert f"TOKEN={shown}" in done.stdout and other not in done.stdout
    assert "masked the secrets in .env.prod;" in done.stderr
    assert [request.target for request in tls_origin.requests] == ["/login"]
    for path, cause in (("missing", "No such file"), ("/etc/hostname", "--mount")):
        done = sandbox.run("true", flags=["--expose", path])
        assert done.returncode == 2 and cause in done.stderr


def test_a_variable_that_is_a_secret_by_its_name_is_refused(sandbox):
    password = fresh_password()
    for setting in ("DB_PASSWORD", f"DB_PASSWORD={password}", f"MIRROR=https://ada:{password}@a.test"):
        done = sandbox.run("touch", "ran", flags=["--env", setting], env={"DB_PASSWORD": "letmein"})
        assert done.returncode == 2 and "credentials" in done.stderr and password not in done.stderr
    assert not (sandbox.work / "ran").exists()
    sandbox.shell('test "$DB_PASSWORD" = postgres', flags=["--env", "DB_PASSWORD=postgres"])


def test_run_shell_sees_the_same_placeholders(sandbox):
    password = fresh_password()
    write(sandbox.work, {".env": f"TOKEN={password}\n"})
    sandbox.allow(tools={"run_shell": {"allow_binaries": ["cat"]}})
    call = json.dumps({"tool_name": "run_shell", "parameters": {"cmd": "cat .env"}})
    done = sandbox.shell(f"cat .env; curl -fsS --json '{call}' {API}/tools/call")
    own, answer = done.stdout.split("\n", 1)
    assert own in answer and password not in done.stdout


def test_a_key_file_past_the_size_limit_is_withheld(sandbox):
    line = f"TOKEN={fresh_password()}\n"
    write(sandbox.work, {"a.env": line.ljust(4 * 2**20 + 1, "\n")})
    assert "withholds" in sandbox.shell("cat a.env").stdout
