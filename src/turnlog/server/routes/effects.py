"""Routes for effects: the writes and sends that were started, and their outcomes."""

from typing import Annotated, Literal

from pydantic import Field

from turnlog.core.schemas.sharing import OwnerFilter
from turnlog.core.schemas.tools import EffectDetail, EffectDetailPage, EffectInfo, EffectPage
from turnlog.server.auth.authenticator import AuthenticatedRequest
from turnlog.server.routes.inputs import Remark
from turnlog.server.routing import Body, Limit, Org, Owner, authenticated_router
from turnlog.server.streams import Cursor

router = authenticated_router("effects")


class Finding(Body):
    happened: bool
    note: Remark = None
    only_if_unknown: Annotated[bool, Field(description="Answer 409 rather than correct an earlier entry.")] = False


@router.get("/effects")
async def list_unknown_effects(
    request: AuthenticatedRequest,
    state: Literal["unknown"] = "unknown",
    cursor: str | None = None,
    limit: Limit = 50,
) -> EffectDetailPage:
    """List the caller's calls with an unknown outcome, oldest thread first. An admin gets the organisation's.

    Copies in forks and imports are left out.
    """
    return await request.services.effects.unknown(request.caller, cursor, limit)


@router.get("/effects/{call_id}")
async def get_effect(request: AuthenticatedRequest, call_id: str) -> EffectDetail:
    """Get a write or send with its latest outcome. For the call's user or an admin."""
    return await request.services.effects.get(request.caller, call_id)


@router.post("/effects/{call_id}")
async def settle_effect(request: AuthenticatedRequest, call_id: str, body: Finding) -> EffectDetail:
    """Record whether a call with an unknown outcome took effect, or correct that. For the call's user or an admin.

    It is recorded in the thread's forks too. Repeating the latest entry changes nothing.

    A correction is a second entry in the log, and the latest decides whether a repeat runs. With `only_if_unknown`, it
    gets 409 instead. A repeat that already waits for approval keeps waiting, and shows the entry in
    `recorded_outcomes`.
    """
    return await request.services.effects.settle(request.caller, call_id, **body.model_dump())


@router.get("/threads/{thread_id}/effects")
async def list_effects(
    request: AuthenticatedRequest,
    thread_id: str,
    after: Cursor = None,
    limit: Limit = 200,
    owner: Owner = None,
    org: Org = None,
) -> EffectPage:
    """List the writes and sends that were started on any branch of a thread, in order. `after` is a `seq`."""
    return await request.services.threads.effects(request.caller, thread_id, after or 0, limit, OwnerFilter(org, owner))


@router.post("/threads/{thread_id}/effects/{call_id}")
async def record_outcome(request: AuthenticatedRequest, thread_id: str, call_id: str, body: Finding) -> EffectInfo:
    """Like `POST /v1/effects/{call_id}`, but it also takes a copy of a call, in a fork or an import."""
    return await request.services.threads.record_outcome(request.caller, thread_id, call_id, **body.model_dump())
