"""The narrow interface between an engine and the rest."""

from dataclasses import dataclass
from typing import Protocol


class Waker(Protocol):
    def wake(self, thread_key: int) -> None:
        """Something was written that may let this thread move. A poke may be lost: a sweep makes up for it."""


class Engine(Waker, Protocol):
    async def start(self) -> None: ...

    async def stop(self, drain_s: float) -> None:
        """Give the running turns a moment to end, and leave the rest for another process."""


@dataclass(slots=True)
class Lease:
    """An engine's right to move a thread. A greater token takes the thread over and shuts this one out."""

    token: int
    #: A turn from before this time may have killed an earlier process even as it was starting.
    since_ms: int = 0
    #: Move only turns that are being cancelled, which needs neither a model nor a tool.
    cancels_only: bool = False
    #: The process is about to stop: begin nothing that would suffer from being cut off.
    draining: bool = False


class Advance(Protocol):
    async def __call__(self, thread_key: int, lease: Lease) -> None:
        """Move a thread forward until it is idle or waits."""
