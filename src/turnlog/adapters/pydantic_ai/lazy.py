"""A lazy wrapper for the pydantic-ai adapter, whose imports take seconds. They run on first use, in a thread."""

import asyncio
from typing import TYPE_CHECKING

from turnlog.core.config.models import ModelChoice
from turnlog.core.models import errors
from turnlog.core.models.endpoints import ModelEndpoint
from turnlog.core.models.errors import AttemptFailed
from turnlog.core.models.messages import DraftListener, ModelReply, ModelRequest, UserChatMessage
from turnlog.core.models.pricing import Pricing
from turnlog.util.json_text import JsonObject

if TYPE_CHECKING:
    from turnlog.adapters.pydantic_ai.adapter import PydanticAiAdapter


class LazyAdapter:
    def __init__(self, choice: ModelChoice, endpoint: ModelEndpoint, pricing: Pricing) -> None:
        self._choice = choice
        self._endpoint = endpoint
        self._pricing = pricing
        self._loading = asyncio.Lock()
        self._adapter: PydanticAiAdapter | None = None

    async def prepare(self) -> None:
        await self._loaded()

    async def complete(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        adapter = self._adapter or await self._loaded()
        return await adapter.complete(request, draft)

    async def describe(self, request: ModelRequest) -> JsonObject:
        return await asyncio.to_thread(self._dry_run, request)

    async def aclose(self) -> None:
        if self._adapter:
            await self._adapter.aclose()

    async def _loaded(self) -> "PydanticAiAdapter":
        async with self._loading:
            if self._adapter is None:
                self._adapter = await asyncio.to_thread(self._load)
            return self._adapter

    def _load(self) -> "PydanticAiAdapter":
        # The SDKs delay many imports until their first request, so a dry run is made here.
        self._dry_run(ModelRequest(instructions="", tools=(), messages=[UserChatMessage("Hello")]))
        from turnlog.adapters.pydantic_ai.adapter import PydanticAiAdapter

        return PydanticAiAdapter(self._choice, self._endpoint, self._pricing)

    def _dry_run(self, request: ModelRequest) -> JsonObject:
        try:
            from turnlog.adapters.pydantic_ai.adapter import body_for

            return asyncio.run(body_for(request, self._choice, self._endpoint))
        except Exception as error:  # A missing package, or a name or an option that the SDK refuses.
            raise AttemptFailed(errors.NOT_LOADED, f"{type(error).__name__}: {error}", refused=True) from error
