"""The stdio transport to an MCP server's process.

Unlike the SDK's transport, it ends the process even if turnlog is killed, never logs non-protocol output, which may
contain a credential, and accepts messages with lone surrogates.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import mcp_types as types
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from turnlog.features.mcp_client.sdk.http import MAX_MESSAGE_BYTES
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.util.json_text import parse
from turnlog.util.subprocesses import running_program

MAX_DEPTH = 190


@asynccontextmanager
async def stdio_transport(entry: ServerEntry) -> AsyncIterator[tuple[Any, Any]]:
    """Start the server's process. Raises OSError if it cannot be started."""
    env = get_default_environment() | dict(entry.env)
    async with running_program(entry.command, env, entry.cwd, MAX_MESSAGE_BYTES) as process:
        received, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        pumps = [asyncio.create_task(_read(process, received)), asyncio.create_task(_write(process, to_send, received))]
        try:
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            for stream in (received, incoming, outgoing, to_send):
                stream.close()


async def _read(
    process: asyncio.subprocess.Process, received: MemoryObjectSendStream[SessionMessage | Exception]
) -> None:
    assert process.stdout
    # A line that is too long raises ValueError, and ends the connection.
    with received, suppress(ValueError, OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
        while line := await process.stdout.readline():
            if message := _parse_message(line):
                await received.send(message)


async def _write(
    process: asyncio.subprocess.Process,
    to_send: MemoryObjectReceiveStream[SessionMessage],
    received: MemoryObjectSendStream[SessionMessage | Exception],
) -> None:
    assert process.stdin
    try:
        async for item in to_send:
            process.stdin.write(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await process.stdin.drain()
    except (OSError, RuntimeError, anyio.ClosedResourceError):
        received.close()  # otherwise the request would wait forever


def _parse_message(line: bytes) -> SessionMessage | None:
    try:
        # Python servers write NaN, and a dropped response would leave its call waiting.
        value = parse(line.decode(errors="replace"), MAX_DEPTH, allow_nan=True)
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValidationError:
        is_response = isinstance(value, dict) and "method" not in value and isinstance(value.get("id"), (int, str))
        if not (is_response and value.keys() & {"result", "error"}):
            return None
        error = types.ErrorData(code=types.PARSE_ERROR, message="it does not follow the protocol")
        return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=value["id"], error=error))
    except ValueError:
        return None
