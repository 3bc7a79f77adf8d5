"""What this process knows of attempts that gave no result: when they settle, and whether their handlers still run.

An attempt has *settled* once its request can no longer take effect: `settle_s` after its deadline, or after its handler
stopped if that was later.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

from turnlog.core.errors import Refused, StoreUnavailable
from turnlog.core.log.events import OutcomeRecorded
from turnlog.core.log.state import CallState
from turnlog.core.store import timers
from turnlog.core.store.calls import checks, outcomes
from turnlog.core.store.store import Store
from turnlog.core.store.turn_writer import TurnWriter
from turnlog.core.tools.context import internals_of
from turnlog.core.tools.handler_output import HandlerOutput
from turnlog.core.tools.questions import Question, Suspension
from turnlog.core.tools.spec import DEFAULT_SETTLE_S, ToolSpec
from turnlog.util.json_text import JsonObject
from turnlog.util.timestamps import now_ms, parse_rfc3339

logger = logging.getLogger(__name__)

MAX_REMEMBERED = 10_000
#: The time that a cancelled async handler gets to stop, before it counts as still running.
UNWIND_S = 0.1
POLL_S = 0.05
HEARTBEAT_S = 2.0
#: Other processes take a handler to be running for this long after its process last said so.
RUNNING_LEASE_MS = 8_000


class Found(NamedTuple):
    """The result of a call that took effect, from its reconciler or from a handler that returned late."""

    value: Any
    output: HandlerOutput

    async def record(self, store: Store, thread_key: int) -> None:
        """Record it as the outcome of a call that has ended as unknown."""
        call, context = self.output.call, self.output.contexts[-1]
        outcome = OutcomeRecorded(call_id=call.call_id, tool=call.tool, happened=True, by=None)
        content = await self._content()
        try:
            await store.write(
                checks.record_unless_erased, thread_key, context.turn_id, outcome.model_copy(update=content)
            )
        except checks.CallErased:
            await store.write(outcomes.record, thread_key, outcome)

    async def _content(self) -> dict[str, Any]:
        try:
            bounded = await self.output.bounded(self.value, truncate=False)
        except Refused as refusal:
            return {"note": f"Its result was withheld. {refusal.detail}"}
        if isinstance(bounded, str):
            return {"note": "Its result did not pass the tool's checks, and was not kept."}
        note = "The files in its result were not kept." if internals_of(self.output.contexts[-1]).files.all else None
        return {"result": bounded.result, "note": note}


class Standing(NamedTuple):
    is_running: bool
    settles_in_s: float
    #: `settle_s` has passed since the deadline, whatever the handler did after it.
    is_overdue: bool
    predates_restore: bool
    settle_s: float


class WatchedHandler:
    """A handler's task and threads. Neither can be stopped against its will."""

    def __init__(self, output: HandlerOutput) -> None:
        self._output, self._internals = output, internals_of(output.contexts[-1])
        self._task: asyncio.Task[Any] | None = None

    async def run(self, arguments: JsonObject) -> Any:
        self._task = asyncio.current_task()
        value = await self._output.spec.handler.run(arguments, self._output.contexts[-1])
        self._internals.returned[:] = [value]
        return value

    @property
    def is_running(self) -> bool:
        return bool(self._task and not self._task.done()) or any(one.is_alive() for one in self._internals.threads)

    @property
    def found(self) -> Found | None:
        values = (value for value in self._internals.returned if not isinstance(value, (Question, Suspension)))
        return next((Found(value, self._output) for value in values), None)


