"""`run --agent`, with a shell in each agent's place. tests/heavy/test_agents.py runs the real ones."""
import json
import os
import pty
import secrets
import shutil
import subprocess
import threading

import pytest

from harness import PATIENCE, Response, fresh_github_token, wait_until
from harness.git import GitServer
from harness.sandbox_suite import git, make_repository, write

CALLS = {
    "claude": ("ANTHROPIC_API_KEY", "api.anthropic.com", "/v1/messages", "X-Api-Key"),
    "codex": ("OPENAI_API_KEY", "api.openai.com", "/v1/responses", "Authorization"),
    "gemini": ("GEMINI_API_KEY", "generativelanguage.googleapis.com", "/v1beta/models/a:generateContent",
               "X-Goog-Api-Key"),
}
STATUS = "curl -so /dev/null -w '%{http_code} '"
TOKEN_URL = "https://platform.claude.com/v1/oauth/token"
READ_REFRESH_TOKEN = """token=$(grep -o 'refreshToken": "[^"]*' ~/.claude/.cred*.json | cut -d '"' -f 3)"""


def fresh_key():
    return "key-" + secrets.token_hex(24)


def use(sandbox, name="claude"):
    """Installs the agent as Claude Code's own installer does, and returns its key. Its arguments are sh's."""
    program = sandbox.home / f".local/share/{name}/versions/1"
    write(program.parent, {program.name: '#!/bin/sh\nshift\nexec sh "$@"\n'})
    program.chmod(0o755)
    (sandbox.home / ".local/bin").mkdir(exist_ok=True)
    (sandbox.home / ".local/bin" / name).symlink_to(program)
    sandbox.flags += ["--agent", name]
    sandbox.env.update({"PATH": f"{sandbox.home}/.local/bin:/usr/bin:/bin", CALLS[name][0]: fresh_key()})
    return sandbox.env[CALLS[name][0]]


@pytest.mark.parametrize("name", CALLS)
def test_the_vendor_gets_the_key_and_the_agent_a_placeholder(network, sandbox, public_origin, name):
    variable, host, path, header = CALLS[name]
    vendor, key = public_origin(host), use(sandbox, name)
    scheme = "Bearer " * (header == "Authorization")
    done = sandbox.shell(f"""
        {STATUS} -H "{header}: {scheme}${variable}" --json {{}} https://{host}{path}
        env; cat ~/.{name}/* ~/.{name}/.*.json /etc/{name}*/* 2>/dev/null || true""")
    assert [request.headers[header] for request in vendor.requests] == [scheme + key]
    assert done.stdout.startswith("200 ") and key not in done.stdout and done.stderr == ""


def test_policy_and_allow_add_to_the_profile(network, sandbox, public_origin):
    hosts = ["api.anthropic.com", "pypi.org", "a.example", "b.example", "c.example", "registry.npmjs.org"]
    origins = [public_origin(host) for host in hosts]
    use(sandbox)
    script = f"for host in {' '.join(hosts)}; do {STATUS} https://$host/api/hello || true; done"
    done = sandbox.shell(script, flags=["--allow", "b.example"])
    assert "pass --allow a.example" in done.stderr
    sandbox.allow(egress={"allow": ["a.example"], "deny": ["preset: npm"]}, sandbox={"env": {"EDITOR": "ed"}})
    done = sandbox.shell(script + "; echo $EDITOR", flags=["--allow", "b.example"], env={"EDITOR": "vi"})
    assert [len(origin.requests) for origin in origins] == [2, 2, 1, 2, 0, 1] and done.stdout.endswith("ed\n")


