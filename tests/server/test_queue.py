"""What edits, interrupts and cancels do to a thread's queue, and what the model and each reader then see."""

import asyncio
import json
import re

from tests.core.plans.support import plan, step
from tests.core.runner.test_compaction import rebuilt
from tests.features.frontends.plain import AG_UI, CHAT, chat_body, of, read, run_body
from tests.server.test_branches import fork, redo
from tests.support.rig import running, said, until
from tests.support.world import ALLOW_ALL, World, rules
from turnlog.core.store import turn_commits as runners
from turnlog.testing import call, script


def names_in(value):
    """The names of the messages that begin with `msg-NAME`, in the order of their first mention."""
    return list(dict.fromkeys(re.findall(r"msg-([a-z0-9]+)", str(value))))


def order(name):
    return f"msg-{name} " + script(call("mail", to=name))


async def busy(rig, model, hold="go"):
    turn = await rig.say("msg-active " + script({"hold": hold}))
    await model.reached(hold)
    return turn


async def as_jsonl(rig):
    async with rig.open("GET", "/v1/threads/t/export?format=jsonl") as response:
        return await response.text()


async def reason(rig, turn):
    return (await rig.finish(turn)).end.get("partial_reason")


async def test_an_edit_cancels_the_queued_turn_and_those_behind_it_on_its_branch(start, model):
    world = World()
    rig = await start(ALLOW_ALL, tools=world.tools())
    active = await busy(rig, model)
    await rig.say(order("before"))
    wrong, withdrawn, behind = [await rig.say(order(name)) for name in ("5000", "withdrawn", "behind")]
    await rig.cancel(withdrawn)
    await rig.say(order("beside"), parent_turn_id=active)
    edited = (await redo(rig, wrong, text=order("50"))).body["turn_id"]
    assert [await reason(rig, turn) for turn in (wrong, behind)] == ["replaced"] * 2
    model.release("go")
    await rig.finish(edited)
    assert (world.done, await rig.status(active)) == (["before", "beside", "50"], "completed")
    assert names_in(model.requests[-1]) == ["active", "before", "50"]


async def test_a_regenerate_stops_a_running_turn_or_one_that_follows_the_regenerated(start, model):
    rig = await start()
    first = (await rig.run("one"))[0]["turn_id"]
    active = await busy(rig, model)
    assert (await redo(rig, active, on_busy="reject")).status == 409
    assert await rig.status(active) == "running"
    again = (await redo(rig, active)).body["turn_id"]
    assert await reason(rig, active) == "replaced"
    assert (await rig.finish((await redo(rig, first)).body["turn_id"])).answer == "ok"
    assert await reason(rig, again) == "replaced"


async def test_an_edit_withdraws_the_inputs_of_a_waiting_turn_and_of_its_steps(start):
    world = World()
    rig = await start(rules(("mail", "ask")), tools=world.tools())
    turn = await rig.say(order("own"))
    for text in (plan(step("a", call("mail", to="step"))), "never mind"):
        (asked,) = await rig.pending()
        replaced, turn = turn, (await redo(rig, turn, text=text)).body["turn_id"]
        assert (await rig.decide(asked)).status == 409
        assert await reason(rig, replaced) == "replaced"
    assert ((await rig.finish(turn)).answer, world.done) == ("ok", [])


async def test_an_edit_fits_in_a_full_queue_and_a_refused_one_cancels_nothing(start, model):
    rig = await start({"limits": {"queued_turns": 1}})
    await busy(rig, model)
    queued = await rig.say("one")
    assert (await redo(rig, queued, text="two", profile="unknown")).status == 422
    assert await rig.status(queued) == "queued"
    assert (await redo(rig, queued, text="two")).status == 201


async def test_an_interrupt_runs_next_and_every_reader_has_that_order(start, model):
    world = World()
    rig = await start(ALLOW_ALL, tools=world.tools())
    active = await busy(rig, model)
    first, second, withdrawn = [await rig.say(order(name)) for name in ("first", "second", "withdrawn")]
    await rig.cancel(withdrawn)
    urgent = await rig.say(order("urgent"), on_busy="interrupt")
    last = await rig.say(order("last"))
    await rig.finish(last)
    ran = ["active", "urgent", "first", "second", "last"]
    assert (world.done, names_in(model.requests[-1])) == (ran[1:], ran)
    parents = [(await rig.get(f"/v1/turns/{turn}"))["parent_turn_id"] for turn in (urgent, first, second, last)]
    assert parents == [active, urgent, first, withdrawn]
    assert await rebuilt(rig, [urgent, first, second, last]) == model.requests[1:]

    await fork(rig, last)
    exported = await as_jsonl(rig)
    assert (await rig.http("POST", "/v1/threads/imported/import", exported.encode())).status == 201
    for thread in ("t", "copy", "imported"):
        views = (
            await rig.get(f"/v1/threads/{thread}/export?format=markdown"),
            await rig.get(f"{CHAT}/{thread}/messages"),
            of(await read(rig, AG_UI, run_body("", threadId=thread, messages=[])), "MESSAGES_SNAPSHOT"),
        )
        assert [names_in(view) for view in views] == [[*ran[:4], "withdrawn", "last"]] * 3
        await rig.run(script("ok"), thread)
        assert names_in(model.requests[-1]) == ran


