"""What an erasure reports. It names events, and tells nothing of what they held."""

from turnlog.core.schemas.threads import Resource


class EventErasure(Resource, frozen=True):
    #: The thread's events that this request erased: the one that was named, and those that held a copy.
    seqs: list[int]
    #: How many other threads held a copy, such as forks.
    other_threads: int
