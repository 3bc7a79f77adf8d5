"""Approving, cancelling, deleting and erasing a running plan, on each engine."""

import asyncio
import json
import threading

import pytest

from tests.core.plans.support import ends, plan, statuses, step, threads_of
from tests.support.rig import until
from tests.support.world import ALLOW_ALL, rules
from turnlog import tool
from turnlog.core.errors import StoreUnavailable
from turnlog.core.plans.executor import PlanExecutor
from turnlog.core.store import step_links, tables, threads
from turnlog.core.store.sql import Tx
from turnlog.core.tools import crash_points
from turnlog.testing import call, script

HELD = {"text": "half", "hold": "for ever"}
on_sqlite = pytest.mark.parametrize("any_engine", ["sqlite"], indirect=True)


@pytest.fixture
def database_url(any_engine):
    return any_engine[0]


@pytest.fixture
def temporal_address(any_engine):
    return any_engine[1]


def count(tx: Tx, table):
    tx.cursor.execute(f"SELECT count(*) FROM {table.name}")
    return tx.cursor.fetchone()[0]


async def test_a_steps_approval_shows_in_the_parents_thread_and_an_allowance_covers_them_all(start, world):
    rig = await start(tools=world.tools())
    turn = await rig.say(plan(step("a", call("mail", to="a")), step("b", call("mail", to="b"), needs=["a"])))
    echo = await rig.first(turn, "input_requested")
    (item,) = (await rig.get("/v1/inputs?thread_id=t"))["inputs"]
    assert (item["input_id"], item["thread_id"], item["turn_id"]) == (echo["input_id"], "t", turn)
    assert (echo["step_id"], echo["arguments"]) == ("a", {"to": "a"})
    await until(lambda: waits_for_a_person(rig))
    assert (await rig.decide(item, remember=True)).status == 200
    events = await rig.finish(turn)
    assert ([one["decision"] for one in events.of("input_resolved")], world.done) == (["approve"], ["a", "b"])
    assert (item["step_thread_id"], (await rig.audited()).count("approval.asked")) == (threads_of(events)["a"], 1)
    assert (await rig.run(script(call("mail", to="c")))).outcomes == ["did c"]


async def waits_for_a_person(rig):
    last = (await rig.log())[-1]
    return (last["type"], last["data"]) == ("turn_waiting", {})


@on_sqlite
async def test_a_deferred_call_outlives_its_step_and_its_decision_shows_too(start, world):
    rig = await start(rules(("mail", "defer")), tools=world.tools())
    events = await rig.run(plan(step("a", call("mail", to="a"))))
    assert (events.of("input_requested")[0]["deferred"], world.done) == (True, [])
    await rig.finish((await rig.answer_next())["follow_up_turn_id"])
    assert ((await rig.log()).types[-1], world.done) == ("input_resolved", ["a"])


@on_sqlite
async def test_a_decision_shows_though_it_comes_as_its_step_ends(start, world, monkeypatch):
    rig, commit = await start(rules(("mail", "defer")), tools=world.tools()), PlanExecutor._commit

    async def decide_first(conductor, news, *rest):
        if news and news[0].turns[-1].end:
            await rig.answer_next("reject")
        return await commit(conductor, news, *rest)

    monkeypatch.setattr(PlanExecutor, "_commit", decide_first)
    assert (await rig.run(plan(step("a", call("mail", to="a"))))).answer == "done"
    assert [one["decision"] for one in (await rig.log()).of("input_resolved")] == ["reject"]


@pytest.mark.parametrize("any_engine", ["postgres"], indirect=True)
async def test_a_late_decision_locks_the_parent_first_as_a_deletion_does(start, world):
    rig = await start(rules(("mail", "defer")), tools=world.tools())
    await rig.run(plan(step("a", call("mail", to="a"))))
    has_parent = threading.Event()

    def lock_both(tx):
        tx.cursor.execute(f"SELECT thread_key FROM {tables.steps.name}")
        link = step_links.get(tx, tx.cursor.fetchone()[0])
        threads.lock_by_key(tx, link.parent_thread_key)
        has_parent.set()
        waiter = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
        while not tx.cursor.execute(waiter).fetchone():
            pass
        threads.lock_by_key(tx, link.thread_key)

    locking = asyncio.create_task(rig.store.write(lock_both))
    await until(has_parent.is_set)
    await asyncio.gather(rig.answer_next("reject"), locking)


