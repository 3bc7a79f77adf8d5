"""The `[mcp.serve]` section."""

from typing import Literal

from pydantic import Field

from turnlog.core.config.fields import Section, defaults_of
from turnlog.core.config.settings import FeatureSettings


class McpServeSettings(Section):
    approval: Literal["page", "form"] = Field(
        default="page",
        description="Where a call over `/mcp` is approved: on turnlog's `page`, or in the client's own `form`. The "
        "protocol cannot prove that a person saw a form, so a client that answers by itself approves "
        "everything.",
    )
    wait_s: float = Field(
        default=50, ge=0, description="How long a call stays open for a decision after its client has opened the page."
    )


class McpEndpointSettings(Section):
    serve: McpServeSettings = Field(
        default=defaults_of(McpServeSettings), description="turnlog's own MCP server, at `/mcp`."
    )


class McpServerConfig(FeatureSettings):
    mcp: McpEndpointSettings = defaults_of(McpEndpointSettings)
