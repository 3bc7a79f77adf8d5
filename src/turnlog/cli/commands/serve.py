"""`turnlog serve` and `turnlog worker`.

No turn resumes before the port is bound. SIGTERM or Ctrl-C drains the running turns and exits with 0. A worker leaves
its unfinished turns to other workers.
"""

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
from turnlog.cli.address_file import published
from turnlog.cli.output import announce
from turnlog.cli.process import http_server, listen, on_stop_signals, set_up_logging
from turnlog.cli.project import TOKEN_VARIABLE, Project, why_no_model

WORKER_PATHS = ("/healthz", "/metrics")


def serve(project: Project, host: str, port: int) -> None:
    with project.server() as instance, listen(host, port, instance.config.settings.limits.stalled_reader_s) as listener:
        set_up_logging(instance)
        process.run(_serve_until_stopped(instance, listener))


async def _serve_until_stopped(instance: Turnlog, listener: socket.socket) -> None:
    server, url = http_server(instance.app, instance.config.settings.limits.stalled_reader_s), _url_of(listener)
    instance.listens_at(url)
    async with instance.lifespan():
        with published(instance.folder, url):
            on_stop_signals(partial(_stop, instance, server))
            _announce(instance, url, listener)
            gc.freeze()  # what exists by now lives as long as the process
            await server.serve([listener])


def _stop(instance: Turnlog, server: uvicorn.Server) -> None:
    if not server.should_exit:
        server.should_exit = True
        instance.stop_streams()


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _announce(instance: Turnlog, url: str, listener: socket.socket) -> None:
    on_all_interfaces = ip_address(listener.getsockname()[0]).is_unspecified
    lines = [
        f"turnlog is serving at {url}{' and on every other interface' if on_all_interfaces else ''}",
        *_summary_lines(instance),
        f"  Data     {instance.folder.path}",
    ]
    # A token that was given, as a variable or as `token=`, must not reach the logs.
    if not os.environ.get(TOKEN_VARIABLE) and instance.token == instance.folder.read_secret("token"):
        lines.append(f"  Sign in  {instance.config.settings.server.public_url or url}/?token={quote(instance.token)}")
    announce("\n".join(lines))


def work(project: Project, host: str, port: int | None) -> None:
    with project.server() as instance:
        stalled_s = instance.config.settings.limits.stalled_reader_s
        with listen(host, port, stalled_s) if port else nullcontext() as listener:
            set_up_logging(instance)
            process.run(_work_until_stopped(instance, listener, stalled_s))


async def _work_until_stopped(instance: Turnlog, listener: socket.socket | None, stalled_s: float) -> None:
    server, stopped = http_server(_monitoring_only(instance.app), stalled_s), asyncio.Event()

    def stop() -> None:
        server.should_exit = True
        stopped.set()

    async with instance.working():
        on_stop_signals(stop)
        announce("\n".join(["turnlog is working", *_summary_lines(instance)]))
        gc.freeze()
        await (server.serve([listener]) if listener else stopped.wait())


def _monitoring_only(app: ASGIApp) -> ASGIApp:
    async def filtered(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = PlainTextResponse(f"A worker serves only {' and '.join(WORKER_PATHS)}.", 404)
        await (app if scope["path"] in WORKER_PATHS else refusal)(scope, receive, send)

    return filtered


def _summary_lines(instance: Turnlog) -> Iterator[str]:
    yield f"  Model    {why_no_model(instance) or instance.model_name}"
    if clis := FEATURES.driven_agents(instance.config):
        yield f"  CLIs     {', '.join(clis)}"
    yield f"  Tools    {', '.join(instance.tool_names) or 'none'}"
