"""The client that the official conformance suite drives: a whole turnlog server, and a user who agrees to everything.

bwrap --dev-bind / / --unshare-net \\
    conformance client --command "python -m tests.features.mcp_client.conformance" --suite all
"""

import asyncio
import json
import os
import sys
import tempfile
from pathlib import Path

import aiohttp

from tests.features.mcp_client.support import server_status, sign_in
from tests.support.rig import running, until
from turnlog import Turnlog
from turnlog.testing import ScriptedModel, call, script

MAX_SIGN_INS = 3
SAMPLES = {"string": "text", "number": 2, "integer": 2, "boolean": True, "array": [], "object": {}}


async def main(url, folder, model):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    (folder / "mcp.json").write_text(json.dumps({"suite": {"url": url}}))
    config = {
        "tools": {"mcp": str(folder / "mcp.json")},
        "mcp": {"servers": {"suite": await settings_for(url, context)}},
        "policy": [{"tool": "*", "action": "allow"}],
    }
    async with running(Turnlog(config, folder / "data", model=model.settings)) as rig:
        agreeing = asyncio.create_task(agree_to_everything(rig))
        for attempt in range(MAX_SIGN_INS + 1):
            status = await server_status(rig)
            if status["state"] == "ready" and "connection_expired" not in await call_tools(rig, context):
                break
            print(status, file=sys.stderr)
            if attempt == MAX_SIGN_INS or status["auth"] != "oauth" or not await sign_in(rig, "suite"):
                break
        agreeing.cancel()


async def settings_for(url, context):
    """The settings for an OAuth client that was registered beforehand."""
    if "client_secret" not in context:
        return {}
    os.environ["SUITE_SECRET"] = context["client_secret"]
    async with aiohttp.request("GET", url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")) as response:
        issuer = (await response.json())["authorization_servers"][0]
    auth = "client_credentials" if "client-credentials" in context["name"] else "oauth"
    return {"auth": auth, "issuer": issuer, "client_id": context["client_id"], "client_secret_env": "SUITE_SECRET"}


async def call_tools(rig, context):
    listed = await rig.get("/v1/tools")
    wanted = [(f"mcp.suite.{each['name']}", each["arguments"]) for each in context.get("toolCalls", [])]
    calls = wanted or [(tool["name"], sample_of(tool["input_schema"])) for tool in listed["tools"]]
    outcomes = (await rig.run(script(*(call(name, **arguments) for name, arguments in calls)))).outcomes
    print(listed["problems"], outcomes, file=sys.stderr)
    return outcomes


def sample_of(schema):
    return {name: SAMPLES.get(schema["properties"].get(name, {}).get("type")) for name in schema.get("required", [])}


async def agree_to_everything(rig):
    async def answer():
        (item, *_) = await rig.pending()
        await rig.decide(item, content=sample_of(item["form"]) if item["kind"] == "form" else None)

    await until(answer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, ScriptedModel() as scripted:
        asyncio.run(main(sys.argv[-1], Path(temporary), scripted))
