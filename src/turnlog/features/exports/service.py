"""The service that exports a thread to an importable file, and imports such a file."""

import asyncio
import tempfile
from base64 import b64encode
from collections.abc import AsyncIterator
from contextlib import suppress

from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.hooks import Hooks
from turnlog.core.identity.caller import Caller, require
from turnlog.core.identity.rights import CHAT, SEE_TOOL_DETAILS
from turnlog.core.log.turn_config import ANY_IDENTITY
from turnlog.core.schemas.sharing import OWN, OwnerFilter
from turnlog.core.schemas.threads import Thread
from turnlog.core.store import history, pages, step_links, threads
from turnlog.core.store.calls import call_history
from turnlog.core.store.content import attachments
from turnlog.core.store.row_types import ThreadRow
from turnlog.core.store.sql import Tx
from turnlog.core.store.store import Store
from turnlog.core.threads.thread_access import ThreadAccess
from turnlog.core.threads.turns import check_thread_id
from turnlog.core.threads.visibility import VisibilityFilter
from turnlog.core.tools.redaction import MASK
from turnlog.core.tools.resolver import ToolResolver
from turnlog.core.tools.spec import BadArguments
from turnlog.features.exports import file_format
from turnlog.features.exports.file_format import (
    ArtifactRecord,
    EndRecord,
    EventRecord,
    FileRecord,
    Record,
    ThreadRecord,
)
from turnlog.util.json_text import JsonObject, decode, encode
from turnlog.util.units import KIB

# Each chunk costs a write to the socket.
CHUNK_BYTES = 64 * KIB


class ThreadFileService:
    def __init__(self, store: Store, resolver: ToolResolver, hooks: Hooks) -> None:
        self._hooks = hooks
        self._store, self._resolver, self._thread_access = store, resolver, ThreadAccess(store)
        # An import ends with a long read. Several at once would leave no slot for the reads of turns.
        self._storing = asyncio.Lock()

    async def export(
        self, caller: Caller, thread_id: str, owner_filter: OwnerFilter = OWN
    ) -> tuple[str, AsyncIterator[bytes]]:
        """The thread's title, and its export."""
        row = await self._thread_access.thread(caller, thread_id, owner_filter, "export")
        family = await self._store.read_in_thread(_with_steps, row)
        if busy := next((thread.active_turn_id for _, thread in family if thread.active_turn_id), None):
            raise Problem(409, "thread_busy", f"Turn {busy} has not ended. Wait, cancel it, or export as `json`.")
        # A hash would let anyone else test guesses at arguments that they cannot see.
        is_owner = (row.org_id, row.user_id) == (caller.org_id, caller.user_id)
        for thread_key, _ in family:
            await self._store.read_in_thread(history.require_undamaged, thread_key)
        lines = self._lines(family, VisibilityFilter.of(caller), is_owner and SEE_TOOL_DETAILS in caller.rights)
        return family[0][1].title, lines

    async def import_(self, caller: Caller, thread_id: str, body: AsyncIterator[bytes]) -> Thread:
        from turnlog.features.exports.import_check import ImportChecker
        from turnlog.features.exports.importer import store_thread

        require(caller, CHAT)
        check_thread_id(thread_id)
        self._store.quota.require()
        with tempfile.TemporaryFile() as file, tempfile.TemporaryFile() as checked:
            async for piece in body:
                await asyncio.to_thread(file.write, piece)
            file.seek(0)
            if self._hooks.names:
                reader = file_format.ThreadFileReader(file, self._store.limits)
                await ImportChecker(self._hooks, caller, thread_id).copy(reader, checked)
            source = checked if self._hooks.names else file
            async with self._storing:
                return await store_thread(self._store, caller, thread_id, source, self._identify)

    def _identify(self, tool: str, arguments: JsonObject) -> str:
        """Compute a call's identity if the file has none. That needs the tool's schema, which this server may lack."""
        spec = self._resolver.declared.specs.get(tool)
        if spec and MASK not in encode(arguments).decode():
            with suppress(BadArguments):
                return spec.identify(spec.check(arguments))
        return ANY_IDENTITY

    async def _lines(
        self, family: list[tuple[int, Thread]], visibility: VisibilityFilter, with_identities: bool
    ) -> AsyncIterator[bytes]:
        count, chunk = 0, bytearray(file_format.HEADER)
        async for record in self._records(family, visibility, with_identities):
            count += 1
            chunk += file_format.line_of(record)
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk) + file_format.line_of(EndRecord(records=count))

    async def _records(
        self, family: list[tuple[int, Thread]], visibility: VisibilityFilter, with_identities: bool
    ) -> AsyncIterator[Record]:
        files_written: set[str] = set()
        for thread_key, thread in family:
            yield ThreadRecord(thread_id=thread.thread_id, title=thread.title, metadata=thread.metadata)
            artifacts_written: set[str] = set()
            identities = (
                await self._store.read_in_thread(call_history.identities_by_seq, thread_key) if with_identities else {}
            )
            async for event in self._events(thread_key, thread, visibility):
                for file in event.data.get("attachments", ()):
                    if (file_id := file["attachment_id"]) not in files_written:
                        files_written.add(file_id)
                        yield await self._store.read_in_thread(_file_record, file_id, file["name"])
                if (artifact_id := event.data.get("artifact_id")) and artifact_id not in artifacts_written:
                    artifacts_written.add(artifact_id)
                    content = await self._store.read_in_thread(visibility.artifact, thread_key, artifact_id)
                    yield ArtifactRecord(artifact_id=artifact_id, content=decode(content))
                yield (
                    event.model_copy(update={"identities": identities[event.seq]}) if event.seq in identities else event
                )

    async def _events(
        self, thread_key: int, thread: Thread, visibility: VisibilityFilter
    ) -> AsyncIterator[EventRecord]:
        after = 0
        while after < thread.tip:
            page = await self._store.read_in_thread(pages.read_untruncated, thread_key, after)
            if not page:
                raise ResourceNotFound("thread", thread.thread_id)
            for event in page[: thread.tip - after]:
                yield EventRecord.model_validate(event | {"data": visibility.data(event["type"], event["data"])})
            after = page[-1]["seq"]


def _file_record(tx: Tx, attachment_id: str, name: str) -> FileRecord:
    content, described = b64encode(attachments.content_of(tx, attachment_id)).decode(), None
    if version := attachments.version_of(tx, attachment_id):
        converted = b64encode(version.content).decode()
        described = file_format.VersionRecord(base64=converted, encoding=version.encoding, pages=version.pages)
    return FileRecord(attachment_id=attachment_id, name=name, base64=content, version=described)


def _with_steps(tx: Tx, chat: ThreadRow) -> list[tuple[int, Thread]]:
    keys = [chat.thread_key, *step_links.descendants(tx, chat.thread_key)]
    return [(key, threads.describe_by_key(tx, key)) for key in keys]
