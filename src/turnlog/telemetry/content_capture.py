"""Adds text from users, models and tools to spans.

No other code puts content in a span. It is redacted first, and then truncated.
"""

from collections.abc import Sequence
from typing import Any

from turnlog.core.log.events import (
    AssistantMessage,
    CallResult,
    ContextSummarised,
    ModelCallFailed,
    ToolCallCompleted,
    ToolCallFailed,
    TurnEnd,
    TurnFailed,
    UserMessage,
)
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.runner.user_messages import message_text
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.core.tools.redaction import redact
from turnlog.telemetry.spans import Attributes, SpanData, finish_reason
from turnlog.telemetry.timeline import Ending
from turnlog.util.json_text import JsonObject, encode
from turnlog.util.truncation import cut, fair_shares, size_of

MIN_ITEM_BYTES = 64


class ContentCapture:
    def __init__(self, max_bytes: int, secrets: Sequence[str]) -> None:
        self._max_bytes, self._secrets = max_bytes, secrets

    def add_content(self, span: SpanData, turn: TurnState, ending: Ending) -> None:
        content = {name: value for name, value in _content_of(turn, ending).items() if value is not None}
        span.attributes |= {name: self._as_json(value) for name, value in content.items()}
        if isinstance(ending, (TurnFailed, ModelCallFailed, ToolCallFailed)):
            span.error_message = cut(redact(ending.error.message, self._secrets), self._max_bytes)

    def instructions(self, text: str) -> str:
        return self._as_json([_text_part(text)])

    def tool_definitions(self, catalog: ToolCatalog) -> str:
        definitions = [
            {"type": "function", "name": one.name, "description": one.description, "parameters": one.input_schema}
            for one in catalog.definitions()
        ]
        return self._as_json(definitions)

    def _as_json(self, value: Any) -> str:
        return encode(_truncate_evenly(redact(value, self._secrets), self._max_bytes)).decode()


def _content_of(turn: TurnState, ending: Ending) -> Attributes:
    """What `capture_content` adds.

    `capture_prompts` adds `gen_ai.system_instructions` and `gen_ai.tool.definitions`.
    """
    match ending:
        case TurnEnd():
            return {
                "gen_ai.input.messages": [_user_message(message) for message in (turn.opening, *turn.steers)],
                "gen_ai.output.messages": [_assistant_message(turn.answer)] if turn.answer else None,
            }
        case AssistantMessage():
            return {"gen_ai.input.messages": _new_input(turn), "gen_ai.output.messages": [_assistant_message(ending)]}
        case ContextSummarised():
            message = {"role": "assistant", "parts": [_text_part(ending.summary)], "finish_reason": "stop"}
            return {"gen_ai.output.messages": [message]}
        case CallResult():
            return {
                "turnlog.requested_tool": None if isinstance(ending, ToolCallCompleted) else ending.tool,
                "gen_ai.tool.call.arguments": turn.calls[ending.call_id].shown,
                "gen_ai.tool.call.result": ending.result if isinstance(ending, ToolCallCompleted) else None,
            }
    return {}


def _new_input(turn: TurnState) -> list[JsonObject]:
    """Return the messages that are new in the latest request. Earlier spans have the rest."""
    *earlier, reply = turn.replies[-2:]
    if not earlier:
        return [_user_message(message) for message in (turn.opening, *turn.steers[: reply.steers_seen])]
    results = [_tool_message(turn.calls[call.call_id]) for call in earlier[0].calls]
    return results + [_user_message(steer) for steer in turn.steers[earlier[0].steers_seen : reply.steers_seen]]


def _text_part(text: str) -> JsonObject:
    return {"type": "text", "content": text}


def _user_message(message: UserMessage) -> JsonObject:
    return {"role": "user", "parts": [_text_part(message_text(message))]}


def _assistant_message(reply: AssistantMessage) -> JsonObject:
    parts = [_text_part(reply.text)] if reply.text else []
    parts += [
        {"type": "tool_call", "id": call.call_id, "name": call.tool, "arguments": call.arguments}
        for call in reply.calls
    ]
    return {"role": "assistant", "parts": parts, "finish_reason": finish_reason(reply)}


def _tool_message(call: CallState) -> JsonObject:
    result = call.result
    response = result.error.message if isinstance(result, ToolCallFailed) else getattr(result, "result", None)
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": call.call_id, "response": response}]}


def _truncate_evenly(value: Any, budget: int) -> Any:
    """Truncate like `cut`, but share the budget between items, so that one long message does not displace others."""
    if size_of(value) <= budget or not isinstance(value, (list, dict)):
        return cut(value, budget)
    items = list(value.values()) if isinstance(value, dict) else value
    sizes = [size_of(item) for item in items]
    shares = fair_shares(sizes, budget - (size_of(value) - sum(sizes)))
    if any(share < min(size, MIN_ITEM_BYTES) for share, size in zip(shares, sizes, strict=True)):
        return cut(value, budget)
    truncated = [_truncate_evenly(item, share) for item, share in zip(items, shares, strict=True)]
    return dict(zip(value, truncated, strict=True)) if isinstance(value, dict) else truncated
