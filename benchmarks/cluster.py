"""Measures a turn's cost for each part of a cluster, with one and two workers, and the cost of an idle open turn."""

import asyncio
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from itertools import cycle

import psutil
import psycopg

from benchmarks.drivers import TurnlogServer
from benchmarks.measurements import load
from benchmarks.server import cpu_ms_of, new_id, process_tree
from benchmarks.tables import table
from benchmarks.workloads import CHAT, Workload
from scripts.cluster import Cluster, running
from scripts.services import free_port
from turnlog.testing import call, script

SETTINGS = """max_concurrent = 10_000
input_usd_per_mtok = 1
output_usd_per_mtok = 1
[server]
drain_s = 0
[[policy]]
tool = "send"
action = "allow"
"""
TYPICAL = Workload(script(call("send", to="a"), {"words": 200, "gap_ms": 20}), 200, 2)
STAYS_OPEN = script({"words": 1, "gap_ms": 3_600_000})
SERVERS, CLIENTS, LOAD_S = 2, 32, 6
OPEN_TURNS, OBSERVE_S = 300, 10
# The load that the last row is estimated for.
CONCURRENT_TURNS, TURN_S = 10_000, 30

ByPart = dict[str, float]


class ClusterServer(TurnlogServer):
    """Sends requests round-robin, so one server may admit a turn and another serve its stream."""

    extra_settings = SETTINGS

    def join(self, cluster: Cluster) -> None:
        self.cluster, self.token = cluster, cluster.token
        self._urls = cycle(server.url for server in cluster.servers)

    def url_of(self, path: str) -> str:
        return next(self._urls) + path

    def parts(self) -> dict[str, list[psutil.Process]]:
        return {
            "Servers": [psutil.Process(server.process.pid) for server in self.cluster.servers],
            "Workers": [psutil.Process(worker.process.pid) for worker in self.cluster.workers],
            "PostgreSQL": process_tree(psutil.Process(self.cluster.postgres.pid)),
            "Temporal": [psutil.Process(self.cluster.temporal.process.pid)],
        }

    def processes(self) -> list[psutil.Process]:
        return [process for part in self.parts().values() for process in part]

    def cpu_ms_by_part(self) -> ByPart:
        return {name: cpu_ms_of(part) for name, part in self.parts().items()}

    def resident_kb_by_part(self) -> ByPart:
        return {name: sum(one.memory_info().rss for one in part) / 1000 for name, part in self.parts().items()}

    def query_postgres(self, query: str) -> str | int:
        with psycopg.connect(self.cluster.database_url) as connection:
            return connection.execute(query).fetchone()[0]

    def stored_mb(self) -> float:
        return self.query_postgres("SELECT pg_database_size(current_database())") / 1e6


async def measure() -> dict:
    async with _started(workers=1) as server:
        one = await _throughput(server)
        # Before the typical turns, whose freed memory would hide the memory that open turns use.
        while_open = await _open_turns(server)
    async with _started(workers=2) as server:
        two, typical = await _throughput(server), await _typical_turns(server)
        return {"workers": {"1": one, "2": two}, "sizing": typical | while_open, "versions": _versions(server)}


def render(results: dict) -> str:
    speeds, sizing = results["workers"], results["sizing"]
    by_workers = [[label, *(speed[label] for speed in speeds.values())] for label in speeds["1"]]
    turn, each_second, memory = (sizing[name] for name in ("turn_cpu_ms", "open_cpu_ms", "open_kb"))
    cores = [(CONCURRENT_TURNS / TURN_S * turn[part] + CONCURRENT_TURNS * each_second[part]) / 1000 for part in turn]
    by_part = [
        ["CPU for the turn, ms", *turn.values()],
        ["CPU for each second that it is open, ms", *each_second.values()],
        # PostgreSQL's processes share their pages, so their sum means nothing.
        ["Memory while it is open, kB", *("" if part == "PostgreSQL" else kb for part, kb in memory.items())],
        ["Stored, kB", *(sizing["stored_kb"] if part == "PostgreSQL" else "" for part in turn)],
        [f"Cores for {CONCURRENT_TURNS:,} turns at once, worked out", *(f"{count:.0f}" for count in cores)],
    ]
    return table(["Workers", *speeds], by_workers) + "\n\n" + table(["A typical turn", *turn], by_part)


@asynccontextmanager
async def _started(workers: int) -> AsyncIterator[ClusterServer]:
    print(f"A cluster, with workers: {workers}", flush=True)
    async with ClusterServer.create() as server:
        options = ["--config", str(server.write_config()), "--data", str(server.data)]
        with running(server.folder, options, [free_port() for _ in range(SERVERS + workers)]) as cluster:
            server.join(cluster)
            await load(server, CHAT, CLIENTS, seconds=1)
            yield server


async def _throughput(server: ClusterServer) -> dict[str, float]:
    alone = await load(server, CHAT, clients=1, seconds=LOAD_S / 2)
    before = server.cpu_ms_by_part()
    busy = await load(server, CHAT, CLIENTS, LOAD_S)
    cpu_ms = _increase(before, server.cpu_ms_by_part(), per=busy["turns"])
    return {
        "Time per turn, one client, ms": alone["total_ms"],
        f"Time per turn, {CLIENTS} clients, ms": busy["total_ms"],
        f"Turns a second, {CLIENTS} clients": busy["turns_per_s"],
        **{f"CPU per turn, {part}, ms": spent for part, spent in cpu_ms.items()},
        "Cores kept busy by those four": busy["cpu_ms"] * busy["turns_per_s"] / 1000,
    }


async def _typical_turns(server: ClusterServer) -> dict:
    before, stored_mb = server.cpu_ms_by_part(), server.stored_mb()
    turns = (await load(server, TYPICAL, CLIENTS, 2 * LOAD_S))["turns"]
    return {
        "turn_cpu_ms": _increase(before, server.cpu_ms_by_part(), per=turns),
        "stored_kb": 1000 * (server.stored_mb() - stored_mb) / turns,
    }


async def _open_turns(server: ClusterServer) -> dict:
    resident_kb = server.resident_kb_by_part()
    async with AsyncExitStack() as stack:
        streams = [server.post(new_id(), STAYS_OPEN) for _ in range(OPEN_TURNS)]
        for start in range(0, OPEN_TURNS, CLIENTS):
            opened = [await stack.enter_async_context(aclosing(one)) for one in streams[start : start + CLIENTS]]
            await asyncio.gather(*map(anext, opened))
        before = server.cpu_ms_by_part()
        await asyncio.sleep(OBSERVE_S)
        return {
            "open_cpu_ms": _increase(before, server.cpu_ms_by_part(), per=OPEN_TURNS * OBSERVE_S),
            "open_kb": _increase(resident_kb, server.resident_kb_by_part(), per=OPEN_TURNS),
        }


def _increase(before: ByPart, after: ByPart, per: float) -> ByPart:
    return {part: (after[part] - before[part]) / per for part in after}


def _versions(server: ClusterServer) -> dict[str, str]:
    program = server.cluster.temporal.process.args[0]
    output = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout
    return {
        "PostgreSQL": server.query_postgres("SHOW server_version").split()[0],
        "Temporal": output.partition("Server ")[2].split(",")[0],
    }
