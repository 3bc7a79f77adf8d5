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
    """List the organisation's model profiles."""
    return await request.services.profiles.list(request.caller)


@router.get("/profiles/export", response_class=PlainTextResponse)
async def export_profiles(request: AuthenticatedRequest) -> Response:
    """Export the organisation's profiles as `turnlog.toml` tables."""
    return PlainTextResponse(await request.services.profiles.export(request.caller))


@router.put("/profiles/{name}")
async def put_profile(request: AuthenticatedRequest, name: str, body: ProfileSettings) -> ProfileInfo:
    """Create or replace a profile. Turns that were already admitted keep their settings."""
    return await request.services.profiles.put(request.caller, name, body)


@router.delete("/profiles/{name}", status_code=204)
async def delete_profile(request: AuthenticatedRequest, name: str) -> None:
    """Delete a profile. Its threads accept no messages until a profile with that name exists again."""
    await request.services.profiles.delete(request.caller, name)
