"""The CPU time of one operation through each interface, at a usual size and at ten times that size.

A scenario sets up one size, and yields the operation. Each operation checks its own answer.
"""

import asyncio
import hmac
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from itertools import cycle
from statistics import median
from typing import Any, NamedTuple

import psutil

from benchmarks import samples
from benchmarks.drivers import TurnlogServer
from benchmarks.populate import index_for_search, sqlite_location
from benchmarks.server import BenchmarkError, Event, cpu_ms_of, new_id
from benchmarks.tables import table
from benchmarks.workloads import CHAT, TOOLS
from turnlog import Turnlog
from turnlog.client import Client, SyncClient
from turnlog.testing import call, script

#: The system counts CPU time in steps of 10 ms, so a quick operation is repeated.
REPEATS = 10
#: The median leaves out a round in which the server did periodic work.
ROUNDS = 3
SECRET = new_id()
SETTINGS = """attachments = ["image"]
[agents.default]
[agents.front]
handoffs = ["back"]
[agents.back]
handoffs = ["front"]
[triggers.orders]
kind = "github"
secret_env = "HOOK_SECRET"
text = "Check these orders."
"""

Operation = Callable[[], Awaitable[object]]


def expect(found: object, expected: object) -> None:
    if found != expected:
        raise BenchmarkError(f"expected {expected!r:.200}, and got {found!r:.500}")


class InterfaceServer(TurnlogServer):
    extra_settings = SETTINGS
    tool_files = (*TurnlogServer.tool_files, "echo_tool.py")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.environ["HOOK_SECRET"] = SECRET
        #: The turns of the thread that the others are forked from.
        self._turn_ids: list[str] = []

    async def send(self, path: str, body: dict) -> dict:
        headers = self.headers | {"Idempotency-Key": new_id()}
        async with self.http.post(self.url_of(path), json=body, headers=headers) as response:
            await self.require_ok(response)
            return await response.json()

    async def start_turn(self, thread_id: str, text: str, **fields: object) -> str:
        return (await self.send(f"/v1/threads/{thread_id}/turns", {"text": text, **fields}))["turn_id"]

    def follow(self, turn_id: str) -> AsyncIterator[Event]:
        return self.stream("GET", f"/v1/turns/{turn_id}/stream", headers=self.headers)

    async def expect_answer(self, turn_id: str) -> None:
        expect([value async for kind, value in self.follow(turn_id) if kind != "text"], [CHAT.answer, True])

    async def fork(self, turns: int) -> str:
        """Returns the id of a new thread with that many turns."""
        while len(self._turn_ids) < turns:
            self._turn_ids.append(await self.start_turn("source", CHAT.message))
            await self.expect_answer(self._turn_ids[-1])
        return (await self.send(f"/v1/turns/{self._turn_ids[turns - 1]}/fork", {"thread_id": new_id()}))["thread_id"]

    async def events(self, path: str, body: dict, **headers: str) -> list[dict]:
        """A whole stream in another protocol than our own."""
        async with self.http.post(self.url_of(path), json=body, headers=self.headers | headers) as response:
            await self.require_ok(response)
            lines = (await response.read()).splitlines()
        return [json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith((b"data: {", b"{"))]

    async def last_prompt(self) -> list[dict]:
        async with self.http.get(f"{self.model_url}/last") as response:
            return json.loads(await response.read())["messages"]

    async def expect_turns_sent(self, turns: int) -> None:
        """The model got at least that many turns, so the thread was continued and sent whole."""
        expect(min(turns, sum(message["role"] == "user" for message in await self.last_prompt())), turns)


