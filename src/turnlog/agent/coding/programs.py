"""What an agent's process is started with. A change to any of it calls for another process."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from turnlog.domain.agents import DEFAULT_AGENT
from turnlog.domain.config import with_model
from turnlog.domain.errors import ConfigError, TurnFailure
from turnlog.domain.jsontext import digest, encode
from turnlog.domain.model_settings import DEFAULT_MODEL
from turnlog.domain.resources import ErrorInfo
from turnlog.domain.sections.cli import ProgramSettings
from turnlog.domain.settings import Config
from turnlog.models.tables import read_tables
from turnlog.store.assets import connections
from turnlog.toolkits.sandbox.workspaces import Workspace
from turnlog.tools import connecting
from turnlog.tools.redaction import mask_for
from turnlog.tools.site import Site
from turnlog.tools.vault import Unsealable

STAND_IN_MODEL = {
    "name": "none",
    "base_url": "http://127.0.0.1:9",
    "context_window": 1_000_000,
    "attachments": ["image"],
    "input_usd_per_mtok": 0,
    "output_usd_per_mtok": 0,
}


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    folder: Path
    model: str | None
    instructions: str
    #: Not in the fingerprint: it is set each time that a conversation is opened, new or loaded.
    mode: str | None

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.command, dict(self.env), str(self.folder), self.model, self.instructions])


class Programs:
    """Raises ConfigError."""

    def __init__(self, config: Config, environ: Mapping[str, str], *, offline: bool) -> None:
        self._config, self._environ = config, environ
        self.agents = {name: agent for name, agent in config.settings.agents.items() if agent.command}
        if problems := list(self._problems(offline)):
            raise ConfigError(*problems[0], *problems[1:])

    @property
    def secrets(self) -> list[str]:
        passed = (self._environ.get(name, "") for agent in self.agents.values() for name in agent.env_from)
        given = (value for agent in self.agents.values() for name, value in agent.env.items() if mask_for(name))
        return [*passed, *given]

    def label_of(self, agent: str) -> str:
        settings = self.agents[agent]
        return f"{agent} ({settings.model})" if settings.model else agent

    async def for_turn(self, site: Site, workspace: Workspace, instructions: str) -> Program:
        settings = self.agents[site.journal.state.opening.agent or ""]
        env = {"PATH": self._environ.get("PATH", os.defpath), "HOME": str(workspace.home.absolute())}
        env |= {name: self._environ.get(name, "") for name in settings.env_from} | settings.env
        env |= {name: await _credential(site, provider) for name, provider in settings.connections.items()}
        first, *arguments = settings.command
        command = str(self._config.resolve(first)) if "/" in first else first, *arguments
        return Program(command, env, workspace.files.resolve(), settings.model, instructions, settings.mode)

    def _problems(self, offline: bool) -> Iterator[tuple[str, str]]:
        for name, agent in self._config.settings.agents.items():
            where = self._config.where(f"agents.{name}")
            for key in (
                sorted(agent.model_fields_set & ProgramSettings.model_fields.keys()) if not agent.command else ()
            ):
                yield f"{where}.{key}", "is for a coding CLI, and needs a command that names its program"
            for variable in () if offline else agent.env_from:
                if variable not in self._environ:
                    yield f"{where}.env_from", f"names {variable}, which is not set"
            names, values = [*agent.env, *agent.connections], [*agent.command, *agent.env.values()]
            if any("=" in one for one in names) or any("\0" in one for one in (*names, *values)):
                yield where, "has a NUL, or a variable with = in its name"


def with_stand_in_model(config: Config, environ: Mapping[str, str]) -> Config:
    """A server whose agents are all CLIs needs no model, but each turn is admitted with one. This is never asked."""
    agents = config.settings.agents
    all_are_clis = DEFAULT_AGENT in agents and all(agent.command for agent in agents.values())
    if all_are_clis and not config.settings.profiles and DEFAULT_MODEL not in read_tables(config, environ):
        return with_model(config, STAND_IN_MODEL)
    return config


async def _credential(site: Site, provider: str) -> str:
    chosen = connecting.choose(await site.journal.store.read(connections.usable_by, site.caller), provider, None)
    if isinstance(chosen, ErrorInfo):
        raise TurnFailure(chosen.code, chosen.message)
    try:
        credential = site.toolbox.vault.open(chosen.sealed or b"", chosen.connection_id)
    except Unsealable as error:
        raise TurnFailure("internal_error", f"The credential for {provider} cannot be decrypted. {error}") from None
    return credential if isinstance(credential, str) else encode(credential).decode()
