"""Keeps a `tools/call` request open while a legacy server's elicitation waits for the user.

If a held request ends first, its input expires. If no reply arrives, the request is cancelled.

It is held for up to 5 minutes, and a write ends `outcome_unknown` if that connection is lost. Over stdio and SSE, such
a server's question does not name its call. To reach the right user, turnlog waits up to 20 seconds until only one call
can have asked. It refuses the question after that, or if another user's call was abandoned in the last ten minutes.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from turnlog.core.errors import StoreUnavailable
from turnlog.core.store import turns
from turnlog.core.store.calls import decisions
from turnlog.core.store.store import Store
from turnlog.core.tools.questions import Suspension, UserResponse
from turnlog.features.mcp_client.elicitation import response_to, suspension_for
from turnlog.features.mcp_client.results import progress_text
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.util.json_text import JsonObject

HOLD_S = 300
RESUME_WITHIN_S = 60
CANCEL_GRACE_S = 5
EXPIRY_RETRY_DELAYS_S = (0, 0.1, 0.5, 2, 10)

ElicitCallback = Callable[[JsonObject], Awaitable[JsonObject]]


class ProgressCallback(Protocol):
    async def __call__(self, progress: float, total: float | None, message: str | None) -> None: ...


SendCall = Callable[[ElicitCallback, ProgressCallback], Coroutine[Any, Any, JsonObject]]


class InFlightCall:
    """One request in flight. It has its own task, so that it can outlive one run of the handler."""

    def __init__(self, entry: ServerEntry, send: SendCall) -> None:
        self._entry = entry
        self._elicitation_lock = asyncio.Lock()
        self._suspension: asyncio.Future[Suspension] = asyncio.Future()
        self._reply: asyncio.Future[UserResponse] = asyncio.Future()
        self._report_progress: Callable[[str], None] = lambda text: None
        self.request = asyncio.create_task(send(self._elicit, self._on_progress))
        # Retrieve the exception, because the task may never be awaited.
        self.request.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def outcome(self, report_progress: Callable[[str], None]) -> JsonObject | Suspension:
        """Wait for the result or the server's next elicitation. Cancelling this cancels the request."""
        self._report_progress = report_progress
        either: list[asyncio.Future[Any]] = [self.request, self._suspension]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.request.cancel()
            raise
        return self.request.result() if self.request.done() else self._suspension.result()

    def answer(self, reply: UserResponse) -> None:
        self._suspension = asyncio.Future()
        if not self._reply.done():
            self._reply.set_result(reply)

    async def _on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._report_progress(progress_text(progress, total, message))

    async def _elicit(self, elicitation: JsonObject) -> JsonObject:
        suspension = replace(suspension_for(self._entry, elicitation), held=True, expires_s=HOLD_S)
        async with self._elicitation_lock:
            # If the server withdrew its previous elicitation, the user is still being shown that one.
            if self._suspension.done():
                return {"action": "cancel"}
            self._reply = asyncio.Future()
            self._suspension.set_result(suspension)
            return response_to(suspension, await self._reply)


class HeldCalls:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._held: dict[str, tuple[InFlightCall, asyncio.Task[None]]] = {}

    def hold(self, call_id: str, turn_id: str, call: InFlightCall) -> None:
        self._held[call_id] = call, asyncio.create_task(self._supervise(call_id, turn_id, call))

    def take(self, call_id: str) -> InFlightCall | None:
        if call_id not in self._held:
            return None
        call, supervisor = self._held.pop(call_id)
        supervisor.cancel()
        return call

    def cancel_all(self) -> None:
        for call_id in list(self._held):
            if call := self.take(call_id):
                call.request.cancel()

    async def _is_turn_unfinished(self, turn_id: str) -> bool:
        with suppress(StoreUnavailable):
            return self._store is None or await self._store.read(turns.is_unfinished, turn_id)
        return True

    async def _supervise(self, call_id: str, turn_id: str, call: InFlightCall) -> None:
        for _ in range(HOLD_S + RESUME_WITHIN_S):
            await asyncio.wait([call.request], timeout=1)
            if call.request.done() or not await self._is_turn_unfinished(turn_id):
                break
        # Cancel the elicitation first, so that the server can end the call cleanly.
        call.answer(UserResponse("cancel", None, None))
        await asyncio.wait([call.request], timeout=CANCEL_GRACE_S)
        call.request.cancel()
        # Repeat, because the input may not have been stored yet.
        for pause_s in EXPIRY_RETRY_DELAYS_S:
            await asyncio.sleep(pause_s)
            with suppress(StoreUnavailable):
                if self._store:
                    await self._store.write(decisions.expire_held, call_id)
        await asyncio.sleep(RESUME_WITHIN_S)
        del self._held[call_id]