class Attempts:
    def __init__(self) -> None:
        # On the monotonic clock, so that a step of the system clock neither shortens nor prolongs a wait.
        self._deadlines: OrderedDict[tuple[str, str | None], float] = OrderedDict()
        self._handlers: dict[str, list[WatchedHandler]] = {}
        self._watchers: set[asyncio.Task[None]] = set()

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()

    def deadline_of(self, call: CallState) -> float:
        """The deadline of the call's latest attempt, on the monotonic clock. The log gives it, the first time."""
        claim = call.claim
        assert claim and claim.deadline
        if (key := (call.call_id, claim.deadline)) not in self._deadlines:
            # The attempt has begun, whatever a clock that went back says.
            left_ms = parse_rfc3339(claim.deadline) - max(now_ms(), claim.claimed_ms)
            self._deadlines[key] = time.monotonic() + left_ms / 1000
            if len(self._deadlines) > MAX_REMEMBERED:
                self._deadlines.popitem(last=False)
        return self._deadlines[key]

    async def standing(self, store: Store, thread_key: int, call: CallState, spec: ToolSpec | None) -> Standing:
        assert call.claim
        is_running_here = any(handler.is_running for handler in self._handlers.get(call.call_id, ()))
        status = await store.read(checks.status_of, thread_key, call.call_id)
        settle_s = spec.settle_s if spec else DEFAULT_SETTLE_S
        deadline_in_s, stops_in_s = self.deadline_of(call) - time.monotonic(), (status.running_ms - now_ms()) / 1000
        return Standing(
            is_running=is_running_here or stops_in_s > 0,
            settles_in_s=max(deadline_in_s, stops_in_s) + settle_s,
            is_overdue=deadline_in_s + settle_s <= 0,
            predates_restore=call.claim.claimed_ms <= status.restored_ms,
            settle_s=settle_s,
        )

    def late_result(self, call: CallState) -> Found | None:
        return next(filter(None, (handler.found for handler in self._handlers.get(call.call_id, ()))), None)

    async def watch(self, writer: TurnWriter, call: CallState, handler: WatchedHandler) -> None:
        """Follow a handler that was given up on, if it is still running or has just returned."""
        if not (await _still_run_after([handler], UNWIND_S) or handler.found):
            return
        await writer.write_best_effort(checks.mark_running, writer.thread_key, call.call_id, _lease_end_ms())
        handlers = self._handlers.setdefault(call.call_id, [])
        handlers.append(handler)
        if len(handlers) == 1:
            place = _CallPlace(writer.store, writer.thread_key, writer.state.turn_id, call.call_id)
            self._watchers.add(watcher := asyncio.create_task(self._follow(place, call)))
            watcher.add_done_callback(self._watchers.discard)

    async def _follow(self, place: "_CallPlace", call: CallState) -> None:
        """Tell other processes that the handlers run, and then pass on what they returned."""
        handlers = self._handlers[place.call_id]
        try:
            while True:
                is_running = await _still_run_after(handlers, HEARTBEAT_S)
                found, count = self.late_result(call), len(handlers)
                with suppress(StoreUnavailable):
                    if not await place.report(is_running, found) and len(handlers) == count:
                        return
                if not is_running:
                    await asyncio.sleep(HEARTBEAT_S)
        except Exception:
            logger.exception("the handler of call %s is no longer watched", place.call_id)
        finally:
            del self._handlers[place.call_id]


class _CallPlace(NamedTuple):
    store: Store
    thread_key: int
    turn_id: str
    call_id: str

    async def report(self, is_running: bool, found: Found | None) -> bool:
        """Store how the handler stands. False once nothing is left to report."""
        store, claim = self.store, (self.thread_key, self.call_id)
        state = (await store.read(checks.status_of, *claim)).state
        if state not in ("started", "unknown"):
            return False
        if found and state == "unknown":
            await found.record(store, self.thread_key)
            return False
        # Only this process has a late result, so no other may run the call again until that is stored.
        is_pending = is_running or found is not None
        await store.write(checks.mark_running, *claim, _lease_end_ms() if is_pending else now_ms())
        if found:
            await store.write(timers.resume_for_check, self.thread_key, self.turn_id)
        return is_pending


async def _still_run_after(handlers: list[WatchedHandler], seconds: float) -> bool:
    give_up_at = time.monotonic() + seconds
    while any(handler.is_running for handler in handlers):
        if time.monotonic() >= give_up_at:
            return True
        await asyncio.sleep(POLL_S)
    return False


def _lease_end_ms() -> int:
    return now_ms() + RUNNING_LEASE_MS
