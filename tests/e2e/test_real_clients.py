"""Real clients get through to local origins, and each shows a refusal that a person can act on."""
import hashlib

import pytest

from harness import Response, fresh_github_token, run
from harness.packages import npm_routes, pypi_routes

NODE_GET = """
const [proxy, url] = [process.env.https_proxy, process.argv[1]].map(text => new URL(text));
require("http").request({host: proxy.hostname, port: proxy.port, method: "CONNECT", path: url.host})
  .on("connect", (answer, socket) => {
    if (answer.statusCode != 200) throw new Error(answer.statusMessage);
    const createConnection = () => require("tls").connect({socket, servername: url.hostname});
    require("https").get(url, {createConnection}, response => response.pipe(process.stdout));
  }).end();
"""
NODE_FETCH = """
const dispatcher = new (require("undici").ProxyAgent)(process.env.https_proxy);
fetch(process.argv[1], {method: "POST", body: process.argv[2], dispatcher})
  .then(response => response.text()).then(text => process.stdout.write(text, () => process.exit()));
"""
PYTHON = ["/usr/bin/python3", "-c"]
GETTERS = {
    "urllib": [*PYTHON, "import os, sys, urllib.request as u; os.write(1, u.urlopen(sys.argv[1]).read())"],
    "requests": [*PYTHON, "import sys, requests; print(requests.get(sys.argv[1]).text, end='')"],
    "node": ["node", "-e", NODE_GET],
}


def assert_advises(done, *words):
    output = done.stdout + done.stderr
    assert all(word in output for word in words), output


@pytest.fixture
def unlisted(new_origin):
    origin = new_origin("unlisted.test", tls=True)
    yield origin
    assert origin.connections == []


def test_curl(proxy, origin, tls_origin, unlisted, tmp_path):
    proxy.allow(origin, tls_origin)
    assert proxy.run("curl", "--fail", origin.url, tls_origin.url).stdout == origin.GREETING * 2
    (tmp_path / "upload").write_text("some words, " * 100_000)  # large enough for curl to send Expect
    proxy.run("curl", "--fail", "--upload-file", tmp_path / "upload", tls_origin.url + "/", check=True)
    assert tls_origin.requests[-1].body == (tmp_path / "upload").read_bytes()
    assert_advises(proxy.run("curl", f"http://{unlisted.authority}"), "unlisted.test", "egress.allow")
    assert_advises(proxy.run("curl", "--data", fresh_github_token(), tls_origin.url), "github-token")


@pytest.mark.parametrize("client", GETTERS)
def test_a_language_client(proxy, tls_origin, unlisted, client):
    proxy.allow(tls_origin)
    assert proxy.run(*GETTERS[client], tls_origin.url, check=True).stdout == tls_origin.GREETING
    assert_advises(proxy.run(*GETTERS[client], unlisted.url), "unlisted.test", "egress.allow")


def test_git_clone(proxy, git_server, repo, tmp_path):
    for number in range(30):  # enough wanted commits for git to gzip its request
        repo.git("commit", "--allow-empty", "--message", number)
        repo.git("branch", f"topic-{number}")
    repo.commit({"README": "cloned\n"})
    repo.git("push", "--all", git_server.path)
    proxy.allow(git_server.origin.rule(paths=["/project.git/**"]))
    proxy.run("git", "clone", git_server.url, tmp_path / "clone", check=True)
    assert (tmp_path / "clone/README").read_text() == "cloned\n"
    assert "gzip" in [request.headers.get("Content-Encoding") for request in git_server.origin.requests]
    refused = proxy.run("git", "clone", git_server.origin.url + "/other.git", tmp_path / "other")
    assert_advises(refused, "/other.git", "egress.allow")


def test_pip(proxy, tls_origin, unlisted, tmp_path):
    tls_origin.routes = pypi_routes("sample")
    proxy.allow(tls_origin.rule(methods=["GET"]))
    install = ["/usr/bin/python3", "-m", "pip", "install", "--disable-pip-version-check", "--retries=1",
               "sample"]
    proxy.run(*install, "--target", tmp_path / "a", "--index-url", tls_origin.url + "/simple", check=True)
    assert (tmp_path / "a/sample.py").exists()
    refused = proxy.run(*install, "--target", tmp_path / "b", "--index-url", unlisted.url + "/simple")
    assert_advises(refused, "unlisted.test", "egress.allow")


