import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.guards import GUARDS
from tests.simulation.mix import ACTIONS, MODEL_FAULTS, POINTS, STORE_FAULTS, TOOL_FAULTS
from tests.simulation.seed import COUNTED, simulate

REACTIONS = ("approve", "reject", "expire", "run_after_all", "record_outcome", "callback")


def test_every_invariant_holds_through_every_action_and_fault():
    unreached = {f"action {name}" for name in ("send", *ACTIONS, *REACTIONS)} | {f"crash {point}" for point in POINTS}
    unreached |= {f"fault {name}" for name in ("freeze", *STORE_FAULTS, *MODEL_FAULTS, *TOOL_FAULTS)}
    unreached |= {event.type for event in COUNTED}
    # Any change to the server changes what each seed does, so there are spare ones for the rarest points.
    for outcome in map(simulate, range(1000)):
        assert not outcome.breaches, "\n".join([*outcome.trace, f"make simulate ARGS='--seed {outcome.seed}'"])
        unreached -= outcome.counts.keys()
        if outcome.seed >= 199 and not unreached:
            break
    assert not unreached


def test_a_seed_takes_the_same_course_after_other_seeds_and_in_another_process():
    outcomes = [simulate(seed, traced=True) for seed in range(20)]
    assert outcomes == [simulate(seed, traced=True) for seed in reversed(range(20))][::-1]
    longest = max(outcomes, key=lambda outcome: len(outcome.trace))
    replay = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--seed", str(longest.seed)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout.splitlines() == [*longest.trace, f"Seed {longest.seed} keeps every invariant."]


@pytest.mark.parametrize("guard", GUARDS, ids=lambda guard: guard.name)
def test_the_removal_of_a_guard_is_caught(guard):
    catch = guard.first_catch()
    assert catch, f"No seed breaks {guard.upholds!r} without it."
    assert not simulate(catch[0]).breaches
