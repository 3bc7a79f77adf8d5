"""The retention pass. It finds what is due with reads, and changes the store in short transactions with pauses.

Each transaction checks its conditions again, so many processes may run a pass at once.

Every process makes a pass two minutes after it starts, and then hourly. Each pass advances the cutoff by at most a day,
so a wrong clock cannot empty the store. `turnlog prune` and a store's first pass trust the clock.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from turnlog.core.config.data_folder import lock_folder
from turnlog.core.config.fields import cutoff_ms
from turnlog.core.config.settings import Config
from turnlog.core.errors import StoreUnavailable
from turnlog.core.periodic import throttled
from turnlog.core.schemas.threads import ThreadClass
from turnlog.core.store import disk_space, facts, pruning, schema
from turnlog.core.store.quota import StorageUsage
from turnlog.core.store.row_types import ThreadRow
from turnlog.core.store.sql import T, Tx
from turnlog.core.store.store import Store, open_store
from turnlog.core.threads.deletion import DeletionService
from turnlog.core.tools.conditions import Expression
from turnlog.features.retention import cold_storage, expiry
from turnlog.features.retention import prunable_tables as ledgers
from turnlog.features.retention.settings import RetentionConfig
from turnlog.server.maintenance import Installation, existing_store
from turnlog.util.timestamps import now_ms
from turnlog.util.units import DAY_S

DELETIONS_PER_BATCH = 20
# The longest window of a rule's count.
COUNT_DAYS = 1
MAX_STEP_MS = DAY_S * 1000
#: The key of a stored fact: the latest time that a periodic pass has used as the present.
PRUNED_MS = "pruned_ms"

CursorT = TypeVar("CursorT")
CriteriaT = TypeVar("CriteriaT")


@dataclass(slots=True)
class PruneResult:
    """What a pass removed, or would remove in a dry run."""

    threads: Counter[ThreadClass] = field(default_factory=Counter)
    #: By the ledger's name.
    rows: Counter[str] = field(default_factory=Counter)
    cooled_events: int = 0
    returned_bytes: int = 0
    #: Free space in a SQLite file that only a rewrite can shrink.
    unreturned_bytes: int = 0


class RetentionService:
    def __init__(
        self,
        store: Store,
        config: Config,
        deletion: DeletionService,
        *,
        dry_run: bool = False,
        on_expired: Callable[[ThreadRow], object] | None = None,
    ) -> None:
        self._store, self._settings, self._deletion = store, RetentionConfig.of(config).retention, deletion
        self._dry_run, self._on_expired = dry_run, on_expired
        self._counts_by_thread = any(_counts_by_thread(rule.when) for rule in config.settings.policy if rule.when)

    async def prune_periodically(self) -> PruneResult:
        """The periodic pass. Its time advances at most a day per pass, so a clock jump cannot delete everything."""
        return await self.prune(await self._store.write(_step_towards, now_ms()))

    async def prune(self, as_of_ms: int | None = None) -> PruneResult:
        settings, now, pruned = self._settings, as_of_ms or now_ms(), PruneResult()
        before_ms: dict[ThreadClass, int] = {
            "chat": cutoff_ms(settings.chat_days, now),
            "execution": cutoff_ms(settings.execution_days, now),
        }
        if any(before_ms.values()):
            criteria = expiry.ExpiryCriteria(now, before_ms, self._counts_by_thread, self._store.extensions)
            await self._delete_threads(criteria, pruned)
        for ledger, days in (
            (ledgers.COUNTS, COUNT_DAYS),
            *(prunable for extension in self._store.extensions for prunable in extension.prunable),
            (ledgers.JOBS, settings.usage_days),
            (ledgers.CHARGES, settings.usage_days),
            (ledgers.DELETED_CALLS, settings.usage_days),
            (ledgers.AUDIT, settings.audit_days),
        ):
            if cutoff := cutoff_ms(days, now):
                await self._drop_rows(ledger, cutoff, pruned)
        if cutoff := cutoff_ms(settings.hot_days, now):
            await self._move_to_cold_storage(cutoff, pruned)
        await self._shrink(pruned)
        await self._store.quota.measure_after_deletion()
        return pruned

    async def _delete_threads(self, criteria: expiry.ExpiryCriteria, pruned: PruneResult) -> None:
        async for due in self._batches(expiry.due, 0, criteria):
            for start in range(0, len(due), DELETIONS_PER_BATCH):
                expired = due[start : start + DELETIONS_PER_BATCH]
                if not self._dry_run:
                    expired = await throttled(self._delete(expired, criteria))
                for thread in expired:
                    pruned.threads[thread.thread_class] += 1
                    if self._on_expired:
                        self._on_expired(thread)

    async def _delete(self, due: list[ThreadRow], criteria: expiry.ExpiryCriteria) -> list[ThreadRow]:
        thread_keys = [thread.thread_key for thread in due]
        expired, closed = await self._store.write_in_thread(expiry.close, thread_keys, criteria)
        if closed:
            await self._deletion.finish(closed)
        return expired

    async def _drop_rows(self, ledger: pruning.PrunableTable, before_ms: int, pruned: PruneResult) -> None:
        async for keys in self._batches(ledger.due, ledger.start, before_ms):
            if self._dry_run:
                pruned.rows[ledger.name] += len(keys)
            else:
                pruned.rows[ledger.name] += await throttled(self._store.write_in_thread(ledger.drop, keys, before_ms))

    async def _move_to_cold_storage(self, before_ms: int, pruned: PruneResult) -> None:
        async for ranges in self._batches(cold_storage.due, 0, before_ms):
            if self._dry_run:
                pruned.cooled_events += await self._store.read_in_thread(cold_storage.count, ranges)
                continue
            while ranges:
                moved, ranges = await throttled(self._store.write_in_thread(cold_storage.move_batch, ranges))
                pruned.cooled_events += moved

    async def _shrink(self, pruned: PruneResult) -> None:
        free_bytes = await self._store.read(disk_space.free_bytes)
        if not await self._store.read(disk_space.can_shrink):
            pruned.unreturned_bytes = free_bytes
        elif self._dry_run:
            pruned.returned_bytes = free_bytes
        elif free_bytes:
            # Turns also free pages, so stop at the amount that was free at the start.
            while pruned.returned_bytes < free_bytes:
                if not (returned := await throttled(self._store.write_in_thread(disk_space.shrink))):
                    break
                pruned.returned_bytes += returned
            with suppress(StoreUnavailable):  # the file then shrinks at a later checkpoint
                await self._store.db.scrub()

    async def _batches(
        self,
        due: Callable[[Tx, CursorT, CriteriaT], tuple[list[T], CursorT | None]],
        start: CursorT,
        criteria: CriteriaT,
    ) -> AsyncIterator[list[T]]:
        after: CursorT | None = start
        while after is not None:
            found, after = await throttled(self._store.read_in_thread(due, after, criteria))
            if found:
                yield found


def _step_towards(tx: Tx, now: int) -> int:
    """Advance the pass's time towards `now`. It is stored, because a wrong clock most often follows a reboot."""
    last = facts.get(tx, PRUNED_MS) or now
    step = min(now, last + MAX_STEP_MS)
    facts.put(tx, PRUNED_MS, max(last, step))
    return step


