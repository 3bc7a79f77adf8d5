"""Limits the concurrent requests to a model. Waiting users are served round-robin, so no user starves another."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from turnlog.core.identity.caller import Caller

_User = tuple[str, str]


class FairSemaphore:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._taken = 0
        # In the order in which the users are served. No queue in it is empty.
        self._waiting: dict[_User, deque[asyncio.Future[None]]] = {}

    @property
    def is_full(self) -> bool:
        return self._taken == self._limit

    def hold(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self._limit is None else self._hold((caller.org_id, caller.user_id))

    @asynccontextmanager
    async def _hold(self, user: _User) -> AsyncIterator[None]:
        if self.is_full:
            await self._wait(user)
        else:
            self._taken += 1
        try:
            yield
        finally:
            self._release()

    async def _wait(self, user: _User) -> None:
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        queue = self._waiting.setdefault(user, deque())
        queue.append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                # The slot came in the same instant as the cancellation.
                self._release()
            elif granted in queue:
                queue.remove(granted)
                if not queue:
                    del self._waiting[user]
            raise

    def _release(self) -> None:
        """Give the slot directly to the next waiter, so that a new request cannot take it first."""
        while self._waiting:
            user = next(iter(self._waiting))
            queue = self._waiting.pop(user)
            granted = queue.popleft()
            if queue:
                self._waiting[user] = queue
            if not granted.cancelled():
                granted.set_result(None)
                return
        self._taken -= 1
