"""Checks the tables that are derived from the log.

A thread's indexes are rebuilt by running the real indexers in a scratch database. The ledger is compared with each
event's charge, and its totals with its rows.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache

from sqlalchemy import BigInteger, ClauseElement, Table, cast, func, literal_column, select
from sqlalchemy.dialects import sqlite
from sqlalchemy.schema import CreateIndex, CreateTable

from turnlog.core.config.settings import LimitSettings
from turnlog.core.log.events import EventData, JobReported, is_echo
from turnlog.core.log.state import TurnState, charge_of
from turnlog.core.store import tables, turn_index, turns
from turnlog.core.store.budget import daily_usage
from turnlog.core.store.calls import amount_ledger, call_index
from turnlog.core.store.content import attachments
from turnlog.core.store.row_types import EventPosition, ThreadRow, TurnRow
from turnlog.core.store.sql import Compiler, Row, Tx, given, matching
from turnlog.core.store.tables import charges, daily_spend, jobs, reservations
from turnlog.util.units import DAY_S


class DerivedTable:
    """A table whose rows for a thread are derived from its log, apart from the `ignored` columns."""

    def __init__(self, table: Table, key: str, noun: str, ignored: str = "") -> None:
        self.table, self.noun = table, noun
        self.names = [key, *(name for name in table.c.keys() if name not in (key, *ignored.split()))]  # noqa: SIM118
        self.every_row = select(*table.c[tuple(self.names)])
        self.by_primary_key = self.every_row.where(matching(table, *table.primary_key.columns.keys()))
        self.of_thread = self.every_row.where(matching(table, "thread_key"))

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
    DerivedTable(tables.turns, "turn_id", "turn", ignored="attempts worked_ms"),
    DerivedTable(tables.claims, "call_id", "claim", ignored="ordinal running_ms check_ms checks"),
    DerivedTable(tables.inputs, "input_id", "input"),
    DerivedTable(tables.attachment_uses, "attachment_id", "use of the file"),
    # A progress callback changes these without an event.
    DerivedTable(jobs, "job_id", "job", ignored="state vendor_id held_until_ms late_nano_usd"),
)
#: A thread's rows may include those of deleted threads that worked for it, so only a missing row is a problem.
LEDGERS = (DerivedTable(tables.counts, "call_id", "counted call"), DerivedTable(tables.amounts, "call_id", "amount of"))

_SCRATCH_TABLES = (
    *(one.table for one in (*DERIVED, *LEDGERS)),
    tables.amount_sums,
    tables.threads,
    tables.steps,
    tables.shares,
    tables.unsent_attachments,
)
_DIALECT = sqlite.dialect()
_COMPILE = Compiler(_DIALECT)
_ADD_THREAD = (
    tables.threads.insert()
    .inline()
    .values(org_id="", user_id="", thread_id="", thread_class="", title="", closed=False, created_ms=0, updated_ms=0)
    .values(given("thread_key"))
)
_REPORT = jobs.update().where(matching(jobs, "job_id")).values(given("report_seq"))
_IN_ORDER = select(tables.claims.c.seq).where(matching(tables.claims, "thread_key")).order_by(tables.claims.c.ordinal)

_AMOUNTS = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "cost_nano_usd", "estimated")
_CHARGE = select(*charges.c[_AMOUNTS]).where(matching(charges, "root_turn_id", "charge_id"))
_DAY = charges.c.time_ms // literal_column(str(DAY_S * 1000), BigInteger)
_SUMS = (
    select(charges.c.org_id, _DAY, charges.c.user_id, cast(func.sum(charges.c.cost_nano_usd), BigInteger))
    .where(charges.c.cost_nano_usd > 0)
    .group_by(charges.c.org_id, _DAY, charges.c.user_id)
)
_TOTALS = select(daily_spend)
_DIFFERING = (_SUMS.except_(_TOTALS), _TOTALS.except_(_SUMS))
_LEAKED = select(reservations.c.turn_id).where(
    ~select(tables.turns)
    .where(tables.turns.c.turn_id == reservations.c.turn_id, tables.turns.c.end_seq.is_(None))
    .exists()
)


class RebuiltIndexes:
    """One thread's indexes, rebuilt from the events added so far."""

    def __init__(self, scratch: Tx, thread: ThreadRow) -> None:
        scratch.cursor.connection.rollback()
        scratch.cursor.execute("BEGIN")
        self._scratch, self.thread = scratch, replace(thread, head_turn_id=None)
        scratch.run(_ADD_THREAD, thread_key=thread.thread_key)

    def add(self, at: EventPosition, event: EventData) -> None:
        if is_echo(event):
            return
        for index in (turn_index, call_index, attachments):
            index.index_event(self._scratch, at, event)
        if isinstance(event, JobReported):
            self._scratch.run(_REPORT, job_id=event.job_id, report_seq=at.seq)

    def turn(self, turn_id: str) -> TurnRow:
        return turns.get(self._scratch, turn_id)

    def differences(self, tx: Tx) -> Iterator[str]:
        key = self.thread.thread_key
        for one in DERIVED:
            yield from one.differences(*(side.all(one.of_thread, thread_key=key) for side in (tx, self._scratch)))
        for ledger in LEDGERS:
            for row in self._scratch.all(ledger.every_row):
                stored = tx.all(ledger.by_primary_key, **dict(zip(ledger.names, row, strict=True)))
                yield from ledger.differences(stored, [row])
        # The ordinals themselves depend on how the thread and its steps interleaved.
        if tx.all(_IN_ORDER, thread_key=key) != self._scratch.all(_IN_ORDER, thread_key=key):
            yield "its claims are not numbered in the order of its log"


@contextmanager
def scratch_database(limits: LimitSettings) -> Iterator[Tx]:
    """A temporary database. SQLite keeps it in memory until it grows large."""
    with closing(sqlite3.connect("", isolation_level=None)) as connection:
        connection.executescript(_schema())
        yield Tx(connection.cursor(), _COMPILE, limits)


@cache
def _schema() -> str:
    parts: list[ClauseElement] = [CreateTable(table) for table in _SCRATCH_TABLES]
    parts += [CreateIndex(index) for table in (tables.claims, tables.inputs, jobs) for index in table.indexes]
    return ";".join(str(part.compile(dialect=_DIALECT)) for part in parts)


def check_charge(tx: Tx, turn: TurnState, event: EventData) -> Iterator[str]:
    if (charge := charge_of(event)) and charge.in_ledger:
        root_turn_id = turn.command.root.turn_id if turn.command.root else turn.turn_id
        expected = tuple(getattr(charge.usage, name) for name in _AMOUNTS)
        if tx.one(_CHARGE, root_turn_id=root_turn_id, charge_id=charge.charge_id) != expected:
            yield f"turn {turn.turn_id}: the ledger does not have {charge.charge_id} as the log does"


def check_ledger_totals(tx: Tx) -> Iterator[str]:
    yield from (f"turn {turn_id} has ended, and still has money reserved" for (turn_id,) in tx.all(_LEAKED))
    for org, day, user in sorted({row[:3] for differing in _DIFFERING for row in tx.all(differing)}):
        yield f"the total of {user} in {org} for day {day} is not the ledger's"
    yield from daily_usage.check_sums(tx)
    yield from amount_ledger.check_sums(tx)
