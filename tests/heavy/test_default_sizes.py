"""The large sizes in docs/reference/limits.md at their defaults, each just under and just over."""
import contextlib
import os
import shutil
import struct
import zlib
from pathlib import Path

import pytest

from harness import RELEASE_BAILIFF, Cap, Response, request_bytes, wait_until
from harness.client import proxy_authorization
from harness.faults import OPENING, frame, get_frame
from harness.http2 import Http2Client, start_http2_origin
from harness.origin import readable
from harness.tasks import login, policy_folder, task_policy

MIB = 1 << 20


@pytest.fixture
def proxy(proxy):
    proxy.binary = RELEASE_BAILIFF
    proxy.cap = Cap(seconds=400)  # filling the spools takes 30
    return proxy


@pytest.fixture
def three_tasks(proxy, origin, tmp_path):
    proxy.start(policy_folder(tmp_path / "tasks", *(task_policy(name, origin) for name in "abc")))


def test_a_bodys_unpacked_size(proxy, origin):
    proxy.allow(origin)
    packer = zlib.compressobj(1, wbits=31)
    start = b"".join(packer.compress(b" " * MIB) for _ in range(512))
    for more, reason in [(b"", None), (b" ", "unscannable")]:
        rest = packer.copy()
        assert proxy.post(origin.url, start + rest.compress(more) + rest.flush()).reason == reason
    assert len(origin.requests) == 1


def test_a_grpc_message(proxy, authority, open_origins):
    origin = start_http2_origin(authority, open_origins)
    client = Http2Client(proxy.allow(origin), origin)
    for size, reason in [(32 * MIB, None), (32 * MIB + 1, "limit_exceeded")]:
        message = b"\0" + size.to_bytes(4, "big") + b"." * size
        assert client.request("POST", "/", {"content-type": "application/grpc"}, message).reason == reason
    assert len(origin.requests) == 1


def test_the_buffers_of_a_stalled_connection(proxy, any_origin):
    def flood(request):
        yield Response(200, headers={"Content-Length": 1024 * MIB}).head()
        request.connection.socket.settimeout(1)
        yield from [bytes(MIB)] * 1024

    any_origin.fallback = flood
    before = proxy.allow(any_origin).memory()
    for _ in range(32):
        proxy.tunnel(any_origin).send(request_bytes("GET", "/", any_origin.authority))
    wait_until(lambda: sum(each.closed for each in any_origin.connections) == 32, "each download to stall")
    assert proxy.memory("VmHWM") - before < 32 * 1.5 * MIB


def test_the_memory_of_all_tasks(proxy, origin, three_tasks):
    """Each open stream draws 32 KiB and its head, so 1 GiB is a little under 256 connections' worth."""
    streams = b"".join(get_frame(stream, origin.authority, flags=4) for stream in range(1, 256, 2))

    def open_streams(name):
        client = proxy.tunnel(origin, login(name))
        client.send(OPENING + streams + frame(6, 0, 0, b"all read")).reader.until(b"all read")

    for name in "abc" * 85:
        open_streams(name)
    assert proxy.events(reason="limit_exceeded") == []
    open_streams("a")
    assert "memory" in proxy.event(reason="limit_exceeded")["message"]


def full_spools(proxy):
    """Of 256 MiB each. Less than 256 KiB of each stays in memory."""
    count = 0
    for path in Path(f"/proc/{proxy.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            count += path.stat().st_size > 256 * MIB - 256 * 1024
    return count


def test_disk_for_spools(proxy, origin, three_tasks):
    """A pack's objects stay in a spool until its end, which these never reach."""
    def begin_pack(name, size):
        header = bytes([0xb0 | size & 15, *(0x80 | size >> shift & 127 for shift in (4, 11, 18)), size >> 25])
        fields = [*proxy_authorization(login(name)), ("Content-Length", 32 * MIB)]
        padding = b"\x31\x78\x01" + b"\0\0\0\xff\xff" * 4000  # fills a scan's block, and yields nothing
        pack = b"PACK" + struct.pack(">II", 2, 2) + header + packed[size] + padding
        return proxy.client().send(request_bytes("POST", origin.url + "/", origin.authority, fields, pack))

    if shutil.disk_usage(proxy.state).free < 10 << 30:
        pytest.skip("the spools need 8 GiB of free disk")
    packed = {size: zlib.compress(b" " * size) for size in (256 * MIB, 16 * MIB)}
    for filler, count, latecomer in [("a", 16, "a"), ("b", 32, "c")]:
        packs = [begin_pack(filler, 256 * MIB) for _ in range(16)]
        wait_until(lambda: full_spools(proxy) == count, "the spools to fill", timeout=400)
        assert begin_pack(latecomer, 16 * MIB).response().reason == "limit_exceeded"
        assert not any(readable(pack.socket) for pack in packs)
    assert origin.connections == []


def test_a_sandboxs_processes(sandbox):
    done = sandbox.allow(sandbox={"pids": 12}).run("python3", "-Sc", """if True:
        import os, signal
        for count in range(2, 14):
            os.fork() or signal.pause()
            print(count, flush=True)""")
    assert done.stdout.split()[-1] == "12" and "BlockingIOError" in done.stderr


@pytest.mark.parametrize("count", [1, 2])
def test_a_sandboxs_cpus(sandbox, count):
    task = sandbox.allow(sandbox={"vcpus": count}).begin("nproc; read -r _")
    assert int(task.stdout.readline()) == min(count, len(os.sched_getaffinity(0)))
    [group] = sandbox.cgroups()
    files = [group / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    quota, period = (int(word) for file in files if file.exists() for word in file.read_text().split())
    assert quota == count * period and (group / "cgroup.procs").read_text()
    task.communicate("\n")
