"""Ends a stream, or the wait for a body, when its access ends or changes, whichever process made the change.

MERGED: Holds a response that takes its time to the access that it began with."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from fastapi import Response
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnlog.core.errors import Problem
from turnlog.core.identity.caller import Access
from turnlog.core.store.identity import access as changes
from turnlog.core.store.store import Store
from turnlog.server.errors import problem_response
from turnlog.util.ids import now_ms

CLOSE_TIMEOUT_S = 1.0


class AccessEnded(Problem):
    def __init__(self) -> None:
        super().__init__(401, "access_changed", "Your token or your rights have changed. Repeat the request.")


@dataclass(slots=True, eq=False)
class _Watched:
    access: Access
    cutoff: asyncio.Timeout
    revision: int | None
    #: The count of changes when it was last found to stand.
    checked_at: int | None = None


class AccessWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watched: set[_Watched] = set()

    @asynccontextmanager
    async def during(self, access: Access) -> AsyncIterator[None]:
        """Cancels its body, and raises AccessEnded."""
        cutoff = asyncio.timeout(None if access.expires_ms is None else (access.expires_ms - now_ms()) / 1000)
        watched = _Watched(access, cutoff, access.revision)
        try:
            async with cutoff:
                self._watched.add(watched)
                yield
        except TimeoutError:
            if cutoff.expired():
                raise AccessEnded from None
            raise
        finally:
            self._watched.discard(watched)

    async def end_outdated(self) -> None:
        if not self._watched:
            return
        self._end_expired()
        count = await self._store.read(changes.count)
        if not (due := [watched for watched in self._watched if watched.checked_at != count]):
            return
        revisions = await self._store.read_in_thread(changes.revisions, {watched.access for watched in due})
        for watched in self._watched.intersection(due):
            revision = revisions[watched.access]
            if revision is not None and watched.revision in (None, revision):
                watched.revision, watched.checked_at = revision, count
            elif not watched.cutoff.expired():
                watched.cutoff.reschedule(0)

    def _end_expired(self) -> None:
        """A cutoff's own timer does not follow a clock that jumps ahead."""
        now = now_ms()
        for watched in self._watched:
            if (watched.access.expires_ms or now) < now and not watched.cutoff.expired():
                watched.cutoff.reschedule(0)


class Watched(Response):
    def __init__(self, respond: ASGIApp, watch: AccessWatch, access: Access) -> None:
        self._respond, self._watch, self._access = respond, watch, access
        self._content_type: str | None = None
        self._has_ended = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_and_note(message: Message) -> None:
            await send(message)
            if message["type"] == "http.response.start":
                self._content_type = Headers(raw=message["headers"]).get("content-type", "")
            else:
                self._has_ended = not message.get("more_body")

        try:
            async with self._watch.during(self._access):
                await self._respond(scope, receive, send_and_note)
        except AccessEnded:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT_S):
                    await self._end(scope, receive, send)

    async def _end(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A download is left unended, which breaks its connection: half of one must not pass for the whole."""
        if self._content_type is None:
            await problem_response(AccessEnded())(scope, receive, send)
        elif self._content_type.startswith("text/event-stream") and not self._has_ended:
            await send({"type": "http.response.body", "body": b""})
