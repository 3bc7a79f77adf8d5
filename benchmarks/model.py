"""A model server that follows a script in the user's message. Run as `python -m benchmarks.model PORT`.

It shares the cores with whatever is measured, so it does far less than `turnlog.testing.ScriptedModel`.

The newest user message is `@script [...]`, with one reply for each model call. A reply has `words` (a number of
chunks), `gap_ms` (between them) or `calls`. GET /seen counts the requests, and the tool results in the last one.
GET /last returns that request.
"""

import asyncio
import json
import re
import sys
from contextlib import closing, suppress

from benchmarks.wire_formats import FORMATS, Message, Reply, WireFormat

SCRIPT_PREFIX = "@script "
BYTES_PER_TOKEN = 4
_REQUEST_LINE = re.compile(rf"POST \S*?(?:/models/(?P<model>[^:]+))?(?P<api>{'|'.join(FORMATS)})[? ]")


def next_reply(messages: list[Message]) -> dict:
    given = 0
    for role, text in reversed(messages):
        if role == "user":
            # A request for a summary has no script.
            is_script = text.startswith(SCRIPT_PREFIX)
            return json.loads(text.removeprefix(SCRIPT_PREFIX))[given] if is_script else {"words": 200}
        given += role == "assistant"
    raise ValueError("the request has no user message")


class Server:
    def __init__(self) -> None:
        self._requests = 0
        self._last: list[Message] = []
        self._last_body = b""

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
                headers = dict(line.lower().split(": ", 1) for line in lines if ": " in line)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if line := _REQUEST_LINE.match(first):
                    await self._complete(FORMATS[line["api"]], line["model"], body, writer)
                elif first.startswith(("GET /seen ", "GET /last ")):
                    seen = self._last_body if "/last" in first else json.dumps(self._seen()).encode()
                    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(seen), seen))
                else:
                    writer.write(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n")
                await writer.drain()

    def _seen(self) -> dict:
        results = [text for role, text in self._last if role == "tool"]
        return {"requests": self._requests, "whole_results": sum(text[1:] == ":".ljust(1023, "x") for text in results)}

    async def _complete(self, api: WireFormat, model: str | None, body: bytes, writer: asyncio.StreamWriter) -> None:
        request, self._last_body = json.loads(body), body
        self._requests, self._last = self._requests + 1, list(map(api.read, request[api.field]))
        step = next_reply(self._last)
        words = [f"w{number} " for number in range(step.get("words", 0))]
        reply = Reply(model or request["model"], words, step.get("calls", []), len(body) // BYTES_PER_TOKEN)
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        for frame, is_word in api.write(reply):
            writer.write(b"%x\r\n%s\r\n" % (len(frame), frame.encode()))
            if is_word and (gap_ms := step.get("gap_ms")):
                await writer.drain()
                await asyncio.sleep(gap_ms / 1000)
        writer.write(b"0\r\n\r\n")


async def main(port: int) -> None:
    async with await asyncio.start_server(Server().serve, "127.0.0.1", port, backlog=4096) as server:
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
