"""Damaged content is reported and never used. It blocks no other thread, and its own can be deleted."""

import io
import json
import zipfile

import pytest

from tests.core.plans.support import plan, step
from tests.features.privacy.support import uploaded
from tests.support.rig import running, until
from tests.support.world import World, rules
from turnlog.core.store import stored_events, verify
from turnlog.features.backups import service
from turnlog.testing import call, script

sqlite_only = pytest.mark.parametrize("either_database", [None], ids=["sqlite"])
HOOK = {"notifications": {"hook": {"url": "http://127.0.0.1:9/", "secret_env": "HOOK_SECRET"}}}


def flip(tx, table, column, where, near=None):
    """Changes one bit: at the end of `near`, or else in the middle."""
    ((value,),) = tx.cursor.execute(f"SELECT {column} FROM turnlog_{table} WHERE {where}").fetchall()
    changed = bytearray(value)
    changed[value.index(near) + len(near) - 1 if near else len(value) // 2] ^= 8
    mark = "%s" if tx.compile.has_advisory_locks else "?"
    tx.cursor.execute(f"UPDATE turnlog_{table} SET {column} = {mark} WHERE {where}", [bytes(changed)])


def execute(tx, statement):
    tx.cursor.execute(statement)


async def ended(rig, turn):
    """A turn's error code. Its events may be unreadable."""
    await rig.reaches(turn, "failed")
    return (await rig.get(f"/v1/turns/{turn}"))["error"]["code"]


async def problem(rig, path, method="GET", body=None):
    status, answer = await rig.http(method, path, body)
    return status, answer["code"]


async def delete(rig, thread="t"):
    assert (await rig.http("DELETE", f"/v1/threads/{thread}")).status == 204


FIRST = "thread_key = 1 AND seq = 1"
DAMAGE = {
    "text": (flip, "events", "body", FIRST, b"Refund 1"),
    "private part": (flip, "events", "private", FIRST, b'"amount":1'),
    "turn": (execute, "UPDATE turnlog_events SET turn_id = 'turn_x' WHERE thread_key = 1 AND seq = 3"),
    "lost row": (execute, "DELETE FROM turnlog_events WHERE thread_key = 1 AND seq = 3"),
}


@pytest.mark.parametrize("kind", DAMAGE)
async def test_a_damaged_event_is_not_served_or_sent_to_the_model(build, start, model, caplog, kind):
    stored_events._log_once.cache_clear()
    async with running(build()) as rig:
        turn = (await rig.run("Refund 1000", context={"amount": 1000}))[0]["turn_id"]
        await rig.run("Refund 5", "sound")
    rig = await start()
    await rig.store.write(*DAMAGE[kind])

    assert "thread 't'" in (await verify.verify(rig.store))[0]
    for path in ("threads/t/events", "threads/t/events?after=0", "threads/t/stream?after=0", f"turns/{turn}/stream"):
        assert await problem(rig, f"/v1/{path}") == (500, "damaged"), path
    for form in ("markdown", "jsonl", "json"):
        assert await problem(rig, f"/v1/threads/t/export?format={form}") == (500, "damaged"), form
    for action, body in (("redo", {}), ("fork", {"thread_id": "copy"})):
        assert await problem(rig, f"/v1/turns/{turn}/{action}", "POST", body) == (500, "damaged")
    assert (await ended(rig, await rig.say("again")), len(model.requests)) == ("damaged", 2)
    assert "the store is damaged: in thread 1" in caplog.text

    found = (await rig.get("/v1/threads?q=refund"))["threads"]
    assert "sound" in [thread["thread_id"] for thread in found]
    assert "9000" not in str(found)
    assert (await rig.run("still here", "sound")).answer == "ok"
    assert (await rig.http("POST", "/v1/threads/sound/events/1/erase")).status == 200
    await delete(rig)


async def test_backups_and_exports_report_damaged_cold_events_artifacts_and_files(start, tmp_path):
    rig = await start()
    file = await uploaded(rig, "a.txt", b"Refund 1000")
    await rig.run("one", "cold")
    await rig.run("long " * 20_000, "cut")
    await rig.run("see", "file", attachments=[file])
    assert await service.back_up(rig.agents._installation, tmp_path / "good.zip") == []
    await rig.store.write(lambda tx: stored_events.move_to_cold_storage(tx, stored_events.get(tx, 1, 1)))
    await rig.store.write(flip, "cold_events", "body", FIRST)
    await rig.store.write(flip, "artifacts", "deflated", "thread_key = 2")
    await rig.store.write(flip, "attachments", "content", "size = 11", b"Refund 1")

    artifact = (await rig.log("cut"))[0]["data"]["artifact_id"]
    for path in ("threads/cold/events", f"threads/cut/artifacts/{artifact}", f"attachments/{file}"):
        assert await problem(rig, f"/v1/{path}") == (500, "damaged"), path
    assert await problem(rig, "/v1/threads/cold/events/1/erase", "POST") == (500, "damaged")
    assert len(await service.back_up(rig.agents._installation, tmp_path / "bad.zip")) == 3
    async with rig.open("GET", "/v1/users/me/export") as response:
        archive = zipfile.ZipFile(io.BytesIO(await response.read()))
    left_out = [json.loads(line)["path"] for line in archive.read("damaged.jsonl").splitlines()]
    assert left_out == ["threads/1-cold/events.jsonl", "threads/2-cut/events.jsonl", f"attachments/{file}"]
    assert [json.loads(line)["seq"] for line in archive.read(left_out[0]).splitlines()] == [2, 3, 4]

    await uploaded(rig, "a.txt", b"Refund 1000")
    assert await rig.get(f"/v1/attachments/{file}") == "Refund 1000"
    await delete(rig, "cold")
    await delete(rig, "cut")


@pytest.mark.parametrize("then", ["approve", "cancel", "delete"])
async def test_a_waiting_turn_with_a_damaged_call_ends_and_sends_nothing(start, then):
    world = World()
    rig = await start(tools=world.tools())
    turn = await rig.say(script(call("mail", to="account 1")))
    (item,) = await rig.pending()
    await rig.reaches(turn, "waiting")
    await rig.store.write(flip, "events", "body", "type = 'assistant_message'", b"account 1")
    if then == "approve":
        await rig.decide(item)
        assert await ended(rig, turn) == "damaged"
    elif then == "cancel":
        await rig.cancel(turn)
        await rig.reaches(turn, "cancelled")
    await delete(rig)
    assert world.done == []


@pytest.mark.parametrize("either_database", ["postgres"], indirect=True)
async def test_a_damaged_event_does_not_stop_the_relay_between_servers(start, tmp_path):
    runner = await start()
    other = await start(data=tmp_path / "other", token=runner.token)
    await runner.run("Refund 1000")
    second = await runner.run("unrelated", parent_turn_id="root")
    await runner.store.write(flip, "events", "body", FIRST, b"Refund 1")
    with other.store.feed.channel(1) as channel:
        assert (await other.run("go on")).answer == "ok"
        await until(lambda: channel.complete_through > second[-1]["seq"])
    await delete(runner)


@sqlite_only
async def test_a_damaged_input_is_not_shown_and_hides_no_other(start):
    world = World()
    rig = await start(rules(("mail", "defer")), tools=world.tools())
    for thread in ("t", "sound"):
        await rig.run(script(call("mail", to=f"{thread} 1")), thread)
    damaged, sound = await rig.pending(2)
    await rig.store.write(flip, "events", "body", "thread_key = 1 AND type = 'input_requested'", b'"t 1')
    assert await rig.pending() == [sound]
    assert await problem(rig, f"/v1/inputs/{damaged['input_id']}") == (500, "damaged")
    assert ((await rig.decide(damaged)).body["code"], world.done) == ("damaged", [])
    await delete(rig)


@sqlite_only
async def test_a_damaged_step_fails_its_parent_whose_log_stays_valid(start):
    world = World()
    rig = await start(tools=world.tools())
    turn = await rig.say(plan(step("a", call("mail", to="account 1"))))
    (item,) = await rig.pending()
    await rig.reaches(turn, "waiting")
    await rig.store.write(flip, "events", "body", "thread_key = 2 AND type = 'assistant_message'", b"account 1")
    await rig.decide(item)
    assert ((await rig.finish(turn)).failure, world.done) == ("damaged", [])
    assert (await rig.run("go on")).answer == "ok"
    assert [breach for breach in await verify.verify(rig.store) if "thread 't'" in breach] == []
    await delete(rig)


@sqlite_only
async def test_a_damaged_prompt_is_not_sent_and_the_next_new_thread_repairs_it(build, start, model):
    options = {"tools": World().tools(), "config": {"agents": {"default": {"instructions": "Refund 1000"}}}}
    async with running(build(**options)) as rig:
        turn = await rig.say(script(call("mail", to="a")))
        await rig.reaches(turn, "waiting")
    rig = await start(**options)
    await rig.store.write(flip, "prompts", "content", "instr(content, 'Refund')", b"Refund 1")
    await rig.answer_next()
    assert (await rig.finish(turn)).failure == "damaged"
    assert (await rig.run("hello", "new")).answer == "ok"
    assert "Refund 9" not in str(model.requests)


@sqlite_only
async def test_a_backup_with_a_damaged_unfinished_turn_still_restores(build, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_" + "a" * 32)
    async with running(build(tools=World().tools())) as rig:
        await rig.reaches(await rig.say(script(call("mail", to="account 1"))), "waiting")
        await rig.store.write(flip, "events", "body", FIRST, b"account 1")
        await service.back_up(rig.agents._installation, tmp_path / "backup.zip")
        await delete(rig)
    restored = await service.restore(build(HOOK)._installation, tmp_path / "backup.zip", replace=True)
    assert restored.violations == ["thread 't' of @owner: event 1 does not match its checksum"]
