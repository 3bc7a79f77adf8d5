"""The CLIs that this process has running: one for a thread, and none beyond its thread, its idle time or the server."""

import asyncio
import logging
import time
from asyncio.subprocess import PIPE
from contextlib import suppress
from dataclasses import dataclass, field

from turnlog.core.errors import NotFound, StoreUnavailable
from turnlog.core.log.codec import Served
from turnlog.core.log.events import END_TYPES, EventErased
from turnlog.core.store.calls import decisions, inputs
from turnlog.core.store.feed import Channel
from turnlog.core.store.store import Store
from turnlog.features.coding_agents.json_rpc import MAX_FRAME_BYTES, Gone, Peer
from turnlog.features.coding_agents.launch import Program, Programs
from turnlog.features.coding_agents.modes import is_opencode, opencode_env
from turnlog.features.coding_agents.session import Session
from turnlog.features.coding_agents.settings import CliSettings
from turnlog.features.workspaces.service import Workspaces
from turnlog.util.subprocesses import running_program

logger = logging.getLogger(__name__)

LOOK_S = 1.0
CLOSED = Gone("cli_died", "Its process was closed.")


@dataclass(slots=True, eq=False)
class Place:
    session: Session
    #: Whether it was started with the variable that makes OpenCode ask.
    as_opencode: bool
    is_taken: bool = True
    used_at: float = field(default_factory=time.monotonic)

    @property
    def is_idle(self) -> bool:
        return not self.is_taken and self.session.run is None


class Pool:
    def __init__(self, store: Store, programs: Programs, workspaces: Workspaces, settings: CliSettings) -> None:
        self.programs, self.workspaces, self.settings, self._store = programs, workspaces, settings, store
        self._places: dict[int, Place] = {}
        self._room = asyncio.Semaphore(settings.processes)
        self._waiting = 0
        self._opencode_scripts: set[tuple[str, ...]] = set()
        self._keepers: dict[asyncio.Task[None], Place] = {}

    def get(self, thread_key: int) -> Session | None:
        return place.session if (place := self._places.get(thread_key)) else None

    def hold(self, thread_key: int, *, is_taken: bool) -> None:
        """One that a turn has taken is not closed for being idle."""
        if place := self._places.get(thread_key):
            place.is_taken, place.used_at = is_taken, time.monotonic()
        self._make_room()

    async def start(self, thread_key: int, program: Program, erasures: int) -> Session:
        """In place of the thread's last. Waits if all places are busy. Raises OSError."""
        self.close(thread_key)
        self._waiting += 1
        try:
            self._make_room()
            await self._room.acquire()
        finally:
            self._waiting -= 1
        started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        channels = self._store.feed.channels
        place = Place(
            Session(program, erasures, lambda: channels[thread_key].wake() if thread_key in channels else None),
            as_opencode=is_opencode(program.command[0]) or program.command in self._opencode_scripts,
        )
        self._keepers[keeper := asyncio.create_task(self._keep(thread_key, place, started))] = place
        keeper.add_done_callback(self._keepers.pop)
        await started
        return place.session

    def needs_restart(self, thread_key: int) -> bool:
        """If a script has turned out to start OpenCode. From now on that command is started as OpenCode."""
        place = self._places.get(thread_key)
        if place is None or place.as_opencode or not is_opencode(place.session.version or ""):
            return False
        self._opencode_scripts.add(place.session.program.command)
        return True

    def close(self, thread_key: int) -> None:
        if place := self._places.pop(thread_key, None):
            place.session.peer.end(CLOSED)

    async def aclose(self) -> None:
        for thread_key in list(self._places):
            self.close(thread_key)
        await asyncio.gather(*self._keepers)

    def _make_room(self) -> None:
        if self._waiting > self.settings.processes - len(self._places):
            idle = [(place.used_at, thread_key) for thread_key, place in self._places.items() if place.is_idle]
            if idle:
                self.close(min(idle)[1])

    async def _keep(self, thread_key: int, place: Place, started: asyncio.Future[None]) -> None:
        session, program = place.session, place.session.program
        try:
            env = opencode_env(program.env) if place.as_opencode else program.env
            async with running_program(program.command, env, program.folder, MAX_FRAME_BYTES, PIPE) as process:
                peer = session.peer = Peer(process, session.hear)
                listening = asyncio.create_task(peer.listen())
                try:
                    # Whoever asked for it may have been cancelled meanwhile.
                    if not started.done():
                        self._places[thread_key] = place
                        started.set_result(None)
                        await self._watch(thread_key, place, listening)
                finally:
                    peer.end(CLOSED)
                    listening.cancel()
        except (OSError, ValueError) as error:
            if not started.done():
                started.set_exception(
                    OSError(getattr(error, "errno", 0), getattr(error, "strerror", None) or str(error))
                )
        finally:
            if self._places.get(thread_key) is place:
                del self._places[thread_key]
            self._room.release()

    async def _watch(self, thread_key: int, place: Place, listening: asyncio.Task[None]) -> None:
        session = place.session

        def on_events(events: list[Served]) -> None:
            is_erased = place.is_idle and any(event.type == EventErased.type for event in events)
            # Another process has ended the turn that it is still at work on.
            is_orphaned = session.run and any(
                one.type in END_TYPES and one.turn_id == session.turn_id for one in events
            )
            if (is_erased or is_orphaned) and self._places.get(thread_key) is place:
                self.close(thread_key)

        with self._store.feed.channel(thread_key) as channel:
            listening.add_done_callback(lambda _: channel.wake())
            channel.listeners.append(on_events)
            try:
                await self._outlive(thread_key, place, channel)
            finally:
                channel.listeners.remove(on_events)

    async def _outlive(self, thread_key: int, place: Place, channel: Channel) -> None:
        """One that died under a prompt keeps its place until the turn has heard its last words."""
        session = place.session
        while not channel.closed and self._places.get(thread_key) is place:
            if place.is_idle and (not session.peer.is_alive or time.monotonic() - place.used_at > self.settings.idle_s):
                return
            if (run := session.run) and (run.answer.done() or not session.peer.is_alive) and not place.is_taken:
                await self._expire(list(run.asked))
            await channel.changed(min(LOOK_S, self.settings.idle_s))

    async def _expire(self, call_ids: list[str]) -> None:
        """Nobody is left to hear the decision."""
        with suppress(StoreUnavailable, NotFound):
            for call_id in (await self._store.read(inputs.held)).keys() & set(call_ids):
                await self._store.write(decisions.expire_held, call_id)
