"""`ScriptedModel`, a server that gives scripted replies in the format of OpenAI's Chat Completions API."""

import asyncio
import json
import socket
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Self

from aiohttp import web

from turnlog.testing.replies import Call, Reply, ReplyLike, as_reply, scripted_reply, text_of
from turnlog.util.ids import new_id
from turnlog.util.json_text import JsonObject
from turnlog.util.units import MIB

MAX_REQUEST_BYTES = 256 * MIB
CONTEXT_WINDOW = 10_000_000
MAX_KEPT_REQUESTS = 2000
MAX_HOLD_S = 600
STOP_TIMEOUT_S = 30
DEFAULT_INPUT_TOKENS = 10


class _ScriptedCompletion:
    """One attempt at a reply, in wire format. Its call ids are new each time, as a real model's are."""

    def __init__(self, reply: Reply, request: JsonObject) -> None:
        self.deltas = _deltas(reply, request)
        self._head = {"id": new_id("chatcmpl"), "created": int(time.time()), "model": request["model"]}
        self._finish = reply.get("finish", "tool_calls" if reply.get("calls") else "stop")
        read, written = reply.get("usage", (DEFAULT_INPUT_TOKENS, max(1, len(self.deltas))))
        self._usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def whole(self) -> JsonObject:
        text = "".join(delta.get("content", "") for delta in self.deltas)
        message: JsonObject = {"role": "assistant", "content": text or None}
        if calls := [call for delta in self.deltas for call in delta.get("tool_calls", [])]:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": self._finish}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": self._usage}

    def frame(self, delta: JsonObject, finish: str | None = None) -> bytes:
        return self._frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def last_frames(self) -> bytes:
        return self.frame({}, self._finish) + self._frame(choices=[], usage=self._usage) + b"data: [DONE]\n\n"

    def _frame(self, **fields: object) -> bytes:
        return f"data: {json.dumps(self._head | {'object': 'chat.completion.chunk'} | fields)}\n\n".encode()


