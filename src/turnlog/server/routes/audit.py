"""Routes for the audit log."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BeforeValidator

from turnlog.core.schemas.tools import AuditPage
from turnlog.core.store.audit import AuditQuery
from turnlog.server.audit_log import Format
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Limit, OtherOrg, authenticated_router, download_headers
from turnlog.server.streams import Cursor

router = authenticated_router("audit")

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson"}
EXPORT_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}
}

# By default, pydantic would also accept a number as a Unix time.
Timestamp = Annotated[datetime, BeforeValidator(datetime.fromisoformat)]


async def _filter(
    action: Annotated[str, Query(max_length=100, description="A prefix of the action.")] = "",
    user_id: Annotated[str | None, Query(max_length=255, description="The user who acted.")] = None,
    since: Annotated[Timestamp | None, Query(description="From this time on. With no offset it is in UTC.")] = None,
    until: Annotated[Timestamp | None, Query(description="Before this time.")] = None,
) -> AuditQuery:
    return AuditQuery(action, user_id or None, _to_ms(since), _to_ms(until))


def _to_ms(timestamp: datetime | None) -> int | None:
    return None if timestamp is None else round(timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp() * 1000)


FilterParams = Annotated[AuditQuery, Depends(_filter)]


@router.get("/audit")
async def list_audit(
    request: AuthenticatedRequest,
    audit_filter: FilterParams,
    before: Cursor = None,
    limit: Limit = 100,
    org_id: OtherOrg = None,
) -> AuditPage:
    """List the organisation's audit entries, newest first. `before` is an `entry_id`.

    An action begins with `session`, `user`, `token`, `organisation`, `operator`, `staff`, `call`, `approval`,
    `question`, `outcome`, `thread`, `event`, `store`, `restored`, `retention` or `audit`, or records a change to tools,
    connections, skills, profiles or schedules. An unknown outcome is `outcome.unknown`, and later `outcome.recorded` or
    `outcome.reconciled`. An entry shows a thread's title only to its owner and readers, even for the operator. Exports
    have only its `thread_key`.

    Reads that match no rule are only in the thread's log. Each process records at most 60 failed sign-ins an hour, in
    `default`, and no wrong bearer tokens on other routes.
    """
    return await request.services.audit_log.page(request.caller, org_id, audit_filter, before, limit)


@router.get("/audit/export", response_class=Response, responses=EXPORT_RESPONSES)
async def export_audit(
    request: AuthenticatedRequest,
    audit_filter: FilterParams,
    form: Annotated[Format, Query(alias="format")] = "jsonl",
    org_id: OtherOrg = None,
) -> Response:
    """Download every matching audit entry, oldest first. The CSV is safe to open in a spreadsheet."""
    chunks = await request.services.audit_log.export(request.caller, org_id, audit_filter, form)
    return StreamingResponse(chunks, headers=download_headers(f"audit.{form}"), media_type=MEDIA_TYPES[form])
