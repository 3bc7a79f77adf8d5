"""What the archive of one user holds, as `docs/privacy.md` describes it. It shows what its reader's rights show."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from turnlog.domain.caller import Caller
from turnlog.domain.errors import Damaged, NotFound
from turnlog.domain.ids import now_ms, rfc3339
from turnlog.domain.jsontext import JsonObject, encode
from turnlog.domain.rights import SEE_COST
from turnlog.services.visibility import Sight
from turnlog.services.zipstream import Member
from turnlog.store.content import origins
from turnlog.store.privacy import takeout
from turnlog.store.sql import Tx
from turnlog.store.store import Store

FORMAT = 1
MAX_NAME_CHARS = 60


class Takeout:
    """No snapshot is held, since a slow download would hold it for long. What is deleted meanwhile is left out."""

    def __init__(self, store: Store, user: Caller, sight: Sight) -> None:
        self._store, self._user, self._sight = store, user, sight
        self._damaged: list[JsonObject] = []

    async def members(self, profile: JsonObject) -> AsyncIterator[Member]:
        about = {"format": FORMAT, "exported_at": rfc3339(now_ms()), "withheld": sorted(self._sight.lacks)}
        yield "manifest.json", _once(encode(about | {"user": profile}))
        for name, listing in takeout.RECORDS.items():
            yield f"{name}.jsonl", (_lines(map(self._record, page)) async for page in self._pages(listing))
        number = 0
        async for thread in self._rows(takeout.THREADS):
            number += 1
            async for member in self._thread(f"threads/{number}-{_file_name(thread['thread_id'])}", thread):
                yield member
        async for attachment in self._rows(takeout.ATTACHMENTS):
            attachment_id = attachment["attachment_id"]
            with self._unless_unreadable(f"attachments/{attachment_id}"):
                content = await self._store.read_bulky(self._file, attachment_id)
                yield f"attachments/{attachment_id}.json", _once(encode(attachment))
                yield f"attachments/{attachment_id}/{_file_name(attachment['name'])}", _once(content)
        if self._damaged:
            yield "damaged.jsonl", _once(_lines(self._damaged))

    @contextmanager
    def _unless_unreadable(self, path: str) -> Iterator[None]:
        """Damage in one place must not keep a user from the rest of their data."""
        try:
            yield
        except NotFound:
            pass
        except Damaged as error:
            self._damaged.append({"path": path, "left_out": error.what})

    async def _thread(self, folder: str, thread: JsonObject) -> AsyncIterator[Member]:
        thread_key, artifact_ids = thread.pop("thread_key"), list[str]()
        shares = [share async for share in self._rows(takeout.SHARES, thread_key=thread_key)]
        yield f"{folder}/thread.json", _once(encode(thread | {"shares": shares}))
        yield f"{folder}/events.jsonl", self._events(folder, thread_key, thread["tip"], artifact_ids)
        for artifact_id in dict.fromkeys(artifact_ids):
            with self._unless_unreadable(f"{folder}/artifacts/{artifact_id}.json"):
                content = await self._store.read_bulky(self._sight.artifact, thread_key, artifact_id)
                yield f"{folder}/artifacts/{artifact_id}.json", _once(content)

    async def _events(self, folder: str, thread_key: int, tip: int, artifact_ids: list[str]) -> AsyncIterator[bytes]:
        """Adds the artifacts that they name to `artifact_ids`."""
        after = 0
        while after < tip:
            try:
                events = await self._store.read_bulky(takeout.whole_events, thread_key, after)
            except Damaged as error:
                self._damaged.append({"path": f"{folder}/events.jsonl", "left_out": error.what})
                after += 1
                continue
            if not events:
                return
            events = [event for event in events if event["seq"] <= tip]
            artifact_ids += filter(None, (event["data"].get("artifact_id") for event in events))
            yield _lines(event | {"data": self._sight.data(event["type"], event["data"])} for event in events)
            after = events[-1]["seq"]

    def _file(self, tx: Tx, attachment_id: str) -> bytes:
        threads = origins.threads_with(tx, attachment_id) if self._sight.lacks else []
        if threads and not any(self._sight.includes_file(tx, thread.thread_key, attachment_id) for thread in threads):
            raise NotFound("attachment", attachment_id)
        return takeout.file(tx, attachment_id)

    def _record(self, row: JsonObject) -> JsonObject:
        return row | {"cost_nano_usd": None} if "cost_nano_usd" in row and SEE_COST in self._sight.lacks else row

    async def _pages(self, listing: takeout.Listing, **scope: Any) -> AsyncIterator[list[JsonObject]]:
        after = listing.start
        while True:
            rows, after = await self._store.read_bulky(listing.page, self._user, after, **scope)
            yield rows
            if len(rows) < takeout.ROWS_AT_ONCE:
                return

    async def _rows(self, listing: takeout.Listing, **scope: Any) -> AsyncIterator[JsonObject]:
        async for page in self._pages(listing, **scope):
            for row in page:
                yield row


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


def _lines(rows: Iterable[JsonObject]) -> bytes:
    return b"".join(encode(row) + b"\n" for row in rows)


def _file_name(name: str) -> str:
    """One that every system can unpack, and that leads nowhere else."""
    return re.sub(r"[^\w.-]", "_", name)[-MAX_NAME_CHARS:].strip(".") or "_"
