"""The setting `tools.memory`."""

from pydantic import Field

from turnlog.core.config.fields import Section, defaults_of
from turnlog.core.config.settings import FeatureSettings


class MemorySettings(Section):
    memory: bool = Field(
        default=False,
        description="Offer `memory.remember`, `memory.search` and `memory.forget`, which are allowed unless a rule says"
        " otherwise. Each user has up to 1,000 memories, which outlive threads.",
    )


class MemoryConfig(FeatureSettings):
    tools: MemorySettings = defaults_of(MemorySettings)
