"""`turnlog serve`. No turn resumes before the port is ours, and SIGTERM or Ctrl-C drains and exits with 0."""

import os
import socket
from functools import partial
from ipaddress import ip_address
from urllib.parse import quote

import uvicorn

from turnlog.app import Turnlog
from turnlog.cli import loop, memory
from turnlog.cli.address import published
from turnlog.cli.process import http_server, listen, on_stop_signals, set_up_logging
from turnlog.cli.programs import model_lines
from turnlog.cli.project import TOKEN_VARIABLE, Project
from turnlog.cli.terminal import announce


def serve(project: Project, host: str, port: int) -> None:
    with project.server() as agents, listen(host, port, agents.config.settings.limits.stalled_reader_s) as listener:
        set_up_logging(agents)
        loop.run(_serve_until_stopped(agents, listener))


async def _serve_until_stopped(agents: Turnlog, listener: socket.socket) -> None:
    server, url = http_server(agents.app, agents.config.settings.limits.stalled_reader_s), _url_of(listener)
    agents.listens_at(url)
    async with agents.lifespan():
        with published(agents.folder, url):
            on_stop_signals(partial(_stop, agents, server))
            _announce(agents, url, listener)
            memory.settle()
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
        model_lines(agents),
        f"  Tools    {', '.join(agents.tool_names) or 'none'}",
        f"  Data     {agents.folder.path}",
    ]
    # A token that was given, as a variable or as `token=`, must not reach the logs.
    if not os.environ.get(TOKEN_VARIABLE) and agents.token == agents.folder.read_secret("token"):
        lines.append(f"  Sign in  {agents.config.settings.server.public_url or url}/?token={quote(agents.token)}")
    announce("\n".join(lines))
