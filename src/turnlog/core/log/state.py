"""A turn's state, folded from its events alone, and the cost of each event.

Steers, cancels and decisions are written to a running turn from outside. Applying one before or after the runner's own
events gives the same state, so the runner can fold its events before they are stored.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from turnlog.core.errors import Problem
from turnlog.core.log.base import BrokenLog
from turnlog.core.log.cli_events import CliPrompted, CliStopped, CliTook
from turnlog.core.log.events import (
    AssistantMessage,
    CallClaim,
    CallDetail,
    CallResult,
    CancelRequested,
    ContentOmitted,
    ContextSummarised,
    EventData,
    HandoffMade,
    InputRequested,
    InputResolved,
    JobReported,
    ModelCall,
    ModelCallFailed,
    ResultsShrunk,
    ToolCallChecked,
    ToolCallFailed,
    ToolCallRerun,
    ToolCallResumed,
    ToolCallStarted,
    ToolCallUnconfirmed,
    ToolCallWaiting,
    TurnEnd,
    TurnLimited,
    TurnPaused,
    TurnRequeued,
    TurnRestored,
    TurnResumed,
    TurnStarted,
    TurnWaiting,
    UserMessage,
)
from turnlog.core.log.plan_events import PlanMade, StepCompleted, StepEvent
from turnlog.core.log.plan_state import PlanState
from turnlog.core.log.turn_config import Approval, TurnConfig
from turnlog.core.models.messages import Usage
from turnlog.core.schemas.threads import TurnStatus
from turnlog.core.schemas.tools import EffectState
from turnlog.util.json_text import JsonObject

NO_EFFECT_CODES = frozenset({"cancelled", "retryable_upstream", "connection_expired", "connection_revoked"})


@dataclass(slots=True)
class CallState:
    """One tool call.

    `proposed` are the model's arguments. The call runs with `arguments`, which a person may have edited. `shown` is
    `arguments` with secrets masked.
    """

    call_id: str
    tool: str
    shown: JsonObject
    proposed: JsonObject
    arguments: JsonObject
    detail: CallDetail
    started: ToolCallStarted | None = None
    result: CallResult | None = None
    #: The call's latest input, and its resolution.
    request: InputRequested | None = None
    resolution: InputResolved | None = None
    approval: Approval | None = None
    #: Set while the call waits, until it is resumed.
    waiting: ToolCallWaiting | None = None
    answered: list[tuple[ToolCallWaiting, InputRequested, InputResolved]] = field(default_factory=list)
    plan: PlanState | None = None
    report: JobReported | None = None
    #: The latest attempt's claim. If that attempt gave no result: why, and the checks since.
    claim: CallClaim | None = None
    unconfirmed: ToolCallUnconfirmed | None = None
    checks: tuple[ToolCallChecked, ...] = ()
    reruns: int = 0

    @property
    def is_reconcilable(self) -> bool:
        return self.claim is not None and self.claim.deadline is not None

    @property
    def next_check_at(self) -> str | None:
        return self.checks[-1].next_check_at if self.checks else None

    @property
    def job_id(self) -> str | None:
        return self.started.job_id if self.started else None

    @property
    def may_have_acted(self) -> bool:
        """Whether an open call is a write or send whose handler is running, or was when its process died."""
        if self.checks and self.checks[-1].finding == "not_happened":
            return False
        return self.started is not None and self.started.effect != "read" and (not self.waiting or self.waiting.held)

    @property
    def is_asking(self) -> bool:
        return self.request is not None and not self.request.deferred and self.resolution is None


@dataclass(slots=True)
class TurnState:
    turn_id: str
    #: Has the turn's position in its branch and its first agent, which may both have changed while it was queued.
    opening: UserMessage
    #: Has the model and profile of the current agent.
    command: TurnConfig
    started: TurnStarted | None = None
    steers: list[UserMessage] = field(default_factory=list)
    replies: list[AssistantMessage] = field(default_factory=list)
    calls: dict[str, CallState] = field(default_factory=dict)
    #: Each handoff, notice and compaction is paired with the index of the reply that follows it.
    handoffs: list[tuple[int, HandoffMade]] = field(default_factory=list)
    notices: list[tuple[int, TurnLimited]] = field(default_factory=list)
    compactions: list[tuple[int, ResultsShrunk | ContextSummarised]] = field(default_factory=list)
    omissions: list[ContentOmitted] = field(default_factory=list)
    requeued: bool = False
    #: Both are cleared by a reply. The failed attempts are also cleared by a pause.
    failed_attempts: list[ModelCallFailed] = field(default_factory=list)
    pauses: list[TurnPaused] = field(default_factory=list)
    #: The inputs that its steps wait for, by id.
    echoes: dict[str, InputRequested] = field(default_factory=dict)
    #: The last decision on each of its steps' calls, by the call's id.
    echoed_decisions: dict[str, InputResolved] = field(default_factory=dict)
    #: For a coding CLI: its prompts, the last that it acknowledged, and their ends.
    prompts: list[CliPrompted] = field(default_factory=list)
    taken: CliTook | None = None
    prompt_ends: list[CliStopped] = field(default_factory=list)
    waiting: bool = False
    #: When its latest wait times out.
    wake_at: str | None = None
    #: Set after a restore, until a person decides whether the turn continues.
    restored: TurnRestored | None = None
    cancel: CancelRequested | None = None
    fault: ToolCallFailed | None = None
    usage: Usage = field(default_factory=Usage)
    end: TurnEnd | None = None
    _open_calls: dict[str, CallState] = field(init=False)

    def __post_init__(self) -> None:
        self._open_calls = {call_id: call for call_id, call in self.calls.items() if call.result is None}

    @property
    def status(self) -> TurnStatus:
        if self.end:
            return self.end.status
        if self.waiting or (self.restored and self.started):
            return "waiting"
        return "running" if self.started else "queued"

    @property
    def agent(self) -> str:
        """The agent that has the turn now."""
        return self.handoffs[-1][1].agent if self.handoffs else self.opening.agent or ""

    @property
    def prompt_hashes(self) -> tuple[str, str]:
        """The hashes of the current agent's instructions and tools. The turn must have started."""
        event = self.handoffs[-1][1] if self.handoffs else self.started
        assert event
        return event.instructions_hash, event.tools_hash

    @property
    def first_model(self) -> str:
        """The model that the turn started with, which is that of every reply that names no other."""
        return (self.opening.command or self.command).model.name

    @property
    def is_withdrawn(self) -> bool:
        """Whether it was cancelled while queued. Its messages must then never be sent to a model."""
        return self.started is None and self.status == "cancelled"

    @property
    def open_calls(self) -> list[CallState]:
        """The calls that have no result, in order. Only a coding CLI replies again while it has any."""
        return list(self._open_calls.values())

    @property
    def is_cli(self) -> bool:
        return self.started is not None and self.started.cli

    @property
    def open_prompt(self) -> CliPrompted | None:
        return self.prompts[-1] if len(self.prompts) > len(self.prompt_ends) else None

    @property
    def open_plans(self) -> list[tuple[CallState, PlanState]]:
        return [(call, call.plan) for call in self.open_calls if call.plan]

    @property
    def pending_inputs(self) -> list[InputRequested]:
        """The inputs that the turn waits for, including those of its steps."""
        return [*(call.request for call in self.open_calls if call.request and call.is_asking), *self.echoes.values()]

    @property
    def answer(self) -> AssistantMessage | None:
        """The last reply, if it leaves nothing to do."""
        if not self.replies:
            return None
        reply = self.replies[-1]
        unfinished = reply.calls or reply.correction or reply.interrupted or reply.steers_seen < len(self.steers)
        return None if unfinished else reply

    @property
    def reply_call(self) -> CallState | None:
        """The server's call that sends the answer by `command.reply`. Only a report of its outcome can follow it."""
        if (route := self.command.reply) is None:
            return None
        made = (call for reply in self.replies if reply.by_server for call in reply.calls)
        return next((self.calls[call.call_id] for call in made if call.tool == route.tool), None)

    @property
    def stop(self) -> TurnLimited | None:
        """The notice that forbids further tool calls, if there is one."""
        return next((notice for _, notice in self.notices if notice.must == "answer"), None) if self.notices else None

    @property
    def summaries(self) -> list[ContextSummarised]:
        """The summaries in effect. An erased one is ignored, so the model gets the original messages again."""
        return [event for _, event in self.compactions if isinstance(event, ContextSummarised) and not event.erased]

    def reply_index_of(self, call_id: str) -> int:
        newest_first = reversed(range(len(self.replies)))
        return next(n for n in newest_first if any(call.call_id == call_id for call in self.replies[n].calls))

    def apply(self, event: EventData) -> None:
        self._require(self.end is None, f"{event.type} comes after the end")
        if charge := charge_of(event):
            self.usage += charge.usage
        match event:
            # The most frequent come first.
            case ToolCallStarted() | CallResult() | InputRequested(step_id=None):
                self._apply_to_call(self._open_call(event.call_id), event)
            case AssistantMessage():
                self._add_reply(event)
            case UserMessage():
                self._require(event.steer, "it is opened twice")
                self.steers.append(event)
            case TurnStarted() | TurnRequeued():
                self._start_or_requeue(event)
            case CliPrompted() | CliTook() | CliStopped():
                self._apply_cli_event(event)
            case (
                ModelCallFailed()
                | ResultsShrunk()
                | ContextSummarised()
                | ContentOmitted()
                | TurnLimited()
                | TurnPaused()
                | HandoffMade()
            ):
                self._apply_between_replies(event)
            case InputRequested(step_id=str()) | InputResolved(step_id=str()) | StepEvent():
                self._apply_step_event(event)
            case ToolCallWaiting() | ToolCallResumed() | ToolCallUnconfirmed() | ToolCallChecked() | ToolCallRerun():
                self._apply_to_started_call(self._open_call(event.call_id), event)
            case InputResolved():
                self._resolve(event)
            case TurnWaiting() | TurnResumed() | JobReported() | TurnRestored():
                self._apply_wait_event(event)
            case CancelRequested():
                self.cancel, self.waiting = event, False
            case TurnEnd():
                self._require(not self.open_calls, "it ends while a call has no result")
                self._require(not any(call.is_asking for call in self.calls.values()), "it ends with an input pending")
                self._require(self.restored is None, "it ends while it waits after a restore")
                self._require(self.cancel is None or event.status == "cancelled", "its end ignores a cancel")
                self.end = event

    def _start_or_requeue(self, event: TurnStarted | TurnRequeued) -> None:
        self._require(self.started is None, "it starts twice, or is requeued after its start")
        if isinstance(event, TurnStarted):
            self.started = event
            if event.agent:
                self._use_model_of(event)
                self.opening = self.opening.model_copy(update={"agent": event.agent, "command": self.command})
            return
        self.requeued = True
        if event.parent_turn_id:
            self.opening = self.opening.model_copy(update={"parent_turn_id": event.parent_turn_id, "sibling_index": 0})

    def _use_model_of(self, event: TurnStarted | HandoffMade) -> None:
        if event.choice:
            self.command = self.command.model_copy(update={"model": event.choice, "profile": event.profile})

    def _add_reply(self, reply: AssistantMessage) -> None:
        self._require(reply.by_cli or not self.open_calls, "a reply comes while a call has no result")
        self.replies.append(reply)
        self.failed_attempts, self.pauses = [], []
        for call in reply.calls:
            detail = reply.details.get(call.call_id) or CallDetail()
            arguments = call.arguments if detail.arguments is None else detail.arguments
            state = self.calls[call.call_id] = self._open_calls[call.call_id] = CallState(
                call.call_id, call.tool, call.arguments, arguments, arguments, detail
            )
            if reply.by_server and len(self.replies) == 1:
                state.approval = self.command.approved_call

    def _apply_between_replies(self, event: EventData) -> None:
        match event:
            case HandoffMade():
                self._require(self.started is not None and not self.open_calls, "a handoff comes out of order")
                self.handoffs.append((len(self.replies), event))
                self._use_model_of(event)
            case ModelCallFailed():
                self.failed_attempts.append(event)
            case ContentOmitted():
                self.omissions.append(event)
                if event.reason == "refused":
                    self.failed_attempts = [one for one in self.failed_attempts if one.error.code != "model_rejected"]
            case TurnLimited():
                self.notices.append((len(self.replies), event))
            case TurnPaused():
                self.pauses.append(event)
                self.failed_attempts, self.waiting, self.wake_at = [], True, event.until
            case ResultsShrunk() | ContextSummarised():
                self.compactions.append((len(self.replies), event))
        if isinstance(event, ContextSummarised):
            self.failed_attempts = [failed for failed in self.failed_attempts if not failed.for_summary]

    def _apply_cli_event(self, event: CliPrompted | CliTook | CliStopped) -> None:
        self._require(isinstance(event, CliPrompted) == (self.open_prompt is None), f"{event.type} is out of order")
        if isinstance(event, CliPrompted):
            self.prompts.append(event)
        elif isinstance(event, CliTook):
            self.taken = event
        else:
            self.prompt_ends.append(event)

    def _apply_wait_event(self, event: TurnWaiting | TurnResumed | JobReported | TurnRestored) -> None:
        self.waiting = isinstance(event, TurnWaiting)
        if isinstance(event, TurnWaiting):
            self.wake_at = event.until
        elif isinstance(event, TurnRestored):
            self._require(self.restored is None, "it is restored twice with no decision between")
            self.restored = event
        elif isinstance(event, JobReported):
            call = self.calls.get(event.call_id)
            self._require(call is not None and call.report is None, f"job {event.job_id} reports twice, or to no call")
            assert call
            call.report = event

    def _apply_step_event(self, event: InputRequested | InputResolved | StepEvent) -> None:
        if isinstance(event, InputResolved):
            self.echoes.pop(event.input_id, None)
            self.echoed_decisions[event.call_id] = event
        elif isinstance(event, InputRequested):
            self.echoes |= {} if event.deferred else {event.input_id: event}
        elif (call := self._open_call(event.call_id)).plan:
            call.plan.apply(event)
        else:
            self._require(isinstance(event, PlanMade) and call.waiting is not None, f"{event.type} has no plan")
            assert isinstance(event, PlanMade)
            call.plan = PlanState(event)

    def _apply_to_call(self, call: CallState, event: ToolCallStarted | CallResult | InputRequested) -> None:
        if isinstance(event, CallResult):
            self._require(not (call.plan and call.plan.unfinished), f"call {call.call_id} ends before its steps")
            call.result = event
            del self._open_calls[call.call_id]
            if isinstance(event, ToolCallFailed) and event.fault:
                self.fault = self.fault or event
            return
        is_question = isinstance(event, InputRequested) and call.waiting is not None
        self._require(call.started is None or is_question, f"call {call.call_id} starts or asks after it has started")
        self._require(not call.is_asking, f"call {call.call_id} goes on while its input is pending")
        if isinstance(event, ToolCallStarted):
            call.started = call.claim = event
        else:
            call.request, call.resolution = event, None
            call.approval = call.approval if is_question else None

    def _apply_to_started_call(self, call: CallState, event: EventData) -> None:
        if isinstance(event, (ToolCallWaiting, ToolCallResumed)):
            self._suspend_or_resume(call, event)
        elif isinstance(event, (ToolCallUnconfirmed, ToolCallChecked, ToolCallRerun)):
            self._reconcile(call, event)

    def _suspend_or_resume(self, call: CallState, event: ToolCallWaiting | ToolCallResumed) -> None:
        suspends = isinstance(event, ToolCallWaiting)
        in_order = call.started is not None and suspends == (call.waiting is None) and not call.is_asking
        self._require(in_order, f"call {call.call_id} waits or resumes out of order")
        call.waiting = event if isinstance(event, ToolCallWaiting) else None
        call.claim = event if isinstance(event, ToolCallResumed) else call.claim

    def _reconcile(self, call: CallState, event: ToolCallUnconfirmed | ToolCallChecked | ToolCallRerun) -> None:
        in_order = call.is_reconcilable and isinstance(event, ToolCallUnconfirmed) == (call.unconfirmed is None)
        self._require(in_order and not call.waiting, f"call {call.call_id} is reconciled out of order")
        if isinstance(event, ToolCallUnconfirmed):
            call.unconfirmed = event
        elif isinstance(event, ToolCallChecked):
            call.checks += (event,)
        else:
            call.claim, call.unconfirmed, call.checks, call.reruns = event, None, (), call.reruns + 1

    def _resolve(self, event: InputResolved) -> None:
        if self.restored and self.restored.input_id == event.input_id:
            self.restored = None
            return
        call = self.calls.get(event.call_id)
        self._require(call is not None and call.is_asking, f"input {event.input_id} is not pending")
        assert call and call.request
        call.resolution, self.waiting = event, False
        if call.waiting:
            call.answered.append((call.waiting, call.request, event))
        # A call that an allowance covers has no approval of its own, so it runs only while the allowance stands.
        elif event.decision == "approve" and not event.by_allowance:
            call.approval = _approval(call, event.edited)
            if event.edited is not None:
                call.arguments, call.shown = event.edited, event.arguments or {}

    def _open_call(self, call_id: str) -> CallState:
        self._require(call_id in self._open_calls, f"call {call_id} is not open")
        return self.calls[call_id]

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise BrokenLog(f"turn {self.turn_id}: {otherwise}")


