"""Encodes Chat Completions requests, with the option names that each server accepts.

A message or a list of tools is encoded once, however often it is sent.
"""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from pydantic_core import PydanticSerializationError

from turnlog.adapters.openai_compatible.reasoning import replayed_fields
from turnlog.core.config.models import ModelChoice, ReasoningEffort
from turnlog.core.models.messages import (
    AssistantChatMessage,
    ChatMessage,
    ChatToolCall,
    ModelRequest,
    ToolChatMessage,
    ToolDefinition,
    UserChatMessage,
)
from turnlog.core.models.metadata import configured_output_limit, without_output_limits
from turnlog.core.models.providers import effort_for
from turnlog.core.models.streaming import unpack_replay
from turnlog.util.file_inspection import File
from turnlog.util.json_text import JsonObject, clean_json, encode

_TOOL_CACHE_SIZE = 32

_OPENAI_DOMAINS = (".openai.com", ".azure.com")


class RequestEncoder:
    def __init__(self, choice: ModelChoice, host: str) -> None:
        options = _fixed_options(choice, host)
        self._opening = _encode(options).removesuffix(b"}")
        self._opening_without_calls = _encode(options | {"tool_choice": "none"}).removesuffix(b"}")
        self._limit_field = _output_limit_field(choice, host).encode()
        self._configured_limit = configured_output_limit(choice)
        # Each entry holds its list, so that no other object can take that id.
        self._tool_lists: dict[int, tuple[Sequence[ToolDefinition], bytes]] = {}

    def encode(self, request: ModelRequest) -> bytes:
        messages = [message.encoded or _encode_and_cache(message) for message in request.messages]
        if request.instructions:
            messages.insert(0, _encode({"role": "system", "content": request.instructions}))
        # Servers refuse a `tool_choice` that comes with no tools.
        opening = self._opening_without_calls if request.forbids_calls and request.tools else self._opening
        tools = self._tools_field(request.tools) if request.tools else b""
        tokens = request.max_output_tokens or self._configured_limit
        limit = b',"%s":%d' % (self._limit_field, tokens) if tokens else b""
        return b"".join((opening, tools, b',"messages":[', b",".join(messages), b"]", limit, b"}"))

    def _tools_field(self, tools: Sequence[ToolDefinition]) -> bytes:
        if id(tools) not in self._tool_lists:
            if len(self._tool_lists) == _TOOL_CACHE_SIZE:
                del self._tool_lists[next(iter(self._tool_lists))]
            self._tool_lists[id(tools)] = tools, b',"tools":' + _encode([_tool(tool) for tool in tools])
        return self._tool_lists[id(tools)][1]


def _tool(tool: ToolDefinition) -> JsonObject:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    return {"type": "function", "function": function}


def _encode_and_cache(message: ChatMessage) -> bytes:
    message.encoded = _encode(_message(message))
    return message.encoded


def _message(message: ChatMessage) -> JsonObject:
    match message:
        case UserChatMessage() if message.files:
            return {"role": "user", "content": [{"type": "text", "text": message.text}, *map(_file, message.files)]}
        case UserChatMessage():
            return {"role": "user", "content": message.text}
        case ToolChatMessage():
            return {"role": "tool", "tool_call_id": message.wire_id, "content": message.text}
        case AssistantChatMessage():
            return _assistant_message(message)


def _file(file: File) -> JsonObject:
    url = f"data:{file.media_type};base64,{b64encode(file.content).decode()}"
    if file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": file.name, "file_data": url}}


def _assistant_message(message: AssistantChatMessage) -> JsonObject:
    replay = unpack_replay(message)
    wire: JsonObject = {"role": "assistant", "content": message.text or None}
    if message.calls:
        wire["tool_calls"] = calls = [_call(call) for call in message.calls]
        for call, extra in zip(calls, replay.get("extra_content", ()), strict=False):
            if extra:
                call["extra_content"] = extra
    return wire | replayed_fields(replay, message.reasoning, message.text)


def _call(call: ChatToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": _encode(call.arguments).decode()}
    return {"id": call.wire_id, "type": "function", "function": function}


def _encode(value: Any) -> bytes:
    try:
        return encode(value)
    except PydanticSerializationError:
        # Lone surrogates are too rare to look for beforehand.
        return encode(clean_json(value))


def _fixed_options(choice: ModelChoice, host: str) -> JsonObject:
    """The options that are the same in every request."""
    options: JsonObject = {"model": choice.name, "stream": True}
    if choice.extra_body.get("stream", True):
        options["stream_options"] = {"include_usage": True}
    if effort := effort_for(choice):
        options |= _effort_fields(effort, host)
    refuses_temperature = host.endswith(_OPENAI_DOMAINS) and effort not in (None, "none")
    if choice.temperature is not None and not refuses_temperature:
        options["temperature"] = choice.temperature
    return options | without_output_limits(choice.extra_body)


def _output_limit_field(choice: ModelChoice, host: str) -> str:
    """OpenAI's reasoning models refuse `max_tokens`, and many other servers know nothing else."""
    for field in ("max_completion_tokens", "max_tokens"):
        if field in choice.extra_body:
            return field
    return "max_completion_tokens" if host.endswith(_OPENAI_DOMAINS) else "max_tokens"


def _effort_fields(effort: ReasoningEffort, host: str) -> JsonObject:
    if host == "openrouter.ai":
        return {"reasoning": {"effort": effort}}
    if host == "api.deepseek.com" and effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"reasoning_effort": effort}
