"""The pool of running CLI processes, with at most one per thread.

A process is killed when its thread is deleted, when it has been idle too long, and when the server stops.

A thread's process is replaced if it has ended, or after a change of settings, credential or branch, or an erasure. The
new one loads the CLI's own conversation if that is current, or else gets the branch's last 100,000 bytes.
"""

import asyncio
import logging
import time
from asyncio.subprocess import PIPE
from contextlib import suppress
from dataclasses import dataclass, field

from turnlog.core.errors import ResourceNotFound, StoreUnavailable
from turnlog.core.log.codec import ServedEvent
from turnlog.core.log.events import END_TYPES, EventErased
from turnlog.core.store.calls import decisions, input_queries
from turnlog.core.store.feed import ThreadChannel
from turnlog.core.store.store import Store
from turnlog.features.coding_agents.json_rpc import MAX_FRAME_BYTES, JsonRpcPeer, PeerClosed
from turnlog.features.coding_agents.launch import LaunchConfig, LaunchConfigBuilder
from turnlog.features.coding_agents.session import AcpSession
from turnlog.features.coding_agents.settings import CliProcessSettings
from turnlog.features.workspaces.service import WorkspaceService
from turnlog.util.subprocesses import running_program

logger = logging.getLogger(__name__)

POLL_S = 1.0
CLOSED = PeerClosed("cli_died", "Its process was closed.")


@dataclass(slots=True, eq=False)
class _PoolEntry:
    session: AcpSession
    in_use: bool = True
    used_at: float = field(default_factory=time.monotonic)

    @property
    def is_idle(self) -> bool:
        return not self.in_use and self.session.active_prompt is None


class CliProcessPool:
    def __init__(
        self, store: Store, launches: LaunchConfigBuilder, workspaces: WorkspaceService, settings: CliProcessSettings
    ) -> None:
        self.launches, self.workspaces, self.settings, self._store = launches, workspaces, settings, store
        self._entries: dict[int, _PoolEntry] = {}
        self._slots = asyncio.Semaphore(settings.processes)
        self._waiting = 0
        self._supervisors: dict[asyncio.Task[None], _PoolEntry] = {}

    def get(self, thread_key: int) -> AcpSession | None:
        return entry.session if (entry := self._entries.get(thread_key)) else None

    def mark(self, thread_key: int, *, in_use: bool) -> None:
        """Mark whether a turn is using the process. One that is in use is not closed for being idle."""
        if entry := self._entries.get(thread_key):
            entry.in_use, entry.used_at = in_use, time.monotonic()
        self._evict_idle()

    async def start(self, thread_key: int, launch: LaunchConfig, erasures: int) -> AcpSession:
        """Replace the thread's process with a new one. Waits if all slots are busy. Raises OSError."""
        self.close(thread_key)
        self._waiting += 1
        try:
            self._evict_idle()
            await self._slots.acquire()
        finally:
            self._waiting -= 1
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        channels = self._store.feed.channels
        session = AcpSession(launch, erasures, lambda: channels[thread_key].wake() if thread_key in channels else None)
        entry = _PoolEntry(session)
        self._supervisors[supervisor := asyncio.create_task(self._supervise(thread_key, entry, started))] = entry
        supervisor.add_done_callback(self._supervisors.pop)
        await started
        return entry.session

    def close(self, thread_key: int) -> None:
        if entry := self._entries.pop(thread_key, None):
            entry.session.peer.end(CLOSED)

    async def aclose(self) -> None:
        for thread_key in list(self._entries):
            self.close(thread_key)
        await asyncio.gather(*self._supervisors)

    def _evict_idle(self) -> None:
        if self._waiting > self.settings.processes - len(self._entries):
            idle = [(entry.used_at, thread_key) for thread_key, entry in self._entries.items() if entry.is_idle]
            if idle:
                self.close(min(idle)[1])

    async def _supervise(self, thread_key: int, entry: _PoolEntry, started: asyncio.Future[None]) -> None:
        session, launch = entry.session, entry.session.launch
        try:
            env = {**launch.env, **launch.setup.env}
            async with running_program(launch.command, env, launch.folder, MAX_FRAME_BYTES, PIPE) as process:
                peer = session.peer = JsonRpcPeer(process, session.on_message)
                listening = asyncio.create_task(peer.listen())
                try:
                    # The caller of `start` may have been cancelled meanwhile.
                    if not started.done():
                        self._entries[thread_key] = entry
                        started.set_result(None)
                        await self._watch_thread(thread_key, entry, listening)
                finally:
                    peer.end(CLOSED)
                    listening.cancel()
                    await self._expire_approvals(session)
        except (OSError, ValueError) as error:
            if not started.done():
                reason = getattr(error, "strerror", None) or str(error)
                started.set_exception(OSError(getattr(error, "errno", 0), reason))
        finally:
            if self._entries.get(thread_key) is entry:
                del self._entries[thread_key]
            self._slots.release()

    async def _watch_thread(self, thread_key: int, entry: _PoolEntry, listening: asyncio.Task[None]) -> None:
        session = entry.session

        def on_events(events: list[ServedEvent]) -> None:
            is_erased = entry.is_idle and any(event.type == EventErased.type for event in events)
            # Another server process has ended the turn that this CLI is still working on.
            is_orphaned = session.active_prompt and any(
                one.type in END_TYPES and one.turn_id == session.turn_id for one in events
            )
            if (is_erased or is_orphaned) and self._entries.get(thread_key) is entry:
                self.close(thread_key)

        with self._store.feed.channel(thread_key) as channel:
            listening.add_done_callback(lambda _: channel.wake())
            channel.listeners.append(on_events)
            try:
                await self._wait_until_unused(thread_key, entry, channel)
            finally:
                channel.listeners.remove(on_events)

    async def _wait_until_unused(self, thread_key: int, entry: _PoolEntry, channel: ThreadChannel) -> None:
        """A process that died during a prompt keeps its entry until the turn has recorded its last output."""
        session = entry.session
        while not channel.closed and self._entries.get(thread_key) is entry:
            if entry.is_idle and (not session.peer.is_alive or time.monotonic() - entry.used_at > self.settings.idle_s):
                return
            active = session.active_prompt
            if active and (active.response.done() or not session.peer.is_alive) and not entry.in_use:
                await self._expire_approvals(session)
            await channel.changed(min(POLL_S, self.settings.idle_s))

    async def _expire_approvals(self, session: AcpSession) -> None:
        """Expire the approvals whose decisions the CLI can no longer receive. That resumes a turn that waits."""
        if not (call_ids := set(session.active_prompt.pending_permissions if session.active_prompt else ())):
            return
        with suppress(StoreUnavailable, ResourceNotFound):
            for call_id in (await self._store.read(input_queries.held)).keys() & call_ids:
                await self._store.write(decisions.expire_held, call_id)
