"""A turn as the chunks of one assistant message, whose id is the turn's. Each reply is a step. No I/O.

The client cannot take text back. A step that is not kept is named in the message's `metadata.discarded` instead.
"""

from collections.abc import Iterator

from turnlog.core.log.events import InputResolved, TurnCancelled, TurnCompleted, TurnFailed
from turnlog.core.schemas.tools import STATUS_AFTER
from turnlog.core.store.follow import Delta
from turnlog.core.threads.turn_states import Watch, waits_for_person
from turnlog.features.frontends.ai_sdk.parts import (
    asked_by_cli,
    asking_state,
    call_state,
    has_part,
    job_part,
    plan_part,
    steer_part,
    step_mark,
)
from turnlog.features.frontends.ai_sdk.requests import UiMessage
from turnlog.features.frontends.streaming import CUT_OFF, error_text, present, turn_metadata
from turnlog.features.frontends.turn_updates import (
    Beat,
    CallMoved,
    JobMoved,
    Kind,
    Narrator,
    PlanMoved,
    ReplyBegan,
    ReplyEnded,
    Said,
    Steered,
    StepAnswered,
    StepAsked,
    shown_arguments,
)
from turnlog.util.json_text import JsonObject

FINISH_REASONS = {None: "stop", "output_limit": "length", "content_filter": "content-filter"}


class Chunks:
    def __init__(self, watch: Watch, continued: UiMessage | None = None) -> None:
        """The client adds to the message that it `continued`, so what that holds is not sent again."""
        self._watch, self._turn = watch, watch.turn
        self._held_calls = continued.held_calls() if continued else {}
        # A coding CLI's call may stand in the step of a later reply than its own.
        held_replies = continued.replies_through_calls() if continued and watch.turn.is_cli else 0
        self._narrator = Narrator(watch.turn, self._held_calls, held_replies)
        # What a broken stream left after the last call may be a draft, so it is replaced.
        self._stale_steps = continued.steps_after_calls() if continued else range(0)
        self._step = self._stale_steps.stop - 1
        self._started = self._in_step = False
        self._open_part: Kind | None = None

    def news(self, deltas: list[Delta]) -> Iterator[JsonObject]:
        if not self._started:
            self._started = True
            yield {"type": "start", "messageId": self._turn.turn_id, "messageMetadata": turn_metadata(self._turn)}
            yield from map(_discard, self._stale_steps)
        for beat in self._narrator.news(deltas):
            yield from self._tell(beat)
        if self._watch.at_rest or self._watch.cut_off:
            yield from self._ask_for_cli()
            yield from self._end_step()
            yield {"type": "message-metadata", "messageMetadata": turn_metadata(self._turn)}
            yield self._ending()

    def _tell(self, beat: Beat) -> Iterator[JsonObject]:
        match beat:
            case Steered():
                yield steer_part(self._turn, beat.index)
            case ReplyBegan():
                yield from self._end_step()
                self._step, self._in_step = self._step + 1, True
                yield {"type": "start-step"}
            case Said():
                yield from self._say(beat)
            case ReplyEnded():
                yield from self._end_part()
                if not beat.kept:
                    yield _discard(self._step)
            case CallMoved(reply, call) if has_part(call) and self._turn.is_cli:
                yield from self._move_cli_call(call.call_id, call.tool, shown_arguments(reply, call), call_state(call))
            case CallMoved(reply, call, is_new) if has_part(call):
                yield _input_chunk(call.call_id, call.tool, shown_arguments(reply, call))
                yield from _state_chunks(call.call_id, call_state(call), is_new=is_new)
            case PlanMoved(plan):
                yield plan_part(plan)
            case JobMoved(call):
                yield job_part(call)
            case StepAsked(request):
                yield _input_chunk(request.call_id, request.tool, request.arguments)
                yield from _state_chunks(request.call_id, asking_state(request))
            case StepAnswered(resolution):
                yield _decision_chunk(resolution)

    def _ask_for_cli(self) -> Iterator[JsonObject]:
        for request in asked_by_cli(self._turn) if self._watch.at_rest else ():
            yield from self._move_cli_call(request.call_id, request.tool, request.arguments, asking_state(request))

    def _move_cli_call(self, call_id: str, tool: str, arguments: JsonObject, state: JsonObject) -> Iterator[JsonObject]:
        """An input for a part of an earlier step would make a second part."""
        if is_new := call_id not in self._held_calls:
            yield _input_chunk(call_id, tool, arguments)
        yield from _state_chunks(call_id, state, is_new=is_new)

    def _say(self, said: Said) -> Iterator[JsonObject]:
        if self._open_part != said.kind:
            yield from self._end_part()
            self._open_part = said.kind
            yield self._part_chunk("start") | {"providerMetadata": step_mark(self._step)}
        yield self._part_chunk("delta") | {"delta": said.text}

    def _end_part(self) -> Iterator[JsonObject]:
        if self._open_part:
            yield self._part_chunk("end")
            self._open_part = None

    def _part_chunk(self, what: str) -> JsonObject:
        return {"type": f"{self._open_part}-{what}", "id": f"{self._open_part}-{self._step}"}

    def _end_step(self) -> Iterator[JsonObject]:
        yield from self._end_part()
        if self._in_step:
            self._in_step = False
            yield {"type": "finish-step"}

    def _ending(self) -> JsonObject:
        match self._turn.end:
            case TurnCompleted(partial_reason=reason):
                return {"type": "finish", "finishReason": FINISH_REASONS.get(reason, "other")}
            case TurnCancelled(partial_reason=reason):
                return {"type": "abort", "reason": reason}
            case TurnFailed(error=error):
                return {"type": "error", "errorText": error_text(error)}
        if waits_for_person(self._turn):
            return {"type": "finish", "finishReason": "tool-calls"}
        return {"type": "error", "errorText": error_text(CUT_OFF)}


