"""Hands one request to the SDK. Each gets a server of its own, so nothing of one caller's can reach another."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from turnlog.core.errors import Problem
from turnlog.features.mcp_server import skills, tool_list
from turnlog.features.mcp_server.calls import ToolCall
from turnlog.features.mcp_server.request import Exchange, Visitor

logger = logging.getLogger(__name__)

R = TypeVar("R")

Context = ServerRequestContext[Any]

INSTRUCTIONS = (
    "A call may need a person's decision. Its result then holds a link: show that to your user, and make the same "
    "call again once they have decided. Repeating a call whose result you did not get is safe."
)


async def serve(visitor: Visitor, exchange: Exchange) -> None:
    # The gate has applied the limit, to the body as it was sent.
    max_bytes = max(len(exchange.body), visitor.services.store.limits.request_bytes)
    manager = StreamableHTTPSessionManager(_server(visitor, exchange), stateless=True, max_request_body_size=max_bytes)
    async with manager.run():
        await manager.handle_request(exchange.scope, exchange.receive, exchange.send)


def _server(visitor: Visitor, exchange: Exchange) -> Server[Any]:
    server: Server[Any] = Server(
        "turnlog",
        version=visitor.services.info.version,
        instructions=INSTRUCTIONS,
        on_list_tools=_guarded(lambda context, params: tool_list.list_tools(visitor)),
        on_call_tool=_guarded(lambda context, params: ToolCall(visitor, exchange, context, params).answer()),
        on_list_prompts=_guarded(lambda context, params: skills.list_prompts(visitor)),
        on_get_prompt=_guarded(lambda context, params: skills.get_prompt(visitor, params)),
        on_list_resources=_guarded(lambda context, params: skills.list_resources(visitor)),
        on_list_resource_templates=_guarded(lambda context, params: skills.list_templates()),
        on_read_resource=_guarded(lambda context, params: skills.read_resource(visitor, params)),
    )
    server.middleware.clear()  # the SDK's tracing
    return server


def _guarded(handler: Callable[[Context, Any], Awaitable[R]]) -> Callable[[Context, Any], Awaitable[R]]:
    """Every failure leaves as a protocol error, and an unforeseen one without its text."""

    async def handle(context: Context, params: Any) -> R:
        try:
            return await handler(context, params)
        except MCPError:
            raise
        except Problem as problem:
            code = types.INTERNAL_ERROR if problem.status >= 500 else types.INVALID_PARAMS
            raise MCPError(code, problem.detail, {"code": problem.code}) from None
        except Exception:
            logger.exception("%s over MCP failed", context.method)
            raise MCPError(types.INTERNAL_ERROR, "The server met an unexpected error. See its log.") from None

    return handle