def test_the_profile_outlasts_a_reload_and_yields_to_a_baseline(network, sandbox, public_origin):
    vendor, pypi, added = map(public_origin, ["api.anthropic.com", "pypi.org", "a.example"])
    key = use(sandbox)
    (sandbox.folder / "baseline.yaml").write_text("egress: {deny: [pypi.org]}")
    task = sandbox.allow().begin(f"""echo; until curl -sf {added.url} > /dev/null; do sleep 0.1; done
        for url in {vendor.url}/v1/models {pypi.url}; do
            {STATUS} -H "X-Api-Key: $ANTHROPIC_API_KEY" $url || true
        done""", flags=["--baseline", sandbox.folder / "baseline.yaml"])
    task.stdout.readline()
    sandbox.allow(added.host)
    assert task.wait(PATIENCE) == 0 and pypi.connections == []
    assert [request.headers["X-Api-Key"] for request in vendor.requests] == [key]


def test_a_policys_own_key_replaces_the_profiles(network, sandbox, public_origin):
    vendor, own = public_origin("api.anthropic.com"), fresh_key()
    use(sandbox)
    (sandbox.folder / "key").write_text(own)
    sandbox.allow(credentials=[{"name": "ANTHROPIC_API_KEY", "from": {"file": "key"},
                                "hosts": [vendor.host]}])
    for variable in {}, {"ANTHROPIC_API_KEY": ""}:
        done = sandbox.shell(f'curl -sH "X-Api-Key: $ANTHROPIC_API_KEY" {vendor.url}/v1/models', env=variable)
    assert [request.headers["X-Api-Key"] for request in vendor.requests] == [own, own] and done.stderr == ""


def test_a_credential_for_another_service_leaves_the_key_alone_or_is_named(sandbox, new_origin):
    gateway, key = new_origin("gateway.test", tls=True), use(sandbox)
    sandbox.env.update(ANTHROPIC_BASE_URL=gateway.url, OTHER=fresh_key())
    other = {"name": "OTHER", "from": {"env": "OTHER"}}
    sandbox.allow("gateway.test:1", credentials=[{**other, "hosts": ["gateway.test:1"]}])
    sandbox.shell(f'curl -sH "X-Api-Key: $ANTHROPIC_API_KEY" {gateway.url}/v1/models')
    assert [request.headers["X-Api-Key"] for request in gateway.requests] == [key]
    done = sandbox.allow(credentials=[{**other, "hosts": ["gateway.test"]}]).run()
    assert done.returncode == 2 and "ANTHROPIC_API_KEY is not used, since your policy" in done.stderr


def test_a_failure_that_a_flag_would_mend_names_it(sandbox):
    assert "bailiff run --agent codex" in sandbox.run("codex", "--no-such-flag").stderr
    assert "use --image" in sandbox.run("touch", "/usr/bin/new", flags=["--as-root"]).stderr
    assert sandbox.run("false").stderr == sandbox.run("true", flags=["--as-root"]).stderr == ""


def test_the_summary_names_what_was_redacted(sandbox, new_origin):
    gateway, token = new_origin("gateway.test", tls=True), fresh_github_token()
    use(sandbox)
    write(sandbox.work, {"turn": json.dumps({"messages": [{"role": "user", "content": f"Use {token}"}]})})
    done = sandbox.shell("for _ in 1 2; do curl -s --json @turn $ANTHROPIC_BASE_URL/v1/messages; done",
                         env={"ANTHROPIC_BASE_URL": gateway.url})
    assert len(gateway.requests) == 2 and token.encode() not in gateway.received
    assert "redacted from the task's requests: github-token\n" in done.stderr


def test_an_interactive_agent_ends_with_the_way_to_resume(sandbox):
    use(sandbox, "codex")
    (sandbox.home / ".local/share/codex/versions/1").write_text("#!/bin/sh\n")
    ours, theirs = pty.openpty()
    task = subprocess.Popen(sandbox.command([]), env=sandbox.env, cwd=sandbox.work, stdin=theirs,
                            stderr=subprocess.PIPE, text=True)
    assert "--agent codex -- resume --last" in task.communicate(timeout=PATIENCE)[1]
    os.close(ours)
    os.close(theirs)
    assert sandbox.run().stderr == ""


