"""Admits calls from code, once for each idempotency key.

Each key has a thread of its own, so no call queues behind another. The key's hash is also stored apart from the
thread and from its user, and is never deleted, so a key stays used when its call is gone.
"""

from typing import NamedTuple

from sqlalchemy import delete, insert, select

from turnlog.core.errors import Problem, StoreFull
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import UserMessage
from turnlog.core.log.turn_config import CALL_PREFIX
from turnlog.core.store import message_admission, profiles, threads, turns
from turnlog.core.store.append import append
from turnlog.core.store.identity import users
from turnlog.core.store.message_admission import Admitted, IdempotencyKey
from turnlog.core.store.row_types import ThreadRow, TurnRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import admissions, call_keys
from turnlog.util.ids import new_id
from turnlog.util.json_text import digest

_IS_USED = select(call_keys.c.key_hash).where(matching(call_keys, "key_hash"))
_USE = insert(call_keys).inline()
_ADMIT = insert(admissions).inline()
_FORGET = delete(admissions).where(matching(admissions, "thread_key", "key"))


class CallKey(NamedTuple):
    """A caller's idempotency key, and a hash of the request that it came with."""

    caller: Caller
    value: str
    request_hash: str

    @property
    def hash(self) -> str:
        return digest([self.caller.org_id, self.caller.user_id, self.value])

    @property
    def thread_id(self) -> str:
        return CALL_PREFIX + self.hash


def is_used(tx: Tx, key_hash: str) -> bool:
    return tx.one(_IS_USED, key_hash=key_hash) is not None


def use(tx: Tx, key_hash: str) -> None:
    """Keep a key's hash for good. A restore carries it over."""
    tx.run(_USE, key_hash=key_hash)


def find(tx: Tx, key: CallKey) -> Admitted | None:
    """The turn that the key started, or None if the key is new."""
    # This is read first. Otherwise an admission that commits between the two reads would look like a deleted call.
    was_used = is_used(tx, key.hash)
    earlier = message_admission.find_by_key(tx, key.caller, key.thread_id, IdempotencyKey(key.hash, key.request_hash))
    if was_used and earlier is None:
        detail = "The call with this key was deleted, and may have run. Nothing ran now. A new call needs a new key."
        raise Problem(410, "call_deleted", detail)
    return earlier


def admit(tx: Tx, key: CallKey, title: str, opening: UserMessage, *, per_minute: int | None, is_full: bool) -> Admitted:
    users.lock_active(tx, key.caller)
    tx.lock("call_key", key.hash)
    if earlier := find(tx, key):
        return earlier
    thread = open_thread(tx, key.thread_id, title, opening)
    turn = start(tx, thread, opening.model_copy(update={"key": key.hash}), per_minute=per_minute, is_full=is_full)
    use(tx, key.hash)
    tx.run(_ADMIT, thread_key=thread.thread_key, key=key.hash, request_hash=key.request_hash, turn_id=turn.turn_id)
    return Admitted(turn, is_new=True)


def open_thread(tx: Tx, thread_id: str, title: str, opening: UserMessage) -> ThreadRow:
    """Lock the `execution` thread with this id, which is created if necessary."""
    assert opening.command
    caller = opening.command.caller
    threads.create(
        tx, caller, thread_id, title, "execution", opening.command.conversation, source=opening.command.source
    )
    thread = threads.lock(tx, caller, thread_id)
    if thread is None or thread.closed or thread.thread_class != "execution":
        raise Problem(409, "thread_exists", f"The thread {thread_id} is a chat, or is being deleted.")
    return thread


def start(tx: Tx, thread: ThreadRow, opening: UserMessage, *, per_minute: int | None, is_full: bool) -> TurnRow:
    """Start a turn at the end of a thread from `open_thread`."""
    assert opening.command
    # A call with a root is part of a turn that was accepted, and must be able to finish.
    if is_full and not opening.command.root:
        raise StoreFull
    message_admission.count_message(tx, opening.command.caller, per_minute)
    profiles.assign(tx, thread, opening.profile)
    turn_id = new_id("turn")
    append(tx, thread, turn_id, [opening.model_copy(update={"parent_turn_id": thread.head_turn_id})])
    tx.wakeups.append(thread.thread_key)
    return turns.get(tx, turn_id)


def forget_request(tx: Tx, thread: ThreadRow) -> None:
    """Keep only the key's hash, if this is a key's thread. After an erasure it cannot report the call any more."""
    if thread.thread_class == "execution" and thread.thread_id.startswith(CALL_PREFIX):
        tx.run(_FORGET, thread_key=thread.thread_key, key=thread.thread_id.removeprefix(CALL_PREFIX))
