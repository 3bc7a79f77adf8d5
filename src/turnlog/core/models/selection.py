"""Validates the `[model]` and `[models.KEY]` tables, and resolves a model reference to the snapshot a turn stores.

A turn keeps the model and options that it was admitted with, but uses the current address, key, headers and prices. It
fails if its `[models.KEY]` is removed or changes provider, or if the configuration no longer names its cloud. If
`[model]` changes provider, the turn uses its own provider's usual key and address.

A thread with no profile stays on `[model]` until a message names one. A deferred call keeps the profile of the turn
that made it. Calls over `/mcp`, and schedules that name none, use the default. With an agent's own model, the profile's
`turn_usd` still applies, and so does an effort that the message names.

A fork keeps its thread's profile. A configuration with a default profile needs no `[model]`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from turnlog.core.agents import DEFAULT_AGENT, Agent
from turnlog.core.config.loader import suggest, with_model
from turnlog.core.config.models import (
    DEFAULT_MODEL,
    DEMO_MODEL,
    ModelChoice,
    ModelSettings,
    ReasoningEffort,
    is_model_object,
)
from turnlog.core.config.settings import Config
from turnlog.core.models.providers import CLOUDS, PROVIDERS, prefix_of
from turnlog.util.errors import ConfigError
from turnlog.util.json_text import decode, encode

_MODELS_WITH_FILES = re.compile(
    r"(anthropic|google|openai|openai-chat):|(azure|bedrock|google-cloud).*[:./](claude|gemini|gpt-[5-9])"
)
_CLOUD_SETTINGS = {"region": ("bedrock", "bedrock-mantle", "google-cloud"), "project": ("google-cloud",)}

_RESERVED_BODY_FIELDS = ("messages", "input", "contents", "tools")
PLACEHOLDER_MODEL = {
    "name": "none",
    "base_url": "http://127.0.0.1:9",
    "context_window": 1_000_000,
    "attachments": ["image"],
    "input_usd_per_mtok": 0,
    "output_usd_per_mtok": 0,
}


class NoModel(ConfigError):
    """The settings are valid, but they name no model for new turns and no provider's key is set."""

    def __init__(self, config: Config) -> None:
        unused = ". The tables in [models] are used only where a profile or a fallback names them"
        super().__init__(
            config.where("model.name"),
            "no model is named. Set ANTHROPIC_API_KEY, OPENAI_API_KEY or GOOGLE_API_KEY; or, under [model] in "
            "turnlog.toml, set name and the base_url of an OpenAI-compatible server"
            + (unused if config.settings.models else ""),
        )


class ModelTable(NamedTuple):
    """One model's table in the settings. `path` is its name in error messages."""

    path: str
    name: str
    settings: ModelSettings

    @property
    def compatible(self) -> bool:
        return self.settings.base_url is not None

    @property
    def is_object(self) -> bool:
        return self.settings.model_object is not None

    @property
    def cloud(self) -> str | None:
        """The name's prefix, if the model is one that we reach on a cloud."""
        prefix = prefix_of(self.name)
        return prefix if prefix in CLOUDS and not (self.compatible or self.is_object) else None


def bare_table(name: str) -> ModelTable:
    """For a `provider:model` that has no table. Its path is that of the table which it could be given."""
    return ModelTable("models.<key>", name, ModelSettings())


