"""Passes one request to the MCP SDK. Each request gets a new SDK server, so callers share no state."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from turnlog.core.errors import Problem
from turnlog.features.mcp_server import list_tools, skills
from turnlog.features.mcp_server.call_tool import SdkContext, ToolCallHandler
from turnlog.features.mcp_server.request import HttpExchange, McpRequestContext

logger = logging.getLogger(__name__)

R = TypeVar("R")


INSTRUCTIONS = (
    "A call may need a person's decision. Its result then holds a link: show that to your user, and make the same "
    "call again once they have decided. Repeating a call whose result you did not get is safe."
)


async def serve(context: McpRequestContext, exchange: HttpExchange) -> None:
    # The endpoint has already applied the size limit to the body as it was received.
    max_bytes = max(len(exchange.body), context.services.store.limits.request_bytes)
    server = _build_server(context, exchange)
    manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=max_bytes)
    async with manager.run():
        await manager.handle_request(exchange.scope, exchange.receive, exchange.send)


def _build_server(context: McpRequestContext, exchange: HttpExchange) -> Server[Any]:
    server: Server[Any] = Server(
        "turnlog",
        version=context.services.info.version,
        instructions=INSTRUCTIONS,
        on_list_tools=_map_errors(lambda _, params: list_tools.list_tools(context)),
        on_call_tool=_map_errors(lambda *request: ToolCallHandler(context, exchange, *request).answer()),
        on_list_prompts=_map_errors(lambda _, params: skills.list_prompts(context)),
        on_get_prompt=_map_errors(lambda _, params: skills.get_prompt(context, params)),
        on_list_resources=_map_errors(lambda _, params: skills.list_resources(context)),
        on_list_resource_templates=_map_errors(lambda _, params: skills.list_templates()),
        on_read_resource=_map_errors(lambda _, params: skills.read_resource(context, params)),
    )
    server.middleware.clear()  # the SDK's tracing
    return server


def _map_errors(handler: Callable[[SdkContext, Any], Awaitable[R]]) -> Callable[[SdkContext, Any], Awaitable[R]]:
    """Convert every exception to an MCP error. The text of an unexpected one is logged, and not sent."""

    async def handle(sdk_context: SdkContext, params: Any) -> R:
        try:
            return await handler(sdk_context, params)
        except MCPError:
            raise
        except Problem as problem:
            code = types.INTERNAL_ERROR if problem.status >= 500 else types.INVALID_PARAMS
            raise MCPError(code, problem.detail, {"code": problem.code}) from None
        except Exception:
            logger.exception("%s over MCP failed", sdk_context.method)
            raise MCPError(types.INTERNAL_ERROR, "The server met an unexpected error. See its log.") from None

    return handle
