"""A git smart-HTTP server, and a repository to push from."""
from .client import basic
from .http import Reader, Response
from .process import run

AUTHOR = ["-c", "user.name=Test", "-c", "user.email=test@example.test"]


class GitServer:
    """Serves one bare repository at `url` from `origin`. Setting `login` to a user name and a password
    makes it demand them."""

    def __init__(self, origin, folder, name="project.git"):
        self.origin = origin
        self.path = folder / name
        self._root = folder
        self.url = f"{origin.url}/{name}"
        self.login = None
        run("git", "init", "--bare", "--initial-branch=main", self.path, check=True)
        origin.fallback = self._answer

    def refs(self):
        lines = run("git", "-C", self.path, "for-each-ref", "--format=%(refname) %(objectname)", check=True)
        return dict(line.split() for line in lines.stdout.splitlines())

    def _answer(self, request):
        if self.login and request.headers.get("Authorization") != basic(*self.login):
            return Response(401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        output = run("git", "http-backend", input=request.body, env={
            "GIT_PROJECT_ROOT": self._root,
            "GIT_HTTP_EXPORT_ALL": 1,
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "test",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": len(request.body),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }).stdout
        reader = Reader(iter([output, b""]).__next__)
        headers = reader.fields()
        return Response(int(headers.get("Status", "200")[:3]), reader.to_end(), headers)


class Repo:
    def __init__(self, path, server):
        self.path = path
        self.server = server
        run("git", "init", "--initial-branch=main", path, check=True)

    def git(self, *arguments):
        return run("git", "-C", self.path, *AUTHOR, *arguments, check=True).stdout.strip()

    def commit(self, files):
        """Commits a dict of names and their text or bytes. Returns the commit's id."""
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        self.git("add", "--all")
        self.git("commit", "--message", "Change files")
        return self.git("rev-parse", "HEAD")

    def push(self, via=None, url=None, **options):
        """Pushes main through the proxy `via`, or else straight into the server's folder."""
        if via:
            return via.run("git", "-C", self.path, "push", url or self.server.url, "main", **options)
        return run("git", "-C", self.path, "push", self.server.path, "main", check=True)
