"""Turns the options that describe a server into that server. An option is honoured or refused, never ignored."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from typer import BadParameter

from turnlog.cli.terminal import CommandFailed, tell
from turnlog.domain.config import load_config
from turnlog.domain.datafolder import DEFAULT_NAME, DataFolder
from turnlog.domain.model_settings import DEFAULT_MODEL, DEMO_MODEL
from turnlog.domain.profile_book import configured_default
from turnlog.domain.settings import Config

if TYPE_CHECKING:
    from turnlog.app import Turnlog
    from turnlog.maintenance import Site

CONFIG_NAME = "turnlog.toml"
TOKEN_VARIABLE = "TURNLOG_TOKEN"

HOW_TO_NAME_A_MODEL = """\
To use a real model, set ANTHROPIC_API_KEY, OPENAI_API_KEY or GOOGLE_API_KEY.
For a local one, run `turnlog init` and name it in turnlog.toml."""


@dataclass(frozen=True)
class Project:
    config_file: Path | None = None
    data: Path | None = None
    model: str | None = None
    demo: bool = False
    app: str | None = None
    or_demo: bool = False
    run_turns: bool = True

    def __post_init__(self) -> None:
        if self.demo and self.model:
            raise BadParameter("the demo has its own model, so leave out --model.", param_hint="--demo")
        if self.app and any((self.config_file, self.data, self.model, self.demo, self.or_demo)):
            message = "the object has its own configuration, data folder and model, so leave those options out."
            raise BadParameter(message, param_hint="--app")

    @cached_property
    def config(self) -> Config:
        if self.app:
            return self.agents.config
        path = self.config_file or Path(CONFIG_NAME)
        return load_config(path) if self.config_file or path.exists() else Config()

    @property
    def folder(self) -> DataFolder:
        """Found without importing the server, unless it is built in Python."""
        if self.app:
            return self.agents.folder
        return DataFolder(self.data.expanduser() if self.data else self.config.resolve(DEFAULT_NAME))

    @property
    def site(self) -> "Site":
        """For work on the store itself."""
        from turnlog.maintenance import site_of

        return self.agents._site if self.app else site_of(self.config, self.data)

    @property
    def wanted_model(self) -> str | None:
        return DEMO_MODEL if self.demo else self.model

    @cached_property
    def agents(self) -> "Turnlog":
        """The server with its own model, not yet started. Raises ConfigError."""
        from turnlog.app import Turnlog
        from turnlog.cli.appspec import load_app

        if not self.app:
            profiles = self.config.settings.profiles
            used = {profile.model for profile in profiles.values()}
            if self.model and DEFAULT_MODEL not in used and configured_default(profiles):
                raise BadParameter("it replaces [model], which none of the profiles uses.", param_hint="--model")
            return Turnlog(self.config, self.data, model=self.model, run_turns=self.run_turns)
        agents = load_app(self.app)
        # It is built by its owner's code, which cannot know what this command is for.
        agents.run_turns &= self.run_turns
        return agents

    @contextmanager
    def server(self) -> Iterator["Turnlog"]:
        """The server to start: `agents`, or the demo, whose model runs until the block ends."""
        with ExitStack() as stack:
            if self.demo or self._falls_back_to_demo():
                from turnlog.cli.demo import demo_server

                yield stack.enter_context(demo_server(self.config, self.data))
            else:
                yield self.agents

    def _falls_back_to_demo(self) -> bool:
        from turnlog.models.catalog import NoModel

        try:
            _ = self.agents
        except NoModel:
            if not self.or_demo:
                raise CommandFailed(
                    f"No model is configured. To try turnlog without one, add --demo.\n{HOW_TO_NAME_A_MODEL}"
                ) from None
            tell(f"No model is configured, so this is the demo, whose model is scripted.\n{HOW_TO_NAME_A_MODEL}\n")
            return True
        return False
