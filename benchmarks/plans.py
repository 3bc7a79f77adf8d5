"""A plan of eight equal steps against a plan of one, on a paced model."""

import statistics
import tempfile
import time

from benchmarks.tables import table
from turnlog import Turnlog, tool
from turnlog.client import Client
from turnlog.testing import Reply, ScriptedModel, call, script, serve

ROUNDS = 5
PRICES = {"input_usd_per_mtok": 3, "output_usd_per_mtok": 15, "max_output_tokens": 64_000}
LOOKUP_REPLY: Reply = {"wait_ms": 300, "calls": [call("look_up")]}
FINAL_REPLY: Reply = {"wait_ms": 300, "words": 50, "gap_ms": 10}


@tool(effect="read")
async def look_up() -> str:
    return "found"


async def seconds_for(client: Client, count: int, thread_id: str) -> float:
    """The parent's own replies take no time here, so nothing pads the ratio."""
    steps = [{"id": f"s{number}", "goal": script(LOOKUP_REPLY, FINAL_REPLY)} for number in range(count)]
    started_at = time.monotonic()
    turn = await client.send(script(call("plan", steps=steps), "done"), thread_id=thread_id)
    ends = [item.data["status"] async for item in client.stream_turn(turn.turn_id) if item.type == "step_completed"]
    if ends != ["completed"] * count:
        raise RuntimeError(f"the steps ended {ends}")
    return time.monotonic() - started_at


async def measure() -> dict:
    with tempfile.TemporaryDirectory() as data, ScriptedModel() as model:
        async with serve(Turnlog(data=data, tools=[look_up], model=model.settings | PRICES)) as client:
            rounds = [[await seconds_for(client, count, f"t{n}-{count}") for count in (1, 8)] for n in range(ROUNDS)]
    one, eight = map(statistics.median, zip(*rounds, strict=True))
    return {"one_s": one, "eight_s": eight}


def render(results: dict) -> str:
    one, eight = results["one_s"], results["eight_s"]
    return table(["", "One step", "Eight steps", "Ratio"], [["A plan, s", one, eight, eight / one]])
