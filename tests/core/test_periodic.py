import asyncio
from functools import partial

import pytest

from turnlog.core.periodic import run_periodically


async def test_a_partial_keeps_running_after_a_failure_that_is_logged_once(caplog):
    runs = []

    async def fail(message):
        runs.append(message)
        raise OSError(message) if len(runs) < 3 else asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        await run_periodically(partial(fail, "disk full"), 0)
    assert len(runs) == 3
    assert [message.endswith("failed: disk full") for message in caplog.messages] == [True]
