"""The setting `sandbox.folder`, which coding agents use too."""

from pydantic import Field

from turnlog.core.config.fields import Name, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings


class WorkspaceSettings(Section):
    folder: Name | None = Field(
        default=None,
        description="The folder of the threads' workspaces, which coding CLIs use too. Unset: `workspaces` in the data "
        "folder. With workers it must be a shared volume.",
    )


class WorkspacesConfig(FeatureSettings):
    sandbox: WorkspaceSettings = defaults_of(WorkspaceSettings)
