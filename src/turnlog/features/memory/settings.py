"""The setting `tools.memory`."""

from turnlog.core.config.fields import Section
from turnlog.core.config.settings import FeatureSettings


class MemorySwitch(Section):
    memory: bool = False


class MemoryConfig(FeatureSettings):
    tools: MemorySwitch = MemorySwitch()
