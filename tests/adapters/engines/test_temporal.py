"""What is particular to Temporal."""

import asyncio
import dataclasses
import json
from datetime import timedelta

import pytest
from sqlalchemy import select

from scripts.services import Temporal
from tests.conftest import service_or_skip
from tests.features.mcp_client.support import NAME_FORM, LegacyServer, definition
from tests.support.rig import running, until
from tests.support.world import ALLOW_ALL
from tests.telemetry.collector import collecting
from turnlog.core.store import stored_events, tables
from turnlog.core.store import turn_commits as store_running
from turnlog.testing import call, script

temporalio = pytest.importorskip("temporalio.client", reason="temporalio is not installed")

from temporalio.testing import ActivityEnvironment  # noqa: E402

from turnlog.adapters.temporal import (  # noqa: E402
    engine,
    worker,
)

QUICK = {"cluster": {"takeover_s": 1}}


@pytest.fixture
def database_url(postgres_store):
    return postgres_store


@pytest.fixture
def temporal_address(temporal):
    return temporal.address


async def workflow_of(rig, address):
    """That of the store's first thread."""
    client = await temporalio.Client.connect(address)
    return client.get_workflow_handle(f"turnlog-{await rig.store.read(store_running.store_id):x}/1")


async def test_a_slow_send_runs_once_in_one_trace_and_temporal_sees_no_content(build, world, temporal_address):
    world.then = [slow := asyncio.Event()]
    async with (
        collecting() as collector,
        running(build(ALLOW_ALL | QUICK | collector.config(), tools=world.tools())) as rig,
    ):
        turn = await rig.say(script(call("mail", to="CANARY"), "CANARY"), thread="CANARY")
        await rig.first(turn, "tool_call_started")
        workflow = await workflow_of(rig, temporal_address)

        async def outlasted_the_takeover():
            (attempt,) = (await workflow.describe()).raw_description.pending_activities
            assert attempt.attempt == 1
            return attempt.last_heartbeat_time.seconds - attempt.last_started_time.seconds > 2

        await until(outlasted_the_takeover)
        slow.set()
        assert ((await rig.finish(turn)).outcomes, world.done) == (["did CANARY"], ["CANARY"])
        await workflow.result()
        history = b"".join(event.SerializeToString() for event in (await workflow.fetch_history()).events)
    assert (b"turnlog.advance" in history, b"CANARY" in history) == (True, False)
    assert (len(collector.spans), len({span.proto.trace_id for span in collector.spans})) == (4, 1)


async def test_messages_are_admitted_and_running_turns_continue_while_temporal_is_down(start, model):
    with service_or_skip(Temporal, "temporalio") as own:
        rig = await start(QUICK, temporal_address=own.address)
        in_hand = await rig.say(script({"text": "kept", "hold": "away"}))
        await model.reached("away")
        own.stop()
        waiting = await rig.say("hi", "other")
        model.release("away")
        assert ((await rig.finish(in_hand)).answer, await rig.status(waiting)) == ("kept", "queued")
        await asyncio.to_thread(own.start)
        assert ((await rig.finish(waiting)).answer, len(model.requests)) == ("ok", 2)


async def test_a_sweep_replaces_the_wake_of_a_server_that_crashed(start, monkeypatch):
    monkeypatch.setattr(engine, "SWEEP_S", 0.05)
    monkeypatch.setattr(engine.TemporalEngine, "wake", lambda self, thread_key: None)
    assert (await (await start()).run("hi")).answer == "ok"


async def test_a_late_attempt_of_a_frozen_worker_neither_takes_the_thread_nor_cancels(start, model, monkeypatch):
    made, make = [], worker.ThreadActivity
    monkeypatch.setattr(engine, "ThreadActivity", lambda *parts: made.append(parts) or make(*parts))
    rig = await start()
    turn = await rig.say(script({"text": "once", "hold": "stale"}))
    await model.reached("stale")
    stale = ActivityEnvironment()
    stale.info = dataclasses.replace(stale.info, started_time=stale.info.started_time - timedelta(days=1), attempt=2)
    await stale.run(make(*made[0]).advance, 1)
    model.release("stale")
    assert ((await rig.finish(turn)).answer, len(model.requests)) == ("once", 1)


async def test_a_worker_leaves_a_turn_with_a_later_releases_event_alone(build, start, world, caplog, monkeypatch):
    monkeypatch.setattr(worker, "NEWER_DATA", worker.NEWER_DATA._replace(retry_in_s=0.05))

    def retype(tx, old, new):
        event = stored_events.checked(
            tx.one(select(*stored_events.STORED).where(tables.events.c.type == old))
        )._replace(type=new)
        tx.cursor.execute("UPDATE turnlog_events SET type = %s WHERE type = %s", [new, old])
        stored_events.overwrite(tx, event)

    rig = await start(tools=world.tools(), worker=False)
    async with build(tools=world.tools()).working():
        turn = await rig.say(script(call("mail", to="a"), "done"))
        await rig.reaches(turn, "waiting")
    await rig.answer_next()
    await rig.store.write(retype, "turn_waiting", "from_the_future")
    before = await rig.log()
    async with build(tools=world.tools()).working():
        await until(lambda: caplog.text.count("is left for a newer worker") > 1)
        assert (await rig.log(), world.done) == (before, [])
        await rig.store.write(retype, "from_the_future", "turn_waiting")
        assert (await rig.finish(turn)).outcomes == ["did a"]


async def test_a_call_that_is_open_on_one_worker_is_answered_there(start, tmp_path):
    old = LegacyServer(tmp_path)
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": old.lists(definition("put"))}}))
    config = ALLOW_ALL | {"tools": {"mcp": str(tmp_path / "mcp.json")}}
    rig, other = await start(config), await start(config)
    turn = await rig.say(script(call("mcp_s_put", ask=NAME_FORM)))
    await other.answer_next(content={"name": "Ann"})
    (outcome,) = (await rig.finish(turn)).outcomes
    assert (json.loads(outcome)["content"]["name"], old.calls) == ("Ann", ["put"])
