"""Exporting a thread to a file that can be imported, and importing one."""

import asyncio
import tempfile
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import suppress

from turnlog.domain.caller import Caller
from turnlog.domain.errors import NotFound, Problem
from turnlog.domain.jsontext import JsonObject, decode, encode
from turnlog.domain.resources import Thread
from turnlog.domain.rights import CHAT, SEE_TOOL_DETAILS
from turnlog.domain.sharing import OWN, Whose
from turnlog.log import thread_file
from turnlog.log.commands import ANY_IDENTITY
from turnlog.log.thread_file import ArtifactRecord, EndRecord, EventRecord, FileRecord, Record, ThreadRecord
from turnlog.services.access import require
from turnlog.services.reach import Reach
from turnlog.services.turns import check_thread_id
from turnlog.services.visibility import Sight
from turnlog.store import history, step_links, threads
from turnlog.store.calls import claims
from turnlog.store.privacy import takeout
from turnlog.store.rows import ThreadRow
from turnlog.store.sql import Tx
from turnlog.store.store import Store
from turnlog.tools.redaction import MASK
from turnlog.tools.sources import Directory
from turnlog.tools.spec import BadArguments


class ThreadFiles:
    def __init__(self, store: Store, directory: Directory) -> None:
        self._store, self._directory, self._reach = store, directory, Reach(store)
        # SQLite has one writer, and other writes are to wait for one import at most.
        self._storing = asyncio.Lock()

    async def export(self, caller: Caller, thread_id: str, whose: Whose = OWN) -> AsyncIterator[bytes]:
        row = await self._reach.thread(caller, thread_id, whose, "export")
        family = await self._store.read_bulky(_with_steps, row)
        if busy := next((thread.active_turn_id for _, thread in family if thread.active_turn_id), None):
            raise Problem(409, "thread_busy", f"Turn {busy} has not ended. Wait, cancel it, or export as `json`.")
        # A hash would let anyone else test guesses at arguments that they cannot see.
        is_owner = (row.org_id, row.user_id) == (caller.org_id, caller.user_id)
        for thread_key, _ in family:
            await self._store.read_bulky(history.require_undamaged, thread_key)
        return self._lines(family, Sight.of(caller), is_owner and SEE_TOOL_DETAILS in caller.rights)

    async def import_(self, caller: Caller, thread_id: str, body: AsyncIterator[bytes]) -> Thread:
        from turnlog.store import imports

        require(caller, CHAT)
        check_thread_id(thread_id)
        self._store.room.require()
        with tempfile.TemporaryFile() as file:
            async for piece in body:
                await asyncio.to_thread(file.write, piece)
            file.seek(0)
            reader = thread_file.Reader(file, self._store.limits)
            async with self._storing:
                return await self._store.write_bulky(imports.store_thread, caller, thread_id, reader, self._identify)

    def _identify(self, tool: str, arguments: JsonObject) -> str:
        """For a file that has no identities. That of another server's tool depends on a schema that we may lack."""
        spec = self._directory.declared.specs.get(tool)
        if spec and MASK not in encode(arguments).decode():
            with suppress(BadArguments):
                return spec.identify(spec.check(arguments))
        return ANY_IDENTITY

    async def _lines(
        self, family: list[tuple[int, Thread]], sight: Sight, with_identities: bool
    ) -> AsyncIterator[bytes]:
        yield thread_file.HEADER
        count = 0
        async for record in self._records(family, sight, with_identities):
            count += 1
            yield thread_file.line_of(record)
        yield thread_file.line_of(EndRecord(records=count))

    async def _records(
        self, family: list[tuple[int, Thread]], sight: Sight, with_identities: bool
    ) -> AsyncIterator[Record]:
        files_written: set[str] = set()
        for thread_key, thread in family:
            yield ThreadRecord(thread_id=thread.thread_id, title=thread.title, metadata=thread.metadata)
            artifacts_written: set[str] = set()
            identities = await self._store.read_bulky(claims.identities_by_seq, thread_key) if with_identities else {}
            async for event in self._events(thread_key, thread, sight):
                for file in event.data.get("attachments", ()):
                    if _is_new(file_id := file["attachment_id"], files_written):
                        content = await self._store.read_bulky(takeout.file, file_id)
                        yield FileRecord(attachment_id=file_id, name=file["name"], base64=b64encode(content).decode())
                if (artifact_id := event.data.get("artifact_id")) and _is_new(artifact_id, artifacts_written):
                    content = await self._store.read_bulky(sight.artifact, thread_key, artifact_id)
                    yield ArtifactRecord(artifact_id=artifact_id, content=decode(content))
                yield event.model_copy(update={"identities": identities.get(event.seq, {})})

    async def _events(self, thread_key: int, thread: Thread, sight: Sight) -> AsyncIterator[EventRecord]:
        after = 0
        while after < thread.tip:
            page = await self._store.read_bulky(takeout.whole_events, thread_key, after)
            if not page:
                raise NotFound("thread", thread.thread_id)
            for event in page[: thread.tip - after]:
                yield EventRecord.model_validate(event | {"data": sight.data(event["type"], event["data"])})
            after = page[-1]["seq"]


def _is_new(name: str, seen: set[str]) -> bool:
    is_new = name not in seen
    seen.add(name)
    return is_new


def _with_steps(tx: Tx, chat: ThreadRow) -> list[tuple[int, Thread]]:
    keys = [chat.thread_key, *step_links.descendants(tx, chat.thread_key)]
    return [(key, threads.describe_by_key(tx, key)) for key in keys]
