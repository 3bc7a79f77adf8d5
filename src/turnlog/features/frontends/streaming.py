"""Serves a projection of a watched turn. Hanging up ends the stream, and never the turn.

MERGED: What both protocols' bodies and streams have in common."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from turnlog.core.log import omissions
from turnlog.core.log.events import ContentOmitted
from turnlog.core.log.state import TurnState
from turnlog.core.schemas.threads import ErrorInfo, TurnUsage
from turnlog.core.store.follow import Batch, Delta
from turnlog.core.threads.turn_states import Watch
from turnlog.core.threads.turns import MAX_KEY_CHARS
from turnlog.features.frontends.requests import TAKE_CHARS
from turnlog.server.streams import EventStream
from turnlog.util.json_text import JsonObject, encode

#: What to send, now that the watch has moved on and these deltas have come.
Projection = Callable[[list[Delta]], Iterable[JsonObject]]


def stream(watch: Watch, project: Projection, stalled_s: float, last_frame: bytes = b"") -> Response:
    def render(batch: Batch) -> bytes:
        news = frames(project([item for item in batch if isinstance(item, Delta)]))
        return news + last_frame if watch.at_rest or watch.cut_off else news

    response = EventStream(watch.changes(), stalled_s, render)
    response.headers["Turn-Id"] = watch.turn.turn_id
    return response


ThreadId = Annotated[str, Field(pattern=r"^[A-Za-z0-9_:-][A-Za-z0-9._:-]{0,127}$")]
MessageId = Annotated[str, Field(max_length=MAX_KEY_CHARS - TAKE_CHARS, pattern=r"^[^\x00]+$")]

CUT_OFF = ErrorInfo(code="stream_closed", message="The server closed the stream before the turn ended. Reconnect.")


class Foreign(BaseModel):
    """Another project's format: its names are camelCase, and it may gain fields at any time."""

    model_config = ConfigDict(extra="ignore", strict=True, alias_generator=to_camel)


def frames(items: Iterable[JsonObject]) -> bytes:
    return b"".join(b"data: %b\n\n" % encode(item) for item in items)


def present(**fields: Any) -> JsonObject:
    """Both clients take an optional field that is left out, and refuse one that is null."""
    return {name: value for name, value in fields.items() if value is not None}


def error_text(error: ErrorInfo) -> str:
    return f"{error.code}: {error.message}"


def turn_metadata(turn: TurnState) -> JsonObject:
    usage, error = TurnUsage.of(turn.usage), getattr(turn.end, "error", None)
    return present(
        turnId=turn.turn_id,
        status=turn.status,
        partialReason=getattr(turn.end, "partial_reason", None),
        partialDetail=getattr(turn.end, "partial_detail", None),
        error=error and error.model_dump(),
        omitted=[_omission(omitted, turn) for omitted in turn.omissions] or None,
        usage=present(
            inputTokens=usage.input_tokens,
            outputTokens=usage.output_tokens,
            costUsd=usage.cost_usd,
            cachedTokens=usage.cached_tokens or None,
            reasoningTokens=usage.reasoning_tokens or None,
            unpricedTokens=usage.unpriced_tokens or None,
            estimated=usage.estimated or None,
        ),
    )


def _omission(omitted: ContentOmitted, turn: TurnState) -> JsonObject:
    part = omitted.part
    return present(
        turnId=part.turn_id,
        kind=part.kind,
        index=None if part.call_id else part.index,
        toolCallId=part.call_id,
        attachment=part.attachment,
        reason=omitted.reason,
        model=omitted.model,
        message=omissions.describe(omitted, turn.turn_id),
    )
