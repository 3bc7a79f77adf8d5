import asyncio
import threading

from tests.support.rig import said, until
from turnlog import tool
from turnlog.testing import call, script


async def test_a_cancel_keeps_the_text_so_far(start, model):
    rig = await start()
    turn = await rig.say(script({"text": "so far", "calls": [call("unfinished")], "hold": "never"}))
    draft = await rig.first(turn, "text_delta")
    await rig.cancel(turn)
    events = await rig.finish(turn)
    (message,) = events.of("assistant_message")
    assert (message["message_id"], message["text"], message["interrupted"]) == (draft["message_id"], "so far", True)
    assert (await rig.cancel(turn))["status"] == "cancelled"
    assert await rig.log() == events
    await rig.run("go on")
    assert said(model.requests[-1])[1:] == [("assistant", "so far"), ("user", "go on")]


async def test_a_cancel_interrupts_a_silent_model_and_shows_in_the_next_request(start, model):
    rig = await start()
    turn = await rig.say(script({"wait_ms": 600_000}))
    await until(lambda: model.requests)
    await rig.cancel(turn)
    assert (await rig.finish(turn)).types[2:] == ["cancel_requested", "model_call_failed", "turn_cancelled"]
    await rig.run("next")
    assert said(model.requests[-1])[1] == ("assistant", "(This turn was stopped before I answered.)")


async def test_a_cancel_affects_only_its_own_turn(start, model):
    rig = await start()
    first, queued, last = [await rig.say(script({"text": text, "hold": "go"})) for text in "abc"]
    assert (await rig.cancel(queued))["status"] == "cancelled"
    model.release("go")
    assert [(await rig.finish(turn)).answer for turn in (first, last)] == ["a", "c"]
    assert (await rig.cancel(first))["status"] == "completed"


async def test_a_cancel_does_not_wait_for_a_read_that_will_not_stop(start):
    let_go = threading.Event()

    @tool(effect="read")
    def stuck() -> bool:
        return let_go.wait(600)

    rig = await start(tools=[stuck])
    turn = await rig.say(script([call("stuck"), call("stuck")]))
    await rig.first(turn, "tool_call_started")
    await rig.cancel(turn)
    assert (await rig.finish(turn)).outcomes == ["cancelled", "cancelled"]
    assert (await rig.run("next")).answer == "ok"
    let_go.set()


async def test_an_accepted_cancel_always_ends_the_turn_as_cancelled(start):
    rig = await start()

    async def race(number):
        turn = await rig.say(script({"status": 400} if number % 2 else "done"), f"t{number}")
        await asyncio.sleep(number / 500)
        await rig.cancel(turn)
        types = (await rig.finish(turn)).types
        assert ("cancel_requested" in types) == (types[-1] == "turn_cancelled")

    await asyncio.gather(*map(race, range(40)))