def _counts_by_thread(when: str) -> bool:
    try:
        return any(Expression(when).may_read(variable, "thread") for variable in ("counts", "totals"))
    except ValueError:
        return True  # it may, once it has been fixed


async def prune_offline(
    installation: Installation, *, dry_run: bool, on_expired: Callable[[ThreadRow], object] | None = None
) -> PruneResult:
    """Run one pass without a server."""
    async with existing_store(installation) as store:
        deletion = DeletionService(store, forget=lambda _: None)
        service = RetentionService(store, installation.config, deletion, dry_run=dry_run, on_expired=on_expired)
        return await service.prune()


async def rewrite(installation: Installation) -> tuple[int, int]:
    """Compact the store's files. Returns their size before and after."""
    async with nullcontext() if installation.location.url else lock_folder(installation.folder):
        return await asyncio.to_thread(disk_space.vacuum, installation.location)


async def storage_usage(config: Config, location: schema.Location) -> StorageUsage | None:
    """The store's size and its limit. None if there is no limit, or the store is missing or needs a migration."""
    max_bytes = RetentionConfig.of(config).retention.max_bytes
    if max_bytes is None or await asyncio.to_thread(schema.revision_of, location) < schema.REVISION:
        return None
    async with open_store(location, config.settings.limits, migrate=False) as store:
        return StorageUsage(await store.read(disk_space.used_bytes), max_bytes)
