"""Routes for approvals, and for what became of a thread's writes and sends."""

from typing import Annotated, Literal

from fastapi import Response
from pydantic import Field

from turnlog.api.gate import Visit
from turnlog.api.routing import Body, Limit, gated_router
from turnlog.api.streams import Cursor
from turnlog.api.whose import Org, Owner
from turnlog.domain.governance import MAX_REMARK_CHARS, EffectInfo, EffectPage, Input, InputPage, InputStatus
from turnlog.domain.jsontext import JsonObject
from turnlog.domain.resources import Turn
from turnlog.domain.sharing import Whose
from turnlog.services.turns import shown_to

router = gated_router("inputs")

Remark = Annotated[str | None, Field(max_length=MAX_REMARK_CHARS)]


class Answer(Body):
    decision: Literal["approve", "reject"]
    content: Annotated[JsonObject | None, Field(description="The arguments to run with, if edited.")] = None
    reason: Remark = None
    remember: Annotated[bool, Field(description="Allow this tool for the rest of the thread.")] = False


class Finding(Body):
    happened: bool
    note: Remark = None


@router.get("/inputs")
async def list_inputs(
    visit: Visit,
    status: InputStatus = "pending",
    thread_id: str | None = None,
    cursor: str | None = None,
    limit: Limit = 200,
    owner: Owner = None,
    org: Org = None,
) -> InputPage:
    """The caller's own, and those that their role must approve. Oldest first."""
    return await visit.services.inputs.list(visit.caller, status, thread_id or None, cursor, limit, Whose(org, owner))


@router.get("/inputs/{input_id}")
async def get_input(visit: Visit, input_id: str, owner: Owner = None, org: Org = None) -> Input:
    """With its arguments whole, and its resolution once it is settled."""
    return await visit.services.inputs.get(visit.caller, input_id, Whose(org, owner))


@router.post("/inputs/{input_id}")
async def decide_input(visit: Visit, input_id: str, body: Answer, owner: Owner = None, org: Org = None) -> Input:
    """200 also for a repeat, and 409 if it was settled otherwise."""
    return await visit.services.inputs.decide(
        visit.caller,
        input_id,
        body.decision,
        content=body.content,
        reason=body.reason,
        remember=body.remember,
        whose=Whose(org, owner),
    )


@router.post("/inputs/{input_id}/run", status_code=201, responses={200: {"model": Turn}})
async def run_rejected_call(visit: Visit, response: Response, input_id: str) -> Turn:
    """Run a rejected or expired call after all, in a new turn. A repeat answers 200 with the same turn."""
    turn, is_new = await visit.services.inputs.run_after_all(visit.caller, input_id)
    response.status_code = 201 if is_new else 200
    return shown_to(visit.caller, turn)


@router.get("/threads/{thread_id}/effects")
async def list_effects(
    visit: Visit, thread_id: str, after: Cursor = None, limit: Limit = 200, owner: Owner = None, org: Org = None
) -> EffectPage:
    """The writes and sends that were started on any branch, in order. `after` is a `seq`."""
    return await visit.services.threads.effects(visit.caller, thread_id, after or 0, limit, Whose(org, owner))


@router.post("/threads/{thread_id}/effects/{call_id}")
async def record_outcome(visit: Visit, thread_id: str, call_id: str, body: Finding) -> EffectInfo:
    """Record what became of a call whose outcome was unknown."""
    return await visit.services.threads.record_outcome(visit.caller, thread_id, call_id, body.happened, body.note)
