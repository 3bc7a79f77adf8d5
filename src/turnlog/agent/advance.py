"""The one function that moves a thread forward. It may be called at any time, and any number of times."""

import logging

from turnlog.agent.loop import TurnLoop
from turnlog.agent.parts import Parts
from turnlog.domain.activity import working_on
from turnlog.domain.errors import Damaged, StoreUnavailable
from turnlog.domain.waker import Lease
from turnlog.log.codec import NewerData
from turnlog.store.journal import Journal, open_journal
from turnlog.store.running import Fenced, Outdated, end_damaged, hold_on
from turnlog.store.store import Store

logger = logging.getLogger(__name__)


async def advance(store: Store, parts: Parts, thread_key: int, lease: Lease) -> None:
    """Run the thread's turns in order, until it is idle, waits, or belongs to someone else."""
    broken_turn_id = None
    try:
        while not lease.draining:
            turn_id = None
            try:
                async with open_journal(store, thread_key, lease) as journal:
                    if journal is None:
                        return
                    turn_id = journal.state.turn_id
                    with working_on(journal.thread_id, turn_id, journal.root.turn_id):
                        broken_turn_id = await _run(parts, journal, broken_turn_id)
            except Damaged as damage:
                if not await store.write(end_damaged, thread_key, lease, turn_id, damage):
                    return
    except Fenced:
        logger.info("thread %d was taken over or deleted", thread_key)


async def _run(parts: Parts, journal: Journal, broken_turn_id: str | None) -> str | None:
    """Returns the turn's id if it met an unexpected error."""
    loop, turn_id = TurnLoop(parts, journal), journal.state.turn_id
    try:
        if turn_id == broken_turn_id:
            await loop.fail("internal_error", "The server met an unexpected error. See its log, and try again.")
        else:
            await loop.run()
    except Outdated:
        return None  # it is read again
    except (StoreUnavailable, Fenced, NewerData, Damaged):
        raise
    except Exception:
        # A runner that thaws after its thread was deleted finds things missing, which is no error.
        hold = await journal.store.read(hold_on, journal.thread_key)
        if hold is None or hold.fence > journal.lease.token:
            raise Fenced from None
        if turn_id == broken_turn_id:
            raise
        # The state in hand may be ahead of the log now, so the turn is read again before it is failed.
        logger.exception("turn %s failed", turn_id)
        return turn_id
    return None
