import asyncio

from tests.support.rig import running, said
from turnlog import Agent, ToolContext, tool
from turnlog.server.maintenance import inspect_turn
from turnlog.testing import call, script


@tool(effect="read")
def whoami(ctx: ToolContext) -> list:
    ctx.context["changed"] = True
    return [ctx.user_id, ctx.thread_id, ctx.agent, ctx.source, ctx.context["plan"], ctx.deps]


@tool(effect="read", name="crm.find")
def find(password: str = "") -> int:
    return len(password)


def offered(request):
    return [offer["function"]["name"] for offer in request.get("tools", [])]


async def test_an_agent_has_its_own_instructions_and_tools(start, model):
    rig = await start({"agents": {"sales": {"instructions": "Sell.", "tools": ["crm.*"]}}}, tools=[whoami, find])
    events = await rig.run(script([call("crm_find"), call("whoami")]), agent="sales")
    assert (said(model.requests[0])[0], offered(model.requests[0])) == (("system", "Sell."), ["crm_find"])
    assert events.outcomes == [0, "tool_unavailable"]
    assert events.of("tool_call_completed")[0]["tool"] == "crm.find"


async def test_agent_functions_are_called_once_a_turn_and_tools_get_the_context(start, model):
    asked = []

    async def instructions(turn):
        asked.append(turn.thread_id)
        return f"{turn.caller.user_id} is on {turn.context['plan']} at {turn.deps}."

    agent = Agent(instructions=instructions, tools=lambda turn: ["whoami"] if turn.context["plan"] == "pro" else [])
    rig = await start(agents=[agent], tools=[whoami, find], deps="acme")
    events = await rig.run(script(call("whoami"), call("whoami")), context={"plan": "pro"})
    assert events.outcomes == [["@owner", "t", "default", "chat", "pro", "acme"]] * 2
    assert (asked, said(model.requests[-1])[0][1]) == (["t"], "@owner is on pro at acme.")
    await rig.run("hi", context={"plan": "free"})
    assert offered(model.requests[-1]) == []
    assert (await rig.run("with no plan")).failure == "agent_failed"


async def test_inspect_rebuilds_each_request_after_everything_changed(build, model, database_url, monkeypatch):
    monkeypatch.setenv("TURNLOG_DATABASE_URL", database_url or "")
    agents = build(tools=[find], agents=[Agent(instructions="Old.")], model=model.settings | {"temperature": 0.5})
    async with running(agents) as rig:
        first = await rig.say(script({"calls": [call("find", password="hunter" + "2")], "hold": "steer"}, "", "done"))
        await model.reached("steer")
        await rig.say("steered", on_busy="steer")
        model.release("steer")
        second = await rig.say("long " * 20_000)
        await rig.finish(second)
        assert (await rig.log()).of("assistant_message")[0]["calls"][0]["arguments"] == {"password": "[redacted]"}
    later = build(agents=[Agent(instructions="New.")])
    rebuilt = [item for turn in (first, second) for item in await inspect_turn(later._installation, turn)]
    assert [item["request"] for item in rebuilt] == model.requests


async def test_a_thread_reads_the_same_to_the_model_after_a_restart(build, model):
    async with running(build(tools=[find])) as rig:
        first = await rig.say(script({"reasoning": "hm", "calls": [call("find")]}, "done"))
        await rig.run("next")
    async with running(build(tools=[find])) as rig:
        await rig.run("next", parent_turn_id=first)
    assert model.requests[-1] == model.requests[-2]


async def test_a_function_that_raises_a_cancellation_fails_its_turn(start):
    async def instructions(turn):
        raise asyncio.CancelledError

    rig = await start(agents=[Agent(instructions=instructions)])
    assert (await rig.run("hi")).failure == "agent_failed"
