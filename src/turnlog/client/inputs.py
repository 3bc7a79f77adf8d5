"""What turns wait on a person for. Every Input that comes from here has its whole arguments.

MERGED: What became of a thread's writes and sends. An outcome is recorded once, and only where it was unknown."""

from collections.abc import Sequence
from typing import Unpack

from turnlog.client.errors import ClientError
from turnlog.client.sharing import OfAnother
from turnlog.client.transport import Transport, read_as, route
from turnlog.core.schemas.threads import Turn
from turnlog.core.schemas.tools import EffectInfo, EffectPage, Input, InputPage, InputStatus
from turnlog.util.json_text import JsonObject


class Inputs:
    """A repeated decision changes nothing. One that contradicts the first raises `input_settled`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        status: InputStatus = "pending",
        thread_id: str | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        **owner_filter: Unpack[OfAnother],
    ) -> InputPage:
        """A page of inputs, oldest first. Pass its `next_cursor` for the next."""
        query = {"status": status, "thread_id": thread_id, "limit": limit, "cursor": cursor, **owner_filter}
        page = read_as(InputPage, await self._transport.request("GET", route("inputs"), query=query))
        return page.model_copy(update={"inputs": [await self._whole(asked, owner_filter) for asked in page.inputs]})

    async def holding_up(self, turn: Turn) -> Sequence[Input]:
        """The inputs that this turn waits for. A deferred one holds no turn up."""
        page = await self.list(thread_id=turn.thread_id)
        pending = [*page.inputs]
        while page.has_more:
            page = await self.list(thread_id=turn.thread_id, cursor=page.next_cursor)
            pending += page.inputs
        return [asked for asked in pending if asked.turn_id == turn.turn_id and not asked.deferred]

    async def get(self, input_id: str, **owner_filter: Unpack[OfAnother]) -> Input:
        return read_as(Input, await self._transport.request("GET", route("inputs", input_id), query=owner_filter))

    async def approve(
        self,
        input_id: str,
        *,
        arguments: JsonObject | None = None,
        remember: bool = False,
        **owner_filter: Unpack[OfAnother],
    ) -> Input:
        """`arguments` replace all of the call's own. `remember` allows the tool for the rest of the thread."""
        if not await self._is_approval(input_id, owner_filter):
            raise ClientError("wrong_kind", f"The input {input_id} is a question. Answer it, or reject it.")
        return await self._decide(input_id, owner_filter, decision="approve", content=arguments, remember=remember)

    async def answer(
        self, input_id: str, content: JsonObject | None = None, **owner_filter: Unpack[OfAnother]
    ) -> Input:
        """Fill in a form, where a field that is left out takes its default; or say that a URL has been visited."""
        if await self._is_approval(input_id, owner_filter):
            raise ClientError("wrong_kind", f"The input {input_id} is no question. Approve it, or reject it.")
        return await self._decide(input_id, owner_filter, decision="approve", content=content)

    async def reject(self, input_id: str, reason: str | None = None, **owner_filter: Unpack[OfAnother]) -> Input:
        """The model is told the reason."""
        return await self._decide(input_id, owner_filter, decision="reject", reason=reason)

    async def run(self, input_id: str) -> Turn:
        """Run a rejected or expired call after all, in a new turn. A repeat gives the same turn."""
        return read_as(Turn, await self._transport.request("POST", route("inputs", input_id, "run")))

    async def _is_approval(self, input_id: str, owner_filter: OfAnother) -> bool:
        """One request both approves and answers, so the server cannot tell which of them was meant."""
        return (await self.get(input_id, **owner_filter)).kind in ("approval", "restored")

    async def _decide(self, input_id: str, owner_filter: OfAnother, **body: object) -> Input:
        decided = await self._transport.request("POST", route("inputs", input_id), query=owner_filter, body=body)
        return await self._whole(read_as(Input, decided), owner_filter)

    async def _whole(self, asked: Input, owner_filter: OfAnother) -> Input:
        return asked if asked.artifact_id is None else await self.get(asked.input_id, **owner_filter)


class Effects:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def list(
        self, thread_id: str, *, after: int | None = None, limit: int | None = None, **owner_filter: Unpack[OfAnother]
    ) -> EffectPage:
        """A page of effects, in the order of their start. Pass the last one's `seq` as `after` for the next."""
        path, query = route("threads", thread_id, "effects"), {"after": after, "limit": limit, **owner_filter}
        return read_as(EffectPage, await self._transport.request("GET", path, query=query))

    async def record(self, thread_id: str, call_id: str, *, happened: bool, note: str | None = None) -> EffectInfo:
        """Say whether the call took effect. The thread's next turn is told, with the note."""
        path, body = route("threads", thread_id, "effects", call_id), {"happened": happened, "note": note}
        return read_as(EffectInfo, await self._transport.request("POST", path, body=body))
