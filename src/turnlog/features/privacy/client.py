"""The Python client for data export and erasure: `client.privacy`."""

from typing import BinaryIO, Unpack

from turnlog.client.resources import OwnerOptions, ResourceClient
from turnlog.client.transport import read_as, route, user_route
from turnlog.features.privacy.schemas import EventErasure


class PrivacyClient(ResourceClient):
    """Export and erase users' data. The operator can pass `org_id` to act in another organisation."""

    async def export(self, user_id: str, into: BinaryIO, *, org_id: str | None = None) -> None:
        """Write a ZIP archive of a user's data to a file. The id `me` means yourself."""
        await self._transport.download_into(into, user_route(user_id, "export"), {"org_id": org_id})

    async def erase_user(self, user_id: str, *, org_id: str | None = None) -> None:
        """Offboard a user and delete all their data. Ledger rows are kept under a pseudonym."""
        await self._transport.request("DELETE", user_route(user_id), query={"org_id": org_id})

    async def erase_event(self, thread_id: str, seq: int, **owner_filter: Unpack[OwnerOptions]) -> EventErasure:
        """Erase an event's content and the server's copies of it. An admin names the thread's user in `owner`."""
        path = route("threads", thread_id, "events", str(seq), "erase")
        return read_as(EventErasure, await self._transport.request("POST", path, query=owner_filter))
