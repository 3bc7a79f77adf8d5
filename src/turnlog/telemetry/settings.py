"""The `[telemetry]` section."""

from typing import Literal

from pydantic import Field

from turnlog.core.config.fields import HttpUrl, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings


class TelemetrySettings(Section):
    otlp_endpoint: HttpUrl | None = Field(
        default=None,
        description="A collector that accepts OTLP over HTTP. `/v1/traces` is appended if it is missing. It overrides "
        "the `OTEL_EXPORTER_OTLP_*` endpoints.",
    )
    capture_content: bool = Field(
        default=False,
        description="Put messages, arguments, results and error messages in spans, and exception messages in JSON logs."
        " Reasoning and files are never captured.",
    )
    capture_prompts: bool = Field(
        default=False,
        description="Put instructions, and the definitions of the tools that are shown from the start, in spans.",
    )
    capture_bytes: int = Field(
        default=8192,
        ge=256,
        le=65_536,
        description="The largest captured attribute. A truncated value stays valid JSON.",
    )
    log_format: Literal["text", "json"] = Field(
        default="text",
        description="The log format of `serve` and `worker`. Use `json` for logs that leave the machine.",
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="warning", description="The log level of `serve` and `worker`. Libraries log only warnings and errors."
    )


class TelemetryConfig(FeatureSettings):
    telemetry: TelemetrySettings = Field(default=defaults_of(TelemetrySettings), description="Traces and logs.")
