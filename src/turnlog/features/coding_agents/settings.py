"""The `[cli]` section, and the keys of `[agents.NAME]` for a coding CLI."""

from pydantic import Field

from turnlog.core.config.fields import Count, Name, Seconds, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings


class CliProcessSettings(Section):
    processes: Count = Field(
        default=16,
        description="The most CLI processes on one server or worker. At the limit an idle one is closed, or the turn "
        "waits, within `limits.turn_s`. A process that waits for a person is not idle.",
    )
    idle_s: Seconds = Field(default=600, description="An idle process is closed after this.")
    start_s: Seconds = Field(default=30, description="The time to start and open a conversation.")
    cancel_s: Seconds = Field(default=3, description="The time between asking a process to stop and killing it.")
    open_calls_s: Seconds = Field(
        default=60, description="How long a turn stays open for calls that outlast the CLI's answer."
    )


class CodingAgentSettings(Section):
    command: list[Name] = Field(
        default=[],
        description="Makes the agent a coding CLI: the program and its arguments. A program with a `/` is relative to "
        "the configuration file.",
    )
    env: dict[Name, str] = Field(
        default={},
        description="Variables to set for the CLI. Only values with a name such as `API_KEY` are masked in its output.",
    )
    env_from: list[Name] = Field(
        default=[], description="The server's variables to pass to the CLI. Their values are masked in its output."
    )
    connections: dict[Name, Name] = Field(
        default={},
        description="Variables that get the user's credential for a provider, as in "
        '`{ ANTHROPIC_API_KEY = "anthropic" }`. Their values are masked in its output.',
    )
    mode: Name | None = Field(
        default=None, description="The CLI's id for a permission mode. Unset: the mode that asks for permission."
    )
    trust_workspace: bool = Field(
        default=False,
        description="Let the CLI load its own settings from the workspace. Their hooks and MCP servers run without "
        "passing the rules.",
    )
    mcp: bool = Field(
        default=False,
        description="Give the CLI the agent's `tools` through `/mcp`, with a token for the turn. Its conversation is "
        "then reopened for each turn.",
    )


class CodingAgentsConfig(FeatureSettings):
    cli: CliProcessSettings = Field(
        default=defaults_of(CliProcessSettings), description="The processes of coding CLIs."
    )
    agents: dict[str, CodingAgentSettings] = {}
