"""Shared helpers for the MCP client's tests."""

import json
import sys
from pathlib import Path

import aiohttp

from tests.support.rig import until
from tests.support.world import without_plan_tools
from turnlog.testing import call, script

HERE = Path(__file__).parent

READ = {"readOnlyHint": True}
ALLOW_ALL = [{"tool": "*", "action": "allow"}]
NAME_FORM = {
    "mode": "form",
    "message": "Who is it for?",
    "requestedSchema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "copies": {"type": "integer", "default": 1}},
        "required": ["name"],
    },
}


def definition(name, hints=None, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": hints or {}} | fields


class LegacyServer:
    """Sets up `old_server.py`."""

    def __init__(self, folder):
        self._folder = folder
        self.entry = {"command": sys.executable, "args": [str(HERE / "old_server.py"), str(folder)]}

    def lists(self, *tools):
        (self._folder / "tools.json").write_text(json.dumps(tools))
        return self.entry

    @property
    def calls(self):
        path = self._folder / "calls"
        return path.read_text().split() if path.exists() else []


async def outcome(rig, tool, thread="t", /, **arguments):
    (only,) = (await rig.run(script(call(tool, **arguments)), thread)).outcomes
    return only


async def tool_names(rig):
    return without_plan_tools(tool["name"] for tool in (await rig.get("/v1/tools"))["tools"])


async def server_status(rig, state=None):
    """The first server's status, once it has that state or, by default, has finished connecting."""

    async def arrived():
        status = (await rig.get("/v1/mcp/servers"))["servers"][0]
        return status if (status["state"] == state if state else status["state"] != "connecting") else None

    return await until(arrived)


async def sign_in(rig, server, query=""):
    """Sign in as a browser would, with a provider that consents at once. Returns the final URL."""
    async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
        headers = {"Authorization": f"Bearer {rig.token}"}
        async with browser.post(f"{rig.url}/v1/mcp/servers/{server}/sign-in", headers=headers) as response:
            begun = await response.json()
        if "url" not in begun:
            print(begun, file=sys.stderr)
            return None
        async with browser.get(begun["url"] + query) as response:
            return response.history[-1].headers["location"]
