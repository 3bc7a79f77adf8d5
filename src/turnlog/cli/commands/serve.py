"""`turnlog serve`. No turn resumes before the port is ours, and SIGTERM or Ctrl-C drains and exits with 0.

MERGED: `turnlog worker`. SIGTERM or Ctrl-C drains, hands the rest to other workers, and exits with 0."""

import asyncio
import os
import socket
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
            process.settle()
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
        _model_lines(agents),
        f"  Tools    {', '.join(agents.tool_names) or 'none'}",
        f"  Data     {agents.folder.path}",
    ]
    # A token that was given, as a variable or as `token=`, must not reach the logs.
    if not os.environ.get(TOKEN_VARIABLE) and agents.token == agents.folder.read_secret("token"):
        lines.append(f"  Sign in  {agents.config.settings.server.public_url or url}/?token={quote(agents.token)}")
    announce("\n".join(lines))


PATHS = ("/healthz", "/metrics")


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
        announce(f"turnlog is working\n{_model_lines(agents)}\n  Tools    {', '.join(agents.tool_names) or 'none'}")
        process.settle()
        await (server.serve([listener]) if listener else stopped.wait())


def _only_for_monitoring(app: ASGIApp) -> ASGIApp:
    async def filtered(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = PlainTextResponse(f"A worker serves only {' and '.join(PATHS)}.", 404)
        await (app if scope["path"] in PATHS else refusal)(scope, receive, send)

    return filtered


def _model_lines(agents: Turnlog) -> str:
    model = NO_MODEL if needs_no_model(agents) else agents.model_name
    clis = ", ".join(FEATURES.driven_agents(agents.config))
    return f"  Model    {model}\n  CLIs     {clis}" if clis else f"  Model    {model}"
