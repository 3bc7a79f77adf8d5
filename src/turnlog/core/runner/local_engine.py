"""The default engine: one asyncio task for each thread that can move, in the process that holds the store's lock.

Other processes on a PostgreSQL store stand by. They pass their pokes on, and the first to get the lock takes over.
"""

import asyncio
import contextvars
import logging
from contextlib import suppress

from turnlog.core.engine import Advance, Lease
from turnlog.core.errors import StoreUnavailable
from turnlog.core.periodic import repeat
from turnlog.core.store import paused_turns, turn_commits
from turnlog.core.store.calls import decisions
from turnlog.core.store.store import Store
from turnlog.util.ids import now_ms

logger = logging.getLogger(__name__)

TICK_S = 0.5
SWEEP_S = 5.0
REST_AFTER_ERROR_S = 60.0
HEAD_START_S = 2.0


class LocalEngine:
    def __init__(self, store: Store, advance: Advance, *, cancels_only: bool = False) -> None:
        self._store, self._advance, self._cancels_only = store, advance, cancels_only
        self._lease = Lease(token=0, draining=True)
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._poked: set[int] = set()
        self._slots = asyncio.Semaphore(store.limits.running_turns)
        self._chores: list[asyncio.Task[None]] = []
        self._saw_outage = self._has_own_news = False
        # A turn must not inherit the context of whichever request happened to poke its thread.
        self._context = contextvars.copy_context()

    async def start(self) -> None:
        await self._keep_charge()
        self._store.waker = self
        if self._store.relay:
            self._store.relay.on_wake = self._run
        self._chores = [asyncio.create_task(repeat(*chore)) for chore in ((self._tick, TICK_S), (self._sweep, SWEEP_S))]

    async def stop(self, drain_s: float) -> None:
        """Give the running turns a moment to end, and leave the rest for the next process."""
        self._lease.draining = True
        for chore in self._chores:
            chore.cancel()
        if self._tasks:
            await self._drain(drain_s)
        await self._store.db.yield_sole_use()

    def wake(self, thread_key: int) -> None:
        self._has_own_news = True
        if not self._lease.draining:
            self._run(thread_key)
        elif self._store.relay:
            self._store.relay.wake(thread_key)

    async def _drain(self, drain_s: float) -> None:
        # A silent holder loses the lock, and its successor would cut off the sends that we are waiting for.
        holding_on = asyncio.create_task(repeat(self._store.db.has_sole_use, TICK_S))
        try:
            _, unfinished = await asyncio.wait(self._tasks.values(), timeout=drain_s)
        finally:
            holding_on.cancel()
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        with suppress(StoreUnavailable):
            await self._store.write(turn_commits.reset_crash_counts, self._lease.token)

    def _run(self, thread_key: int) -> None:
        if not self._lease.draining:
            self._poked.add(thread_key)
            if thread_key not in self._tasks:
                self._tasks[thread_key] = asyncio.create_task(self._drive(thread_key), context=self._context.copy())

    async def _drive(self, thread_key: int) -> None:
        try:
            while thread_key in self._poked and not self._lease.draining:
                self._poked.remove(thread_key)
                async with self._slots:
                    await self._advance(thread_key, self._lease)
        except StoreUnavailable as error:
            logger.warning("thread %d is paused until the store is back: %s", thread_key, error.cause)
        except Exception:
            logger.exception("thread %d cannot be run, and is left as it is", thread_key)
            await asyncio.sleep(REST_AFTER_ERROR_S)
        finally:
            del self._tasks[thread_key]
            self._poked.discard(thread_key)

    async def _tick(self) -> None:
        await (self._borrow_charge() if self._cancels_only and self._store.relay else self._keep_charge())
        if not self._lease.draining:
            await paused_turns.resume_due(self._store)

    async def _sweep(self) -> None:
        for thread in [] if self._lease.draining else await self._store.read(turn_commits.runnable):
            if thread.thread_key not in self._tasks:
                self._run(thread.thread_key)

    async def _keep_charge(self) -> None:
        """Without the lock, begin nothing. Turns in hand go on, for as long as the fence lets them."""
        store = self._store
        if not self._lease.draining and await store.db.has_sole_use():
            return
        self._lease.draining = True
        if await self._claim():
            token = await store.write(turn_commits.next_token)
            # After a freeze the lock may be another's, whom this newer token would shut out of threads for good.
            if not await store.db.has_sole_use():
                return
            # A call that another process held open cannot go on here.
            await store.write(decisions.expire_held)
            self._lease = Lease(token, now_ms(), self._cancels_only)
            await self._sweep()

    async def _borrow_charge(self) -> None:
        """A process that runs no turns needs the lock only to end those that it cancels while no server is up."""
        if self._has_own_news:
            self._has_own_news = False
            await self._keep_charge()
        elif not self._tasks:
            self._lease.draining = True
            await self._store.db.yield_sole_use()

    async def _claim(self) -> bool:
        """An outage frees the lock. Whoever still has turns in hand should get it back, and so the others wait."""
        try:
            if self._saw_outage and not self._tasks:
                await self._store.read(turn_commits.store_id)  # the wait counts from the store's return
                await asyncio.sleep(HEAD_START_S)
            self._saw_outage = False
            return await self._store.db.claim_sole_use()
        except StoreUnavailable:
            self._saw_outage = True
            raise
