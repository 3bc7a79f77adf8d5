import asyncio
from dataclasses import replace

import pytest

from tests.support.rig import said
from turnlog import Refused
from turnlog.testing import script

HELD = script({"text": "first", "hold": "first"})


async def test_concurrent_requests_with_one_key_create_one_turn(start, model):
    rig = await start()
    answers = await asyncio.gather(*(rig.admit("hi", key="k") for _ in range(12)))
    assert sorted(status for status, _ in answers) == [200] * 11 + [201]
    (turn,) = {body["turn_id"] for _, body in answers}
    assert (await rig.finish(turn)).of("user_message")[0]["key"] == "k"
    assert len(model.requests) == 1


async def test_a_key_is_bound_to_its_body_and_its_thread(start):
    rig = await start()
    await rig.say("hi", key="k", context={"a": 1, "b": 2})
    assert (await rig.admit("hi", key="k", context={"b": 2, "a": 1}, on_busy="queue")).status == 200
    assert (await rig.admit("hi", key="k", context={"a": 2})).body["code"] == "idempotency_key_reused"
    assert (await rig.admit("other", "elsewhere", key="k")).status == 201


async def test_queued_messages_show_at_once_and_run_in_order(start, model):
    rig = await start({"limits": {"queued_turns": 2}})
    turns = [await rig.say(text) for text in (HELD, script("second"), script("third"))]
    assert len((await rig.log()).of("user_message")) == 3
    assert (await rig.get("/v1/threads/t"))["active_turn_id"] == turns[0]
    assert (await rig.admit("no", on_busy="reject")).body["code"] == "thread_busy"
    assert (await rig.admit("one too many")).status == 429
    model.release("first")
    assert [(await rig.finish(turn)).answer for turn in turns] == ["first", "second", "third"]
    assert [text for role, text in said(model.requests[-1]) if role == "assistant"] == ["first", "second"]
    assert (await rig.get("/v1/threads/t"))["active_turn_id"] is None


async def test_an_interrupt_stops_the_running_turn_and_drops_no_queued_one(start, model):
    rig = await start()
    running, queued = await rig.say(HELD), await rig.say(script("queued"))
    await rig.first(running, "text_delta")
    assert (await rig.run(script("urgent"), on_busy="interrupt")).answer == "urgent"
    assert (await rig.finish(running)).end["partial_reason"] == "interrupted"
    assert (await rig.finish(queued)).answer == "queued"


async def test_a_steer_joins_the_turn_after_the_reply_in_flight(start, model):
    rig = await start()
    turn = await rig.say(HELD)
    await model.reached("first")
    for _ in range(2):
        status, body = await rig.admit("and this", key="k", on_busy="steer")
        assert (status, body["turn_id"]) == (200, turn)
    model.release("first")
    assert (await rig.finish(turn)).answer == "ok"
    expected = [("user", HELD), ("assistant", "first"), ("user", "and this")]
    assert said(model.requests[1]) == expected
    assert (await rig.admit("later", on_busy="steer")).status == 201


async def test_no_steer_is_lost_to_the_end_of_a_turn(start, model):
    rig = await start()
    for number in range(40):
        turn = await rig.say(f"message {number}", on_busy="steer")
    await rig.finish(turn)
    heard = [text for role, text in said(model.requests[-1]) if role == "user"]
    assert heard == [f"message {number}" for number in range(40)]


async def test_a_turn_sees_its_own_branch_alone(start, model):
    rig = await start()
    first = await rig.say("one")
    await rig.run("two")
    await rig.run("two, edited", parent_turn_id=first)
    await rig.run("three")
    assert [text for role, text in said(model.requests[-1]) if role == "user"] == ["one", "two, edited", "three"]
    await rig.run("afresh", parent_turn_id="root")
    assert said(model.requests[-1]) == [("user", "afresh")]
    assert (await rig.admit("x", "other", parent_turn_id=first)).status == 404
    assert (await rig.http("GET", "/v1/threads/other")).status == 404


async def test_the_host_can_refuse_or_rewrite_and_is_not_asked_about_a_repeat(start, model):
    asked = []

    def on_admit(message):
        asked.append(message.text)
        if "secret" in message.text:
            raise Refused("No secrets here.", code="secret")
        return replace(message, text=message.text.upper())

    rig = await start(on_admit=on_admit)
    status, problem = await rig.admit("a secret")
    assert (status, problem["code"], problem["detail"]) == (403, "secret", "No secrets here.")
    await rig.run("hi", key="k")
    assert (await rig.admit("hi", key="k")).status == 200
    assert (asked, said(model.requests[0])) == (["a secret", "hi"], [("user", "HI")])


async def test_an_execution_thread_takes_no_message_and_is_in_no_list(start):
    rig = await start()
    await rig.run("hi")
    await rig.store.write(lambda tx: tx.cursor.execute("UPDATE turnlog_threads SET thread_class = 'execution'"))
    assert (await rig.admit("again")).status == 403
    assert (await rig.get("/v1/threads"))["threads"] == []


async def test_nul_and_broken_surrogates_break_nothing(start, model):
    rig = await start()
    events = await rig.run("a\0b \ud83d c", context={"k\0\udc00": "\ud800"})
    assert events.of("user_message")[0]["text"] == said(model.requests[0])[0][1] == "a\0b \ufffd c"
    assert (await rig.get("/v1/threads/t"))["title"] == "a b \ufffd c"
    assert (await rig.http("PATCH", "/v1/threads/t", {"title": "x\0", "metadata": {"\0": "\0"}})).status == 200
    for path in ("/v1/turns/a%00", "/v1/threads/a%00/events", "/v1/threads/t/artifacts/%00"):
        assert (await rig.http("GET", path)).status == 404


@pytest.mark.parametrize("either_database", [None])
async def test_bad_requests_are_problems_and_store_nothing(start):
    rig = await start()
    cases = [
        ("t", {"text": "x" * 1_100_000}, 413, "message_too_large"),
        ("t", b" " * 3_000_000, 413, "request_too_large"),
        ("t", b'{"text": ', 400, "invalid_json"),
        ("t", b'{"text": "a", "context": {"a": NaN}}', 400, "invalid_json"),
        ("t", b'{"text": "a", "context": {"a": ' + b"[" * 70 + b"]" * 70 + b"}}", 400, "invalid_json"),
        ("t", None, 422, "invalid_request"),
        ("t", {"text": " \n"}, 422, "invalid_request"),
        ("t", {"text": 1}, 422, "invalid_request"),
        ("t", {"text": "a", "onbusy": "steer"}, 422, "invalid_request"),
        ("t", {"text": "a", "agent": "nobody"}, 422, "unknown_agent"),
        ("t", {"text": "a", "output_schema": {"$ref": "other.json"}}, 422, "invalid_request"),
        (".hidden", {"text": "a"}, 422, "invalid_request"),
        ("t%0A", {"text": "a"}, 422, "invalid_request"),
        ("x" * 129, {"text": "a"}, 422, "invalid_request"),
    ]
    for thread, body, *expected in cases:
        async with rig.open("POST", f"/v1/threads/{thread}/turns", body) as response:
            assert response.content_type == "application/problem+json"
            assert [response.status, (await response.json())["code"]] == expected
    assert (await rig.get("/v1/threads"))["threads"] == []
