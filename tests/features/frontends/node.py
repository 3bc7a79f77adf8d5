"""Runs one of the scripts in `clients/`, and calls its commands."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import pytest

from tests.support.rig import until

HERE = Path(__file__).parent
MAX_LINE_BYTES = 16 * 1024 * 1024


class NodeClient:
    def __init__(self, process):
        self._process, self._ids, self._waiting = process, count(), {}

    def __getattr__(self, name):
        """Sends that command at once. Await what it returns for the answer."""

        def command(*args):
            number = next(self._ids)
            answer = self._waiting[number] = asyncio.get_running_loop().create_future()
            self._process.stdin.write(json.dumps({"id": number, "name": name, "args": args}).encode() + b"\n")
            return answer

        return command

    async def view_when(self, condition):
        async def look():
            view = await self.view()
            return view if condition(view) else None

        return await until(look)

    async def hear_answers(self):
        async for line in self._process.stdout:
            answer = json.loads(line)
            waiting = self._waiting.pop(answer["id"])
            if "error" in answer:
                waiting.set_exception(AssertionError(answer["error"]))
            else:
                waiting.set_result(answer["value"])
        for waiting in self._waiting.values():
            waiting.set_exception(AssertionError("the client has exited"))


@asynccontextmanager
async def node_client(script):
    if not shutil.which("node"):
        pytest.skip("Node is not installed")
    if not (HERE / "node_modules").is_dir():
        pytest.skip("run `npm ci` in tests/features/frontends")
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        "node", HERE / "clients" / script, stdin=pipe, stdout=pipe, limit=MAX_LINE_BYTES
    )
    client = NodeClient(process)
    hearing = asyncio.create_task(client.hear_answers())
    try:
        yield client
        assert await client.warnings() == []
    finally:
        process.stdin.close()
        await asyncio.gather(hearing, process.wait())
