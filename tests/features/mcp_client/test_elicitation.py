"""Elicitation by current and legacy MCP servers."""

import asyncio
import json
import os
import signal

import pytest
from mcp_types import ElicitRequestFormParams

from tests.features.mcp_client.support import NAME_FORM, definition, outcome, server_status
from turnlog.features.mcp_client.sdk.elicitation_routing import ElicitationRouter
from turnlog.testing import call, script

ACCEPTED = {"action": "accept", "content": {"name": "Ann", "copies": 1}}


def page(origin):
    return {"mode": "url", "message": "Pay here.", "url": f"{origin}/pay", "elicitationId": "e"}


async def test_elicitations_are_shown_one_at_a_time_and_survive_a_crash(remote, spawn, configure):
    configure(remote.entry)
    server = await spawn('mcp = "mcp.json"').start()
    await server_status(server, "ready")
    turn = await server.say(script(call("mcp_s_post", ask={"who": NAME_FORM, "pay": page(remote.origin)})))
    await server.answer_next()
    await server.answer_next(content={"name": "Ann"})
    (item,) = await server.pending()
    assert (item["kind"], item["url"]) == ("url", f"{remote.origin}/pay")
    await server.crash()
    await server.answer_next()
    events = await server.finish(turn)
    assert json.loads(events.outcomes[0]) == {"who": ACCEPTED, "pay": {"action": "accept"}}
    assert [params.get("requestState") for params in remote.sent("tools/call")] == [None, "opaque-state"]
    assert "opaque-state" not in json.dumps(events)


async def test_a_decline_is_sent_and_the_remaining_elicitations_are_cancelled(remote, start, configure):
    await server_status(rig := await start(configure(remote.entry)), "ready")
    turn = await rig.say(script(call("mcp_s_post", ask={"a": NAME_FORM, "b": NAME_FORM})))
    await rig.answer_next("reject")
    assert json.loads((await rig.finish(turn)).outcomes[0]) == {"a": {"action": "decline"}, "b": {"action": "cancel"}}
    assert await outcome(rig, "mcp_s_post", ask={"a": NAME_FORM, "b": page("https://example.com")}) == "unavailable"


@pytest.fixture
async def rig(start, configure, old):
    rig = await start(configure(old.lists(definition("put")), {"page_origin": "https://example.com"}))
    await server_status(rig, "ready")
    return rig


async def test_a_legacy_elicitation_is_answered_within_the_call(rig, old):
    turn = await rig.say(script(call("mcp_s_put", ask=NAME_FORM), call("mcp_s_put", ask=page("https://a.test"))))
    await rig.answer_next(content={"name": "Ann"})
    answered, refused = (await rig.finish(turn)).outcomes
    assert (json.loads(answered), refused, old.calls) == (ACCEPTED, "refused", ["put", "put"])


async def test_a_lost_connection_expires_the_input(rig, old, tmp_path):
    turn = await rig.say(script(call("mcp_s_put", ask=NAME_FORM)))
    await rig.pending()
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    events = await rig.finish(turn)
    assert (events.of("input_resolved")[0]["decision"], events.outcomes) == ("expire", ["outcome_unknown"])
    assert old.calls == ["put"]


async def test_a_held_call_is_not_repeated_after_a_crash(spawn, configure, old):
    configure(old.lists(definition("put")))
    server = await spawn('mcp = "mcp.json"').start()
    await server_status(server, "ready")
    turn = await server.say(script(call("mcp_s_put", ask=NAME_FORM)))
    await server.answer_next()
    await server.pending()
    await server.crash()
    assert ((await server.finish(turn)).outcomes, old.calls) == (["outcome_unknown"], ["put"])


@pytest.mark.parametrize(("decision", "expected", "sends"), [("approve", "ran put", 2), ("reject", "rejected", 1)])
async def test_a_legacy_server_can_require_a_url_elicitation(rig, old, decision, expected, sends):
    error = {"code": -32042, "message": "First.", "data": {"elicitations": [page("https://example.com")]}}
    turn = await rig.say(script(call("mcp_s_put", first={"error": error})))
    await rig.answer_next(decision)
    assert ((await rig.finish(turn)).outcomes, len(old.calls)) == ([expected], sends)


async def test_an_ambiguous_elicitation_waits_until_one_call_is_left():
    calls, asked, ends = ElicitationRouter(), [], {"ann": asyncio.Event(), "bob": asyncio.Event()}

    async def open_call(user):
        async def ask(prompt):
            asked.append(user)
            return {"action": "decline"}

        with calls.track(("org", user), ask):
            await ends[user].wait()

    async with asyncio.TaskGroup() as tasks:
        for user in ends:
            tasks.create_task(open_call(user))
        question = tasks.create_task(calls.on_elicitation(None, ElicitRequestFormParams.model_validate(NAME_FORM)))
        await asyncio.sleep(0)
        assert asked == []
        ends["ann"].set()
        await question
        ends["bob"].set()
    assert asked == ["bob"]
