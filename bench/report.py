"""Results as Markdown."""
import os
import platform
import re
from pathlib import Path

from .process import run
from .row import Result

TABLE_HEAD = "| Row | Median (least–most) | Goal | Outcome |\n|---|---|---|---|"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def describe_machine(bailiff: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    squid = re.findall(r"Version (\S+)", run("squid", "-v"))[0]
    haproxy = re.findall(r"version ([\d.]+)", run("haproxy", "-v"))[0]
    return (f"{run(bailiff, '--version').strip()}, Squid {squid} and HAProxy {haproxy} on "
            f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
            f"{platform.freedesktop_os_release()['PRETTY_NAME']}, at a load of {os.getloadavg()[0]:.1f}")


def table_line(result: Result) -> str:
    row, goal = result.row, result.row.goal
    figures = "; ".join(
        f"{name} **{figure(result.median(name))}** ({figure(min(samples))}–{figure(max(samples))})"
        for name, samples in result.samples.items())
    wanted = outcome = ""
    if goal:
        wanted = f"at {'least' if row.higher_is_better else 'most'} {goal.bound:g}"
        outcome = "met" if result.meets(goal) else "missed"
        if goal.against:
            wanted = f"{goal.bound:g}× as good as {goal.against}"
            outcome += f": {result.times_better(goal.against):.2f}×"
    return f"| {row.title}, {row.unit} | {figures} | {wanted} | {outcome} |"
