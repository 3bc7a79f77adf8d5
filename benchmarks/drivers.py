"""A driver for each measured server: how to start it, send a turn and parse its stream."""

import json
import shutil
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

import psutil

from benchmarks.environments import HERE
from benchmarks.server import Event, Server, new_id


class TurnlogServer(Server):
    name = "turnlog"
    window = 2_000_000
    #: Appended to turnlog.toml, inside the `[model]` table.
    extra_settings = ""
    tool_files = ("turnlog_tools.py",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.token = self.environ["TURNLOG_TOKEN"] = new_id()

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def write_config(self) -> Path:
        for name in self.tool_files:
            shutil.copy(HERE / "apps" / name, self.folder)
        path = self.folder / "turnlog.toml"
        model = f'name = "scripted"\nbase_url = "{self.model_url}/v1"'
        if "MODEL_PROVIDER" in self.environ:
            model = 'name = "{MODEL_PROVIDER}:{MODEL_NAME}"\nprovider_url = "{MODEL_URL}"'.format_map(self.environ)
        model += f"\ncontext_window = {self.window}"
        path.write_text(f"[tools]\npython = {json.dumps(self.tool_files)}\n[model]\n{model}\n{self.extra_settings}")
        return path

    def command(self) -> list:
        options = ["--config", self.write_config(), "--data", self.data, "--port", str(self.port)]
        return [sys.executable, "-m", "turnlog", "serve", *options]

    async def get(self, path: str, **query: Any) -> dict:
        async with self.http.get(self.url_of(path), params=query, headers=self.headers) as response:
            await self.require_ok(response)
            return await response.json()

    async def request(self, method: str, path: str, **options: Any) -> bytes:
        async with self.http.request(method, self.url_of(path), headers=self.headers, **options) as response:
            await self.require_ok(response)
            return await response.read()

    async def post(self, thread_id: str, text: str) -> AsyncIterator[Event]:
        url, headers = self.url_of(f"/v1/threads/{thread_id}/turns"), self.headers | {"Idempotency-Key": new_id()}
        async with self.http.post(url, json={"text": text}, headers=headers) as response:
            await self.require_ok(response)
            turn_id = (await response.json())["turn_id"]
        seen = 0
        async for kind, value in self.stream("GET", f"/v1/turns/{turn_id}/stream", headers=self.headers):
            # A reader that comes after the draft gets the stored message alone.
            if kind == "whole":
                kind, value = "text", value[seen:]
            seen += len(value) if kind == "text" else 0
            if value:
                yield kind, value

    def parse(self, name: str, data: dict) -> Iterator[Event]:
        if name == "text_delta":
            yield "text", data["text"]
        elif name == "assistant_message" and not data["data"].get("calls"):
            yield "whole", data["data"]["text"]
        elif name == "turn_waiting":
            yield "waiting", True
        elif name == "turn_completed":
            yield "done", True
        elif name in ("turn_failed", "turn_cancelled"):
            yield "error", json.dumps(data)


class Direct(Server):
    """The baseline: the driver is the agent, with its history in memory. The CPU and memory are the model's."""

    name = "direct"

    async def start(self) -> None:
        self.threads: dict[str, list[dict]] = defaultdict(list)

    def url_of(self, path: str) -> str:
        return self.model_url + path

    def processes(self) -> list[psutil.Process]:
        return [self.model]

    async def post(self, thread_id: str, text: str) -> AsyncIterator[Event]:
        messages = self.threads[thread_id]
        messages.append({"role": "user", "content": text})
        while messages[-1]["role"] != "assistant":
            request, answer, calls = {"model": "scripted", "stream": True, "messages": messages}, "", []
            async for kind, value in self.stream("POST", "/v1/chat/completions", json=request):
                answer += value if kind == "text" else ""
                calls += [value] if kind == "call" else []
                yield kind, value
            messages.append({"role": "assistant", "content": answer, "tool_calls": calls})
            for call in calls:
                result = f"{json.loads(call['function']['arguments'])['key']}:".ljust(1024, "x")
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    def parse(self, name: str, data: dict) -> Iterator[Event]:
        for choice in data["choices"]:
            if text := choice["delta"].get("content"):
                yield "text", text
            for call in choice["delta"].get("tool_calls", []):
                yield "call", call


class Agno(Server):
    name = "agno"

    def post(self, thread_id: str, text: str) -> AsyncIterator[Event]:
        form = {"message": text, "session_id": thread_id, "background": "true"}
        return self.stream("POST", "/agents/chat/runs", data=form, headers={"Idempotency-Key": new_id()})

    def parse(self, name: str, data: dict) -> Iterator[Event]:
        if name == "RunContent" and data.get("content"):
            yield "text", data["content"]
        elif name == "RunCompleted":
            yield "done", True
        elif name in ("RunError", "RunCancelled", "error"):
            yield "error", json.dumps(data)


class LangGraph(Server):
    name = "langgraph"

    def post(self, thread_id: str, text: str) -> AsyncIterator[Event]:
        return self.stream("POST", f"/threads/{thread_id}/turns", json={"text": text})


class PydanticDbos(Server):
    name = "pydantic_dbos"

    def post(self, thread_id: str, text: str) -> AsyncIterator[Event]:
        return self.stream("POST", f"/threads/{thread_id}/turns", json={"text": text, "key": new_id()})


PEERS = (Agno, LangGraph, PydanticDbos)
TITLES = {
    "turnlog": "turnlog",
    "direct": "`direct`",
    "agno": "Agno",
    "langgraph": "LangGraph",
    "pydantic_dbos": "Pydantic AI + DBOS",
}
