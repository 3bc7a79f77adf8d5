"""The shape of `[mcp]` in `turnlog.toml`: what `mcp.json` has no words for."""

from typing import Literal

from turnlog.core.config.fields import Name, Seconds, Section
from turnlog.core.config.settings import FeatureSettings


class McpToolSettings(Section):
    effect: Literal["read", "write", "send"] | None = None
    idempotent: bool = False
    repeatable: bool = False
    timeout_s: Seconds | None = None


class McpServerSettings(Section):
    auth: Literal["client_credentials", "oauth", "identity"] | None = None
    issuer: Name | None = None
    client_id: Name | None = None
    client_secret_env: Name | None = None
    scopes: list[Name] | None = None
    user_header: Name = "X-Turnlog-User"
    org_header: Name = "X-Turnlog-Org"
    #: Where the pages are that the server may send a user to. Unset: the origin of its own address.
    page_origin: Name | None = None
    protocol: Literal["auto", "legacy"] = "auto"
    timeout_s: Seconds = 60
    tools: dict[str, McpToolSettings] = {}


class McpSettings(Section):
    servers: dict[str, McpServerSettings] = {}


class McpFileSettings(Section):
    mcp: Name | None = None


class McpClientConfig(FeatureSettings):
    tools: McpFileSettings = McpFileSettings()
    mcp: McpSettings = McpSettings()