async def test_a_cancel_reaches_every_step_and_waits_for_a_send_in_flight(start, world, model):
    world.then = [sending := asyncio.Event()]
    rig = await start(rules(("mail", "allow")), tools=world.tools())
    nested = step("nested", call("delegate", task=script(HELD)))
    work = [step("sends", call("mail", to="a")), step("asks", call("put", value="x")), nested, step("done", "kept")]
    turn = await rig.say(plan(*work, step("later", needs=["sends"])))
    await asyncio.gather(model.reached("for ever"), rig.pending(), rig.first(turn, "step_completed"))
    await until(lambda: world.done)
    cancelling = asyncio.create_task(rig.cancel(turn))

    async def only_the_send_is_left():
        return len(ends(await rig.log())) == 4

    await until(only_the_send_is_left)
    assert "turn_cancelled" not in (await rig.log()).types
    sending.set()
    await cancelling
    events = await rig.finish(turn)
    assert statuses(events) == dict.fromkeys(["sends", "asks", "nested", "later"], "cancelled") | {"done": "completed"}
    assert (events.types[-1], "did a" in ends(events)["sends"]["answer"]) == ("turn_cancelled", True)
    assert (await rig.get("/v1/inputs"))["inputs"] == []
    asked = len(model.requests)
    assert ((await rig.run("Go on.")).of("step_started"), len(model.requests)) == ([], asked + 1)
    assert "kept" in json.dumps([message for message in model.requests[-1]["messages"] if message["role"] == "tool"])


async def test_deleting_a_thread_deletes_its_running_steps(start, world, model):
    rig = await start(tools=world.tools())
    turn = await rig.say(plan(step("a", call("delegate", task=script(HELD))), step("b")))
    started = await rig.first(turn, "step_started")
    await model.reached("for ever")
    status, problem = await rig.http("DELETE", f"/v1/threads/{started['step_thread_id']}")
    assert (status, problem["code"], (await rig.http("DELETE", "/v1/threads/t")).status) == (409, "step_thread", 204)
    for table in (tables.threads, tables.events, tables.steps, tables.prompts):
        assert await rig.store.read(count, table) == 0


@on_sqlite
async def test_an_interrupted_deletion_deletes_the_remaining_steps(start, monkeypatch):
    rig = await start()
    await rig.run(plan(step("a", call("delegate", task=script("found")), "done")))
    emptied = []

    def fail_after_the_second(point):
        emptied.extend([point] * (point == "thread_emptied"))
        if point == "thread_emptied" and len(emptied) == 2:
            raise StoreUnavailable("cut off")

    monkeypatch.setattr(crash_points, "reach", fail_after_the_second)
    assert [(await rig.http("DELETE", "/v1/threads/t")).status for _ in range(2)] == [503, 204]
    for table in (tables.threads, tables.events, tables.steps):
        assert await rig.store.read(count, table) == 0


@on_sqlite
async def test_one_step_can_be_stopped_and_a_parent_that_fails_stops_the_rest(start, world, model):
    faulting = asyncio.Event()

    @tool(effect="read", facts={})
    async def fault() -> None:
        await faulting.wait()
        raise RuntimeError

    rig = await start(rules(("fault", "ask")), tools=[fault, *world.tools()])
    work = [step("a", HELD), step("b", HELD), step("asks", call("mail", to="a"))]
    turn = await rig.say(script([call("plan", steps=work), call("fault")]))
    await until(lambda: len(model.requests) == 4)
    a, b, _ = (await rig.log()).of("step_started")
    await rig.cancel(a["step_turn_id"])
    assert (await rig.first(turn, "step_completed"))["status"] == "cancelled"
    faulting.set()
    await rig.decide(next(item for item in await rig.pending(2) if item["tool"] == "fault"))
    events = await rig.finish(turn)
    assert (events.failure, statuses(events)["b"]) == ("tool_failed", "cancelled")
    assert (await rig.finish(b["step_turn_id"])).end["partial_reason"] == "parent_failed"
    asked, decided = (
        {one["input_id"] for one in events.of(kind) if one.get("step_id")}
        for kind in ("input_requested", "input_resolved")
    )
    assert (len(asked), decided, (await rig.get("/v1/inputs"))["inputs"]) == (1, asked, [])


