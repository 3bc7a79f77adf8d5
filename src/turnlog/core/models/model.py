"""One model behind one endpoint: what is known of it, its prices, its queue, and failures that are safe to show."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import Protocol

from turnlog.core.config.models import ModelChoice
from turnlog.core.errors import ModelFailure
from turnlog.core.identity.caller import Caller
from turnlog.core.models.concurrency import Slots
from turnlog.core.models.endpoints import Endpoint
from turnlog.core.models.errors import TryFailed
from turnlog.core.models.messages import DraftListener, ModelFacts, ModelReply, ModelRequest, Quote, Usage
from turnlog.core.models.metadata import Listing, ceiling_of
from turnlog.core.models.pricing import Metered, Pricing
from turnlog.core.models.selection import ModelTable, bare_table
from turnlog.util.json_text import JsonObject, one_line

ASSUMED_WINDOW = 32_768
MAX_DETAIL_CHARS = 500


class Adapter(Protocol):
    """Speaks one wire format. Each method but `aclose` may raise TryFailed."""

    async def prepare(self) -> None:
        """Do ahead of time whatever would slow the first try."""

    async def try_once(self, request: ModelRequest, draft: DraftListener) -> ModelReply: ...

    async def describe(self, request: ModelRequest) -> JsonObject: ...

    async def aclose(self) -> None: ...


AdapterFactory = Callable[[ModelChoice, Endpoint, Pricing], Adapter]


class ReachableModel:
    def __init__(
        self, choice: ModelChoice, table: ModelTable, endpoint: Endpoint, slots: Slots, create_adapter: AdapterFactory
    ) -> None:
        self.label = f"{choice.name} at {endpoint.host}" if endpoint.host else choice.name
        self._choice = choice
        self._table = table
        self._endpoint = endpoint
        self._slots = slots
        # A table's window and prices say nothing of a model that it named earlier.
        self._stated = (table if table.name == choice.name else bare_table(choice.name)).settings
        self._listing = Listing(choice, endpoint.url)
        self._pricing = Pricing(self._stated, self._listing)
        self._adapter = create_adapter(choice, endpoint, self._pricing)
        self._facts: ModelFacts | None = None

    async def facts(self) -> ModelFacts:
        if self._facts is None:
            self._facts = ModelFacts(
                context_window=await self._known_window() or ASSUMED_WINDOW,
                output_ceiling=ceiling_of(self._choice),
                max_attempts=self._table.settings.max_attempts,
                outage_wait_s=self._table.settings.outage_wait_s,
            )
        return self._facts

    async def quote(self, input_tokens: int) -> Quote | None:
        return await self._pricing.quote(input_tokens)

    async def estimate(self, input_tokens: int, output_tokens: int) -> Usage:
        usage = await self._pricing.usage(Metered(input_tokens=input_tokens, output_tokens=output_tokens))
        return replace(usage, estimated=True)

    @property
    def is_busy(self) -> bool:
        return self._slots.are_full

    def slot(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        return self._slots.hold(caller)

    async def try_once(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        try:
            return await self._adapter.try_once(request, draft)
        except TryFailed as failed:
            raise self._explained(failed) from None

    async def describe(self, request: ModelRequest) -> JsonObject:
        try:
            return await self._adapter.describe(request)
        except TryFailed as failed:
            raise self._explained(failed) from None

    async def prepare(self) -> None:
        try:
            await self._adapter.prepare()
        except TryFailed as failed:
            raise self._explained(failed) from None

    async def warnings(self) -> list[str]:
        path, found = self._table.path, []
        set_ = "Give it a table in [models], and set" if self._choice.bare else "Set"
        if await self._known_window() is None:
            found.append(
                f"The context window of {self.label} is not known, so {ASSUMED_WINDOW:,} tokens are assumed. "
                f"{set_} {path}.context_window."
            )
        if await self.quote(0) is None:
            found.append(
                f"No price is known for {self.label}, so limits in dollars cannot hold it back, and it gets only the "
                f"token backstop budget.unpriced_turn_tokens. {set_} {path}.input_usd_per_mtok and "
                f"{path}.output_usd_per_mtok, to 0 if it is free."
            )
        return found

    async def aclose(self) -> None:
        await self._adapter.aclose()

    async def _known_window(self) -> int | None:
        return self._stated.context_window or (await self._listing.read()).context_window

    def _explained(self, failed: TryFailed) -> ModelFailure:
        fault = failed.fault
        # Masked before it is shortened, so that no half of a key is left.
        detail = one_line(self._endpoint.mask(failed.detail), MAX_DETAIL_CHARS)
        happened = f"{fault.happened} ({detail})" if detail else fault.happened
        return ModelFailure(
            fault.code,
            f"The model {self.label} {happened}. {fault.advice.format(table=self._table.path)}",
            retry=fault.retry,
            retry_after_s=failed.retry_after_s,
            refused=failed.refused,
        )
