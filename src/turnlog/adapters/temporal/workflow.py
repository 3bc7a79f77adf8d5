"""The one workflow: while its thread has been poked, have it advanced.

Workers of different releases replay each other's histories, so the commands that it issues must never change.
"""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

WORKFLOW, ACTIVITY, SIGNAL = "turnlog.thread", "turnlog.advance", "poke"

ROUNDS = 100
LONGEST_ADVANCE = timedelta(days=30)
# Flat and without end: the log counts the deaths of a turn, and fails one that keeps killing its worker.
RETRIES = RetryPolicy(initial_interval=timedelta(seconds=0.25), backoff_coefficient=1)


@workflow.defn(name=WORKFLOW, sandboxed=False)
class ThreadWorkflow:
    def __init__(self) -> None:
        self._is_poked = True

    @workflow.signal(name=SIGNAL)
    def wake(self) -> None:
        self._is_poked = True

    @workflow.run
    async def run(self, thread_key: int, takeover_s: float) -> None:
        for _ in range(ROUNDS):
            self._is_poked = False
            await workflow.execute_activity(
                ACTIVITY,
                thread_key,
                start_to_close_timeout=LONGEST_ADVANCE,
                heartbeat_timeout=timedelta(seconds=takeover_s),
                retry_policy=RETRIES,
            )
            if not self._is_poked:
                return
        workflow.continue_as_new(args=[thread_key, takeover_s])
