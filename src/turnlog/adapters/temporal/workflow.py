"""The Temporal workflow of a thread: it runs the `advance` activity for as long as wakes arrive.

Workers of different releases replay each other's histories, so its commands and its signal's name must never change.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "turnlog.thread", "turnlog.advance", "poke"

ROUNDS = 100
LONGEST_ADVANCE = timedelta(days=30)
# Unlimited, with no backoff: the log counts a turn's crashes, and fails a turn that keeps killing its worker.
RETRIES = RetryPolicy(initial_interval=timedelta(seconds=0.25), backoff_coefficient=1)


@workflow.defn(name=WORKFLOW, sandboxed=False)
class ThreadWorkflow:
    def __init__(self) -> None:
        self._is_woken = True

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._is_woken = True

    @workflow.run
    async def run(self, thread_key: int, takeover_s: float) -> None:
        for _ in range(ROUNDS):
            self._is_woken = False
            await workflow.execute_activity(
                ACTIVITY,
                thread_key,
                start_to_close_timeout=LONGEST_ADVANCE,
                heartbeat_timeout=timedelta(seconds=takeover_s),
                retry_policy=RETRIES,
            )
            if not self._is_woken:
                return
        workflow.continue_as_new(args=[thread_key, takeover_s])
