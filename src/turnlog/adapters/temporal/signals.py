"""Makes sure that each thread which can move has its workflow. A poke that cannot be sent is kept until it can."""

import asyncio
from datetime import timedelta

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy

from turnlog.adapters.temporal.connection import RETRY_S, Outage
from turnlog.adapters.temporal.workflow import SIGNAL, WORKFLOW
from turnlog.core.store.turn_commits import Runnable

SENDERS = 8
RPC_TIMEOUT = timedelta(seconds=5)
# A frozen worker's open poll swallows a workflow's task for this long.
WORKFLOW_TASK_TIMEOUT = timedelta(seconds=3)
SLOW_SWEEPS = 16


class Pokes:
    def __init__(self, task_queue: str, takeover_s: float, outage: Outage) -> None:
        self._task_queue, self._takeover_s, self._outage = task_queue, takeover_s, outage
        #: For each thread, whether it has news; if not, it is enough that its workflow runs.
        self._unsent: dict[int, bool] = {}
        self._queue: asyncio.Queue[int] = asyncio.Queue()
        self._still_for: dict[Runnable, int] = {}

    def add(self, thread_key: int, *, has_news: bool = True) -> None:
        if thread_key not in self._unsent:
            self._queue.put_nowait(thread_key)
        self._unsent[thread_key] = has_news or self._unsent.get(thread_key, False)

    def make_up_for_lost_ones(self, runnable: list[Runnable]) -> None:
        """Asks after the threads that have not moved since the last sweep, less and less often."""
        self._still_for = {thread: self._still_for.get(thread, -1) + 1 for thread in runnable}
        for thread, sweeps in self._still_for.items():
            # One that is in a paid call has been picked up, and only Temporal could have lost it since.
            if sweeps and (sweeps % SLOW_SWEEPS == 0 or (sweeps.bit_count() == 1 and not thread.has_reservation)):
                self.add(thread.thread_key, has_news=False)

    async def send_all(self, client: Client) -> None:
        """For ever."""
        async with asyncio.TaskGroup() as senders:
            for _ in range(SENDERS):
                senders.create_task(self._keep_sending(client))

    async def sent(self) -> None:
        await self._queue.join()

    async def _keep_sending(self, client: Client) -> None:
        while True:
            thread_key = await self._queue.get()
            has_news = self._unsent.pop(thread_key)
            try:
                await self._send(client, thread_key, has_news)
                self._outage.end()
            except Exception as error:
                self._outage.note(error)
                self.add(thread_key, has_news=has_news)
                await asyncio.sleep(RETRY_S)
            finally:
                self._queue.task_done()

    async def _send(self, client: Client, thread_key: int, has_news: bool) -> None:
        await client.start_workflow(
            WORKFLOW,
            args=[thread_key, self._takeover_s],
            id=f"{self._task_queue}/{thread_key}",
            task_queue=self._task_queue,
            task_timeout=WORKFLOW_TASK_TIMEOUT,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            start_signal=SIGNAL if has_news else None,
            rpc_timeout=RPC_TIMEOUT,
        )
