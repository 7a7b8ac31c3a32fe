"""What it costs to resend a conversation's history to a `dlp: redact` host that has had it before."""
import base64
import dataclasses
import json
import random
import statistics
import string
import struct
import zlib
from functools import cache, partial
from typing import Callable

from ..lab import HOST, MIB, Lab
from ..proxies import Proxy, bailiff, haproxy
from ..row import Goal, Row
from ..traffic import Exchange, Traffic, connected, cpu_per_request, upload
from .model_api import conversation

TURNS = 160


def screenshot(source: random.Random) -> str:
    """A PNG of 1920 by 1080 and about 50 KB: mostly flat, with rows of detail."""
    rows = (b"\0" + source.randbytes(0 if row % 10 else 300).ljust(3 * 1920, b"\xf0") for row in range(1080))
    chunks = [b"IHDR" + struct.pack("!IIBBBBB", 1920, 1080, 8, 2, 0, 0, 0),
              b"IDAT" + zlib.compress(b"".join(rows)), b"IEND"]
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack("!I", len(chunk) - 4) + chunk + struct.pack("!I", zlib.crc32(chunk))
        for chunk in chunks)).decode()


@cache
def screenshots() -> bytes:
    source = random.Random(1)
    images = ({"type": "base64", "media_type": "image/png", "data": screenshot(source)} for _ in range(300))
    return json.dumps({"model": "m", "messages": [
        {"role": "user", "content": [{"type": "image", "source": image}]} for image in images]}).encode()


@cache
def turns(count: int) -> list[Exchange]:
    """A conversation that gains two messages a turn, and is 1 MB halfway. An early message holds a token,
    which is found and redacted each time."""
    token = "ghp_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36))
    messages = json.loads(conversation(10**6 + 1300 * count))["messages"]
    messages.insert(10, {"role": "user", "content": f"GITHUB_TOKEN={token}"})
    bodies = (json.dumps({"model": "m", "messages": messages[:len(messages) - 2 * left]}).encode()
              for left in range(count, -1, -1))
    return [dataclasses.replace(upload(f"turn-{count}-{number}", body),
                                fields="Authorization: Bearer stand-in\r\n")
            for number, body in enumerate(bodies)]


def policy_with(lab: Lab, keys: dict[str, str]) -> dict[str, object]:
    rule = {"host": f"{HOST}:{lab.https_port}", "private": ["127.0.0.1/32", "::1/128"], "dlp": "redact",
            **keys}
    return {"task_id": "default", "egress": {"allow": [rule]}}


def history_cost(lab: Lab, proxy: Proxy, first: Exchange, later: list[Exchange]) -> float:
    """All of the proxy's work after the first request is counted, with TLS on both sides."""
    with connected(lab, proxy, Traffic(first, 1, clients=1)) as load:
        load.start().finish()
    seconds = cpu_per_request(lab, proxy, Traffic(first, len(later), clients=1, sequence=later))
    return 1e9 * seconds / statistics.mean(len(exchange.body) for exchange in later)


def cost(name: str, make: Callable[[], bytes], keys: dict[str, str], lab: Lab) -> float:
    exchange = upload(name, make())
    with bailiff(lab, "intercepted", policies=[policy_with(lab, keys)]) as proxy:
        return history_cost(lab, proxy, exchange, [exchange] * lab.scaled(400 * MIB // len(exchange.body)))


def turn_cost(lab: Lab) -> float:
    key = lab.folder / "model-key"
    key.write_text(random.Random(2).randbytes(24).hex())
    credential = {"name": "KEY", "hosts": [HOST], "placeholder": "stand-in", "from": {"file": str(key)}}
    policy: dict[str, object] = {**policy_with(lab, {"service": "model-api"}), "credentials": [credential],
                                 "limits": {"llm_tokens": 10**12}}
    first, *later = turns(lab.scaled(TURNS))
    with bailiff(lab, "intercepted", policies=[policy]) as proxy:
        return history_cost(lab, proxy, first, later)


def relay_cost(lab: Lab) -> float:
    """The same bytes through TLS on both sides, with nothing read."""
    first, *later = turns(lab.scaled(TURNS))
    with haproxy(lab, "intercepted") as proxy:
        return history_cost(lab, proxy, first, later)


ROWS = [
    Row(name, f"Resending {title}", "ms CPU a MB",
        {"Bailiff": partial(cost, name, make, {}),
         "with a model API's check": partial(cost, name, make, {"service": "model-api"})}, Goal(2))
    for name, title, make in [("history-screenshots", "300 screenshots", screenshots),
                              ("history-text", "a conversation of 1 MiB", partial(conversation, MIB))]
] + [
    Row("history-turn", "A turn of a 1 MB conversation, with a credential, redaction and a token budget",
        "ms CPU a MB", {"Bailiff": turn_cost, "HAProxy": relay_cost}, Goal(1)),
]
