"""The `[mcp.servers]` section, for what `mcp.json` cannot express, and the setting `tools.mcp`."""

from typing import Literal

from pydantic import Field

from turnlog.core.config.fields import Name, Seconds, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings
from turnlog.util.units import DAY_S


class McpToolSettings(Section):
    effect: Literal["read", "write", "send"] | None = Field(
        default=None, description="Replaces the server's hints, so a `write` or `send` asks unless a rule allows it."
    )
    idempotent: bool = Field(
        default=False,
        description="The tool is safe to run again after a crash. The server's `idempotentHint` alone never allows "
        "that.",
    )
    reconcile: Name | None = Field(
        default=None,
        description="A Python function that finds out whether a call took effect, as `FILE.py:NAME` or `MODULE:NAME`.",
    )
    settle_s: float = Field(
        default=60,
        ge=0,
        le=DAY_S,
        description="With a reconciler: for how long after a call's timeout its request may still take effect.",
    )
    repeatable: bool = Field(default=False, description="The same call twice in a turn runs twice.")
    timeout_s: Seconds | None = Field(
        default=None, description="The time for one call. Unset: the server's `timeout_s`."
    )


class McpServerSettings(Section):
    auth: Literal["client_credentials", "oauth", "identity"] | None = Field(
        default=None,
        description="How to authenticate. `client_credentials`: as turnlog, with a token that renews itself. `oauth`: "
        "as each user, by their own grant. `identity`: as each user, named in headers to a gateway that "
        "trusts turnlog's own headers or client credentials. Unset: by `headers` or `env` in `mcp.json`, or"
        " `oauth` if there are none and the server sends a Bearer challenge.",
    )
    issuer: Name | None = Field(
        default=None, description="The OAuth issuer. `oauth` needs it only if clients cannot register themselves."
    )
    client_id: Name | None = Field(default=None, description="The OAuth client id.")
    client_secret_env: Name | None = Field(default=None, description="The variable that holds the OAuth client secret.")
    scopes: list[Name] | None = Field(default=None, description="The OAuth scopes to request.")
    user_header: Name = Field(
        default="X-Turnlog-User", description="For `identity`: the header with the user's id, percent-encoded."
    )
    org_header: Name = Field(
        default="X-Turnlog-Org", description="For `identity`: the header with the organisation's id, percent-encoded."
    )
    page_origin: Name | None = Field(
        default=None,
        description="The origin of pages that the server may send a user to. Unset: that of its own address. A stdio "
        "server has none.",
    )
    protocol: Literal["auto", "legacy"] = Field(
        default="auto",
        description="`auto` tries the newest protocol, then the older handshake, then SSE. An outage or a refused "
        "credential causes no fallback, so use `legacy` for an old server that answers the first request "
        "with HTTP 5xx.",
    )
    pass_through: bool = Field(
        default=False,
        description="Also offer the server's tools at `/mcp`, under turnlog's rules, approvals and audit.",
    )
    timeout_s: Seconds = Field(default=60, description="The time for one call to any of the server's tools.")
    tools: dict[str, McpToolSettings] = Field(
        default={}, description="Settings for single tools, by the server's name for each."
    )


class McpSettings(Section):
    servers: dict[str, McpServerSettings] = Field(
        default={}, description="Further settings for the servers in `mcp.json`."
    )


class McpFileSettings(Section):
    mcp: Name | None = Field(default=None, description="The path of an `mcp.json`. It is read at start.")


class McpClientConfig(FeatureSettings):
    tools: McpFileSettings = defaults_of(McpFileSettings)
    mcp: McpSettings = Field(default=defaults_of(McpSettings), description="The Model Context Protocol.")
