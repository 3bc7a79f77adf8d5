"""What erasure and deletion do to a channel's stored messages. Their rows stay, so that none is taken again."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from sqlalchemy import bindparam, case, delete, func, null, select, update

from turnlog.core.channel_interface import ChannelMessage
from turnlog.core.identity.caller import Caller
from turnlog.core.store import message_admission, tables
from turnlog.core.store.extension import ExportQuery
from turnlog.core.store.sql import Tx, matching, sql_literal
from turnlog.core.store.store import Store
from turnlog.features.channels import answers, replies
from turnlog.features.channels.posts import Destination
from turnlog.features.channels.tables import IS_PENDING, SAVE_PENDING, THREAD_ID_CHARS, messages, posts
from turnlog.util.json_text import JsonObject, decode, encode

ERASED = "It was erased, with its user or its thread."
BATCH_MESSAGES = 250

# An update's parameters cannot be named as its columns.
_OF_USER = (messages.c.org_id == bindparam("org")) & (messages.c.user_id == bindparam("user"))
_OF_THREAD = _OF_USER & (func.substr(messages.c.conversation, 1, THREAD_ID_CHARS) == bindparam("of_conversation"))
# A reason may be a hook's words about the message.
_ERASE = update(messages).values(
    payload=null(), problem=case((IS_PENDING | messages.c.problem.is_not(None), sql_literal(ERASED)))
)
_THIS = messages.c.message_key == bindparam("key")
_ERASE_ONE, _ERASE_THREAD = (
    [delete(posts).where(posts.c.subject.in_(select(messages.c.message_key).where(rows))), _ERASE.where(rows)]
    for rows in (_THIS, _OF_THREAD)
)
_UNLINK = update(messages).where(_THIS).values(dict.fromkeys(("org_id", "user_id", "sender_key", "rate_key"), null()))
_SOME_OF_USER = select(messages.c.message_key).where(_OF_USER).limit(BATCH_MESSAGES)
_PENDING_IN_THREAD = select(*messages.c["message_key", "channel", "payload"]).where(_OF_THREAD, IS_PENDING)
_ANY_PENDING_IN_THREAD = _PENDING_IN_THREAD.with_only_columns(messages.c.message_key).limit(1)
_THREAD = select(*tables.threads.c["org_id", "user_id", "thread_id"]).where(matching(tables.threads, "thread_key"))

EXPORT = ExportQuery((messages.c.message_key,), "channel payload", matching(messages, "org_id", "user_id"), IS_PENDING)


def erase_user(tx: Tx, org_id: str, user_id: str) -> bool:
    """Erase a batch of the user's messages, and return whether there may be more."""
    keys = [{"key": key} for key in tx.column(_SOME_OF_USER, org=org_id, user=user_id)]
    for statement in (*_ERASE_ONE, _UNLINK):
        tx.many(statement, keys)
    return len(keys) == BATCH_MESSAGES


def erase_thread(tx: Tx, thread_key: int) -> None:
    if scope := _scope_of(tx, thread_key):
        for statement in _ERASE_THREAD:
            tx.run(statement, **scope)


def has_pending(tx: Tx, thread_key: int) -> bool:
    return bool((scope := _scope_of(tx, thread_key)) and tx.one(_ANY_PENDING_IN_THREAD, **scope))


async def erase_copies(store: Store, thread_keys: Sequence[int]) -> None:
    """Remove what the threads' pending messages may repeat of an erased text."""
    for thread_key in thread_keys:
        if await store.read(has_pending, thread_key):
            await store.write_in_thread(_erase_copies, thread_key)


def _erase_copies(tx: Tx, thread_key: int) -> None:
    if (scope := _scope_of(tx, thread_key)) is None:
        return
    owner, thread_id = Caller(scope["user"], scope["org"]), answers.THREAD_PREFIX + scope["of_conversation"]
    for key, channel, stored in tx.all(_PENDING_IN_THREAD, **scope):
        message = ChannelMessage(**decode(stored))
        # A message is still pending if a crash came right after its turn was admitted.
        turn = message_admission.turn_with_key(tx, owner, thread_id, key)
        if turn and not replies.route_of(tx, turn):
            answers.expect(tx, Destination(turn.turn_id, channel, thread_key, message.address))
        tx.run(SAVE_PENDING, message_key=key, payload=None if turn else encode(asdict(replace(message, history=""))))


def _scope_of(tx: Tx, thread_key: int) -> JsonObject | None:
    """The parameters that select a thread's messages. None unless it is a channel's."""
    row = tx.one(_THREAD, thread_key=thread_key)
    if row is None or not row[2].startswith(answers.THREAD_PREFIX):
        return None
    return {"org": row[0], "user": row[1], "of_conversation": row[2].removeprefix(answers.THREAD_PREFIX)}
