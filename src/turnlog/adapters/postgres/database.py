"""The `Database` for PostgreSQL.

Each transaction runs on a pool thread, which keeps one connection and replaces it if it breaks.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.dialects.postgresql import psycopg as psycopg_dialect

from turnlog.core.config.settings import LimitSettings
from turnlog.core.errors import StoreUnavailable
from turnlog.core.store import disk_space
from turnlog.core.store.sql import Compiler, OnCommit, T, Tx, Work
from turnlog.util.errors import ConfigError

POOL_SIZE = 8
ENGINE_LOCK = 0x7475726E6C6F6701
CONNECTION_DEFAULTS = {"connect_timeout": "5", "application_name": "turnlog", "tcp_user_timeout": "15000"}

# A frozen process must not hold a thread's row lock forever, and a live one must not wait forever for it.
SESSION_SETTINGS = "SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '15s'"
# A frozen process must not keep the engine lock either.
LOCK_SESSION_SETTINGS = "SET idle_session_timeout = '15s'"

POOLER_PROBES = 8
SHARED_SESSIONS = (
    "leads to a pooler in transaction or statement mode, where two processes can hold the same lock. "
    "Connect to PostgreSQL directly, or set PgBouncer's pool_mode = session"
)

Connection = psycopg.Connection[Any]

_COMPILER = Compiler(psycopg_dialect.dialect())  # type: ignore[no-untyped-call]


def check_url(url: str) -> None:
    try:
        conninfo_to_dict(url)
    except psycopg.Error:
        # The driver's own message would quote the URL, password and all.
        raise ConfigError("TURNLOG_DATABASE_URL", "is not a valid URL. Percent-encode the password") from None


def connection_options(url: str) -> dict[str, Any]:
    return CONNECTION_DEFAULTS | conninfo_to_dict(url)


def connect(url: str, *, autocommit: bool = True) -> Connection:
    """Connect, or raise ConfigError unless the connection has its own session. Every use of a store starts here."""
    connection = _open(url)
    try:
        _require_own_session(connection, url)
    except BaseException:
        connection.close()
        raise
    connection.autocommit = autocommit
    return connection


def _open(url: str) -> Connection:
    return psycopg.connect(autocommit=True, **connection_options(url))


def _require_own_session(connection: Connection, url: str) -> None:
    """Refuse a pooler that shares sessions.

    Locks, LISTEN, session settings and prepared statements all need a dedicated session. The check leaves no state.
    """
    # A pooler reports a process id that it invented, in every mode.
    if (own := _backend_of(connection)) == connection.info.backend_pid:
        return
    # A busy pool moves a client between backends. An idle one does not, but gives a second client the same backend.
    with _open(url) as second:
        other = _backend_of(second)
        expected = [(connection, own), (connection, own), (second, other)] * POOLER_PROBES
        if own == other or any(_backend_of(client) != backend for client, backend in expected):
            raise ConfigError("TURNLOG_DATABASE_URL", SHARED_SESSIONS)


def _backend_of(connection: Connection) -> int:
    ((pid,),) = connection.execute("SELECT pg_backend_pid()", prepare=False)
    return int(pid)


class PostgresDatabase:
    def __init__(self, url: str, limits: LimitSettings, on_commit: OnCommit) -> None:
        self._url, self._limits, self._on_commit = url, limits, on_commit
        self._pool = ThreadPoolExecutor(POOL_SIZE, "turnlog-postgres")
        self._connections: dict[int, Connection] = {}
        self._lock_holder: Connection | None = None
        self._has_lock = self._closed = self._has_failed = False

    async def read(self, work: Work[T], *, in_thread: bool = False) -> T:
        result, _ = await self._submit("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", work)
        return result

    async def write(self, work: Work[T], *, in_thread: bool = False) -> T:
        done = self._submit("BEGIN ISOLATION LEVEL READ COMMITTED", work)
        done.add_done_callback(self._announce)
        result, _ = await asyncio.shield(done)
        return result

    async def check_health(self) -> None:
        has_failed = self._has_failed
        await self.write(disk_space.probe_free_space if has_failed else disk_space.probe_write_access)
        if has_failed:
            self._has_failed = False

    async def scrub(self) -> None:
        """Deleted rows stay in PostgreSQL's files until its own vacuum reuses their space."""

    async def acquire_engine_lock(self) -> bool:
        try:
            self._has_lock = await asyncio.to_thread(self._try_engine_lock)
        except (psycopg.Error, ConfigError) as error:
            self._drop_lock_connection()
            raise StoreUnavailable(first_line(error)) from error
        return self._has_lock

    async def has_engine_lock(self) -> bool:
        """The lock is lost with its connection, for example when PostgreSQL restarts."""
        if self._has_lock and self._lock_holder:
            try:
                await asyncio.to_thread(self._lock_holder.execute, "SELECT 1")
            except psycopg.Error:
                self._drop_lock_connection()
        return self._has_lock

    async def release_engine_lock(self) -> None:
        if self._has_lock and self._lock_holder:
            self._has_lock = False
            try:
                await asyncio.to_thread(self._lock_holder.execute, "SELECT pg_advisory_unlock_all()")
            except psycopg.Error:
                self._drop_lock_connection()

    async def close(self) -> None:
        self._closed = True
        await asyncio.to_thread(self._pool.shutdown)
        for connection in filter(None, [*self._connections.values(), self._lock_holder]):
            connection.close()

    def _try_engine_lock(self) -> bool:
        if self._lock_holder is None:
            self._lock_holder = connect(self._url)
            self._lock_holder.execute(LOCK_SESSION_SETTINGS)
        if self._lock_holder.execute("SELECT pg_try_advisory_lock(%s)", [ENGINE_LOCK]).fetchone() != (True,):
            return False
        # A pooler's mode can be changed under an open connection, and the lock may then be another process's.
        _require_own_session(self._lock_holder, self._url)
        return True

    def _drop_lock_connection(self) -> None:
        if self._lock_holder:
            self._lock_holder.close()
        self._lock_holder, self._has_lock = None, False

    def _submit(self, begin: str, work: Work[T]) -> asyncio.Future[tuple[T, Tx]]:
        if self._closed:
            raise StoreUnavailable("the server is stopping")
        return asyncio.get_running_loop().run_in_executor(self._pool, self._transact, begin, work)

    def _announce(self, done: asyncio.Future[tuple[T, Tx]]) -> None:
        if not done.cancelled() and done.exception() is None:
            self._on_commit(done.result()[1])

    def _transact(self, begin: str, work: Work[T]) -> tuple[T, Tx]:
        committing = False
        try:
            connection = self._begin(begin)
            try:
                tx = Tx(connection.cursor(), _COMPILER, self._limits)
                result = work(tx)
            except BaseException:
                with suppress(psycopg.Error):
                    connection.execute("ROLLBACK")
                raise
            committing = True
            connection.execute("COMMIT")
        except (psycopg.OperationalError, psycopg.InternalError, psycopg.InterfaceError) as error:
            self._has_failed = True
            if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                # After a failover, a new connection may reach the primary.
                connection.close()
            raise StoreUnavailable(first_line(error), maybe_written=committing) from error
        return result, tx

    def _begin(self, begin: str) -> Connection:
        thread = threading.get_ident()
        if connection := self._connections.get(thread):
            try:
                connection.execute(begin)
                return connection
            except psycopg.Error:
                self._connections.pop(thread).close()
        connection = self._connections[thread] = _open(self._url)
        connection.execute(SESSION_SETTINGS)
        connection.execute(begin)
        return connection


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
