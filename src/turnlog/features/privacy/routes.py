"""Routes that export and erase what users stored."""

from typing import Annotated

from fastapi import Path, Query, Response
from fastapi.responses import StreamingResponse

from turnlog.features.privacy.schemas import EventErasure
from turnlog.features.privacy.service import Privacy
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.auth.owner_params import Org
from turnlog.server.routing import authenticated_router, download_headers

router = authenticated_router("privacy")

ZIP = "application/zip"

Owner = Annotated[str | None, Query(description="For an admin: the user whose thread it is.")]


@router.get("/users/{user_id:path}/export", response_class=Response, responses={200: {"content": {ZIP: {}}}})
async def export_user(request: AuthenticatedRequest, user_id: str, org_id: Org = None) -> Response:
    """A ZIP archive of all that the user stored. For oneself, also as `me`, and for an admin of the organisation."""
    parts = await request.services.get(Privacy).export(request.caller, user_id, org_id)
    return StreamingResponse(parts, headers=download_headers("turnlog-export.zip"), media_type=ZIP)


@router.delete("/users/{user_id:path}", status_code=204)
async def erase_user(request: AuthenticatedRequest, user_id: str, org_id: Org = None) -> None:
    """Offboard a user and delete all that they stored. Their rows in the ledgers stay, under a pseudonym."""
    await request.services.get(Privacy).erase_user(request.services.users, request.caller, user_id, org_id)


@router.post("/threads/{thread_id}/events/{seq}/erase")
async def erase_event(
    request: AuthenticatedRequest,
    thread_id: str,
    seq: Annotated[int, Path(ge=1, le=2**62)],
    owner: Owner = None,
    org: Org = None,
) -> EventErasure:
    """Leave a tombstone in place of the event's content and of its copies. A turn that is at work is cancelled."""
    return await request.services.get(Privacy).erase_event(request.caller, thread_id, seq, owner, org)
