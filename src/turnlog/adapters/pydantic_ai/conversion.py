"""Converts our messages to pydantic-ai's, and stores what is needed to send a reply back unchanged.

A replay is in our own format, so that it outlives a release of pydantic-ai. It lists the reply's parts in order:

    {"kind": "thinking", "text": an excerpt of the reasoning, "signature": ...}
    {"kind": "text", "chars": how much of the text it held}
    {"kind": "call"}, which stands for the next of the message's calls

Each may also have the provider's `id` for it, and its `details`.
"""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_ai import messages, models, tools
from pydantic_core import to_jsonable_python

from turnlog.core.models.messages import AssistantChatMessage, ModelRequest, ToolChatMessage, UserChatMessage
from turnlog.core.models.streaming import excerpt, pack_replay, resolve_excerpt, unpack_replay
from turnlog.util.json_text import JsonObject, clean_json, clean_text


def to_parameters(request: ModelRequest) -> models.ModelRequestParameters:
    instructions = clean_text(request.instructions)
    return models.ModelRequestParameters(
        instruction_parts=[messages.InstructionPart(instructions)] if instructions else None,
        function_tools=[
            # Strict mode would rewrite the schema, and arguments are checked against the original.
            tools.ToolDefinition(
                name=tool.name,
                description=clean_text(tool.description),
                parameters_json_schema=clean_json(tool.input_schema),
                strict=False,
            )
            for tool in request.tools
        ],
    )


def to_messages(request: ModelRequest) -> list[messages.ModelMessage]:
    history: list[messages.ModelMessage] = []
    for message in request.messages:
        if isinstance(message, AssistantChatMessage):
            history.append(_response(message))
        elif history and isinstance(history[-1], messages.ModelRequest):
            # The results of one reply's calls must share a message.
            history[-1].parts = [*history[-1].parts, _request_part(message)]
        else:
            history.append(messages.ModelRequest([_request_part(message)]))
    return history


def replay_for(response: messages.ModelResponse, reasoning: str) -> JsonObject | None:
    """The provider data to store with a reply, or None if its text and calls are enough to send it back."""
    parts = [stored for part in response.parts if (stored := _stored(part, reasoning))]
    if not any(part["kind"] == "thinking" or "details" in part for part in parts):
        return None
    return pack_replay({"provider": response.provider_name, "parts": parts}, reasoning)


def arguments_of(call: messages.ToolCallPart) -> str:
    """As the model wrote them, valid or not."""
    if isinstance(call.args, dict):
        return clean_text(json.dumps(call.args, ensure_ascii=False))
    return clean_text(call.args or "")


def _stored(part: messages.ModelResponsePart, reasoning: str) -> JsonObject | None:
    stored: JsonObject
    match part:
        case messages.ThinkingPart():
            stored = {"kind": "thinking", "text": excerpt(part.content, reasoning), "signature": part.signature}
        case messages.TextPart():
            stored = {"kind": "text", "chars": len(clean_text(part.content))}
        case messages.ToolCallPart():
            stored = {"kind": "call"}
        case _:
            return None
    stored |= {"id": part.id, "details": to_jsonable_python(clean_json(part.provider_details or None))}
    return {key: value for key, value in stored.items() if value is not None}


def _request_part(message: UserChatMessage | ToolChatMessage) -> messages.ModelRequestPart:
    text = clean_text(message.text)
    if isinstance(message, UserChatMessage):
        files = [messages.BinaryContent(file.content, media_type=file.media_type) for file in message.files]
        return messages.UserPromptPart([text, *files] if files else text)
    return messages.ToolReturnPart(
        message.name, text, message.wire_id, outcome="failed" if message.failed else "success"
    )


def _response(message: AssistantChatMessage) -> messages.ModelResponse:
    replay = unpack_replay(message)
    provider = replay.get("provider")
    parts = _restored(message, _layout(message, replay.get("parts", [])), provider)
    return messages.ModelResponse(list(parts), provider_name=provider)


def _layout(message: AssistantChatMessage, stored: list[JsonObject]) -> list[JsonObject]:
    """The stored parts, with a place added for any text or call that has none."""
    kinds = [part["kind"] for part in stored]
    layout = stored + [{"kind": "call"}] * (len(message.calls) - kinds.count("call"))
    if "text" not in kinds:
        layout.insert(kinds.index("call") if "call" in kinds else len(kinds), {"kind": "text"})
    return layout


def _restored(
    message: AssistantChatMessage, layout: list[JsonObject], provider: str | None
) -> Iterator[messages.ModelResponsePart]:
    text, calls = clean_text(message.text), iter(message.calls)
    last_text = max(position for position, part in enumerate(layout) if part["kind"] == "text")
    for position, part in enumerate(layout):
        origin: dict[str, Any] = {
            "id": part.get("id"),
            "provider_name": provider,
            "provider_details": part.get("details"),
        }
        if part["kind"] == "thinking":
            yield messages.ThinkingPart(
                resolve_excerpt(part["text"], message.reasoning), signature=part.get("signature"), **origin
            )
        elif part["kind"] == "call" and (call := next(calls, None)):
            yield messages.ToolCallPart(call.name, clean_json(call.arguments), call.wire_id, **origin)
        elif part["kind"] == "text":
            # The last part takes all that is left, since the text may have changed since it was written.
            size = len(text) if position == last_text else part["chars"]
            piece, text = text[:size], text[size:]
            if piece or "details" in part:
                yield messages.TextPart(piece, **origin)
