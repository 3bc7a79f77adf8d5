"""What the running task is working on, for logs and traces. It passes to the tasks and threads that it starts."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Activity(NamedTuple):
    thread_id: str
    turn_id: str
    #: The turn whose trace this one is part of: itself, unless another turn started it.
    root_turn_id: str


current_activity: ContextVar[Activity | None] = ContextVar("turnlog_activity", default=None)


@contextmanager
def working_on(thread_id: str, turn_id: str, root_turn_id: str | None = None) -> Iterator[None]:
    token = current_activity.set(Activity(thread_id, turn_id, root_turn_id or turn_id))
    try:
        yield
    finally:
        current_activity.reset(token)
