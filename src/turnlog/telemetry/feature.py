"""Connects telemetry to a server: its route, its event listener and its span around tool calls."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from turnlog.core.feature import Feature, FeatureContext, Runtime
from turnlog.telemetry import routes
from turnlog.telemetry.service import Telemetry


class TelemetryFeature(Feature):
    def __init__(self, context: FeatureContext) -> None:
        super().__init__(context)
        self._telemetry = Telemetry(context.config, context.environ)
        context.services.add(self._telemetry)

    def routers(self) -> list[APIRouter]:
        return [routes.router]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        runtime.tool_runtime.call_wrappers.append(self._telemetry.call_span_context)
        async with self._telemetry.running(runtime.store, runtime.tool_runtime.secrets):
            yield
