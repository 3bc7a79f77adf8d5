"""Races between runners and other writers, run step by step on the real store."""

import asyncio

import pytest

from tests.core.store.support import admit, types_in
from turnlog.core.engine_interface import Lease
from turnlog.core.identity.caller import OWNER
from turnlog.core.log.events import AssistantMessage, TurnCompleted, TurnStarted
from turnlog.core.models.messages import Usage
from turnlog.core.runner.local_engine import LocalEngine
from turnlog.core.schemas.threads import TurnUsage
from turnlog.core.store import deletion, turns
from turnlog.core.store.turn_commits import Fenced, Outdated
from turnlog.core.store.turn_writer import open_turn_writer

STARTED = TurnStarted(model="m", instructions_hash="i", tools_hash="t")
ANSWER = AssistantMessage(message_id="m", text="done", calls=())
COMPLETED = TurnCompleted(usage=TurnUsage.of(Usage()), partial_reason=None)


async def test_a_runner_that_was_taken_over_writes_nothing_and_cannot_come_back(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as frozen:
        await frozen.commit(STARTED)
        async with open_turn_writer(store, turn.thread_key, Lease(2)):
            frozen.stage(ANSWER)
            with pytest.raises(Fenced):
                await frozen.commit(COMPLETED)
    with pytest.raises(Fenced):
        async with open_turn_writer(store, turn.thread_key, Lease(1)):
            pass
    assert await types_in(store, turn) == ["user_message", "turn_started"]


@pytest.mark.parametrize("rival", ["user_message", "cancel_requested"])
async def test_an_end_loses_to_an_unseen_steer_or_cancel_but_the_reply_is_kept(store, rival):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as writer:
        await writer.commit(STARTED)
        writer.stage(ANSWER)
        if rival == "user_message":
            await admit(store, on_busy="steer")
        else:
            await store.write(turns.cancel, OWNER, turn.turn_id)
        assert not await writer.commit(COMPLETED)
    assert (await types_in(store, turn))[2:] == [rival, "assistant_message"]


async def test_a_queued_message_does_not_block_the_end_of_the_active_turn(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as writer:
        await writer.commit(STARTED)
        await admit(store)
        assert await writer.commit(ANSWER, COMPLETED)


async def test_a_turn_that_is_cancelled_as_it_starts_never_starts(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as writer:
        await store.write(turns.cancel, OWNER, turn.turn_id)
        assert not await writer.commit(STARTED)
        assert writer.state.status == "cancelled"


async def test_a_runner_cannot_write_into_an_emptied_thread_nor_its_successor(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as writer:
        await store.write(deletion.close, OWNER, "t")
        await store.write(deletion.empty, turn.thread_key, (), ())
        with pytest.raises(Fenced):
            await writer.commit(STARTED)
    await store.write(deletion.drop, [turn.thread_key])
    assert (await admit(store)).thread_key > turn.thread_key


async def test_a_steer_does_not_join_a_turn_that_is_being_cancelled(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as writer:
        await writer.commit(STARTED)
    await store.write(turns.cancel, OWNER, turn.turn_id)
    assert (await admit(store, on_busy="steer")).turn_id != turn.turn_id


async def test_a_second_interrupt_stops_the_first_one(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as writer:
        await writer.commit(STARTED)
    first, _ = await admit(store, on_busy="interrupt"), await admit(store, on_busy="interrupt")
    assert (await store.read(turns.get, first.turn_id)).status == "cancelled"


async def test_a_wake_during_a_run_is_not_lost(store):
    runs, second = [], asyncio.Event()

    async def advance(thread_key, lease):
        runs.append(thread_key)
        engine.wake(thread_key) if len(runs) == 1 else second.set()

    engine = LocalEngine(store, advance)
    await engine.start()
    engine.wake(7)
    await second.wait()
    await engine.stop(drain_s=0)
    assert runs == [7, 7]


async def test_a_runner_reads_the_turn_again_after_a_late_commit_of_its_own_earlier_attempt(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as earlier:
        await earlier.commit(STARTED)
        async with open_turn_writer(store, turn.thread_key, Lease(1)) as later:
            await earlier.commit(ANSWER)
            later.stage(ANSWER)
            with pytest.raises(Outdated):
                await later.commit()
