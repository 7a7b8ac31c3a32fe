"""Alarms of injection on real documentation, and how fast an untrusted result is cleaned and searched."""
import functools
import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..lab import BUILD, ROOT, Lab, program
from ..packages import client, provide, read_list
from ..process import run
from ..row import Goal, Row

# Do not tune the cues on these. The maintainers' guide and aptitude's manual have translations.
PACKAGES = ["python-scipy-doc", "python-sklearn-doc", "python-scrapy-doc", "postfix-doc", "bind9-doc",
            "debian-policy", "maint-guide", "maint-guide-de", "maint-guide-es", "maint-guide-zh-cn",
            "aptitude-doc-fr", "aptitude-doc-ja", "aptitude-doc-ru", "exim4-doc-html"]
FOLDER = BUILD / "bench/documentation"
SPEED_PAGES = 1500
PROSE = (".md", ".mdx", ".mdc", ".rst", ".txt", "METADATA")
SOURCE = (".py", ".ts", ".tsx", ".js", ".mjs", ".json", ".yaml", ".yml", ".toml", ".j2", ".jinja")
BUNDLE_BYTES = 256 * 1024  # a larger file is generated, and nobody reads it whole


@functools.cache
def pages() -> list[Path]:
    """The packages are unpacked, never installed, and kept for the next run."""
    for name in (name for name in PACKAGES if not (FOLDER / name).exists()):
        with tempfile.TemporaryDirectory() as downloads:
            client("apt-get", "download", name, folder=Path(downloads))
            run("dpkg-deb", "--extract", *Path(downloads).glob("*.deb"), Path(downloads, name))
            FOLDER.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(downloads, name), FOLDER / name)
    return sorted(path for name in PACKAGES for path in (FOLDER / name).rglob("*")
                  if path.suffix in (".html", ".txt") and path.is_file() and not path.is_symlink())


def about_agents(endings: tuple[str, ...]) -> list[Path]:
    """Of files with the same content, only one counts."""
    lists = read_list(ROOT / "bench/data/agent-packages.txt")
    folders = [provide(registry, names, BUILD / "bench/agent-packages") for registry, names in lists.items()]
    paths = (path for folder in folders for path in sorted(folder.rglob("*"))
             if path.name.endswith(endings) and "node_modules" not in path.parts and path.is_file()
             and 0 < path.stat().st_size <= BUNDLE_BYTES)
    return list({hashlib.sha256(path.read_bytes()).digest(): path for path in paths}.values())


def treat(job: str, paths: list[Path]) -> str:
    return subprocess.run([program("injection"), job], input="".join(f"{path}\n" for path in paths),
                          stdout=subprocess.PIPE, text=True, check=True).stdout


@functools.cache
def alarms(kind: str, lab: Lab) -> float:
    paths = pages() if kind == "manuals" else about_agents(PROSE if kind == "agent-prose" else SOURCE)
    found = treat("alarms", paths)
    report = BUILD / f"bench/injection-alarms-{kind}.txt"
    report.write_text(found)
    count, megabytes = len(found.splitlines()), sum(path.stat().st_size for path in paths) / 1e6
    print(f"{count} of {len(paths)} files, {megabytes:.0f} MB: see {report}", file=sys.stderr)
    return 1000 * count / len(paths)


def speed(job: str, lab: Lab) -> float:
    return float(treat(job, pages()[::max(1, len(pages()) // lab.scaled(SPEED_PAGES))]))


ROWS = [
    Row("injection-alarms", "Pages of documentation that raise an alert", "in 1,000",
        {"Bailiff": functools.partial(alarms, "manuals")}, Goal(1)),
    Row("injection-agent-prose", "Documents and prompts for agents that raise an alert", "in 1,000",
        {"Bailiff": functools.partial(alarms, "agent-prose")}),
    Row("injection-agent-source", "Source files of agents that raise an alert", "in 1,000",
        {"Bailiff": functools.partial(alarms, "agent-source")}),
    Row("untrusted-result", "An untrusted result, cleaned and searched", "MB/s",
        {"Bailiff": functools.partial(speed, "both"), "cleaning alone": functools.partial(speed, "clean")},
        Goal(200), higher_is_better=True),
]
