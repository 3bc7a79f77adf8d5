"""A turn in the hands of its runner: the state, and the only way to add to it.

`stage` notes a fact, which shares the next commit. `commit` takes decisions, such as to start a call or
to end the turn, and stores them only if nobody has steered, cancelled or decided since the state was last seen.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from turnlog.core.engine import Lease
from turnlog.core.errors import StoreUnavailable
from turnlog.core.log.codec import Served
from turnlog.core.log.events import (
    AssistantMessage,
    CallResult,
    CancelRequested,
    ContextSummarised,
    EventData,
    ToolCallWaiting,
    TurnPaused,
    TurnWaiting,
)
from turnlog.core.log.turn_config import Root
from turnlog.core.store import turn_commits
from turnlog.core.store.feed import Channel, DraftWriter
from turnlog.core.store.sql import T, Work
from turnlog.core.store.store import Store

logger = logging.getLogger(__name__)

PROGRESS = (AssistantMessage, ContextSummarised, CallResult, ToolCallWaiting)
# So much of a turn's working time can be forgotten in a crash.
TALLY_EVERY_MS = 500

# A result in hand is worth waiting for: were it dropped, its call's outcome would be unknown.
RETRY_PAUSES_S = (0.1, 0.2, 0.5, 1, 2, 3)
TRIES_ONCE_CANCELLED = 25


class Interrupted(Exception):
    """The turn was cancelled, or the time ran out."""


class TurnWriter:
    def __init__(self, store: Store, channel: Channel, lease: Lease, taken: turn_commits.Taken) -> None:
        self.store, self.lease, self.state = store, lease, taken.state
        self.thread_key, self.thread_id = taken.turn.thread_key, taken.turn.thread_id
        self.root = self.state.command.root or Root(thread_key=self.thread_key, turn_id=self.state.turn_id)
        # Counts this one. Progress sets it to zero, so it tells how often the turn died at one point.
        self.attempts = taken.turn.attempts or int(not taken.state.started)
        self._channel, self._seen_seq = channel, taken.turn.tip
        self._began_at = time.monotonic() - taken.turn.worked_ms / 1000
        step = self.state.command.step
        self._deadline_at = self._began_at + (step.deadline_s if step else store.limits.turn_s)
        self._stored_tally = turn_commits.Tally(taken.turn.attempts, taken.turn.worked_ms)
        self._staged: list[EventData] = []
        self._proposed: list[EventData] = []
        #: The call that money has been set aside for, and that has yet to be claimed.
        self.reserved_call_id: str | None = None
        self._blobs: list[turn_commits.Blob] = []
        self._committing = asyncio.Lock()
        self._cancelled = asyncio.get_running_loop().create_future()
        if self.state.cancel:
            self._note_cancel()

    @property
    def remaining_s(self) -> float:
        """Of the turn's working time. Time queued, waiting or without a process does not count."""
        return self._deadline_at - time.monotonic()

    @property
    def cancelled(self) -> bool:
        """True a moment before the state shows it."""
        return self._cancelled.done()

    def stage(self, event: EventData) -> None:
        assert not self._proposed, "it would be stored before the proposal"
        self.state.apply(event)
        self._staged.append(event)
        if isinstance(event, PROGRESS):
            self.attempts = 0

    def attach(self, blob: turn_commits.Blob) -> None:
        """Store this with the next commit."""
        self._blobs.append(blob)

    def propose(self, event: EventData) -> None:
        """A decision that shares the next commit, and is forgotten if that is not accepted."""
        self._proposed.append(event)

    async def commit(self, *decided: EventData, still_right: Work[bool] | None = None) -> bool:
        """Store what is staged, and learn what others wrote. False if `decided` must be thought over."""
        return (await self._commit(decided, still_right, None)).accepted

    async def commit_with(self, work: Work[T]) -> T | None:
        """The same, for a decision that is no event. None if the work was not done."""
        outcome: T | None = (await self._commit((), None, work)).outcome
        return outcome

    async def flush(self) -> bool:
        """Commit if anything is staged or may be new. False if the state changed by that."""
        if self._staged or self._proposed or self._blobs or self._channel.tip > self._seen_seq:
            return await self.commit()
        return True

    async def write_aside(self, work: Callable[..., object], *args: Any) -> None:
        """A write that is not worth losing a call's result for."""
        with suppress(StoreUnavailable):
            await self.store.write(work, *args)

    def draft(self, message_id: str) -> DraftWriter:
        return DraftWriter(self._channel, self.state.turn_id, self._seen_seq, message_id)

    def until_cancelled(self, work: Coroutine[Any, Any, T], timeout_s: float) -> Coroutine[Any, Any, T]:
        """The work's result. Raises Interrupted without waiting for work that is slow to stop."""
        return _race(work, timeout_s, self._cancelled)

    def until_timeout(self, work: Coroutine[Any, Any, T], timeout_s: float) -> Coroutine[Any, Any, T]:
        """The same, for work that a cancel must not cut off."""
        return _race(work, timeout_s, None)

    def hear(self, events: list[Served]) -> None:
        if any(event.type == CancelRequested.type and event.turn_id == self.state.turn_id for event in events):
            self._note_cancel()

    async def _commit(
        self, decided: Sequence[EventData], still_right: Work[bool] | None, then: Work[Any] | None
    ) -> turn_commits.Committed:
        async with self._committing:
            change = turn_commits.Commit(
                self.thread_key,
                self.state.turn_id,
                self.lease.token,
                self._seen_seq,
                self._staged,
                [*self._proposed, *decided],
                still_right,
                then,
                self._blobs,
                self._tally_to_store(waits=bool(decided) and isinstance(decided[-1], (TurnWaiting, TurnPaused))),
            )
            self._staged, self._proposed, self._blobs = [], [], []
            committed = await self._write(change)
            self._seen_seq, self._stored_tally = committed.tip, change.tally or self._stored_tally
            for event in change.decided if committed.accepted else committed.news:
                self.state.apply(event)
            if self.state.cancel:
                self._note_cancel()
            return committed

    def _tally_to_store(self, *, waits: bool) -> turn_commits.Tally | None:
        attempts, worked_ms = 0 if waits else self.attempts, int((time.monotonic() - self._began_at) * 1000)
        stored = self._stored_tally
        is_due = waits or attempts != stored.attempts or worked_ms >= stored.worked_ms + TALLY_EVERY_MS
        return turn_commits.Tally(attempts, worked_ms) if is_due else None

    async def _write(self, change: turn_commits.Commit) -> turn_commits.Committed:
        failures = 0
        while True:
            tried_at = time.monotonic()
            try:
                return await self.store.write(turn_commits.commit, change)
            except StoreUnavailable as error:
                # A cancel was stored and this is not, so it may be too large for the room that is left.
                if self.cancelled and failures >= TRIES_ONCE_CANCELLED:
                    raise
                if failures == 0:
                    logger.warning("turn %s waits until the store is back: %s", change.turn_id, error.cause)
            # If it was stored after all, the next try finds that out and adds nothing.
            await asyncio.sleep(RETRY_PAUSES_S[min(failures, len(RETRY_PAUSES_S) - 1)])
            failures += 1
            # An outage is not the turn's working time.
            lost_s = time.monotonic() - tried_at
            self._began_at, self._deadline_at = self._began_at + lost_s, self._deadline_at + lost_s

    def _note_cancel(self) -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(None)


