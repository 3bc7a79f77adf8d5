"""The measurements that the parts share."""

import asyncio
from statistics import median
from time import perf_counter

from benchmarks.server import BenchmarkError, Server, Timing, ms_since
from benchmarks.workloads import CHAT, LOOKUPS_PER_TURN, TOOLS, Workload

LATE_TURNS = 5


async def load(server: Server, workload: Workload, clients: int, seconds: float) -> dict[str, float]:
    """Each client runs turns, each in a new thread, until the time is up. Running turns then finish."""
    timings: list[Timing] = []

    async def client() -> None:
        timings.append(await server.turn(workload))
        while perf_counter() - started_at < seconds:
            timings.append(await server.turn(workload))

    requests, cpu_ms, started_at = (await server.model_stats())["requests"], server.cpu_ms(), perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    wall_s, cpu_ms = perf_counter() - started_at, server.cpu_ms() - cpu_ms
    if (requests := (await server.model_stats())["requests"] - requests) != workload.model_calls * len(timings):
        raise BenchmarkError(f"{server.name} made {requests} model calls in {len(timings)} turns")
    return {
        "turns": len(timings),
        "turns_per_s": len(timings) / wall_s,
        "cpu_ms": cpu_ms / len(timings),
        "first_text_ms": median(timing.first_text_ms for timing in timings),
        "total_ms": median(timing.total_ms for timing in timings),
    }


async def warm_up(server: Server) -> None:
    for workload in (CHAT, TOOLS) * 2:
        await server.turn(workload)


async def first_answer_s(server: Server) -> float:
    """The seconds from process start to the first answer. A running process is killed first."""
    server.kill()
    started_at = perf_counter()
    await server.start()
    await server.turn(CHAT)
    return perf_counter() - started_at


async def late_turn_ms(server: Server, thread_id: str, number: int) -> float:
    """The median of the turns that bring a thread to `number`. The model must be sent all of its results."""
    timings = [await server.turn(TOOLS, thread_id) for _ in range(LATE_TURNS)]
    if (results := (await server.model_stats())["whole_results"]) != LOOKUPS_PER_TURN * number:
        raise BenchmarkError(f"{server.name} sent the model {results} whole results in turn {number}")
    return median(timing.total_ms for timing in timings)


async def idle_cpu_percent(server: Server, seconds: float) -> float:
    cpu_ms, started_at = server.cpu_ms(), perf_counter()
    await asyncio.sleep(seconds)
    return 100 * (server.cpu_ms() - cpu_ms) / ms_since(started_at)
