"""A real `turnlog serve`, which can be killed and started again on the same folder and port."""

import os
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress

import aiohttp

from scripts.services import free_port
from tests.support import forked
from tests.support.rig import Rig, until

TOKEN = "a-token-for-tests"


class ServerProcess(Rig):
    def __init__(self, folder, model, database_url, temporal_address, toml, tools):
        self.port, self.folder, self.process = free_port(), folder, None
        super().__init__(f"http://127.0.0.1:{self.port}", TOKEN)
        self.env = os.environ | {"TURNLOG_TOKEN": TOKEN, "TURNLOG_DATABASE_URL": database_url or ""}
        self.env["TURNLOG_TEMPORAL_ADDRESS"] = temporal_address or ""
        self._model, self.workers = model, []
        self.configure(toml, tools)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process:
            self.kill()
        self.kill_workers()

    def configure(self, toml="", tools="", model_name="scripted"):
        (self.folder / "tools.py").write_text(textwrap.dedent(tools))
        (self.folder / "turnlog.toml").write_text(
            f'[model]\nname = "{model_name}"\nbase_url = "{self._model.base_url}"\ncontext_window = 10_000_000\n'
            f"[tools]\npython = {['tools.py'] if tools else []}\n{toml}"
        )

    def launch(self, *command):
        command = command or ("-m", "turnlog", "serve", "--port", str(self.port))
        self.process = self._run(*command)

    def add_worker(self, *options):
        self.workers.append(self._run("-m", "turnlog", "worker", *options))
        return self.workers[-1]

    def kill_workers(self):
        while self.workers:
            self.workers[-1].kill()
            self.workers.pop().wait()

    async def start(self, *command, worker=True):
        """With Temporal, a worker starts and dies with the server."""
        self.launch(*command)
        if worker and self.env["TURNLOG_TEMPORAL_ADDRESS"]:
            self.add_worker()
        await until(self.is_up)
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.kill_workers()

    async def crash(self):
        self.kill()
        await self.start()

    async def exited(self):
        await until(lambda: self.process.poll() is not None)
        return self.process.returncode

    async def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        return await self.exited()

    def command(self, *arguments):
        return forked.run(arguments, cwd=self.folder, env=self.env)

    def _run(self, *command):
        path = self.folder / "server.log"
        path.touch()
        if command[:2] == ("-m", "turnlog"):
            return forked.ForkedCommand(command[2:], cwd=self.folder, env=self.env, stdout=path, stderr=path)
        with path.open("ab") as log:
            return subprocess.Popen([sys.executable, *command], cwd=self.folder, env=self.env, stdout=log, stderr=log)

    async def is_up(self):
        assert self.process.poll() is None, (self.folder / "server.log").read_text()
        with suppress(aiohttp.ClientError):
            return (await self.http("GET", "/healthz")).status == 200
