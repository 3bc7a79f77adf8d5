"""Transactions, helpers for statements, and the `Database` protocol.

Each query is written in SQLAlchemy Core, compiled once, and run on the driver's own cursor. A transaction is a
synchronous function whose first argument is a `Tx`. It must not wait for anything but the database.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from operator import itemgetter
from typing import Any, Protocol, TypeVar

from sqlalchemy import (
    ClauseElement,
    ColumnElement,
    Delete,
    Dialect,
    Table,
    Text,
    and_,
    bindparam,
    delete,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.compiler import SQLCompiler

from turnlog.core.config.settings import LimitSettings
from turnlog.core.errors import ResourceNotFound
from turnlog.core.log.codec import ServedEvent
from turnlog.core.log.events import EventData
from turnlog.core.store.row_types import EventPosition

T = TypeVar("T")
Row = tuple[Any, ...]
#: Turns a statement's named parameters into what its driver takes.
Binder = Callable[[Mapping[str, Any]], Any]

_LOCK = select(func.pg_advisory_xact_lock(func.hashtextextended(bindparam("name", type_=Text), literal_column("0"))))


def matching(table: Table, *names: str) -> ColumnElement[bool]:
    """Each of these columns equals the parameter of its name."""
    return and_(*(table.c[name] == bindparam(name) for name in names))


def given(*names: str) -> dict[str, Any]:
    """For `values`: each of these columns gets the parameter of its name."""
    return {name: bindparam(name) for name in names}


def sql_literal(constant: str) -> ColumnElement[str]:
    """A trusted constant, written into the SQL text so that `IN` and partial indexes can use it."""
    return literal_column(f"'{constant}'")


@cache
def delete_by(table: Table, *names: str) -> Delete:
    """Cached, since each statement object is compiled and kept."""
    return delete(table).where(matching(table, *names))


def upsert(table: Table) -> sqlite.Insert:
    """An insert that supports `ON CONFLICT`, in both databases. The PostgreSQL adapter translates the clause."""
    return sqlite.insert(table).inline()


def insert_or_update(table: Table, *names: str) -> sqlite.Insert:
    """An insert that overwrites these columns if a row with its primary key exists."""
    statement = upsert(table)
    changes = {name: statement.excluded[name] for name in names}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


def or_not_found(value: T | None, kind: str, name: str) -> T:
    if value is None:
        raise ResourceNotFound(kind, name)
    return value


class Compiler(dict[ClauseElement, tuple[str, Binder]]):
    """A cache of each statement's text and binder. Statements are module-level, so its size is bounded."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.has_advisory_locks = dialect.name == "postgresql"

    def __missing__(self, statement: ClauseElement) -> tuple[str, Binder]:
        compiled = statement.compile(dialect=self._dialect)
        assert isinstance(compiled, SQLCompiler)
        return self.setdefault(statement, (compiled.string, _binder_for(compiled)))


def _binder_for(compiled: SQLCompiler) -> Binder:
    constants = {name: bind.value for bind, name in compiled.bind_names.items() if not bind.required}
    if (names := compiled.positiontup) is None:
        return lambda parameters: {**constants, **parameters}
    pick: Binder = itemgetter(*names) if len(names) > 1 else lambda parameters: [parameters[name] for name in names]
    return (lambda parameters: pick({**constants, **parameters})) if constants else pick


@dataclass(slots=True)
class Tx:
    """One transaction. What it collects in its lists and sets is published only after the commit."""

    cursor: Any
    compile: Compiler
    limits: LimitSettings
    #: The content hooks of this process, which each turn that it admits records.
    hooks: tuple[str, ...] = ()
    appended: list[tuple[int, list[ServedEvent]]] = field(default_factory=list)
    wakeups: list[int] = field(default_factory=list)
    written: list[tuple[EventPosition, EventData]] = field(default_factory=list)
    outbox_addresses: set[str] = field(default_factory=set)
    #: The `org_id` and `user_id` of each account that was added, or whose access or email changed.
    changed_users: set[tuple[str, str]] = field(default_factory=set)

    def run(self, statement: ClauseElement, /, **parameters: Any) -> int:
        """The number of rows changed."""
        count: int = self._execute(statement, parameters).rowcount
        return count

    def queue(self, statement: ClauseElement, /, **parameters: Any) -> None:
        """Like `run`, but PostgreSQL gets the statement with the next one, which may then raise this one's error."""
        text, bind = self.compile[statement]
        self.cursor.executemany(text, (bind(parameters),))

    def flush(self) -> None:
        """Wait until the queued statements have run, and raise their error."""
        _ = self.cursor.rowcount

    def all(self, statement: ClauseElement, /, **parameters: Any) -> list[Row]:
        rows: list[Row] = self._execute(statement, parameters).fetchall()
        return rows

    def one(self, statement: ClauseElement, /, **parameters: Any) -> Row | None:
        rows: list[Row] = self._execute(statement, parameters).fetchall()
        return rows[0] if rows else None

    def one_as(self, row_type: Callable[..., T], statement: ClauseElement, /, **parameters: Any) -> T | None:
        rows = self._execute(statement, parameters).fetchall()
        return row_type(*rows[0]) if rows else None

    def column(self, statement: ClauseElement, /, **parameters: Any) -> list[Any]:
        """The first column of every row."""
        return [row[0] for row in self._execute(statement, parameters).fetchall()]

    def value(self, statement: ClauseElement, /, **parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self._execute(statement, parameters).fetchall()
        return rows[0][0] if rows else None

    def lock(self, *name: str) -> None:
        """Queue a named lock, which is held until the commit. SQLite has one writer, so there it does nothing."""
        if self.compile.has_advisory_locks:
            self.queue(_LOCK, name="\n".join(name))

    def many(self, statement: ClauseElement, rows: Sequence[Mapping[str, Any]]) -> None:
        """Queue the statement for each row."""
        text, bind = self.compile[statement]
        self.cursor.executemany(text, list(map(bind, rows)))

    def _execute(self, statement: ClauseElement, parameters: dict[str, Any]) -> Any:
        text, bind = self.compile[statement]
        return self.cursor.execute(text, bind(parameters))


Work = Callable[[Tx], T]
OnCommit = Callable[[Tx], None]


class Database(Protocol):
    """Runs transactions. Driver errors become StoreUnavailable. `in_thread` work never runs on the event loop."""

    async def read(self, work: Work[T], *, in_thread: bool = False) -> T:
        """Run on one snapshot."""

    async def write(self, work: Work[T], *, in_thread: bool = False) -> T:
        """Run atomically, and return once it is on disk. The commit is published even if the caller is cancelled."""

    async def check_health(self) -> None:
        """Raise unless a write would succeed. After a failed write, only a real write can show that."""

    async def scrub(self) -> None:
        """Remove deleted content from the database's files, as far as this database allows."""

    async def acquire_engine_lock(self) -> bool:
        """Acquire the exclusive right to run this database's turns. False if another server holds it."""

    async def has_engine_lock(self) -> bool: ...

    async def release_engine_lock(self) -> None: ...

    async def close(self) -> None: ...
