"""Reads a caller's turns as folded states, stored or live. A thread that does not exist yet reads as empty."""

import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from turnlog.core.errors import ResourceNotFound, StoreDamaged, StoreUnavailable
from turnlog.core.identifiers import require_valid_id
from turnlog.core.identity.caller import Caller
from turnlog.core.log.codec import ServedEvent
from turnlog.core.log.state import TurnState
from turnlog.core.store import folded_turns, history, turns
from turnlog.core.store.follow import Batch, follow
from turnlog.core.store.row_types import TurnRow
from turnlog.core.store.store import Store
from turnlog.core.threads.visibility import VisibilityFilter

logger = logging.getLogger(__name__)


def waits_for_person(turn: TurnState) -> bool:
    """Whether the turn needs an input. One that waits for steps, a job or a model resumes by itself."""
    return turn.waiting and not turn.cancel and bool(turn.pending_inputs)


class LiveTurn:
    """One turn's state, kept current while `changes` is being read."""

    def __init__(self, store: Store, row: TurnRow, turn: TurnState, visibility: VisibilityFilter) -> None:
        self.turn = visibility.state(turn)
        #: The turn's ancestors, oldest first, once `read_earlier` has been called.
        self.earlier: list[TurnState] = []
        #: The turn continues but cannot be followed: the server is stopping, the store failed, or the turn is blocked.
        self.cut_off = False
        self._follows_earlier = False
        self._store, self._row, self._seq, self._visibility = store, row, row.tip, visibility

    @property
    def is_ended_or_waiting(self) -> bool:
        return self.turn.end is not None or waits_for_person(self.turn)

    async def read_earlier(self) -> None:
        place = self._row.thread_key, self.turn.opening.parent_turn_id
        self.earlier = await self._store.read_in_thread(
            lambda tx: [self._visibility.state(turn) for turn in folded_turns.branch(tx, *place)]
        )
        self._follows_earlier = True

    async def changes(self) -> AsyncGenerator[Batch]:
        """Yields an empty batch, then each batch after folding it, until `is_ended_or_waiting` or `cut_off`."""
        yield []
        if self.is_ended_or_waiting:
            return
        try:
            async with aclosing(self._visibility.stream(follow(self._store, self._row, self._seq))) as batches:
                async for batch in batches:
                    await self._fold(batch)
                    yield batch
                    if self.is_ended_or_waiting:
                        return
                    if not batch and await self._is_blocked():
                        break
        except StoreUnavailable as error:
            logger.warning("a stream was closed: %s", error.cause)
        except StoreDamaged as error:
            logger.warning("a stream was closed: %s", error.what)
        self.cut_off = True
        yield []

    async def _is_blocked(self) -> bool:
        """Whether the turn is queued behind one that waits for a person, who may be the reader of this stream."""
        active = None if self.turn.started else await self._store.read(turns.active, self._row.thread_key)
        return await _is_waiting_for_person(self._store, active)

    async def _fold(self, batch: Batch) -> None:
        through = max((item.seq for item in batch if isinstance(item, ServedEvent)), default=None)
        if through is None:
            return
        # Read again, since the served form of an event may be truncated.
        row, parent_turn_id = self._row, self.turn.opening.parent_turn_id
        for _, event in await self._store.read(history.turn_events, row.thread_key, row.turn_id, self._seq, through):
            self.turn.apply(self._visibility.event(event))
        self._seq = through
        if self.turn.echoes:
            for decision in await self._store.read(folded_turns.pending_echoes, self.turn):
                self.turn.apply(decision)
        has_moved = self._follows_earlier and self.turn.opening.parent_turn_id != parent_turn_id
        if has_moved or any(turn.end is None for turn in self.earlier):
            await self.read_earlier()


class TurnStateService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def watch(self, caller: Caller, thread_id: str, turn_id: str) -> LiveTurn:
        row, turn = await self._store.read_in_thread(
            folded_turns.current_turn, caller, require_valid_id("turn", turn_id)
        )
        if row.thread_id != thread_id:
            raise ResourceNotFound("turn", turn_id)
        return LiveTurn(self._store, row, turn, VisibilityFilter.of_decider(caller))

    async def newest_branch(self, caller: Caller, thread_id: str) -> list[TurnState]:
        """The thread's newest turn and its ancestors, oldest first."""
        with suppress(ResourceNotFound):
            visibility, valid_id = VisibilityFilter.of_decider(caller), require_valid_id("thread", thread_id)
            return await self._store.read_in_thread(
                lambda tx: [visibility.state(turn) for turn in folded_turns.newest_branch(tx, caller, valid_id)]
            )
        return []

    async def newest_turn_id(self, caller: Caller, thread_id: str) -> str | None:
        with suppress(ResourceNotFound):
            return await self._store.read(folded_turns.newest_turn_id, caller, require_valid_id("thread", thread_id))
        return None

    async def active_turn(self, caller: Caller, thread_id: str) -> TurnRow | None:
        with suppress(ResourceNotFound):
            return await self._store.read(folded_turns.active_turn, caller, require_valid_id("thread", thread_id))
        return None

    async def turn_id_waiting_for_person(self, caller: Caller, thread_id: str) -> str | None:
        active = await self.active_turn(caller, thread_id)
        return active.turn_id if active and await _is_waiting_for_person(self._store, active) else None

    async def turn_id_with_key(self, caller: Caller, thread_id: str, key: str) -> str | None:
        with suppress(ResourceNotFound):
            return await self._store.read(
                folded_turns.turn_id_with_key, caller, require_valid_id("thread", thread_id), key
            )
        return None


async def _is_waiting_for_person(store: Store, active: TurnRow | None) -> bool:
    if active is None or active.status != "waiting":
        return False
    return waits_for_person(await store.read_in_thread(folded_turns.current_state, active))
