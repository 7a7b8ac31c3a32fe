"""Folders of policies, `bailiff task`, and streams that stay open."""
import hashlib
import json
import queue

from .http import request_bytes
from .client import proxy_authorization
from .process import bailiff
from .proxy import write_policy


def login(name):
    return name, f"password of {name}"


def task_policy(name, *origins, identity=(), **keys):
    """A task that `login(name)` proves, and that may reach these origins."""
    token = hashlib.sha256(login(name)[1].encode()).hexdigest()
    return {"task_id": name, "identity": {"token_sha256": token, **dict(identity)},
            "egress": {"allow": [origin.rule() for origin in origins]}, **keys}


def policy_folder(folder, *policies):
    folder.mkdir(exist_ok=True)
    for policy in policies:
        write_policy(folder / f"{policy['task_id']}.yaml", policy)
    return folder


def task(proxy, *arguments, check=True, **options):
    return bailiff("task", *arguments, "--state", proxy.state, check=check, **options)


def listed(proxy):
    return {each["task_id"]: each for each in json.loads(task(proxy, "list", "--json").stdout)}


class Stream:
    """A plain-HTTP response that stays open, and carries what the test has the origin say."""

    def __init__(self, proxy, origin, auth=None):
        self._origin = origin
        self._lines = queue.Queue()
        origin.routes["/stream"] = self._answer
        self._client = proxy.client()
        self._client.send(request_bytes("GET", f"{origin.url}/stream", origin.authority,
                                        proxy_authorization(auth), None))
        response = self._client.response_head()
        assert response.status == 200, response
        self._pieces = self._client.reader.pieces(response)
        assert self.is_open()

    def _answer(self, request):
        yield b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        while not self._origin.closing.is_set():
            try:
                yield self._lines.get(timeout=0.1)
            except queue.Empty:
                pass

    def is_open(self):
        self._lines.put(b"1\r\n.\r\n")
        return next(self._pieces) == b"."

    def is_cut(self):
        """Waits for the connection to end, which it must do with no terminator."""
        return b"0\r\n\r\n" not in self._client.rest()
