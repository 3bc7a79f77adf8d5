"""Moves work on a large JSON value off the event loop."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from turnlog.util.truncation import size_of
from turnlog.util.units import KIB

T = TypeVar("T")

# To convert, mask or validate this many bytes of small objects takes about 20 ms.
MAX_BYTES_ON_LOOP = 16 * KIB


async def in_thread_if_large(value: Any, work: Callable[[], T]) -> T:
    """Call `work`, whose cost grows with the value or JSON text. A thread would only delay a small one."""
    size = len(value) if isinstance(value, bytes) else size_of(value)
    return await asyncio.to_thread(work) if size > MAX_BYTES_ON_LOOP else work()
