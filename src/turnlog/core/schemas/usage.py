"""API models for usage reports and model profiles."""

from typing import Literal

from turnlog.core.config.models import ProfileSettings, ReasoningEffort
from turnlog.core.schemas.threads import Resource

Grouping = Literal["day", "user", "model", "tool"]


class UsageRow(Resource, frozen=True):
    """`cost_usd` is null when none of the calls had a price."""

    key: str
    calls: int
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost_usd: float | None
    unpriced_calls: int
    estimated_calls: int


class DayLimit(Resource, frozen=True):
    limit: Literal["budget.user_day_usd", "budget.org_day_usd"]
    limit_usd: float
    spent_usd: float


class UsageReport(Resource, frozen=True):
    """Days are dates in UTC, and both ends count."""

    by: Grouping
    since: str
    until: str
    rows: list[UsageRow]
    total: UsageRow
    today: list[DayLimit]


class ProfileInfo(Resource, frozen=True):
    name: str
    description: str
    default: bool
    source: Literal["config", "admin"]
    model: str
    effort: ReasoningEffort | None
    efforts: list[ReasoningEffort]
    #: Only for admins.
    settings: ProfileSettings | None = None


class ProfileList(Resource, frozen=True):
    profiles: list[ProfileInfo]
    #: Only for admins: the configured models that a profile may refer to.
    models: list[str]
