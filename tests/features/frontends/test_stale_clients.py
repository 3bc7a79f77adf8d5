"""A client with a stale copy of the thread must start nothing new."""

import asyncio

import pytest

from tests.features.frontends.plain import AG_UI, CHAT, chat_body, of, read, run_body, text_of
from turnlog.core.store import follow
from turnlog.testing import call, script


async def loaded(rig):
    """The body that an AG-UI client sends once it has loaded the thread."""
    snapshot = of(await read(rig, AG_UI, run_body("") | {"messages": []}), "MESSAGES_SNAPSHOT")[-1]
    return run_body("") | {"messages": snapshot["messages"]}


@pytest.mark.parametrize(("key", "fate"), [(None, "edited"), (None, "deleted"), ("k", "deleted")])
async def test_a_replaced_or_deleted_message_is_not_sent_again(rig, model, key, fate):
    turn = (await rig.run(script({"status": 400}), key=key))[0]["turn_id"]
    body = await loaded(rig)
    if fate == "edited":
        await rig.finish((await rig.http("POST", f"/v1/turns/{turn}/redo", {"text": "never mind"})).body["turn_id"])
    else:
        await rig.http("DELETE", "/v1/threads/t")
    asked = len(model.requests)
    await read(rig, AG_UI, body)
    assert (await rig.http("POST", CHAT, chat_body("stale", f"{turn}:user"))).body["code"] == "out_of_date"
    assert (len(model.requests), len((await rig.get("/v1/threads"))["threads"])) == (asked, fate == "edited")


async def test_a_late_retry_does_not_undo_an_edit(rig, model):
    texts = [text_of(await read(rig, AG_UI, run_body(script(text)))) for text in ("first", "edited", "first")]
    assert (texts, len(model.requests)) == (["first", "edited", "first"], 2)


@pytest.mark.parametrize("either_database", ["postgres"], indirect=True)
async def test_identical_edits_that_race_are_one_turn(start, either_database):
    rig = await start(database_url=either_database)
    await read(rig, CHAT, chat_body("first"))

    async def edit(text, number):
        await asyncio.sleep(number * 0.004)
        await read(rig, CHAT, chat_body(text, messageId="m"))

    for text in "abcde":
        await asyncio.gather(*(edit(text, number) for number in range(6)))
    assert len((await rig.log()).of("user_message")) == 6


async def test_a_message_queued_behind_an_approval_lets_its_client_decide(rig, model, monkeypatch):
    monkeypatch.setattr(follow, "HEARTBEAT_S", 0.05)
    await rig.say(script({"calls": [call("mail", to="a")], "hold": "go"}))
    stream = await read(rig, AG_UI, run_body("next"), at="RUN_STARTED", then=lambda: model.release("go"))
    assert stream[-1]["code"] == "stream_closed"
    assert (await read(rig, AG_UI, run_body("next")))[-1]["outcome"]["type"] == "interrupt"


async def test_a_refused_message_leaves_no_file(rig):
    await rig.reaches(await rig.say(script(call("mail", to="a"))), "waiting")
    assert (await rig.http("POST", CHAT, chat_body("see", files=["data:text/plain,notes"]))).status == 409
    assert await rig.store.read(lambda tx: tx.cursor.execute("SELECT * FROM turnlog_attachments").fetchall()) == []
