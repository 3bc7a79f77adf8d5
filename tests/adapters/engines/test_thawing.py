"""A runner that was frozen, and goes on after another has ended its turn."""

import asyncio
import logging
from dataclasses import replace

from tests.support.rig import until
from turnlog.core.runner.conversation_cache import conversation_before


async def test_a_runner_that_thaws_after_its_thread_was_deleted_logs_no_error(start, monkeypatch, caplog):
    rig = await start()
    engine, read_in_thread = rig.store.waker, rig.store.read_in_thread
    frozen, thawed = asyncio.Event(), asyncio.Event()

    async def freezing(work, *args, **options):
        if work is conversation_before:
            frozen.set()
            await thawed.wait()
        return await read_in_thread(work, *args, **options)

    monkeypatch.setattr(rig.store, "read_in_thread", freezing)
    first = await rig.say("one")
    await rig.finish(first)
    await rig.run("two")
    # A branch's conversation is not kept in memory, so it has to be read.
    await rig.say("three", parent_turn_id=first)
    await frozen.wait()
    ((thread_key, runner),) = engine._tasks.items()
    deleting = asyncio.create_task(rig.http("DELETE", "/v1/threads/t"))
    await until(lambda: thread_key in engine._woken)
    await engine._advance(thread_key, replace(engine._lease, token=engine._lease.token + 1))
    assert (await deleting).status == 204
    thawed.set()
    await runner
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []
