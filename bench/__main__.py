import argparse
import fnmatch
import importlib
import json
import pkgutil
import resource
import sys
from pathlib import Path

from . import chart, report, rows
from .lab import BUILD, Lab
from .row import Result, Row, measure


def find_suites() -> dict[str, list[Row]]:
    return {module.name: importlib.import_module(f"{rows.__name__}.{module.name}").ROWS
            for module in pkgutil.iter_modules(rows.__path__)}


def read_arguments(suites: dict[str, list[Row]]) -> tuple[argparse.Namespace, list[Row]]:
    listing = "\n".join(f"{suite}:\n" + "".join(f"  {row.name:22}{row.title}\n" for row in members)
                        for suite, members in suites.items())
    parser = argparse.ArgumentParser(
        "./do bench", description="Measures Bailiff beside its peers. Example: ./do bench --quick '*-get'",
        epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="ROW",
                        help="a row, a suite or a glob (default: all but soak)")
    parser.add_argument("--repeats", type=int, metavar="N", help="samples of each figure (default: 5)")
    parser.add_argument("--quick", action="store_true", help="one sample, of a quarter of the work")
    parser.add_argument("--bailiff", type=Path, default=BUILD / "bailiff", metavar="FILE",
                        help="the binary to measure")
    parser.add_argument("--output", type=Path, default=BUILD / "bench", metavar="DIR",
                        help="where results.md, results.json and chart.svg go (default: build/bench)")
    arguments = parser.parse_args()
    if arguments.repeats is None:
        arguments.repeats = 1 if arguments.quick else 5
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    chosen: dict[str, Row] = {}
    for name in arguments.names or ["*"]:
        found = suites.get(name) or [row for members in suites.values() for row in members
                                     if fnmatch.fnmatch(row.name, name)
                                     and (arguments.names or not row.only_by_name)]
        if not found:
            parser.error(f"no row or suite is named {name}; --help lists them")
        chosen |= {row.name: row for row in found}
    return arguments, list(chosen.values())


def save(folder: Path, heading: str, results: list[Result]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.md").write_text("\n".join([heading, *map(report.table_line, results), ""]))
    samples = {result.row.name: {"unit": result.row.unit, "samples": result.samples} for result in results}
    (folder / "results.json").write_text(json.dumps(samples, indent=2) + "\n")
    (folder / "chart.svg").write_text(chart.draw([result for result in results if result.row.charted]))
    print(f"\nSaved in {folder}", file=sys.stderr)


def main() -> int:
    arguments, chosen = read_arguments(find_suites())
    _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    bailiff = arguments.bailiff.resolve()
    machine = report.describe_machine(bailiff)
    heading = f"{machine}. Samples of each: {arguments.repeats}.\n\n{report.TABLE_HEAD}"
    print(heading, flush=True)
    results = []
    with Lab(bailiff, scale=0.25 if arguments.quick else 1) as lab:
        lab.start_origin()
        for row in chosen:
            try:
                results.append(measure(row, lab, arguments.repeats))
                print(report.table_line(results[-1]), flush=True)
            except RuntimeError as error:
                print(f"{row.name} failed: {error}", file=sys.stderr)
    save(arguments.output, heading, results)
    return 0 if len(results) == len(chosen) else 1


sys.exit(main())
