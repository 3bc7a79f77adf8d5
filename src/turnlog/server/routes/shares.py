"""Routes for sharing threads."""

from pydantic import Field

from turnlog.core.schemas.sharing import OwnedThreadPage, Readers
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, Limit, authenticated_router

router = authenticated_router("sharing")

MAX_READERS = 200


class NewReaders(Body):
    user_ids: list[str] = Field(default_factory=list, max_length=MAX_READERS)
    organisation: bool = False


@router.get("/threads/{thread_id}/shares")
async def list_readers(request: AuthenticatedRequest, thread_id: str) -> Readers:
    """List who may read a thread."""
    return await request.services.shares.readers(request.caller, thread_id)


@router.put("/threads/{thread_id}/shares")
async def replace_readers(request: AuthenticatedRequest, thread_id: str, body: NewReaders) -> Readers:
    """Replace the readers of a thread. `{}` stops sharing it.

    It takes up to 200 users of the owner's organisation, or all of it. Readers cannot fork the thread, because a fork
    copies unmasked arguments, and get none of its inputs.
    """
    return await request.services.shares.replace(request.caller, thread_id, Readers(**dict(body)))


@router.get("/shared")
async def list_shared(request: AuthenticatedRequest, cursor: str | None = None, limit: Limit = 50) -> OwnedThreadPage:
    """List the threads that others share with the caller, most recently active first.

    To read one, pass its owner as `?owner=`.
    """
    return await request.services.shares.shared_with(request.caller, cursor, limit)
