"""The API's resource for an erasure, shared by the routes and the client."""

from turnlog.core.schemas.threads import Resource


class EventErasure(Resource, frozen=True):
    """The result of erasing an event. It identifies events, and reveals none of their content."""

    #: The thread's events that this request erased: the one that was named, and those that held a copy.
    seqs: list[int]
    #: How many other threads held a copy, such as forks.
    other_threads: int
