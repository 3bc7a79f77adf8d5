"""Reserves before each call that costs money, in one transaction for all of its limits.

A call that only others' reservations stand in the way of waits for them, in the order of arrival.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import NamedTuple
from weakref import WeakValueDictionary

from turnlog.core.budget.limits import Blocked, Granted, Limit, Need, RunningLow, Short
from turnlog.core.budget.reservation import Claim, payer_of, rooms_for_work
from turnlog.core.config.settings import BudgetSettings
from turnlog.core.errors import NotFound
from turnlog.core.log.events import UserMessage
from turnlog.core.log.turn_config import Share, TurnConfig
from turnlog.core.store import history, turns
from turnlog.core.store.budget.reservations import Scope
from turnlog.core.store.sql import Tx
from turnlog.core.store.turn_writer import Interrupted, TurnWriter
from turnlog.util.units import nano_usd

# Another process may be the one that settles, so the first in line asks the store.
POLL_S = 0.05
# The share of its time that a turn waits for money. The rest is for an answer from what it has found.
PATIENCE = 0.5


class Gate(NamedTuple):
    """Something else that a call must wait for, such as a place at its model. No money is held while it does."""

    is_busy: Callable[[], bool] = lambda: False
    enter: Callable[[], AbstractAsyncContextManager[None]] = nullcontext


OPEN = Gate()


class Budget:
    def __init__(self, settings: BudgetSettings) -> None:
        self.tool_nano_usd = nano_usd(settings.tool_usd)
        self._turn = Limit("turn", "budget.turn_usd", nano_usd(settings.turn_usd))
        self._tokens = Limit("turn_tokens", "budget.unpriced_turn_tokens", settings.unpriced_turn_tokens)
        daily: list[tuple[Scope, float | None]] = [("user", settings.user_day_usd), ("org", settings.org_day_usd)]
        self._daily = [
            Limit(scope, f"budget.{scope}_day_usd", nano_usd(usd)) for scope, usd in daily if usd is not None
        ]
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def reserve(
        self, writer: TurnWriter, need: Need, authenticator: Gate = OPEN
    ) -> AsyncIterator[Granted | Short | RunningLow | None]:
        """Commits the journal with it. None if the turn has news, or is out of time, and must think again."""
        claim = Claim(writer, need, [*await self._in_money(writer), *([] if need.quote else [self._tokens])])
        # Whoever is in line may be waiting for this turn's root, which waits for this turn.
        blocker = None if claim.has_root else self._first_line_for(claim)
        if not (blocker or authenticator.is_busy()):
            async with authenticator.enter():
                first = await writer.commit_with(claim.reserve)
                if not isinstance(first, Blocked):
                    yield first
                    return
            blocker = first.limit
        async with AsyncExitStack() as place:
            try:
                outcome = await self._wait_for_room(writer, claim, blocker, authenticator, place)
            except Interrupted:
                outcome = None
            yield outcome

    async def left_for_steps(self, writer: TurnWriter) -> Share:
        """What the turn may still spend, less what is kept for its answer."""
        limits = [*await self._in_money(writer), self._tokens]
        rooms = await writer.store.read(rooms_for_work, payer_of(writer), limits)
        return Share(nano_usd=min(rooms[:-1]), tokens=rooms[-1])

    async def _wait_for_room(
        self, writer: TurnWriter, claim: Claim, blocker: Limit | None, authenticator: Gate, place: AsyncExitStack
    ) -> Granted | Short | RunningLow | None:
        give_up_at = time.monotonic() + writer.remaining_s * PATIENCE
        if not await claim.drop_stale():
            return None
        while True:
            if (blocker or authenticator.is_busy()) and not await writer.flush():
                return None
            async with AsyncExitStack() as in_line:
                if blocker:
                    try:
                        waiting = self._wait_in_line(claim, blocker, in_line)
                        next_blocker = await writer.until_cancelled(waiting, give_up_at - time.monotonic())
                    except Interrupted:
                        return None if writer.cancelled else Short(blocker)
                    if blocker := next_blocker:
                        continue
                if authenticator.is_busy():
                    await in_line.aclose()
                entering = place.enter_async_context(authenticator.enter())
                await (writer.until_cancelled(entering, writer.remaining_s) if authenticator.is_busy() else entering)
                outcome = await writer.commit_with(claim.reserve)
            if not isinstance(outcome, Blocked):
                return outcome
            blocker = outcome.limit
            await place.aclose()

    def _first_line_for(self, claim: Claim) -> Limit | None:
        return next((limit for limit in claim.limits if claim.key(limit) in self._lines), None) if self._lines else None

    async def _wait_in_line(self, claim: Claim, limit: Limit, in_line: AsyncExitStack) -> Limit | None:
        """Until that limit is out of the way. Returns the next that is in it."""
        if not claim.has_root:
            await in_line.enter_async_context(self._lines.setdefault(claim.key(limit), asyncio.Lock()))
        while (blocker := await claim.blocker()) == limit:  # noqa: ASYNC110
            await asyncio.sleep(POLL_S)
        return blocker

    async def _in_money(self, writer: TurnWriter) -> list[Limit]:
        command, turn = writer.state.command, self._turn
        if command.root:
            roots = await writer.store.read(_command_of, command.root.turn_id)
            command = roots or command
        if (profile := command.profile) and profile.turn_nano_usd is not None and profile.turn_nano_usd < turn.amount:
            turn = Limit("turn", f"profiles.{profile.name}.turn_usd", profile.turn_nano_usd)
        return [turn, *self._daily]


def _command_of(tx: Tx, turn_id: str) -> TurnConfig | None:
    try:
        turn = turns.get(tx, turn_id)
    except NotFound:
        return None
    opening = history.event_at(tx, turn.thread_key, turn.first_seq)
    return opening.command if isinstance(opening, UserMessage) else None