async def test_steps_that_make_the_same_send_at_once_make_it_once(start, world, model):
    arrived, everyone = [], asyncio.Event()

    async def all_are_being_judged() -> bool:
        arrived.append(1)
        if len(arrived) == 4:
            everyone.set()
        return await everyone.wait()

    tools = world.tools(facts={"now": all_are_being_judged})
    rig = await start(rules(("mail", "allow", "facts.now")), tools=tools)
    events = await rig.run(plan(*(step(name, call("mail", to="a"), {"echo": True}) for name in "abcd")))
    assert (["did a" in end["answer"] for end in ends(events).values()], world.done) == ([True] * 4, ["a"])


async def test_a_plan_waits_for_the_send_before_it_and_its_step_replays_that(start, world):
    mail = call("mail", to="a")
    rig = await start(tools=world.tools())
    turn = await rig.say(script([mail, call("plan", steps=[step("a", mail)])], "done"))
    await rig.reaches(turn, "waiting")
    assert (await rig.log()).of("step_started") == []
    await rig.answer_next()
    assert (statuses(await rig.finish(turn)), world.done) == ({"a": "completed"}, ["a"])


@on_sqlite
async def test_a_write_after_a_plan_in_one_reply_waits_for_it(start, world):
    rig = await start(ALLOW_ALL, tools=world.tools())
    await rig.run(script([call("plan", steps=[step("a", call("put", value="1"))]), call("put", value="2")]))
    assert world.done == ["1", "2"]


@on_sqlite
async def test_shares_and_erasures_apply_to_steps(start):
    rig = await start()
    _, bob = await rig.http("POST", "/v1/users", {"name": "Bob", "role": "member"})
    await rig.run("The key is HUNTER2.")
    events = await rig.run(plan(step("a", "It is SWORDFISH."), step("b", needs=["a"])))
    a, b = threads_of(events).values()
    reader, path = rig.signed_in_as(bob["token"]), f"/v1/threads/{b}/events?owner=@owner"
    assert (await reader.http("GET", path)).status == 404
    assert (await rig.http("PUT", "/v1/threads/t/shares", {"user_ids": [bob["user_id"]]})).status == 200
    assert "HUNTER2" in str(await reader.get(path))

    assert (await rig.http("POST", "/v1/threads/t/events/1/erase")).status == 200
    assert "HUNTER2" not in str([await rig.log(thread) for thread in ("t", a, b)])
    answer = next(event for event in await rig.log(a) if event["type"] == "assistant_message")
    assert (await rig.http("POST", f"/v1/threads/{a}/events/{answer['seq']}/erase")).status == 200
    after_the_plan = [
        event for event in await rig.log() if event["type"] not in ("user_message", "assistant_message", "plan_made")
    ]
    assert "SWORDFISH" not in str([after_the_plan, await rig.log(b)])
    assert (await rig.http("POST", f"/v1/turns/{events[0]['turn_id']}/fork", {"thread_id": "copy"})).status == 201


@on_sqlite
@pytest.mark.parametrize("where", ["an earlier result", "a step"])
async def test_an_erasure_stops_a_running_plan(start, world, model, where):
    world.done.append("HUNTER2")
    rig = await start(ALLOW_ALL, tools=world.tools())
    await rig.run(script(call("look"), "seen"))
    turn = await rig.say(plan(step("a", call("look"), HELD), step("b", needs=["a"])))
    await model.reached("for ever")
    await rig.reaches(turn, "waiting")
    thread = threads_of(await rig.log())["a"] if where == "a step" else "t"
    seq = next(event["seq"] for event in await rig.log(thread) if event["type"] == "tool_call_completed")
    assert (await rig.http("POST", f"/v1/threads/{thread}/events/{seq}/erase")).status == 200
    assert await rig.status(turn) == "cancelled"
    events = await rig.finish(turn)
    assert (events.end["partial_reason"], "HUNTER2" in str(events)) == ("erased", where != "a step")
