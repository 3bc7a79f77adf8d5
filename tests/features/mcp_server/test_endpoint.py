"""The endpoint's request checks, protocol versions and path."""

import subprocess
import sys

import pytest
from fastapi import FastAPI

from tests.features.mcp_server.clients import call_once, outcome, text_of
from tests.support.rig import Rig
from turnlog import Caller
from turnlog.testing import serve

ACCEPT = {"Accept": "application/json, text/event-stream"}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


async def test_the_token_the_origin_and_the_body_are_checked(start):
    server = await start({"server": {"cors_origins": ["https://app.example.com"]}, "limits": {"request_bytes": 1000}})

    async def status(body=PING, method="POST", path="/mcp", **headers):
        return (await server.http(method, path, body, ACCEPT | headers)).status

    assert [await status(), await status(path="/mcp/"), await status(None, "GET")] == [200, 200, 405]
    assert [await status(Authorization=sent) for sent in ("", "Bearer wrong", "Bearer turn_1.é")] == [401] * 3
    assert [await status(Origin=origin) for origin in (server.url, "https://app.example.com")] == [200, 200]
    assert await status(Origin="https://other.example.com") == 403
    assert await status(Origin="http://rebound.example.com", Host="rebound.example.com") == 403
    assert await status(PING | {"params": {"pad": "x" * 1000}}) == 413
    assert [await status(body) for body in (b"{", b"[" * 100 + b"]" * 100, [PING], b"")] == [400] * 4


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
async def test_the_oldest_protocols_are_supported(start, version):
    params = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    answer = await (await start()).http("POST", "/mcp", PING | {"method": "initialize", "params": params}, ACCEPT)
    assert f'"protocolVersion":"{version}"' in answer.body


async def test_a_call_needs_the_right_to_chat(start, world):
    server = await start(tools=world.tools(), authenticate=lambda request: Caller("ann", rights={"agent:*"}))
    assert outcome(await call_once(server, "look", {}, token="ann")) == "forbidden"


async def test_it_is_served_under_a_mounts_prefix(build, world, mode):
    agents, host = build(tools=world.tools()), FastAPI()
    host.mount("/agents", agents.app)
    agents.app = host
    async with serve(agents) as client:
        result = await call_once(Rig(f"{client.url}/agents", agents.token), "mail", {"to": "ann"}, mode)
    assert f"{client.url}/agents/#/inputs/" in text_of(result)


def test_making_a_server_does_not_import_the_sdk(tmp_path):
    program = (
        "import sys, turnlog; turnlog.Turnlog(run_turns=False); assert not {'mcp', 'mcp_types'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
