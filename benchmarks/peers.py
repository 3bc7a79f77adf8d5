"""Runs the same workloads on turnlog, `direct` and the peers."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from importlib import metadata
from statistics import median

from benchmarks import environments
from benchmarks.drivers import PEERS, Direct, TurnlogServer
from benchmarks.measurements import LATE_TURNS, first_answer_s, late_turn_ms, load, warm_up
from benchmarks.server import Server
from benchmarks.workloads import CHAT, PACED, TOOLS

WITHOUT_PEERS = (TurnlogServer, Direct)
ROUNDS = 5
IDLE_S = 5
LONG_TURNS = 100
# Each with its number of clients, and the seconds of a round. With 0 seconds, each client runs one turn.
LOADS = {
    "chat_1": (CHAT, 1, 1),
    "chat_32": (CHAT, 32, 2),
    "tools_1": (TOOLS, 1, 1),
    "tools_32": (TOOLS, 32, 2),
    "paced": (PACED, 200, 0),
}
PACKAGES = {"agno": ("agno",), "langgraph": ("langgraph", "langchain"), "pydantic_dbos": ("pydantic-ai-slim", "dbos")}


def install(server_classes: Sequence[type[Server]]) -> dict[str, str]:
    """Installs the peers among these, and returns the versions that will be measured."""
    versions = {"turnlog": metadata.version("turnlog")}
    for peer in (server_class.name for server_class in server_classes if server_class in PEERS):
        environments.prepare(peer)
        versions |= {package: environments.pins_of(peer)[package] for package in PACKAGES[peer]}
    return versions


async def measure(server_classes: Sequence[type[Server]] = (*WITHOUT_PEERS, *PEERS)) -> dict:
    versions = install(server_classes)
    print("All: start and load", flush=True)
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(server_class.create()) for server_class in server_classes]
        figures = await start_and_load(servers)
    print("All: a long thread", flush=True)
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(server_class.create()) for server_class in server_classes]
        for server, found in zip(servers, await long_threads(servers), strict=True):
            figures[server.name]["long"] = found
    return {"versions": versions, "figures": figures}


async def start_and_load(servers: Sequence[Server]) -> dict:
    """A shared machine's speed drifts by the minute, so the servers alternate, one round of each load at a time."""
    starts = await start([server for server in servers if not isinstance(server, Direct)])
    figures = {name: {"start": found} for name, found in starts.items()}
    for server in servers:
        if isinstance(server, Direct):
            figures[server.name] = {}
            await server.start()
        await warm_up(server)
        server.freeze()
    for name, (workload, clients, seconds) in LOADS.items():
        rounds = {server.name: [] for server in servers}
        for server in list(servers) * (ROUNDS if seconds else 1):
            server.thaw()
            rounds[server.name].append(await load(server, workload, clients, seconds))
            server.freeze()
        for server, found in rounds.items():
            figures[server][name] = {key: median(one[key] for one in found) for key in found[0]}
    return figures


async def start(servers: Sequence[Server]) -> dict[str, dict]:
    """Times a first start and `ROUNDS` restarts of each server, and leaves them all running."""
    times: dict[str, list[float]] = {server.name: [] for server in servers}
    for server in list(servers) * (1 + ROUNDS):
        times[server.name].append(await first_answer_s(server))
        server.freeze()
    for server in servers:
        server.thaw()
    await asyncio.sleep(IDLE_S)
    figures = {}
    for server in servers:
        first_s, *later_s = times[server.name]
        figures[server.name] = {"empty_s": first_s, "again_s": median(later_s), "idle_mb": server.resident_mb()}
    return figures


async def long_threads(servers: Sequence[Server], turns: int = LONG_TURNS) -> list[dict]:
    """The turns that are not timed take minutes, so all servers run them at once. Then one is thawed at a time."""

    async def grow(server: Server) -> None:
        await server.start()
        for _ in range(turns - LATE_TURNS):
            await server.turn(TOOLS, "long")

    await asyncio.gather(*map(grow, servers))
    for server in servers:
        server.freeze()
    found = []
    for server in servers:
        server.thaw()
        await warm_up(server)
        found.append({"turn_ms": await late_turn_ms(server, "long", turns), "stored_mb": server.stored_mb()})
        server.kill()
    return found
