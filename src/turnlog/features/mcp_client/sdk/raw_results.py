"""Gets listings and results past the SDK as the server sent them.

The SDK would refuse a whole page for one odd tool, and the result of a finished write for one odd block.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types import Result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from turnlog.features.mcp_client.listing import UNUSABLE
from turnlog.util.json_text import JsonObject

_AS_SENT = "turnlog/as-sent"


async def keep_as_sent(message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
    """A middleware. It shows the SDK a blank result, with the real one tucked into it."""
    result = await call_next(message)
    blank = {"resultType": "complete", "_meta": {_AS_SENT: result}}
    if message.method == "initialize":
        # Nothing is done with these, so a server that leaves one out loses nothing by it.
        return result | {"serverInfo": {"name": "", "version": ""}, "capabilities": result.get("capabilities") or {}}
    if message.method == "tools/call":
        return blank | {"content": []}
    if message.method == "tools/list":
        is_modern = message.context.protocol_version in MODERN_PROTOCOL_VERSIONS
        tools = _for_headers(result.get("tools")) if is_modern else []
        return blank | {"tools": tools, "ttlMs": 0, "cacheScope": "private"}
    return result


def as_sent(result: Result) -> JsonObject:
    assert result.meta
    sent: JsonObject = result.meta[_AS_SENT]
    return sent


def _for_headers(tools: Any) -> list[JsonObject]:
    """The newest protocol copies marked arguments into headers, for which the SDK needs the schemas."""
    usable = []
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"name": str(name), "inputSchema": {"properties": dict(fields)} as schema}:
                if fault := find_invalid_x_mcp_header(schema):
                    tool[UNUSABLE] = f"its x-mcp-header is not valid: {fault}"
                else:
                    fields = {key: field for key, field in fields.items() if isinstance(field, dict)}
                    usable.append({"name": name, "inputSchema": {"type": "object", "properties": fields}})
    return usable
