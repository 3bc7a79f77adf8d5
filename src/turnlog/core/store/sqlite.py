"""The `Database` for SQLite, with group commit: transactions that arrive during one sync share the next.

Short statements run on the event loop, and only a sync may go to a thread. A statement takes a few microseconds.
Passing the GIL to a thread and back costs more than that, and far more under load.
"""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy.dialects import sqlite

from turnlog.core.config.settings import LimitSettings
from turnlog.core.errors import StoreUnavailable
from turnlog.core.store import disk_space
from turnlog.core.store.sql import Compiler, OnCommit, T, Tx, Work
from turnlog.core.store.sqlite_damage import OpenFiles, connect_to_read

MAX_BATCH = 128
# A turn takes several iterations of the event loop from one write to its next.
QUIET_ITERATIONS = 8
MAX_GATHER_S = 0.05
# If syncs are this fast, a single commit takes less time than a round trip to a thread.
FAST_SYNC_S = 0.002
LOCK_WAIT_S = 5.0
LOCK_POLL_S = 0.02
SCRUB_WAIT_MS = 1000
# A large upload or a long reader grows the write-ahead log, which would otherwise keep that size.
KEPT_WAL_BYTES = 16 * 1024 * 1024

COMPILER = Compiler(sqlite.dialect())


@dataclass(slots=True)
class _PendingWrite:
    work: Work[Any]
    in_thread: bool
    future: asyncio.Future[Any]
    tx: Tx | None = None
    result: Any = None
    error: Exception | None = None


