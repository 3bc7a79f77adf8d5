"""A turn as the events of one run, which lasts until the turn ends or waits. No I/O.

A run opens and closes with a snapshot of the branch, so the client is left with what the log holds. A snapshot in
between takes back a draft, or brings in what other clients have sent.

MERGED: A turn's plans as AG-UI's steps. The client refuses a run that ends inside one, so the next run opens it again."""

from collections.abc import Iterator

from turnlog.core.log.events import InputRequested, TurnCancelled, TurnFailed
from turnlog.core.log.plan_state import PlanState, StepState
from turnlog.core.log.state import TurnState
from turnlog.core.store.follow import Delta
from turnlog.core.threads.turn_states import Watch, waits_for_person
from turnlog.features.frontends.ag_ui.messages import Mirror, arguments_text, id_of, messages_of, result_message
from turnlog.features.frontends.ag_ui.requests import ApprovalPayload, RunAgentInput
from turnlog.features.frontends.progress import job_view, plan_view, step_view
from turnlog.features.frontends.streaming import CUT_OFF, present, turn_metadata
from turnlog.features.frontends.turn_updates import (
    Beat,
    CallMoved,
    JobMoved,
    Kind,
    Narrator,
    PlanMoved,
    ReplyEnded,
    Said,
    Steered,
)
from turnlog.util.json_text import JsonObject

PROTOCOL_VERSION = "1.0"
RESPONSE_SCHEMA = ApprovalPayload.model_json_schema()

ROLES: dict[Kind, str] = {"text": "assistant", "reasoning": "reasoning"}


def history_run(run: RunAgentInput, branch: list[TurnState]) -> Iterator[JsonObject]:
    """A run that has no turn to follow."""
    yield _started(run)
    yield from _mirror(run).replace([message for turn in branch for message in messages_of(turn)])
    yield _finished(run, {"type": "success"})


class Events:
    def __init__(self, watch: Watch, run: RunAgentInput) -> None:
        self._watch, self._turn, self._run = watch, watch.turn, run
        self._narrator, self._mirror = Narrator(watch.turn, run.held_calls()), _mirror(run)
        self._earlier_told: list[TurnState] | None = None
        self._open: Said | None = None
        self._steps = Steps()

    def news(self, deltas: list[Delta]) -> Iterator[JsonObject]:
        if self._earlier_told is None:
            yield _started(self._run) | {"metadata": turn_metadata(self._turn)}
        # They are read again while the turn is queued behind them, and as it starts.
        if self._earlier_told is not self._watch.earlier:
            self._earlier_told = self._watch.earlier
            yield from self._snapshot()
        for beat in self._narrator.news(deltas):
            yield from self._tell(beat)
        if self._watch.at_rest:
            yield from self._snapshot()
        if self._watch.at_rest or self._watch.cut_off:
            yield from self._end_message()
            yield from self._steps.close()
            yield self._ending() | {"metadata": turn_metadata(self._turn)}

    def _tell(self, beat: Beat) -> Iterator[JsonObject]:
        match beat:
            case Steered():
                yield from self._snapshot()
            case Said():
                yield from self._say(beat)
            case ReplyEnded():
                yield from self._end_message()
                if not beat.kept:
                    yield from self._snapshot()
            case CallMoved():
                yield from self._move_call(beat)
            case PlanMoved():
                yield from self._steps.news(beat.plan)
            case JobMoved(call):
                yield {"type": "CUSTOM", "name": "job", "value": {"toolCallId": call.call_id} | job_view(call)}

    def _snapshot(self, *more: JsonObject) -> Iterator[JsonObject]:
        earlier = (message for turn in self._watch.earlier for message in messages_of(turn))
        told = messages_of(self._turn, self._narrator.replies_told, self._narrator.steers_told)
        return self._mirror.replace([*earlier, *told, *more])

    def _say(self, said: Said) -> Iterator[JsonObject]:
        message_id, prefix = id_of(said.message_id, said.kind), said.kind.upper()
        if self._open is None or self._open.kind != said.kind:
            # Reasoning that opens a reply is the first chance to be rid of the blank.
            if said.kind == "reasoning" and self._open is None and self._mirror.holds_blank:
                yield from self._snapshot({"id": message_id, "role": "reasoning", "content": ""})
            yield from self._end_message()
            self._open = said
            self._mirror.add(message_id, ROLES[said.kind])
            if said.kind == "reasoning":
                yield {"type": "REASONING_START", "messageId": message_id}
            yield {"type": f"{prefix}_MESSAGE_START", "messageId": message_id, "role": ROLES[said.kind]}
        yield {"type": f"{prefix}_MESSAGE_CONTENT", "messageId": message_id, "delta": said.text}

    def _end_message(self) -> Iterator[JsonObject]:
        said, self._open = self._open, None
        if said:
            message_id = id_of(said.message_id, said.kind)
            yield {"type": f"{said.kind.upper()}_MESSAGE_END", "messageId": message_id}
            if said.kind == "reasoning":
                yield {"type": "REASONING_END", "messageId": message_id}

    def _move_call(self, moved: CallMoved) -> Iterator[JsonObject]:
        reply, call, named = moved.reply, moved.call, {"toolCallId": moved.call.call_id}
        if moved.is_new:
            self._mirror.add(reply.message_id, "assistant")
            yield {"type": "TOOL_CALL_START", "toolCallName": call.tool, "parentMessageId": reply.message_id} | named
            yield {"type": "TOOL_CALL_ARGS", "delta": arguments_text(reply, call)} | named
            yield {"type": "TOOL_CALL_END"} | named
        if call.result:
            message = result_message(call.result)
            self._mirror.add(message["id"], "tool")
            told = present(messageId=message["id"], content=message["content"], metadata=message.get("metadata"))
            yield {"type": "TOOL_CALL_RESULT", "role": "tool"} | named | told

    def _ending(self) -> JsonObject:
        turn = self._turn
        if isinstance(turn.end, TurnFailed):
            return {"type": "RUN_ERROR"} | turn.end.error.model_dump()
        if turn.end:
            return _finished(self._run, {"type": "cancelled" if isinstance(turn.end, TurnCancelled) else "success"})
        if waits_for_person(turn):
            asked = [_interrupt(request) for request in turn.pending_inputs]
            return _finished(self._run, {"type": "interrupt", "interrupts": asked})
        return {"type": "RUN_ERROR"} | CUT_OFF.model_dump()


