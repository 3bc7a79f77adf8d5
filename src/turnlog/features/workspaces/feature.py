"""Connects workspaces to the server: deletes them with their threads, and periodically removes orphans."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.feature import Feature, Runtime
from turnlog.core.periodic import PeriodicTask
from turnlog.core.store.extension import StoreExtension
from turnlog.features.workspaces.service import WorkspaceService

SWEEP_EVERY_S = 3600.0


class WorkspacesFeature(Feature):
    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        workspaces = WorkspaceService(self.context.config, self.context.folder)

        async def remove_orphaned_workspaces() -> None:
            await workspaces.remove_orphans(runtime.store)

        runtime.periodic_tasks.append(PeriodicTask(remove_orphaned_workspaces, SWEEP_EVERY_S))
        yield

    @classmethod
    def store_extension(cls, config: Config, folder: DataFolder) -> StoreExtension:
        workspaces = WorkspaceService(config, folder)
        return StoreExtension(on_threads_deleted=workspaces.remove, on_content_erased=workspaces.remove_inputs)
