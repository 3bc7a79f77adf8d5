"""Erasing a user who has been offboarded: first their threads, and then all the rest in one transaction.

The pseudonym is made in that transaction and written nowhere beside the user's id, so nothing leads back from it.
"""

import secrets
from contextlib import suppress
from itertools import groupby

from sqlalchemy import bindparam, delete, select, update

from turnlog.domain.caller import Caller
from turnlog.domain.errors import Damaged, Problem
from turnlog.domain.jsontext import decode, encode
from turnlog.log.events import InputResolved
from turnlog.store import audit, cold, history, rewriting, tables, threads
from turnlog.store.retention import deletion
from turnlog.store.sql import Tx, given, matching
from turnlog.store.tables import holdings
from turnlog.store.teams import users
from turnlog.store.threads import owned_by

THREADS_AT_ONCE = 200
ROWS_AT_ONCE = 1000

_THREADS = (
    select(tables.threads.c.thread_key)
    .where(matching(tables.threads, "org_id", "user_id"))
    .order_by(tables.threads.c.thread_key)
    .limit(THREADS_AT_ONCE)
)
_FILES = select(tables.attachments.c.attachment_id).where(matching(tables.attachments, "org_id", "user_id"))
_DELETE = [
    delete(tables.unsent_attachments).where(tables.unsent_attachments.c.attachment_id.in_(_FILES)),
    delete(tables.shares).where(matching(tables.shares, "org_id"), tables.shares.c.reader_id == bindparam("user_id")),
    *(delete(table).where(matching(table, "org_id", "user_id")) for table in holdings.OF_A_USER),
]
_RENAME = [
    update(table)
    .where(table.c.org_id == bindparam("org"), table.c.user_id == bindparam("user"))
    .values(user_id=bindparam("pseudonym"))
    for table in holdings.LEDGERS
    if table is not tables.audit
]
_AUDIT = (
    select(*tables.audit.c["entry_id", "org_id", "user_id", "detail"])
    .where(matching(tables.audit, "org_id") | matching(tables.audit, "user_id"))
    .where(tables.audit.c.entry_id > bindparam("after"))
    .order_by(tables.audit.c.entry_id)
    .limit(ROWS_AT_ONCE)
)
_REWRITE_ENTRY = update(tables.audit).where(matching(tables.audit, "entry_id")).values(given("user_id", "detail"))
_DECISIONS = (
    select(*cold.STORED, tables.inputs.c.input_id)
    .join_from(
        tables.inputs,
        tables.events,
        (tables.events.c.thread_key == tables.inputs.c.thread_key)
        & (tables.events.c.seq == tables.inputs.c.resolved_seq),
    )
    .where(tables.inputs.c.input_id > bindparam("after"))
    .order_by(tables.inputs.c.input_id)
    .limit(ROWS_AT_ONCE)
)


def close_threads(tx: Tx, user: Caller) -> list[int]:
    """The keys of some of the user's threads, now closed. None are left once this is empty."""
    _lock_offboarded(tx, user)
    locked = (threads.lock_by_key(tx, thread_key) for (thread_key,) in tx.all(_THREADS, **owned_by(user)))
    return [deletion.close_locked(tx, thread) for thread in locked if thread]


def erase_rest(tx: Tx, admin: Caller, user: Caller) -> None:
    _lock_offboarded(tx, user)
    if tx.one(_THREADS, **owned_by(user)):
        raise Problem(503, "still_erasing", "The user made a thread while they were being erased. Repeat the request.")
    pseudonym = f"erased_{secrets.token_hex(12)}"
    for deleting in _DELETE:
        tx.run(deleting, **owned_by(user))
    _rename_in_decisions(tx, user, pseudonym)
    for renaming in _RENAME:
        tx.run(renaming, org=user.org_id, user=user.user_id, pseudonym=pseudonym)
    _rename_in_audit(tx, user, pseudonym)
    audit.record_in(tx, user.org_id, admin, "user.erased", user_id=pseudonym)
    users.forget(tx, user.org_id, user.user_id)


def _lock_offboarded(tx: Tx, user: Caller) -> None:
    if users.find(tx, user.org_id, user.user_id, lock=True).active:
        raise Problem(409, "user_reinstated", "The user was reinstated meanwhile. Repeat the request to erase them.")


def _rename_in_audit(tx: Tx, user: Caller, pseudonym: str) -> None:
    after = 0
    while rows := tx.all(_AUDIT, **owned_by(user), after=after):
        for after, org_id, actor_id, stored in rows:
            detail = decode(stored)
            # An operator's entries are in the logs of the organisations that they reached.
            acted = (detail.get("from_org_id", org_id), actor_id) == _ids(user)
            is_named = (org_id, detail.get("user_id")) == _ids(user)
            if acted or is_named:
                detail |= {"user_id": pseudonym} if is_named else {}
                tx.run(_REWRITE_ENTRY, entry_id=after, user_id=pseudonym if acted else actor_id, detail=encode(detail))


def _rename_in_decisions(tx: Tx, user: Caller, pseudonym: str) -> None:
    """Those that they made in other people's threads, as an approver or as the operator."""
    theirs, after = [], ""
    while rows := tx.all(_DECISIONS, after=after):
        theirs += [
            (event.thread_key, event.seq)
            for event in cold.undamaged(rows)
            if decode(event.body)["data"].get("by") == user.user_id
        ]
        after = rows[-1][-1]
    for thread_key, spots in groupby(sorted(theirs), key=lambda spot: spot[0]):
        thread, seqs = threads.lock_by_key(tx, thread_key), [seq for _, seq in spots]
        if thread is None or thread.closed:
            continue
        renamed = []
        for seq in seqs:
            with suppress(Damaged):
                decision = history.event_at(tx, thread_key, seq)
                assert isinstance(decision, InputResolved)
                if (decision.by_org_id or thread.org_id) == user.org_id:  # else it was another user of the same id
                    rewriting.replace(tx, thread_key, seq, decision.model_copy(update={"by": pseudonym}))
                    renamed.append(seq)
        if renamed:
            rewriting.announce(tx, thread, renamed)


def _ids(user: Caller) -> tuple[str, str]:
    return user.org_id, user.user_id
