"""The checksum of a stored event, and the reporting of content that fails its check."""

import logging
from functools import lru_cache
from zlib import crc32

from turnlog.domain.errors import Damaged

logger = logging.getLogger(__name__)


def of_event(
    thread_key: int,
    seq: int,
    turn_id: str | None,
    kind: str,
    overflow_id: str | None,
    body: bytes,
    private: bytes | None,
) -> int:
    """The CRC-32 of an event's place and its two parts, uncompressed, so that cold storage does not change it."""
    place = f"{thread_key} {seq} {turn_id} {kind} {overflow_id} {len(body)}"
    return crc32(private or b"", crc32(body, crc32(place.encode())))


def damaged(what: str, thread_key: int | None = None) -> Damaged:
    """The error to raise. Logs the damage once, however often it is read."""
    _log_once(what if thread_key is None else f"in thread {thread_key}, {what}")
    return Damaged(what)


@lru_cache(maxsize=1000)
def _log_once(what: str) -> None:
    logger.error("the store is damaged: %s. Run: turnlog verify", what)
