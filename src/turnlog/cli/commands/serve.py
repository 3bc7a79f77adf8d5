"""`turnlog serve`. No turn resumes before the port is ours, and SIGTERM or Ctrl-C drains and exits with 0.

MERGED: `turnlog worker`. SIGTERM or Ctrl-C drains, hands the rest to other workers, and exits with 0."""

import asyncio
import gc
import os
import socket
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from ipaddress import ip_address
from urllib.parse import quote

import uvicorn
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog.app import FEATURES, Turnlog
from turnlog.cli import process
from turnlog.cli.process import http_server, listen, on_stop_signals, set_up_logging
from turnlog.cli.project import NO_MODEL, TOKEN_VARIABLE, Project, needs_no_model
from turnlog.cli.server_address import published
from turnlog.cli.terminal import announce

WORKER_PATHS = ("/healthz", "/metrics")


def serve(project: Project, host: str, port: int) -> None:
    with project.server() as agents, listen(host, port, agents.config.settings.limits.stalled_reader_s) as listener:
        set_up_logging(agents)
        process.run(_serve_until_stopped(agents, listener))


async def _serve_until_stopped(agents: Turnlog, listener: socket.socket) -> None:
    server, url = http_server(agents.app, agents.config.settings.limits.stalled_reader_s), _url_of(listener)
    agents.listens_at(url)
    async with agents.lifespan():
        with published(agents.folder, url):
            on_stop_signals(partial(_stop, agents, server))
            _announce(agents, url, listener)
            # Everything loaded so far lives as long as the process, so the collector can skip it.
            gc.freeze()
            await server.serve([listener])


def _stop(agents: Turnlog, server: uvicorn.Server) -> None:
    if not server.should_exit:
        server.should_exit = True
        agents.stop_streams()


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(agents: Turnlog, url: str, listener: socket.socket) -> None:
    everywhere = ip_address(listener.getsockname()[0]).is_unspecified
    lines = [
        f"turnlog is serving at {url}{' and on every other interface' if everywhere else ''}",
        *_summary_lines(agents),
        f"  Data     {agents.folder.path}",
    ]
    # A token that was given, as a variable or as `token=`, must not reach the logs.
    if not os.environ.get(TOKEN_VARIABLE) and agents.token == agents.folder.read_secret("token"):
        lines.append(f"  Sign in  {agents.config.settings.server.public_url or url}/?token={quote(agents.token)}")
    announce("\n".join(lines))


def work(project: Project, host: str, port: int | None) -> None:
    with project.server() as agents:
        stalled_s = agents.config.settings.limits.stalled_reader_s
        with listen(host, port, stalled_s) if port else nullcontext() as listener:
            set_up_logging(agents)
            process.run(_work_until_stopped(agents, listener, stalled_s))


async def _work_until_stopped(agents: Turnlog, listener: socket.socket | None, stalled_s: float) -> None:
    server, stopped = http_server(_only_for_monitoring(agents.app), stalled_s), asyncio.Event()

    def stop() -> None:
        server.should_exit = True
        stopped.set()

    async with agents.working():
        on_stop_signals(stop)
        announce("\n".join(["turnlog is working", *_summary_lines(agents)]))
        gc.freeze()
        await (server.serve([listener]) if listener else stopped.wait())


def _only_for_monitoring(app: ASGIApp) -> ASGIApp:
    async def filtered(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = PlainTextResponse(f"A worker serves only {' and '.join(WORKER_PATHS)}.", 404)
        await (app if scope["path"] in WORKER_PATHS else refusal)(scope, receive, send)

    return filtered


def _summary_lines(agents: Turnlog) -> Iterator[str]:
    yield f"  Model    {NO_MODEL if needs_no_model(agents) else agents.model_name}"
    if clis := FEATURES.driven_agents(agents.config):
        yield f"  CLIs     {', '.join(clis)}"
    yield f"  Tools    {', '.join(agents.tool_names) or 'none'}"
