"""The `[schedules]` section."""

from pydantic import Field

from turnlog.core.config.fields import Count, Days, Section
from turnlog.core.config.settings import FeatureSettings
from turnlog.util.units import DAY_S


class ScheduleSettings(Section):
    max_per_user: Count = Field(
        default=50, description="The most schedules of one user, including paused and finished ones."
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


class SchedulesConfig(FeatureSettings):
    schedules: ScheduleSettings = Field(default=ScheduleSettings(), description="Limits on schedules.")
    retention: FiringRetentionSettings = FiringRetentionSettings()
