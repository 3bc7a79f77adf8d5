"""Encodes a turn as the AG-UI events of one run, which lasts until the turn ends or waits. It does no I/O.

A run starts and ends with a snapshot of the branch, so the client's messages match the log. A snapshot in between
retracts a draft, or adds messages from other clients.
"""

from collections.abc import Iterator

from turnlog.core.error_codes import PARTIAL_REASONS
from turnlog.core.log.events import InputRequested, TurnCancelled, TurnCompleted, TurnFailed
from turnlog.core.log.plan_state import PlanState, StepState
from turnlog.core.log.state import TurnState
from turnlog.core.schemas.provenance import describe_untrusted
from turnlog.core.store.feed import ToolProgress
from turnlog.core.store.follow import LiveFrame
from turnlog.core.threads.turn_states import LiveTurn, waits_for_person
from turnlog.features.frontends.ag_ui.messages import ClientMessages, arguments_text, id_of, messages_of, result_message
from turnlog.features.frontends.ag_ui.schemas import ApprovalPayload, RunAgentInput
from turnlog.features.frontends.streaming import STREAM_CLOSED
from turnlog.features.frontends.turn_updates import (
    CallUpdated,
    JobUpdated,
    PlanUpdated,
    ReplyEnded,
    SteerAdded,
    TextAdded,
    TextKind,
    TurnUpdate,
    UpdateTracker,
)
from turnlog.features.frontends.views import (
    job_view,
    omit_none,
    plan_view,
    progress_view,
    provenance_view,
    step_view,
    turn_metadata,
)
from turnlog.util.json_text import JsonObject

PROTOCOL_VERSION = "1.0"
RESPONSE_SCHEMA = ApprovalPayload.model_json_schema()

ROLES: dict[TextKind, str] = {"text": "assistant", "reasoning": "reasoning"}


def history_run(run: RunAgentInput, branch: list[TurnState]) -> Iterator[JsonObject]:
    """The events of a run that only loads the thread's history."""
    yield _started(run)
    yield from ClientMessages(run.messages).replace([message for turn in branch for message in messages_of(turn)])
    yield _finished(run, {"type": "success"})


class AgUiEncoder:
    def __init__(self, live_turn: LiveTurn, run: RunAgentInput) -> None:
        self._live_turn, self._turn, self._run = live_turn, live_turn.turn, run
        self._tracker, self._client = UpdateTracker(live_turn.turn, run.client_calls()), ClientMessages(run.messages)
        self._earlier_sent: list[TurnState] | None = None
        self._earlier_messages: list[JsonObject] = []
        self._open: TextAdded | None = None
        self._steps = _StepEncoder()

    def encode(self, frames: list[LiveFrame]) -> Iterator[JsonObject]:
        if self._earlier_sent is None:
            yield _started(self._run) | {"metadata": turn_metadata(self._turn)}
        # Earlier turns are read again while this turn is queued behind them, and when it starts.
        if self._earlier_sent is not self._live_turn.earlier:
            self._earlier_sent = self._live_turn.earlier
            self._earlier_messages = [message for turn in self._earlier_sent for message in messages_of(turn)]
            yield from self._snapshot()
        for update in self._tracker.updates(frames):
            yield from self._encode_update(update)
        if self._live_turn.is_ended_or_waiting:
            yield from self._snapshot()
        if self._live_turn.is_ended_or_waiting or self._live_turn.cut_off:
            yield from self._end_message()
            yield from self._steps.close()
            yield self._final_event() | {"metadata": turn_metadata(self._turn)}

    def _encode_update(self, update: TurnUpdate) -> Iterator[JsonObject]:
        match update:
            case SteerAdded():
                yield from self._snapshot()
            case TextAdded():
                yield from self._encode_text(update)
            case ReplyEnded():
                yield from self._end_message()
                if not update.kept:
                    yield from self._snapshot()
            case CallUpdated():
                yield from self._encode_call(update)
            case PlanUpdated():
                yield from self._steps.encode(update.plan)
            case JobUpdated(call):
                yield {"type": "CUSTOM", "name": "job", "value": {"toolCallId": call.call_id} | job_view(call)}
            case ToolProgress():
                yield {"type": "CUSTOM", "name": "progress", "value": progress_view(update)}

    def _snapshot(self, *more: JsonObject) -> Iterator[JsonObject]:
        fields = messages_of(self._turn, self._tracker.replies_sent, self._tracker.steers_sent)
        return self._client.replace([*self._earlier_messages, *fields, *more])

    def _encode_text(self, update: TextAdded) -> Iterator[JsonObject]:
        message_id, prefix = id_of(update.message_id, update.kind), update.kind.upper()
        if self._open is None or self._open.kind != update.kind:
            # Reasoning at the start of a reply is the first chance to remove the placeholder.
            if update.kind == "reasoning" and self._open is None and self._client.has_placeholder:
                yield from self._snapshot({"id": message_id, "role": "reasoning", "content": ""})
            yield from self._end_message()
            self._open = update
            self._client.add(message_id, ROLES[update.kind])
            if update.kind == "reasoning":
                yield {"type": "REASONING_START", "messageId": message_id}
            yield {"type": f"{prefix}_MESSAGE_START", "messageId": message_id, "role": ROLES[update.kind]}
        yield {"type": f"{prefix}_MESSAGE_CONTENT", "messageId": message_id, "delta": update.text}

    def _end_message(self) -> Iterator[JsonObject]:
        update, self._open = self._open, None
        if update:
            message_id = id_of(update.message_id, update.kind)
            yield {"type": f"{update.kind.upper()}_MESSAGE_END", "messageId": message_id}
            if update.kind == "reasoning":
                yield {"type": "REASONING_END", "messageId": message_id}

    def _encode_call(self, update: CallUpdated) -> Iterator[JsonObject]:
        reply, call, named = update.reply, update.call, {"toolCallId": update.call.call_id}
        if update.is_new:
            self._client.add(reply.message_id, "assistant")
            yield {"type": "TOOL_CALL_START", "toolCallName": call.tool, "parentMessageId": reply.message_id} | named
            yield {"type": "TOOL_CALL_ARGS", "delta": arguments_text(reply, call)} | named
            yield {"type": "TOOL_CALL_END"} | named
        if call.result:
            message = result_message(call.result)
            self._client.add(message["id"], "tool")
            fields = omit_none(messageId=message["id"], content=message["content"], metadata=message.get("metadata"))
            yield {"type": "TOOL_CALL_RESULT", "role": "tool"} | named | fields

    def _final_event(self) -> JsonObject:
        turn = self._turn
        if isinstance(turn.end, TurnFailed):
            return {"type": "RUN_ERROR"} | turn.end.error.model_dump()
        # A filtered turn may have no text, and a client shows nothing of a successful run's metadata.
        if isinstance(turn.end, TurnCompleted) and (reason := turn.end.partial_reason) == "content_filter":
            return {"type": "RUN_ERROR", "code": reason, "message": PARTIAL_REASONS[reason]}
        if turn.end:
            return _finished(self._run, {"type": "cancelled" if isinstance(turn.end, TurnCancelled) else "success"})
        if waits_for_person(turn):
            interrupts = [_interrupt(request) for request in turn.pending_inputs]
            return _finished(self._run, {"type": "interrupt", "interrupts": interrupts})
        return {"type": "RUN_ERROR"} | STREAM_CLOSED.model_dump()


