"""Checks the layering of the C files given: includes point down only, between libraries and between the
sub-folders of one; the pure layers use no sockets, files or clock; and one file allocates."""
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Iterator

ROOT = Path(__file__).resolve().parents[2]
FIRST_IMPURE_LAYER = "proxy/store"
ALLOCATOR = "base/memory.c"

# Each layer's sub-folders from bottom to top. "." is where the layer's own headers stand.
MODULES = defaultdict(list[str], {layer: modules.split() for layer, modules in {
    "dlp": "checks . codecs places match layers view injection",
    "rules": ". yaml read review learn",
    "proxy/audit": ". report",
    "proxy/pep": "json schema arguments approval mcp content markdown css document .",
    "proxy/credentials": ". aws providers",
    "proxy/decision": ". aws services approval tools",
    "proxy/exchange": ". filters",
    "proxy/store": ". log loader",
    "proxy/sandbox": "common network . fs git backends containers secrets writeback agents guest shim",
    "proxy/net": "loop dns . origin client",
    "proxy/tools": ". stdio",
    "proxy/server": ". secrets",
    "proxy/drill": ". probes",
    "proxy/cli": ". flags support output sandbox",
}.items()})

COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.S)
INCLUDE = re.compile(r'^\s*#\s*include\s*(["<])([^">]+)')
CALL = re.compile(r"(?<![\w.])(?<!->)(\w+)\s*\(")
IMPURE_HEADERS = {"uv.h", "ares.h", "fcntl.h", "dirent.h", "netdb.h", "poll.h", "sys/epoll.h", "sys/stat.h"}
IMPURE_CALL = re.compile(
    r"socket|socketpair|connect|bind|listen|accept4?|send(to|msg)?|recv(from|msg)?|getaddrinfo|gethostbyname"
    r"|f?open(at|dir)?|creat|p?readv?|p?writev?|fread|[fl]?stat|access|unlink|rename|mkdir|mko?stemp|tmpfile"
    r"|memfd_create|time|clock|clock_gettime|gettimeofday|timespec_get|u?sleep|nanosleep|getenv|fork|system"
    r"|uv_\w+|ares_\w+|BIO_new_file|json_(load|dump)_file"
    r"|X509_gmtime_adj|X509_STORE_(load_\w+|set_default_paths)"
)
ALLOCATING_CALL = re.compile(r"malloc|calloc|realloc|reallocarray|aligned_alloc|strn?dup|v?asprintf")


def read_layers() -> list[str]:
    """The layers from bottom to top, as the build lists them."""
    listed = re.search(r"set\(BAILIFF_LAYERS([^)]*)\)", (ROOT / "CMakeLists.txt").read_text())
    assert listed, "CMakeLists.txt does not set BAILIFF_LAYERS"
    return listed[1].split()


LAYERS = read_layers()


def height(path: str) -> int | None:
    return next((i for i, layer in enumerate(LAYERS) if path.startswith(layer + "/")), None)


def module_of(path: str, layer: str) -> str:
    """The sub-folder of `layer` that holds `path`, or "." for the layer's own files."""
    folder, slash, _ = path.removeprefix(layer + "/").partition("/")
    return folder if slash else "."


def module_fault(path: str, header: str, layer: str) -> str | None:
    """What is wrong with an include within one layer. The layer's own .c files join its sub-folders, so they
    may include any."""
    own, other = module_of(path, layer), module_of(header, layer)
    if own == other or (own == "." and path.endswith(".c")):
        return None
    for module in own, other:
        if module not in MODULES[layer]:
            return f"{module} is not among the modules of {layer} in tests/lint/layers.py"
    if MODULES[layer].index(other) > MODULES[layer].index(own):
        return f"includes {header}, which is above {own} among the modules of {layer}"
    return None


def faults(path: str, source: str) -> Iterator[tuple[int, str]]:
    """Each line of a file that breaks a rule, and the cause. `path` starts at the project's root."""
    own = height(path)
    if own is None:
        return
    pure = own < LAYERS.index(FIRST_IMPURE_LAYER)
    impurity = f"{LAYERS[own]} uses no sockets, files or clock"
    code = COMMENT_OR_LITERAL.sub(lambda found: "\n" * found[0].count("\n"), source)
    for number, (line, bare) in enumerate(zip(source.split("\n"), code.split("\n")), 1):
        if include := INCLUDE.match(line):
            header = include[2]
            if ".." in header or header.startswith("tests/") or (height(header) or 0) > own:
                yield number, f"includes {header}, which is not in or below {LAYERS[own]}"
            elif height(header) == own and (fault := module_fault(path, header, LAYERS[own])):
                yield number, fault
            elif pure and header in IMPURE_HEADERS:
                yield number, f"includes {header}, but {impurity}"
        for name in CALL.findall(bare):
            if pure and IMPURE_CALL.fullmatch(name):
                yield number, f"calls {name}(), but {impurity}"
            elif pure and ALLOCATING_CALL.fullmatch(name) and path != ALLOCATOR:
                yield number, f"calls {name}(); allocate through base/memory.h"


def main(paths: list[str]) -> int:
    found = [f"{path}:{line}: {cause}" for path in paths
             for line, cause in faults(path, Path(path).read_text())]
    for message in found:
        print(message, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
