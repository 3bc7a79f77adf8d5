import pytest

from tests.features.frontends.plain import AG_UI, CHAT, chat_body, of, read, run_body, text_of
from turnlog.testing import call, script

ASK = script(call("ask_user", question="Which room?", choices=["North", "7"]), {"echo": True})


@pytest.fixture
async def rig(start):
    return await start({"tools": {"ask_user": True}})


async def test_ag_ui_gets_the_form_and_sends_it_filled_in(rig):
    (interrupt,) = (await read(rig, AG_UI, run_body(ASK, forwardedProps="any value")))[-1]["outcome"]["interrupts"]
    assert (interrupt["reason"], interrupt["message"]) == ("input_required", "Which room?")
    assert interrupt["responseSchema"]["properties"]["answer"]["enum"] == ["North", "7"]
    resume = [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"answer": "North"}}]
    assert text_of(await read(rig, AG_UI, run_body(ASK, resume=resume))) == "North"


@pytest.mark.parametrize("reason", ["7", '{"answer": "7"}'])
async def test_the_ai_sdk_answers_in_the_reason_and_an_invalid_answer_is_asked_again(rig, reason):
    stream = await read(rig, CHAT, chat_body(ASK))
    (asked,) = of(stream, "tool-approval-request")
    assert asked["approvalDescriptor"]["message"] == "Which room?"

    async def respond(**fields):
        approval = {"id": asked["approvalId"], "approved": True} | fields
        part = {"type": "tool-ask_user", "toolCallId": asked["toolCallId"], "state": "approval-responded"}
        message = {"id": stream[0]["messageId"], "role": "assistant", "parts": [part | {"approval": approval}]}
        return await read(rig, CHAT, {"id": "t", "messages": [message]})

    assert of(await respond(), "tool-approval-request") == [asked]
    assert text_of(await respond(reason=reason)) == "7"
    assert "Asked: Which room?" in await rig.get("/v1/threads/t/export?format=markdown")
