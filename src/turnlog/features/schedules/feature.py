"""Connects schedules to the server: the routes, the periodic task that fires them, and the store extension."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from turnlog.core.config.data_folder import DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.feature import Feature, Runtime
from turnlog.core.periodic import PeriodicTask
from turnlog.core.store.extension import StoreExtension
from turnlog.features.schedules import routes
from turnlog.features.schedules.scheduler import Scheduler
from turnlog.features.schedules.service import ScheduleService
from turnlog.features.schedules.settings import SchedulesConfig
from turnlog.features.schedules.store_extension import build_store_extension

POLL_INTERVAL_S = 1.0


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
        self.context.services.add(ScheduleService(store, scheduler, runtime.agents, runtime.profiles, settings))
        runtime.periodic_tasks.append(PeriodicTask(scheduler.fire_due, POLL_INTERVAL_S))
        yield

    @classmethod
    def store_extension(cls, config: Config, folder: DataFolder) -> StoreExtension:
        return build_store_extension(config)