def read_tables(config: Config, environ: Mapping[str, str]) -> dict[str, ModelTable]:
    """By reference. The default, if any, comes from `[model]`, a provider's key or the default agent."""
    tables = {}
    _check_settings(config, "model", config.settings.model)
    if name := config.settings.model.name or _name_from_keys(environ):
        tables[DEFAULT_MODEL] = ModelTable("model", name, config.settings.model)
    for key, settings in config.settings.models.items():
        path = f"models.{key}"
        if key == DEFAULT_MODEL:
            raise ConfigError(config.where(path), f"{key!r} stands for [model]. Choose another key")
        if ":" in key or not key:
            raise ConfigError(config.where(path), 'a key cannot be empty or hold a colon, as "provider:model" does')
        if settings.name is None:
            raise ConfigError(config.where(f"{path}.name"), "is required")
        _check_settings(config, path, settings)
        tables[key] = ModelTable(path, settings.name, settings)
    # A cloud's credentials are looked up at the start, and only for the models that the operator named.
    tables |= {name: bare_table(name) for name in named_references(config) if prefix_of(name) in CLOUDS}
    if DEFAULT_MODEL not in tables and (reference := config.agent_models.get(DEFAULT_AGENT)):
        if reference in tables:
            tables[DEFAULT_MODEL] = tables[reference]
        elif prefix_of(reference) in PROVIDERS:
            tables[DEFAULT_MODEL] = bare_table(reference)
    return tables


def named_references(config: Config) -> list[str]:
    """The model references in fallbacks, profiles and agents."""
    settings = config.settings
    named = [table.fallback for table in (settings.model, *settings.models.values())]
    for profile in settings.profiles.values():
        named += [profile.model, profile.economy, *(stage.model for stage in profile.stages.values())]
    return [*filter(None, named), *config.agent_models.values()]


def _name_from_keys(environ: Mapping[str, str]) -> str | None:
    for prefix, provider in PROVIDERS.items():
        if provider.default_model and provider.key_variable_in(environ):
            return f"{prefix}:{provider.default_model}"
    return None


def _check_settings(config: Config, path: str, settings: ModelSettings) -> None:
    if settings.base_url and settings.provider_url:
        raise ConfigError(
            config.where(f"{path}.provider_url"),
            "cannot be set together with base_url. Keep base_url for an OpenAI-compatible server, "
            "or provider_url for a gateway that speaks the provider's own protocol",
        )
    for field in _RESERVED_BODY_FIELDS:
        if field in settings.extra_body:
            raise ConfigError(config.where(f"{path}.extra_body.{field}"), "is written by turnlog. Remove it")
    if settings.name is None:
        # Guessing a provider here could send a key to the wrong party.
        for key in ("base_url", "provider_url", "api_key_env"):
            if getattr(settings, key):
                raise ConfigError(config.where(f"{path}.name"), f"is required when {key} is set")
    elif not (settings.base_url or settings.model_object):
        _check_provider(settings.name, config.where(f"{path}.name"))
    for key, clouds in _CLOUD_SETTINGS.items():
        if getattr(settings, key) and (settings.base_url or prefix_of(settings.name or "") not in clouds):
            raise ConfigError(config.where(f"{path}.{key}"), f"applies only to {', '.join(clouds)}. Remove it")


def _check_provider(name: str, where: str) -> None:
    prefix = prefix_of(name)
    otherwise = "For an OpenAI-compatible server, set base_url"
    if not prefix:
        raise ConfigError(
            where, f'{name!r} is not of the form "provider:model", as "openai:gpt-6.2-sol" is. {otherwise}'
        )
    if prefix not in PROVIDERS and prefix not in CLOUDS:
        raise ConfigError(where, f"unknown provider {prefix!r}. {_suggest_provider(prefix)} {otherwise}")


def _suggest_provider(prefix: str) -> str:
    return suggest("google-cloud" if "vertex" in prefix else prefix, PROVIDERS | CLOUDS)