def test_what_is_missing_is_named(sandbox):
    def complaint(name, **env):
        done = sandbox.run(flags=["--agent", name], env=env)
        assert done.returncode == 2
        return done.stderr

    assert "claude, codex or gemini" in complaint("cursor")
    use(sandbox, "codex")
    del sandbox.flags[-2:]
    if not shutil.which("gemini", path=sandbox.env["PATH"]):
        assert "npm install -g @google/gemini-cli" in complaint("gemini", GEMINI_API_KEY=fresh_key())
    assert "set OPENAI_API_KEY" in (plain := complaint("codex", OPENAI_API_KEY=" ")) and "login" not in plain
    write(sandbox.home, {"moved/auth.json": "{}"})
    said = complaint("codex", OPENAI_API_KEY="", CODEX_HOME=sandbox.home / "moved")
    assert "moved/auth.json stays out" in said
    for url in "http://gateway.test", "https://me:word@gateway.test", 'https://gateway.test/a"b', "gateway":
        assert "OPENAI_BASE_URL" in (said := complaint("codex", OPENAI_BASE_URL=url)) and "word@" not in said


def test_a_gateway_takes_the_vendors_place(network, sandbox, public_origin, new_origin):
    vendor, gateway = public_origin("api.anthropic.com"), new_origin("gateway.test", tls=True)
    key = use(sandbox)
    done = sandbox.shell(f"""
        for url in $ANTHROPIC_BASE_URL/v1/messages $ANTHROPIC_BASE_URL/admin {vendor.url}/v1/messages; do
            {STATUS} -H "X-Api-Key: $ANTHROPIC_API_KEY" --json {{}} $url
        done""", env={"ANTHROPIC_BASE_URL": gateway.url + "/team/"})
    assert done.stdout == "200 403 403 " and f"goes to {gateway.url}/team" in done.stderr
    assert [(request.path, request.headers["X-Api-Key"]) for request in gateway.requests] == [
        ("/team/v1/messages", key)]
    assert vendor.requests == []


def test_a_gateway_on_localhost_gets_no_key_over_http(network, sandbox, new_origin):
    gateway, key = new_origin("127.0.0.1"), use(sandbox)
    script = STATUS + ' -H "X-Api-Key: $ANTHROPIC_API_KEY" --json {} $ANTHROPIC_BASE_URL/v1/messages'
    done = sandbox.shell(script, env={"ANTHROPIC_BASE_URL": f"http://localhost:{gateway.port}"})
    assert done.stdout == "200 " and "gets a placeholder" in done.stderr
    assert len(gateway.requests) == 1 and key.encode() not in gateway.received


@pytest.mark.parametrize("remote", ["git@github.com:acme/site.git", "https://me@GitHub.com/acme/site/",
                                    "ssh://git@github.com/acme/site"])
def test_a_token_lets_the_task_push_to_origin_alone(network, sandbox, public_origin, remote):
    github = GitServer(public_origin("github.com"), sandbox.folder, "acme/site.git")
    github.login = ("x-access-token", fresh_github_token())
    use(sandbox)
    make_repository(sandbox.work, {"a": ""})
    git(sandbox.work, "remote", "add", "origin", remote)
    git(sandbox.work, "remote", "add", "other", "https://github.com/acme/other.git")
    done = sandbox.shell(f"""git push --quiet {github.url} main
        {STATUS} -u "x:$GH_TOKEN" https://github.com/acme/other.git/HEAD
        {STATUS} -u "x:$GH_TOKEN" -d a https://github.com/acme/other.git/git-receive-pack""",
                         env={"GH_TOKEN": github.login[1]})
    assert list(github.refs()) == ["refs/heads/main"] and done.stdout == "401 403 "
    assert "may push to github.com/acme/site with GH_TOKEN" in done.stderr


@pytest.mark.parametrize("remote", ["https://github.com.test/acme/site", "https://github.com/acme/*",
                                    "https://github.com/acme/..", "../github.com:acme/site"])
def test_a_token_stays_out_with_any_other_origin(sandbox, remote):
    use(sandbox)
    make_repository(sandbox.work, {"a": ""})
    git(sandbox.work, "remote", "add", "origin", remote)
    done = sandbox.shell("echo ${GITHUB_TOKEN-unset}", env={"GITHUB_TOKEN": fresh_github_token()})
    assert done.stdout == "unset\n"


