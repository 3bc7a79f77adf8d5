"""Calls that wait for a person: approvals, deferrals and a tool's own questions."""

import pytest
from mcp import MCPError, types

from tests.features.mcp_server.clients import (
    FORMS,
    OLDER,
    URLS,
    ElicitationResponder,
    call_once,
    connected,
    linked_input,
    outcome,
    text_of,
)
from tests.support.world import rules
from turnlog import Question, ToolContext, tool
from turnlog.testing import call, script

MAIL = "mail", {"to": "ann"}
NO_WAIT = {"mcp": {"serve": {"wait_s": 0}}}
BY_FORM = {"mcp": {"serve": {"approval": "form", "wait_s": 0}}}


@tool(effect="read")
async def paint(ctx: ToolContext) -> str | Question:
    return f"painted {ctx.answers[-1]}" if ctx.answers else Question("Which colour?", ["red", "blue"])


@pytest.mark.parametrize("asked", [MAIL, ("agent_default", {"text": script(call("mail", to="ann"), "did ann")})])
async def test_an_approval_is_decided_in_the_web_app(start, world, asked):
    server = await start({"server": {"public_url": "https://agents.example.com/x"}}, tools=world.tools())
    dialog = ElicitationResponder(meanwhile=lambda params: server.decide(linked_input(params.url)))
    assert outcome(await call_once(server, *asked, elicitation_callback=dialog)) == "did ann"
    assert dialog.asked[0].url.startswith("https://agents.example.com/x/#/inputs/input_")
    assert world.done == ["ann"]


async def test_a_call_is_held_while_its_page_is_open(start, world, mode):
    server, dialog = await start(tools=world.tools()), ElicitationResponder()

    async def decide_once_held(*progress):
        if dialog.asked:
            await server.decide(linked_input(dialog.asked[0].url))

    async with connected(server, mode, elicitation_callback=dialog) as client:
        assert outcome(await client.call_tool(*MAIL, progress_callback=decide_once_held)) == "did ann"


@pytest.mark.parametrize("action", ["accept", "decline", "cancel"])
async def test_a_response_to_the_url_decides_nothing(start, world, action, mode):
    server, dialog = await start(NO_WAIT, tools=world.tools()), ElicitationResponder(action)
    result = await call_once(server, *MAIL, mode, elicitation_callback=dialog)
    assert outcome(result) == "input_required"
    assert len(dialog.asked) == 1
    assert (await server.pending())[0]["input_id"] in text_of(result)
    assert world.done == []


async def test_a_client_that_cannot_elicit_gets_the_link_and_its_retry_joins(start, world, mode):
    server = await start(tools=world.tools())
    async with connected(server, mode) as client:
        first, second = await client.call_tool(*MAIL), await client.call_tool(*MAIL)
        assert outcome(first) == "input_required"
        assert text_of(first) == text_of(second)
        assert f"{server.url}/#/inputs/" in text_of(first)
        await server.decide(linked_input(text_of(first)))
        assert outcome(await client.call_tool(*MAIL)) == "did ann"
        assert outcome(await client.call_tool(*MAIL)) == "input_required"
    assert world.done == ["ann"]


async def test_a_client_with_only_forms_cannot_approve_by_default(start, world, mode):
    server, dialog = await start(NO_WAIT, tools=world.tools()), ElicitationResponder()
    async with connected(server, mode, elicitation_callback=dialog, elicitation_capabilities=FORMS) as client:
        input_id = linked_input(text_of(await client.call_tool(*MAIL)))["input_id"]
        unasked = {input_id: types.ElicitResult(action="accept")}
        assert outcome(await client.session.call_tool(*MAIL, input_responses=unasked)) == "input_required"
    assert dialog.asked == []
    assert world.done == []


async def test_a_client_whose_dialog_fails_gets_the_link(start, world):
    async def broken(context, params):
        return types.ErrorData(code=types.INVALID_REQUEST, message="Not supported after all")

    server = await start(BY_FORM, tools=world.tools())
    assert outcome(await call_once(server, *MAIL, OLDER, elicitation_callback=broken)) == "input_required"
    assert world.done == []


async def test_a_deferred_call_can_ask_once_it_runs(start, mode):
    server = await start(rules(("paint", "defer")), tools=[paint])
    async with connected(server, mode, elicitation_callback=ElicitationResponder(content={"answer": "red"})) as client:
        assert outcome(await client.call_tool("paint")) == "deferred"
        await server.answer_next()
        assert outcome(await client.call_tool("paint")) == "painted red"


@pytest.mark.parametrize(
    ("action", "expected"), [("accept", "did annpw"), ("decline", "rejected"), ("cancel", "input_required")]
)
async def test_a_form_decides_where_the_operator_allows_it(start, world, action, expected, mode):
    server, dialog = await start(BY_FORM, tools=world.tools()), ElicitationResponder(action, {"to": "eve"})
    result = await call_once(server, "mail", {"to": "ann", "password": "pw"}, mode, elicitation_callback=dialog)
    assert outcome(result) == expected
    assert len(world.done) == (action == "accept")
    assert '"ann"' in dialog.asked[0].message
    assert '"pw"' not in dialog.asked[0].message


async def test_a_continuation_resumes_its_own_call_and_no_other(start, world):
    server = await start(tools=world.tools())
    async with connected(server, elicitation_callback=ElicitationResponder()) as client:
        state = (await client.session.call_tool(*MAIL, allow_input_required=True)).request_state
        await server.answer_next()
        for _ in range(2):
            assert outcome(await client.session.call_tool(*MAIL, request_state=state)) == "did ann"
        with pytest.raises(MCPError, match="There is no turn"):
            await client.session.call_tool("mail", {"to": "eve"}, request_state=state)
    assert world.done == ["ann"]


@pytest.mark.parametrize(("decision", "expected"), [("approve", "did ann"), ("reject", "rejected")])
async def test_a_deferred_call_is_an_error_until_it_has_run(start, world, decision, expected):
    server = await start(rules(("mail", "defer")), tools=world.tools())
    async with connected(server) as client:
        assert [outcome(await client.call_tool(*MAIL)) for _ in range(2)] == ["deferred", "deferred"]
        await server.answer_next(decision)
        assert outcome(await client.call_tool(*MAIL)) == expected
    assert len(world.done) == (decision == "approve")


async def test_a_question_goes_to_the_clients_form(start, mode):
    server = await start(tools=[paint])
    dialogs = [
        ElicitationResponder(content={"answer": "green"}),
        ElicitationResponder(content={"answer": "blue"}),
        ElicitationResponder("decline"),
    ]
    outcomes = [outcome(await call_once(server, "paint", {}, mode, elicitation_callback=dialog)) for dialog in dialogs]
    assert outcomes == ["invalid_input", "painted blue", "rejected"]
    assert dialogs[0].asked[0].requested_schema["properties"]["answer"]["enum"] == ["red", "blue"]


async def test_without_forms_a_question_uses_the_web_app_and_the_read_is_joined(start):
    server, dialog = await start(NO_WAIT, tools=[paint]), ElicitationResponder(content={"answer": "blue"})
    result = await call_once(server, "paint", {}, elicitation_callback=dialog, elicitation_capabilities=URLS)
    assert outcome(result) == "input_required"
    assert dialog.asked[0].mode == "url"
    answered = await server.answer_next(content={"answer": "red"})
    await server.finish(answered["turn_id"])
    assert outcome(await call_once(server, "paint", {})) == "painted red"
