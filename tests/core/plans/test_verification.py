"""Steps with criteria. The verifier's replies are the model's unscripted ones."""

import json

import pytest

from tests.core.plans.support import ends, mapped, plan, statuses, step, threads_of, told, verdict
from tests.support.world import ALLOW_ALL
from turnlog.core.threads.visibility import VisibilityFilter
from turnlog.testing import ScriptedModel, call, script


@pytest.fixture
def verdicts():
    return []


@pytest.fixture
def model(verdicts):
    with ScriptedModel(lambda request: verdicts.pop(0)) as scripted:
        yield scripted


async def test_a_retry_sees_the_rejection_and_the_last_attempt_and_repeats_no_effect(start, world, model, verdicts):
    profiles = {"p": {"default": True, "stages": {"verifier": {"model": "judge"}}}}
    config = ALLOW_ALL | {"models": {"judge": model.settings | {"name": "judge"}}, "profiles": profiles}
    rig = await start(config, tools=world.tools())
    verdicts += [verdict(False, "It gives no source."), verdict(True)]
    calls = [call("put", value="A"), call("put", value="B"), call("mail", to="a")]
    work = step("a", calls, "my answer", success_criteria="Cites a source.")
    events = await rig.run(plan(work, step("b", needs=["a"])))
    end = ends(events)["a"]
    assert (end["status"], end["verified"], end["attempts"], world.done) == ("completed", True, 2, ["A", "B", "a"])
    assert [(one["stage"], one["attempt"]) for one in events.of("step_continued")] == [
        ("check", 1),
        ("retry", 2),
        ("check", 2),
    ]
    _, case, retry, _ = await told(rig, events, "a")
    assert (json.loads(case)["criteria"], json.loads(case)["calls"][2]["result"]) == ("Cites a source.", "did a")
    assert (retry.startswith(work["goal"]), "It gives no source." in retry) == (True, True)
    checks = [request for request in model.requests if request["model"] == "judge"]
    retried = model.requests[model.requests.index(checks[0]) + 1]["messages"]
    assert [(len(check["messages"]), "tools" in check) for check in checks] == [(2, False)] * 2
    for rule in ("cannot be determined, if it names the evidence", "claims more than the evidence"):
        assert rule in checks[0]["messages"][0]["content"]
    for lesson in ("that the request did not give", "many arguments is one step", "evidence is missing", "any skill"):
        assert lesson in str(model.requests[0]["tools"])
    assert [message["content"] for message in retried[-3:-1]] == ["did a", "my answer"]
    turns = (await rig.log(threads_of(events)["a"])).of("turn_completed")
    assert end["usage"]["output_tokens"] == sum(turn["usage"]["output_tokens"] for turn in turns)


@pytest.mark.parametrize(
    ("reasons", "attempts"),
    [
        (["No date.", "No owner.", "No price."], 3),
        (
            [
                "No call shows the deployed version of the billing service.",
                "The billing service's deployed version is shown by no call.",
            ],
            2,
        ),
    ],
)
async def test_retries_end_at_a_third_attempt_or_the_same_rejection(start, verdicts, reasons, attempts):
    verdicts += [verdict(False, reason) for reason in reasons]
    events = await (await start()).run(plan(step("a", success_criteria="All."), step("b", needs=["a"])))
    a, b = ends(events)["a"], ends(events)["b"]
    assert (a["status"], a["attempts"], a["answer"], b["status"]) == ("failed", attempts, "from a", "skipped")
    assert (reasons[-1] in b["reason"], verdicts) == (True, [])
    veiled = [VisibilityFilter(frozenset({"see_tool_details"})).data(event["type"], event["data"]) for event in events]
    assert ([reason for reason in reasons if reason in str(veiled)], "It needs 'a'" in str(veiled)) == ([], True)


async def test_an_item_is_checked_by_itself_and_a_broken_verifier_loses_nothing(start, verdicts):
    verdicts += ["I cannot write JSON."] * 3
    rig = await start()
    events = await rig.run(plan(step("find", '["red"]'), mapped("each", "find", success_criteria="Prices {item}.")))
    end = ends(events)["each/red"]
    assert (end["status"], end["verified"], end["answer"]) == ("partial", False, "from each")
    assert json.loads((await told(rig, events, "each/red"))[1])["criteria"].startswith("Prices red. (This applies")


async def test_a_retry_repeats_no_effect_of_a_delegate_either(start, world, verdicts):
    rig = await start(ALLOW_ALL, tools=world.tools())
    verdicts += [verdict(False, "It gives no source."), verdict(True)]
    writes = [call("put", value=value) for value in "ABA"]
    events = await rig.run(plan(step("a", call("delegate", task=script(*writes)), "did", success_criteria="All.")))
    assert (ends(events)["a"]["attempts"], world.done) == (2, ["A", "B", "A"])


async def test_a_retry_that_gives_no_answer_loses_none_of_what_came_before(start, world, verdicts):
    rig = await start(ALLOW_ALL, tools=world.tools())
    world.done.append("a finding")
    verdicts += ["my answer", verdict(False, "It gives no source."), call("look"), "", "", verdict(True)]
    events = await rig.run(plan({"id": "a", "goal": "Work.", "success_criteria": "All."}))
    end = ends(events)["a"]
    assert (end["status"], "a finding" in end["answer"], "my answer" in end["answer"]) == ("partial", True, True)


async def test_the_widest_plan_with_long_reasons_keeps_every_id(start, verdicts):
    verdicts += [verdict(False, "no " * 400)] * 2
    items = json.dumps([f"{n} " + "長" * 200 for n in range(30)], ensure_ascii=False)
    maps = [mapped(f"m{n}", "find", needs=["fails"]) for n in range(10)]
    fails = step("fails", needs=["find"], success_criteria="All.")
    events = await (await start()).run(plan(step("find", items), fails, *maps))
    (result,) = events.outcomes
    assert {one.get("id"): one.get("status") for one in result["steps"]} == statuses(events)
    assert (len(result["steps"]), sum("left out 22" in note for note in result["notes"])) == (82, 10)
