"""HTTP routes with which a user lists and deletes their memories."""

from turnlog.core.errors import ResourceNotFound
from turnlog.core.identifiers import require_valid_id
from turnlog.core.identity.caller import require
from turnlog.core.identity.rights import CHAT
from turnlog.features.memory import store as memories
from turnlog.features.memory.store import MemoryList
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import authenticated_router

router = authenticated_router("memories")


@router.get("/memories")
async def list_memories(request: AuthenticatedRequest) -> MemoryList:
    """List what the model has remembered about the caller, newest first."""
    return MemoryList(memories=await request.services.store.read(memories.list_for, request.caller))


@router.delete("/memories/{memory_id}", status_code=204)
async def forget_memory(request: AuthenticatedRequest, memory_id: str) -> None:
    """Delete one of the caller's memories."""
    require(request.caller, CHAT)
    if not await request.services.store.write(memories.remove, request.caller, require_valid_id("memory", memory_id)):
        raise ResourceNotFound("memory", memory_id)
