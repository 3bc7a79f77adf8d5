"""Erases an offboarded user in short transactions: their threads, their other rows, and last their account.

A row in `user_erasures` holds the pseudonym meanwhile, so any process can continue after a crash. The last transaction
deletes that row, and then nothing links the pseudonym to the user.
"""

import random
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from typing import Any, Concatenate, ParamSpec

from sqlalchemy import Select, Table, Update, bindparam, delete, select, tuple_, update

from turnlog.core.errors import Problem, StoreDamaged
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import InputResolved
from turnlog.core.store import audit, copies, deletion, history, stored_events, tables, threads
from turnlog.core.store.budget import ledger
from turnlog.core.store.calls import amount_ledger
from turnlog.core.store.extension import StoreExtension
from turnlog.core.store.identity import user_erasures, users
from turnlog.core.store.identity.user_erasures import UserErasure
from turnlog.core.store.sql import Row, T, Tx, delete_by, given, matching
from turnlog.core.store.store import Store
from turnlog.core.store.tables import by_owner
from turnlog.core.store.threads import owned_by
from turnlog.core.threads.deletion import remove_closed, remove_copies
from turnlog.features.privacy import event_rewriting
from turnlog.util.json_text import decode, encode

P = ParamSpec("P")

THREADS_PER_BATCH = 200
#: Rows are found in reads, which hold no writer, since some tables have no index by user.
ROWS_PER_READ = 5000
ROWS_PER_WRITE = 250

# Oldest first, since a turn reads its steps' threads as it ends.
_THREADS = (
    select(tables.threads.c.thread_key)
    .where(matching(tables.threads, "org_id", "user_id"))
    .order_by(tables.threads.c.thread_key)
    .limit(THREADS_PER_BATCH)
)
_UNSHARE = delete(tables.shares).where(matching(tables.shares, "org_id", "reader_id"))
_ENTRY = select(*tables.audit.c["entry_id", "org_id", "user_id", "detail"])
_ENTRIES_AFTER = (
    _ENTRY.where(tables.audit.c.entry_id > bindparam("after"))
    .order_by(tables.audit.c.entry_id)
    .limit(bindparam("limit"))
)
_LOCK_ENTRY = _ENTRY.where(matching(tables.audit, "entry_id")).with_for_update()
_REWRITE_ENTRY = update(tables.audit).where(matching(tables.audit, "entry_id")).values(given("user_id", "detail"))
_INPUT_ORDER = tables.inputs.c["thread_key", "status", "input_id"]
_DECISIONS = (
    select(*stored_events.STORED, *(one.label(f"at_{one.name}") for one in _INPUT_ORDER))
    .join_from(
        tables.inputs,
        tables.events,
        (tables.events.c.thread_key == tables.inputs.c.thread_key)
        & (tables.events.c.seq == tables.inputs.c.resolved_seq),
    )
    .where(tuple_(*_INPUT_ORDER) > tuple_(*(bindparam(one.name, type_=one.type) for one in _INPUT_ORDER)))
    .order_by(*_INPUT_ORDER)
    .limit(bindparam("limit"))
)

_running: set[UserErasure] = set()


class _AlreadyFinished(Exception):
    """Another request or process has finished the erasure. The id may now be a new user's."""


def begin(tx: Tx, admin: Caller, user: Caller) -> UserErasure:
    """Record the erasure, or return the one that has begun. From here on, the user cannot be reinstated."""
    if users.find(tx, user.org_id, user.user_id, lock=True).active:
        raise Problem(409, "user_reinstated", "The user was reinstated meanwhile. Repeat the request to erase them.")
    if (erasure := user_erasures.get(tx, user.org_id, user.user_id)) is None:
        erasure = UserErasure(user.org_id, user.user_id, f"erased_{secrets.token_hex(12)}")
        user_erasures.add(tx, erasure)
        audit.record_in(tx, user.org_id, admin, "user.erased", user_id=erasure.pseudonym)
    return erasure


async def finish(store: Store, erasure: UserErasure) -> None:
    """Do what remains of an erasure. Several callers may do so at once."""
    _running.add(erasure)
    try:
        with suppress(_AlreadyFinished):
            await _Eraser(store, erasure).run()
    finally:
        _running.discard(erasure)
    await store.db.scrub()


async def finish_abandoned(store: Store, erasures: Sequence[UserErasure]) -> None:
    """Finish those that this process is not working on. The order is random, so one that fails blocks no other."""
    for erasure in random.sample(erasures, len(erasures)):
        if erasure not in _running:
            await finish(store, erasure)


