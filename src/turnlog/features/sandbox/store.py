"""What the sandbox needs to know of threads: which exist, and what in their logs it offers as files."""

from sqlalchemy import bindparam, or_, select

from turnlog.core.log.events import EventData, ToolCallCompleted, UserMessage
from turnlog.core.store import history
from turnlog.core.store.sql import Tx, matching, word
from turnlog.core.store.tables import events

_MESSAGES_AND_RESULTS = (
    select(events.c.seq)
    .where(matching(events, "thread_key"), events.c.seq > bindparam("after"))
    .where(or_(events.c.type == word(UserMessage.type), events.c.type == word(ToolCallCompleted.type)))
    .order_by(events.c.seq)
    .limit(history.EVENTS_AT_ONCE)
)


def messages_and_results(tx: Tx, thread_key: int, after: int) -> list[tuple[int, EventData | None]]:
    """The thread's next page of user messages and tool results, each with its `seq`."""
    rows = tx.all(_MESSAGES_AND_RESULTS, thread_key=thread_key, after=after)
    return [(seq, history.event_at(tx, thread_key, seq)) for (seq,) in rows]
