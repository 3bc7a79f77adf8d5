"""Tells a turn as a series of beats, for clients that can only append. No I/O.

A narrator compares the turn's state with what it has told, so a live turn, a replay and a continuation are one path.
Each beat is told once, a draft that is not kept is retracted, and event types that the fold ignores make no beat.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from turnlog.core.log.events import AssistantMessage, InputRequested, InputResolved
from turnlog.core.log.plan_state import PlanState
from turnlog.core.log.state import CallState, TurnState
from turnlog.core.store.follow import Delta
from turnlog.features.frontends.progress import job_view
from turnlog.util.json_text import JsonObject

Kind = Literal["reasoning", "text"]

SETTLED = "settled"


@dataclass(frozen=True, slots=True)
class Steered:
    index: int


@dataclass(frozen=True, slots=True)
class ReplyBegan:
    pass


@dataclass(frozen=True, slots=True)
class Said:
    message_id: str
    kind: Kind
    text: str


@dataclass(frozen=True, slots=True)
class ReplyEnded:
    kept: bool


@dataclass(frozen=True, slots=True)
class CallMoved:
    """The call has begun to ask, has started, or has its result. It `is_new` if the client has not heard of it."""

    reply: AssistantMessage
    call: CallState
    is_new: bool


@dataclass(frozen=True, slots=True)
class PlanMoved:
    plan: PlanState


@dataclass(frozen=True, slots=True)
class JobMoved:
    call: CallState


@dataclass(frozen=True, slots=True)
class StepAsked:
    """About a call in the step's own thread."""

    request: InputRequested


@dataclass(frozen=True, slots=True)
class StepAnswered:
    resolution: InputResolved


Beat = Steered | ReplyBegan | Said | ReplyEnded | CallMoved | PlanMoved | JobMoved | StepAsked | StepAnswered


def content_of(reply: AssistantMessage) -> dict[Kind, str]:
    return {"reasoning": reply.reasoning, "text": reply.text}


def is_shown(reply: AssistantMessage) -> bool:
    """A reply that the model was told to correct is no part of the answer."""
    return reply.correction is None


def in_order(
    turn: TurnState, replies: int | None = None, steers: int | None = None
) -> Iterator[AssistantMessage | Steered]:
    """The turn's shown replies and its steers, or the first so many. A steer precedes the first reply that saw it."""
    steers_told = 0
    for reply in filter(is_shown, turn.replies[:replies]):
        yield from map(Steered, range(steers_told, reply.steers_seen))
        steers_told = reply.steers_seen
        yield reply
    yield from map(Steered, range(steers_told, len(turn.steers) if steers is None else steers))


def shown_calls(turn: TurnState, reply: AssistantMessage) -> list[CallState]:
    """A call that is held behind another's approval is left out: the AI SDK sends no decision while it shows one."""
    calls = (turn.calls[call.call_id] for call in reply.calls)
    return [call for call in calls if _stage_of(call)]


def asked_by_steps(turn: TurnState) -> list[InputRequested]:
    """A turn that fails does not wait to hear that these were withdrawn."""
    return [] if turn.end else list(turn.echoes.values())


def shown_arguments(reply: AssistantMessage, call: CallState) -> JsonObject:
    """As they are served, with secrets masked and a person's edit applied. `call.arguments` is private."""
    if call.resolution and call.resolution.arguments is not None:
        return call.resolution.arguments
    if call.request:
        return call.request.arguments
    return next(made.arguments for made in reply.calls if made.call_id == call.call_id)


def _stage_of(call: CallState) -> str | None:
    if call.result:
        return SETTLED
    if call.request and call.is_asking:
        return call.request.input_id
    return "started" if call.started else None


@dataclass(slots=True)
class _Draft:
    message_id: str
    pieces: dict[Kind, list[str]] = field(default_factory=lambda: {"reasoning": [], "text": []})

    def rest_of(self, reply: AssistantMessage) -> dict[Kind, str] | None:
        """What the stored reply adds, or None if this draft is not its beginning."""
        whole, told = content_of(reply), {kind: "".join(pieces) for kind, pieces in self.pieces.items()}
        if reply.message_id != self.message_id or not all(whole[kind].startswith(told[kind]) for kind in whole):
            return None
        return {kind: whole[kind].removeprefix(told[kind]) for kind in whole}


