"""Helpers that send requests to a model and check its replies."""

import asyncio
import json

import pytest

from turnlog.core.errors import ModelFailure
from turnlog.core.models.messages import (
    AssistantChatMessage,
    ChatToolCall,
    ModelRequest,
    ToolChatMessage,
    ToolDefinition,
    UserChatMessage,
)
from turnlog.util.json_text import decode, encode

KEY = "sk-not-a-real-key"
LOOKUP = ToolDefinition("lookup", "Look a key up.", {"type": "object", "properties": {"key": {"type": "string"}}})
QUESTION = ModelRequest("Be brief.", (LOOKUP,), [UserChatMessage("What is a?")])


class Draft:
    def __init__(self):
        self.text, self.reasoning = [], []
        self.begun = asyncio.Event()

    def add_text(self, text):
        self.text.append(text)
        self.begun.set()

    def add_reasoning(self, text):
        self.reasoning.append(text)


async def ask(model, request=QUESTION, draft=None):
    """Also checks what must hold for every reply: the draft joins into it, and all of it can be stored."""
    draft = draft or Draft()
    reply = await model.complete(request, draft)
    assert ("".join(draft.text), "".join(draft.reasoning)) == (reply.text, reply.reasoning)
    encode([draft.text, draft.reasoning, reply])
    return reply


async def failure_of(model, request=QUESTION):
    with pytest.raises(ModelFailure) as caught:
        await ask(model, request)
    return caught.value


def following(reply, **changes):
    """The request after this reply, with each call answered, and the replay read back as from a store."""
    calls = tuple(
        ChatToolCall(f"ours_{n}", call.name, json.loads(call.arguments)) for n, call in enumerate(reply.calls)
    )
    said = {"text": reply.text, "calls": calls, "reasoning": reply.reasoning, "replay": decode(encode(reply.replay))}
    after = [ToolChatMessage(call.wire_id, call.name, "found") for call in calls] or [UserChatMessage("Go on.")]
    return ModelRequest(
        "Be brief.", (LOOKUP,), [UserChatMessage("What is a?"), AssistantChatMessage(**said | changes), *after]
    )
