"""`advance`, the function that an engine calls to run a thread. It is safe to call at any time, and repeatedly."""

import logging

from turnlog.core.engine_interface import Lease
from turnlog.core.errors import StoreDamaged, StoreUnavailable
from turnlog.core.log.codec import NewerDataError
from turnlog.core.log_context import activity_scope
from turnlog.core.runner.deps import RunnerDeps
from turnlog.core.runner.loop import TurnLoop
from turnlog.core.store.store import Store
from turnlog.core.store.turn_commits import Fenced, Outdated, end_damaged, thread_status
from turnlog.core.store.turn_writer import TurnWriter, open_turn_writer

logger = logging.getLogger(__name__)


async def advance(store: Store, deps: RunnerDeps, thread_key: int, lease: Lease) -> None:
    """Run the thread's turns in order, until it is idle, is waiting, or is taken over by another runner."""
    broken_turn_id = None
    try:
        while not lease.draining:
            turn_id = None
            try:
                async with open_turn_writer(store, thread_key, lease) as writer:
                    if writer is None:
                        return
                    turn_id = writer.state.turn_id
                    with activity_scope(writer.thread_id, turn_id, writer.root.turn_id):
                        broken_turn_id = await _run(deps, writer, broken_turn_id)
            except StoreDamaged as damage:
                if not await store.write(end_damaged, thread_key, lease, turn_id, damage):
                    return
    except Fenced:
        logger.info("thread %d was taken over or deleted", thread_key)


async def _run(deps: RunnerDeps, writer: TurnWriter, broken_turn_id: str | None) -> str | None:
    """Run one turn. Returns its id if it raised an unexpected error."""
    loop, turn_id = TurnLoop(deps, writer), writer.state.turn_id
    try:
        if turn_id == broken_turn_id:
            await loop.fail("internal_error", "The server had an unexpected error. See its log, and try again.")
        else:
            await loop.run()
    except Outdated:
        return None  # it is read again
    except (StoreUnavailable, Fenced, NewerDataError, StoreDamaged):
        raise
    except Exception:
        # A runner that was frozen while its thread was deleted finds data missing, which is not an error.
        hold = await writer.store.read(thread_status, writer.thread_key)
        if hold is None or hold.fence > writer.lease.token:
            raise Fenced from None
        if turn_id == broken_turn_id:
            raise
        # The state in memory may be ahead of the log now, so the turn is read again before it is failed.
        logger.exception("turn %s failed", turn_id)
        return turn_id
    return None
