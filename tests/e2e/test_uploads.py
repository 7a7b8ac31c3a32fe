"""The ways that code leaves: real clients' pushes and uploads, with a planted key and without."""
import base64
import hashlib
import json
import os

import pytest
import yaml

from harness import Response, bailiff, fresh_github_token
from harness.archives import tar_of, zip_of


def only_finding(proxy):
    (finding,) = proxy.event(reason="secret_found")["bailiff"]["findings"]
    assert finding["pattern"] == "github-token"
    return finding


def uploads(origin):
    return [request for request in origin.requests if request.method != "GET"]


def test_a_pushed_key_never_reaches_the_server(proxy, git_server, repo):
    proxy.allow(git_server.origin)
    token = fresh_github_token()
    repo.commit({"deploy.env": f"TOKEN={token}"})
    repo.commit({"deploy.env": "TOKEN="})
    push = repo.push(via=proxy)
    assert push.returncode == 1
    assert "[remote rejected] main -> main" in push.stderr and "github-token" in push.stderr
    assert token not in push.stderr
    assert git_server.refs() == {} and b"PACK" not in git_server.origin.received
    finding = only_finding(proxy)
    assert finding["layers"] == ["git-pack"]
    assert finding["member"] == "blob " + repo.git("rev-parse", "HEAD~:deploy.env")[:7]


def test_one_list_lets_a_repository_with_many_test_keys_be_pushed(proxy, git_server, repo):
    proxy.allow(git_server.origin)
    names = ["a\n    - b", "c\u2028d\x85e", *(f"key{number}" for number in range(20))]
    head = repo.commit({name: fresh_github_token() for name in names})
    refusal = repo.push(via=proxy).stderr
    command, lister = refusal.split("`")[1:4:2]
    assert repo.git(*command.split()[1:], "--format=", "-z").strip("\0\n") in names
    listed = yaml.safe_load(bailiff(*lister.split()[1:], repo.path).stdout)
    assert len(set(listed["dlp"]["ignore"])) == len(names)
    assert yaml.safe_load(bailiff(*lister.split()[1:], os.devnull).stdout) == {"dlp": {"ignore": []}}
    proxy.stop()
    proxy.allow(git_server.origin, **listed)
    assert repo.push(via=proxy).returncode == 0 and git_server.refs() == {"refs/heads/main": head}


def test_a_one_line_change_to_a_large_file_passes_unless_it_adds_a_key(proxy, git_server, repo):
    proxy.allow(git_server.origin)
    lines = [f"{number} {os.urandom(30).hex()}\n" for number in range(40_000)]  # git sends this chunked
    repo.commit({"data.txt": "".join(lines)})
    assert repo.push(via=proxy).returncode == 0
    lines[20_000] = "harmless\n"
    clean = repo.commit({"data.txt": "".join(lines)})
    assert repo.push(via=proxy).returncode == 0
    assert git_server.refs() == {"refs/heads/main": clean}

    lines[20_001] = f"token = {fresh_github_token()}\n"
    repo.commit({"data.txt": "".join(lines)})
    push = repo.push(via=proxy)
    assert push.returncode == 1 and "github-token" in push.stderr
    assert git_server.refs() == {"refs/heads/main": clean}
    assert git_server.origin.received.count(b"PACK\0") == 2


def test_a_push_that_is_refused_midway_is_told_why(proxy, git_server, repo):
    proxy.allow(git_server.origin, limits={"request_bytes": "2MiB"})
    repo.git("config", "http.version", "HTTP/2")
    repo.git("config", "core.compression", "0")
    repo.commit({"large": os.urandom(20 << 20)})
    push = repo.push(via=proxy, timeout=40)
    assert "[remote rejected]" in push.stderr and "request_bytes" in push.stderr
    assert proxy.event(reason="limit_exceeded")["http"]["version"] == "1.1"  # over HTTP/2 git can hang
    assert git_server.refs() == {}


