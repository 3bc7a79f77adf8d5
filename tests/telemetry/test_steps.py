import pytest

from tests.core.plans.support import plan, step, threads_of, verdict
from tests.support.rig import running, until
from tests.support.world import World
from tests.telemetry.test_metrics import scrape
from turnlog.testing import ScriptedModel, call


@pytest.fixture
def database_url(either_database):
    return either_database


async def test_a_step_is_under_its_plans_call_and_counts_once(build, collector):
    work = step("CANARY", {"calls": [call("mail", to="CANARY")], "hold": "work"}, "CANARY", success_criteria="CANARY")
    with ScriptedModel([verdict(True)]) as model:
        priced = model.settings | {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}
        async with running(build(collector.config(), tools=World().tools(), model=priced)) as rig:

            async def has_open(status):
                samples = await scrape(rig)
                counts = [samples["open_turns", one] for one in ("running", "waiting")]
                return samples["open_turns", status] == sum(counts) == samples["open_steps",] == 1

            turn = await rig.say(plan(work))
            await rig.reaches(turn, "waiting")
            assert await has_open("running")
            model.release("work")
            await until(lambda: has_open("waiting"))
            await rig.answer_next()
            events, samples = await rig.finish(turn), await scrape(rig)
            total = (await rig.get("/v1/usage"))["total"]
    usage = events.of("turn_completed")[0]["usage"]
    assert samples["model_tokens_total", "input", "scripted"] == usage["input_tokens"] == total["input_tokens"]
    assert round(samples["model_cost_usd_total", "scripted"], 9) == usage["cost_usd"] == total["cost_usd"]
    assert {name: count for name, count in samples.items() if name[0].endswith("turns_total")} == {
        ("turns_total", "default", "completed", ""): 1,
        ("step_turns_total", "completed", "", "step"): 1,
        ("step_turns_total", "completed", "", "verifier"): 1,
    }
    (planning,) = (span.proto for span in collector.named("execute_tool plan"))
    under = [span.attributes for span in collector.spans if span.proto.parent_span_id == planning.span_id]
    assert [(one["turnlog.stage"], one["gen_ai.conversation.id"]) for one in under] == [
        (stage, threads_of(events)["CANARY"]) for stage in ("step", "verifier")
    ]
    assert {span.proto.trace_id for span in collector.spans} == {planning.trace_id}
    assert b"CANARY" not in collector.raw