class _Eraser:
    def __init__(self, store: Store, erasure: UserErasure) -> None:
        self._store, self._erasure = store, erasure

    async def run(self) -> None:
        store, extensions = self._store, self._store.extensions
        while thread_keys := await store.read_in_thread(_oldest_threads, self._erasure):
            await remove_closed(store, await self._write(_close_threads, thread_keys))
        for table in (*by_owner.USER_TABLES, *(table for one in extensions for table in one.user_tables)):
            await self._change_rows(table, _CHANGES.get(table, partial(_delete, table)))
        for hook in filter(None, (one.on_user_erased for one in extensions)):
            while await self._write(_call_hook, hook):
                pass
        for table in (*by_owner.LEDGERS, *(table for one in extensions for table in one.ledgers)):
            if table is not tables.audit:
                await self._change_rows(table, _CHANGES.get(table, partial(_rename, table)))
        # A fork that was made meanwhile may have copied a decision, so the last pass must find none.
        while await self._rename_in_decisions():
            pass
        last_entry_id = await self._rename_in_audit()
        # The erasure's row outlives the content, so that it is continued until the files are clean.
        await store.db.scrub()
        await self._write(_remove_user, last_entry_id, extensions)

    async def _write(self, work: Callable[Concatenate[Tx, UserErasure, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        def if_unfinished(tx: Tx) -> T:
            if not user_erasures.lock(tx, self._erasure):
                raise _AlreadyFinished
            return work(tx, self._erasure, *args, **kwargs)

        return await self._store.write_in_thread(if_unfinished)

    async def _change_rows(self, table: Table, change: "_Change") -> None:
        # A file can be large.
        size = 1 if table is tables.attachments else ROWS_PER_WRITE
        while keys := await self._store.read_in_thread(_keys_in, table, self._erasure):
            for batch in _batches(keys, size):
                await self._write(change, batch)

    async def _rename_in_decisions(self) -> bool:
        """Pseudonymize the decisions that the user made in others' threads. Returns whether there were any."""
        after: Row | None = (0, "", "")
        has_renamed = False
        while after:
            theirs, after = await self._store.read_in_thread(_decisions_after, self._erasure, after)
            for batch in _batches(theirs, ROWS_PER_WRITE // 2):
                has_renamed |= await self._write(_rename_decisions, batch)
                thread_keys = [thread_key for thread_key, _ in batch]
                await remove_copies(self._store, await self._store.read(copies.involving, thread_keys))
        return has_renamed

    async def _rename_in_audit(self) -> int:
        """Returns the id of the last entry that it read."""
        after, has_more = 0, True
        while has_more:
            theirs, after, has_more = await self._store.read_in_thread(_entries_after, self._erasure, after)
            for batch in _batches(theirs, ROWS_PER_WRITE):
                await self._write(_rename_entries, batch)
        return after


def _batches(items: list[T], size: int) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _oldest_threads(tx: Tx, erasure: UserErasure) -> list[int]:
    return tx.column(_THREADS, **owned_by(erasure.user))


def _close_threads(tx: Tx, erasure: UserErasure, thread_keys: list[int]) -> list[int]:
    locked = (threads.lock_by_key(tx, thread_key) for thread_key in thread_keys)
    return [deletion.close_locked(tx, thread) for thread in locked if thread]


def _call_hook(tx: Tx, erasure: UserErasure, hook: Callable[[Tx, str, str], bool]) -> bool:
    return hook(tx, erasure.org_id, erasure.user_id)


def _remove_user(tx: Tx, erasure: UserErasure, last_entry_id: int, extensions: Sequence[StoreExtension]) -> None:
    """Erase what has arrived for the user since its table was done, and then the account."""
    user = erasure.user
    users.find(tx, user.org_id, user.user_id, lock=True)
    if _oldest_threads(tx, erasure):
        raise Problem(503, "still_erasing", "The user made a thread while they were being erased. Repeat the request.")
    tx.run(_UNSHARE, org_id=user.org_id, reader_id=user.user_id)
    for extension in extensions:
        while extension.on_user_erased and _call_hook(tx, erasure, extension.on_user_erased):
            pass
        for tables_of_kind, change in (extension.user_tables, _delete), (extension.ledgers, _rename):
            for table in tables_of_kind:
                while keys := _keys_in(tx, table, erasure):
                    change(table, tx, erasure, keys)
    has_more = True
    while has_more:
        theirs, last_entry_id, has_more = _entries_after(tx, erasure, last_entry_id)
        _rename_entries(tx, erasure, theirs)
    user_erasures.remove(tx, erasure)
    users.remove(tx, user.org_id, user.user_id)


#: The primary keys of some rows, by the columns' names.
_Keys = list[dict[str, Any]]
_Change = Callable[[Tx, UserErasure, _Keys], None]


@cache
def _selecting_keys(table: Table) -> Select[Any]:
    return select(*table.primary_key).where(matching(table, "org_id", "user_id")).limit(bindparam("limit"))


def _keys_in(tx: Tx, table: Table, erasure: UserErasure) -> _Keys:
    names = table.primary_key.columns.keys()
    rows = tx.all(_selecting_keys(table), **owned_by(erasure.user), limit=ROWS_PER_READ)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _delete(table: Table, tx: Tx, erasure: UserErasure, keys: _Keys) -> None:
    tx.many(delete_by(table, *table.primary_key.columns.keys()), keys)


def _delete_attachments(tx: Tx, erasure: UserErasure, keys: _Keys) -> None:
    for table in (tables.unsent_attachments, tables.attachment_versions, tables.attachments):
        _delete(table, tx, erasure, keys)


@cache
def _renaming(table: Table) -> Update:
    # An update's parameters cannot be named as its columns. The owner is checked, since a key can be used again.
    columns = {*table.primary_key, table.c.org_id, table.c.user_id}
    is_row = (column == bindparam(f"key_{column.name}") for column in table.c if column in columns)
    return update(table).where(*is_row).values(user_id=bindparam("pseudonym"))


def _rename(table: Table, tx: Tx, erasure: UserErasure, keys: _Keys) -> None:
    rows = ({f"key_{name}": value for name, value in (key | owned_by(erasure.user)).items()} for key in keys)
    tx.many(_renaming(table), [row | {"pseudonym": erasure.pseudonym} for row in rows])


# A charge or an amount takes its share of the sums with it, so those agree with the ledger after each transaction. The
# user's own sums are then zero.
_CHANGES: dict[Table, _Change] = {
    tables.attachments: _delete_attachments,
    tables.charges: lambda tx, erasure, keys: ledger.reassign(tx, keys, erasure.user_id, erasure.pseudonym),
    tables.amounts: lambda tx, erasure, keys: amount_ledger.reassign(tx, keys, erasure.user_id, erasure.pseudonym),
    **{table: partial(_delete, table) for table in (tables.daily_spend, tables.daily_usage, tables.amount_sums)},
}


def _renamed_entry(
    erasure: UserErasure, entry_id: int, org_id: str, actor_id: str, stored: bytes
) -> dict[str, Any] | None:
    """An audit entry's new values, or None if it does not name the user."""
    if org_id != erasure.org_id and actor_id != erasure.user_id:
        return None
    detail, user = decode(stored), (erasure.org_id, erasure.user_id)
    # An operator's entries are in the logs of the organisations that they reached.
    acted = (detail.get("from_org_id", org_id), actor_id) == user
    if (org_id, detail.get("user_id")) == user:
        stored = encode(detail | {"user_id": erasure.pseudonym})
    elif not acted:
        return None
    return {"entry_id": entry_id, "user_id": erasure.pseudonym if acted else actor_id, "detail": stored}


def _entries_after(tx: Tx, erasure: UserErasure, after: int) -> tuple[list[int], int, bool]:
    """Read a page of the audit log: the entries that name the user, the page's last id, and whether it was full."""
    rows = tx.all(_ENTRIES_AFTER, after=after, limit=ROWS_PER_READ)
    theirs = [row[0] for row in rows if _renamed_entry(erasure, *row)]
    return theirs, rows[-1][0] if rows else after, len(rows) == ROWS_PER_READ


def _rename_entries(tx: Tx, erasure: UserErasure, entry_ids: list[int]) -> None:
    # Each is read again, since an entry can name a second user who is being erased.
    rows = [row for entry_id in entry_ids for row in tx.all(_LOCK_ENTRY, entry_id=entry_id)]
    tx.many(_REWRITE_ENTRY, [values for row in rows if (values := _renamed_entry(erasure, *row))])


def _decisions_after(tx: Tx, erasure: UserErasure, after: Row) -> tuple[list[tuple[int, int]], Row | None]:
    """Read a page of all decisions: the thread's key and the seq of the user's, and where the next page begins."""
    rows = tx.all(_DECISIONS, **dict(zip(_INPUT_ORDER.keys(), after, strict=True)), limit=ROWS_PER_READ)
    theirs = [
        (event.thread_key, event.seq)
        for event in stored_events.undamaged(rows)
        if decode(event.body)["data"].get("by") == erasure.user_id
    ]
    return sorted(theirs), rows[-1][-len(after) :] if len(rows) == ROWS_PER_READ else None


def _rename_decisions(tx: Tx, erasure: UserErasure, refs: list[tuple[int, int]]) -> bool:
    """Returns whether it changed any."""
    has_renamed = False
    for thread_key, in_thread in groupby(refs, key=lambda ref: ref[0]):
        thread = threads.lock_by_key(tx, thread_key)
        if thread is None or thread.closed:
            continue
        renamed = []
        for _, seq in in_thread:
            with suppress(StoreDamaged):
                decision = history.event_at(tx, thread_key, seq)
                assert isinstance(decision, InputResolved)
                # A user of another organisation can have the same id.
                if (decision.by_org_id or thread.org_id, decision.by) == (erasure.org_id, erasure.user_id):
                    event_rewriting.replace(tx, thread_key, seq, decision.model_copy(update={"by": erasure.pseudonym}))
                    renamed.append(seq)
        if renamed:
            event_rewriting.announce(tx, thread, renamed)
            has_renamed = True
    return has_renamed
