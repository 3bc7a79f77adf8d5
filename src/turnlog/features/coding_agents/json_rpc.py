"""Newline-delimited JSON-RPC over a child process's stdio.

Messages are handled in order. An invalid message kills the process, because skipping it could leave a turn waiting
forever.

The protocol's own library is not used, since it skips such a message.
"""

import asyncio
import itertools
import signal
from asyncio.subprocess import Process
from collections.abc import Callable
from typing import Any

from turnlog.util.json_text import JsonObject, as_object, as_text, encode, one_line, parse
from turnlog.util.subprocesses import signal_group
from turnlog.util.units import KIB, MIB

MAX_FRAME_BYTES = 32 * MIB
MAX_DEPTH = 64
STDERR_TAIL_BYTES = 16 * KIB
EXIT_DRAIN_S = 0.2
EXIT_POLL_S = 0.5

AUTH_REQUIRED, NOT_FOUND, METHOD_NOT_FOUND, INVALID_PARAMS = -32000, -32002, -32601, -32602

#: Receives a method, its parameters, and the request id, which is None for a notification.
MessageHandler = Callable[[str, JsonObject, Any], None]


class JsonRpcError(Exception):
    """A JSON-RPC error response, sent or received."""

    def __init__(self, code: Any, message: str) -> None:
        super().__init__(message)
        self.code = code


class PeerClosed(Exception):
    """The process has ended or must be stopped. `code` is the turn's error code. `stderr_tail` may hold secrets."""

    def __init__(self, code: str, message: str, stderr_tail: str = "") -> None:
        super().__init__(message)
        self.code, self.stderr_tail = code, stderr_tail


class JsonRpcPeer:
    def __init__(self, process: Process, on_message: MessageHandler) -> None:
        self._process, self._on_message, self._ids = process, on_message, itertools.count(1)
        self._pending: dict[int, asyncio.Future[JsonObject]] = {}
        self._stderr_tail, self._has_started = b"", False
        self.close_reason: PeerClosed | None = None

    @property
    def is_alive(self) -> bool:
        return self.close_reason is None and self._process.returncode is None

    def request(self, method: str, **params: Any) -> asyncio.Future[JsonObject]:
        """Send a request. The future raises JsonRpcError or PeerClosed."""
        response: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        response.add_done_callback(lambda done: done.cancelled() or done.exception())
        if self.close_reason:
            response.set_exception(self.close_reason)
        else:
            self._pending[request_id := next(self._ids)] = response
            self._send(id=request_id, method=method, params=params)
        return response

    def notify(self, method: str, **params: Any) -> None:
        self._send(method=method, params=params)

    def respond(self, request_id: Any, result: JsonObject | JsonRpcError) -> None:
        if isinstance(result, JsonRpcError):
            self._send(id=request_id, error={"code": result.code, "message": str(result)})
        else:
            self._send(id=request_id, result=result)

    def end(self, close_reason: PeerClosed) -> None:
        if self.close_reason is None:
            self.close_reason = close_reason
            signal_group(self._process, signal.SIGKILL)
            for response in self._pending.values():
                if not response.done():
                    response.set_exception(close_reason)

    async def listen(self) -> None:
        """Read messages until the process ends."""
        reading, draining = asyncio.create_task(self._read()), asyncio.create_task(self._read_stderr())
        try:
            # Poll, because a grandchild may keep the pipes open, and asyncio's `Process.wait` waits for those too.
            while not reading.done() and self._process.returncode is None:
                await asyncio.wait([reading], timeout=EXIT_POLL_S)
            await asyncio.wait([reading, draining], timeout=EXIT_DRAIN_S)
            self.end(PeerClosed("cli_died", "Its process ended.", self._stderr_tail.decode(errors="replace")))
        finally:
            reading.cancel()
            draining.cancel()

    async def _read(self) -> None:
        assert self._process.stdout
        try:
            while self.close_reason is None and (line := await self._process.stdout.readline()):
                self._handle_line(line)
        except ValueError as error:
            self.end(PeerClosed("cli_broken", f"It broke the protocol, and was stopped: {one_line(str(error), 200)}."))

    def _handle_line(self, line: bytes) -> None:
        # A launcher may print a banner before the program begins.
        if not line.strip() or not (self._has_started or line.startswith(b"{")):
            return
        self._has_started, message = True, parse(line.decode(errors="replace"), MAX_DEPTH)
        if not isinstance(message, dict):
            raise ValueError("a message is not an object")
        request_id, error = message.get("id"), message.get("error")
        error_text = as_text(as_object(error).get("message") or error)
        if "method" in message:
            self._on_message(as_text(message["method"]), as_object(message.get("params")), request_id)
        elif request_id is None and error is not None:
            self.end(PeerClosed("cli_broken", "It could not read what it was sent, and was stopped.", error_text))
        elif isinstance(request_id, int) and (response := self._pending.pop(request_id, None)) and not response.done():
            if error is not None:
                response.set_exception(JsonRpcError(as_object(error).get("code"), error_text))
            else:
                response.set_result(as_object(message.get("result")))

    async def _read_stderr(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(64 * KIB):
            self._stderr_tail = (self._stderr_tail + chunk)[-STDERR_TAIL_BYTES:]

    def _send(self, **message: Any) -> None:
        assert self._process.stdin
        if self.close_reason is None and not self._process.stdin.is_closing():
            self._process.stdin.write(encode({"jsonrpc": "2.0"} | message) + b"\n")
