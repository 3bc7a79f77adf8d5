"""What a client is told. A call that did not run, or may not have, is always an error."""

from collections.abc import Iterator, Sequence

from mcp import types

from turnlog.core.log.events import (
    InputRequested,
    InputResolved,
    ToolCallCompleted,
    ToolCallFailed,
    TurnCompleted,
    TurnFailed,
)
from turnlog.core.log.plan_state import PlanState
from turnlog.core.log.state import TurnState
from turnlog.core.schemas.tools import STATUS_AFTER
from turnlog.core.threads.visibility import VisibilityFilter
from turnlog.core.tools.results import text_for_model
from turnlog.features.mcp_server.request import Visitor

CODE_KEY = "turnlog/code"

# An agent's answer may gloss over these.
NOT_CARRIED_OUT = frozenset({"denied", "rejected", "expired", "deferred", "skipped", "outcome_unknown"})


def failure(code: str, message: str) -> types.CallToolResult:
    return _result([f"Error {code}: {message}"], code)


def caller_of(event: InputRequested | InputResolved) -> str:
    return event.tool if event.step_id is None else f"{event.tool} in the step {event.step_id!r}"


def links_to(visitor: Visitor, pending: Sequence[InputRequested]) -> types.CallToolResult:
    lines = [f"{caller_of(asked)} needs {_need_of(asked)}: {visitor.page_of(asked.input_id)}" for asked in pending]
    advice = "Give your user the link. Once they have decided, make this same call again: it joins this one."
    code = "deferred" if any(request.deferred for request in pending) else "input_required"
    return failure(code, "\n".join(["This call waits for a person, and is not done.", *lines, advice]))


def result_of(visitor: Visitor, turn: TurnState, thread_id: str) -> types.CallToolResult:
    """For a turn that has ended."""
    # A turn's token is held by the turn's own program, which works for its model and is shown to no person.
    turn = turn if visitor.grant else VisibilityFilter.of(visitor.caller).state(turn)
    own_calls = list(turn.calls.values()) if turn.command.direct_call else []
    match own_calls[0].result if own_calls else None:
        case ToolCallCompleted() as completed:
            return _completed(completed, f"{visitor.base_url}/v1/threads/{thread_id}/artifacts")
        case ToolCallFailed() as failed:
            return _result([text_for_model(failed)], failed.error.code)
    texts = [turn.answer.text] if turn.answer else []
    texts += [note for plan in _plans_in(turn) for note in _notes_on(plan)]
    faults = list(_faults_of(visitor, turn))
    texts += [f"Error {code}: {message}" for code, message in faults]
    return _result(texts, faults[0][0] if faults else None)


def _need_of(request: InputRequested) -> str:
    if request.terms.approver:
        return f"an approval by the role {request.terms.approver!r}"
    return "an approval" if request.kind == "approval" else "an answer"


def _completed(call: ToolCallCompleted, artifacts_url: str) -> types.CallToolResult:
    # Our own model is pointed to a tool for the rest, which a client does not have.
    texts = [text_for_model(call.model_copy(update={"truncated": False}))]
    if call.truncated:
        texts.append(f"This result was cut to fit. The whole is at {artifacts_url}/{call.artifact_id}")
    result = _result(texts, None)
    if isinstance(call.result, dict) and not (call.truncated or call.untrusted):
        result.structured_content = call.result
    return result


def _faults_of(visitor: Visitor, turn: TurnState) -> Iterator[tuple[str, str]]:
    if isinstance(turn.end, TurnFailed):
        yield turn.end.error.code, turn.end.error.message
    elif not isinstance(turn.end, TurnCompleted):
        yield "cancelled", "The turn was stopped."
    elif turn.end.partial_reason:
        yield turn.end.partial_reason, f"The answer is not complete. {turn.end.partial_detail or ''}".rstrip()
    for call in turn.calls.values():
        if isinstance(call.result, ToolCallFailed) and (code := call.result.error.code) in NOT_CARRIED_OUT:
            fate = "may or may not have taken effect" if code == "outcome_unknown" else "was not carried out"
            link = f" Decide: {visitor.page_of(call.request.input_id)}" if call.request and code == "deferred" else ""
            yield code, f"The agent's call to {call.tool} {fate}.{link}"
    for decided in turn.echoed_decisions.values():
        if (code := STATUS_AFTER[decided.decision]) in NOT_CARRIED_OUT:
            yield code, f"The agent's call to {caller_of(decided)} was not carried out."
    for end in (step.end for plan in _plans_in(turn) for step in plan.steps.values()):
        if end and end.status != "completed":
            yield f"step_{end.status}", f"The step {end.step_id!r} ended {end.status}. {end.reason or ''}".rstrip()


def _plans_in(turn: TurnState) -> list[PlanState]:
    return [call.plan for call in turn.calls.values() if call.plan]


def _notes_on(plan: PlanState) -> Iterator[str]:
    yield from (f"The plan was changed. {note}" for note in plan.made.notes)
    for step in plan.steps.values():
        if step.expansion and (count := step.expansion.dropped_count):
            yield f"The step {step.step_id!r} left out {count} of its items: {', '.join(step.expansion.dropped)}"


def _result(texts: list[str], code: str | None) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(text=text) for text in texts],
        is_error=code is not None,
        _meta={CODE_KEY: code} if code else None,
    )
