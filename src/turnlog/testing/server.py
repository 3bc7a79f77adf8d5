"""Runs a server on a loopback port in the caller's event loop. It installs no signal handlers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import uvicorn

if TYPE_CHECKING:
    from turnlog.app import Turnlog
    from turnlog.client import Client

CLOSE_TIMEOUT_S = 5


@asynccontextmanager
async def serve(agents: "Turnlog") -> AsyncIterator["Client"]:
    """Run a `Turnlog` on a loopback port in this event loop, and yield a client that is signed in as the owner."""
    # Imported here, so that a process that uses only the scripted model does not load the client.
    from turnlog.client import Client

    async with agents.lifespan(), _listening(agents) as url, Client(url, agents.token) as client:
        yield client


@asynccontextmanager
async def _listening(agents: "Turnlog") -> AsyncIterator[str]:
    config = uvicorn.Config(
        agents.app, port=0, ws="none", lifespan="off", log_config=None, timeout_graceful_shutdown=CLOSE_TIMEOUT_S
    )
    # Server.serve would take over SIGINT and SIGTERM, so its steps are called separately.
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup()
    try:
        url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
        agents.listens_at(url)
        yield url
    finally:
        agents.stop_streams()
        await server.shutdown()
