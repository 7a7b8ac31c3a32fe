"""Asks the admin listener of a proxy that was started with ADMIN_FLAGS."""
import re

from .client import Client

ADMIN_FLAGS = ["--admin", "127.0.0.1:0"]


def admin_address(proxy):
    return "127.0.0.1", int(re.search(r"admin on \S+:(\d+)", proxy.stderr)[1])


def ask_admin(proxy, path, method="GET"):
    with Client(admin_address(proxy)) as client:
        return client.request(method, path, "localhost")


def read_metrics(proxy):
    """Each sample's value, by its name and labels."""
    samples = [line.split() for line in ask_admin(proxy, "/metrics").text.splitlines() if line[0] != "#"]
    return {name: float(value) for name, value in samples}
