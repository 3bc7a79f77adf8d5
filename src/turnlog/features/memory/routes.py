"""HTTP routes with which a user lists and deletes their memories."""

from turnlog.features.memory.schemas import MemoryList
from turnlog.features.memory.service import Memories
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import authenticated_router

router = authenticated_router("memories")


@router.get("/memories")
async def list_memories(request: AuthenticatedRequest) -> MemoryList:
    """List what the model has remembered about the caller, newest first."""
    return await request.services.get(Memories).list(request.caller)


@router.delete("/memories/{memory_id}", status_code=204)
async def forget_memory(request: AuthenticatedRequest, memory_id: str) -> None:
    """Delete one of the caller's memories."""
    await request.services.get(Memories).forget(request.caller, memory_id)
