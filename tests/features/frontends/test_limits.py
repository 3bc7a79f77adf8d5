import asyncio

from tests.features.frontends.plain import AG_UI, CHAT, chat_body, read, run_body, text_of
from tests.features.mcp_server.clients import call_once
from tests.support.rig import until
from turnlog.testing import script


async def test_a_stream_outlasts_a_pause_and_a_message_queues_behind_it(start, model, monkeypatch):
    monkeypatch.setattr("turnlog.core.runner.fallback.FIRST_PAUSE_S", 0.7)
    rig = await start(model=model.settings | {"max_attempts": 1, "outage_wait_s": 60})

    async def paused():
        return "turn_paused" in str((await rig.http("GET", "/v1/threads/t/events")).body)

    first = asyncio.create_task(read(rig, CHAT, chat_body(script({"status": 503, "times": 1, "text": "back"}))))
    await until(paused)
    queued = await read(rig, AG_UI, run_body("", messages=[{"id": "next", "role": "user", "content": "hi"}]))
    assert (text_of(await first), (await first)[-1]["finishReason"]) == ("back", "stop")
    assert (text_of(queued), queued[-1]["outcome"]) == ("ok", {"type": "success"})


async def test_each_way_out_names_the_limit(start, model):
    rig = await start(
        {"budget": {"turn_usd": 0}}, model=model.settings | {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}
    )
    metadata = (await read(rig, CHAT, chat_body("hi")))[-2]["messageMetadata"]
    assert metadata["partialReason"] == "budget_exhausted"
    assert "budget.turn_usd" in metadata["partialDetail"]
    assert "The answer is partial" in await rig.get("/v1/threads/t/export?format=markdown")
    result = await call_once(rig, "agent_default", {"text": "hi"})
    assert result.is_error
    assert "budget.turn_usd" in result.content[-1].text
