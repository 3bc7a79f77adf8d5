"""`make simulate`: runs seeds, replays one, or shows that the removal of each guard is caught."""

import argparse
import gc
import multiprocessing
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress

from tests.simulation.guards import GUARDS
from tests.simulation.removal import MOST_TRIES
from tests.simulation.seed import COUNTED, simulate

PROGRESS_EVERY_S = 10
TRACES_SHOWN = 3
STOPS = (signal.SIGINT, signal.SIGTERM)


def main():
    guards = {guard.name: guard for guard in GUARDS}
    parser = argparse.ArgumentParser(prog="make simulate ARGS=...", description=__doc__, allow_abbrev=False)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--seeds", type=_range, default=range(1000), metavar="FROM:TO", help="default: 0:1000")
    what.add_argument("--seed", type=int, help="replay this one, and print its trace")
    what.add_argument("--without-guards", action="store_true", help="remove each guard in turn")
    parser.add_argument("--without", choices=guards, metavar="GUARD", help="remove this one, for --seed or --seeds")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share --seeds")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs is at least 1")
    # Or each collection walks all that was imported.
    gc.freeze()
    if options.without_guards:
        return _remove_each_guard()
    with ExitStack() as stack:
        if options.without:
            stack.enter_context(guards[options.without].removed())
        if options.seed is None:
            return _run(options.seeds, options.jobs)
        outcome = simulate(options.seed, traced=True)
        _show(outcome, traced=True)
        return not outcome.breaches


def _run(seeds, jobs):
    counts, failed, began_at = Counter(), [], time.monotonic()
    told_at, pool = began_at, multiprocessing.get_context("fork").Pool(jobs, _leave_signals_to_the_parent)
    with pool, suppress(KeyboardInterrupt):
        for number in STOPS:
            signal.signal(number, _interrupt_once)
        for outcome in pool.imap(simulate, seeds, chunksize=10):
            counts.update(outcome.counts)
            if outcome.breaches:
                failed.append(outcome.seed)
                _show(outcome, traced=len(failed) <= TRACES_SHOWN)
            if time.monotonic() > told_at + PROGRESS_EVERY_S:
                told_at = time.monotonic()
                _say(f"{counts['seed']:,} of {len(seeds):,} seeds, {len(failed)} failed, {told_at - began_at:.0f} s")
    for name in ("seed", "turn", "event", "effect"):
        _say(f"{counts[name]:>12,}  {name}s")
    for event in COUNTED:
        _say(f"{counts[event.type]:>12,}  {event.type} events")
    for kind, heading in (("action", "actions"), ("crash", "crashes"), ("fault", "other faults")):
        group = {name.partition(" ")[2]: count for name, count in counts.items() if name.startswith(f"{kind} ")}
        _say(f"{sum(group.values()):>12,}  {heading}")
        for name, count in sorted(group.items()):
            _say(f"{count:>12,}    {name}")
    took = f"{counts['seed']:,} of {len(seeds):,} seeds ran in {time.monotonic() - began_at:.0f} s."
    _say(f"{took} Failed: {' '.join(map(str, failed)) or 'none'}")
    return not failed and counts["seed"] == len(seeds)


def _remove_each_guard():
    missed = 0
    for guard in GUARDS:
        if catch := guard.first_catch():
            seed, tries, detail = catch
            _say(f"{guard.name:<32} seed {seed:<5} try {tries:<4} {guard.upholds}: {detail}")
        else:
            missed += 1
            _say(f"{guard.name:<32} NOT CAUGHT in {MOST_TRIES} tries")
    return not missed


def _show(outcome, *, traced):
    for line in outcome.trace if traced else ():
        _say(line)
    for invariant, detail in outcome.breaches:
        _say(f"Seed {outcome.seed} breaks {invariant!r}: {detail}")
    if not outcome.breaches:
        _say(f"Seed {outcome.seed} keeps every invariant.")


def _range(text):
    start, _, stop = text.partition(":")
    if not (start.isdecimal() and stop.isdecimal() and int(start) < int(stop)):
        raise argparse.ArgumentTypeError("write it as FROM:TO, such as 0:1000. TO is left out")
    return range(int(start), int(stop))


def _interrupt_once(*_):
    """A signal often comes twice, as to a process and to its group, and the second would cut the counts off."""
    for number in STOPS:
        signal.signal(number, lambda *_: None)
    raise KeyboardInterrupt


def _leave_signals_to_the_parent():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _say(line):
    print(line, flush=True)


if __name__ == "__main__":
    sys.exit(not main())
