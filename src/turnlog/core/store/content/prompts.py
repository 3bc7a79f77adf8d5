"""Stores instructions and tool definitions, each once, under its hash."""

from hashlib import blake2b
from typing import Any, NamedTuple

from sqlalchemy import delete, exists, select, update

from turnlog.core.store import stored_events
from turnlog.core.store.sql import Tx, given, matching, upsert
from turnlog.core.store.tables import prompt_uses, prompts
from turnlog.util.json_text import decode, encode

_USE = upsert(prompt_uses).on_conflict_do_nothing()
_INSERT = upsert(prompts).on_conflict_do_nothing()
_REPAIR = update(prompts).where(matching(prompts, "hash")).values(given("content"))
_GET = select(prompts.c.content).where(matching(prompts, "hash"))
_IS_USED = exists().where(matching(prompt_uses, "thread_key", "hash"))
# These two locks keep a prompt from being deleted while another transaction begins to use it.
_LOCK_IF_UNUSED = select(_IS_USED, _GET.where(~_IS_USED).with_for_update(read=True).scalar_subquery())
_LOCK = select(prompts.c.hash).where(matching(prompts, "hash")).with_for_update()
_STOP_USING = delete(prompt_uses).where(matching(prompt_uses, "thread_key")).returning(prompt_uses.c.hash)
_DELETE_UNUSED = delete(prompts).where(matching(prompts, "hash"), ~exists().where(matching(prompt_uses, "hash")))


class Prompt(NamedTuple):
    hash: str
    content: bytes

    @classmethod
    def of(cls, value: Any) -> "Prompt":
        content = encode(value)
        return cls(hash_of(content), content)


def hash_of(content: bytes) -> str:
    return blake2b(content, digest_size=12).hexdigest()


def put(tx: Tx, thread_key: int, prompt: Prompt) -> None:
    """Store a prompt for a thread. Repairs a damaged copy, which many threads may share."""
    ((is_used, stored),) = tx.all(_LOCK_IF_UNUSED, thread_key=thread_key, hash=prompt.hash)
    if is_used:
        return
    tx.queue(_USE, thread_key=thread_key, hash=prompt.hash)
    if stored != prompt.content:
        tx.queue(_INSERT if stored is None else _REPAIR, hash=prompt.hash, content=prompt.content)


def share(tx: Tx, thread_key: int, prompt_hash: str) -> None:
    """Let a thread use a prompt of another thread, which this transaction must have locked."""
    tx.queue(_USE, thread_key=thread_key, hash=prompt_hash)


def get(tx: Tx, prompt_hash: str) -> Any:
    content = tx.value(_GET, hash=prompt_hash)
    if content is None:
        raise LookupError(f"prompt {prompt_hash} is not stored")
    return decode(checked(prompt_hash, content))


def checked(prompt_hash: str, content: object) -> bytes:
    if not isinstance(content, bytes) or hash_of(content) != prompt_hash:
        raise stored_events.damaged(f"the prompt {prompt_hash} does not match its hash")
    return content


def release_all(tx: Tx, thread_key: int) -> None:
    """Delete the prompts that this thread alone used."""
    for (prompt_hash,) in sorted(tx.all(_STOP_USING, thread_key=thread_key)):
        tx.all(_LOCK, hash=prompt_hash)
        tx.queue(_DELETE_UNUSED, hash=prompt_hash)
