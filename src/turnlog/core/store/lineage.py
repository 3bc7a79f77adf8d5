"""Records which thread a line of forks began with, so that forks stay related when those between them are deleted."""

from sqlalchemy import func, select, update

from turnlog.core.log.events import EventData, ThreadForked
from turnlog.core.store.rows import EventPosition
from turnlog.core.store.sql import Tx, given, matching
from turnlog.core.store.tables import steps, threads

_ROOT = threads.alias()
# A step's thread counts as part of the thread that it worked for, and is deleted with it.
_OF_SOURCE = (
    select(func.coalesce(_ROOT.c.lineage, _ROOT.c.thread_key))
    .outerjoin_from(threads, steps, steps.c.thread_key == threads.c.thread_key)
    .join(_ROOT, _ROOT.c.thread_key == func.coalesce(steps.c.root_thread_key, threads.c.thread_key))
    .where(matching(threads, "org_id", "user_id", "thread_id"))
)
_SET = update(threads).where(matching(threads, "thread_key")).values(given("lineage"))


def note(tx: Tx, at: EventPosition, event: EventData) -> None:
    if isinstance(event, ThreadForked) and not at.is_copy:
        fork = at.thread
        lineage = tx.value(_OF_SOURCE, org_id=fork.org_id, user_id=fork.user_id, thread_id=event.from_thread_id)
        tx.run(_SET, thread_key=fork.thread_key, lineage=lineage)