def _started(run: RunAgentInput) -> JsonObject:
    return {"type": "RUN_STARTED", "threadId": run.thread_id, "runId": run.run_id, "protocolVersion": PROTOCOL_VERSION}


def _finished(run: RunAgentInput, outcome: JsonObject) -> JsonObject:
    return {"type": "RUN_FINISHED", "threadId": run.thread_id, "runId": run.run_id, "outcome": outcome}


def _interrupt(request: InputRequested) -> JsonObject:
    is_approval = request.kind == "approval"
    question = request.message or request.preview or f"Allow this call to {request.tool}?"
    interrupt = omit_none(
        id=request.input_id,
        reason="tool_call" if is_approval else "input_required",
        message="\n".join([question, *describe_untrusted(request.untrusted_values)]),
        responseSchema=RESPONSE_SCHEMA if is_approval else request.form,
        expiresAt=request.expires_at,
        metadata=omit_none(
            why=request.why, url=request.url, approver=request.terms.approver, **provenance_view(request)
        ),
    )
    if request.step_id is None:
        return interrupt | {"toolCallId": request.call_id}
    # The client has no message with a step's call, so the interrupt itself must describe it.
    call = {"stepId": request.step_id, "tool": request.tool, "arguments": request.arguments}
    return interrupt | {
        "reason": "confirmation" if is_approval else "input_required",
        "message": f"Step {request.step_id}: {interrupt['message']}",
        "metadata": interrupt["metadata"] | call,
    }


class _StepEncoder:
    """Encodes plan steps as AG-UI steps.

    The client rejects a run that ends inside a step, so each run closes its own.
    """

    def __init__(self) -> None:
        self._open: dict[StepState, str] = {}
        self._finished: set[StepState] = set()

    def encode(self, plan: PlanState) -> Iterator[JsonObject]:
        """A step that never ran appears only in the plan's custom event."""
        for step in plan.steps.values():
            if step.started and step not in self._open and step not in self._finished:
                # Two plans may run at once, and the names of open steps must differ.
                is_taken = step.step_id in self._open.values()
                self._open[step] = f"{step.step_id} ({plan.made.call_id})" if is_taken else step.step_id
                yield _step_event("STEP_STARTED", self._open[step], step)
            if step.end and step in self._open:
                yield self._finish(step)
        yield {"type": "CUSTOM", "name": "plan", "value": {"toolCallId": plan.made.call_id} | plan_view(plan)}

    def close(self) -> list[JsonObject]:
        return [self._finish(step) for step in list(self._open)]

    def _finish(self, step: StepState) -> JsonObject:
        self._finished.add(step)
        return _step_event("STEP_FINISHED", self._open.pop(step), step)


def _step_event(kind: str, name: str, step: StepState) -> JsonObject:
    return {"type": kind, "stepName": name, "metadata": step_view(step)}
