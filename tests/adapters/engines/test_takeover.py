"""A runner is killed or frozen in the middle of a turn, and another takes over."""

import asyncio
import logging
import signal
from dataclasses import replace

import pytest

from tests.support.rig import until
from turnlog.adapters.postgres import database as store_postgres
from turnlog.core.runner.conversation_cache import conversation_before
from turnlog.testing import call, script

SETTINGS = "[cluster]\ntakeover_s = 1\n[[policy]]\ntool = '*'\naction = 'allow'"
TOOLS = f"""
    import os, signal
    from turnlog import tool
    from turnlog.adapters.postgres import database as postgres

    postgres.LOCK_SESSION_SETTINGS = {store_postgres.LOCK_SESSION_SETTINGS.replace("15s", "2s")!r}

    @tool(effect="send")
    async def mail(to: str) -> str:
        with open("sent", "a") as sent:
            sent.write(to)
        os.kill(os.getpid(), getattr(signal, os.environ["FAULT"]))
        return "sent"
"""


@pytest.fixture
def database_url(shared_store):
    return shared_store[0]


@pytest.fixture
def temporal_address(shared_store):
    return shared_store[1]


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGSTOP"])
async def test_the_turn_ends_elsewhere_and_a_resumed_process_writes_nothing(
    spawn, start, world, model, tmp_path, temporal_address, fault
):
    config = {"cluster": {"takeover_s": 1}, "policy": [{"tool": "*", "action": "allow"}]}
    doomed = spawn(SETTINGS, TOOLS)
    doomed.env["FAULT"] = fault
    (tmp_path / "agent.py").write_text("from turnlog import Turnlog\nagents = Turnlog('turnlog.toml')\n")
    process = doomed.add_worker("--app", "agent.py:agents") if temporal_address else (await doomed.start()).process
    server = await start(config, tools=world.tools(), worker=False)
    turn = await server.say(script([call("mail", to="a"), call("mail", to="b")], "done"))
    await until((tmp_path / "sent").exists)
    await start(config, tools=world.tools())
    assert (await server.answer_next())["why"] == "outcome_unknown"
    events = await server.finish(turn)
    assert (events.outcomes, events.answer) == (["outcome_unknown", "did b"], "done")
    if fault == "SIGSTOP":
        process.send_signal(signal.SIGCONT)
        process.terminate()
        await until(lambda: process.poll() is not None)
    assert (await server.log(), (tmp_path / "sent").read_text(), world.done) == (events, "a", ["b"])
    assert len(model.requests) == 2


@pytest.mark.parametrize("shared_store", ["postgres"], indirect=True)
async def test_a_runner_that_resumes_after_its_thread_was_deleted_logs_no_error(start, monkeypatch, caplog):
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
