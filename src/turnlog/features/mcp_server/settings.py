"""The `[mcp.serve]` section."""

from typing import Annotated, Literal

from pydantic import Field

from turnlog.core.config.fields import Section
from turnlog.core.config.settings import FeatureSettings


class McpServeSettings(Section):
    #: `form` lets a client's own form decide an approval, which trusts the client to show it to a person.
    approval: Literal["page", "form"] = "page"
    #: How long a call is held open for a decision, once its client has opened our page.
    wait_s: Annotated[float, Field(ge=0)] = 50


class McpEndpointSettings(Section):
    serve: McpServeSettings = McpServeSettings()


class McpServerConfig(FeatureSettings):
    mcp: McpEndpointSettings = McpEndpointSettings()
