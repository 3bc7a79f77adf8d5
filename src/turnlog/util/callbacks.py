"""Calls a host application's functions, sync or async, without blocking the event loop."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

HostThreads = list[threading.Thread]

#: If set, it collects the threads that are started in this context.
host_threads = contextvars.ContextVar[HostThreads | None]("host_threads", default=None)


class IsolatingExecutor(ThreadPoolExecutor):
    """A default executor that uses a new thread if `host_threads` is set, so host code cannot fill the pool."""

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

    (thread := threading.Thread(target=run, name="host-callback", daemon=True)).start()
    if (threads := host_threads.get()) is not None:
        threads[:] = [*filter(threading.Thread.is_alive, threads), thread]
    return outcome