def test_npm(proxy, tls_origin, tmp_path):
    tls_origin.routes = npm_routes("@scope/sample", tls_origin.url)
    (tmp_path / "package.json").write_text("{}")
    proxy.allow(tls_origin.rule(paths=["/@scope%2fsample", "/@scope/**", "/-/npm/**"]))
    install = ["npm", "install", "--registry", tls_origin.url, "--update-notifier=false", "--fetch-retries=0"]
    proxy.run(*install, "@scope/sample", cwd=tmp_path, check=True)
    assert (tmp_path / "node_modules/@scope/sample/package.json").exists()
    assert "POST" in [request.method for request in tls_origin.requests]  # the audit call
    assert_advises(proxy.run(*install, "other", cwd=tmp_path), "/other", "egress.allow")


def serve_debian_repository(origin, folder):
    control = "Package: sample\nVersion: 1.0\nArchitecture: all\nMaintainer: Test <test@example.test>\n" \
              "Description: a sample\n"
    (folder / "tree/DEBIAN").mkdir(parents=True)
    (folder / "tree/DEBIAN").chmod(0o755)
    (folder / "tree/DEBIAN/control").write_text(control)
    run("dpkg-deb", "--build", folder / "tree", folder / "built.deb", check=True)
    package = (folder / "built.deb").read_bytes()
    digest = hashlib.sha256(package).hexdigest()
    index = f"{control}Filename: ./sample.deb\nSize: {len(package)}\nSHA256: {digest}\n"
    origin.routes = {"/./Packages": Response(200, index), "/./sample.deb": Response(200, package)}
    origin.fallback = Response(404)
    return package


def test_apt(proxy, any_origin, unlisted, tmp_path):
    package = serve_debian_repository(any_origin, tmp_path)
    for folder in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/apt/lists", "var/cache/apt"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "apt.conf").write_text(f'''
        Dir "{tmp_path}"; Dir::State::status "/dev/null"; APT::Sandbox::User "root";
        Acquire::Retries "0"; Acquire::https::CAInfo "{proxy.ca}";''')
    proxy.allow(any_origin.rule(methods=["GET"]))

    def apt(source, *arguments, **options):
        (tmp_path / "etc/apt/sources.list").write_text(f"deb [trusted=yes] {source}/ ./\n")
        return proxy.run("apt-get", *arguments, env={"APT_CONFIG": tmp_path / "apt.conf"}, cwd=tmp_path,
                         **options)

    apt(any_origin.url, "update", check=True)
    apt(any_origin.url, "download", "sample", check=True)
    assert (tmp_path / "sample_1.0_all.deb").read_bytes() == package
    refused = apt(any_origin.url.replace(any_origin.authority, unlisted.authority), "update")
    assert_advises(refused, "unlisted.test", "egress.allow")


def test_wget(proxy, any_origin, unlisted):
    wget = ["wget", "--ca-certificate", proxy.allow(any_origin).ca, "--tries=1", "--output-document=-"]
    assert proxy.run(*wget, any_origin.url, check=True).stdout == any_origin.GREETING
    refused = proxy.run(*wget, any_origin.url.replace(any_origin.authority, unlisted.authority))
    assert_advises(refused, "unlisted.test", "egress.allow")


def test_nodes_fetch(proxy, any_origin):
    """Before Node 24, fetch takes its proxy from undici's ProxyAgent, which Node 24 uses inside."""
    proxy.allow(any_origin)
    post = ["node", "-e", NODE_FETCH, any_origin.url]
    modules = {"NODE_PATH": "/usr/share/nodejs"}
    assert proxy.run(*post, "a clean note", env=modules, check=True).stdout == any_origin.GREETING
    assert_advises(proxy.run(*post, fresh_github_token(), env=modules), "github-token")
    assert [request.text for request in any_origin.requests] == ["a clean note"]
