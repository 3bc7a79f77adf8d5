"""The core's sections of `turnlog.toml`, with every default, and the way in which features add theirs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, Field, create_model

from turnlog.core.config.fields import Count, HttpUrl, Lifetime, Name, Origin, Seconds, Section, Usd
from turnlog.core.config.models import ModelSettings, ProfileSettings
from turnlog.util.units import DAY_S, KIB, MIB

Action = Literal["allow", "ask", "defer", "deny"]


class ToolSettings(Section):
    python: list[Name] = []
    ask_user: bool = False
    max_shown: Count = 30


class PolicyRule(Section):
    tool: Name
    when: Name | None = None
    action: Action
    name: Name | None = None
    reason: Name | None = None
    approver: Name | None = None
    self_approval: bool = True


class ApprovalSettings(Section):
    expires_s: Lifetime = DAY_S
    deferred_expires_s: Lifetime = 14 * DAY_S
    max_rejections: Count = 5
    owner_may_skip: bool = False


class BudgetSettings(Section):
    turn_usd: Usd = 5.0
    user_day_usd: Usd | None = None
    org_day_usd: Usd | None = None
    tool_usd: Usd = 0.05
    unpriced_turn_tokens: Count = 2_000_000


class AgentSettings(Section):
    instructions: str = ""
    description: str = ""
    tools: list[Name] = ["*"]


class RoleSettings(Section):
    rights: list[Name]


class RateLimits(Section):
    messages_per_minute: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    requests_per_minute: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    callbacks_per_minute: Annotated[int, Field(gt=0, le=1_000_000)] = 1200


class ServerSettings(Section):
    public_url: HttpUrl | None = None
    cors_origins: list[Origin] = []
    migrate: bool = True
    drain_s: Annotated[float, Field(ge=0)] = 3


class NetworkSettings(Section):
    ca_file: Name | None = None


class Limits(Section):
    message_bytes: Count = MIB
    request_bytes: Count = 2 * MIB
    attachment_bytes: Count = 25 * MIB
    import_bytes: Count = 64 * MIB
    json_depth: Annotated[int, Field(ge=4, le=128)] = 64
    queued_turns: Count = 100
    running_turns: Count = 2000
    event_bytes: Annotated[int, Field(ge=4 * KIB)] = 64 * KIB
    result_bytes: Annotated[int, Field(ge=KIB)] = 32 * KIB
    turn_s: Seconds = 1800
    replies_per_turn: Count = 500
    stalled_reader_s: Seconds = 30


class PlanSettings(Section):
    enabled: bool = True
    steps_at_once: Count = 8
    step_s: Seconds = 600
    max_depth: Annotated[int, Field(ge=1, le=4)] = 2


class ClusterSettings(Section):
    namespace: Name = "default"
    task_queue: Name | None = None
    worker_turns: Count = 1000
    takeover_s: Annotated[float, Field(ge=1, le=600)] = 6
    tls: bool = False
    ca_file: Name | None = None
    cert_file: Name | None = None
    key_file: Name | None = None
    server_name: Name | None = None
    api_key_env: Name | None = None


class WebhookSettings(Section):
    secret_env: Name


class Settings(Section):
    model: ModelSettings = ModelSettings()
    models: dict[str, ModelSettings] = {}
    profiles: dict[str, ProfileSettings] = {}
    budget: BudgetSettings = BudgetSettings()
    tools: ToolSettings = ToolSettings()
    plans: PlanSettings = PlanSettings()
    webhooks: dict[str, WebhookSettings] = {}
    policy: list[PolicyRule] = []
    approvals: ApprovalSettings = ApprovalSettings()
    agents: dict[str, AgentSettings] = {}
    roles: dict[str, RoleSettings] = {}
    rate_limits: RateLimits = RateLimits()
    server: ServerSettings = ServerSettings()
    network: NetworkSettings = NetworkSettings()
    cluster: ClusterSettings = ClusterSettings()
    limits: Limits = Limits()


class Config(BaseModel, frozen=True):
    """Settings, and the file that they came from."""

    settings: Settings = Settings()
    path: Path | None = None

    def resolve(self, relative: str) -> Path:
        """A path in the settings is relative to their file. `Path.expanduser` would raise for an unknown user."""
        return (self.path.parent if self.path else Path()).absolute() / os.path.expanduser(relative)  # noqa: PTH111

    def where(self, key: str) -> str:
        """Names a key for an error message."""
        return f"{self.path}: {key}" if self.path else key


class FeatureSettings(Section):
    """The sections that a feature adds to `turnlog.toml`. One that exists already gains the feature's keys."""

    @classmethod
    def of(cls, config: Config) -> Self:
        """The feature's view of the settings."""
        return config.settings if isinstance(config.settings, cls) else cls()


def with_sections(features: Iterable[type[FeatureSettings]]) -> type[Settings]:
    """The model of the whole file. It is a subclass of `Settings`, and of each of these."""
    model: type[Settings] = _combined([Settings, *features])
    return model


def _combined(models: list[Any]) -> Any:
    shared: dict[str, Any] = {}
    for name in dict.fromkeys(name for model in models for name in model.model_fields):
        kinds = [model.model_fields[name].annotation for model in models if name in model.model_fields]
        if len(kinds) > 1 and get_origin(kinds[0]) is dict:
            shared[name] = dict[str, _combined([get_args(kind)[1] for kind in kinds])], {}  # type: ignore[misc]
        elif len(kinds) > 1:
            shared[name] = (section := _combined(kinds)), section()
    return create_model(models[0].__name__, __base__=tuple(models), __doc__=models[0].__doc__, **shared)
