"""Runs a subprocess on pipes. Its whole process group ends with this process, even if this process is killed."""

import asyncio
import os
import signal
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

GRACE_S = 2.0

# It waits on a pipe that only this process holds, so it notices any kind of exit.
_WATCHDOG = 'read _; kill -TERM "-$0"; sleep 2; kill -KILL "-$0"'


@asynccontextmanager
async def running_program(
    command: Sequence[str], env: Mapping[str, str], cwd: Path | str | None, line_bytes: int, stderr: int | None = None
) -> AsyncIterator[Process]:
    """Raises OSError if it cannot be started."""
    program = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=stderr, env=env, cwd=cwd, start_new_session=True, limit=line_bytes
    )
    watchdog = None
    try:
        watchdog = await asyncio.create_subprocess_exec(
            "/bin/sh",
            "-c",
            _WATCHDOG,
            str(program.pid),
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            start_new_session=True,
        )
        yield program
    finally:
        with anyio.CancelScope(shield=True):
            await _end(program)
            if watchdog:
                with suppress(ProcessLookupError):
                    watchdog.kill()
                await watchdog.communicate()


def signal_group(program: Process, signal_number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(program.pid, signal_number)


async def _end(program: Process) -> None:
    """Close the program's input, then send SIGTERM, then SIGKILL."""
    assert program.stdin
    program.stdin.close()
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(TimeoutError):
            await asyncio.wait_for(program.wait(), GRACE_S)
        signal_group(program, signal_number)
    with suppress(TimeoutError):
        await asyncio.wait_for(program.wait(), GRACE_S)
