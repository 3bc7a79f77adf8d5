"""The core's sections of `turnlog.toml`, and the function that combines them with those of features."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import Field, create_model

from turnlog.core.config.fields import Count, HttpUrl, Lifetime, Name, Origin, Seconds, Section, Usd, defaults_of
from turnlog.core.config.models import ModelSettings, ProfileSettings
from turnlog.util.units import DAY_S, KIB, MIB

Action = Literal["allow", "ask", "defer", "deny"]


class ToolSettings(Section):
    python: list[Name] = Field(
        default=[], description="Files or importable modules. Every `@tool` function in them is loaded."
    )
    ask_user: bool = Field(default=False, description="Give the model a tool that asks the user a question.")
    max_shown: Count = Field(
        default=30,
        description="With more tools than this (built-in ones do not count), or more than 2,000 bytes of definitions "
        "times this, the model gets `search_tools` in place of MCP servers' tools. If your own tools alone "
        "are too many, they are hidden too. The 24 most recently found tools stay visible.",
    )


class PolicyRule(Section):
    tool: Name = Field(description="The tools that the rule covers: a name or a glob.")
    when: Name | None = Field(
        default=None,
        description="A CEL condition. Unset: the rule always matches. If it cannot be evaluated, the call is denied.",
    )
    amount: Name | None = Field(
        default=None, description="A CEL expression for the number that a call adds to `totals`, such as `args.cents`."
    )
    per: Name | None = Field(
        default=None, description="A CEL expression, such as `args.order_id`. Each of its values has its own `totals`."
    )
    action: Action = Field(
        description="What to do with a matching call. The strictest wins: `deny`, `defer`, `ask`, `allow`."
    )
    name: Name | None = Field(default=None, description="The rule's label in events and in the audit log.")
    reason: Name | None = Field(default=None, description="The explanation that the model gets for a denial.")
    approver: Name | None = Field(
        default=None,
        description="For `ask` and `defer`: the role that must approve. The approver needs the right `chat` and the "
        "same organisation. The operator can always approve.",
    )
    self_approval: bool = Field(
        default=True,
        description="For `ask` and `defer`: with `false`, the user whose call it is cannot approve it, even the owner. "
        "If no matching rule has an `approver`, an admin must approve.",
    )


class ApprovalSettings(Section):
    expires_s: Lifetime = Field(default=DAY_S, description="How long an input waits. Then its call ends `expired`.")
    deferred_expires_s: Lifetime = Field(
        default=14 * DAY_S, description="How long a deferred input, or the approval of a channel's reply, waits."
    )
    max_rejections: Count = Field(
        default=5,
        description="With this many rejections in a thread, a call that would ask is denied. A rejection counts until "
        "its input would have expired, its call is run after all, or the user lifts the block.",
    )
    owner_may_skip: bool = Field(default=False, description="Give the owner the right `skip_approvals`.")


class BudgetSettings(Section):
    turn_usd: Usd = Field(default=5.0, description="The most that a turn may cost, with its steps and jobs.")
    user_day_usd: Usd | None = Field(
        default=None, description="The most that one user may spend in a UTC day. Unset: no limit."
    )
    org_day_usd: Usd | None = Field(
        default=None, description="The most that one organisation may spend in a UTC day. Unset: no limit."
    )
    tool_usd: Usd = Field(
        default=0.05, description="The amount reserved for a `metered` tool that declares no `max_cost_usd`."
    )
    unpriced_turn_tokens: Count = Field(
        default=2_000_000, description="The most input and output tokens that a turn may use on models with no price."
    )


class AgentSettings(Section):
    instructions: str = Field(
        default="", description="The system prompt. A coding CLI gets it before the first message of each conversation."
    )
    description: str = Field(
        default="",
        description="What the agent is for. Shown to users, and to the agents that can give it work.",
    )
    tools: list[Name] = Field(
        default=["*"],
        description="The agent's tools, as names or globs. A list of your own must also name the built-in tools that it"
        " needs.",
    )
    model: Name | None = Field(
        default=None,
        description="The agent's model, referred to as in a profile. Unset: that of the thread's profile. For a coding "
        "CLI, the CLI's name for the model.",
    )
    handoffs: list[Name] = Field(
        default=[],
        description="The agents to which it may hand the conversation. It then has the tool `handoff`, whatever "
        "`tools` lists.",
    )
    delegates: list[Name] = Field(
        default=[],
        description="Its specialists: the agents that `delegate` and a plan's steps may name. With any, the agent has "
        "`delegate` whatever `tools` lists.",
    )


class RoleSettings(Section):
    rights: list[Name] = Field(description="The role's rights. An unknown right is an error.")


class RateLimitSettings(Section):
    messages_per_minute: Annotated[int, Field(gt=0, le=1_000_000)] | None = Field(
        default=None,
        description="For each user, across all processes: messages, steers, and new calls over `/mcp`. A repeat with "
        "the same idempotency key is free. Unset: no limit.",
    )
    requests_per_minute: Annotated[int, Field(gt=0, le=1_000_000)] | None = Field(
        default=None, description="For each user and process: all authenticated requests. Unset: no limit."
    )
    callbacks_per_minute: int = Field(
        default=1200,
        gt=0,
        le=1_000_000,
        description="For each job provider or trigger, sender address and process: incoming webhooks.",
    )


class ServerSettings(Section):
    public_url: HttpUrl | None = Field(
        default=None,
        description="The address that users and providers reach, including the path of a mount. Links, redirects, "
        "callback URLs and the cookie's `Secure` flag come from it.",
    )
    cors_origins: list[Origin] = Field(
        default=[], description='The origins whose pages may call the API. `"*"` allows all, without cookies.'
    )
    migrate: bool = Field(
        default=True, description="Migrate the database at start. With `false`, run `turnlog migrate` yourself."
    )
    drain_s: float = Field(
        default=3,
        ge=0,
        description="How long running turns get to end after SIGTERM or Ctrl-C. The rest resume elsewhere or at the "
        "next start. Set it above your longest send.",
    )


class NetworkSettings(Section):
    ca_file: Name | None = Field(
        default=None, description="A PEM file of certificates to trust in addition to the system's."
    )


class LimitSettings(Section):
    message_bytes: Count = Field(default=MIB, description="The largest message (413).")
    request_bytes: Count = Field(default=2 * MIB, description="The largest request body, checked before parsing (413).")
    attachment_bytes: Count = Field(default=25 * MIB, description="The largest attachment or skill archive (413).")
    import_bytes: Count = Field(
        default=64 * MIB,
        description="The largest imported thread (413). The file may have one line for each 4 KiB of this, and one JSON"
        " value for each 32 bytes. The default allows about 4,000 plain turns.",
    )
    json_depth: int = Field(
        default=64,
        ge=4,
        le=128,
        description="The deepest JSON in a request (400) or in a call's arguments (`invalid_input`).",
    )
    queued_turns: Count = Field(
        default=100, description="The most queued turns in a thread, and the most steers in a turn (429)."
    )
    running_turns: Count = Field(
        default=2000,
        description="The most turns that run at once. Others stay queued. Workers use `cluster.worker_turns`.",
    )
    event_bytes: int = Field(
        default=64 * KIB, ge=4 * KIB, description="A larger event is truncated, and stored whole as an artifact."
    )
    result_bytes: int = Field(
        default=32 * KIB,
        ge=KIB,
        description="The model sees this much of a result. The whole is stored as an artifact.",
    )
    turn_s: Seconds = Field(
        default=1800,
        description="A turn's working time, after which it fails with `deadline_exceeded`. Time that it spends queued, "
        "waiting or with the server down does not count.",
    )
    hook_s: Seconds = Field(
        default=10, description="One call of `on_content` or `on_answer`. After this its text is withheld."
    )
    replies_per_turn: Count = Field(
        default=500,
        description="After this many replies the turn ends, and the server writes an answer from the tools' results.",
    )
    stalled_reader_s: Seconds = Field(
        default=30, description="A client that reads nothing, or stalls during its request, is disconnected after this."
    )


class PlanSettings(Section):
    enabled: bool = Field(
        default=True,
        description="Offer `plan` and `delegate`, which add about 600 tokens to each request. An agent with no other "
        "tool does not get them.",
    )
    steps_at_once: Count = Field(default=8, description="The most steps of one turn that run at the same time.")
    step_s: Seconds = Field(
        default=600, description="A step's working time for each attempt. Waiting for a person does not count."
    )
    max_depth: int = Field(
        default=2,
        ge=1,
        le=4,
        description="The deepest nesting. A turn's steps are at depth 1, and their delegates at depth 2. A step cannot "
        "plan.",
    )


class ClusterSettings(Section):
    namespace: Name = Field(default="default", description="The Temporal namespace.")
    task_queue: Name | None = Field(
        default=None,
        description="The Temporal task queue. Unset: derived from the store's id and its last restore. A copy of a "
        "database needs its own queue or namespace.",
    )
    worker_turns: Count = Field(
        default=1000, description="The most turns that one worker runs at once. Waiting turns do not count."
    )
    takeover_s: float = Field(
        default=6,
        ge=1,
        le=600,
        description="How long a worker may be silent before it loses its turns. Each turn sends four heartbeats in this"
        " time.",
    )
    tls: bool = Field(default=False, description="Connect with TLS. Any of the keys below also turns it on.")
    ca_file: Name | None = Field(default=None, description="The certificates to trust, as PEM. Unset: the system's.")
    cert_file: Name | None = Field(default=None, description="The client certificate, as PEM.")
    key_file: Name | None = Field(default=None, description="The client certificate's key, as PEM.")
    server_name: Name | None = Field(
        default=None, description="The name to expect in Temporal's certificate. Unset: the host of its address."
    )
    api_key_env: Name | None = Field(default=None, description="The variable that holds a Temporal API key.")


class WebhookSettings(Section):
    secret_env: Name = Field(
        description="The variable that holds the signing secret, `whsec_…`. To rotate it, set the variable to `NEW,OLD`"
        " for a while."
    )


class Settings(Section):
    model: ModelSettings = Field(default=defaults_of(ModelSettings), description="The default model.")
    models: dict[str, ModelSettings] = Field(
        default={}, description="More models, with the same keys as `[model]`. They inherit nothing from it."
    )
    profiles: dict[str, ProfileSettings] = Field(
        default={},
        description="Named choices of model, cost limit and effort. A name is 1 to 64 of `A-Za-z0-9._-`, and starts "
        "with a letter or digit.",
    )
    budget: BudgetSettings = Field(
        default=defaults_of(BudgetSettings), description="Limits on spending, in US dollars."
    )
    tools: ToolSettings = Field(default=defaults_of(ToolSettings), description="Where tools come from.")
    plans: PlanSettings = Field(default=defaults_of(PlanSettings), description="Plans and delegation.")
    webhooks: dict[str, WebhookSettings] = Field(
        default={}, description="Job providers that report by Standard Webhooks."
    )
    policy: list[PolicyRule] = Field(
        default=[], description="Rules for tool calls. With no matching rule, a read runs and anything else asks."
    )
    approvals: ApprovalSettings = Field(default=defaults_of(ApprovalSettings), description="Requests for approval.")
    agents: dict[str, AgentSettings] = Field(
        default={}, description="Agents. A message that names none goes to `default`."
    )
    roles: dict[str, RoleSettings] = Field(
        default={}, description="New roles, or replacements for `viewer`, `member` and `admin`."
    )
    rate_limits: RateLimitSettings = Field(
        default=defaults_of(RateLimitSettings),
        description="Limits in any 60 seconds, for the owner too. Above one, a request gets 429 `rate_limited`.",
    )
    server: ServerSettings = Field(default=defaults_of(ServerSettings), description="The HTTP server.")
    network: NetworkSettings = Field(default=defaults_of(NetworkSettings), description="Outbound connections.")
    cluster: ClusterSettings = Field(
        default=defaults_of(ClusterSettings),
        description="Temporal, which is used when `TURNLOG_TEMPORAL_ADDRESS` is set.",
    )
    limits: LimitSettings = Field(
        default=defaults_of(LimitSettings),
        description="Limits on size and time. An error names the limit that caused it.",
    )


@dataclass(frozen=True, kw_only=True)
class Config:
    """Settings, and the file that they came from."""

    settings: Settings = field(default_factory=Settings)
    path: Path | None = None
    #: The model reference of each agent that has its own, whether it is defined in the file or in Python.
    agent_models: dict[str, str] = field(default_factory=dict)

    @property
    def ca_file(self) -> Path | None:
        """The path that `network.ca_file` names."""
        return self.resolve(name) if (name := self.settings.network.ca_file) else None

    def resolve(self, relative: str) -> Path:
        """A path in the settings is relative to their file. `Path.expanduser` would raise for an unknown user."""
        return (self.path.parent if self.path else Path()).absolute() / os.path.expanduser(relative)  # noqa: PTH111

    def where(self, key: str) -> str:
        """The file and the key, for an error message."""
        return f"{self.path}: {key}" if self.path else key


class FeatureSettings(Section):
    """The sections that a feature adds to `turnlog.toml`. An existing section gains the feature's keys."""

    @classmethod
    def of(cls, config: Config) -> Self:
        """The feature's view of the settings."""
        return config.settings if isinstance(config.settings, cls) else cls()


def combine_settings(features: Iterable[type[FeatureSettings]]) -> type[Settings]:
    """The model of the whole file. It is a subclass of `Settings`, and of each of these."""
    model: type[Settings] = _combined([Settings, *features])
    return model


def _combined(models: list[Any]) -> Any:
    """A subclass of all the models. A section that several of them have is combined in the same way."""
    shared: dict[str, Any] = {}
    for name in dict.fromkeys(name for model in models for name in model.model_fields):
        fields = [model.model_fields[name] for model in models if name in model.model_fields]
        if len(fields) == 1:
            continue
        description = next((one.description for one in fields if one.description), None)
        if get_origin(fields[0].annotation) is dict:
            section = _combined([get_args(one.annotation)[1] for one in fields])
            shared[name] = dict[str, section], Field(default={}, description=description)  # type: ignore[valid-type]
        else:
            section = _combined([one.annotation for one in fields])
            shared[name] = section, Field(default=defaults_of(section), description=description)
    return create_model(models[0].__name__, __base__=tuple(models), __doc__=models[0].__doc__, **shared)
