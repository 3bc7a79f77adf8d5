"""Notices that the machine's clock was set back, which it may also have been before this process started."""

import logging
import time

from turnlog.core.store import clock_rollback
from turnlog.core.store.store import Store

logger = logging.getLogger(__name__)


class ClockWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._offset_s = _offset_s()
        self._may_be_back = True

    async def mend_setback(self) -> None:
        before_s, self._offset_s = self._offset_s, _offset_s()
        if abs(jump_s := self._offset_s - before_s) * 1000 > clock_rollback.SLACK_MS:
            logger.warning("the clock has jumped by %+.0f s", jump_s)
            self._may_be_back |= jump_s < 0
        if self._may_be_back:
            await clock_rollback.mend(self._store)
            self._may_be_back = False


def _offset_s() -> float:
    return time.time() - time.monotonic()
