"""How a coding CLI's turn shows in the front ends' protocols, the terminal, MCP and telemetry."""

import asyncio
import io
import json

from tests.cli.processes import ENTER, PROMPT, Folder
from tests.features.coding_agents.support import asks, do, ended, tool_call
from tests.features.frontends.node import node_client
from tests.features.mcp_server.clients import connected, outcome
from tests.support.rig import running
from tests.telemetry.collector import collecting
from tests.telemetry.test_metrics import scrape
from turnlog.cli.conversation.screen import Screen
from turnlog.cli.conversation.transcript import Transcript
from turnlog.client import Client

DIFF = {"type": "diff", "path": "a.py", "oldText": "one\ntwo\n", "newText": "one\n2\x1b[2J\n"}

#: `edit` asks after later replies, and `slow` outlasts its approval and more of them.
OVERLAPPING = do(
    ["update", "plan", {"entries": [{"content": "Mend it", "status": "in_progress"}]}],
    ["say", "One."],
    tool_call("slow"),
    tool_call("edit", "edit", content=[DIFF]),
    ["say", "Two."],
    tool_call("read", "read", "completed"),
    ["say", "Three."],
    tool_call("last"),
    ["update", "from_the_future", {}],
    ["say", "May I?"],
    asks("edit", kind="edit"),
    tool_call("more", status="completed"),
    ended("slow", rawOutput="at last"),
    ended("last"),
    ["say", "Done."],
    ["update", "usage_update", {"cost": {"amount": 0.25, "currency": "USD"}}],
    ["end", {"usage": {"inputTokens": 7, "outputTokens": 3}}],
)
WORDS = "One.Two.Three.May I?<allow_once>Done."


def words_and_calls(view):
    message = view["messages"][-1]
    discarded = message["metadata"].get("discarded", {})
    texts = [part for part in message["parts"] if part["type"] == "text"]
    kept = [part["text"] for part in texts if str(part["providerMetadata"]["turnlog"]["step"]) not in discarded]
    return "".join(kept), sorted(
        (part["input"]["title"], part["state"]) for part in message["parts"] if "input" in part
    )


async def test_both_front_ends_follow_overlapping_calls_through_an_approval(start, fake):
    rig = await start(fake.config())
    async with node_client("ai-sdk.mjs") as chat:
        await chat.open(rig.url, rig.token)
        view = await chat.send({"text": OVERLAPPING})
        assert words_and_calls(view) == (
            "One.Two.Three.",
            [("edit", "approval-requested"), ("read", "output-available")],
        )
        await chat.decide({"id": (await rig.pending())[0]["input_id"], "approved": True})
        view = await chat.view_when(lambda view: view["streamsEnded"] == 2)
        calls = [(title, "output-available") for title in ("edit", "last", "more", "read", "slow")]
        assert words_and_calls(view) == words_and_calls(await chat.load()) == (WORDS, calls)

    await rig.http("DELETE", "/v1/threads/t")
    async with node_client("ag-ui.mjs") as agent:
        await agent.open(rig.url, rig.token)
        (asked,) = (await agent.send(OVERLAPPING))["ending"]["interrupts"]
        live = await agent.run(
            {"resume": [{"interruptId": asked["id"], "status": "resolved", "payload": {"approved": True}}]}
        )
        said = [message.get("content", "") for message in live["messages"] if message["role"] == "assistant"]
        assert (live["ending"], "".join(said), len(live["messages"])) == ({"type": "success"}, WORDS, 12)
        await agent.open(rig.url, rig.token)
        assert (await agent.run())["messages"] == live["messages"]


async def test_the_client_mcp_export_and_telemetry_report_a_prompt_once(build, fake):
    printed = io.StringIO()
    async with collecting() as collector, running(build(fake.config() | collector.config())) as rig:
        async with Client(rig.url, token=rig.token) as client:
            transcript, turn = Transcript(client, Screen(printed)), await client.send(OVERLAPPING, thread_id="t")
            approving = asyncio.create_task(rig.answer_next())
            async for item in client.stream_turn(turn.turn_id):
                await transcript.show(item)
            await approving
            assert (await client.answer(turn.turn_id)).text == "Done."
        async with rig.open("GET", "/v1/threads/t/export?format=markdown") as export:
            assert "at last" in await export.text()
        async with connected(rig) as mcp:
            assert (
                outcome(
                    await mcp.call_tool(
                        "agent_default", {"text": do(tool_call("a", status="completed"), ["say", "Hi."])}
                    )
                )
                == "Hi."
            )
            assert outcome(await mcp.call_tool("agent_default", {"text": do(asks("a"))})) == "input_required"
            await rig.answer_next()
            assert outcome(await mcp.call_tool("agent_default", {"text": do(asks("a"))})) == "<allow_once>"
        counted = await scrape(rig)
    assert (counted["model_cost_usd_total", "default"], counted["model_calls_total", "default", "completed"]) == (
        0.25,
        3,
    )
    assert [span.attributes["gen_ai.usage.input_tokens"] for span in collector.named("chat default")] == [7, 0, 0]
    for line in ("Started fake 1.2.", "[>] Mend it", "← cli.edit: edit · a.py +1 -1", "cli.execute did not ask first"):
        assert line in printed.getvalue()


def test_the_commands_need_no_model_and_show_a_diff_harmlessly(tmp_path, fake):
    folder = Folder(tmp_path)
    folder.write(
        "turnlog.toml", f'[agents.default]\ncommand = {json.dumps(fake.command())}\n[agents.lost]\ncommand = ["./lost"]'
    )
    doctor = folder.run("doctor")
    assert [line.split()[:2] for line in doctor.stdout.splitlines()[-3:]] == [
        ["ok", "cli"],
        ["FAIL", "cli"],
        ["skip", "model"],
    ]
    with folder.start_in_terminal("chat") as chat:
        chat.expect("Chatting with the coding CLI")
        chat.expect(PROMPT)
        chat.type(do(asks("a", content=[DIFF])) + ENTER)
        chat.expect(r'The change to "a.py":[\s\S]*│ -two\s+│ \+2\N{REPLACEMENT CHARACTER}\[2J')
        chat.expect(r"\[y]es, \[n]o, \[a]lways")
        chat.type("y" + ENTER)
        chat.expect("<allow_once>|← cli.execute")
