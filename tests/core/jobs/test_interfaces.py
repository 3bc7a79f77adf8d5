"""How a job appears in the front-end protocols, the terminal and telemetry."""

import asyncio
import io

from tests.core.jobs.vendor import CONFIG, completed, post
from tests.features.frontends.node import node_client
from tests.features.frontends.plain import AG_UI, of, read, run_body
from tests.support.rig import running
from tests.support.world import World
from tests.telemetry.collector import collecting
from tests.telemetry.test_metrics import scrape
from turnlog.cli.conversation.screen import Screen
from turnlog.cli.conversation.transcript import Transcript
from turnlog.client import Client, Event
from turnlog.testing import call, script


async def test_the_ai_sdk_can_send_a_decision_during_a_job_and_streams_until_its_report(start, vendor):
    def states(view):
        parts = [part for message in view["messages"][1:] for part in message["parts"]]
        return {part["type"]: part.get("state") or part.get("data", {}).get("status") for part in parts}

    world = World()
    config = CONFIG | {"policy": [{"tool": "enrich", "action": "allow"}]}
    rig = await start(config, tools=[*vendor.tools(), *world.tools()])
    async with node_client("ai-sdk.mjs") as chat:
        await chat.open(rig.url, rig.token)
        view = await chat.send({"text": script([call("enrich"), call("mail", to="jo")], "done")})
        assert states(view) == {"step-start": None, "data-job": "waiting", "tool-mail": "approval-requested"}
        assert states(await chat.load()) == states(view)
        (asked,) = await rig.pending()
        deciding = asyncio.ensure_future(chat.decide({"id": asked["input_id"], "approved": True}))
        view = await chat.view_when(lambda view: view["status"] == "streaming")
        assert world.done == []
        await post(await vendor.url(), completed())
        await deciding
        view = await chat.view_when(lambda view: view["streamsEnded"] == 2)
    assert [states(view)[kind] for kind in ("data-job", "tool-enrich", "text")] == ["ended", "output-available", "done"]
    assert world.done == ["jo"]


async def test_a_job_is_displayed_and_its_cost_counts_once_in_time_or_late(build, vendor):
    printed = io.StringIO()
    async with collecting() as collector, running(build(CONFIG | collector.config(), tools=vendor.tools())) as rig:
        reading = asyncio.create_task(read(rig, AG_UI, run_body(script(call("enrich"), "done"))))
        url = await vendor.url()
        await rig.reaches((await rig.get("/v1/threads/t"))["active_turn_id"], "waiting")
        await post(url, completed(cost_usd=1))
        stream = await reading
        assert (of(stream, "CUSTOM")[-1]["value"]["status"], stream[-1]["outcome"]) == ("ended", {"type": "success"})

        turn = await rig.say(script(call("enrich", domain="other")))
        await rig.reaches(turn, "waiting")
        await rig.cancel(turn)
        await rig.finish(turn)
        for _ in range(2):
            await post(await vendor.url(1), completed("at last", cost_usd=2))
        assert (await scrape(rig))["tool_cost_usd_total", "enrich"] == 3

        async with Client(rig.url, token=rig.token) as client:
            transcript = Transcript(client, Screen(printed))
            for event in await rig.log():
                await transcript.show(Event.model_validate(event))
    assert [span.attributes.get("turnlog.cost_usd") for span in collector.named("execute_tool enrich")] == [1, None]
    assert "enrich waits for its provider, until" in printed.getvalue()
    assert "The job of enrich reported later, as completed: at last" in printed.getvalue()
