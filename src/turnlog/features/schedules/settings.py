"""The `[schedules]` section, `tools.follow_ups` and `retention.firing_days`."""

from pydantic import Field

from turnlog.core.config.fields import Count, Days, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings
from turnlog.util.units import DAY_S


class ScheduleSettings(Section):
    max_per_user: Count = Field(
        default=50, description="The most schedules of one user, including paused ones but not finished ones."
    )
    max_finished: Count = Field(
        default=200,
        description="How many of a user's finished schedules are kept. Adding a schedule deletes the others, oldest"
        " first, unless their run has not ended.",
    )
    max_chain: Count = Field(
        default=10, description="The most follow-ups in a row, each created by a tool in the run of the one before."
    )
    min_interval_s: int = Field(
        default=60,
        ge=60,
        le=7 * DAY_S,
        description="The least time between two firings. It is checked when a schedule's times are set.",
    )


class FiringRetentionSettings(Section):
    firing_days: Days = Field(
        default=90,
        description="Keep a schedule's history this long. A firing stays while its thread does, and the last firing and"
        " last run always stay.",
    )


class FollowUpToolSettings(Section):
    follow_ups: bool = Field(
        default=False,
        description="Offer `follow_up.create`, `follow_up.list` and `follow_up.cancel`. Creating one asks for approval,"
        " unless a rule decides it.",
    )


class SchedulesConfig(FeatureSettings):
    tools: FollowUpToolSettings = defaults_of(FollowUpToolSettings)
    schedules: ScheduleSettings = Field(default=defaults_of(ScheduleSettings), description="Limits on schedules.")
    retention: FiringRetentionSettings = defaults_of(FiringRetentionSettings)
