"""The forwarder, through which the proxy reaches the task's own servers."""
import os
import subprocess
from pathlib import Path

from harness import wait_until
from harness.sandbox import descendants

HAIRPIN_PORT = 3130


def dials_hairpins(pid):
    try:
        rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
        sockets = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{HAIRPIN_PORT:04X}")}
        return any(str(link.readlink()) in sockets for link in Path(f"/proc/{pid}/fd").iterdir())
    except OSError:  # it has ended, or has just closed a descriptor
        return False


def limit_descriptors(pid, count):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    owner = {"user": int(status["Uid"].split()[0]), "group": int(status["Gid"].split()[0])}
    subprocess.run(["prlimit", f"--pid={pid}", f"--nofile={count}:"], check=True,
                   **(owner if os.getuid() == 0 else {}))


def test_it_recovers_from_running_out_of_descriptors(sandbox):
    task = sandbox.allow("ok.test").begin("""exec python3 -Suc '
import os, socket, sys, urllib.parse
server = socket.create_server(("127.0.0.1", 8000))
proxy = urllib.parse.urlsplit(os.environ["http_proxy"])
for _ in sys.stdin:
    client = socket.create_connection((proxy.hostname, proxy.port))
    client.settimeout(20)
    client.sendall(b"CONNECT 127.0.0.1:8000 HTTP/1.1\\r\\nHost: 127.0.0.1:8000\\r\\n\\r\\n")
    print(client.recv(4096).split()[1].decode())'""")

    def connects():
        print(file=task.stdin, flush=True)
        return task.stdout.readline() == "200\n"
    assert connects()
    [forwarder] = wait_until(lambda: list(filter(dials_hairpins, descendants(task.pid))), "the forwarder")
    limit_descriptors(forwarder, 2)  # the least that poll() needs
    connects(), connects()  # these use up the waiting connections
    limit_descriptors(forwarder, 1024)
    assert connects()
