"""Runs one seed: client actions with faults, then a recovery without faults, then the invariant checks."""

import asyncio
import gc
import logging
import os
import random
import time
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from tests.simulation import invariants, reconciliation
from tests.simulation.clients import Clients
from tests.simulation.cluster import Cluster
from tests.simulation.disk import Database, shared_disk
from tests.simulation.loop import NoProgress
from tests.simulation.model import Model
from tests.simulation.payments import ServiceError
from tests.simulation.server import setup_for
from tests.simulation.trace import describe
from tests.simulation.world import EPOCH_S, World
from turnlog.adapters.openai_compatible import adapter
from turnlog.core.config.settings import LimitSettings
from turnlog.core.log.events import (
    ContextSummarised,
    EventErased,
    HandoffMade,
    ResultsShrunk,
    ThreadForked,
    ToolCallRerun,
    ToolCallUnconfirmed,
    TurnEnd,
    TurnRequeued,
)
from turnlog.core.store import copies, sqlite, store, tables, verify
from turnlog.core.store.sql import Tx
from turnlog.core.tools import call_context, crash_points
from turnlog.util import callbacks

FAULT_PHASE_S = 3
#: Long enough for faults to reach the reruns, each of which waits for a deadline and `settle_s`.
RECONCILING_FAULT_PHASE_S = 20
MAX_RECOVERY_S = 120
POLL_S = 0.05
#: Events that show that the client actions and the small window had their effect.
COUNTED_EVENTS = (ContextSummarised, ResultsShrunk, ThreadForked, EventErased, TurnRequeued, ToolCallRerun, HandoffMade)


class Outcome(NamedTuple):
    seed: int
    counts: Counter
    #: Each is an invariant's name and a detail.
    violations: list[tuple[str, str]]
    trace: list[str]


def simulate(seed, *, traced=False):
    """Runs the seed. The outcome has a trace if `traced` is set or the seed fails."""
    world = World(random.Random(seed))
    cluster = Cluster(world)
    shared_disk().reset()
    # The first setup imports the features, which read `os.urandom`. That must not use the seed's random numbers.
    setup_for(world.scenario)
    with _deterministic_environment(world, cluster):
        try:
            world.loop.run(_run_scenario(world, cluster))
        except NoProgress as error:
            world.report_violation("every turn ends", error)
        except Exception:
            world.report_violation("no unexpected error", traceback.format_exc())
        found = [
            *world.violations,
            *invariants.violations(world),
            *(("the store verifies", line) for line in _verify()),
        ]
        counts = world.counts + Counter(seed=1, turn=len({entry.turn_id for entry in world.event_log} - {None}))
        counts.update(entry.event.type for entry in world.event_log if isinstance(entry.event, COUNTED_EVENTS))
        unconfirmed = {entry.event.call_id for entry in world.event_log if isinstance(entry.event, ToolCallUnconfirmed)}
        counts["reconciled call"] = len(unconfirmed)
        trace = describe(world) if traced or found else []
        world.faults_enabled = False
        world.loop.close()
    return Outcome(seed, counts, [(name, str(detail)) for name, detail in found], trace)


async def _run_scenario(world, cluster):
    unfinished = set()

    def follow(entry):
        if entry.turn_id:
            (unfinished.discard if isinstance(entry.event, TurnEnd) else unfinished.add)(entry.turn_id)

    def has_settled():
        cluster.raise_server_errors()
        # A fork that a crash cut off stays closed until its lease ends, which is later than this waits.
        leased = f"SELECT thread_key FROM {tables.copies.name} WHERE expires_ms > 0"
        closed = f"SELECT 1 FROM {tables.threads.name} WHERE closed AND thread_key NOT IN ({leased})"
        return world.is_idle and not unfinished and not (world.delete_requested and shared_disk().rows(closed))

    world.listeners.append(follow)
    cluster.start_server()
    world.start(Clients(world, cluster).run())
    fault_phase_s = RECONCILING_FAULT_PHASE_S if world.scenario.reconciles else FAULT_PHASE_S
    fault_phase_s += world.scenario.action_count * (world.scenario.pace_s or POLL_S)
    while not has_settled() and world.loop.now < fault_phase_s:
        await world.pause(2 * POLL_S)
        if cluster.servers:
            cluster.reach("any_moment", world.rng.choice(cluster.servers))
    world.faults_enabled = False
    while not has_settled():
        if world.loop.now > fault_phase_s + MAX_RECOVERY_S:
            raise NoProgress(f"work is still unfinished {MAX_RECOVERY_S} s after the last fault")
        await asyncio.sleep(10 * POLL_S)
    give_up_s = world.loop.now + MAX_RECOVERY_S
    while not has_settled() or reconciliation.learnable_calls(world):
        if world.loop.now > give_up_s:
            break
        await asyncio.sleep(10 * POLL_S)


def _verify():
    return verify.problems_in(Tx(shared_disk().connection.cursor(), sqlite.COMPILER, LimitSettings()), ())


class _ViolationHandler(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        if (record.levelno >= logging.ERROR or record.exc_info) and ServiceError.__name__ not in record.getMessage():
            self._world.report_violation("no unexpected error", self.format(record))


@contextmanager
def _deterministic_environment(world, cluster):
    """Replaces clocks, randomness and I/O, so that a run depends only on its seed."""
    loop, logger = world.loop, logging.getLogger("turnlog")
    replacements = [
        (time, "monotonic", loop.time),
        (time, "time_ns", lambda: EPOCH_S * 10**9 + int(loop.now * 1e9)),
        (call_context, "datetime", SimpleNamespace(now=lambda zone: datetime.fromtimestamp(EPOCH_S + loop.now, zone))),
        (os, "urandom", world.rng.randbytes),
        (random, "uniform", world.rng.uniform),
        (callbacks, "_on_own_thread", partial(loop.run_in_executor, None)),
        (crash_points, "reach", cluster.reach),
        (copies, "BATCH_RECORDS", 8),  # so that a short thread's fork takes several transactions
        (store, "SqliteDatabase", Database),
        (adapter, "CompatibleAdapter", Model),
        (logger, "handlers", [_ViolationHandler(world)]),
        (logger, "propagate", False),
    ]
    with ExitStack() as undo:
        for owner, name, replacement in replacements:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        # The budget's queues are weakly referenced, so the timing of a garbage collection would change the run.
        gc.disable()
        undo.callback(gc.enable)
        yield
