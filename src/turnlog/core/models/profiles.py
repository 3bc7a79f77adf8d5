"""Model profiles: which exist, which is the default, and what a turn gets from one. This module does no I/O.

An organization has the profiles of the configuration and those that its admins have `stored`. If both have the same
name, the configuration's is used.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from turnlog.core.config.loader import suggest
from turnlog.core.config.models import DEFAULT_MODEL, ModelChoice, ProfileSettings, ProfileSnapshot, ReasoningEffort
from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.util.units import nano_usd

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
MAX_STORED = 100

ProfilesByName = Mapping[str, ProfileSettings]
#: Gives the model that is referred to, with that effort or else its own. Raises ValueError.
ChooseModel = Callable[[str, ReasoningEffort | None], ModelChoice]


class ModelSelection(NamedTuple):
    """The model, profile and effort that one turn runs with."""

    model: ModelChoice
    profile: ProfileSnapshot | None = None
    effort: ReasoningEffort | None = None

    @property
    def name(self) -> str | None:
        return self.profile.name if self.profile else None


@dataclass(frozen=True, slots=True)
class ProfileRegistry:
    configured: ProfilesByName
    choose: ChooseModel
    #: The model reference of each agent that has its own.
    agent_models: Mapping[str, str] = field(default_factory=dict)

    def all(self, stored: ProfilesByName) -> dict[str, ProfileSettings]:
        """By name. At most one is marked as the default."""
        return _with_default({**stored, **self.configured}, self.default_name(stored))

    def default_name(self, stored: ProfilesByName) -> str | None:
        """None means that new threads use `[model]`."""
        own = {name: profile for name, profile in stored.items() if name not in self.configured}
        return min(_defaults_in(own), default=None) or configured_default(self.configured)

    def select(
        self,
        stored: ProfilesByName,
        name: str | None = None,
        effort: ReasoningEffort | None = None,
        earlier_effort: ReasoningEffort | None = None,
        *,
        is_new_thread: bool = True,
        agent: str | None = None,
    ) -> ModelSelection:
        """With no `effort`, a redone turn keeps its `earlier_effort`, if the profile still offers it.

        The default profile is for new threads. One that began without a profile stays on `[model]` while that exists.
        An agent's own model replaces all the profile's models. It may not reason, so it gets no effort by default.
        """
        own_model = self.agent_models.get(agent or "")
        if name is None and (default := self.default_name(stored)) and (is_new_thread or not self._default_model()):
            name = default
        if name is None:
            if effort:
                raise Problem(422, "invalid_effort", "An effort is picked from a profile's. Name a profile too.")
            choice = self.choose(own_model, None) if own_model else self._default_model()
            if choice is None:
                raise _no_model()
            return ModelSelection(choice)
        profile = self.configured.get(name) or stored.get(name)
        if profile is None:
            hint = suggest(name[:100], {*self.configured, *stored})
            raise Problem(422, "unknown_profile", f"There is no profile {name[:100]!r}. {hint}")
        offered = profile.efforts or ([profile.effort] if profile.effort else [])
        if effort and effort not in offered:
            hint = f"It offers: {', '.join(offered)}." if offered else "It offers none, so leave it out."
            raise Problem(422, "invalid_effort", f"The profile {name!r} has no effort {effort!r}. {hint}")
        if own_model:
            profile = ProfileSettings(model=own_model, turn_usd=profile.turn_usd)
        effort = effort or (earlier_effort if earlier_effort in offered else profile.effort)
        try:
            return self._resolve(name, profile, effort)
        except ValueError as error:
            detail = (
                f"The profile {name!r} refers to a model that this server lacks, so an admin must change it: {error}"
            )
            raise Problem(409, "profile_unusable", detail) from None

    def with_profile(self, stored: ProfilesByName, name: str, profile: ProfileSettings) -> ProfilesByName:
        """What is stored once this profile is made or replaced. If it omits `default`, the default does not change."""
        self._check_unconfigured(name)
        if problems := [f"{key or 'name'}: {message}" for key, message in self._problems(name, profile)]:
            raise Problem(422, "invalid_profile", "; ".join(problems))
        if name not in stored and len(stored) >= MAX_STORED:
            raise Problem(409, "too_many_profiles", f"An organisation has at most {MAX_STORED} profiles of its own.")
        if name in stored and "default" not in profile.model_fields_set:
            profile = profile.model_copy(update={"default": stored[name].default})
        changed = {**stored, name: profile}
        return _with_default(changed, name) if profile.default else changed

    def without(self, stored: ProfilesByName, name: str) -> ProfilesByName:
        """What is stored once this profile is deleted."""
        self._check_unconfigured(name)
        if name not in stored:
            raise ResourceNotFound("profile", name)
        if stored[name].default and len(stored) > 1 and not self.configured:
            raise Problem(409, "profile_is_default", f"{name!r} is the default. Unmark it, or mark another, first.")
        return {other: stored[other] for other in stored if other != name}

    def configuration_problems(self) -> Iterator[tuple[str, str]]:
        """The problems in the configured profiles and the agents' models, each as a setting's key and a message."""
        for agent, reference in self.agent_models.items():
            try:
                self.choose(reference, None)
            except ValueError as error:
                yield f"agents.{agent}.model", str(error)
        for name, profile in self.configured.items():
            for key, message in self._problems(name, profile):
                yield f"profiles.{name}{key and '.'}{key}", message
        defaults = _defaults_in(self.configured)
        needs_default = len(self.configured) > 1 if _unmarked_in(self.configured) else not self._default_model()
        if self.configured and needs_default and not defaults:
            yield "profiles", f"one must be the default. Set default = true in one of: {', '.join(self.configured)}"
        for name in defaults[1:]:
            yield f"profiles.{name}.default", f"only one profile can be the default, and {defaults[0]!r} is too"

    def _resolve(self, name: str, profile: ProfileSettings, effort: ReasoningEffort | None) -> ModelSelection:
        main = self.choose(profile.model, effort)
        stages = {
            stage: self.choose(own.model or profile.model, own.effort or effort)
            for stage, own in profile.stages.items()
        }
        snapshot = ProfileSnapshot(
            name=name,
            # It is there to save money, and may not reason at all, so it keeps its own effort.
            economy=self.choose(profile.economy, None) if profile.economy else None,
            turn_nano_usd=None if profile.turn_usd is None else nano_usd(profile.turn_usd),
            stages={stage: choice for stage, choice in stages.items() if choice != main},
        )
        return ModelSelection(main, snapshot, effort)

    def _problems(self, name: str, profile: ProfileSettings) -> Iterator[tuple[str, str]]:
        if not NAME.fullmatch(name):
            yield "", "a profile's name is 1 to 64 of A-Z a-z 0-9 . _ - and begins with a letter or a digit"
        if profile.effort and profile.efforts and profile.effort not in profile.efforts:
            yield "effort", f"must be one of its efforts: {', '.join(profile.efforts)}"
        if len(set(profile.efforts)) < len(profile.efforts):
            yield "efforts", "names an effort twice"
        references = {"model": profile.model, "economy": profile.economy}
        references |= {f"stages.{stage}.model": own.model for stage, own in profile.stages.items()}
        for key, reference in references.items():
            try:
                if reference:
                    self.choose(reference, None)
            except ValueError as error:
                yield key, str(error)

    def _check_unconfigured(self, name: str) -> None:
        if name in self.configured:
            raise Problem(409, "profile_configured", f"The profile {name!r} is the configuration's. Change it there.")

    def require_model(self, stored: ProfilesByName, agent: str) -> None:
        """Refuse work for an agent that no model or profile could run."""
        if not (self.agent_models.get(agent) or self.all(stored) or self._default_model()):
            raise _no_model()

    def _default_model(self) -> ModelChoice | None:
        try:
            return self.choose(DEFAULT_MODEL, None)
        except ValueError:
            return None


def _no_model() -> Problem:
    detail = (
        "This server has no model, so it serves only calls from code. To chat, start it with ANTHROPIC_API_KEY, "
        "OPENAI_API_KEY or GOOGLE_API_KEY set, or name a model in [model]."
    )
    return Problem(409, "no_model", detail)


def configured_default(configured: ProfilesByName) -> str | None:
    """A sole profile in the configuration is the default unless it says otherwise."""
    return min(_defaults_in(configured) or _unmarked_in(configured), default=None)


def _unmarked_in(profiles: ProfilesByName) -> list[str]:
    """Those that say neither `default = true` nor `default = false`."""
    return [name for name, profile in profiles.items() if "default" not in profile.model_fields_set]


def _defaults_in(profiles: ProfilesByName) -> list[str]:
    return [name for name, profile in profiles.items() if profile.default]


def _with_default(profiles: ProfilesByName, default: str | None) -> dict[str, ProfileSettings]:
    return {name: profiles[name].model_copy(update={"default": name == default}) for name in sorted(profiles)}
