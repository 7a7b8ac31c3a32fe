"""The figures in docs/limits.md are those in the source."""
import collections
import re

from harness import ROOT
from lint.layers import LAYERS

DEFINITION = re.compile(r"^(?:#define (\w+) (.*)|\s+(\w+) =\s([^,;\n]*))", re.M)
FIGURE = re.compile(r"(\d+(?:,\d{3})*)(?: (\w+))?")
# What a constant may count, for each unit in the table.
SCALES = {"KiB": [1 << 10], "MiB": [1 << 20], "GiB": [1 << 30], "ms": [1, 10**6], "s": [1, 1000],
          "minutes": [60, 60_000], "hour": [3600], "hours": [3600]}


def read_constants():
    """Each name's expressions. A name that is private to a file may have several."""
    constants = collections.defaultdict(list, KIB=["1 << 10"], MIB=["1 << 20"])
    for path in (path for layer in LAYERS for path in (ROOT / layer).rglob("*.[ch]")):
        for macro, body, member, value in DEFINITION.findall(path.read_text()):
            constants[macro or member].append(re.sub(r"\(\w+_t\)|/\*.*", "", body or value))
    return constants


def evaluate(expression, constants):
    sums = re.sub(r"[A-Z]\w+", lambda name: f"({evaluate(constants[name[0]][0], constants)})", expression)
    return eval(sums)


def test_each_constant_that_a_row_names_has_a_figure_of_that_row():
    constants = read_constants()
    rows = [line.split("|") for line in (ROOT / "docs/limits.md").read_text().splitlines() if "|" in line]
    named = [(name, "|".join(row[2:-2])) for row in rows for name in re.findall(r"`([A-Z_0-9]+)`", row[-2])]
    wrong = []
    for name, text in named:
        figures = {int(digits.replace(",", "")) * scale for digits, unit in FIGURE.findall(text)
                   for scale in SCALES.get(unit, [1])}
        values = {evaluate(expression, constants) for expression in constants[name]}
        if not values & figures:
            wrong.append(f"{name} is {values or 'gone'}, but the table has:{text}")
    assert len(named) > 100 and wrong == []
