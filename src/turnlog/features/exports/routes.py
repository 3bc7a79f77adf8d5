"""HTTP routes that export and import a thread."""

from typing import Literal

from fastapi import Response
from fastapi.responses import StreamingResponse

from turnlog.core.schemas.sharing import OwnerFilter
from turnlog.core.schemas.threads import Thread
from turnlog.features.exports.documents import DocumentExporter
from turnlog.features.exports.feature import ExportsFeature
from turnlog.server.auth.authenticator import AuthenticatedRequest, read_chunks
from turnlog.server.routing import Org, Owner, authenticated_router, download_headers
from turnlog.util.file_inspection import file_name_from_title

router = authenticated_router("threads")

JSON_LINES = "application/jsonl"


@router.get(
    "/threads/{thread_id}/export",
    response_class=Response,
    responses={200: {"content": {"application/json": {}, "text/markdown": {}, JSON_LINES: {}}}},
)
async def export_thread(
    request: AuthenticatedRequest,
    thread_id: str,
    format: Literal["markdown", "json", "jsonl"] = "json",
    turn_id: str | None = None,
    owner: Owner = None,
    org: Org = None,
) -> Response:
    """Download a thread, as a file that is named by its title.

    `json` has the whole log. `markdown` has one branch: the newest, or the one that ends at `turn_id`. `jsonl` also has
    the steps' threads and the attachments, and can be imported.
    """
    exports, owner_filter = DocumentExporter(request.services.store), OwnerFilter(org, owner)
    if format == "jsonl":
        title, lines = (
            await request.services.get(ExportsFeature).file_service().export(request.caller, thread_id, owner_filter)
        )
        return StreamingResponse(lines, headers=_saved_as(title, "jsonl"), media_type=JSON_LINES)
    if format == "json":
        title, parts = await exports.as_json(request.caller, thread_id, owner_filter)
        return StreamingResponse(parts, headers=_saved_as(title, "json"), media_type="application/json")
    title, text = await exports.as_markdown(request.caller, thread_id, turn_id or None, owner_filter)
    return Response(text, headers=_saved_as(title, "md"), media_type="text/markdown")


def _saved_as(title: str, extension: str) -> dict[str, str]:
    return download_headers(file_name_from_title(title, extension))


@router.post(
    "/threads/{thread_id}/import",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": {JSON_LINES: {"schema": {"type": "string"}}}}},
)
async def import_thread(request: AuthenticatedRequest, thread_id: str) -> Thread:
    """Create a new thread of the caller's from the body, which is an export in the `jsonl` format.

    It is all or nothing. Everything gets new ids, the events must pass `verify`, no work starts, and nothing is
    charged. Pending inputs, remembered approvals, the profile and deciders' names are dropped. Imported writes and
    sends are not repeated without approval. For that, the owner's export has a hash of each call. Without the hash or
    the whole arguments, any call to the same tool asks.
    """
    body = read_chunks(request, request.limits.import_bytes, "limits.import_bytes")
    async with request.services.access_monitor.during(request.access):
        return await request.services.get(ExportsFeature).file_service().import_(request.caller, thread_id, body)
