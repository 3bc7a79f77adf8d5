from tests.core.plans.support import plan, step
from tests.features.mcp_server.clients import Dialog, connected, outcome, text_of
from turnlog.testing import call


async def test_an_agents_plan_tells_of_its_steps_and_asks_for_them(start, world, mode):
    server = await start({"mcp": {"serve": {"approval": "form"}}}, tools=world.tools())
    dialog, progress = Dialog(), []

    async def note(done, total, message):
        progress.append(message)

    task = plan(step("mails", call("mail", to="ann")), step("broken", {"status": 400}, needs=["mails"]))
    async with connected(server, mode, elicitation_callback=dialog) as client:
        assert not {"plan", "delegate"} & {tool.name for tool in (await client.list_tools()).tools}
        result = await client.call_tool("agent_default", {"text": task}, progress_callback=note)
    assert (outcome(result), text_of(result).splitlines()[0], world.done) == ("step_failed", "done", ["ann"])
    assert ["mail in the step 'mails'" in asked.message for asked in dialog.asked] == [True]
    assert {"step mails: started", "step mails: completed"} <= set(progress)
