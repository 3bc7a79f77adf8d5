"""The setting `sandbox.folder`, which coding agents use too."""

from turnlog.core.config.fields import Name, Section
from turnlog.core.config.settings import FeatureSettings


class WorkspaceSettings(Section):
    folder: Name | None = None


class WorkspacesConfig(FeatureSettings):
    sandbox: WorkspaceSettings = WorkspaceSettings()
