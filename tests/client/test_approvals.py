import asyncio

import pytest

from turnlog.client import ApiError, Approve, Event, Reject
from turnlog.testing import call, script


def mailing(*recipients):
    return script([call("mail", to=to) for to in recipients], {"echo": True})


async def until_waiting(client, turn):
    async for item in client.stream_turn(turn.turn_id):
        if isinstance(item, Event) and item.type == "turn_waiting":
            return await client.inputs.holding_up(turn)
    raise AssertionError("the turn ended without waiting")


async def test_a_callback_approves_edits_and_rejects(client, sent):
    verdicts = {"a": Approve(), "b": Approve({"to": "edited"}), "c": Reject("Not them.")}
    answer = await client.ask(mailing("a", "b", "c"), decide=lambda asked: verdicts.pop(asked.arguments["to"]))
    assert sent == ["a", "edited"]
    assert "Not them." in answer.text


async def test_a_remembered_tool_asks_no_more_in_its_thread(client, sent):
    await client.ask(mailing("a"), thread_id="t", decide=lambda _: Approve(remember=True))
    await client.ask(mailing("b"), thread_id="t", decide=lambda _: Reject())
    assert sent == ["a", "b"]


@pytest.mark.parametrize("decide", [None, lambda _: None])
async def test_with_no_verdict_it_waits_for_someone_else(client, sent, decide):
    turn = await client.send(mailing("a"))
    answering = asyncio.create_task(client.answer(turn.turn_id, decide=decide))
    [asked] = await until_waiting(client, turn)
    await client.inputs.approve(asked.input_id)
    assert (await answering).text == "sent to a"


async def test_a_callback_is_cancelled_when_its_input_is_settled_elsewhere(client, sent):
    offered = asyncio.Queue()

    async def dither(asked):
        offered.put_nowait(asked)
        await asyncio.Event().wait()

    asking = asyncio.create_task(client.ask(mailing("a"), decide=dither))
    await client.inputs.reject((await offered.get()).input_id)
    assert "rejected" in (await asking).text
    assert sent == []


async def test_only_a_verdict_decides(client, sent):
    with pytest.raises(TypeError, match="not True"):
        await client.ask(mailing("a"), decide=lambda _: True)
    with pytest.raises(ApiError, match="edited arguments are invalid"):
        await client.ask(mailing("a"), decide=lambda _: Approve({"to": 1}))
    assert (len((await client.inputs.list()).inputs), sent) == (2, [])


async def test_arguments_that_were_truncated_are_returned_in_full(client):
    [asked] = await until_waiting(client, await client.send(mailing("a" * 100_000)))
    assert asked.arguments == {"to": "a" * 100_000}


async def test_a_rejection_stands_and_its_call_can_be_run_later_once(client, sent):
    await client.ask(mailing("a"), decide=lambda _: Reject())
    [asked] = (await client.inputs.list(status="rejected")).inputs
    with pytest.raises(ApiError) as refusal:
        await client.inputs.approve(asked.input_id)
    assert refusal.value.code == "input_settled"

    turn = await client.inputs.run(asked.input_id)
    await client.answer(turn.turn_id)
    assert (await client.inputs.run(asked.input_id)).turn_id == turn.turn_id
    assert sent == ["a"]


async def test_skipping_approvals_is_audited(client, sent):
    await client.ask(mailing("a"), skip_approvals=True)
    assert sent == ["a"]
    assert [entry.action for entry in (await client.audit()).entries] == ["approval.skipped"]
