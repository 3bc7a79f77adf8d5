"""Measures each cost at one size and at ten times that size."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import AsyncExitStack, aclosing, closing
from functools import partial
from io import BytesIO
from itertools import pairwise
from statistics import mean, median
from time import perf_counter

from benchmarks.drivers import Direct, TurnlogServer
from benchmarks.measurements import LATE_TURNS, first_answer_s, idle_cpu_percent, late_turn_ms, load, warm_up
from benchmarks.populate import add_shares_and_charges, index_for_search, rare_word, repeat_first_turn, sqlite_location
from benchmarks.server import BenchmarkError, ms_since
from benchmarks.tables import table
from benchmarks.workloads import CHAT, TOOLS
from turnlog.testing import call, script
from turnlog.util.timestamps import parse_rfc3339

NEEDS_APPROVAL = script(call("send_gated", to="a"), {"words": 1})
CLIENTS = 32
REQUESTS = 7
LOAD_S = 1.5
PROBE_EVERY_S = 0.01
# The engine sweeps every 5 seconds, and an idle stream sends a keep-alive every 10.
SWEEP_S, KEEPALIVE_S = 5, 10

#: The figures at one size, by label.
Figures = dict[str, float]


async def measure() -> dict:
    found = {}
    for title, (scenario, sizes) in SCENARIOS.items():
        print(f"Growth: {title.lower()}", flush=True)
        found[title] = {"sizes": sizes, "figures": [figures async for figures in scenario(sizes)]}
    return {"scenarios": found}


def render(results: dict) -> str:
    tables = []
    for title, scenario in results["scenarios"].items():
        small, large = scenario["figures"]
        rows = [[label, small[label], large[label]] for label in small]
        tables.append(table([title, *(f"{size:,}" for size in scenario["sizes"])], rows))
    return "\n\n".join(tables)


async def whole_threads(sizes: tuple[int, ...]) -> AsyncIterator[Figures]:
    for size in sizes:
        async with TurnlogServer.create() as server, Direct.create() as direct:
            server.window, server.extra_settings = 10_000_000, "[budget]\nunpriced_turn_tokens = 100_000_000"
            await server.start()
            await server.turn(TOOLS, "long")
            server.kill()
            await repeat_first_turn(sqlite_location(server.data), ["long"] * (size - LATE_TURNS - 2))
            await server.start()
            await warm_up(server)
            await direct.start()
            await direct.turn(TOOLS, "long")
            direct.threads["long"] *= size - LATE_TURNS
            yield {
                "The first turn after a restart, ms": (await server.turn(TOOLS, "long")).total_ms,
                "A turn, ms": await late_turn_ms(server, "long", size),
                "A turn of `direct`, ms": await late_turn_ms(direct, "long", size),
                "Stored, MB": server.stored_mb(),
            }


async def compacted_thread(sizes: tuple[int, ...]) -> AsyncIterator[Figures]:
    async with TurnlogServer.create() as server:
        server.window = 32_000
        await server.start()
        timings = []
        for size in sizes:
            timings += [await server.turn(TOOLS, "long") for _ in range(size - len(timings))]
            figures = {"A turn, mean of the last 50, ms": mean(timing.total_ms for timing in timings[-50:])}
            figures["Stored, MB"] = server.stored_mb()
            await first_answer_s(server)
            await warm_up(server)
            yield figures | {"The first turn after a restart, ms": (await server.turn(TOOLS, "long")).total_ms}


async def many_threads(sizes: tuple[int, ...]) -> AsyncIterator[Figures]:
    async with TurnlogServer.create() as server:
        await first_answer_s(server)
        count = 1
        for size in sizes:
            server.kill()
            await repeat_first_turn(sqlite_location(server.data), [f"t{number}" for number in range(count, size)])
            await index_for_search(sqlite_location(server.data))
            count, restart_s = size, await first_answer_s(server)
            # Thread keys count up from 1, so this leaves about the oldest hundred.
            oldest = await server.get("/v1/threads/t100")
            deep = f"{parse_rfc3339(oldest['updated_at'])}-100"
            yield {
                "The first page of 50, ms": await _get_ms(server, "/v1/threads"),
                "A page near the end, ms": await _get_ms(server, "/v1/threads", cursor=deep),
                "The operator's page of a user's, ms": await _get_ms(server, "/v1/threads", owner="owner"),
                "The operator's page of an organisation's, ms": await _get_ms(server, "/v1/threads", org="default"),
                "A search that fills its page, ms": await _get_ms(server, "/v1/threads", q="w199"),
                "A search that finds one old thread, ms": await _get_ms(server, "/v1/threads", q=rare_word("t100")),
                "A search that finds nothing, ms": await _get_ms(server, "/v1/threads", q="absent"),
                "Listing inputs, ms": await _get_ms(server, "/v1/inputs"),
                "CPU per turn, ms": await _cpu_per_turn_ms(server),
                "Restart to first answer, s": restart_s,
                "Stored, MB": server.stored_mb(),
            }


async def large_work(sizes: tuple[int, ...]) -> AsyncIterator[Figures]:
    for size in sizes:
        async with TurnlogServer.create() as server:
            server.window = 32_000
            await server.start()
            await server.turn(CHAT, "long")
            server.kill()
            await repeat_first_turn(sqlite_location(server.data), ["long"] * (size - 1))
            await index_for_search(sqlite_location(server.data))
            await server.start()
            await warm_up(server)
            last = (await server.get("/v1/threads/long/events", before=2**40, limit=1))["events"][0]["turn_id"]
            file = BytesIO(await server.request("GET", "/v1/threads/long/export?format=jsonl"))
            figures = {}
            for label, work in {
                "A fork": partial(server.request, "POST", f"/v1/turns/{last}/fork", json={"thread_id": "fork"}),
                "An import": partial(server.request, "POST", "/v1/threads/copy/import", data=file),
                "A new title": partial(server.request, "PATCH", "/v1/threads/long", json={"title": "New"}),
                "An erasure in all three": partial(server.request, "POST", "/v1/threads/long/events/1/erase"),
                "A deletion": partial(server.request, "DELETE", "/v1/threads/fork"),
                "A turn that compacts it all": partial(server.turn, CHAT, "long"),
            }.items():
                figures[f"{label}, ms"], figures[f"{label}: longest wait of a write, ms"] = await _probed(
                    server, work()
                )
            yield figures


async def shares_and_charges(sizes: tuple[int, ...]) -> AsyncIterator[Figures]:
    async with TurnlogServer.create() as server:
        await first_answer_s(server)
        for count, size in pairwise((0, *sizes)):
            server.kill()
            await repeat_first_turn(sqlite_location(server.data), [f"t{n}" for n in range(count // 50, size // 50)])
            await add_shares_and_charges(sqlite_location(server.data), range(count, size))
            await server.start()
            yield {
                "A usage report by day, ms": await _get_ms(server, "/v1/usage"),
                "A usage report by user, ms": await _get_ms(server, "/v1/usage", by="user"),
                "The first page of shared threads, ms": await _get_ms(server, "/v1/shared"),
            }


async def open_streams(sizes: tuple[int, ...]) -> AsyncIterator[Figures]:
    async with TurnlogServer.create() as server, AsyncExitStack() as streams:
        await first_answer_s(server)
        server.kill()
        await repeat_first_turn(sqlite_location(server.data), [f"t{number}" for number in range(max(sizes))])
        await server.start()
        await warm_up(server)
        count, added_mb = 0, 0.0
        for size in sizes:
            resident_mb = server.resident_mb()
            for number in range(count, size):
                response = await server.http.get(server.url_of(f"/v1/threads/t{number}/stream"), headers=server.headers)
                await server.require_ok(streams.enter_context(closing(response)))
            count, added_mb = size, added_mb + server.resident_mb() - resident_mb
            yield {
                "Memory added, MB": added_mb,
                "Idle CPU, % of a core": await idle_cpu_percent(server, KEEPALIVE_S),
                "CPU per turn beside them, ms": await _cpu_per_turn_ms(server),
            }


async def waiting_turns(sizes: tuple[int, ...]) -> AsyncIterator[Figures]:
    async with TurnlogServer.create() as server:
        await server.start()
        # The first few also load code, and open the connections.
        await leave_waiting(server, range(CLIENTS))
        count, resident_mb = CLIENTS, server.resident_mb()
        for size in sizes:
            await leave_waiting(server, range(count, size))
            count = size
            yield {
                "Memory added, MB": server.resident_mb() - resident_mb,
                "Idle CPU, % of a core": await idle_cpu_percent(server, SWEEP_S),
                **await _measure_with_waiting_turns(server),
            }


async def leave_waiting(server: TurnlogServer, numbers: Iterable[int]) -> None:
    async def client(left: Iterator[int]) -> None:
        for number in left:
            async with aclosing(server.post(f"t{number}", NEEDS_APPROVAL)) as events:
                if (event := await anext(events)) != ("waiting", True):
                    raise BenchmarkError(f"a turn that should wait gave {event}")

    await asyncio.gather(*map(client, [iter(numbers)] * CLIENTS))


async def _measure_with_waiting_turns(original: TurnlogServer) -> Figures:
    """Uses a copy of the store, since the original process's memory is still being measured."""
    async with TurnlogServer.create() as server:
        with closing(sqlite3.connect(sqlite_location(original.data).path)) as db:
            db.execute("VACUUM INTO ?", [str(sqlite_location(server.data).path)])
        return {
            "Restart to first answer, s": await first_answer_s(server),
            "The first page of 50 inputs, ms": await _get_ms(server, "/v1/inputs", limit=50),
            "Metrics, ms": await _get_ms(server, "/metrics"),
            "One thread's inputs, ms": await _get_ms(server, "/v1/inputs", thread_id="t0"),
            "CPU per turn beside them, ms": await _cpu_per_turn_ms(server),
        }


