"""The `[cli]` section, and what an agent with a `command` has beside it."""

from turnlog.core.config.fields import Count, Name, Seconds, Section
from turnlog.core.config.settings import FeatureSettings


class CliSettings(Section):
    processes: Count = 16
    idle_s: Seconds = 600
    start_s: Seconds = 30
    cancel_s: Seconds = 3
    open_calls_s: Seconds = 60


class ProgramSettings(Section):
    command: list[Name] = []
    env: dict[Name, str] = {}
    env_from: list[Name] = []
    connections: dict[Name, Name] = {}
    model: Name | None = None
    mode: Name | None = None
    mcp: bool = False


class CodingConfig(FeatureSettings):
    cli: CliSettings = CliSettings()
    agents: dict[str, ProgramSettings] = {}
