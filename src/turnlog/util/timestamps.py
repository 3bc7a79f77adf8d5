"""The current time in milliseconds, and its conversion to and from RFC 3339."""

import time
from datetime import UTC, datetime
from functools import lru_cache


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def rfc3339(time_ms: int) -> str:
    seconds, millis = divmod(time_ms, 1000)
    return f"{_to_the_second(seconds)}.{millis:03d}Z"


@lru_cache(maxsize=16)
def _to_the_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()[:19]


# The events of one commit share their time.
@lru_cache(maxsize=16)
def parse_rfc3339(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1000)