async def _probed(server: TurnlogServer, work: Awaitable[object]) -> tuple[float, float]:
    """How long the work took, and the longest health check during it. A health check waits for the writer."""
    started_at, running, waits = perf_counter(), asyncio.ensure_future(work), []
    while not running.done():
        probed_at = perf_counter()
        await server.request("GET", "/healthz")
        waits.append(ms_since(probed_at))
        await asyncio.wait([running], timeout=PROBE_EVERY_S)
    await running
    return ms_since(started_at), max(waits)


async def _cpu_per_turn_ms(server: TurnlogServer) -> float:
    return (await load(server, CHAT, CLIENTS, LOAD_S))["cpu_ms"]


async def _get_ms(server: TurnlogServer, path: str, **query: str | int) -> float:
    times = []
    for _ in range(REQUESTS):
        started_at = perf_counter()
        await server.request("GET", path, params=query)
        times.append(ms_since(started_at))
    return median(times)


SCENARIOS = {
    "Turns in a thread, all sent to the model": (whole_threads, (100, 1000)),
    "Turns in a thread, with a window of 32,000 tokens": (compacted_thread, (100, 1000)),
    "Threads of one user": (many_threads, (10_000, 100_000)),
    "Turns in a thread, for large work": (large_work, (400, 4000)),
    "Charges, and a shared thread for every 50": (shares_and_charges, (50_000, 500_000)),
    "Open streams": (open_streams, (100, 1000)),
    "Turns that wait for approval": (waiting_turns, (1000, 10_000)),
}
