"""Runs a converter in a process of its own, with limits on time and memory.

A parser that hangs, crashes or fills memory ends only that process, and the server never imports its library.

Four conversions run at a time. Each may use 30 seconds of CPU and 1 GiB of memory, which macOS does not enforce. An
Office file's XML may unpack to 128 MiB, and a file's text may be 32 MiB. The process gets none of the server's keys in
its environment, but it is not a sandbox: it runs as the server's user.
"""

import asyncio
import json
import signal

from anyio.lowlevel import RunVar

from turnlog.core.files import worker_main
from turnlog.core.files.versions import ModelVersion, UnreadableFile
from turnlog.util.subprocesses import run_python
from turnlog.util.units import MIB

CPU_LIMIT_S = 30
WAIT_LIMIT_S = 120
MEMORY_BYTES = 1024 * MIB
MAX_PROCESSES = 4

_SLOTS = RunVar[asyncio.Semaphore]("converter_slots")


async def convert(converter: str, content: bytes, *arguments: str) -> ModelVersion | None:
    """Call the function `module:name` with the content and the arguments. Raises UnreadableFile."""
    if (slots := _SLOTS.get(None)) is None:
        _SLOTS.set(slots := asyncio.Semaphore(MAX_PROCESSES))
    async with slots:
        limits = str(CPU_LIMIT_S), str(MEMORY_BYTES)
        status, output = await run_python(worker_main.main, [converter, *limits, *arguments], content, WAIT_LIMIT_S)
    if status in (None, -signal.SIGXCPU):
        raise UnreadableFile(f"takes more than {CPU_LIMIT_S} seconds to read. Send a part of it")
    if status:
        # Native code aborts when it runs out of memory, which looks like any other crash.
        raise UnreadableFile(f"is damaged, or needs more than {MEMORY_BYTES // MIB} MiB of memory to read")
    header, _, converted = output.partition(b"\n")
    fields = json.loads(header)
    if "problem" in fields:
        raise UnreadableFile(fields["problem"])
    return ModelVersion(converted, **fields) if fields else None
