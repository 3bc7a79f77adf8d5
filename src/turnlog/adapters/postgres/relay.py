"""Connects the live feeds of the processes that share a PostgreSQL store.

A process broadcasts each thread's tip, and processes that follow the thread read the events from the store. They also
poll once a second, so a lost message only causes a delay. A draft is sent only if a process asks for it, and a
process that is alone sends neither tips nor drafts.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby

from sqlalchemy import any_, bindparam, select

from turnlog.adapters.postgres.notify import HELLO, NotifyChannel, RelayMessage
from turnlog.core.errors import StoreUnavailable
from turnlog.core.log.codec import ServedEvent
from turnlog.core.periodic import run_periodically
from turnlog.core.store import stored_events
from turnlog.core.store.feed import RECENT_EVENTS, DeltaType, Feed, ReplyDraft, ThreadChannel, ToolProgress
from turnlog.core.store.sql import Database, matching
from turnlog.core.store.tables import events, threads

POLL_S = 1.0
BATCH_DELAY_S = 0.005
LISTEN_TIMEOUT_S = 2.0
FINAL_FLUSH_S = 0.5
# As JSON, a character takes at most six bytes.
PIECE_CHARS = 1200

_TIPS = select(threads.c.thread_key, threads.c.tip).where(threads.c.thread_key == any_(bindparam("thread_keys")))
# Includes closed threads, whose runners must see the cancel.
_EVENTS = (
    select(*stored_events.STORED)
    .where(matching(events, "thread_key"), events.c.seq > bindparam("after"))
    .order_by(events.c.seq)
    .limit(RECENT_EVENTS)
)


class PostgresRelay:
    def __init__(self, url: str, db: Database, feed: Feed) -> None:
        self._notifications, self._db, self._feed = NotifyChannel(url), db, feed
        #: Called for a thread that another process woke but does not run.
        self.on_wake: Callable[[int], None] = lambda thread_key: None
        self.on_deleted: Callable[[int], object] = lambda thread_key: None
        self._unsent: dict[tuple[str | int, ...], RelayMessage] = {}
        #: The progress of this process's calls, by thread and call, to send again for a new reader.
        self._progress: dict[tuple[int, str], tuple[int, ToolProgress]] = {}
        self._drafted: set[int] = set()
        self._has_unsent = asyncio.Event()
        self._known_tips: dict[int, int] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        for work in (
            self._notifications.listen(self._receive),
            self._send_loop(),
            run_periodically(self._poll, POLL_S),
        ):
            self._tasks.add(asyncio.create_task(work))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._notifications.is_listening.wait(), LISTEN_TIMEOUT_S)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._flush(), FINAL_FLUSH_S)
        await self._notifications.close()

    def appended(self, thread_key: int, tip: int) -> None:
        if self._notifications.is_alone:
            return
        earlier = self._unsent.get(("tip", thread_key))
        self._enqueue("tip", thread_key, max(tip, earlier[2]) if earlier else tip)

    def wake(self, thread_key: int) -> None:
        self._enqueue("wake", thread_key)

    def deleted(self, thread_key: int) -> None:
        self._enqueue("deleted", thread_key)

    def wanted(self, thread_key: int) -> None:
        self._enqueue("want", thread_key)

    def drafted(self, thread_key: int) -> None:
        if self._notifications.is_alone:
            return
        self._drafted.add(thread_key)
        self._has_unsent.set()

    def progressed(self, thread_key: int, after_seq: int, progress: ToolProgress) -> None:
        self._progress[thread_key, progress.call_id] = after_seq, progress
        if not progress.text:
            del self._progress[thread_key, progress.call_id]
        self._unsent["progress", thread_key, progress.call_id] = ["progress", thread_key, after_seq, *progress]
        self._has_unsent.set()

    def _enqueue(self, kind: str, thread_key: int, *details: int) -> None:
        self._unsent[kind, thread_key] = [kind, thread_key, *details]
        self._has_unsent.set()

    async def _send_loop(self) -> None:
        while True:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            await self._flush()
            await asyncio.sleep(BATCH_DELAY_S)

    async def _flush(self) -> None:
        messages, drafted = list(self._unsent.values()), self._drafted
        self._unsent, self._drafted = {}, set()
        await self._notifications.send([*(message for key in drafted for message in self._pieces_of(key)), *messages])

    def _pieces_of(self, thread_key: int) -> Iterator[RelayMessage]:
        """The unsent part of a local draft. Until a process asks for it, only its start is sent, to announce it."""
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

    def _receive(self, message: RelayMessage) -> None:
        """Handle one message. Unknown kinds and extra fields come from a later release, and are ignored."""
        kind, thread_key, *details = message
        channel = self._feed.channels.get(thread_key)
        if message == HELLO:
            self._enqueue("here", 0)
        elif kind == "wake":
            self.on_wake(thread_key)
        elif kind == "deleted":
            self.on_deleted(thread_key)
        if channel is None:
            return
        if kind == "tip":
            self._catch_up(thread_key, channel, details[0])
        elif kind == "piece" and channel.readers:
            self._receive_piece(thread_key, channel, *details[:6])
        elif kind == "progress":
            channel.set_progress(details[0], ToolProgress(*details[1 : 1 + len(ToolProgress._fields)]))
        elif kind == "want":
            for (key, _), (after_seq, progress) in list(self._progress.items()):
                if key == thread_key:
                    self.progressed(key, after_seq, progress)
            channel.is_wanted = True
            if (draft := channel.draft) and not draft.is_remote:
                draft.relayed_pieces = draft.relayed_chars = 0
                self.drafted(thread_key)
        elif kind == "deleted":
            channel.close()

    def _receive_piece(
        self,
        thread_key: int,
        channel: ThreadChannel,
        turn_id: str,
        message_id: str,
        after_seq: int,
        offset: int,
        kind: DeltaType,
        text: str,
    ) -> None:
        draft = channel.draft
        if draft is None or draft.message_id != message_id:
            # The piece may be late, or from a runner that was taken over.
            if after_seq < max(channel.drafts_ended_at, draft.after_seq if draft else 0):
                return
            draft = channel.begin(ReplyDraft(turn_id, after_seq, message_id, is_remote=True))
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

    def _catch_up(self, thread_key: int, channel: ThreadChannel, tip: int) -> None:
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
                # Readers of a new channel have read the earlier events themselves.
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

    async def _read(self, thread_key: int, after: int) -> list[ServedEvent]:
        rows = await self._db.read(lambda tx: tx.all(_EVENTS, thread_key=thread_key, after=after))
        return [event.served for event in stored_events.undamaged(rows)]
