"""Sends wakes to Temporal, so that each runnable thread has a workflow. A wake is retried until it is sent."""

import asyncio
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy

from turnlog.adapters.temporal.connection import RETRY_S, OutageLogger
from turnlog.adapters.temporal.workflow import SIGNAL, WORKFLOW
from turnlog.core.store.turn_commits import Runnable

SENDERS = 8
RPC_TIMEOUT = timedelta(seconds=5)
# A frozen worker's open poll can hold a workflow task for this long.
WORKFLOW_TASK_TIMEOUT = timedelta(seconds=3)
SLOW_SWEEPS = 16


class WakeSender:
    def __init__(self, task_queue: str, takeover_s: float, outage: OutageLogger) -> None:
        self._task_queue, self._takeover_s, self._outage = task_queue, takeover_s, outage
        #: For each thread, whether its workflow needs a signal. If not, it is enough that the workflow runs.
        self._unsent: dict[int, bool] = {}
        self._queue: asyncio.Queue[int] = asyncio.Queue()
        self._stalled_sweeps: dict[Runnable, int] = {}

    def add(self, thread_key: int, *, needs_signal: bool = True) -> None:
        if thread_key not in self._unsent:
            self._queue.put_nowait(thread_key)
        self._unsent[thread_key] = needs_signal or self._unsent.get(thread_key, False)

    def wake_stalled(self, runnable: list[Runnable]) -> None:
        """Wake the threads that have made no progress since the last sweep, with exponential backoff."""
        self._stalled_sweeps = {thread: self._stalled_sweeps.get(thread, -1) + 1 for thread in runnable}
        for thread, sweeps in self._stalled_sweeps.items():
            # A thread with a reservation has reached a worker, so only Temporal could have lost it since.
            if sweeps and (sweeps % SLOW_SWEEPS == 0 or (sweeps.bit_count() == 1 and not thread.has_reservation)):
                self.add(thread.thread_key, needs_signal=False)

    async def send_all(self, client: Client) -> None:
        """Send wakes until cancelled."""
        async with asyncio.TaskGroup() as senders:
            for _ in range(SENDERS):
                senders.create_task(self._keep_sending(client))

    async def flush(self) -> None:
        await self._queue.join()

    async def _keep_sending(self, client: Client) -> None:
        while True:
            thread_key = await self._queue.get()
            needs_signal = self._unsent.pop(thread_key)
            try:
                await self._send(client, thread_key, needs_signal)
                self._outage.end()
            except Exception as error:
                self._outage.record(error)
                self.add(thread_key, needs_signal=needs_signal)
                await asyncio.sleep(RETRY_S)
            finally:
                self._queue.task_done()

    async def _send(self, client: Client, thread_key: int, needs_signal: bool) -> None:
        await client.start_workflow(
            WORKFLOW,
            args=[thread_key, self._takeover_s],
            id=f"{self._task_queue}/{thread_key}",
            task_queue=self._task_queue,
            task_timeout=WORKFLOW_TASK_TIMEOUT,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            start_signal=SIGNAL if needs_signal else None,
            rpc_timeout=RPC_TIMEOUT,
        )
