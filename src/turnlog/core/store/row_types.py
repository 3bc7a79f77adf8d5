"""The row types of threads and turns, and the statements that select them."""

from dataclasses import asdict, dataclass, fields, replace
from typing import NamedTuple

from sqlalchemy import select

from turnlog.core.models.messages import Usage
from turnlog.core.schemas.threads import ErrorInfo, ThreadClass, Turn, TurnStatus, TurnUsage
from turnlog.core.store import unknown_outcomes
from turnlog.core.store.tables import threads, turns
from turnlog.util.timestamps import rfc3339


@dataclass(slots=True)
class ThreadRow:
    thread_key: int
    org_id: str
    user_id: str
    thread_id: str
    thread_class: ThreadClass
    head_turn_id: str | None
    tip: int
    fence: int
    closed: bool
    search_pending: bool


class EventPosition(NamedTuple):
    """Where and when an event is being stored."""

    thread: ThreadRow
    turn_id: str | None
    seq: int
    time_ms: int
    #: The event was copied from another thread, so the ledgers already have it.
    is_copy: bool


@dataclass(slots=True)
class TurnRow:
    turn_id: str
    thread_key: int
    parent_turn_id: str | None
    first_seq: int
    end_seq: int | None
    status: TurnStatus
    cancelling: bool
    steers: int
    agent: str
    model: str
    partial_reason: str | None
    error: bytes | None
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int
    cost_nano_usd: int | None
    unpriced_tokens: int
    estimates: int
    wake_ms: int | None
    attempts: int
    worked_ms: int
    created_ms: int
    thread_id: str
    tip: int
    unknown_outcomes: int

    @property
    def usage(self) -> Usage:
        counts = self.input_tokens, self.output_tokens, self.cached_tokens, self.reasoning_tokens
        return Usage(*counts, self.cost_nano_usd, self.unpriced_tokens, self.estimates > 0)

    def with_usage(self, usage: Usage) -> "TurnRow":
        amounts = asdict(usage)
        return replace(self, estimates=int(amounts.pop("estimated")), **amounts)

    def resource(self) -> Turn:
        return Turn(
            turn_id=self.turn_id,
            thread_id=self.thread_id,
            parent_turn_id=self.parent_turn_id,
            status=self.status,
            partial_reason=self.partial_reason,
            error=ErrorInfo.model_validate_json(self.error) if self.error else None,
            usage=TurnUsage.of(self.usage),
            agent=self.agent,
            model=self.model,
            created_at=rfc3339(self.created_ms),
            unknown_outcomes=self.unknown_outcomes,
        )


THREAD_COLUMNS = [threads.c[field.name] for field in fields(ThreadRow)]
SELECT_THREADS = select(*THREAD_COLUMNS)
SELECT_TURNS = select(
    *(turns.c[field.name] for field in fields(TurnRow)[:-3]), *threads.c["thread_id", "tip"], unknown_outcomes.OF_TURN
).join_from(turns, threads, turns.c.thread_key == threads.c.thread_key)
