"""A user can see and delete what is remembered of them."""

from turnlog.core.errors import NotFound
from turnlog.core.identifiers import require_valid_id
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import CHAT
from turnlog.core.store.store import Store
from turnlog.features.memory import store as memories
from turnlog.features.memory.schemas import MemoryList


class Memories:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def list(self, caller: Caller) -> MemoryList:
        return MemoryList(memories=await self._store.read(memories.all_of, caller))

    async def forget(self, caller: Caller, memory_id: str) -> None:
        require(caller, CHAT)
        if not await self._store.write(memories.remove, caller, require_valid_id("memory", memory_id)):
            raise NotFound("memory", memory_id)
