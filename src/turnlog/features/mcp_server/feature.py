"""The MCP server at `/mcp`: offers this server's tools, agents and skills to other programs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter

from turnlog.core.feature import Feature, Runtime
from turnlog.features.mcp_server.endpoint import McpEndpoint
from turnlog.features.mcp_server.service import Executions
from turnlog.features.mcp_server.settings import McpServerConfig


class McpServerFeature(Feature):
    def routers(self) -> list[APIRouter]:
        return [McpEndpoint(McpServerConfig.of(self.context.config).mcp.serve).router()]

    @asynccontextmanager
    async def lifespan(self, runtime: Runtime) -> AsyncIterator[None]:
        tool_runtime, profiles = runtime.tool_runtime, runtime.profiles if runtime.runs_turns else None
        per_minute = self.context.config.settings.rate_limits.messages_per_minute
        self.context.services.add(
            Executions(
                runtime.store,
                tool_runtime.resolver,
                runtime.turns,
                tool_runtime.tokens,
                profiles,
                per_minute=per_minute,
            )
        )
        yield
