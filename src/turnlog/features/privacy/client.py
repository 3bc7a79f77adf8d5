"""Exporting and erasing what users stored. `org_id` is for the operator, and names another organisation."""

from typing import BinaryIO, Unpack

from turnlog.client.sharing import OfAnother
from turnlog.client.transport import Transport, read_as, route, user_route
from turnlog.features.privacy.schemas import EventErasure


class Privacy:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def export(self, user_id: str, into: BinaryIO, *, org_id: str | None = None) -> None:
        """Write the user's ZIP archive to a file. `me` is oneself."""
        await self._transport.download_into(into, user_route(user_id, "export"), {"org_id": org_id})

    async def erase_user(self, user_id: str, *, org_id: str | None = None) -> None:
        await self._transport.request("DELETE", user_route(user_id), query={"org_id": org_id})

    async def erase_event(self, thread_id: str, seq: int, **owner_filter: Unpack[OfAnother]) -> EventErasure:
        """An admin names the thread's user in `owner`."""
        path = route("threads", thread_id, "events", str(seq), "erase")
        return read_as(EventErasure, await self._transport.request("POST", path, query=owner_filter))
