"""Joins the feeds of the processes that share a PostgreSQL store.

A process tells the others how far a thread's log has come, and those who follow that thread read the events from the
store. They also ask it once a second, so a lost note only delays them. A draft goes to whoever has asked for it.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby

from sqlalchemy import any_, bindparam, select

from turnlog.adapters.postgres.notify import Note, Notifications
from turnlog.core.errors import StoreUnavailable
from turnlog.core.log.codec import Served
from turnlog.core.periodic import repeat
from turnlog.core.store import event_bytes
from turnlog.core.store.feed import RECENT_EVENTS, Channel, DeltaType, Draft, Feed
from turnlog.core.store.sql import Database, Tx, matching
from turnlog.core.store.tables import events, threads

POLL_S = 1.0
GATHER_S = 0.005
LISTEN_WITHIN_S = 2.0
LAST_WORDS_S = 0.5
# As JSON, a character takes at most six bytes.
PIECE_CHARS = 1200

_TIPS = select(threads.c.thread_key, threads.c.tip).where(threads.c.thread_key == any_(bindparam("thread_keys")))
# Also of a closed thread, whose runner must hear that it is to stop.
_EVENTS = (
    select(*event_bytes.STORED)
    .where(matching(events, "thread_key"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
    .limit(RECENT_EVENTS)
)


class PostgresRelay:
    def __init__(self, url: str, db: Database, feed: Feed) -> None:
        self._notifications, self._db, self._feed = Notifications(url), db, feed
        #: Hears of threads that another process has poked and does not run.
        self.on_wake: Callable[[int], None] = lambda thread_key: None
        self.on_deleted: Callable[[int], object] = lambda thread_key: None
        self._unsent: dict[tuple[str, int], Note] = {}
        self._drafted: set[int] = set()
        self._has_news = asyncio.Event()
        self._known_tips: dict[int, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        for work in (self._notifications.listen(self._hear), self._keep_telling(), repeat(self._poll, POLL_S)):
            self._tasks.add(asyncio.create_task(work))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._notifications.has_listened.wait(), LISTEN_WITHIN_S)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._tell_all(), LAST_WORDS_S)
        await self._notifications.close()

    def appended(self, thread_key: int, tip: int) -> None:
        earlier = self._unsent.get(("tip", thread_key))
        self._tell("tip", thread_key, max(tip, earlier[2]) if earlier else tip)

    def wake(self, thread_key: int) -> None:
        self._tell("poke", thread_key)

    def deleted(self, thread_key: int) -> None:
        self._tell("deleted", thread_key)

    def wanted(self, thread_key: int) -> None:
        self._tell("want", thread_key)

    def drafted(self, thread_key: int) -> None:
        self._drafted.add(thread_key)
        self._has_news.set()

    def _tell(self, kind: str, thread_key: int, *details: int) -> None:
        self._unsent[kind, thread_key] = [kind, thread_key, *details]
        self._has_news.set()

    async def _keep_telling(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            await self._tell_all()
            await asyncio.sleep(GATHER_S)

    async def _tell_all(self) -> None:
        notes, drafted = list(self._unsent.values()), self._drafted
        self._unsent, self._drafted = {}, set()
        await self._notifications.send([*(note for key in drafted for note in self._pieces_of(key)), *notes])

    def _pieces_of(self, thread_key: int) -> Iterator[Note]:
        """What is new in a draft of ours. Unless someone wants it, only its start goes out, to make it known."""
        channel = self._feed.channels.get(thread_key)
        if channel is None or (draft := channel.draft) is None or draft.is_remote:
            return
        pieces = draft.pieces[draft.relayed_pieces :] if channel.is_wanted or not draft.relayed_pieces else []
        about = ["piece", thread_key, draft.turn_id, draft.message_id, draft.after_seq]
        draft.relayed_pieces += len(pieces)
        for kind, run in groupby(pieces, key=lambda piece: piece[0]):
            text = "".join(piece for _, piece in run)
            for start in range(0, len(text), PIECE_CHARS):
                yield [*about, draft.relayed_chars + start, kind, text[start : start + PIECE_CHARS]]
            draft.relayed_chars += len(text)
        if not pieces:
            yield [*about, draft.chars, "text_delta", ""]

    def _hear(self, note: Note) -> None:
        """A note of another shape is a later release's."""
        kind, thread_key, *details = note
        channel = self._feed.channels.get(thread_key)
        if kind == "poke":
            self.on_wake(thread_key)
        elif kind == "deleted":
            self.on_deleted(thread_key)
        if channel is None:
            return
        if kind == "tip":
            self._catch_up(thread_key, channel, details[0])
        elif kind == "piece" and channel.readers:
            self._take_piece(thread_key, channel, *details[:6])
        elif kind == "want":
            channel.is_wanted = True
            if (draft := channel.draft) and not draft.is_remote:
                draft.relayed_pieces = draft.relayed_chars = 0
                self.drafted(thread_key)
        elif kind == "deleted":
            channel.close()

    def _take_piece(
        self,
        thread_key: int,
        channel: Channel,
        turn_id: str,
        message_id: str,
        after_seq: int,
        offset: int,
        kind: DeltaType,
        text: str,
    ) -> None:
        draft = channel.draft
        if draft is None or draft.message_id != message_id:
            # It may come late, or from a runner that has been taken over.
            if after_seq < max(channel.drafts_ended_at, draft.after_seq if draft else 0):
                return
            draft = channel.begin(Draft(turn_id, after_seq, message_id, is_remote=True))
            self._catch_up(thread_key, channel, after_seq)
            self.wanted(thread_key)
        if offset > draft.chars:
            self.wanted(thread_key)
        elif new_text := text[draft.chars - offset :]:
            draft.add(kind, new_text)
            channel.wake()

    async def _poll(self) -> None:
        channels = dict(self._feed.channels)
        for thread_key, channel in channels.items():
            if channel.draft and channel.draft.pieces:
                self.drafted(thread_key)
        if not channels:
            return
        tips: dict[int, int] = dict(await self._db.read(lambda tx: tx.all(_TIPS, thread_keys=list(channels))))
        for thread_key, channel in channels.items():
            if thread_key in tips:
                self._catch_up(thread_key, channel, tips[thread_key])
            else:
                channel.close()

    def _catch_up(self, thread_key: int, channel: Channel, tip: int) -> None:
        if tip <= channel.complete_through:
            return
        if thread_key not in self._known_tips:
            self._tasks.add(task := asyncio.create_task(self._fetch(thread_key)))
            task.add_done_callback(self._tasks.discard)
        self._known_tips[thread_key] = max(tip, self._known_tips.get(thread_key, 0))

    async def _fetch(self, thread_key: int) -> None:
        try:
            while channel := self._feed.channels.get(thread_key):
                if (tip := self._known_tips[thread_key]) <= channel.complete_through:
                    return
                # Whoever joined a new channel has read what came before for themselves.
                after = channel.complete_through or max(0, tip - RECENT_EVENTS)
                if not (found := await self._read(thread_key, after)):
                    return
                channel.complete_through = max(channel.complete_through, after)
                # Readers find the gap that a damaged event leaves, and get its error from the store.
                for _, run in groupby(enumerate(found), key=lambda pair: pair[1].seq - pair[0]):
                    channel.publish([event for _, event in run])
                channel.complete_through = max(channel.complete_through, found[-1].seq)
        except StoreUnavailable:
            return  # the next poll tries again
        finally:
            del self._known_tips[thread_key]

    async def _read(self, thread_key: int, after: int) -> list[Served]:
        def read(tx: Tx) -> list[Served]:
            return [
                event.served for event in event_bytes.undamaged(tx.all(_EVENTS, thread_key=thread_key, after=after))
            ]

        return await self._db.read(read)
