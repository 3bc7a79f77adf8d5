"""Connects data export and erasure to the server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from turnlog.core.feature import Feature, Runtime
from turnlog.core.periodic import PeriodicTask
from turnlog.core.store.identity import user_erasures
from turnlog.server.lazy_route import lazy_router

CONTINUE_EVERY_S = 30.0


class PrivacyFeature(Feature):
    def routers(self) -> list[APIRouter]:
        return [lazy_router(f"{__package__}.routes", "/v1/users/*", "/v1/threads/*/erase")]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        async def finish_erasures() -> None:
            if erasures := await runtime.store.read(user_erasures.unfinished):
                from turnlog.features.privacy import user_erasure

                await user_erasure.finish_abandoned(runtime.store, erasures)

        if runtime.runs_turns:
            runtime.periodic_tasks.append(PeriodicTask(finish_erasures, CONTINUE_EVERY_S))
        yield
