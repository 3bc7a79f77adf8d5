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
    return await request.services.shares.readers(request.caller, thread_id)


@router.put("/threads/{thread_id}/shares")
async def replace_readers(request: AuthenticatedRequest, thread_id: str, body: NewReaders) -> Readers:
    """Say who may read the thread, in place of those who could. `{}` shares it with nobody."""
    return await request.services.shares.replace(request.caller, thread_id, Readers(**dict(body)))


@router.get("/shared")
async def list_shared(request: AuthenticatedRequest, cursor: str | None = None, limit: Limit = 50) -> OwnedThreadPage:
    """Others' threads that the caller may read, the one with the newest message first. Read one with `?owner=`."""
    return await request.services.shares.shared_with(request.caller, cursor, limit)
