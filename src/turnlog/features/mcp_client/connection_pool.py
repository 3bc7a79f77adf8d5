"""Keeps the links of a running server: one for each shared credential, and one for each user of a personal one."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import anyio

from turnlog.core.identity.caller import Caller
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.mcp_client.connection import Link
from turnlog.features.mcp_client.listing import Listing, RemoteHandler, RemoteTool
from turnlog.features.mcp_client.server_entry import ServerEntry

if TYPE_CHECKING:
    from turnlog.features.mcp_client.sdk.connector import Dialer

MAX_USERS = 500
IDLE_S = 3600


@dataclass(slots=True)
class _Seat:
    """What one user has; or, with no personal server, what all have."""

    links: dict[str, Link] = field(default_factory=dict)
    listings: list[Listing] = field(default_factory=list)
    specs: Sequence[ToolSpec] = ()
    used_at: float = 0.0


class ConnectionPool:
    def __init__(
        self, entries: Sequence[ServerEntry], handler_for: Callable[[Link, RemoteTool], RemoteHandler]
    ) -> None:
        self._entries, self._handler_for = {entry.name: entry for entry in entries}, handler_for
        self._seats: OrderedDict[tuple[str, str] | None, _Seat] = OrderedDict()
        self._unstarted: asyncio.Queue[Link | None] = asyncio.Queue()
        self._shared = {entry.name: self._new_link(entry, None) for entry in entries if not entry.is_personal}

    async def run(self, dialer: "Dialer") -> None:
        """Until `stop`. By then every connection is closed, and every process that it started has ended."""
        async with anyio.create_task_group() as tasks:
            while link := await self._unstarted.get():
                tasks.start_soon(link.keep, dialer, tasks)
            tasks.cancel_scope.cancel()

    def stop(self) -> None:
        self._unstarted.put_nowait(None)

    def links(self, caller: Caller) -> dict[str, Link]:
        self._make_personal()
        seat = self._seat(caller)
        for name, entry in self._entries.items():
            if entry.is_personal and name not in seat.links:
                seat.links[name] = self._new_link(entry, caller)
        return {name: self._shared.get(name) or seat.links[name] for name in self._entries}

    def specs(self, caller: Caller) -> Sequence[ToolSpec]:
        """The very same sequence, until a listing changes."""
        listings, seat = [link.listing for link in self.links(caller).values()], self._seat(caller)
        if listings != seat.listings:
            seat.listings, seat.specs = listings, [spec for listing in listings for spec in listing.specs.values()]
        return seat.specs

    def signed_in_to(self) -> list[ServerEntry]:
        """The servers that users sign in to, as far as that is known."""
        self._make_personal()
        return [entry for entry in self._entries.values() if entry.auth == "oauth"]

    def every_link_to(self, name: str) -> list[Link]:
        holders = [self._shared, *(seat.links for seat in self._seats.values())]
        return [links[name] for links in holders if name in links]

    def _make_personal(self) -> None:
        """Other clients need no setting for a server that asks for a sign-in, so `mcp.json` does not say.

        One that has let us in before is having a bad moment.
        """
        for name in [
            name for name, link in self._shared.items() if link.state == "needs_sign_in" and not link.protocol_version
        ]:
            self._shared.pop(name).close()
            self._entries[name] = replace(self._entries[name], auth="oauth")

    def _seat(self, caller: Caller) -> _Seat:
        key = None if len(self._shared) == len(self._entries) else (caller.org_id, caller.user_id)
        seat = self._seats.setdefault(key, _Seat())
        seat.used_at = time.monotonic()
        self._seats.move_to_end(key)
        while len(self._seats) > MAX_USERS or next(iter(self._seats.values())).used_at < seat.used_at - IDLE_S:
            for link in self._seats.popitem(last=False)[1].links.values():
                link.close()
        return seat

    def _new_link(self, entry: ServerEntry, user: Caller | None) -> Link:
        self._unstarted.put_nowait(link := Link(entry, user, self._handler_for))
        return link
