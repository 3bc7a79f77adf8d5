"""JSON-RPC with a program, a message to a line. Messages are heard strictly in order, and a bad one ends it all."""

import asyncio
import itertools
import signal
from asyncio.subprocess import Process
from collections.abc import Callable
from typing import Any

from turnlog.util.json_text import JsonObject, as_object, as_text, encode, one_line, parse
from turnlog.util.subprocesses import signal_all
from turnlog.util.units import KIB, MIB

MAX_FRAME_BYTES = 32 * MIB
MAX_DEPTH = 64
LAST_WORDS_BYTES = 16 * KIB
LAST_WORDS_S = 0.2
LOOK_S = 0.5

AUTH_REQUIRED, NOT_FOUND, METHOD_NOT_FOUND, INVALID_PARAMS = -32000, -32002, -32601, -32602

#: Takes a method, its parameters, and the id to answer under, if it wants an answer.
Hear = Callable[[str, JsonObject, Any], None]


class Refusal(Exception):
    """An error, as an answer in either direction."""

    def __init__(self, code: Any, message: str) -> None:
        super().__init__(message)
        self.code = code


class Gone(Exception):
    """No answer will come. `code` is that of the turn's failure, and `last_words` may hold secrets."""

    def __init__(self, code: str, message: str, last_words: str = "") -> None:
        super().__init__(message)
        self.code, self.last_words = code, last_words


class Peer:
    def __init__(self, program: Process, hear: Hear) -> None:
        self._program, self._hear, self._ids = program, hear, itertools.count(1)
        self._awaited: dict[int, asyncio.Future[JsonObject]] = {}
        self._last_words, self._has_spoken = b"", False
        self.gone: Gone | None = None

    @property
    def is_alive(self) -> bool:
        return self.gone is None and self._program.returncode is None

    def request(self, method: str, **params: Any) -> asyncio.Future[JsonObject]:
        """The future raises Refusal or Gone."""
        answer: asyncio.Future[JsonObject] = asyncio.get_running_loop().create_future()
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        if self.gone:
            answer.set_exception(self.gone)
        else:
            self._awaited[request_id := next(self._ids)] = answer
            self._send(id=request_id, method=method, params=params)
        return answer

    def notify(self, method: str, **params: Any) -> None:
        self._send(method=method, params=params)

    def answer(self, request_id: Any, result: JsonObject | Refusal) -> None:
        if isinstance(result, Refusal):
            self._send(id=request_id, error={"code": result.code, "message": str(result)})
        else:
            self._send(id=request_id, result=result)

    def end(self, gone: Gone) -> None:
        if self.gone is None:
            self.gone = gone
            signal_all(self._program, signal.SIGKILL)
            for answer in self._awaited.values():
                if not answer.done():
                    answer.set_exception(gone)

    async def listen(self) -> None:
        """Until it is gone."""
        reading, draining = asyncio.create_task(self._read()), asyncio.create_task(self._keep_last_words())
        try:
            # A child of it may keep the pipes open, and asyncio's `wait` for a process waits for those too.
            while not reading.done() and self._program.returncode is None:
                await asyncio.wait([reading], timeout=LOOK_S)
            await asyncio.wait([reading, draining], timeout=LAST_WORDS_S)
            self.end(Gone("cli_died", "Its process ended.", self._last_words.decode(errors="replace")))
        finally:
            reading.cancel()
            draining.cancel()

    async def _read(self) -> None:
        assert self._program.stdout
        try:
            while self.gone is None and (line := await self._program.stdout.readline()):
                self._take(line)
        except ValueError as error:
            self.end(Gone("cli_broken", f"It broke the protocol, and was stopped: {one_line(str(error), 200)}."))

    def _take(self, line: bytes) -> None:
        # A launcher may print a banner before the program begins.
        if not line.strip() or not (self._has_spoken or line.startswith(b"{")):
            return
        self._has_spoken, message = True, parse(line.decode(errors="replace"), MAX_DEPTH)
        if not isinstance(message, dict):
            raise ValueError("a message is not an object")
        request_id, error = message.get("id"), message.get("error")
        complaint = as_text(as_object(error).get("message") or error)
        if "method" in message:
            self._hear(as_text(message["method"]), as_object(message.get("params")), request_id)
        elif request_id is None and error is not None:
            self.end(Gone("cli_broken", "It could not read what it was sent, and was stopped.", complaint))
        elif isinstance(request_id, int) and (answer := self._awaited.pop(request_id, None)) and not answer.done():
            if error is not None:
                answer.set_exception(Refusal(as_object(error).get("code"), complaint))
            else:
                answer.set_result(as_object(message.get("result")))

    async def _keep_last_words(self) -> None:
        assert self._program.stderr
        while chunk := await self._program.stderr.read(64 * KIB):
            self._last_words = (self._last_words + chunk)[-LAST_WORDS_BYTES:]

    def _send(self, **message: Any) -> None:
        assert self._program.stdin
        if self.gone is None and not self._program.stdin.is_closing():
            self._program.stdin.write(encode({"jsonrpc": "2.0"} | message) + b"\n")
