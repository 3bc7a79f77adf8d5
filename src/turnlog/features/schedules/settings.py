"""The `[schedules]` section."""

from typing import Annotated

from pydantic import Field

from turnlog.core.config.fields import Count, Days, Section
from turnlog.core.config.settings import FeatureSettings
from turnlog.util.units import DAY_S


class ScheduleSettings(Section):
    max_per_user: Count = 50
    min_interval_s: Annotated[int, Field(ge=60, le=7 * DAY_S)] = 60


class FiringRetention(Section):
    firing_days: Days = 90


class SchedulesConfig(FeatureSettings):
    schedules: ScheduleSettings = ScheduleSettings()
    retention: FiringRetention = FiringRetention()
