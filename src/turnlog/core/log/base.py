"""What all events' `data` has in common.

The fields named in `private` are stored beside the event and never served. Those in `content` may be
cut from the served form to make it fit. A field at its default is left out.
"""

from typing import ClassVar

from pydantic import BaseModel


class EventData(BaseModel, frozen=True):
    type: ClassVar[str]
    private: ClassVar[set[str]] = set()
    content: ClassVar[tuple[str, ...]] = ()

    #: A tombstone: the content was erased on request, and the structure is as it was.
    erased: bool = False


class BrokenLog(Exception):
    """The events break a rule of the log."""
