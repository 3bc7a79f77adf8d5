"""On a virtual clock, so that no time passes."""

import asyncio
import random
from contextlib import suppress

import pytest

from tests.simulation.loop import Loop
from turnlog.util.watchdog import Watchdog

LIMIT_S = 10


@pytest.mark.parametrize(
    ("waits_s", "between_s", "cut_off_at_s"),
    [
        ([11], 0, 10),
        ([9] * 20, 0, None),
        ([1, 1], 100, None),
        ([7, 7, 11], 0, 24),
        ([1, 11], 34, 45),
    ],
)
def test_each_wait_has_its_own_timeout(waits_s, between_s, cut_off_at_s):
    loop = Loop(random.Random(0))

    async def watched():
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as cutoff:
                with Watchdog(cutoff, LIMIT_S) as watchdog:
                    for wait_s in waits_s:
                        watchdog.begin_wait()
                        await asyncio.sleep(wait_s)
                        watchdog.end_wait()
                        await asyncio.sleep(between_s)
        return round(loop.time()) if cutoff.expired() else None

    assert loop.run(watched()) == cut_off_at_s
