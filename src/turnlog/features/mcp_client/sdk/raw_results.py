"""SDK middleware that passes tool listings and call results through without validation.

The SDK would reject a whole page for one malformed tool, and the result of a completed write for one malformed block.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp.shared.inbound import find_invalid_x_mcp_header
from mcp_types import Result
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from turnlog.features.mcp_client.listing import UNUSABLE_KEY
from turnlog.util.json_text import JsonObject

_RAW_KEY = "turnlog/as-sent"


async def preserve_raw_result(message: Any, call_next: Callable[[Any], Awaitable[JsonObject]]) -> JsonObject:
    """Give the SDK an empty, valid result, with the real one in its `_meta`."""
    result = await call_next(message)
    placeholder = {"resultType": "complete", "_meta": {_RAW_KEY: result}}
    if message.method == "initialize":
        # These fields are not used, so a server may omit them.
        return result | {"serverInfo": {"name": "", "version": ""}, "capabilities": result.get("capabilities") or {}}
    if message.method == "tools/call":
        return placeholder | {"content": []}
    if message.method == "tools/list":
        is_modern = message.context.protocol_version in MODERN_PROTOCOL_VERSIONS
        tools = _header_schemas(result.get("tools")) if is_modern else []
        return placeholder | {"tools": tools, "ttlMs": 0, "cacheScope": "private"}
    return result


def raw_result(result: Result) -> JsonObject:
    assert result.meta
    raw: JsonObject = result.meta[_RAW_KEY]
    return raw


def _header_schemas(tools: Any) -> list[JsonObject]:
    """The input schemas that the SDK needs to copy `x-mcp-header` arguments into HTTP headers."""
    usable = []
    for tool in tools if isinstance(tools, list) else ():
        match tool:
            case {"name": str(name), "inputSchema": {"properties": dict(fields)} as schema}:
                if problem := find_invalid_x_mcp_header(schema):
                    tool[UNUSABLE_KEY] = f"its x-mcp-header is not valid: {problem}"
                else:
                    fields = {key: field for key, field in fields.items() if isinstance(field, dict)}
                    usable.append({"name": name, "inputSchema": {"type": "object", "properties": fields}})
    return usable
