"""How a turn, a model call or a tool call ended, as a code of ours. It is never anybody's text."""

from typing import NamedTuple

from turnlog.log.cli_events import CliStopped
from turnlog.log.events import (
    AssistantMessage,
    CallResult,
    ContextSummarised,
    EventData,
    ModelCall,
    ModelCallFailed,
    ToolCallFailed,
    TurnEnd,
    TurnFailed,
)

Ending = TurnEnd | ModelCall | CliStopped | CallResult

# A person, a rule or a limit said no, or not yet: the server did as it was told.
_DECISIONS = frozenset({"cancelled", "deferred", "rejected", "expired", "skipped", "budget_exhausted", "loop_detected"})


class Outcome(NamedTuple):
    name: str
    error_type: str | None = None


def as_ending(event: EventData) -> Ending | None:
    if isinstance(event, ModelCall) and (event.by_server or event.by_cli):
        return None
    return event if isinstance(event, Ending) else None


def outcome_of(ending: Ending) -> Outcome:
    match ending:
        case TurnFailed(error=error):
            return Outcome(ending.status, error.code)
        case TurnEnd():
            return Outcome(ending.status)
        case ToolCallFailed(rule=str(), error=error):
            return Outcome(error.code)
        case ToolCallFailed(error=error) | ModelCallFailed(error=error):
            return Outcome(error.code, None if error.code in _DECISIONS else error.code)
        case CliStopped(reason="lost"):
            return Outcome("lost", "lost")
        case AssistantMessage(interrupted=True) | CliStopped(reason="cancelled"):
            return Outcome("interrupted")
        case CallResult(replayed=True):
            return Outcome("replayed")
        case _:
            return Outcome("completed")


def reason_for(end: TurnEnd) -> str | None:
    """Why a turn gave less than a whole answer."""
    return end.error.code if isinstance(end, TurnFailed) else getattr(end, "partial_reason", None)


def is_summary(call: ModelCall) -> bool:
    return isinstance(call, ContextSummarised) or (isinstance(call, ModelCallFailed) and call.for_summary)
