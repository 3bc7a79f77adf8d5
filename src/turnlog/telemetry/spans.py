"""Builds spans that follow OpenTelemetry's GenAI conventions. They have no content: see `content_capture`.

Trace and span ids are hashes of the log's ids, so every process derives the same ones without storing them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from turnlog.core.config.models import ModelChoice
from turnlog.core.log.cli_events import CliPrompted, CliStopped
from turnlog.core.log.events import AssistantMessage, CallResult, ModelCall, ToolCallCompleted, ToolCallFailed, TurnEnd
from turnlog.core.log.turn_config import TurnConfig
from turnlog.core.models.messages import Usage
from turnlog.core.models.providers import prefix_of
from turnlog.telemetry.timeline import Ending, TimedEvent, Timeline, is_summary, outcome_of, reason_for
from turnlog.util.units import usd

#: An attribute whose value is None is omitted.
Attributes = dict[str, Any]

MAX_SPAN_EVENTS = 128

# These fields of a log event hold a fixed code or a setting's name, never content.
_EVENT_FIELDS = ("kind", "why", "decision", "must", "limit", "on", "process", "history", "from_agent", "agent")
_PROVIDER_NAMES = {"google": "gcp.gemini", "openai-chat": "openai"}


@dataclass(slots=True, kw_only=True)
class SpanData:
    """A finished span. `own_id` and `parent_id` are ids from the log."""

    name: str
    root_turn_id: str
    own_id: str
    parent_id: str | None
    start_ms: int
    end_ms: int
    attributes: Attributes
    events: list[tuple[str, int, Attributes]] = field(default_factory=list)
    is_client: bool = False
    error_message: str | None = None


def turn_span(turn: Timeline, end: TurnEnd, end_ms: int) -> SpanData:
    """`invoke_agent`: a turn, from its admission to its end. Its usage includes that of its steps."""
    state, command = turn.state, turn.state.command
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": state.opening.agent or None,
        "gen_ai.request.model": state.started.model if state.started and state.is_cli else state.first_model or None,
        "turnlog.reason": reason_for(end),
        "turnlog.source": command.source,
        "turnlog.profile": command.profile.name if command.profile else None,
        "turnlog.parent_turn.id": state.opening.parent_turn_id,
    }
    return SpanData(
        name=f"invoke_agent {state.opening.agent or ''}".rstrip(),
        root_turn_id=turn.root_turn_id,
        own_id=state.turn_id,
        parent_id=_parent_id(command),
        start_ms=min(turn.opened_ms, end_ms),
        end_ms=end_ms,
        attributes=_common_attributes(turn, end) | _usage_attributes(state.usage) | attributes,
        events=_span_events(turn.turn_events),
    )


def model_span(turn: Timeline, call: ModelCall, end_ms: int) -> SpanData:
    """`chat`: one model attempt. The provider of any OpenAI-compatible server is `openai`."""
    name, choice = turn.model_name(call), turn.model_choice(call)
    provider = _provider_of(name, choice)
    model = name if choice and choice.compatible else name.removeprefix(f"{prefix_of(name)}:")
    attributes: Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
        "gen_ai.request.model": model,
        "gen_ai.request.max_tokens": call.max_output_tokens,
        "gen_ai.request.temperature": choice.temperature if choice else None,
        "turnlog.effort": choice.effort if choice else None,
        "turnlog.economy": call.economy or None,
        "turnlog.fallback": call.fallback or None,
        "turnlog.summary": is_summary(call) or None,
    }
    if isinstance(call, AssistantMessage) and not call.interrupted:
        attributes["gen_ai.response.finish_reasons"] = [finish_reason(call)]
    return SpanData(
        name=f"chat {model}",
        root_turn_id=turn.root_turn_id,
        own_id=call.message_id,
        parent_id=turn.state.turn_id,
        start_ms=end_ms - call.duration_ms,
        end_ms=end_ms,
        attributes=_common_attributes(turn, call) | _usage_attributes(call.usage) | attributes,
        is_client=True,
    )


def prompt_span(turn: Timeline, stopped: CliStopped, end_ms: int) -> SpanData:
    """One span for a coding CLI's whole prompt, because the CLI does not report its own model calls."""
    sent_ms = max(time_ms for time_ms, event in turn.turn_events if isinstance(event, CliPrompted))
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "cli", "gen_ai.request.model": stopped.model}
    return SpanData(
        name=f"chat {stopped.model}",
        root_turn_id=turn.root_turn_id,
        own_id=stopped.prompt_id,
        parent_id=turn.state.turn_id,
        start_ms=min(sent_ms, end_ms),
        end_ms=end_ms,
        attributes=_common_attributes(turn, stopped) | _usage_attributes(stopped.usage) | attributes,
        is_client=True,
    )


