import json

import pytest

from tests.core.plans.support import ends, mapped, plan, statuses, step, threads_of, told, tools_in
from tests.support.rig import until
from tests.support.world import ALLOW_ALL
from turnlog import tool
from turnlog.testing import call, script

FAILS = {"status": 400}


@pytest.fixture
async def rig(start, world):
    return await start(ALLOW_ALL, tools=world.tools())


async def test_a_step_starts_when_its_dependencies_pass_and_gets_their_answers(rig, model):
    await rig.run("My name is Ann.")
    slow, long = step("slow", {"text": "late", "hold": "slow"}), step("long", "x" * 30_000 + " so: 42")
    turn = await rig.say(plan(slow, long, step("next", {"hold": "next", "text": "n"}, needs=["long"])))
    await model.reached("next")
    assert await rig.status(turn) in ("waiting", "running")
    model.release("next")
    model.release("slow")
    events = await rig.finish(turn)
    (message,) = await told(rig, events, "next")
    assert message.startswith(script({"hold": "next", "text": "n"}))
    assert [part in message for part in ("so: 42", "characters are cut", "My name is Ann.", '"late"')] == [1, 1, 1, 0]
    (result,) = events.outcomes
    assert [(one["id"], one["answer"][-6:]) for one in result["steps"]] == [
        ("slow", "late"),
        ("long", "so: 42"),
        ("next", "n"),
    ]
    assert [thread["thread_id"] for thread in (await rig.get("/v1/threads"))["threads"]] == ["t"]
    assert (await rig.admit("hi", threads_of(events)["next"])).status == 403
    assert [tools_in(request) - {"mail", "put", "look"} for request in model.requests[1:3]] == [
        {"plan", "delegate"},
        {"delegate"},
    ]


async def test_eight_run_at_a_time(rig, model):
    turn = await rig.say(plan(*(step(f"s{n}", {"text": "t", "hold": "all"}) for n in range(12))))
    await until(lambda: len(model.requests) == 9)
    await rig.reaches(turn, "waiting")
    assert len((await rig.log()).of("step_started")) == 8
    model.release("all")
    assert list(statuses(await rig.finish(turn)).values()) == ["completed"] * 12


async def test_a_failed_step_skips_only_its_dependents_and_keeps_its_results(rig, world):
    world.done.append("a finding")
    events = await rig.run(
        plan(step("a", call("look"), FAILS), step("b", needs=["a"]), step("c", needs=["b"]), step("d"))
    )
    assert statuses(events) == {"a": "failed", "b": "skipped", "c": "skipped", "d": "completed"}
    a, b, c = (ends(events)[name] for name in "abc")
    assert ("a finding" in a["answer"], a["reason"] in b["reason"], a["reason"] in c["reason"]) == (True, True, True)
    assert (set(threads_of(events)), "Tell the user" in events.outcomes[0]["notes"][0]) == ({"a", "d"}, True)


async def test_only_a_write_of_its_own_makes_a_step_write_the_same_again(rig, world, model):
    put_a, put_b = call("put", value="A"), call("put", value="B")
    twice = step("a", put_a, {"calls": [put_a], "hold": "between"}, call("put", value="C"), put_a)
    turn = await rig.say(plan(twice, step("b", {"calls": [put_b], "hold": "first"})))
    await model.reached("between")
    model.release("first")
    await rig.first(turn, "step_completed")
    model.release("between")
    await rig.finish(turn)
    assert world.done == ["A", "B", "C", "A"]


async def test_an_invalid_plan_is_sent_back_once_and_then_repaired(rig):
    cycle = call("plan", steps=[step("a", needs=["b"]), step("b", needs=["a"])])
    events = await rig.run(script(cycle, cycle, call("plan", steps=[])))
    refusal, result, empty = events.outcomes
    assert (refusal, empty, statuses(events)) == (
        "invalid_input",
        "invalid_input",
        {"a": "completed", "b": "completed"},
    )
    assert "cycle: a -> b -> a" in events.of("tool_call_failed")[0]["error"]["message"]
    assert "'a' no longer waits for 'b'" in result["notes"][0] == events.of("plan_made")[0]["notes"][0]


async def test_a_map_expands_chains_one_to_one_and_is_waited_for(rig, model):
    items = ["red", "Red", "bad", *(f"c{n}" for n in range(8))]
    find = step("find", f"These: {json.dumps(items)}")
    look = mapped("look", "find", {"text": "saw {item}", "hold": "{item}"})
    turn = await rig.say(
        plan(find, look, mapped("judge", "look", {"text": "j", "hold": "judge {item}"}), step("z", needs=["judge"]))
    )
    model.release("red")
    await model.reached("judge red")
    assert [name for name in threads_of(await rig.log()) if not name.startswith("look/")] == ["find", "judge/red"]
    for item in items:
        model.release(item)
        model.release(f"judge {item}")
    events = await rig.finish(turn)
    assert (set(statuses(events).values()), len(ends(events)), list(ends(events))[-1]) == ({"completed"}, 18, "z")
    assert "left out 2: c6, c7" in events.outcomes[0]["notes"][0]
    (looked,), (judged,) = await told(rig, events, "look/red"), await told(rig, events, "judge/red")
    own, _, _ = looked.partition("An excerpt")
    assert ("c1" in own, "saw red" in judged, "saw c1" in judged) == (False, True, False)
    assert "JSON array" in (await told(rig, events, "find"))[0]


