"""The store's extension point: a feature's tables, and its hooks for commits, erasure, export and `verify`."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import Boolean, Column, ColumnElement, LargeBinary, Select, Table, Text, bindparam, select, tuple_

from turnlog.core.config.fields import Days
from turnlog.core.identity.caller import Caller
from turnlog.core.log.state import TurnState
from turnlog.core.store.pruning import PrunableTable
from turnlog.core.store.row_types import ThreadRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.threads import owned_by
from turnlog.util.json_text import JsonObject, decode
from turnlog.util.timestamps import rfc3339

if TYPE_CHECKING:
    from turnlog.core.store.store import Store

#: Yields a sentence for each problem that it finds.
Check = Callable[[Tx], Iterator[str]]
#: Takes the store and the keys of some threads.
ThreadsHook = Callable[["Store", Sequence[int]], Awaitable[None]]

PAGE_ROWS = 500
Cursor = tuple[Any, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class StoreExtension:
    """What a feature adds to the store. Its tables are created by the store's own migrations."""

    #: Rows that are deleted with their thread, by `thread_key`, and with their user, by `org_id` and `user_id`.
    thread_tables: Sequence[Table] = ()
    user_tables: Sequence[Table] = ()
    #: Rows that outlive their user, whose `user_id` is then replaced by a pseudonym.
    ledgers: Sequence[Table] = ()
    #: Files of a user's export, by name.
    exports: Mapping[str, "ExportQuery"] = field(default_factory=dict)
    #: Rows that retention deletes, and after how many days.
    prunable: Sequence[tuple[PrunableTable, Days]] = ()
    #: Whether retention must keep the thread with this key, however old it is.
    keeps_thread: Callable[[Tx, int], bool] | None = None
    #: For `verify`: checks of the whole store by their subject, and a check of each turn.
    checks: Mapping[str, Check] = field(default_factory=dict)
    check_turn: Callable[[Tx, ThreadRow, TurnState], Iterator[str]] | None = None
    #: Compares stored content with its hashes. `verify` and each backup run it.
    check_content: Check | None = None
    #: Runs last in each transaction that writes, whose events are in `tx.written`.
    before_commit: Callable[[Tx], None] | None = None
    #: Runs in the transaction that offboards a user. Takes their `org_id` and `user_id`.
    on_offboard: Callable[[Tx, str, str], object] | None = None
    #: The same, for their erasure. It erases a batch, and is called again for as long as it returns True.
    on_user_erased: Callable[[Tx, str, str], bool] | None = None
    #: Runs first in each transaction that deletes rows of the thread with this key. A long thread takes several.
    before_thread_emptied: Callable[[Tx, int], None] | None = None
    #: For data that the feature keeps outside the database. A deleted thread still has its row at this point.
    on_threads_deleted: ThreadsHook | None = None
    on_content_erased: ThreadsHook | None = None
    #: Brings forward the timers that were set before the clock went back.
    after_clock_rollback: Callable[["Store"], Awaitable[None]] | None = None


class ExportQuery:
    """One file of a user's export: selected columns of the user's rows, as JSON. Times become RFC 3339."""

    def __init__(self, order: tuple[Column[Any], ...], shown: str, *where: ColumnElement[bool]) -> None:
        self.table = order[0].table
        self.start: Cursor = tuple("" if isinstance(column.type, Text) else -1 for column in order)
        self._shown = [self.table.c[name] for name in shown.split()]
        after = (bindparam(f"after_{n}", type_=column.type) for n, column in enumerate(order))
        self._page: Select[Any] = (
            select(*self._shown, *(column.label(f"key_{n}") for n, column in enumerate(order)))
            .where(*where or [matching(self.table, "org_id", "user_id")], tuple_(*order) > tuple_(*after))
            .order_by(*order)
            .limit(PAGE_ROWS)
        )

    def page(self, tx: Tx, user: Caller, after: Cursor, /, **scope: Any) -> tuple[list[JsonObject], Cursor]:
        cursor = {f"after_{n}": value for n, value in enumerate(after)}
        rows = tx.all(self._page, **owned_by(user), **cursor, **scope)
        found = [dict(map(_field, self._shown, row)) for row in rows]
        return found, rows[-1][len(self._shown) :] if rows else after


def _field(column: Column[Any], value: Any) -> tuple[str, Any]:
    if column.name.endswith("_ms"):
        name = column.name.removesuffix("_ms")
        return name if name == "time" else f"{name}_at", value and rfc3339(value)
    if value is not None and isinstance(column.type, LargeBinary):
        return column.name, decode(value)
    return column.name, bool(value) if isinstance(column.type, Boolean) else value
