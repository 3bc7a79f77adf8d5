"""Posts each message to a channel once, and edits it when its content changes.

An attempt is stored before it is made. So after a crash, the channel is asked to find the message before it is posted
again. A process that froze can still post after another has taken over. The copy that is stored first stays, and
whoever made the other deletes it.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, select, update

from turnlog.core.channel_interface import Channel, ChannelPost, PostKind
from turnlog.core.errors import Problem, Refused, ResourceNotFound
from turnlog.core.store import restored, threads
from turnlog.core.store.outbox_sender import LEASE_LOST
from turnlog.core.store.sql import Tx, Work, given, matching, sql_literal, upsert
from turnlog.core.store.store import Store
from turnlog.features.channels import health
from turnlog.features.channels.tables import posts
from turnlog.util.json_text import JsonObject, decode, digest, encode

FIRST_PART = "0"
LATE_REQUEST_S = 180

_THIS = matching(posts, "subject", "part")
_ADD = upsert(posts).values(given("subject", "part", "channel", "thread_key", "address")).on_conflict_do_nothing()
_STATE = select(*posts.c["attempts", "message_id", "content_hash"]).where(_THIS)
_LOCK_STATE = _STATE.with_for_update()
_DESTINATION = select(*posts.c["channel", "thread_key", "address"]).where(_THIS)
_ATTEMPT = update(posts).where(_THIS, posts.c.attempts == bindparam("known")).values(attempts=posts.c.attempts + 1)
_SAVE = update(posts).where(_THIS).values(given("message_id", "content_hash"))
_FORGET = delete(posts).where(matching(posts, "subject"), posts.c.thread_key.is_(None))
_IS_DRAFT = (posts.c.part == sql_literal(FIRST_PART)) & (posts.c.attempts > 0) & posts.c.content_hash.is_(None)
_GIVE_UP_DRAFT = update(posts).where(matching(posts, "subject"), _IS_DRAFT).values(given_up=1)
_GIVEN_UP = select(posts.c.given_up).where(_THIS)
_DETACH_UNFINISHED = (
    update(posts)
    .where(posts.c.thread_key == bindparam("deleted_key"), _IS_DRAFT)
    .values(thread_key=None)
    .returning(*posts.c["channel", "subject"])
)


class Destination(NamedTuple):
    """Where the posts about one subject go."""

    subject: str
    channel: str
    #: The posts' rows are deleted with this thread. Without one, `forget` deletes them.
    thread_key: int | None
    address: JsonObject


class _PostState(NamedTuple):
    attempts: int = 0
    message_id: str | None = None
    content_hash: str | None = None


def plan(tx: Tx, to: Destination, part: str = FIRST_PART) -> None:
    """Store where a post will go. Raises ResourceNotFound if its thread is gone."""
    if to.thread_key and ((thread := threads.lock_by_key(tx, to.thread_key)) is None or thread.closed):
        raise ResourceNotFound("thread", to.subject)
    add(tx, to, part)


def add(tx: Tx, to: Destination, part: str = FIRST_PART) -> None:
    """Like `plan`, in a transaction that holds the thread's lock."""
    tx.run(
        _ADD, subject=to.subject, part=part, channel=to.channel, thread_key=to.thread_key, address=encode(to.address)
    )


def destination_of(tx: Tx, subject: str) -> Destination | None:
    row = tx.one(_DESTINATION, subject=subject, part=FIRST_PART)
    return Destination(subject, row[0], row[1], decode(row[2])) if row else None


def forget(tx: Tx, subject: str) -> None:
    """Delete the subject's rows, unless they belong to a thread."""
    tx.run(_FORGET, subject=subject)


def give_up_draft(tx: Tx, subject: str) -> bool:
    """Record that no answer will replace the subject's draft. False if it has none."""
    return bool(tx.run(_GIVE_UP_DRAFT, subject=subject))


def is_given_up(tx: Tx, subject: str) -> bool:
    return bool(tx.value(_GIVEN_UP, subject=subject, part=FIRST_PART))


def detach_unfinished(tx: Tx, thread_key: int) -> list[tuple[str, str]]:
    """Let the rows of the thread's drafts outlive it. Returns each one's channel and subject."""
    return [(channel, subject) for channel, subject in tx.all(_DETACH_UNFINISHED, deleted_key=thread_key)]


