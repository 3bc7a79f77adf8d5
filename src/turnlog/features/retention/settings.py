"""The `[retention]` section."""

from typing import Annotated

from pydantic import Field

from turnlog.core.config.fields import FOREVER, Days, Section
from turnlog.core.config.settings import FeatureSettings


class RetentionSettings(Section):
    chat_days: Days = FOREVER
    execution_days: Days = 90
    hot_days: Days = 30
    usage_days: Days = FOREVER
    audit_days: Days = FOREVER
    max_bytes: Annotated[int, Field(ge=2**20)] | None = None


class RetentionConfig(FeatureSettings):
    retention: RetentionSettings = RetentionSettings()
