"""Measures turnlog, and writes the figures into the docs and the README. Exits with 1 if a bound is missed."""

import argparse
import asyncio
import compileall
import resource
import sys
import time
from pathlib import Path

import turnlog
from benchmarks import (
    chart,
    cluster,
    growth,
    interfaces,
    memory,
    native,
    peers,
    plans,
    postgres,
    provenance,
    readme,
    report,
    rules_only,
    targets,
)
from benchmarks.server import BenchmarkError
from scripts.services import NotInstalled

PARTS = {
    "peers": (peers.measure, targets.render),
    "native": (native.measure, native.render),
    "postgres": (postgres.measure, postgres.render),
    "growth": (growth.measure, growth.render),
    "interfaces": (interfaces.measure, interfaces.render),
    "memory": (memory.measure, memory.render),
    "cluster": (cluster.measure, cluster.render),
    "plans": (plans.measure, plans.render),
    "provenance": (provenance.measure, provenance.render),
    "rules_only": (rules_only.measure, rules_only.render),
}
#: The parts that have bounds.
COMPARISONS = {"peers": targets.comparisons, "native": native.comparisons, "postgres": postgres.comparisons}
OPEN_FILES = 4096


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--ours", action="store_true", help="turnlog alone, against the peers' saved figures; saves nothing"
    )
    mode.add_argument("--redraw", action="store_true", help="write the page from the saved results")
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}")
    _prepare()
    if args.ours:
        if not report.has_results("peers"):
            parser.error("--ours needs the peers' figures. Run the part `peers` first")
        results = report.load("peers")
        results["figures"] |= asyncio.run(peers.measure(peers.WITHOUT_PEERS))["figures"]
        print(targets.render(results))
        return _misses_a_bound("peers", results)
    parts = args.parts or list(PARTS)
    for part in parts:
        if not args.redraw:
            _measure(part)
        if report.has_results(part):
            _publish(part)
    bounded = [part for part in parts if part in COMPARISONS and report.has_results(part)]
    return any(_misses_a_bound(part, report.load(part)) for part in bounded)


def _prepare() -> None:
    # pip compiles the peers' bytecode. Without this, turnlog's start time would include compilation.
    compileall.compile_dir(Path(turnlog.__file__).parent, quiet=1)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def _measure(part: str) -> None:
    measure, _ = PARTS[part]
    machine, started_at = report.machine(), time.monotonic()
    results = asyncio.run(measure())
    report.save(part, {"machine": machine, "took_s": round(time.monotonic() - started_at), **results})


def _publish(part: str) -> None:
    _, render = PARTS[part]
    results = report.load(part)
    tables = render(results)
    print(f"\n{tables}\n\n{part}: {results['took_s']} s\n", flush=True)
    report.PAGE.write_text(report.with_section(report.PAGE.read_text(), part, results, tables))
    readme.PATH.write_text(readme.with_figures(readme.PATH.read_text()))
    if part == "peers":
        report.CHART.write_text(chart.draw(targets.comparisons(results)))


def _misses_a_bound(part: str, results: dict) -> bool:
    return any(comparison.misses_bound for comparison in COMPARISONS[part](results))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, NotInstalled) as error:
        sys.exit(str(error))
