"""Calling the host application's functions, which may be sync or async, without blocking the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

HostThreads = list[threading.Thread]

#: Set during a tool's call. It gathers the threads that are started for it.
host_threads = contextvars.ContextVar[HostThreads | None]("host_threads", default=None)


class SeparateThreads(ThreadPoolExecutor):
    """As a loop's default, it keeps a tool's `asyncio.to_thread` out of the few threads that the server needs."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        if host_threads.get() is None:
            return super().submit(function, *args, **kwargs)
        return _on_own_thread(partial(function, *args, **kwargs))


async def call_host(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await asyncio.wrap_future(_on_own_thread(lambda: function(*args, **kwargs)))
        return await result if inspect.isawaitable(result) else result
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("the function raised CancelledError") from error
    except (Exception, GeneratorExit):
        raise
    except BaseException as error:
        # Raised inside a task, SystemExit would stop the whole event loop.
        raise RuntimeError(f"the function raised {type(error).__name__}") from error


def _on_own_thread(function: Callable[[], Any]) -> Future[Any]:
    """No pool: a function that never returns must neither starve the others nor keep the process alive."""
    outcome: Future[Any] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(context.run(function))
        except Exception as error:
            # A future cannot carry StopIteration.
            outcome.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)
        except BaseException as error:
            outcome.set_exception(RuntimeError(f"the function raised {type(error).__name__}"))

    (thread := threading.Thread(target=run, name="turnlog-host", daemon=True)).start()
    if (threads := host_threads.get()) is not None:
        threads[:] = [*filter(threading.Thread.is_alive, threads), thread]
    return outcome
