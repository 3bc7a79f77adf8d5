"""Races between two open transactions, which only PostgreSQL can have."""

import asyncio
import threading
import time

import pytest

from tests.core.store.support import admit, types_in
from tests.support.rig import until
from turnlog.core.engine_interface import Lease
from turnlog.core.identity.caller import OWNER
from turnlog.core.log.events import TurnStarted, UserMessage
from turnlog.core.store import deletion, threads, turn_commits
from turnlog.core.store.append import append
from turnlog.core.store.content import attachments
from turnlog.core.store.turn_writer import open_turn_writer
from turnlog.util.file_inspection import File

pytestmark = pytest.mark.parametrize("either_database", ["postgres"], indirect=True)

HOLDS_ONE_UP = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
FILE = attachments.NewFile.of(OWNER, File("a.txt", b"text", "text/plain"))


class Rival:
    """A write that starts during another transaction."""

    def __init__(self, store, *work):
        self._may_begin, self._is_over = threading.Event(), threading.Event()
        self.task = asyncio.create_task(self._write(store, work))

    def let_in(self, tx):
        """Whether it has had to wait for this transaction."""
        self._may_begin.set()
        while not self._is_over.is_set():
            if tx.cursor.execute(HOLDS_ONE_UP).fetchone():
                return True
            time.sleep(0.005)
        return False

    async def _write(self, store, work):
        try:
            await until(self._may_begin.is_set)
            return await store.write(*work)
        finally:
            self._is_over.set()


async def test_no_takeover_comes_between_the_fence_check_and_the_writes(store):
    turn = await admit(store)
    async with open_turn_writer(store, turn.thread_key, Lease(1)) as writer:
        await writer.commit()  # so that the next has no fence to raise
        takeover = Rival(store, turn_commits.take_over, turn.thread_key, 2)
        started = TurnStarted(model="m", instructions_hash="i", tools_hash="t")
        assert await writer.commit(started, precondition=takeover.let_in)
    assert (await takeover.task).state.started == started
    assert await types_in(store, turn) == ["user_message", "turn_started"]


def use_in_an_event(tx, turn):
    steer = UserMessage(text="", key=None, steer=True, attachments=(FILE.attachment,))
    attachments.put(tx, FILE)
    append(tx, threads.lock_by_key(tx, turn.thread_key), turn.turn_id, [steer])


@pytest.mark.parametrize("use", [use_in_an_event, lambda tx, _: attachments.upload(tx, FILE)], ids=["event", "upload"])
async def test_a_file_stored_again_while_its_last_thread_is_deleted_is_kept(store, use):
    old, new = await admit(store, "old"), await admit(store, "new")
    await store.write(use_in_an_event, old)
    await store.write(deletion.close, OWNER, "old")
    emptying = Rival(store, deletion.empty, old.thread_key, (), ())
    await store.write(lambda tx: (use(tx, new), emptying.let_in(tx)))
    await emptying.task
    assert (await store.read(attachments.file_of, FILE.attachment)).content == b"text"
