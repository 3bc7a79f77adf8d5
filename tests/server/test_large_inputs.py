"""Work that grows with a call's arguments or a thread's history runs off the event loop."""

import threading

import pytest

from tests.support.world import rules
from turnlog import tool
from turnlog.core.tools.argument_coercion import ArgumentCoercer
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.frontends import streaming
from turnlog.features.frontends.ag_ui import events
from turnlog.features.frontends.ai_sdk import routes
from turnlog.server.auth import authenticator


@pytest.fixture
def database_url():
    """SQLite alone."""


def record_threads(monkeypatch, *functions):
    """The names of those functions that run, each with whether it was on the event loop."""
    ran, loop_thread = set(), threading.current_thread()

    def recording(name, function):
        def recorded(*arguments, **options):
            ran.add((name, threading.current_thread() is loop_thread))
            return function(*arguments, **options)

        return recorded

    for owner, name in functions:
        monkeypatch.setattr(owner, name, recording(name, getattr(owner, name)))
    return ran


async def test_large_arguments_are_parsed_and_checked_on_a_thread(start, monkeypatch):
    @tool(effect="send")
    async def pay(items: list[int]) -> int:
        return sum(items)

    rig = await start(rules(("pay", "ask")), tools=[pay])
    ran = record_threads(monkeypatch, (ArgumentCoercer, "coerce"), (ToolSpec, "identify"), (authenticator, "parse"))
    body = {"tool": "pay", "arguments": {"items": ["1000"] * 5000}}
    turn = (await rig.http("POST", "/v1/calls", body, {"Idempotency-Key": "k"})).body
    await rig.answer_next(content={"items": ["2000"] * 5000})
    await rig.reaches(turn["turn_id"], "completed")
    assert (await rig.get(f"/v1/turns/{turn['turn_id']}"))["call"]["result"] == 10_000_000
    assert ran == {("coerce", False), ("identify", False), ("parse", False)}


async def test_a_long_history_is_rendered_on_a_thread(start, monkeypatch):
    rig = await start()
    await rig.run("first")
    monkeypatch.setattr(streaming, "MAX_TURNS_ON_LOOP", 0)
    ran = record_threads(monkeypatch, (events, "messages_of"), (routes, "messages_of"))
    for messages in [], [{"id": "m", "role": "user", "content": "second"}]:
        answer = await rig.http("POST", "/v1/ag-ui", {"threadId": "t", "runId": "r", "messages": messages})
        assert '"content":"first"' in answer.body
    assert len(await rig.get("/v1/ai-sdk/chat/t/messages")) == 4
    assert ran == {("messages_of", False)}
