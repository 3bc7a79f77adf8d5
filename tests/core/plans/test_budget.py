"""A thousand tokens of output cost a dollar here, and input is free."""

import pytest

from tests.core.plans.support import ends, plan, statuses, step, threads_of
from tests.support.rig import until
from turnlog import tool
from turnlog.testing import call


@tool(effect="read")
def find(number: int) -> str:
    return f"finding {number}"


def spends(dollars, number):
    return {"calls": [call("find", number=number)], "usage": [1, round(dollars * 1000)]}


@pytest.fixture
def priced(start, model):
    prices = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 1000, "max_output_tokens": 2000}
    return lambda turn_usd, **more: start(
        {"budget": {"turn_usd": turn_usd}}, tools=[find], model=model.settings | prices | more
    )


async def test_past_its_share_a_step_converges_and_at_three_times_it_is_stopped(priced):
    # Of $80 for work, each of four steps in flight with one more to follow gets $10.
    rig = await priced(100, max_output_tokens=20_000)
    greedy = step("greedy", *(spends(6, n) for n in range(9)))
    others = [step(name) for name in "abc"]
    events = await rig.run(plan(greedy, *others, step("z", needs=["greedy", "a", "b", "c"])))
    log = await rig.log(threads_of(events)["greedy"])
    told_after = [
        log.types[:at].count("assistant_message") for at, kind in enumerate(log.types) if kind == "turn_limited"
    ]
    assert (told_after, [notice["must"] for notice in log.of("turn_limited")]) == ([2, 5], ["converge", "answer"])
    end = ends(events)["greedy"]
    assert (end["status"], statuses(events)["z"], events.end["partial_reason"]) == ("partial", "completed", None)
    assert all(f"finding {n}" in end["answer"] for n in range(5))
    assert events.end["usage"]["cost_usd"] == (await rig.get("/v1/usage"))["total"]["cost_usd"] > 36


async def test_an_exhausted_budget_keeps_every_result_and_still_pays_for_the_answer(priced):
    rig = await priced(10)
    first, second = (step(name, *(spends(2, n + offset) for n in range(9))) for name, offset in (("a", 0), ("b", 10)))
    events = await rig.run(plan(first, second, step("c", needs=["a"])))
    result = str(events.outcomes[0])
    assert (events.answer, "finding 0" in result, "finding 10" in result) == ("done", True, True)
    assert (set(statuses(events).values()), events.end["usage"]["cost_usd"] <= 10) == ({"partial"}, True)


async def test_a_high_output_limit_does_not_serialize_steps_and_usage_is_current(priced, model):
    rig = await priced(50, max_output_tokens=30_000)
    turn = await rig.say(plan(*(step(f"s{n}", spends(0.5, n), {"text": "t", "hold": "all"}) for n in range(8))))
    await until(lambda: len(model.requests) == 17)
    assert (await rig.get(f"/v1/turns/{turn}"))["usage"]["cost_usd"] >= 4
    model.release("all")
    assert set(statuses(await rig.finish(turn)).values()) == {"completed"}
