"""Registers the MCP server: its endpoint and its service."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from turnlog.core.feature import Feature, Runtime
from turnlog.features.mcp_server.routes import McpEndpoint
from turnlog.features.mcp_server.service import ExecutionService
from turnlog.features.mcp_server.settings import McpServerConfig


class McpServerFeature(Feature):
    def routers(self) -> list[APIRouter]:
        return [McpEndpoint(McpServerConfig.of(self.context.config).mcp.serve).router()]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        per_minute = self.context.config.settings.rate_limits.messages_per_minute
        self.context.services.add(ExecutionService(runtime, per_minute))
        yield
