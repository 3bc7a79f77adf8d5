"""Builds the server that the command-line options describe.

An option is either applied or rejected, never ignored. An error in the user's code is reported with its file and line.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from typer import BadParameter

from turnlog.app import FEATURES, Turnlog, read_config
from turnlog.cli.output import HOW_TO_NAME_A_MODEL, CommandFailed, echo_err
from turnlog.core.config.data_folder import DEFAULT_NAME, DataFolder
from turnlog.core.config.loader import suggest
from turnlog.core.config.models import DEFAULT_MODEL, DEMO_MODEL
from turnlog.core.config.settings import Config
from turnlog.core.models.profiles import configured_default
from turnlog.core.models.registry import NoModel
from turnlog.util.errors import ConfigError, describe_import_error

if TYPE_CHECKING:
    from turnlog.server.maintenance import Installation
    from turnlog.server.setup import Setup

CONFIG_NAME = "turnlog.toml"
TOKEN_VARIABLE = "TURNLOG_TOKEN"


@dataclass(frozen=True)
class Project:
    """The options that describe a server, and the objects that are built from them on demand."""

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
            return self.instance.config
        path = self.config_file or Path(CONFIG_NAME)
        return read_config(path if self.config_file or path.exists() else None)

    @property
    def folder(self) -> DataFolder:
        """The data folder. Finding it does not import the server, unless `--app` is given."""
        if self.app:
            return self.instance.folder
        return DataFolder(self.data.expanduser() if self.data else self.config.resolve(DEFAULT_NAME))

    @property
    def installation(self) -> "Installation":
        """The location of the store, for commands that open it directly."""
        from turnlog.server.maintenance import installation_of

        return self.instance._installation if self.app else installation_of(self.config, self.data, FEATURES)

    @property
    def wanted_model(self) -> str | None:
        return DEMO_MODEL if self.demo else self.model

    @cached_property
    def instance(self) -> "Turnlog":
        """The server with its configured model, not yet started. Raises ConfigError."""
        if not self.app:
            profiles = self.config.settings.profiles
            used = {profile.model for profile in profiles.values()}
            if self.model and DEFAULT_MODEL not in used and configured_default(profiles):
                raise BadParameter("it replaces [model], which none of the profiles uses.", param_hint="--model")
            return Turnlog(self.config, self.data, model=self.model, run_turns=self.run_turns)
        instance = load_app(self.app)
        # The user's code built it, and cannot know whether this command runs turns.
        instance.run_turns &= self.run_turns
        return instance

    @property
    def setup(self) -> "Setup":
        """The validated components of `instance`."""
        return self.instance._setup

    @contextmanager
    def server(self) -> Iterator["Turnlog"]:
        """Yield the server to start: `instance`, or the demo, whose model runs until the block ends."""
        if self.demo or self._falls_back_to_demo():
            from turnlog.cli.demo import demo_server

            with demo_server(self.config, self.data) as instance:
                yield instance
        else:
            yield self.instance

    def _falls_back_to_demo(self) -> bool:
        from turnlog.core.models.registry import NoModel

        try:
            if self.instance.model_name or not self.or_demo:
                return False
        except NoModel:
            if not self.or_demo:
                raise CommandFailed(
                    f"No model is configured. To try turnlog without one, add --demo.\n{HOW_TO_NAME_A_MODEL}"
                ) from None
        echo_err(f"No model is configured, so this is the demo, whose model is scripted.\n{HOW_TO_NAME_A_MODEL}\n")
        return True


def why_no_model(instance: Turnlog) -> str | None:
    """What to show in place of the model's name, if the server has no model."""
    from turnlog.core.models.selection import PLACEHOLDER_MODEL

    if not (instance.model_name or instance.models.configured()):
        return "none, so it serves calls from code and no chat"
    all_are_clis = 0 < len(FEATURES.driven_agents(instance.config)) == len(instance.config.settings.agents)
    is_placeholder = all_are_clis and instance.model_name == PLACEHOLDER_MODEL["name"]
    return "none, as every agent is a coding CLI" if is_placeholder else None


def load_app(spec: str) -> Turnlog:
    """Import the `Turnlog` that `--app` names."""
    where = f"--app {spec}"
    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise ConfigError(where, "must be module:object or file.py:object")
    module = _import(source, where)
    found = getattr(module, name, None)
    if isinstance(found, Turnlog):
        return found
    problem = f"{name!r} is a {type(found).__name__}, not a Turnlog" if hasattr(module, name) else f"has no {name!r}"
    servers = [key for key, value in vars(module).items() if isinstance(value, Turnlog)]
    hint = suggest(name, servers) if servers else "It defines no Turnlog."
    raise ConfigError(where, f"{problem}. {hint}")


def _import(source: str, where: str) -> ModuleType:
    path = Path(source).absolute() if source.endswith(".py") else None
    if path and not path.is_file():
        raise ConfigError(where, f"there is no file {source}")
    sys.path.insert(0, str(path.parent if path else Path.cwd()))
    try:
        module = importlib.import_module(path.stem if path else source)
    except NoModel as error:
        key, message = error.problems[0]
        if key != "model.name":  # it begins with the file that was read
            raise
        hint = 'A Turnlog reads that file only if it is given it: Turnlog("turnlog.toml", ...)'
        raise ConfigError(where, f"{message}. {hint}") from None
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(where, f"cannot be imported: {describe_import_error(error)}") from None
    if path and Path(module.__file__ or "") != path:
        raise ConfigError(where, f"has the name of another module, {module.__name__!r}. Rename the file")
    return module
