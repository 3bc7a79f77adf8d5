"""The service for deleting threads.

Success means that all data is gone. Any other outcome is a 503, and repeating the request continues the deletion.
"""

from collections.abc import Callable, Iterable, Sequence

from turnlog.core.errors import Problem
from turnlog.core.identifiers import require_valid_id
from turnlog.core.identity.caller import Caller, require
from turnlog.core.store import copies, deleted_calls, deletion, turns
from turnlog.core.store.follow import wait_for_end
from turnlog.core.store.search import index as search_index
from turnlog.core.store.store import Store
from turnlog.core.tools import crash_points

STOP_WAIT_S = 5.0


class DeletionService:
    def __init__(self, store: Store, forget: Callable[[int], object]) -> None:
        """`forget` drops a thread from this process's caches."""
        self._store, self._forget = store, forget
        self._seen_closed: set[int] = set()

    async def delete(self, caller: Caller, thread_id: str) -> None:
        require(caller, "chat")
        thread_id = require_valid_id("thread", thread_id)
        await self.finish(await self._store.write_in_thread(deletion.close, caller, thread_id))

    async def finish_abandoned(self) -> None:
        """Finish interrupted deletions. A closed thread is not listed, so its owner may never repeat the request."""
        await remove_copies(self._store, await self._store.read(copies.expired))
        # Only threads that were already closed at the last check: a request may still be deleting the others.
        begun = set(await self._store.read(deletion.unfinished))
        abandoned, self._seen_closed = begun & self._seen_closed, begun
        # In one batch. Otherwise a repeated request could find a thread gone while its steps remain.
        if abandoned:
            await self.finish(sorted(abandoned))

    async def finish(self, thread_keys: Sequence[int]) -> None:
        """Delete threads that have been closed."""
        try:
            await remove_closed(self._store, thread_keys)
        finally:
            for thread_key in thread_keys:
                self._forget(thread_key)


async def remove_closed(store: Store, thread_keys: Sequence[int]) -> None:
    crash_points.reach("thread_closed")
    await remove_copies(store, await store.read(copies.involving, thread_keys))
    await _remove(store, thread_keys)


async def remove_copies(store: Store, thread_keys: Sequence[int]) -> None:
    """Cancel and delete these forks and imports, unless they have been published."""
    if thread_keys and (cancelled := await store.write_in_thread(copies.cancel, thread_keys)):
        await _remove(store, cancelled)


async def unindex(store: Store, thread_keys: Iterable[int]) -> None:
    """Remove the threads' words from the search index, in short transactions."""
    for shard, in_shard in (await store.read_in_thread(search_index.threads_by_shard, sorted(thread_keys))).items():
        while in_shard:
            in_shard = await store.write_in_thread(search_index.remove_from_shard, shard, in_shard)


async def _remove(store: Store, thread_keys: Sequence[int]) -> None:
    await unindex(store, thread_keys)
    # Parents first: a turn reads its steps' threads as it ends, and those have the greater keys.
    for thread_key in sorted(thread_keys):
        active = await store.read(turns.active, thread_key)
        if active and not await wait_for_end(store, thread_key, active.turn_id, STOP_WAIT_S):
            raise Problem(
                503, "still_stopping", "The thread is closed, but its turn has not ended. Repeat the request."
            )
        store.feed.end_streams(thread_key)
        spans = await store.read_in_thread(deleted_calls.spans_in, thread_key)
        while await store.write_in_thread(deletion.empty, thread_key, store.extensions, spans):
            pass
        crash_points.reach("thread_emptied")
    for extension in store.extensions:
        if extension.on_threads_deleted:
            await extension.on_threads_deleted(store, thread_keys)
    # The rows outlive the content, so that a repeat finds the threads until the files are clean.
    await store.db.scrub()
    await store.write_in_thread(deletion.drop, thread_keys)
    await store.db.scrub()
    await store.quota.measure_after_deletion()