async def test_a_later_interrupt_replaces_one_that_has_not_started_and_keeps_the_queue(start, model):
    world = World()
    world.then = [in_flight := asyncio.Event()]
    rig = await start(ALLOW_ALL, tools=world.tools())
    active, queued = await rig.say(order("slow")), await rig.say(order("queued"))
    await until(lambda: world.done)
    await rig.cancel(active)
    replaced = await rig.say(order("5000"), on_busy="interrupt")
    await rig.say(order("50"), on_busy="interrupt")
    in_flight.set()
    await rig.finish(queued)
    assert (await reason(rig, replaced), world.done) == ("interrupted", ["slow", "50", "queued"])
    assert names_in(model.requests[-1]) == world.done


async def test_an_interrupt_passes_other_branches_and_keeps_its_place_over_a_restart(build, model):
    world = World()
    async with running(build(rules(("mail", "ask")), tools=world.tools())) as rig:
        await busy(rig, model)
        beside, queued = await rig.say("msg-beside", parent_turn_id="root"), await rig.say("msg-queued")
        urgent = await rig.say(order("urgent"), on_busy="interrupt", parent_turn_id="root")
        await rig.reaches(urgent, "waiting")
        assert (await rig.get("/v1/threads/t"))["active_turn_id"] == urgent
        assert await rig.store.read(runners.runnable) == []
    async with running(build(rules(("mail", "ask")), tools=world.tools())) as rig:
        await rig.answer_next()
        await rig.finish(queued)
        started = [event["turn_id"] for event in await rig.log() if event["type"] == "turn_started"]
        assert started[1:] == [urgent, beside, queued]


async def test_a_stream_of_a_queued_message_reports_the_interrupt_before_it(start, model):
    rig = await start()
    await busy(rig, model)
    stream = asyncio.create_task(read(rig, AG_UI, run_body("msg-queued")))

    async def is_queued():
        return len((await rig.log()).of("user_message")) == 2

    await until(is_queued)
    await rig.say("msg-urgent " + script("now"), on_busy="interrupt")
    assert names_in(of(await stream, "MESSAGES_SNAPSHOT")[-1]) == ["active", "urgent", "queued"]


async def test_a_front_ends_edit_of_a_queued_message_leaves_the_active_turn_alone(start, model):
    world = World()
    rig = await start(ALLOW_ALL, tools=world.tools())
    active = await busy(rig, model)
    wrong = await rig.say(order("5000"), key="m")
    stream = asyncio.create_task(read(rig, CHAT, chat_body(order("50"), messageId="m")))
    assert await reason(rig, wrong) == "replaced"
    model.release("go")
    await stream
    assert (world.done, await rig.status(active)) == (["50"], "completed")


async def test_an_imported_file_cannot_make_a_cycle_of_turns(start, model):
    rig = await start()
    await busy(rig, model)
    _, behind = await rig.say("first"), await rig.say("behind")
    urgent = await rig.say(script("now"), on_busy="interrupt")
    await rig.finish(behind)
    exported = await as_jsonl(rig)
    (line,) = [line for line in exported.splitlines() if "turn_requeued" in line and urgent in line]
    forged = exported.replace(line, line.replace(urgent, behind))
    status, problem = await rig.http("POST", "/v1/threads/imported/import", forged.encode())
    assert (status, "not its sibling" in problem["detail"]) == (422, True)


async def test_a_message_cancelled_in_the_queue_reaches_no_reply_summary_or_step(start, model):
    rig = await start(model=model.settings | {"context_window": 6000}, tools=World().tools())
    await busy(rig, model)
    await rig.cancel(await rig.say("msg-withdrawn"))
    model.release("go")
    assert (await rig.run(plan(step("a")))).answer == "done"
    while not (await rig.log()).of("context_summarised"):
        await rig.run(script("word " * 300))
    assert names_in(model.requests) == ["active"]
    assert "the model never saw this message" in await rig.get("/v1/threads/t/export?format=markdown")


async def test_a_cancel_drops_a_steer_only_if_its_turn_never_started(start, model):
    rig = await start({"limits": {"running_turns": 1}})
    active = await busy(rig, model)
    await rig.say("msg-steer", on_busy="steer")
    unstarted = await rig.say("msg-unstarted", "other")
    assert await rig.say("msg-itssteer", "other", on_busy="steer") == unstarted
    for turn in (unstarted, active):
        await rig.cancel(turn)
    await rig.run("msg-next", "other")
    assert said(model.requests[-1]) == [("user", "msg-next")]
    await rig.run(script("ok"))
    assert names_in(model.requests[-1]) == ["active", "steer"]


async def test_the_servers_notes_outlive_the_cancelled_message_that_carried_them(start, model):
    rig = await start(rules(("mail", "defer")), tools=World().tools())
    await rig.run(order("deferred"))
    await busy(rig, model)
    await rig.answer_next("reject")
    await rig.cancel(await rig.say("msg-withdrawn"))
    model.release("go")
    await rig.run("next")
    assert json.dumps(model.requests[-1]).count("was rejected, and will not run") == 1
    assert "withdrawn" not in names_in(model.requests)
