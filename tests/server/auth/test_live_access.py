"""A change of someone's access reaches what they have already started."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.server.auth.people import (
    add_user,
    change,
    mcp_call,
    only_postgres,
    only_sqlite,
    reading,
    status_of,
    with_new_token,
)
from tests.support.rig import until
from tests.support.world import World, rules
from turnlog import Caller, ToolContext, tool
from turnlog.server import services
from turnlog.testing import call, script

ROLES = {"roles": {"agentless": {"rights": ["chat"]}}}
HELD = script({"words": 3, "hold": "never"})


@pytest.fixture(autouse=True)
def _quick_watch(monkeypatch):
    monkeypatch.setattr(services, "MONITOR_EVERY_S", 0.02)


async def outcomes_of(rig, turn):
    """Not by its stream, which the change of rights under test may end."""
    await rig.reaches(turn, "completed")
    events = await rig.log()
    return [data["error"]["code"] for data in events.of("tool_call_failed")]


@pytest.mark.parametrize("role", ["viewer", "agentless"])
async def test_a_running_turn_loses_the_rights_that_its_user_loses(start, role):
    world = World()
    world.then.append(go_on := asyncio.Event())
    owner = await start(rules(("*", "allow"), **ROLES), tools=world.tools())
    ann = await add_user(owner, "Ann")
    turn = await ann.say(script(call("mail", to="first"), call("mail", to="second"), call("look")))
    await until(lambda: world.done)
    await change(owner, ann.user_id, role=role)
    go_on.set()
    assert (await outcomes_of(ann, turn), world.done) == (["denied", "denied"], ["first"])


async def test_a_right_removed_during_authorization_prevents_the_claim(start):
    callers, world = {"ann": Caller("ann")}, World()

    async def demote() -> bool:
        callers["ann"] = Caller("ann", role="viewer")
        return bool(await ann.get("/v1/users/me"))

    config = rules(("mail", "allow", "facts.slow"))
    owner = await start(config, tools=world.tools(facts={"slow": demote}), authenticate=lambda _: callers["ann"])
    ann = owner.signed_in_as("ann")
    turn = await ann.say(script(call("mail", to="a")))
    assert (await outcomes_of(ann, turn), world.done) == (["denied"], [])


async def test_offboarding_stops_all_of_a_users_work(start):
    lingering = {}

    @tool(effect="read")
    async def linger(ctx: ToolContext) -> None:
        lingering[ctx.turn_id] = ctx.turn_token
        await asyncio.Event().wait()

    world = World()
    owner = await start(rules(("put", "defer")), tools=[*world.tools(), linger])
    ann, bob = await add_user(owner, "Ann"), await add_user(owner, "Bob")
    await ann.run(script(call("put", value="later")), "deferred")
    waiting, queued = await ann.say(script(call("mail", to="a"))), await ann.say("next")
    await ann.say(script(call("linger")), "running")
    bobs = await bob.say(script(call("mail", to="b")))
    async with reading(ann, "POST", "/mcp", mcp_call("linger")) as over_mcp:
        await until(lambda: len(lingering) == 2)
        await ann.pending(2)
        await change(owner, ann.user_id, active=False)
        await over_mcp
    for token in (ann.token, *lingering.values()):
        assert await status_of(ann.signed_in_as(token), "POST", "/mcp", mcp_call("look")) == 401

    await change(owner, ann.user_id, active=True)
    ann = owner.signed_in_as((await owner.http("POST", f"/v1/users/{ann.user_id}/tokens", {})).body["token"])
    for turn in (waiting, queued, *lingering):
        await ann.reaches(turn, "cancelled")
    assert ((await ann.get("/v1/inputs"))["inputs"], world.done) == ([], [])
    await bob.reaches(bobs, "waiting")


async def test_a_message_authenticated_before_the_offboarding_is_refused(start):
    async def offboard(message):
        await change(owner, message.caller.user_id, active=False)

    owner = await start(on_admit=offboard)
    status, problem = await (await add_user(owner, "Ann")).admit("hello")
    assert (status, problem.get("code")) == (401, "offboarded")


@only_sqlite
async def test_a_request_whose_body_is_delayed_ends_with_its_access(start):
    owner = await start()
    admin, watch = await add_user(owner, "Admin", "admin"), owner.agents.app.state.authenticator.services.access_monitor

    async def endless():
        yield b"{"
        await asyncio.Event().wait()

    async def hold(path):
        headers = {"Authorization": f"Bearer {admin.token}"}
        async with aiohttp.request("POST", owner.url + path, data=endless(), headers=headers) as response:
            return response.status, (await response.json())["code"]

    held = asyncio.gather(*map(hold, ("/v1/users", "/v1/attachments", "/mcp")))
    await until(lambda: len(watch._requests) == 3)
    await change(owner, admin.user_id, role="viewer")
    assert set(await held) == {(401, "access_changed")}


@only_sqlite
async def test_a_change_of_role_ends_a_stream_of_any_protocol(start):
    @tool(effect="read")
    async def linger() -> None:
        await asyncio.Event().wait()

    owner = await start(tools=[linger])
    ann = await add_user(owner, "Ann")
    turn, message = await ann.say(HELD), {"id": "m", "role": "user"}
    requests = [
        ("GET", f"/v1/turns/{turn}/stream"),
        ("GET", "/v1/threads/t/stream"),
        ("POST", "/v1/ai-sdk/chat", {"id": "a", "messages": [message | {"parts": [{"type": "text", "text": HELD}]}]}),
        ("POST", "/v1/ag-ui", {"threadId": "b", "runId": "r", "messages": [message | {"content": HELD}]}),
        ("POST", "/mcp", mcp_call("linger")),
    ]
    async with AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(reading(ann, *request)) for request in requests]
        await change(owner, ann.user_id, name="Anna")
        assert (await asyncio.wait(streams, timeout=0.2))[0] == set()
        await change(owner, ann.user_id, role="admin")
        await asyncio.gather(*streams)
    assert await ann.status(turn) == "running"


@only_postgres
async def test_a_stream_ends_with_its_own_token_whichever_server_revokes_it(start):
    here, there = await start(), await start()
    ann = await add_user(here, "Ann")
    await ann.run("hello")
    rigs = [ann, await with_new_token(ann), await with_new_token(ann, expires_in_s=1)]
    async with AsyncExitStack() as stack:
        kept, revoked, expired = [
            await stack.enter_async_context(reading(rig, "GET", "/v1/threads/t/stream")) for rig in rigs
        ]
        await there.http("DELETE", f"/v1/tokens/{rigs[1].token_id}")
        await asyncio.gather(revoked, expired)
        assert not kept.done()
        await change(there, ann.user_id, active=False)
        await kept
