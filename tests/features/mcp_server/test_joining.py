"""A repeated call joins the first until its result is delivered, and runs again after that."""

import asyncio
from contextlib import suppress

import pytest

from tests.features.mcp_server.clients import call_once, connected, linked_input, outcome, text_of
from tests.support.rig import until
from tests.support.world import ALLOW_ALL
from turnlog import Caller, OutcomeUnknown
from turnlog.testing import call, script

MAIL = "mail", {"to": "ann"}

TOOLS = """
    import os, signal
    from turnlog import tool

    @tool(effect="send")
    def mail(to: str) -> str:
        with open("sent", "a") as sent:
            print(to, file=sent)
        if to == "fatal":
            os.kill(os.getpid(), signal.SIGKILL)
        return f"did {to}"
"""


async def lose(attempt):
    """Await a call that is meant to get no answer."""
    with suppress(Exception, asyncio.CancelledError):
        await attempt
        pytest.fail("the call was answered")


async def only_execution_ends(server):
    (entry,) = (await server.get("/v1/audit"))["entries"]
    await server.finish(entry["detail"]["turn_id"])


class TestOnEitherDatabase:
    @pytest.fixture
    def database_url(self, either_database):
        return either_database

    async def test_a_delivered_call_runs_again(self, start, world, mode):
        server = await start(ALLOW_ALL, tools=world.tools())
        async with connected(server, mode) as client:
            assert [outcome(await client.call_tool(*MAIL)) for _ in range(5)] == ["did ann"] * 5
        assert len(world.done) == len(set(world.keys)) == 5

    async def test_a_retry_after_a_dropped_response_repeats_nothing(self, start, world, mode):
        server, release = await start(ALLOW_ALL, tools=world.tools()), asyncio.Event()
        world.then = [release]
        attempt = asyncio.create_task(call_once(server, *MAIL, mode))
        await until(lambda: world.done)
        attempt.cancel()
        await lose(attempt)
        await server.get("/healthz")
        release.set()
        await only_execution_ends(server)
        assert outcome(await call_once(server, "mail", {"copies": 1, "to": "ann"}, mode)) == "did ann"
        assert world.done == ["ann"]


async def test_a_legacy_client_cancels_and_leaves_its_connection_open(start, world):
    server, release = await start(ALLOW_ALL, tools=world.tools()), asyncio.Event()
    world.then = [release]
    headers = {"Accept": "application/json, text/event-stream", "Mcp-Session-Id": "mine"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "mail", "arguments": MAIL[1]}}
    giving_up = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    async with server.open("POST", "/mcp", request, headers) as response:
        await until(lambda: world.done)
        assert (await server.http("POST", "/mcp", giving_up, headers)).status == 202
        release.set()
        await only_execution_ends(server)
        await response.read()
    assert outcome(await call_once(server, *MAIL)) == "did ann"
    assert world.done == ["ann"]


async def test_callers_never_join_each_other(start, world):
    def authenticate(request):
        return Caller(request.headers["authorization"].removeprefix("Bearer "))

    server = await start(tools=world.tools(), authenticate=authenticate)
    links = [text_of(await call_once(server, *MAIL, token=user)) for user in ("ann", "bob", "ann")]
    assert links[0] == links[2] != links[1]


async def test_retries_after_kill_9_repeat_nothing(spawn, model, mode):
    server = spawn("[[policy]]\ntool = 'mail'\nwhen = 'args.to != \"asked\"'\naction = 'allow'", TOOLS)
    await server.start()
    task = {"text": script(call("mail", to="by agent"), {"text": "sent", "hold": "answer"})}
    link = text_of(await call_once(server, "mail", {"to": "asked"}, mode))
    asking = asyncio.create_task(call_once(server, "agent_default", task, mode))
    await until(lambda: len(model.requests) == 2)
    await lose(call_once(server, "mail", {"to": "fatal"}, mode))
    await lose(asking)
    await server.crash()
    model.release("answer")
    await server.decide(linked_input(link))
    async with connected(server, mode) as client:
        assert outcome(await client.call_tool("agent_default", task)) == "sent"
        assert outcome(await client.call_tool("mail", {"to": "fatal"})) == "outcome_unknown"
        assert outcome(await client.call_tool("mail", {"to": "asked"})) == "did asked"
    assert (server.folder / "sent").read_text().splitlines() == ["by agent", "fatal", "asked"]
    assert await server.terminate() == 0
    assert "Traceback" not in (server.folder / "server.log").read_text()


class TestAnAgentAskedAgain:
    @pytest.fixture
    def database_url(self, either_database):
        return either_database

    async def test_it_does_not_repeat_a_send_of_unknown_outcome(self, start, world):
        server = await start(ALLOW_ALL, tools=world.tools())
        task = {"text": script(call("mail", to="ann"), "Sent.")}
        world.then = [None, OutcomeUnknown("The connection broke.")]
        outcomes = [outcome(await call_once(server, "agent_default", task)) for _ in range(3)]
        assert (outcomes, world.done) == (["Sent.", "outcome_unknown", "input_required"], ["ann"] * 2)
        other = {"text": script(call("mail", to="bob"), "Sent.")}
        assert outcome(await call_once(server, "agent_default", other)) == "Sent."
        await server.answer_next()
        assert (outcome(await call_once(server, "agent_default", task)), world.done[3:]) == ("Sent.", ["ann"])
