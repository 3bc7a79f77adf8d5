"""Evaluates slow CEL expressions in subprocesses.

The CEL library holds the GIL while it converts a value or evaluates an expression, so a thread would not protect the
event loop. Its `map` and `filter` also copy their result for each item, which takes quadratic time.
"""

import asyncio
import atexit
import pickle
import signal
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from queue import Empty, SimpleQueue
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, TypeVar

from turnlog.core.tools.conditions import EXECUTOR, MAX_STEPS, Expression, InputSize, Variables, helpers_of
from turnlog.util.subprocesses import python_call, python_environment

T = TypeVar("T")

CPU_LIMIT_S = 120
MAX_PROCESSES = 4

# Each thread uses one process at a time. They wait for long, so they are not the event loop's default threads.
_threads = ThreadPoolExecutor(MAX_PROCESSES, "turnlog-cel")
_idle: SimpleQueue[Popen[bytes]] = SimpleQueue()


async def run_by_cost(work: Callable[[], T], expressions: Iterable[Expression], size: InputSize) -> T:
    """Call `work`, which evaluates these expressions. Only if one of them is slow does it wait for a process."""
    steps = [expression.steps(size) for expression in expressions]
    if sum(steps) <= MAX_STEPS:
        return work()
    return await (asyncio.to_thread(work) if max(steps) <= MAX_STEPS else run_off_loop(work, size))


async def run_off_loop(work: Callable[[], T], size: InputSize) -> T:
    """Call `work` on a thread. Its expressions that are slow on an input of this size are evaluated in a subprocess."""
    job = _Job(size)
    try:
        return await asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, job.run, work)
    except asyncio.CancelledError:
        job.cancel()
        raise


class _Job:
    """One call of `run_off_loop`. It takes a process when it first needs one, and sends each value to it once."""

    def __init__(self, size: InputSize) -> None:
        self._size, self._is_cancelled = size, False
        self._process: Popen[bytes] | None = None
        self._sent: dict[str, Any] = {}

    def run(self, work: Callable[[], T]) -> T:
        EXECUTOR.set(self._execute)
        try:
            return work()
        finally:
            process, self._process = self._process, None
            if process and self._is_cancelled:
                _end(process)
            elif process:
                with suppress(OSError):
                    _send(process, None)
                _idle.put(process)

    def cancel(self) -> None:
        self._is_cancelled = True
        if process := self._process:
            process.kill()

    def _execute(self, expression: Expression, variables: Variables, names: frozenset[str]) -> Any:
        if not expression.is_slow_on(self._size):
            return expression.execute(variables, names)
        process = self._process = self._process or _take_process()
        assert process.stdout
        if self._is_cancelled:
            raise asyncio.CancelledError
        values = variables.named(names)
        changed = {name: one for name, one in values.items() if name not in self._sent or self._sent[name] is not one}
        self._sent |= changed
        try:
            _send(process, (expression.source, frozenset(values), changed))
            result = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._process, self._sent = None, {}
            _end(process)
            if process.returncode == -signal.SIGPROF:
                raise TimeoutError(f"it takes more than {CPU_LIMIT_S} seconds") from None
            raise ChildProcessError(f"its process ended with status {process.returncode}") from None
        if isinstance(result, Exception):
            raise result
        return result


def _take_process() -> Popen[bytes]:
    with suppress(Empty):
        while (process := _idle.get_nowait()).poll() is not None:
            _end(process)
        return process
    command = python_call(main, [str(CPU_LIMIT_S)])
    # In a session of its own, so that Ctrl-C in a terminal denies no call.
    return Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=python_environment(), start_new_session=True)


def _send(process: Popen[bytes], request: object) -> None:
    assert process.stdin
    pickle.dump(request, process.stdin)
    process.stdin.flush()


def _end(process: Popen[bytes]) -> None:
    with suppress(OSError), process:  # leaving it closes the pipes, and waits
        process.kill()


@atexit.register
def end_idle_processes() -> None:
    while not _idle.empty():
        _end(_idle.get())


def main(cpu_limit_s: str) -> None:
    """The process. It answers until its input is closed, and the timer's signal ends it if an answer takes too long."""
    import cel

    variables, compiled = Variables({}), cache(cel.compile)
    while True:
        if (request := pickle.load(sys.stdin.buffer)) is None:
            variables = Variables({})
            continue
        source, names, changed = request
        signal.setitimer(signal.ITIMER_PROF, float(cpu_limit_s))
        try:
            variables.set(**changed)
            program = compiled(source)
            response = pickle.dumps(program.execute(variables.context(names, helpers_of(program))))
        except Exception as error:
            response = pickle.dumps(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        sys.stdout.buffer.write(response)
        sys.stdout.buffer.flush()
