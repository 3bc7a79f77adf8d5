"""A sliding-window rate limiter in one process's memory."""

import time
from collections import OrderedDict, deque
from collections.abc import Hashable


class RateLimiter:
    """Allows each key `limit` uses in any span of `span_s`. It holds only the keys of the last span."""

    def __init__(self, limit: int, span_s: float) -> None:
        self.limit, self._span_s = limit, span_s
        self._uses: OrderedDict[Hashable, deque[float]] = OrderedDict()

    def take(self, key: Hashable) -> float:
        """0 if the use was counted, or else the seconds until one would be."""
        now = time.monotonic()
        while self._uses and next(iter(self._uses.values()))[-1] <= now - self._span_s:
            self._uses.popitem(last=False)
        uses = self._uses.setdefault(key, deque(maxlen=self.limit))
        if len(uses) == self.limit and (wait_s := uses[0] + self._span_s - now) > 0:
            return wait_s
        uses.append(now)
        self._uses.move_to_end(key)
        return 0