def _first_measured(turns: int) -> int:
    """The measured turns lie on both sides of the size."""
    return max(1, turns - ROUNDS * REPEATS // 2)


async def native(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    yield partial(server.turn, CHAT, await server.fork(_first_measured(turns)))
    await server.expect_turns_sent(turns)


async def _ask(ask: Callable[..., Awaitable], thread_id: str) -> None:
    expect((await ask(CHAT.message, thread_id=thread_id)).text, CHAT.answer)


async def async_client(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    async with Client(server.url_of(""), server.token) as client:
        yield partial(_ask, client.ask, await server.fork(_first_measured(turns)))
    await server.expect_turns_sent(turns)


async def blocking_client(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    client = SyncClient(server.url_of(""), server.token)
    yield partial(_ask, partial(asyncio.to_thread, client.ask), await server.fork(_first_measured(turns)))
    await asyncio.to_thread(client.close)
    await server.expect_turns_sent(turns)


async def in_process(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    model = {"name": "scripted", "base_url": f"{server.model_url}/v1", "context_window": server.window}
    async with Turnlog(data=server.folder / new_id(), model=model).client() as client:
        for _ in range(_first_measured(turns)):
            await _ask(client.ask, "long")
        yield partial(_ask, client.ask, "long")
    await server.expect_turns_sent(turns)


async def _openai_turn(server: InterfaceServer, chat_id: str, messages: list[dict]) -> None:
    messages.append({"role": "user", "content": CHAT.message})
    body = {"model": "default", "user": chat_id, "stream": True, "messages": messages}
    chunks = await server.events("/v1/chat/completions", body)
    expect("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks), CHAT.answer)
    messages.append({"role": "assistant", "content": CHAT.answer})


async def _ag_ui_turn(server: InterfaceServer, chat_id: str, messages: list[dict]) -> None:
    messages.append({"id": new_id(), "role": "user", "content": CHAT.message})
    events = await server.events("/v1/ag-ui", {"threadId": chat_id, "runId": new_id(), "messages": messages})
    pieces = [event for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
    expect(("".join(piece["delta"] for piece in pieces), events[-1]["type"]), (CHAT.answer, "RUN_FINISHED"))
    messages.append({"id": pieces[0]["messageId"], "role": "assistant", "content": CHAT.answer})


async def _ai_sdk_turn(server: InterfaceServer, chat_id: str, messages: list[dict]) -> None:
    messages.append({"id": new_id(), "role": "user", "parts": [{"type": "text", "text": CHAT.message}]})
    chunks = await server.events("/v1/ai-sdk/chat", {"id": chat_id, "messages": messages})
    text = "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")
    expect((text, chunks[-1]["type"]), (CHAT.answer, "finish"))
    messages.append({"id": chunks[0]["messageId"], "role": "assistant", "parts": [{"type": "text", "text": text}]})


async def front_end(send: Callable[..., Awaitable], server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    """Each request has the whole history."""
    turn = partial(send, server, new_id(), [])
    for _ in range(_first_measured(turns)):
        await turn()
    yield turn
    await server.expect_turns_sent(turns)


async def approval(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    thread_id = await server.fork(_first_measured(turns))

    async def approve() -> None:
        turn_id = await server.start_turn(thread_id, script(call("send_gated", to=new_id()), {"words": CHAT.words}))
        async with aclosing(server.follow(turn_id)) as events:
            expect(await anext(events), ("waiting", True))
            [pending] = (await server.get("/v1/inputs", thread_id=thread_id))["inputs"]
            await server.send(f"/v1/inputs/{pending['input_id']}", {"decision": "approve"})
            expect([value async for kind, value in events if kind != "text"], [CHAT.answer, True])

    yield approve
    expect((await server.last_prompt())[-1]["content"], "sent")


async def handoff(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    thread_id, pairs = await server.fork(_first_measured(turns)), cycle([("front", "back"), ("back", "front")])

    async def hand_over() -> None:
        first, second = next(pairs)
        message = script(call("handoff", agent=second), {"words": CHAT.words})
        turn_id = await server.start_turn(thread_id, message, agent=first)
        await server.expect_answer(turn_id)
        expect((await server.get(f"/v1/turns/{turn_id}"))["agent"], second)

    yield hand_over


async def _call_over_mcp(server: InterfaceServer, name: str, arguments: dict) -> str:
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    events = await server.events("/mcp", body, **{"MCP-Protocol-Version": "2025-11-25"})
    return events[-1]["result"]["content"][0]["text"]


async def mcp_agent(server: InterfaceServer, records: int) -> AsyncIterator[Operation]:
    text = json.dumps(samples.orders(records))

    async def ask() -> None:
        expect(await _call_over_mcp(server, "agent_default", {"text": text}), CHAT.answer)

    yield ask


async def mcp_tool(server: InterfaceServer, records: int) -> AsyncIterator[Operation]:
    rows = samples.orders(records)

    async def echo() -> None:
        expect(json.loads(await _call_over_mcp(server, "echo", {"rows": rows})), rows)

    yield echo


async def call_from_code(server: InterfaceServer, records: int) -> AsyncIterator[Operation]:
    rows = samples.orders(records)

    async def echo() -> None:
        turn = await server.send("/v1/calls?wait=30", {"tool": "echo", "arguments": {"rows": rows}})
        expect(turn["call"]["result"], rows)

    yield echo


async def trigger(server: InterfaceServer, records: int) -> AsyncIterator[Operation]:
    rows = samples.orders(records)

    async def deliver() -> None:
        body = json.dumps({"batch": new_id(), "orders": rows}).encode()
        headers = {"X-GitHub-Delivery": new_id(), "X-GitHub-Event": "push", "Content-Type": "application/json"}
        headers["X-Hub-Signature-256"] = f"sha256={hmac.digest(SECRET.encode(), body, 'sha256').hex()}"
        async with server.http.post(server.url_of("/v1/triggers/orders"), data=body, headers=headers) as response:
            await server.require_ok(response)
            await server.expect_answer((await response.json())["turn_id"])

    yield deliver
    expect(rows[-1]["buyer"] in str(await server.last_prompt()), True)


async def attachment(
    make: Callable[[int], bytes], in_prompt: str, server: InterfaceServer, size: int
) -> AsyncIterator[Operation]:
    content = make(size)

    async def upload_and_ask() -> None:
        uploaded = json.loads(await server.request("POST", "/v1/attachments?name=orders", data=content))
        await server.expect_answer(
            await server.start_turn(new_id(), "Read it.", attachments=[uploaded["attachment_id"]])
        )

    yield upload_and_ask
    expect(in_prompt in str(await server.last_prompt()), True)


async def export(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    path = f"/v1/threads/{await server.fork(turns)}/export?format=jsonl"

    async def download() -> None:
        expect((await server.request("GET", path)).count(CHAT.answer.encode()), turns)

    yield download


async def fork(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    yield partial(server.fork, turns)
    await server.turn(CHAT, await server.fork(turns))
    await server.expect_turns_sent(turns + 1)


async def search(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    thread_id, word = await server.fork(turns), new_id().replace("-", "")
    await server.expect_answer(await server.start_turn(thread_id, f"Where is {word}?"))

    async def find() -> None:
        expect([thread["thread_id"] for thread in (await server.get("/v1/threads", q=word))["threads"]], [thread_id])

    yield find


async def evaluation(server: InterfaceServer, turns: int) -> AsyncIterator[Operation]:
    async def command(*arguments: object) -> bytes:
        options = "--config", server.folder / "turnlog.toml", "--data", server.data
        line = map(str, [sys.executable, "-m", "turnlog", "eval", *options, *arguments])
        process = await asyncio.create_subprocess_exec(
            *line, env=server.whole_environ(), stdout=asyncio.subprocess.PIPE
        )
        output, _ = await process.communicate()
        expect((process.returncode, output), (0, output))
        return output

    async def evaluate() -> None:
        found = json.loads(await command(cases, "--json"))
        expect((found["turns"], found["changed"], found["skipped"]), (turns, [], []))

    for _ in range(turns):
        await server.turn(TOOLS)
    await command("--limit", turns, "--save", cases := server.folder / new_id())
    yield evaluate


class Row(NamedTuple):
    scenario: Callable[[InterfaceServer, int], AsyncIterator[Operation]]
    size: int
    unit: str
    repeats: int = REPEATS
    rounds: int = ROUNDS
    #: The CPU of this process and of its finished children counts too.
    counts_client: bool = False


ROWS = {
    "A turn: native HTTP": Row(native, 20, "turns"),
    "A turn: `Client`": Row(async_client, 20, "turns", counts_client=True),
    "A turn: `SyncClient`": Row(blocking_client, 20, "turns", counts_client=True),
    "A turn: in process": Row(in_process, 20, "turns", counts_client=True),
    "A turn: Chat Completions": Row(partial(front_end, _openai_turn), 20, "turns"),
    "A turn: AG-UI": Row(partial(front_end, _ag_ui_turn), 20, "turns"),
    "A turn: the AI SDK": Row(partial(front_end, _ai_sdk_turn), 20, "turns"),
    "A turn with an approval": Row(approval, 20, "turns"),
    "A turn with a handoff": Row(handoff, 20, "turns"),
    "A turn: `/mcp`": Row(mcp_agent, 30, "records"),
    "A turn: a trigger": Row(trigger, 30, "records"),
    "A call: `/v1/calls`": Row(call_from_code, 30, "records"),
    "A call: `/mcp`": Row(mcp_tool, 30, "records"),
    "A PDF and its turn": Row(partial(attachment, samples.pdf, samples.LAST), 10, "pages", 1),
    "A spreadsheet and its turn": Row(partial(attachment, samples.spreadsheet, samples.LAST), 1000, "rows", 1),
    "A photo and its turn": Row(partial(attachment, samples.photo, "data:image/jpeg"), 1_200_000, "pixels", 1),
    "An export": Row(export, 20, "turns"),
    "A search": Row(search, 20, "turns", 50),
    "A fork": Row(fork, 20, "turns", 3),
    "`turnlog eval`": Row(evaluation, 10, "cases", 1, rounds=1, counts_client=True),
}


async def measure(rows: dict[str, Row] = ROWS) -> dict:
    figures = {}
    async with InterfaceServer.create() as server:
        await server.start()
        for label, row in rows.items():
            print(f"Interfaces: {label}", flush=True)
            small, large = [await cpu_ms(server, row, size) for size in (row.size, 10 * row.size)]
            figures[label] = {"size": f"{row.size:,} {row.unit}", "usual_ms": small, "tenfold_ms": large}
    return {"figures": figures}


async def cpu_ms(server: InterfaceServer, row: Row, size: int) -> float:
    def used_ms() -> float:
        return server.cpu_ms() + row.counts_client * cpu_ms_of([psutil.Process()])

    async def round_ms(operation: Operation) -> float:
        before_ms = used_ms()
        for _ in range(row.repeats):
            await operation()
        return (used_ms() - before_ms) / row.repeats

    async with asynccontextmanager(row.scenario)(server, size) as operation:
        # Otherwise the server would index the set-up's threads during some rounds.
        await index_for_search(sqlite_location(server.data))
        return median([await round_ms(operation) for _ in range(row.rounds)])


def render(results: dict) -> str:
    rows = [[label, one["size"], one["usual_ms"], one["tenfold_ms"]] for label, one in results["figures"].items()]
    return table(["Operation", "Usual size", "CPU, ms", "At ten times, ms"], rows)
