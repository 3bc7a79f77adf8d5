"""The right that each served field of each event takes. What is not listed here takes them all.

So a new event type or field is hidden from whoever lacks any of the three, until somebody lists it.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from turnlog.core.identity.rights import SEE_COST, SEE_REASONING, SEE_TOOL_DETAILS
from turnlog.core.log.step_events import REJECTED
from turnlog.util.json_text import JsonObject

WITHHELD = "[withheld]"


class Guard(NamedTuple):
    right: str
    #: Gives what stands in for the value, where clients count on there being one. Without it the field is left out.
    veil: Callable[[Any], Any] | None = None


#: By name: a field's guards, or the fields of the object (or of each object in the list) that it holds.
Fields: TypeAlias = Mapping[str, "tuple[Guard, ...] | Fields"]


def _open(names: str) -> dict[str, tuple[Guard, ...]]:
    return dict.fromkeys(names.split(), ())


def _without_amounts(text: str | None) -> str | None:
    return text and re.sub(r"\$\d+(?:[.,]\d+)*", WITHHELD, text)


def _without_findings(text: str) -> str:
    """The server's own answer is a paragraph that says why it wrote one, and then what the tools returned."""
    why, gap, _ = text.partition("\n\n")
    return f"{why}{gap}{WITHHELD}" if gap else why


def _without_verdict(reason: str | None) -> str | None:
    """A reason that was cut may have lost the words that lead in to a verdict. Its gap begins a new line."""
    return reason and re.sub(rf"(?s)({REJECTED}|\n).*", rf"\1{WITHHELD}", reason)


_DETAIL = (Guard(SEE_TOOL_DETAILS),)
_DETAIL_TEXT = (Guard(SEE_TOOL_DETAILS, lambda _: WITHHELD),)
_ARGUMENTS = (Guard(SEE_TOOL_DETAILS, lambda _: {}),)
_LIMIT_TEXT = (Guard(SEE_COST, _without_amounts),)

_USAGE: Fields = {
    **_open("input_tokens output_tokens cached_tokens reasoning_tokens unpriced_tokens estimated"),
    "cost_usd": (Guard(SEE_COST, lambda _: None),),
}
_MODEL_CALL = _open("message_id model economy fallback by_server by_cli")
_OUTLINE: Fields = {**_open("step_id depends_on map_over"), "title": _DETAIL_TEXT}
_RESULT = _open("call_id tool duration_ms replayed replay_of untrusted")
# An artifact is served through its event's own guards, so its id gives nothing away.
_ANY_EVENT = _open("truncated artifact_id erased")

TURN: Fields = {
    **_open("turn_id thread_id parent_turn_id status partial_reason error agent model created_at"),
    "usage": _USAGE,
}
#: For whoever may not approve the input.
INPUT: Fields = {
    **_open("input_id kind call_id tool why rule reason expires_at deferred step_id"),
    **dict.fromkeys(("message", "form", "url"), _DETAIL),
    "arguments": _ARGUMENTS,
    "preview": (Guard(SEE_TOOL_DETAILS, lambda _: None),),
}
DELTAS: Mapping[str, tuple[Guard, ...]] = {"text_delta": (), "reasoning_delta": (Guard(SEE_REASONING),)}

