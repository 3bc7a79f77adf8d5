"""Turns committed events into metrics, spans and log lines, through a bounded queue.

The timelines of running turns are cached. A turn that waited or ran in another process is read from the store.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

from turnlog.core.errors import ResourceNotFound, StoreUnavailable
from turnlog.core.log.cli_events import CliStopped
from turnlog.core.log.events import (
    CallResult,
    EventData,
    JobReported,
    ModelCall,
    ToolCallUnconfirmed,
    ToolCallWaiting,
    TurnEnd,
    TurnLimited,
    TurnPaused,
    TurnWaiting,
    UserMessage,
)
from turnlog.core.log_context import activity_scope
from turnlog.core.store.content import artifacts, prompts
from turnlog.core.store.row_types import EventPosition
from turnlog.core.store.store import Store
from turnlog.core.tools.catalog import ToolCatalog
from turnlog.telemetry.content_capture import ContentCapture
from turnlog.telemetry.logs import log_turn_end
from turnlog.telemetry.metrics import Metrics
from turnlog.telemetry.settings import TelemetrySettings
from turnlog.telemetry.spans import Attributes, SpanData, model_span, prompt_span, tool_span, turn_span
from turnlog.telemetry.timeline import Ending, TimedEvent, Timeline, as_ending, is_summary
from turnlog.util.timestamps import now_ms

logger = logging.getLogger(__name__)

MAX_QUEUED_EVENTS = 20_000
# Projecting events in batches is cheaper than one at a time.
BATCH_DELAY_S = 0.1
YIELD_EVERY_EVENTS = 200
MAX_CACHED_TURNS = 4096
EVICT_AFTER_MS = 60_000
MAX_CACHED_PROMPTS = 32
UNKNOWN_TOOL = "_unknown"


class EventRecorder:
    def __init__(
        self,
        store: Store,
        metrics: Metrics,
        settings: TelemetrySettings,
        secrets: tuple[str, ...],
        send: Callable[[SpanData], None] | None,
    ) -> None:
        self._store, self._metrics, self._settings, self._send = store, metrics, settings, send
        self._capture, self._prompts = ContentCapture(settings.capture_bytes, secrets), _PromptCache(store)
        self._queue: deque[tuple[EventPosition, EventData]] = deque()
        self._has_events, self._flush_requested = asyncio.Event(), asyncio.Event()
        self._next_batch_done = asyncio.Event()
        #: By turn id, least recently active first.
        self._timelines: dict[str, Timeline] = {}
        self._logged_errors: set[type[Exception]] = set()

    def on_event(self, position: EventPosition, event: EventData) -> None:
        # Counted here, because a late report belongs to no turn and is not queued.
        if isinstance(event, JobReported) and event.cost_nano_usd is not None:
            self._metrics.count_tool_cost(event.tool, event.cost_nano_usd)
        if len(self._queue) >= MAX_QUEUED_EVENTS:
            self._metrics.dropped_events.inc()
        elif position.turn_id:
            self._queue.append((position, event))
            self._has_events.set()

    async def run(self) -> None:
        while await self._has_events.wait():
            with suppress(TimeoutError):
                async with asyncio.timeout(BATCH_DELAY_S):
                    await self._flush_requested.wait()
            self._has_events.clear()
            self._flush_requested.clear()
            batch_done, self._next_batch_done = self._next_batch_done, asyncio.Event()
            for count in range(1, len(self._queue) + 1):
                await self._try_to_project(*self._queue.popleft())
                if count % YIELD_EVERY_EVENTS == 0:
                    await asyncio.sleep(0)
            self._evict_idle_turns()
            batch_done.set()

    async def flush(self) -> None:
        """Wait until all queued events are projected. Only `run` projects, so cancelling this loses no event."""
        self._has_events.set()
        self._flush_requested.set()
        await self._next_batch_done.wait()

    def _evict_idle_turns(self) -> None:
        """Evict idle turns, because this process gets no event when another process ends a turn."""
        idle_since_ms = now_ms() - EVICT_AFTER_MS
        for turn in list(takewhile(lambda turn: turn.position.time_ms < idle_since_ms, self._timelines.values())):
            del self._timelines[turn.turn_id]

    async def _try_to_project(self, position: EventPosition, event: EventData) -> None:
        try:
            await self._project(position, event)
        except (ResourceNotFound, StoreUnavailable):
            self._metrics.dropped_events.inc()
        except Exception as error:
            self._metrics.dropped_events.inc()
            if type(error) not in self._logged_errors:
                self._logged_errors.add(type(error))
                logger.exception("telemetry left out a %s event", event.type)

    async def _project(self, position: EventPosition, event: EventData) -> None:
        assert position.turn_id
        if isinstance(event, TurnLimited):
            self._metrics.count_limit(event)
        elif isinstance(event, (CallResult, ToolCallWaiting, ToolCallUnconfirmed)) and event.cost_nano_usd is not None:
            self._metrics.count_tool_cost(event.tool, event.cost_nano_usd)
        turn, ending = self._update_cached(position, event), as_ending(event)
        if ending and turn is None:
            may_be_large = await self._store.read(artifacts.any_in, position.thread.thread_key)
            read = self._store.read_in_thread if may_be_large else self._store.read
            turn = await read(Timeline.read, position)
        if turn and not isinstance(event, (TurnEnd, TurnWaiting, TurnPaused)):
            self._timelines[position.turn_id] = turn
            if len(self._timelines) > MAX_CACHED_TURNS:
                del self._timelines[next(iter(self._timelines))]
        if turn and ending:
            await self._record(turn, ending, position.time_ms)

    def _update_cached(self, position: EventPosition, event: EventData) -> Timeline | None:
        """Add the event to the turn's cached timeline and return that, or None if it must be read from the store."""
        if isinstance(event, UserMessage) and not event.steer:
            return Timeline(position, TimedEvent(position.time_ms, event))
        turn = self._timelines.pop(position.turn_id or "", None)
        # A gap in `seq` may be an event of this turn that another process committed.
        if turn is None or position.seq != turn.position.seq + 1:
            return None
        turn.add(TimedEvent(position.time_ms, event))
        turn.position = position
        return turn

    async def _record(self, turn: Timeline, ending: Ending, time_ms: int) -> None:
        span: SpanData | None = None
        if self._send:
            turn.apply_pending()
        match ending:
            case TurnEnd():
                duration_ms = max(0, time_ms - turn.opened_ms)
                self._metrics.count_turn(turn.agent, turn.stage, ending, duration_ms)
                with activity_scope(turn.thread_id, turn.turn_id, turn.root_turn_id):
                    log_turn_end(turn.agent, turn.stage, ending, duration_ms)
                span = turn_span(turn, ending, time_ms) if self._send else None
            case ModelCall():
                self._metrics.count_model_call(turn.model_name(ending), ending)
                span = model_span(turn, ending, time_ms) if self._send else None
                if span and self._settings.capture_prompts and not is_summary(ending):
                    span.attributes |= await self._prompts_of(turn)
            case CliStopped():
                self._metrics.count_prompt(ending)
                span = prompt_span(turn, ending, time_ms) if self._send else None
            case CallResult():
                tool = await self._tool_label(turn, ending)
                self._metrics.count_tool_call(tool, ending)
                span = tool_span(turn, ending, tool, time_ms) if self._send else None
        if span and self._send:
            if self._settings.capture_content:
                self._capture.add_content(span, turn.state, ending)
            self._send(span)

    async def _tool_label(self, turn: Timeline, result: CallResult) -> str:
        """Return the tool's name, or a placeholder if it is not in the catalog, since it is then model output."""
        if result.call_id in turn.started_call_ids or turn.state.calls[result.call_id].request or turn.state.is_cli:
            return result.tool
        hashes = turn.prompt_hashes()
        contracts = await self._prompts.get(hashes[1]) if hashes else None
        return result.tool if any(contract["name"] == result.tool for contract in contracts or ()) else UNKNOWN_TOOL

    async def _prompts_of(self, turn: Timeline) -> Attributes:
        if (hashes := turn.prompt_hashes()) is None:
            return {}
        instructions, contracts = [await self._prompts.get(prompt_hash) for prompt_hash in hashes]
        return {
            "gen_ai.system_instructions": self._capture.instructions(instructions) if instructions else None,
            "gen_ai.tool.definitions": self._capture.tool_definitions(ToolCatalog.restore(contracts or [])),
        }


class _PromptCache:
    """A small cache of stored instructions and tool catalogs."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: dict[str, Any] = {}

    async def get(self, prompt_hash: str) -> Any:
        """Return the prompt, or None if it was deleted with its thread."""
        if prompt_hash not in self._cache:
            if len(self._cache) >= MAX_CACHED_PROMPTS:
                del self._cache[next(iter(self._cache))]
            with suppress(LookupError):
                self._cache[prompt_hash] = await self._store.read(prompts.get, prompt_hash)
        return self._cache.get(prompt_hash)
