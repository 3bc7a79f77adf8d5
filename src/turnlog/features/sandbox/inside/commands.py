"""Runs a command and enforces its limits. That happens inside the sandbox, so they hold even if the server freezes."""

from __future__ import annotations

import os
import resource
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from turnlog.features.sandbox.inside import files, usage

POLL_INTERVAL_S = 0.02
SERVER_PIPE = 0
NICENESS = 10
CHUNK_BYTES = 65536

INTERPRETERS = {"bash": ["bash", "/tmp/command.sh"], "python": ["python3", "-u", "/tmp/command.py"]}


def run(request: dict[str, Any], returned: files.ReturnedFiles) -> dict[str, Any]:
    limits, command = request["limits"], INTERPRETERS[request["language"]]
    Path(command[-1]).write_bytes(request["source"].encode(errors="replace"))
    used, before = usage.on_disk(), files.outputs()
    # In a workspace that is over its limit a command can still read and delete.
    file_bytes = limits["disk_bytes"] if used <= limits["disk_bytes"] else 0
    running = _Command(command, request["path"], limits, file_bytes)
    stopped = running.watch(time.monotonic() + request["timeout_s"], max(used, limits["disk_bytes"]))
    running.end()
    # Measuring comes first, since it unlocks any folder that the command has locked.
    is_full = usage.on_disk() > limits["disk_bytes"]
    for path, stamp in files.outputs().items():
        if before.get(path) != stamp:
            returned.offer(path)
    stdout, stderr = (text.decode(errors="replace") for text in running.output.values())
    return {
        "exit_code": running.exit_code,
        "stdout": stdout,
        "stderr": stderr,
        "stopped": stopped or ("output" if running.quota < 0 else None),
        "is_full": is_full,
        "left_out": returned.left_out,
    }


class _Command:
    def __init__(self, command: list[str], path: str, limits: dict[str, int], file_bytes: int) -> None:
        (out, out_end), (err, err_end) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if not self._pid:
            _exec(command, path, (out_end, err_end), limits, file_bytes)
        os.close(out_end)
        os.close(err_end)
        self.output = {out: bytearray(), err: bytearray()}
        self.quota, self._memory_bytes = limits["output_bytes"], limits["memory_bytes"]
        self.exit_code: int | None = None
        self._open = [out, err]

    def watch(self, deadline: float, disk_bytes: int) -> str | None:
        """Wait until the command ends, or return the reason to stop it."""
        # On a thread, since a large workspace takes long to measure. Should that fail, the command is stopped too.
        disk = threading.Thread(target=_wait_until_over, args=(disk_bytes,), daemon=True)
        disk.start()
        look_at = time.monotonic() + POLL_INTERVAL_S
        while self.exit_code is None:
            if self.quota < 0:
                return "output"
            if (now := time.monotonic()) >= deadline:
                return "time"
            if not disk.is_alive():
                return "disk"
            if now >= look_at:
                if usage.is_over_memory(self._memory_bytes):
                    return "memory"
                look_at = time.monotonic() + POLL_INTERVAL_S
            for ready in select.select([SERVER_PIPE, *self._open], [], [], POLL_INTERVAL_S / (1 if self._open else 10))[
                0
            ]:
                if ready == SERVER_PIPE:
                    return "cancel"
                self._read(ready)
            self._reap(os.WNOHANG)
        return None

    def end(self) -> None:
        with suppress(ProcessLookupError):
            # Every process in the sandbox but this one.
            os.kill(-1, signal.SIGKILL)
        self._reap(0)
        for pipe in list(self._open):
            while pipe in self._open and select.select([pipe], [], [], 0)[0]:
                self._read(pipe)

    def _read(self, pipe: int) -> None:
        if not (chunk := os.read(pipe, CHUNK_BYTES)):
            self._open.remove(pipe)
        self.output[pipe] += chunk[: max(0, self.quota)]
        self.quota -= len(chunk)

    def _reap(self, options: int) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, options))[0]:
                if ended[0] == self._pid and self.exit_code is None:
                    code = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code


def _wait_until_over(disk_bytes: int) -> None:
    pause_s = POLL_INTERVAL_S
    while True:
        time.sleep(pause_s)
        began = time.monotonic()
        if usage.on_disk() > disk_bytes:
            return
        pause_s = max(POLL_INTERVAL_S, time.monotonic() - began)


def _exec(command: list[str], path: str, pipes: tuple[int, int], limits: dict[str, int], file_bytes: int) -> NoReturn:
    try:
        for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), *pipes)):
            os.dup2(descriptor, number)
        # Python ignores these, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        os.nice(NICENESS)
        _limit(resource.RLIMIT_NPROC, limits["processes"])
        _limit(resource.RLIMIT_NOFILE, 1024)
        _limit(resource.RLIMIT_FSIZE, file_bytes)
        _limit(resource.RLIMIT_CORE, 0)
        # Not the address space, of which Node, Go and Java reserve far more than they use.
        _limit(resource.RLIMIT_DATA, limits["memory_bytes"])
        os.execvpe(command[0], command, {**os.environ, "PATH": path})
    except Exception as error:
        print(f"{command[0]}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _limit(which: int, value: int) -> None:
    _, hard = resource.getrlimit(which)
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(which, (value, value))