def _discard(step: int) -> JsonObject:
    # The client merges objects and replaces lists, so only an object keeps what earlier streams said.
    return {"type": "message-metadata", "messageMetadata": {"discarded": {str(step): True}}}


def _input_chunk(call_id: str, tool: str, arguments: JsonObject) -> JsonObject:
    """The client finds a part by its call's id, so this makes the part or brings it up to date alike."""
    made = {"toolName": tool, "input": arguments, "providerExecuted": True}
    return {"type": "tool-input-available", "toolCallId": call_id} | made


def _decision_chunk(resolution: InputResolved) -> JsonObject:
    """Closes the part of a step's call, whose result is in the step's own thread."""
    named = {"toolCallId": resolution.call_id}
    if resolution.decision == "approve":
        return {"type": "tool-output-available", "output": {"approved": True, "stepId": resolution.step_id}} | named
    if resolution.decision == "reject":
        return {"type": "tool-output-denied"} | named
    return {"type": "tool-output-error", "errorText": f"{STATUS_AFTER[resolution.decision]}: Nobody decided."} | named


def _state_chunks(call_id: str, part: JsonObject, *, is_new: bool = False) -> Iterator[JsonObject]:
    named = {"toolCallId": call_id}
    match part["state"]:
        case "approval-requested":
            asked = {"approvalId": part["approval"]["id"], "approvalDescriptor": part["approval"]["descriptor"]}
            yield {"type": "tool-approval-request"} | named | asked
        case "output-available":
            cut = present(providerMetadata=part.get("resultProviderMetadata"))
            yield {"type": "tool-output-available", "output": part["output"]} | named | cut
        case "output-error":
            yield {"type": "tool-output-error", "errorText": part["errorText"]} | named
        case "output-denied":
            if is_new:
                yield {"type": "tool-approval-request", "approvalId": part["approval"]["id"]} | named
            yield {"type": "tool-output-denied"} | named
