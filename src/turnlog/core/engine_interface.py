"""The interface of an engine, which decides where and when each thread is advanced."""

from dataclasses import dataclass
from typing import Protocol


class Waker(Protocol):
    def wake(self, thread_key: int) -> None:
        """Signal that a write may let this thread advance. A wake may be lost: a periodic sweep covers that."""


class Engine(Waker, Protocol):
    async def start(self) -> None: ...

    async def stop(self, drain_s: float) -> None:
        """Give running turns `drain_s` seconds to end, and leave the rest for another process."""


@dataclass(slots=True)
class Lease:
    """An engine's right to advance a thread. A lease with a greater fencing token takes over and blocks this one."""

    token: int
    #: A turn from before this time may have crashed an earlier process, even while the turn was starting.
    since_ms: int = 0
    #: Advance only turns that are being cancelled, which needs no model or tool.
    cancels_only: bool = False
    #: The process is about to stop, so start nothing that must not be interrupted.
    draining: bool = False


class Advance(Protocol):
    async def __call__(self, thread_key: int, lease: Lease) -> None:
        """Advance a thread until it is idle or waiting."""
