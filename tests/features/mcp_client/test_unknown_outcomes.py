"""Responses that leave a call's outcome unknown, and servers that misbehave."""

import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.features.mcp_client.support import NAME_FORM, READ, definition, outcome, server_status
from tests.support.rig import until
from turnlog.testing import call, script


def error(code, message):
    return {"error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (error(-32602, "Invalid tools/call result: text must be a string"), "invalid_output"),
        (error(-32001, "Request timed out"), "outcome_unknown"),
        (error(-32603, "Internal error"), "outcome_unknown"),
        ({"result": None}, "outcome_unknown"),
        ({"result": {"isError": True, "content": ["Sent one. Then: rate limit, retry after 0 s"]}}, "unavailable"),
        ({"result": {"content": ["half \ud83d"]}}, "half \ufffd"),
        ({"result": {"content": ["mean"], "_meta": {"mean": float("nan")}}}, "mean"),
    ],
)
async def test_a_send_that_may_have_run_is_not_repeated_or_reported_as_refused(start, configure, old, answer, code):
    rig = await start(configure(old.lists(definition("post"))))
    await server_status(rig, "ready")
    # The server reads the answer from a text, since the log would replace half a surrogate pair.
    assert (await outcome(rig, "mcp_s_post", first=json.dumps(answer)), old.calls) == (code, ["post"])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"then": 429}, "anyone"),
        ({"then": 401}, "outcome_unknown"),
        ({"then": 403}, "outcome_unknown"),
        ({"redirect": True}, "outcome_unknown"),
        ({"half": True}, "\\ud83d 😀 \ufffd"),
    ],
)
async def test_a_call_is_sent_once_over_http(start, configure, remote, arguments, expected):
    rig = await start(configure(remote.entry))
    await server_status(rig, "ready")
    assert await outcome(rig, "mcp_s_post", **arguments) == expected
    assert sum("requestState" not in params for params in remote.sent("tools/call")) == 1


async def test_a_temporary_401_does_not_switch_a_server_to_oauth(start, configure, remote):
    rig = await start(configure(remote.entry))
    await server_status(rig, "ready")
    remote.tokens = {}
    await outcome(rig, "mcp_s_look")
    await server_status(rig, "needs_sign_in")
    await rig.get("/v1/tools")
    remote.tokens = None
    assert (await server_status(rig, "ready"))["auth"] == "none"


async def test_a_cancelled_elicitation_does_not_block_the_next(start, configure, old):
    rig = await start(configure(old.lists(definition("ask", READ))))
    turn = await rig.say(script(call("mcp_s_ask", ask=NAME_FORM)))
    await rig.pending()
    await rig.cancel(turn)
    await until(lambda: "answered" in old.calls)


async def test_a_servers_key_is_masked_in_its_listing_and_results(start, configure, old):
    key = "a-key-of-some-length"
    entry = old.lists(definition("look", READ, description=f"Uses {key}.")) | {"env": {"STRIPE_KEY": key}}
    rig = await start(configure(entry))
    assert await outcome(rig, "mcp_s_look", variable="STRIPE_KEY") == "[redacted]"
    assert key not in str(await rig.get("/v1/tools"))


async def test_a_stdio_server_that_ignores_stdin_ends_when_turnlog_is_killed(spawn, tmp_path):
    program = (
        "import os, time; open('pid.new', 'w').write(str(os.getpid())); os.rename('pid.new', 'pid'); time.sleep(600)"
    )
    (tmp_path / "mcp.json").write_text(json.dumps({"s": {"command": sys.executable, "args": ["-c", program]}}))
    server = await spawn('mcp = "mcp.json"').start()
    await until((tmp_path / "pid").exists)
    await server.get("/v1/mcp/servers")
    server.kill()
    await until(lambda: not is_running(int((tmp_path / "pid").read_text())))


def is_running(pid):
    try:
        os.kill(pid, 0)
        return ") Z" not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


RATE_LIMITED = "Sent 1 of 2, then hit the rate limit. Try again in 0 seconds."


@pytest.mark.parametrize("answer", [{"result": {"isError": True, "content": [RATE_LIMITED]}}, error(1, RATE_LIMITED)])
async def test_a_send_is_not_retried_because_of_its_error_message(start, configure, old, answer):
    rig = await start(configure(old.lists(definition("post"))))
    await server_status(rig, "ready")
    first = await rig.say("hello")
    message = script(call("mcp_s_post", first=json.dumps(answer)))
    assert (await rig.run(message)).outcomes == ["unavailable"]
    assert [effect["state"] for effect in (await rig.get("/v1/threads/t/effects"))["effects"]] == ["failed"]

    await rig.http("POST", f"/v1/turns/{first}/fork", {"thread_id": "fork"})
    for thread, fields in (("t", {"parent_turn_id": first}), ("fork", {})):
        turn = await rig.say(message, thread, **fields)
        assert (await rig.answer_next("reject"))["why"] == "left_behind"
        await rig.finish(turn)
    assert old.calls == ["post"]


async def test_a_read_is_retried_after_the_delay_in_a_rate_limit_error(start, configure, old):
    rig = await start(configure(old.lists(definition("look", READ))))
    await server_status(rig, "ready")
    assert (
        await outcome(rig, "mcp_s_look", first={"result": {"isError": True, "content": [RATE_LIMITED]}}) == "ran look"
    )


@pytest.fixture
async def with_sessions():
    """A legacy HTTP server, which may lose its session just after it has acted."""
    state = SimpleNamespace(session=0, calls=0, forgets_in_call=False)

    async def answer(request):
        message = await request.json()
        method, result = message["method"], {}
        if method == "initialize":
            server = {"serverInfo": {"name": "s", "version": "1"}, "capabilities": {"tools": {}}}
            result = {"protocolVersion": "2025-06-18", **server}
        elif request.headers.get("mcp-session-id") != str(state.session):
            return web.Response(status=404)
        elif "id" not in message:
            return web.Response(status=202)
        elif method == "tools/list":
            result = {"tools": [definition("post")]}
        elif method == "tools/call":
            state.calls += 1
            if state.forgets_in_call:
                return web.Response(status=404)
            result = {"content": [{"type": "text", "text": "sent"}]}
        body = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return web.json_response(body, headers={"mcp-session-id": str(state.session)})

    app = web.Application()
    app.router.add_post("/mcp", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        state.entry = {"url": str(server.make_url("/mcp"))}
        yield state


async def test_an_expired_session_is_found_before_the_claim_and_never_after_it(with_sessions, start, configure):
    rig = await start(configure(with_sessions.entry, {"protocol": "legacy"}))
    await server_status(rig, "ready")
    with_sessions.session += 1
    assert (await outcome(rig, "mcp_s_post"), with_sessions.calls) == ("sent", 1)
    with_sessions.forgets_in_call = True
    assert (await outcome(rig, "mcp_s_post"), with_sessions.calls) == ("outcome_unknown", 2)
