"""Routes for the server's health, its information and its OpenAPI document."""

import asyncio

from fastapi import Request, Response

from turnlog.core.schemas.threads import ServerInfo
from turnlog.server.auth.authenticator import AuthenticatedRequest, AuthenticatedRoute
from turnlog.server.auth.origins import mount_path
from turnlog.server.errors import PROBLEM_RESPONSES
from turnlog.server.routing import api_router, authenticated_router
from turnlog.util.json_text import encode

router = authenticated_router("server")
description_router = api_router("server", "", AuthenticatedRoute, include_in_schema=False)
open_router = api_router("server", "", responses=PROBLEM_RESPONSES)


@open_router.head("/healthz", include_in_schema=False)
@open_router.get("/healthz", openapi_extra={"security": []})
async def health(request: Request) -> dict[str, str]:
    """Return 200 if the server can admit turns. Needs no token."""
    await request.app.state.authenticator.running_services().store.db.check_health()
    return {"status": "ok"}


@router.get("/server")
async def describe_server(request: AuthenticatedRequest) -> ServerInfo:
    """Get the server's version and limits, and the caller's user, agents and default model."""
    return await request.services.describe(request.caller)


@description_router.get("/openapi.json")
async def describe_api(request: AuthenticatedRequest) -> Response:
    """Get the OpenAPI document."""
    # The first call builds every route, which is too slow for the event loop.
    description = await asyncio.to_thread(request.app.openapi)
    additions = {
        "servers": [{"url": mount_path(request) or "/"}],
        "security": [{"token": []}],
        "components": description["components"] | {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
    return Response(encode(description | additions), media_type="application/json")
