"""HTTP/2 on both sides, which Squid does not speak."""
from functools import partial

from ..lab import Lab
from ..proxies import Starter, bailiff, haproxy
from ..row import Row
from ..traffic import SMALL_GET, Traffic, cpu_per_request, timed

STARTERS: dict[str, Starter] = {"Bailiff": bailiff, "HAProxy": haproxy}


def get_cost(start: Starter, lab: Lab) -> float:
    with start(lab, "http2") as proxy:
        return 1e6 * cpu_per_request(lab, proxy, Traffic(SMALL_GET, lab.scaled(10_000), clients=4, streams=4))


def added_mb(start: Starter, lab: Lab) -> float:
    with start(lab, "http2") as proxy:
        before = proxy.server.memory_bytes()
        timed(lab, proxy, Traffic(SMALL_GET, lab.scaled(800), clients=100, streams=100))
        return (proxy.server.memory_bytes("VmHWM") - before) / 1e6


ROWS = [
    Row(name, title, unit, {proxy: partial(sample, start) for proxy, start in STARTERS.items()})
    for name, title, unit, sample in [
        ("http2-get", "Intercepted HTTP/2 GET", "µs CPU", get_cost),
        ("http2-memory", "Memory added by 100 streams on each of 100 connections", "MB", added_mb),
    ]
]