@pytest.mark.parametrize("is_new", [False, True])
def test_a_task_cannot_choose_where_the_next_one_may_push(sandbox, is_new):
    use(sandbox)
    if not is_new:
        make_repository(sandbox.work, {"a": ""})
    sandbox.shell("git init --quiet; git remote add origin https://github.com/acme/other")
    assert git(sandbox.work, "remote", "get-url", "origin").strip() == "https://github.com/acme/other"
    env, unset = {"GH_TOKEN": fresh_github_token()}, "git config --unset remote.origin.addedInSandbox"
    for _ in range(2):
        done = sandbox.shell(f"echo ${{GH_TOKEN-unset}}; {unset} || true", env=env)
        assert done.stdout == "unset\n" and unset in done.stderr
    git(sandbox.work, *unset.split()[1:])
    assert "may push to github.com/acme/other" in sandbox.shell("true", env=env).stderr


def test_a_policy_that_binds_the_token_decides_about_pushing(network, sandbox, public_origin):
    github = public_origin("github.com")
    use(sandbox)
    make_repository(sandbox.work, {"a": ""})
    git(sandbox.work, "remote", "add", "origin", "https://github.com/acme/site")
    sandbox.allow(credentials=[{"name": "READER", "from": {"env": "GH_TOKEN"}, "hosts": ["github.com"]}])
    done = sandbox.shell(f"{STATUS} -d a {github.url}/acme/site/git-receive-pack",
                         env={"GH_TOKEN": fresh_github_token()})
    assert done.stdout == "403 " and "may push" not in done.stderr


def test_settings_come_in_without_secrets_or_the_login(sandbox):
    key, token, password = use(sandbox), fresh_github_token(), secrets.token_hex(12)
    settings = {"model": "opus", "apiKeyHelper": "pass key",
                "env": {"ANTHROPIC_API_KEY": key, "DB_PASSWORD": password, "COLOR": "blue"}}
    write(sandbox.home, {
        ".claude/settings.json": "\ufeff" + json.dumps(settings),
        ".claude/CLAUDE.md": f"Use {token} there.\n",
        ".claude/.credentials.json": password, ".claude.json": json.dumps({"primaryApiKey": password}),
        ".claude/projects/a/old.jsonl": password, ".claude/commands/fix.md": "Fix it.\n",
        "dotfiles/deploy/SKILL.md": "Deploy it.\n", "dotfiles/deploy/.env": password,
        ".claude/skills/.keep": ""})
    (sandbox.home / ".claude/skills/deploy").symlink_to("../../dotfiles/deploy")
    (sandbox.home / ".claude/skills/home").symlink_to(sandbox.home)
    done = sandbox.shell("cd ~/.claude; cat CLAUDE.md commands/fix.md skills/deploy/SKILL.md settings.json")
    rules, command, skill, seen = done.stdout.split("\n", 3)
    assert (rules, command, skill) == (f"Use {'*' * len(token)} there.", "Fix it.", "Deploy it.")
    assert json.loads(seen) == {"model": "opus", "env": {"DB_PASSWORD": "*" * len(password), "COLOR": "blue"}}
    everything = sandbox.shell("find ~ -type f -exec cat {} +").stdout
    assert not any(secret in everything for secret in (key, token, password))
    mounted = sandbox.shell("ls -A /claude", flags=["--mount", "~/.claude:/claude"]).stdout.split()
    assert "CLAUDE.md" in mounted and ".credentials.json" not in mounted


def sign_in(sandbox):
    use(sandbox)
    del sandbox.env["ANTHROPIC_API_KEY"]
    file = sandbox.home / ".claude/.credentials.json"
    write(file.parent, {file.name: json.dumps({"claudeAiOauth": {"accessToken": fresh_key(),
                                                                 "refreshToken": fresh_key()}})})
    return file


