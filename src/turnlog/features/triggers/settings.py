"""The `[triggers.NAME]` sections, and `retention.delivery_days`."""

from typing import Literal

from pydantic import Field

from turnlog.core.agents import DEFAULT_AGENT
from turnlog.core.config.fields import Days, Name, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings
from turnlog.core.identity.caller import OWNER

SenderKind = Literal["github", "stripe", "standard"]


class TriggerSettings(Section):
    kind: SenderKind = Field(description="The sender's signature scheme. `standard` is Standard Webhooks.")
    secret_env: Name = Field(description="The variable that holds the signing secret.")
    previous_secret_env: Name | None = Field(
        default=None, description="During a rotation: the variable that holds the old secret, which is accepted too."
    )
    when: Name | None = Field(
        default=None, description="A CEL condition over `event`, the payload, and `event_name`. Unset: every event."
    )
    text: Name = Field(description="The instruction that each run starts with. The payload comes with it.")
    agent: Name = Field(default=DEFAULT_AGENT, description="The agent that runs.")
    profile: Name | None = Field(default=None, description="The model profile. Unset: the organisation's default.")
    user: Name = Field(default=OWNER.user_id, description="The id of the user whose rights and budget a run has.")
    organisation: Name = Field(default=OWNER.org_id, description="The id of that user's organisation.")
    on_input: Literal["wait", "refuse"] = Field(
        default="wait", description="What to do with a call that needs a person."
    )


class DeliveryRetentionSettings(Section):
    delivery_days: Days = Field(
        default=90, description="Keep a trigger's history this long. A delivery stays while its thread does."
    )


class TriggersConfig(FeatureSettings):
    triggers: dict[str, TriggerSettings] = Field(
        default={}, description="Incoming webhooks that start turns, each at `POST /v1/triggers/NAME`."
    )
    retention: DeliveryRetentionSettings = defaults_of(DeliveryRetentionSettings)
