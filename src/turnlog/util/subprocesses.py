"""Runs subprocesses on pipes: a program that lives beside this process, or one Python function with limits."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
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
    """Its whole process group ends with this process, even if that is killed. Raises OSError if it cannot start."""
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


async def run_python(
    function: Callable[..., None], arguments: Sequence[str], content: bytes, timeout_s: float
) -> tuple[int | None, bytes]:
    """Call a function in a new process, with `content` as its input. The exit status is None after a timeout."""
    command, env = python_call(function, arguments), python_environment()
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env, start_new_session=True
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(content), timeout_s)
    except TimeoutError:
        return None, b""
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    return process.returncode, output


def python_call(function: Callable[..., None], arguments: Sequence[str]) -> list[str]:
    """The command that calls a function in a new process."""
    call = f"import {function.__module__} as m; m.{function.__name__}(*sys.argv[1:])"
    return [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!r}; {call}", *arguments]


def python_environment() -> dict[str, str]:
    """The environment of such a process. It reads untrusted input, so it gets none of the server's secrets."""
    env = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_", "DYLD_"))}
    # A library may import NumPy if that is installed, whose threads would each reserve memory.
    return env | {"OPENBLAS_NUM_THREADS": "1"}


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
