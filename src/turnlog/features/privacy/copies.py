"""Tracks where the server copied an event's content, within a thread and across related threads.

Each event `contains` some content and `provides` some. Content is keyed by something that a copy keeps: a call id, a
message id or a time. Erasing an event also erases every event that contains what it provides, transitively. When in
doubt, an event counts as a copy.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from turnlog.core.log.events import (
    AssistantMessage,
    CallResult,
    ContextSummarised,
    EventData,
    InputRequested,
    InputResolved,
    JobReported,
    ModelCall,
    ModelCallFailed,
    OutcomeRecorded,
    ToolCallCompleted,
    ToolCallFailed,
    ToolCallWaiting,
    TurnFailed,
    UserMessage,
)
from turnlog.core.log.step_events import PlanMade, StepEvent, StepStarted
from turnlog.util.json_text import digest

Piece = tuple[object, ...]

_NAMES_A_RESULT = ("artifact_id", "call_id", "job_id")


class Spot(NamedTuple):
    thread_key: int
    seq: int


@dataclass(slots=True)
class _Pieces:
    holds: list[Piece] = field(default_factory=list)
    gives: list[Piece] = field(default_factory=list)

    def share(self, *piece: object) -> None:
        self.holds.append(piece)
        self.gives.append(piece)


class Copies:
    """The graph of copies. Add each thread's events in order. It keeps none of their content."""

    def __init__(self) -> None:
        self._holders: defaultdict[Piece, list[Spot]] = defaultdict(list)
        self._gives: dict[Spot, list[Piece]] = {}
        self._summaries: defaultdict[int, int] = defaultdict(int)
        self._roots: dict[str | None, str] = {}
        #: For a call that pages through an earlier result: that result's call, artifact or job.
        self._pages: dict[str, str] = {}

    def add(self, spot: Spot, turn_id: str | None, time: str, event: EventData) -> None:
        pieces = _Pieces()
        match event:
            case UserMessage():
                self._in_message(pieces, turn_id, time, event)
            case AssistantMessage():
                self._in_reply(pieces, turn_id, event)
            case CallResult():
                self._in_result(pieces, turn_id, event)
            case InputRequested() | InputResolved():
                _in_input(pieces, time, event)
            case ToolCallWaiting():
                pieces.share("state", event.call_id)
                pieces.holds.append(("arguments", event.call_id))
            case JobReported():
                pieces.share("result", event.call_id)
                pieces.share("result", event.job_id)
            case StepEvent():
                _in_step_event(pieces, event)
            case OutcomeRecorded():
                pieces.share("note", event.call_id)
            case TurnFailed() | ModelCallFailed():
                pieces.share("failure", turn_id)
                pieces.share("failure", time, digest(event.error.message))
            case ContextSummarised():
                pieces.holds.append(("summary", spot.thread_key, self._summaries[spot.thread_key]))
                self._summaries[spot.thread_key] += 1
        if isinstance(event, ModelCall):
            pieces.share("message", event.message_id)
        # The thread's next summary may quote this event, and each summary is input to the one after it.
        pieces.gives.append(("summary", spot.thread_key, self._summaries[spot.thread_key]))
        self._gives[spot] = pieces.gives
        for piece in pieces.holds:
            self._holders[piece].append(spot)

    def spread(self, spots: Iterable[Spot]) -> set[Spot]:
        """These events, and all events that contain a copy of their content."""
        found, pieces_seen = set(spots), set[Piece]()
        unvisited = list(found)
        while unvisited:
            for piece in set(self._gives[unvisited.pop()]) - pieces_seen:
                pieces_seen.add(piece)
                unvisited += (new := set(self._holders[piece]) - found)
                found |= new
        return found

    def quoting(self, turn_ids: Iterable[str]) -> set[Spot]:
        """The events that contain these turns' findings."""
        return {spot for turn_id in turn_ids for spot in self._holders["findings", turn_id]}

    def summaries_after(self, spot: Spot) -> list[Spot]:
        return self._holders[self._gives[spot][-1]]

    def _in_message(self, pieces: _Pieces, turn_id: str | None, time: str, message: UserMessage) -> None:
        pieces.share("said", time, digest(message.text))
        pieces.gives.append(("words", turn_id))
        if command := message.command:
            if step := command.step:
                pieces.holds += [(kind, source) for source in step.sources for kind in ("words", "findings")]
                pieces.holds.append(("arguments", step.call_id))
            if command.root:
                self._roots[turn_id] = command.root.turn_id
            if command.approved_call or command.direct_call:
                pieces.share("given call", turn_id)
            if message.input_id:
                pieces.share("input", message.input_id)
            if command.approved_call:
                # A fork changes `message.input_id`, and has no copy of a deferred input.
                pieces.share("input", command.approved_call.input_id)

    def _in_reply(self, pieces: _Pieces, turn_id: str | None, reply: AssistantMessage) -> None:
        for call in reply.calls:
            pieces.share("arguments", call.call_id)
            if isinstance(source := next(filter(None, map(call.arguments.get, _NAMES_A_RESULT)), None), str):
                self._pages[call.call_id] = source
        if reply.by_server and reply.calls:
            pieces.share("given call", turn_id)
        elif reply.by_server:
            pieces.holds.append(("findings", turn_id))
        pieces.gives.append(("findings", turn_id))

    def _in_result(self, pieces: _Pieces, turn_id: str | None, result: CallResult) -> None:
        pieces.share("result", result.call_id)
        # Under one root turn, the call history replays a result as the result of another call.
        content = result.model_dump(mode="json", include={"tool", "result", "error"})
        pieces.share("replay", self._roots.get(turn_id, turn_id), digest(content))
        pieces.holds.append(("answer", result.call_id))
        pieces.gives.append(("findings", turn_id))
        if isinstance(result, ToolCallCompleted):
            if result.artifact_id:
                pieces.share("result", result.artifact_id)
            if source := self._pages.get(result.call_id):
                pieces.holds.append(("result", source))
        elif isinstance(result, ToolCallFailed) and result.error.code == "invalid_input":
            pieces.holds.append(("arguments", result.call_id))


def _in_input(pieces: _Pieces, time: str, event: InputRequested | InputResolved) -> None:
    if isinstance(event, InputRequested) or event.edited is not None:
        pieces.share("arguments", event.call_id)
        pieces.share("input", event.input_id)
    if isinstance(event, InputResolved):
        pieces.share("decision", event.call_id, time)
        if event.answer is not None or (event.reason and event.decision != "approve"):
            pieces.gives.append(("answer", event.call_id))


def _in_step_event(pieces: _Pieces, event: StepEvent) -> None:
    pieces.holds += [("findings", source) for source in event.sources]
    if isinstance(event, PlanMade):
        pieces.share("arguments", event.call_id)
    elif not isinstance(event, StepStarted):
        # The call's result is made of these.
        pieces.holds.append(("result", event.call_id))
        pieces.gives.append(("answer", event.call_id))