class _ThreadReaders:
    """Connections for reads in threads. One is kept, since a new one takes a millisecond to parse the schema."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._spare: sqlite3.Connection | None = None
        self._closed = False

    @contextmanager
    def borrow(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            spare, self._spare = self._spare, None
        with ExitStack() as stack:
            yield (connection := stack.enter_context(closing(spare or connect_to_read(self._path, LOCK_WAIT_S))))
            # Cached pages would hold memory, and hide damage to the file from the next read.
            connection.execute("PRAGMA shrink_memory")
            with self._lock:
                if not (self._spare or self._closed):
                    self._spare = connection
                    stack.pop_all()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._spare:
                self._spare.close()
                self._spare = None


class SqliteDatabase:
    def __init__(self, path: Path, limits: LimitSettings, on_commit: OnCommit) -> None:
        self._path, self._limits, self._on_commit = path, limits, on_commit
        self._writer = sqlite3.connect(path, LOCK_WAIT_S, isolation_level=None, check_same_thread=False)
        self._writer.execute("PRAGMA temp_store=MEMORY")
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON", "busy_timeout=0"):
            self._writer.execute(f"PRAGMA {pragma}")
        self._writer.execute(f"PRAGMA journal_size_limit={KEPT_WAL_BYTES}")
        self._reader = connect_to_read(path, timeout_s=1)
        for connection in (self._writer, self._reader):
            connection.execute("PRAGMA schema_version")  # opens the write-ahead log
        self._thread_readers = _ThreadReaders(path)
        self._files = OpenFiles(path)
        self._sync_thread = ThreadPoolExecutor(1, "turnlog-commit")
        #: A moving average.
        self._sync_s = FAST_SYNC_S
        self._changes_synced = 0
        self._is_contended = False
        self._writing = asyncio.Lock()
        self._waiting: list[_PendingWrite] = []
        self._flusher: asyncio.Task[None] | None = None
        self._closed = self._has_failed = False

    async def read(self, work: Work[T], *, in_thread: bool = False) -> T:
        try:
            if in_thread:
                return await asyncio.to_thread(self._read_in_thread, work)
            # Prefer the writer: each commit clears the reader's page cache, but not the writer's.
            is_writer_free = not (self._writing.locked() or self._closed or self._has_failed)
            return self._read_on(self._writer if is_writer_free else self._reader, work)
        except sqlite3.DatabaseError as error:
            raise StoreUnavailable(self._files.cause_of(error)) from error

    async def write(self, work: Work[T], *, in_thread: bool = False) -> T:
        if self._closed:
            raise StoreUnavailable("the server is stopping")
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_PendingWrite(work, in_thread, future))
        self._flusher = self._flusher or asyncio.create_task(self._flush())
        return await future

    async def check_health(self) -> None:
        self._files.force_check()
        if self._has_failed or self._files.is_space_low():
            await self.write(disk_space.probe_free_space)
            self._has_failed = False
        else:
            await self.write(disk_space.probe_write_access)

    async def scrub(self) -> None:
        # `secure_delete` has zeroed the pages, but their older copies are still in the write-ahead log.
        async with self._writing:
            try:
                blocked = await self._off_loop(self._truncate_wal)
            except sqlite3.DatabaseError as error:
                raise StoreUnavailable(self._files.cause_of(error)) from error
        if blocked:
            raise StoreUnavailable("another reader is holding the write-ahead log open")

    async def acquire_engine_lock(self) -> bool:
        return True  # the data folder's lock already guarantees it

    async def has_engine_lock(self) -> bool:
        return True

    async def release_engine_lock(self) -> None:
        """No other process can be waiting for the lock."""

    async def close(self) -> None:
        self._closed = True
        if self._flusher:
            await self._flusher
        self._thread_readers.close()
        # If the writer closes last, it checkpoints and deletes the write-ahead log. Damaged files must stay as they
        # are.
        if not self._files.damage:
            self._reader.close()
        await self._off_loop(self._writer.close)
        self._reader.close()
        self._sync_thread.shutdown()

    def _read_in_thread(self, work: Work[T]) -> T:
        self._files.require_in_place()
        with self._thread_readers.borrow() as connection:
            return self._read_on(connection, work)

    def _read_on(self, connection: sqlite3.Connection, work: Work[T]) -> T:
        cursor = connection.execute("BEGIN")
        try:
            return work(Tx(cursor, COMPILER, self._limits))
        finally:
            # Unlike `rollback`, this reuses a prepared statement.
            if connection.in_transaction:
                cursor.execute("ROLLBACK")
            cursor.close()

    async def _flush(self) -> None:
        try:
            while self._waiting:
                if self._is_contended:
                    await self._gather()
                async with self._writing:
                    batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
                    self._is_contended = len(batch) > 1
                    failure = await self._commit(batch)
                for pending in batch:
                    self._complete(pending, failure or pending.error)
        finally:
            self._flusher = None

    async def _gather(self) -> None:
        """Let turns that are ready to run add their writes. Fewer, larger batches take fewer syncs and less CPU."""
        loop, quiet = asyncio.get_running_loop(), 0
        give_up_at = loop.time() + MAX_GATHER_S
        while quiet < QUIET_ITERATIONS and (count := len(self._waiting)) < MAX_BATCH and loop.time() < give_up_at:
            await asyncio.sleep(0)
            quiet = quiet + 1 if len(self._waiting) == count else 0

    async def _commit(self, batch: list[_PendingWrite]) -> StoreUnavailable | None:
        committing = False
        try:
            self._files.require_undamaged()
            await self._begin()
            if any(pending.in_thread for pending in batch):
                await self._off_loop(lambda: self._run(batch))
            else:
                self._run(batch)
            committing = True
            if len(batch) == 1 and not batch[0].in_thread and self._sync_s < FAST_SYNC_S:
                self._sync()
            else:
                await self._off_loop(self._sync)
        except sqlite3.DatabaseError as error:
            self._roll_back()
            full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            self._has_failed = True
            return StoreUnavailable(self._files.cause_of(error), maybe_written=committing and not full)
        return None

    async def _begin(self) -> None:
        for _ in range(int(LOCK_WAIT_S / LOCK_POLL_S)):
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
            await asyncio.sleep(LOCK_POLL_S)
        raise sqlite3.OperationalError("another process keeps the database locked")

    def _run(self, batch: list[_PendingWrite]) -> None:
        cursor = self._writer.cursor()
        # A savepoint copies each page that it changes, so a batch of one goes without.
        is_shared = len(batch) > 1
        for pending in batch:
            pending.tx = Tx(cursor, COMPILER, self._limits)
            if is_shared:
                cursor.execute("SAVEPOINT write")
            try:
                pending.result = pending.work(pending.tx)
            except Exception as error:
                # These are failures of the database itself, and SQLite may have rolled back the whole batch.
                if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):
                    raise
                pending.error = error
                cursor.execute("ROLLBACK TO write" if is_shared else "ROLLBACK")
            if is_shared:
                cursor.execute("RELEASE write")

    def _sync(self) -> None:
        began_at = time.monotonic()
        self._writer.commit()
        # A commit that changed nothing did not reach the disk, and says nothing of its speed.
        if self._writer.total_changes != self._changes_synced:
            self._changes_synced = self._writer.total_changes
            self._sync_s += (time.monotonic() - began_at - self._sync_s) / 8

    def _roll_back(self) -> None:
        try:
            self._writer.rollback()
        except sqlite3.DatabaseError:
            return  # the next BEGIN fails too, and the rollback is tried again

    def _complete(self, pending: _PendingWrite, error: Exception | None) -> None:
        if error is None and pending.tx:
            self._on_commit(pending.tx)
        if pending.future.cancelled():
            return
        if error:
            pending.future.set_exception(error)
        else:
            pending.future.set_result(pending.result)

    def _truncate_wal(self) -> bool:
        self._files.require_undamaged()
        self._writer.execute(f"PRAGMA busy_timeout={SCRUB_WAIT_MS}")
        try:
            return bool(self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        finally:
            self._writer.execute("PRAGMA busy_timeout=0")

    def _off_loop(self, function: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._sync_thread, function)
