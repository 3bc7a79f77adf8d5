"""The official SDK's client, connected to a running server."""

import re
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

NEWEST, OLDER = "auto", "legacy"
FORMS = types.ElicitationCapability(form=types.FormElicitationCapability())
URLS = types.ElicitationCapability(url=types.UrlElicitationCapability())


@asynccontextmanager
async def connected(server, mode=NEWEST, token=None, **options):
    headers = {"Authorization": f"Bearer {token or server.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode, **options) as client,
    ):
        yield client


async def call_once(server, name, arguments, mode=NEWEST, **options):
    async with connected(server, mode, **options) as client:
        return await client.call_tool(name, arguments)


def text_of(result):
    return "\n".join(block.text for block in result.content)


def outcome(result):
    """The text of a success, or the code of an error."""
    return result.meta["turnlog/code"] if result.is_error else text_of(result)


def linked_input(text):
    return {"input_id": re.search(r"/#/inputs/(\w+)", text)[1]}


class ElicitationResponder:
    """A client's user, who responds to every elicitation in the same way."""

    def __init__(self, action="accept", content=None, meanwhile=None):
        self.asked, self._meanwhile = [], meanwhile
        self._response = types.ElicitResult(action=action, content=content)

    async def __call__(self, context, params):
        self.asked.append(params)
        if self._meanwhile:
            await self._meanwhile(params)
        return self._response
