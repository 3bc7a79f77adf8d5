"""With PostgreSQL alone, the lock stays with the process that has running turns, and never with one that runs none."""

import asyncio

import pytest

from tests.support.rig import running, until
from tests.support.world import ALLOW_ALL
from turnlog.adapters.postgres import database as store_postgres
from turnlog.core.runner import local_engine
from turnlog.testing import call, script


@pytest.fixture
def database_url(postgres_store, monkeypatch):
    monkeypatch.setattr(local_engine, "TICK_S", 0.05)
    monkeypatch.setattr(local_engine, "SWEEP_S", 0.05)
    return postgres_store


async def in_a_send(rig, world):
    world.then.append(may_end := asyncio.Event())
    turn = await rig.say(script(call("mail", to="a"), "done"))
    await until(lambda: world.done)
    return turn, may_end


async def test_a_process_that_runs_no_turns_ends_a_cancelled_one_and_leaves_the_lock_to_a_server(build, start, model):
    async with running(build()) as gone:
        turn = await gone.say(script({"text": "never", "hold": "for ever"}))
        await model.reached("for ever")
    reader = await start(run_turns=False)
    await until(lambda: reader.store.waker._lease.draining)
    await reader.cancel(turn)
    assert (await reader.finish(turn)).types[-1] == "turn_cancelled"
    assert (await (await start()).run("hi")).answer == "ok"


async def test_a_long_drain_is_not_mistaken_for_a_freeze(start, world, monkeypatch):
    monkeypatch.setattr(store_postgres, "LOCK_SESSION_SETTINGS", "SET idle_session_timeout = '1s'")
    old, new = [await start(ALLOW_ALL | {"server": {"drain_s": 60}}, tools=world.tools()) for _ in range(2)]
    turn, may_end = await in_a_send(old, world)
    old.agents.stop_streams()
    await asyncio.sleep(2)
    may_end.set()
    assert (await new.finish(turn)).outcomes == ["did a"]
    assert (await new.run("hi")).answer == "ok"


async def test_after_a_restart_of_postgres_the_lock_goes_back_to_the_process_with_a_send_in_flight(
    start, world, postgres, monkeypatch
):
    # The standby polls more often, and so would win a fair race.
    standby_tick_s = local_engine.TICK_S
    monkeypatch.setattr(local_engine, "TICK_S", 1)
    first = await start(ALLOW_ALL, tools=world.tools())
    monkeypatch.setattr(local_engine, "TICK_S", standby_tick_s)
    second = await start(ALLOW_ALL, tools=world.tools())
    turn, may_end = await in_a_send(first, world)
    await asyncio.to_thread(postgres.stop)
    try:
        await until(lambda: first.store.waker._lease.draining)
    finally:
        await asyncio.to_thread(postgres.start)
    await until(lambda: not (first.store.waker._lease.draining and second.store.waker._lease.draining))
    assert second.store.waker._lease.draining
    may_end.set()
    assert (await second.finish(turn)).outcomes == ["did a"]


def test_the_demo_does_not_join_a_shared_database(spawn):
    refused = spawn().command("run", "--demo", "hi")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "the demo cannot share a database" in refused.stderr