class ScriptedModel:
    """An OpenAI-compatible model on a loopback port, which gives the replies that you script.

    Use it in a `with` block, and pass its `settings` to `Turnlog(model=...)`. It runs on its own thread, so sync tests
    and other processes can use it. Like a provider, it returns 400 if a call in the history has no result.

    Args:
        replies: A list, from which each request takes the next reply, or a function from the request's body to a reply.
            When the list runs out, the reply is "ok". A message made by `script` overrides both.
    """

    def __init__(self, replies: Iterable[ReplyLike] | Callable[[JsonObject], ReplyLike] = ()) -> None:
        self._fallback = replies if callable(replies) else lambda _: "ok"
        self._queued = deque(() if callable(replies) else map(as_reply, replies))
        self._requests: deque[JsonObject] = deque(maxlen=MAX_KEPT_REQUESTS)
        self._failures: Counter[str] = Counter()
        self._reached: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._released: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._base_url: str | None = None

    def __enter__(self) -> Self:
        listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self._base_url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], name="scripted-model", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(STOP_TIMEOUT_S)

    @property
    def base_url(self) -> str:
        """The model's address, for a configuration file."""
        if self._base_url is None:
            raise RuntimeError("The model is not running. Use it as `with ScriptedModel() as model:`.")
        return self._base_url

    @property
    def settings(self) -> JsonObject:
        """The `[model]` table for `Turnlog(model=...)`."""
        return {"name": "scripted", "base_url": self.base_url, "context_window": CONTEXT_WINDOW}

    @property
    def requests(self) -> list[JsonObject]:
        """The bodies of the newest 2,000 requests, oldest first."""
        return list(self._requests)

    async def reached(self, hold: str) -> None:
        """Wait until a reply with this `hold` has sent its content and is being held."""

        async def wait() -> None:
            await asyncio.wait_for(self._reached[hold].wait(), MAX_HOLD_S)

        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(wait(), self._loop))

    def release(self, hold: str) -> None:
        """Let all current and future replies with this `hold` finish."""
        self._loop.call_soon_threadsafe(lambda: self._released[hold].set())

    def _run(self, listener: socket.socket) -> None:
        with listener, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve(listener))

    async def _serve(self, listener: socket.socket) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.add_routes([web.post("/v1/chat/completions", self._complete), web.get("/v1/models", _list_models)])
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        await self._stopping.wait()
        await runner.cleanup()

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self._requests.append(body)
        if missing := unanswered_calls(body["messages"]):
            return _error(400, f"tool calls without a result: {sorted(missing)}")
        try:
            reply = self._next_reply(body)
        except (TypeError, ValueError) as error:
            return _error(400, f"the script is wrong: {error}")
        if "status" in reply:
            return _error(reply["status"], "scripted failure")
        await asyncio.sleep(reply.get("wait_ms", 0) / 1000)
        completion = _ScriptedCompletion(reply, body)
        if not body.get("stream"):
            await self._hold(reply)
            return web.json_response(completion.whole())
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):  # the client may disconnect at any time
            await response.prepare(request)
            await self._stream(reply, completion, request, response)
        return response

    def _next_reply(self, body: JsonObject) -> Reply:
        if scripted := scripted_reply(body["messages"]):
            return self._count_failure(*scripted)
        if not self._queued:
            return as_reply(self._fallback(body))
        reply = self._count_failure(self._queued[0], key=f"queued:{len(self._queued)}")
        if not ("status" in reply and "times" in reply):
            self._queued.popleft()
        return reply

    def _count_failure(self, reply: Reply, key: str) -> Reply:
        """Return the reply, without its `status` once it has failed `times` times."""
        if "status" in reply and "times" in reply:
            self._failures[key] += 1
            if self._failures[key] > reply["times"]:
                reply = reply.copy()
                del reply["status"]
        return reply

    async def _stream(
        self, reply: Reply, completion: _ScriptedCompletion, request: web.Request, response: web.StreamResponse
    ) -> None:
        await response.write(completion.frame({"role": "assistant", "content": ""}))
        for delta in completion.deltas[: reply.get("cut_after")]:
            await response.write(completion.frame(delta))
            if gap_ms := reply.get("gap_ms"):
                await asyncio.sleep(gap_ms / 1000)
        await self._hold(reply)
        if "cut_after" not in reply:
            await response.write_eof(completion.last_frames())
        elif request.transport:
            request.transport.close()

    async def _hold(self, reply: Reply) -> None:
        if "hold" in reply:
            self._reached[reply["hold"]].set()
            await asyncio.wait_for(self._released[reply["hold"]].wait(), MAX_HOLD_S)


async def _list_models(request: web.Request) -> web.Response:
    return web.json_response({"object": "list", "data": [{"id": "scripted", "object": "model"}]})


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)


def unanswered_calls(messages: list[JsonObject]) -> set[str]:
    """Return the ids of calls that have no result. Providers reject such a history."""
    pending: set[str] = set()
    for message in messages:
        if message["role"] == "tool":
            pending.discard(message.get("tool_call_id", ""))
        elif pending:
            break
        else:
            pending = {call["id"] for call in message.get("tool_calls") or []}
    return pending


def _deltas(reply: Reply, request: JsonObject) -> list[JsonObject]:
    offered = [tool["function"]["name"] for tool in request.get("tools") or []]
    deltas: list[JsonObject] = [{"reasoning_content": reply["reasoning"]}] if "reasoning" in reply else []
    deltas += [{"content": chunk} for chunk in _text_chunks(reply, request["messages"])]
    deltas += [{"tool_calls": [_wire_call(index, call, offered)]} for index, call in enumerate(reply.get("calls", []))]
    return deltas


def _text_chunks(reply: Reply, messages: list[JsonObject]) -> list[str]:
    chunks = []
    if reply.get("echo"):
        chunks.append("\n".join(text_of(message) for message in messages if message["role"] == "tool"))
    text = reply.get("text", [])
    chunks += [text] if isinstance(text, str) else text
    return chunks + [f"w{number} " for number in range(reply.get("words", 0))]


def _wire_call(index: int, call: Call, offered: list[str]) -> JsonObject:
    name = min((name for name in offered if name.endswith(call["name"])), key=len, default=call["name"])
    arguments = call.get("arguments", {})
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return {"index": index, "id": new_id("call"), "type": "function", "function": function}