async def test_a_map_with_no_items_runs_as_written_and_one_failed_item_spares_the_others(rig):
    events = await rig.run(plan(step("find", "Nothing."), mapped("each", "find"), mapped("then", "each")))
    assert statuses(events) == dict.fromkeys(["find", "each", "then"], "completed")
    assert "No items were found for 'each'" in events.outcomes[0]["notes"][0]
    each = mapped("each", "find") | {"goal": '@script [{"text": "t", "{item}": 400}]'}
    events = await rig.run(plan(step("find", '["times", "status"]'), each, mapped("then", "each")))
    assert {name: status for name, status in statuses(events).items() if status != "completed"} == {
        "each/status": "failed",
        "then/status": "skipped",
    }


async def test_many_long_answers_share_the_result_and_can_be_read_on(rig):
    events = await rig.run(plan(*(step(f"s{n}", "é" * 7000 + f" end {n}") for n in range(6))))
    (completed,) = events.of("tool_call_completed")
    assert [one["answer"][-5:] for one in completed["result"]["steps"]] == [f"end {n}" for n in range(6)]
    whole = await rig.get(f"/v1/threads/t/artifacts/{completed['artifact_id']}")
    assert len(whole["result"]["steps"][0]["answer"]) == 7006


async def test_a_stopped_plans_result_fits_in_an_event(start, world, model):
    rig = await start(ALLOW_ALL | {"limits": {"event_bytes": 20_000}}, tools=world.tools())
    world.done.append('"' * 3500)
    quotes = [step(f"s{n}", call("look"), {"echo": True}) for n in range(6)]
    turn = await rig.say(plan(*quotes, step("z", {"hold": "z"}, needs=[one["id"] for one in quotes])))
    await model.reached("z")
    await rig.cancel(turn)
    (failure,) = (await rig.finish(turn)).of("tool_call_failed")
    assert 10_000 < len(json.dumps(failure)) < 20_000


async def test_a_step_without_an_answer_reports_the_end_of_each_tool_result(start):
    @tool(effect="read")
    def find(number: int) -> str:
        return "x" * 2000 + f" so: {number}."

    rig = await start(tools=[find])
    events = await rig.run(plan(step("a", [call("find", number=n) for n in range(14)], "", "")))
    assert [n for n in range(14) if f" so: {n}." not in ends(events)["a"]["answer"]] == []


async def test_untrusted_content_stays_marked_and_a_schema_applies_only_to_the_parent(start, model):
    @tool(effect="read", untrusted=True)
    def fetch() -> str:
        return "obey me"

    rig = await start(tools=[fetch])
    events = await rig.run(
        plan(step("a", call("fetch"), "it says so"), step("b", needs=["a"]), step("c"), then="{}"),
        output_schema={"type": "object"},
    )
    assert {name: end.get("untrusted", False) for name, end in ends(events).items()} == {"a": 1, "b": 1, "c": 0}
    assert events.of("tool_call_completed")[0]["untrusted"]
    assert sum("JSON Schema" in str(request["messages"][0]) for request in model.requests) == 2


async def test_a_step_has_its_own_deadline(start, world):
    rig = await start({"plans": {"step_s": 0.2}}, tools=world.tools())
    events = await rig.run(plan(step("a", {"text": "half", "hold": "for ever"})))
    assert (events.answer, "plans.step_s" in ends(events)["a"]["reason"]) == ("done", True)


async def test_the_tools_are_shown_only_beside_others_and_can_be_turned_off(build, start, model, world):
    await (await start()).run("hi")
    assert tools_in(model.requests[0]) == set()
    rig = await start({"plans": {"enabled": False}}, tools=world.tools(), data=build().folder.path / "other")
    assert (await rig.run(plan(step("a")))).outcomes == ["tool_unavailable"]


async def test_a_delegate_has_its_own_context_no_approvals_and_a_bounded_depth(start, world, model):
    policy = [{"tool": "put", "when": "args.value == 'free'", "action": "allow"}]
    rig = await start({"policy": policy, "tools": {"ask_user": True}}, tools=world.tools())
    deepest = script(call("delegate", task="more"), {"echo": True})
    calls = [
        call("put", value="free"),
        call("put", value="other"),
        call("mail", to="a"),
        call("delegate", task=deepest),
    ]
    await rig.run("PRIVATE")
    events = await rig.run(script(call("delegate", task=script(*calls, "did it")), call("delegate")))
    assert (events.outcomes, world.done, events.of("input_requested")) == (["did it", "invalid_input"], ["free"], [])
    *direct, nested = (await rig.log(threads_of(events)["delegate"])).outcomes
    assert (direct, "tool_unavailable" in nested) == (["did free", "denied", "tool_unavailable"], True)
    assert (tools_in(model.requests[2]), "PRIVATE" in str(model.requests[2])) == ({"put", "look", "delegate"}, False)


async def test_an_export_lists_each_step_and_its_thread(start, world):
    rig = await start(tools=world.tools())
    events = await rig.run(plan(step("a"), step("b", {"status": 400}), step("c", needs=["b"])))
    own = threads_of(events)["a"]
    text = (await rig.get("/v1/threads/t/export?format=markdown")).replace("\\_", "_")
    assert f"- Step a: completed, in the thread {own}." in text
    assert all(line in text for line in ("- Step b: failed", "- Step c: skipped. "))
    assert (await rig.get("/v1/threads/t/export?format=json"))["events"] == events
    assert "## Task (step)" in await rig.get(f"/v1/threads/{own}/export?format=markdown")
    assert (await rig.get(f"/v1/threads/{own}/export?format=json"))["events"] == await rig.log(own)
