"""Runs one seed: faults and clients' moves, then a calm in which all must come to rest, then the checks."""

import asyncio
import gc
import logging
import os
import random
import time
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.simulation import invariants
from tests.simulation.clients import Clients
from tests.simulation.cluster import Cluster
from tests.simulation.disk import Database, the_disk
from tests.simulation.loop import Stuck
from tests.simulation.model import Model
from tests.simulation.trace import describe
from tests.simulation.world import World
from turnlog.adapters.openai_compatible import adapter
from turnlog.core.config.settings import LimitSettings
from turnlog.core.log.events import ContextSummarised, EventErased, ResultsShrunk, ThreadForked, TurnEnd, TurnRequeued
from turnlog.core.store import store, tables, verify
from turnlog.core.store.sql import Tx
from turnlog.core.tools import crash_points

#: Noon, so that no seed meets a new day's budget.
EPOCH_S = 1_800_014_400
MOST_STORM_S = 3
MOST_CALM_S = 120
GLANCE_S = 0.05
#: Events that show that the clients' moves and the small window had their effect.
COUNTED = (ContextSummarised, ResultsShrunk, ThreadForked, EventErased, TurnRequeued)


class Outcome(NamedTuple):
    seed: int
    counts: Counter
    #: Each is an invariant's name and a detail.
    breaches: list[tuple[str, str]]
    trace: list[str]


def simulate(seed, *, traced=False):
    """The trace is kept if it is asked for, or the seed fails."""
    world = World(random.Random(seed))
    cluster = Cluster(world)
    the_disk().reset()
    with _in_place_of_the_machine(world, cluster):
        try:
            world.loop.run(_live(world, cluster))
        except Stuck as stuck:
            world.breach("every turn ends", stuck)
        except Exception:
            world.breach("no unexpected error", traceback.format_exc())
        found = [*world.breaches, *invariants.breaches(world), *(("the store verifies", line) for line in _verify())]
        counts = world.counts + Counter(seed=1, turn=len({entry.turn_id for entry in world.tape} - {None}))
        counts.update(entry.event.type for entry in world.tape if isinstance(entry.event, COUNTED))
        trace = describe(world) if traced or found else []
        world.has_faults = False
        world.loop.close()
    return Outcome(seed, counts, [(name, str(detail)) for name, detail in found], trace)


async def _live(world, cluster):
    unfinished = set()

    def follow(entry):
        if entry.turn_id:
            (unfinished.discard if isinstance(entry.event, TurnEnd) else unfinished.add)(entry.turn_id)

    def is_at_rest():
        cluster.raise_if_broken()
        closed = f"SELECT 1 FROM {tables.threads.name} WHERE closed"
        return world.is_quiet and not unfinished and not (world.doomed and the_disk().rows(closed))

    world.listeners.append(follow)
    cluster.start_server()
    world.start(Clients(world, cluster).play())
    storm_s = MOST_STORM_S + world.mix.moves * (world.mix.pace_s or GLANCE_S)
    while not is_at_rest() and world.loop.now < storm_s:
        await world.pause(2 * GLANCE_S)
        if cluster.servers:
            cluster.reach("any_moment", world.chance.choice(cluster.servers))
    world.has_faults = False
    while not is_at_rest():
        if world.loop.now > storm_s + MOST_CALM_S:
            raise Stuck(f"it is not at rest {MOST_CALM_S} s after the last fault")
        await asyncio.sleep(10 * GLANCE_S)


def _verify():
    return verify.problems_in(Tx(the_disk().connection.cursor(), the_disk().compile, LimitSettings()), ())


class _ErrorsAreBreaches(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        if record.levelno >= logging.ERROR or record.exc_info:
            self._world.breach("no unexpected error", self.format(record))


@contextmanager
def _in_place_of_the_machine(world, cluster):
    """Nothing that a seed's course depends on may come from anywhere but the seed."""
    loop, logger = world.loop, logging.getLogger("turnlog")
    replacements = [
        (time, "monotonic", loop.time),
        (time, "time_ns", lambda: EPOCH_S * 10**9 + int(loop.now * 1e9)),
        (os, "urandom", world.chance.randbytes),
        (random, "uniform", world.chance.uniform),
        (crash_points, "reach", cluster.reach),
        (store, "SqliteDatabase", Database),
        (adapter, "CompatibleAdapter", Model),
        (logger, "handlers", [_ErrorsAreBreaches(world)]),
        (logger, "propagate", False),
    ]
    with ExitStack() as undo:
        for owner, name, replacement in replacements:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        # The budget's lines are weakly held, so the moment of a collection would matter.
        gc.disable()
        undo.callback(gc.enable)
        yield
