"""Finds the call that an older server's question belongs to. One that could be another user's is never shown."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass

import mcp_types as types

from turnlog.core.tools.errors import ToolError
from turnlog.features.mcp_client.open_calls import Ask

OTHERS_FINISH_WITHIN_S = 20
ABANDONED_FOR_S = 600


@dataclass(slots=True, eq=False)
class _OpenCall:
    user: tuple[str, str]
    ask: Ask
    is_asking: bool = False


class OpenCalls:
    """Those of one connection."""

    def __init__(self) -> None:
        self._calls: set[_OpenCall] = set()
        self._one_ended = asyncio.Event()
        # A server may go on with a call that we gave up on, and ask its question later.
        self._abandoned_at: dict[tuple[str, str], float] = {}
        # Over Streamable HTTP, a question comes in its call's own response, and so in that call's context.
        self._current: ContextVar[_OpenCall | None] = ContextVar("open_call", default=None)

    @contextmanager
    def one_more(self, user: tuple[str, str], ask: Ask) -> Iterator[None]:
        self._calls.add(call := _OpenCall(user, ask))
        token = self._current.set(call)
        try:
            yield
        except asyncio.CancelledError:
            self._abandoned_at[user] = time.monotonic()
            raise
        finally:
            self._current.reset(token)
            self._calls.remove(call)
            self._one_ended.set()

    async def all_ended(self) -> None:
        while self._calls:
            await self._next_end()

    async def on_question(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult | types.ErrorData:
        call = self._current.get() or await self._the_only_asker()
        if call is None or call not in self._calls:
            return types.ErrorData(code=types.INVALID_REQUEST, message="The question belongs to no single open call.")
        call.is_asking = True
        try:
            response = await call.ask(params.model_dump(mode="json", by_alias=True, exclude_none=True))
        except ToolError as error:
            return types.ErrorData(code=types.INVALID_PARAMS, message=str(error))
        finally:
            call.is_asking = False
        return types.ElicitResult.model_validate(response)

    async def _the_only_asker(self) -> _OpenCall | None:
        """The call that asked cannot end, so it is the one that is left when the others have."""
        candidates = set(self._calls)
        with suppress(TimeoutError):
            async with asyncio.timeout(OTHERS_FINISH_WITHIN_S):
                while candidates := candidates & self._calls:
                    likely = [call for call in candidates if not call.is_asking] or list(candidates)
                    if len(likely) == 1 and len({call.user for call in candidates}) == 1:
                        return likely[0] if self._recently_abandoned() <= {likely[0].user} else None
                    await self._next_end()
        return None

    def _recently_abandoned(self) -> set[tuple[str, str]]:
        since = time.monotonic() - ABANDONED_FOR_S
        self._abandoned_at = {user: at for user, at in self._abandoned_at.items() if at > since}
        return set(self._abandoned_at)

    async def _next_end(self) -> None:
        self._one_ended.clear()
        await self._one_ended.wait()
