"""Sharing threads, and naming another user's."""

from collections.abc import Iterable
from typing import TypedDict

from turnlog.client.transport import Transport, read_as, route
from turnlog.core.schemas.sharing import OwnedThreadPage, Readers


class OfAnother(TypedDict, total=False):
    #: The user whose it is, if they have shared it or you are the operator.
    owner: str | None
    #: For the operator: the organisation, if not their own.
    org: str | None


class Shares:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(self, *, limit: int | None = None, cursor: str | None = None) -> OwnedThreadPage:
        """A page of the threads that others share with you, newest first. Read one with its `owner`."""
        query = {"limit": limit, "cursor": cursor}
        return read_as(OwnedThreadPage, await self._transport.request("GET", route("shared"), query=query))

    async def readers(self, thread_id: str) -> Readers:
        return read_as(Readers, await self._transport.request("GET", route("threads", thread_id, "shares")))

    async def replace(self, thread_id: str, user_ids: Iterable[str] = (), *, organisation: bool = False) -> Readers:
        """Say who may read the thread, in place of those who could. With neither, nobody may."""
        if isinstance(user_ids, str):
            raise TypeError("`user_ids` is a list of ids, not one id.")
        path, body = route("threads", thread_id, "shares"), {"user_ids": [*user_ids], "organisation": organisation}
        return read_as(Readers, await self._transport.request("PUT", path, body=body))