_OWN_FIELDS: Mapping[str, Fields] = {
    "user_message": _open(
        "text key agent profile effort parent_turn_id sibling_index attachments steer input_id stage"
    ),
    "turn_requeued": _open("parent_turn_id"),
    "turn_started": _open("model cli"),
    "cli_prompted": _open("prompt_id process history version"),
    "cli_took": _open("prompt_id"),
    "cli_planned": {"entries": {"status": (), "content": _DETAIL_TEXT}},
    "cli_stopped": _open("prompt_id model reason"),
    "assistant_message": {
        **_MODEL_CALL,
        **_open("text finish interrupted correction instructions_hash tools_hash context_tokens context_window"),
        "reasoning": (Guard(SEE_REASONING),),
        "calls": {**_open("call_id tool"), "arguments": _ARGUMENTS},
    },
    "model_call_failed": {**_MODEL_CALL, **_open("error for_summary probe")},
    "results_shrunk": _open("before newest_bytes"),
    "context_summarised": {**_MODEL_CALL, **_open("before"), "summary": _DETAIL_TEXT},
    "context_probed": _MODEL_CALL,
    "content_omitted": _open("part reason model"),
    "turn_limited": {**_open("must reason limit"), "message": _LIMIT_TEXT},
    "tool_call_started": _open("call_id tool effect rule permit job_id provider"),
    "tool_call_waiting": _open("call_id tool on until unconfirmed"),
    "job_reported": {**_open("job_id call_id tool status"), "result": _DETAIL_TEXT, "cost_usd": (Guard(SEE_COST),)},
    "tool_call_resumed": _open("call_id"),
    "tool_call_completed": {**_RESULT, **_open("discloses"), "result": _DETAIL_TEXT, "attachments": _DETAIL},
    "tool_call_failed": {**_RESULT, **_open("rule fault job_id"), "error": {"code": (), "message": _DETAIL_TEXT}},
    "input_requested": INPUT,
    "input_resolved": {
        **_open("input_id call_id tool decision by reason remember step_id"),
        **dict.fromkeys(("arguments", "answer"), _DETAIL),
    },
    "plan_made": {**_open("call_id"), "steps": _OUTLINE, "notes": ()},
    "step_expanded": {**_open("call_id step_id dropped_count"), "steps": _OUTLINE, "dropped": _DETAIL},
    "step_started": _open("call_id step_id step_thread_id step_turn_id"),
    "step_continued": {**_open("call_id step_id step_turn_id stage attempt"), "rejection": _DETAIL_TEXT},
    "step_completed": {
        **_open("call_id step_id status verified attempts untrusted"),
        "answer": _DETAIL_TEXT,
        "reason": (Guard(SEE_TOOL_DETAILS, _without_verdict), *_LIMIT_TEXT),
        "usage": _USAGE,
    },
    "outcome_recorded": _open("call_id tool happened by note"),
    "turn_rated": _open("rated_turn_id rating comment"),
    "thread_forked": _open("from_thread_id left_behind"),
    "thread_imported": _open("from_thread_id"),
    "event_erased": _open("seqs"),
    "turn_waiting": _open("on until"),
    "turn_paused": _open("until gives_up_at"),
    "turn_resumed": {},
    "turn_restored": _open("input_id message"),
    "cancel_requested": _open("reason"),
    "turn_completed": {**_open("partial_reason"), "usage": _USAGE, "partial_detail": _LIMIT_TEXT},
    "turn_failed": {**_open("error"), "usage": _USAGE},
    "turn_cancelled": {**_open("partial_reason"), "usage": _USAGE},
}
EVENTS: Mapping[str, Fields] = {kind: {**_ANY_EVENT, **fields} for kind, fields in _OWN_FIELDS.items()}

_SERVERS_ANSWER: Fields = {
    **EVENTS["assistant_message"],
    "text": (Guard(SEE_TOOL_DETAILS, _without_findings), *_LIMIT_TEXT),
}
# It is made of a call's arguments, and a check's of the results of calls too.
_STEPS_MESSAGE: Fields = {**EVENTS["user_message"], "text": _DETAIL_TEXT}
_OUT_OF_MONEY: Fields = {**EVENTS["tool_call_failed"], "error": {"code": (), "message": _DETAIL_TEXT + _LIMIT_TEXT}}


def fields_of(kind: str, data: JsonObject) -> Fields:
    if kind == "assistant_message" and data.get("by_server"):
        return _SERVERS_ANSWER
    if kind == "user_message" and "stage" in data:
        return _STEPS_MESSAGE
    if kind == "tool_call_failed" and data.get("error", {}).get("code") == "budget_exhausted":
        return _OUT_OF_MONEY
    return EVENTS.get(kind, {})