async def _race(work: Coroutine[Any, Any, T], timeout_s: float, signal: asyncio.Future[None] | None) -> T:
    """Written out, since a turn waits here often and `asyncio.wait` costs far more."""
    loop = asyncio.get_running_loop()
    task, is_over = loop.create_task(work), loop.create_future()

    def end(_: object = None) -> None:
        if not is_over.done():
            is_over.set_result(None)

    timer = loop.call_later(timeout_s, end)
    task.add_done_callback(end)
    if signal:
        signal.add_done_callback(end)
    try:
        await is_over
    finally:
        timer.cancel()
        if signal:
            signal.remove_done_callback(end)
        if abandoned := task.cancel():
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
    if abandoned:
        raise Interrupted
    if task.cancelled():
        # Passed on as it is, this would read as the runner's own cancellation.
        raise RuntimeError("the work raised CancelledError")
    return task.result()


@asynccontextmanager
async def open_turn_writer(store: Store, thread_key: int, lease: Lease) -> AsyncIterator[TurnWriter | None]:
    """The thread's active turn, or None if it has none that can move."""
    with store.feed.channel(thread_key) as channel:
        taken = await store.read(turn_commits.peek, thread_key)
        if taken and lease.cancels_only and not taken.state.cancel:
            taken = None
        # A turn queued under this process needs no commit of its own here: the one that starts it is fenced.
        if taken and taken.can_move and (taken.state.started or taken.turn.created_ms < lease.since_ms):
            taken = await store.write(turn_commits.take_over, thread_key, lease.token)
        if taken is None or taken.turn.status == "waiting":
            yield None
            return
        writer = TurnWriter(store, channel, lease, taken)
        channel.listeners.append(writer.hear)
        try:
            yield writer
        finally:
            channel.listeners.remove(writer.hear)
            if channel.draft and not channel.draft.is_remote:
                channel.discard(channel.draft)
