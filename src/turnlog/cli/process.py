"""What a server's and a worker's processes share: the port, the HTTP server, logging and signals.

MERGED: The event loop of a server's or a worker's process, which it shares with tools that may block.

MERGED: Settles a long-lived process's memory, once all that it needs has been loaded."""

import asyncio
import errno
import logging
import math
import os
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import uvicorn
import uvloop
from starlette.types import ASGIApp

from turnlog.app import Turnlog
from turnlog.cli.http_protocol import Connection
from turnlog.cli.terminal import CommandFailed, start_logging
from turnlog.server.auth.authenticator import Authenticator
from turnlog.telemetry.logs import formatter_for
from turnlog.telemetry.settings import TelemetryConfig
from turnlog.util.callbacks import SeparateThreads

logger = logging.getLogger("turnlog")

BACKLOG = 4096
# Longer than clients and proxies keep an idle connection, so that it is they who close it.
KEEP_ALIVE_S = 75
CLOSE_TIMEOUT_S = 3
# Uvicorn ticks ten times a second.
TICKS_PER_LOOK, LOOK_EVERY_S = 5, 0.5
MAX_OPEN_FILES = 65_536
BEAT_S = 1.0
BLOCKED_AFTER_BEATS = 3
SHOWN_FRAMES = 3
EXIT_WITHIN_S = 3.0


class _HttpServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, stalled_s: float) -> None:
        super().__init__(config)
        self._stalled_s = stalled_s

    async def on_tick(self, counter: int) -> bool:
        if counter % TICKS_PER_LOOK == 0:
            for connection in list(self.server_state.connections):
                assert isinstance(connection, Connection)
                connection.wait(LOOK_EVERY_S, self._stalled_s)
        return await super().on_tick(counter)

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Uvicorn's own handlers would wait for open streams, and then die of the signal."""
        return nullcontext()


def listen(host: str, port: int, stalled_s: float) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise CommandFailed(f"Cannot listen on {host}:{port}: {_why_not(error)}.") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        # A connection that we have closed would otherwise live for as long as its peer leaves data unread.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, math.ceil(min(stalled_s, 86_400) * 1000))
    _allow_many_connections()
    return listener


def _allow_many_connections() -> None:
    """The usual 1,024 open files are soon taken, and then no model or database can be reached either."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _why_not(error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return "the port is in use. Stop what uses it, or choose another with --port"
    if error.errno == errno.EACCES:
        return "this user may not use that port. Choose one above 1023 with --port"
    return "that is no address of this machine. Choose another with --host"


def http_server(app: ASGIApp, stalled_s: float) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        # Query strings hold searches, sign-in tokens and OAuth codes.
        access_log=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_S,
        timeout_graceful_shutdown=CLOSE_TIMEOUT_S,
    )
    return _HttpServer(config, stalled_s)


def set_up_logging(agents: Turnlog) -> None:
    """Handlers that the user's own code has set up are kept, unless JSON is asked for."""
    settings, root = TelemetryConfig.of(agents.config).telemetry, logging.getLogger()
    if settings.log_format == "json":
        root.handlers.clear()
        logging.captureWarnings(True)
    if not root.handlers:
        start_logging("%(message)s")
        root.handlers[0].setFormatter(formatter_for(settings, partial(_secrets_of, agents)))
    if "log_level" in settings.model_fields_set:
        logging.getLogger("turnlog").setLevel(settings.log_level.upper())
        # Below a warning, libraries log addresses and bodies.
        root.setLevel(logging.ERROR if settings.log_level == "error" else logging.WARNING)
    # That is how a stalled reader is cut off, and no error.
    logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing response" not in str(record.msg))


def _secrets_of(agents: Turnlog) -> tuple[str, ...]:
    authenticator: Authenticator = agents.app.state.authenticator
    return authenticator.services.secrets if authenticator.services else ()


def on_stop_signals(stop: Callable[[], None]) -> None:
    def interrupt() -> None:
        # A second Ctrl-C ends the process at once, which the log survives.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        stop()

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGINT, interrupt)


def run(main: Coroutine[Any, Any, None]) -> None:
    uvloop.run(_watched(main))


async def _watched(main: Coroutine[Any, Any, None]) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(SeparateThreads())
    threading.Thread(target=_watch, args=(loop, threading.get_ident()), name="turnlog-watch", daemon=True).start()
    await main
    # The store is closed. Python would still wait for a tool's task that ignores its cancel, or for its thread.
    last_resort = threading.Timer(EXIT_WITHIN_S, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()


def _watch(loop: asyncio.AbstractEventLoop, thread_id: int) -> None:
    """Nothing can interrupt code that blocks the loop, but the log can say where it is."""
    while True:
        answered, beats = threading.Event(), 0
        try:
            loop.call_soon_threadsafe(answered.set)
        except RuntimeError:
            return
        while not answered.wait(BEAT_S):
            if (beats := beats + 1) == BLOCKED_AFTER_BEATS and loop.is_running():
                frames = reversed(traceback.extract_stack(sys._current_frames()[thread_id], SHOWN_FRAMES))
                logger.warning(
                    "the event loop is blocked at %s. Nothing is served. Declare a tool that blocks with `def`",
                    ", from ".join(f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames),
                )
        time.sleep(BEAT_S)
