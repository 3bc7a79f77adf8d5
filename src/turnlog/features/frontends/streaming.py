"""Streams a turn as server-sent events, in either protocol's encoding.

A disconnect ends the stream but not the turn.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import aclosing

from fastapi import Response

from turnlog.core.log.codec import ServedEvent
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.store.follow import Batch, LiveFrame
from turnlog.core.threads.turn_states import LiveTurn
from turnlog.server.streams import EventStream
from turnlog.util.json_text import JsonObject, encode

#: Returns the items to send, after the turn's state has advanced and these frames have arrived.
TurnEncoder = Callable[[list[LiveFrame]], Iterable[JsonObject]]
#: An encoder may send all earlier turns again. This many take about 10 ms.
MAX_TURNS_ON_LOOP = 50
STREAM_CLOSED = ErrorInfo(
    code="stream_closed", message="The server closed the stream before the turn ended. Reconnect."
)


def stream(live_turn: LiveTurn, encoder: TurnEncoder, stalled_s: float, last_frame: bytes = b"") -> Response:
    def render(batch: Batch) -> bytes:
        data = sse_frames(encoder([item for item in batch if not isinstance(item, ServedEvent)]))
        return data + last_frame if live_turn.is_ended_or_waiting or live_turn.cut_off else data

    async def rendered() -> AsyncGenerator[Batch | bytes]:
        # The turn's state changes only when the next batch is read, so a thread can render it meanwhile.
        async with aclosing(live_turn.changes()) as batches:
            async for batch in batches:
                is_long = len(live_turn.earlier) > MAX_TURNS_ON_LOOP
                yield await asyncio.to_thread(render, batch) if is_long else render(batch)

    response = EventStream(rendered(), stalled_s)
    response.headers["Turn-Id"] = live_turn.turn.turn_id
    return response


def sse_frames(items: Iterable[JsonObject]) -> bytes:
    return b"".join(b"data: %b\n\n" % encode(item) for item in items)
