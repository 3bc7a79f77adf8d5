"""Routes for skills."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from turnlog.core.identity.caller import require
from turnlog.features.skills.schemas import SkillDetail, SkillList
from turnlog.features.skills.service import Skills
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, authenticated_router, download_headers

MAX_REVISION = 2**31 - 1

router = authenticated_router("skills")

_BYTES = {"schema": {"type": "string", "format": "binary"}}


class SkillText(Body):
    text: Annotated[str, Field(description="The whole SKILL.md.")]
    base_revision: Annotated[
        int | None, Field(ge=0, le=MAX_REVISION, description="Refuse unless this is the newest. 0: unless it is new.")
    ] = None


class SkillChange(Body):
    enabled: bool


class SkillRollback(Body):
    revision: Annotated[int, Field(ge=1, le=MAX_REVISION)]


@router.get("/skills")
async def list_skills(request: AuthenticatedRequest) -> SkillList:
    return await request.services.get(Skills).list(request.caller)


@router.post(
    "/skills",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES}}},
)
async def install_skills(request: AuthenticatedRequest) -> SkillList:
    """The body is a zip or tar.gz of a skill, several, or a package. A new skill is off until it is enabled."""
    # Before a large body is taken in.
    require(request.caller, "admin")
    archive = await request.take_body(request.limits.attachment_bytes, "limits.attachment_bytes")
    return await request.services.get(Skills).install(request.caller, archive)


@router.get("/skills/{name}")
async def get_skill(
    request: AuthenticatedRequest, name: str, revision: Annotated[int | None, Query(ge=1, le=MAX_REVISION)] = None
) -> SkillDetail:
    return await request.services.get(Skills).get(request.caller, name, revision)


@router.put("/skills/{name}")
async def write_skill(request: AuthenticatedRequest, name: str, body: SkillText) -> SkillDetail:
    """Add a revision with this SKILL.md and the same other files. A new skill is off until it is enabled."""
    return await request.services.get(Skills).write(request.caller, name, body.text, body.base_revision)


@router.patch("/skills/{name}")
async def switch_skill(request: AuthenticatedRequest, name: str, body: SkillChange) -> SkillDetail:
    """Switch a skill on or off for the organisation. That holds through updates."""
    return await request.services.get(Skills).switch(request.caller, name, body.enabled)


@router.post("/skills/{name}/rollback")
async def roll_back_skill(request: AuthenticatedRequest, name: str, body: SkillRollback) -> SkillDetail:
    """Add a revision that is a copy of an earlier one."""
    return await request.services.get(Skills).roll_back(request.caller, name, body.revision)


@router.delete("/skills/{name}", status_code=204)
async def remove_skill(request: AuthenticatedRequest, name: str) -> None:
    await request.services.get(Skills).remove(request.caller, name)


@router.get("/skills/{name}/export", response_class=Response, responses={200: {"content": {"application/zip": _BYTES}}})
async def export_skill(request: AuthenticatedRequest, name: str) -> Response:
    archive = await request.services.get(Skills).export(request.caller, name)
    return Response(archive, headers=download_headers(f"{name}.zip"), media_type="application/zip")
