"""The `Turnlog` class, which is a server as a Python object, and the list of features.

Two servers in one process share no state. The server's modules are imported when a `Turnlog` is created, so that the
command line can read the list of features quickly.
"""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from turnlog.core.errors import Problem
from turnlog.core.feature import FeatureSet
from turnlog.util.errors import ConfigError
from turnlog.util.rate_limiter import RateLimiter

if TYPE_CHECKING:
    from fastapi import FastAPI
    from pydantic_ai.models import Model

    from turnlog.client import Client, SyncClient
    from turnlog.core.agents import AdmissionHook, Agent
    from turnlog.core.channel_interface import Channel
    from turnlog.core.config.settings import Config
    from turnlog.core.hooks import ContentHook
    from turnlog.core.identity.caller import Caller
    from turnlog.core.schemas.jobs import JobProvider
    from turnlog.core.tools.decorator import Tool
    from turnlog.server.auth.authenticator import Authenticate
    from turnlog.server.operator import Operator

#: In the order in which they are built and started. A feature comes after those that it uses.
FEATURES = FeatureSet(
    "turnlog.telemetry",
    "turnlog.features.notifications",
    "turnlog.features.retention",
    "turnlog.features.backups",
    "turnlog.features.exports",
    "turnlog.features.privacy",
    "turnlog.features.oidc",
    "turnlog.features.schedules",
    "turnlog.features.triggers",
    "turnlog.features.research",
    "turnlog.features.fullenrich",
    "turnlog.features.memory",
    "turnlog.features.mcp_client",
    "turnlog.features.skills",
    "turnlog.features.workspaces",
    "turnlog.features.sandbox",
    "turnlog.features.coding_agents",
    "turnlog.features.mcp_server",
    "turnlog.features.frontends",
    "turnlog.features.openai_api",
    "turnlog.features.channels",
    "turnlog.features.evals",
)

PathLike = str | os.PathLike[str]


