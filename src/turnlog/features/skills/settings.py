"""The setting `tools.skills`."""

from pydantic import Field

from turnlog.core.config.fields import Name, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings


class SkillFolderSettings(Section):
    skills: list[Name] = Field(default=[], description="Folders of skills and skill packages, for every organisation.")


class SkillsConfig(FeatureSettings):
    tools: SkillFolderSettings = defaults_of(SkillFolderSettings)
