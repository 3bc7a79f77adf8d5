"""Servers on one PostgreSQL store. The first runs the turns, or its worker does, and the second never."""

import asyncio
import json
from contextlib import aclosing

import pytest

from tests.core.plans.support import plan, step
from tests.support.rig import running, until
from turnlog import ToolContext, tool
from turnlog.adapters.postgres import notify, relay
from turnlog.adapters.postgres.backend import store_location
from turnlog.adapters.postgres.notify import NotifyChannel
from turnlog.core.store import schema
from turnlog.testing import call, script


@pytest.fixture
def database_url(shared_store):
    return shared_store[0]


@pytest.fixture
def temporal_address(shared_store):
    return shared_store[1]


async def drafted(frames, length):
    text = ""
    while len(text) < length:
        frame = await anext(frames)
        text += json.loads(frame.data)["text"] if frame.event == "text_delta" else ""
    return text


async def test_any_server_streams_cancels_decides_and_deletes_by_notification_alone(start, model, world, monkeypatch):
    monkeypatch.setattr(relay, "POLL_S", 600)
    monkeypatch.setattr(notify, "ANSWER_S", 0)  # each starts out as if alone
    first, second = await start(tools=world.tools()), await start(tools=world.tools(), worker=False)
    await until(lambda: not any(one.store.relay._notifications.is_alone for one in (first, second)))
    # Longer than a notification, in characters that JSON makes long.
    pieces = ["start ", "\x01é😀" * 3000, " end"]
    turn = await second.say(script({"text": pieces, "hold": "for ever"}))
    await model.reached("for ever")
    for reader in (second, first):
        async with aclosing(reader.frames(f"/v1/turns/{turn}/stream")) as frames:
            assert await drafted(frames, len("".join(pieces))) == "".join(pieces)
    await second.cancel(turn)
    assert (await second.finish(turn)).types[-1] == "turn_cancelled"

    turn = await first.say(script(call("mail", to="a"), "done"))
    await second.answer_next()
    assert ((await second.finish(turn)).answer, world.done) == ("done", ["a"])
    assert await first.log() == await second.log()

    async with aclosing(first.frames("/v1/threads/t/stream")) as frames:
        await anext(frames)
        assert (await second.http("DELETE", "/v1/threads/t")).status == 204
        assert "turn_completed" in [frame.event async for frame in frames]


async def test_a_late_reader_on_another_server_gets_the_progress_of_a_steps_call(start):
    has_reported, may_end = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def draw(ctx: ToolContext) -> str:
        ctx.progress("Drawing")
        await asyncio.sleep(0.05)
        has_reported.set()
        await may_end.wait()
        return "drawn"

    first, second = await start(tools=[draw]), await start(tools=[draw], worker=False)
    turn = await first.say(plan(step("chart", call("draw"))))
    await has_reported.wait()
    texts = []
    async for frame in second.frames(f"/v1/turns/{turn}/stream"):
        if frame.event == "tool_progress":
            texts.append(json.loads(frame.data)["text"])
            may_end.set()
    assert texts == ["Drawing", ""]


async def test_lost_notifications_delay_and_lose_nothing(start, model, monkeypatch):
    async def drop(self, notes):
        list(notes)

    monkeypatch.setattr(NotifyChannel, "send", drop)
    monkeypatch.setattr(relay, "POLL_S", 0.05)
    monkeypatch.setattr("turnlog.core.runner.local_engine.SWEEP_S", 0.05)
    first, second = await start(), await start(worker=False)
    turn = await second.say(script({"text": "late", "hold": "read"}))
    reading = asyncio.create_task(second.finish(turn))
    await model.reached("read")
    model.release("read")
    assert (await reading).answer == "late"
    assert await reading == await first.log()
    turn = await second.say(script({"text": "never", "hold": "for ever"}))
    await model.reached("for ever")
    await second.cancel(turn)
    assert (await second.finish(turn)).types[-1] == "turn_cancelled"


async def test_a_process_with_changed_code_takes_over_from_one_that_stops(build, start, model):
    async with running(build()) as old:
        turn = await old.say(script({"text": "one", "hold": "replaced"}))
        await model.reached("replaced")
        new = await start({"agents": {"default": {"instructions": "Changed."}}})
    model.release("replaced")
    assert [reply["text"] for reply in (await new.finish(turn)).of("assistant_message")] == ["one"]
    await new.run("two")
    assert ["Changed." in str(request) for request in model.requests] == [False, False, True]


@pytest.mark.parametrize("shared_store", ["postgres"], indirect=True)
async def test_a_process_with_other_secrets_than_the_last_is_warned(build, tmp_path, caplog, monkeypatch):
    async def warned_of(folder, **options):
        caplog.clear()
        async with build(data=tmp_path / folder, **options).lifespan():
            return [message.split()[0] for message in caplog.messages if "the last process" in message]

    assert await warned_of("one") == await warned_of("one") == []
    assert await warned_of("elsewhere", run_turns=False) == []
    monkeypatch.setenv("TURNLOG_SECRET_KEY", "old" * 11)
    assert await warned_of("two", token="shared") == ["TURNLOG_TOKEN", "TURNLOG_SECRET_KEY"]
    monkeypatch.setenv("TURNLOG_SECRET_KEY", f"{'new' * 11},{'old' * 11}")
    assert await warned_of("three", token="shared") == []


async def test_processes_that_start_together_migrate_once(postgres, tmp_path, monkeypatch):
    location, upgrade, upgrades, waiting = store_location(tmp_path, postgres.new_database()), schema._upgrade, [], []

    def upgrade_once_the_other_waits(connection):
        upgrades.append(connection)
        while not waiting and len(upgrades) == 1:
            waiting.extend(connection.exec_driver_sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        upgrade(connection)

    monkeypatch.setattr(schema, "_upgrade", upgrade_once_the_other_waits)
    await asyncio.gather(*(asyncio.to_thread(schema.prepare, location, migrate=True) for _ in range(2)))
    assert (len(upgrades), schema.revision_of(location)) == (1, schema.REVISION)
