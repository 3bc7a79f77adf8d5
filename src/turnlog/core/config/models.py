"""A model as it is configured, and the snapshot of it that a turn keeps.

MERGED: A profile as it is configured, and the snapshot of it that a turn keeps."""

from collections.abc import Hashable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from turnlog.core.config.fields import Count, HttpUrl, Name, Seconds, Section, Usd
from turnlog.util.units import DAY_S

DEMO_MODEL = "demo (scripted)"
#: What `[model]` is called where a model is referred to.
DEFAULT_MODEL = "default"

ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh"]


class ModelSettings(Section):
    name: Name | None = None
    base_url: HttpUrl | None = None
    provider_url: HttpUrl | None = None
    api_key_env: Name | None = None
    headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}
    temperature: Annotated[float, Field(ge=0)] | None = None
    effort: ReasoningEffort | None = None
    context_window: Count | None = None
    max_output_tokens: Count | None = None
    input_usd_per_mtok: Usd | None = None
    cached_usd_per_mtok: Usd | None = None
    cache_write_usd_per_mtok: Usd | None = None
    output_usd_per_mtok: Usd | None = None
    attachments: list[Literal["image", "pdf"]] | None = None
    stall_timeout_s: Seconds = 120
    max_attempts: Count = 4
    max_concurrent: Count | None = None
    fallback: Name | None = None
    outage_wait_s: Annotated[float, Field(ge=0, le=7 * DAY_S)] = 0


class ModelChoice(BaseModel, frozen=True):
    """The part of a model's settings that shapes a request. A turn keeps the one that it was admitted with."""

    name: str
    #: Its key in `[models]`, if it came from there.
    alias: str | None = None
    #: It was named as `provider:model`, so no table's address, key or prices apply to it.
    bare: bool = False
    compatible: bool = False
    temperature: float | None = None
    effort: ReasoningEffort | None = None
    max_output_tokens: int | None = None
    extra_body: dict[str, Any] = {}
    #: The kinds of file that it takes, beside text.
    attachments: tuple[Literal["image", "pdf"], ...] = ()
    fallback: "ModelChoice | None" = None

    @property
    def key(self) -> Hashable:
        """Equal for choices that are, whatever they fall back on."""
        shaping = self.compatible, self.temperature, self.effort, self.max_output_tokens, self.attachments
        return self.name, self.alias, self.bare, shaping, repr(self.extra_body)


Stage = Literal["step", "delegate", "verifier", "summary"]
Reference = Annotated[str, Field(min_length=1, max_length=200)]


class StageSettings(Section):
    model: Reference | None = None
    effort: ReasoningEffort | None = None


class ProfileSettings(Section):
    """A model is referred to as `default`, by its key in `[models]`, or as `provider:model`."""

    description: Annotated[str, Field(max_length=1000)] = ""
    default: bool = False
    model: Reference = DEFAULT_MODEL
    economy: Reference | None = None
    turn_usd: Usd | None = None
    effort: ReasoningEffort | None = None
    efforts: list[ReasoningEffort] = []
    stages: dict[Stage, StageSettings] = {}


class ProfileSnapshot(BaseModel, frozen=True):
    """A profile as it stood when a turn was admitted, less its main model. A stage that is not here uses that."""

    name: str
    economy: ModelChoice | None = None
    turn_nano_usd: int | None = None
    stages: dict[Stage, ModelChoice] = {}