class Narrator:
    def __init__(self, turn: TurnState, held_calls: Mapping[str, bool], held_replies: int = 0) -> None:
        """`held_calls` are those that the client has, and whether with a result.

        It is told what follows them, or what follows its `held_replies` if those reach further.
        """
        self._turn = turn
        self._stages = {call_id: SETTLED if has_result else None for call_id, has_result in held_calls.items()}
        self._draft: _Draft | None = None
        self._plan_events_told: dict[str, int] = {}
        self._jobs_told: dict[str, JsonObject] = {}
        held = [n for n, reply in enumerate(turn.replies, 1) if any(c.call_id in held_calls for c in reply.calls)]
        self.replies_told = max([*held, min(held_replies, len(turn.replies))])
        self.steers_told = turn.replies[self.replies_told - 1].steers_seen if self.replies_told else 0
        #: So many of the first replies have no call left to tell of.
        self._replies_settled = 0 if turn.is_cli else max(0, self.replies_told - 1)

    def news(self, deltas: Iterable[Delta]) -> Iterator[Beat]:
        """What the turn's state has gained since the last call, and then the draft."""
        turn = self._turn
        yield from self._steps_answered()
        yield from self._open_calls()
        for reply in turn.replies[self.replies_told :]:
            yield from self._stored(reply) if is_shown(reply) else self._retract()
            self.replies_told += 1
            yield from self._open_calls()
        yield from self._steps_asking()
        for delta in deltas:
            if all(reply.message_id != delta.message_id for reply in turn.replies):
                yield from self._drafted(delta)
        if turn.end or turn.waiting:
            yield from self._retract()
            yield from self._open_calls()
            yield from self._steers(len(turn.steers))

    def _stored(self, reply: AssistantMessage) -> Iterator[Beat]:
        untold = self._draft.rest_of(reply) if self._draft else None
        if untold is None:
            yield from self._begin(reply.steers_seen)
            untold = content_of(reply)
        self._draft = None
        yield from (Said(reply.message_id, kind, text) for kind, text in untold.items() if text)
        yield ReplyEnded(kept=True)

    def _drafted(self, delta: Delta) -> Iterator[Beat]:
        if delta.type == "cli_update":
            return
        if self._draft is None or self._draft.message_id != delta.message_id:
            prompt = self._turn.open_prompt
            yield from self._begin(prompt.steers_seen if prompt else len(self._turn.steers))
            self._draft = _Draft(delta.message_id)
        kind: Kind = "text" if delta.type == "text_delta" else "reasoning"
        self._draft.pieces[kind].append(delta.text)
        yield Said(delta.message_id, kind, delta.text)

    def _begin(self, steers_seen: int) -> Iterator[Beat]:
        yield from self._retract()
        yield from self._steers(steers_seen)
        yield ReplyBegan()

    def _retract(self) -> Iterator[Beat]:
        if self._draft:
            self._draft = None
            yield ReplyEnded(kept=False)

    def _steers(self, count: int) -> Iterator[Beat]:
        for index in range(self.steers_told, count):
            self.steers_told += 1
            yield Steered(index)

    def _open_calls(self) -> Iterator[Beat]:
        """A coding CLI's calls go on beside its later replies. One that moves in the midst of a draft waits for it."""
        if self._turn.is_cli and self._draft:
            return
        for reply in self._turn.replies[self._replies_settled : self.replies_told]:
            yield from self._calls(reply)
        while self._replies_settled < self.replies_told - 1 and all(
            self._stages.get(call.call_id) == SETTLED for call in self._turn.replies[self._replies_settled].calls
        ):
            self._replies_settled += 1

    def _calls(self, reply: AssistantMessage) -> Iterator[Beat]:
        for call in shown_calls(self._turn, reply):
            if call.plan and len(call.plan.events) != self._plan_events_told.get(call.call_id):
                self._plan_events_told[call.call_id] = len(call.plan.events)
                yield PlanMoved(call.plan)
            if call.job_id and (job := job_view(call)) != self._jobs_told.get(call.call_id):
                self._jobs_told[call.call_id] = job
                yield JobMoved(call)
            if (stage := _stage_of(call)) != self._stages.get(call.call_id):
                yield CallMoved(reply, call, is_new=call.call_id not in self._stages)
                self._stages[call.call_id] = stage

    def _steps_asking(self) -> Iterator[Beat]:
        for request in asked_by_steps(self._turn):
            if self._stages.get(request.call_id) != request.input_id:
                self._stages[request.call_id] = request.input_id
                yield StepAsked(request)

    def _steps_answered(self) -> Iterator[Beat]:
        asking = {request.call_id for request in self._turn.echoes.values()}
        for call_id, resolution in self._turn.echoed_decisions.items():
            if call_id not in asking and self._stages.get(call_id, SETTLED) != SETTLED:
                self._stages[call_id] = SETTLED
                yield StepAnswered(resolution)
