"""Memory stays flat however large a body is."""
from functools import partial

from ..lab import GIB, Lab
from ..proxies import bailiff
from ..row import Goal, Row
from ..traffic import JSON_POST, Exchange, Traffic, download, timed, upload


def added_mb(exchange: Exchange, lab: Lab) -> float:
    """From the process that has served nothing yet to its peak."""
    with bailiff(lab, "intercepted") as proxy:
        before = proxy.server.memory_bytes()
        timed(lab, proxy, Traffic(exchange, 1, clients=1))
        return (proxy.server.memory_bytes("VmHWM") - before) / 1e6


ROWS = [
    Row(f"memory-{name}", f"Memory added by a 1 GiB {title}", "MB", {"Bailiff": partial(added_mb, exchange)},
        Goal(10))
    for name, title, exchange in [
        ("download", "download", download(GIB)),
        ("upload", "scanned upload", upload("post-gib", JSON_POST.body, GIB // len(JSON_POST.body))),
    ]
]
