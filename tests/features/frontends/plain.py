"""Both protocols over plain HTTP, with no Node."""

import json
from contextlib import aclosing

from turnlog.util.sse import SseParser

CHAT, AG_UI = "/v1/ai-sdk/chat", "/v1/ag-ui"


def chat_body(text, message_id="m", files=(), **fields):
    parts = [{"type": "text", "text": text}, *({"type": "file", "url": url} for url in files)]
    return {"id": "t", "messages": [{"id": message_id, "role": "user", "parts": parts}]} | fields


def run_body(text, **fields):
    return {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": text}]} | fields


async def items(rig, path, body):
    parser = SseParser()
    async with rig.open("POST", path, body) as response:
        assert response.status == 200, await response.text()
        async for chunk in response.content.iter_any():
            for frame in parser.feed(chunk):
                if frame.data != "[DONE]":
                    yield json.loads(frame.data)


async def read(rig, path, body, at=None, then=None):
    """A whole stream. `then` is called at its first item of the type `at`."""
    found = []
    async with aclosing(items(rig, path, body)) as stream:
        async for item in stream:
            if item["type"] == at and not of(found, at):
                then()
            found.append(item)
    return found


def of(stream, kind):
    return [item for item in stream if item["type"] == kind]


def text_of(stream):
    return "".join(item["delta"] for item in stream if item["type"] in ("text-delta", "TEXT_MESSAGE_CONTENT"))
