"""Routes for model profiles."""

from fastapi import Response
from fastapi.responses import PlainTextResponse

from turnlog.core.config.models import ProfileSettings
from turnlog.core.schemas.usage import ProfileInfo, ProfileList
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import authenticated_router

router = authenticated_router("profiles")


@router.get("/profiles")
async def list_profiles(request: AuthenticatedRequest) -> ProfileList:
    return await request.services.profiles.list(request.caller)


@router.get("/profiles/export", response_class=PlainTextResponse)
async def export_profiles(request: AuthenticatedRequest) -> Response:
    """All the organisation's profiles, as the tables of a `turnlog.toml`."""
    return PlainTextResponse(await request.services.profiles.export(request.caller))


@router.put("/profiles/{name}")
async def put_profile(request: AuthenticatedRequest, name: str, body: ProfileSettings) -> ProfileInfo:
    """Make a profile, or replace it whole. Turns that were admitted keep the settings that they had."""
    return await request.services.profiles.put(request.caller, name, body)


@router.delete("/profiles/{name}", status_code=204)
async def delete_profile(request: AuthenticatedRequest, name: str) -> None:
    """Its threads take no more messages, unless a profile of that name is made again."""
    await request.services.profiles.delete(request.caller, name)
