"""A server under measurement: its process, a model of its own, and a client that checks every answer."""

import asyncio
import json
import os
import sqlite3
import sys
import tempfile
import uuid
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, Self

import aiohttp
import psutil

from benchmarks import environments
from benchmarks.workloads import Workload
from scripts.services import START_TIMEOUT_S, free_port, is_listening

NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "OTEL_ENABLED": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}
READ_TIMEOUT_S = 120

#: A kind, such as `text` or `done`, and its value.
Event = tuple[str, Any]


class BenchmarkError(Exception):
    """A server failed or gave a wrong answer, so its figures would be invalid."""


class Timing(NamedTuple):
    first_text_ms: float
    total_ms: float


def new_id() -> str:
    return str(uuid.uuid4())


def ms_since(started_at: float) -> float:
    return (perf_counter() - started_at) * 1000


def process_tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def cpu_ms_of(processes: Iterable[psutil.Process]) -> float:
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4]) * 1000
    return total


class Server:
    name: str

    def __init__(self, http: aiohttp.ClientSession, folder: Path, model: psutil.Popen, model_url: str) -> None:
        self.http, self.folder, self.model, self.model_url = http, folder, model, model_url
        self.data, self.port = folder / "data", free_port()
        self.environ = {"MODEL_URL": f"{model_url}/v1", "PORT": str(self.port)}
        self.process: psutil.Popen | None = None
        self.data.mkdir()

    @classmethod
    @asynccontextmanager
    async def create(cls) -> AsyncIterator[Self]:
        """Yields a server that is not started yet and has an empty data folder."""
        environments.FOLDER.mkdir(parents=True, exist_ok=True)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            read_bufsize=2**22,
            timeout=aiohttp.ClientTimeout(sock_read=READ_TIMEOUT_S),
        ) as http:
            with tempfile.TemporaryDirectory(prefix=f"run-{cls.name}-", dir=environments.FOLDER) as folder:
                port = free_port()
                model = psutil.Popen(
                    [sys.executable, "-m", "benchmarks.model", str(port)], cwd=environments.HERE.parent
                )
                server = None
                try:
                    if not await _wait_until_listening(model, port):
                        raise BenchmarkError("the model did not start")
                    server = cls(http, Path(folder), model, f"http://127.0.0.1:{port}")
                    yield server
                except aiohttp.ClientError as error:
                    if server and server.process and (status := server.process.poll()) is not None:
                        log = (server.folder / "log").read_text()
                        raise BenchmarkError(f"{server.name} exited with {status}:\n{log[-4000:]}") from error
                    raise
                finally:
                    if server:
                        server.kill()
                    model.kill()
                    model.wait()

    def use_provider(self, provider: str, model: str) -> None:
        """From its next start, the server calls the benchmark's model over this provider's own API."""
        # OpenAI's SDK alone takes the API's version as part of the address.
        url = f"{self.model_url}/v1" if provider == "openai" else self.model_url
        self.environ |= {"MODEL_PROVIDER": provider, "MODEL_NAME": model, "MODEL_URL": url}
        self.environ[f"{provider.upper()}_API_KEY"] = new_id()

    def command(self) -> list:
        return [environments.python_of(self.name), environments.HERE / "apps" / f"{self.name}_app.py"]

    def post(self, thread_id: str, text: str) -> AsyncIterator[Event]:
        raise NotImplementedError

    def parse(self, name: str, data: dict) -> Iterator[Event]:
        """The routes that we wrote around a peer send `{kind: value}`."""
        yield from data.items()

    def url_of(self, path: str) -> str:
        return f"http://127.0.0.1:{self.port}{path}"

    def whole_environ(self) -> dict[str, str]:
        environ = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "PYTHONDONTWRITEBYTECODE": "1"}
        return environ | NO_TELEMETRY | self.environ

    async def start(self) -> None:
        environ, log_path = self.whole_environ(), self.folder / "log"
        with log_path.open("a") as log:
            self.process = psutil.Popen(self.command(), env=environ, cwd=self.data, stdout=log, stderr=log)
        if not await _wait_until_listening(self.process, self.port):
            raise BenchmarkError(f"{self.name} did not start:\n{log_path.read_text()}")

    def kill(self) -> None:
        if self.process and self.process.poll() is None:
            for process in process_tree(self.process):
                process.kill()
            self.process.wait()

    def freeze(self) -> None:
        for process in self.processes():
            process.suspend()

    def thaw(self) -> None:
        for process in self.processes():
            process.resume()

    def processes(self) -> list[psutil.Process]:
        return process_tree(self.process)

    def cpu_ms(self) -> float:
        return cpu_ms_of(self.processes())

    def resident_mb(self) -> float:
        return sum(process.memory_info().rss for process in self.processes()) / 1e6

    def stored_mb(self) -> float:
        """Pages in use, whether or not they have left the write-ahead log."""
        total = 0
        for path in self.data.glob("*.db"):
            with closing(sqlite3.connect(path)) as db:
                names = ("page_count", "freelist_count", "page_size")
                pages, free, size = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in names)
            total += (pages - free) * size
        return total / 1e6

    async def model_stats(self) -> dict[str, int]:
        async with self.http.get(f"{self.model_url}/seen") as response:
            return json.loads(await response.read())

    async def turn(self, workload: Workload, thread_id: str | None = None) -> Timing:
        """Runs and times one turn, in a new thread unless `thread_id` is given."""
        started_at, first_text_ms, parts, is_done = perf_counter(), 0.0, [], False
        async with aclosing(self.post(thread_id or new_id(), workload.message)) as events:
            async for kind, value in events:
                if kind == "text":
                    first_text_ms = first_text_ms or ms_since(started_at)
                    parts.append(value)
                elif kind == "error":
                    raise BenchmarkError(f"{self.name}: {value}")
                is_done |= kind == "done"
        timing = Timing(first_text_ms, ms_since(started_at))
        if not is_done or "".join(parts) != workload.answer:
            raise BenchmarkError(f"{self.name} gave a wrong or unfinished answer: {''.join(parts)[:200]!r}")
        return timing

    async def stream(self, method: str, path: str, **request: Any) -> AsyncIterator[Event]:
        async with self.http.request(method, self.url_of(path), **request) as response:
            await self.require_ok(response)
            name = ""
            async for line in response.content:
                if line.startswith(b"event:"):
                    name = line[6:].strip().decode()
                elif line.startswith(b"data: [DONE]"):
                    yield "done", True
                elif line.startswith(b"data:"):
                    for event in self.parse(name, json.loads(line[5:])):
                        yield event

    async def require_ok(self, response: aiohttp.ClientResponse) -> None:
        if not response.ok:
            raise BenchmarkError(
                f"{self.name} answered {response.status} to {response.url.path}: {await response.text()}"
            )


async def _wait_until_listening(process: psutil.Popen, port: int) -> bool:
    deadline = perf_counter() + START_TIMEOUT_S
    while not is_listening(port):
        if process.poll() is not None or perf_counter() > deadline:
            return False
        await asyncio.sleep(0.01)
    return True