class Poster:
    """Keeps the posts about one subject up to date. Use it only while you hold the subject's row in the outbox."""

    def __init__(
        self, store: Store, channel: Channel, to: Destination, redeliver: Work[None], *, since_ms: int | None = None
    ) -> None:
        """`since_ms` is when the subject began. One from before a restore may have posts that the store lacks."""
        self._redeliver = redeliver
        self._store, self._channel, self._to, self._since_ms = store, channel, to, since_ms

    async def put(
        self,
        kind: PostKind,
        text: str = "",
        *,
        part: str = FIRST_PART,
        if_posted: bool = False,
        **fields: Any,
    ) -> None:
        """Make the part's message show a `ChannelPost` with these fields, and post it unless `if_posted`."""
        post = ChannelPost(key=f"{self._to.subject}.{part}", kind=kind, text=text, **fields)
        # Drafts change too often to store each, and to edit one again does no harm.
        content_hash = None if kind == "draft" else digest(repr(post))
        known, may_exist = await self._store.read(self._state_of, part)
        if known.content_hash and content_hash in (None, known.content_hash):
            return
        message_id = known.message_id or (await self._channel.find(self._to.address, post) if may_exist else None)
        if message_id or not if_posted:
            await _despite_lost_lease(self._show(post, part, known, message_id, content_hash))

    async def close_draft(self, note: str) -> None:
        """Replace the draft of an answer that will not come, or delete it if the service refuses that."""
        try:
            await self.put("answer", note, if_posted=True)
        except Refused:
            post = ChannelPost(key=f"{self._to.subject}.{FIRST_PART}", kind="draft")
            known, _ = await self._store.read(self._state_of, FIRST_PART)
            if message_id := known.message_id or await self._channel.find(self._to.address, post):
                await self._channel.delete(self._to.address, message_id, post)

    async def _show(
        self, post: ChannelPost, part: str, known: _PostState, message_id: str | None, content_hash: str | None
    ) -> None:
        channel, address, is_new = self._channel, self._to.address, message_id is None
        if message_id is None:
            await self._store.write(self._begin_attempt, part, known.attempts)
            message_id = await channel.post(address, post)
        elif post.card or (channel.edit_every_s and not post.file):
            await channel.edit(address, message_id, post)
        shown = known._replace(message_id=message_id, content_hash=content_hash)
        if shown == known and (await self._store.read(self._state_of, part))[0] == known:
            return
        if (other := await self._store.write(self._save, part, known, shown)) is None:
            return
        # With no row, the subject was deleted or another process has finished it.
        if is_new and (other.message_id or await channel.find(address, post)) not in (None, message_id):
            await self._delete_copy(message_id, post)
        if other.message_id:
            raise _taken_over()

    def _save(self, tx: Tx, part: str, known: _PostState, shown: _PostState) -> _PostState | None:
        """Store what the message shows. If another process has stored its own meanwhile, return that instead.

        Either one's edit may then have come last, so the message is delivered again.
        """
        row = {"subject": self._to.subject, "part": part}
        stored = tx.one_as(_PostState, _LOCK_STATE, **row)
        if stored and stored[1:] == known[1:]:
            tx.run(_SAVE, **row, message_id=shown.message_id, content_hash=shown.content_hash)
            return None
        if stored:
            tx.run(_SAVE, **row, message_id=stored.message_id, content_hash=None)
            self._redeliver(tx)
        return stored or _PostState()

    async def _delete_copy(self, message_id: str, post: ChannelPost) -> None:
        try:
            await self._channel.delete(self._to.address, message_id, post)
        except Exception as error:
            reason = f"A second copy of a post could not be deleted ({type(error).__name__})."
            await self._store.write(health.record_lost_post, self._channel.name, reason)

    def _state_of(self, tx: Tx, part: str) -> tuple[_PostState, bool]:
        """The part's row, and whether its message may have been posted."""
        state = tx.one_as(_PostState, _STATE, subject=self._to.subject, part=part) or _PostState()
        return state, state.attempts > 0 or (self._since_ms is not None and self._since_ms <= restored.last_ms(tx))

    def _begin_attempt(self, tx: Tx, part: str, known: int) -> None:
        plan(tx, self._to, part)
        if not tx.run(_ATTEMPT, subject=self._to.subject, part=part, known=known):
            raise _taken_over()


def _taken_over() -> Problem:
    return Problem(503, "store_unavailable", "Another process has taken over this post.")


async def _despite_lost_lease(work: Coroutine[None, None, None]) -> None:
    """A request that is under way may still take effect, so its outcome is awaited even if the lease is lost."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError as cancelled:
        if cancelled.args == (LEASE_LOST,):
            with suppress(Exception):
                await asyncio.wait_for(task, LATE_REQUEST_S)
        raise
    finally:
        task.cancel()
