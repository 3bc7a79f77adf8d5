"""The current thread and turn, for logs and traces. Child tasks and threads inherit it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Activity(NamedTuple):
    thread_id: str
    turn_id: str
    #: The turn that owns the trace: this turn, unless another turn started it.
    root_turn_id: str


current_activity: ContextVar[Activity | None] = ContextVar("turnlog_activity", default=None)


@contextmanager
def activity_scope(thread_id: str, turn_id: str, root_turn_id: str | None = None) -> Iterator[None]:
    token = current_activity.set(Activity(thread_id, turn_id, root_turn_id or turn_id))
    try:
        yield
    finally:
        current_activity.reset(token)
