"""Routes for the audit log."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator

from turnlog.core.schemas.tools import AuditPage
from turnlog.core.store.audit import Filter
from turnlog.server.audit_log import Format
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routes.users import OtherOrg
from turnlog.server.routing import Limit, authenticated_router, download_headers
from turnlog.server.streams import Cursor

router = authenticated_router("audit")

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson"}
FILES: dict[int | str, dict[str, Any]] = {200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}}

# Left to itself, pydantic would also read a number as a time.
Moment = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]


async def _filter(
    action: Annotated[str, Query(max_length=100, description="What the action begins with.")] = "",
    user_id: Annotated[str | None, Query(max_length=255, description="Who did it.")] = None,
    since: Annotated[Moment | None, Query(description="From this time on. With no offset it is in UTC.")] = None,
    until: Annotated[Moment | None, Query(description="Before this time.")] = None,
) -> Filter:
    return Filter(action, user_id or None, _in_ms(since), _in_ms(until))


def _in_ms(moment: datetime | None) -> int | None:
    return None if moment is None else round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)


Wanted = Annotated[Filter, Depends(_filter)]


@router.get("/audit")
async def list_audit(
    request: AuthenticatedRequest, wanted: Wanted, before: Cursor = None, limit: Limit = 100, org_id: OtherOrg = None
) -> AuditPage:
    """The organisation's entries, newest first. `before` is an `entry_id`."""
    return await request.services.audits.page(request.caller, org_id, wanted, before, limit)


@router.get("/audit/export", response_class=Response, responses=FILES)
async def export_audit(
    request: AuthenticatedRequest,
    wanted: Wanted,
    form: Annotated[Format, Query(alias="format")] = "jsonl",
    org_id: OtherOrg = None,
) -> Response:
    """Every entry that matches, oldest first. The CSV is safe to open in a spreadsheet."""
    pieces = await request.services.audits.export(request.caller, org_id, wanted, form)
    return StreamingResponse(pieces, headers=download_headers(f"audit.{form}"), media_type=MEDIA_TYPES[form])
