"""The ASGI endpoint for `/mcp`. It checks a request's origin, credentials and body before the SDK sees it."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

from fastapi import APIRouter
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from turnlog.core.errors import Problem
from turnlog.features.mcp_server.legacy_sessions import LegacySessions
from turnlog.features.mcp_server.request import HttpExchange, McpRequestContext
from turnlog.features.mcp_server.service import ExecutionService
from turnlog.features.mcp_server.settings import McpServeSettings
from turnlog.server.auth.access_monitor import MonitoredResponse
from turnlog.server.auth.authenticator import AuthenticatedRequest, Authenticator, bearer_token
from turnlog.server.auth.origins import check_origin_against_rebinding, server_url
from turnlog.util.json_text import JsonObject

PATHS = ("/mcp", "/mcp/")


class McpEndpoint:
    """`/mcp`, which speaks Streamable HTTP in protocols 2024-11-05 to 2026-07-28.

    It offers the server's tools, each agent as the tool `agent_NAME(text)` with no history, and each skill as a prompt
    and as `skill://NAME/SKILL.md`. It does not offer the sandbox, `plan` or `delegate`, and sends no change notices. A
    `.` in a name becomes `_`, and a name that clashes or exceeds 64 characters is shortened with a hash. A request's
    `Origin` must be `server.public_url`, one of `server.cors_origins`, or the server's loopback address. `on_admit`
    sees only messages to agents.

    If nobody decides an approval within `mcp.serve.wait_s`, the call returns `input_required` with the link, and the
    same call joins it later. A deferred call returns `deferred` with the link at once. A client older than 2026-07-28
    is asked inside the open call, for up to ten minutes, and must answer to the same process.

    A turn token works only here, for its turn's tools, until the turn ends. Its calls count as the turn's own for
    replays, and it cannot approve. A call that waits can still be approved after the turn ends.

    A repeat with no key asks a person first if the earlier call ended `outcome_unknown`. A read that asked nobody runs
    again even if its result was not delivered. With `oauth` or `identity`, each user lists and calls the tools that are
    passed through on their own connection.
    """

    def __init__(self, settings: McpServeSettings) -> None:
        self._settings = settings
        self._sessions = LegacySessions()
        self._serve: Callable[[McpRequestContext, HttpExchange], Awaitable[None]] | None = None

    def router(self) -> APIRouter:
        return APIRouter(routes=[Route(path, self, include_in_schema=False) for path in PATHS])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A missing Accept header means any type, but the SDK requires both types to be listed.
        if dict(scope["headers"]).get(b"accept", b"*/*") == b"*/*":
            others = [header for header in scope["headers"] if header[0] != b"accept"]
            scope = {**scope, "headers": [*others, (b"accept", b"application/json, text/event-stream")]}
        request = AuthenticatedRequest(scope, receive)
        context = await self._authenticate(request)
        respond = partial(self._respond, context, await _message_of(request))
        await MonitoredResponse(respond, context.services.access_monitor, request.access)(scope, receive, send)

    async def _respond(
        self, context: McpRequestContext, message: JsonObject, scope: Scope, receive: Receive, send: Send
    ) -> None:
        exchange = HttpExchange(scope, receive, send, message)
        # The import takes about a second, so it must delay neither startup nor running turns.
        serve = self._serve = self._serve or (await asyncio.to_thread(import_module, f"{__package__}.server")).serve
        with self._sessions.track(context.caller, exchange):
            async with exchange.open():
                await serve(context, exchange)

    async def _authenticate(self, request: AuthenticatedRequest) -> McpRequestContext:
        authenticator: Authenticator = request.app.state.authenticator
        services = request.services = authenticator.running_services()
        request.limits = authenticator.limits
        check_origin_against_rebinding(request, authenticator.server)
        token = bearer_token(request)
        grant = await services.get(ExecutionService).grant_of(token) if token else None
        request.access = (
            await services.users.access_of(grant.caller) if grant else await authenticator.identify(request)
        )
        authenticator.count_request(request.caller)
        base_url = server_url(request, authenticator.server)
        return McpRequestContext(request.caller, grant, services, self._settings, base_url)


async def _message_of(request: AuthenticatedRequest) -> JsonObject:
    await request.read_json()
    message = await request.json()
    if request.method == "POST" and not isinstance(message, dict):
        raise Problem(400, "invalid_request", "The body must be one JSON-RPC message.")
    return message if isinstance(message, dict) else {}
