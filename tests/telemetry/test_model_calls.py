"""Model calls that are not a turn's reply, and limits."""

from tests.support.rig import running
from tests.support.world import World
from tests.telemetry.test_metrics import scrape
from turnlog.testing import call, script


async def test_a_failed_attempt_and_its_fallback_are_a_span_each(build, model, collector):
    config = collector.config() | {"models": {"spare": model.settings | {"name": "spare"}}}
    async with running(build(config, model=model.settings | {"max_attempts": 1, "fallback": "spare"})) as rig:
        assert (await rig.run(script({"status": 503, "times": 1, "text": "fine"}))).answer == "fine"
        samples = await scrape(rig)
    (failed,), (spare,), (turn,) = map(collector.named, ("chat scripted", "chat spare", "invoke_agent default"))
    assert [span.outcome[1] for span in (failed, spare, turn)] == ["model_unavailable", None, None]
    assert spare.attributes["turnlog.fallback"]
    assert spare.attributes["gen_ai.request.max_tokens"] > 0
    assert (
        samples["model_calls_total", "scripted", "model_unavailable"] == samples["model_fallbacks_total", "spare"] == 1
    )


async def test_a_summary_is_a_model_call_with_no_content(build, model, collector):
    async with running(build(collector.config(), model=model.settings | {"context_window": 8000})) as rig:
        while "context_summarised" not in (await rig.run("CANARY " * 600)).types:
            pass
    summaries = [span for span in collector.named("chat scripted") if span.attributes.get("turnlog.summary")]
    assert {span.outcome for span in summaries} == {("completed", None)}
    assert len(collector.named("chat scripted")) == len(model.requests)
    assert b"CANARY" not in collector.raw


async def test_a_budget_stop_is_no_error(build, model, collector):
    priced = model.settings | {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}
    config = collector.config() | {"budget": {"turn_usd": 1}}
    async with running(build(config, model=priced, tools=World().tools())) as rig:
        await rig.run(script({"calls": [call("look")], "usage": [1_000_000, 1]}))
        samples = await scrape(rig)
    assert {span.outcome[1] for span in collector.spans} == {None}
    assert len(collector.named("chat scripted")) == len(model.requests)
    (turn,) = collector.named("invoke_agent default")
    assert turn.attributes["turnlog.reason"] == "budget_exhausted"
    assert "turn_limited" in [event.name for event in turn.proto.events]
    assert samples["limits_reached_total", "budget.turn_usd", "answer"] == 1