def tool_span(turn: Timeline, result: CallResult, tool: str, end_ms: int) -> SpanData:
    """`execute_tool`: a call, from its approval request or its start to its result. A refusal has no duration.

    Its `turnlog.outcome` is `completed`, `replayed`, `interrupted` or its error code.
    """
    call, timed_events = turn.state.calls[result.call_id], turn.events_by_call.get(result.call_id, [])
    decided = call.started or call.request
    refusing_rule = result.rule if isinstance(result, ToolCallFailed) else None
    attributes: Attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": result.call_id,
        "turnlog.effect": call.started.effect if call.started else None,
        "turnlog.permit": call.started.permit if call.started else None,
        "turnlog.rule": refusing_rule or (decided.rule if decided else None),
        "turnlog.handler_ms": result.duration_ms,
        "turnlog.cost_usd": usd((call.report or result).cost_nano_usd),
    }
    if isinstance(result, ToolCallCompleted) and result.skill:
        attributes |= {"gen_ai.skill.name": result.skill.name, "turnlog.skill.revision": result.skill.revision}
    return SpanData(
        name=f"execute_tool {tool}",
        root_turn_id=turn.root_turn_id,
        own_id=result.call_id,
        parent_id=turn.state.turn_id,
        start_ms=min(
            turn.announced_ms.get(result.call_id, timed_events[0].time_ms if timed_events else end_ms), end_ms
        ),
        end_ms=end_ms,
        attributes=_common_attributes(turn, result) | attributes,
        events=_span_events(timed_events),
    )


def finish_reason(reply: AssistantMessage) -> str:
    return "tool_call" if reply.calls and reply.finish == "stop" else reply.finish


def _parent_id(command: TurnConfig) -> str | None:
    if command.step:
        return command.step.call_id
    return command.root.turn_id if command.root else None


def _provider_of(name: str, choice: ModelChoice | None) -> str:
    """The conventions name the API that is used, whoever hosts it."""
    return "openai" if choice and choice.compatible else prefix_of(name) or "turnlog"


def _common_attributes(turn: Timeline, ending: Ending) -> Attributes:
    """The attributes of every span. Waits, cancels, limits and refusals are not errors."""
    outcome = outcome_of(ending)
    return {
        "gen_ai.agent.name": turn.agent or None,
        "gen_ai.conversation.id": turn.thread_id,
        "turnlog.turn.id": turn.state.turn_id,
        "turnlog.stage": turn.stage,
        "turnlog.outcome": outcome.name,
        "turnlog.skills": [f"{skill.name}@{skill.revision}" for skill in turn.skills] or None,
        "error.type": outcome.error_type,
    }


def _usage_attributes(usage: Usage) -> Attributes:
    """The usage of `invoke_agent` and `chat` spans."""
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "turnlog.cost_usd": usd(usage.cost_nano_usd),
        "turnlog.usage.estimated": usage.estimated or None,
    }


def _span_events(timed_events: Sequence[TimedEvent]) -> list[tuple[str, int, Attributes]]:
    return [
        (event.type, time_ms, {f"turnlog.{name}": vars(event).get(name) for name in _EVENT_FIELDS})
        for time_ms, event in timed_events[-MAX_SPAN_EVENTS:]
    ]


def trace_id(root_turn_id: str) -> int:
    return int.from_bytes(sha256(root_turn_id.encode()).digest()[:16])


def span_id(own_id: str) -> int:
    """Derive a span id from the id of a turn, a message or a call."""
    return int.from_bytes(sha256(own_id.encode()).digest()[-8:])
