"""One try at a model: it gets a place and its money, is made, and leaves an event that settles what it cost."""

import asyncio
import time
from dataclasses import dataclass, replace
from typing import Any

from turnlog.agent import tokens, window
from turnlog.agent.conversation import CONTEXT_VERSION
from turnlog.agent.routes import Route, has_economy
from turnlog.budget import notices, shares
from turnlog.budget.budget import Budget, Gate
from turnlog.budget.meters import Granted, Limit, RunningLow, Short
from turnlog.budget.needs import Need
from turnlog.domain.errors import ModelFailure
from turnlog.domain.ids import new_id
from turnlog.domain.messages import ModelReply, ModelRequest, Usage
from turnlog.domain.resources import ErrorInfo
from turnlog.log.events import ModelCallFailed
from turnlog.store.journal import Interrupted, Journal
from turnlog.store.live.feed import DraftWriter
from turnlog.store.money.reservations import Reservation

STOPPED = ErrorInfo(code="cancelled", message="The turn was stopped while the model was being asked.")


@dataclass(frozen=True, slots=True)
class Heard:
    """Whoever gets this must stage a ModelCall event with these `fields`."""

    reply: ModelReply
    fields: dict[str, Any]
    #: It is only what had been written when the turn was stopped.
    interrupted: bool = False
    lowered_by: Limit | None = None


class OutOfMoney:
    """Not even what was kept for the answer is enough."""


class Tries:
    def __init__(self, journal: Journal, budget: Budget) -> None:
        self._journal, self._turn, self._budget = journal, journal.state, budget

    async def make(
        self, route: Route, request: ModelRequest, request_tokens: int, least: int = 0, *, probe: bool = False
    ) -> Heard | OutOfMoney | None:
        """None if the turn's state has changed instead, as by a failure or a notice."""
        journal, model, wanted = self._journal, route.model, request.max_output_tokens or route.facts.output_ceiling
        if route.failures and not probe and not await self._back_off(route.backoff_s):
            return None
        about = Reservation(
            charge_id=new_id("msg"),
            kind="model",
            name=route.choice.name,
            purpose="summary" if route.for_summary else "reply",
            input_tokens=request_tokens,
        )
        quote, least = await model.quote(request_tokens), min(wanted, least + window.least_for_reply(route))
        need = Need(
            about=about,
            quote=quote,
            wanted=max(least, shares.ceiling_for(self._turn, quote, wanted)),
            least=least,
            # What is kept is for the turn that a step works for.
            is_answer=self._turn.stop is not None and self._turn.command.step is None,
            warns=not self._turn.notices,
        )
        gate = Gate(lambda: model.is_busy, lambda: model.slot(self._turn.command.caller))
        async with self._budget.reserve(journal, need, gate) as outcome:
            if isinstance(outcome, Granted):
                return await self._ask(
                    route, request.with_ceiling(outcome.units), about, outcome.lowered_by, probe=probe
                )
        return self._note_shortage(outcome) if outcome else None

    async def _back_off(self, seconds: float) -> bool:
        if not await self._journal.flush():
            return False
        try:
            await self._journal.until_cancelled(asyncio.sleep(seconds), self._journal.remaining_s)
        except Interrupted:
            return False
        return True

    def _note_shortage(self, shortage: Short | RunningLow) -> OutOfMoney | None:
        if self._turn.stop:
            return OutOfMoney()
        # What the main model cannot do with the money, the economy model may.
        may_go_on = isinstance(shortage, RunningLow) or (has_economy(self._turn.command) and not self._turn.notices)
        self._journal.stage((notices.running_low if may_go_on else notices.exhausted)(shortage.limit))
        return None

    async def _ask(
        self, route: Route, request: ModelRequest, about: Reservation, lowered_by: Limit | None, *, probe: bool
    ) -> Heard | None:
        journal, began_at = self._journal, time.monotonic()
        is_reply = not (route.for_summary or probe)
        writer = journal.draft(about.charge_id) if is_reply else DraftWriter.unseen()
        failure: ModelFailure | None = None
        try:
            reply = await journal.until_cancelled(route.model.try_once(request, writer), journal.remaining_s)
            is_whole = True
        except (Interrupted, ModelFailure) as error:
            failure, is_whole = error if isinstance(error, ModelFailure) else None, False
            reply = ModelReply(writer.draft.joined("text_delta"), writer.draft.joined("reasoning_delta"))
        fields: dict[str, Any] = {
            "message_id": about.charge_id,
            "model": None if route.choice.name == self._turn.command.model.name else route.choice.name,
            "economy": route.economy,
            "fallback": route.fallback,
            "usage": await _usage_of(route, reply, about, was_refused=failure is not None and failure.refused),
            "duration_ms": int((time.monotonic() - began_at) * 1000),
            "max_output_tokens": request.max_output_tokens,
            "context_version": CONTEXT_VERSION,
        }
        if is_whole or (failure is None and is_reply and (reply.text or reply.reasoning)):
            return Heard(reply, fields, interrupted=not is_whole, lowered_by=lowered_by)
        writer.discard()
        journal.stage(
            ModelCallFailed(
                error=ErrorInfo(code=failure.code, message=failure.message) if failure else STOPPED,
                for_summary=route.for_summary,
                probe=probe,
                retry=failure is not None and failure.retry,
                retry_after_s=failure.retry_after_s if failure else None,
                request_tokens=about.input_tokens,
                **fields,
            )
        )
        return None


async def _usage_of(route: Route, reply: ModelReply, about: Reservation, *, was_refused: bool) -> Usage:
    usage = reply.usage
    if was_refused:
        return Usage(cost_nano_usd=0 if await route.model.quote(0) else None)
    if usage.input_tokens or usage.output_tokens:
        return usage
    written = tokens.in_text(reply.text + reply.reasoning + "".join(call.arguments for call in reply.calls))
    estimate = await route.model.estimate(about.input_tokens, written)
    if usage.cost_nano_usd is not None:
        estimate = replace(estimate, cost_nano_usd=usage.cost_nano_usd, unpriced_tokens=0)
    return replace(estimate, estimated=True)
