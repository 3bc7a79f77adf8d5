"""Sends one request to a new sandbox process, and ensures that the process is gone afterwards."""

import asyncio
import json
import tempfile
from asyncio.subprocess import Process
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.features.sandbox import bubblewrap
from turnlog.features.sandbox.bubblewrap import Mounts, SandboxStartError
from turnlog.features.sandbox.settings import SandboxConfig
from turnlog.features.workspaces.service import Workspace, WorkspaceService
from turnlog.features.workspaces.settings import WorkspacesConfig
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import JsonObject
from turnlog.util.units import MIB

SELF_TEST_TIMEOUT_S = 20
# JSON escapes a control character as six bytes.
WORST_ESCAPE = 6
ADVICE = (
    "Install bubblewrap 0.8 or later, bash and python3 (apt install bubblewrap python3), "
    "and let the server's user make user namespaces. See docs/built-in-tools.md"
)

#: Returns when the response has arrived, or when the work must be stopped.
Waiter = Callable[[asyncio.Task[Any]], Awaitable[object]]


class SandboxAborted(Exception):
    """The sandbox started the work, but sent no response."""


@dataclass(frozen=True, slots=True)
class SandboxResponse:
    result: Any
    files: list[tuple[str, bytes]]


class Sandbox:
    def __init__(self, config: Config, data: DataFolder) -> None:
        self._config, self.settings = config, SandboxConfig.of(config).sandbox
        self.workspaces = WorkspaceService(config, data)
        self._mounts = Mounts(config, data.path, self.workspaces.folder)
        self._limits = self.settings.model_dump(include={"memory_bytes", "processes", "disk_bytes", "output_bytes"})
        self._limits["file_bytes"] = config.settings.limits.attachment_bytes

    async def request(
        self, workspace: Workspace, request: JsonObject, waiter: Waiter, grace_s: float
    ) -> SandboxResponse:
        """Run a request.

        Raises SandboxStartError, SandboxAborted or a file's OSError. A stop has `grace_s` to respond.
        """
        line_bytes = WORST_ESCAPE * (self.settings.output_bytes + MIB)
        process = await bubblewrap.start(self.settings, self._mounts, workspace, line_bytes)
        assert process.stdin
        response = asyncio.create_task(_read_response(process))
        try:
            process.stdin.write(json.dumps({"path": self._mounts.path, "limits": self._limits} | request).encode())
            process.stdin.write(b"\n")
            await waiter(response)
            process.stdin.close()
            if not (await asyncio.wait([response], timeout=grace_s))[0]:
                raise SandboxAborted("it did not stop when told to")
            return response.result()
        finally:
            response.cancel()
            process.stdin.close()
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def self_test(self, *, is_cluster: bool = False) -> str:
        """Run a command as a turn would, and describe the result. Raises ConfigError."""
        where, folder = self._config.where, self.workspaces.folder
        if is_cluster and not WorkspacesConfig.of(self._config).sandbox.folder:
            raise ConfigError(where("sandbox.folder"), "must name a volume that every server and worker shares")
        source = "python3 -V > v && cat v"
        request = {"action": "run", "language": "bash", "source": source, "timeout_s": SELF_TEST_TIMEOUT_S}
        try:
            # One at a time, since the parent is the data folder by default.
            for one in (folder.parent, folder):
                one.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=".trial-") as trial:
                (workspace := Workspace(Path(trial, "workspace"))).create()
                response = await self.request(
                    workspace, request, lambda task: asyncio.wait([task], timeout=SELF_TEST_TIMEOUT_S), 1
                )
            if (ran := response.result)["exit_code"] != 0:
                raise SandboxAborted(ran["stderr"].strip() or f"a command ended with {ran['exit_code']}")
        except OSError as error:
            raise ConfigError(where("sandbox.folder"), f"{folder} cannot be used: {error.strerror}") from None
        except (SandboxStartError, SandboxAborted) as error:
            raise ConfigError(where("sandbox.enabled"), f"the sandbox does not work: {error}. {ADVICE}") from None
        return f"{ran['stdout'].strip()} under bubblewrap, with workspaces in {folder}"


async def _read_response(process: Process) -> SandboxResponse:
    assert process.stdout and process.stderr
    has_begun = await process.stdout.readline()
    try:
        response = json.loads(await process.stdout.readline())
        files = [(name, await process.stdout.readexactly(size)) for name, size in response["files"]]
    except (ValueError, EOFError):
        await process.wait()
        last_line = (await process.stderr.read()).decode(errors="replace").strip().rpartition("\n")[2]
        raise (SandboxAborted if has_begun else SandboxStartError)(last_line or "it was killed") from None
    await process.wait()
    if "fault" in response:
        raise OSError(response["errno"], response["fault"])
    return SandboxResponse(response["result"], files)
