"""Finds the part of a conversation that makes a provider refuse it, by a binary search with probe requests.

Providers have no common error code for this. A part is the cause if a request that ends before it is accepted, and the
same request with the part is refused twice, the second time after that acceptance.

The search runs if two turns in a row are refused or filtered, or a tool's file is refused. Each test request has an
output limit of 256 tokens (2,048 with reasoning), and counts in the budget if it is accepted.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from turnlog.core.config.models import ModelChoice
from turnlog.core.log.events import AssistantMessage, ContextPart, ToolCallCompleted
from turnlog.core.log.state import TurnState
from turnlog.core.runner.conversation import CONTEXT_VERSION


@dataclass(slots=True)
class RefusalSearch:
    """The state of one search. A probe holds the first N `parts`, and placeholders for the rest."""

    parts: list[ContextPart]
    #: The number of parts in a request that this model has answered. It is the best first guess.
    answered: int
    refused_from: int
    accepted_to: int = -1
    cause: ContextPart | None = None
    is_over: bool = False
    #: It is not known yet whether a request with all the parts is refused.
    is_suspicion: bool = False

    @classmethod
    def of(cls, turns: Sequence[TurnState], model: ModelChoice, omitted: Container[ContextPart]) -> "RefusalSearch":
        """The search for the last of these turns. That turn's own messages are never omitted: it must answer them."""
        summarized = [turn for turn in turns if turn.summaries][-1:]
        parts = [ContextPart(turn_id=one.turn_id, kind="summary", index=len(one.summaries) - 1) for one in summarized]
        parts, answered = [part for part in parts if part not in omitted], 0
        for turn in turns:
            for item in () if turn.is_withdrawn else parts_and_replies(turn):
                if isinstance(item, AssistantMessage):
                    is_own = (item.model or turn.first_model) == model.name and not item.is_filtered
                    answered = len(parts) if is_own and item.context_version == CONTEXT_VERSION else answered
                elif item not in omitted and (turn is not turns[-1] or item.kind == "result"):
                    parts.append(item)
        if turns[-1].answer:
            # A filter stopped the turn, and what was new is omitted. Twice in a row, the cause may be older than that.
            replies = [reply for turn in turns for reply in turn.replies if not reply.by_server]
            is_due = bool(parts) and len(replies) > 1 and replies[-2].is_filtered
            return cls(parts, answered, refused_from=len(parts), is_over=not is_due, is_suspicion=True)
        # Most refusals are about the settings. A search is worth its cost once a turn has ended with content
        # unanswered, or a tool has returned a file.
        is_due = any(
            part.attachment is not None or (part.turn_id != turns[-1].turn_id and part.kind in ("message", "result"))
            for part in parts[answered:]
        )
        return cls(parts, answered, refused_from=len(parts), is_over=not is_due)

    @property
    def next_count(self) -> int:
        if self.is_suspicion:
            return self.refused_from
        if self.accepted_to < self.answered < self.refused_from:
            return self.answered
        return 0 if self.accepted_to < 0 else (self.accepted_to + self.refused_from + 1) // 2

    def record(self, count: int, *, accepted: bool) -> None:
        if self.is_suspicion:
            self.is_suspicion, self.is_over = False, accepted
        elif count == self.refused_from:
            self.is_over, self.cause = True, None if accepted else self.parts[count - 1]
        elif accepted:
            self.accepted_to = count
        else:
            self.refused_from, self.is_over = count, count == 0


def parts_and_replies(turn: TurnState) -> Iterator[ContextPart | AssistantMessage]:
    """The turn's parts, with each reply after those that its request held."""
    messages, listed = (turn.opening, *turn.steers), 0
    for index, reply in enumerate((*turn.replies, None)):
        seen = len(messages) if reply is None else max(listed, reply.steers_seen + 1)
        for number in range(listed, seen):
            part = ContextPart(turn_id=turn.turn_id, kind="message", index=number)
            yield from _with_files(part, len(messages[number].attachments))
        listed = seen
        if reply is None:
            return
        yield reply
        yield ContextPart(turn_id=turn.turn_id, kind="reply", index=index)
        for call in reply.calls:
            result = turn.calls[call.call_id].result
            file_count = len(result.attachments) if isinstance(result, ToolCallCompleted) else 0
            yield from _with_files(ContextPart(turn_id=turn.turn_id, kind="result", call_id=call.call_id), file_count)


def _with_files(text: ContextPart, file_count: int) -> Iterator[ContextPart]:
    yield text
    yield from (text.model_copy(update={"attachment": index}) for index in range(file_count))
