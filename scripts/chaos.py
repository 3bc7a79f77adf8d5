"""Kills, freezes and restarts the parts of a cluster at random, and times each takeover."""

import asyncio
import random
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable

import psycopg

from scripts.cluster import Cluster, Node

UNFINISHED = """
    SELECT turn_id, fence FROM turnlog_turns JOIN turnlog_threads USING (thread_key)
    WHERE end_seq IS NULL AND status = 'running'
"""
OUTAGE_S = 5


class Chaos:
    def __init__(self, cluster: Cluster, seed: int, progress: Callable[[], float]) -> None:
        self._cluster, self._random, self._progress = cluster, random.Random(seed), progress
        self.faults: Counter[str] = Counter()
        self.takeovers_s: defaultdict[str, list[float]] = defaultdict(list)

    async def run(self) -> None:
        """Injects faults until `progress` is 1. At any time, one server and one worker are left running."""
        await asyncio.gather(self._disrupt_servers(), self._disrupt_workers_and_services())

    async def _disrupt_servers(self) -> None:
        while await self._pause(4, 10):
            server, fault = self._kill_or_freeze(self._cluster.servers)
            await asyncio.sleep(self._random.uniform(1, 12 if fault == "frozen" else 2))
            await self._recover(server, fault)

    async def _disrupt_workers_and_services(self) -> None:
        outages = [(0.3, self._restart_postgres), (0.6, self._restart_temporal)]
        while await self._pause(4, 10):
            if outages and self._progress() >= outages[0][0]:
                await outages.pop(0)[1]()
                continue
            worker, fault = self._kill_or_freeze(self._cluster.workers)
            self.takeovers_s[fault].append(await self._time_takeover())
            await self._recover(worker, fault)

    async def _pause(self, min_s: float, max_s: float) -> bool:
        await asyncio.sleep(self._random.uniform(min_s, max_s))
        return self._progress() < 1

    def _kill_or_freeze(self, nodes: list[Node]) -> tuple[Node, str]:
        node, fault = self._random.choice(nodes), self._random.choice(["killed", "frozen"])
        node.process.send_signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
        self.faults[f"{node.name} {fault}"] += 1
        return node, fault

    async def _recover(self, node: Node, fault: str) -> None:
        if fault == "frozen":
            node.process.send_signal(signal.SIGCONT)
        else:
            node.process.wait()
            node.start()
            await asyncio.to_thread(node.wait_until_ready)

    async def _time_takeover(self) -> float:
        """The seconds until each running turn has ended or has a new runner."""
        started_at = time.monotonic()
        async with await psycopg.AsyncConnection.connect(self._cluster.database_url, autocommit=True) as connection:
            stuck = set(await (await connection.execute(UNFINISHED)).fetchall())
            while stuck:
                await asyncio.sleep(0.1)
                stuck &= set(await (await connection.execute(UNFINISHED)).fetchall())
        return time.monotonic() - started_at

    async def _restart_postgres(self) -> None:
        await asyncio.to_thread(self._cluster.postgres.stop, "immediate")
        await asyncio.sleep(OUTAGE_S)
        await asyncio.to_thread(self._cluster.postgres.start)
        self.faults["PostgreSQL crashed"] += 1
        await asyncio.sleep(OUTAGE_S)

    async def _restart_temporal(self) -> None:
        self._cluster.temporal.stop()
        await asyncio.sleep(OUTAGE_S)
        await asyncio.to_thread(self._cluster.temporal.start)
        self.faults["Temporal killed"] += 1
        await asyncio.sleep(3 * OUTAGE_S)