class ModelResolver:
    """Resolves model references. Raises ConfigError for a bad `fallback`. With `offline`, a key may be missing."""

    def __init__(self, config: Config, tables: Mapping[str, ModelTable], environ: Mapping[str, str], *, offline: bool):
        self._tables = tables
        self._environ = environ
        self._offline = offline
        for reference, table in tables.items():
            where = config.where(f"{table.path}.fallback")
            if table.settings.fallback == reference:
                raise ConfigError(where, "names this same model. Name another, or remove it")
            try:
                self.choose(reference)
            except ValueError as error:
                raise ConfigError(where, str(error)) from None

    def choose(self, reference: str, effort: ReasoningEffort | None = None) -> ModelChoice:
        """Raises ValueError."""
        table = self._table(reference)
        fallback = table.settings.fallback
        # Offline, the key that would have picked the default model may be absent.
        if fallback is None or (self._offline and fallback == DEFAULT_MODEL and fallback not in self._tables):
            return _snapshot(reference, table, effort)
        return _snapshot(reference, table, effort, _snapshot(fallback, self._table(fallback), effort))

    def _table(self, reference: str) -> ModelTable:
        if reference in self._tables:
            return self._tables[reference]
        if reference == DEFAULT_MODEL:
            raise ValueError(f"There is no default model. Name one in [model], or use another. {self._known()}")
        if not (prefix := prefix_of(reference)):
            raise ValueError(
                f'There is no model {reference!r}. Name a configured one, or use the form "provider:model". '
                + suggest(reference, self._tables)
            )
        if prefix in CLOUDS:
            raise ValueError(f"{reference} is on a cloud, so the configuration must name it. {self._known()}")
        if prefix not in PROVIDERS:
            raise ValueError(f"There is no provider {prefix!r}. {_suggest_provider(prefix)}")
        provider = PROVIDERS[prefix]
        if not (self._offline or provider.key_variable_in(self._environ)):
            raise ValueError(
                f"{reference} needs a key. Set {' or '.join(provider.key_variables)}, "
                "or give it a table in [models] with api_key_env."
            )
        return bare_table(reference)

    def _known(self) -> str:
        return f"Known: {', '.join(self._tables) or 'none'}."


def _snapshot(
    reference: str, table: ModelTable, effort: ReasoningEffort | None, fallback: ModelChoice | None = None
) -> ModelChoice:
    settings, bare = table.settings, bool(prefix_of(reference))
    return ModelChoice(
        name=table.name,
        alias=None if bare or reference == DEFAULT_MODEL else reference,
        bare=bare,
        compatible=table.compatible,
        is_object=table.is_object,
        temperature=settings.temperature,
        effort=effort or settings.effort,
        max_output_tokens=settings.max_output_tokens,
        # TOML has dates and JSON has none: the choice must equal its stored copy.
        extra_body=decode(encode(settings.extra_body)),
        attachments=tuple(_attachment_kinds(table)),
        fallback=fallback,
    )


def _attachment_kinds(table: ModelTable) -> list[Literal["image", "pdf"]]:
    if table.settings.attachments is not None:
        return table.settings.attachments
    # Nothing is known about other models, and some servers drop a file without an error.
    return ["image", "pdf"] if not table.compatible and _MODELS_WITH_FILES.match(table.name) else []


def with_agent_models(config: Config, given: Iterable[Agent], driven_agents: Collection[str]) -> Config:
    """Record the agents' own models. An agent's model object becomes the table `[models.agent-NAME]`."""
    if config.settings.model.name == DEMO_MODEL:
        return config
    agents = config.settings.agents.items()
    references = {name: agent.model for name, agent in agents if agent.model and name not in driven_agents}
    for agent in given:
        if isinstance(agent.model, str):
            references[agent.name] = agent.model
        elif is_model_object(agent.model):
            references[agent.name] = f"agent-{agent.name}"
            config = with_model(config, agent.model, references[agent.name])
        elif agent.model is not None:
            raise ConfigError(f"agent {agent.name}", "model must be a model reference or a pydantic-ai Model")
    return replace(config, agent_models=references)


def with_placeholder_model(config: Config, environ: Mapping[str, str], driven_agents: Collection[str]) -> Config:
    """Add a placeholder model, never called, if all agents are CLIs. Every turn is admitted with a model."""
    agents = config.settings.agents
    all_are_clis = DEFAULT_AGENT in agents and all(name in driven_agents for name in agents)
    if all_are_clis and not config.settings.profiles and DEFAULT_MODEL not in read_tables(config, environ):
        return with_model(config, PLACEHOLDER_MODEL)
    return config
