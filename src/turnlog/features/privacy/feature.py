"""Connects data export and erasure to the server."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from turnlog.core.feature import Feature, Runtime
from turnlog.features.privacy import routes
from turnlog.features.privacy.service import PrivacyService


class PrivacyFeature(Feature):
    def routers(self) -> list[APIRouter]:
        return [routes.router]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        self.context.services.add(PrivacyService(runtime.store))
        yield
