"""Routes for attachments."""

from typing import Annotated

from fastapi import Query, Response

from turnlog.core.schemas.sharing import OwnerFilter
from turnlog.core.schemas.threads import Attachment
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Org, Owner, authenticated_router, download_headers
from turnlog.util.file_inspection import kind_of

router = authenticated_router("attachments")

_BYTES = {"schema": {"type": "string", "format": "binary"}}


@router.post(
    "/attachments",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES}}},
)
async def upload_attachment(
    request: AuthenticatedRequest,
    name: Annotated[str, Query(max_length=1000)] = "",
    encoding: Annotated[
        str | None,
        Query(pattern=r"^[A-Za-z0-9_.-]{1,40}$", description="A text file's encoding. By default it is detected."),
    ] = None,
) -> Attachment:
    """Upload a file to attach to a message.

    The body is a picture, a PDF, a .docx, .xlsx or .pptx file, or text. Send the returned id in a message's
    `attachments` within a day, or the file is deleted.

    The server receives four of a user's uploads at a time, and the others wait. Damaged and encrypted files are refused
    with the cause, and so are `.doc`, `.xls` and `.ppt`.
    """
    async with request.services.attachments.upload_slot(request.caller):
        content = await request.read_limited_body(request.limits.attachment_bytes, "limits.attachment_bytes")
        return await request.services.attachments.add(request.caller, name, content, encoding)


@router.get("/attachments/{attachment_id}", response_class=Response, responses={200: {"content": {"*/*": _BYTES}}})
async def get_attachment(
    request: AuthenticatedRequest, attachment_id: str, owner: Owner = None, org: Org = None, preview: bool = False
) -> Response:
    """Download an attachment. With `preview`, a picture is the PNG or JPEG that the model gets."""
    file = await request.services.attachments.get(
        request.caller, attachment_id, OwnerFilter(org, owner), preview=preview
    )
    headers = download_headers(file.name, inline=kind_of(file.media_type) == "image")
    return Response(file.content, headers=headers, media_type=file.media_type)
