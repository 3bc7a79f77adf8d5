"""An idle timeout for a series of waits. It uses one timer for all of them, which costs less than one for each."""

import asyncio


class Watchdog:
    """Makes the `cutoff` expire once a wait has lasted `limit_s`."""

    def __init__(self, cutoff: asyncio.Timeout, limit_s: float) -> None:
        self._cutoff, self._limit_s = cutoff, limit_s
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None

    def __enter__(self) -> "Watchdog":
        self._timer = self._loop.call_later(self._limit_s, self._check)
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()

    def begin_wait(self) -> None:
        self._waiting_since = self._loop.time()

    def end_wait(self) -> None:
        self._waiting_since = None

    def cut_off(self) -> None:
        if not self._cutoff.expired():
            self._cutoff.reschedule(0)

    def _check(self) -> None:
        waited_s = 0 if self._waiting_since is None else self._loop.time() - self._waiting_since
        if waited_s < self._limit_s:
            self._timer = self._loop.call_later(self._limit_s - waited_s, self._check)
        else:
            self.cut_off()
