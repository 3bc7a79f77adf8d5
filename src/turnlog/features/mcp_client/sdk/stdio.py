"""Talks to a server's program over its standard input and output.

Unlike the SDK's own transport, it ends the program even if we are killed, logs none of its stray output, which may
hold a credential, and reads a message that has half a surrogate pair in it.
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
    """Raises OSError if the program cannot be started."""
    env = get_default_environment() | dict(entry.env)
    async with running_program(entry.command, env, entry.cwd, MAX_MESSAGE_BYTES) as program:
        heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_say = anyio.create_memory_object_stream[SessionMessage]()
        pumps = [asyncio.create_task(_read(program, heard)), asyncio.create_task(_write(program, to_say, heard))]
        try:
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()
            for stream in (heard, incoming, outgoing, to_say):
                stream.close()


async def _read(program: asyncio.subprocess.Process, heard: MemoryObjectSendStream[SessionMessage | Exception]) -> None:
    assert program.stdout
    # A line that is too long raises ValueError, and ends the connection.
    with heard, suppress(ValueError, OSError, anyio.BrokenResourceError, anyio.ClosedResourceError):
        while line := await program.stdout.readline():
            if message := _message_in(line):
                await heard.send(message)


async def _write(
    program: asyncio.subprocess.Process,
    to_say: MemoryObjectReceiveStream[SessionMessage],
    heard: MemoryObjectSendStream[SessionMessage | Exception],
) -> None:
    assert program.stdin
    try:
        async for said in to_say:
            program.stdin.write(said.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await program.stdin.drain()
    except (OSError, RuntimeError, anyio.ClosedResourceError):
        heard.close()  # or the request would wait for ever


def _message_in(line: bytes) -> SessionMessage | None:
    try:
        # Python servers write NaN, and an answer that is dropped leaves its call waiting.
        value = parse(line.decode(errors="replace"), MAX_DEPTH, allow_nan=True)
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(value, by_name=False))
    except ValidationError:
        is_answer = isinstance(value, dict) and "method" not in value and isinstance(value.get("id"), (int, str))
        return _unreadable(value["id"]) if is_answer and value.keys() & {"result", "error"} else None
    except ValueError:
        return None


def _unreadable(request_id: int | str) -> SessionMessage:
    error = types.ErrorData(code=types.PARSE_ERROR, message="it does not follow the protocol")
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error))
