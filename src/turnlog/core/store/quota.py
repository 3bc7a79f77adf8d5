"""The limit on the store's size. Each process measures the size periodically, so an admission only reads a flag."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Literal, NamedTuple

from turnlog.core.errors import StoreFull, StoreUnavailable
from turnlog.core.periodic import run_periodically
from turnlog.core.store import disk_space
from turnlog.core.store.sql import Database
from turnlog.util.units import MIB

logger = logging.getLogger(__name__)

MEASURE_EVERY_S = 5.0
WARN_AT = 0.8

Level = Literal["ok", "nearly_full", "full"]


class StorageUsage(NamedTuple):
    used_bytes: int
    max_bytes: int

    @property
    def level(self) -> Level:
        share = self.used_bytes / self.max_bytes
        return "full" if share >= 1 else "nearly_full" if share >= WARN_AT else "ok"

    def __str__(self) -> str:
        held = f"The store holds {mebibytes(self.used_bytes)} of {mebibytes(self.max_bytes)} (retention.max_bytes)."
        return {
            "ok": held,
            "nearly_full": f"{held} At the limit, new messages and uploads are refused.",
            "full": f"{held} New messages and uploads are refused until something is deleted or the limit is raised.",
        }[self.level]


def mebibytes(size_bytes: int) -> str:
    return f"{size_bytes / MIB:,.1f} MiB"


class StorageQuota:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._measuring = asyncio.Lock()
        #: As last measured, if there is a limit.
        self.usage: StorageUsage | None = None
        self.is_full = False

    def require(self) -> None:
        if self.is_full:
            raise StoreFull

    @asynccontextmanager
    async def limited_to(self, max_bytes: int) -> AsyncIterator[None]:
        self.usage = StorageUsage(0, max_bytes)
        # Measure now, or each restart would admit work before the first measurement.
        with suppress(StoreUnavailable):
            await self.measure()
        measuring = asyncio.create_task(run_periodically(self.measure, MEASURE_EVERY_S))
        try:
            yield
        finally:
            measuring.cancel()

    async def measure(self) -> None:
        # One at a time, so that an older figure never replaces a newer.
        async with self._measuring:
            if last := self.usage:
                self.usage = fill = last._replace(used_bytes=await self._db.read(disk_space.used_bytes))
                self.is_full = fill.level == "full"
                if fill.level != last.level:
                    logger.log(logging.ERROR if self.is_full else logging.WARNING, "%s", fill)

    async def measure_after_deletion(self) -> None:
        """Measure again if the store is full, so that freed space can be used at once."""
        if self.is_full:
            with suppress(StoreUnavailable):
                await self.measure()
