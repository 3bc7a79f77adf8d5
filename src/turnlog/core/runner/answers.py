"""Whether a reply will do as the answer, and what the server says when the model gives none.

MERGED: Finds a turn that goes round in circles. Spending much is no sign of that; learning nothing is."""

from itertools import islice

from turnlog.core.log.events import ToolCallCompleted, ToolCallFailed, TurnLimited
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.tools.results import text_for_model
from turnlog.util.json_schema_process import SchemaChecker, SchemaUnusable
from turnlog.util.json_text import JsonObject, fenced, parse

ASKS_FOR_TEXT = 2
ASKS_FOR_JSON = 3
FINDINGS_SHOWN = 10
FINDING_CHARS = 1000

WAS_EMPTY = "Your reply was empty. Answer my last message now, from what you have."
CALLED_TOO_LATE = "Those calls were not made: no tool can be called until the user writes again."


async def fit_to_schema(
    text: str, schema: JsonObject, checker: SchemaChecker, max_depth: int
) -> tuple[str, str | None]:
    """The text to keep, and what to tell the model if it will not do."""
    bare = _unfenced(text.strip())
    try:
        fault = await checker.value_fault(parse(bare, max_depth), schema)
    except ValueError as error:
        fault = f"it is not JSON: {error}"
    except SchemaUnusable as error:
        fault = f"it cannot be checked, since {error}"
    if fault is None:
        return bare, None
    return text, f"Your answer does not fit the schema ({fault}). Reply with the corrected JSON alone."


def is_out_of_asks(turn: TurnState) -> bool:
    """Whether the model has failed to answer as many times in a row as it may."""
    asks = ASKS_FOR_TEXT if turn.command.output_schema is None else ASKS_FOR_JSON
    last = turn.replies[-asks:]
    return len(last) == asks and all(reply.correction for reply in last) and last[-1].steers_seen == len(turn.steers)


def has_had_its_last_word(turn: TurnState) -> bool:
    """Whether the model was told to answer, and has replied since to all that the user said."""
    told_at = next((index for index, notice in turn.notices if notice.must == "answer"), None)
    return told_at is not None and len(turn.replies) > told_at and turn.replies[-1].steers_seen == len(turn.steers)


def why_none(turn: TurnState) -> str:
    if turn.replies[-1].finish == "length":
        return "The model reached its output limit (model.max_output_tokens) before it had answered."
    return "The model gave no answer."


def from_findings(turn: TurnState, why: str) -> str:
    """An answer in the model's place, made of what the turn's calls returned."""
    distinct = {
        (call.tool, text_for_model(call.result)): call.result
        for call in turn.calls.values()
        if call.result
        and not (isinstance(call.result, ToolCallFailed) and call.result.error.code == "budget_exhausted")
    }
    results = list(distinct.values())
    if not results:
        return f"{why} Nothing was found before that." if turn.stop else f"{why} Ask for less, or put it another way."
    parts = [f"{why} This is what the tools returned:"]
    for result in results[-FINDINGS_SHOWN:]:
        text = text_for_model(result)
        excerpt = text if len(text) <= FINDING_CHARS else text[:FINDING_CHARS] + "…"
        outcome = "" if isinstance(result, ToolCallCompleted) else " (failed)"
        parts.append(f"{result.tool}{outcome}:\n{fenced(excerpt)}")
    if len(results) > FINDINGS_SHOWN:
        parts.append(f"{len(results) - FINDINGS_SHOWN} earlier results are in the thread.")
    return "\n\n".join(parts)


def _unfenced(text: str) -> str:
    if len(text) > 6 and text.startswith("```") and text.endswith("```"):
        return text[3:-3].removeprefix("json").strip()
    return text


STALE_CALLS = 8


def loop_in(turn: TurnState) -> TurnLimited | None:
    """For a turn with no open call."""
    if len(turn.calls) <= STALE_CALLS:
        return None
    calls = list(turn.calls.values())
    for index in reversed(range(len(calls) - STALE_CALLS, len(calls))):
        if not any(_is_same(calls[index], earlier) for earlier in islice(calls, index)):
            return None
    message = f"The last {STALE_CALLS} tool calls repeated earlier ones and brought nothing new."
    return TurnLimited(must="answer", reason="loop_detected", message=message)


def _is_same(call: CallState, other: CallState) -> bool:
    return (call.tool, call.arguments) == (other.tool, other.arguments) and _outcome(call) == _outcome(other)


def _outcome(call: CallState) -> object:
    assert isinstance(call.result, (ToolCallCompleted, ToolCallFailed))
    return call.result.result if isinstance(call.result, ToolCallCompleted) else (call.result.error.code,)