class Turnlog:
    """A turnlog server, to run by itself or to mount in an ASGI application.

    Creating one validates the configuration and raises `ConfigError` if it is wrong. Nothing is started or written
    until `lifespan` is entered. Each function that you pass may be sync or async. A sync one runs on its own thread.

    Args:
        config: The path of a `turnlog.toml`, or a mapping of the same shape. Without it, no file is read.
        data: The data folder. The default is `.turnlog`, beside the configuration.
        tools: `@tool` functions, added to those of the configuration.
        agents: Agents, added to those of the configuration.
        model: A model's name, a pydantic-ai `Model`, or a mapping that replaces `[model]`.
        deps: Any object. Tools get it as `ctx.deps`, and an agent's functions as `turn.deps`.
        authenticate: A function from a request to a `Caller`, or to `None` for a 401. It is called only if the request
            has no valid turnlog token or cookie.
        on_admit: A hook that gets each new message before it is stored. It returns `None` to accept the message,
            returns a changed copy, or raises `Refused`.
        on_content: A hook that gets each tool result and each attachment's text, as a `Content`, before it is stored.
            It returns `None` to accept the text, returns another text, or raises `Refused`.
        on_answer: The same for each reply, before any reader gets it. While it is set, no draft is streamed.
        job_providers: Adapters for the callbacks of job providers, by name.
        reconcilers: Reconcilers for MCP tools, by the tool's full name, such as `mcp.payments.refund`.
        channels: Adapters for chat services, added to those of the configuration.
        token: The owner's bearer token, in place of `TURNLOG_TOKEN`.
        database_url: A PostgreSQL URL, in place of `TURNLOG_DATABASE_URL`.
        temporal_address: Temporal's address, in place of `TURNLOG_TEMPORAL_ADDRESS`.
        run_turns: With `False`, the server needs no model and accepts no messages. Use that to read threads and decide
            inputs while no other server runs.

    Attributes:
        app: The ASGI application.
    """

    def __init__(
        self,
        config: PathLike | Mapping[str, Any] | Config | None = None,
        data: PathLike | None = None,
        *,
        tools: Iterable[Tool[..., Any]] = (),
        agents: Iterable[Agent] = (),
        model: str | Model | Mapping[str, Any] | None = None,
        deps: Any = None,
        authenticate: Authenticate | None = None,
        on_admit: AdmissionHook | None = None,
        on_content: ContentHook | None = None,
        on_answer: ContentHook | None = None,
        job_providers: Mapping[str, JobProvider] | None = None,
        reconcilers: Mapping[str, Callable[..., Any]] | None = None,
        channels: Iterable[Channel] = (),
        token: str | None = None,
        database_url: str | None = None,
        temporal_address: str | None = None,
        run_turns: bool = True,
    ) -> None:
        from turnlog.core.config.loader import with_model
        from turnlog.core.hooks import Hooks
        from turnlog.core.identity.caller import OWNER
        from turnlog.core.models.selection import with_agent_models, with_placeholder_model
        from turnlog.server.asgi import build_app
        from turnlog.server.auth.authenticator import Authenticator
        from turnlog.server.in_process import InProcessServer
        from turnlog.server.maintenance import installation_of
        from turnlog.server.setup import build_setup
        from turnlog.util.version import version

        agents = list(agents)
        self.config = with_model(read_config(config), model)
        driven = FEATURES.driven_agents(self.config)
        self.config = with_agent_models(self.config, agents, driven)
        if not agents:
            self.config = with_placeholder_model(self.config, os.environ, driven)
        self._installation = installation_of(self.config, None if data is None else Path(data), FEATURES, database_url)
        self._setup = setup = build_setup(
            self._installation,
            tools=tools,
            agents=agents,
            job_providers=job_providers or {},
            reconcilers=reconcilers or {},
            channels=list(channels),
            temporal_address=temporal_address,
            deps=deps,
            on_admit=on_admit,
            hooks=Hooks(on_content, on_answer, self.config.settings.limits.hook_s),
            host_has_roles=authenticate is not None,
            offline=not run_turns,
        )
        self.folder, self.models, self.run_turns = self._installation.folder, setup.models, run_turns
        settings, owner = self.config.settings, replace(OWNER, rights=setup.roles.owner_rights)
        self._authenticator = Authenticator(
            settings.limits, settings.server, authenticate, owner, setup.context, setup.features, _given_token(token)
        )
        if per_minute := settings.rate_limits.requests_per_minute:
            self._authenticator.rate_limiter = RateLimiter(per_minute, 60)
        self._begin_stop: Callable[[], object] | None = None
        self.app: FastAPI = build_app(self._authenticator, version(), self.lifespan)
        self._in_process = InProcessServer(self.app, self._running)

    @property
    def token(self) -> str:
        """The owner's bearer token. If none was given, it is generated on first use and kept in the data folder."""
        self._authenticator.owner_token = self._authenticator.owner_token or self.folder.ensure_secret("token")
        return self._authenticator.owner_token

    @property
    def model_name(self) -> str:
        """The name of the default agent's model: its own, the default profile's, or that of `[model]`.

        It is empty on a server that has no model.
        """
        from turnlog.core.agents import DEFAULT_AGENT

        try:
            return self._setup.profiles.select({}, agent=DEFAULT_AGENT).model.name
        except Problem:
            return ""

    @property
    def tool_names(self) -> list[str]:
        """The names of the declared tools, without those that load on demand or hand work to steps."""
        specs = self._setup.resolver.declared.specs.values()
        return [spec.name for spec in specs if not (spec.on_demand or spec.delegates_work)]

    @property
    def warnings(self) -> list[str]:
        """Warnings about the configuration that do not prevent a start."""
        return self._setup.warnings

    def operator(self, caller: Caller | None = None) -> Operator:
        """Return an `Operator`, which reads threads and decides inputs in any organisation.

        It acts as the owner, or as `caller`, who must have the operator right and is named in the audit log.
        """
        from turnlog.server.operator import Operator

        return Operator(self._authenticator.running_services, caller or self._authenticator.owner)

    def client(self, caller: Caller | None = None) -> Client:
        """Return a `Client` of this server that uses no socket. It acts as `caller`, or else as the owner.

        Use it with `async with`. If the server is not running, that starts it, and the last client to close stops it.

        Running turns then get `server.drain_s`. To exit with the client open is the same as a crash. If the host runs
        the server, the client uses it from any thread.

        A new user is added as if `authenticate` had returned them. A known user is never changed: the client gets only
        the rights that both they and the `Caller` have.
        """
        from turnlog.client import Client
        from turnlog.client.asgi_connection import AsgiConnection
        from turnlog.core.identity.caller import Caller

        if not isinstance(caller, Caller | None):
            raise TypeError(f"A client acts as a Caller, such as Caller('ann'), not as {caller!r}.")
        app = self._in_process.app_for(caller or self._authenticator.owner)
        return Client.connected_by(AsgiConnection(self._in_process, app))

    def sync_client(self, caller: Caller | None = None) -> SyncClient:
        """Return the blocking form of `client`. A server that it starts runs on a background thread."""
        from turnlog.client import SyncClient

        return SyncClient.wrapping(lambda: self.client(caller))

    @asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Run the server: open the store and resume unfinished turns.

        Pass it as an ASGI application's lifespan, or use `async with`. On exit, running turns get `server.drain_s`
        seconds to finish.
        """
        with self._in_process.hosted():
            async with self._running():
                yield

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        from turnlog.server.runtime import running

        server = running(self._setup, self._authenticator, self.app.version, run_turns=self.run_turns)
        async with server as self._begin_stop:
            try:
                yield
            finally:
                self._begin_stop = None

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Run as a cluster's worker, in place of `lifespan`. A worker runs the turns that Temporal assigns to it."""
        from turnlog.server.runtime import running

        with self._in_process.hosted():
            async with running(self._setup, self._authenticator, self.app.version, run_turns=True, as_worker=True):
                yield

    def listens_at(self, url: str) -> None:
        """Set the address for job callbacks, which is used if `server.public_url` is not set."""
        self._setup.callbacks.local_url = url

    def stop_streams(self) -> None:
        """Begin the shutdown: let running turns finish, then close the open streams.

        Call it when the stop signal arrives. An ASGI server waits for open streams, and a thread's stream never ends by
        itself.
        """
        if self._begin_stop:
            self._begin_stop()


def read_config(config: PathLike | Mapping[str, Any] | Config | None) -> Config:
    """Read the configuration from a file or a mapping, with the sections of all features. Raises ConfigError."""
    from turnlog.core.config.loader import load_config, parse_config
    from turnlog.core.config.settings import Config

    if isinstance(config, Config):
        return config
    if config is None or isinstance(config, Mapping):
        return parse_config(dict(config or {}), FEATURES.settings_model)
    return load_config(Path(config), FEATURES.settings_model)


def _given_token(token: str | None) -> str | None:
    token = (token or os.environ.get("TURNLOG_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise ConfigError("TURNLOG_TOKEN", "must be printable ASCII, because it is sent in a header")
    return token or None
