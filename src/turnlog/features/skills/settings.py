"""The setting `tools.skills`."""

from turnlog.core.config.fields import Name, Section
from turnlog.core.config.settings import FeatureSettings


class SkillFolders(Section):
    skills: list[Name] = []


class SkillsConfig(FeatureSettings):
    tools: SkillFolders = SkillFolders()