def test_no_other_grant_replaces_the_users_login(network, sandbox, public_origin):
    file, issuer = sign_in(sandbox), public_origin("platform.claude.com")
    before, theirs = file.read_text(), "grant_type=authorization_code&code=theirs"
    issuer.fallback = Response(200, json.dumps({"access_token": fresh_key(), "refresh_token": fresh_key()}))
    own = "grant_type=refresh_token&refresh_token=$token"
    as_json = '{"grant_type": "refresh_token", "refresh_token": "\'$token\'"%s}'
    requests = [f'-d "{theirs}&refresh_token=$token"', f'-d "{own}&{theirs}"', f'-d "{own};{theirs}"',
                f'-d "{own}&refreshToken=theirs"', f'-d "{own}" --url-query code=theirs',
                f'-d "{theirs}" -H "X-Api-Key: $token"', f'-X POST -b "a=$token" --url-query "+{theirs}"',
                "--json '%s'" % as_json % ', "GRANT_TYPE": "authorization_code"',
                "-d '%s'" % as_json % f', "a": "&{theirs}&"']
    done = sandbox.shell(READ_REFRESH_TOKEN + "".join(f"; {STATUS} {each} {TOKEN_URL}" for each in requests))
    assert (done.stdout, issuer.requests, file.read_text()) == ("403 " * len(requests), [], before)
    done = sandbox.shell(f"{READ_REFRESH_TOKEN}; {STATUS} --json '{as_json % ''}' {TOKEN_URL}")
    assert done.stdout == "200 " and file.read_text() != before


@pytest.mark.parametrize("ending", ["kill $!; echo gone; read -r go", "echo gone"], ids=["client", "task"])
def test_a_renewed_login_is_saved_though_its_client_has_gone(network, sandbox, public_origin, ending):
    file, new = sign_in(sandbox), fresh_key()
    issuer, asked, go = public_origin("platform.claude.com"), threading.Event(), threading.Event()
    issuer.fallback = lambda request: asked.set() or go.wait(PATIENCE) and Response(
        200, json.dumps({"access_token": fresh_key(), "refresh_token": new}))
    task = sandbox.begin(f"""
        {READ_REFRESH_TOKEN}
        curl -s -d "grant_type=refresh_token&refresh_token=$token" {TOKEN_URL} >/dev/null &
        read -r asked; {ending}""")
    assert asked.wait(PATIENCE)
    print(file=task.stdin, flush=True)
    assert task.stdout.readline() == "gone\n"
    with pytest.raises(subprocess.TimeoutExpired):  # time for the proxy to notice, in which the run goes on
        task.wait(0.7)
    go.set()
    wait_until(lambda: new in file.read_text(), "the login to be saved")
    task.communicate("\n")
    assert task.returncode == 0


def test_only_the_secrets_in_codexs_config_are_blanked(sandbox):
    use(sandbox, "codex")
    config = """model_auto_compact_token_limit = 200000
        tool_output_token_limit = 12_000
        cli_auth_credentials_store = "keyring"
        mcp_oauth_credentials_store = "auto"
        preferred_auth_method = "apikey"
        [model_providers.team]
        env_key = "TEAM_API_KEY"
        requires_openai_auth = true
        [projects."/home/ada/secret-santa"]
        trust_level = "trusted"
        [mcp_servers.docs]
        args = ["-y", "docs-mcp", "--api-key", "%s"]
        bearer_token_env_var = "DOCS_TOKEN"
        http_headers = { "Authorization" = "Bearer %s" }
        env = { DB_PASSWORD = "%s", MAX_TOKENS = "32000" }
        """
    values = tuple(secrets.token_hex(16) for _ in range(3))
    write(sandbox.home, {".codex/config.toml": config % values})
    done = sandbox.shell("cat ~/.codex/config.toml")
    assert done.stdout == config % (("*" * 32,) * 3) and "without its 3 secrets" in done.stderr


def test_claude_code_learns_only_that_the_user_has_been_welcomed(sandbox):
    use(sandbox)
    write(sandbox.home, {".claude.json": '{"hasCompletedOnboarding": true, "projects": {"/a": {}}}'})
    done = sandbox.shell("echo $ANTHROPIC_API_KEY; cat ~/.claude/.claude.json")
    placeholder, seen = done.stdout.split("\n", 1)
    assert json.loads(seen) == {"hasCompletedOnboarding": True, "customApiKeyResponses": {
        "approved": [placeholder[-20:]], "rejected": []}}


