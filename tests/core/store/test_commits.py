"""Group commit, and the live feed that commits are published to."""

import asyncio
import threading
from unittest.mock import patch

import pytest

from tests.core.store.support import admit, types_in
from turnlog.core.errors import Problem
from turnlog.core.identity.caller import OWNER
from turnlog.core.log.codec import ServedEvent
from turnlog.core.store import sqlite, turns
from turnlog.core.store.feed import ThreadChannel


async def test_a_failed_transaction_does_not_affect_the_others_in_its_batch(store):
    outcomes = await asyncio.gather(
        admit(store, "a"), admit(store, "b", parent_turn_id="nowhere"), admit(store, "c"), return_exceptions=True
    )
    assert [isinstance(outcome, Problem) for outcome in outcomes] == [False, True, False]
    assert await types_in(store, outcomes[2]) == ["user_message"]


@pytest.mark.parametrize("others", [0, 2])
async def test_a_transaction_that_fails_leaves_nothing_whether_or_not_it_shares_its_commit(store, others):
    turn = await admit(store)

    def cancel_then_fail(tx):
        turns.cancel(tx, OWNER, turn.turn_id)
        raise LookupError

    failed, *admitted = await asyncio.gather(
        store.write(cancel_then_fail), *(admit(store, f"t{number}") for number in range(others)), return_exceptions=True
    )
    assert isinstance(failed, LookupError)
    assert [await types_in(store, one) for one in (turn, *admitted)] == [["user_message"]] * (1 + others)


@pytest.mark.parametrize("either_database", [None])
async def test_under_contention_a_commit_waits_for_writers_that_are_ready_to_run(store):
    async def admit_after(iterations):
        for _ in range(iterations):
            await asyncio.sleep(0)
        await admit(store, f"t{iterations}")

    await asyncio.gather(admit(store, "a"), admit(store, "b"))
    statements = []
    store.db._writer.set_trace_callback(statements.append)
    with patch.object(sqlite, "MAX_GATHER_S", 60):
        await asyncio.gather(*map(admit_after, range(0, 30, 3)))
    assert statements.count("COMMIT") == 1


class Disk:
    """Wraps the store's connection with a fake clock, on which only a commit with changes takes time."""

    def __init__(self, connection, sync_s):
        self._connection, self._sync_s = connection, sync_s
        self._now, self._changes = 0.0, connection.total_changes
        self.synced_on_loop = None

    def __getattr__(self, name):
        return getattr(self._connection, name)

    def monotonic(self):
        return self._now

    def commit(self):
        self._connection.commit()
        if self._changes != self.total_changes:
            self._now, self._changes = self._now + self._sync_s, self.total_changes
            self.synced_on_loop = threading.current_thread() is threading.main_thread()


@pytest.mark.parametrize("either_database", [None])
@pytest.mark.parametrize(("sync_s", "on_loop"), [(0.0001, True), (0.05, False)])
async def test_a_single_commit_runs_on_the_event_loop_only_if_syncs_are_fast(store, monkeypatch, sync_s, on_loop):
    disk = store.db._writer = Disk(store.db._writer, sync_s)
    monkeypatch.setattr(sqlite, "time", disk)
    await admit(store)
    for _ in range(50):
        await store.db.check_health()
    await admit(store)
    assert disk.synced_on_loop == on_loop


def test_the_feed_never_serves_events_across_a_gap():
    channel = ThreadChannel()
    for seq in (1, 3, 2):
        channel.publish([ServedEvent(seq, "turn", "type", b"")])
    assert channel.since(0) is None
    assert [event.seq for event in channel.since(1)] == [2]


async def test_progress_wakes_readers_after_a_delay_and_an_end_wakes_them_at_once():
    channel = ThreadChannel()
    for seq, (kind, is_delayed) in enumerate([("tool_call_started", True), ("turn_completed", False)], 1):
        waiting = asyncio.create_task(channel.changed(60))
        await asyncio.sleep(0)
        channel.publish([ServedEvent(seq, "turn", kind, b"{}")])
        assert [waiter.done() for waiter in channel.waiters] == [not is_delayed]
        assert await waiting
