"""Every process of a cluster pokes Temporal, the one with the store's lock also sweeps, and workers run turns."""

import asyncio
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from turnlog.adapters.temporal.connection import RETRY_S, Outage, connect
from turnlog.adapters.temporal.signals import Pokes
from turnlog.adapters.temporal.target import TemporalTarget
from turnlog.adapters.temporal.worker import Runs
from turnlog.adapters.temporal.workflow import ThreadWorkflow
from turnlog.core.engine import Advance
from turnlog.core.periodic import repeat
from turnlog.core.store import paused_turns, turn_commits
from turnlog.core.store.store import Store

TICK_S = 0.5
SWEEP_S = 2.0
LEAVE_WITHIN_S = 2.0
HEARTBEATS_PER_TAKEOVER = 4
# Each open poll of a frozen worker can swallow one more attempt at a thread, and so delays its takeover.
POLLS = PollerBehaviorSimpleMaximum(2)


class TemporalEngine:
    def __init__(self, store: Store, target: TemporalTarget, advance: Advance | None) -> None:
        """With no `advance`, this process runs no turns."""
        self._store, self._target, self._outage = store, target, Outage(target.address)
        self._heartbeat_s = target.settings.takeover_s / HEARTBEATS_PER_TAKEOVER
        self._runs = Runs(store, advance, self._heartbeat_s) if advance else None
        self._worker: Worker | None = None
        self._is_sweeper = False
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Does not wait for Temporal: messages are admitted while it is away."""
        settings = self._target.settings
        self._task_queue = settings.task_queue or f"turnlog-{await self._store.read(turn_commits.life_id):x}"
        self._pokes = Pokes(self._task_queue, settings.takeover_s, self._outage)
        self._store.waker = self
        chores = self._connect_and_serve(), repeat(self._tick, TICK_S), repeat(self._sweep, SWEEP_S)
        self._tasks = [asyncio.create_task(chore) for chore in chores]

    async def stop(self, drain_s: float) -> None:
        worker, runs = self._worker, self._runs
        leaving = [asyncio.create_task(worker.shutdown())] if worker else []
        self._runs = None
        if runs:
            await runs.stop(drain_s)
        leaving.append(asyncio.create_task(self._pokes.sent()))
        await asyncio.wait(leaving, timeout=LEAVE_WITHIN_S)
        for task in (*leaving, *self._tasks):
            task.cancel()
        await asyncio.wait([*leaving, *self._tasks], timeout=LEAVE_WITHIN_S)

    def wake(self, thread_key: int) -> None:
        self._pokes.add(thread_key)

    async def _connect_and_serve(self) -> None:
        client = await connect(self._target, self._outage)
        self._outage.end()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._pokes.send_all(client))
            tasks.create_task(self._keep_working(client))

    async def _keep_working(self, client: Client) -> None:
        while runs := self._runs:
            try:
                self._worker = self._new_worker(client, runs)
                await self._worker.run()
            except Exception as error:
                self._outage.note(error)
            self._worker = None
            await asyncio.sleep(RETRY_S)

    def _new_worker(self, client: Client, runs: Runs) -> Worker:
        return Worker(
            client,
            task_queue=self._task_queue,
            workflows=[ThreadWorkflow],
            activities=[runs.advance],
            max_concurrent_activities=self._target.settings.worker_turns,
            # With a cache, a workflow's next task would first wait for the worker that had the last.
            max_cached_workflows=0,
            workflow_task_poller_behavior=POLLS,
            activity_task_poller_behavior=POLLS,
            max_heartbeat_throttle_interval=timedelta(seconds=self._heartbeat_s / 2),
            # `Runs.stop` ends the activities.
            graceful_shutdown_timeout=timedelta(days=1),
            disable_eager_activity_execution=True,
        )

    async def _tick(self) -> None:
        self._is_sweeper = await self._store.db.has_sole_use() or await self._store.db.claim_sole_use()
        if self._is_sweeper:
            await paused_turns.resume_due(self._store)

    async def _sweep(self) -> None:
        if self._is_sweeper:
            self._pokes.make_up_for_lost_ones(await self._store.read(turn_commits.runnable))
