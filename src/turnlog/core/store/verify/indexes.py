"""Derives a thread's indexes again, by running the real indexers on its log in a scratch database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache

from sqlalchemy import ClauseElement, Table, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

from turnlog.core.config.settings import Limits
from turnlog.core.log.events import EventData, JobReported, is_echo
from turnlog.core.store import tables, turn_index, turns
from turnlog.core.store.calls import call_index, job_index
from turnlog.core.store.content import attachments
from turnlog.core.store.rows import EventPosition, ThreadRow, TurnRow
from turnlog.core.store.sql import Compiler, Row, Tx, given, matching
from turnlog.core.store.tables import jobs


class Derived:
    """A table whose rows for a thread all follow from its log, but for some columns."""

    def __init__(self, table: Table, key: str, noun: str, but_for: str = "") -> None:
        self.table, self.noun = table, noun
        self.names = [key, *(name for name in table.c.keys() if name not in (key, *but_for.split()))]  # noqa: SIM118
        self.of_thread = select(*table.c[tuple(self.names)]).where(matching(table, "thread_key"))

    def differences(self, stored: list[Row], derived: list[Row]) -> Iterator[str]:
        unmatched = {row[0]: row for row in stored}
        for row in derived:
            if (found := unmatched.pop(row[0], None)) is None:
                yield f"the {self.noun} {row[0]} is in its log, and not in {self.table.name}"
                continue
            for name, is_now, should_be in zip(self.names, found, row, strict=True):
                if is_now != should_be:
                    yield f"{self.noun} {row[0]}: {name} is {is_now!r:.80}, but the log says {should_be!r:.80}"
        yield from (f"the {self.noun} {key} is in {self.table.name}, and not in its log" for key in unmatched)


DERIVED = (
    Derived(tables.turns, "turn_id", "turn", but_for="attempts worked_ms"),
    Derived(tables.claims, "call_id", "claim", but_for="ordinal"),
    Derived(tables.inputs, "input_id", "input"),
    Derived(tables.attachment_uses, "attachment_id", "use of the file"),
    # A callback that reports progress is no event.
    Derived(jobs, "job_id", "job", but_for="state vendor_id held_until_ms late_nano_usd"),
)
#: A thread's rows may also tell of others that worked for it, and that are gone. So only a lack is a breach.
COUNTS = Derived(tables.counts, "call_id", "counted call")

_SCRATCH_TABLES = (*(one.table for one in (*DERIVED, COUNTS)), tables.threads, tables.unsent_attachments)
_DIALECT = sqlite.dialect(paramstyle="named")
_COMPILE = Compiler(_DIALECT)
_ALL_COUNTS = select(*tables.counts.c[tuple(COUNTS.names)])
_COUNT = _ALL_COUNTS.where(matching(tables.counts, "call_id"))
_ADD_THREAD = (
    tables.threads.insert()
    .inline()
    .values(org_id="", user_id="", thread_id="", thread_class="", title="", closed=False, created_ms=0, updated_ms=0)
    .values(given("thread_key"))
)
_REPORT = jobs.update().where(matching(jobs, "job_id")).values(given("report_seq"))
_IN_ORDER = select(tables.claims.c.seq).where(matching(tables.claims, "thread_key")).order_by(tables.claims.c.ordinal)


class Replay:
    """One thread's indexes, as its events so far make them."""

    def __init__(self, scratch: Tx, thread: ThreadRow) -> None:
        scratch.cursor.connection.rollback()
        scratch.cursor.execute("BEGIN")
        self._scratch, self.thread = scratch, replace(thread, head_turn_id=None)
        scratch.run(_ADD_THREAD, thread_key=thread.thread_key)

    def add(self, at: EventPosition, event: EventData) -> None:
        if is_echo(event):
            return
        for index in (turn_index, call_index, job_index, attachments):
            index.note(self._scratch, at, event)
        if isinstance(event, JobReported):
            self._scratch.run(_REPORT, job_id=event.job_id, report_seq=at.seq)

    def turn(self, turn_id: str) -> TurnRow:
        return turns.get(self._scratch, turn_id)

    def differences(self, tx: Tx) -> Iterator[str]:
        key = self.thread.thread_key
        for one in DERIVED:
            yield from one.differences(*(side.all(one.of_thread, thread_key=key) for side in (tx, self._scratch)))
        counts = self._scratch.all(_ALL_COUNTS)
        stored = [found for row in counts for found in tx.all(_COUNT, call_id=row[0])]
        yield from COUNTS.differences(stored, counts)
        # The numbers themselves depend on how the thread and its steps took turns.
        if tx.all(_IN_ORDER, thread_key=key) != self._scratch.all(_IN_ORDER, thread_key=key):
            yield "its claims are not numbered in the order of its log"


@contextmanager
def scratch_database(limits: Limits) -> Iterator[Tx]:
    """With no name, SQLite keeps it in memory until it grows large."""
    with closing(sqlite3.connect("", isolation_level=None)) as connection:
        connection.executescript(_schema())
        yield Tx(connection.cursor(), _COMPILE, limits)


@cache
def _schema() -> str:
    parts: list[ClauseElement] = [CreateTable(table) for table in _SCRATCH_TABLES]
    parts += [CreateIndex(index) for table in (tables.claims, tables.inputs, jobs) for index in table.indexes]
    return ";".join(str(part.compile(dialect=_DIALECT)) for part in parts)