def approval_of(call: CallState, edited: JsonObject | None) -> Approval:
    """The approval with which a deferred run runs the call."""
    if call.request and call.request.erased:
        raise Problem(409, "call_erased", "This call's arguments were erased, so it cannot be run. Ask for it again.")
    return _approval(call, edited)


def _approval(call: CallState, edited: JsonObject | None) -> Approval:
    request = call.request
    assert request
    return Approval(
        input_id=request.input_id,
        tool=call.tool,
        why=request.why,
        terms=request.terms,
        arguments=call.arguments,
        edited=edited,
    )


def effect_state(result: CallResult | None) -> EffectState:
    """The outcome of a started write or send, according to its result."""
    if not isinstance(result, ToolCallFailed):
        return "done" if result else "started"
    if result.job_id:
        return "done"
    if result.error.code in NO_EFFECT_CODES:
        return "not_done"
    if result.error.code == "outcome_unknown":
        return "unknown"
    if result.error.code in ("invalid_output", "result_withheld"):
        return "done"
    return "not_done" if result.reconciled else "failed"


def fold(turn_id: str, events: Iterable[EventData]) -> TurnState:
    remaining = iter(events)
    opening = next(remaining, None)
    if not isinstance(opening, UserMessage) or opening.command is None:
        raise BrokenLog(f"turn {turn_id}: it does not open with a user's message")
    state = TurnState(turn_id, opening, opening.command)
    for event in remaining:
        state.apply(event)
    return state


