"""Stands in for the native adapter, whose imports take seconds. They happen on first need, and off the event loop."""

import asyncio
from typing import TYPE_CHECKING

from turnlog.core.config.models import ModelChoice
from turnlog.core.models import errors
from turnlog.core.models.endpoints import Endpoint
from turnlog.core.models.errors import TryFailed
from turnlog.core.models.messages import DraftListener, ModelReply, ModelRequest, UserSaid
from turnlog.core.models.pricing import Pricing
from turnlog.util.json_text import JsonObject

if TYPE_CHECKING:
    from turnlog.adapters.pydantic_ai.adapter import NativeAdapter


class DeferredAdapter:
    def __init__(self, choice: ModelChoice, endpoint: Endpoint, pricing: Pricing) -> None:
        self._choice = choice
        self._endpoint = endpoint
        self._pricing = pricing
        self._loading = asyncio.Lock()
        self._adapter: NativeAdapter | None = None

    async def prepare(self) -> None:
        await self._loaded()

    async def try_once(self, request: ModelRequest, draft: DraftListener) -> ModelReply:
        adapter = self._adapter or await self._loaded()
        return await adapter.try_once(request, draft)

    async def describe(self, request: ModelRequest) -> JsonObject:
        return await asyncio.to_thread(self._rehearse, request)

    async def aclose(self) -> None:
        if self._adapter:
            await self._adapter.aclose()

    async def _loaded(self) -> "NativeAdapter":
        async with self._loading:
            if self._adapter is None:
                self._adapter = await asyncio.to_thread(self._load)
            return self._adapter

    def _load(self) -> "NativeAdapter":
        # The SDKs put off many imports until their first request, so one is rehearsed here.
        self._rehearse(ModelRequest(instructions="", tools=(), messages=[UserSaid("Hello")]))
        from turnlog.adapters.pydantic_ai.adapter import NativeAdapter

        return NativeAdapter(self._choice, self._endpoint, self._pricing)

    def _rehearse(self, request: ModelRequest) -> JsonObject:
        try:
            from turnlog.adapters.pydantic_ai.adapter import body_for

            return asyncio.run(body_for(request, self._choice, self._endpoint))
        except Exception as error:  # A missing package, or a name or an option that the SDK refuses.
            raise TryFailed(errors.NOT_LOADED, f"{type(error).__name__}: {error}", refused=True) from error
