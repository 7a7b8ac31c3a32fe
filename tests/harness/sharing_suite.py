"""A run's task and its MCP server share their files. These tests hold on every back end."""
import json
import os
import shutil

from . import fresh_github_token, stdio_server
from .mcp import pin
from .sandbox_suite import write

URL = "http://bailiff.internal/mcp/mock"
PINS = {tool["name"]: {"tier": "read", "sha256": pin(tool)} for tool in stdio_server.TOOLS[:-1]}
CLIENT = r"""
post() { curl -sS -H 'Content-Type: application/json' -d '{"jsonrpc": "2.0", '"$1}" URL; }
server() {
    test -e /tmp/opening || {
        post '"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}'
        post '"id": 1, "method": "tools/list"'
    } >/tmp/opening
    call='"name": "shell", "arguments": {"text": "'"$1"'"}'
    answer=$(post '"id": 2, "method": "tools/call", "params": {'"$call}")
    case $answer in *'"text":'*) ;; *) cat /tmp/opening >&2; echo "$answer" >&2; exit 1; esac
    printf %b "$(printf %s "$answer" | sed 's/.*"text": *"\(.*\)"}].*/\1/')"
}
""".replace("URL", URL)


def mock(*mounts, script=stdio_server.__file__, **more):
    return {"mock": {"command": ["/usr/bin/python3", "-S", "/mock/server.py"],
                     "mounts": [f"{script}:/mock/server.py", *mounts], **more}}


def mock_beside(sandbox, *mounts, **more):
    """With a copy of the script, which any user can read."""
    return mock(*mounts, script=shutil.copy(stdio_server.__file__, sandbox.folder), **more)


def with_server(sandbox, script, **options):
    """In the task's script, `server LINE` prints what a line of shell does in the server's sandbox."""
    return sandbox.shell(CLIENT + script, **options)


class SharingSuite:
    def test_a_server_and_its_task_work_on_the_same_files(self, sandbox):
        before = {"notes": "old\n", "gone": "", "src/deep/a": "a\n"}
        write(sandbox.work, before)
        sandbox.allow(mcp_servers=mock_beside(sandbox, f"{sandbox.work}:/data:rw"), tools=PINS)
        done = with_server(sandbox, """
            server 'cd /data; cat notes; echo echo built >build; chmod +x build; rm gone; mv src lib; ls new'
            ./build; cat lib/deep/a; test ! -e gone
            echo one >draft; mv draft notes; touch new; rm -r lib; echo file >lib; seq 99999 >long
            server 'cd /data; ls; cat lib; echo two >>notes; cp long copy; ln -s notes link; cat link'
            cmp long copy; echo three >>link; git init -q; rm long copy
            server 'cd /data; git add -A; git -c user.name=A -c user.email=a@a.test commit -qm Shared'
            git log --format=%s; git status --short""")
        lines = done.stdout.splitlines()
        assert "No such file" in lines.pop(1)
        assert lines == "old built a build lib long new notes file one two Shared".split()
        assert (sandbox.work / "notes").read_text() == "one\ntwo\nthree\n" and not sandbox.leftovers()
        assert len(os.listdir(sandbox.state / "changes")) == 1
        assert {"build", "new"} <= {each["path"] for each in
                                    json.loads(sandbox.changes("list", "--json").stdout)["changes"]}
        assert sandbox.changes("undo").returncode == 0 and not (sandbox.work / "build").exists()
        assert {path: (sandbox.work / path).read_text() for path in before} == before

    def test_shared_files_carry_no_secret_and_lead_nowhere_else(self, sandbox):
        token, key = fresh_github_token(), fresh_github_token()
        write(sandbox.work, {".env": f"TOKEN={token}\n", "key": key, "docs/page": "", "one": "1\n"})
        write(sandbox.folder, {"private/diary": "dear diary\n"})
        mounts = [f"{sandbox.work}:/data:rw", f"{sandbox.work}/docs:/docs", f"{sandbox.work}/one:/one:rw",
                  f"{sandbox.folder}/private:/private"]
        credential = {"name": "KEY", "from": {"file": str(sandbox.work / "key")}, "hosts": ["ok.test"]}
        sandbox.allow("ok.test", credentials=[credential], tools=PINS,
                      mcp_servers=mock_beside(sandbox, *mounts, share_files=True))
        done = with_server(sandbox, """
            ln -s /private/diary absolute; ln -s ../private/diary relative; ln -s .. docs/up
            ln -s docs/up/../private/diary twice; ln -s /usr/bin/true tool; mkfifo pipe || true
            echo fresh >docs/page
            server 'cd /data; rev .env >seen; cat key absolute relative twice pipe; mkfifo own'
            server 'cat /docs/page; touch /docs/new /docs/page; /data/tool && echo 2 >>/one'
            rev seen | cmp - .env; cat one; test ! -e own; test ! -e docs/new; rm -f pipe""")
        assert done.stdout.count("Permission denied") == 3 and done.stdout.count("No such file") == 2
        assert done.stdout.count("Read-only") == 2 and "fresh\n" in done.stdout
        assert done.stdout.endswith("1\n2\n") and "dear" not in done.stdout and key not in done.stdout
        assert token[::-1] not in (sandbox.work / "seen").read_text()
        assert (sandbox.work / ".env").read_text() == f"TOKEN={token}\n"
