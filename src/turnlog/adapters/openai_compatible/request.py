"""Encodes Chat Completions requests. A message or a list of tools is encoded once, however often it is sent.

MERGED: The fields of a Chat Completions request other than the conversation, spelled as its server takes them."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from pydantic_core import PydanticSerializationError

from turnlog.adapters.openai_compatible.reasoning import replayed_fields
from turnlog.core.config.models import ModelChoice, ReasoningEffort
from turnlog.core.models.messages import CallMade, Message, ModelRequest, ModelSaid, ToolDefinition, ToolSaid, UserSaid
from turnlog.core.models.metadata import set_ceiling, without_ceilings
from turnlog.core.models.providers import effort_for
from turnlog.core.models.streaming import unseal
from turnlog.util.files import File
from turnlog.util.json_text import JsonObject, clean_json, encode

_REMEMBERED_TOOL_LISTS = 32


class RequestEncoder:
    def __init__(self, choice: ModelChoice, host: str) -> None:
        options = fixed_options(choice, host)
        self._opening = _encode(options).removesuffix(b"}")
        self._opening_without_calls = _encode(options | {"tool_choice": "none"}).removesuffix(b"}")
        self._ceiling_field = ceiling_field(choice, host).encode()
        self._set_ceiling = set_ceiling(choice)
        # Each entry holds its list, so that no other object can take that id.
        self._tool_lists: dict[int, tuple[Sequence[ToolDefinition], bytes]] = {}

    def encode(self, request: ModelRequest) -> bytes:
        messages = [message.encoded or _remember(message) for message in request.messages]
        if request.instructions:
            messages.insert(0, _encode({"role": "system", "content": request.instructions}))
        # Servers refuse a `tool_choice` that comes with no tools.
        opening = self._opening_without_calls if request.forbids_calls and request.tools else self._opening
        tools = self._tools_field(request.tools) if request.tools else b""
        tokens = request.max_output_tokens or self._set_ceiling
        ceiling = b',"%s":%d' % (self._ceiling_field, tokens) if tokens else b""
        return b"".join((opening, tools, b',"messages":[', b",".join(messages), b"]", ceiling, b"}"))

    def _tools_field(self, tools: Sequence[ToolDefinition]) -> bytes:
        if id(tools) not in self._tool_lists:
            if len(self._tool_lists) == _REMEMBERED_TOOL_LISTS:
                del self._tool_lists[next(iter(self._tool_lists))]
            self._tool_lists[id(tools)] = tools, b',"tools":' + _encode([_tool(tool) for tool in tools])
        return self._tool_lists[id(tools)][1]


def _tool(tool: ToolDefinition) -> JsonObject:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    return {"type": "function", "function": function}


def _remember(message: Message) -> bytes:
    message.encoded = _encode(_message(message))
    return message.encoded


def _message(message: Message) -> JsonObject:
    match message:
        case UserSaid() if message.files:
            return {"role": "user", "content": [{"type": "text", "text": message.text}, *map(_file, message.files)]}
        case UserSaid():
            return {"role": "user", "content": message.text}
        case ToolSaid():
            return {"role": "tool", "tool_call_id": message.wire_id, "content": message.text}
        case ModelSaid():
            return _assistant_message(message)


def _file(file: File) -> JsonObject:
    url = f"data:{file.media_type};base64,{b64encode(file.content).decode()}"
    if file.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": file.name, "file_data": url}}


def _assistant_message(message: ModelSaid) -> JsonObject:
    replay = unseal(message)
    wire: JsonObject = {"role": "assistant", "content": message.text or None}
    if message.calls:
        wire["tool_calls"] = calls = [_call(call) for call in message.calls]
        for call, extra in zip(calls, replay.get("extra_content", ()), strict=False):
            if extra:
                call["extra_content"] = extra
    return wire | replayed_fields(replay, message.reasoning, message.text)


def _call(call: CallMade) -> JsonObject:
    function = {"name": call.name, "arguments": _encode(call.arguments).decode()}
    return {"id": call.wire_id, "type": "function", "function": function}


def _encode(value: Any) -> bytes:
    try:
        return encode(value)
    except PydanticSerializationError:
        # Lone surrogates are too rare to look for beforehand.
        return encode(clean_json(value))


_OPENAI_DOMAINS = (".openai.com", ".azure.com")


def fixed_options(choice: ModelChoice, host: str) -> JsonObject:
    """Those that are the same in every request."""
    options: JsonObject = {"model": choice.name, "stream": True}
    if choice.extra_body.get("stream", True):
        options["stream_options"] = {"include_usage": True}
    if effort := effort_for(choice):
        options |= _effort_fields(effort, host)
    refuses_temperature = host.endswith(_OPENAI_DOMAINS) and effort not in (None, "none")
    if choice.temperature is not None and not refuses_temperature:
        options["temperature"] = choice.temperature
    return options | without_ceilings(choice.extra_body)


def ceiling_field(choice: ModelChoice, host: str) -> str:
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