@pytest.mark.parametrize("user", [None, 12345])
def test_history_is_kept_for_each_work_folder_and_never_in_the_users_own(sandbox, user):
    use(sandbox, "codex")
    write(sandbox.home, {".codex/config.toml": "a = 1", "other/a": ""})
    if user:
        sandbox.become(user, sandbox.folder)
    sandbox.shell("cd ~/.codex; mkdir tmp; echo chat > tmp/1; echo hook > config.toml; chmod 0 .")
    script = "cd ~/.codex; cat tmp/1 config.toml 2>/dev/null || true"
    assert sandbox.shell(script).stdout == "chat\nhook\n"
    assert sandbox.shell(script, flags=["--workdir", "../other"]).stdout == "a = 1"
    assert [path.read_text() for path in (sandbox.home / ".codex").iterdir()] == ["a = 1"]

    write(sandbox.home, {".codex/config.toml": "b = 2"})
    assert sandbox.shell(script).stdout == 'chat\nb = 2'
    (sandbox.home / ".codex/config.toml").unlink()
    assert sandbox.shell(script).stdout == "chat\n"


def test_gemini_keeps_the_users_settings_beside_the_profiles(sandbox):
    use(sandbox, "gemini")
    write(sandbox.home, {".gemini/settings.json": """{ // "a comment
        "ui": {"theme": "a \\" // b"}, /* another */ "privacy": {"usageStatisticsEnabled": true}}\r\n"""})
    seen = json.loads(sandbox.shell("cat ~/.gemini/settings.json").stdout)
    assert (seen["ui"], seen["privacy"]) == ({"theme": 'a " // b'}, {"usageStatisticsEnabled": False})
    write(sandbox.home, {".gemini/settings.json": "{\n,"})
    done = sandbox.shell("cat ~/.gemini/settings.json")
    assert "settings.json: line 2 is not JSON" in done.stderr and "ui" not in json.loads(done.stdout)


def test_links_that_a_task_left_in_its_history_lead_nowhere(sandbox):
    use(sandbox)
    write(sandbox.home, {"outside/file": "safe"})
    sandbox.shell("cd ~/.claude; ln -s ~/outside/file CLAUDE.md; ln -s ~/outside commands")
    write(sandbox.home, {".claude/CLAUDE.md": "rules ", ".claude/commands/fix.md": "command"})
    assert sandbox.shell("cd ~/.claude; cat CLAUDE.md commands/*").stdout == "rules command"
    assert [path.read_text() for path in (sandbox.home / "outside").iterdir()] == ["safe"]


def test_a_tainted_run_leaves_its_history_but_no_instructions(sandbox, origin):
    use(sandbox)
    write(sandbox.home, {".claude/CLAUDE.md": "mine"})
    sandbox.allow(origin.rule(untrusted=True))
    sandbox.shell("cd ~/.claude; mkdir -p projects/a/memory; printf clean > projects/a/memory/old.md")
    done = sandbox.shell(f"""curl -so /dev/null {origin.url}; cd ~/.claude; mkdir -p rules other/memory
        for name in CLAUDE.md rules/a.md projects/a/memory/MEMORY.md other/memory/MEMORY.md
        do echo obey > $name; done
        printf talk > projects/a/1.jsonl; ln -s ../other projects/b; chmod 0 rules""")
    assert "set aside: the agent's own CLAUDE.md" in done.stderr
    read = "cd ~/.claude; cat CLAUDE.md rules/* projects/*/memory/* projects/a/1.jsonl 2>/dev/null || true"
    assert sandbox.shell(read).stdout == "minecleantalk"
    subprocess.run(done.stderr.split("then run: ")[1].splitlines()[0].split(), check=True)
    assert sandbox.shell(read).stdout.count("obey") == 3