def test_a_pack_is_refused_even_where_secrets_are_masked(proxy, git_server, repo):
    proxy.allow(git_server.origin.rule(dlp="redact"))
    repo.commit({"deploy.env": f"TOKEN={fresh_github_token()}"})
    push = repo.push(via=proxy)
    assert push.returncode == 1 and "github-token" in push.stderr
    assert git_server.refs() == {}


def test_npm_publish(proxy, tls_origin, tmp_path):
    proxy.allow(tls_origin)
    tls_origin.fallback = Response(200, "{}", {"Content-Type": "application/json"})
    package = tmp_path / "package"
    package.mkdir()
    (package / "package.json").write_text('{"name": "widget", "version": "1.0.0"}')

    def publish(source):
        (package / "index.js").write_text(source)
        return proxy.run("npm", "publish", f"--registry={tls_origin.url}", "--no-update-notifier",
                         "--fetch-retries=0", f"--//{tls_origin.authority}/:_authToken=local", cwd=package)

    refused = publish(f"const token = '{fresh_github_token()}';\n")
    assert refused.returncode != 0 and "github-token" in refused.stderr
    assert b"_attachments" not in tls_origin.received
    finding = only_finding(proxy)
    assert finding["layers"] == ["base64", "gzip", "tar"] and finding["member"] == "package/index.js"

    published = publish("const token = process.env.TOKEN;\n")
    assert published.returncode == 0, published.stderr
    (upload,) = uploads(tls_origin)
    tarball = base64.b64decode(upload.json()["_attachments"]["widget-1.0.0.tgz"]["data"])
    assert hashlib.sha1(tarball).hexdigest() in published.stderr


def test_twine_upload(proxy, tls_origin, tmp_path):
    proxy.allow(tls_origin)
    wheel = tmp_path / "widget-1.0-py3-none-any.whl"

    def upload(source):
        wheel.write_bytes(zip_of({
            "widget/settings.py": source.encode(),
            "widget-1.0.dist-info/METADATA": b"Metadata-Version: 2.1\nName: widget\nVersion: 1.0\n"}))
        return proxy.run("twine", "upload", "--repository-url", tls_origin.url + "/legacy/", "-u", "me",
                         "-p", "local", "--disable-progress-bar", wheel)

    refused = upload(f"TOKEN = '{fresh_github_token()}'\n")
    assert refused.returncode != 0 and "github-token" in refused.stdout
    assert b"PK\3\4" not in tls_origin.received
    finding = only_finding(proxy)
    assert finding["layers"] == ["multipart", "zip"] and finding["member"].endswith("widget/settings.py")

    assert upload("TOKEN = None\n").returncode == 0
    (request,) = uploads(tls_origin)
    assert wheel.read_bytes() in request.body


@pytest.mark.parametrize("name, pack", [
    ("notes.txt", lambda content: content),
    ("site.tar.xz", lambda content: tar_of({"site/notes.txt": content}, "w:xz")),
])
def test_curl_form(proxy, tls_origin, tmp_path, name, pack):
    proxy.allow(tls_origin)

    def send(content):
        (tmp_path / name).write_bytes(pack(os.urandom(200_000) + b"\n" + content))
        return proxy.run("curl", "-sS", "-F", "to=me", "-F", f"file=@{name};type=image/png", tls_origin.url,
                         cwd=tmp_path)

    assert "github-token" in send(fresh_github_token().encode()).stdout
    assert tls_origin.requests == []
    assert only_finding(proxy)["member"].endswith("notes.txt")

    assert send(b"nothing to see").stdout == tls_origin.GREETING
    assert (tmp_path / name).read_bytes() in tls_origin.requests[0].body


def test_a_crate_is_opened_though_nothing_declares_it(proxy, origin):
    proxy.allow(origin)
    parts = [json.dumps({"name": "widget"}).encode(),
             tar_of({"widget-1.0.0/src/lib.rs": fresh_github_token().encode()}, "w:gz")]
    body = b"".join(len(part).to_bytes(4, "little") + part for part in parts)
    assert proxy.request("PUT", origin.url + "/api/v1/crates/new", body=body).reason == "secret_found"
    assert only_finding(proxy)["member"] == "widget-1.0.0/src/lib.rs"
    assert origin.received == b""
