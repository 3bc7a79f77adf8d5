"""Work that recurs for as long as the server runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from turnlog.core.errors import Problem

logger = logging.getLogger(__name__)


async def repeat(chore: Callable[[], Awaitable[object]], every_s: float) -> None:
    """No failure ends it. One that lasts is logged once."""
    last_failure = None
    while True:
        try:
            await chore()
            last_failure = None
        except Exception as error:
            if repr(error) != last_failure:
                logger.warning("%s failed: %s", chore.__name__, error, exc_info=not isinstance(error, Problem))
            last_failure = repr(error)
        await asyncio.sleep(every_s)
