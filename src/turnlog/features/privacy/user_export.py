"""Exports all of one user's data as a streamed ZIP archive.

It reads a bounded page at a time, and includes only what the reader's rights allow.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from io import RawIOBase
from typing import Any, get_args
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from sqlalchemy import false

from turnlog.core.errors import ResourceNotFound, StoreDamaged
from turnlog.core.identity.caller import Caller
from turnlog.core.identity.rights import SEE_COST
from turnlog.core.schemas.tools import ConnectionState
from turnlog.core.store import extension, pages, tables
from turnlog.core.store.content import attachments, origins
from turnlog.core.store.extension import ExportQuery
from turnlog.core.store.sql import Tx, matching, sql_literal
from turnlog.core.store.store import Store
from turnlog.core.threads.visibility import VisibilityFilter
from turnlog.util.json_text import JsonObject, encode
from turnlog.util.timestamps import now_ms, rfc3339

FORMAT = 1
MAX_NAME_CHARS = 60


#: A name, and the content in pieces.
Member = tuple[str, AsyncIterable[bytes]]


THREADS = ExportQuery(
    (tables.threads.c.thread_key,),
    "thread_key thread_id thread_class title metadata profile tip created_ms updated_ms",
    matching(tables.threads, "org_id", "user_id"),
    tables.threads.c.closed == false(),
)
ATTACHMENTS = ExportQuery((tables.attachments.c.attachment_id,), "attachment_id name media_type size")
#: Takes a `thread_key`.
SHARES = ExportQuery(
    (tables.shares.c.created_ms, tables.shares.c.reader_id),
    "reader_id created_ms",
    matching(tables.shares, "thread_key"),
)
#: Each listing becomes one file of the archive.
RECORDS = {
    "jobs": ExportQuery((tables.jobs.c.job_id,), "job_id provider vendor_id state tool turn_id created_ms"),
    "connections": ExportQuery(
        (tables.connections.c.connection_id,),
        "connection_id provider label state updated_ms",
        matching(tables.connections, "org_id", "user_id"),
        tables.connections.c.state.in_([sql_literal(state) for state in get_args(ConnectionState)]),
    ),
    "tokens": ExportQuery((tables.tokens.c.token_id,), "token_id kind name scopes created_ms expires_ms"),
    "charges": ExportQuery(
        tuple(tables.charges.c["time_ms", "root_turn_id", "charge_id"]),
        "time_ms root_turn_id charge_id kind name purpose outcome input_tokens cached_tokens output_tokens "
        "reasoning_tokens cost_nano_usd estimated",
    ),
    "counts": ExportQuery(
        tuple(tables.counts.c["effect", "tool", "time_ms", "call_id"]), "time_ms turn_id call_id tool effect"
    ),
    "amounts": ExportQuery(
        tuple(tables.amounts.c["time_ms", "call_id", "total_key"]), "time_ms turn_id call_id total_key tool amount"
    ),
    "deleted_calls": ExportQuery(tuple(tables.deleted_calls.c["day", "thread_key", "turn_id"]), "from_ms until_ms"),
    "audit": ExportQuery((tables.audit.c.entry_id,), "entry_id time_ms action detail"),
}


class UserArchive:
    """The files of one user's export. It holds no snapshot, which a slow download would keep open for too long.

    Data that is deleted during the download is left out.
    """

    def __init__(self, store: Store, user: Caller, visibility: VisibilityFilter) -> None:
        self._store, self._user, self._visibility = store, user, visibility
        self._damaged: list[JsonObject] = []

    async def members(self, profile: JsonObject) -> AsyncIterator[Member]:
        about = {"format": FORMAT, "exported_at": rfc3339(now_ms()), "withheld": sorted(self._visibility.lacks)}
        yield "manifest.json", _once(encode(about | {"user": profile}))
        of_features = (export for extension in self._store.extensions for export in extension.exports.items())
        for name, listing in (*RECORDS.items(), *of_features):
            yield f"{name}.jsonl", (_lines(map(self._record, page)) async for page in self._pages(listing))
        number = 0
        async for thread in self._rows(THREADS):
            number += 1
            async for member in self._thread(f"threads/{number}-{_file_name(thread['thread_id'])}", thread):
                yield member
        async for attachment in self._rows(ATTACHMENTS):
            attachment_id = attachment["attachment_id"]
            with self._unless_unreadable(f"attachments/{attachment_id}"):
                content = await self._store.read_in_thread(self._file, attachment_id)
                yield f"attachments/{attachment_id}.json", _once(encode(attachment))
                yield f"attachments/{attachment_id}/{_file_name(attachment['name'])}", _once(content)
        if self._damaged:
            yield "damaged.jsonl", _once(_lines(self._damaged))

    @contextmanager
    def _unless_unreadable(self, path: str) -> Iterator[None]:
        """Damage in one place must not keep a user from the rest of their data."""
        try:
            yield
        except ResourceNotFound:
            pass
        except StoreDamaged as error:
            self._damaged.append({"path": path, "left_out": error.what})

    async def _thread(self, folder: str, thread: JsonObject) -> AsyncIterator[Member]:
        thread_key, artifact_ids = thread.pop("thread_key"), list[str]()
        shares = [share async for share in self._rows(SHARES, thread_key=thread_key)]
        yield f"{folder}/thread.json", _once(encode(thread | {"shares": shares}))
        yield f"{folder}/events.jsonl", self._events(folder, thread_key, thread["tip"], artifact_ids)
        for artifact_id in dict.fromkeys(artifact_ids):
            with self._unless_unreadable(f"{folder}/artifacts/{artifact_id}.json"):
                content = await self._store.read_in_thread(self._visibility.artifact, thread_key, artifact_id)
                yield f"{folder}/artifacts/{artifact_id}.json", _once(content)

    async def _events(self, folder: str, thread_key: int, tip: int, artifact_ids: list[str]) -> AsyncIterator[bytes]:
        """Adds the artifacts that they name to `artifact_ids`."""
        after = 0
        while after < tip:
            try:
                events = await self._store.read_in_thread(pages.read_untruncated, thread_key, after)
            except StoreDamaged as error:
                self._damaged.append({"path": f"{folder}/events.jsonl", "left_out": error.what})
                after += 1
                continue
            if not events:
                return
            events = [event for event in events if event["seq"] <= tip]
            artifact_ids += filter(None, (event["data"].get("artifact_id") for event in events))
            yield _lines(event | {"data": self._visibility.data(event["type"], event["data"])} for event in events)
            after = events[-1]["seq"]

    def _file(self, tx: Tx, attachment_id: str) -> bytes:
        """An attachment's content, if the reader may see it."""
        threads = origins.threads_with(tx, attachment_id) if self._visibility.lacks else []
        visible = (self._visibility.includes_file(tx, thread.thread_key, attachment_id) for thread in threads)
        if threads and not any(visible):
            raise ResourceNotFound("attachment", attachment_id)
        return attachments.content_of(tx, attachment_id)

    def _record(self, row: JsonObject) -> JsonObject:
        return row | {"cost_nano_usd": None} if "cost_nano_usd" in row and SEE_COST in self._visibility.lacks else row

    async def _pages(self, listing: extension.ExportQuery, **scope: Any) -> AsyncIterator[list[JsonObject]]:
        after = listing.start
        while True:
            rows, after = await self._store.read_in_thread(listing.page, self._user, after, **scope)
            yield rows
            if len(rows) < extension.PAGE_ROWS:
                return

    async def _rows(self, listing: extension.ExportQuery, **scope: Any) -> AsyncIterator[JsonObject]:
        async for page in self._pages(listing, **scope):
            for row in page:
                yield row


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


def _lines(rows: Iterable[JsonObject]) -> bytes:
    return b"".join(encode(row) + b"\n" for row in rows)


def _file_name(name: str) -> str:
    """A file name that is valid on every system and cannot leave its folder."""
    return re.sub(r"[^\w.-]", "_", name)[-MAX_NAME_CHARS:].strip(".") or "_"


class _StreamBuffer(RawIOBase):
    """A write buffer that cannot seek, so `zipfile` never rewrites bytes that were already sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


async def zipped(members: AsyncIterable[Member]) -> AsyncIterator[bytes]:
    """Stream a ZIP archive. An interrupted one has no central directory, so no tool mistakes it for complete."""
    buffer = _StreamBuffer()
    with ZipFile(buffer, "w") as archive:
        async for name, pieces in members:
            info = ZipInfo(name, time.gmtime()[:6])
            info.compress_type = ZIP_DEFLATED
            with archive.open(info, "w", force_zip64=True) as member:
                async for piece in pieces:
                    await asyncio.to_thread(member.write, piece)
                    yield buffer.take()
    yield buffer.take()
