"""Routes for turns."""

from typing import Annotated, Literal

from fastapi import Header, Response
from pydantic import Field

from turnlog.core.agents import DEFAULT_AGENT, Admission, OnBusy, Quote
from turnlog.core.config.models import ReasoningEffort
from turnlog.core.schemas.sharing import OwnerFilter
from turnlog.core.schemas.threads import Rating, Thread, Turn
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routing import Body, Org, Owner, Wait, authenticated_router
from turnlog.server.streams import STREAM_RESPONSES, Cursor, EventStream, LastEventId
from turnlog.util.json_text import JsonObject

router = authenticated_router("turns")


class NewQuote(Body):
    author: str
    text: str


class NewTurn(Body):
    text: str
    agent: str | None = None
    switch_agent: Annotated[
        bool | None, Field(description="`agent` answers, even if a handoff has left the thread with another.")
    ] = None
    profile: str | None = None
    effort: ReasoningEffort | None = None
    #: If the thread has an active turn: `queue` (the default), `reject` (409), `interrupt` (cancel that turn and run
    #: next), or `steer` (add the text and attachments to that turn).
    on_busy: OnBusy | None = None
    #: JSON for hooks and tools. The model does not see it.
    context: JsonObject | None = None
    #: A JSON Schema for the answer. Validation gets five seconds of CPU.
    output_schema: JsonObject | None = None
    #: The turn to follow, or `"root"`. Default: the end of the newest branch.
    parent_turn_id: str | None = None
    skip_approvals: bool | None = None
    #: Up to ten ids from `POST /v1/attachments`.
    attachments: list[str] | None = None
    timezone: Annotated[str | None, Field(description="The user's IANA time zone. Default: the server's.")] = None
    untrusted: Annotated[bool | None, Field(description="The text and the attachments are outside content.")] = None
    quotes: Annotated[list[NewQuote] | None, Field(description="Outside content that comes with your own text.")] = None


class Redo(Body):
    text: str | None = None
    on_busy: Literal["queue", "reject", "interrupt"] = "queue"
    profile: str | None = None
    effort: Annotated[ReasoningEffort | None, Field(description="Left out: the turn's. Null: the profile's.")] = None
    timezone: Annotated[str | None, Field(description="The user's IANA time zone. Default: the turn's.")] = None


class Fork(Body):
    thread_id: str


class NewRating(Body):
    rating: Rating | None
    comment: Annotated[str | None, Field(max_length=4000)] = None


@router.post("/threads/{thread_id}/turns", status_code=201, responses={200: {"model": Turn}})
async def send_message(
    request: AuthenticatedRequest,
    response: Response,
    thread_id: str,
    body: NewTurn,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Turn:
    """Send a message, and return its turn. The first message creates the thread.

    With an `Idempotency-Key`, the request is safe to repeat. The status is 200 for a repeat, and for a `steer` that
    joined the active turn.

    A thread's id is 1 to 128 of `A-Za-z0-9._:-`, and does not start with a dot. A key has up to 255 characters.

    A message that is cancelled in the queue never reaches the model. Queued turns follow an interrupt, and a second
    interrupt cancels one that has not started. The model sees a steer after its current reply and results. If that turn
    is ending, the steer becomes a new turn.
    """
    message = Admission(
        caller=request.caller,
        thread_id=thread_id,
        text=body.text,
        agent=body.agent or DEFAULT_AGENT,
        agent_choice="switch" if body.switch_agent else "named" if body.agent else "default",
        on_busy=body.on_busy or "queue",
        context=body.context or {},
        output_schema=body.output_schema,
        parent_turn_id=body.parent_turn_id,
        skip_approvals=bool(body.skip_approvals),
        attachments=tuple(body.attachments or ()),
        profile=body.profile,
        effort=body.effort,
        timezone=body.timezone,
        untrusted=bool(body.untrusted),
        quotes=tuple(Quote(quote.author, quote.text) for quote in body.quotes or ()),
    )
    turn, is_new = await request.services.turns.send(message, idempotency_key)
    response.status_code = 201 if is_new else 200
    return await request.services.turns.describe(request.caller, turn)


@router.get("/turns/{turn_id}")
async def get_turn(
    request: AuthenticatedRequest, turn_id: str, wait: Wait = 0, owner: Owner = None, org: Org = None
) -> Turn:
    """Get a turn's status, usage and answer. For a call from code, these follow the call's latest outcome."""
    return await request.services.turns.get(request.caller, turn_id, OwnerFilter(org, owner), wait_s=wait)


@router.get("/turns/{turn_id}/stream", response_class=Response, responses=STREAM_RESPONSES)
async def stream_turn(
    request: AuthenticatedRequest,
    turn_id: str,
    after: Cursor = None,
    last_event_id: LastEventId = None,
    owner: Owner = None,
    org: Org = None,
) -> Response:
    """Stream a turn's stored and then live events, as server-sent events.

    The stream ends with the turn. Resume it with `after` or `Last-Event-ID`. Each frame's data is a `StreamFrame`.
    """
    cursor = max(after or 0, last_event_id or 0)
    batches = await request.services.turns.follow(request.caller, turn_id, cursor, OwnerFilter(org, owner))
    return EventStream(batches, request.limits.stalled_reader_s)


@router.post("/turns/{turn_id}/cancel")
async def cancel_turn(request: AuthenticatedRequest, turn_id: str) -> Turn:
    """Cancel a turn, and wait up to a second for it to end. A turn that has ended is not changed.

    To cancel one step of a plan, give its own turn's id.
    """
    return await request.services.turns.cancel(request.caller, turn_id)


@router.post("/turns/{turn_id}/redo", status_code=201, responses={200: {"model": Turn}})
async def redo_turn(
    request: AuthenticatedRequest,
    response: Response,
    turn_id: str,
    body: Redo,
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Turn:
    """Regenerate a turn's answer, or edit its message with `text`.

    This creates a sibling turn on a new branch. The replaced turn and its descendants are cancelled if they are
    unfinished.

    Their deferred calls are withdrawn.
    """
    turn, is_new = await request.services.turns.redo(
        request.caller,
        turn_id,
        idempotency_key,
        text=body.text,
        on_busy=body.on_busy,
        profile=body.profile,
        effort=body.effort,
        timezone=body.timezone,
        keeps_effort="effort" not in body.model_fields_set,
    )
    response.status_code = 201 if is_new else 200
    return await request.services.turns.describe(request.caller, turn)


@router.post("/turns/{turn_id}/fork", status_code=201, responses={200: {"model": Thread}})
async def fork_turn(request: AuthenticatedRequest, response: Response, turn_id: str, body: Fork) -> Thread:
    """Copy the branch that ends at this turn to a new thread. Repeating the request returns 200."""
    thread, is_new = await request.services.turns.fork(request.caller, turn_id, body.thread_id)
    response.status_code = 201 if is_new else 200
    return thread


@router.put("/turns/{turn_id}/rating", status_code=204)
async def rate_turn(request: AuthenticatedRequest, turn_id: str, body: NewRating) -> None:
    """Set a turn's rating and comment. A null rating removes it."""
    await request.services.turns.rate(request.caller, turn_id, body.rating, body.comment or None)
