"""What a tool's `reconcile` function returns."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Happened:
    """The call took effect. It completes with `result`, which is checked and masked like the tool's own."""

    result: Any = None


@dataclass(frozen=True, slots=True)
class NotHappened:
    """The other system has no trace of the call. Once `settle_s` has passed, the server runs the call again.

    Return it only if a call that took effect would certainly show. If you cannot tell, return None.

    It counts only from a check that began `settle_s` after the attempt's deadline. That deadline is stored with the
    claim, and no handler starts after it. It never counts while the handler is known to be running, as a sync one may
    be after its timeout: `settle_s` then counts from its end, and if it returns, that is the call's result. An
    `idempotent` tool does not wait for `settle_s`. After 3 reruns the call ends `unavailable`.

    A process that has seen the attempt times the wait on a monotonic clock. One that starts after the system clock
    jumped ahead cannot know, and waits that much less.
    """
