"""Calls that stay open while an older server's question waits for its user.

A held call that ends by itself has its input expired, and one that nobody comes back for is cancelled.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from turnlog.core.errors import StoreUnavailable
from turnlog.core.store import turns
from turnlog.core.store.calls import decisions
from turnlog.core.store.store import Store
from turnlog.core.tools.questions import Reply, Suspension
from turnlog.features.mcp_client.elicitation import response_to, suspension_for
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.util.json_text import JsonObject

HOLD_S = 300
COLLECT_WITHIN_S = 60
WIND_UP_S = 5
EXPIRY_PAUSES_S = (0, 0.1, 0.5, 2, 10)

Ask = Callable[[JsonObject], Awaitable[JsonObject]]


class LiveCall:
    """One request in flight, in a task of its own so that it can outlast a run of the handler."""

    def __init__(self, entry: ServerEntry, send: Callable[[Ask], Coroutine[Any, Any, JsonObject]]) -> None:
        self._entry = entry
        self._one_question = asyncio.Lock()
        self._question: asyncio.Future[Suspension] = asyncio.Future()
        self._reply: asyncio.Future[Reply] = asyncio.Future()
        self.request = asyncio.create_task(send(self._ask))
        # Nobody may be left to hear how it ended.
        self.request.add_done_callback(lambda task: task.cancelled() or task.exception())

    async def outcome(self) -> JsonObject | Suspension:
        """The result, or the server's next question. Cancelling this cancels the request."""
        either: list[asyncio.Future[Any]] = [self.request, self._question]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.request.cancel()
            raise
        return self.request.result() if self.request.done() else self._question.result()

    def answer(self, reply: Reply) -> None:
        self._question = asyncio.Future()
        if not self._reply.done():
            self._reply.set_result(reply)

    async def _ask(self, prompt: JsonObject) -> JsonObject:
        question = replace(suspension_for(self._entry, prompt), held=True, expires_s=HOLD_S)
        async with self._one_question:
            # The last question is still on show if the server withdrew it.
            if self._question.done():
                return {"action": "cancel"}
            self._reply = asyncio.Future()
            self._question.set_result(question)
            return response_to(question, await self._reply)


class HeldCalls:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._held: dict[str, tuple[LiveCall, asyncio.Task[None]]] = {}

    def hold(self, call_id: str, turn_id: str, call: LiveCall) -> None:
        self._held[call_id] = call, asyncio.create_task(self._watch(call_id, turn_id, call))

    def take(self, call_id: str) -> LiveCall | None:
        if call_id not in self._held:
            return None
        call, watcher = self._held.pop(call_id)
        watcher.cancel()
        return call

    def drop_all(self) -> None:
        for call_id in list(self._held):
            if call := self.take(call_id):
                call.request.cancel()

    async def _is_wanted(self, turn_id: str) -> bool:
        with suppress(StoreUnavailable):
            return self._store is None or await self._store.read(turns.is_unfinished, turn_id)
        return True

    async def _watch(self, call_id: str, turn_id: str, call: LiveCall) -> None:
        for _ in range(HOLD_S + COLLECT_WITHIN_S):
            await asyncio.wait([call.request], timeout=1)
            if call.request.done() or not await self._is_wanted(turn_id):
                break
        # Told so, the server can end the call in good order.
        call.answer(Reply("cancel", None, None))
        await asyncio.wait([call.request], timeout=WIND_UP_S)
        call.request.cancel()
        # More than once, since the input may not have been stored yet.
        for pause_s in EXPIRY_PAUSES_S:
            await asyncio.sleep(pause_s)
            with suppress(StoreUnavailable):
                if self._store:
                    await self._store.write(decisions.expire_held, call_id)
        await asyncio.sleep(COLLECT_WITHIN_S)
        del self._held[call_id]
