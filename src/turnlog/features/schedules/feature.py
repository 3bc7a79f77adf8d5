"""Connects schedules to the server: the routes, the periodic task that fires them, and the store extension."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.feature import Feature, PeriodicTask, Runtime
from turnlog.core.store.extension import StoreExtension
from turnlog.features.schedules import routes, storage
from turnlog.features.schedules.scheduler import Scheduler
from turnlog.features.schedules.service import Schedules
from turnlog.features.schedules.settings import SchedulesConfig

FIRE_EVERY_S = 1.0


class SchedulesFeature(Feature):
    def routers(self) -> list[APIRouter]:
        return [routes.router]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        config, store = self.context.config, runtime.store
        profiles = runtime.profiles if runtime.runs_turns else None
        per_minute = config.settings.rate_limits.messages_per_minute
        scheduler = Scheduler(store, self.context.roles, runtime.turns, profiles, per_minute=per_minute)
        settings = SchedulesConfig.of(config).schedules
        self.context.services.add(Schedules(store, scheduler, runtime.agents, runtime.profiles, settings))
        runtime.periodic_tasks.append(PeriodicTask(scheduler.fire_due, FIRE_EVERY_S))
        yield

    @classmethod
    def store_extension(cls, config: Config, folder: DataFolder) -> StoreExtension:
        return storage.extension(config)
