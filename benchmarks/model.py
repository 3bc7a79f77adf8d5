"""A Chat Completions server that follows a script in the user's message. Run as `model.py PORT`.

It shares the cores with whatever is measured, so it does far less than `turnlog.testing.ScriptedModel`.

The newest user message is `@script [...]`, with one reply for each model call. A reply has `words` (a number of
chunks), `gap_ms` (between them) or `calls`. GET /seen counts the requests, and the tool results in the last one.
"""

import asyncio
import json
import sys
import time
import uuid
from contextlib import closing, suppress

SCRIPT_PREFIX = "@script "
BYTES_PER_TOKEN = 4


def text_of(message: dict) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def next_reply(messages: list[dict]) -> dict:
    given = 0
    for message in reversed(messages):
        if message["role"] == "user":
            text = text_of(message)
            # A request for a summary has no script.
            return (
                json.loads(text.removeprefix(SCRIPT_PREFIX))[given]
                if text.startswith(SCRIPT_PREFIX)
                else {"words": 200}
            )
        given += message["role"] == "assistant"
    raise ValueError("the request has no user message")


def deltas_of(reply: dict) -> list[dict]:
    deltas: list[dict] = [{"content": f"w{number} "} for number in range(reply.get("words", 0))]
    for index, call in enumerate(reply.get("calls", [])):
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
        made = {"index": index, "id": f"call_{uuid.uuid4().hex[:16]}", "type": "function", "function": function}
        deltas.append({"tool_calls": [made]})
    return deltas


class Server:
    def __init__(self) -> None:
        self._requests, self._last = 0, b'{"messages": []}'

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                headers = dict(line.lower().split(": ", 1) for line in lines if ": " in line)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if first.startswith("POST /v1/chat/completions "):
                    self._requests, self._last = self._requests + 1, body
                    await self._complete(json.loads(body), len(body) // BYTES_PER_TOKEN, writer)
                elif first.startswith("GET /seen "):
                    seen = json.dumps(self._seen()).encode()
                    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(seen), seen))
                else:
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                await writer.drain()

    def _seen(self) -> dict:
        results = [text_of(message) for message in json.loads(self._last)["messages"] if message["role"] == "tool"]
        return {"requests": self._requests, "whole_results": sum(text[1:] == ":".ljust(1023, "x") for text in results)}

    async def _complete(self, request: dict, input_tokens: int, writer: asyncio.StreamWriter) -> None:
        reply = next_reply(request["messages"])
        deltas = deltas_of(reply)
        base = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request["model"]}
        base["object"] = "chat.completion.chunk"

        def emit(data: str) -> None:
            frame = f"data: {data}\n\n".encode()
            writer.write(b"%x\r\n%s\r\n" % (len(frame), frame))

        def chunk(delta: dict, reason: str | None = None) -> str:
            return json.dumps(base | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        emit(chunk({"role": "assistant", "content": ""}))
        for delta in deltas:
            emit(chunk(delta))
            if gap_ms := reply.get("gap_ms"):
                await writer.drain()
                await asyncio.sleep(gap_ms / 1000)
        emit(chunk({}, "tool_calls" if reply.get("calls") else "stop"))
        usage = {"prompt_tokens": input_tokens, "completion_tokens": len(deltas)}
        emit(json.dumps(base | {"choices": [], "usage": usage | {"total_tokens": sum(usage.values())}}))
        emit("[DONE]")
        writer.write(b"0\r\n\r\n")


async def main(port: int) -> None:
    async with await asyncio.start_server(Server().serve, "127.0.0.1", port, backlog=4096) as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
