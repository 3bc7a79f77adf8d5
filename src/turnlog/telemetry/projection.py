"""Makes committed events into metrics, spans and a line of the log, behind a bounded queue.

Running turns are followed in memory. One that was not, because it waited or ran in another process, is read again.

MERGED: The stored instructions and catalogues that telemetry has to look at. The latest few are kept."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from turnlog.core.errors import NotFound, StoreUnavailable
from turnlog.core.log.cli_events import CliStopped
from turnlog.core.log.events import (
    CallResult,
    EventData,
    JobReported,
    ModelCall,
    ToolCallWaiting,
    TurnEnd,
    TurnLimited,
    TurnPaused,
    TurnWaiting,
    UserMessage,
)
from turnlog.core.log_context import working_on
from turnlog.core.store.content import prompts
from turnlog.core.store.rows import EventPosition
from turnlog.core.store.store import Store
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.telemetry.content_capture import Capture
from turnlog.telemetry.logs import log_turn_end
from turnlog.telemetry.metrics import Metrics
from turnlog.telemetry.settings import TelemetrySettings
from turnlog.telemetry.spans import Attributes, Span, model_span, prompt_span, tool_span, turn_span
from turnlog.telemetry.timeline import Ending, Moment, Timeline, as_ending, is_summary
from turnlog.util.ids import now_ms

logger = logging.getLogger(__name__)

MAX_QUEUED_EVENTS = 20_000
# Events cost less to project many at a time than each as it comes.
GATHER_S = 0.1
EVENTS_AT_ONCE = 200
MAX_FOLLOWED_TURNS = 4096
FOLLOW_QUIET_MS = 60_000
MAX_CACHED_PROMPTS = 32
MADE_UP_TOOL = "_unknown"


class Projection:
    def __init__(
        self,
        store: Store,
        metrics: Metrics,
        settings: TelemetrySettings,
        secrets: tuple[str, ...],
        send: Callable[[Span], None] | None,
    ) -> None:
        self._store, self._metrics, self._settings, self._send = store, metrics, settings, send
        self._capture, self._prompts = Capture(settings.capture_bytes, secrets), Prompts(store)
        self._queue: deque[tuple[EventPosition, EventData]] = deque()
        self._has_news, self._is_awaited, self._next_batch_done = asyncio.Event(), asyncio.Event(), asyncio.Event()
        #: By their ids. The one that has been quiet for longest comes first.
        self._followed: dict[str, Timeline] = {}
        self._faults_logged: set[type[Exception]] = set()

    def hear(self, place: EventPosition, event: EventData) -> None:
        # Counted here, since a late report is of no turn, and so is not queued.
        if isinstance(event, JobReported) and event.cost_nano_usd is not None:
            self._metrics.count_tool_cost(event.tool, event.cost_nano_usd)
        if len(self._queue) >= MAX_QUEUED_EVENTS:
            self._metrics.dropped_events.inc()
        elif place.turn_id:
            self._queue.append((place, event))
            self._has_news.set()

    async def run(self) -> None:
        while await self._has_news.wait():
            with suppress(TimeoutError):
                async with asyncio.timeout(GATHER_S):
                    await self._is_awaited.wait()
            self._has_news.clear()
            self._is_awaited.clear()
            batch_done, self._next_batch_done = self._next_batch_done, asyncio.Event()
            for count in range(1, len(self._queue) + 1):
                await self._try_to_project(*self._queue.popleft())
                if count % EVENTS_AT_ONCE == 0:
                    await asyncio.sleep(0)
            self._forget_quiet_turns()
            batch_done.set()

    async def caught_up(self) -> None:
        """Until all that was heard so far is projected. Only `run` projects, so giving up here loses no event."""
        self._has_news.set()
        self._is_awaited.set()
        await self._next_batch_done.wait()

    def _forget_quiet_turns(self) -> None:
        """The end of a turn that another process runs is never heard here."""
        quiet_since_ms = now_ms() - FOLLOW_QUIET_MS
        for turn in list(takewhile(lambda turn: turn.place.time_ms < quiet_since_ms, self._followed.values())):
            del self._followed[turn.turn_id]

    async def _try_to_project(self, place: EventPosition, event: EventData) -> None:
        try:
            await self._project(place, event)
        except (NotFound, StoreUnavailable):
            self._metrics.dropped_events.inc()
        except Exception as error:
            self._metrics.dropped_events.inc()
            if type(error) not in self._faults_logged:
                self._faults_logged.add(type(error))
                logger.exception("telemetry left out a %s event", event.type)

    async def _project(self, place: EventPosition, event: EventData) -> None:
        assert place.turn_id
        if isinstance(event, TurnLimited):
            self._metrics.count_limit(event)
        elif isinstance(event, (CallResult, ToolCallWaiting)) and event.cost_nano_usd is not None:
            self._metrics.count_tool_cost(event.tool, event.cost_nano_usd)
        turn, ending = self._follow(place, event), as_ending(event)
        if ending and turn is None:
            turn = await self._store.read(Timeline.read, place)
        if turn and not isinstance(event, (TurnEnd, TurnWaiting, TurnPaused)):
            self._followed[place.turn_id] = turn
            if len(self._followed) > MAX_FOLLOWED_TURNS:
                del self._followed[next(iter(self._followed))]
        if turn and ending:
            await self._record(turn, ending, place.time_ms)

    def _follow(self, place: EventPosition, event: EventData) -> Timeline | None:
        """The turn with this event in it, if that takes no read."""
        if isinstance(event, UserMessage) and not event.steer:
            return Timeline(place, Moment(place.time_ms, event))
        turn = self._followed.pop(place.turn_id or "", None)
        # A gap in the thread's numbers may be an event of this turn that we did not hear.
        if turn is None or place.seq != turn.place.seq + 1:
            return None
        turn.add(Moment(place.time_ms, event))
        turn.place = place
        return turn

    async def _record(self, turn: Timeline, ending: Ending, time_ms: int) -> None:
        span: Span | None = None
        if self._send:
            turn.fold_rest()
        match ending:
            case TurnEnd():
                duration_ms = max(0, time_ms - turn.opened_ms)
                self._metrics.count_turn(turn.agent, turn.stage, ending, duration_ms)
                with working_on(turn.thread_id, turn.turn_id, turn.root_turn_id):
                    log_turn_end(turn.agent, turn.stage, ending, duration_ms)
                span = turn_span(turn, ending, time_ms) if self._send else None
            case ModelCall():
                self._metrics.count_model_call(turn.model_name(ending), ending)
                span = model_span(turn, ending, time_ms) if self._send else None
                if span and self._settings.capture_prompts and not is_summary(ending):
                    span.attributes |= await self._prompts_of(turn, ending)
            case CliStopped():
                self._metrics.count_prompt(ending)
                span = prompt_span(turn, ending, time_ms) if self._send else None
            case CallResult():
                tool = await self._real_name(turn, ending)
                self._metrics.count_tool_call(tool, ending)
                span = tool_span(turn, ending, tool, time_ms) if self._send else None
        if span and self._send:
            if self._settings.capture_content:
                self._capture.add_content(span, turn.state, ending)
            self._send(span)

    async def _real_name(self, turn: Timeline, result: CallResult) -> str:
        """A name that is not in the turn's catalogue is the model's own text."""
        if result.call_id in turn.started_call_ids or turn.state.calls[result.call_id].request or turn.state.is_cli:
            return result.tool
        hashes = turn.prompt_hashes()
        contracts = await self._prompts.get(hashes[1]) if hashes else None
        return result.tool if any(contract["name"] == result.tool for contract in contracts or ()) else MADE_UP_TOOL

    async def _prompts_of(self, turn: Timeline, call: ModelCall) -> Attributes:
        if (hashes := turn.prompt_hashes(call)) is None:
            return {}
        instructions, contracts = [await self._prompts.get(prompt_hash) for prompt_hash in hashes]
        return {
            "gen_ai.system_instructions": self._capture.instructions(instructions) if instructions else None,
            "gen_ai.tool.definitions": self._capture.tool_definitions(ToolCatalog.restore(contracts or [])),
        }


class Prompts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, Any] = {}

    async def get(self, prompt_hash: str) -> Any:
        """None if it went with its thread."""
        if prompt_hash not in self._kept:
            if len(self._kept) >= MAX_CACHED_PROMPTS:
                del self._kept[next(iter(self._kept))]
            with suppress(LookupError):
                self._kept[prompt_hash] = await self._store.read(prompts.get, prompt_hash)
        return self._kept.get(prompt_hash)
