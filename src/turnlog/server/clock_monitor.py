"""Detects that the system clock was set back, and repairs the stored times.

The first check always repairs, because the clock may have been set back before this process started.
"""

import logging
import time

from turnlog.core.store import timers
from turnlog.core.store.store import Store

logger = logging.getLogger(__name__)


class ClockMonitor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._offset_s = _offset_s()
        self._needs_repair = True

    async def repair_rollback(self) -> None:
        before_s, self._offset_s = self._offset_s, _offset_s()
        if abs(jump_s := self._offset_s - before_s) * 1000 > timers.CLOCK_SKEW_MS:
            logger.warning("the clock has jumped by %+.0f s", jump_s)
            self._needs_repair |= jump_s < 0
        if self._needs_repair:
            await timers.repair_after_clock_rollback(self._store)
            self._needs_repair = False


def _offset_s() -> float:
    return time.time() - time.monotonic()
