"""The `[telemetry]` section."""

from typing import Annotated, Literal

from pydantic import Field

from turnlog.core.config.fields import HttpUrl, Section
from turnlog.core.config.settings import FeatureSettings


class TelemetrySettings(Section):
    otlp_endpoint: HttpUrl | None = None
    capture_content: bool = False
    capture_prompts: bool = False
    capture_bytes: Annotated[int, Field(ge=256, le=65_536)] = 8192
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "warning"


class TelemetryConfig(FeatureSettings):
    telemetry: TelemetrySettings = TelemetrySettings()