def _mirror(run: RunAgentInput) -> Mirror:
    return Mirror((message.id, message.role) for message in run.messages)


def _started(run: RunAgentInput) -> JsonObject:
    return {"type": "RUN_STARTED", "threadId": run.thread_id, "runId": run.run_id, "protocolVersion": PROTOCOL_VERSION}


def _finished(run: RunAgentInput, outcome: JsonObject) -> JsonObject:
    return {"type": "RUN_FINISHED", "threadId": run.thread_id, "runId": run.run_id, "outcome": outcome}


def _interrupt(request: InputRequested) -> JsonObject:
    is_approval = request.kind == "approval"
    interrupt = present(
        id=request.input_id,
        reason="tool_call" if is_approval else "input_required",
        message=request.message or request.preview or f"Allow this call to {request.tool}?",
        responseSchema=RESPONSE_SCHEMA if is_approval else request.form,
        expiresAt=request.expires_at,
        metadata=present(why=request.why, url=request.url, approver=request.terms.approver),
    )
    if request.step_id is None:
        return interrupt | {"toolCallId": request.call_id}
    # A step's call is in no message that the client has, so the interrupt itself must show it.
    call = {"stepId": request.step_id, "tool": request.tool, "arguments": request.arguments}
    return interrupt | {
        "reason": "confirmation" if is_approval else "input_required",
        "message": f"Step {request.step_id}: {interrupt['message']}",
        "metadata": interrupt["metadata"] | call,
    }


class Steps:
    def __init__(self) -> None:
        self._open: dict[StepState, str] = {}
        self._finished: set[StepState] = set()

    def news(self, plan: PlanState) -> Iterator[JsonObject]:
        """A step that never ran is in the plan's own event alone."""
        for step in plan.steps.values():
            if step.started and step not in self._open and step not in self._finished:
                # Two plans may run at once, and the names of open steps must differ.
                is_taken = step.step_id in self._open.values()
                self._open[step] = f"{step.step_id} ({plan.made.call_id})" if is_taken else step.step_id
                yield _event("STEP_STARTED", self._open[step], step)
            if step.end and step in self._open:
                yield self._finish(step)
        yield {"type": "CUSTOM", "name": "plan", "value": {"toolCallId": plan.made.call_id} | plan_view(plan)}

    def close(self) -> list[JsonObject]:
        return [self._finish(step) for step in list(self._open)]

    def _finish(self, step: StepState) -> JsonObject:
        self._finished.add(step)
        return _event("STEP_FINISHED", self._open.pop(step), step)


def _event(kind: str, name: str, step: StepState) -> JsonObject:
    return {"type": kind, "stepName": name, "metadata": step_view(step)}