class Charge(NamedTuple):
    """The cost of one event. A turn's usage and the ledger are both sums of charges."""

    #: Created before the call and stored with its event, so that nothing is charged twice.
    charge_id: str
    usage: Usage
    #: False for a step's total, since the ledger records the step's own events.
    in_ledger: bool = True


def charge_of(event: EventData) -> Charge | None:
    match event:
        case ModelCall() if not (event.by_server or event.by_cli):
            return Charge(event.message_id, event.usage)
        case CliStopped():
            return Charge(event.prompt_id, event.usage)
        case CallResult() if event.cost_nano_usd is not None or event.cost_estimated:
            return Charge(event.call_id, Usage(cost_nano_usd=event.cost_nano_usd, estimated=event.cost_estimated))
        case ToolCallWaiting() if event.cost_nano_usd is not None:
            return Charge(f"{event.call_id}:{event.until}", Usage(cost_nano_usd=event.cost_nano_usd))
        case ToolCallUnconfirmed() if event.cost_nano_usd is not None:
            return Charge(f"{event.call_id}:{event.claimed_ms}", Usage(cost_nano_usd=event.cost_nano_usd))
        case JobReported() if event.cost_nano_usd is not None:
            return Charge(event.job_id, Usage(cost_nano_usd=event.cost_nano_usd, estimated=event.cost_estimated))
        case StepCompleted() if event.attempts:
            return Charge(f"{event.call_id}:{event.step_id}", event.spent, in_ledger=False)
    return None
